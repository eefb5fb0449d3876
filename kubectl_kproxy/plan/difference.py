"""The diff of a change."""

import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence

from kubectl_kproxy.model import listed
from kubectl_kproxy.plan import places, template
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.mounts import File
from kubectl_kproxy.syntax import go_yaml
from kubectl_kproxy.syntax.credentials import redact_all, redact_file

_ANOTHER = " (another credential)"
# Lines of context: a part of the template is shown whole.
_WHOLE = 10_000


def unified(before: Installation, after: Installation, labels: Mapping[File, str] | None = None) -> str:
    """Return a unified diff of the ConfigMaps and the DaemonSet, with credentials hidden. `labels` rename files."""
    return _unified(before, after, lambda file: (labels or {}).get(file, str(file)), f"daemonset/{before.name}")


def in_trial_pods(before: Installation, after: Installation, nodes: Sequence[str]) -> str:
    """Return the diff of a temporary change, which is made only in its own pods."""
    pod = f"temporary pod on {listed(nodes, 3)}"
    return _unified(before, after, lambda file: f"{pod}: {file.key}", pod)


def _unified(before: Installation, after: Installation, name_file: Callable[[File], str], pod_label: str) -> str:
    parts = []
    for name, configmap in before.configmaps.items():
        for key, text in configmap.get("data", {}).items():
            if text != (new := after.configmaps[name]["data"][key]):
                parts.append(_joined(name_file(File(name, key)), _lines(redact_file(text), redact_file(new))))
    lines = [*_lines(_command(before, before), _command(after, before)), *_parts(before, after)]
    return "".join(parts) + _joined(pod_label, lines)


def _command(installation: Installation, before: Installation) -> str:
    container = installation.container
    old = before.container.get("env", [])
    shown = redact_all({key: container[key] for key in ("name", "image", "command", "args", "env") if key in container})
    for entry, safe in zip(container.get("env", []), shown.get("env", []), strict=True):
        # Two passwords look the same when hidden, and the diff must still show the change.
        if entry not in old and safe in redact_all(old):
            safe["value"] += _ANOTHER
    return go_yaml.dump([shown])


def _parts(before: Installation, after: Installation) -> Iterator[str]:
    old = template.parts(before)
    new = template.parts(after)
    for place in old | new:
        access = places.access_to(place)
        values = (old.get(place), new.get(place))
        if access.same(*values):
            continue
        shown = [template.trimmed(access.hide(value), (place.kind, *place.path)) for value in values]
        was, now = ("" if value is None else go_yaml.dump({str(place): value}) for value in shown)
        yield f"@@ {place.kind} @@"
        yield from _lines(was, now, _WHOLE)[1:] or [f"+{place}:{_ANOTHER}"]


def _lines(old: str, new: str, context: int = 0) -> list[str]:
    return list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=context, lineterm=""))[2:]


def _joined(label: str, lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in (f"--- {label}", f"+++ {label}", *lines)) if lines else ""
