"""For `status` on a large cluster: what the API objects show, before any kube-proxy has been read."""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy


def review_objects(inventory: Inventory) -> Iterator[Finding]:
    """Yield a finding for each way in which Nodes or pods show that kube-proxy does not run."""
    groups: dict[str, list[str]] = defaultdict(list)
    for proxy in inventory.proxies:
        if fault := _describe_fault(proxy, has_daemonset=bool(inventory.census.active)):
            groups[fault].append(proxy.node.name)
    for fault, names in groups.items():
        yield Finding("warning", f"{listed(names)}: {fault}")


def _describe_fault(proxy: KubeProxy, *, has_daemonset: bool) -> str:
    pod = proxy.own_pod
    if not proxy.node.ready:
        return "the node is NotReady"
    if pod is None:
        return "the node has no kube-proxy pod" if has_daemonset else ""
    if pod.fault:
        return f"the kube-proxy pod is failing ({pod.fault})"
    return "" if pod.state == "running" else "the kube-proxy pod has not started"
