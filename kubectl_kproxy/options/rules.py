"""Checks of a single value. Each raises ValueError with what was expected."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kubectl_kproxy.model import Version
from kubectl_kproxy.options import addresses
from kubectl_kproxy.syntax.duration import nanoseconds

Check = Callable[[Any, Version], None]

SCHEDULERS = ("rr", "wrr", "lc", "wlc", "lblc", "lblcr", "sh", "dh", "sed", "nq")
NODE_PORT_KEYWORDS = ("primary", "localhost", "all")
NEWER_SCHEDULERS = ("mh", "fo", "ovf", "twos")


@dataclass(frozen=True)
class Rule:
    """A check of a value, with the words in which `explain` says what it accepts."""

    check: Check
    accepts: str = ""

    def __call__(self, value: Any, version: Version) -> None:
        """Run the check."""
        self.check(value, version)


def _rule(accepts: str = "") -> Callable[[Check], Rule]:
    return lambda check: Rule(check, accepts)


class NoChoice(ValueError):
    """The value is none of the option's keywords, to which a later version may add."""


@_rule()
def anything(value: Any, version: Version) -> None:
    """Accept every value."""


def between(low: int, high: int | None = None) -> Rule:
    """Return a rule that rejects a number outside a range."""
    accepts = f"{low} or more" if high is None else f"{low} to {high}"

    def check(value: float, version: Version) -> None:
        if value < low or (high is not None and value > high):
            raise ValueError(f"expected {accepts}")

    return Rule(check, accepts)


def one_of(*choices: str) -> Rule:
    """Return a rule that rejects any other keyword. An empty value means the default."""

    def check(value: str, version: Version) -> None:
        if value and value not in choices:
            raise NoChoice(f"expected one of {', '.join(choices)}")

    return Rule(check)


@_rule(accepts="0s or more")
def not_negative(value: str, version: Version) -> None:
    """Reject a negative duration."""
    if nanoseconds(value) < 0:
        raise ValueError("expected 0s or more")


@_rule(accepts="more than 0s")
def positive(value: str | int, version: Version) -> None:
    """Reject a duration of zero or less."""
    if (value if isinstance(value, int) else nanoseconds(value)) <= 0:
        raise ValueError("expected more than 0s")


@_rule(accepts="an IP address")
def address(value: str, version: Version) -> None:
    """Reject what is not an IP address."""
    addresses.address(value)


def endpoint(default_port: int) -> Rule:
    """Return a rule that rejects what is not an IP address with an optional port."""

    def check(value: str, version: Version) -> None:
        if value:
            addresses.endpoint(value, default_port)

    return Rule(check, f"IP:PORT, [IPv6]:PORT, or a bare IP for port {default_port}; no host name")


@_rule()
def bracketed(value: str, version: Version) -> None:
    """Reject an IPv6 address that seems to end in a port, but has no brackets."""
    if not value.startswith("[") and (match := re.fullmatch(r"(.*::[0-9a-f]*):([0-9]{4})", value)):
        raise ValueError(f"this would be read as one IPv6 address; to give a port, write [{match[1]}]:{match[2]}")


@_rule(accepts="CIDRs, separated by commas")
def cidrs(value: list[str], version: Version) -> None:
    """Reject a list with an item that is not a CIDR."""
    for item in value:
        addresses.network(item)


@_rule(accepts="one CIDR, or an IPv4 and an IPv6 one")
def cluster_cidr(value: str, version: Version) -> None:
    """Reject anything but at most one CIDR for each IP family."""
    families = [addresses.network(item).version for item in value.split(",")] if value else []
    if len(families) != len(set(families)):
        raise ValueError("expected one CIDR, or one IPv4 and one IPv6 CIDR")


@_rule(accepts="CIDRs, or primary alone from 1.31; from 1.37 any of CIDRs, primary, localhost and all")
def nodeport_addresses(value: list[str], version: Version) -> None:
    """Reject the items and combinations that this version does not take."""
    if version.minor >= 37 or not version.readable:
        words = [item for item in value if item.isalpha()]
        cidrs([item for item in value if item not in words], version)
        if repeated := [word for word in words if words.count(word) > 1]:
            raise ValueError(f"{repeated[0]} is given twice")
        if unknown := [word for word in words if word not in NODE_PORT_KEYWORDS]:
            raise NoChoice(f'"{unknown[0]}" is not a CIDR, nor one of {", ".join(NODE_PORT_KEYWORDS)}')
    elif newer := [item for item in value if item in NODE_PORT_KEYWORDS[1:]]:
        raise ValueError(f"{newer[0]} needs kube-proxy 1.37 or later")
    elif "primary" not in value:
        cidrs(value, version)
    elif version.minor < 31:
        raise ValueError("primary needs kube-proxy 1.31 or later")
    elif len(value) > 1:
        raise ValueError("primary cannot be combined with CIDRs")


@_rule(accepts="nftables from 1.29")
def mode(value: str, version: Version) -> None:
    """Reject a proxy mode that this version does not have."""
    modes = ["iptables", "ipvs"]
    if version.minor >= 29:
        modes.append("nftables")
    if version.minor <= 25:
        modes.append("userspace")
    if value == "nftables" and value not in modes:
        raise ValueError("nftables needs kube-proxy 1.29 or later")
    one_of(*modes)(value, version)


@_rule(accepts="BridgeInterface and InterfaceNamePrefix from 1.24")
def detect_local_mode(value: str, version: Version) -> None:
    """Reject a detection mode that this version does not have."""
    newer = ("BridgeInterface", "InterfaceNamePrefix") if version.minor >= 24 else ()
    one_of("ClusterCIDR", "NodeCIDR", *newer)(value, version)


@_rule()
def scheduler(value: str, version: Version) -> None:
    """Reject an unknown IPVS scheduler in the versions that check it."""
    if version.minor <= 25:
        one_of(*SCHEDULERS)(value, version)


@_rule(accepts="the minor version before kube-proxy's own")
def previous_minor(value: str, version: Version) -> None:
    """Reject any version but the previous minor one."""
    if value and version.readable and value != f"1.{version.minor - 1}":
        raise ValueError(f"expected 1.{version.minor - 1}, the version before this one")


@_rule(accepts="LOW-HIGH")
def port_range(value: str, version: Version) -> None:
    """Reject what is not a range of ports."""
    match = re.fullmatch(r"([0-9]+)(?:([-+])([0-9]+))?", value)
    last = match and (int(match[3] or match[1]) + (int(match[1]) if match[2] == "+" else 0))
    if value and not (match and last is not None and int(match[1]) <= last <= 65535):
        raise ValueError("expected a port range, such as 40000-50000")


@_rule(accepts="file.go:LINE")
def source_line(value: str, version: Version) -> None:
    """Reject what is not a place in a source file."""
    if value and not re.fullmatch(r"[^:]*\.[^:]*:[1-9][0-9]*", value):
        raise ValueError("expected file.go:line")


@_rule(accepts="INFO, WARNING, ERROR, FATAL or 0 to 3")
def severity(value: str, version: Version) -> None:
    """Reject what is not a klog severity."""
    if not re.fullmatch(r"INFO|WARNING|ERROR|FATAL|[0-3]", value.upper()):
        raise ValueError("expected INFO, WARNING, ERROR, FATAL or 0 to 3")
