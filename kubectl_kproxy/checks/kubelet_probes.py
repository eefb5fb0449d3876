"""How long the kubelet can take to end kube-proxy over a liveness or startup probe that never succeeds."""

from collections.abc import Iterable

from kubectl_kproxy.model import Json, Pod
from kubectl_kproxy.plan.installation import Installation

FATAL_PROBES = ("startupProbe", "livenessProbe")
# For the kubelet to stop the container, and to report that.
_REPORT_SECONDS = 5


def seconds_to_watch(after: Installation, pods: Iterable[Pod]) -> float:
    """Return how long a canary has to stay up to show that its probes succeed, or 0 if the pods have shown that."""
    probes = [probe for name in FATAL_PROBES if (probe := after.container.get(name))]
    if not probes or all(_has_same_probes(after.container, pod.container) for pod in pods):
        return 0
    # Behind a shell, kube-proxy misses the SIGTERM and lives out its grace period.
    is_behind_shell = bool(after.obstacle) or after.line.script is not None
    grace = after.template["spec"].get("terminationGracePeriodSeconds", 30) if is_behind_shell else 0
    return float(sum(map(_seconds_to_fail, probes)) + grace + _REPORT_SECONDS)


def _has_same_probes(new: Json, old: Json) -> bool:
    """Return whether two containers have the same probes. An exec probe depends on the image too."""
    if any(new.get(name) != old.get(name) for name in FATAL_PROBES):
        return False
    has_exec = any("exec" in new.get(name, {}) for name in FATAL_PROBES)
    return not has_exec or new["image"] == old.get("image")


def _seconds_to_fail(probe: Json) -> int:
    """Return how long a probe can take to fail. Its first try comes up to one period after the delay."""
    period = max(probe.get("periodSeconds", 10), timeout := probe.get("timeoutSeconds", 1))
    return int(probe.get("initialDelaySeconds", 0) + probe.get("failureThreshold", 3) * period + timeout)
