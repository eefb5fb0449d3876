"""Reads every node before the first write on any, so that every refusal comes before that write."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from kubectl_kproxy.errors import NoShell, Refused
from kubectl_kproxy.model import Finding, Node, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.targets.nodefiles import node_files
from kubectl_kproxy.targets.nodefiles.adapters.adapter import Assignment, NodeAdapter
from kubectl_kproxy.targets.nodefiles.adapters.containerd import ContainerdAdapter
from kubectl_kproxy.targets.nodefiles.adapters.control_plane import ControlPlaneAdapter
from kubectl_kproxy.targets.nodefiles.adapters.rancher import RancherAdapter
from kubectl_kproxy.targets.nodefiles.executor import HOLDING, Work
from kubectl_kproxy.targets.nodefiles.host import Host
from kubectl_kproxy.targets.nodefiles.node_files import FilePlan
from kubectl_kproxy.targets.nodefiles.via import Shell

_ADAPTERS: dict[str, Callable[[Assignment, Host], NodeAdapter]] = {
    "k3s": RancherAdapter,
    "RKE2": RancherAdapter,
    "static-pods": ControlPlaneAdapter,
    "pause-image": ContainerdAdapter,
}


@dataclass
class SurveyResult:
    """What was found on the nodes, and what is to be done on each."""

    nodes: list[Node]
    # For the nodes on which there is something to do.
    works: dict[str, Work] = field(default_factory=dict)
    # On each node as it is now.
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    servers: list[str] = field(default_factory=list)
    # Servers that may not count towards the quorum.
    unwell: list[str] = field(default_factory=list)

    def absent(self, *, needs_all: bool) -> list[Finding]:
        """Return a finding on the NotReady nodes. It is an objection if the job `needs_all` nodes."""
        if not (names := [name for name, each in self.verdicts.items() if each.reason is NodeReason.NOT_READY]):
            return []
        if needs_all:
            message = f"{listed(names)}: NotReady and unreachable, so the change may stay in place"
            return [Finding("objection", message, "make the node Ready first", NodeReason.NOT_READY)]
        hint = "when the node is Ready, run the same command again"
        return [Finding("warning", f"{listed(names)}: NotReady, so not changed", hint, NodeReason.NOT_READY)]


@dataclass
class _Seen:
    verdict: Verdict = field(default=Verdict(NodeReason.NOT_READY))
    work: Work | None = None
    findings: list[Finding] = field(default_factory=list)
    adapter: NodeAdapter | None = None
    identity: tuple[str, str] | None = None
    error: NoShell | Refused | None = None


@dataclass(frozen=True)
class FileSurvey:
    """Reads the nodes for one change."""

    assignment: Assignment
    shell: Shell
    change: Change
    undone: Change | None
    is_resumed: bool
    is_rollback: bool

    def run(self) -> SurveyResult:
        """Read every node in parallel, and refuse if any Ready one cannot be read."""
        task = self.assignment.task
        session = self.assignment.session
        stop = threading.Event()
        nodes = sorted((n for n in session.census.nodes.items.values() if n.os == "linux"), key=lambda node: node.name)
        nodes = [node for node in nodes if node.is_control_plane or task.kind != "static-pods"]
        if unknown := [name for name in task.only if not any(node.name == name and node.ready for node in nodes)]:
            raise Refused(f'there is no Ready Linux node "{unknown[0]}"', "see: kubectl get nodes")
        if not any(node.ready for node in nodes):
            what = "control-plane node" if task.kind == "static-pods" else "node"
            raise Refused(f"no {what} is Ready, so no change could be verified", "see: kubectl get nodes")
        nodes = [node for node in nodes if not task.only or node.name in task.only or node.is_control_plane]
        seen = dict(
            zip((n.name for n in nodes), session.runtime.each(lambda n: self._see(n, stop), nodes, stop), strict=True)
        )
        _require_all(seen)
        found = SurveyResult(nodes)
        findings = defaultdict[Finding, list[str]](list)
        for node in nodes:
            each = seen[node.name]
            if not task.only or node.name in task.only:
                found.verdicts[node.name] = each.verdict
                found.works |= {node.name: each.work} if each.work else {}
            for finding in each.findings:
                findings[finding].append(node.name)
            if each.adapter.is_server if each.adapter else node.is_control_plane:
                found.servers.append(node.name)
                is_well = (
                    node.ready
                    and each.adapter
                    and each.adapter.is_up
                    and each.verdict.reason is not NodeReason.COMPONENT_DOWN
                )
                found.unwell += [] if is_well or (each.work and each.work.outcome) else [node.name]
        for finding, names in findings.items():
            where = "" if len(names) >= len(found.works) else f"on {listed(names)}: "
            found.findings.append(replace(finding, message=where + finding.message))
        if self.undone and (rest := [n for n, each in found.verdicts.items() if each.reason is NodeReason.NOT_WANTED]):
            message = f"change {self.undone.id} did not change {listed(rest)}, so nothing is undone on those nodes"
            hint = "if a later `apply` added the same settings, undo that change too: kubectl kproxy history"
            found.findings.append(Finding("warning", message, hint, FindingReason.NO_EFFECT))
        found.verdicts = {
            name: each for name, each in found.verdicts.items() if each.reason is not NodeReason.NOT_WANTED
        }
        return found

    def _see(self, node: Node, stop: threading.Event) -> _Seen:
        """Read one node. One that is NotReady is asked only whether the change has reached it."""
        if not (node.ready or self.is_resumed or self.undone):
            return _Seen()
        try:
            return self._read(Host(self.shell, node), stop)
        except (NoShell, Refused) as error:
            return _Seen(error=error if node.ready else None)

    def _read(self, host: Host, stop: threading.Event) -> _Seen:
        node = host.node
        token = str(self.change.token)
        hello = host.ask(("hello",), ("saved", token), stop=stop)
        if hello.word("armed") not in ("", token):
            raise Refused(
                "an earlier change on the node is not confirmed yet",
                "wait until the node restores its files, then try again",
            )
        outcome = hello.word("outcome")
        adapter = _ADAPTERS[self.assignment.task.kind](self.assignment, host)
        seen = _Seen(adapter=adapter, identity=(hello.word("hostname"), hello.word("machine")))
        now = adapter.files
        if outcome in HOLDING or (outcome and self.is_rollback):
            before = {**now, **hello.saved("before")}
            after = {**now, **hello.saved("after")}
            seen.work = Work(
                adapter, before, after, outcome, token if outcome in HOLDING else None, is_ready=node.ready
            )
        elif not self.is_rollback:
            if not (plan := self._plan(adapter, stop)):
                seen.verdict = Verdict(NodeReason.NOT_WANTED)
                return seen
            seen.findings = plan.findings
            seen.work = Work(adapter, now, {**now, **plan.files})
        if not (node.ready or (seen.work and seen.work.outcome)):
            seen.verdict = Verdict(NodeReason.NOT_READY if seen.work and seen.work.changed else NodeReason.NOT_WANTED)
            seen.work = None
            return seen
        seen.verdict = adapter.verify(now, now, None, stop)
        if (work := seen.work) and not (work.outcome or work.changed or self.assignment.task.restarts):
            # Its files have the values. If it does not run them, they were written and never loaded.
            is_unloaded = seen.verdict.reason in (
                NodeReason.WRONG_VALUE,
                NodeReason.WRONG_VARIABLE,
                NodeReason.PORT_CLOSED,
            )
            seen.work = work if is_unloaded and self.assignment.asked else None
        return seen

    def _plan(self, adapter: NodeAdapter, stop: threading.Event) -> FilePlan | None:
        """Plan one node's files, or return None when undoing a change that this node never had."""
        if not self.undone:
            return adapter.plan()
        saved = adapter.host.ask(("saved", str(self.undone.token)), stop=stop)
        if saved.word("outcome") != "kept":
            return None
        return node_files.reversal(adapter.files, saved.saved("before"), saved.saved("after"), self.undone.id)


def _require_all(seen: dict[str, _Seen]) -> None:
    errors: dict[tuple[bool, str], list[str]] = defaultdict(list)
    machines: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, each in seen.items():
        if each.error:
            errors[isinstance(each.error, NoShell), each.error.message].append(name)
        elif each.identity:
            machines[each.identity].append(name)
    if errors:
        lines = [
            f"cannot reach {listed(names)}: {why}" if is_unreached else f"on {listed(names)}: {why}"
            for (is_unreached, why), names in errors.items()
        ]
        first = next(each.error for each in seen.values() if each.error)
        raise Refused("\n".join(lines[:5]), "\n".join(filter(None, [first.hint, "nothing was changed"])))
    for (hostname, _), names in machines.items():
        if len(names) > 1:
            raise Refused(f"--via leads to the same machine, {hostname}, for {listed(names)}", "check --via")
