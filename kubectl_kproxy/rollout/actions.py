"""What the machine asks for."""

from dataclasses import dataclass

from kubectl_kproxy.model import Node, Pod
from kubectl_kproxy.nodes.judge import Verdict
from kubectl_kproxy.record.history import Outcome
from kubectl_kproxy.rollout.course import Cause


@dataclass(frozen=True, slots=True)
class Alarm:
    name: str | None
    at: float


@dataclass(frozen=True, slots=True)
class Request:
    """About one node. The answer repeats the ticket, and is dropped if the node has moved on since."""

    node: Node
    ticket: int


@dataclass(frozen=True, slots=True)
class Supply(Request):
    """Make the pod that the controller does not make."""


@dataclass(frozen=True, slots=True)
class AboutPod(Request):
    pod: Pod


@dataclass(frozen=True, slots=True)
class Survey(AboutPod):
    """Judge the pod that is about to go. With `probes`, note the traffic that works now."""

    is_untouched: bool
    probes: bool


@dataclass(frozen=True, slots=True)
class Replace(AboutPod):
    """Delete the pod, in one try. In a trial, put ours in its place."""

    is_trial: bool
    # Whether this pod was made and scheduled before ours could arrive, as the next one may be.
    was_quicker: bool


@dataclass(frozen=True, slots=True)
class Withdraw(AboutPod):
    """Delete a pod that cannot start now. Left alone, it would run the change later, with nobody watching."""


@dataclass(frozen=True, slots=True)
class Confirm(AboutPod):
    """Find out, and not from a watch, whether a pod that was deleted long ago is still there and running."""


@dataclass(frozen=True, slots=True)
class Look(AboutPod):
    """Judge a new pod. A failure that has lasted needs kube-proxy's own words."""

    is_fresh: bool
    wants_words: bool


@dataclass(frozen=True, slots=True)
class Tidy(AboutPod):
    pass


@dataclass(frozen=True, slots=True)
class Dial(AboutPod):
    """Probe the node's traffic, and compare it with what worked before. With `is_first`, no node has passed yet."""

    is_first: bool


@dataclass(frozen=True, slots=True)
class Keep(AboutPod):
    """It has passed every test. Keep the node from restoring itself, or say why it is too late for that."""


@dataclass(frozen=True, slots=True)
class Check:
    """Run the operator's --check."""

    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Step:
    """Something done to the objects that all nodes share, or to the record. Steps are taken one at a time."""


@dataclass(frozen=True, slots=True)
class Lock(Step):
    """Take the lock, and record the change as unfinished."""

    outcome: Outcome
    failing: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Prepare(Step):
    """Get ready for a trial, or for the rehearsal of its end."""

    is_rehearsal: bool


@dataclass(frozen=True, slots=True)
class Write(Step):
    pass


@dataclass(frozen=True, slots=True)
class Revert(Step):
    pass


@dataclass(frozen=True, slots=True)
class Release(Step):
    """Hand the pace back to the controller, which must spare the `stranded` pods."""

    is_back: bool
    replaced: tuple[Pod, ...]
    stranded: tuple[Pod, ...]


@dataclass(frozen=True, slots=True)
class Store(Step):
    """The last one also gives up the lock."""

    outcome: Outcome
    causes: tuple[Cause, ...]
    failing: tuple[str, ...]
    is_last: bool


@dataclass(frozen=True, slots=True)
class News:
    """For the operator."""


@dataclass(frozen=True, slots=True)
class Judged(News):
    name: str
    verdict: Verdict
    is_canary: bool
    is_excused: bool
    is_back: bool
    done: int
    total: int


@dataclass(frozen=True, slots=True)
class Soaking(News):
    name: str
    seconds: float


@dataclass(frozen=True, slots=True)
class CheckPassed(News):
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Awaiting(News):
    """Nothing can be done until these nodes turn Ready, or NotReady."""

    names: tuple[str, ...]
    ready: bool


@dataclass(frozen=True, slots=True)
class Sharing(News):
    """The trial has passed."""


@dataclass(frozen=True, slots=True)
class Turning(News):
    cause: Cause
    passed: int


Action = Alarm | Request | Check | Step | News

# The lock is not given up, and no rollback begins, before each of these has been answered.
WRITES = (Replace, Withdraw, Keep)
