"""Events: ours on the DaemonSet, and the warnings of others."""

import time
from contextlib import suppress

from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import MANAGER, Json
from kubectl_kproxy.syntax.credentials import redact


def warnings(api: Api, namespace: str, uid: str) -> list[Json]:
    """Return the Warning Events of one object, the latest last, or nothing if they cannot be listed."""
    with suppress(KproxyError):
        selector = f"involvedObject.uid={uid},type=Warning"
        found = api.listing(paths.build("events", namespace), dict, fieldSelector=selector).items.values()
        return sorted(found, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
    return []


def delete(api: Api, namespace: str, name: str) -> None:
    """Delete the Events of one of our own objects, if we may."""
    with suppress(KproxyError):
        api.delete_all(paths.build("events", namespace), fieldSelector=f"involvedObject.name={name}")


def emit(api: Api, daemonset: Json, reason: str, message: str, *, is_warning: bool) -> None:
    """Create an Event on the DaemonSet. A failure is ignored, since the record has the same facts."""
    identity = {key: daemonset["metadata"][key] for key in ("namespace", "name", "uid")}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(api.server_time))
    event = {
        "metadata": {"generateName": f"{identity['name']}."},
        "involvedObject": {"apiVersion": "apps/v1", "kind": "DaemonSet", **identity},
        "type": "Warning" if is_warning else "Normal",
        "reason": reason,
        "message": redact(message)[:1000],
        "source": {"component": MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    with suppress(KproxyError):
        api.write("POST", paths.build("events", identity["namespace"]), event, gated=False)
