"""A frozen snapshot of how kube-proxy is installed, found by following references."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import CHANGE_ANNOTATION, Json, Node, Place, Pod, Version, dig
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.table import BOOLEAN_FLAGS, BY_FLAG
from kubectl_kproxy.plan import mounts
from kubectl_kproxy.plan.mounts import File
from kubectl_kproxy.syntax import go_yaml, variables
from kubectl_kproxy.syntax.command_line import CommandLine
from kubectl_kproxy.syntax.image import Image
from kubectl_kproxy.syntax.no_proxy import LONGEST_VARIABLE

_IDLES = re.compile(r"(?=[^;&\n]*\Z)(\S*sh -c )?(exec )?(\S*/)?(sleep|pause|tail|true)\b")
_load = lru_cache(maxsize=64)(go_yaml.load)


class Broken(Refused):
    """The settings cannot be read, by us or by a kube-proxy that starts now."""


def proxy_container(pod_spec: Json) -> Json | None:
    """Return the container that runs kube-proxy, and not one that only shares its image or mentions its name."""
    own_image = [each for each in pod_spec["containers"] if Image.parse(each.get("image", "")).is_kube_proxy]
    for container in sorted(pod_spec["containers"], key=lambda each: each not in own_image):
        try:
            if CommandLine.find(container, BOOLEAN_FLAGS):
                return dict(container)
        except ValueError:
            return dict(container)
    # A script in the image may start it.
    return next((c for c in own_image if not _IDLES.match(" ".join([*c.get("command", []), *c.get("args", [])]))), None)


def is_windows(pod_spec: Json) -> bool:
    """Return whether a pod runs only on Windows nodes."""
    selectors = [value for key, value in pod_spec.get("nodeSelector", {}).items() if key.endswith("kubernetes.io/os")]
    required = dig(pod_spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    for term in dig(required, "nodeSelectorTerms", default=[]):
        for rule in term.get("matchExpressions", []):
            if rule["key"].endswith("kubernetes.io/os") and rule["operator"] == "In":
                selectors += rule["values"]
    return {*selectors, dig(pod_spec, "os", "name")} - {None} == {"windows"}


@dataclass(frozen=True, eq=False)
class Installation:
    """A workload that runs kube-proxy, with the ConfigMaps that it uses."""

    workload: Json  # a DaemonSet, or the mirror of a static pod
    configmaps: dict[str, Json]
    # For an image whose name tells no version, the one that its running process reports.
    versions: dict[str, Version] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The workload's name."""
        return str(self.workload["metadata"]["name"])

    @property
    def namespace(self) -> str:
        """The workload's namespace."""
        return str(self.workload["metadata"]["namespace"])

    @property
    def template(self) -> Json:
        """The pod template. A static pod is its own template."""
        return dict(dig(self.workload, "spec", "template", default=self.workload))

    @classmethod
    def from_container(cls, container: Json) -> "Installation":
        """Return an installation with only this container, so that a pod can be read like a template."""
        return cls({"spec": {"template": {"spec": {"containers": [container]}}}}, {})

    def with_template(self, template: Json) -> "Installation":
        """Return the installation with another pod template."""
        return replace(self, workload=self.workload | {"spec": self.workload["spec"] | {"template": template}})

    @property
    def token(self) -> str | None:
        """The token of the plugin's latest change to the pod template."""
        return dig(self.template, "metadata", "annotations", CHANGE_ANNOTATION)  # type: ignore[no-any-return]

    @property
    def strategy(self) -> str:
        """The type of the update strategy."""
        return str(dig(self.workload, "spec", "updateStrategy", "type", default="RollingUpdate"))

    @property
    def surges(self) -> bool:
        """Whether the controller makes a node's next pod while the last one is still going."""
        most = dig(self.workload, "spec", "updateStrategy", "rollingUpdate", "maxSurge")
        return self.strategy == "RollingUpdate" and most not in (None, 0, "0%")

    @property
    def min_ready_seconds(self) -> float:
        """For how long a new pod has to stay up before the next one is replaced."""
        return float(self.workload["spec"].get("minReadySeconds", 0))

    @property
    def desired(self) -> int:
        """How many nodes should run a pod."""
        return int(dig(self.workload, "status", "desiredNumberScheduled", default=0))

    @property
    def is_rolled_out(self) -> bool:
        """Whether the controller says that every pod was made from the present template."""
        status = self.workload.get("status", {})
        is_seen = status.get("observedGeneration", -1) == self.workload["metadata"].get("generation")
        return bool(is_seen and status.get("updatedNumberScheduled") == self.desired)

    def has_made(self, pod: Pod) -> bool:
        """Return whether the pod was made from the present template. Any difference is then due to admission."""
        return (
            (self.is_rolled_out or pod.template_generation == self.template_generation)
            and pod.token == self.token
            and not pod.trial
        )

    @property
    def template_generation(self) -> int:
        """The number that the API server increases with each change of the pod template."""
        annotations = self.workload["metadata"].get("annotations", {})
        return int(annotations.get("deprecated.daemonset.template.generation", 0))

    @cached_property
    def container(self) -> Json:
        """The container that runs kube-proxy."""
        container = proxy_container(self.template["spec"])
        if container is None:
            raise Refused(f"no container of {self.namespace}/{self.name} runs kube-proxy")
        return container

    @cached_property
    def version(self) -> Version:
        """The version of kube-proxy."""
        return self.versions.get(self.container["image"]) or Image.parse(self.container["image"]).version

    @cached_property
    def line(self) -> CommandLine:
        """kube-proxy's command line. Raises Refused if it cannot be traced."""
        try:
            line = CommandLine.find(self.container, BOOLEAN_FLAGS)
        except ValueError as error:
            raise self._untraced(str(error)) from None
        if line is None:
            raise self._untraced("kube-proxy is started by a script that is not in the pod spec")
        return line

    @cached_property
    def init_lines(self) -> dict[str, CommandLine]:
        """The command lines of init containers that set up the kernel for an unprivileged kube-proxy."""
        found = {}
        for container in self.template["spec"].get("initContainers", []):
            with suppress(ValueError):
                if (line := CommandLine.find(container, BOOLEAN_FLAGS, is_init=True)) and "init-only" in line.values():
                    found[container["name"]] = line
        return found

    @cached_property
    def config_file(self) -> File | None:
        """The ConfigMap key behind --config, if that flag is set."""
        path = self.line.values().get("config", [""])[-1]
        return self.trace(path) if path else None

    @property
    def config_on_node(self) -> str:
        """The node's own file behind --config, or "" if it is not one of the node's."""
        with suppress(Refused):
            return mounts.on_node(self.line.values().get("config", [""])[-1], self.template["spec"], self.container)
        return ""

    @cached_property
    def configuration(self) -> Configuration:
        """The flags and the config file. Raises Refused if they cannot be traced or parsed."""
        file = self.config_file
        return Configuration(self.version, self.line.values(), self.parsed(file) if file else None)

    @cached_property
    def obstacle(self) -> Refused | None:
        """Why the configuration cannot be read, if so."""
        try:
            _ = self.configuration
        except Refused as error:
            return error
        return None

    @property
    def best_guess(self) -> Configuration:
        """The configuration, or the defaults if it cannot be read. Reading the nodes is worth a try either way."""
        return Configuration(self.version, {}) if self.obstacle else self.configuration

    def trace(self, path: str) -> File:
        """Return the ConfigMap key behind a path in the container, or refuse."""
        try:
            expanded = variables.expand(path, self.environment())
            return mounts.trace(expanded, self.template["spec"], self.container, self.configmaps)
        except LookupError as error:
            hint = "restore the ConfigMap from your backup; on kubeadm, `kubeadm init phase addon kube-proxy` resets it"
            raise Broken(f"{error}, so no new pod can start", hint) from None
        except ValueError as error:
            raise self._untraced(str(error)) from None

    def text(self, file: File) -> str:
        """Return the text of a ConfigMap key."""
        return str(dig(self.configmaps, file.configmap, "data", file.key, default=""))

    def parsed(self, file: File) -> Json:
        """Return a file's YAML. Installations with the same text share the result, so it must not be changed."""
        try:
            data = _load(self.text(file))
            if not isinstance(data, dict):
                raise ValueError("the file is empty, or is not a mapping")
        except ValueError as error:
            hint = f"fix the file with `kubectl -n {self.namespace} edit configmap {file.configmap}`, then run: "
            raise Broken(f"{file} is not valid YAML: {error}", hint + "kubectl kproxy restart") from None
        return data

    def environment(self, node: Node | None = None) -> dict[str, str]:
        """Return the variables that can be known from the objects, as they are on one node."""
        values: dict[str, str] = {}
        for source in self.container.get("envFrom", []):
            data = dig(self.configmaps, dig(source, "configMapRef", "name", default=""), "data", default={})
            values |= {source.get("prefix", "") + name: value for name, value in data.items()}
        fields = {"spec.nodeName": node.name} if node else {}
        if node and node.addresses:
            fields |= dict.fromkeys(("status.podIP", "status.hostIP"), node.addresses[0])
        for entry in self.container.get("env", []):
            value: str | None
            key = dig(entry, "valueFrom", "configMapKeyRef")
            if "valueFrom" not in entry:
                value = variables.expand(entry.get("value", ""), values)
            elif key:
                value = dig(self.configmaps, key["name"], "data", key["key"])
            else:
                value = fields.get(dig(entry, "valueFrom", "fieldRef", "fieldPath"))
            values.pop(entry["name"], None)
            if value is not None and len(value) <= LONGEST_VARIABLE:
                values[entry["name"]] = value
        return values

    def on(self, node: Node) -> Configuration:
        """Return the configuration as it is on one node."""
        return self.best_guess.expanded(self.environment(node))

    def server(self) -> tuple[Place | None, str]:
        """Return the place that holds the API server's address, and the address, or "" if it cannot be seen."""
        master = Place("flag", self.container["name"], ("master",))
        if address := self.best_guess.value(BY_FLAG["master"]):
            return master, variables.expand(address, self.environment())
        path = self.best_guess.value(BY_FLAG["kubeconfig"])
        if not path:
            host, port = (self.environment().get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
            return None, f"https://{f'[{host}]' if ':' in host else host}:{port or 443}" if host else ""
        with suppress(Refused, KeyError, StopIteration, TypeError):
            file = self.trace(str(path))
            data = self.parsed(file)
            context = next(item["context"] for item in data["contexts"] if item["name"] == data["current-context"])
            at = next(at for at, item in enumerate(data["clusters"]) if item["name"] == context["cluster"])
            return file.place(("clusters", at, "cluster", "server")), str(data["clusters"][at]["cluster"]["server"])
        # The kubeconfig is out of our reach, and --master beats it.
        return master, ""

    def kubeconfig_fault(self) -> Broken | None:
        """Return why kube-proxy's kubeconfig cannot be loaded. Only one in a ConfigMap can be checked."""
        try:
            if path := self.best_guess.value(BY_FLAG["kubeconfig"]):
                self.parsed(self.trace(str(path)))
        except Refused as error:
            return error if isinstance(error, Broken) else None
        return None

    def _untraced(self, reason: str) -> Refused:
        return Refused(
            f"cannot find the settings of {self.namespace}/{self.name}: {reason}",
            "change the settings at their source, then run: kubectl kproxy restart",
        )
