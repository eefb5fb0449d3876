"""Service traffic on real nodes, as `probe` and a rollout see it."""

import re
import signal
import socket

import pytest

from tests.harness import cluster as real_nodes
from tests.harness import images, layouts, traffic, users
from tests.harness.cluster import CORE
from tests.harness.faults import meanwhile
from tests.harness.plugin import Plugin, contents, deliver, finish, pod_ids, replaced, written
from tests.harness.sandbox import wait_for

# Only a target that fails takes this long.
PROBE = "probe --timeout 6s -o json"


def leftovers(cluster):
    return cluster.kubectl("get pods,services,endpointslices,jobs -l kubectl-kproxy/probe -o name").split()


def failures(result):
    """By node: the cause, and each target that failed."""
    return {
        node["name"]: (node["reason"], {(t["from"], t["kind"]) for t in node["targets"] if t["state"] == "failed"})
        for node in result.json["nodes"]
        if node["state"] != "ok"
    }


def frozen(node):
    pid = node.kube_proxy_pid()
    return meanwhile(node, f"kill -STOP {pid}", f"kill -CONT {pid} || :")


def test_faults_are_told_apart(cluster, kproxy):
    one, two, three = cluster.nodes.values()
    before = written(cluster)
    two.sh("iptables-nft -t nat -F")
    with frozen(one), meanwhile(three, "iptables-nft -I FORWARD -j DROP", "iptables-nft -D FORWARD -j DROP"):
        result = kproxy(f"{PROBE} --probe-image {images.BUSYBOX}", exits=1)
    new = {("node", "clusterIP"), ("node", "nodePort"), ("pod", "clusterIP")}
    through_forward = {("pod", "old"), ("pod", "dns")}
    assert failures(result) == {
        "node1": ("RulesStale", new),
        "node2": ("RulesMissing", new | through_forward | {("node", "old"), ("node", "dns"), ("peer", "nodePort")}),
        "node3": ("ForwardingBlocked", through_forward),
    }
    assert "dial tcp 10.96.0.1:443" in str(result.json["nodes"][1]["targets"])
    advice = {each["reason"]: each["hint"] for each in result.json["findings"]}
    assert advice["Frozen"].endswith("restart --node node1")
    assert advice["RulesMissing"].endswith("restart --node node2")
    assert "kproxy restart" not in advice["ForwardingBlocked"]
    assert (leftovers(cluster), written(cluster)) == ([], before)


@pytest.mark.more
def test_nftables_with_a_range_that_misses_a_node_and_with_the_permissions_of_the_docs(bare, kproxy):
    objects = layouts.kubeadm(bare)
    objects[1]["data"]["config.conf"] = objects[1]["data"]["config.conf"].replace('mode: ""', "mode: nftables")
    layouts.install(bare, objects)
    last = kproxy("set-arg nodeport-addresses=10.231.0.12/31 --canary-node node1").out.splitlines()[-1]
    assert last.startswith("NodePorts are no longer served on node1")
    operator = users.from_the_docs(bare, "probe")
    with traffic.service(bare):
        result = kproxy(f"{PROBE} --service default/hello", exits=1, env=operator)
        assert failures(result) == {"node1": ("NodePortsExcluded", {("node", "nodePort")})}
        assert "default/hello:80" in [target["service"] for target in result.json["nodes"][0]["targets"]]
        assert "its ports: 80" in kproxy.refuses("probe --service default/hello:81").err
    text = kproxy("probe --node node2 --node node3", env=operator).out
    assert "Services work on 2 of 2 Ready nodes" in text
    assert "not tested: TCP from pods" in text and "TCP to a NodePort" in text
    assert leftovers(bare) == []


@pytest.mark.more
def test_dual_stack(capable, binary):
    with real_nodes.running(nodes=1, is_dual_stack=True) as cluster:
        kproxy = Plugin(cluster, binary.parent)
        node = cluster.nodes["node1"]
        layouts.install(cluster, layouts.kubeadm(cluster))
        (row,) = kproxy(f"status --probe --probe-image {images.BUSYBOX} -o json").json["traffic"]
        over_ipv6 = {(t["from"], t["kind"]) for t in row["targets"] if (t["family"], t["state"]) == ("IPv6", "ok")}
        assert over_ipv6 == {("node", "clusterIP"), ("node", "nodePort"), ("pod", "clusterIP")}

        node.sh(f"rm /proc/{node.kube_proxy_pid()}/root/usr/sbin/ip6tables-restore")
        (row,) = kproxy(PROBE, exits=1).json["nodes"]
        assert {(t["family"], t["state"]) for t in row["targets"]} == {("IPv4", "ok"), ("IPv6", "failed")}
        assert "the rules cannot be applied for IPv6" in kproxy("status", exits=1).out


def test_a_change_that_starts_and_syncs_but_kills_traffic(cluster, kproxy):
    before = contents(cluster)
    pods = pod_ids(cluster)
    result = kproxy("set-arg iptables-min-sync-period=30m iptables-sync-period=1h --node-timeout 8s -o json", exits=3)
    (canary,) = replaced(cluster, pods)
    assert [(node["name"], node["reason"]) for node in result.json["nodes"]] == [(canary, "TrafficDead")]
    assert "cannot reach a new ClusterIP" in result.json["error"]
    assert (contents(cluster), leftovers(cluster)) == (before, [])


@pytest.mark.more
def test_without_the_permissions_a_change_says_that_traffic_is_not_tested(cluster, kproxy):
    result = kproxy("set-arg v=3", env=users.from_the_docs(cluster, "change"))
    assert "traffic is not tested: no permission to create pods" in result.err


@pytest.mark.parametrize("limit", ["services.nodeports", "pods"])
def test_a_refusal_is_no_failure(sim, sim_kproxy, limit):
    spent = {"hard": {limit: "0"}, "used": {limit: "0"}}
    sim.api("POST", f"{CORE}/resourcequotas", {"metadata": {"name": "none"}, "spec": {"hard": spent["hard"]}})
    try:
        sim.api("PATCH", f"{CORE}/resourcequotas/none/status", {"status": spent})
        result = sim_kproxy(PROBE, exits=5)
    finally:
        sim.api("DELETE", f"{CORE}/resourcequotas/none")
    assert set(result.states().values()) == {"unread"}
    assert "exceeded quota" in result.json["nodes"][0]["detail"]
    assert leftovers(sim) == []


def test_a_pod_that_the_kubelet_rejects_is_no_failure(sim, sim_kproxy):
    assert "a simulated node carries no traffic" in sim_kproxy("probe", exits=5).out
    assert leftovers(sim) == []


def test_without_the_permissions_nothing_is_made(sim, sim_kproxy):
    result = sim_kproxy("probe", exits=5, env=users.from_the_docs(sim, "probe", without=[("delete", "services")]))
    assert "no permission to delete services in kube-system" in result.out
    assert leftovers(sim) == []


def test_a_probe_that_is_stopped_or_killed(cluster, kproxy, gateway):
    def has_made_a_pod(request):
        return request.method == "POST" and request.path.partition("?")[0].endswith("/pods")

    gateway.after = lambda request: has_made_a_pod(request) and deliver(process, signal.SIGINT)
    process = kproxy.start("probe --node node1", env=gateway.env)
    finish(process, 2)
    assert leftovers(cluster) == []

    gateway.after = lambda request: has_made_a_pod(request) and deliver(process, signal.SIGKILL)
    process = kproxy.start("probe --node node1", env=gateway.env)
    finish(process, -signal.SIGKILL)
    kinds = {re.match(r"\w+", name)[0] for name in leftovers(cluster)}
    assert kinds == {"pod", "service", "endpointslice", "job"}
    port = int(cluster.kubectl("get services -l kubectl-kproxy/probe -o jsonpath={..nodePort}"))
    for node in cluster.nodes.values():
        wait_for(lambda node=node: connects(node, node.address, port), "the NodePort, from the node itself")
        assert not connects(cluster, node.address, port)
    kproxy("probe --node node2")
    assert leftovers(cluster) == []

    process = kproxy.start("probe --node node1", env=gateway.env)
    finish(process, -signal.SIGKILL)
    (job,) = (name for name in leftovers(cluster) if name.startswith("job"))
    cluster.kubectl(f"patch {job} -p", '{"spec": {"activeDeadlineSeconds": 1}}')  # as if three minutes had passed
    wait_for(lambda: not leftovers(cluster), "the cluster to remove them by itself")


def connects(host, address, port):
    with host.network(), socket.socket() as client:
        client.settimeout(0.5)
        return client.connect_ex((address, port)) == 0
