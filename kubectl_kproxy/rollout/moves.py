"""What the step of one node is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import Grade
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.rollout import actions, phases
from kubectl_kproxy.rollout.config import RunConfig
from kubectl_kproxy.rollout.instance import Instance
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.rollout.stages import Goal, Stage

# How often kube-proxy may start anew on one node in one stage.
MOST_STARTS = 6


@dataclass(frozen=True, slots=True, kw_only=True)
class View:
    """What one node's step needs to know of the whole rollout."""

    now: float
    config: RunConfig
    stage: Stage
    goal: Goal
    # Whether some node has passed, or no canary is needed; and whether one has yet to show working traffic.
    is_past_canary: bool
    awaits_traffic: bool
    # Whether any instance may be deleted now, and whether the budget has room for this node.
    may_delete: bool
    has_room: bool
    # No node's time runs from before the end of the API server's latest outage, or at all during one (None).
    api_reachable_since: float | None
    # When an instance last appeared anywhere. A controller that is only rate-limited shows itself that way.
    last_progress: float

    def seconds_left(self, limit: float, since: float) -> float:
        """Return how much is left of a wait of `limit` seconds."""
        if self.api_reachable_since is None:
            return limit
        return round(max(since, self.api_reachable_since) + limit - self.now, 6)

    def must_replace(self, node: NodeProgress, instance: Instance) -> bool:
        """Return whether this instance of the node is not the one that the goal asks for."""
        return instance.id == node.turn.outdated or not self.goal.matches(instance)


class Move(NamedTuple):
    """A node after a step, and what is to be done about it."""

    node: NodeProgress
    todo: Sequence[actions.Action] = ()


def ask(node: NodeProgress, action: type[actions.NodeAction], **details: Any) -> Move:
    """Send a request about the node. Only the answer to its latest request counts."""
    node = replace(node, ticket=node.ticket + 1, is_asking=True)
    return Move(node, [action(node=node.node, ticket=node.ticket, **details)])


def wake_at(node: NodeProgress, moment: float) -> Move:
    """Have the node take another step at this time."""
    return Move(node, [actions.Alarm(node.name, moment)])


def remember(node: NodeProgress, verdict: Verdict) -> NodeProgress:
    """Return the node with this as the latest verdict on its present process."""
    # A new process that has restarted may be between two crashes, so nothing is known of the one that runs now.
    is_unsettled = verdict.reason is NodeReason.RESTARTED and isinstance(node.phase, phases.Verifying)
    return node.with_history(judged=None if is_unsettled else node.process, judged_as=verdict)


def conclude(node: NodeProgress, verdict: Verdict) -> Move:
    """End the node's turn with this verdict."""
    node = remember(node, verdict)
    if verdict.rule.grade is Grade.SKIPPED:
        return Move(node.enter(phases.SetAside(verdict, node.instances)))
    return Move(node.enter(phases.Done(verdict)))
