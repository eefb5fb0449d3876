"""Traffic in a rollout: what worked on a node before its pod was replaced has to work afterwards."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from kubectl_kproxy.model import Finding, Node, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import LONG_WAIT, SHORT_WAIT
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.probe.patience import Patience, traffic_seconds
from kubectl_kproxy.probe.prober import Prober
from kubectl_kproxy.probe.traffic import Traffic, lost, names_of
from kubectl_kproxy.reasons import FindingReason

# With a minimum sync period up to this, falling behind needs no test of its own.
_SHORT_PERIOD = 2
# If the probe's containers fail on this many nodes and have run on none, they will fail on every node.
_MOST_FAILED_STARTS = 5


@dataclass(frozen=True)
class _Before:
    """The probe of a node before the change, and what its wait was based on."""

    traffic: Traffic
    sync_seconds: float


@dataclass
class TrafficWatch:
    """Probes each chosen node before and after its turn, and remembers the results."""

    prober: Prober
    node_timeout: float
    tell: Callable[[Finding], None]
    _before: dict[str, _Before] = field(default_factory=dict)
    _after: dict[str, Traffic] = field(default_factory=dict)
    _failed_starts: set[str] = field(default_factory=set)
    _has_run: bool = False

    def probe_before(self, node: Node, config: Configuration, sync_seconds: float, stop: threading.Event) -> None:
        """Record which traffic works on the node now, and report it if some does not."""
        if node.name in self._before:
            return
        if not self._before:
            self.prober.api.runtime.spawn(self.prober.sweep)
        seconds = traffic_seconds(self.node_timeout, config.min_sync_period, sync_seconds)
        patience = self._patience(config, seconds, to_start=self.node_timeout, is_brief=True)
        traffic = self._probe(node, config, patience, stop).under(config)
        if stop.is_set():
            return
        self._before[node.name] = _Before(traffic, sync_seconds)
        if traffic.failures:
            message = f"before the change, {node.name} already cannot reach {names_of(traffic.failures)}"
            self.tell(Finding("warning", message, reason=FindingReason.ALREADY_FAILING))

    def trouble_before(self, node: Node) -> NodeReason | None:
        """Return why the node makes a poor canary: its traffic fails, or the probe cannot run on this node."""
        if not (before := self._before.get(node.name)):
            return None
        if before.traffic.failures or before.traffic.obstacle == "time":
            return NodeReason.TRAFFIC_DEAD
        return NodeReason.NOT_PROBED if before.traffic.obstacle == "node" else None

    def probe_after(
        self,
        node: Node,
        configs: tuple[Configuration, Configuration],
        sync_seconds: float,
        stop: threading.Event,
        *,
        is_brief: bool = False,
    ) -> Verdict | None:
        """Probe the node again. `configs` are the settings from before the change, and those that run now.

        Returns None if nothing is in doubt. A verdict's `traffic` is set if the node has shown no working Service.
        """
        before = self._before.get(node.name)
        old, config = configs
        after = before.traffic if before else None
        if not (after and after.obstacle in ("cluster", "node")):
            # The new period must not buy a longer wait: it may be what breaks the traffic.
            slowest = max(sync_seconds, before.sync_seconds if before else 0)
            seconds = traffic_seconds(self.node_timeout, old.min_sync_period, slowest)
            patience = self._patience(config, seconds, to_start=LONG_WAIT * self.node_timeout, is_brief=is_brief)
            after = self._probe(node, config, patience, stop).under(config)
        if stop.is_set():
            return None
        self._after[node.name] = after
        worked = before.traffic if before and not before.traffic.untested_because else None
        if after.untested_because and (worked or after.obstacle == "time"):
            return Verdict(NodeReason.NOT_PROBED, (after.untested_because,), traffic=NodeReason.NOT_PROBED)
        if after.obstacle == "node":
            return Verdict(NodeReason.VERIFIED, traffic=NodeReason.NOT_PROBED)
        if why := lost(worked, after, config, node):
            return Verdict(NodeReason.TRAFFIC_DEAD, (why,))
        if after.failures:
            is_dead = any(attempt.destination.kind == "clusterIP" for attempt in after.failures)
            trouble = NodeReason.TRAFFIC_DEAD if is_dead else None
            return Verdict(NodeReason.TRAFFIC_STILL_FAILS, (names_of(after.failures),), traffic=trouble)
        return None

    def summary(self) -> list[str]:
        """Return the lines that say where traffic works, and where it was not tested."""
        after = dict(sorted(self._after.items()))
        working = [name for name, traffic in after.items() if not (traffic.untested_because or traffic.failures)]
        fixed = [name for name in working if name in self._before and self._before[name].traffic.failures]
        untested = [name for name, traffic in after.items() if traffic.untested_because]
        lines = []
        if unharmed := [name for name in working if name not in fixed]:
            lines.append(f"Service traffic flows on {listed(unharmed)}")
        if fixed:
            lines.append(f"Service traffic works again on {listed(fixed)}")
        if untested:
            lines.append(f"traffic was not tested on {listed(untested)}: {after[untested[0]].untested_because}")
        return lines

    def _probe(self, node: Node, config: Configuration, patience: Patience, stop: threading.Event) -> Traffic:
        """Probe a node. Containers that do not start are that node's trouble, until they have failed on several."""
        traffic = self.prober.probe(node, patience, stop, may_sync_seldom=config.min_sync_period > _SHORT_PERIOD)
        self._has_run = self._has_run or bool(traffic.attempts)
        if traffic.obstacle != "containers":
            return traffic
        self._failed_starts.add(node.name)
        fails_everywhere = len(self._failed_starts) >= _MOST_FAILED_STARTS and not self._has_run
        return replace(traffic, obstacle="cluster" if fails_everywhere else "node")

    def _patience(self, config: Configuration, seconds: float, *, to_start: float, is_brief: bool) -> Patience:
        """Return how long to wait. Dead old rules, or a sync period longer than the wait, get only the short wait."""
        brief = self.node_timeout * SHORT_WAIT if is_brief else seconds
        return Patience(brief if config.min_sync_period > seconds else seconds, to_start, for_old=brief)
