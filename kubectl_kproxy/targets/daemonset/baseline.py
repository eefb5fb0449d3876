"""What the nodes ran before the first write."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kubectl_kproxy.model import Node, Pod, Reading
from kubectl_kproxy.observe import pending
from kubectl_kproxy.observe.pending import UnloadedEdit
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan.installation import Installation


@dataclass
class Baseline:
    """The objects and the working nodes as they were before the change."""

    # Without the edits of an unfinished change, if there is one.
    installation: Installation
    # The untouched nodes that were read, and work.
    working: dict[str, tuple[Node, Pod, Reading]] = field(default_factory=dict)

    def unloaded(self, names: Iterable[str]) -> dict[str, list[UnloadedEdit]]:
        """Return, for each of these nodes that worked, others' edits that a new pod loads, even in a rollback."""
        found: dict[str, list[UnloadedEdit]] = {}
        shared: dict[object, list[UnloadedEdit]] = {}
        for node, pod, reading in filter(None, map(self.working.get, names)):
            likeness = reading.likeness, id(pod.container)
            if likeness not in shared:
                shared[likeness] = list(pending.find_unloaded_edits(self.installation, node, pod, reading))
            found[node.name] = shared[likeness]
        return found

    def unloaded_edits(self) -> list[UnloadedEdit]:
        """Return each edit that some working node has not loaded."""
        return list(dict.fromkeys(edit for edits in self.unloaded(list(self.working)).values() for edit in edits))

    def unloaded_options(self) -> list[Option]:
        """Return the options that some working node runs with another value than is configured."""
        return list({edit.subject: edit.option for edit in self.unloaded_edits() if edit.option}.values())

    def loaded_by(self, restored: Iterable[Pod]) -> dict[str, list[UnloadedEdit]]:
        """Return others' edits that these restored pods have loaded, unlike the pods that they replaced."""
        new = {pod.node: pod for pod in restored if pod.node in self.working}
        containers = {name: pod.container for name, pod in new.items() if pod.process != self.working[name][1].process}
        found = {
            name: [e for e in edits if not e.is_in_template or containers[name] != self.working[name][1].container]
            for name, edits in self.unloaded(containers).items()
        }
        return {name: edits for name, edits in found.items() if edits}
