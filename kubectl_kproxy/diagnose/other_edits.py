"""For `history`: edits of kube-proxy's objects that were not made with the plugin.

ControllerRevisions hold the latest pod templates. Of a ConfigMap, the API keeps only each field manager's last write.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_kproxy.cluster import discovery, objects
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import MANAGER, Json, Reading, Setting, dig
from kubectl_kproxy.observe import pending
from kubectl_kproxy.plan import comparison, durability
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.reports.changes import OtherEdit
from kubectl_kproxy.session import Session

# The controller makes a revision within this many seconds of the write.
_DELAY = 5
_MOST_READ = 3
_RESTARTED = "kubectl.kubernetes.io/restartedAt"


def find(session: Session, live: Installation, revisions: Sequence[Json], changes: Sequence[Change]) -> list[OtherEdit]:
    """Return the edits that the managed fields and these ControllerRevisions show, oldest first."""
    found = of_daemonset(live, revisions, changes)
    for name, item in live.configmaps.items():
        writes = list(_writes(item, f"configmap/{name}", "f:data"))
        if writes and writes[-1].time >= objects.last_written(item) and not writes[-1].is_creation:
            writes[-1] = replace(writes[-1], settings=_find_unloaded(session, live, writes[-1].time))
        found += writes
    return sorted(found, key=lambda each: each.time)


def of_daemonset(live: Installation, revisions: Sequence[Json], changes: Sequence[Change]) -> list[OtherEdit]:
    """Return the DaemonSet's edits. A revision tells the settings, and a write at the same time tells the tool."""
    subject = f"daemonset/{live.name}"
    writes = list(_writes(live.workload, subject, "f:spec"))
    reverted = {change.token for change in changes if change.outcome in ("rolled-back", "undone")}
    found = []
    earlier: list[Installation] = []
    for item in revisions:
        new = Installation(item["data"], {})
        time = objects.timestamp(item["metadata"]["creationTimestamp"])
        # Each change of ours puts a new token in the template, and other tools keep it or remove it.
        is_ours = new.token and all(each.token != new.token for each in earlier)
        old = next((e for e in reversed(earlier) if e.token == new.token or e.token not in reverted), None)
        earlier.append(new)
        if old and not is_ours:
            write = next((each for each in writes if 0 <= time - each.time <= _DELAY and not each.is_creation), None)
            writes = [each for each in writes if each is not write]
            found.append(replace(write or OtherEdit(time, None, subject), settings=_compare(old, new)))
    return [*found, *writes]


def _writes(item: Json, subject: str, section: str) -> Iterator[OtherEdit]:
    """Yield the last write of each other field manager to this section of an object, oldest first."""
    metadata = item["metadata"]
    for entry in sorted(metadata.get("managedFields", []), key=lambda each: each.get("time") or ""):
        if entry.get("manager") != MANAGER and entry.get("time") and dig(entry, "fieldsV1", section):
            time = objects.timestamp(entry["time"])
            is_creation = time <= objects.timestamp(metadata.get("creationTimestamp"))
            yield OtherEdit(time, entry.get("manager"), subject, is_creation=is_creation)


def _compare(old: Installation, new: Installation) -> tuple[str, ...] | None:
    """Return the settings in which a pod template differs from the one before it."""
    try:
        settings = list(comparison.compare_templates(old, new))
        if old.container["image"] != new.container["image"]:
            settings.append(Setting("image", "", new.container["image"]))
        had = old.line.values()
        has = new.line.values()
    except Refused:
        return None
    flags = [name for name in has | had if has.get(name) != had.get(name)]
    settings += [Setting("arg", f"--{name}", ",".join(has[name]) if name in has else None) for name in flags]
    texts = [str(each) for each in durability.without_credentials(tuple(settings))]
    if dig(old.template, "metadata", "annotations", _RESTARTED) != dig(
        new.template, "metadata", "annotations", _RESTARTED
    ):
        texts.append("rollout restart")
    return tuple(texts)


def _find_unloaded(session: Session, live: Installation, written: float) -> tuple[str, ...] | None:
    """Return how the config differs from what a process runs that is older than the write. None if none is left."""
    nodes = {node.name: node for node in session.census.nodes.items.values() if node.ready}
    listing = discovery.if_allowed(lambda: discovery.pods(session.api, live))
    pods = listing.items.values() if listing else ()
    older = [pod for pod in pods if pod.state == "running" and pod.touched <= written and pod.node in nodes]
    for pod in [pod for pod in older if not pod.trial][:_MOST_READ]:
        reading = session.reader.find(pod, live.on(nodes[pod.node]))
        if isinstance(reading, Reading):
            edits = pending.find_unloaded_edits(live, nodes[pod.node], pod, reading)
            return tuple(each.text for each in edits if not each.is_in_template) or None
    return None
