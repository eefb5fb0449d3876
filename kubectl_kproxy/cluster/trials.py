"""What a trial pod says about itself."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kubectl_kproxy.model import Finding, Node, Pod, PodFault, listed
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.base import moment


@dataclass(frozen=True)
class Trial:
    """The change that a trial pod runs, as its annotation gives it."""

    change: int = 0
    user: str = "someone"
    command: str = "a change"
    # Where its kube-proxy can be read, which the DaemonSet's settings need not tell.
    metrics: str = ""

    @classmethod
    def read(cls, pod: Pod) -> "Trial":
        """Parse a pod's annotation. One that cannot be parsed gives the defaults."""
        try:
            data = json.loads(pod.trial)
            return cls(int(data["change"]), str(data["user"]), str(data["command"]), str(data["metrics"]))
        except (ValueError, KeyError, TypeError):
            return cls()

    def annotation(self) -> str:
        """Return the value of the annotation."""
        return json.dumps({"change": self.change, "user": self.user, "command": self.command, "metrics": self.metrics})


def running(pods: Iterable[Pod]) -> dict[Trial, list[Pod]]:
    """Group the trial pods that have not ended by their change."""
    found: dict[Trial, list[Pod]] = defaultdict(list)
    for pod in sorted((pod for pod in pods if pod.trial), key=lambda pod: pod.node):
        if not pod.deleting and pod.fault is not PodFault.TRIAL_EXPIRED:
            found[Trial.read(pod)].append(pod)
    return found


def _live(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for own in running(pods).values() for pod in own]


def end(pods: Iterable[Pod]) -> float:
    """Return when the last of these pods ends, by the API server's clock. The kubelet ends it a moment later."""
    return max(pod.created + pod.lifetime for pod in pods)


def ends(pods: list[Pod]) -> str:
    """Format the time, or the range of times, at which these pods end."""
    times = sorted(end([pod]) for pod in pods) or [0]
    first = moment(times[0])
    last = moment(times[-1])
    return f"between {first} and {last}" if times[-1] - times[0] > 60 else f"{last}"


def find_pods(pods: Iterable[Pod], token: str | None) -> list[Pod]:
    """Return the live trial pods with a change's token. Its number is not unique if the record was deleted."""
    return [pod for pod in _live(pods) if pod.token == token]


def described(trial: Trial, pods: list[Pod]) -> str:
    """Say who runs which temporary change, where, and until when."""
    where = listed([pod.node for pod in pods])
    return f"change {trial.change} by {trial.user} runs temporarily on {where} until {ends(pods)}: `{trial.command}`"


def notes(pods: Iterable[Pod]) -> list[Finding]:
    """Return a note for each temporary change that is running."""
    return [
        Finding(
            "note", described(trial, own), f"to end it now: kubectl kproxy undo {trial.change}", FindingReason.TRIAL
        )
        for trial, own in running(pods).items()
    ]


def stranded(pods: Iterable[Pod], nodes: Iterable[Node], installation: Installation) -> Iterator[Finding]:
    """Yield a problem for each node where a taint will keep the next pod away when the trial pod ends."""
    placement = Placement(installation.template["spec"])
    by_node = {pod.node: pod for pod in _live(pods)}
    for node in nodes:
        if node.name in by_node and placement.fit(node) is Fit.KEEPS:
            when = ends([by_node[node.name]])
            message = (
                f"{node.name} loses kube-proxy at {when}: the temporary change ends, and a taint prevents a new pod"
            )
            yield Finding(
                "problem",
                message,
                "remove the taint before then, or add a toleration to the DaemonSet",
                FindingReason.WOULD_NOT_COME_BACK,
            )
