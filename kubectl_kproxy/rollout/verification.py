"""The second half of a node's turn: from its new instance to the verdict.

As in `replacement`, each function is the step of one phase, or takes the answer to that phase's request.
"""

from dataclasses import replace

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import SHORT_WAIT, Trait
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.rollout import actions, phases
from kubectl_kproxy.rollout.instance import Instance
from kubectl_kproxy.rollout.moves import MOST_STARTS, Move, View, ask, conclude, remember, wake_at
from kubectl_kproxy.rollout.policy import SLOW_START, UNTIL_NOT_READY
from kubectl_kproxy.rollout.progress import NodeProgress

# In a rollback, how long the controller gets to make an instance before we make it.
_CONTROLLER_SECONDS = 5
# The shortest pause between two readings while a pass has to hold.
_HOLD_PAUSE = 0.3


def verifying(node: NodeProgress, phase: phases.Verifying, view: View) -> Move:
    """Have the new instance judged, unless it is not there yet or is not the one that is wanted."""
    instance = node.instance
    if leaving := node.leaving:
        return Move(node.enter(phases.Deleting(leaving.id, view.now)))
    if instance and instance.is_repelled and not (node.has_trial or node.turn.is_requeued):
        # The trial pod that repelled it is gone, but the scheduler of 1.34 tries again only after five minutes.
        node = node.with_turn(outdated=instance.id, is_requeued=True)
    if instance and view.must_replace(node, instance):
        return Move(node.enter(phases.AwaitingDeletion() if node.turn.is_admitted else phases.Queued()))
    if node.turn.starts > MOST_STARTS:
        return conclude(node, Verdict(NodeReason.WRONG_TEMPLATE))
    if _milestone(instance) != _milestone(phase.instance):
        if node.turn.has_returned and phase.instance:  # restarts are forgiven there, but not a crash loop
            node = node.with_turn(starts=node.turn.starts + 1)
        phase = phases.Verifying(view.now, instance, has_soaked=phase.has_soaked)
        node = node.enter(phase)
    if node.is_asking or view.now < phase.next_try:
        return Move(node)
    return _try_instance(node, phase, instance, view) if instance else _await_instance(node, phase, view)


def verified(node: NodeProgress, verdict: Verdict | None, view: View) -> Move:
    """Take the answer to Verify, or to Supply, which has no verdict."""
    assert isinstance(node.phase, phases.Verifying)
    if verdict is None:
        return Move(node)
    weigh = _weigh_pass if verdict.passes else _weigh_failure
    return weigh(node, node.phase, verdict, view)


def _milestone(instance: Instance | None) -> object:
    """Return a value that changes when the instance has moved on."""
    return instance and (instance.process, instance.is_scheduled, instance.state, instance.fault)


def _await_instance(node: NodeProgress, phase: phases.Verifying, view: View) -> Move:
    """Wait for an instance to be made. A trial ends whatever happens, so a rollback cannot wait for the controller."""
    if not (view.stage.is_rollback and view.config.may_supply) or node.turn.is_supplied:
        return _weigh_failure(node, phase, Verdict(NodeReason.NO_POD), view)
    left = view.seconds_left(_CONTROLLER_SECONDS, max(phase.since, view.last_progress))
    if left > 0:
        return wake_at(node, view.now + left)
    return ask(node.with_turn(is_supplied=True).enter(phases.Verifying(view.now)), actions.Supply)


def _try_instance(node: NodeProgress, phase: phases.Verifying, instance: Instance, view: View) -> Move:
    if instance.status and instance.status.has(Trait.BETWEEN_PODS):  # there is nothing to read yet
        return _weigh_failure(node, phase, instance.status, view)
    is_late = view.now - phase.since >= view.config.policy.node_timeout * SHORT_WAIT
    return ask(node, actions.Verify, instance=instance, is_fresh=not node.turn.has_returned, wants_quote=is_late)


def _weigh_pass(node: NodeProgress, phase: phases.Verifying, verdict: Verdict, view: View) -> Move:
    """Go on to the later tests, once the pass has held for as long as its verdict asks."""
    passing_since = view.now if phase.passing_since is None else phase.passing_since
    left = 0 if phase.has_soaked else passing_since + verdict.must_hold - view.now
    if left > 0:
        next_try = view.now + min(left, max(_pause(phase, view), _HOLD_PAUSE))
        phase = replace(phase, passing_since=passing_since, next_try=next_try, is_last_try=False)
        return wake_at(node.enter(phase), next_try)
    if not view.is_past_canary:
        if verdict.reason is NodeReason.UNREADABLE and not view.config.is_blind:
            return conclude(node, replace(verdict, reason=NodeReason.NO_LONGER_REACHABLE))  # no evidence, no spread
        # Whichever node passes first is the canary. With no probe from before, all is presumed to have worked.
        node = node.with_turn(is_canary=True, is_probed=node.turn.is_probed or view.config.probes_canary)
    node = remember(node, verdict)
    if phase.has_soaked:
        return Move(node.enter(phases.AwaitingCheck(_with_traffic(node, verdict))))
    return Move(node.enter(phases.CleaningRules(verdict)))


def _weigh_failure(node: NodeProgress, phase: phases.Verifying, verdict: Verdict, view: View) -> Move:
    """Wait for as long as the failure may still turn out well, and then end the turn with it."""
    instance = node.instance
    limit = _patience(node, verdict, view)
    since = max(phase.since, view.last_progress) if verdict.has(Trait.CONTROL_PLANE) else phase.since
    left = view.seconds_left(limit, since) if limit else 0
    if left > 0:
        phase = replace(phase, passing_since=None, is_last_try=False)
        if not instance or instance.state != "running":  # an event will tell when it moves on
            return wake_at(node.enter(phase), view.now + left)
        next_try = view.now + min(left, _pause(phase, view))
        return wake_at(node.enter(replace(phase, next_try=next_try)), next_try)
    if instance and instance.start_id and limit and not phase.is_last_try:
        node = node.enter(replace(phase, passing_since=None, is_last_try=True))
        return ask(node, actions.Verify, instance=instance, is_fresh=not node.turn.has_returned, wants_quote=True)
    verdict = replace(verdict, waited=limit)
    if instance and instance.id == node.turn.inherited:
        # What went wrong before we came may be long past, so the node gets a fair try with a new instance.
        node = remember(node, verdict) if limit else node.with_history(judged=None)
        return Move(node.with_turn(outdated=instance.id).enter(phases.Queued()))
    return conclude(node, verdict)


def _patience(node: NodeProgress, verdict: Verdict, view: View) -> float:
    """Return for how many seconds this failure is waited out."""
    node_timeout = view.config.policy.node_timeout
    instance = node.instance
    is_unreported = instance is not None and instance.state == "unseen" and instance.is_scheduled
    if is_unreported or verdict.reason is NodeReason.NO_LONGER_REACHABLE:
        return max(node_timeout, UNTIL_NOT_READY)  # the node may have died
    if view.goal.starts_slowly and verdict.has(Trait.SLOW_START):
        return node_timeout * verdict.rule.patience * SLOW_START
    if verdict.quote and verdict.has(Trait.SHORT_IF_QUOTED) and not view.is_past_canary:
        return node_timeout * SHORT_WAIT
    if node.turn.has_returned and not verdict.rule.patience:
        return node_timeout
    return node_timeout * verdict.rule.patience


def _pause(phase: phases.Verifying, view: View) -> float:
    """Return the pause between two readings. It starts short, since a healthy kube-proxy is up within a second."""
    return min(0.04 + (view.now - phase.since) ** 2 / 20, 2)


def verify_again(node: NodeProgress, view: View) -> Move | None:
    """Go back to verifying if the process that has passed is no longer there, since its verdict goes with it."""
    instance = node.instance
    if instance and node.is_judged and not instance.fault and not instance.is_deleting:
        return None
    return Move(node.with_turn(has_returned=False, inherited="").enter(phases.Verifying(view.now)))


def cleaning_rules(node: NodeProgress, phase: phases.CleaningRules, view: View) -> Move:
    """Have the old mode's rules removed, after a switch of the mode."""
    if not view.goal.cleans_rules:
        return Move(node.enter(phases.Probing(phase.verdict)))
    return Move(node) if node.is_asking else ask(node, actions.CleanRules, instance=node.instance)


def rules_cleaned(node: NodeProgress, verdict: Verdict | None, view: View) -> Move:
    """Go on, however the clean-up has ended: old rules are reported, and fail no node."""
    assert isinstance(node.phase, phases.CleaningRules)
    return Move(node.enter(phases.Probing(node.phase.verdict)))


def probing(node: NodeProgress, phase: phases.Probing, view: View) -> Move:
    """Have the traffic tested, if the node is one of those that are probed."""
    if not node.turn.is_probed:
        return Move(node.enter(phases.Soaking(phase.verdict)))
    if node.is_asking:
        return Move(node)
    return ask(node, actions.ProbeTraffic, instance=node.instance, is_first=not view.is_past_canary)


def probed(node: NodeProgress, verdict: Verdict | None, view: View) -> Move:
    """Take the probe's result, which has a verdict only if something is in doubt."""
    assert isinstance(node.phase, phases.Probing)
    if verdict and verdict.reason is NodeReason.NOT_PROBED and not view.is_past_canary:
        verdict = replace(verdict, reason=NodeReason.TRAFFIC_UNTESTED)  # no evidence, no spread
    if verdict and not verdict.passes:
        return conclude(node, verdict)
    return Move(node.with_turn(traffic=verdict).enter(phases.Soaking(node.phase.verdict)))


def soaking(node: NodeProgress, phase: phases.Soaking, view: View) -> Move:
    """Wait for --soak on the canary and for minReadySeconds on any node, and then verify it once more."""
    if phase.until is not None:
        is_over = view.now >= phase.until
        return Move(node.enter(phases.Verifying(view.now, has_soaked=True)) if is_over else node)
    soak = view.config.policy.soak if node.turn.is_canary else 0
    seconds = max(soak, view.config.min_ready)
    if view.stage.is_rollback or not seconds:
        return Move(node.enter(phases.AwaitingCheck(_with_traffic(node, phase.verdict))))
    until = view.now + seconds
    todo: list[actions.Action] = [actions.Alarm(node.name, until)]
    if soak:
        todo.append(actions.AnnounceSoak(node.name, soak))
    return Move(node.enter(replace(phase, until=until)), todo)


def _with_traffic(node: NodeProgress, verdict: Verdict) -> Verdict:
    """Return the probe's verdict if that falls short of proven, and otherwise the one on the process."""
    traffic = node.turn.traffic
    return traffic if traffic and not traffic.is_proven else verdict


def awaiting_check(node: NodeProgress, phase: phases.AwaitingCheck, view: View) -> Move:
    """Wait for --check, which pacing runs once for a whole wave."""
    if view.config.policy.check and not view.stage.is_rollback:
        return Move(node)
    return checked(node, view)


def checked(node: NodeProgress, view: View) -> Move:
    """Go on after --check, unless the node has left that phase meanwhile."""
    if isinstance(node.phase, phases.AwaitingCheck):
        node = node.enter(phases.Confirming(node.phase.verdict))
    return Move(node)


def confirming(node: NodeProgress, phase: phases.Confirming, view: View) -> Move:
    """Tell a node that would restore itself to keep the change."""
    if not view.goal.needs_confirmation:
        return Move(node.enter(phases.Done(phase.verdict)))
    return Move(node) if node.is_asking else ask(node, actions.Keep, instance=node.instance)


def confirmed(node: NodeProgress, verdict: Verdict | None, view: View) -> Move:
    """Take the answer to Keep, which has a verdict only if it came too late."""
    assert isinstance(node.phase, phases.Confirming)
    return conclude(node, verdict) if verdict else Move(node.enter(phases.Done(node.phase.verdict)))


def done(node: NodeProgress, phase: phases.Done, view: View) -> Move:
    """Stay done."""
    return Move(node)
