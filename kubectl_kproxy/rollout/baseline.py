"""What is known of the nodes from before the first write."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.model import Node, NoReading, Pod, Reading
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.rollout import pending, verdict
from kubectl_kproxy.rollout.pending import Pending
from kubectl_kproxy.rollout.verdict import Verdict


@dataclass
class Baseline:
    installation: Installation
    processes: Set[tuple[str, str]]
    # The installation without the edits of an unfinished change, if there is one.
    earlier: Installation | None = None
    failing: set[str] = field(default_factory=set)
    readings: dict[str, Reading | NoReading] = field(default_factory=dict)
    # Those of `processes` that were read, and work.
    working: dict[str, tuple[Node, Pod, Reading]] = field(default_factory=dict)
    # Failing nodes that make better canaries than any working one.
    suspects: set[str] = field(default_factory=set)
    # Why no node can be read, if none can.
    blind: str = ""

    def note(self, pod: Pod, node: Node, reading: Reading | NoReading) -> None:
        self.readings[node.name] = reading
        # A container that restarted meanwhile may have loaded our own file, and then its failure is ours.
        if pod.process not in self.processes:
            return
        if isinstance(reading, NoReading):
            # A pod that is older than the file may work well, on a port that we do not know.
            if reading.kind == "closed" and not self.installation.obstacle and pod.created >= self._written:
                self.failing.add(node.name)
        elif verdict.has_synced(reading, node):
            self.working[node.name] = node, pod, reading
        else:
            self.failing.add(node.name)

    def excuses(self, node: Node, failure: Verdict) -> bool:
        """A counter of failed syncs may be old, so it excuses only that same failure."""
        reading = self.readings.get(node.name)
        had_failed_syncs = isinstance(reading, Reading) and verdict.failed_syncs(reading, node) > 0
        return node.name in self.failing or (had_failed_syncs and failure.detail.startswith(verdict.CANNOT_SYNC))

    def is_out_of_reach(self, name: str) -> bool:
        reading = self.readings.get(name)
        return isinstance(reading, NoReading) and reading.kind == "unreachable"

    def unloaded(self, names: Iterable[str]) -> dict[str, list[Pending]]:
        """For each of these nodes that worked, the edits of others that a new pod there loads, even in a rollback."""
        found: dict[str, list[Pending]] = {}
        shared: dict[object, list[Pending]] = {}
        for node, pod, reading in filter(None, map(self.working.get, names)):
            likeness = reading.likeness, id(pod.container)
            if likeness not in shared:
                shared[likeness] = list(pending.of(self.earlier or self.installation, node, pod, reading))
            found[node.name] = shared[likeness]
        return found

    def loaded_by(self, restored: Iterable[Pod]) -> dict[str, list[Pending]]:
        """Those of them that these pods have, unlike the pods that they replaced."""
        containers = {pod.node: pod.container for pod in restored}
        found = {
            name: [p for p in edits if not p.is_in_template or containers[name] != self.working[name][1].container]
            for name, edits in self.unloaded(containers).items()
        }
        return {name: edits for name, edits in found.items() if edits}

    @property
    def _written(self) -> float:
        file = self.installation.config_file
        return objects.last_written(self.installation.configmaps[file.configmap]) if file else 0
