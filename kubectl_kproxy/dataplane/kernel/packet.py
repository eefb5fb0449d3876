"""A packet, and the conditions that rules put on it."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address, ip_network
from operator import attrgetter
from typing import Any, NamedTuple

from kubectl_kproxy.syntax.no_proxy import Address, Network


class Packet(NamedTuple):
    """The first packet of a connection, or its reply. None is a value that is not known."""

    source: str
    destination: str
    protocol: str
    port: int
    source_port: int = 49152
    mark: int = 0
    # Conntrack's state and status, such as `new` and `dnat`.
    states: frozenset[str] = frozenset({"new"})
    # The interfaces. An empty name matches none.
    incoming: str | None = ""
    outgoing: str | None = ""
    source_type: str = "unicast"
    destination_type: str = "unicast"
    # What a rule tests when it picks at random, and when its condition is not understood.
    chance: None = None
    unknown: None = None

    @property
    def family(self) -> str:
        """The IP family."""
        return "IPv6" if ":" in self.destination else "IPv4"


class Match:
    """One condition of a rule: a field of the packet, or a tuple of several, is among the allowed values."""

    __slots__ = ("_read", "allowed", "fields", "is_negated")

    def __init__(self, fields: tuple[str, ...], allowed: Container[Any], *, is_negated: bool = False) -> None:
        self.fields = fields
        self.allowed = allowed
        self.is_negated = is_negated
        self._read = _reader(fields)

    def test(self, packet: Packet) -> bool | None:
        """Return whether the packet meets the condition, or None if it may or may not."""
        value = self._read(packet)
        if value is None or (len(self.fields) > 1 and None in value):
            return None
        return (value in self.allowed) != self.is_negated

    def only_value(self, field: str) -> Any:
        """Return the one value of this field that can meet the condition, or None if there are others."""
        if self.is_negated or field not in self.fields:
            return None
        if not isinstance(self.allowed, tuple) or len(self.allowed) != 1:
            return None
        (value,) = self.allowed
        return value if len(self.fields) == 1 else value[self.fields.index(field)]


@lru_cache(maxsize=64)
def _reader(fields: tuple[str, ...]) -> Callable[[Packet], Any]:
    return attrgetter(*fields)


AT_RANDOM = Match(("chance",), ())
NOT_UNDERSTOOD = Match(("unknown",), ())
NEVER = Match(("protocol",), ())


@lru_cache(maxsize=4096)
def parse_address(text: str) -> Address:
    """Parse an IP address. The same few are tested against many rules."""
    return ip_address(text)


@dataclass(frozen=True, slots=True)
class InNetwork:
    """The addresses of a CIDR."""

    network: Network

    def __contains__(self, address: object) -> bool:
        return parse_address(address) in self.network


def addresses_in(cidr: str) -> Container[str]:
    """Return the addresses of a CIDR. A single address stays text, which is quick to compare."""
    address, _, length = cidr.partition("/")
    is_single = length in ("", "128" if ":" in address else "32")
    return (address,) if is_single else _parse_network(cidr)


@lru_cache(maxsize=1024)
def _parse_network(cidr: str) -> InNetwork:
    return InNetwork(ip_network(cidr, strict=False))


@dataclass(frozen=True, slots=True)
class AddressRange:
    """The addresses from one to another."""

    first: Address
    last: Address

    def __contains__(self, address: object) -> bool:
        own = parse_address(address)
        return own.version == self.first.version and int(self.first) <= int(own) <= int(self.last)


@dataclass(frozen=True, slots=True)
class Masked:
    """The numbers whose masked bits are among some values."""

    mask: int
    values: Container[int]

    def __contains__(self, number: object) -> bool:
        return isinstance(number, int) and number & self.mask in self.values


@dataclass(frozen=True, slots=True)
class Prefixed:
    """The names that begin alike."""

    prefix: str

    def __contains__(self, name: object) -> bool:
        return bool(name) and str(name).startswith(self.prefix)


@dataclass(frozen=True, slots=True)
class Overlapping:
    """The sets of conntrack states that have one of these."""

    states: frozenset[str]

    def __contains__(self, states: object) -> bool:
        return isinstance(states, frozenset) and not self.states.isdisjoint(states)


@dataclass(frozen=True, slots=True)
class Each:
    """The tuples whose every item is allowed in its place."""

    parts: tuple[Container[Any], ...]

    def __contains__(self, values: object) -> bool:
        return isinstance(values, tuple) and all(map(lambda part, value: value in part, self.parts, values))


class AnyOf:
    """The union of several sets of values."""

    def __init__(self, parts: Iterable[Container[Any]]) -> None:
        self._single: set[Any] = set()
        self._others = []
        for part in parts:
            if isinstance(part, tuple):
                self._single.update(part)
            else:
                self._others.append(part)

    def __contains__(self, value: object) -> bool:
        return value in self._single or any(value in part for part in self._others)
