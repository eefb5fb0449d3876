"""The stages of a change. One machine runs them all, and what differs between them is the data here.

TRIAL --> FORWARD              a permanent change
RESTART_TEST --> TEMPORARY     a temporary change on several nodes
any of these --> ROLLBACK      after a failure
"""

import math
from dataclasses import dataclass
from typing import Protocol

from kubectl_kproxy.model import Node
from kubectl_kproxy.plan.placement import Fit
from kubectl_kproxy.rollout.instance import Instance


@dataclass(frozen=True)
class Stage:
    """One pass over the nodes, towards one goal."""

    name: str
    # The shared settings are not written.
    skips_write: bool = False
    # If set, this stage ends as soon as its canary has passed, and that one follows.
    then: "Stage | None" = None
    # After how many failed nodes the others still get their turn. The stage has failed all the same.
    failures_allowed: int = 0

    @property
    def is_rollback(self) -> bool:
        """Whether it restores the nodes that were touched. It then has no canary, soak or check."""
        return self is ROLLBACK


# The change is written, and every node gets it.
FORWARD = Stage("forward")
# One node runs the change in a trial pod.
TRIAL = Stage("trial", skips_write=True, then=FORWARD)
# Each named node runs the change in a trial pod, until that pod's deadline.
TEMPORARY = Stage("temporary", skips_write=True)
# One node is restarted without the change. Trial pods end unwatched, so first one such end is watched.
RESTART_TEST = Stage("restart test", skips_write=True, then=TEMPORARY)
# One node's own trouble need not keep the others from being restored. A second means that the old settings fail too.
ROLLBACK = Stage("rollback", failures_allowed=1)


class Coverage(Protocol):
    """Says which nodes are to have a kube-proxy."""

    def fit(self, node: Node) -> Fit:
        """Return whether the node would get a new instance."""

    def obstacle(self, node: Node) -> str:
        """Return what keeps a new instance from a node that may only keep its present one."""


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The instance that each node is to have at the end of a stage."""

    token: str | None
    is_trial: bool = False
    coverage: Coverage
    # A controller that has not seen this generation would replace an instance with one of the old settings.
    generation: int = 0
    # An instance that is there already will do if it matches, is no older than this, and has this revision.
    made_since: float = math.inf
    revision: int | None = None
    # Whether a node gets the new mode's rules before it loses its old kube-proxy.
    prewarms: bool = False
    # Whether another mode's rules are to be removed from a node once its new kube-proxy works.
    cleans_rules: bool = False
    # Whether kube-proxy itself removes such rules before it opens its ports.
    starts_slowly: bool = False
    # Whether a node restores itself unless it is told that it has passed.
    needs_confirmation: bool = False

    def matches(self, instance: Instance) -> bool:
        """Return whether the instance was made from this goal's change."""
        return instance.token == self.token and instance.is_trial == self.is_trial

    def accepts(self, instance: Instance) -> bool:
        """Return whether an instance from before this stage need not be replaced."""
        is_recent = instance.created >= self.made_since and self.revision in (None, instance.revision)
        return self.matches(instance) and is_recent
