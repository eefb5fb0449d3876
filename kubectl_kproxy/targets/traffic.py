"""Traffic in a rollout: what worked on a node before its pod was replaced has to work afterwards."""

import threading

from kubectl_kproxy.model import Node
from kubectl_kproxy.nodes.judge import Verdict
from kubectl_kproxy.nodes.prober import Patience, Prober, Trip
from kubectl_kproxy.nodes.traffic import Traffic, lost
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.rollout.policy import EXPLAINED

# What works answers within a second or two. Waiting longer beforehand would only delay the change.
_SECONDS_BEFORE = 8
# With a minimum sync period up to this, falling behind needs no test of its own.
_SHORT_PERIOD = 2


class TrafficWatch:
    def __init__(self, prober: Prober, node_timeout: float) -> None:
        self._prober, self._seconds = prober, node_timeout
        self._before: dict[str, Traffic] = {}
        self._trips: dict[str, Trip] = {}
        # The latest result for each node: why it was not tested, or "".
        self.untested: dict[str, str] = {}
        self.broken_before: set[str] = set()

    def note(self, node: Node, config: Configuration | None, stop: threading.Event) -> None:
        if not self._before:
            self._prober.api.runtime.spawn(self._prober.sweep)
        if node.name not in self._before:
            patience = Patience(min(self._seconds, _SECONDS_BEFORE), to_start=self._seconds)
            found = self._finish(self._prober.open(node), patience, config, stop)
            if not stop.is_set():
                self._before[node.name] = found
                self.broken_before |= {node.name} if found.has_failures else set()

    def get_ready(self, node: Node) -> None:
        """Start the probe's pod while kube-proxy's is being replaced."""
        before = self._before.get(node.name)
        if node.name not in self._trips and not (before and before.unread):
            self._trips[node.name] = self._prober.open(node)

    def compare(
        self, node: Node, config: Configuration, stop: threading.Event, *, is_brief: bool = False
    ) -> Verdict | None:
        before = after = self._before.get(node.name)
        if not (before and before.unread):
            trip = self._trips.pop(node.name, None) or self._prober.open(node)
            patience = self._patience(config, is_brief=is_brief)
            after = self._finish(trip, patience, config, stop, before and before.under(config))
        assert after
        self.untested[node.name] = after.unread
        return Verdict(Reason.TRAFFIC_DEAD, (why,)) if (why := lost(before, after, config, node)) else None

    def close(self) -> None:
        self._prober.api.runtime.each(Trip.close, list(self._trips.values()))

    def _finish(
        self,
        trip: Trip,
        patience: Patience,
        config: Configuration | None,
        stop: threading.Event,
        expected: Traffic | None = None,
    ) -> Traffic:
        may_sync_seldom = config is None or config.min_sync_period > _SHORT_PERIOD
        return trip.finish(patience, stop, expected, may_sync_seldom=may_sync_seldom)

    def _patience(self, config: Configuration, *, is_brief: bool) -> Patience:
        """Silence alone may be a slow node's. Old rules that stay dead, or a period that outlasts any wait, are not."""
        whole = self._seconds
        brief = whole * EXPLAINED if is_brief else whole
        return Patience(brief if config.min_sync_period > whole else whole, to_start=whole, for_old=brief)
