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
from kubectl_kproxy.model import Finding, Json, Node, Pod, Reading, dig, listed
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import quantity
from kubectl_kproxy.targets.daemonset.start import StartingPoint

Amounts = Mapping[str, Fraction]
_UNITS = {"cpu": (Fraction(1, 1000), "m")}
# What an idle kube-proxy needs, where none was read.
_LEAST_MEMORY = 16 * 2**20
_BYTES = (Fraction(2**20), "Mi")


def review(api: Api, pod_spec: Json, replaced: Sequence[tuple[Node, Pod]]) -> Iterator[Finding]:
    """Object to the nodes on which a pod with this spec would not fit in place of the present one."""
    wanted = objects.requests(pod_spec)
    growing = [(node, more) for node, pod in replaced if (more := _growth(pod.requests, wanted))]
    if not growing:
        return
    used = _requested_by_node(api)
    if used is None:
        message = (
            "kube-proxy would request more resources. Free capacity is not checked: no permission to "
            "list pods in all namespaces"
        )
        hint = "on a full node, the scheduler evicts other pods to make room. See: kubectl describe nodes"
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
            f"kube-proxy would request {float(wanted[resource] / scale):g}{unit} of {resource}, so other "
            f"pods would be evicted from {listed(names)}"
        )
        hint = f"request less, or make room first: kubectl describe node {names[0]}"
        yield Finding("objection", message, hint, FindingReason.NO_ROOM)


def review_memory_limit(
    start: StartingPoint, admitted: Json | None, after: Installation, readings: Mapping[str, Reading]
) -> Iterator[Finding]:
    """Object if admission gives new pods a memory limit that is below what kube-proxy uses."""
    name = after.container["name"]
    container = next((each for each in dig(admitted, "containers", default=[]) if each["name"] == name), None)
    limit = dig(container, "resources", "limits", "memory")
    if admitted is None or limit is None or dig(after.container, "resources", "limits", "memory"):
        return
    # A limit brings a request with it, which shows whether the pods that run have it too.
    request = objects.requests(admitted).get("memory")
    is_survived = any(
        pod.state == "running" and pod.requests.get("memory") == request for pod in start.pods.items.values()
    )
    used = max([_LEAST_MEMORY, *(reading.memory for reading in readings.values())])
    if is_survived or quantity.amount(str(limit)) >= used:
        return
    message = (
        f"{_name_limit_range(start.session.api, after.namespace)} gives each new pod a memory limit of {limit}, "
        f"and kube-proxy needs about {used / 2**20:.0f}Mi"
    )
    hint = f"raise that default: kubectl -n {after.namespace} describe limitranges"
    yield Finding("objection", message, hint, FindingReason.LIMIT_BELOW_USE)


def _name_limit_range(api: Api, namespace: str) -> str:
    def parse(item: Json) -> str | None:
        has_default = any(dig(each, "default", "memory") for each in dig(item, "spec", "limits", default=[]))
        return str(item["metadata"]["name"]) if has_default else None

    found = discovery.if_allowed(partial(api.listing, paths.build("limitranges", namespace), parse))
    if found is None:
        return f"a LimitRange in {namespace}, or a webhook,"
    return f"the LimitRange {namespace}/{min(found.items.values())}" if found.items else "a webhook"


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
