"""Finds kube-proxy's objects, and what the cluster says about itself."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.distributions import stock, upgrades
from kubectl_kproxy.distributions.table import LANDMARKS, authority, evidence
from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api, Listing
from kubectl_kproxy.model import PROBE_LABEL, Json, Node, Pod, Version, dig, listed
from kubectl_kproxy.plan import mounts
from kubectl_kproxy.plan.drift import Drift
from kubectl_kproxy.plan.durability import Ownership
from kubectl_kproxy.plan.installation import Installation, is_windows, proxy_container
from kubectl_kproxy.syntax import go_yaml

T = TypeVar("T")
SYSTEM = "kube-system"


@dataclass(frozen=True)
class Scope:
    """Where to search for kube-proxy. A context's default namespace is ignored: kube-proxy is not in it."""

    namespace: str | None = None
    daemonset: str | None = None


@dataclass(frozen=True)
class Census:
    """The DaemonSets, the nodes and the well-known ConfigMaps of a cluster."""

    daemonsets: list[Json]
    proxies: list[Json]  # the Linux ones that run kube-proxy, within the scope
    nodes: Listing[Node]
    landmarks: dict[str, Json]
    version: Version  # the API server's

    @property
    def active(self) -> list[Json]:
        """The kube-proxy DaemonSets that want at least one pod."""
        return _active(self.proxies)

    @cached_property
    def _cluster_signs(self) -> set[str]:
        signs = {f"present:{name}" for name in self.landmarks}
        if dig(self.landmarks, "cilium-config", "data", "kube-proxy-replacement") in ("true", "strict"):
            signs.add("present:cilium-kube-proxy-replacement")
        return signs.union(*{node.signs for node in self.nodes.items.values()})

    def signs(self, *installations: Installation) -> set[str]:
        """Return the facts that identify the distribution and the owner of these installations, as `kind:text`."""
        signs = set(self._cluster_signs)
        for installation in installations:
            signs |= {f"namespace:{installation.namespace}", f"image:{installation.container['image']}"}
            signs |= {f"selector:{key}" for key in installation.template["spec"].get("nodeSelector", {})}
            file = None if installation.obstacle else installation.config_file
            for item in [installation.workload, *([installation.configmaps[file.configmap]] if file else [])]:
                metadata = item["metadata"]
                signs |= {f"label:{key}={value}" for key, value in metadata.get("labels", {}).items()}
                signs |= {f"annotation:{key}" for key in metadata.get("annotations", {})}
                signs |= {f"manager:{entry.get('manager')}" for entry in metadata.get("managedFields", [])}
        return signs

    def ownership(self, installation: Installation) -> Ownership:
        """Return who manages this installation."""
        is_kubeadms = upgrades.reaches(f"{installation.namespace}/{installation.name}", self.landmarks)
        signs = self.signs(installation)
        owner = authority(signs)
        return Ownership(owner, self.version, is_kubeadms=is_kubeadms, evidence=evidence(owner, signs))

    def drift(self, installation: Installation) -> Drift:
        """Return how the installation differs from what its installer sets up."""
        repository = ""
        with suppress(ValueError):
            text = dig(self.landmarks, "kubeadm-config", "data", "ClusterConfiguration", default="")
            repository = str(dig(go_yaml.load(text), "imageRepository", default=""))
        row = stock.BY_DISTRIBUTION.get(self.ownership(installation).authority.name, stock.UNKNOWN)
        return Drift(installation, row, repository)


def if_allowed(call: Callable[[], T]) -> T | None:
    """Return the call's result, or None if it is forbidden or not found. This is for optional detail."""
    try:
        return call()
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None


def census(api: Api, scope: Scope, node_selector: str | None = None) -> Census:
    """Read the census. Other namespaces are searched only if kube-system has no kube-proxy."""
    start = api.runtime.start
    selector = {"labelSelector": node_selector} if node_selector else {}
    nodes = start(lambda: api.listing(paths.build("nodes"), objects.node, once=False, **selector))
    version = start(partial(if_allowed, partial(api.get, "/version")))
    landmarks = {
        n: start(partial(if_allowed, partial(api.get, paths.build("configmaps", SYSTEM, n)))) for n in LANDMARKS
    }
    daemonsets = _daemonsets(api, scope.namespace or SYSTEM)
    own = _proxies(daemonsets, scope)
    if not (own if scope.namespace else _active(own)):
        anywhere = if_allowed(partial(_daemonsets, api, None)) or daemonsets
        if not scope.namespace:
            daemonsets = anywhere
        elif elsewhere := _active(_proxies(anywhere, scope)):
            hint = f"kube-proxy is in the namespace {elsewhere[0]['metadata']['namespace']}: remove --namespace"
            raise Refused(f"no daemonset in the namespace {scope.namespace} runs kube-proxy", hint)
    found = {name: item for name, fetched in landmarks.items() if (item := fetched())}
    server = Version.parse(dig(version(), "gitVersion", default=""))
    result = Census(daemonsets, _proxies(daemonsets, scope), nodes(), found, server)
    if scope.daemonset and not result.proxies:
        others = [item["metadata"]["name"] for item in _proxies(daemonsets, Scope())]
        hint = f"these daemonsets run kube-proxy: {listed(others)}" if others else "check --namespace"
        raise Refused(f'no Linux daemonset "{scope.daemonset}" runs kube-proxy', hint)
    return result


def everywhere(api: Api, census: Census) -> list[Json]:
    """Return the DaemonSets of all namespaces, or those of the census if we may not list them."""
    return if_allowed(partial(_daemonsets, api, None)) or census.daemonsets


def load(api: Api, workload: Json) -> Installation:
    """Read the ConfigMaps that a workload's kube-proxy uses."""
    bare = Installation(workload, {})
    names = mounts.configmap_names(bare.template["spec"], [bare.container])
    found = {name: api.find(paths.build("configmaps", bare.namespace, name)) for name in names}
    return Installation(workload, {name: item for name, item in found.items() if item})


def reload(api: Api, installation: Installation) -> Installation:
    """Read the DaemonSet and its ConfigMaps again."""
    fresh = load(api, api.get(paths.build("daemonsets", installation.namespace, installation.name)))
    return replace(fresh, versions=installation.versions)


def pods(api: Api, installation: Installation) -> Listing[Pod]:
    """List the pods that the DaemonSet owns."""
    owner = installation.workload["metadata"]["uid"]
    container = installation.container["name"]

    def parse(item: Json) -> Pod | None:
        is_ours = any(reference["uid"] == owner for reference in item["metadata"].get("ownerReferences", []))
        return objects.pod(item, container) if is_ours else None

    return api.listing(paths.build("pods", installation.namespace), parse, labelSelector=selector(installation))


def selector(installation: Installation) -> str:
    """Return the DaemonSet's label selector."""
    return ",".join(
        f"{k}={v}" for k, v in dig(installation.workload, "spec", "selector", "matchLabels", default={}).items()
    )


def by_node(found: Iterable[Pod]) -> dict[str, Pod]:
    """Return each node's newest pod. A pod that is being deleted counts only if there is no other."""
    return {pod.node: pod for pod in sorted(found, key=lambda pod: (not pod.deleting, pod.created))}


def static_pods(api: Api, namespace: str | None) -> list[tuple[Installation, Pod]]:
    """List the static pods that run kube-proxy. Pods with equal containers share one installation."""
    shared: dict[int, Installation] = {}

    def parse(item: Json) -> tuple[Installation, Pod] | None:
        is_mirror = "kubernetes.io/config.mirror" in item["metadata"].get("annotations", {})
        container = proxy_container(item["spec"]) if is_mirror else None
        if container is None:
            return None
        pod = objects.pod(item, container["name"])
        return shared.setdefault(id(pod.container), Installation(item, {})), pod

    return list(api.listing(paths.build("pods", namespace or SYSTEM), parse).items.values())


def host_network_pods(api: Api) -> dict[str, Pod]:
    """Return a running host-network pod for each node. A port-forward to it reaches the node's loopback."""

    def parse(item: Json) -> Pod | None:
        return objects.pod(item, item["spec"]["containers"][0]["name"]) if item["spec"].get("hostNetwork") else None

    def running(namespace: str | None) -> Listing[Pod]:
        return api.listing(paths.build("pods", namespace), parse, fieldSelector="status.phase=Running")

    found = if_allowed(partial(running, None)) or if_allowed(partial(running, SYSTEM))
    return by_node(found.items.values()) if found else {}


def node_port_services(api: Api) -> list[str]:
    """Return the Services that have a NodePort."""
    return _services(api, lambda spec: any(port.get("nodePort") for port in spec.get("ports", [])))


def load_balancers(api: Api) -> list[str]:
    """Return the Services of type LoadBalancer."""
    return _services(api, lambda spec: spec.get("type") == "LoadBalancer")


def local_services(api: Api) -> list[str]:
    """Return the Services with `externalTrafficPolicy: Local`."""
    return _services(api, lambda spec: spec.get("externalTrafficPolicy") == "Local")


def _services(api: Api, is_wanted: Callable[[Json], bool]) -> list[str]:
    def parse(item: Json) -> str | None:
        is_probe = PROBE_LABEL in item["metadata"].get("labels", {})
        return "{namespace}/{name}".format_map(item["metadata"]) if is_wanted(item["spec"]) and not is_probe else None

    found = if_allowed(partial(api.listing, paths.build("services"), parse))
    return sorted(found.items.values()) if found else ["(Services could not be listed)"]


def _active(daemonsets: list[Json]) -> list[Json]:
    return [item for item in daemonsets if dig(item, "status", "desiredNumberScheduled")]


def _daemonsets(api: Api, namespace: str | None) -> list[Json]:
    return list(api.listing(paths.build("daemonsets", namespace), dict).items.values())


def _proxies(daemonsets: list[Json], scope: Scope) -> list[Json]:
    return [
        item
        for item in daemonsets
        if scope.daemonset in (None, item["metadata"]["name"])
        and not is_windows(item["spec"]["template"]["spec"])
        and proxy_container(item["spec"]["template"]["spec"])
    ]
