"""The thin driver: it does what the machine asks, and tells it what came of that. It decides nothing."""

import heapq
import itertools
import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from kubectl_kproxy.change.ledger import Ledger
from kubectl_kproxy.change.narration import Narrator
from kubectl_kproxy.change.target import Executor
from kubectl_kproxy.errors import KproxyError, LockLost, Overridden
from kubectl_kproxy.kube.api import is_transient
from kubectl_kproxy.model import Progress
from kubectl_kproxy.rollout import actions, events
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.rollout.events import Event
from kubectl_kproxy.rollout.machine import as_stored, step
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.runtime import Runtime

_MOST_READERS = 64
_CLEAN_UP_SECONDS = 4
_CHECK_LINES = 20
_MOMENT = 0.1


class Driver:
    """Runs a rollout: performs the machine's actions in threads, and feeds their results back as events."""

    def __init__(self, runtime: Runtime, executor: Executor, ledger: Ledger, progress: Progress) -> None:
        self._runtime = runtime
        self._executor = executor
        self._ledger = ledger
        self._progress = progress
        self._narrator = Narrator(progress)
        self._inbox = runtime.mailbox()
        self._reads = runtime.mailbox()
        self._done = runtime.mailbox()
        self._alarms: list[tuple[float, int, str | None]] = []
        self._numbers = itertools.count()
        # What calls off the work on each node, and on --check (None).
        self._stops: dict[str | None, threading.Event] = {}
        self._readers = 0
        self._working = 0

    def run(self, state: Rollout) -> Rollout:
        """Step the machine until the rollout is over, and return its last state."""
        post = self._inbox.put
        is_over = threading.Event()
        self._runtime.on_signals(lambda name: post(events.Halted(Cause(StopReason.SIGNAL, evidence=name))))
        self._ledger.on_lost = lambda error: post(events.Halted(cause_of(error)))
        self._executor.follow(post, is_over)
        event: Event = events.Started()
        try:
            while not state.is_over:
                state, asked = step(state, self._runtime.now(), event)
                for action in asked:
                    self._perform(action, state)
                event = event if state.is_over else self._next()
        except Exception as error:  # whatever it is, the operator must hear that the change is unfinished
            state = replace(state, causes=(*state.causes, cause_of(error)))
        finally:
            is_over.set()
            self._clean_up()
        return as_stored(state, self._ledger.change.outcome)

    def _next(self) -> Event:
        """Wait for the next event. One that has arrived comes before an alarm that is due."""
        while True:
            timeout = max(0, self._alarms[0][0] - self._runtime.now()) if self._alarms else None
            with suppress(queue.Empty):
                event: Event = self._inbox.get(timeout=timeout)
                return event
            # A wait may end early. What is left of it is slept only if that keeps no signal waiting.
            if (left := self._alarms[0][0] - self._runtime.now()) < _MOMENT:
                self._runtime.sleep(left)
                return events.AlarmRang(heapq.heappop(self._alarms)[2])

    def _perform(self, action: actions.Action, state: Rollout) -> None:
        if isinstance(action, actions.NodeAction):
            self._narrator.show_step(action, state)
        match action:
            case actions.Alarm(name, at):
                heapq.heappush(self._alarms, (at, next(self._numbers), name))
            case actions.Announcement():
                self._narrator.announce(action)
            case actions.Step():
                self._call_off()
                self._spawn(partial(self._take, action, state))
            case actions.RunCheck(names):
                self._spawn(partial(self._check, state.config.policy.check or "", names, self._stop_for(None)))
            case actions.Replace() | actions.Withdraw():
                # At once: in a queue, the reason why it is safe could go stale.
                self._spawn(partial(self._answer, action, self._stop_for(action.node.name)))
            case actions.NodeAction():
                self._working += 1
                self._reads.put(partial(self._answer, action, self._stop_for(action.node.name)))
                if self._readers < min(_MOST_READERS, len(state.schedule.busy)) + 1:
                    self._readers += 1
                    self._runtime.spawn(self._read)

    def _take(self, action: actions.Step, state: Rollout) -> Event:
        try:
            if isinstance(action, actions.Lock | actions.SaveOutcome):
                self._ledger.write(action, state)
                return events.StepEnded()
            return self._executor.take(action)
        except Exception as error:
            return events.StepEnded(cause=cause_of(error))

    def _answer(self, action: actions.NodeAction, stop: threading.Event) -> Event:
        is_due = isinstance(action, actions.Replace | actions.Withdraw) or not stop.is_set()
        try:
            return events.Answered(action, self._executor.answer(action, stop) if is_due else None)
        except Exception as error:
            return events.Answered(action, cause=cause_of(error))

    def _check(self, command: str, names: tuple[str, ...], stop: threading.Event) -> Event:
        try:
            code, output = self._runtime.shell(command, {"KPROXY_NODES": " ".join(names)}, stop)
        except OSError as error:
            code = 127
            output = str(error)
        for line in output.splitlines()[-_CHECK_LINES:]:
            self._progress.say(f"check: {line}")
        return events.CheckEnded(code)

    def _spawn(self, work: Callable[[], Event]) -> None:
        self._working += 1
        self._runtime.spawn(partial(self._work, work))

    def _read(self) -> None:
        while work := self._reads.get():
            self._work(work)

    def _work(self, work: Callable[[], Event]) -> None:
        self._inbox.put(work())
        self._done.put(None)

    def _stop_for(self, name: str | None) -> threading.Event:
        if earlier := self._stops.get(name):
            earlier.set()
        self._stops[name] = stop = threading.Event()
        return stop

    def _call_off(self) -> None:
        while self._stops:
            self._stops.popitem()[1].set()

    def _clean_up(self) -> None:
        """Give the work that was called off a moment to remove what it has made."""
        self._call_off()
        self._ledger.stop_renewing()
        for _ in range(self._readers):
            self._reads.put(None)
        self._wait_for_work()
        self._spawn(partial(self._last, self._executor.close))
        self._spawn(partial(self._last, self._ledger.announce))
        self._wait_for_work()

    def _last(self, work: Callable[[], None]) -> Event:
        with suppress(KproxyError):
            work()
        return events.StepEnded()

    def _wait_for_work(self) -> None:
        deadline = self._runtime.now() + _CLEAN_UP_SECONDS
        with suppress(queue.Empty):
            while self._working:
                self._done.get(timeout=max(0, deadline - self._runtime.now()))
                self._working -= 1
        self._working = 0


def cause_of(error: Exception) -> Cause:
    """Turn an error into the reason why a rollout stops."""
    if not isinstance(error, KproxyError):
        logging.getLogger(__name__).debug("stopped", exc_info=error)
        return Cause(
            StopReason.INTERNAL_ERROR,
            evidence=f"internal error: {error!r}",
            hint="run the command again with --debug to see the stack trace",
        )
    reasons = {LockLost: StopReason.LOCK_LOST, Overridden: StopReason.OTHER_WRITER}
    reason = StopReason.API_SERVER_AWAY if is_transient(error) else reasons.get(type(error), StopReason.WRITE_REFUSED)
    return Cause(reason, evidence=error.message, hint=error.hint)
