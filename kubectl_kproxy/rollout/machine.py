"""One change from its first write to its last: forward to the end, back to the start, or paused in between."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

from kubectl_kproxy.model import Node, Pod
from kubectl_kproxy.plan.placement import Fit
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import UNFINISHED, Outcome
from kubectl_kproxy.rollout import actions, events, outcomes, pacing, replacement
from kubectl_kproxy.rollout.actions import Action, Step
from kubectl_kproxy.rollout.course import BACK, FORWARD, TEMPORARY, Cause
from kubectl_kproxy.rollout.events import Event
from kubectl_kproxy.rollout.outcomes import Stop
from kubectl_kproxy.rollout.policy import LONGEST_CHECK, PATIENCE
from kubectl_kproxy.rollout.replacement import Move, View
from kubectl_kproxy.rollout.seat import Seat
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly

# After a signal, how long an API server that does not answer is waited for.
_HURRY_SECONDS = 8
# Each outage gives the nodes their time anew. Endless short ones must not make the rollout endless.
_MOST_FRESH_STARTS = 5
_MOST_FAILING_RECORDED = 200


def step(state: Rollout, now: float, event: Event) -> tuple[Rollout, list[Action]]:
    """The state is not changed. Apart from the start and the end of a course, the work is the same at any size."""
    state, out = copy(state), list[Action]()
    state.now = now
    if not state.is_over:
        _take_in(state, event, out)
        _carry_on(state, out)
    return state, out


def as_stored(state: Rollout, outcome: Outcome) -> Rollout:
    """A write of the record that was given up on may have landed since."""
    store = state.pending
    if not (isinstance(store, actions.Store) and store.outcome == outcome != state.stored):
        return state
    return replace(state, stored=outcome, causes=store.causes if store.is_last else state.causes)


def _take_in(state: Rollout, event: Event, out: list[Action]) -> None:
    match event:
        case events.Started():
            state.deadline = state.now + (state.terms.policy.timeout or math.inf)
            _plan(state, actions.Lock("rolling-back" if state.course.is_back else "open", _failing(state)))
        case events.Rang(name) if name is not None:
            _move(state, name, replacement.advance, out)
        case events.Rang():
            state.alarm = math.inf if state.now >= state.alarm else state.alarm
        case events.NodeSeen(name, node):
            _see_node(state, name, node, out)
        case events.PodsSeen(name, pods):
            _see_pods(state, name, pods, out)
        case events.ControllerSeen(generation):
            state.observed, could_delete = max(state.observed, generation), pacing.may_delete(state)
            if pacing.may_delete(state) and not could_delete:
                _move_all(state, out)
        case events.SightChanged(kind, error):
            _see_sight(state, kind, error, out)
        case events.Answered():
            _hear(state, event, out)
        case events.Checked(code) if state.goal and state.checking:
            names, state.checking = state.checking, ()
            if code:
                _stop(state, Cause(Reason.CHECK_FAILED, names, evidence=str(code)), out)
            else:
                out.append(actions.CheckPassed(names))
            for name in names:
                _move(state, name, replacement.checked, out)
        case events.Finished():
            _finish_step(state, event, out)
        case events.Halted(cause):
            _halt(state, cause, out)


def _carry_on(state: Rollout, out: list[Action]) -> None:
    """Whatever is due, now that the event has been taken in."""
    if _has_passed(state, state.deadline, out):
        state.deadline = math.inf
        _halt(state, Cause(Reason.TIMEOUT, evidence=roughly(state.terms.policy.timeout)), out)
    if state.goal:
        _roll(state, out)
    if state.is_over:
        return
    if not state.pending and state.agenda and not (state.unanswered and _needs_answers(state.agenda[0])):
        state.pending, state.agenda, state.pending_since = state.agenda[0], state.agenda[1:], state.now
        state.is_shared = state.is_shared or isinstance(state.pending, actions.Write)
        out.append(state.pending)
    if state.is_hurried and not state.goal and _has_passed(state, state.pending_since + _HURRY_SECONDS, out):
        state.causes += (*filter(None, [state.deferred]), Cause(Reason.API_SERVER_AWAY))
        state.is_over = True


def _roll(state: Rollout, out: list[Action]) -> None:
    if not (state.deferred or pacing.obstacle(state)):
        pacing.admit(state, out)
    if cause := state.deferred or pacing.obstacle(state) or _outage(state, out):
        return _stop(state, cause, out)
    schedule = state.schedule
    if schedule.busy or schedule.held or state.unsighted or state.unanswered:
        state.stalled_since = None
    elif impasse := pacing.impasse(state):
        cause, seconds = impasse
        if state.stalled_since is None:
            state.stalled_since = state.now
            out += [actions.Awaiting(cause.nodes, cause.reason is not Reason.KUBELET_SILENT)] * bool(seconds)
        if _has_passed(state, state.stalled_since + seconds, out):
            _stop(state, cause, out)
    elif state.course.is_rehearsal:
        state.course, state.trial = TEMPORARY, None
        state.is_proven = state.has_flowed = False
        _head_for(state)
    elif state.course.ends_with_canary:
        state.course = FORWARD
        out.append(actions.Sharing())
        _head_for(state)
    else:
        _close(state)
    return None


def _outage(state: Rollout, out: list[Action]) -> Cause | None:
    """A wait for the API server, the controller or --check that has gone on for too long."""
    if state.checking and _has_passed(state, state.check_began + max(state.terms.policy.timeout, LONGEST_CHECK), out):
        return Cause(Reason.CHECK_HANGS, state.checking, evidence=roughly(LONGEST_CHECK))
    patience = _HURRY_SECONDS if state.is_hurried else PATIENCE
    if state.unsighted:
        is_over = _has_passed(state, state.sight_changed + patience, out)
        return Cause(Reason.API_SERVER_AWAY, evidence=min(state.unsighted.values())) if is_over else None
    if state.schedule.busy and not pacing.may_delete(state):
        since = max(state.course_began, state.sighted_since)
        if _has_passed(state, since + 2 * state.terms.policy.node_timeout + 30, out):
            return Cause(Reason.CONTROLLER_SILENT)
    return None


def _head_for(state: Rollout) -> None:
    course = state.course
    forward = actions.Prepare(course.is_rehearsal) if course.is_trial else actions.Write()
    _plan(state, actions.Revert() if course.is_back else forward)


def _plan(state: Rollout, *steps: Step) -> None:
    """Leave the nodes as they are, and take these steps."""
    state.goal, state.agenda, state.pending_since = None, steps, state.now


def _needs_answers(upcoming: Step) -> bool:
    """A rollback has to know which pods are gone, and no deletion may come after the lock is given up."""
    return isinstance(upcoming, actions.Revert) or (isinstance(upcoming, actions.Store) and upcoming.is_last)


def _finish_step(state: Rollout, event: events.Finished, out: list[Action]) -> None:
    done, state.pending, cause = state.pending, None, event.cause
    state.is_partial = state.is_partial or event.is_partial
    if isinstance(done, actions.Lock):
        state.stored, state.is_over = None if cause else done.outcome, cause is not None
        state.causes += (cause,) if cause else ()
        _stop(state, state.deferred, out) if state.deferred and not cause else _head_for(state)
    elif isinstance(done, actions.Store):
        state.stored = state.stored if cause else done.outcome
        state.causes += (cause,) if cause else ()
        # A rollback matters more than the record of it, unless another run has the lock.
        state.is_over = done.is_last or (cause is not None and cause.reason is Reason.LOCK_LOST)
    elif cause and isinstance(done, actions.Release) and (state.agenda or cause.reason is not Reason.OTHER_WRITER):
        state.causes += (cause,)  # the change itself is sound, and `resume` closes it
        _plan(state, _store(state, "rolling-back" if state.course.is_back else "open"))
    elif cause:
        _stop(state, cause, out)
    elif isinstance(done, actions.Release):
        _plan(state, *state.agenda or [_store(state, outcomes.at_the_end(state))])
    elif event.goal and state.deferred and not state.course.is_back:
        _stop(state, state.deferred, out)
    elif event.goal and state.terms.policy.no_wait and not state.is_partial:
        pacing.begin(state, replace(event.goal, generation=state.observed + 1), [])
        state.unanswered = 0
        _close(state)
    elif event.goal:
        pacing.begin(state, event.goal, out)


def _close(state: Rollout) -> None:
    assert state.goal
    seats, placement = state.schedule.seats.values(), state.goal.placement
    replaced = tuple(seat.pod for seat in outcomes.covered(state) if seat.pod)
    stranded = tuple(
        seat.pod for seat in seats if seat.pod and placement.of(seat.node) is Fit.KEEPS and seat.node.ready
    )
    return _plan(state, actions.Release(state.course.is_back, replaced, stranded))


def _halt(state: Rollout, cause: Cause, out: list[Action]) -> None:
    stop = outcomes.stop_of(cause)
    if stop is Stop.INTERRUPTION and not state.is_hurried:
        state.is_hurried, state.pending_since = True, state.now
        state.sight_changed = state.now
    is_closing = any(
        isinstance(each, actions.Release) or (isinstance(each, actions.Store) and each.is_last)
        for each in (state.pending, *state.agenda)
    )
    if is_closing or (state.course.is_back and cause.reason is Reason.OTHER_WRITER):
        return
    if state.pending or (state.course.is_back and not state.goal):
        state.deferred = state.deferred or cause
    else:
        _stop(state, cause, out)


def _stop(state: Rollout, cause: Cause, out: list[Action]) -> None:
    state.causes, state.deferred, state.deadline = (*state.causes, cause), None, math.inf
    outcome = outcomes.after_stop(state, cause)
    if outcome and outcome in UNFINISHED:
        return _plan(state, _store(state, outcome))
    if outcome:
        return _plan(state, actions.Release(is_back=True, replaced=(), stranded=()), _store(state, outcome))
    out.append(actions.Turning(cause, state.passed))
    state.course, state.forward = BACK, state.schedule.seats
    return _plan(state, _store(state, "rolling-back", is_last=False), actions.Revert())


def _store(state: Rollout, outcome: Outcome, *, is_last: bool = True) -> actions.Store:
    return actions.Store(outcome, state.causes, _failing(state), is_last)


def _failing(state: Rollout) -> tuple[str, ...]:
    """The nodes whose trouble a later run must not take for ours."""
    seats = (seat for seat in state.schedule.seats.values() if not (seat.was_failing and seat.was_serving))
    names = (seat.name for seat in seats if seat.was_failing or not (seat.node.ready or seat.has_acted))
    return tuple(sorted(names)[:_MOST_FAILING_RECORDED])


def _hear(state: Rollout, answer: events.Answered, out: list[Action]) -> None:
    state.unanswered -= answer.was_write
    if not state.goal:
        return
    if cause := answer.cause:
        state.refused_since = state.now if state.refused_since is None else state.refused_since
        patience = _HURRY_SECONDS if state.is_hurried else PATIENCE
        is_withdrawal = answer.ticket < 0
        if cause.reason is not Reason.API_SERVER_AWAY or is_withdrawal or state.now > state.refused_since + patience:
            _stop(state, cause, out)
    elif answer.was_write:
        state.refused_since = None
    _move(state, answer.name, partial(replacement.answered, answer=answer), out)


def _see_node(state: Rollout, name: str, node: Node | None, out: list[Action]) -> None:
    seat = state.schedule.seats.get(name)
    if node:
        _see(state, replace(seat, node=node) if seat else Seat(node), out)
    elif seat and seat.reason is not Reason.NODE_LOST and not seat.has_failed:
        state.schedule = state.schedule.put(name, None)


def _see_pods(state: Rollout, name: str, pods: tuple[Pod, ...], out: list[Action]) -> None:
    if not (seat := state.schedule.seats.get(name)):
        return
    if {(pod.uid, pod.is_scheduled) for pod in pods} - {(pod.uid, pod.is_scheduled) for pod in seat.pods}:
        state.last_progress = state.now
    # A pod that was never scheduled goes without its kubelet.
    was_scheduled = any(pod.uid == seat.taken and pod.is_scheduled for pod in seat.pods)
    has_acted = seat.has_acted or (was_scheduled and all(pod.uid != seat.taken for pod in pods))
    fresh = replace(seat, has_acted=has_acted).with_pods(pods)
    # Until something shared is written, a process that starts is as it would be without us.
    _see(state, fresh if state.is_shared or seat.is_touched else replace(fresh, original=fresh.process), out)


def _see(state: Rollout, seat: Seat, out: list[Action]) -> None:
    state.schedule = state.schedule.put(seat.name, seat)
    _move(state, seat.name, replacement.advance, out)


def _see_sight(state: Rollout, kind: str, error: str, out: list[Action]) -> None:
    was_sighted = not state.unsighted
    if error:
        state.unsighted = state.unsighted.set(kind, error)
    elif kind in state.unsighted:
        state.unsighted = state.unsighted.delete(kind)
    if was_sighted == bool(state.unsighted):
        state.sight_changed, state.outages = state.now, state.outages + was_sighted
        if not was_sighted:
            state.sighted_since = state.now if state.outages <= _MOST_FRESH_STARTS else state.sighted_since
            _move_all(state, out)


def _move(state: Rollout, name: str, change: Callable[[Seat, View], Move], out: list[Action]) -> None:
    if state.goal and name in state.schedule.seats:
        pacing.move(state, name, change, out)


def _move_all(state: Rollout, out: list[Action]) -> None:
    for name in sorted(state.schedule.busy):
        _move(state, name, replacement.advance, out)


def _has_passed(state: Rollout, moment: float, out: list[Action]) -> bool:
    """If not, an alarm is set for it."""
    if state.now < moment < state.alarm:
        state.alarm = moment
        out.append(actions.Alarm(None, moment))
    return state.now >= moment
