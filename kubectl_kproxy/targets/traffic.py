"""Traffic in a rollout: what worked on a node before its pod was replaced has to work afterwards."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from kubectl_kproxy.model import Finding, Node, listed
from kubectl_kproxy.nodes.judge import Verdict
from kubectl_kproxy.nodes.prober import Patience, Prober
from kubectl_kproxy.nodes.traffic import Traffic, lost, names_of
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.rollout.policy import EXPLAINED, LONG_WAIT, traffic_seconds

# With a minimum sync period up to this, falling behind needs no test of its own.
_SHORT_PERIOD = 2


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
            self.tell(Finding("warning", message, reason=Reason.ALREADY_FAILING))

    def trouble_before(self, node: Node) -> Reason | None:
        """Return why the node makes a poor canary: its traffic fails, or the probe cannot run on this node."""
        if not (before := self._before.get(node.name)):
            return None
        if before.traffic.failures or before.traffic.obstacle == "time":
            return Reason.TRAFFIC_DEAD
        return Reason.NOT_PROBED if before.traffic.obstacle == "node" else None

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
        before, (old, config) = self._before.get(node.name), configs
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
        worked = before.traffic if before and not before.traffic.unread else None
        if after.unread and (worked or after.obstacle == "time"):
            return Verdict(Reason.NOT_PROBED, (after.unread,), traffic=Reason.NOT_PROBED)
        if after.obstacle == "node":
            return Verdict(Reason.VERIFIED, traffic=Reason.NOT_PROBED)
        if why := lost(worked, after, config, node):
            return Verdict(Reason.TRAFFIC_DEAD, (why,))
        if after.failures:
            is_dead = any(dial.target.kind == "clusterIP" for dial in after.failures)
            trouble = Reason.TRAFFIC_DEAD if is_dead else None
            return Verdict(Reason.TRAFFIC_STILL_FAILS, (names_of(after.failures),), traffic=trouble)
        return None

    def summary(self) -> list[str]:
        """Return the lines that say where traffic works, and where it was not tested."""
        after = dict(sorted(self._after.items()))
        working = [name for name, traffic in after.items() if not (traffic.unread or traffic.failures)]
        fixed = [name for name in working if name in self._before and self._before[name].traffic.failures]
        untested = [name for name, traffic in after.items() if traffic.unread]
        lines = []
        if unharmed := [name for name in working if name not in fixed]:
            lines.append(f"Service traffic flows on {listed(unharmed)}")
        if fixed:
            lines.append(f"Service traffic works again on {listed(fixed)}")
        if untested:
            lines.append(f"traffic was not tested on {listed(untested)}: {after[untested[0]].unread}")
        return lines

    def _probe(self, node: Node, config: Configuration, patience: Patience, stop: threading.Event) -> Traffic:
        return self.prober.probe(node, patience, stop, may_sync_seldom=config.min_sync_period > _SHORT_PERIOD)

    def _patience(self, config: Configuration, seconds: float, *, to_start: float, is_brief: bool) -> Patience:
        """Silence alone may be a slow node's. Old rules that stay dead, or a period that outlasts the wait, are not."""
        brief = self.node_timeout * EXPLAINED if is_brief else seconds
        return Patience(brief if config.min_sync_period > seconds else seconds, to_start, for_old=brief)
