"""Reading Services together with their EndpointSlices."""

from functools import partial

from kubectl_kproxy.cluster import discovery, services
from kubectl_kproxy.cluster.services import Services, Slice
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import dig

NO_PERMISSION = "no permission to list services and endpointslices in all namespaces"
_SAMPLE = 500


def list_services(api: Api, namespace: str | None = None) -> Services | None:
    """Return the Services of one namespace or of all, or None if we may not list them or their slices."""

    def read() -> Services:
        slices = api.runtime.start(partial(api.listing, paths.build("endpointslices", namespace), services.parse_slice))
        found = api.listing(paths.build("services", namespace), services.parse_service)
        return services.joined(found.items.values(), slices().items.values())

    return discovery.if_allowed(read)


def list_slices(api: Api, service: str) -> list[Slice] | None:
    """Return the slices of the Service NAMESPACE/NAME, or None if we may not list them."""
    namespace, _, name = service.partition("/")
    path = paths.build("endpointslices", namespace)
    selector = f"{services.SERVICE_NAME_LABEL}={name}"
    found = discovery.if_allowed(lambda: api.listing(path, services.parse_slice, labelSelector=selector))
    return None if found is None else list(found.items.values())


def sample_slices(api: Api) -> list[Slice]:
    """Return the first page of the cluster's slices, or none if we may not list them."""
    page = discovery.if_allowed(partial(api.get, paths.build("endpointslices"), limit=_SAMPLE))
    return list(filter(None, map(services.parse_slice, dig(page, "items", default=[]))))


def external_addresses(api: Api) -> dict[str, list[str]]:
    """Return the external and load balancer addresses that kube-proxy serves, by Service."""
    found = discovery.if_allowed(partial(api.listing, paths.build("services"), services.parse_service))
    return {
        each.name: [*each.external_ips, *(ip for ip in each.load_balancer_ips if ip not in each.proxied_ips)]
        for each in (found.items.values() if found else ())
        if each.cluster_ips
    }


def api_server_addresses(api: Api) -> list[str]:
    """Return the endpoints of the `kubernetes` Service, or none if we may not list them."""
    slices = list_slices(api, "default/kubernetes") or ()
    return [endpoint.host for each in slices for endpoint in each.endpoints]
