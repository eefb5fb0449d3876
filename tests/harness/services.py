"""Services whose EndpointSlices are written by hand, so that they need no pods."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import ip_address

from tests.harness.sandbox import wait_for

NAMESPACE = "default"
SERVICES = f"/api/v1/namespaces/{NAMESPACE}/services"
SLICES = f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices"
_LABEL = "by-hand"


def service(name, ports=({"port": 80},), **spec):
    return {"metadata": {"name": name, "labels": {_LABEL: "yes"}}, "spec": {"ports": list(ports), **spec}}


def endpoint_slice(name, endpoints, ports=({"port": 8080},), family="IPv4", suffix=""):
    labels = {"kubernetes.io/service-name": name, _LABEL: "yes"}
    return {
        "metadata": {"name": name + suffix, "labels": labels},
        "addressType": family,
        "endpoints": [{"addresses": [each]} if isinstance(each, str) else each for each in endpoints],
        "ports": [{"name": ""} | port for port in ports],
    }


def many(count, endpoints=10, first=0):
    """Return this many Services, each with its slice. Nothing answers at their endpoints."""
    objects = []
    for number in range(first, first + count):
        hosts = [str(ip_address("10.244.128.0") + number * endpoints + at) for at in range(endpoints)]
        objects += [service(f"many-{number}"), endpoint_slice(f"many-{number}", hosts)]
    return objects


def create(cluster, objects):
    def create_one(item):
        made = cluster.api("POST", SLICES if "addressType" in item else SERVICES, item)
        if "status" in item:
            cluster.api("PATCH", f"{SERVICES}/{made['metadata']['name']}/status", {"status": item["status"]})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create_one, objects))


@contextmanager
def existing(cluster, *objects):
    try:
        create(cluster, objects)
        yield
    finally:
        for path in (SERVICES, SLICES):
            cluster.api("DELETE", f"{path}?labelSelector={_LABEL}")


def await_rules(cluster, text, seconds=60):
    """Wait until every node's rules, in iptables or nftables mode, have this text."""
    for node in cluster.nodes.values():
        wait_for(
            lambda node=node: text in node.sh("iptables-nft-save; nft list ruleset"), f"a rule with {text}", seconds
        )
