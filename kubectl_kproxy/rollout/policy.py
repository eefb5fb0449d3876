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
# In --node-timeouts: for what shows no error, such as an image pull or a first sync.
LONG_WAIT = 10
# How long --canary-only holds a trial, and what a trial allows for writing the change.
_HELD_SECONDS, _WRITING_SECONDS = 1800, 20
# A running kube-proxy with a longer minimum sync period than this counts as not following the cluster.
_LONGEST_PERIOD = 120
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
    # An unfinished change on the nodes that --force has given up.
    abandons: int | None = None

    def budget(self, daemonset: Json) -> int:
        """How many working nodes may be without kube-proxy at once."""
        own = dig(daemonset, "spec", "updateStrategy", "rollingUpdate", "maxUnavailable", default=1)
        text, desired = str(self.max_unavailable or own), dig(daemonset, "status", "desiredNumberScheduled", default=0)
        count = math.ceil(int(text[:-1]) * desired / 100) if text.endswith("%") else int(text)
        return max(1, min(count, MOST_IN_FLIGHT))

    def trial_seconds(self, min_ready: float, traffic: float, *, pulls_image: bool, is_switch: bool) -> int:
        """Return a trial's deadline. It cannot be extended later, so it covers every wait that the canary is allowed.

        `traffic` is how long its probe may wait.
        """
        start = LONG_WAIT if pulls_image else 1
        first_sync, probe_start = LONG_WAIT, 1
        switch = SLOW_START + _TIDYING if is_switch else 0
        seconds = (start + first_sync + probe_start + switch) * self.node_timeout + traffic + max(self.soak, min_ready)
        if self.check:
            seconds += max(self.timeout, LONGEST_CHECK)
        if self.canary_only:
            seconds += _HELD_SECONDS
        return round(seconds + _WRITING_SECONDS)


def traffic_seconds(node_timeout: float, min_sync_period: float, sync_seconds: float) -> float:
    """Return how long a new Service may take to work, where kube-proxy has this period and needs this long to sync.

    Three syncs may come first: one that is under way, one for the Service, and one for its endpoints.
    """
    period = min_sync_period if min_sync_period <= _LONGEST_PERIOD else 0
    return node_timeout + period + 3 * sync_seconds


def estimate(nodes: int, budget: int, min_ready: float) -> float:
    waves = done = 0
    while done < nodes:
        done += min(done + 1, budget)
        waves += 1
    return waves * (_SECONDS_A_WAVE + min_ready)
