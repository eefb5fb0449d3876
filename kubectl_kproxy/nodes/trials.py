"""What a trial pod says about itself."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kubectl_kproxy.model import Finding, Node, Pod, listed
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.reports.base import moment


@dataclass(frozen=True)
class Trial:
    change: int = 0
    user: str = "someone"
    command: str = "a change"
    # Where its kube-proxy can be read, which the DaemonSet's settings need not tell.
    metrics: str = ""

    @classmethod
    def of(cls, pod: Pod) -> "Trial":
        try:
            data = json.loads(pod.trial)
            return cls(int(data["change"]), str(data["user"]), str(data["command"]), str(data["metrics"]))
        except (ValueError, KeyError, TypeError):
            return cls()

    def annotation(self) -> str:
        return json.dumps({"change": self.change, "user": self.user, "command": self.command, "metrics": self.metrics})


def running(pods: Iterable[Pod]) -> dict[Trial, list[Pod]]:
    found: dict[Trial, list[Pod]] = defaultdict(list)
    for pod in sorted((pod for pod in pods if pod.trial), key=lambda pod: pod.node):
        if not pod.deleting and pod.fault is not Reason.TRIAL_EXPIRED:
            found[Trial.of(pod)].append(pod)
    return found


def _live(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for own in running(pods).values() for pod in own]


def end(pods: Iterable[Pod]) -> float:
    """By the API server's clock. The kubelet counts from a moment later, by a clock that may be wrong."""
    return max(pod.created + pod.lifetime for pod in pods)


def ends(pods: list[Pod]) -> str:
    times = sorted(end([pod]) for pod in pods) or [0]
    first, last = moment(times[0]), moment(times[-1])
    return f"between {first} and {last}" if times[-1] - times[0] > 60 else f"{last}"


def of_change(pods: Iterable[Pod], token: str | None) -> list[Pod]:
    """Its number may have been given out again, since the record can be deleted."""
    return [pod for pod in _live(pods) if pod.token == token]


def described(trial: Trial, pods: list[Pod]) -> str:
    where = listed([pod.node for pod in pods])
    return f"{trial.user} is trying `{trial.command}` on {where} until {ends(pods)} (change {trial.change})"


def notes(pods: Iterable[Pod]) -> list[Finding]:
    return [
        Finding("note", described(trial, own), f"to end it now: kubectl kproxy undo {trial.change}", Reason.TRIAL)
        for trial, own in running(pods).items()
    ]


def stranded(pods: Iterable[Pod], nodes: Iterable[Node], installation: Installation) -> Iterator[Finding]:
    """Nothing can keep a trial from ending, and after a new taint no pod follows it."""
    placement, by_node = Placement(installation.template["spec"]), {pod.node: pod for pod in _live(pods)}
    for node in nodes:
        if node.name in by_node and placement.of(node) is Fit.KEEPS:
            when = ends([by_node[node.name]])
            message = f"{node.name} loses kube-proxy at {when}: its trial ends, and a taint keeps the next pod away"
            yield Finding(
                "problem", message, "remove the taint before then, or tolerate it", Reason.WOULD_NOT_COME_BACK
            )
