"""Parses the output of `iptables-save`."""

import re
from collections.abc import Callable, Container
from functools import lru_cache
from typing import Any, cast

from kubectl_kproxy.dataplane.kernel import packet
from kubectl_kproxy.dataplane.kernel.packet import Match
from kubectl_kproxy.dataplane.kernel.ruleset import (
    NAT_PRIORITY,
    Action,
    Chain,
    Hook,
    Rule,
    Table,
    Tool,
    modes_with_chain,
)

_PRIORITIES = {"raw": -300, "mangle": -150, "nat": NAT_PRIORITY, "filter": 0, "security": 150}
_LONGEST_RULE = 4096
_ALL_BITS = 0xFFFFFFFF
_QUOTED = re.compile(r'"(?:\\.|[^"\\])*+"')
# An option with its values. A "!" before it negates it.
_OPTION = re.compile(r" (! )?(-\S+)((?: +[^-! ]\S*)*)")
_TARGET = re.compile(r" -([jg]) (\S+)(.*)")
# These say nothing about whether a packet matches.
_IGNORED = ("--comment", "--nfacct-name", "--mode", "--name", "--mask", "--rsource", "--set", "--seconds", "--reap")
_PLAIN_MODULES = ("comment", "tcp", "udp", "sctp", "multiport", "conntrack", "state", "mark", "addrtype", "nfacct")
_PLAIN_TARGETS = {
    "ACCEPT": Action("accept"),
    "NFQUEUE": Action("accept"),
    "DROP": Action("drop"),
    "REJECT": Action("drop"),
    "RETURN": Action("return"),
    "REDIRECT": Action("divert"),
    "MASQUERADE": Action("masquerade"),
    "SNAT": Action("masquerade"),
    "NOTRACK": Action("notrack"),
}


def parse(text: str, tool: Tool, family: str) -> list[Table]:
    """Return the tables in a dump."""
    tables: list[Table] = []
    table = None
    for line in text.split("\n"):
        if not line or line.startswith("#"):
            continue
        if table is None and line.startswith("*"):
            table = Table(tool, line[1:], (family,), {})
        elif table is None:
            raise ValueError("a line is outside any table")
        elif line == "COMMIT":
            tables.append(table)
            table = None
        elif line.startswith(":"):
            _add_chain(table, line)
        else:
            _add_rule(table, line)
    if table:
        raise ValueError("the end of the output is missing")
    return tables


def unprintable_tables(text: str) -> list[str]:
    """Return the tables that iptables-nft has declined to print, because they have rules that only nft understands."""
    return re.findall(r"(?m)^# Table `(\w+)' is incompatible", text)


def _add_chain(table: Table, line: str) -> None:
    name, policy, *_ = line[1:].split()
    chain = table.chains[name] = Chain(name, is_kube_proxys=bool(modes_with_chain(table.name, name)))
    if policy != "-":
        chain.hook = cast(Hook, name.lower())
        chain.priority = _PRIORITIES.get(table.name, 0)
        chain.is_nat = table.name == "nat"
        chain.policy = "drop" if policy == "DROP" else "accept"
        if chain.is_nat and name in ("INPUT", "POSTROUTING"):
            chain.priority = -NAT_PRIORITY


def _add_rule(table: Table, line: str) -> None:
    verb, name, *_ = line.split(" ", 2)
    if len(line) > _LONGEST_RULE:
        raise ValueError("a rule is longer than any that iptables prints")
    if verb != "-A" or name not in table.chains:
        raise ValueError("a line is not a rule of a declared chain")
    rest = _QUOTED.sub("text", line[len(name) + 3 :])
    target = _TARGET.search(rest)
    if target and (action := _read_action(table, *target.groups())):
        matches = (_read_match(*option) for option in _OPTION.findall(rest, 0, target.start()))
        table.chains[name].rules.append(Rule(tuple(filter(None, matches)), action, line))


def _read_action(table: Table, flag: str, target: str, options: str) -> Action | None:
    """Return what a target does, or None if it does nothing to the packet's way, as LOG does."""
    if target in table.chains:
        return Action("jump" if flag == "j" else "goto", target)
    if target == "DNAT":
        found = re.search(r"--to-destination (?:\[([^\]]+)\]|([\d.]+))(?::(\d+))?(?: |$)", options)
        return Action("dnat", (found[1] or found[2], found[3] and int(found[3]))) if found else Action("divert")
    if target == "MARK" and (found := re.search(r"--set-xmark (\w+)/(\w+)", options)):
        return Action("mark", (_ALL_BITS & ~int(found[2], 0), int(found[1], 0)))
    if target == "CT" and "--notrack" in options:
        return Action("notrack")
    return _PLAIN_TARGETS.get(target)


@lru_cache(maxsize=4096)
def _read_match(negation: str, option: str, values: str) -> Match | None:
    """Return the condition that an option stands for, or None if every packet meets it."""
    value = values.strip()
    if option in _CONDITIONS:
        field, read = _CONDITIONS[option]
        return Match((field,), read(value), is_negated=bool(negation))
    if option in _IGNORED or (option == "-m" and value in (*_PLAIN_MODULES, "statistic", "recent")):
        return None
    if option == "--probability":
        return packet.AT_RANDOM
    # Session affinity lists the clients that were seen lately, and ours is a new one.
    if option in ("--rcheck", "--update") and not negation:
        return packet.NEVER
    return packet.NOT_UNDERSTOOD


def _ports(text: str) -> Container[int]:
    if text.isdecimal():
        return (int(text),)
    spans = [item.split(":") for item in text.split(",")]
    return packet.AnyOf(range(int(span[0]), int(span[-1]) + 1) for span in spans)


def _interfaces(text: str) -> Container[str]:
    return packet.Prefixed(text[:-1]) if text.endswith("+") else (text,)


def _marks(text: str) -> Container[int]:
    value, _, mask = text.partition("/")
    return packet.Masked(int(mask, 0) if mask else _ALL_BITS, (int(value, 0),))


def _states(text: str) -> Container[frozenset[str]]:
    return packet.Overlapping(frozenset(text.lower().split(",")))


def _words(text: str) -> Container[str]:
    return tuple(text.lower().split(","))


# For each option: the packet's field, and how to read the allowed values.
_CONDITIONS: dict[str, tuple[str, Callable[[str], Container[Any]]]] = {
    "-s": ("source", packet.addresses_in),
    "-d": ("destination", packet.addresses_in),
    "-p": ("protocol", _words),
    "-i": ("incoming", _interfaces),
    "-o": ("outgoing", _interfaces),
    "--dport": ("port", _ports),
    "--dports": ("port", _ports),
    "--sport": ("source_port", _ports),
    "--sports": ("source_port", _ports),
    "--mark": ("mark", _marks),
    "--state": ("states", _states),
    "--ctstate": ("states", _states),
    "--src-type": ("source_type", _words),
    "--dst-type": ("destination_type", _words),
}
