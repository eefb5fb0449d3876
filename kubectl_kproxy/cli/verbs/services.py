"""Commands that read the nodes' rules."""

from typing import Annotated

from typer import Argument, Option

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import ONLINE, READING, NodeFlags, ProbeImage, ProbeTimeout
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.reports.base import Report


@verb("describe service", *READING)
def describe_service(
    call: Call,
    *,
    service: Annotated[str, Argument(metavar="NAMESPACE/NAME")],
    rules: Annotated[bool, Option("--rules", help="also print the node's rules for the Service")] = False,
    timeout: ProbeTimeout = None,
    probe_image: ProbeImage = None,
) -> Report:
    """Describe one Service on the selected nodes.

    Examples:

    # Exit 1 if a node's rules lack an endpoint, or an endpoint does not answer
    kubectl kproxy describe service shop/web

    # On one node, with its rules
    kubectl kproxy describe service shop/web --node node2 --rules
    """
    from kubectl_kproxy.commands import describe

    return describe.run(call.session, call.selection, service, timeout, with_rules=rules)


@verb("top", *READING)
def top(call: Call) -> Report:
    """Show the load on the selected nodes.

    Examples:

    # Which node syncs slowly, or has a full conntrack table
    kubectl kproxy top

    # One pool of nodes, for a script
    kubectl kproxy top -l pool=edge -o json
    """
    from kubectl_kproxy.commands import top

    return top.run(call.session, call.selection)


@verb("dump", NodeFlags, *ONLINE)
def dump(
    call: Call,
    file: Annotated[
        str,
        Option(
            "--file", metavar="FILE", help="the archive to write, which must not exist (default kproxy-dump.tar.gz)"
        ),
    ] = "kproxy-dump.tar.gz",
) -> Report:
    """Write an archive about the selected nodes.

    Examples:

    # For a support case
    kubectl kproxy dump --file case.tar.gz

    # A node that fails, and one that works
    kubectl kproxy dump --node node2 --node node3
    """
    from kubectl_kproxy.commands import dump

    return dump.run(call.session, call.selection, file)
