"""Trials and temporary changes, on real nodes of the oldest version that runs here and of the newest."""

import signal

import pytest

from tests.harness import cluster as real_nodes
from tests.harness import layouts, traffic
from tests.harness.cluster import CORE
from tests.harness.plugin import RECORD, Plugin, finish, pod_ids
from tests.harness.sandbox import wait_for

CRASHING = "set-arg feature-gates=Nope=true"


def shared(cluster):
    revisions = cluster.api("GET", "/apis/apps/v1/namespaces/kube-system/controllerrevisions")["items"]
    daemonset = cluster.daemonset()
    own = {each["metadata"]["uid"] for each in revisions if daemonset["metadata"]["uid"] in str(each["metadata"])}
    return (
        daemonset["metadata"]["generation"],
        daemonset["spec"],
        cluster.configmap()["metadata"]["resourceVersion"],
        own,
    )


def trial_pods(cluster):
    return [item for item in cluster.api("GET", f"{CORE}/pods")["items"] if "activeDeadlineSeconds" in item["spec"]]


def profiles(node):
    return "Types of profiles" in (node.fetch("127.0.0.1", 10249, "/debug/pprof/") or "")


def has_healed(cluster):
    return not trial_pods(cluster) and all(node.has_synced() and not profiles(node) for node in cluster.nodes.values())


def a_crashing_change_writes_nothing_shared(cluster, kproxy):
    before = shared(cluster)
    assert "the ConfigMap and DaemonSet were not changed" in kproxy(CRASHING, exits=3).out
    assert (shared(cluster), has_healed(cluster), kproxy.history()[-1][1]) == (before, True, "rolled-back")


def a_pod_deleted_during_canary_only_has_the_old_settings(cluster, kproxy):
    before = shared(cluster)
    old = pod_ids(cluster)["node2"]
    kproxy("set-arg profiling --canary-only", exits=4)
    cluster.kubectl(f"delete pod {cluster.pods()['node2']['metadata']['name']}")
    wait_for(lambda: pod_ids(cluster).get("node2", old) != old and cluster.nodes["node2"].has_synced(), "the new pod")
    assert [profiles(node) for node in cluster.nodes.values()] == [True, False, False]
    kproxy("undo")
    assert (shared(cluster), has_healed(cluster)) == (before, True)


def steady_connections_lose_nothing(cluster, kproxy):
    with traffic.service(cluster), traffic.steady_connections(cluster) as (made, lost):
        kproxy("set-arg kube-api-burst=20")
    assert (set(made), lost) == (set(cluster.nodes), {})


def trials_end_by_themselves(cluster, kproxy):
    """One that is meant to, and at the same time one that crashes and whose run was killed."""
    before = shared(cluster)
    assert "until" in kproxy("set-arg v=5 profiling=true --node node2 --for 20s --probe none").out
    assert [profiles(node) for node in cluster.nodes.values()] == [False, True, False]
    assert "runs temporarily on node2" in " ".join(kproxy("status").out.split())
    process = kproxy.start(f"{CRASHING} --no-rollback --probe none --node-timeout 2s")
    wait_for(lambda: any("Nope" in str(pod) for pod in trial_pods(cluster)), "the crashing trial", pause=0.02)
    process.send_signal(signal.SIGKILL)
    finish(process, (-9, 4))
    (pod,) = [pod for pod in trial_pods(cluster) if "Nope" in str(pod)]
    assert pod["spec"]["activeDeadlineSeconds"] < 60
    wait_for(lambda: has_healed(cluster), "both nodes to heal", seconds=240)
    names = {item["metadata"]["name"] for item in cluster.api("GET", f"{CORE}/configmaps")["items"]}
    assert (shared(cluster), {name for name in names if "prox" in name}) == (before, {"kube-proxy", RECORD})
    assert kproxy.history()[-2][1] == "ended"


def try_everything(cluster, binary):
    kproxy = Plugin(cluster, binary.parent)
    a_crashing_change_writes_nothing_shared(cluster, kproxy)
    a_pod_deleted_during_canary_only_has_the_old_settings(cluster, kproxy)
    steady_connections_lose_nothing(cluster, kproxy)
    trials_end_by_themselves(cluster, kproxy)


def test_trials(cluster, binary):
    try_everything(cluster, binary)


@pytest.mark.more
def test_trials_on_1_25(capable, binary):
    with real_nodes.running(25) as cluster:
        layouts.install(cluster, layouts.kubeadm(cluster))
        try_everything(cluster, binary)
