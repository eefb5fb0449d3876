"""How the operator wants a rollout paced."""

import math
from dataclasses import dataclass
from typing import Literal

from kubectl_kproxy.model import Json, dig

MOST_IN_FLIGHT = 500
# How long the API server may be away.
PATIENCE = 120
# How long --check may take, unless --timeout is longer.
LONGEST_CHECK = 3600
# A dead node looks Ready for 50 s.
UNTIL_NOT_READY = 65
# The part of --node-timeout that a canary gets whose log or traffic shows that it does not work.
EXPLAINED = 1 / 5
# In --node-timeouts: for a start that first removes another mode's rules, and for our own removal after it.
SLOW_START, _TIDYING = 4, 4
# The time that a trial allows for the operator's --check, and that it is held for by --canary-only.
_CHECK_SECONDS, _HELD_SECONDS = 300, 1800
_SECONDS_A_WAVE = 3


@dataclass(frozen=True)
class Policy:
    dry_run: bool = False
    no_wait: bool = False
    no_rollback: bool = False
    no_trial: bool = False
    keep_rules: bool = False
    probe: Literal["canary", "all", "none"] = "canary"
    max_unavailable: str | None = None
    canary_node: str | None = None
    canary_only: bool = False
    soak: float = 0
    check: str | None = None
    node_timeout: float = 30
    timeout: float = 0
    reason: str = ""
    force: bool = False

    def budget(self, daemonset: Json) -> int:
        """How many working nodes may be without kube-proxy at once."""
        own = dig(daemonset, "spec", "updateStrategy", "rollingUpdate", "maxUnavailable", default=1)
        text, desired = str(self.max_unavailable or own), dig(daemonset, "status", "desiredNumberScheduled", default=0)
        count = math.ceil(int(text[:-1]) * desired / 100) if text.endswith("%") else int(text)
        return max(1, min(count, MOST_IN_FLIGHT))

    def turn(self, min_ready: float) -> float:
        """The time for one node to fail and be restored. A trial with less than this left must end first."""
        return 2 * max(self.node_timeout, 30) + 10 + min_ready + _CHECK_SECONDS * bool(self.check)

    def trial_seconds(self, min_ready: float, *, is_switch: bool = False) -> int:
        """A trial's deadline, which cannot be extended later. At the defaults it is under two minutes."""
        proof = max(self.node_timeout, 30) + 10 + max(self.soak, min_ready)
        proof += (SLOW_START + _TIDYING) * max(self.node_timeout, 30) * is_switch
        return math.ceil(proof + self.turn(min_ready) + _HELD_SECONDS * self.canary_only)


def estimate(nodes: int, budget: int, min_ready: float) -> float:
    waves = done = 0
    while done < nodes:
        done += min(done + 1, budget)
        waves += 1
    return waves * (_SECONDS_A_WAVE + min_ready)
