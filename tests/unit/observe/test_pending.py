"""Which differences between a pod and the template are edits that it has not loaded."""

from dataclasses import replace

import pytest

from kubectl_kproxy.model import Pod, Reading
from kubectl_kproxy.targets.daemonset.baseline import Baseline
from tests.unit.objects import NODES, kubeadm, planned

READING = Reading(1, {"IPv4": 2}, {}, mode="iptables")


def baseline(installation, container, generation=1, updated=0):
    metadata = {"generation": 5, "annotations": {"deprecated.daemonset.template.generation": "3"}}
    status = {"observedGeneration": 5, "desiredNumberScheduled": 3, "updatedNumberScheduled": updated}
    installation = replace(installation, workload=installation.workload | {"status": status})
    installation.workload["metadata"] = installation.workload["metadata"] | metadata
    pod = Pod("p", "n", "u", "node1", template_generation=generation, container=container)
    return Baseline(installation, {"node1": (NODES[0], pod, READING)}), pod


@pytest.mark.parametrize(("generation", "updated", "texts"), [(1, 0, ["the template's image"]), (3, 0, []), (1, 3, [])])
def test_what_admission_changed_is_not_pending(generation, updated, texts):
    found, _ = baseline(kubeadm(), kubeadm(image="mirror/kube-proxy:v1.34.3").container, generation, updated)
    assert [each.text for each in found.unloaded(["node1"])["node1"]] == texts


def test_a_restored_pod_that_equals_the_old_one_has_loaded_nothing():
    found, old = baseline(kubeadm(), kubeadm(env=[("TZ", "UTC")]).container)
    assert found.loaded_by([replace(old, uid="new")]) == {}
    assert list(found.loaded_by([replace(old, uid="new", container=kubeadm().container)])) == ["node1"]


def test_a_command_line_that_cannot_be_traced_is_no_obstacle():
    script = kubeadm(command=["/start.sh"])
    found, _ = baseline(planned(script, "set-env A=1").target, script.container)
    assert [each.text for each in found.unloaded(["node1"])["node1"]] == ["the template's A"]
