"""Testing Service traffic on a node. The kubelet does the dialling, as the readiness probes of containers that idle."""

import math
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from kubectl_kproxy.cluster import access, discovery, events, objects, paths, probe_pod
from kubectl_kproxy.cluster.api import Api, may_pass
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.model import MANAGER, Json, Node, dig
from kubectl_kproxy.nodes.traffic import Dial, Obstacle, Origin, Target, Traffic, family_of
from kubectl_kproxy.options import addresses
from kubectl_kproxy.options.configuration import HEALTHZ, Configuration
from kubectl_kproxy.options.table import HEALTHZ_PORT
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason

_LIFETIME = 180
# Long enough for kube-proxy to take two changes for two.
_BETWEEN_CHANGES = 0.2
# A pod that starts late still gets this long to dial.
_LEAST_DIALLING = 5
_PORT = 80
_SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"
_RIGHTS = (
    *((verb, resource) for resource in ("pods", "services", "endpointslices") for verb in ("create", "delete")),
    ("get", "pods"),
)


@dataclass(frozen=True)
class Patience:
    """In seconds: for a target to answer; for the pods to start, if that is more; and while an old Service fails."""

    seconds: float
    to_start: float
    for_old: float = math.inf


class Prober:
    """`image` stands in for kube-proxy's own, and also connects from a pod. `services` are tested besides ours.

    `configs` are all the settings that some node may run meanwhile.
    """

    def __init__(
        self,
        api: Api,
        installation: Installation | None,
        configs: Sequence[Configuration],
        *,
        namespace: str | None = None,
        image: str | None = None,
        services: Sequence[Target] = (),
    ) -> None:
        self.api, self.installation, self.image, self.services = api, installation, image, services
        self.namespace = installation.namespace if installation else namespace or discovery.SYSTEM
        # IPVS opens a NodePort to everyone, whatever its traffic policy. So the backend has to be open anyway.
        is_exposed = any(config.mode == "ipvs" for config in configs)
        self.backend_port = _open_health_port(configs) if is_exposed else None
        self.has_node_port = not is_exposed or self.backend_port is not None

    def obstacle(self) -> str:
        """Return which permission is missing. Raises KproxyError if the API server does not answer."""
        rights = [(*right, self.namespace, None) for right in _RIGHTS] + [("get", "services", "default", "kubernetes")]
        try:
            return access.missing(self.api, rights)
        except KproxyError as error:
            if may_pass(error):
                raise
            return error.message

    def sweep(self) -> None:
        with suppress(KproxyError):
            probe_pod.sweep(self.api, self.namespace)

    def probe(self, node: Node, patience: Patience, stop: threading.Event, *, may_sync_seldom: bool = True) -> Traffic:
        """Make a Service and the pods that connect to it, wait for their answers, and remove them all again."""
        trip = _Trip(self, node, max(_LIFETIME, math.ceil(max(patience.seconds, patience.to_start)) + 60))
        try:
            return trip.run(patience, stop, may_sync_seldom=may_sync_seldom)
        except KproxyError as error:
            return Traffic(unread=error.message, obstacle="time" if may_pass(error) else "cluster")
        finally:
            trip.close()

    @cached_property
    def old_service(self) -> Target:
        spec = self.api.get(paths.of("services", "default", "kubernetes"))["spec"]
        return Target("old", spec["clusterIP"], spec["ports"][0]["port"])

    def pod_spec(self, node: Node, targets: Sequence[Target], lifetime: int) -> Json:
        """One container for each target. All have the same origin."""
        containers = [self._dialler(_container_name(at), target) for at, target in enumerate(targets)]
        secrets = dig(self.installation and self.installation.template, "spec", "imagePullSecrets", default=[])
        network = {"hostNetwork": targets[0].origin == "node"}
        return probe_pod.spec(node.name, containers, lifetime) | network | {"imagePullSecrets": secrets}

    def _dialler(self, name: str, target: Target) -> Json:
        check: Json = {"tcpSocket": {"host": target.host, "port": target.port}, "timeoutSeconds": 1}
        if target.origin == "pod":  # the kubelet's own dials start in the node's network
            script = 'nc -w 2 "$0" "$1" </dev/null >/dev/null'
            check = {"exec": {"command": ["sh", "-c", script, target.host, str(target.port)]}, "timeoutSeconds": 5}
        readiness = {"readinessProbe": check | {"periodSeconds": 1, "failureThreshold": 1}}
        if self.image:
            return probe_pod.container(name, self.image) | readiness
        if not self.installation:
            raise Refused("kube-proxy has no image there; --probe-image names another")
        own = self.installation.container
        words = " ".join([*own.get("command", []), *own.get("args", [])]).split()
        program = next((word for word in words if re.fullmatch(r"(/[\w.-]+)*/s?bin/kube-proxy", word)), "kube-proxy")
        # It waits for its config for ever, so it needs no shell and changes nothing.
        return probe_pod.container(name, own["image"]) | readiness | {"command": [program, "--config=/dev/stdin"]}


class _Trip:
    """One probe of one node: a new Service, and the pods that dial.

    The Service's backend is usually the node's kubelet, which no setting of kube-proxy's can move. Its endpoint names
    no node, so with `externalTrafficPolicy: Local` the NodePort answers the nodes, and drops what comes from outside.
    """

    def __init__(self, prober: Prober, node: Node, lifetime: int) -> None:
        self._prober, self._api, self._node, self._lifetime = prober, prober.api, node, lifetime
        self._metadata = probe_pod.metadata(self._api, lifetime)
        self._made: list[tuple[str, str]] = []
        self._backends: list[Target] = []
        # By the name of the pod that connects to them.
        self._targets: dict[str, list[Target]] = {}

    def run(self, patience: Patience, stop: threading.Event, *, may_sync_seldom: bool) -> Traffic:
        """Make the objects, give the Service its endpoints last, and wait for answers."""
        self._open()
        if may_sync_seldom:
            self._use_up_burst()
        for backend in self._backends:
            self._add_slice(backend, "", [{"addresses": [backend.host]}])
        return self._wait(patience, stop)

    def close(self) -> None:
        """What cannot be removed now goes with the Job, or in the next run's sweep."""
        made, self._made = self._made, []

        def remove(item: tuple[str, str]) -> None:
            with suppress(KproxyError):
                probe_pod.remove(self._api, item[0], self._prober.namespace, item[1])

        self._api.runtime.each(remove, made)

    def _open(self) -> None:
        old = self._prober.old_service
        self._made.append(("jobs", self._metadata["name"]))  # a Service has no deadline of its own
        self._metadata |= probe_pod.start_timer(self._api, self._prober.namespace, self._metadata, self._lifetime)
        spec: Json = {"ipFamilyPolicy": "PreferDualStack", "ports": [{"port": _PORT}]}
        if self._prober.has_node_port:
            spec |= {"type": "NodePort", "externalTrafficPolicy": "Local"}
        targets = self._plan(old, self._create("services", {"spec": spec})["spec"])
        origins: tuple[Origin, ...] = ("node", "pod") if self._prober.image else ("node",)
        for origin in origins:
            # A pod's traffic to a NodePort may count as coming from outside.
            own = [replace(t, origin=origin) for t in targets if origin == "node" or t.kind != "nodePort"]
            pod = self._create("pods", {"spec": self._prober.pod_spec(self._node, own, self._lifetime)}, origin)
            self._targets[pod["metadata"]["name"]] = own

    def _plan(self, old: Target, service: Json) -> list[Target]:
        own = {family_of(address): address for address in reversed(self._node.addresses)}
        targets = [old]
        for cluster_ip in service.get("clusterIPs") or [service["clusterIP"]]:
            if address := own.get(family_of(cluster_ip)):
                self._backends.append(Target("backend", address, self._prober.backend_port or self._node.kubelet_port))
                targets.append(Target("clusterIP", cluster_ip, _PORT))
                if self._prober.has_node_port:
                    targets.append(Target("nodePort", address, service["ports"][0]["nodePort"]))
        if not self._backends:
            raise Refused("the node has no address in an IP family of the Services")
        return [*self._backends, *(target for target in (*targets, *self._prober.services) if target.family in own)]

    def _use_up_burst(self) -> None:
        """A kube-proxy that has been idle syncs up to twice at once, whatever its minimum period. So the endpoints are
        the third change: an empty slice comes and goes first."""
        empty = [self._add_slice(backend, "-empty", []) for backend in self._backends]
        self._api.runtime.sleep(_BETWEEN_CHANGES)
        for name in empty:
            probe_pod.remove(self._api, "endpointslices", self._prober.namespace, name)
            self._made.remove(("endpointslices", name))
        self._api.runtime.sleep(_BETWEEN_CHANGES)

    def _add_slice(self, backend: Target, suffix: str, endpoints: list[Json]) -> str:
        body = {"addressType": backend.family, "endpoints": endpoints, "ports": [{"name": "", "port": backend.port}]}
        labels = {"kubernetes.io/service-name": self._metadata["name"], _SLICE_MANAGER: MANAGER}
        return str(self._create("endpointslices", body, backend.family.lower() + suffix, labels)["metadata"]["name"])

    def _create(self, resource: str, body: Json, suffix: str = "", labels: Json | None = None) -> Json:
        name = "-".join(filter(None, [self._metadata["name"], suffix]))
        metadata = self._metadata | {"name": name, "labels": self._metadata["labels"] | (labels or {})}
        self._made.append((resource, name))  # first: a write that fails may have gone through
        return self._api.create(paths.of(resource, self._prober.namespace), {"metadata": metadata} | body)

    def _pods(self) -> dict[str, Json | None]:
        return {name: self._api.find(paths.of("pods", self._prober.namespace, name)) for name in self._targets}

    def _wait(self, patience: Patience, stop: threading.Event) -> Traffic:
        runtime, seconds = self._api.runtime, patience.seconds
        began = old_was_well = runtime.now()
        deadlines = dict.fromkeys(self._targets, began + max(seconds, patience.to_start))
        started: set[str] = set()
        while True:
            pods = self._pods()
            attempts = {name: _dials(self._targets[name], pod) for name, pod in pods.items()}
            for name in attempts.keys() - started:
                if any(attempt.state != "untested" for attempt in attempts[name]):
                    started.add(name)
                    deadlines[name] = max(began + seconds, runtime.now() + min(seconds, _LEAST_DIALLING))
            is_pending = any(
                runtime.now() < deadlines[name] and not _trouble(pods[name])
                for name, own in attempts.items()
                for attempt in own
                if attempt.state != "ok"
            )
            old = (attempt for own in attempts.values() for attempt in own if attempt.target.kind == "old")
            # While another target answers, the rules stand, and the rest may only be slow.
            is_dead = any(each.state == "failed" for each in old) and not any(
                each.state == "ok" and each.target.kind != "backend" for own in attempts.values() for each in own
            )
            if not is_dead:
                old_was_well = runtime.now()
            if stop.is_set():
                return Traffic(unread="the probe was interrupted", obstacle="time")
            if not is_pending or runtime.now() > old_was_well + patience.for_old:
                break
            runtime.sleep(min(0.05 + (runtime.now() - began) ** 2 / 100, 0.5))
        found = [attempt for name, own in attempts.items() for attempt in self._explained(pods[name], own)]
        if not any(attempt.state != "untested" and attempt.target.origin == "node" for attempt in found):
            return Traffic(unread=found[0].error, obstacle=_obstacle(next(iter(pods.values()))))
        return Traffic(tuple(attempt for attempt in found if attempt.target.kind != "backend"))

    def _explained(self, pod: Json | None, dials: list[Dial]) -> list[Dial]:
        """With the kubelet's own words, which are only in the pod's Events."""
        if pod is None or all(dial.state == "ok" for dial in dials):
            return dials
        errors: dict[str, str] = {}
        for event in events.warnings(self._api, self._prober.namespace, pod["metadata"]["uid"]):
            words = re.sub(r"^(\(combined.*?\): )?(Readiness probe \w+:)?", "", event.get("message", ""))
            errors[dig(event, "involvedObject", "fieldPath", default="")] = " ".join(words.split())

        def explained(at: int, dial: Dial) -> Dial:
            said = errors.get(f"spec.containers{{{_container_name(at)}}}")
            if dial.state == "failed":
                return replace(dial, error=said or dial.error)
            is_news = dial.error and errors.get("", "") not in dial.error
            return replace(dial, error=f"{dial.error}: {errors['']}") if is_news else dial

        return [explained(at, dial) for at, dial in enumerate(dials)]


def _open_health_port(configs: Sequence[Configuration]) -> int | None:
    """Return kube-proxy's health port, if all these settings have the same one on every address of the node."""
    try:
        (host, port), *others = {addresses.endpoint(str(each.value(HEALTHZ)), HEALTHZ_PORT) for each in configs}
    except ValueError:
        return None
    return port if host.is_unspecified and not others else None


def _obstacle(pod: Json | None) -> Obstacle:
    """Return why a pod has tested nothing."""
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return "time"
    parts = [objects.pod(pod, container["name"]) for container in pod["spec"]["containers"]]
    is_refused = any(part.fault not in (None, Reason.TRIAL_EXPIRED) for part in parts)
    return "node" if is_refused or all(part.state == "running" for part in parts) else "time"


def _container_name(at: int) -> str:
    return f"dial-{at}"


def _trouble(pod: Json | None) -> str:
    """Why the pod will dial no more."""
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return "it was deleted"
    parts = (objects.pod(pod, container["name"]) for container in pod["spec"]["containers"])
    return next((part.message or "its time ran out" for part in parts if part.broken), "")


def _dials(targets: Sequence[Target], pod: Json | None) -> list[Dial]:
    """A dial has failed only if its container runs, and the backend answers without the Service."""
    statuses = {each["name"]: each for each in dig(pod, "status", "containerStatuses", default=[])}
    own = [statuses.get(_container_name(at), {}) for at in range(len(targets))]
    if (trouble := _trouble(pod)) or not all(dig(status, "state", "running") is not None for status in own):
        return [
            Dial(target, "untested", f"the probe pod does not run: {trouble or 'it was not started in time'}")
            for target in targets
        ]
    ready = {target for target, status in zip(targets, own, strict=True) if status.get("ready")}
    silent = {target.family: target for target in targets if target.kind == "backend" and target not in ready}

    def dial(target: Target) -> Dial:
        if target in ready:
            return Dial(target, "ok")
        if (backend := silent.get(target.family)) and (not ready or target.kind not in ("old", "service")):
            return Dial(target, "untested", f"the node does not answer at {backend.address}, even without a Service")
        return Dial(target, "failed", f"no connection to {target.address}")

    return [dial(target) for target in targets]
