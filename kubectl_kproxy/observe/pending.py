"""Edits that stand in the objects, and that a running kube-proxy has not loaded."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from kubectl_kproxy.model import Node, Place, Pod, Reading
from kubectl_kproxy.observe.expectations import MustRun, find_mismatches
from kubectl_kproxy.options import names, running, table
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan.installation import Installation


@dataclass(frozen=True)
class UnloadedEdit:
    """One edit that a running kube-proxy has not loaded."""

    # An option's field, or a place that /configz does not show.
    subject: str | Place
    text: str
    # The command that puts back what the process runs, where that is known.
    way_back: str = ""
    option: Option | None = field(default=None, compare=False)

    @property
    def is_in_template(self) -> bool:
        """Whether the edit is in the pod template, and not in a ConfigMap."""
        return isinstance(self.subject, Place) and self.subject.kind != "field"


def find_unloaded_edits(installation: Installation, node: Node, pod: Pod, reading: Reading) -> Iterator[UnloadedEdit]:
    """Yield each way in which the objects differ from what this process runs."""
    if not installation.obstacle:
        for option, wanted, seen in find_mismatches(reading, installation.on(node), table.OPTIONS):
            if seen is not running.NOT_SHOWN:
                word = f"{option.name}-" if option.same(seen, option.default) else f"{option.name}={option.text(seen)}"
                text = f"{option.name}={option.text(wanted)} (instead of {option.text(seen) or 'empty'})"
                yield UnloadedEdit(str(option.field), text, names.set_arg_command(word), option)
    if place := other_server(installation, reading):
        text = f"the server {installation.server()[1]} (instead of {reading.server})"
        yield UnloadedEdit(place, text, f"kubectl kproxy set-server {shlex.quote(f'https://{reading.server}')}")
    for place in in_template(installation, pod):
        yield UnloadedEdit(place, f"the template's {place}")


def other_server(installation: Installation, reading: Reading) -> Place | None:
    """Return the place in the kubeconfig, if it names another server than the process connects to."""
    place, address = installation.server()
    try:
        host = urlsplit(address).netloc
    except ValueError:
        host = address
    return place if place and place.kind == "field" and host and reading.server not in ("", host) else None


def in_template(installation: Installation, pod: Pod) -> list[Place]:
    """Return where the pod differs from the template, leaving out the flags that /configz shows."""
    # Where a pod that was made from this template differs from it, that is admission's doing.
    is_current = installation.is_rolled_out or pod.template_generation == installation.template_generation
    if is_current and pod.token == installation.token:
        return []
    name = installation.container["name"]
    version = installation.version
    variables = {entry["name"] for each in (installation.container, pod.container) for entry in each.get("env", [])}
    flags = [o.flag for o in table.OPTIONS if o.flag and not o.has_field(version) and not installation.obstacle]
    places = [
        Place("image", name),
        *(Place("env", name, (v,)) for v in sorted(variables)),
        *(Place("flag", name, (f,)) for f in flags),
    ]
    return MustRun(installation, (), places).in_spec(pod)
