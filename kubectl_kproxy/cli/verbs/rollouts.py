"""Commands that roll out what is configured or recorded."""

from typing import Annotated

from typer import Argument, Option

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import REACHING, SettingsFile
from kubectl_kproxy.cli.values import change_id
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.reports.base import Report


@verb("apply", *REACHING)
def apply(
    call: Call,
    file: SettingsFile = None,
    prune: Annotated[bool, Option("--prune", help="take all other settings back to the installer's")] = False,
) -> Report:
    """
    # Put back what an upgrade lost
    kubectl kproxy apply

    # Make the cluster equal to the file, which also reverts edits by hand
    kubectl kproxy apply -f kube-proxy.yaml --prune

    # Give another cluster the same settings
    kubectl kproxy export settings | kubectl kproxy apply --context staging -f -
    """
    from kubectl_kproxy.commands import apply, on_nodes

    if call.via and prune:
        raise Refused(
            "--prune knows only an installer's DaemonSet", "unset the options by name: set-arg NAME- --via ..."
        )
    report = call.via and on_nodes.apply(call.session, call.policy, call.via, file)
    return report or apply.apply(call.session, call.policy, file, prune=prune)


@verb("restart", *REACHING)
def restart(
    call: Call,
    nodes: Annotated[
        list[str] | None, Option("--node", metavar="NODE", help="only this node's pod; can be repeated")
    ] = None,
) -> Report:
    """
    # Load a ConfigMap that was edited by hand
    kubectl kproxy restart

    # Rewrite the rules of one node
    kubectl kproxy restart --node node2
    """
    from kubectl_kproxy.commands import on_nodes, restart

    report = call.via and on_nodes.restart(call.session, call.policy, call.via, nodes or [])
    return report or restart.run(call.session, call.policy, nodes or [])


@verb("undo", *REACHING)
def undo(call: Call, change: Annotated[int | None, Argument(metavar="ID", parser=change_id)] = None) -> Report:
    """
    # The latest change; running this twice is harmless
    kubectl kproxy undo

    # An earlier one, by its number in `history`
    kubectl kproxy undo 3
    """
    from kubectl_kproxy.commands import on_nodes, undo

    report = call.via and on_nodes.undo(call.session, call.policy, call.via, change)
    return report or undo.run(call.session, call.policy, change)


@verb("resume", *REACHING)
def resume(call: Call) -> Report:
    """
    # From any machine, and faster this time
    kubectl kproxy resume --max-unavailable 10%
    """
    from kubectl_kproxy.commands import on_nodes, resume

    report = call.via and on_nodes.resume(call.session, call.policy, call.via)
    return report or resume.run(call.session, call.policy)
