"""Taking one node from phase to phase, as far as it can go without waiting."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.plan.placement import Fit
from kubectl_kproxy.rollout import phases, replacement, verification
from kubectl_kproxy.rollout.events import Answered
from kubectl_kproxy.rollout.moves import Move, View, wake_at
from kubectl_kproxy.rollout.progress import NodeProgress, Turn
from kubectl_kproxy.rollout.stages import Goal

_RETRY_SECONDS = 1

# What a node does in each phase.
_STEPS: dict[type[phases.Phase], Callable[[NodeProgress, Any, View], Move]] = {
    phases.Outside: replacement.outside,
    phases.Queued: replacement.queued,
    phases.Surveying: replacement.surveying,
    phases.Prewarming: replacement.prewarming,
    phases.AwaitingDeletion: replacement.awaiting_deletion,
    phases.Deleting: replacement.deleting,
    phases.DeletionFailed: replacement.deletion_failed,
    phases.Verifying: verification.verifying,
    phases.CleaningRules: verification.cleaning_rules,
    phases.Probing: verification.probing,
    phases.Soaking: verification.soaking,
    phases.AwaitingCheck: verification.awaiting_check,
    phases.Confirming: verification.confirming,
    phases.Done: verification.done,
    phases.SetAside: replacement.set_aside,
}
# What it does with the answer, in each phase that sends a request.
_ANSWERS: dict[type[phases.Phase], Callable[[NodeProgress, Verdict | None, View], Move]] = {
    phases.Surveying: replacement.surveyed,
    phases.Prewarming: replacement.prewarmed,
    phases.Deleting: replacement.deletion_answered,
    phases.Verifying: verification.verified,
    phases.CleaningRules: verification.rules_cleaned,
    phases.Probing: verification.probed,
    phases.Confirming: verification.confirmed,
}


def start_stage(node: NodeProgress, goal: Goal) -> NodeProgress:
    """Return the node at the start of a stage, with only its history kept."""
    instance = node.instance
    if instance is None:
        turn = Turn()
    elif not goal.accepts(instance) or instance.id == node.history.deleted:
        turn = Turn(outdated=instance.id)
    else:
        turn = Turn(inherited="" if instance.state == "unseen" else instance.id)
    return replace(node, turn=turn, phase=phases.Outside(), is_asking=False)


def advance(node: NodeProgress, view: View) -> Move:
    """Move the node on, after it or its instances have changed, or time has passed."""
    if not _is_covered(node, view):
        return Move(node if isinstance(node.phase, phases.Outside) else node.enter(phases.Outside()))
    if not node.is_reachable:
        reason = NodeReason.NODE_LOST if node.history.has_responded else NodeReason.NOT_READY
        return replacement.put_aside(node, reason, view)
    while True:
        move = _step(node, view)
        if type(move.node.phase) is type(node.phase) or _must_wait(move):
            return move
        node = move.node


def admit(node: NodeProgress, view: View) -> Move:
    """Begin a queued node's turn."""
    return _go_on(replacement.admit(node, view), view)


def pass_check(node: NodeProgress, view: View) -> Move:
    """Move a node on that has waited for --check."""
    return _go_on(verification.checked(node, view), view)


def take_answer(node: NodeProgress, view: View, answer: Answered) -> Move:
    """Move the node on with the answer to its latest request. Any other answer is dropped."""
    if not node.is_asking or answer.action.ticket != node.ticket:
        return Move(node)
    node = replace(node, is_asking=False)
    if answer.cause:
        return _retry_later(node, view)
    return _go_on(_ANSWERS[type(node.phase)](node, answer.verdict, view), view)


def _step(node: NodeProgress, view: View) -> Move:
    has_passed = isinstance(node.phase, phases.Passing) or node.has_passed
    if has_passed and (move := verification.verify_again(node, view)):
        return move
    return _STEPS[type(node.phase)](node, node.phase, view)


def _go_on(move: Move, view: View) -> Move:
    return move if _must_wait(move) else advance(move.node, view)


def _must_wait(move: Move) -> bool:
    """Return whether only a new event can take the node further."""
    return bool(move.todo) or isinstance(move.node.phase, phases.Done | phases.SetAside)


def _retry_later(node: NodeProgress, view: View) -> Move:
    retry_at = view.now + _RETRY_SECONDS
    if isinstance(node.phase, phases.Deleting):
        node = node.enter(phases.DeletionFailed(node.phase.since, retry_at))
    elif isinstance(node.phase, phases.Verifying):
        node = node.enter(replace(node.phase, next_try=retry_at))
    return wake_at(node, retry_at)


def _is_covered(node: NodeProgress, view: View) -> bool:
    """Return whether the stage is about this node."""
    fit = view.goal.coverage.fit(node.node)
    if fit is Fit.NONE or (fit is Fit.KEEPS and not (node.instances or node.history.deleted)):
        return False
    if view.stage.is_rollback:
        return not isinstance(node.phase, phases.Outside) or node.is_touched
    return not view.config.only or node.name in view.config.only
