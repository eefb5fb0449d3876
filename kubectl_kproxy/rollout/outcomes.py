"""How a rollout that stops goes on, and what its exit code is."""

from enum import Enum, auto

from kubectl_kproxy.errors import Exit
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.record.history import Outcome
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.rollout.state import Rollout


class Severity(Enum):
    """What a cause means for the change."""

    # The change does not work, or cannot be made. It is rolled back.
    FAILURE = auto()
    # Nothing speaks against the change, but it may not go on now. It is paused if its canary has passed.
    INTERRUPTION = auto()
    # Nothing can be relied on any more, so not even a rollback is safe. It stays open.
    CUT_OFF = auto()


_SEVERITIES = {
    StopReason.SIGNAL: Severity.INTERRUPTION,
    StopReason.TIMEOUT: Severity.INTERRUPTION,
    StopReason.CANARY_ONLY: Severity.INTERRUPTION,
    StopReason.NODE_LOST: Severity.INTERRUPTION,
    StopReason.KUBELET_NOT_RESPONDING: Severity.INTERRUPTION,
    StopReason.SERVER_DOWN: Severity.INTERRUPTION,
    StopReason.NO_NODE_READY: Severity.INTERRUPTION,
    StopReason.API_SERVER_AWAY: Severity.CUT_OFF,
    StopReason.LOCK_LOST: Severity.CUT_OFF,
    StopReason.INTERNAL_ERROR: Severity.CUT_OFF,
}
_EXITS: dict[Outcome | None, Exit] = {
    "done": Exit.OK,
    "unverified": Exit.OK,
    "trial": Exit.OK,
    "undone": Exit.OK,
    "unproven": Exit.NOT_VERIFIED,
    "rolled-back": Exit.ROLLED_BACK,
}


def severity(cause: Cause) -> Severity:
    """Return what this cause means for the change."""
    return _SEVERITIES.get(cause.reason, Severity.FAILURE)


def after_stop(state: Rollout, cause: Cause) -> Outcome | None:
    """Return the outcome to store, or None to roll back."""
    config = state.config
    if state.stage.is_rollback:
        return "rolling-back"
    if severity(cause) is Severity.CUT_OFF:
        return "open"
    if config.only and not state.stage.skips_write:  # nodes were only restarted, and there is nothing to roll back to
        was_failing = cause.verdict and state.schedule.nodes[cause.nodes[0]].was_failing
        return "unproven" if was_failing else "failed"
    # A temporary change is never paused.
    may_pause = (state.is_past_canary or config.was_past_canary) and not config.only
    if severity(cause) is Severity.INTERRUPTION and may_pause:
        return "paused"
    return "halted" if config.policy.no_rollback else None


def at_the_end(state: Rollout) -> Outcome:
    """Return the outcome of a change whose last stage is through."""
    if state.stage.is_rollback:
        return "overridden" if state.is_partial else state.config.rollback_outcome
    if state.stage.skips_write:
        return "trial"
    if state.config.policy.no_wait:
        return "unverified"
    return "done" if _are_all_verified(state) else "unproven"


def exit_code(state: Rollout) -> Exit:
    """Return the exit code. It goes by what is stored, so that the report and the record cannot disagree."""
    code = _EXITS.get(state.stored, Exit.UNFINISHED)
    if code is Exit.ROLLED_BACK and not all(node.verdict and node.verdict.works for node in state.covered):
        return Exit.UNFINISHED
    if code is Exit.OK and not (state.config.policy.no_wait or _are_all_verified(state)):
        return Exit.NOT_VERIFIED
    return code


def _are_all_verified(state: Rollout) -> bool:
    def is_verified(node: NodeProgress) -> bool:
        # Going forward, a node that is NotReady and was never touched is the controller's to update when it returns.
        is_skipped = node.reason is NodeReason.NOT_READY and not state.stage.is_rollback
        return is_skipped or (node.verdict is not None and node.verdict.is_proven)

    return all(map(is_verified, state.covered))
