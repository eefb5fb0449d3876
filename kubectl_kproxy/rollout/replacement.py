"""The first half of a node's turn: from the queue until its old instance is gone.

Each function is the step of one phase. It goes by how the node stands now, and not by what has just happened, so an
event may come late or twice.
"""

from dataclasses import replace

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.plan.placement import Fit
from kubectl_kproxy.rollout import actions, phases
from kubectl_kproxy.rollout.instance import Instance, ProcessId
from kubectl_kproxy.rollout.moves import MOST_STARTS, Move, View, ask, conclude, remember, wake_at
from kubectl_kproxy.rollout.progress import NodeProgress

# How long a node that could not be read gets to act on a deletion.
_SUSPECT_SECONDS = 5


def outside(node: NodeProgress, phase: phases.Outside, view: View) -> Move:
    """Join the queue. Only a node that the stage is about takes a step."""
    return Move(node.enter(phases.Queued()))


def queued(node: NodeProgress, phase: phases.Queued, view: View) -> Move:
    """Wait to be admitted, unless the node may be without kube-proxy already: then it has to count at once."""
    if not _find_old_instance(node, view):
        has_change = node.is_touched or not view.stage.skips_write
        if has_change and not view.is_past_canary and not node.was_failing:
            node = node.with_turn(is_canary=True)
        return Move(node.enter(phases.Verifying(view.now)))
    if view.goal.coverage.fit(node.node) is not Fit.RUNS:
        return Move(node.enter(phases.AwaitingDeletion()))
    if (node.is_touched or node.turn.is_canary) and not node.is_excused:
        if node.is_down:
            return admit(node, view)
        if not node.is_judged:
            return Move(node.enter(phases.Surveying(node.process)))
    return Move(node)


def admit(node: NodeProgress, view: View) -> Move:
    """Begin the node's turn. Until some node has passed, that makes it the canary."""
    node = node.with_turn(is_admitted=True, is_canary=node.turn.is_canary or not view.is_past_canary)
    return Move(node.enter(phases.Surveying(node.process)))


def surveying(node: NodeProgress, phase: phases.Surveying, view: View) -> Move:
    """Have the old process judged, unless there is a verdict on it that still holds."""
    if node.is_asking:
        return Move(node) if _still_runs(node, phase.process) else _back_to_queue(node)
    instance = node.instance
    probes = node.turn.is_admitted and node.turn.is_probed and not node.is_touched
    # One that has recovered counts against the budget after all. Only a probe could show that traffic has come back.
    latest = node.history.judged_as
    may_have_recovered = latest is not None and latest.is_down and latest.reason is not NodeReason.TRAFFIC_DEAD
    if instance and instance.state == "running" and (probes or may_have_recovered or not node.is_judged):
        return ask(node, actions.Survey, instance=instance, is_untouched=not node.is_touched, probes=probes)
    return _after_survey(node, view)


def surveyed(node: NodeProgress, verdict: Verdict | None, view: View) -> Move:
    """Take the survey's verdict. A canary whose traffic cannot show anything gives way to another node."""
    if verdict is None:
        return Move(node)
    if not node.is_touched:
        if verdict.traffic and not node.traffic_before and view.awaits_traffic:
            node = node.with_turn(is_admitted=False, is_canary=False)
        node = node.with_history(before=verdict)
    node = remember(node, verdict)
    return _after_survey(node, view) if node.turn.is_admitted else Move(node.enter(phases.Queued()))


def _after_survey(node: NodeProgress, view: View) -> Move:
    is_due = view.goal.prewarms and node.turn.is_admitted and not node.turn.is_prewarmed
    will_be_replaced = _find_old_instance(node, view) and view.goal.coverage.fit(node.node) is Fit.RUNS
    return Move(
        node.enter(phases.Prewarming(node.process) if is_due and will_be_replaced else phases.AwaitingDeletion())
    )


def prewarming(node: NodeProgress, phase: phases.Prewarming, view: View) -> Move:
    """Have the new mode's rules written. That is of no use once the old process has changed."""
    if node.process != phase.process or not _find_old_instance(node, view):
        return _back_to_queue(node)
    return Move(node) if node.is_asking else ask(node, actions.Prewarm, instance=node.instance)


def prewarmed(node: NodeProgress, verdict: Verdict | None, view: View) -> Move:
    """Fail a working node on which the new mode fails, and leave its kube-proxy alone. Otherwise go on.

    Prewarming takes long, so a node that was down is judged once more.
    """
    if verdict and not (view.stage.is_rollback or node.is_down):
        return conclude(node, verdict)
    return Move(node.with_turn(is_prewarmed=True).enter(phases.Surveying(node.process)))


def awaiting_deletion(node: NodeProgress, phase: phases.AwaitingDeletion, view: View) -> Move:
    """Delete the old instance if that is safe. This is the only place where a Ready node loses its kube-proxy."""
    instance = _find_old_instance(node, view)
    if not instance:
        return Move(node.enter(phases.Queued()))
    if view.goal.coverage.fit(node.node) is not Fit.RUNS:
        return _leave_alone(node, instance, view)
    if not view.may_delete:
        return Move(node)
    if not (view.has_room or node.is_down):
        return _back_to_queue(node)
    if node.turn.starts >= MOST_STARTS:
        return conclude(node, Verdict(NodeReason.WRONG_TEMPLATE))
    node = node.with_turn(was_serving=node.turn.was_serving or not node.is_down, outdated=instance.id)
    node = node.with_history(deleted=instance.id).enter(phases.Deleting(instance.id, view.now))
    lost_races = node.turn.starts if instance.is_scheduled and not instance.is_trial else 0
    return ask(node, actions.Replace, instance=instance, is_trial=view.goal.is_trial, lost_races=lost_races)


def deleting(node: NodeProgress, phase: phases.Deleting, view: View) -> Move:
    """Wait for the old instance to go. If that takes too long, find out why."""
    undeleted = (each for each in node.instances if each.id == phase.instance_id and not each.is_deleting)
    instance = node.leaving or next(undeleted, None)
    # In a trial, the same request also makes our own instance, so its answer is waited for in any case.
    if node.is_asking and (instance or view.goal.is_trial):
        return Move(node)
    if instance is None:
        return Move(node.with_turn(starts=node.turn.starts + 1).enter(phases.Verifying(view.now)))
    before = node.history.before
    is_suspect = before is not None and before.reason is NodeReason.UNREADABLE and not view.config.is_blind
    limit = _SUSPECT_SECONDS if is_suspect else instance.grace + view.config.policy.node_timeout
    left = view.seconds_left(limit, phase.since)
    if left <= 0:
        return ask(node, actions.ExplainDeletion, instance=instance)
    return wake_at(node.enter(replace(phase, instance_id=instance.id)), view.now + left)


def deletion_answered(node: NodeProgress, verdict: Verdict | None, view: View) -> Move:
    """Take the answer to Replace, which has no verdict, or to ExplainDeletion."""
    if verdict is None:
        return Move(node)
    never_responded = node.was_failing and not node.history.has_responded
    if verdict.reason is NodeReason.KUBELET_NOT_RESPONDING or never_responded:
        return put_aside(node, NodeReason.KUBELET_NOT_RESPONDING, view)
    return conclude(node, verdict)


def deletion_failed(node: NodeProgress, phase: phases.DeletionFailed, view: View) -> Move:
    """Go on if the deletion shows after all, or else try again."""
    if leaving := node.leaving:
        return Move(node.enter(phases.Deleting(leaving.id, phase.since)))
    if view.now < phase.retry_at:
        return Move(node)
    if node.was_judged_down:  # it may have come up meanwhile
        return Move(node.with_history(judged=None).enter(phases.Surveying(node.process)))
    return Move(node.enter(phases.AwaitingDeletion()))


def put_aside(node: NodeProgress, reason: NodeReason, view: View) -> Move:
    """Set aside a node that cannot be acted on, and withdraw an instance that it must not start unwatched."""
    if node.reason is not reason and not node.has_failed:
        # A node that never acted has told nothing, so another one becomes the canary.
        node = node.with_turn(is_canary=node.turn.is_canary and reason is NodeReason.NODE_LOST)
        node = node.enter(phases.SetAside(Verdict(reason), node.instances))
    instance = node.instance
    if not instance or instance.is_deleting or instance.id == node.history.deleted:
        return Move(node)
    if view.stage.is_rollback:
        must_go = view.must_replace(node, instance)
    else:
        must_go = instance.is_trial and (view.goal.matches(instance) or not view.stage.skips_write)
    return _withdraw(node, instance) if must_go else Move(node)


def set_aside(node: NodeProgress, phase: phases.SetAside, view: View) -> Move:
    """Return to the queue, now that the node is reachable, unless its kubelet has still not responded."""
    if phase.verdict.reason is NodeReason.KUBELET_NOT_RESPONDING:
        is_stuck = any(each.is_deleting and each.state == "running" for each in node.instances)
        if is_stuck or node.instances == phase.instances:
            return Move(node)
    if phase.verdict.reason is NodeReason.NODE_LOST:
        node = node.with_turn(has_returned=True, starts=node.turn.starts + 1)
    return _back_to_queue(node)


def _find_old_instance(node: NodeProgress, view: View) -> Instance | None:
    """Return the node's instance, if that has yet to be deleted."""
    instance = node.instance
    return instance if instance and not instance.is_deleting and view.must_replace(node, instance) else None


def _still_runs(node: NodeProgress, process: ProcessId | None) -> bool:
    return node.process == process and not any(each.is_deleting for each in node.instances)


def _back_to_queue(node: NodeProgress) -> Move:
    return Move(node.with_turn(is_admitted=False).enter(phases.Queued()))


def _leave_alone(node: NodeProgress, instance: Instance, view: View) -> Move:
    """Set aside a node on which no new instance would start."""
    verdict = Verdict(NodeReason.WOULD_NOT_COME_BACK, (view.goal.coverage.obstacle(node.node),))
    node = node.enter(phases.SetAside(verdict, node.instances))
    is_unstarted_trial = instance.is_trial and not instance.is_scheduled and instance.id != node.history.deleted
    return _withdraw(node, instance) if is_unstarted_trial else Move(node)


def _withdraw(node: NodeProgress, instance: Instance) -> Move:
    withdrawal = actions.Withdraw(node=node.node, ticket=None, instance=instance)
    return Move(node.with_history(deleted=instance.id), [withdrawal])
