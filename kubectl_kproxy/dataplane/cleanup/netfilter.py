"""The chains, the jumps between them and the ipsets, as far as removing them needs to know."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kubectl_kproxy.dataplane.kernel import iptables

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


def tables(dumps: Sequence[str]) -> Tables:
    """Parse the outputs of `iptables-save -t`. Raises ValueError for one that is cut, as a rotated log is."""
    chains = set()
    jumps = []
    for dump in dumps:
        if iptables.unprintable_tables(dump):
            continue
        if not (start := re.search(r"(?m)^\*(\w+)$", dump)):
            raise ValueError("the start of the output is missing")
        if not re.search(r"(?m)^COMMIT$", dump):
            raise ValueError("the end of the output is missing")
        table = start[1]
        chains |= {(table, name) for name in re.findall(r"(?m)^:(\S+) - ", dump)}
        for text, source, target in re.findall(r"(?m)^-A ((\S+)(?: .*)? -[jg] (\S+))$", dump):
            if (table, target) in chains:
                jumps.append(Jump((table, source), (table, target), text))
    return Tables(frozenset(chains), tuple(jumps))


def split_dump(dump: str) -> list[str]:
    """Return each table's part of the output of `iptables-save`. A part of one that is cut stays cut."""
    return [part for part in re.split(r"(?m)(?<=^COMMIT\n)", dump) if re.search(r"(?m)^[^#\n]", part)]


def ipsets(listing: str) -> dict[str, list[str]]:
    """Return the members of each set, from `ipset list -output xml`. Raises ValueError if that is cut."""
    if not re.search(r"(?s)<ipsets>.*</ipsets>", listing):
        raise ValueError("the start or the end of the output is missing")
    found = re.findall(r'(?s)<ipset name="([^"]*)">(.*?)</ipset>', listing)
    return {name: re.findall(r"<elem>([^<]*)</elem>", body) for name, body in found}
