"""What the machine asks for."""

from dataclasses import dataclass

from kubectl_kproxy.model import Node
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.record.history import Outcome
from kubectl_kproxy.rollout.causes import Cause
from kubectl_kproxy.rollout.instance import Instance


@dataclass(frozen=True, slots=True)
class Alarm:
    """Send AlarmRang at this time, for one node or for the whole rollout (None)."""

    name: str | None
    at: float


@dataclass(frozen=True, slots=True)
class RunCheck:
    """Run the operator's --check, and send CheckEnded."""

    names: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeAction:
    """Do something on one node, and send Answered. The ticket tells whether the node still waits for that answer."""

    node: Node
    ticket: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Supply(NodeAction):
    """Make the instance that the controller does not make."""


@dataclass(frozen=True, slots=True, kw_only=True)
class InstanceAction(NodeAction):
    """Do something about one instance."""

    instance: Instance


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey(InstanceAction):
    """Judge the instance that is about to go. With `probes`, also note which traffic works now."""

    is_untouched: bool
    probes: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Prewarm(InstanceAction):
    """Write the new mode's rules while this instance still serves. The verdict, if any, is that the mode fails."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Replace(InstanceAction):
    """Delete the instance, in one try. In a trial, put ours in its place."""

    is_trial: bool
    # How often the controller has made an instance before ours could arrive, if it made this one so.
    lost_races: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Withdraw(InstanceAction):
    """Delete an instance on a node that is set aside. Left alone, it would run the change with nobody watching."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ExplainDeletion(InstanceAction):
    """Find out, and not from a watch, why an instance that was deleted long ago is still there."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Verify(InstanceAction):
    """Judge a new instance. With `wants_quote`, add kube-proxy's own words to any failure."""

    is_fresh: bool
    wants_quote: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class CleanRules(InstanceAction):
    """Remove the rules of the modes that the instance does not run."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ProbeTraffic(InstanceAction):
    """Test the node's traffic, and compare it with what worked before. With `is_first`, no node has passed yet."""

    is_first: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Keep(InstanceAction):
    """Keep the node from restoring itself, or say why it is too late for that."""


# The lock is not given up, and no rollback begins, before each of these has been answered.
WRITES = (Replace, Withdraw, Keep)


@dataclass(frozen=True, slots=True)
class Step:
    """Do something to the record, or to the settings that all nodes share, and send StepEnded. One at a time."""


@dataclass(frozen=True, slots=True)
class Lock(Step):
    """Take the lock, and record the change as unfinished."""

    outcome: Outcome
    failing: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Prepare(Step):
    """Get ready for a stage that writes no shared settings, and return its goal."""

    with_change: bool


@dataclass(frozen=True, slots=True)
class Write(Step):
    """Write the change, and return the goal of the forward stage."""


@dataclass(frozen=True, slots=True)
class Revert(Step):
    """Undo what was written, and return the goal of the rollback."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Release(Step):
    """Hand the pace back to the controller, which must spare the `stranded` instances: none would follow them."""

    is_rollback: bool
    replaced: tuple[Instance, ...] = ()
    stranded: tuple[Instance, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class SaveOutcome(Step):
    """Write the outcome into the record. The last one also gives up the lock."""

    outcome: Outcome
    causes: tuple[Cause, ...]
    failing: tuple[str, ...]
    is_last: bool


@dataclass(frozen=True, slots=True)
class Announcement:
    """Tell the operator something."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AnnounceVerdict(Announcement):
    """A node has its verdict."""

    name: str
    verdict: Verdict
    is_canary: bool
    is_excused: bool
    is_rollback: bool
    done: int
    total: int


@dataclass(frozen=True, slots=True)
class AnnounceSoak(Announcement):
    """The canary is being watched."""

    name: str
    seconds: float


@dataclass(frozen=True, slots=True)
class AnnounceCheck(Announcement):
    """--check has passed."""

    names: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class AnnounceWait(Announcement):
    """Nothing can be done until these nodes turn Ready, or NotReady."""

    names: tuple[str, ...]
    for_ready: bool


@dataclass(frozen=True, slots=True)
class AnnounceWrite(Announcement):
    """The trial has passed."""


@dataclass(frozen=True, slots=True)
class AnnounceRollback(Announcement):
    """The rollback begins, after this many nodes had passed."""

    cause: Cause
    passed: int


Action = Alarm | RunCheck | NodeAction | Step | Announcement
