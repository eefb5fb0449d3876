"""`no-proxy`: NO_PROXY as a list."""

from typing import Annotated

from typer import Argument, Option

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import ONLINE, REACHING, GitFlags
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.reports.base import Report

StaticPods = Annotated[bool, Option("--static-pods", help="also edit kubeadm's control-plane manifests; needs --via")]


@verb("no-proxy add", GitFlags, *REACHING)
def add(
    call: Call, *, words: Annotated[list[str], Argument(metavar="ENTRY")], static_pods: StaticPods = False
) -> Report:
    """Add entries to NO_PROXY.

    Examples:
    # One CIDR for all nodes, and a domain
    kubectl kproxy no-proxy add 192.0.2.0/24 .corp.example
    """
    from kubectl_kproxy.commands import no_proxy

    return no_proxy.add(call.session, call.policy, call.route_for("--static-pods", is_given=static_pods), words)


@verb("no-proxy remove", GitFlags, *REACHING)
def remove(
    call: Call, *, words: Annotated[list[str], Argument(metavar="ENTRY")], static_pods: StaticPods = False
) -> Report:
    """Remove entries from NO_PROXY.

    Examples:
    kubectl kproxy no-proxy remove .corp.example
    """
    from kubectl_kproxy.commands import no_proxy

    return no_proxy.remove(call.session, call.policy, call.route_for("--static-pods", is_given=static_pods), words)


@verb("no-proxy sync", GitFlags, *REACHING)
def sync(
    call: Call,
    *,
    no_nodes: Annotated[bool, Option("--no-nodes", help="leave out the nodes' own addresses")] = False,
    static_pods: StaticPods = False,
) -> Report:
    """Bring the cluster's own entries in NO_PROXY up to date.

    Examples:
    # After a node has joined or left
    kubectl kproxy no-proxy sync

    # For the API server, the controller manager and the scheduler too
    kubectl kproxy no-proxy sync --static-pods --via ssh
    """
    from kubectl_kproxy.commands import no_proxy

    return no_proxy.sync(
        call.session, call.policy, call.route_for("--static-pods", is_given=static_pods), no_nodes=no_nodes
    )


@verb("no-proxy list", *ONLINE)
def show(
    call: Call,
    *,
    one_line: Annotated[bool, Option("--one-line", help="print the entries on one line, joined by commas")] = False,
) -> Report:
    """List the entries of NO_PROXY.

    Examples:
    # The same value for the kubelet, containerd and the static pods
    echo "NO_PROXY=$(kubectl kproxy no-proxy list --one-line)"
    """
    from kubectl_kproxy.commands import no_proxy

    return no_proxy.show(call.session, one_line=one_line)
