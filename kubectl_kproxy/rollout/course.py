"""Where a rollout is heading. A trial, the change itself and a rollback are one machine: what differs is here."""

import math
from dataclasses import dataclass

from kubectl_kproxy.model import Pod
from kubectl_kproxy.nodes.judge import Verdict
from kubectl_kproxy.plan.placement import Placement
from kubectl_kproxy.reasons import Reason


@dataclass(frozen=True, kw_only=True)
class Course:
    # Nothing shared is written, and nodes get pods of our own.
    is_trial: bool = False
    # But here the canary gets the DaemonSet's pod. Trials end unwatched, so before several begin, one end is watched.
    is_rehearsal: bool = False
    # It covers only the nodes that were touched, and has no canary, soak or check.
    is_back: bool = False
    ends_with_canary: bool = False
    failures_allowed: int = 0


TRIAL = Course(is_trial=True, ends_with_canary=True)
REHEARSAL = Course(is_trial=True, is_rehearsal=True, ends_with_canary=True)
TEMPORARY = Course(is_trial=True)
FORWARD = Course()
# One node's own trouble need not keep the others from being restored. A second means that the old settings fail too.
BACK = Course(is_back=True, failures_allowed=1)


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The pod that each node is to have."""

    # Its CHANGE_ANNOTATION.
    token: str | None
    placement: Placement
    is_trial: bool = False
    # The DaemonSet's generation. A controller that has not seen it would replace a pod with one of the old template.
    generation: int = 0
    # A pod that is there already will do if it has the token, is no older than this, and has this template generation.
    made_since: float = math.inf
    template_generation: int | None = None
    # Whether a node has something to be tidied once its new kube-proxy works.
    tidies: bool = False
    # Whether kube-proxy removes another mode's rules before it opens its ports.
    starts_slowly: bool = False
    # Whether a node restores itself unless it is told that it has passed.
    confirms: bool = False

    def is_kind(self, pod: Pod) -> bool:
        return pod.token == self.token and bool(pod.trial) == self.is_trial

    def will_do(self, pod: Pod) -> bool:
        is_recent = pod.created >= self.made_since and self.template_generation in (None, pod.template_generation)
        return self.is_kind(pod) and is_recent


@dataclass(frozen=True)
class Cause:
    """Why a rollout stopped."""

    reason: Reason
    nodes: tuple[str, ...] = ()
    # If a node failed: the verdict on it.
    verdict: Verdict | None = None
    is_canary: bool = False
    # Whether the node failed in the same way before the change.
    is_unchanged: bool = False
    # What is known beyond the reason: a signal's name, an exit code, or the words of the API server.
    evidence: str = ""
    hint: str = ""
