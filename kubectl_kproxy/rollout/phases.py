"""The phases that a node goes through in each stage, and every transition between them.

A phase that does not apply is passed through at once. A test checks docs/dev/architecture.md against this file.
"""

from dataclasses import dataclass

from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.rollout.instance import Instance, ProcessId


@dataclass(frozen=True)
class Phase:
    """Where one node stands, and what it needs to remember there."""


@dataclass(frozen=True)
class Outside(Phase):
    """The stage is not about this node."""


@dataclass(frozen=True)
class Queued(Phase):
    """It waits for its turn."""


@dataclass(frozen=True)
class Surveying(Phase):
    """Its old kube-proxy is being judged, so that a failure from before is not held against the change."""

    process: ProcessId | None


@dataclass(frozen=True)
class Prewarming(Phase):
    """It is getting the new mode's rules, while its old kube-proxy still serves."""

    process: ProcessId | None


@dataclass(frozen=True)
class AwaitingDeletion(Phase):
    """Its turn has come, and it loses its old instance as soon as that is safe."""


@dataclass(frozen=True)
class Deleting(Phase):
    """Its old instance is on its way out."""

    instance_id: str
    since: float


@dataclass(frozen=True)
class DeletionFailed(Phase):
    """A request has failed, and may have gone through all the same."""

    since: float
    retry_at: float


@dataclass(frozen=True)
class Verifying(Phase):
    """Its new instance is being judged, again and again until it passes or has had its time."""

    since: float
    # The instance as it was at `since`. When it moves on, such as from waiting to running, the time starts anew.
    instance: Instance | None = None
    next_try: float = 0
    passing_since: float | None = None
    # The time is up, and one more request is to get kube-proxy's own words.
    is_last_try: bool = False
    has_soaked: bool = False


@dataclass(frozen=True)
class Passing(Phase):
    """The base of the phases that follow a verdict which passes."""

    verdict: Verdict


@dataclass(frozen=True)
class CleaningRules(Passing):
    """The rules of the mode that ran before are being removed."""


@dataclass(frozen=True)
class Probing(Passing):
    """Its traffic is being tested."""


@dataclass(frozen=True)
class Soaking(Passing):
    """It has to stay up for --soak or minReadySeconds."""

    until: float | None = None


@dataclass(frozen=True)
class AwaitingCheck(Passing):
    """It waits for the operator's --check."""


@dataclass(frozen=True)
class Confirming(Passing):
    """It is being told to keep the change, which it would otherwise undo by itself."""


@dataclass(frozen=True)
class Done(Phase):
    """It has passed or failed."""

    verdict: Verdict


@dataclass(frozen=True)
class SetAside(Phase):
    """It can neither pass nor fail for now: it is NotReady, does not respond, or would get no new instance."""

    verdict: Verdict
    # As they were then.
    instances: tuple[Instance, ...]


_PROCESS_CHANGED = "its process changes"
# From each phase: the phases that may follow, and when. `NodeProgress.enter` allows no other.
TRANSITIONS: dict[type[Phase], dict[type[Phase], str]] = {
    Outside: {Queued: "the stage is about it"},
    Queued: {
        Surveying: "its turn, or it restarted",
        AwaitingDeletion: "it would get no new instance",
        Verifying: "it has no old instance",
    },
    Surveying: {AwaitingDeletion: "judged", Prewarming: "judged, in a switch of the mode", Queued: "not its turn"},
    Prewarming: {Surveying: "it has the new rules", Queued: "its process changes", Done: "the new mode fails"},
    AwaitingDeletion: {Deleting: "the budget has room", Queued: "no room, or no old instance", Done: "too many tries"},
    Deleting: {Verifying: "it is gone", DeletionFailed: "the request failed", Done: "it is stuck"},
    DeletionFailed: {Deleting: "it went through", AwaitingDeletion: "again", Surveying: "again, if it was down"},
    Verifying: {
        CleaningRules: "passes",
        AwaitingCheck: "passes after the soak",
        Done: "fails",
        Deleting: "someone deletes it",
        AwaitingDeletion: "the wrong instance came",
        Queued: "an instance from before is wrong",
    },
    CleaningRules: {Probing: "cleaned", Verifying: _PROCESS_CHANGED},
    Probing: {Soaking: "traffic flows", Done: "traffic fails", Verifying: _PROCESS_CHANGED},
    Soaking: {Verifying: "the soak ends, or its process changes", AwaitingCheck: "no soak"},
    AwaitingCheck: {Confirming: "the check passes", Verifying: _PROCESS_CHANGED},
    Confirming: {Done: "confirmed", Verifying: _PROCESS_CHANGED},
    Done: {Verifying: _PROCESS_CHANGED},
    SetAside: {Queued: "it is back"},
}
# These may follow any phase.
FROM_ANY: dict[type[Phase], str] = {SetAside: "NotReady, not responding, or tainted", Outside: "no longer wanted"}
