"""Settings under which kube-proxy takes traffic from outside for that of pods. No probe on a node can see that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address

from kubectl_kproxy.cluster.services import Endpoint
from kubectl_kproxy.model import Finding, Node, listed
from kubectl_kproxy.options import addresses
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax.no_proxy import Network

_CLUSTER_CIDR = BY_FLAG["cluster-cidr"]
_DETECT_LOCAL = BY_FLAG["detect-local-mode"]


def review(
    old: Configuration, new: Configuration, nodes: Sequence[Node], local_services: Sequence[str]
) -> Iterator[Finding]:
    """Object if the pods' range comes to cover the nodes, and some Service has `externalTrafficPolicy: Local`."""
    if not (names := newly_covered(old, new, nodes)):
        return
    message = (
        f"cluster-cidr={new.value(_CLUSTER_CIDR)} includes the address of {listed(names)}, so kube-proxy "
        "would treat clients in that network as pods"
    )
    hint = "use only the pod CIDR, or run: kubectl kproxy set-arg detect-local-mode=NodeCIDR"
    if not all(node.pod_cidrs for node in nodes):
        hint = "use only the pod CIDR"
    if local_services:
        harm = (
            "most connections from those clients would fail to Services with externalTrafficPolicy "
            f"Local: {listed(local_services)}"
        )
        yield Finding("objection", f"{message}, and {harm}", hint, FindingReason.WRONG_CLUSTER_CIDR)
    else:
        harm = "that will break any Service with externalTrafficPolicy: Local"
        yield Finding("warning", f"{message}; {harm}", hint, FindingReason.WRONG_CLUSTER_CIDR)


def newly_covered(old: Configuration, new: Configuration, nodes: Sequence[Node]) -> list[str]:
    """Return the nodes whose own address counts as a pod's under the new settings, and not under the old."""
    return [node.name for node in nodes if _counts_as_pod(new, node) and not _counts_as_pod(old, node)]


def review_endpoints(
    config: Configuration, endpoints: Iterable[Endpoint], nodes: Mapping[str, Node]
) -> Iterator[Finding]:
    """Warn of pods on these nodes whose addresses are outside cluster-cidr, as those of a second pool are."""
    ranges = pod_ranges(config)
    versions = {each.version for each in ranges}
    pods = [
        each for each in endpoints if each.pod and each.node in nodes and each.host not in nodes[each.node].addresses
    ]
    parsed = {each: ip_address(each.host) for each in pods}
    outside = [each for each, own in parsed.items() if own.version in versions and not any(own in r for r in ranges)]
    if not outside:
        return
    names = listed(list(dict.fromkeys(f"{each.pod} at {each.host}" for each in outside)), 2)
    message = (
        f"pods such as {names} are outside cluster-cidr={config.value(_CLUSTER_CIDR)}, "
        "so their traffic to Services is masqueraded and loses its source address"
    )
    hint = (
        "include every pod CIDR in cluster-cidr, or detect pods in another way: kubectl kproxy explain "
        "detect-local-mode"
    )
    yield Finding("warning", message, hint, FindingReason.PODS_OUTSIDE_CIDR)


def pod_ranges(config: Configuration) -> list[Network]:
    """Return the ranges by which kube-proxy tells the traffic of pods, or none if it goes by something else."""
    ranges = str(config.value(_CLUSTER_CIDR) or "")
    if ranges and config.value(_DETECT_LOCAL) in ("", "ClusterCIDR"):
        with suppress(ValueError):  # a malformed range has its own objection
            return [addresses.network(each) for each in ranges.split(",")]
    return []


def _counts_as_pod(config: Configuration, node: Node) -> bool:
    return any(ip_address(own) in each for own in node.addresses for each in pod_ranges(config))
