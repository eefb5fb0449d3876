"""The harness itself, where a fault in it would pass for a race in the product."""

import socket

import pytest

from tests.harness import cluster as real_nodes
from tests.harness import layouts, simulated, traffic, workloads
from tests.harness.sandbox import wait_for


def test_the_stand_in_kubelet_runs_pods_that_were_scheduled_while_it_was_not_watching(sim):
    sim.stop("kubelet")
    layouts.remove(sim)
    layouts.create(sim, layouts.kubeadm(sim))
    wait_for(lambda: set(sim.pods()) == {"sim1", "sim2", "sim3"}, "the scheduler")
    sim.api("PATCH", "/api/v1/nodes/sim1", {"metadata": {"labels": {"written": "after-the-last-pod"}}})
    sim.start("kubelet")
    simulated.settle(sim)
    assert [pod["status"]["phase"] for pod in sim.pods().values()] == ["Running"] * 3


@pytest.mark.more
def test_an_old_kubelet_lets_go_of_pods_that_are_removed_while_they_start(capable):
    with real_nodes.running(25, nodes=1) as cluster:
        for _ in range(3):
            layouts.create(cluster, layouts.talos(cluster))
            wait_for(lambda: "node1" in cluster.pods(), "the scheduler", pause=0.005)
            layouts.remove(cluster)
            assert (cluster.pods(), cluster.configmap("kubeconfig-in-cluster")) == ({}, None)


def test_a_connection_from_before_the_service_does_not_cost_a_later_one_from_the_same_port(cluster):
    def connects():
        with cluster.nodes["node3"].network(), socket.socket() as client:
            client.settimeout(1)
            client.bind(("", 20000))
            return client.connect_ex((traffic.CLUSTER_IP, 80)) == 0

    assert not connects()
    with traffic.service(cluster):
        assert connects()


def test_what_a_test_writes_is_later_than_every_pod_that_it_was_given(sim):
    for _ in range(3):
        sim.api("DELETE", f"{real_nodes.CORE}/pods?gracePeriodSeconds=0")
        wait_for(lambda: set(sim.pods()) == {"sim1", "sim2", "sim3"}, "the scheduler")
        simulated.settle(sim)
        made = sim.api("POST", f"{real_nodes.CORE}/configmaps?dryRun=All", layouts.configmap("later", {}))
        now = made["metadata"]["creationTimestamp"]
        assert all(pod["metadata"]["creationTimestamp"] < now for pod in sim.pods().values())


def test_the_workloads_answer_on_every_way_and_dns_resolves(cluster):
    for name, network, address, port in workloads.clients(cluster):
        assert wait_for(lambda n=network, a=address, p=port: n.fetch(a, p), name) == workloads.PAGE
    lookup = "exec -n shop client-node3 -- nslookup -type=a web.shop.svc.cluster.local"
    assert workloads.WEB in cluster.kubectl(lookup)
    assert "--mode random" in cluster.nodes["node3"].sh("iptables-nft-save -t nat")


def test_a_workload_pod_that_is_deleted_fails_the_test(cluster):
    with pytest.raises(AssertionError, match="batch-node3"), workloads.without_free_cpu(cluster, "node3"):
        cluster.kubectl("delete -n shop pod batch-node3")
