"""What a pod's status and spec decide, before kube-proxy itself is read."""

from kubectl_kproxy.model import Pod, PodFault
from kubectl_kproxy.observe.expectations import Expectation
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict


def judge_pod(pod: Pod, expected: Expectation | None = None, *, is_fresh: bool) -> Verdict | None:
    """Return what is wrong with the pod, or None if it runs. In a fresh one, a restart is wrong too."""
    if pod.fault:
        return Verdict(NodeReason(pod.fault), (pod.message,))
    if is_fresh and pod.restarts:
        return Verdict(NodeReason.OOM_KILLED if pod.last_fault is PodFault.OOM_KILLED else NodeReason.RESTARTED)
    if expected and (differing := expected.in_spec(pod)):
        return Verdict(NodeReason.WRONG_SPEC, (str(differing[0]),))
    if not pod.is_scheduled:
        return Verdict(NodeReason.NOT_SCHEDULED, quote=pod.message)
    return None if pod.state == "running" else Verdict(NodeReason.NOT_STARTED)
