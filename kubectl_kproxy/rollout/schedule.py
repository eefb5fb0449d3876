"""Which nodes wait, which are in their turn, and which count against the budget.

The maps are persistent: an update shares all but one path with the old one, so it costs the same at any size.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from immutables import Map

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.rollout import phases
from kubectl_kproxy.rollout.progress import NodeProgress

Names = Map[str, None]
Stack = tuple[str, "Stack"] | None

# Each index of a Schedule holds the names of the nodes that pass its test.
_INDEXES: dict[str, Callable[[NodeProgress], bool]] = {
    "queued": lambda node: isinstance(node.phase, phases.Queued),
    "busy": lambda node: node.is_busy,
    "awaiting_check": lambda node: isinstance(node.phase, phases.AwaitingCheck),
    "ended": lambda node: node.verdict is not None,
    "out": lambda node: node.is_out,
    "not_responding": lambda node: node.reason is NodeReason.KUBELET_NOT_RESPONDING,
    "failed": lambda node: node.has_failed and not node.is_excused,
}


@dataclass(frozen=True, slots=True, eq=False)
class Schedule:
    """Every node by its name, with the indexes that pacing needs."""

    nodes: Map[str, NodeProgress] = field(default_factory=Map)
    queued: Names = field(default_factory=Map)
    busy: Names = field(default_factory=Map)
    awaiting_check: Names = field(default_factory=Map)
    ended: Names = field(default_factory=Map)
    out: Names = field(default_factory=Map)
    not_responding: Names = field(default_factory=Map)
    failed: Names = field(default_factory=Map)
    # The order of their turns. A name stays in it after its node has moved on, and is then passed over.
    order: Stack = None
    # Those that were failing before and still are, and so take nothing from the budget.
    free: Stack = None

    @classmethod
    def from_nodes(cls, nodes: Iterable[NodeProgress]) -> "Schedule":
        """Return a schedule of these nodes."""
        schedule = cls()
        for node in nodes:
            schedule = schedule.put(node)
        return schedule

    def put(self, node: NodeProgress) -> "Schedule":
        """Return the schedule with this node added or updated. One that joins the queue goes next."""
        indexes = {}
        for index, test in _INDEXES.items():
            names: Names = getattr(self, index)
            belongs = test(node)
            if belongs != (node.name in names):
                indexes[index] = names.set(node.name, None) if belongs else names.delete(node.name)
        order = self.order
        free = self.free
        if isinstance(node.phase, phases.Queued) and node.name not in self.queued:
            order = (node.name, order)
            if node.was_failing and node.is_down:
                free = (node.name, free)
        return replace(self, nodes=self.nodes.set(node.name, node), order=order, free=free, **indexes)

    def without(self, name: str) -> "Schedule":
        """Return the schedule without this node."""
        indexes = {index: names.delete(name) for index in _INDEXES if name in (names := getattr(self, index))}
        return replace(self, nodes=self.nodes.delete(name), **indexes)

    def in_order(self, names: Sequence[str]) -> "Schedule":
        """Return the schedule with the queued nodes to go in this order."""
        order: Stack = None
        for name in reversed(names):
            order = (name, order)
        return replace(self, order=order)

    def pop_next(self) -> tuple["Schedule", NodeProgress | None]:
        """Take the next queued node off the order."""
        node, rest = self._pop(self.order)
        return replace(self, order=rest), node

    def pop_free(self) -> tuple["Schedule", NodeProgress | None]:
        """Take the next queued node off those that cost no budget."""
        node, rest = self._pop(self.free)
        return replace(self, free=rest), node

    def _pop(self, stack: Stack) -> tuple[NodeProgress | None, Stack]:
        while stack:
            name, stack = stack
            if name in self.queued:
                return self.nodes[name], stack
        return None, None
