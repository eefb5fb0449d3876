"""Within one stage: whose turn it is, and whether the stage is through or stuck.

The budget is the whole safety argument. A node counts against it from before its instance is deleted until it is seen
working again, whatever keeps it from that; and the limit is one until a node has passed and has shown working traffic.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.rollout import actions, node_steps, ordering, phases
from kubectl_kproxy.rollout.actions import Action
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.rollout.moves import Move, View
from kubectl_kproxy.rollout.policy import MOST_IN_FLIGHT, UNTIL_NOT_READY
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.stages import RESTART_TEST, Goal
from kubectl_kproxy.rollout.state import Rollout

# Each of these gets the change unwatched if its kubelet comes back, so only a few are passed over for a canary.
_MOST_UNRESPONSIVE_CANARIES = 2


class Impasse(NamedTuple):
    """Why a stage has not succeeded, and for how many seconds that may still change."""

    cause: Cause
    seconds: float = 0


def limit(state: Rollout) -> int:
    """Return how many nodes may be out at once.

    It is 1 until traffic has been seen to work, and then grows with each node that passes, up to the budget.
    """
    return 1 if ordering.awaits_traffic(state) else min(state.passed + 1, state.config.budget)


def begin_stage(state: Rollout, goal: Goal, todo: list[Action]) -> None:
    """Work out what is left to do, from the nodes and instances as they are.

    So `resume` is only another start. Its target says which nodes the earlier run has reached (NodeHistory), whether
    that run got past its canary (RunConfig), and which of its instances may stay (Goal).
    """
    state.goal = goal
    state.stage_began = state.now
    state.passed = 0
    state.checking = ()
    state.stalled_since = None
    state.is_past_canary = state.is_past_canary or state.stage.is_rollback
    nodes = sorted(state.schedule.nodes.values(), key=lambda node: node.name)
    best = ordering.best_canary(state, nodes)

    def start(node: NodeProgress) -> NodeProgress:
        is_canary = not state.is_past_canary and node is best and node.name in state.config.preferred
        is_probed = (node.turn.is_probed and state.stage.is_rollback) or node.traffic_before is NodeReason.TRAFFIC_DEAD
        return node_steps.start_stage(node, goal).with_turn(is_canary=is_canary, is_probed=is_probed)

    state.schedule = Schedule.from_nodes(map(start, nodes))
    for node in nodes:
        move(state, node.name, node_steps.advance, todo)
    state.schedule = state.schedule.in_order(ordering.order(state))


def move(state: Rollout, name: str, step: Callable[[NodeProgress, View], Move], todo: list[Action]) -> None:
    """Take one node's step, if a stage is under way, and count what came of it."""
    old = state.schedule.nodes.get(name)
    if state.goal is None or old is None:
        return
    node, asked = step(old, _view(state, state.goal, name))
    todo += asked
    state.unanswered += len([each for each in asked if isinstance(each, actions.WRITES)])
    if node is old:
        return
    state.schedule = state.schedule.put(node)
    if node.has_passed and not old.has_passed:
        _count_pass(state, node)
    elif node.traffic_before and not old.traffic_before and ordering.awaits_traffic(state):
        state.schedule = state.schedule.in_order(ordering.order(state))
    verdict = _verdict_to_announce(node, state.goal)
    if verdict and verdict != _verdict_to_announce(old, state.goal) and state.stage is not RESTART_TEST:
        todo.append(_announce(state, node, verdict))
    if node.reason is NodeReason.NODE_LOST and node.turn.is_canary and not state.deferred:
        state.deferred = _blame(node)


def admit_nodes(state: Rollout, todo: list[Action]) -> None:
    """Begin the turns that the budget has room for. With --check, a wave ends and is checked before the next begins."""
    schedule = state.schedule
    if state.config.policy.check and not state.stage.is_rollback and (schedule.busy or schedule.awaiting_check):
        if not (schedule.busy or state.checking):
            state.checking = tuple(sorted(schedule.awaiting_check))
            state.check_began = state.now
            todo.append(actions.RunCheck(state.checking))
        return
    while not _is_through(state) and len(state.schedule.busy) < MOST_IN_FLIGHT and (node := _pop_next(state)):
        if _should_probe(state, node):
            state.probed_kinds |= {ordering.kind(node)}
            state.probed_turns += 1
            state.schedule = state.schedule.put(node.with_turn(is_probed=True))
        move(state, node.name, node_steps.admit, todo)


def may_delete(state: Rollout) -> bool:
    """Return whether what we know is current, and a deleted instance would be followed by the right one."""
    if state.goal is None or state.api_errors:
        return False
    has_no_controller = any(cause.reason is StopReason.CONTROLLER_NOT_RESPONDING for cause in state.causes)
    return state.controller_generation >= state.goal.generation or (has_no_controller and state.config.may_supply)


def find_failure(state: Rollout) -> Cause | None:
    """Return what stops the stage at once."""
    schedule = state.schedule
    if len(schedule.failed) > state.stage.failures_allowed:
        return _blame(schedule.nodes[min(schedule.failed)])
    if len(schedule.not_responding) > _MOST_UNRESPONSIVE_CANARIES and not state.passed and not state.stage.is_rollback:
        return Cause(StopReason.KUBELET_NOT_RESPONDING, tuple(sorted(schedule.not_responding)))
    return None


def find_impasse(state: Rollout) -> Impasse | None:
    """Return why the stage has not succeeded, now that no node is in its turn."""
    schedule = state.schedule
    if schedule.failed:
        return Impasse(_blame(schedule.nodes[min(schedule.failed)]))
    if not _is_through(state):
        return Impasse(_explain_blockage(state), state.config.policy.node_timeout)
    has_passed_trial = state.stage.then is not None and state.passed > 0
    if state.stage.is_rollback or (has_passed_trial and not state.config.policy.canary_only):
        return None
    if schedule.queued or has_passed_trial:
        return Impasse(Cause(StopReason.CANARY_ONLY))
    if schedule.not_responding:
        cause = Cause(StopReason.KUBELET_NOT_RESPONDING, tuple(sorted(schedule.not_responding)))
        return Impasse(cause, UNTIL_NOT_READY)
    return None if state.is_past_canary else Impasse(Cause(StopReason.NO_NODE_READY))


def _view(state: Rollout, goal: Goal, name: str) -> View:
    out = state.schedule.out
    others_out = len(out) - 1 if name in out else len(out)
    return View(
        now=state.now,
        config=state.config,
        stage=state.stage,
        goal=goal,
        is_past_canary=state.is_past_canary,
        awaits_traffic=ordering.awaits_traffic(state),
        may_delete=may_delete(state),
        has_room=others_out < limit(state),
        api_reachable_since=None if state.api_errors else state.api_reachable_since,
        last_progress=state.last_progress,
    )


def _count_pass(state: Rollout, node: NodeProgress) -> None:
    state.passed += 1
    state.is_past_canary = True
    if state.stage.then:
        state.trial_canary = node
    traffic = node.turn.traffic
    if node.turn.is_probed and not (traffic and traffic.traffic):
        state.has_seen_traffic = True


def _verdict_to_announce(node: NodeProgress, goal: Goal) -> Verdict | None:
    """Return the node's verdict. Where nothing but --check is left, it is announced before the check."""
    if isinstance(node.phase, phases.AwaitingCheck) and not goal.needs_confirmation:
        return node.phase.verdict
    return node.verdict


def _announce(state: Rollout, node: NodeProgress, verdict: Verdict) -> actions.AnnounceVerdict:
    schedule = state.schedule
    done = len(schedule.ended) + len(schedule.awaiting_check)
    return actions.AnnounceVerdict(
        name=node.name,
        verdict=verdict,
        is_canary=node.turn.is_canary,
        is_excused=node.is_excused,
        is_rollback=state.stage.is_rollback,
        done=done,
        total=done + len(schedule.queued) + len(schedule.busy),
    )


def _is_through(state: Rollout) -> bool:
    """Return whether no further node is to have its turn."""
    ends_with_canary = state.stage.then or (state.config.policy.canary_only and not state.stage.is_rollback)
    return not state.schedule.queued or bool(ends_with_canary and state.passed)


def _should_probe(state: Rollout, node: NodeProgress) -> bool:
    probe = state.config.policy.probe
    if state.stage.is_rollback or probe == "none":
        return False
    is_first_of_kind = ordering.kind(node) not in state.probed_kinds and not node.was_failing
    is_named = node.name in state.config.only and not state.stage.skips_write  # by `restart --node`
    has_been_canary = state.trial_canary is not None and state.trial_canary.name == node.name
    is_in_sample = state.probed_turns < state.config.probe_sample and not (has_been_canary or node.was_failing)
    is_chosen = is_first_of_kind or is_named or is_in_sample
    return probe == "all" or not state.is_past_canary or is_chosen or ordering.awaits_traffic(state)


def _pop_next(state: Rollout) -> NodeProgress | None:
    """Return the node whose turn may begin now, if there is one."""
    if state.is_past_canary and state.schedule.free:
        state.schedule, node = state.schedule.pop_free()
        if node and _suits_the_servers(state, node):
            return node
    if len(state.schedule.out) >= limit(state):
        return None
    # The canary's trial ends before any other node is touched, so that its deadline can never cost a second node.
    if state.trial_canary and state.trial_canary.name in state.schedule.queued:
        canary = state.schedule.nodes[state.trial_canary.name]
        if canary.has_trial:
            return canary
    schedule, node = state.schedule.pop_next()
    if node and not _suits_the_servers(state, node):
        return None
    state.schedule = schedule
    return node


def _suits_the_servers(state: Rollout, node: NodeProgress) -> bool:
    schedule = state.schedule
    if node.name not in state.config.servers:
        return not any(name in schedule.busy for name in state.config.servers)
    return not (schedule.busy or schedule.out or _find_unwell_servers(state))


def _find_unwell_servers(state: Rollout) -> tuple[str, ...]:
    """Return the servers with no vote in etcd. One that was found dead at its own turn may still look Ready."""
    servers = filter(None, map(state.schedule.nodes.get, sorted(state.config.servers)))
    is_forced = state.config.policy.force
    return tuple(each.name for each in servers if not each.is_reachable or (each.has_failed and not is_forced))


def _explain_blockage(state: Rollout) -> Cause:
    """Return what keeps the queued nodes from their turn."""
    if not state.schedule.out:
        return Cause(StopReason.SERVER_DOWN, _find_unwell_servers(state))
    return replace(_blame(state.schedule.nodes[min(state.schedule.out)]), reason=StopReason.NODE_LOST)


def _blame(node: NodeProgress) -> Cause:
    verdict = node.verdict
    assert verdict
    before = node.history.before
    return Cause(
        StopReason.NODE_LOST if verdict.reason is NodeReason.NODE_LOST else StopReason.NODE_FAILED,
        (node.name,),
        verdict,
        is_canary=node.turn.is_canary,
        is_unchanged=before is not None and before.reason is verdict.reason is NodeReason.SYNC_FAILS,
    )
