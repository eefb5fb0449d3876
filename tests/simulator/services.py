"""The Services of the simulated cluster, and the rules that each proxy mode has for them, as its tool prints them."""

import base64
import json
from functools import cache
from ipaddress import ip_address
from typing import NamedTuple

WEB_NODE_PORT = 30080


class Service(NamedTuple):
    namespace: str
    name: str
    address: str
    protocol: str
    port: int
    backends: tuple
    node_port: int = 0

    @property
    def objects(self):
        """By resource, the Service and its EndpointSlice."""
        metadata = {"name": self.name, "namespace": self.namespace}
        port = {"port": self.port, "protocol": self.protocol.upper()}
        spec = {"clusterIP": self.address, "ports": [port]}
        if self.node_port:
            spec |= {"type": "NodePort", "ports": [port | {"nodePort": self.node_port}]}
        return {
            "services": {"metadata": metadata | {"labels": {"k8s-app": self.name}}, "spec": spec},
            "endpointslices": {
                "metadata": metadata | {"labels": {"kubernetes.io/service-name": self.name}},
                "addressType": "IPv4",
                "ports": [port],
                "endpoints": [{"addresses": [backend]} for backend in self.backends],
            },
        }


EMPTY = (Service("default", "kubernetes", "10.96.0.1", "tcp", 443, ("192.0.2.100", "192.0.2.101")),)
IN_USE = (
    *EMPTY,
    Service("kube-system", "kube-dns", "10.96.0.10", "udp", 53, ("10.244.0.53",)),
    Service("shop", "web", "10.96.10.1", "tcp", 80, ("10.244.0.2", "10.244.1.2"), WEB_NODE_PORT),
)


def less_one_backend(services):
    """Connections to the Service still work, so only its rules show the fault."""
    first, *others = services
    return first._replace(backends=first.backends[:1]), *others


def _frontends(services, node_address):
    """Each as its address, its port and its Service."""
    for service in services:
        yield service.address, service.port, service
        if service.node_port:
            yield node_address, service.node_port, service


@cache
def as_iptables(services, node_address):
    chains = [":PREROUTING ACCEPT", ":OUTPUT ACCEPT", ":POSTROUTING ACCEPT", ":KUBE-SERVICES -", ":KUBE-POSTROUTING -"]
    rules = ["-A PREROUTING -j KUBE-SERVICES", "-A OUTPUT -j KUBE-SERVICES", "-A POSTROUTING -j KUBE-POSTROUTING"]
    rules.append("-A KUBE-POSTROUTING -j MASQUERADE")
    for number, (address, port, service) in enumerate(_frontends(services, node_address)):
        chain = f"KUBE-SVC-{base64.b32encode(number.to_bytes(10)).decode()}"
        chains.append(f":{chain} -")
        rules.append(f"-A KUBE-SERVICES -d {address}/32 -p {service.protocol} --dport {port} -j {chain}")
        for backend in service.backends:
            chance = "" if backend == service.backends[-1] else " -m statistic --mode random --probability 0.5"
            rules.append(f"-A {chain}{chance} -j DNAT --to-destination {backend}:{service.port}")
    return "\n".join(["*nat", *chains, *rules, "COMMIT\n"])


@cache
def as_nftables(services, node_address):
    own = {"table": "kube-proxy", "handle": 1}
    hooks = {"prerouting": -100, "output": -100, "postrouting": 100}
    entries = [{"chain": own | {"name": hook, "hook": hook, "type": "nat", "prio": at}} for hook, at in hooks.items()]
    entries.append({"rule": own | {"chain": "postrouting", "expr": [{"masquerade": None}]}})
    for address, port, service in _frontends(services, node_address):
        conditions = [
            {"match": {"op": "==", "left": {"payload": {"protocol": header, "field": field}}, "right": value}}
            for header, field, value in (("ip", "daddr", address), (service.protocol, "dport", port))
        ]
        choices = [[number, {"concat": [backend, service.port]}] for number, backend in enumerate(service.backends)]
        choice = {"key": {"numgen": {"mod": len(choices)}}, "data": {"set": choices}}
        expressions = [*conditions, {"dnat": {"addr": {"map": choice}}}]
        entries += [{"rule": own | {"chain": hook, "expr": expressions}} for hook in ("prerouting", "output")]
    return json.dumps({"nftables": entries})


@cache
def as_ipvs(services, node_address):
    def socket(address, port):
        return f"{int(ip_address(address)):08X}:{port:04X}"

    lines = ["IP Virtual Server version 1.2.1"]
    for address, port, service in _frontends(services, node_address):
        lines.append(f"{service.protocol.upper()}  {socket(address, port)} rr ")
        lines += [
            f"  -> {socket(backend, service.port)}      Masq    1      0          0" for backend in service.backends
        ]
    return "\n".join(lines)


def as_fib_trie(addresses):
    return "".join(f"|-- {address}\n   /32 host LOCAL\n" for address in addresses)
