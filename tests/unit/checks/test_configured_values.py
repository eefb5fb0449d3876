"""What is wrong with values that are configured already, and who else serves Services."""

from dataclasses import replace

import pytest

from kubectl_kproxy.checks import configured_values, plan_review
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.distributions import rivals
from kubectl_kproxy.model import Reading
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from tests.unit.objects import NODES, kubeadm, said, talos

WITH_PODS = [replace(node, pod_cidrs=(f"10.244.{at}.0/24",)) for at, node in enumerate(NODES)]
SERVICES = ["10.96.0.0/12"]
NO_NODE_PORTS = kubeadm(more="nodePortAddresses: [198.51.100.0/24]\n")


def in_a_shell(flag):
    return kubeadm(command=["sh", "-c", f"kube-proxy --config=/var/lib/kube-proxy/config.conf {flag}"])


@pytest.mark.parametrize(
    ("installation", "reason"),
    [
        (kubeadm(), None),
        (NO_NODE_PORTS, FindingReason.MISSES_NODES),
        (talos("--nodeport-addresses=192.0.2.2/32"), FindingReason.MISSES_NODES),
        (kubeadm(more="nodePortAddresses: [primary]\n"), None),
        (kubeadm(more="clusterCIDR: 10.244.0.0/16\n"), None),
        (kubeadm(more="clusterCIDR: 10.0.0.0/8\n"), None),
        (kubeadm(more="clusterCIDR: 10.96.0.0/12\n"), FindingReason.WRONG_CLUSTER_CIDR),
        (kubeadm(more="clusterCIDR: 10.96.0.0/16\n"), FindingReason.WRONG_CLUSTER_CIDR),
        (kubeadm(more="clusterCIDR: 172.16.0.0/16\n"), FindingReason.WRONG_CLUSTER_CIDR),
        (kubeadm(more="clusterCIDR: 172.16.0.0/16\ndetectLocalMode: NodeCIDR\n"), None),
        (kubeadm(more="clusterCIDR: 10.244.0.0/23\n"), FindingReason.MISSES_NODES),
        (kubeadm(more="healthzBindAddress: 0.0.0.0:10250\n"), FindingReason.PORT_TAKEN),
        (kubeadm(more="bindAddress: 192.0.2.1\n"), FindingReason.PER_NODE_VALUE),
        (kubeadm(more="hostnameOverride: node1\n"), None),
        (kubeadm(more="ipvs: {scheduler: round}\n"), None),
        (kubeadm(more="mode: ipvs\nipvs: {scheduler: round}\n"), FindingReason.HARMFUL_VALUE),
        (kubeadm(flags=["--hostname-override=$(NODE)"]), FindingReason.VARIABLE_UNDEFINED),
        (kubeadm(flags=["--hostname-override=$(NODE)"], envFrom=[{"secretRef": {"name": "any"}}]), None),
        (talos("--metrics-bind-address=$(POD_IP):10249"), None),
        (talos("--metrics-bind-address=$(HOST_IP):10249"), FindingReason.VARIABLE_UNDEFINED),
        (in_a_shell("--hostname-override=$(hostname)"), None),
        (in_a_shell("--hostname-override=$(NODE)"), FindingReason.VARIABLE_UNDEFINED),
    ],
)
def test_harm_in_what_is_configured(installation, reason):
    found = configured_values.harms(installation, WITH_PODS, SERVICES)
    assert [finding.reason for _, finding in found] == ([reason] if reason else [])


def test_a_cluster_of_one_node_may_name_it():
    assert not list(configured_values.harms(talos("--hostname-override=node1"), NODES[:1]))


def running(*ranges):
    return {"node1": Reading(0, {}, {}, mode="iptables", config={"nodePortAddresses": list(ranges)})}


@pytest.mark.parametrize(
    ("readings", "at_a_restart", "stops_a_change"),
    [(running(), "objection", True), (running("198.51.100.0/24"), "warning", False), ({}, "objection", False)],
    ids=["not loaded", "loaded", "unknown"],
)
def test_a_bad_edit_by_another_is_not_loaded(readings, at_a_restart, stops_a_change):
    installation = NO_NODE_PORTS
    (finding,) = plan_review.review(installation, Plan(installation), (), Surroundings(NODES, readings=readings))
    assert (finding.level, finding.reason) == (at_a_restart, FindingReason.MISSES_NODES)
    assert ("objection" in said(installation, "set-arg v=2", readings=readings)) == stops_a_change
    fix = finding.hint.rpartition("kubectl kproxy ")[2]
    assert "objection" not in said(installation, fix, readings=readings)


def test_the_service_range_is_no_cluster_cidr():
    assert "objection" in said(kubeadm(), "set-arg cluster-cidr=10.96.0.0/12", service_ranges=SERVICES)


@pytest.mark.parametrize(
    ("setting", "services", "warns"),
    [
        ("healthz-bind-address=127.0.0.1:10256", ["shop/web"], True),
        ("healthz-bind-address=0.0.0.0:10300", ["shop/web"], True),
        ("healthz-bind-address=[::]:10256", ["shop/web"], False),
        ("healthz-bind-address=127.0.0.1:10256", [], False),
        ("metrics-bind-address=127.0.0.1:19249", ["shop/web"], False),
    ],
)
def test_load_balancers_check_the_health_port(setting, services, warns):
    text = said(kubeadm(), f"set-arg {setting}", load_balancers=services)
    assert (
        "warning: load balancers check port 10256 of each node, and those health checks will fail: shop/web" in text
    ) == warns


@pytest.mark.parametrize(
    ("host", "warns"), [("[::1]", True), ("127.0.0.2", True), ("127.0.0.1", False), ("[::]", False)]
)
def test_an_address_that_cannot_be_read_is_named_before_the_write(host, warns):
    assert (
        "warning: a port-forward may not reach" in said(kubeadm(), f"set-arg metrics-bind-address={host}:10249")
    ) == warns


ROUTER = "docker.io/cloudnativelabs/kube-router:v2.5.0"
BPF = {"name": "FELIX_BPFENABLED", "value": "true"}


@pytest.mark.parametrize(
    ("container", "pods", "signs", "name"),
    [
        ({"image": ROUTER, "args": ["--run-service-proxy=true"]}, 3, set(), "kube-router"),
        ({"image": ROUTER, "args": ["--run-router=true"]}, 3, set(), "kube-router"),
        ({"image": ROUTER, "args": ["--run-router=true", "--run-service-proxy=false"]}, 3, set(), None),
        ({"image": ROUTER}, 0, set(), None),
        ({"image": "quay.io/calico/node:v3.29.0"}, 3, set(), None),
        ({"image": "quay.io/calico/node:v3.29.0", "env": [BPF]}, 3, set(), "Calico"),
        ({"image": "other"}, 3, {rivals.CALICO_BPF}, "Calico"),
        ({"image": "quay.io/cilium/cilium:v1.17.0"}, 3, {"present:cilium-config"}, None),
        ({"image": "quay.io/cilium/cilium:v1.17.0"}, 3, {"present:cilium-kube-proxy-replacement"}, "Cilium"),
    ],
)
def test_another_proxy(container, pods, signs, name):
    daemonset = {
        "spec": {"template": {"spec": {"containers": [container]}}},
        "status": {"desiredNumberScheduled": pods},
    }
    assert [rival.name for rival in rivals.running([daemonset], signs)] == ([name] if name else [])
