"""A node's own addresses and its routes, from /proc/net."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import NamedTuple

from kubectl_kproxy.dataplane.kernel.packet import parse_address
from kubectl_kproxy.syntax.no_proxy import Address, Network

_LOCAL_ADDRESS = re.compile(r"\|-- (\S{1,15})\n(?: +/\d+ .*\n){0,32}? +/32 host LOCAL")
_ROUTE = re.compile(r"(?m)^(\S+)\t([0-9A-F]{8})\t([0-9A-F]{8})\t\w+\t\d+\t\d+\t\d+\t([0-9A-F]{8})\t")
_ROUTE6 = re.compile(r"(?m)^(\w{32}) (\w\w) \w{32} \w\w (\w{32}) (?:\w{8} ){4} *(\S+)$")


class Route(NamedTuple):
    """One route of the main table."""

    network: Network
    interface: str
    has_gateway: bool


@dataclass(frozen=True)
class Routing:
    """What decides where a packet goes, besides the rules."""

    local_addresses: frozenset[str] = frozenset()
    routes: Sequence[Route] = ()
    # By IP family: the sysctl that keeps the node from forwarding packets, if one does.
    not_forwarding: Mapping[str, str] = field(default_factory=dict)
    _found: dict[str, Route | None] = field(default_factory=dict)

    def route_to(self, address: str) -> Route | None:
        """Return the most specific route to an address, or None if none is known."""
        if address not in self._found:
            parsed = parse_address(address)
            matching = (route for route in self.routes if parsed in route.network)
            self._found[address] = max(matching, key=lambda route: route.network.prefixlen, default=None)
        return self._found[address]

    def interface_to(self, address: str) -> str | None:
        """Return the interface that leads to an address, or None if that is not known.

        A pod's own interface counts as not known. The rules for it are NetworkPolicies, which are not the node's fault.
        """
        route = self.route_to(address)
        is_a_pods_own = route and route.network.num_addresses == 1 and not route.has_gateway
        return route.interface if route and not is_a_pods_own else None

    def type_of(self, address: str) -> str:
        """Return the kind of an address, as `fib` and `addrtype` name it."""
        return "local" if address in self.local_addresses else "unicast"


def local_addresses(fib_trie: str, if_inet6: str) -> list[str]:
    """Return the node's addresses, from /proc/net/fib_trie and /proc/net/if_inet6."""
    four = (IPv4Address(text) for text in _LOCAL_ADDRESS.findall(fib_trie))
    six = (IPv6Address(int(digits, 16)) for digits in re.findall(r"(?m)^([0-9a-f]{32}) ", if_inet6))
    found: list[Address] = [*four, *six]
    return list(dict.fromkeys(str(address) for address in found if not address.is_link_local))


def routes(route: str, ipv6_route: str) -> Iterator[Route]:
    """Yield the routes of /proc/net/route, which is little-endian, and of /proc/net/ipv6_route."""
    for interface, destination, gateway, mask in _ROUTE.findall(route):
        network = ip_network((bytes.fromhex(destination)[::-1], int(mask, 16).bit_count()), strict=False)
        yield Route(network, interface, has_gateway=int(gateway, 16) != 0)
    for destination, length, gateway, interface in _ROUTE6.findall(ipv6_route):
        if interface != "lo":
            network = ip_network((bytes.fromhex(destination), int(length, 16)), strict=False)
            yield Route(network, interface, has_gateway=int(gateway, 16) != 0)
