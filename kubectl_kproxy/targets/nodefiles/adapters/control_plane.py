"""The static pods of a kubeadm control-plane node."""

import threading
from collections.abc import Collection
from contextlib import suppress

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Files, dig
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import VERIFIED, Verdict
from kubectl_kproxy.syntax import go_yaml
from kubectl_kproxy.targets.nodefiles import static_pods
from kubectl_kproxy.targets.nodefiles.adapters.adapter import Assignment, NodeAdapter
from kubectl_kproxy.targets.nodefiles.host import Host
from kubectl_kproxy.targets.nodefiles.node_files import FilePlan

_KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
_MANIFESTS = "/etc/kubernetes/manifests"


class ControlPlaneAdapter(NodeAdapter):
    """Edits NO_PROXY in the manifests of the control plane's static pods."""

    is_server = True

    def __init__(self, assignment: Assignment, host: Host) -> None:
        super().__init__(assignment, host)
        self._folder = _MANIFESTS
        with suppress(ValueError):
            kubelet = go_yaml.load(host.ask(("files", _KUBELET_CONFIG)).one("text"))
            self._folder = str(dig(kubelet, "staticPodPath") or _MANIFESTS).rstrip("/")
        self.files = host.ask(("files", *(f"{self._folder}/{name}.yaml" for name in static_pods.COMPONENTS))).files

    def plan(self) -> FilePlan:
        """Return the manifests with the entries added and removed."""
        if not self.files:
            raise Refused(f"{self._folder} has no kubeadm manifest", "drop --static-pods")
        return static_pods.plan(self.files, self.assignment.task.add, self.assignment.task.remove)

    def units(self, changed: Collection[str]) -> list[str]:
        """Return no service: the kubelet watches the folder."""
        return []

    def verify(self, old: Files, new: Files, since: float | None, stop: threading.Event) -> Verdict:
        """Return whether every component is Ready with its manifest's variables. A restart alone is no failure."""
        for path, text in new.items():
            wanted = static_pods.pod(path, text or "")
            name = wanted["metadata"]["name"]
            namespace = wanted["metadata"].get("namespace", "default")
            try:
                mirror = self.assignment.session.api.get(
                    paths.build("pods", namespace, f"{name}-{self.node.name}"), once=True
                )
            except KproxyError as error:
                return Verdict(NodeReason.COMPONENT_DOWN, (name, error.message))
            pod = objects.pod(mirror, wanted["spec"]["containers"][0]["name"])
            if static_pods.proxies(mirror) != static_pods.proxies(wanted) or pod.deleting:
                return Verdict(NodeReason.COMPONENT_DOWN, (name, "the pod does not have the manifest's variables"))
            conditions = dig(mirror, "status", "conditions", default=[])
            if pod.state != "running" or not any((c["type"], c["status"]) == ("Ready", "True") for c in conditions):
                return Verdict(NodeReason.COMPONENT_DOWN, (name, pod.message or "the pod is not Ready"))
        return VERIFIED
