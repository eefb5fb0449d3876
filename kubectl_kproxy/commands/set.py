"""`set-arg` and its like: for good on every node, or for a while on some."""

from dataclasses import dataclass, replace

from kubectl_kproxy.change import new, unfinished
from kubectl_kproxy.change.run import ChangeRun
from kubectl_kproxy.commands import on_nodes
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Setting, Settings
from kubectl_kproxy.nodes.via import Via
from kubectl_kproxy.plan import durability
from kubectl_kproxy.record.history import NodeTask
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.duration import roughly


@dataclass(frozen=True)
class Temporary:
    nodes: list[str] | None = None
    selector: str | None = None
    seconds: float = 0


def run(
    session: Session, policy: Policy, verb: str, asked: Settings, temporary: Temporary, via: Via | None = None
) -> ChangeReport:
    if via and temporary != Temporary():
        raise Refused(
            "a trial is a pod of the DaemonSet's, so --via takes no --for, --node or -l",
            "--canary-only changes one node",
        )
    _check(temporary, policy)
    words = [str(s.value) if verb == "set-mode" else _as_typed(s) for s in durability.without_credentials(asked)]
    command = " ".join([verb, *words])

    def in_cluster(policy: Policy) -> ChangeReport:
        return _in_cluster(ChangeRun(session, policy, asked), command, asked, temporary)

    if via and (repository := next((s.value for s in asked if s.kind == "repository"), None)):
        task = NodeTask("pause-image", repository=repository)
        return on_nodes.following(session, policy, via, f"{command} --pause-image", task, in_cluster)
    return (via and on_nodes.change(session, policy, via, command, asked)) or in_cluster(policy)


def _in_cluster(change: ChangeRun, command: str, asked: Settings, temporary: Temporary) -> ChangeReport:
    meant, policy = new.intent(command, asked, change.start.record), change.policy
    if temporary.seconds:
        nodes = change.start.matching(temporary.selector) if temporary.selector else temporary.nodes or []
        change.start.require_ready(nodes)
        if policy.canary_node and policy.canary_node not in nodes:
            raise Refused(f"{policy.canary_node} is not among the nodes of this trial", "drop --canary-node")
        command = f"{meant.command} --for {roughly(temporary.seconds)}"
        meant = replace(meant, command=command, nodes=tuple(dict.fromkeys(nodes)), seconds=temporary.seconds)
    return new.make(change, meant)


def _as_typed(setting: Setting) -> str:
    if setting.kind == "container":
        return "--{}={}".format(*str(setting).split(".", 2)[1:])
    if setting.kind == "repository":
        return f"--repository {setting.value}"
    return str(setting.value if setting.kind in ("image", "server") else setting)


def _check(temporary: Temporary, policy: Policy) -> None:
    if temporary.nodes and temporary.selector:
        raise Refused("--node and -l both choose the nodes", "drop one")
    if (temporary.nodes or temporary.selector) and not temporary.seconds:
        message = "all nodes share one DaemonSet, so a change on some of them cannot last, and needs an end"
        raise Refused(message, "add --for 15m, or drop --node and -l to change every node")
    if temporary.seconds and not (temporary.nodes or temporary.selector):
        message = "--for needs --node or -l: nothing in the cluster could take a shared change back on time"
        raise Refused(message, "name the nodes, or drop --for and run `kubectl kproxy undo` later")
    if temporary.seconds:
        unfinished.refuse_unfit_for_temporary(policy)
    if temporary.seconds and policy.soak >= temporary.seconds:
        raise Refused("the trial would end before its --soak does", "make --for longer")
