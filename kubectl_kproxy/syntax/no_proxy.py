"""NO_PROXY as Go reads it (golang.org/x/net/http/httpproxy)."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from kubectl_kproxy.errors import Refused

NAMES = ("NO_PROXY", "no_proxy")
# Linux starts no process that has a longer "NAME=value\0" (MAX_ARG_STRLEN).
LONGEST_VARIABLE = 128 * 1024
# The longest name that DNS allows, as a .domain with a port.
_LONGEST_ENTRY = len("*.") + 254 + len(":65535")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def lookup(environment: Mapping[str, str], name: str) -> str:
    """Return a proxy variable as Go does: the first that is not empty, upper case before lower."""
    return environment.get(name.upper()) or environment.get(name.lower()) or ""


def split(text: str) -> list[str]:
    """Return the entries of a list."""
    return [entry.strip() for entry in text.split(",") if entry.strip()]


def proxy_for(url: str, environment: Mapping[str, str]) -> str:
    """Return the proxy that a Go program with this environment uses for a URL, or "" for none."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    port = parts.port or (443 if parts.scheme == "https" else 80)
    address = as_address(host)
    if host == "localhost" or (address and address.is_loopback):
        return ""
    if Matcher(split(lookup(environment, "NO_PROXY"))).covers(host, port):
        return ""
    return lookup(environment, f"{parts.scheme}_PROXY")


class Matcher:
    """A list of entries, indexed so that checking every node of a large cluster stays linear."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._networks: list[Network] = []
        self._hosts: set[tuple[str, str]] = set()
        for entry in entries:
            self.add(entry)

    def add(self, entry: str) -> None:
        """Add an entry to the list."""
        if network := _as_network(entry):
            self._networks.append(network)
        else:
            host, port = _host_and_port(entry.lower())
            self._hosts.add((str(as_address(host) or re.sub(r"^\*\.", ".", host)), port))

    def covers(self, target: str, port: int | None = None) -> bool:
        """Return whether a host, every address of a CIDR, or every name under a .domain bypasses the proxy."""
        target = target.lower()
        if ("*", "") in self._hosts:
            return True
        address = as_address(target)
        if wanted := ipaddress.ip_network(address) if address else _as_network(target):
            if any(wanted[0] in network and wanted[-1] in network for network in self._networks):
                return True
            names = [str(address)]
        else:
            suffixes = [target[at:] for at, letter in enumerate(target[:_LONGEST_ENTRY]) if letter == "."]
            names = [target, *suffixes, *(suffix[1:] for suffix in suffixes)]
        return any((name, only) in self._hosts for name in names for only in ("", str(port)))


def same(entry: str) -> str:
    """Return a form in which two spellings of one entry are equal."""
    return str(_as_network(entry) or as_address(entry) or re.sub(r"^\*\.", ".", entry.lower()))


def check(entry: str) -> None:
    """Refuse an entry that could never match. Go accepts it in silence."""
    if _is_valid(entry):
        return
    better = _respell(entry)
    hint = f"write {better}" if better else "write an IP address, a CIDR, a host[:port] or a .domain"
    raise Refused(f'NO_PROXY entry "{entry}" could never match', hint)


def as_address(text: str) -> Address | None:
    """Parse an IP address without a zone, or return None."""
    with suppress(ValueError):
        return None if "%" in text else ipaddress.ip_address(text)
    return None


def _as_network(text: str) -> Network | None:
    with suppress(ValueError):
        return ipaddress.ip_network(text, strict=False) if re.search(r"/[0-9]+$", text) else None
    return None


def _host_and_port(entry: str) -> tuple[str, str]:
    match = re.fullmatch(r"\[(.+)\]:(.*)", entry) or re.fullmatch(r"([^:]*):([^:]*)", entry)
    return (match[1], match[2]) if match else (entry, "")


def _is_valid(entry: str) -> bool:
    if entry == "*" or _as_network(entry):
        return True
    host, port = _host_and_port(entry)
    if len(entry) > _LONGEST_ENTRY:
        return False
    if port and not (port.isdecimal() and 0 < int(port) < 65536):
        return False
    is_name = re.fullmatch(r"(\*?\.)?[\w-]+(\.[\w-]+)*\.?", host) and not re.fullmatch(r"[\d.*-]+", host)
    return bool(as_address(host) or is_name)


def _respell(entry: str) -> str:
    if len(parts := re.split(r"[\s;]+", entry)) > 1:
        return ",".join(part for part in parts if part)
    if match := re.fullmatch(r"((?:\d+\.){1,3})(?:\*(?:\.\*)*)?", entry):
        octets = match[1].split(".")[:-1]
        better = f"{'.'.join([*octets, '0', '0', '0'][:4])}/{8 * len(octets)}"
    elif "://" in entry:
        better = entry.partition("://")[2].partition("/")[0].rpartition("@")[2]
    elif "/" in entry:
        better = entry.rpartition(":")[0]
    else:
        better = re.sub(r"^\*", ".", entry.strip("[]"))
    return better if _is_valid(better) else ""
