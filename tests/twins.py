"""Scenarios that run both in the simulator and on real nodes, which keeps the simulator true to life.

Each side supplies the trouble by its name. The cluster has three nodes, and `released` means the permissions of the
first release, with which no trial is made.
"""

from typing import NamedTuple


class Twin(NamedTuple):
    trouble: str | None
    line: str
    released: bool
    exit: int
    # The reason for each node in the report, and the nodes that are left without a working kube-proxy.
    reasons: dict
    lost: frozenset = frozenset()
    # The nodes whose pod is another one afterwards.
    replaced: frozenset = frozenset({"node1"})


ALL = frozenset({"node1", "node2", "node3"})
NONE = frozenset()
FIRST = frozenset({"node1"})
_SOON = "--node-timeout 8s"
_HEALTH = "set-arg healthz-bind-address=0.0.0.0:19256"
TWINS = {
    "a good change": Twin(
        None, "set-arg profiling", released=True, exit=0, reasons=dict.fromkeys(ALL, "Verified"), replaced=ALL
    ),
    "a crashing one": Twin(
        None, "set-arg feature-gates=Nope=true", released=False, exit=3, reasons={"node1": "Crashed"}
    ),
    "the scheduler is paused": Twin(
        "scheduler", f"set-arg profiling {_SOON}", released=False, exit=4, reasons={"node1": "NotScheduled"}, lost=FIRST
    ),
    "admission refuses, and we can ask": Twin(
        "admission", "set-arg profiling", released=False, exit=2, reasons={}, replaced=NONE
    ),
    "admission refuses, and we cannot": Twin(
        "admission", f"set-arg profiling {_SOON}", released=True, exit=4, reasons={"node1": "NoPod"}, lost=FIRST
    ),
    "a taint": Twin(
        "taint",
        "set-arg profiling",
        released=False,
        exit=5,
        reasons={"node1": "Verified", "node2": "WouldNotComeBack", "node3": "Verified"},
        replaced=ALL - {"node2"},
    ),
    "the health port is taken": Twin("health port", _HEALTH, released=False, exit=3, reasons={"node1": "PortTaken"}),
}


def reasons(report):
    """A container that has just exited may be seen so, or as restarted already."""
    return {node["name"]: node["reason"].replace("Restarted", "Crashed") for node in report.get("nodes", [])}
