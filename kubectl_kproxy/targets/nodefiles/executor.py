"""Performs a rollout's actions on the files and services of each node."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from kubectl_kproxy.dataplane.checker import Subject
from kubectl_kproxy.errors import KproxyError, NoShell, Refused, Unreachable
from kubectl_kproxy.kube import watch
from kubectl_kproxy.kube.api import Api, Listing
from kubectl_kproxy.model import Files, Node
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.plan.placement import Fit
from kubectl_kproxy.probe.traffic_watch import TrafficWatch
from kubectl_kproxy.rollout import actions, events
from kubectl_kproxy.rollout.events import Event, StepEnded
from kubectl_kproxy.rollout.instance import Instance
from kubectl_kproxy.rollout.stages import Goal
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.targets.nodefiles import node_files
from kubectl_kproxy.targets.nodefiles.adapters.adapter import NodeAdapter
from kubectl_kproxy.targets.nodefiles.host import ScriptAnswer, coded, writing

# The node script's outcomes in which a node has the change.
HOLDING = ("armed", "kept")
_POLL_SECONDS = 3
# Besides the canary and the nodes on trial, this many of the latest are watched for a late crash.
_LATEST = 3
_RESTORED = {
    "expired": "the change was not confirmed in time",
    "rebooted": "the node rebooted before the change was confirmed",
}


@dataclass(eq=False)
class Work:
    """The change of one node's files, and how far it has got."""

    adapter: NodeAdapter
    # All its files, without the change and with it.
    before: Files
    after: Files
    # The node script's, as last heard. Empty if the change has not reached the node.
    outcome: str = ""
    token: str | None = None
    restarts: int = 0
    # How often something has happened there that calls for a new verdict.
    developments: int = 0
    is_up: bool = True
    is_ready: bool = True
    has_passed: bool = False

    @property
    def changed(self) -> dict[str, str | None]:
        """The files that differ, with their new texts."""
        return node_files.changed(self.before, self.after)

    @property
    def switch(self) -> tuple[Configuration, Configuration] | None:
        """kube-proxy's settings without the change and with it, if their modes differ."""
        old = self.adapter.configuration(self.before)
        new = self.adapter.configuration(self.after)
        return (old, new) if old and new and old.mode != new.mode else None

    @property
    def instance(self) -> Instance:
        """The files and the service that has loaded them. Each restart by us makes a new instance."""
        return Instance(id=str(self.restarts), start_id=str(self.developments), token=self.token)


@dataclass(frozen=True)
class _NodesWithWork:
    """Implements Coverage. No controller places anything here, so taints have no say."""

    names: frozenset[str]

    def fit(self, node: Node) -> Fit:
        """Return whether the node has work to do."""
        return Fit.RUNS if node.name in self.names else Fit.NONE

    def obstacle(self, node: Node) -> str:
        """Return nothing: no taint keeps a node from a change of its files."""
        return ""


@dataclass(kw_only=True)
class NodeFilesExecutor:
    """Implements Executor."""

    api: Api
    before_write: Callable[[], None]
    nodes: Listing[Node]
    works: dict[str, Work]
    token: str
    # How long a node waits to hear from us before it restores itself.
    seconds: float
    traffic: TrafficWatch

    # Files that someone else has edited since we wrote them, and that a rollback has left alone.
    conflicts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._post: Callable[[Event], None] = lambda event: None
        self._is_rollback = False
        self._touched = [work for work in self.works.values() if work.outcome]

    def follow(self, post: Callable[[Event], None], stop: threading.Event) -> None:
        """Watch the Nodes, and poll those that have the change."""
        self._post = post
        watch.follow(self.api, self.nodes, self._on_node, lambda error: post(events.ApiSeen("nodes", error)), stop)
        self.api.runtime.spawn(lambda: self._poll(stop))

    def take(self, step: actions.Step) -> StepEnded:
        """Return the stage's goal. Nothing is shared, so nothing is written."""
        if isinstance(step, actions.Release):
            return StepEnded(is_partial=bool(self.conflicts))
        self._is_rollback = isinstance(step, actions.Revert)
        switches = (work.switch for work in self.works.values())
        is_slow = any((old if self._is_rollback else new).mode == "nftables" for old, new in filter(None, switches))
        goal = Goal(
            token=None if self._is_rollback else self.token,
            coverage=_NodesWithWork(frozenset(self.works)),
            made_since=0,
            starts_slowly=is_slow,
            needs_confirmation=not self._is_rollback,
        )
        return StepEnded(goal)

    def answer(self, action: actions.NodeAction, stop: threading.Event) -> Verdict | None:
        """Do something on one node, through its shell."""
        work = self.works[action.node.name]
        match action:
            case actions.Survey():
                files = work.after if work.outcome in HOLDING else work.before
                if action.probes and (config := work.adapter.configuration(files)):
                    self.traffic.probe_before(Subject(action.node, None, config), work.adapter.sync_seconds, stop)
                verdict = self._reached(lambda: work.adapter.verify(files, files, None, stop))
                return verdict and replace(verdict, traffic=self.traffic.trouble_before(action.node))
            case actions.Replace() if self._is_rollback:
                self._restore(work, stop)
            case actions.Replace():
                self._write(work, stop)
            case actions.Verify() | actions.ExplainDeletion():
                return self._reached(lambda: self._verify(work, stop))
            case actions.ProbeTraffic() if config := work.adapter.configuration(
                work.before if self._is_rollback else work.after
            ):
                old = work.adapter.configuration(work.before) or config
                return self.traffic.probe_after(
                    Subject(action.node, None, config), old, work.adapter.sync_seconds, stop
                )
            case actions.Keep():
                return self._reached(lambda: self._keep(work, stop))
        return None

    def close(self) -> None:
        """Do nothing: `stop` ends every watch."""

    def _write(self, work: Work, stop: threading.Event) -> None:
        adapter = work.adapter
        name = work.adapter.node.name
        try:
            self.api.gate()
            adapter.prepare(work.after, stop)
            self.api.gate()
            self.before_write()
            files = {} if work.outcome in HOLDING else work.changed
            calls = writing(self.token, adapter.units(work.changed), work.before, files, self.seconds)
            work.outcome = "armed"
            work.is_up = False
            # A restart may cut the way there. The reading that follows shows whether the script has run.
            with suppress(NoShell):
                adapter.host.ask(*calls, stop=stop)
        except Refused as error:
            work.outcome = "asked"
            raise Refused(f"{name} was not changed: {error.message}", error.hint) from None
        self._begin_turn(work, self.token)

    def _restore(self, work: Work, stop: threading.Event) -> None:
        self.api.gate()
        self.before_write()
        name = work.adapter.node.name
        try:
            calls: list[tuple[str, ...]] = [("saved", self.token), ("files", *work.changed)]
            found = self._insist(work, calls, 2 * self.seconds, stop, needs_lock=False)
            if not found.word("outcome"):  # it was never written
                work.after = work.before
            calls = [*self._rebasing(work, found.files), ("restore", self.token)]
            found = self._insist(work, calls, self.seconds, stop, needs_lock=False)
        except (NoShell, Refused) as error:
            raise Refused(f"{name} could not be restored: {error.message}", error.hint) from None
        self.conflicts += [f"{path} on {name}" for path in dict.fromkeys(found.one("conflicts").splitlines())]
        work.outcome = "asked"
        self._begin_turn(work, None)

    def _rebasing(self, work: Work, now: Files) -> Iterator[tuple[str, ...]]:
        """Yield calls that keep others' later edits in a rollback. The script restores only a file as we wrote it."""
        for path, written in work.changed.items():
            if (text := now.get(path)) not in (written, work.before.get(path)):
                merged = node_files.taken_out(text or "", work.before.get(path) or "", written or "")
                work.before = {**work.before, path: text if merged is None else merged}
                if merged is not None:
                    yield "rebase", self.token, path, coded(merged), coded(text)

    def _begin_turn(self, work: Work, token: str | None) -> None:
        work.token = token
        work.restarts += 1
        work.is_up = False
        self._touched = [*(each for each in self._touched if each is not work), work]
        self._show(work)

    def _verify(self, work: Work, stop: threading.Event) -> Verdict:
        found = self._state(work, stop)
        if trouble := self._trouble(work, found):
            return trouble
        if found.word("condition") == "starting":
            return Verdict(NodeReason.SERVICE_STARTING)
        if not work.is_up:
            # kube-proxy's time to answer runs from now.
            work.is_up = True
            self._show(work)
            return Verdict(NodeReason.SERVICE_STARTING)
        if not work.is_ready:
            return Verdict(NodeReason.WENT_NOT_READY)
        old, new = (work.after, work.before) if self._is_rollback else (work.before, work.after)
        verdict = work.adapter.verify(old, new, _restarted(found), stop)
        work.has_passed = verdict.passes
        return verdict

    def _keep(self, work: Work, stop: threading.Event) -> Verdict | None:
        found = self._insist(work, [("keep", self.token), ("state", self.token, "0")], self.seconds, stop)
        work.outcome = found.word("outcome")
        return None if work.outcome == "kept" else self._trouble(work, found) or Verdict(NodeReason.RESTARTED)

    def _trouble(self, work: Work, found: ScriptAnswer) -> Verdict | None:
        outcome = found.word("outcome")
        has_crashed = found.word("condition") == "crashed"
        if has_crashed or (outcome == "crashed" and not self._is_rollback):
            what = f"{' or '.join(work.adapter.units(work.changed))} exited"
            return Verdict(NodeReason.CRASHED, (what,), quote=logs.last_words_of_service(found.one("log")))
        if outcome in HOLDING or self._is_rollback:
            return None
        return Verdict(
            NodeReason.FILES_RESTORED,
            (_RESTORED.get(outcome, "the connection to the node was lost while the files were written"),),
        )

    def _state(self, work: Work, stop: threading.Event) -> ScriptAnswer:
        """Ask for the node's state. That extends its timer, but only while we hold the lock."""
        seconds = self.seconds
        try:
            self.api.gate()
        except KproxyError:
            seconds = 0
        return work.adapter.host.ask(("state", self.token, f"{seconds:.0f}"), stop=stop)

    def _insist(
        self,
        work: Work,
        calls: list[tuple[str, ...]],
        seconds: float,
        stop: threading.Event,
        *,
        needs_lock: bool = True,
    ) -> ScriptAnswer:
        """Make the calls, again and again for this long while the node or the API server cannot be reached."""
        for _ in self.api.runtime.poll(seconds, 1, stop):
            try:
                if needs_lock:
                    self.api.gate()
                return work.adapter.host.ask(*calls, stop=stop)
            except (NoShell, Unreachable) as error:
                failure = NoShell(error.message, error.hint)
        raise failure

    def _reached(self, ask: Callable[[], Verdict | None]) -> Verdict | None:
        try:
            return ask()
        except (NoShell, Refused) as error:
            return Verdict(NodeReason.NO_SHELL, (error.message,))

    def _poll(self, stop: threading.Event) -> None:
        """Extend the nodes' timers, which would restart them out of turn, and watch for crashes."""
        reported: set[Work] = set()
        asking: set[Work] = set()

        def poll(work: Work) -> None:
            with suppress(KproxyError):
                found = self._state(work, stop)
                is_watched = not (self._is_rollback or work in reported)
                if is_watched and (self._trouble(work, found) or self._has_own_trouble(work, found, stop)):
                    reported.add(work)
                    self._show(work)
            asking.discard(work)

        for _ in self.api.runtime.poll(math.inf, min(_POLL_SECONDS, self.seconds / 4), stop):
            holding = [work for work in self._touched if work.is_up and work.outcome in HOLDING]
            watched = (
                []
                if self._is_rollback
                else [work for work in (*holding[:1], *holding[-_LATEST:]) if work not in reported]
            )
            for work in dict.fromkeys([*watched, *(work for work in holding if work.outcome == "armed")]):
                if work not in asking:
                    asking.add(work)
                    self.api.runtime.spawn(lambda work=work: poll(work))  # type: ignore[misc]

    def _has_own_trouble(self, work: Work, found: ScriptAnswer, stop: threading.Event) -> bool:
        """Return whether a kube-proxy that has passed, and that is no part of its service, has ended since."""
        if not (work.adapter.has_own_process and work.has_passed):
            return False
        return not work.adapter.verify(work.before, work.after, _restarted(found), stop).passes

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        """Report a changed Node. One that we touched and that goes NotReady has failed, and is not set aside."""
        if new is None:
            assert old
            self._post(events.NodeLeft(old.name))
            return
        work = self.works.get(new.name)
        if work:
            went_not_ready = work.is_ready and not new.ready
            work.is_ready = new.ready
            if work.outcome:
                if went_not_ready and work.is_up:
                    self._show(work)
                return
        self._post(events.NodeSeen(new, is_reachable=new.ready))

    def _show(self, work: Work) -> None:
        work.developments += 1
        node = work.adapter.node
        self._post(events.InstancesSeen(node.name, (work.instance,)))
        if not work.is_ready:
            self._post(events.NodeSeen(node, is_reachable=True))


def _restarted(found: ScriptAnswer) -> float | None:
    """Return the time of our restart, by the node's clock."""
    return float(found.word("restarted")) if found.word("restarted") else None
