"""The Target for settings that are files on each node.

To the machine, a node's "pod" is its files and the service that has loaded them. A new uid is a restart by us, and a
new container id asks for a fresh look.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from kubectl_kproxy.cluster import watch
from kubectl_kproxy.cluster.api import Api, Listing
from kubectl_kproxy.errors import KproxyError, NoWayIn, Refused, Unreachable
from kubectl_kproxy.model import Files, Node, Pod
from kubectl_kproxy.nodes.host import Answer, coded, writing
from kubectl_kproxy.nodes.judge import PASSING, Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.plan import node_files
from kubectl_kproxy.plan.placement import Named
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.rollout import actions, events
from kubectl_kproxy.rollout.course import Goal
from kubectl_kproxy.rollout.events import Event, Finished
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.targets.sites.site import Site
from kubectl_kproxy.targets.traffic import TrafficWatch

# The node script's outcomes in which a node has the change.
HOLDING = ("armed", "kept")
_POLL_SECONDS = 3
# Besides the canary and the nodes on trial, this many of the latest are watched for a late crash.
_LATEST = 3
_RESTORED = {"expired": "it was not confirmed in time", "rebooted": "it rebooted before it was confirmed"}


@dataclass(eq=False)
class Work:
    """One node's part."""

    site: Site
    # All its files, without the change and with it.
    before: Files
    after: Files
    # The node script's, as last heard. Empty if the change has not reached the node.
    outcome: str = ""
    token: str | None = None
    turn: int = 0
    looks: int = 0
    is_up: bool = True
    is_ready: bool = True
    has_passed: bool = False

    @property
    def changed(self) -> dict[str, str | None]:
        return node_files.changed(self.before, self.after)

    @property
    def switch(self) -> tuple[Configuration, Configuration] | None:
        """kube-proxy's settings without the change and with it, if their modes differ."""
        old, new = self.site.configuration(self.before), self.site.configuration(self.after)
        return (old, new) if old and new and old.mode != new.mode else None

    @property
    def pod(self) -> Pod:
        name = self.site.node.name
        return Pod(name, "", f"{name}/{self.turn}", name, self.token, container_id=f"#{self.looks}", state="running")


@dataclass(kw_only=True)
class NodeFilesTarget:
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
        self._is_back = False
        self._touched = [work for work in self.works.values() if work.outcome]

    def follow(self, post: Callable[[Event], None], stop: threading.Event) -> None:
        self._post = post
        watch.follow(self.api, self.nodes, self._on_node, lambda error: post(events.SightChanged("nodes", error)), stop)
        self.api.runtime.spawn(lambda: self._poll(stop))

    def take(self, step: actions.Step) -> Finished:
        """Nothing is shared, so a step only says where the nodes are heading."""
        if isinstance(step, actions.Release):
            return Finished(is_partial=bool(self.conflicts))
        self._is_back = isinstance(step, actions.Revert)
        token, placement = None if self._is_back else self.token, Named({}, names=frozenset(self.works))
        switches = (work.switch for work in self.works.values())
        is_slow = any(switch and switch[not self._is_back].mode == "nftables" for switch in switches)
        return Finished(
            Goal(token=token, placement=placement, made_since=0, starts_slowly=is_slow, confirms=not self._is_back)
        )

    def answer(self, request: actions.Request, stop: threading.Event) -> Verdict | None:
        work = self.works[request.node.name]
        match request:
            case actions.Survey():
                files = work.after if work.outcome in HOLDING else work.before
                if request.probes and (config := work.site.configuration(files)):
                    self.traffic.probe_before(request.node, config, work.site.sync_seconds, stop)
                verdict = self._reached(lambda: work.site.look(files, files, None, stop))
                return verdict and replace(verdict, traffic=self.traffic.trouble_before(request.node))
            case actions.Replace():
                self._restore(work, stop) if self._is_back else self._write(work, stop)
            case actions.Look() | actions.Confirm():
                return self._reached(lambda: self._look(work, stop))
            case actions.Dial() if config := work.site.configuration(work.before if self._is_back else work.after):
                configs = work.site.configuration(work.before) or config, config
                return self.traffic.probe_after(request.node, configs, work.site.sync_seconds, stop)
            case actions.Keep():
                return self._reached(lambda: self._keep(work, stop))
        return None

    def close(self) -> None:
        pass

    def _write(self, work: Work, stop: threading.Event) -> None:
        site, name = work.site, work.site.node.name
        try:
            self.api.gate()
            site.prepare(work.after, stop)
            self.api.gate()
            self.before_write()
            files = {} if work.outcome in HOLDING else work.changed
            calls = writing(self.token, site.units(work.changed), work.before, files, self.seconds)
            work.outcome, work.is_up = "armed", False
            # A restart may cut the way there. The look that follows shows whether the script has run.
            with suppress(NoWayIn):
                site.host.ask(*calls, stop=stop)
        except Refused as error:
            work.outcome = "asked"
            raise Refused(f"{name} was not changed: {error.message}", error.hint) from None
        self._begin_turn(work, self.token)

    def _restore(self, work: Work, stop: threading.Event) -> None:
        self.api.gate()
        self.before_write()
        name = work.site.node.name
        try:
            calls: list[tuple[str, ...]] = [("saved", self.token), ("files", *work.changed)]
            found = self._insist(work, calls, 2 * self.seconds, stop, needs_lock=False)
            if not found.word("outcome"):  # it was never written
                work.after = work.before
            calls = [*self._rebasing(work, found.files), ("restore", self.token)]
            found = self._insist(work, calls, self.seconds, stop, needs_lock=False)
        except (NoWayIn, Refused) as error:
            raise Refused(f"{name} could not be restored: {error.message}", error.hint) from None
        self.conflicts += [f"{path} on {name}" for path in dict.fromkeys(found.one("conflicts").splitlines())]
        work.outcome = "asked"
        self._begin_turn(work, None)

    def _rebasing(self, work: Work, now: Files) -> Iterator[tuple[str, ...]]:
        """The script puts back only a file that is as we wrote it. Of any other, only our own lines are to go."""
        for path, written in work.changed.items():
            if (text := now.get(path)) not in (written, work.before.get(path)):
                merged = node_files.taken_out(text or "", work.before.get(path) or "", written or "")
                work.before = {**work.before, path: text if merged is None else merged}
                if merged is not None:
                    yield "rebase", self.token, path, coded(merged), coded(text)

    def _begin_turn(self, work: Work, token: str | None) -> None:
        work.token, work.turn, work.is_up = token, work.turn + 1, False
        self._touched = [*(each for each in self._touched if each is not work), work]
        self._show(work)

    def _look(self, work: Work, stop: threading.Event) -> Verdict:
        found = self._state(work, stop)
        if trouble := self._trouble(work, found):
            return trouble
        if found.word("condition") == "starting":
            return Verdict(Reason.SERVICE_STARTING)
        if not work.is_up:
            # kube-proxy's time to answer runs from now.
            work.is_up = True
            self._show(work)
            return Verdict(Reason.SERVICE_STARTING)
        if not work.is_ready:
            return Verdict(Reason.WENT_NOT_READY)
        old, new = (work.after, work.before) if self._is_back else (work.before, work.after)
        verdict = work.site.look(old, new, _restarted(found), stop)
        work.has_passed = verdict.reason in PASSING
        return verdict

    def _keep(self, work: Work, stop: threading.Event) -> Verdict | None:
        found = self._insist(work, [("keep", self.token), ("state", self.token, "0")], self.seconds, stop)
        work.outcome = found.word("outcome")
        return None if work.outcome == "kept" else self._trouble(work, found) or Verdict(Reason.RESTARTED)

    def _trouble(self, work: Work, found: Answer) -> Verdict | None:
        outcome = found.word("outcome")
        has_crashed = found.word("condition") == "crashed"
        if has_crashed or (outcome == "crashed" and not self._is_back):
            what = f"{' or '.join(work.site.units(work.changed))} exited"
            return Verdict(Reason.CRASHED, (what,), quote=logs.last_words_of_service(found.one("log")))
        if outcome in HOLDING or self._is_back:
            return None
        return Verdict(Reason.NOT_HELD, (_RESTORED.get(outcome, "the way there was lost as they were written"),))

    def _state(self, work: Work, stop: threading.Event) -> Answer:
        """Only a run that holds the lock, and so reaches the API server, holds off the node's timer."""
        seconds = self.seconds
        try:
            self.api.gate()
        except KproxyError:
            seconds = 0
        return work.site.host.ask(("state", self.token, f"{seconds:.0f}"), stop=stop)

    def _insist(
        self,
        work: Work,
        calls: list[tuple[str, ...]],
        seconds: float,
        stop: threading.Event,
        *,
        needs_lock: bool = True,
    ) -> Answer:
        runtime = self.api.runtime
        deadline = runtime.now() + seconds
        while True:
            try:
                if needs_lock:
                    self.api.gate()
                return work.site.host.ask(*calls, stop=stop)
            except (NoWayIn, Unreachable) as error:
                if stop.is_set() or runtime.now() > deadline:
                    raise NoWayIn(error.message, error.hint) from None
            runtime.sleep(1)

    def _reached(self, ask: Callable[[], Verdict | None]) -> Verdict | None:
        try:
            return ask()
        except (NoWayIn, Refused) as error:
            return Verdict(Reason.NO_WAY_IN, (error.message,))

    def _poll(self, stop: threading.Event) -> None:
        """Hold off the timers, which would restart a node out of turn. Look for crashes, which leave a node Ready."""
        reported: set[Work] = set()
        asking: set[Work] = set()

        def poll(work: Work) -> None:
            with suppress(KproxyError):
                found = self._state(work, stop)
                is_watched = not (self._is_back or work in reported)
                if is_watched and (self._trouble(work, found) or self._has_own_trouble(work, found, stop)):
                    reported.add(work)
                    self._show(work)
            asking.discard(work)

        while not stop.is_set():
            held = [work for work in self._touched if work.is_up and work.outcome in HOLDING]
            watched = [] if self._is_back else [work for work in (*held[:1], *held[-_LATEST:]) if work not in reported]
            for work in dict.fromkeys([*watched, *(work for work in held if work.outcome == "armed")]):
                if work not in asking:
                    asking.add(work)
                    self.api.runtime.spawn(lambda work=work: poll(work))  # type: ignore[misc]
            self.api.runtime.sleep(min(_POLL_SECONDS, self.seconds / 4))

    def _has_own_trouble(self, work: Work, found: Answer, stop: threading.Event) -> bool:
        """Return whether a kube-proxy that has passed, and that is no part of its service, has ended since."""
        if not (work.site.has_own_process and work.has_passed):
            return False
        return work.site.look(work.before, work.after, _restarted(found), stop).reason not in PASSING

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        """A node that we touched is not set aside when it goes NotReady: it has failed, and can still be reached."""
        name = new.name if new else old.name if old else ""
        work = self.works.get(name)
        if work and new:
            was_ready, work.is_ready = work.is_ready, new.ready
            if work.outcome:
                if was_ready and not new.ready and work.is_up:
                    self._show(work)
                return
        self._post(events.NodeSeen(name, new))

    def _show(self, work: Work) -> None:
        work.looks += 1
        node = work.site.node
        self._post(events.PodsSeen(node.name, (work.pod,)))
        if not work.is_ready:
            self._post(events.NodeSeen(node.name, replace(node, ready=True)))


def _restarted(found: Answer) -> float | None:
    """Return the time of our restart, by the node's clock."""
    return float(found.word("restarted")) if found.word("restarted") else None
