"""Everything that the machine knows."""

import math
from collections.abc import Set
from dataclasses import dataclass, field

from immutables import Map

from kubectl_kproxy.record.history import Outcome
from kubectl_kproxy.rollout.actions import Step
from kubectl_kproxy.rollout.course import Cause, Course, Goal
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.seat import Seat


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What is fixed for one run."""

    policy: Policy
    budget: int
    min_ready: float = 0
    # With `restart --node` or --for, the nodes that it is about.
    only: Set[str] = frozenset()
    # Failing nodes that make better canaries than any working one.
    preferred: Set[str] = frozenset()
    # Nodes whose turn stops their part of the control plane. They go last, alone, and only while the others are well.
    servers: Set[str] = frozenset()
    # Whether the operator was told that nodes cannot be read.
    is_blind: bool = False
    # Whether an earlier run of this change got past its canary.
    was_proven: bool = False
    # Whether we may make a pod of the DaemonSet's, should the controller not.
    may_supply: bool = False
    # The outcome of a rollback that succeeds.
    way_back: Outcome = "rolled-back"


@dataclass(slots=True, eq=False)
class Rollout:
    """`step` assigns only to its own copy of this, and every value in it is immutable."""

    terms: Terms
    course: Course
    schedule: Schedule
    # What the record says, once we have the lock. It changes only when the record has changed.
    stored: Outcome | None = None
    # Whether pods that start may load the change.
    is_shared: bool = False

    # None while the steps between two courses are taken.
    goal: Goal | None = None
    passed: int = 0
    is_proven: bool = False
    # Whether some node has shown that Services work with the change.
    has_flowed: bool = False
    probed_kinds: frozenset[object] = frozenset()
    checking: tuple[str, ...] = ()
    # The seat that passed the trial, as it was then.
    trial: Seat | None = None
    # The seats as they stood when the rollout turned back.
    forward: Map[str, Seat] = field(default_factory=Map)

    agenda: tuple[Step, ...] = ()
    pending: Step | None = None
    # Deletions that have had no answer yet.
    unanswered: int = 0
    causes: tuple[Cause, ...] = ()
    # A stop that waits for the pending step.
    deferred: Cause | None = None
    is_partial: bool = False
    is_over: bool = False

    observed: int = 0
    unsighted: Map[str, str] = field(default_factory=Map)
    outages: int = 0
    is_hurried: bool = False

    # Times. `alarm` is the one that is set for the whole.
    now: float = 0
    alarm: float = math.inf
    deadline: float = math.inf
    course_began: float = 0
    pending_since: float = 0
    check_began: float = 0
    sight_changed: float = 0
    sighted_since: float = 0
    last_progress: float = 0
    stalled_since: float | None = None
    refused_since: float | None = None
