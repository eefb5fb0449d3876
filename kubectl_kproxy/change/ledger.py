"""One change's entry in the record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kubectl_kproxy.cluster import events
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Json
from kubectl_kproxy.record.history import IN_EFFECT, UNFINISHED, Change, Record
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.rollout import actions
from kubectl_kproxy.rollout.causes import Cause
from kubectl_kproxy.rollout.state import Rollout

_LONGEST_ERROR = 1000


@dataclass
class Ledger:
    """Writes a change's outcome to the record as the rollout proceeds."""

    api: Api
    store: Store
    record: Record
    # As it was last stored, with its credentials.
    change: Change
    user: str
    daemonset: Json | None
    explain: Callable[[Sequence[Cause]], str]
    on_lost: Callable[[KproxyError], None] = lambda error: None
    _is_closed: bool = False

    def write(self, step: actions.Lock | actions.SaveOutcome, state: Rollout) -> None:
        """Take the lock, or store a new outcome. The last one releases the lock."""
        is_undoing = step.outcome == "rolling-back" and state.config.rollback_outcome == "undone"
        change = replace(self.change, outcome=step.outcome, failing=step.failing, is_undoing=is_undoing)
        if isinstance(step, actions.Lock):
            self.store.acquire(self.record.with_change(change), self.user, self.on_lost)
        else:
            change = replace(change, error=self.explain(step.causes)[:_LONGEST_ERROR] or change.error)
            if step.outcome not in UNFINISHED:
                error = "" if step.outcome in ("done", "trial") else change.error
                change = replace(change, finished=self.api.server_time, failing=(), error=error)
            instances = filter(None, (node.instance for node in state.covered))
            if step.outcome == "trial" and (ends := [each.deadline for each in instances if each.is_trial]):
                change = replace(change, until=max(ends))
            entered = self.record.with_success if step.outcome in IN_EFFECT else self.record.with_change
            (self.store.release if step.is_last else self.store.save)(entered(change))
            self._is_closed = step.is_last
        self.change = change

    def stop_renewing(self) -> None:
        """Stop renewing the lock, and stop waiting for an API server that is down."""
        self.store.stop_renewing()
        self.api.patience = 0

    def announce(self) -> None:
        """Create an Event on the DaemonSet, if the run has stored its last outcome."""
        if self._is_closed and self.daemonset:
            change = self.change
            reason = f"Change{change.outcome.title().replace('-', '')}"
            message = "; ".join(filter(None, [f"change {change.id} by {change.user}: {change.command}", change.error]))
            is_well = change.outcome in ("done", "unverified", "undone", "trial")
            events.emit(self.api, self.daemonset, reason, message, is_warning=not is_well)
