"""Services and their endpoints, cut down to what decides a node's rules."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import Any, NamedTuple

from kubectl_kproxy.model import PROBE_LABEL, Json, dig, family_of

# kube-proxy ignores a Service or an EndpointSlice with one of these labels.
_NOT_FOR_KUBE_PROXY = {"service.kubernetes.io/service-proxy-name", "service.kubernetes.io/headless"}
SERVICE_NAME_LABEL = "kubernetes.io/service-name"
_OLD_HINTS_ANNOTATION = "service.kubernetes.io/topology-aware-hints"
_HINTS_ANNOTATION = "service.kubernetes.io/topology-mode"


class Endpoint(NamedTuple):
    """One endpoint of an EndpointSlice."""

    host: str
    is_ready: bool = True
    # It is terminating, and still answers.
    is_draining: bool = False
    node: str = ""
    pod: str = ""
    # The topology hints.
    for_zones: tuple[str, ...] = ()
    for_nodes: tuple[str, ...] = ()


class ServicePort(NamedTuple):
    """One port of a Service. Its protocol is in lower case, as the kernel's tools print it."""

    name: str
    protocol: str
    port: int
    node_port: int = 0


@dataclass(frozen=True, slots=True)
class Slice:
    """An EndpointSlice."""

    service: str
    family: str
    # The endpoints' port, by the name and the protocol of the Service's.
    ports: dict[tuple[str, str], int]
    endpoints: tuple[Endpoint, ...]
    version: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    """A Service. One that kube-proxy has no part in has no cluster IP here."""

    name: str  # NAMESPACE/NAME
    cluster_ips: tuple[str, ...]
    ports: tuple[ServicePort, ...]
    slices: tuple[Slice, ...] = ()
    external_ips: tuple[str, ...] = ()
    load_balancer_ips: tuple[str, ...] = ()
    # Those of `load_balancer_ips` with `ipMode: Proxy`.
    proxied_ips: tuple[str, ...] = ()
    source_ranges: tuple[str, ...] = ()
    health_port: int = 0
    is_internal_local: bool = False
    is_external_local: bool = False
    # The values of the two annotations that have turned topology hints on.
    old_hints_mode: str | None = None
    hints_mode: str | None = None
    is_dns: bool = False
    is_probe: bool = False
    version: str = ""

    @property
    def versions(self) -> frozenset[str]:
        """A value that changes with any write to the Service or its EndpointSlices."""
        return frozenset([self.version, *(each.version for each in self.slices)])

    def endpoints(self, port: ServicePort, family: str) -> list[tuple[Endpoint, int]]:
        """Return the endpoints behind one port in one IP family, each with its own port."""
        return [
            (endpoint, number)
            for each in self.slices
            if each.family == family and (number := each.ports.get((port.name, port.protocol)))
            for endpoint in each.endpoints
        ]

    @property
    def all_endpoints(self) -> list[Endpoint]:
        """The endpoints of all its slices."""
        return [endpoint for each in self.slices for endpoint in each.endpoints]

    @property
    def families(self) -> list[str]:
        """Its IP families, the primary one first."""
        return [family_of(address) for address in self.cluster_ips]


Services = dict[str, Service]


def joined(services: Iterable[Service], slices: Iterable[Slice]) -> Services:
    """Return the Services by name, each with its slices."""
    by_service: dict[str, list[Slice]] = defaultdict(list)
    for each in slices:
        by_service[each.service].append(each)
    return {service.name: replace(service, slices=tuple(by_service[service.name])) for service in services}


def count_endpoints(services: Services) -> int:
    """Return how many endpoints the Services have, ready or not."""
    return sum(len(each.endpoints) for service in services.values() for each in service.slices)


def parse_service(item: Json) -> Service:
    """Parse a Service object."""
    metadata = item["metadata"]
    spec = item["spec"]
    labels = metadata.get("labels", {})
    cluster_ips = [each for each in spec.get("clusterIPs") or [spec.get("clusterIP")] if each not in (None, "", "None")]
    is_served = _NOT_FOR_KUBE_PROXY.isdisjoint(labels) and spec.get("type") != "ExternalName"
    ingress = [each for each in dig(item, "status", "loadBalancer", "ingress", default=[]) if each.get("ip")]
    has_node_ports = spec.get("type") in ("NodePort", "LoadBalancer")
    ports = (
        ServicePort(each.get("name", ""), each.get("protocol", "TCP").lower(), each["port"], each.get("nodePort", 0))
        for each in spec.get("ports", [])
    )
    return Service(
        name=f"{metadata['namespace']}/{metadata['name']}",
        cluster_ips=tuple(map(_canonical, cluster_ips)) if is_served else (),
        ports=tuple(ports),
        external_ips=tuple(map(_canonical, spec.get("externalIPs", []))),
        load_balancer_ips=tuple(_canonical(each["ip"]) for each in ingress),
        proxied_ips=tuple(_canonical(each["ip"]) for each in ingress if each.get("ipMode") == "Proxy"),
        source_ranges=tuple(each.strip() for each in spec.get("loadBalancerSourceRanges", [])),
        health_port=spec.get("healthCheckNodePort", 0) if has_node_ports else 0,
        is_internal_local=spec.get("internalTrafficPolicy") == "Local",
        is_external_local=spec.get("externalTrafficPolicy") == "Local",
        old_hints_mode=dig(metadata, "annotations", _OLD_HINTS_ANNOTATION),
        hints_mode=dig(metadata, "annotations", _HINTS_ANNOTATION),
        is_dns=metadata["namespace"] == "kube-system" and labels.get("k8s-app") == "kube-dns",
        is_probe=PROBE_LABEL in labels,
        version=metadata.get("resourceVersion", ""),
    )


def parse_slice(item: Json) -> Slice | None:
    """Parse an EndpointSlice object, or return None if kube-proxy ignores it."""
    metadata = item["metadata"]
    labels = metadata.get("labels", {})
    if SERVICE_NAME_LABEL not in labels or item["addressType"] == "FQDN" or not _NOT_FOR_KUBE_PROXY.isdisjoint(labels):
        return None
    ports = {
        (each.get("name", ""), each.get("protocol", "TCP").lower()): each["port"]
        for each in item.get("ports") or []
        if each.get("port")
    }
    endpoints = tuple(_parse_endpoint(each) for each in item.get("endpoints") or [] if each.get("addresses"))
    service = f"{metadata['namespace']}/{labels[SERVICE_NAME_LABEL]}"
    return Slice(service, item["addressType"], ports, endpoints, metadata.get("resourceVersion", ""))


def _parse_endpoint(item: Json) -> Endpoint:
    conditions = item.get("conditions") or {}
    hints = item.get("hints") or {}
    target = item.get("targetRef") or {}
    return Endpoint(
        host=_canonical(item["addresses"][0]),
        is_ready=conditions.get("ready") is not False,
        is_draining=conditions.get("serving") is not False and conditions.get("terminating") is True,
        node=sys.intern(item.get("nodeName", "")),
        pod=target.get("name", "") if target.get("kind") == "Pod" else "",
        for_zones=_names(hints.get("forZones")),
        for_nodes=_names(hints.get("forNodes")),
    )


def _names(items: Any) -> tuple[str, ...]:
    return tuple(sys.intern(each["name"]) for each in items or ())


def _canonical(address: str) -> str:
    """Return an address as the kernel's tools print it. Older API servers accept leading zeros."""
    if ":" in address:
        return str(ip_address(address))
    return ".".join(part.lstrip("0") or "0" for part in address.split(".")) if "0" in address else address
