"""What the machine is told."""

from dataclasses import dataclass, field

from kubectl_kproxy.model import Node
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.rollout.actions import NodeAction
from kubectl_kproxy.rollout.causes import Cause
from kubectl_kproxy.rollout.instance import Instance
from kubectl_kproxy.rollout.stages import Goal


@dataclass(frozen=True, slots=True)
class Event:
    """Something that has happened."""


@dataclass(frozen=True, slots=True)
class Started(Event):
    """The first event of every run."""


@dataclass(frozen=True, slots=True)
class AlarmRang(Event):
    """An Alarm is due. It means only that time has passed, so one that is no longer needed does no harm."""

    name: str | None


@dataclass(frozen=True, slots=True)
class NodeSeen(Event):
    """A node has joined or changed."""

    node: Node
    is_reachable: bool = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class NodeLeft(Event):
    """A node is no longer in the cluster."""

    name: str


@dataclass(frozen=True, slots=True)
class InstancesSeen(Event):
    """These are all the instances that a node has now."""

    name: str
    instances: tuple[Instance, ...]


@dataclass(frozen=True, slots=True)
class ControllerSeen(Event):
    """The controller has acted on this generation of the shared settings."""

    generation: int


@dataclass(frozen=True, slots=True)
class ApiSeen(Event):
    """Objects of one kind can be neither watched nor listed, or with no error can be again."""

    kind: str
    error: str


@dataclass(frozen=True, slots=True)
class Answered(Event):
    """A NodeAction has ended. `cause` is why it failed; a write may have gone through all the same."""

    action: NodeAction
    verdict: Verdict | None = None
    cause: Cause | None = None


@dataclass(frozen=True, slots=True)
class CheckEnded(Event):
    """--check has exited with this code."""

    code: int


@dataclass(frozen=True, slots=True)
class StepEnded(Event):
    """The pending Step has ended. `is_partial` says that others' edits keep the old state from being restored."""

    goal: Goal | None = None
    is_partial: bool = False
    cause: Cause | None = None


@dataclass(frozen=True, slots=True)
class Halted(Event):
    """A signal has come, another writer has changed the settings, or the lock is lost."""

    cause: Cause
