"""Writes the new mode's rules on a node while the old mode still serves, so that a switch loses no connection."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial

from kubectl_kproxy.checks import mode_switch
from kubectl_kproxy.cluster import helper_pod, objects, service_listing
from kubectl_kproxy.cluster.helper_pod import HelperPod
from kubectl_kproxy.cluster.services import count_endpoints
from kubectl_kproxy.errors import ApiError, KproxyError
from kubectl_kproxy.kube import access
from kubectl_kproxy.kube.api import Api, is_transient
from kubectl_kproxy.model import Finding, Json, Node, NoReading, Pod, Reading, dig
from kubectl_kproxy.observe import syncs
from kubectl_kproxy.observe.reader import Reader
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import LONG_WAIT
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.runtime import Slots
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.daemonset import prewarm_pods, trial_pod
from kubectl_kproxy.targets.daemonset.prewarm_pods import REMOVAL_SECONDS, SWITCH_ANNOTATION, Switch

# Without a Job to own them, nothing would delete the pods of a run that is killed.
_PERMISSIONS = (("create", "pods"), ("delete", "pods"), ("create", "jobs"), ("get", "pods/portforward"))
_POLL_SECONDS = 0.2
# For the writer to end, and for a removal that is waited for.
_ENDING_SECONDS = 20
# Before 1.33 either IP family sets the one timestamp, and the other's first sync comes a little later.
_OTHER_FAMILY_SECONDS = 1


class _CannotRun(KproxyError):
    """A pod is refused, or has no room. That says nothing about the new mode."""


@dataclass(frozen=True)
class _Prewarmed:
    """A node that may have the new mode's rules, while its old kube-proxy runs."""

    node: Node
    pod: Pod
    goal: Installation
    switch: Switch


@dataclass
class Prewarmer:
    """Prewarms nodes during a rollout, and removes the rules again where the switch does not follow."""

    api: Api
    reader: Reader
    policy: Policy
    tell: Callable[[Finding], None]
    # What the nodes come from and go to, every mode that they may run meanwhile, and what a sample ran.
    before: Installation
    after: Installation
    modes: set[str]
    readings: Mapping[str, Reading]
    # Why no node is prewarmed, if none is.
    obstacle: str = ""
    _unreplaced: dict[str, _Prewarmed] = field(default_factory=dict)
    # Why the writer has failed, by node. A rollback replaces such a node's pod all the same.
    _failures: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A request that was given up removes its rules, and has to be done with that before the node's next begins.
        self._turns: dict[str, Slots] = defaultdict(partial(self.api.runtime.slots, 1))
        new = self.after.best_guess.mode
        olds = [self.before.best_guess.mode, *sorted(self.modes)]
        self._switch = next((Switch(old, new) for old in olds if Switch(old, new).has_gap), None)
        if self._switch:
            self.obstacle = self._find_obstacle(self._switch)

    @property
    def is_active(self) -> bool:
        """Whether the switch has a gap, which will be closed."""
        return self._switch is not None and not self.obstacle

    def forecast(self) -> Iterator[Finding]:
        """Yield a finding that says whether the switch loses connections, and for how long."""
        if self.is_active:
            message = "a second kube-proxy first writes the new mode's rules on each node, so no new connection is lost"
            yield Finding("note", message, reason=FindingReason.SWITCH_GAP)
        elif self._switch:
            yield self._warn_of_gap("each node", self.obstacle)

    def prewarm(
        self, node: Node, pod: Pod, old_mode: str, live: Installation, goal: Installation, stop: threading.Event
    ) -> Verdict | None:
        """Give a node the rules of `goal`. Return a verdict if that mode does not work there."""
        switch = Switch(old_mode, goal.best_guess.mode)
        if not switch.has_gap:
            return None
        if obstacle := switch.obstacle(goal.version):
            self.tell(self._warn_of_gap(node.name, obstacle))
            return None
        with self._turns[node.name].taken():
            return self._prewarm(_Prewarmed(node, pod, goal, switch), live, stop)

    def _prewarm(self, prewarmed: _Prewarmed, live: Installation, stop: threading.Event) -> Verdict | None:
        node = prewarmed.node
        helper_pod.sweep_cleanup_pods(self.api, prewarmed.goal.namespace, node.name)
        try:
            failure = self._write_rules(prewarmed, live, stop)
        except _CannotRun as error:
            self.tell(self._warn_of_gap(node.name, error.message))
            self._unreplaced[node.name] = prewarmed
            return None
        self._failures[node.name] = failure
        if failure or stop.is_set():
            self._remove_rules(prewarmed, stop)
        else:
            self._unreplaced[node.name] = prewarmed
        return Verdict(NodeReason.NEW_MODE_FAILS, (prewarmed.switch.new, failure)) if failure else None

    def note_replacement(self, node: Node) -> None:
        """Note that a node's switch follows. Its guard goes with the old pod."""
        self._unreplaced.pop(node.name, None)
        if failure := self._failures.pop(node.name, ""):
            message = f"{node.name} loses new connections until kube-proxy's first sync"
            hint = f"a second kube-proxy failed to write the new rules in advance: {failure}"
            self.tell(Finding("warning", message, hint, FindingReason.SWITCH_GAP))

    def remove_unused_rules(self) -> None:
        """Start the removal on each node whose switch has not followed."""
        no_wait = threading.Event()
        no_wait.set()
        unused = [self._unreplaced.pop(name) for name in list(self._unreplaced)]
        self.api.runtime.each(lambda each: self._remove_rules(each, no_wait), unused)

    def remove_abandoned_rules(self, nodes: Mapping[str, Node], pods: Mapping[str, Pod], live: Installation) -> None:
        """Remove at once what the guards of a killed run would remove later."""
        abandoned = {}
        for item in helper_pod.list_cleanup_pods(self.api, live.namespace):
            old, _, new = dig(item, "metadata", "annotations", SWITCH_ANNOTATION, default="").partition(">")
            name = item["spec"].get("nodeName")
            if new and name in nodes and name in pods and nodes[name].ready:
                abandoned[name] = _Prewarmed(nodes[name], pods[name], live, Switch(old, new))
        self.api.runtime.each(lambda each: self._remove_rules(each, threading.Event()), abandoned.values())

    @property
    def _seconds(self) -> int:
        """How long a writer may take for its first sync."""
        return round(LONG_WAIT * self.policy.node_timeout)

    def _make_helper(self, prewarmed: _Prewarmed, seconds: int, *, needs_lock: bool = True) -> HelperPod:
        """Return a helper whose objects go with the old pod, or after this long."""
        namespace = prewarmed.goal.namespace
        helper = HelperPod(self.api, namespace, prewarmed.node.name, seconds, "prewarm", needs_lock=needs_lock)
        helper.belong_to(prewarmed.pod)
        helper.start_timer(seconds)
        return helper

    def _write_rules(self, prewarmed: _Prewarmed, live: Installation, stop: threading.Event) -> str:
        """Run the guard, and the writer until its first sync. Return why the writer has failed, or ""."""
        node = prewarmed.node
        delay = self._seconds + _ENDING_SECONDS
        helper = self._make_helper(prewarmed, delay + 2 * REMOVAL_SECONDS)
        settings = prewarm_pods.on_other_ports(prewarmed.goal, helper.name)
        try:
            helper.create("pods", prewarm_pods.guard(prewarmed.goal, prewarmed.switch, node, delay), "guard")
            helper.create("pods", prewarm_pods.writer(live, settings, prewarmed.switch, node, self._seconds))
            return self._await_first_sync(helper, settings, node, stop)
        except ApiError as error:
            if is_transient(error):
                raise
            raise _CannotRun(error.message) from None
        finally:
            helper.end_pod(_ENDING_SECONDS, stop)

    def _await_first_sync(self, helper: HelperPod, settings: Installation, node: Node, stop: threading.Event) -> str:
        runtime = self.api.runtime
        last_reached = runtime.now()
        for item in helper.follow(self._seconds, stop, _POLL_SECONDS):
            pod = objects.pod(item, settings.container["name"])
            # A kubelet that rejects a pod for the state of its node gives a reason, such as OutOfpods.
            if dig(item, "status", "reason") not in (None, "DeadlineExceeded"):
                raise _CannotRun(pod.message)
            if pod.broken:
                return logs.last_words(self.reader.log(pod)) or pod.message or "the first sync has not finished"
            reading = self.reader.read(pod, settings.on(node)) if pod.state == "running" else None
            if isinstance(reading, Reading):
                if syncs.failed_syncs(reading, node):
                    return logs.trouble(self.reader.log(pod)) or "the rules cannot be applied"
                if self._has_written(reading, node):
                    return ""
            if not isinstance(reading, NoReading) or reading.kind == "closed":
                last_reached = runtime.now()
            elif reading.kind == "foreign" or runtime.now() > last_reached + self.policy.node_timeout:
                raise _CannotRun(f"a second kube-proxy cannot be read: {reading.detail}")
        return "" if stop.is_set() else f"the first sync has not finished after {roughly(self._seconds)}"

    def _has_written(self, reading: Reading, node: Node) -> bool:
        """Return whether the writer has synced. If one timestamp stands for two IP families, wait for the other."""
        families = syncs.counted_families(node)
        if not (syncs.has_synced(reading, node) and all(reading.synced.get(each, 1) for each in families)):
            return False
        if "" in reading.synced and len(families) > 2:
            self.api.runtime.sleep(_OTHER_FAMILY_SECONDS + reading.sync_seconds)
        return True

    def _remove_rules(self, prewarmed: _Prewarmed, stop: threading.Event) -> None:
        """Replace a node's guard with one that acts at once. If `stop` is set, it is left to finish by itself."""
        namespace = prewarmed.goal.namespace
        with suppress(KproxyError):  # then the first guard acts later
            helper = self._make_helper(prewarmed, 2 * REMOVAL_SECONDS, needs_lock=False)
            helper.create("pods", prewarm_pods.guard(prewarmed.goal, prewarmed.switch, prewarmed.node, 0))
            helper_pod.sweep_cleanup_pods(self.api, namespace, prewarmed.node.name, sparing=helper.name)
            for item in () if stop.is_set() else helper.follow(_ENDING_SECONDS, stop, _POLL_SECONDS):
                if dig(item, "status", "phase") in ("Succeeded", "Failed"):
                    helper.close()
                    break

    def _find_obstacle(self, switch: Switch) -> str:
        after = self.after
        if self.policy.no_wait:
            return "--no-wait"
        if error := after.obstacle:
            return error.message
        try:
            settings = prewarm_pods.on_other_ports(after, "any")
            permissions = [(*permission, after.namespace, None) for permission in _PERMISSIONS]
            return (
                switch.obstacle(after.version)
                or access.missing(self.api, permissions)
                or trial_pod.credential_obstacle(self.before, settings)
                or self._dry_run(prewarm_pods.writer(self.before, settings, switch, Node("any"), self._seconds))
            )
        except KproxyError as error:
            if is_transient(error):
                raise
            return f"the pod for a second kube-proxy was rejected: {error.message}"

    def _dry_run(self, pod: Json) -> str:
        with closing(HelperPod(self.api, self.after.namespace, "any", self._seconds, "prewarm")) as helper:
            helper.dry_run(pod)
        return ""

    def _warn_of_gap(self, where: str, why: str) -> Finding:
        endpoints = None
        with suppress(KproxyError):
            if services := service_listing.list_services(self.api):
                endpoints = count_endpoints(services)
        return mode_switch.warn_of_gap(where, why, self.readings.values(), endpoints)
