"""A switch between iptables and nftables loses no new connection. test_own_kernel.py has ipvs."""

import signal

import pytest

from tests.harness import services, workloads
from tests.harness.plugin import contents, deliver, finish, pod_ids
from tests.harness.sandbox import wait_for

pytestmark = pytest.mark.unprobed


def has_table(node):
    return "table ip kube-proxy" in node.sh("nft list tables")


def own_objects(cluster):
    return cluster.kubectl("get pods,jobs -l app.kubernetes.io/component=cleanup -o name").split()


@pytest.fixture
def busy(cluster):
    """With this many Services, a first sync takes long enough to lose connections."""
    with services.existing(cluster, *services.many(100)):
        services.await_rules(cluster, "10.244.131.231")
        yield cluster


def test_a_switch_and_its_rollback_lose_no_connection(busy, kproxy):
    with workloads.steady_traffic(busy) as (made, lost):
        result = kproxy("set-mode nftables --canary-node node3 --check false", exits=3)
    assert "node3 verified (canary)" in result.err and "loses new connections" not in result.err
    assert (len(made), lost, has_table(busy.nodes["node3"]), own_objects(busy)) == (7, {}, False, [])


@pytest.mark.more
def test_nor_do_whole_switches_in_both_directions(busy, kproxy):
    with workloads.steady_traffic(busy) as (made, lost):
        kproxy("set-mode nftables --probe canary")
        kproxy("undo")
    assert (len(made), lost, own_objects(busy)) == (7, {}, [])


def test_a_mode_that_the_node_cannot_run_fails_before_its_kube_proxy_is_touched(cluster, kproxy, no_ipvs):
    kproxy("set-mode nftables --node node3 --for 5m --keep-rules")
    before = contents(cluster), pod_ids(cluster)
    result = kproxy("set-arg proxy-mode=ipvs --node node3 --for 5m --force -o json", exits=3)
    assert "NewModeFails" in result.out
    assert (contents(cluster), pod_ids(cluster)) == before


@pytest.mark.more
def test_rules_that_a_killed_run_has_written_are_removed_with_nobodys_help(cluster, kproxy, gateway):
    node = cluster.nodes["node3"]
    pods = pod_ids(cluster)

    def is_writers_end(request):
        return request.method == "DELETE" and "/pods/kproxy-prewarm" in request.path

    gateway.after = lambda request: is_writers_end(request) and deliver(process, signal.SIGKILL)
    with workloads.steady_traffic(cluster) as (_, lost):
        process = kproxy.start("set-mode nftables --canary-node node3 --node-timeout 3s", env=gateway.env)
        finish(process, -signal.SIGKILL)
        assert has_table(node)
        wait_for(lambda: not has_table(node), "the guard to remove the table", 120)
    assert (lost, pod_ids(cluster)) == ({}, pods)
    kproxy("undo")
