"""How mutating admission has changed kube-proxy's container, between the template and a pod."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kubectl_kproxy.model import Finding, Json, Place, Setting, dig
from kubectl_kproxy.plan import edits, settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax.image import Image


@dataclass(frozen=True)
class Mutation:
    """A place at which a pod's container differs from the template's."""

    place: Place
    in_template: Any
    in_pod: Any

    @property
    def keeps_value(self) -> bool:
        """Whether the pod still has what the template asks for: the same version of the image, or a longer list."""
        if self.place.kind == "image":
            asked = Image.parse(self.in_template)
            got = Image.parse(self.in_pod)
            return asked.digest == got.digest if asked.digest else got.tag in (asked.tag, "")
        if self.in_template is None:
            return True
        if self.place.kind != "env" or "valueFrom" in self.in_template:
            return False
        return _items(self.in_template) <= _items(self.in_pod)

    def finding(self) -> Finding:
        """Return a note, or an objection if admission replaces the value."""
        value = dig(self.in_pod, "value") if self.place.kind == "env" else self.in_pod
        name = str(self.place)
        shown = settings.hidden(Setting("env", name, ",".join(value) if isinstance(value, list) else value)).value
        what = f"changes {name} to {shown}" if shown else f"changes {name}"
        if self.keeps_value:
            return Finding(
                "note",
                f"an admission webhook or policy {what} in each new pod",
                reason=FindingReason.CHANGED_BY_ADMISSION,
            )
        message = f"an admission webhook or policy {what} in each new pod, so kube-proxy would not get your value"
        hint = "change the webhook or policy: kubectl get mutatingwebhookconfigurations"
        return Finding("objection", message, hint, FindingReason.CHANGED_BY_ADMISSION)


def find_mutations(installation: Installation, container: Json, places: Sequence[Place]) -> list[Mutation]:
    """Compare a pod's container with the template's, at those of the places that are in it."""
    pod = Installation.from_container(container)
    found = []
    for place in dict.fromkeys(places):
        if place.kind != "field" and place.owner == container.get("name"):
            wanted = edits.read(installation, place)
            if not edits.holds(pod, place, wanted):
                found.append(Mutation(place, wanted, edits.read(pod, place)))
    return found


def _items(entry: Json | None) -> set[str]:
    return {item.strip() for item in dig(entry, "value", default="").split(",")} - {""}
