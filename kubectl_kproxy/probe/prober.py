"""Tests Service traffic on a node: makes a Service, has the connections made, and removes it all again."""

import math
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from kubectl_kproxy.cluster import discovery, helper_pod
from kubectl_kproxy.cluster.helper_pod import HelperPod
from kubectl_kproxy.cluster.services import SERVICE_NAME_LABEL
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.kube import access, paths
from kubectl_kproxy.kube.api import Api, is_transient
from kubectl_kproxy.model import MANAGER, Json, Node, dig, family_of, first_by_family
from kubectl_kproxy.observe.syncs import node_families
from kubectl_kproxy.options import addresses
from kubectl_kproxy.options.configuration import HEALTHZ, Configuration
from kubectl_kproxy.options.table import HEALTHZ_PORT
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.probe.catalog import Catalog
from kubectl_kproxy.probe.connections import Connections
from kubectl_kproxy.probe.destinations import Destination
from kubectl_kproxy.probe.patience import Patience
from kubectl_kproxy.probe.probe_pod import Template
from kubectl_kproxy.probe.traffic import Traffic

_LIFETIME = 180
# Long enough for kube-proxy to take two changes for two.
_BETWEEN_CHANGES = 0.2
# With a minimum sync period up to this, falling behind needs no test of its own.
_SHORT_PERIOD = 2
_PORT = 80
_SLICE_MANAGER = "endpointslice.kubernetes.io/managed-by"
_PERMISSIONS = (
    *((verb, resource) for resource in ("pods", "services", "endpointslices") for verb in ("create", "delete")),
    ("list", "pods"),
)

# Adds to failed attempts what the node shows about them. It runs while the probe's Service still exists.
Explain = Callable[[Traffic], Traffic]


class Prober:
    """Probes nodes, one at a time or several at once.

    `image` replaces kube-proxy's own, and also connects over TCP from a pod. `configs` are all the settings that some
    node may run meanwhile.
    """

    def __init__(
        self,
        api: Api,
        installation: Installation | None,
        configs: Sequence[Configuration],
        *,
        namespace: str | None = None,
        image: str | None = None,
    ) -> None:
        self.api = api
        self.installation = installation
        self.image = image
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

    def probe(
        self,
        node: Node,
        config: Configuration,
        catalog: Catalog,
        patience: Patience,
        stop: threading.Event,
        explain: Explain | None = None,
    ) -> Traffic:
        """Probe a node on which kube-proxy runs with these settings."""
        lifetime = max(_LIFETIME, math.ceil(max(patience.seconds, patience.to_start)) + 60)
        helper = HelperPod(self.api, self.namespace, node.name, lifetime)
        try:
            secrets = dig(self.installation and self.installation.template, "spec", "imagePullSecrets", default=[])
            template = Template(self._container(), has_shell=bool(self.image), delay=patience.before_first_try)
            connections = Connections(
                self.api, helper, template, {"imagePullSecrets": secrets}, node, catalog.peers(node)
            )
            if not (destinations := self._open(helper, lifetime, node, config, catalog)):
                return Traffic()
            connections.start(destinations)
            traffic = connections.wait(patience, stop)
            connections.forget_events()
            return explain(traffic) if explain and traffic.failures else traffic
        except KproxyError as error:
            return Traffic(untested_because=error.message, obstacle="time" if is_transient(error) else "cluster")
        finally:
            helper.close()

    @cached_property
    def old_service(self) -> Destination:
        """The `kubernetes` Service, whose rules exist before any probe."""
        spec = self.api.get(paths.build("services", "default", "kubernetes"))["spec"]
        return Destination("old", spec["clusterIP"], spec["ports"][0]["port"])

    def _container(self) -> Json:
        if self.image:
            return helper_pod.unprivileged_container("", self.image)
        if not self.installation:
            raise Refused("the node has no kube-proxy image; name an image with --probe-image")
        own = self.installation.container
        words = " ".join([*own.get("command", []), *own.get("args", [])]).split()
        program = next((word for word in words if re.fullmatch(r"(/[\w.-]+)*/s?bin/kube-proxy", word)), "kube-proxy")
        # It waits for its config for ever, so it needs no shell and changes nothing.
        return helper_pod.unprivileged_container("", own["image"]) | {"command": [program, "--config=/dev/stdin"]}

    def _open(
        self, helper: HelperPod, lifetime: int, node: Node, config: Configuration, catalog: Catalog
    ) -> list[Destination]:
        """Make the new Service, and return everything that is to be connected to."""
        old = self.old_service
        served = first_by_family([each for each in node.all_addresses if config.serves_node_ports(each)])
        helper.start_timer(lifetime)  # a Service has no deadline of its own
        found = [] if catalog.is_only_named else [old, *self._make_service(helper, node, config, served)]
        found += catalog.destinations(node, served, old.family)
        if self.image:
            # A pod's traffic to a NodePort may count as coming from outside.
            from_node = [each for each in found if each.kind in ("old", "clusterIP", "service")]
            found += [replace(each, origin="pod", controls=()) for each in from_node]
        found.sort(key=lambda each: each.origin != "node")
        found = [each for each in found if each.origin != "pod" or catalog.uses_pod_network]
        return [each for each in found if each.family in node_families(node)]

    def _make_service(
        self, helper: HelperPod, node: Node, config: Configuration, node_port_hosts: dict[str, str]
    ) -> list[Destination]:
        """Make a Service whose backend is on the node, and return its addresses.

        The backend is usually the node's kubelet, which no setting of kube-proxy's can move. Its endpoint names no
        node, so with `externalTrafficPolicy: Local` the NodePort answers the nodes, and drops what comes from outside.
        """
        spec: Json = {"ipFamilyPolicy": "PreferDualStack", "ports": [{"port": _PORT}]}
        if self.has_node_port:
            spec |= {"type": "NodePort", "externalTrafficPolicy": "Local"}
        made = helper.create("services", {"spec": spec})["spec"]
        own = first_by_family(node.addresses)
        backends = []
        found = []
        for cluster_ip in made.get("clusterIPs") or [made["clusterIP"]]:
            if address := own.get(family_of(cluster_ip)):
                backends.append(backend := Destination("control", address, self.backend_port or node.kubelet_port))
                found.append(Destination("clusterIP", cluster_ip, _PORT, controls=(backend,)))
                if self.has_node_port:
                    host = node_port_hosts.get(backend.family, address)
                    found.append(Destination("nodePort", host, made["ports"][0]["nodePort"], controls=(backend,)))
        if not backends:
            raise Refused("the node has no address in an IP family of the Services")
        if config.min_sync_period > _SHORT_PERIOD:
            self._use_up_burst(helper, backends)
        for backend in backends:
            _add_slice(helper, backend, "", [{"addresses": [backend.host]}])
        return found

    def _use_up_burst(self, helper: HelperPod, backends: Sequence[Destination]) -> None:
        """Make and delete an empty slice, so that the endpoints are the third change.

        A kube-proxy that has been idle syncs up to twice at once, whatever its minimum period.
        """
        empty = [_add_slice(helper, backend, "-empty", []) for backend in backends]
        self.api.runtime.sleep(_BETWEEN_CHANGES)
        for name in empty:
            helper.remove("endpointslices", name)
        self.api.runtime.sleep(_BETWEEN_CHANGES)


def _add_slice(helper: HelperPod, backend: Destination, suffix: str, endpoints: list[Json]) -> str:
    body = {"addressType": backend.family, "endpoints": endpoints, "ports": [{"name": "", "port": backend.port}]}
    labels = {SERVICE_NAME_LABEL: helper.name, _SLICE_MANAGER: MANAGER}
    made = helper.create("endpointslices", body | {"metadata": {"labels": labels}}, backend.family.lower() + suffix)
    return str(made["metadata"]["name"])


def _open_health_port(configs: Sequence[Configuration]) -> int | None:
    """Return kube-proxy's health port, if all these settings have the same one on every address of the node."""
    try:
        (host, port), *others = {addresses.endpoint(str(each.value(HEALTHZ)), HEALTHZ_PORT) for each in configs}
    except ValueError:
        return None
    return port if host.is_unspecified and not others else None
