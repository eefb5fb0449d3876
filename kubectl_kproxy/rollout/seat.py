"""One node's place in a rollout."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from kubectl_kproxy.model import Node, Pod
from kubectl_kproxy.nodes.judge import DOWN, PASSING, Verdict
from kubectl_kproxy.reasons import Reason

Process = tuple[str, str]
# For a node whose process from before the change is gone.
GONE: Process = ("", "")
# These say nothing for or against the change.
_ASIDE = frozenset({Reason.NOT_READY, Reason.WOULD_NOT_COME_BACK, Reason.KUBELET_SILENT, Reason.NODE_LOST})


class Phase(Enum):
    OUTSIDE = auto()
    QUEUED = auto()
    SURVEYING = auto()
    # Its turn has come, and it waits for the controller or the API server.
    CLEARED = auto()
    LEAVING = auto()
    ARRIVING = auto()
    TIDYING = auto()
    DIALLING = auto()
    RESTING = auto()
    # It has passed, and waits for --check.
    HELD = auto()
    KEEPING = auto()
    SETTLED = auto()


_AT_REST = frozenset({Phase.OUTSIDE, Phase.QUEUED, Phase.HELD, Phase.SETTLED})


def as_started(pod: Pod) -> Pod:
    """Its first container keeps one name, so that the kubelet's report of it is not taken for another process."""
    return pod if pod.fault or pod.restarts else replace(pod, state="running", container_id="first")


def _may_run(pod: Pod) -> bool:
    """A process that gets its SIGTERM behind a shell, or in its first moments, lives out the whole grace period."""
    return pod.is_scheduled and pod.state != "terminated"


@dataclass(frozen=True, slots=True)
class Seat:
    node: Node
    pods: tuple[Pod, ...] = ()

    # What holds through all courses: the process from before the change, and the verdict on it.
    original: Process | None = None
    before: Verdict | None = None
    # The pod that we deleted last, and whether the kubelet has ever acted on a deletion of ours.
    taken: str = ""
    has_acted: bool = False
    # The process that was last judged, and the verdict's reason.
    known: Process | None = None
    known_as: Reason | None = None
    # A pod that was seen working before its kubelet had reported its container.
    early: str = ""

    # What holds for one course.
    phase: Phase = Phase.OUTSIDE
    verdict: Verdict | None = None
    # A pod that has to go, whatever its kind; and one that was there before us, whose trouble may be long past.
    doomed: str = ""
    found: str = ""
    tries: int = 0
    is_admitted: bool = False
    # Whether the pod that we deleted was serving. Then it counts, whatever it was like before the change.
    was_serving: bool = False
    is_canary: bool = False
    is_probed: bool = False
    has_rested: bool = False
    has_returned: bool = False
    is_supplied: bool = False
    # What the latest probe found, if that is neither a failure nor a clean pass.
    traffic: Verdict | None = None

    # The present wait: what it is for, since when, and when to try next.
    subject: object = None
    since: float = 0
    due: float = 0
    passes_since: float | None = None
    ticket: int = 0
    is_asking: bool = False

    def with_pods(self, pods: tuple[Pod, ...]) -> "Seat":
        return replace(self, pods=tuple(as_started(pod) if pod.uid == self.early else pod for pod in pods))

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def pod(self) -> Pod | None:
        """The newest, and one that is being deleted only if there is no other."""
        if len(self.pods) == 1:
            return self.pods[0]
        return max(self.pods, key=lambda pod: (not pod.deleting, pod.created), default=None)

    @property
    def going(self) -> Pod | None:
        """A pod that is being deleted, for as long as no successor runs or its own process may."""
        has_successor = any(pod.state == "running" and not pod.deleting for pod in self.pods)
        return next((pod for pod in self.pods if pod.deleting and (_may_run(pod) or not has_successor)), None)

    @property
    def is_crowded(self) -> bool:
        """Whether there may be two kube-proxies. The first has the ports, and answers for both."""
        return sum(map(_may_run, self.pods)) > 1

    @property
    def process(self) -> Process | None:
        return pod.process if (pod := self.pod) else None

    @property
    def is_busy(self) -> bool:
        return self.phase not in _AT_REST

    @property
    def was_down(self) -> bool:
        return self.known_as in DOWN

    @property
    def was_failing(self) -> bool:
        return self.before is not None and self.before.reason in DOWN

    @property
    def traffic_before(self) -> Reason | None:
        """Why its probe before the change makes it a poor canary, if it does."""
        return self.before.traffic if self.before else None

    @property
    def has_trial(self) -> bool:
        return any(pod.trial for pod in self.pods)

    @property
    def is_touched(self) -> bool:
        """Whether it may run the change. A container that restarts loads the ConfigMap as it is then."""
        if self.taken or self.original == GONE:
            return True
        return self.process != self.original and not (self.was_failing and self.is_down)

    @property
    def is_down(self) -> bool:
        pod = self.pod
        return pod is None or pod.state != "running" or (self.was_down and self.known == pod.process)

    @property
    def is_excused(self) -> bool:
        """Whether its trouble is its own. A canary has to work, and an old counter excuses only that same failure."""
        if self.is_canary or self.before is None:
            return False
        earlier = Reason.SYNC_FAILS if self.before.reason is Reason.SYNCS_FAILED_EARLIER else self.before.reason
        return self.was_failing or (self.has_failed and self.reason is earlier)

    @property
    def reason(self) -> Reason | None:
        return self.verdict.reason if self.verdict and self.phase is Phase.SETTLED else None

    @property
    def has_failed(self) -> bool:
        return self.reason is not None and self.reason not in PASSING and self.reason not in _ASIDE

    @property
    def is_out(self) -> bool:
        """Whether it is, or may at any moment be, without a working kube-proxy because of us."""
        if self.phase in (Phase.OUTSIDE, Phase.QUEUED) or (self.is_excused and not self.was_serving):
            return False
        if self.reason is Reason.KUBELET_SILENT:
            return self.has_acted and all(pod.state != "running" for pod in self.pods)
        if self.reason is Reason.WOULD_NOT_COME_BACK:
            return self.is_touched and (self.is_down or self.has_trial)  # no pod follows that trial
        return self.phase is not Phase.SETTLED or self.reason in DOWN
