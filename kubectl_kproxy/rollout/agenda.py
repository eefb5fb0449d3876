"""Between the stages: the steps on the record and on the shared settings, and what follows from each.

Lock, then for each stage one of Prepare, Write and Revert, then Release and SaveOutcome.
"""

import math
from dataclasses import replace

from kubectl_kproxy.plan.placement import Fit
from kubectl_kproxy.record.history import UNFINISHED, Outcome
from kubectl_kproxy.rollout import actions, outcomes, pacing
from kubectl_kproxy.rollout.actions import Action, Step
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.rollout.events import StepEnded
from kubectl_kproxy.rollout.outcomes import Severity
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.rollout.stages import RESTART_TEST, ROLLBACK, Goal
from kubectl_kproxy.rollout.state import Rollout

_MOST_FAILING_RECORDED = 200


def open_change(state: Rollout) -> None:
    """Begin with the lock."""
    _plan(state, actions.Lock(_unfinished_outcome(state), _find_failing(state)))


def take_next_step(state: Rollout, todo: list[Action]) -> None:
    """Ask for the first step of the agenda, unless it has to wait."""
    if state.pending or not state.agenda:
        return
    step = state.agenda[0]
    # A rollback has to know which instances are gone, and no deletion may come after the lock is given up.
    if state.unanswered and (isinstance(step, actions.Revert) or _is_last(step)):
        return
    state.agenda = state.agenda[1:]
    state.pending = step
    state.pending_since = state.now
    if isinstance(step, actions.Write):
        state.is_written = True
    todo.append(step)


def end_step(state: Rollout, event: StepEnded, todo: list[Action]) -> None:
    """Decide what follows the pending step."""
    step = state.pending
    state.pending = None
    state.is_partial = state.is_partial or event.is_partial
    if isinstance(step, actions.Lock):
        _end_lock(state, step, event.cause, todo)
    elif isinstance(step, actions.SaveOutcome):
        _end_save(state, step, event.cause)
    elif isinstance(step, actions.Release):
        _end_release(state, event.cause, todo)
    elif event.cause:
        stop(state, event.cause, todo)
    elif event.goal:
        _pursue(state, event.goal, todo)


def end_stage(state: Rollout, todo: list[Action]) -> None:
    """Go on from a stage that has succeeded: to the next one, or to the end."""
    following = state.stage.then
    if following is None:
        _release(state)
        return
    if state.stage is RESTART_TEST:  # which has shown nothing about the change
        state.trial_canary = None
        state.is_past_canary = False
        state.has_seen_traffic = False
    else:
        todo.append(actions.AnnounceWrite())
    state.stage = following
    _open_stage(state)


def halt(state: Rollout, cause: Cause, todo: list[Action]) -> None:
    """Stop for a cause from outside: now, after the pending step, or not at all if the end has begun."""
    if outcomes.severity(cause) is Severity.INTERRUPTION and not state.is_hurried:
        state.is_hurried = True
        state.pending_since = state.now
        state.api_changed = state.now
    is_closing = any(isinstance(step, actions.Release) or _is_last(step) for step in (state.pending, *state.agenda))
    if is_closing or (state.stage.is_rollback and cause.reason is StopReason.OTHER_WRITER):
        return
    if state.pending or (state.stage.is_rollback and not state.goal):
        state.deferred = state.deferred or cause
    else:
        stop(state, cause, todo)


def stop(state: Rollout, cause: Cause, todo: list[Action]) -> None:
    """Leave the present stage: to roll back, to pause, or to close the change as it stands."""
    state.causes += (cause,)
    state.deferred = None
    state.deadline = math.inf
    outcome = outcomes.after_stop(state, cause)
    if outcome is None:
        todo.append(actions.AnnounceRollback(cause, state.passed))
        state.stage = ROLLBACK
        state.before_rollback = state.schedule.nodes
        _plan(state, replace(_save(state, "rolling-back"), is_last=False), actions.Revert())
    elif outcome in UNFINISHED:
        _plan(state, _save(state, outcome))
    else:
        _plan(state, actions.Release(is_rollback=True), _save(state, outcome))


def _plan(state: Rollout, *steps: Step) -> None:
    """Leave the nodes as they are, and take these steps."""
    state.goal = None
    state.agenda = steps
    state.pending_since = state.now


def _open_stage(state: Rollout) -> None:
    """Plan the step that returns the present stage's goal."""
    if state.stage.is_rollback:
        _plan(state, actions.Revert())
    elif state.stage.skips_write:
        _plan(state, actions.Prepare(with_change=state.stage is not RESTART_TEST))
    else:
        _plan(state, actions.Write())


def _pursue(state: Rollout, goal: Goal, todo: list[Action]) -> None:
    if state.deferred and not state.stage.is_rollback:
        stop(state, state.deferred, todo)
    elif state.config.policy.no_wait and not state.is_partial:
        # Only to know which nodes are covered. With a generation that the controller has not seen, none is touched.
        pacing.begin_stage(state, replace(goal, generation=state.controller_generation + 1), [])
        state.unanswered = 0
        _release(state)
    else:
        pacing.begin_stage(state, goal, todo)


def _release(state: Rollout) -> None:
    assert state.goal
    coverage = state.goal.coverage
    nodes = state.schedule.nodes.values()
    stranded = [node for node in nodes if node.is_reachable and coverage.fit(node.node) is Fit.KEEPS]
    release = actions.Release(
        is_rollback=state.stage.is_rollback,
        replaced=tuple(node.instance for node in state.covered if node.instance),
        stranded=tuple(node.instance for node in stranded if node.instance),
    )
    _plan(state, release)


def _end_lock(state: Rollout, step: actions.Lock, cause: Cause | None, todo: list[Action]) -> None:
    if cause:
        state.causes += (cause,)
        state.is_over = True
        return
    state.stored = step.outcome
    if state.deferred:
        stop(state, state.deferred, todo)
    else:
        _open_stage(state)


def _end_save(state: Rollout, step: actions.SaveOutcome, cause: Cause | None) -> None:
    if cause:
        state.causes += (cause,)
    else:
        state.stored = step.outcome
    # A rollback matters more than the record of it, unless another run has the lock.
    state.is_over = step.is_last or (cause is not None and cause.reason is StopReason.LOCK_LOST)


def _end_release(state: Rollout, cause: Cause | None, todo: list[Action]) -> None:
    if cause is None:
        _plan(state, *state.agenda or [_save(state, outcomes.at_the_end(state))])
    elif cause.reason is StopReason.OTHER_WRITER and not state.agenda:
        stop(state, cause, todo)
    else:
        state.causes += (cause,)  # the change itself is sound, and `resume` closes it
        _plan(state, _save(state, _unfinished_outcome(state)))


def _is_last(step: Step | None) -> bool:
    return isinstance(step, actions.SaveOutcome) and step.is_last


def _unfinished_outcome(state: Rollout) -> Outcome:
    return "rolling-back" if state.stage.is_rollback else "open"


def _save(state: Rollout, outcome: Outcome) -> actions.SaveOutcome:
    return actions.SaveOutcome(outcome=outcome, causes=state.causes, failing=_find_failing(state), is_last=True)


def _find_failing(state: Rollout) -> tuple[str, ...]:
    """Return the nodes whose trouble a later run must not take for ours."""

    def has_own_trouble(node: NodeProgress) -> bool:
        if node.was_failing:
            return not node.turn.was_serving
        return not (node.is_reachable or node.history.has_responded)

    names = sorted(node.name for node in state.schedule.nodes.values() if has_own_trouble(node))
    return tuple(names[:_MOST_FAILING_RECORDED])
