"""On which of a node's addresses NodePorts answer."""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address

from kubectl_kproxy.model import Node, first_by_family
from kubectl_kproxy.options import gates
from kubectl_kproxy.options.addresses import node_port_ranges
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.table import BY_FLAG

ADDRESSES = BY_FLAG["nodeport-addresses"]


def served(items: Sequence[str], node: Node) -> list[str]:
    """Return the Node's addresses that `items` select. Raise ValueError for an invalid item."""
    ranges = node_port_ranges(items)
    primary = first_by_family(node.addresses).values() if "primary" in items else ()
    return [each for each in node.all_addresses if each in primary or any(ip_address(each) in cidr for cidr in ranges)]


def names_localhost(items: Sequence[str]) -> bool:
    """Return whether any item is a loopback range."""
    return any(cidr.is_loopback for cidr in node_port_ranges(items))


def on_localhost(config: Configuration) -> bool:
    """Return whether NodePorts answer on 127.0.0.1."""
    with suppress(ValueError, TypeError):
        items = config.value(ADDRESSES)
        if config.mode == "nftables":
            return gates.LOCALHOST_NODE_PORTS.is_on(config) and names_localhost(items)
        is_allowed = config.mode == "iptables" and config.value(BY_FLAG["iptables-localhost-nodeports"])
        return bool(is_allowed) and any(ip_address("127.0.0.1") in cidr for cidr in node_port_ranges(items))
    return False
