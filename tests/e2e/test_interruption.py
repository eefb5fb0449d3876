"""The plugin is killed or signalled, on real nodes. tests/unit/rollout/test_faults.py does that at every write."""

import os
import signal

import pytest

from tests.harness.plugin import RECORD, contents, deliver, finish
from tests.harness.sandbox import wait_for

pytestmark = pytest.mark.unprobed


def test_these_are_all_the_writes_in_their_order(cluster, kproxy, gateway):
    kproxy("set-arg profiling --probe none", env=gateway.env)
    seen = [(w.method, w.path.partition("?")[0].split("/kube-system/")[1].split("/")[0]) for w in gateway.writes()]
    daemonset = ("PATCH", "daemonsets")
    configmap = ("PATCH", "configmaps")
    pod = ("DELETE", "pods")
    trial = [pod, ("POST", "pods")]
    rollout = [daemonset, configmap, daemonset, pod, pod, pod, daemonset]
    assert seen == [("POST", "configmaps"), *trial, *rollout, configmap, ("POST", "events")]
    assert b"OnDelete" in gateway.writes()[3].body
    assert not any(b"gracePeriodSeconds" in write.body for write in gateway.writes() if write.method == "DELETE")
    assert "ChangeDone" in cluster.kubectl("get events --field-selector involvedObject.kind=DaemonSet")


@pytest.mark.parametrize(("name", "code", "then"), [("SIGKILL", -9, "resume"), ("SIGTERM", 4, "undo")])
def test_stopped_in_the_waves(cluster, kproxy, gateway, name, code, then):
    before = contents(cluster)

    def stop(request):
        if request.method == "DELETE" and [write.method for write in gateway.writes()].count("DELETE") == 2:
            deliver(process, getattr(signal, name))

    gateway.after = stop
    process = kproxy.start("set-arg profiling --probe none", env=gateway.env)
    finish(process, code)
    count = len(gateway.requests)
    kproxy(then)
    kproxy(f"verify profiling={then == 'resume'}")
    assert (contents(cluster) == before) == (then == "undo")
    assert cluster.daemonset()["spec"]["updateStrategy"] == before[0]["updateStrategy"]
    assert "annotations" not in cluster.configmap(RECORD)["metadata"]
    assert all(request.method == "GET" for request in gateway.requests[count:])


def test_a_dead_holders_lock_expires_for_another_machine(sim, sim_kproxy, sim_gateway):
    sim_gateway.after = lambda request: request.method == "DELETE" and deliver(process, signal.SIGKILL)
    process = sim_kproxy.start("set-arg profiling --probe none", env=sim_gateway.env)
    finish(process, -9)
    # In another process namespace, the holder's process id tells nothing.
    elsewhere = sim.popen("unshare", "-pf", "--mount-proc", "kubectl", "kproxy", "resume", env=sim_kproxy.environment)
    assert "waiting for it to expire" in finish(elsewhere, 0).err
    sim_kproxy("verify profiling")


def test_one_ctrl_c_at_a_terminal_reaches_both_processes_and_counts_once(cluster, kproxy):
    before = contents(cluster)
    process = kproxy.start("set-arg profiling --soak 60s", start_new_session=True)
    wait_for(lambda: "node1 (canary): watching" in process.stderr.readline(), "the soak")
    os.killpg(process.pid, signal.SIGINT)
    assert "rolled back" in finish(process, 3).out
    assert contents(cluster) == before


def test_the_exit_code_is_the_clusters_state_whatever_happens_to_the_report(sim, sim_kproxy, sim_gateway):
    with open("/dev/full", "w") as full:
        process = sim_kproxy.start("set-arg profiling -o json", stdout=full)
        assert ("cannot write the result" in process.communicate()[1], process.returncode) == (True, 0)
    sim_gateway.after = lambda request: (
        "/events" in request.path and request.is_write and deliver(process, signal.SIGINT)
    )
    process = sim_kproxy.start("set-arg v=2", env=sim_gateway.env)
    assert "3 of 3 nodes run v=2" in finish(process, 0).out
