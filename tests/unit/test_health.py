from dataclasses import replace

import pytest

from kubectl_kproxy.commands import health
from kubectl_kproxy.model import NoReading, Reading
from tests.unit.objects import NODES

CLEAN = Reading(1, {"IPv4": 50, "IPv6": 50}, {}, api_successes=8, last_heard=49)
LOST = replace(CLEAN, api_errors=20)
STUCK = replace(CLEAN, sync_failures={"IPv4": 3, "IPv6": 0})
BOTH = replace(STUCK, api_errors=20)

TRENDS = {
    "nothing moves": (LOST, {}, None),
    "another failed request": (LOST, {"api_errors": 21}, "disconnected"),
    "a watch is renewed": (LOST, {"api_successes": 9}, "ok"),
    "a change arrives": (LOST, {"last_heard": 60}, "ok"),
    "a periodic sync needs no API server": (LOST, {"synced": {"IPv4": 80, "IPv6": 80}}, None),
    "another failed sync": (STUCK, {"sync_failures": {"IPv4": 4}}, "failing"),
    "the failing family syncs": (STUCK, {"synced": {"IPv4": 80, "IPv6": 50}}, "ok"),
    "only the other family syncs": (STUCK, {"synced": {"IPv4": 50, "IPv6": 80}}, None),
    "one doubt of two is cleared": (BOTH, {"last_heard": 60}, None),
    "both are cleared": (BOTH, {"last_heard": 60, "synced": {"IPv4": 61}}, "ok"),
}


@pytest.mark.parametrize(("then", "changes", "state"), TRENDS.values(), ids=TRENDS)
def test_the_trend_of_a_node_that_has_counted_errors(then, changes, state):
    assert (health.trend(then, replace(then, **changes), NODES[0]) or [None])[0] == state


def test_a_node_that_stops_answering_is_not_passed():
    assert health.trend(LOST, NoReading("closed", "gone"), NODES[0]) == ("unread", "gone")
