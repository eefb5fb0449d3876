"""Traffic in a rollout: what worked on a node before its pod was replaced has to work afterwards."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from kubectl_kproxy.cluster.services import Services
from kubectl_kproxy.dataplane.checker import RuleChecker, Subject
from kubectl_kproxy.dataplane.node_check import NodeCheck
from kubectl_kproxy.model import Finding, Node, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import LONG_WAIT, SHORT_WAIT
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.probe import explanation
from kubectl_kproxy.probe.catalog import Catalog
from kubectl_kproxy.probe.patience import Patience, seconds_before_first_try, traffic_seconds
from kubectl_kproxy.probe.prober import Prober
from kubectl_kproxy.probe.traffic import Traffic, describe_failures, describe_tests, lost, names_of
from kubectl_kproxy.reasons import FindingReason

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
    # Without these two, only the probe's own Service and the `kubernetes` Service are tested.
    checker: RuleChecker | None = None
    make_catalog: Callable[[Services | None], Catalog] = lambda services: Catalog()
    _before: dict[str, _Before] = field(default_factory=dict)
    _after: dict[str, Traffic] = field(default_factory=dict)
    _failed_starts: set[str] = field(default_factory=set)
    _has_run: bool = False
    _has_told_obstacle: bool = False

    def probe_before(self, subject: Subject, sync_seconds: float, stop: threading.Event) -> None:
        """Record which traffic works on the node now, and report what fails or cannot be tested."""
        node = subject.node
        if node.name in self._before:
            return
        if not self._before:
            self.prober.api.runtime.spawn(self.prober.sweep)
        seconds = traffic_seconds(self.node_timeout, subject.config.min_sync_period, sync_seconds)
        patience = self._patience(subject.config, seconds, sync_seconds, to_start=self.node_timeout, is_brief=True)
        # One reading will do: a Service that is only catching up then cannot fail the change.
        rules = self.checker.check_once([subject])[node.name] if self.checker else None
        traffic = _with_excuses(self._probe(subject, rules, patience, stop), None)
        if stop.is_set():
            return
        self._before[node.name] = _Before(traffic, sync_seconds)
        if traffic.obstacle == "node" and not self._has_told_obstacle:
            self._has_told_obstacle = True
            message = f"Service traffic cannot be tested on {node.name}: {traffic.untested_because}"
            self.tell(Finding("note", message, reason=NodeReason.NOT_PROBED))
        if traffic.failures:
            message = f"before the change, {describe_failures(node.name, traffic.failures)}"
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
        subject: Subject,
        old: Configuration,
        sync_seconds: float,
        stop: threading.Event,
        *,
        is_brief: bool = False,
    ) -> Verdict | None:
        """Check and probe the node again. `old` are the settings from before the change.

        Returns None if nothing is in doubt. A verdict's `traffic` is set if the node has shown no working Service.
        """
        node = subject.node
        before = self._before.get(node.name)
        rules = self.checker.check([subject], stop)[node.name] if self.checker else None
        if before and before.traffic.obstacle in ("cluster", "node"):
            after = replace(before.traffic, rules=rules)
        else:
            # The new period must not buy a longer wait: it may be what breaks the traffic.
            slowest = max(sync_seconds, before.sync_seconds if before else 0)
            seconds = traffic_seconds(self.node_timeout, old.min_sync_period, slowest)
            to_start = LONG_WAIT * self.node_timeout
            patience = self._patience(subject.config, seconds, sync_seconds, to_start=to_start, is_brief=is_brief)
            after = _with_excuses(self._probe(subject, rules, patience, stop), before.traffic if before else None)
        if stop.is_set():
            return None
        self._after[node.name] = after
        return _compare(before.traffic if before else None, after, subject)

    def summary(self) -> list[str]:
        """Return the lines that say where traffic works, what was tested, and where it was not."""
        after = dict(sorted(self._after.items()))
        working = [name for name, each in after.items() if not (each.untested_because or _still_fails(each))]
        fixed = [name for name in working if name in self._before and self._before[name].traffic.failures]
        untested = [name for name, traffic in after.items() if traffic.untested_because]
        unchecked = {name: each.rules.unchecked_because for name, each in after.items() if each.rules}
        lines = []
        if unharmed := [name for name in working if name not in fixed]:
            lines.append(f"Service traffic works on {listed(unharmed)}")
        if fixed:
            lines.append(f"Service traffic works again on {listed(fixed)}")
        if working:
            lines.append(f"tested: {describe_tests([after[name] for name in working])}")
        if untested:
            lines.append(f"traffic was not tested on {listed(untested)}: {after[untested[0]].untested_because}")
        if names := [name for name, why in unchecked.items() if why]:
            lines.append(f"the rules were not checked on {listed(names)}: {unchecked[names[0]]}")
        return lines

    def _probe(self, subject: Subject, rules: NodeCheck | None, patience: Patience, stop: threading.Event) -> Traffic:
        """Probe a node. Containers that do not start are that node's trouble, until they have failed on several."""
        checker = self.checker
        node = subject.node.with_addresses(rules.addresses if rules else None)
        catalog = self.make_catalog(checker.services if checker else None).for_node(rules)
        is_readable = checker and rules and not rules.unchecked_because
        explain = partial(explanation.explain, checker, subject) if checker and is_readable else None
        traffic = self.prober.probe(node, subject.config, catalog, patience, stop, explain)
        traffic = replace(traffic.under(subject.config), rules=rules)
        self._has_run = self._has_run or bool(traffic.attempts)
        if traffic.obstacle != "containers":
            return traffic
        self._failed_starts.add(node.name)
        fails_everywhere = len(self._failed_starts) >= _MOST_FAILED_STARTS and not self._has_run
        return replace(traffic, obstacle="cluster" if fails_everywhere else "node")

    def _patience(
        self, config: Configuration, seconds: float, sync_seconds: float, *, to_start: float, is_brief: bool
    ) -> Patience:
        """Return how long to wait. Dead old rules, or a sync period longer than the wait, get only the short wait."""
        brief = self.node_timeout * SHORT_WAIT if is_brief else seconds
        seconds = brief if config.min_sync_period > seconds else seconds
        delay = seconds_before_first_try(config.min_sync_period, sync_seconds, seconds)
        return Patience(seconds, to_start, for_old=brief, before_first_try=delay)


def _with_excuses(traffic: Traffic, before: Traffic | None) -> Traffic:
    """Mark as untested what may be meant to fail, and has not been seen working."""
    attempts = (each if before and before.answered(each.destination) else each.excused() for each in traffic.attempts)
    return replace(traffic, attempts=tuple(attempts))


def _still_fails(traffic: Traffic) -> bool:
    return bool(traffic.failures or (traffic.rules and traffic.rules.differences))


def _compare(before: Traffic | None, after: Traffic, subject: Subject) -> Verdict | None:
    """Return the verdict on a node's traffic after the change, or None if nothing is in doubt."""
    worked = before if before and not before.untested_because else None
    if why := lost(worked, after, subject.config, subject.node) or _lost_rules(before, after):
        return Verdict(NodeReason.TRAFFIC_DEAD, (why,))
    if why := _no_longer_tested(before, after):
        return Verdict(NodeReason.NOT_PROBED, (why,), traffic=NodeReason.NOT_PROBED)
    if after.failures:
        is_dead = any(attempt.destination.kind == "clusterIP" for attempt in after.failures)
        trouble = NodeReason.TRAFFIC_DEAD if is_dead else None
        return Verdict(NodeReason.TRAFFIC_STILL_FAILS, (names_of(after.failures),), traffic=trouble)
    untested = NodeReason.NOT_PROBED if after.obstacle == "node" else None
    if after.rules and after.rules.differences:
        return Verdict(NodeReason.TRAFFIC_STILL_FAILS, (after.rules.name_differing(),), traffic=untested)
    return Verdict(NodeReason.VERIFIED, traffic=untested) if untested else None


def _lost_rules(before: Traffic | None, after: Traffic) -> str:
    """Describe the rules that matched their Service before the change, and do not now."""
    if after.rules is None:
        return ""
    verdict = Traffic(
        rules=after.rules.without(before.rules.differing if before and before.rules else ())
    ).rules_verdict
    return verdict.detail if verdict and verdict.reason is NodeReason.RULES_DIFFER else ""


def _no_longer_tested(before: Traffic | None, after: Traffic) -> str:
    """Return why a test was not made that could be made before. A test does not lapse because a node is slow."""
    has_worked = before is not None and not before.untested_because
    if after.untested_because and (has_worked or after.obstacle == "time"):
        return after.untested_because
    if before is None:
        return ""
    if after.rules and after.rules.is_unanswered and before.has_checked_rules:
        return f"the rules could not be read: {after.rules.unchecked_because}"
    late = (each for each in after.attempts if each.is_late and each.destination.origin != "peer")
    return next((each.error for each in late if before.answered(each.destination)), "")
