"""NO_PROXY in the manifests of a kubeadm control plane."""

from collections.abc import Sequence

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Files, Finding, Json, dig
from kubectl_kproxy.plan import no_proxy_list
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import config_text, go_yaml, no_proxy
from kubectl_kproxy.targets.nodefiles.node_files import FilePlan

COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd")


def plan(manifests: Files, add: Sequence[str], remove: Sequence[str]) -> FilePlan:
    """Plan the edit of each manifest's own list. A component with no proxy variable is left alone."""
    result = FilePlan()
    has_proxy = False
    for path, text in manifests.items():
        if text is None or not (have := proxies(pod(path, text))):
            continue
        has_proxy = True
        if None in (have.get(name, "") for name in no_proxy.NAMES):
            raise Refused(f"NO_PROXY in {path} uses valueFrom, which a static pod does not support", "fix that first")
        new = text
        for name in [name for name in no_proxy.NAMES if name in have] or no_proxy.NAMES[:1]:
            old = no_proxy.split(have.get(name) or "")
            if (entries := no_proxy_list.removed(no_proxy_list.added(old, add), remove)) != old:
                new = _with_variable(path, new, name, ",".join(entries))
        if new != text:
            result.files[path] = new
    if not has_proxy:
        message = "no static pod has a proxy variable, so NO_PROXY would have no effect"
        result.findings.append(Finding("note", message, reason=FindingReason.NO_EFFECT))
    return result


def pod(path: str, text: str) -> Json:
    """Parse a static pod's manifest, or refuse."""
    try:
        found = go_yaml.load(text)
        if not (dig(found, "metadata", "name") and dig(found, "spec", "containers", 0, "name")):
            raise ValueError("the file is not a Pod manifest")
    except ValueError as error:
        raise Refused(f"{path} cannot be read: {error}", "fix that file first") from None
    return dict(found)


def proxies(item: Json) -> dict[str, str | None]:
    """Return a pod's proxy variables. One with a valueFrom has the value None."""
    entries = dig(item, "spec", "containers", 0, "env", default=[])
    found = {entry["name"]: None if "valueFrom" in entry else entry.get("value") or "" for entry in entries}
    return {name: value for name, value in found.items() if name.lower().endswith("_proxy")}


def _with_variable(path: str, text: str, name: str, value: str) -> str:
    where = ("spec", "containers", 0, "env")
    entries = dig(go_yaml.load(text), *where)
    at = max((at for at, entry in enumerate(entries) if entry["name"] == name), default=None)
    try:
        if at is None:
            return config_text.put(text, where, [*entries, {"name": name, "value": value}])
        return config_text.put(text, (*where, at, "value"), value)
    except Refused as error:
        raise Refused(f"{path}: {error.message}", "edit that file by hand") from None
