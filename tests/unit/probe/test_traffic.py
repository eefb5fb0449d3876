"""What the probe's connections mean."""

import pytest

from kubectl_kproxy.model import Node, Version
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.probe.destinations import Destination
from kubectl_kproxy.probe.traffic import Attempt, Traffic, lost

NODE = Node("node1", addresses=("192.0.2.11", "2001:db8::11"))
TARGETS = {
    "old": Destination("old", "10.96.0.1", 443),
    "new": Destination("clusterIP", "10.96.3.3", 80),
    "port": Destination("nodePort", "192.0.2.11", 30001),
    "new6": Destination("clusterIP", "fd00::3", 80),
    "port6": Destination("nodePort", "2001:db8::11", 30001),
    "own": Destination("service", "10.96.7.7", 80, service="shop/web:80"),
    "pod-old": Destination("old", "10.96.0.1", 443, "pod"),
    "pod-new": Destination("clusterIP", "10.96.3.3", 80, "pod"),
}
UNREAD = Traffic(untested_because="quota exceeded")


def failing(names=""):
    dead = names.split()
    return Traffic(
        tuple(Attempt(t, *(("failed", "i/o timeout") if n in dead else ("ok",))) for n, t in TARGETS.items())
    )


def config(node_ports=None):
    return Configuration(Version.parse("v1.34.3"), {"nodeport-addresses": [node_ports]} if node_ports else {})


@pytest.mark.parametrize(
    ("dead", "node_ports", "cause"),
    [
        (" ".join(TARGETS), None, NodeReason.RULES_MISSING),
        ("new port new6 port6 pod-new", None, NodeReason.RULES_STALE),
        ("new6 port6", None, NodeReason.FAMILY_DEAD),
        ("port port6", "198.51.100.0/24", NodeReason.NODE_PORTS_EXCLUDED),
        ("port", "192.0.2.0/24", NodeReason.NODE_PORTS_DEAD),
        ("port", "primary", NodeReason.NODE_PORTS_DEAD),
        ("pod-old pod-new", None, NodeReason.FORWARDING_BLOCKED),
        ("own", None, NodeReason.BACKEND_NOT_RESPONDING),
        ("old pod-old", None, NodeReason.BACKEND_NOT_RESPONDING),
    ],
)
def test_the_cause_follows_from_what_else_answers(dead, node_ports, cause):
    traffic = failing(dead)
    assert {traffic.cause(each, config(node_ports)) for each in traffic.failures} == {cause}


@pytest.mark.parametrize(
    ("before", "after", "node_ports", "named"),
    [
        (failing(), failing(), None, ""),
        (failing(), failing("new6"), None, "a new ClusterIP over IPv6"),
        (None, failing("old"), None, "an existing Service"),
        (failing("old"), failing("old"), None, ""),
        (failing("old"), failing("old own"), None, "shop/web:80"),
        (failing(), failing("port"), "198.51.100.0/24", ""),
        (failing(), failing("port"), "198.51.100.0/24,192.0.2.0/24", "a new NodePort"),
        (failing(), failing("port new"), "198.51.100.0/24", "a new ClusterIP"),
        (UNREAD, failing("old"), None, ""),
        (failing(), UNREAD, None, ""),
        (None, UNREAD, None, ""),
    ],
)
def test_only_what_worked_and_should_work_is_lost(before, after, node_ports, named):
    sentence = lost(before, after, config(node_ports), NODE)
    assert sentence.startswith(f"node1 cannot reach {named} (i/o timeout): ") if named else sentence == ""


def test_a_new_service_is_the_same_target_at_another_address():
    before = Traffic((Attempt(Destination("clusterIP", "10.96.9.9", 80), "ok"),))
    assert "cannot reach a new ClusterIP (" in lost(before, failing("old new"), config(), NODE)
