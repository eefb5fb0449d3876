"""Addresses as kube-proxy parses them."""

import ipaddress
import re
from collections.abc import Sequence

from kubectl_kproxy.syntax.no_proxy import Address, Network, as_address

# Read from the source of 1.37, and not run.
_KEYWORDS = {"localhost": ("127.0.0.0/8", "::1/128"), "all": ("0.0.0.0/0", "::/0")}


def address(text: str) -> Address:
    """Parse an IP address, or raise ValueError."""
    found = as_address(text)
    if found is None:
        raise ValueError("expected an IP address")
    return found


def endpoint(text: str, default_port: int) -> tuple[Address, int]:
    """Parse an IP address with a port, or raise ValueError. A bare address gets the default port."""
    match = re.fullmatch(r"\[(.*)\]:([0-9]+)|([^:]*):([0-9]+)", text)
    host = as_address((match[1] or match[3] or "") if match else text)
    port = int(match[2] or match[4]) if match else default_port
    if host is None:
        raise ValueError(f"expected an IP address and a port, such as 0.0.0.0:{default_port} or [::]:{default_port}")
    if not 0 < port < 65536:
        raise ValueError("expected a port from 1 to 65535")
    return host, port


def network(text: str) -> Network:
    """Parse a CIDR, or raise ValueError."""
    host, _, length = text.partition("/")
    found = as_address(host)
    if found is None or not re.fullmatch("[0-9]{1,3}", length) or int(length) > found.max_prefixlen:
        example = f"{found}/{found.max_prefixlen}" if found else "192.0.2.0/24"
        raise ValueError(f'"{text}" is not a CIDR, such as {example}')
    return ipaddress.ip_network(text, strict=False)


def node_port_ranges(items: Sequence[str]) -> list[Network]:
    """Return the CIDRs of nodeport-addresses, except `primary`. An empty list means every address."""
    return [network(cidr) for item in items or ["all"] if item != "primary" for cidr in _KEYWORDS.get(item, [item])]
