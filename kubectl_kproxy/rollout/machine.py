"""One change from its first write to its last: forward to the end, back to the start, or paused in between."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.record.history import Outcome
from kubectl_kproxy.rollout import actions, agenda, events, node_steps, pacing
from kubectl_kproxy.rollout.actions import Action
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.rollout.policy import API_PATIENCE, LONGEST_CHECK
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly

# After a signal, how long an API server that does not answer is waited for.
_HURRIED_SECONDS = 8
# Each outage gives the nodes their time anew. Endless short ones must not make the rollout endless.
_MOST_FRESH_STARTS = 5
# Besides two --node-timeouts: for a new leader of the controller manager to be elected.
_ELECTION_SECONDS = 30


def step(state: Rollout, now: float, event: events.Event) -> tuple[Rollout, list[Action]]:
    """Return the state after the event, and what is to be done. The given state is not changed.

    Only ordering the nodes and ending a stage cost more in a larger cluster.
    """
    state = copy(state)
    state.now = now
    todo: list[Action] = []
    if not state.is_over:
        _HANDLERS[type(event)](state, event, todo)
        _do_what_is_due(state, todo)
    return state, todo


def as_stored(state: Rollout, outcome: Outcome) -> Rollout:
    """Return the last state, corrected if a write of the record that was given up on has landed since."""
    save = state.pending
    if not (isinstance(save, actions.SaveOutcome) and save.outcome == outcome != state.stored):
        return state
    return replace(state, stored=outcome, causes=save.causes if save.is_last else state.causes)


# After every event.


def _do_what_is_due(state: Rollout, todo: list[Action]) -> None:
    if state.check_deadline(state.deadline, todo):
        state.deadline = math.inf
        agenda.halt(state, Cause(StopReason.TIMEOUT, evidence=roughly(state.config.policy.timeout)), todo)
    if state.goal:
        _run_stage(state, todo)
    if state.is_over:
        return
    agenda.take_next_step(state, todo)
    if state.is_hurried and not state.goal and state.check_deadline(state.pending_since + _HURRIED_SECONDS, todo):
        state.causes += (*filter(None, [state.deferred]), Cause(StopReason.API_SERVER_AWAY))
        state.is_over = True


def _run_stage(state: Rollout, todo: list[Action]) -> None:
    """Admit further nodes, and end the stage if it has failed, is stuck, or is through."""
    if not (state.deferred or pacing.find_failure(state)):
        pacing.admit_nodes(state, todo)
    if cause := state.deferred or pacing.find_failure(state) or _find_outage(state, todo):
        agenda.stop(state, cause, todo)
    elif state.schedule.busy or state.schedule.awaiting_check or state.api_errors or state.unanswered:
        state.stalled_since = None
    elif impasse := pacing.find_impasse(state):
        _wait_out(state, impasse, todo)
    else:
        agenda.end_stage(state, todo)


def _wait_out(state: Rollout, impasse: pacing.Impasse, todo: list[Action]) -> None:
    cause = impasse.cause
    if state.stalled_since is None:
        state.stalled_since = state.now
        if impasse.seconds:
            for_ready = cause.reason is not StopReason.KUBELET_NOT_RESPONDING
            todo.append(actions.AnnounceWait(names=cause.nodes, for_ready=for_ready))
    if state.check_deadline(state.stalled_since + impasse.seconds, todo):
        agenda.stop(state, cause, todo)


def _find_outage(state: Rollout, todo: list[Action]) -> Cause | None:
    """Return a cause if --check, the API server or the controller has been waited for too long."""
    policy = state.config.policy
    if state.checking and state.check_deadline(state.check_began + max(policy.timeout, LONGEST_CHECK), todo):
        return Cause(StopReason.CHECK_HANGS, state.checking, evidence=roughly(LONGEST_CHECK))
    if state.api_errors:
        if state.check_deadline(state.api_changed + _api_patience(state), todo):
            return Cause(StopReason.API_SERVER_AWAY, evidence=min(state.api_errors.values()))
    elif state.schedule.busy and not pacing.may_delete(state):
        since = max(state.stage_began, state.api_reachable_since)
        if state.check_deadline(since + 2 * policy.node_timeout + _ELECTION_SECONDS, todo):
            return Cause(StopReason.CONTROLLER_NOT_RESPONDING)
    return None


def _api_patience(state: Rollout) -> float:
    return _HURRIED_SECONDS if state.is_hurried else API_PATIENCE


# For each kind of event.


def _on_started(state: Rollout, event: events.Started, todo: list[Action]) -> None:
    state.deadline = state.now + (state.config.policy.timeout or math.inf)
    agenda.open_change(state)


def _on_alarm(state: Rollout, event: events.AlarmRang, todo: list[Action]) -> None:
    if event.name is not None:
        pacing.move(state, event.name, node_steps.advance, todo)
    elif state.now >= state.alarm:
        state.alarm = math.inf


def _on_node_seen(state: Rollout, event: events.NodeSeen, todo: list[Action]) -> None:
    node = state.schedule.nodes.get(event.node.name) or NodeProgress(event.node)
    _update(state, replace(node, node=event.node, is_reachable=event.is_reachable), todo)


def _on_node_left(state: Rollout, event: events.NodeLeft, todo: list[Action]) -> None:
    node = state.schedule.nodes.get(event.name)
    # One that the change may have killed goes on counting.
    if node and node.reason is not NodeReason.NODE_LOST and not node.has_failed:
        state.schedule = state.schedule.without(event.name)


def _on_instances_seen(state: Rollout, event: events.InstancesSeen, todo: list[Action]) -> None:
    old = state.schedule.nodes.get(event.name)
    if old is None:
        return
    known = {(each.id, each.is_scheduled) for each in old.instances}
    if any((each.id, each.is_scheduled) not in known for each in event.instances):
        state.last_progress = state.now
    node = replace(old, instances=event.instances)
    # An instance that was never scheduled goes without its node having a part in that.
    deleted = old.history.deleted
    was_scheduled = any(each.id == deleted and each.is_scheduled for each in old.instances)
    if was_scheduled and all(each.id != deleted for each in event.instances):
        node = node.with_history(has_responded=True)
    # Until the change is written, a process that starts is as it would be without us.
    if not (state.is_written or old.is_touched):
        node = node.with_history(original=node.process)
    _update(state, node, todo)


def _on_controller_seen(state: Rollout, event: events.ControllerSeen, todo: list[Action]) -> None:
    could_delete = pacing.may_delete(state)
    state.controller_generation = max(state.controller_generation, event.generation)
    if pacing.may_delete(state) and not could_delete:
        _advance_busy_nodes(state, todo)


def _on_api_seen(state: Rollout, event: events.ApiSeen, todo: list[Action]) -> None:
    was_reachable = not state.api_errors
    if event.error:
        state.api_errors = state.api_errors.set(event.kind, event.error)
    elif event.kind in state.api_errors:
        state.api_errors = state.api_errors.delete(event.kind)
    if was_reachable and state.api_errors:
        state.api_changed = state.now
        state.api_outages += 1
    elif not was_reachable and not state.api_errors:
        state.api_changed = state.now
        if state.api_outages <= _MOST_FRESH_STARTS:
            state.api_reachable_since = state.now
        _advance_busy_nodes(state, todo)


def _on_answered(state: Rollout, event: events.Answered, todo: list[Action]) -> None:
    is_write = isinstance(event.action, actions.WRITES)
    if is_write:
        state.unanswered -= 1
    if not state.goal:
        return
    if event.cause:
        if state.refused_since is None:
            state.refused_since = state.now
        is_transient = event.cause.reason is StopReason.API_SERVER_AWAY and not isinstance(
            event.action, actions.Withdraw
        )
        if not is_transient or state.now > state.refused_since + _api_patience(state):
            agenda.stop(state, event.cause, todo)
    elif is_write:
        state.refused_since = None
    pacing.move(state, event.action.node.name, partial(node_steps.take_answer, answer=event), todo)


def _on_check_ended(state: Rollout, event: events.CheckEnded, todo: list[Action]) -> None:
    names = state.checking
    if not (state.goal and names):
        return
    state.checking = ()
    if event.code:
        agenda.stop(state, Cause(StopReason.CHECK_FAILED, names, evidence=str(event.code)), todo)
        return
    todo.append(actions.AnnounceCheck(names))
    for name in names:
        pacing.move(state, name, node_steps.pass_check, todo)


def _on_halted(state: Rollout, event: events.Halted, todo: list[Action]) -> None:
    agenda.halt(state, event.cause, todo)


def _update(state: Rollout, node: NodeProgress, todo: list[Action]) -> None:
    state.schedule = state.schedule.put(node)
    pacing.move(state, node.name, node_steps.advance, todo)


def _advance_busy_nodes(state: Rollout, todo: list[Action]) -> None:
    for name in sorted(state.schedule.busy):
        pacing.move(state, name, node_steps.advance, todo)


_HANDLERS: dict[type[events.Event], Callable[[Rollout, Any, list[Action]], None]] = {
    events.Started: _on_started,
    events.AlarmRang: _on_alarm,
    events.NodeSeen: _on_node_seen,
    events.NodeLeft: _on_node_left,
    events.InstancesSeen: _on_instances_seen,
    events.ControllerSeen: _on_controller_seen,
    events.ApiSeen: _on_api_seen,
    events.Answered: _on_answered,
    events.CheckEnded: _on_check_ended,
    events.StepEnded: agenda.end_step,
    events.Halted: _on_halted,
}
