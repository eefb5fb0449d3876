"""Gathering the evidence that the judge needs in a rollout."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.model import Node, NoReading, Pod, Reading
from kubectl_kproxy.nodes.baseline import Baseline
from kubectl_kproxy.nodes.judge import PASSING, WORKING, Evidence, MustRun, Sight, Verdict, judge, of_pod
from kubectl_kproxy.nodes.reader import Reader, routes
from kubectl_kproxy.options import running
from kubectl_kproxy.options.configuration import HEALTHZ, METRICS, Configuration
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason


class Examiner:
    def __init__(
        self, reader: Reader, live: Installation, others: Sequence[Installation], earlier: Installation
    ) -> None:
        """A running process may have loaded the `others`. `earlier` lacks the edits of an unfinished change."""
        self._reader, self._live, self._others = reader, live, [*others, earlier]
        self.baseline = Baseline(earlier)
        self.readings: dict[str, Reading] = {}
        # By node, of the process that was last read.
        self.sync_seconds: dict[str, float] = defaultdict(float)
        self._sight: dict[str, Sight] = {}
        file = None if live.obstacle else live.config_file
        self._written = objects.last_written(live.configmaps[file.configmap]) if file else 0

    def survey(self, node: Node, pod: Pod, *, is_untouched: bool) -> Verdict:
        """A process that has been running, whatever its settings."""
        if verdict := of_pod(pod, is_fresh=False):
            return verdict
        elsewhere = dict.fromkeys(str(each.on(node).value(METRICS)) for each in self._others)
        reading = self._reader.find(pod, self._live.on(node), *elsewhere)
        # A pod that is older than the file may work well, on a port that we do not know.
        is_port_known = not self._live.obstacle and pod.created >= self._written
        evidence = self._reader.dated(Evidence(node, pod, reading, is_port_known))
        verdict = judge(evidence, is_fresh=False)
        if verdict.reason is Reason.UNREADABLE:
            # Its log can be relied on later only if it has something in it now.
            evidence = replace(evidence, pod=replace(pod, restarts=0), log=self._reader.log(pod, from_start=True))
            verdict = judge(evidence, is_fresh=not is_untouched)
        sight = Sight.PORT if isinstance(reading, Reading) else Sight.LOG if evidence.log else Sight.NONE
        self._sight.setdefault(node.name, sight)
        if is_untouched and isinstance(reading, Reading):
            self.sync_seconds[node.name] = reading.sync_seconds
            self.readings[node.name] = reading
            if verdict.reason in WORKING and not pod.trial:
                self.baseline.working[node.name] = node, pod, reading
        return verdict

    def look(self, node: Node, pod: Pod, expected: MustRun, *, is_fresh: bool, wants_words: bool) -> Verdict:
        config, sight = expected.installation.on(node), self._sight.get(node.name, Sight.NONE)
        if sight is Sight.PORT and (expected.installation.obstacle or not is_same_way(self._live.on(node), config)):
            sight = Sight.NONE
        evidence = Evidence(node, pod, is_port_known=not expected.installation.obstacle, sight=sight)
        if not of_pod(pod, expected, is_fresh=is_fresh):
            evidence = replace(evidence, reading=self._reader.read(pod, config))
        if isinstance(evidence.reading, Reading):
            self.sync_seconds[node.name] = evidence.reading.sync_seconds
        if isinstance(evidence.reading, Reading) and self._moves_health_port(node, config, expected):
            evidence = replace(evidence, health=self._reader.health(pod, config))
        if evidence.health and evidence.health.kind == "unreachable":  # only that port, or by now the whole node?
            evidence = replace(evidence, reading=self._reader.read(pod, config))
        verdict = judge(evidence, expected, is_fresh=is_fresh)
        is_unasked = any(
            isinstance(e, NoReading) and e.kind == "unreachable" for e in (evidence.reading, evidence.health)
        )
        if verdict.reason is Reason.UNREADABLE or (is_unasked and verdict.reason is not Reason.WAY_LOST):
            evidence = replace(evidence, log=self._reader.log(pod, from_start=True))
        elif verdict.reason not in PASSING and pod.container_id and (wants_words or verdict.reason in _FINAL):
            evidence = replace(evidence, log=self._reader.log(pod))
        return judge(evidence, expected, is_fresh=is_fresh) if evidence.log else verdict

    def has_stopped(self, node: Node, pod: Pod, stop: threading.Event) -> bool:
        """Whether a pod that is being deleted has lost its process, although its status may not say so."""
        if pod.state != "running":
            return bool(pod.container_id) or not pod.is_scheduled  # which no kubelet has a say in
        earlier = self.readings.get(node.name)
        reading = earlier and not stop.is_set() and self._reader.find(pod, self.baseline.installation.on(node))
        is_original = node.name in self.baseline.working and self.baseline.working[node.name][1].uid == pod.uid
        return is_original and isinstance(reading, NoReading) and reading.kind == "closed"

    def _moves_health_port(self, node: Node, config: Configuration, expected: MustRun) -> bool:
        """kube-proxy runs on when it cannot bind that port. Asking costs a request, so only a new one is asked."""
        seen = running.value(HEALTHZ, self.readings[node.name]) if node.name in self.readings else running.NOT_SHOWN
        is_other = seen is not running.NOT_SHOWN and not running.matches(HEALTHZ, config.value(HEALTHZ), seen)
        return is_other or any(option.flag == HEALTHZ.flag for option in expected.options)


def is_same_way(old: Configuration, new: Configuration) -> bool:
    """Whether a node that can be read at the old metrics address can be read at the new one."""
    old_host, new_host = old.metrics_endpoint()[0], new.metrics_endpoint()[0]
    return routes(old_host)[0] == routes(new_host)[0] and (new_host.is_unspecified or new_host == old_host)


# Failures that are not waited out, and that kube-proxy's log explains.
_FINAL = (Reason.CRASHED, Reason.RESTARTED, Reason.SYNC_FAILS, Reason.WRONG_VALUE)
