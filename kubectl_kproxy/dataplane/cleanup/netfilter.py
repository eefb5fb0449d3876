"""What the kernel's tools print about its rules, sets and virtual servers."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from kubectl_kproxy.syntax.no_proxy import Address

# A table and a name.
Chain = tuple[str, str]


@dataclass(frozen=True)
class Jump:
    """An iptables rule that leads from one chain into another."""

    source: Chain
    target: Chain
    # The rule as iptables-save wrote it, after `-A`.
    text: str


@dataclass(frozen=True)
class Tables:
    """The chains that programs have made, and every rule that leads into one."""

    chains: frozenset[Chain] = frozenset()
    jumps: tuple[Jump, ...] = ()


@dataclass(frozen=True)
class VirtualServer:
    """An IPVS virtual server."""

    protocol: str
    address: Address | None  # None for one that is chosen by a firewall mark, which `port` then is
    port: int

    def __str__(self) -> str:
        if self.address is None:
            return f"firewall mark {self.port}"
        return f"{self.protocol} {f'[{self.address}]' if self.address.version == 6 else self.address}:{self.port}"


def tables(dumps: Sequence[str]) -> Tables:
    """Parse the outputs of `iptables-save -t`. Raises ValueError for one that is cut, as a rotated log is."""
    chains = set()
    jumps = []
    for dump in dumps:
        if is_incompatible(dump):
            continue
        if not (start := re.search(r"(?m)^\*(\w+)$", dump)):
            raise ValueError("its beginning is missing")
        if not re.search(r"(?m)^COMMIT$", dump):
            raise ValueError("its end is missing")
        table = start[1]
        chains |= {(table, name) for name in re.findall(r"(?m)^:(\S+) - ", dump)}
        for text, source, target in re.findall(r"(?m)^-A ((\S+)(?: .*)? -[jg] (\S+))$", dump):
            if (table, target) in chains:
                jumps.append(Jump((table, source), (table, target), text))
    return Tables(frozenset(chains), tuple(jumps))


def is_incompatible(dump: str) -> bool:
    """Return whether iptables-nft has declined to print a table, because it has rules that only nft understands."""
    return bool(re.search(r"(?m)^# Table `\w+' is incompatible", dump))


def ipsets(listing: str) -> dict[str, list[str]]:
    """Return the members of each set, from `ipset list -output xml`. Raises ValueError if that is cut."""
    if not re.search(r"(?s)<ipsets>.*</ipsets>", listing):
        raise ValueError("its beginning or its end is missing")
    found = re.findall(r'(?s)<ipset name="([^"]*)">(.*?)</ipset>', listing)
    return {name: re.findall(r"<elem>([^<]*)</elem>", body) for name, body in found}


def nft_tables(listing: str) -> list[str]:
    """Return each table's family and name, from `nft --json list tables`. Raises ValueError if that is cut."""
    entries = json.loads(listing)["nftables"]
    return ["{family} {name}".format_map(entry["table"]) for entry in entries if "table" in entry]


def virtual_servers(text: str) -> list[VirtualServer]:
    """Parse /proc/net/ip_vs, which is in hexadecimal."""
    found = [VirtualServer("fwm", None, int(mark, 16)) for mark in re.findall(r"(?m)^FWM +([0-9A-F]+) ", text)]
    for protocol, four, six, port in re.findall(r"(?m)^(TCP|UDP|SCTP) +(?:(\w{8})|\[(\S+)\]):(\w{4}) ", text):
        found.append(VirtualServer(protocol.lower(), ip_address(six or bytes.fromhex(four)), int(port, 16)))
    return found
