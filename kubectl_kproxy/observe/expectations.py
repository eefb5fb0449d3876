"""What a node should run, in a form that the judge can compare with what it does run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from kubectl_kproxy.checks import admitted
from kubectl_kproxy.model import Node, Place, Pod, Reading
from kubectl_kproxy.options import kernel, running
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax import variables


class Mismatch(NamedTuple):
    """An option that is not seen running as it should. `seen` is NOT_SHOWN if its value cannot be seen."""

    option: Option
    wanted: Any
    seen: Any


class Expectation(Protocol):
    """What the judge holds a node to."""

    def in_spec(self, pod: Pod) -> Sequence[Place]:
        """Return where the pod's spec is not as it should be."""

    def overridden(self, pod: Pod) -> Sequence[Place]:
        """Return where admission has replaced a value that the pod's template has right."""

    def in_process(self, node: Node, reading: Reading) -> Iterable[Mismatch]:
        """Return each option that is not seen running as it should."""


@dataclass(frozen=True)
class MustRun:
    """Expects these options and these parts of the pod, as the installation has them."""

    installation: Installation
    options: Sequence[Option] = ()
    places: Sequence[Place] = ()

    def in_spec(self, pod: Pod) -> list[Place]:
        """Return where a pod of another template differs from this one."""
        if self._has_made(pod):
            return []
        return [each.place for each in admitted.find_mutations(self.installation, pod.container, self.places)]

    def overridden(self, pod: Pod) -> list[Place]:
        """Return where admission has replaced a value, and not only added to it."""
        return [each.place for each in self.by_admission(pod) if not each.keeps_value]

    def by_admission(self, pod: Pod) -> list[admitted.Mutation]:
        """Return where a pod that was made from this very template differs from it."""
        return admitted.find_mutations(self.installation, pod.container, self.places) if self._has_made(pod) else []

    def in_process(self, node: Node, reading: Reading) -> Iterator[Mismatch]:
        """Yield the options that run with another value, or that the kernel would not follow."""
        if not self.options:
            return
        config = self.installation.on(node)
        yield from find_mismatches(reading, config, self.options)
        for option in self.options:
            if kernel.falls_short(option, config, node):
                yield Mismatch(option, None, running.NOT_SHOWN)

    def _has_made(self, pod: Pod) -> bool:
        """Return whether the pod is of this template. A trial pod is, if the installation has its change's token."""
        return bool(self.places) and self.installation.has_made(replace(pod, trial="") if pod.trial else pod)


@dataclass(frozen=True)
class MustRunOptions:
    """Expects these options as they are configured, of a kube-proxy that has no pod template."""

    config: Configuration
    options: Sequence[Option]

    def in_spec(self, pod: Pod) -> list[Place]:
        """Return nothing: there is no template to compare with."""
        return []

    def overridden(self, pod: Pod) -> list[Place]:
        """Return nothing: admission has no say."""
        return []

    def in_process(self, node: Node, reading: Reading) -> Iterator[Mismatch]:
        """Yield the options that are not seen running as configured."""
        return find_mismatches(reading, self.config, self.options)


def find_mismatches(reading: Reading, config: Configuration, options: Sequence[Option]) -> Iterator[Mismatch]:
    """Yield each option that is not seen running as configured."""
    for option in options:
        wanted, source = config.lookup(option)
        seen = running.value(option, reading)
        if seen is running.NOT_SHOWN:
            # A flag with no field shows only in the pod's spec, and a section that the mode does not read may not show.
            if option.has_field(config.version) and option.is_read_in(reading.mode):
                yield Mismatch(option, wanted, seen)
        elif not running.matches(option, wanted, seen):
            is_unknown = variables.references(str(wanted)) or (source == "default" and not config.version.known)
            yield Mismatch(option, wanted, running.NOT_SHOWN if is_unknown else seen)
