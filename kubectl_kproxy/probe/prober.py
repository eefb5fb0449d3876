"""Tests Service traffic on a node. The kubelet makes the connections, as the readiness probes of idle containers."""

import math
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from kubectl_kproxy.cluster import discovery, events, helper_pod, objects
from kubectl_kproxy.cluster.helper_pod import HelperPod
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.kube import access, paths
from kubectl_kproxy.kube.api import Api, is_transient
from kubectl_kproxy.model import MANAGER, Json, Node, PodFault, dig
from kubectl_kproxy.options import addresses
from kubectl_kproxy.options.configuration import HEALTHZ, Configuration
from kubectl_kproxy.options.table import HEALTHZ_PORT
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.probe.patience import Patience
from kubectl_kproxy.probe.traffic import Attempt, Destination, Obstacle, Origin, Traffic, family_of

_LIFETIME = 180
# Long enough for kube-proxy to take two changes for two.
_BETWEEN_CHANGES = 0.2
# A pod that starts late still gets this long to connect.
_LEAST_CONNECTING = 5
_PORT = 80
_SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"
_PERMISSIONS = (
    *((verb, resource) for resource in ("pods", "services", "endpointslices") for verb in ("create", "delete")),
    ("get", "pods"),
)


class Prober:
    """Probes nodes, one at a time or several at once.

    `image` replaces kube-proxy's own, and also connects from a pod. `services` are tested besides the probe's own.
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
        services: Sequence[Destination] = (),
    ) -> None:
        self.api = api
        self.installation = installation
        self.image = image
        self.services = services
        self.namespace = installation.namespace if installation else namespace or discovery.SYSTEM
        # IPVS opens a NodePort to everyone, whatever its traffic policy. So the backend has to be open anyway.
        is_exposed = any(config.mode == "ipvs" for config in configs)
        self.backend_port = _open_health_port(configs) if is_exposed else None
        self.has_node_port = not is_exposed or self.backend_port is not None

    def obstacle(self) -> str:
        """Return which permission is missing. Raises KproxyError if the API server does not answer."""
        permissions = [(*permission, self.namespace, None) for permission in _PERMISSIONS] + [
            ("get", "services", "default", "kubernetes")
        ]
        try:
            return access.missing(self.api, permissions)
        except KproxyError as error:
            if is_transient(error):
                raise
            return error.message

    def sweep(self) -> None:
        """Delete the probe objects that killed runs have left."""
        helper_pod.sweep_abandoned(self.api, self.namespace)

    def probe(self, node: Node, patience: Patience, stop: threading.Event, *, may_sync_seldom: bool = True) -> Traffic:
        """Make a Service and the pods that connect to it, wait for their answers, and remove them all again."""
        probe = _NodeProbe(self, node, max(_LIFETIME, math.ceil(max(patience.seconds, patience.to_start)) + 60))
        try:
            return probe.run(patience, stop, may_sync_seldom=may_sync_seldom)
        except KproxyError as error:
            return Traffic(untested_because=error.message, obstacle="time" if is_transient(error) else "cluster")
        finally:
            probe.close()

    @cached_property
    def old_service(self) -> Destination:
        """The `kubernetes` Service, whose rules exist before any probe."""
        spec = self.api.get(paths.build("services", "default", "kubernetes"))["spec"]
        return Destination("old", spec["clusterIP"], spec["ports"][0]["port"])

    def manifest(self, helper: HelperPod, destinations: Sequence[Destination]) -> Json:
        """Return a pod with one container for each target. All targets have the same origin."""
        containers = [self._container(_container_name(at), destination) for at, destination in enumerate(destinations)]
        secrets = dig(self.installation and self.installation.template, "spec", "imagePullSecrets", default=[])
        return helper.manifest(
            containers, {"hostNetwork": destinations[0].origin == "node", "imagePullSecrets": secrets}
        )

    def _container(self, name: str, destination: Destination) -> Json:
        check: Json = {"tcpSocket": {"host": destination.host, "port": destination.port}, "timeoutSeconds": 1}
        if destination.origin == "pod":  # the kubelet's own connections start in the node's network
            script = 'nc -w 2 "$0" "$1" </dev/null >/dev/null'
            check = {
                "exec": {"command": ["sh", "-c", script, destination.host, str(destination.port)]},
                "timeoutSeconds": 5,
            }
        readiness = {"readinessProbe": check | {"periodSeconds": 1, "failureThreshold": 1}}
        if self.image:
            return helper_pod.unprivileged_container(name, self.image) | readiness
        if not self.installation:
            raise Refused("kube-proxy has no image there; --probe-image names another")
        own = self.installation.container
        words = " ".join([*own.get("command", []), *own.get("args", [])]).split()
        program = next((word for word in words if re.fullmatch(r"(/[\w.-]+)*/s?bin/kube-proxy", word)), "kube-proxy")
        # It waits for its config for ever, so it needs no shell and changes nothing.
        return (
            helper_pod.unprivileged_container(name, own["image"])
            | readiness
            | {"command": [program, "--config=/dev/stdin"]}
        )


class _NodeProbe:
    """One probe of one node: a new Service, and the pods that connect to it.

    The Service's backend is usually the node's kubelet, which no setting of kube-proxy's can move. Its endpoint names
    no node, so with `externalTrafficPolicy: Local` the NodePort answers the nodes, and drops what comes from outside.
    """

    def __init__(self, prober: Prober, node: Node, lifetime: int) -> None:
        self._prober = prober
        self._api = prober.api
        self._node = node
        self._lifetime = lifetime
        self._helper = HelperPod(prober.api, prober.namespace, node.name, lifetime)
        self._backends: list[Destination] = []
        # By the name of the pod that connects to them.
        self._destinations: dict[str, list[Destination]] = {}

    def run(self, patience: Patience, stop: threading.Event, *, may_sync_seldom: bool) -> Traffic:
        """Make the objects, give the Service its endpoints last, and wait for answers."""
        self._open()
        if may_sync_seldom:
            self._use_up_burst()
        for backend in self._backends:
            self._add_slice(backend, "", [{"addresses": [backend.host]}])
        return self._wait(patience, stop)

    def close(self) -> None:
        """Delete the objects."""
        self._helper.close()

    def _open(self) -> None:
        old = self._prober.old_service
        self._helper.start_timer(self._lifetime)  # a Service has no deadline of its own
        spec: Json = {"ipFamilyPolicy": "PreferDualStack", "ports": [{"port": _PORT}]}
        if self._prober.has_node_port:
            spec |= {"type": "NodePort", "externalTrafficPolicy": "Local"}
        destinations = self._plan(old, self._helper.create("services", {"spec": spec})["spec"])
        origins: tuple[Origin, ...] = ("node", "pod") if self._prober.image else ("node",)
        for origin in origins:
            # A pod's traffic to a NodePort may count as coming from outside.
            own = [replace(t, origin=origin) for t in destinations if origin == "node" or t.kind != "nodePort"]
            pod = self._helper.create("pods", self._prober.manifest(self._helper, own), origin)
            self._destinations[pod["metadata"]["name"]] = own

    def _plan(self, old: Destination, service: Json) -> list[Destination]:
        own = {family_of(address): address for address in reversed(self._node.addresses)}
        destinations = [old]
        for cluster_ip in service.get("clusterIPs") or [service["clusterIP"]]:
            if address := own.get(family_of(cluster_ip)):
                self._backends.append(
                    Destination("backend", address, self._prober.backend_port or self._node.kubelet_port)
                )
                destinations.append(Destination("clusterIP", cluster_ip, _PORT))
                if self._prober.has_node_port:
                    destinations.append(Destination("nodePort", address, service["ports"][0]["nodePort"]))
        if not self._backends:
            raise Refused("the node has no address in an IP family of the Services")
        return [
            *self._backends,
            *(destination for destination in (*destinations, *self._prober.services) if destination.family in own),
        ]

    def _use_up_burst(self) -> None:
        """Make and delete an empty slice, so that the endpoints are the third change.

        A kube-proxy that has been idle syncs up to twice at once, whatever its minimum period.
        """
        empty = [self._add_slice(backend, "-empty", []) for backend in self._backends]
        self._api.runtime.sleep(_BETWEEN_CHANGES)
        for name in empty:
            self._helper.remove("endpointslices", name)
        self._api.runtime.sleep(_BETWEEN_CHANGES)

    def _add_slice(self, backend: Destination, suffix: str, endpoints: list[Json]) -> str:
        body = {"addressType": backend.family, "endpoints": endpoints, "ports": [{"name": "", "port": backend.port}]}
        labels = {"kubernetes.io/service-name": self._helper.name, _SLICE_MANAGER: MANAGER}
        made = self._helper.create(
            "endpointslices", body | {"metadata": {"labels": labels}}, backend.family.lower() + suffix
        )
        return str(made["metadata"]["name"])

    def _pods(self) -> dict[str, Json | None]:
        return {name: self._api.find(paths.build("pods", self._prober.namespace, name)) for name in self._destinations}

    def _wait(self, patience: Patience, stop: threading.Event) -> Traffic:
        """Wait until every target has answered or has had its time."""
        runtime = self._api.runtime
        began = runtime.now()
        old_was_well = began
        deadlines = dict.fromkeys(self._destinations, began + max(patience.seconds, patience.to_start))
        started: set[str] = set()
        for _ in runtime.poll(math.inf, lambda elapsed: min(0.05 + elapsed**2 / 100, 0.5), stop):
            pods = self._pods()
            attempts = {name: _read_attempts(self._destinations[name], pod) for name, pod in pods.items()}
            now = runtime.now()
            for name in attempts.keys() - started:
                if any(attempt.state != "untested" for attempt in attempts[name]):
                    started.add(name)
                    deadlines[name] = max(began + patience.seconds, now + min(patience.seconds, _LEAST_CONNECTING))
            unanswered = [name for name, own in attempts.items() if any(attempt.state != "ok" for attempt in own)]
            is_pending = any(now < deadlines[name] and not _trouble(pods[name]) for name in unanswered)
            if not _are_rules_dead([attempt for own in attempts.values() for attempt in own]):
                old_was_well = now
            if not is_pending or now > old_was_well + patience.for_old:
                break
        if stop.is_set():
            return Traffic(untested_because="the probe was interrupted", obstacle="time")
        found = [attempt for name, own in attempts.items() for attempt in self._explained(pods[name], own)]
        if not any(attempt.state != "untested" and attempt.destination.origin == "node" for attempt in found):
            return Traffic(untested_because=found[0].error, obstacle=_obstacle(next(iter(pods.values()))))
        return Traffic(tuple(attempt for attempt in found if attempt.destination.kind != "backend"))

    def _explained(self, pod: Json | None, attempts: list[Attempt]) -> list[Attempt]:
        """Add the kubelet's error messages, which are only in the pod's Events."""
        if pod is None or all(attempt.state == "ok" for attempt in attempts):
            return attempts
        errors: dict[str, str] = {}
        for event in events.warnings(self._api, self._prober.namespace, pod["metadata"]["uid"]):
            words = re.sub(r"^(\(combined.*?\): )?(Readiness probe \w+:)?", "", event.get("message", ""))
            errors[dig(event, "involvedObject", "fieldPath", default="")] = " ".join(words.split())

        def explained(at: int, attempt: Attempt) -> Attempt:
            said = errors.get(f"spec.containers{{{_container_name(at)}}}")
            if attempt.state == "failed":
                return replace(attempt, error=said or attempt.error)
            is_news = attempt.error and errors.get("", "") not in attempt.error
            return replace(attempt, error=f"{attempt.error}: {errors['']}") if is_news else attempt

        return [explained(at, attempt) for at, attempt in enumerate(attempts)]


def _are_rules_dead(attempts: Sequence[Attempt]) -> bool:
    """Return whether the old Service fails. While another Service answers, the rules stand, and it may only be slow."""
    has_failed = any(each.state == "failed" and each.destination.kind == "old" for each in attempts)
    return has_failed and not any(each.state == "ok" and each.destination.kind != "backend" for each in attempts)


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
    if any(part.fault not in (None, PodFault.TRIAL_EXPIRED) for part in parts):
        # A kubelet that rejects a pod for the state of its node gives a reason, such as OutOfpods or Evicted.
        return "node" if dig(pod, "status", "reason") else "containers"
    return "node" if all(part.state == "running" for part in parts) else "time"


def _container_name(at: int) -> str:
    return f"dial-{at}"


def _trouble(pod: Json | None) -> str:
    """Return why the pod will make no more connections, or ""."""
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return "it was deleted"
    parts = (objects.pod(pod, container["name"]) for container in pod["spec"]["containers"])
    return next((part.message or "its time ran out" for part in parts if part.broken), "")


def _read_attempts(destinations: Sequence[Destination], pod: Json | None) -> list[Attempt]:
    """Read the attempts from a pod's status. One has failed only if its container runs and the backend answers."""
    statuses = {each["name"]: each for each in dig(pod, "status", "containerStatuses", default=[])}
    own = [statuses.get(_container_name(at), {}) for at in range(len(destinations))]
    if (trouble := _trouble(pod)) or not all(dig(status, "state", "running") is not None for status in own):
        return [
            Attempt(destination, "untested", f"the probe pod does not run: {trouble or 'it was not started in time'}")
            for destination in destinations
        ]
    ready = {destination for destination, status in zip(destinations, own, strict=True) if status.get("ready")}
    unanswered = {
        destination.family: destination
        for destination in destinations
        if destination.kind == "backend" and destination not in ready
    }

    def attempt(destination: Destination) -> Attempt:
        if destination in ready:
            return Attempt(destination, "ok")
        if (backend := unanswered.get(destination.family)) and (
            not ready or destination.kind not in ("old", "service")
        ):
            return Attempt(
                destination, "untested", f"the node does not answer at {backend.address}, even without a Service"
            )
        return Attempt(destination, "failed", f"no connection to {destination.address}")

    return [attempt(destination) for destination in destinations]
