"""Whether each node has room for a kube-proxy pod that requests more than the one it replaces.

kube-proxy has the highest priority, so the scheduler would evict other pods for it, past their disruption budgets.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial

from kubectl_kproxy.cluster import discovery, objects
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Finding, Json, Node, Pod, listed
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import quantity

Amounts = Mapping[str, Fraction]
_UNITS = {"cpu": (Fraction(1, 1000), "m")}
_BYTES = (Fraction(2**20), "Mi")


def review(api: Api, pod_spec: Json, replaced: Sequence[tuple[Node, Pod]]) -> Iterator[Finding]:
    """Object to the nodes on which a pod with this spec would not fit in place of the present one."""
    wanted = objects.requests(pod_spec)
    growing = [(node, more) for node, pod in replaced if (more := _growth(pod.requests, wanted))]
    if not growing:
        return
    used = _requested_by_node(api)
    if used is None:
        message = "kube-proxy would request more, and without permission to list all pods the free room is not checked"
        hint = "on a full node, the scheduler evicts other pods for it; see: kubectl describe nodes"
        yield Finding("warning", message, hint, FindingReason.NO_ROOM)
        return
    short: dict[str, list[str]] = defaultdict(list)
    for node, more in growing:
        for resource, amount in more.items():
            allocatable = node.allocatable.get(resource)
            if allocatable and used[node.name][resource] + amount > quantity.amount(allocatable):
                short[resource].append(node.name)
    for resource, names in short.items():
        scale, unit = _UNITS.get(resource, _BYTES)
        message = (
            f"kube-proxy would request {float(wanted[resource] / scale):g}{unit} of {resource}, "
            f"which {listed(names)} can give only by evicting other pods"
        )
        hint = f"request less, or make room first: kubectl describe node {names[0]}"
        yield Finding("objection", message, hint, FindingReason.NO_ROOM)


def _growth(old: Amounts, new: Amounts) -> Amounts:
    return {name: amount - old.get(name, 0) for name, amount in new.items() if amount > old.get(name, 0)}


def _requested_by_node(api: Api) -> dict[str, Counter[str]] | None:
    def parse(pod: Json) -> tuple[str, Amounts]:
        return pod["spec"].get("nodeName", ""), objects.requests(pod["spec"])

    selector = "status.phase!=Succeeded,status.phase!=Failed"
    found = discovery.if_allowed(partial(api.listing, paths.build("pods"), parse, fieldSelector=selector))
    if found is None:
        return None
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for node, amounts in found.items.values():
        totals[node].update(amounts)
    return totals
