"""Cleans many nodes: finds out which mode runs on each, and removes the rules of the others."""

import threading
from dataclasses import dataclass, field
from functools import cached_property

from kubectl_kproxy.cluster import helper_pod
from kubectl_kproxy.dataplane.cleanup import command_pod, node_cleanup
from kubectl_kproxy.dataplane.cleanup.command_pod import CommandRunner
from kubectl_kproxy.dataplane.cleanup.node_cleanup import Cleaned, CleanupReason
from kubectl_kproxy.dataplane.cleanup.old_rules import NodeFacts
from kubectl_kproxy.distributions import rivals, table
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Json, Node, NoReading, Reading, Version, dig, listed
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy
from kubectl_kproxy.observe.observer import Inquiry, observe
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.table import METRICS_PORT
from kubectl_kproxy.plan.installation import proxy_container
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.record.store import RecordLocation
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.image import Image


@dataclass(frozen=True)
class CleanupOptions:
    """The flags of `cleanup`."""

    image: str | None = None
    dry_run: bool = False
    force: bool = False
    seconds: float | None = None


@dataclass
class ClusterCleanup:
    """One run of `cleanup`, and its result for each node."""

    session: Session
    options: CleanupOptions
    seen: Inventory
    home: RecordLocation
    daemonsets: list[Json]
    stop: threading.Event = field(default_factory=threading.Event)
    results: dict[str, Cleaned] = field(default_factory=dict)
    # The mode that runs on each node where that is known, and "" for none.
    modes: dict[str, str] = field(default_factory=dict)
    error: str = ""

    def halt(self, why: str) -> None:
        """Stop the clean-up, for this reason."""
        self.error = why
        self.stop.set()

    def visit(self, node: Node, *, removes: bool = False) -> None:
        """List a node's old rules. With `removes`, remove them too."""
        if self.stop.is_set():
            return
        proxy = self.proxies.get(node.name)
        try:
            runner = self._runner(node, proxy)
            if removes and proxy and isinstance(proxy.reading, Reading):
                # The first visit may be minutes ago, and a container that has restarted since may run another mode.
                (proxy.reading,) = self.session.inspector.read_again([proxy])
            elif not (removes or self.options.dry_run):
                runner.sweep()
            self.modes[node.name] = mode = self._mode(node, proxy, runner)
        except KproxyError as error:
            self.results[node.name] = Cleaned(CleanupReason.MODE_UNKNOWN, error.message)
            return
        facts = NodeFacts.on(node, mode, force=self.options.force)
        self.results[node.name] = result = node_cleanup.clean(runner, facts, dry_run=not removes)
        if removes:
            self.session.progress.say(f"{node.name} {result.state}")

    @cached_property
    def proxies(self) -> dict[str, KubeProxy]:
        """The kube-proxy of each node, by node name."""
        return {proxy.node.name: proxy for proxy in self.seen.proxies}

    def _runner(self, node: Node, proxy: KubeProxy | None) -> CommandRunner:
        own = (proxy and proxy.installation) or next(iter(self.seen.daemonsets), None)
        pod = proxy.own_pod if proxy else None
        image = self.options.image or (pod and pod.container["image"]) or (own and own.container["image"])
        # A static pod's mirror can be deleted at any time, and its account is none.
        is_usual = own is not None and own in self.seen.daemonsets and own.namespace == self.home.namespace
        return CommandRunner(
            self.session.api,
            self.home.namespace,
            node.name,
            image or self._image_on(node),
            self.stop,
            self.options.seconds or command_pod.SECONDS,
            like=own.template["spec"] if own and is_usual else {},
            owner=pod if is_usual else None,
        )

    def _image_on(self, node: Node) -> str:
        found = self.session.api.get(paths.build("nodes"), fieldSelector=f"metadata.name={node.name}")
        held = dig(found, "items", 0, "status", "images", default=[])
        images = [Image.parse(name) for each in held for name in each.get("names") or []]
        if own := [image for image in images if image.is_kube_proxy and image.tag]:
            return str(max(own, key=lambda image: image.version.minor))
        raise KproxyError("the node has no kube-proxy image; name one with --image")

    def _mode(self, node: Node, proxy: KubeProxy | None, runner: CommandRunner) -> str:
        """Return the mode that runs on a node, or "" for none. Raise KproxyError if neither can be seen."""
        if names := self.seen.doubled.get(node.name):
            raise KproxyError(f"the node runs kube-proxy from {listed(names)}")
        if proxy and proxy.own_pod and proxy.own_pod.deleting:
            raise KproxyError("kube-proxy is being replaced")
        if proxy and (proxy.own_pod or isinstance(proxy.reading, Reading)):
            verdict = observe(self.session.reader, proxy.evidence, Inquiry()).verdict
            if not verdict.works or not isinstance(proxy.reading, Reading):
                raise KproxyError(f"kube-proxy is not verified: {verdict.detail}")
            return proxy.reading.mode
        specs = [each["spec"]["template"]["spec"] for each in self.daemonsets]
        if any(proxy_container(spec) and Placement(spec).fit(node) is Fit.RUNS for spec in specs):
            raise KproxyError("a daemonset should run kube-proxy on the node, but its pod was not found")
        return self._mode_of_process(node, runner)

    def _mode_of_process(self, node: Node, runner: CommandRunner) -> str:
        """Return the mode of a kube-proxy that the node itself starts. No object shows it, but its ports do."""
        reader = self.session.reader
        usual = Configuration(Version(""), {})
        is_replaced = any(rivals.running(self.daemonsets, self.seen.signs))
        with helper_pod.idle_pod(
            runner.api, runner.namespace, node.name, runner.image, self.stop, helper_pod.IDLE
        ) as pod:
            reading = reader.find(pod, usual, *node.addresses[:1])
            if isinstance(reading, Reading) and any(reading.synced.values()):
                return reading.mode
            # A replacement may serve kube-proxy's health port in its stead.
            has_no_health_port = is_replaced or isinstance(reader.health(pod, usual), NoReading)
        if isinstance(reading, NoReading) and reading.kind == "unreachable":
            raise KproxyError(f"cannot tell whether kube-proxy runs on the node: {reading.detail}")
        is_expected = table.distribution(self.seen.signs).embedded and not is_replaced
        if isinstance(reading, Reading) or is_expected or not has_no_health_port:
            raise KproxyError(f"kube-proxy may run on the node, but does not respond on port {METRICS_PORT}")
        return ""
