"""Commands that read the cluster."""

from contextlib import suppress
from itertools import chain
from typing import Annotated

from typer import Argument, Option

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import (
    ONLINE,
    READING,
    Files,
    FleetFlags,
    NodeFlags,
    ProbeImage,
    ProbeTimeout,
)
from kubectl_kproxy.cli.values import change_id, count, duration, one_of, positive_duration
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.reports.base import Report


@verb("status", FleetFlags, *READING)
def status(
    call: Call,
    *,
    observe: Annotated[
        float | None,
        Option(
            metavar="DURATION",
            parser=duration,
            help="how long to watch nodes whose error counters are above zero (default 40s)",
        ),
    ] = None,
    probe: Annotated[bool, Option("--probe", help="test Service traffic too, as `probe` does")] = False,
    output: Annotated[
        str | None,
        Option("-o", "--output", metavar="FORMAT", help="wide, json or yaml", **one_of("wide", "json", "yaml")),
    ] = None,
) -> Report:
    """Diagnose kube-proxy on the selected nodes.

    Examples:
    # Exit 1 if something is wrong
    kubectl kproxy status

    # Everything about one node, with real connections
    kubectl kproxy status --node node2 --probe

    # One row for each production cluster
    kubectl kproxy status --contexts 'prod-*'

    # One pool of nodes, for a script
    kubectl kproxy status -l pool=edge -o json
    """
    from kubectl_kproxy.commands import status

    return status.run(call.session, call.selection, observe, with_traffic=probe, is_wide=output == "wide")


@verb("probe", *READING)
def probe(
    call: Call,
    services: Annotated[
        list[str] | None,
        Option("--service", metavar="NAMESPACE/NAME", help="test this Service and its endpoints too; can be repeated"),
    ] = None,
    timeout: ProbeTimeout = None,
    probe_image: ProbeImage = None,
) -> Report:
    """Test Service traffic on the selected nodes.

    Examples:
    # The rules for every Service, and connections from every node
    kubectl kproxy probe

    # Your own Service, from one node and from a pod on it
    kubectl kproxy probe --node node2 --service shop/web --probe-image busybox
    """
    from kubectl_kproxy.commands import probe

    return probe.run(call.session, call.selection, services or [], timeout)


@verb("logs", NodeFlags, *ONLINE)
def logs(
    call: Call,
    *,
    previous: Annotated[
        bool, Option("-p", "--previous", help="print the log of the previous container, for example after a crash")
    ] = False,
    follow: Annotated[
        bool, Option("-f", "--follow", help="keep printing new lines, also across restarts and rollouts")
    ] = False,
    since: Annotated[
        float | None, Option(metavar="DURATION", parser=positive_duration, help="only lines newer than this")
    ] = None,
    tail: Annotated[int | None, Option(metavar="N", parser=count, help="only the last lines of each node")] = None,
) -> Report:
    """Read the logs of the selected nodes, and with --follow print new lines as they come.

    Examples:
    # Why it crashed
    kubectl kproxy logs --node node2 --previous

    # Every node, each line with its node's name
    kubectl kproxy logs --since 5m -f
    """
    from kubectl_kproxy.cli import node_views
    from kubectl_kproxy.commands import logs

    if follow and (previous or call.params.get("output")):
        raise Refused(f"--follow cannot be used with {'--previous' if previous else '--output'}", "remove one of them")
    reader = logs.LogReader(call.session, call.selection, logs.Extent(previous=previous, since=since, tail=tail))
    report = reader.first()
    if follow:
        with suppress(KeyboardInterrupt, BrokenPipeError):
            for lines in chain([report.lines], reader.more()):
                print(node_views.log_lines(lines, is_shared=len(report.nodes) > 1), end="", flush=True)
        report.lines = []
    return report


@verb("get", FleetFlags, *READING, takes_options=True)
def get(
    call: Call,
    *,
    words: Annotated[list[str] | None, Argument(metavar="NAME")] = None,
    everything: Annotated[bool, Option("--all", help="also show options that are at their defaults")] = False,
    env: Annotated[bool, Option("--env", help="show environment variables instead of options")] = False,
) -> Report:
    """Show options, or with --env variables.

    Examples:
    # Everything that is not at its default
    kubectl kproxy get

    # Which mode really runs
    kubectl kproxy get proxy-mode

    # The variables, with no credential shown
    kubectl kproxy get --env
    """
    from kubectl_kproxy.commands import get, get_env

    if env:
        return get_env.run(call.session, call.selection, words or [])
    return get.run(call.session, call.selection, words or [], everything=everything)


@verb("verify", FleetFlags, *READING, takes_options=True)
def verify(
    call: Call,
    words: Annotated[list[str] | None, Argument(metavar="NAME=VALUE")] = None,
    files: Files = None,
    timeout: Annotated[
        float, Option(metavar="DURATION", parser=duration, help="wait this long for the nodes to run the values")
    ] = 0,
) -> Report:
    """Check that the nodes run the given values, or those of a file.

    Examples:
    # After restarting k3s, or any change made by other means
    kubectl kproxy verify proxy-mode=nftables --timeout 5m

    # Everything in a settings file or in manifests, the pods' own fields included
    kubectl kproxy verify -f kube-proxy.yaml
    """
    from kubectl_kproxy.commands import verify
    from kubectl_kproxy.plan.settings import from_arguments
    from kubectl_kproxy.targets.manifests import reading

    if bool(words) == bool(files):
        raise Refused("verify needs either NAME=VALUE or -f FILE", "see: kubectl kproxy verify --help")
    asked = reading.read(files, call.session.scope.daemonset) if files else from_arguments(words or [])
    return verify.run(call.session, call.selection, asked, timeout, is_file=bool(files))


@verb("diff", FleetFlags, *ONLINE)
def diff(
    call: Call,
    *,
    files: Files = None,
    prune: Annotated[bool, Option("--prune", help="also show settings that only the cluster has")] = False,
) -> Report:
    """Compare the recorded settings, or those of a file, with the cluster.

    Examples:
    # After an upgrade: exit 1 if settings were lost
    kubectl kproxy diff

    # In CI: exit 1 on any drift, also on an edit by hand
    kubectl kproxy diff -f kube-proxy.yaml --prune

    # Compare two clusters
    kubectl kproxy export settings --live | kubectl kproxy diff --prune -f - --context other
    """
    from kubectl_kproxy.commands import diff

    return diff.run(call.session, files or [], prune=prune)


@verb("history", *ONLINE)
def history(
    call: Call,
    change: Annotated[int | None, Argument(metavar="ID", parser=change_id)] = None,
    since: Annotated[
        float | None,
        Option(metavar="DURATION", parser=positive_duration, help="only changes newer than this, such as 24h"),
    ] = None,
) -> Report:
    """List the recorded changes and other tools' edits, or show one change.

    Examples:
    # Who changed what today
    kubectl kproxy history --since 24h

    # One change, with its edits and its error
    kubectl kproxy history 3
    """
    from kubectl_kproxy.commands import history

    if change is not None and since:
        raise Refused("history takes either an ID or --since", "remove one of them")
    return history.run(call.session, change, since)
