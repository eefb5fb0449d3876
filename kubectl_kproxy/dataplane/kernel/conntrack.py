"""Parses the output of `conntrack`."""

import re
from typing import NamedTuple

_UDP_FLOW = re.compile(
    r"(?m)^udp .{0,60}?src=(\S{1,45}) dst=(\S{1,45}) sport=\d{1,5} dport=(\d{1,5}) "
    r".{0,100}?src=(\S{1,45}) dst=\S{1,45} sport=(\d{1,5}) "
)
# A packet was dropped, or another connection was evicted, for want of room; or its entry clashed with another.
_DROPS = re.compile(r"\b(?:drop|early_drop)=(\d{1,20})\b")


class Flow(NamedTuple):
    """A UDP flow: who sends to which address, and where conntrack delivers that."""

    client: str
    host: str
    port: int
    backend: tuple[str, int]


def udp_flows(listing: str) -> list[Flow]:
    """Return the flows of `conntrack -L -p udp`."""
    return [
        Flow(client, host, int(port), (backend, int(backend_port)))
        for client, host, port, backend, backend_port in _UDP_FLOW.findall(listing)
    ]


def drops(statistics: str) -> int:
    """Return how many packets conntrack has dropped since the node booted, from `conntrack -S`."""
    if not (counts := _DROPS.findall(statistics)):
        raise ValueError("the output has no drop counter")
    return sum(map(int, counts))


def count(text: str) -> int:
    """Return the number of entries, or their limit."""
    if not 0 <= (number := int(text)) < 2**32:
        raise ValueError("the output is not a conntrack table size")
    return number
