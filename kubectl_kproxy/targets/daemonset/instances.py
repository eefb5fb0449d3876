"""Pods, as the instances that a rollout replaces."""

from collections.abc import Iterable
from dataclasses import dataclass

from kubectl_kproxy.cluster import trials
from kubectl_kproxy.model import Pod
from kubectl_kproxy.observe.pod_status import judge_pod
from kubectl_kproxy.rollout.instance import Instance
from kubectl_kproxy.rollout.progress import NodeProgress


@dataclass(frozen=True, kw_only=True)
class PodInstance(Instance):
    """An instance that is a pod."""

    pod: Pod


@dataclass(frozen=True, slots=True)
class NodeWithPod(NodeProgress):
    """A node before the rollout, for the checks, which go by its pod."""

    @property
    def pod(self) -> Pod | None:
        """The pod of its instance."""
        return as_pod(self.instance) if self.instance else None


def as_instance(pod: Pod) -> PodInstance:
    """Return what the rollout needs to know of a pod."""
    return PodInstance(
        id=pod.uid,
        start_id=pod.container_id,
        token=pod.token,
        revision=pod.template_generation,
        is_trial=bool(pod.trial),
        created=pod.created,
        deadline=trials.end([pod]),
        is_scheduled=pod.is_scheduled,
        is_repelled=not pod.is_scheduled and "existing pods anti-affinity" in pod.message,
        state=pod.state,
        is_deleting=pod.deleting,
        grace=pod.grace,
        fault=pod.fault or "",
        status=judge_pod(pod, is_fresh=True),
        pod=pod,
    )


def as_pod(instance: Instance) -> Pod:
    """Return the pod of an instance that `as_instance` has made."""
    assert isinstance(instance, PodInstance)
    return instance.pod


def list_pods(nodes: Iterable[NodeProgress]) -> list[Pod]:
    """Return the pod of each of these nodes that has one."""
    return [as_pod(node.instance) for node in nodes if node.instance]
