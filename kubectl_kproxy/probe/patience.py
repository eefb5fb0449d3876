"""How long a probe waits."""

import math
from dataclasses import dataclass

from kubectl_kproxy.observe.syncs import awaited_period

# The new Service is this much older than the pod that tries it. A kubelet delays a try only by whole seconds.
HEAD_START = 0.25


@dataclass(frozen=True)
class Patience:
    """In seconds: for a target to answer; for the pods to start, if that is more; and while an old Service fails."""

    seconds: float
    to_start: float
    for_old: float = math.inf
    # Until then the new Service is not tried. A try that fails makes a Warning Event.
    before_first_try: int = 0


def traffic_seconds(node_timeout: float, min_sync_period: float, sync_seconds: float) -> float:
    """Return how long a new Service may take to work, where kube-proxy has this period and needs this long to sync.

    Three syncs may come first: one that is under way, one for the Service, and one for its endpoints.
    """
    return node_timeout + awaited_period(min_sync_period) + 3 * sync_seconds


def seconds_before_first_try(min_sync_period: float, sync_seconds: float, patience: float) -> int:
    """Return how long a healthy kube-proxy needs for a new Service, or 0 if that is more than is waited for."""
    seconds = math.ceil(min_sync_period + sync_seconds - HEAD_START)
    return seconds if seconds < patience else 0
