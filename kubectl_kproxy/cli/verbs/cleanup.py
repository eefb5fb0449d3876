"""The command that changes nodes, and no setting."""

from typing import Annotated

from typer import Option

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import ONLINE, FleetFlags, NodeFlags
from kubectl_kproxy.cli.values import positive_duration
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.reports.base import Report


@verb("cleanup", NodeFlags, FleetFlags, *ONLINE)
def cleanup(
    call: Call,
    *,
    dry_run: Annotated[bool, Option("--dry-run", help="list the old rules on each node, but remove nothing")] = False,
    image: Annotated[
        str | None, Option(metavar="IMAGE", help="the kube-proxy image to use, if the cluster no longer has one")
    ] = None,
    node_timeout: Annotated[
        float | None,
        Option(metavar="DURATION", parser=positive_duration, help="the time limit for each helper pod (default 2m)"),
    ] = None,
    force: Annotated[bool, Option("--force", help="flush IPVS even if other programs have virtual servers")] = False,
) -> Report:
    """Remove the rules of the modes that do not run.

    Examples:
    # List the rules that a manual mode switch left behind
    kubectl kproxy cleanup --dry-run

    # Clean one node, and then all
    kubectl kproxy cleanup --node node2
    kubectl kproxy cleanup
    """
    from kubectl_kproxy.commands import cleanup
    from kubectl_kproxy.dataplane.cleanup.cluster_cleanup import CleanupOptions

    return cleanup.run(
        call.session, call.selection, CleanupOptions(image=image, dry_run=dry_run, force=force, seconds=node_timeout)
    )
