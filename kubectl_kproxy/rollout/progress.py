"""One node's progress in a rollout."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from kubectl_kproxy.model import Node
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.rollout import phases
from kubectl_kproxy.rollout.instance import Instance, ProcessId
from kubectl_kproxy.rollout.phases import Phase

# In place of the original process, for a node that an earlier run of the change has reached.
REPLACED: ProcessId = ("", "")


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeHistory:
    """What is remembered about a node through all stages."""

    # The process from before the change, and the verdict on it.
    original: ProcessId | None = None
    before: Verdict | None = None
    # The process that was last judged, and the verdict on it.
    judged: ProcessId | None = None
    judged_as: Verdict | None = None
    # The instance that we deleted last, and whether the node has ever acted on a deletion of ours.
    deleted: str = ""
    has_responded: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn:
    """What is remembered about a node through one stage."""

    # An instance that has to go even if it matches the goal.
    outdated: str = ""
    # An instance that was there before the stage, and whose trouble may be long past.
    inherited: str = ""
    # How often kube-proxy has started anew, for whatever reason. That must not go on for ever.
    starts: int = 0
    # What the latest probe found, if that is neither a failure nor a clean pass.
    traffic: Verdict | None = None

    # The roles that pacing gives it.
    is_admitted: bool = False
    is_canary: bool = False
    is_probed: bool = False

    # The instance that we deleted was serving. Then the node counts against the budget, whatever it was like before.
    was_serving: bool = False
    # It has the new mode's rules since its turn began.
    is_prewarmed: bool = False
    # It was NotReady and is back, so a restart of its kube-proxy is no failure.
    has_returned: bool = False
    # We have made the instance that the controller did not make.
    is_supplied: bool = False
    # We have had an instance replaced that the scheduler had set aside.
    is_requeued: bool = False


@dataclass(frozen=True, slots=True)
class NodeProgress:
    """A node, its instances as they are now, and how far the rollout has got with it."""

    node: Node
    instances: tuple[Instance, ...] = ()
    # Whether its target can act on it. For a DaemonSet, that is whether it is Ready.
    is_reachable: bool = True
    history: NodeHistory = field(default_factory=NodeHistory)
    turn: Turn = field(default_factory=Turn)
    phase: Phase = field(default_factory=phases.Outside)
    # The number of the latest request about it, and whether the answer to that is still wanted.
    ticket: int = 0
    is_asking: bool = False

    def enter(self, phase: Phase) -> Self:
        """Return the node in another phase. The answer to any earlier request no longer counts."""
        old = type(self.phase)
        new = type(phase)
        if new is not old and new not in phases.TRANSITIONS[old] and new not in phases.FROM_ANY:
            raise ValueError(f"{old.__name__} cannot lead to {new.__name__}")
        return replace(self, phase=phase, is_asking=False)

    def with_turn(self, **changes: Any) -> Self:
        """Return the node with these fields of its Turn changed."""
        return replace(self, turn=replace(self.turn, **changes))

    def with_history(self, **changes: Any) -> Self:
        """Return the node with these fields of its NodeHistory changed."""
        return replace(self, history=replace(self.history, **changes))

    # Its instances.

    @property
    def name(self) -> str:
        """The node's name."""
        return self.node.name

    @property
    def instance(self) -> Instance | None:
        """The newest instance, and one that is being deleted only if there is no other."""
        if len(self.instances) == 1:
            return self.instances[0]
        return max(self.instances, key=lambda each: (not each.is_deleting, each.created), default=None)

    @property
    def process(self) -> ProcessId | None:
        """The process of that instance."""
        return instance.process if (instance := self.instance) else None

    @property
    def leaving(self) -> Instance | None:
        """An instance that is being deleted, for as long as no successor runs or its own process may."""
        has_successor = any(each.state == "running" and not each.is_deleting for each in self.instances)
        return next((each for each in self.instances if each.is_deleting and (each.may_run or not has_successor)), None)

    @property
    def has_trial(self) -> bool:
        """Whether it has a trial pod, of this change or of another."""
        return any(each.is_trial for each in self.instances)

    # Before the change.

    @property
    def was_failing(self) -> bool:
        """Whether no kube-proxy served it before the change."""
        return self.history.before is not None and self.history.before.is_down

    @property
    def traffic_before(self) -> NodeReason | None:
        """Why its probe before the change makes it a poor canary, if it does."""
        return self.history.before.traffic if self.history.before else None

    # Now.

    @property
    def is_touched(self) -> bool:
        """Whether it may run the change. A container that restarts loads the ConfigMap as it is then."""
        if self.history.deleted or self.history.original == REPLACED:
            return True
        return self.process != self.history.original and not (self.was_failing and self.is_down)

    @property
    def is_judged(self) -> bool:
        """Whether the latest verdict was on the process that it has now."""
        return self.history.judged == self.process

    @property
    def was_judged_down(self) -> bool:
        """Whether the latest verdict, on whichever process, was that no kube-proxy serves it."""
        return self.history.judged_as is not None and self.history.judged_as.is_down

    @property
    def is_down(self) -> bool:
        """Whether no kube-proxy serves it, so that deleting its instance takes nothing away."""
        instance = self.instance
        return instance is None or instance.state != "running" or (self.was_judged_down and self.is_judged)

    @property
    def is_busy(self) -> bool:
        """Whether it is in the middle of its turn."""
        return not isinstance(self.phase, _AT_REST)

    # Its result.

    @property
    def verdict(self) -> Verdict | None:
        """The verdict that its turn has ended with."""
        return self.phase.verdict if isinstance(self.phase, _ENDED) else None

    @property
    def reason(self) -> NodeReason | None:
        """The reason of that verdict."""
        return verdict.reason if (verdict := self.verdict) else None

    @property
    def has_passed(self) -> bool:
        """Whether it is done, and nothing speaks against it."""
        return isinstance(self.phase, phases.Done) and self.phase.verdict.passes

    @property
    def has_failed(self) -> bool:
        """Whether it is done, and has not passed."""
        return isinstance(self.phase, phases.Done) and not self.phase.verdict.passes

    @property
    def is_excused(self) -> bool:
        """Whether its trouble is its own. A canary has to work, and an old counter excuses only that same failure."""
        before = self.history.before
        if self.turn.is_canary or before is None:
            return False
        earlier = NodeReason.SYNC_FAILS if before.reason is NodeReason.SYNCS_FAILED_EARLIER else before.reason
        return self.was_failing or (self.has_failed and self.reason is earlier)

    @property
    def is_out(self) -> bool:
        """Whether it is, or may at any moment be, without a working kube-proxy because of us.

        This is the only rule for what counts against the budget.
        """
        if isinstance(self.phase, _BEFORE_TURN) or (self.is_excused and not self.turn.was_serving):
            return False
        if self.reason is NodeReason.KUBELET_NOT_RESPONDING:
            return self.history.has_responded and all(each.state != "running" for each in self.instances)
        if self.reason is NodeReason.WOULD_NOT_COME_BACK:
            return self.is_touched and (self.is_down or self.has_trial)  # nothing follows that trial pod
        # A container that is seen only after its restart may be in a crash loop.
        return self.verdict is None or self.verdict.is_down or self.reason is NodeReason.RESTARTED


_BEFORE_TURN = (phases.Outside, phases.Queued)
_ENDED = (phases.Done, phases.SetAside)
_AT_REST = (*_BEFORE_TURN, phases.AwaitingCheck, *_ENDED)
