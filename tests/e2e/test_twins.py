"""The scenarios of tests/twins.py, on real nodes."""

from contextlib import contextmanager, nullcontext

import pytest

from tests import twins
from tests.harness import layouts, traffic, users
from tests.harness.cluster import CORE, DAEMONSETS
from tests.harness.faults import paused_scheduler
from tests.harness.plugin import pod_ids, replaced
from tests.harness.sandbox import wait_for


@contextmanager
def pod_security(cluster):
    def is_enforced():
        pod = {"metadata": {"name": "p"}, "spec": {"hostNetwork": True, "containers": [{"name": "c", "image": "i"}]}}
        try:
            return not cluster.api("POST", f"{CORE}/pods?dryRun=All", pod)
        except ConnectionError:
            return True

    cluster.kubectl("label namespace kube-system pod-security.kubernetes.io/enforce=baseline")
    try:
        wait_for(is_enforced, "the label to be enforced")
        yield
    finally:
        cluster.kubectl("label namespace kube-system pod-security.kubernetes.io/enforce-")
        wait_for(lambda: not is_enforced(), "the label to go")


@contextmanager
def taint(cluster):
    cluster.kubectl("taint node node2 gpu=yes:NoSchedule")
    try:
        yield
    finally:
        cluster.kubectl("taint node node2 gpu-")


TROUBLES = {
    None: nullcontext,
    "scheduler": paused_scheduler,
    "admission": pod_security,
    "taint": taint,
    "health port": lambda cluster: traffic.listening(cluster.nodes["node1"], ("0.0.0.0", 19256)),
}


def has_caught_up(cluster):
    """Whether the controller has seen the last write, and has nothing more to replace."""
    daemonset = cluster.api("GET", f"{DAEMONSETS}/kube-proxy")
    return daemonset["status"]["observedGeneration"] == daemonset["metadata"]["generation"]


@pytest.mark.parametrize("twin", twins.TWINS.values(), ids=twins.TWINS)
def test_as_in_the_simulator(bare, kproxy, twin):
    objects = layouts.kubeadm(bare)
    del objects[0]["spec"]["template"]["spec"]["tolerations"]
    layouts.install(bare, objects)
    env = users.from_the_docs(bare, "change") if twin.released else None
    before = pod_ids(bare)
    with TROUBLES[twin.trouble](bare):
        report = kproxy(f"{twin.line} -o json", exits=twin.exit, env=env).json
        wait_for(lambda: has_caught_up(bare), "the controller")
        lost = {name for name, node in bare.nodes.items() if not node.has_synced()}
        gone = before.keys() - {name for name, pod in bare.pods().items() if "deletionTimestamp" not in pod["metadata"]}
        assert (twins.reasons(report), lost) == (twin.reasons, twin.lost)
        assert (replaced(bare, before) | gone) - {None} == twin.replaced
    if twin.exit == 4:
        assert "node1" in report["error"]
        kproxy("resume --node-timeout 90s", exits=3)
    assert bare.daemonset()["spec"]["updateStrategy"]["type"] == "RollingUpdate"
