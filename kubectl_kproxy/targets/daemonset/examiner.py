"""Observes nodes in a rollout, and remembers what each was like before its turn."""

import threading
from collections import defaultdict

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.model import Node, NoReading, Pod, Reading
from kubectl_kproxy.observe.evidence import Channel, Evidence
from kubectl_kproxy.observe.expectations import MustRun
from kubectl_kproxy.observe.observer import Inquiry, observe
from kubectl_kproxy.observe.reader import Reader, routes
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options import running
from kubectl_kproxy.options.configuration import HEALTHZ, METRICS, Configuration
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.targets.daemonset.baseline import Baseline


class Examiner:
    """Surveys each node's old pod, and verifies its new one.

    A running process may have loaded `live` or `after`. `earlier` lacks the edits of an unfinished change.
    """

    def __init__(self, reader: Reader, live: Installation, after: Installation, earlier: Installation) -> None:
        self._reader = reader
        self._live = live
        self._others = (after, earlier)
        self.baseline = Baseline(earlier)
        # By node, from before the change.
        self.readings: dict[str, Reading] = {}
        self._channels: dict[str, Channel] = {}
        # By node, of the process that was last read.
        self.latest: dict[str, Reading | NoReading] = {}
        self.sync_seconds: dict[str, float] = defaultdict(float)
        file = None if live.obstacle else live.config_file
        self._written = objects.last_written(live.configmaps[file.configmap]) if file else 0

    def survey(self, node: Node, pod: Pod, *, is_untouched: bool) -> Verdict:
        """Return the verdict on a process that has been running, whatever its settings."""
        # A pod that is older than the file may work well, on a port that we do not know.
        is_port_known = not self._live.obstacle and pod.created >= self._written
        known = Evidence(node, pod, is_port_known=is_port_known, is_touched=not is_untouched)
        inquiry = Inquiry(
            config=self._live.on(node),
            other_addresses=[str(each.on(node).value(METRICS)) for each in self._others],
            recent_errors=True,
            log_instead=True,
        )
        observation = observe(self._reader, known, inquiry)
        reading = observation.evidence.reading
        if reading:
            self.latest[node.name] = reading
        if isinstance(reading, NoReading):
            # Its log can be relied on later only if it has something in it now.
            self._channels.setdefault(node.name, Channel.LOG if observation.evidence.log else Channel.NONE)
        elif reading:
            self._channels.setdefault(node.name, Channel.PORT)
            if is_untouched:
                self.sync_seconds[node.name] = reading.sync_seconds
                self.readings[node.name] = reading
                if observation.verdict.works and not pod.trial:
                    self.baseline.working[node.name] = (node, pod, reading)
        return observation.verdict

    def verify(self, node: Node, pod: Pod, expected: MustRun, *, is_fresh: bool, wants_quote: bool) -> Verdict:
        """Return the verdict on a new pod, which has to run what is expected."""
        installation = expected.installation
        config = installation.on(node)
        channel = self._channels.get(node.name, Channel.NONE)
        if channel is Channel.PORT and (installation.obstacle or not is_same_way(self._live.on(node), config)):
            channel = Channel.NONE
        known = Evidence(
            node,
            pod,
            expected=expected,
            is_fresh=is_fresh,
            is_port_known=not installation.obstacle,
            read_before=channel,
        )
        inquiry = Inquiry(
            config=config,
            health_port=self._moves_health_port(node, config, expected),
            log_instead=True,
            quote="always" if wants_quote else "if final",
        )
        observation = observe(self._reader, known, inquiry)
        if reading := observation.evidence.reading:
            self.latest[node.name] = reading
        if isinstance(reading, Reading):
            self.sync_seconds[node.name] = reading.sync_seconds
        return observation.verdict

    def has_stopped(self, node: Node, pod: Pod, stop: threading.Event) -> bool:
        """Return whether a pod that is being deleted has lost its process, although its status may not say so."""
        if pod.state != "running":
            return bool(pod.container_id) or not pod.is_scheduled  # which no kubelet has a say in
        original = self.baseline.working.get(node.name)
        if not original or original[1].uid != pod.uid or stop.is_set():
            return False
        reading = self._reader.find(pod, self.baseline.installation.on(node))
        return isinstance(reading, NoReading) and reading.kind == "closed"

    def _moves_health_port(self, node: Node, config: Configuration, expected: MustRun) -> bool:
        """Return whether the health port is a new one. kube-proxy runs on when it cannot bind that."""
        seen = running.value(HEALTHZ, self.readings[node.name]) if node.name in self.readings else running.NOT_SHOWN
        is_other = seen is not running.NOT_SHOWN and not running.matches(HEALTHZ, config.value(HEALTHZ), seen)
        return is_other or any(option.flag == HEALTHZ.flag for option in expected.options)


def is_same_way(old: Configuration, new: Configuration) -> bool:
    """Return whether a node that can be read at the old metrics address can be read at the new one."""
    old_host, _ = old.metrics_endpoint()
    new_host, _ = new.metrics_endpoint()
    return routes(old_host)[0] == routes(new_host)[0] and (new_host.is_unspecified or new_host == old_host)
