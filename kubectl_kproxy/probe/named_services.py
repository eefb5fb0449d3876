"""The Services that the operator names, and what is said about their own state."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_kproxy.cluster import service_listing, services
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Finding, Node, counted, listed
from kubectl_kproxy.probe.catalog import MOST_ENDPOINTS, Catalog, Named
from kubectl_kproxy.reasons import FindingReason

# Each takes half a container on every node.
_MOST_ADDRESSES = 20
_NAME = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_WORD = re.compile(rf"({_NAME})/({_NAME})(?::(\d+|{_NAME}))?")


def parse(word: str, where: str) -> tuple[str, str, str | None]:
    """Return the namespace, the name and the port in NAMESPACE/NAME[:PORT], which was given for `where`."""
    if not (match := _WORD.fullmatch(word)):
        message = f'invalid value "{word}" for {where}: expected NAMESPACE/NAME or NAMESPACE/NAME:PORT'
        raise Refused(message, "see: kubectl get services -A")
    return match[1], match[2], match[3]


def resolve(api: Api, wanted: Sequence[tuple[str, str, str | None]]) -> list[Named]:
    """Read each Service with its endpoints. Refuse one that does not exist, or too many addresses."""
    found: dict[str, Named] = {}
    for named in api.runtime.each(lambda each: _read(api, *each), wanted):
        earlier = found.get(named.service.name, named)
        found[named.service.name] = replace(named, ports=tuple(dict.fromkeys([*earlier.ports, *named.ports])))
    count = sum(len(each.tcp_ports) * len(each.service.cluster_ips) for each in found.values())
    if count > _MOST_ADDRESSES:
        hint = "name fewer Services, or one port: NAMESPACE/NAME:PORT"
        raise Refused(f"that is {count} addresses to connect to, and the limit is {_MOST_ADDRESSES}", hint)
    return list(found.values())


def _read(api: Api, namespace: str, name: str, port_name: str | None) -> Named:
    item = api.find(paths.build("services", namespace, name))
    if item is None:
        raise Refused(f"there is no Service {namespace}/{name}", f"see: kubectl -n {namespace} get services")
    service = services.parse_service(item)
    if not service.cluster_ips:
        message = (
            f"kube-proxy does not handle the Service {service.name}: the Service has no cluster IP, or "
            "uses another proxy"
        )
        raise Refused(message, f"see: kubectl -n {namespace} describe service {name}")
    ports = tuple(port for port in service.ports if port_name in (None, str(port.port), port.name))
    if not ports:
        numbers = list(dict.fromkeys(str(port.port) for port in service.ports))
        raise Refused(f"the Service {service.name} has no port {port_name}", f"its ports: {listed(numbers)}")
    slices = service_listing.list_slices(api, service.name)
    return Named(replace(service, slices=tuple(slices or ())), ports, has_known_endpoints=slices is not None)


def review(catalog: Catalog, nodes: Sequence[Node]) -> Iterator[Finding]:
    """Yield a finding for each named Service that has nothing to connect to, and say what is left out."""
    for named in catalog.named:
        yield from _review_endpoints(named, nodes)
        service = named.service
        unsent = [port for port in named.ports if port.protocol != "tcp" and not (service.is_dns and port.port == 53)]
        if unsent:
            ports = listed([f"{port.port}/{port.protocol.upper()}" for port in unsent])
            message = f"no UDP traffic is sent to {service.name} on {ports}; only the rules are checked"
            yield Finding("note", message, reason=FindingReason.PATH_NOT_COVERED)
    if len(catalog.endpoints) > MOST_ENDPOINTS:
        message = f"only {MOST_ENDPOINTS} of {len(catalog.endpoints)} ready endpoints are tested"
        yield Finding("note", message, reason=FindingReason.PATH_NOT_COVERED)


def _review_endpoints(named: Named, nodes: Sequence[Node]) -> Iterator[Finding]:
    name = named.service.name
    namespace, _, short_name = name.partition("/")
    if not named.has_known_endpoints:
        message = f"the endpoints of {name} are not tested: no permission to list endpointslices in {namespace}"
        yield Finding("note", message, reason=FindingReason.PATH_NOT_COVERED)
    elif named.is_down:
        count = len(named.service.all_endpoints)
        message = f"{name} has {counted(count, 'endpoint')}, and none is ready" if count else f"{name} has no endpoints"
        hint = f"check: kubectl -n {namespace} describe service {short_name}"
        yield Finding("problem", message, hint, FindingReason.NO_ENDPOINTS)
    elif absent := [node.name for node in nodes if named.is_absent_on(node)]:
        message = (
            f"{name} has internalTrafficPolicy: Local and no endpoint on {listed(absent)}, so it does not "
            "work from those nodes"
        )
        yield Finding("note", message, reason=FindingReason.NO_ENDPOINTS)
