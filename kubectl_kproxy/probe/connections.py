"""Makes one probe's connections: starts its pods, follows them, and tells what has answered."""

import math
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from kubectl_kproxy.cluster import discovery, events
from kubectl_kproxy.cluster.helper_pod import HelperPod
from kubectl_kproxy.errors import ApiError
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Json, Node, dig, family_of
from kubectl_kproxy.probe import probe_pod
from kubectl_kproxy.probe.destinations import Destination, Origin
from kubectl_kproxy.probe.patience import HEAD_START, Patience
from kubectl_kproxy.probe.probe_pod import Slot, Template
from kubectl_kproxy.probe.traffic import Attempt, Traffic

# What has not answered after this long gets a second pod, with a container of its own and with its controls.
_BEFORE_SECOND_POD = 2
# A pod that starts late still gets this long to connect, and so does a second pod.
_LEAST_CONNECTING = 4
# Only the node's own pod waits for a sync. Others get this long to start, and to connect.
_OTHERS_TO_START = 30
_OTHERS_TO_CONNECT = 10
# After this long, a pod's Events show whether it can get a network.
_SANDBOX_SECONDS = 5
_NO_NETWORK = ("FailedCreatePodSandBox", "NetworkNotReady")
_NO_PROGRAM = re.compile(r"executable file .*not found")


@dataclass
class _ProbePod:
    """One pod of a probe, and what it has shown so far."""

    origin: Origin
    node: Node
    slots: list[Slot]
    created: float
    is_second: bool
    name: str = ""
    item: Json | None = None
    # Why it makes no connections.
    trouble: str = ""
    started: float | None = None
    failing: set[Destination] = field(default_factory=set)
    has_second: bool = False

    @property
    def destinations(self) -> list[Destination]:
        return [each for slot in self.slots for each in slot if each]


class Connections:
    """The connections of one probe of one node. `peers` are the nodes that connect to it, in this order."""

    def __init__(
        self, api: Api, helper: HelperPod, template: Template, pod_spec: Json, node: Node, peers: Sequence[Node]
    ) -> None:
        self._api = api
        self._helper = helper
        self._template = template
        self._pod_spec = pod_spec
        self._node = node
        self._peers = peers
        self._pods: list[_ProbePod] = []
        self._answered: set[Destination] = set()

    def start(self, destinations: Sequence[Destination]) -> None:
        """Start a pod for each origin. Raises KproxyError if the first origin's is refused.

        Those that try the new Service go last, so that kube-proxy has its head start.
        """
        runtime = self._api.runtime
        head_start_ends = runtime.now() + HEAD_START
        origins = list(dict.fromkeys(each.origin for each in destinations))
        with_new = {each.origin for each in destinations if each.is_new}
        for origin in sorted(origins, key=lambda each: each in with_new):
            if origin in with_new:
                runtime.sleep(max(0, head_start_ends - runtime.now()))
            slots = probe_pod.packed([each for each in destinations if each.origin == origin])
            self._start_pod(origin, slots, is_needed=origin == origins[0])
        self._pods.sort(key=lambda pod: origins.index(pod.origin))

    def wait(self, patience: Patience, stop: threading.Event) -> Traffic:
        """Wait until every destination has answered or has had its time."""
        runtime = self._api.runtime
        began = runtime.now()
        old_was_well = began
        for _ in runtime.poll(math.inf, _pause_after, stop):
            self._refresh()
            now = runtime.now()
            if not self._are_rules_dead:
                old_was_well = now
            give_up = min(began + patience.seconds, old_was_well + patience.for_old)
            for pod in [pod for pod in self._pods if self._needs_second_pod(pod, now)]:
                self._start_second_pod(pod)
            if not any(self._is_pending(pod, patience, give_up, now) for pod in self._pods):
                break
        if stop.is_set():
            return Traffic(untested_because="the probe was interrupted", obstacle="time")
        return self._conclude()

    def forget_events(self) -> None:
        """Delete the Events of the pods whose every connection was made. They would bury the namespace's others."""
        unwell = {pod.origin for pod in self._pods if not pod.is_second and self._unanswered(pod)}
        well = [pod for pod in self._pods if pod.name and pod.origin not in unwell]
        self._api.runtime.each(lambda pod: events.delete(self._api, self._helper.namespace, pod.name), well)

    def _start_pod(
        self, origin: Origin, slots: list[Slot], *, is_needed: bool = False, is_second: bool = False
    ) -> None:
        node = self._peers[-1 if is_second else 0] if origin == "peer" else self._node
        pod = _ProbePod(origin, node, slots, self._api.runtime.now(), is_second)
        template = replace(self._template, delay=0) if is_second else self._template
        spec = self._pod_spec | {"nodeName": node.name, "hostNetwork": origin != "pod"}
        manifest = self._helper.manifest(template.containers(slots), spec | probe_pod.dns_settings(pod.destinations))
        try:
            pod.name = self._helper.create("pods", manifest, f"{origin}2" if is_second else origin)["metadata"]["name"]
        except ApiError as error:
            if is_needed:
                raise
            pod.trouble = error.message
        self._pods.append(pod)

    def _needs_second_pod(self, pod: _ProbePod, now: float) -> bool:
        unanswered = self._unanswered(pod)
        if pod.is_second or pod.has_second or not unanswered:
            return False
        if pod.started is None:
            return pod.origin == "peer" and bool(pod.trouble) and len(self._peers) > 1
        delay = self._template.delay if all(each.is_new for each in unanswered) else 0
        return now >= pod.started + delay + _BEFORE_SECOND_POD

    def _start_second_pod(self, first: _ProbePod) -> None:
        first.has_second = True
        unanswered = self._unanswered(first)
        controls = [control for each in unanswered for control in each.controls]
        # The same node's first pod goes on trying what it can.
        again = [each for each in unanswered if first.origin == "peer" or each not in first.failing]
        if wanted := list(dict.fromkeys([*again, *controls])):
            self._start_pod(first.origin, list(map(self._alone, wanted)), is_second=True)

    @staticmethod
    def _alone(destination: Destination) -> Slot:
        is_connection = destination.kind == "control" and not destination.query
        return Slot(None, destination) if is_connection else probe_pod.alone(destination)

    def _refresh(self) -> None:
        items = {item["metadata"]["name"]: item for item in self._helper.list_pods()}
        now = self._api.runtime.now()
        for pod in (pod for pod in self._pods if pod.name and not pod.trouble):
            pod.item = items.get(pod.name)
            answering, pod.failing = probe_pod.read_progress(pod.slots, pod.item)
            self._answered |= answering
            pod.trouble = probe_pod.trouble(pod.item)
            if pod.started is None and (answering or pod.failing):
                pod.started = now
            elif pod.started is None and pod.origin == "pod" and now > pod.created + _SANDBOX_SECONDS:
                failures = (each for each in self._warnings(pod) if each.get("reason") in _NO_NETWORK)
                pod.trouble = pod.trouble or next((str(each.get("message")) for each in failures), "")

    def _unanswered(self, pod: _ProbePod) -> list[Destination]:
        return [each for each in pod.destinations if each not in self._answered]

    def _is_pending(self, pod: _ProbePod, patience: Patience, give_up: float, now: float) -> bool:
        """Return whether the pod is worth waiting for."""
        first = next(each for each in self._pods if each.origin == pod.origin)
        if pod.trouble or not (self._unanswered(pod) and self._unanswered(first)):
            return False
        if pod.started is None:
            to_start = max(patience.seconds, patience.to_start)
            return now < pod.created + (to_start if pod.origin == "node" else min(to_start, _OTHERS_TO_START))
        if not (pod.is_second or pod.has_second) or now < pod.started + _LEAST_CONNECTING:
            return True
        return not pod.is_second and now < give_up and (pod.origin == "node" or now < pod.started + _OTHERS_TO_CONNECT)

    @property
    def _are_rules_dead(self) -> bool:
        """Whether the old Service fails. While another Service answers, the rules stand, and it may only be slow."""
        has_failed = any(each.kind == "old" for pod in self._pods for each in pod.failing)
        return has_failed and all(each.kind in ("control", "healthCheck", "endpoint") for each in self._answered)

    def _warnings(self, pod: _ProbePod) -> list[Json]:
        return events.warnings(self._api, self._helper.namespace, pod.item["metadata"]["uid"]) if pod.item else []

    def _conclude(self) -> Traffic:
        errors = {
            pod.name: probe_pod.read_errors(pod.slots, self._warnings(pod)) if self._unanswered(pod) else {}
            for pod in self._pods
        }
        first_pods = [pod for pod in self._pods if not pod.is_second]
        attempts = [self._attempt(each, errors) for pod in first_pods for each in pod.destinations]
        own = [each for each in attempts if each.destination.origin == first_pods[0].origin]
        if all(each.state == "untested" for each in own):
            return Traffic(untested_because=own[0].error, obstacle=probe_pod.obstacle(first_pods[0].item))
        return Traffic(tuple(attempts))

    def _attempt(self, destination: Destination, errors: dict[str, dict[Destination | None, str]]) -> Attempt:
        """Return the result for one destination. It has failed only if it was tried, and no control fails too."""
        if destination in self._answered:
            return Attempt(destination, "ok")
        pods = [pod for pod in self._pods if destination in pod.destinations]
        trying = [pod for pod in pods if destination in pod.failing]
        if not trying:
            pod = pods[-1]
            words = [pod.trouble or "the test did not start in time", errors[pod.name].get(None, "")]
            why = words[0] if words[1] in words[0] else ": ".join(words)
            return Attempt(destination, "untested", f"the probe pod does not run: {why}", is_late=not pod.trouble)
        pod = trying[-1]
        said = next(filter(None, (errors[each.name].get(destination) for each in reversed(trying))), "")
        if why := self._why_inconclusive(destination, pod, said):
            return Attempt(destination, "untested", why)
        if destination.query:
            said = f"{destination.address} does not resolve {destination.query[0]}"
        error = said or f"no connection to {destination.address}"
        return Attempt(destination, "failed", error, _client(pod, destination), excuse=self._find_excuse(destination))

    def _find_excuse(self, destination: Destination) -> str:
        """Return why a connection may be meant to fail, or ""."""
        if destination.origin == "peer":
            return "no answer; a firewall between the nodes or a NetworkPolicy may block it on purpose"
        from_node = any(each.query and each.origin == "node" for each in self._answered)
        if not (destination.query and destination.origin == "pod" and from_node):
            return ""
        for namespace in dict.fromkeys([self._helper.namespace, destination.service.partition("/")[0]]):
            path = paths.build("networkpolicies", namespace)
            found = discovery.if_allowed(partial(self._api.get, path, limit=1))
            if found is None or found.get("items"):
                return f"no answer; a NetworkPolicy in {namespace} may block it on purpose"
        return ""

    def _why_inconclusive(self, destination: Destination, pod: _ProbePod, said: str) -> str:
        """Return why a destination's silence says nothing about the node, or ""."""
        failing = {each for pod in self._pods for each in pod.failing} - self._answered
        if _NO_PROGRAM.search(said):
            return "the image has no program for this test"
        if destination.query and destination.controls:
            connection, query = destination.controls
            is_known = any(each.query for each in self._answered)
            is_unknown = not is_known and connection in self._answered and query in failing
            return f"DNS answers, but cannot resolve {destination.query[0]}" if is_unknown else ""
        if not (control := next((each for each in destination.controls if each in failing), None)):
            return ""
        if destination.is_new:
            return f"the node does not answer at {control.address}, even without a Service"
        return f"{pod.node.name} cannot reach that Service's ClusterIP either"


def _pause_after(elapsed: float) -> float:
    """Return how long to wait before the pods are read again. A kubelet's first try comes after a second."""
    return max(1 - HEAD_START - elapsed, min(0.08 + elapsed**2 / 200, 0.5))


def _client(pod: _ProbePod, destination: Destination) -> str:
    """Return the address that a pod connects from."""
    own = [each["ip"] for each in dig(pod.item, "status", "podIPs", default=[])] if pod.origin == "pod" else None
    with suppress(StopIteration):
        return next(each for each in own or pod.node.addresses if family_of(each) == destination.family)
    return ""
