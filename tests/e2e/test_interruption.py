"""The plugin is killed after each of its writes, on real nodes."""

import itertools
import json
import os
import signal

import pytest

from tests.harness import layouts
from tests.harness.plugin import RECORD, contents, deliver, finish
from tests.harness.sandbox import wait_for

WRITES = ["record", "hold", "configmap", "template", "canary", "second pod", "third pod", "release", "close", "event"]
_rounds = itertools.count(20)


@pytest.fixture
def settled(bare, kproxy):
    """These sixty runs follow each other on one installation, as long as each leaves it clean."""
    if not getattr(bare, "is_clean", False) or not bare.configmap(RECORD) or contents(bare) != bare.is_clean:
        layouts.install(bare, layouts.kubeadm(bare))
    bare.is_clean = False
    yield bare


def bursts(cluster):
    return {
        json.loads(node.fetch("127.0.0.1", 10249, "/configz"))["kubeproxy.config.k8s.io"]["ClientConnection"]["Burst"]
        for node in cluster.nodes.values()
    }


def test_these_are_all_the_writes_in_their_order(cluster, kproxy, gateway):
    kproxy("set-arg profiling", env=gateway.env)
    seen = [(w.method, w.path.partition("?")[0].split("/kube-system/")[1].split("/")[0]) for w in gateway.writes()]
    daemonset, pod = ("PATCH", "daemonsets"), ("DELETE", "pods")
    configmap = "PATCH", "configmaps"
    assert seen == [
        ("POST", "configmaps"),
        daemonset,
        configmap,
        daemonset,
        pod,
        pod,
        pod,
        daemonset,
        configmap,
        ("POST", "events"),
    ]
    assert len(seen) == len(WRITES)
    assert b"OnDelete" in gateway.writes()[1].body
    assert not any(b"gracePeriodSeconds" in write.body for write in gateway.writes() if write.method == "DELETE")
    assert "ChangeDone" in cluster.kubectl("get events --field-selector involvedObject.kind=DaemonSet")


@pytest.mark.parametrize("then", ["resume", "undo"])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_killed_after_a_write(settled, kproxy, gateway, name, write, then):
    cluster, burst, number = settled, next(_rounds), WRITES.index(write) + 1
    before, (old_burst,) = contents(cluster), bursts(cluster)

    def kill(request):
        if request.is_write and len(gateway.writes()) == number:
            deliver(process, getattr(signal, name))

    gateway.after = kill
    process = kproxy.start(f"set-arg kube-api-burst={burst}", env=gateway.env)
    # A signal before the canary is verified rolls back, and one after it pauses, unless all is done.
    expected = -9 if name == "SIGKILL" else 3 if number <= 5 else 4 if number <= 7 else 0
    finish(process, expected)
    count = len(gateway.requests)

    kproxy(then)
    is_made = then == "resume" and expected != 3
    assert bursts(cluster) == {burst if is_made else old_burst}
    assert (contents(cluster) == before) != is_made
    assert cluster.daemonset()["spec"]["updateStrategy"] == before[0]["updateStrategy"]
    assert "annotations" not in cluster.configmap(RECORD)["metadata"]
    assert all(request.method == "GET" for request in gateway.requests[count:])
    if name == "SIGKILL":
        assert len(gateway.writes()) == number
    layouts.settle(cluster)
    cluster.is_clean = contents(cluster)


def test_a_dead_holders_lock_expires_for_another_machine(cluster, kproxy, gateway):
    gateway.after = lambda request: request.method == "DELETE" and deliver(process, signal.SIGKILL)
    process = kproxy.start("set-arg profiling", env=gateway.env)
    finish(process, -9)
    # In another process namespace, the holder's process id tells nothing.
    elsewhere = cluster.popen("unshare", "-pf", "--mount-proc", "kubectl", "kproxy", "resume", env=kproxy.environment)
    assert "waiting for it to expire" in finish(elsewhere, 0).err
    kproxy("verify profiling")


def test_one_ctrl_c_at_a_terminal_reaches_both_processes_and_counts_once(cluster, kproxy):
    before = contents(cluster)
    process = kproxy.start("set-arg profiling --soak 60s", start_new_session=True)
    wait_for(lambda: "watching node1" in process.stderr.readline(), "the soak")
    os.killpg(process.pid, signal.SIGINT)
    assert "rolled back" in finish(process, 3).out
    assert contents(cluster) == before
