"""Parses the output of `nft --json list`. A map becomes one rule for each of its elements."""

import json
import operator
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, get_args

from kubectl_kproxy.dataplane.kernel import packet
from kubectl_kproxy.dataplane.kernel.packet import Match
from kubectl_kproxy.dataplane.kernel.ruleset import Action, Chain, Hook, Rule, Table, is_nft_table_of_kube_proxy
from kubectl_kproxy.model import Json, dig

_FAMILIES = {"ip": ("IPv4",), "ip6": ("IPv6",), "inet": ("IPv4", "IPv6")}
_ALL_BITS = 0xFFFFFFFF
_FIELDS = {
    "saddr": "source",
    "daddr": "destination",
    "sport": "source_port",
    "dport": "port",
    "l4proto": "protocol",
    "protocol": "protocol",
    "nexthdr": "protocol",
    "nfproto": "family",
    "mark": "mark",
    "iif": "incoming",
    "iifname": "incoming",
    "oif": "outgoing",
    "oifname": "outgoing",
}
# What testing a header implies about the packet.
_HEADERS = {
    "ip": Match(("family",), ("IPv4",)),
    "ip6": Match(("family",), ("IPv6",)),
    **{name: Match(("protocol",), (name,)) for name in ("tcp", "udp", "sctp", "icmp", "icmpv6")},
}
_PLAIN_ACTIONS = {
    "accept": Action("accept"),
    "queue": Action("accept"),
    "drop": Action("drop"),
    "reject": Action("drop"),
    "return": Action("return"),
    "redirect": Action("divert"),
    "masquerade": Action("masquerade"),
    "snat": Action("masquerade"),
    "notrack": Action("notrack"),
}
# These neither test the packet nor change its way.
_IGNORED = ("counter", "log", "set", "continue", "flow")
_BIT_OPERATIONS = {"|": operator.or_, "^": operator.xor, "&": operator.and_}

# The conditions under which a statement does something, and what it does.
_Branch = tuple[tuple[Match, ...], Action | None]


class _NotUnderstood(Exception):
    """An expression that the model has no form for."""


def table_names(listing: str) -> list[str]:
    """Return each table's family and name, from `nft --json list tables` or `list chains`."""
    with _malformed_is_value_error():
        entries = json.loads(listing)["nftables"]
        tables = ["{family} {name}".format_map(entry["table"]) for entry in entries if "table" in entry]
        with_chains = ["{family} {table}".format_map(entry["chain"]) for entry in entries if "chain" in entry]
        return list(dict.fromkeys([*tables, *with_chains]))


def carries_ip(name: str) -> bool:
    """Return whether a table, given with its family, sees the IP packets that a node routes."""
    return name.partition(" ")[0] in _FAMILIES


def parse(name: str, listing: str, text: str = "") -> Table:
    """Return the table with this family and name. Its `text`, listed with handles, gives the rules their words."""
    lines = (line.rpartition(" # handle ") for line in text.split("\n"))
    parser = _Parser(name, {int(handle): words.strip() for words, _, handle in lines if words and handle.isdecimal()})
    with _malformed_is_value_error():
        # Each rule is converted as it is decoded. A large table's JSON would take several times the memory.
        if "nftables" not in json.loads(listing, object_hook=parser.take):
            raise ValueError("the output lists no table")
    return parser.table


@contextmanager
def _malformed_is_value_error() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the JSON has an unexpected shape: {error!r}") from None


class _Parser:
    """Builds one table from its entries. nft lists the sets and the chains before the rules."""

    def __init__(self, name: str, texts: dict[int, str]) -> None:
        self.table = Table("nft", name, _FAMILIES[name.partition(" ")[0]], {})
        self._is_kube_proxys = is_nft_table_of_kube_proxy(name)
        self._texts = texts
        self._sets: dict[str, list[Any]] = {}

    def take(self, item: Json) -> Json | None:
        """Add an object to the table if it is a chain, a set, a map or a rule. Return any other as it is."""
        if "table" not in item or "handle" not in item:
            return item
        if "expr" in item:
            self._add_rule(item)
        elif "type" in item and "hook" not in item:
            # Session affinity lists the clients that were seen lately, and ours is a new one.
            is_affinity = self._is_kube_proxys and item["name"].startswith("affinity-")
            self._sets[f"@{item['name']}"] = [] if is_affinity else item.get("elem", [])
        else:
            self.table.chains[item["name"]] = Chain(
                item["name"],
                self._is_kube_proxys,
                hook=item["hook"] if item.get("hook") in get_args(Hook) else None,
                priority=int(item.get("prio", 0)),
                is_nat=item.get("type") == "nat",
                policy="drop" if item.get("policy") == "drop" else "accept",
            )
        return None

    def _add_rule(self, item: Json) -> None:
        text = self._texts.get(item["handle"]) or f"handle {item['handle']}"
        rules = self.table.chains[item["chain"]].rules
        matches: tuple[Match, ...] = ()
        for statement in item["expr"]:
            ((kind, body),) = statement.items()
            try:
                if kind == "match":
                    matches += self._read_match(body)
                elif kind not in _IGNORED:
                    branches = self._read_statement(kind, body)
                    rules += [Rule(matches + more, action, text) for more, action in branches if action]
            except _NotUnderstood:
                matches += (packet.NOT_UNDERSTOOD,)
                if kind in ("vmap", "dnat", "xt"):  # it may accept the packet
                    rules.append(Rule(matches, Action("accept"), text))

    def _read_match(self, body: Json) -> tuple[Match, ...]:
        left = body["left"]
        mask = None
        if isinstance(left, dict) and "&" in left:
            left, mask = left["&"]
        fields, implied = _read_key(left)
        if body["op"] not in ("==", "!=", "in") or (mask is not None and fields != ("mark",)):
            raise _NotUnderstood
        values = [_read_value(fields, element) for element in self._elements(body["right"])]
        allowed = values[0] if len(values) == 1 else packet.AnyOf(values)
        if mask is not None:
            allowed = packet.Masked(int(mask), allowed)
        return (*implied, Match(fields, allowed, is_negated=body["op"] == "!="))

    def _read_statement(self, kind: str, body: Any) -> list[_Branch]:
        if kind == "vmap":
            return [(matches, _read_action(*next(iter(verdict.items())))) for matches, verdict in self._read_map(body)]
        if kind == "dnat" and (choice := dig(body, "addr", "map")):
            pairs = [(matches, dig(value, "concat")) for matches, value in self._read_map(choice)]
            if not all(pair for _, pair in pairs):
                raise _NotUnderstood
            return [(matches, Action("dnat", (pair[0], int(pair[1])))) for matches, pair in pairs]
        return [((), _read_action(kind, body))]

    def _read_map(self, body: Json) -> list[tuple[tuple[Match, ...], Any]]:
        """Return the value of each element, with the conditions under which a packet gets it."""
        elements = self._elements(body["data"])
        if modulus := dig(body["key"], "numgen", "mod"):
            # If every number has an element, the last takes what is left.
            last = modulus - 1 if len(elements) == modulus else None
            return [(() if at == last else (packet.AT_RANDOM,), value) for at, (_, value) in enumerate(elements)]
        fields, implied = _read_key(body["key"])
        return [((*implied, Match(fields, _read_value(fields, key))), value) for key, value in elements]

    def _elements(self, value: Any) -> list[Any]:
        if isinstance(value, str) and value.startswith("@"):
            if value not in self._sets:
                raise _NotUnderstood
            return self._sets[value]
        return _as_list(dig(value, "set", default=value))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_key(key: Any) -> tuple[tuple[str, ...], tuple[Match, ...]]:
    """Return the packet's fields that an expression reads, and the conditions that reading them implies."""
    parts = dig(key, "concat", default=[key])
    headers = (dig(part, "payload", "protocol") for part in parts)
    return tuple(map(_read_field, parts)), tuple(_HEADERS[header] for header in headers if header in _HEADERS)


def _read_field(expression: Any) -> str:
    match expression:
        case {"payload": {"field": name}} | {"meta": {"key": name}} if name in _FIELDS and expression != _ETHERTYPE:
            return _FIELDS[name]
        case {"ct": {"key": "state" | "status"}}:
            return "states"
        case {"fib": {"result": "type", "flags": ["saddr" | "daddr" as side, *_] | ("saddr" | "daddr" as side)}}:
            return f"{_FIELDS[side]}_type"
    raise _NotUnderstood


_ETHERTYPE = {"meta": {"key": "protocol"}}


def _read_value(fields: tuple[str, ...], element: Any) -> Container[Any]:
    """Return the values of these fields that one element of a set stands for."""
    element = dig(element, "elem", "val", default=element)
    if len(fields) == 1:
        return _read_field_value(fields[0], element)
    parts = tuple(map(_read_field_value, fields, element["concat"]))
    if all(isinstance(part, tuple) for part in parts):
        return (tuple(value for part in parts if isinstance(part, tuple) for value in part),)
    return packet.Each(parts)


def _read_field_value(field: str, value: Any) -> Container[Any]:
    match value:
        case {"prefix": {"addr": address, "len": length}}:
            return packet.addresses_in(f"{address}/{length}")
        case {"range": [int(first), int(last)]}:
            return range(first, last + 1)
        case {"range": [str(first), str(last)]}:
            return packet.AddressRange(packet.parse_address(first), packet.parse_address(last))
        case str() | int():
            return _read_literal(field, value)
    raise _NotUnderstood


@lru_cache(maxsize=1024)
def _read_literal(field: str, value: str | int) -> Container[Any]:
    if field == "states":
        return packet.Overlapping(frozenset([str(value)]))
    if field == "family":
        return (str(value).replace("ipv", "IPv"),)
    if isinstance(value, str) and value.endswith("*"):
        return packet.Prefixed(value[:-1])
    return (value,)


def _read_action(kind: str, body: Any) -> Action | None:
    if kind in ("jump", "goto"):
        return Action("jump" if kind == "jump" else "goto", str(body["target"]))
    if kind == "dnat" and isinstance(body.get("addr"), str) and isinstance(body.get("port", 0), int):
        return Action("dnat", (body["addr"], body.get("port")))
    if kind == "mangle":
        if dig(body, "key", "meta", "key") != "mark":
            return None
        flipped = _evaluate_mark(body["value"], 0)
        return Action("mark", (_evaluate_mark(body["value"], _ALL_BITS) ^ flipped, flipped))
    if kind in _PLAIN_ACTIONS or kind in _IGNORED:
        return _PLAIN_ACTIONS.get(kind)
    raise _NotUnderstood


def _evaluate_mark(expression: Any, mark: int) -> int:
    """Return the value of an expression for a packet with this mark."""
    if isinstance(expression, int):
        return expression
    if dig(expression, "meta", "key") == "mark":
        return mark
    for symbol, operation in _BIT_OPERATIONS.items():
        if len(operands := dig(expression, symbol, default=())) == 2:
            return int(operation(*(_evaluate_mark(operand, mark) for operand in operands)))
    raise _NotUnderstood
