"""What is fixed for one run of the rollout."""

from collections.abc import Set
from dataclasses import dataclass

from kubectl_kproxy.record.history import Outcome
from kubectl_kproxy.rollout.policy import Policy


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The operator's policy, and what the checks have found out."""

    policy: Policy
    # How many working nodes may be without kube-proxy at once.
    budget: int
    min_ready: float = 0
    # The nodes that the change is about: those of --for in a stage that skips the write, or else of `restart --node`.
    only: Set[str] = frozenset()
    # Failing nodes that make better canaries than any working one.
    preferred: Set[str] = frozenset()
    # Nodes whose turn stops their part of the control plane. They go last, alone, and only while the others are well.
    servers: Set[str] = frozenset()
    # How many nodes are probed in any case, because the change can touch their rules.
    probe_sample: int = 0
    # Whether the operator was told that nodes cannot be read.
    is_blind: bool = False
    # Whether an earlier run of this change got past its canary.
    was_past_canary: bool = False
    # Whether we may make an instance ourselves, should the controller not.
    may_supply: bool = False
    # The outcome of a rollback that succeeds.
    rollback_outcome: Outcome = "rolled-back"

    @property
    def probes_canary(self) -> bool:
        """Whether this run has yet to see traffic work with the change."""
        return self.policy.probe != "none" and not self.was_past_canary
