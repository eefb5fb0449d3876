"""Parses /proc/net/ip_vs, which is in hexadecimal."""

import re
from dataclasses import dataclass
from ipaddress import ip_address

from kubectl_kproxy.model import host_and_port
from kubectl_kproxy.syntax.no_proxy import Address

_SOCKET = r"(?:(\w{8})|\[(\S+)\]):(\w{4})"
_SERVER = re.compile(rf"(TCP|UDP|SCTP) +{_SOCKET} ")
_MARKED_SERVER = re.compile(r"FWM +([0-9A-F]+) ")
_BACKEND = re.compile(rf" +-> {_SOCKET} +\w+ +(\d+) ")


@dataclass(frozen=True)
class VirtualServer:
    """An IPVS virtual server."""

    protocol: str
    address: Address | None  # None for one that is chosen by a firewall mark, which `port` then is
    port: int

    def __str__(self) -> str:
        if self.address is None:
            return f"firewall mark {self.port}"
        return f"{self.protocol} {host_and_port(str(self.address), self.port)}"


def parse(text: str) -> dict[VirtualServer, set[tuple[str, int]]]:
    """Return each virtual server with its backends. One of weight 0 is draining, and gets no new connection."""
    servers: dict[VirtualServer, set[tuple[str, int]]] = {}
    backends: set[tuple[str, int]] = set()
    for line in text.split("\n"):
        if found := _BACKEND.match(line):
            if int(found[4]):
                backends.add((str(_read_address(found[1], found[2])), int(found[3], 16)))
        elif found := _SERVER.match(line):
            server = VirtualServer(found[1].lower(), _read_address(found[2], found[3]), int(found[4], 16))
            backends = servers.setdefault(server, set())
        elif found := _MARKED_SERVER.match(line):
            backends = servers.setdefault(VirtualServer("fwm", None, int(found[1], 16)), set())
    return servers


def _read_address(four: str | None, six: str | None) -> Address:
    return ip_address(six or bytes.fromhex(four or ""))
