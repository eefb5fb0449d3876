"""Which backends a Service's frontends should have. tests/e2e/test_rule_model.py holds this to real kube-proxy."""

import pytest

from kubectl_kproxy.cluster.services import Endpoint, Service, ServicePort, Slice
from kubectl_kproxy.dataplane.expected import RunningProxy, frontends
from kubectl_kproxy.model import Node, Reading, Version
from kubectl_kproxy.options.configuration import Configuration

NODE = Node("here", addresses=("192.0.2.1",), labels={"topology.kubernetes.io/zone": "a"})
LOCAL = Endpoint("local", node="here")
REMOTE = Endpoint("remote", node="there")
UNREADY = Endpoint("unready", is_ready=False, node="here")
DRAINING = Endpoint("draining", is_ready=False, is_draining=True, node="here")
IN_ZONES = [LOCAL._replace(for_zones=("b",)), REMOTE._replace(for_zones=("a",))]


def expected(endpoints, minor=34, mode="iptables", node_port=30080, **fields):
    own = Slice("a/b", "IPv4", {("", "tcp"): 8080}, tuple(endpoints))
    ports = (ServicePort("", "tcp", 80, node_port),)
    service = Service(name="a/b", cluster_ips=("10.96.0.5",), ports=ports, slices=(own,), **fields)
    proxy = RunningProxy(NODE, Configuration(Version.parse(f"v1.{minor}.0"), {}), Reading(0, {}, {}, mode=mode))
    return {each.kind: each for each in frontends(service, proxy)}


@pytest.mark.parametrize(
    ("endpoints", "options", "cluster_ip", "node_port"),
    [
        ([LOCAL, REMOTE, UNREADY, DRAINING], {}, "local remote", "local remote"),
        ([LOCAL, REMOTE], {"is_internal_local": True}, "local", "local remote"),
        ([LOCAL, REMOTE], {"is_external_local": True}, "local remote", "local"),
        ([REMOTE], {"is_external_local": True}, "remote", ""),
        ([REMOTE], {"is_external_local": True, "mode": "ipvs"}, "remote", "remote"),
        ([DRAINING, UNREADY], {}, "draining", "draining"),
        ([DRAINING], {"minor": 25}, "", ""),
        ([DRAINING, REMOTE], {"is_external_local": True}, "remote", "draining"),
        (IN_ZONES, {}, "remote", "remote"),
        (IN_ZONES, {"minor": 29}, "local remote", "local remote"),
        (IN_ZONES, {"minor": 29, "hints_mode": "Auto"}, "remote", "remote"),
        (IN_ZONES, {"minor": 25, "hints_mode": "Auto"}, "local remote", "local remote"),
        ([IN_ZONES[1], LOCAL], {}, "local remote", "local remote"),
    ],
)
def test_the_backends_for_a_client_outside(endpoints, options, cluster_ip, node_port):
    found = expected(endpoints, **options)
    hosts = [" ".join(sorted(host for host, _ in found[kind].from_outside)) for kind in ("ClusterIP", "NodePort")]
    assert hosts == [cluster_ip, node_port]


@pytest.mark.parametrize(("minor", "is_served"), [(29, True), (30, False)])
def test_an_address_with_ip_mode_proxy(minor, is_served):
    found = expected([LOCAL], minor, load_balancer_ips=("198.19.0.1",), proxied_ips=("198.19.0.1",))
    assert ("load balancer IP" in found) == is_served


@pytest.mark.parametrize(
    ("minor", "node_port", "backends"), [(25, 0, {"local", "remote"}), (25, 30080, {"local"}), (29, 0, {"local"})]
)
def test_the_traffic_policy_of_an_external_ip(minor, node_port, backends):
    found = expected([LOCAL, REMOTE], minor, node_port=node_port, external_ips=("198.18.0.1",), is_external_local=True)
    assert {host for host, _ in found["external IP"].from_outside} == backends


def test_slices_that_disagree_about_an_endpoint_cannot_be_modelled():
    assert expected([LOCAL, LOCAL._replace(is_ready=False)])["ClusterIP"].ambiguity
    assert not expected([LOCAL, LOCAL])["ClusterIP"].ambiguity
