"""In which order the nodes have their turn."""

from collections import Counter
from collections.abc import Sequence

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.rollout.state import Rollout

# How many nodes are tried for a canary whose traffic works. A full node tells at once, and dead traffic takes a while.
_MOST_TRIED_CANARIES = {NodeReason.TRAFFIC_DEAD: 3, NodeReason.NOT_PROBED: 50}


def awaits_traffic(state: Rollout) -> bool:
    """Return whether no node has shown working traffic yet. Until one has, each is probed, and goes alone."""
    return state.config.probes_canary and not state.has_seen_traffic and not state.stage.is_rollback


def kind(node: NodeProgress) -> object:
    """Return a value that is equal for nodes on which a change can be expected to work alike."""
    return node.node.kernel, node.node.os_image, node.node.architecture


def best_canary(state: Rollout, nodes: Sequence[NodeProgress]) -> NodeProgress | None:
    """Return the node that should go first."""
    return min(nodes, key=lambda node: _rank(state, node, seeks_traffic=True), default=None)


def order(state: Rollout) -> list[str]:
    """Return the best canary first, then the first node of each other kind, then the rest, and the servers last."""
    nodes = sorted(state.schedule.nodes.values(), key=lambda node: node.name)
    troubles = Counter(node.traffic_before for node in nodes)
    seeks_traffic = all(troubles[reason] < most for reason, most in _MOST_TRIED_CANARIES.items())
    nodes.sort(key=lambda node: _rank(state, node, seeks_traffic=seeks_traffic))
    first_of_kind = {kind(node): node.name for node in reversed(nodes) if not (node.was_failing or node.traffic_before)}
    early = {*(node.name for node in nodes[:1]), *first_of_kind.values()}
    # A trial pod ends at its deadline, so its node does not wait long either.
    nodes.sort(key=lambda node: not (node.name in early or node.has_trial))
    nodes.sort(key=lambda node: node.name in state.config.servers and node.name != state.config.policy.canary_node)
    return [node.name for node in nodes]


def _rank(state: Rollout, node: NodeProgress, *, seeks_traffic: bool) -> tuple[bool, ...]:
    """Return the node's drawbacks as a canary, the gravest first. Those with the fewest sort first."""
    # Once enough nodes have been tried in vain for one with working traffic, the best of those goes next.
    by_traffic = (bool(node.traffic_before) == seeks_traffic, node.traffic_before is NodeReason.NOT_PROBED)
    if state.is_past_canary:
        return by_traffic if awaits_traffic(state) else ()
    reason = node.history.before.reason if node.history.before else None
    proves_little = not node.is_touched and (reason is NodeReason.UNREADABLE or node.has_trial)
    return (
        not node.is_reachable,
        node.name != state.config.policy.canary_node,
        node.name not in state.config.preferred,
        node.was_failing or proves_little,
        not node.is_touched,  # a node that an unfinished change has reached already is the one to risk again
        *by_traffic,
        reason is not NodeReason.VERIFIED,
    )
