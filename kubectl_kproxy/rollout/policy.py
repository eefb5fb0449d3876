"""How the operator wants a rollout paced."""

import math
from dataclasses import dataclass
from typing import Literal

from kubectl_kproxy.model import Json, dig
from kubectl_kproxy.observe.verdict_rule import LONG_WAIT

MOST_IN_FLIGHT = 500
# How long the API server may be away.
API_PATIENCE = 120
# How long --check may take, unless --timeout is longer.
LONGEST_CHECK = 3600
# A dead node looks Ready for 50 s.
UNTIL_NOT_READY = 65
# In --node-timeouts: for a start that first removes another mode's rules, and for our own removal after it.
SLOW_START = 4
_CLEANING = 4
# How long --canary-only holds a trial, and what a trial allows for writing the change.
_PAUSED_SECONDS = 1800
_WRITING_SECONDS = 20
_SECONDS_A_WAVE = 3


@dataclass(frozen=True)
class Policy:
    """The rollout flags of a changing command."""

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
    ignore_owner: bool = False
    # An unfinished change on the nodes that --force has given up.
    abandons: int | None = None

    def budget(self, daemonset: Json) -> int:
        """Return how many working nodes may be without kube-proxy at once."""
        own = dig(daemonset, "spec", "updateStrategy", "rollingUpdate", "maxUnavailable", default=1)
        text = str(self.max_unavailable or own)
        desired = dig(daemonset, "status", "desiredNumberScheduled", default=0)
        count = math.ceil(int(text[:-1]) * desired / 100) if text.endswith("%") else int(text)
        return max(1, min(count, MOST_IN_FLIGHT))

    def trial_seconds(self, min_ready: float, traffic: float, *, pulls_image: bool, is_switch: bool) -> int:
        """Return a trial's deadline. It cannot be extended later, so it covers every wait that the canary is allowed.

        `traffic` is how long its probe may wait.
        """
        start = LONG_WAIT if pulls_image else 1
        first_sync = LONG_WAIT
        probe_start = 1
        switch = SLOW_START + _CLEANING if is_switch else 0
        seconds = (start + first_sync + probe_start + switch) * self.node_timeout + traffic + max(self.soak, min_ready)
        if self.check:
            seconds += max(self.timeout, LONGEST_CHECK)
        if self.canary_only:
            seconds += _PAUSED_SECONDS
        return round(seconds + _WRITING_SECONDS)


def estimate(nodes: int, budget: int, min_ready: float) -> float:
    """Return about how many seconds a rollout takes, with waves that double up to the budget."""
    waves = 0
    done = 0
    while done < nodes:
        done += min(done + 1, budget)
        waves += 1
    return waves * (_SECONDS_A_WAVE + min_ready)
