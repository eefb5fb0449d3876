"""Commands that roll out what is configured or recorded."""

from typing import Annotated

from typer import Argument, Option

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import REACHING, GitFlags, SettingsFile
from kubectl_kproxy.cli.values import change_id
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.reports.base import Report


@verb("apply", GitFlags, *REACHING)
def apply(
    call: Call,
    *,
    file: SettingsFile = None,
    prune: Annotated[bool, Option("--prune", help="reset all other settings to the installer's defaults")] = False,
) -> Report:
    """Apply the recorded settings, or those of a file.

    Examples:
    # Restore the settings that an upgrade reverted
    kubectl kproxy apply

    # Make the cluster equal to the file, which also reverts edits by hand
    kubectl kproxy apply -f kube-proxy.yaml --prune

    # Give another cluster the same settings
    kubectl kproxy export settings | kubectl kproxy apply --context staging -f -
    """
    from kubectl_kproxy.commands import apply

    return apply.run(call.session, call.policy, call.route, file, prune=prune)


@verb("restart", *REACHING)
def restart(
    call: Call,
    nodes: Annotated[
        list[str] | None, Option("--node", metavar="NODE", help="restart only this node's pod; can be repeated")
    ] = None,
) -> Report:
    """Restart kube-proxy on all nodes, or on the named ones.

    Examples:
    # Load a ConfigMap that was edited by hand, or through Git
    kubectl kproxy restart

    # Rewrite the rules of one node
    kubectl kproxy restart --node node2
    """
    from kubectl_kproxy.commands import restart

    return restart.run(call.session, call.policy, call.route, nodes or [])


@verb("undo", *REACHING)
def undo(call: Call, change: Annotated[int | None, Argument(metavar="ID", parser=change_id)] = None) -> Report:
    """Undo the latest change, or the one with this number.

    Examples:
    # The latest change; running this twice is harmless
    kubectl kproxy undo

    # An earlier one, by its number in `history`
    kubectl kproxy undo 3
    """
    from kubectl_kproxy.commands import undo

    return undo.run(call.session, call.policy, call.route, change)


@verb("resume", *REACHING)
def resume(call: Call) -> Report:
    """Finish the unfinished change.

    Examples:
    # Continue from any machine, on 10% of the nodes at a time
    kubectl kproxy resume --max-unavailable 10%
    """
    from kubectl_kproxy.commands import resume

    return resume.run(call.session, call.policy, call.route)
