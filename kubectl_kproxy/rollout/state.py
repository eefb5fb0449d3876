"""Everything that the machine knows."""

import math
from dataclasses import dataclass, field

from immutables import Map

from kubectl_kproxy.record.history import Outcome
from kubectl_kproxy.rollout import phases
from kubectl_kproxy.rollout.actions import Action, Alarm, Step
from kubectl_kproxy.rollout.causes import Cause
from kubectl_kproxy.rollout.config import RunConfig
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.stages import Goal, Stage


@dataclass(slots=True, eq=False)
class Rollout:
    """The state of one run. `step` assigns only to its own copy of this, and every value in it is immutable."""

    config: RunConfig
    stage: Stage
    schedule: Schedule
    # Whether instances that start may load the change.
    is_written: bool = False

    # The present stage. It has no goal while the steps before or after it are taken.
    goal: Goal | None = None
    stage_began: float = 0
    passed: int = 0
    # The nodes that --check is running for.
    checking: tuple[str, ...] = ()
    check_began: float = 0
    # Since when no node has been in its turn, although the stage is not through.
    stalled_since: float | None = None

    # What the stages so far have shown. A rollback needs no canary, and so is past it from its start.
    is_past_canary: bool = False
    has_seen_traffic: bool = False
    probed_kinds: frozenset[object] = frozenset()
    # How many turns have begun with a probe.
    probed_turns: int = 0
    # The canary as it was when it passed the trial, and all nodes as they were when the rollback began.
    trial_canary: NodeProgress | None = None
    before_rollback: Map[str, NodeProgress] = field(default_factory=Map)

    # The steps between stages: those to come, and the one that is being taken.
    agenda: tuple[Step, ...] = ()
    pending: Step | None = None
    pending_since: float = 0
    # How many writes on nodes have had no answer yet, and since when such writes have been failing.
    unanswered: int = 0
    refused_since: float | None = None

    # How it ends. `stored` is what the record says, once we have the lock.
    stored: Outcome | None = None
    causes: tuple[Cause, ...] = ()
    # A stop that is due, and that is made once the pending step or the present event has been dealt with.
    deferred: Cause | None = None
    # Whether others' edits have kept a rollback from restoring everything.
    is_partial: bool = False
    # Whether the operator has asked to stop, so that nothing is waited for patiently any more.
    is_hurried: bool = False
    is_over: bool = False

    # The control plane. `api_errors` has the kinds of object that can be neither watched nor listed.
    controller_generation: int = 0
    last_progress: float = 0
    api_errors: Map[str, str] = field(default_factory=Map)
    api_outages: int = 0
    api_changed: float = 0
    api_reachable_since: float = 0

    now: float = 0
    # The end of --timeout, and the alarm that is set for the rollout as a whole.
    deadline: float = math.inf
    alarm: float = math.inf

    @property
    def covered(self) -> list[NodeProgress]:
        """The nodes that the present stage is about."""
        return [node for node in self.schedule.nodes.values() if not isinstance(node.phase, phases.Outside)]

    def check_deadline(self, moment: float, todo: list[Action]) -> bool:
        """Return whether this moment has come. If it has not, make sure that an alarm rings by then."""
        if self.now < moment < self.alarm:
            self.alarm = moment
            todo.append(Alarm(None, moment))
        return self.now >= moment
