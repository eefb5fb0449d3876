"""Every node's kube-proxy, however it runs, and what it says about itself."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from kubectl_kproxy.cluster.discovery import Census
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Healthz, Node, NoReading, Pod, Reading, Version, listed
from kubectl_kproxy.observe.evidence import Evidence
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.options import running
from kubectl_kproxy.options.configuration import MODE, Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason

NO_POD = NoReading("closed", "the node has no kube-proxy pod")
_MOST_FINDINGS = 10


@dataclass(frozen=True)
class Selection:
    """The nodes that a command is about. With neither names nor a selector, that is all of them."""

    nodes: list[str] | None = None
    selector: str | None = None
    # For a short-lived pod, where no other pod reaches kube-proxy.
    probe_image: str | None = None


@dataclass(slots=True)
class KubeProxy:
    """The kube-proxy of one node."""

    node: Node
    kind: Literal["daemonset", "static pod", "process"]
    installation: Installation | None = None
    # Its own pod, or for a plain process any pod in the node's network.
    pod: Pod | None = None
    reading: Reading | NoReading = field(default=NoReading("unreachable", "NotReady"))
    # None if its health port was not asked.
    healthz: Healthz | NoReading | None = None

    @property
    def own_pod(self) -> Pod | None:
        """The pod that it runs in, if it runs in one."""
        return self.pod if self.installation else None

    @property
    def is_configuration_known(self) -> bool:
        """Whether its settings can be traced, or its node declares them."""
        return not self.installation.obstacle if self.installation else self.node.declared is not None

    @property
    def configuration(self) -> Configuration:
        """What it is configured to run, as far as that is known."""
        if self.installation:
            return self.installation.on(self.node)
        flags: dict[str, list[str]] = {}
        for name, equals, value in (item.lstrip("-").partition("=") for item in self.node.declared or ()):
            flags.setdefault(name, []).append(value if equals else "true")
        version = self.reading.version if isinstance(self.reading, Reading) else ""
        return Configuration(Version.parse(version or self.node.kubelet), flags)

    @property
    def evidence(self) -> Evidence:
        """What has been read of it, for `observe`."""
        if self.reading == NO_POD:
            return Evidence(self.node, None)
        return Evidence(
            self.node,
            self.own_pod,
            self.reading,
            is_port_known=self.is_configuration_known,
            healthz=self.healthz if isinstance(self.healthz, Healthz) else None,
            # A closed port may have been turned off. The log tells whether it could not be opened.
            health=self.healthz if isinstance(self.healthz, NoReading) and self.healthz.kind == "foreign" else None,
        )

    @property
    def likeness(self) -> object:
        """A value that is equal for those that agree in everything but the node's own name and address."""
        reading = self.reading
        seen = reading.likeness if isinstance(reading, Reading) else reading
        return id(self.installation), self.own_pod and id(self.own_pod.container), self.node.declared, seen

    def running_value(self, option: Option) -> Any:
        """Return the value in force. A flag that /configz does not show is taken from the running pod's spec."""
        if not isinstance(self.reading, Reading):
            return running.NOT_SHOWN
        version = self.configuration.version
        option = Configuration(version, {MODE.name: [self.reading.mode]}).effective(option)
        if self.own_pod and option.has_flag(version) and not option.has_field(version):
            own = Installation.from_container(self.own_pod.container)
            with suppress(Refused):
                return Configuration(version, own.line.values()).expanded(own.environment(self.node)).value(option)
        return running.value(option, self.reading)


@dataclass
class Inventory:
    """The kube-proxies of the selected nodes."""

    census: Census
    daemonsets: list[Installation]
    proxies: list[KubeProxy]
    # Ready Linux nodes that no daemonset puts a pod on, other than those that are left out on purpose.
    uncovered: list[str]
    signs: set[str]
    # Nodes that have a pod of more than one daemonset, with their names.
    doubled: dict[str, list[str]]
    # Virtual nodes, and those that every daemonset's node selector or affinity excludes. They do not count.
    left_out: list[str] = field(default_factory=list)

    @property
    def ready(self) -> list[KubeProxy]:
        """Those on Ready nodes."""
        return [proxy for proxy in self.proxies if proxy.node.ready]

    @property
    def pods(self) -> list[Pod]:
        """The pods that they run in."""
        return [proxy.own_pod for proxy in self.proxies if proxy.own_pod]

    def note_left_out(self) -> list[Finding]:
        """Return a note that names the nodes which do not count, if there are any."""
        if not self.left_out:
            return []
        message = f"kube-proxy is not meant to run on these nodes, so they are not counted: {listed(self.left_out)}"
        return [Finding("note", message, reason=FindingReason.NODES_UNCOVERED)]

    def warn_of_unreadable(self) -> list[Finding]:
        """Return a warning for each reason why some nodes could not be read."""
        groups: dict[str, list[str]] = defaultdict(list)
        for proxy in self.proxies:
            if isinstance(proxy.reading, NoReading):
                groups[proxy.reading.detail].append(proxy.node.name)
        return [
            Finding("warning", f"cannot read {listed(nodes)}: {why}", reason=NodeReason.UNREADABLE)
            for why, nodes in list(groups.items())[:_MOST_FINDINGS]
        ]


def group_alike(proxies: list[KubeProxy]) -> list[list[KubeProxy]]:
    """Group those that agree in everything but the node's own name and address."""
    groups: dict[object, list[KubeProxy]] = defaultdict(list)
    for proxy in proxies:
        groups[proxy.likeness].append(proxy)
    return list(groups.values())
