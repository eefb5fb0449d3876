"""Who is charged with a connection that fails."""

from dataclasses import replace

import pytest

from kubectl_kproxy.probe import blame
from kubectl_kproxy.probe.destinations import Destination
from kubectl_kproxy.probe.traffic import Attempt, Traffic

DNS = Destination("dns", "10.96.0.10", 53, service="kube-system/kube-dns:53", protocol="udp", hosts=frozenset("a"))
NODE_PORT = Destination("nodePort", "", 30080, "peer", "shop/web:80", hosts=frozenset("ab"))


def charged(dns="", node_port="", blocked=""):
    """Each argument names the nodes, of a, b and c, on which that fails."""

    def attempt(name, destination, failing):
        is_blocked = name in failing and name in blocked
        excuse = "a firewall" if destination.origin == "peer" else ""
        state = "failed" if name in failing else "ok"
        return Attempt(destination, state, blocked_by="a rule" if is_blocked else "", excuse=excuse)

    traffic = {
        name: Traffic((attempt(name, DNS, dns), attempt(name, replace(NODE_PORT, host=name), node_port)))
        for name in "abc"
    }
    return "".join(name for name, each in blame.assign(traffic).items() if each.failures)


@pytest.mark.parametrize(
    ("failing", "nodes"),
    [
        ({}, ""),
        ({"dns": "c"}, "c"),
        ({"dns": "abc"}, ""),
        ({"dns": "abc", "blocked": "abc"}, "abc"),
        ({"node_port": "b"}, "b"),
        # A NetworkPolicy may admit only the nodes that have the pods.
        ({"node_port": "c"}, ""),
        ({"node_port": "c", "blocked": "c"}, "c"),
        ({"node_port": "abc"}, ""),
        ({"node_port": "abc", "blocked": "abc"}, "abc"),
        ({"dns": "bc", "node_port": "a"}, "a"),
    ],
    ids=str,
)
def test_the_node_with_the_fault_is_charged(failing, nodes):
    assert charged(**failing) == nodes
