"""A node of k3s or RKE2."""

import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from kubectl_kproxy.cluster import discovery, objects
from kubectl_kproxy.distributions.rancher import PRODUCTS, Setup
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Files, NoReading, Pod, Reading
from kubectl_kproxy.observe.evidence import Evidence, ServiceEvidence
from kubectl_kproxy.observe.expectations import MustRunOptions
from kubectl_kproxy.observe.observer import Inquiry, observe
from kubectl_kproxy.observe.syncs import CLOCK_SLACK
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.syntax import metrics
from kubectl_kproxy.targets.nodefiles import rancher_files
from kubectl_kproxy.targets.nodefiles.adapters.adapter import Assignment, NodeAdapter
from kubectl_kproxy.targets.nodefiles.host import Host
from kubectl_kproxy.targets.nodefiles.node_files import FilePlan


class RancherAdapter(NodeAdapter):
    """Edits kube-proxy's flags and variables in the files of k3s or RKE2."""

    def __init__(self, assignment: Assignment, host: Host) -> None:
        super().__init__(assignment, host)
        product = PRODUCTS[assignment.task.kind]
        service = host.ask(("services", f"{product.program}*")).service(product.program)
        # The variables may name the config file, and that names the folder of drop-ins.
        setup = Setup(product, service, host.ask(("files", *service.env_files)).files)
        found = host.ask(("files", setup.config_path), ("drop_ins", setup.folder), ("active", service.name))
        self.files = {**setup.files, **found.files}
        self._setup = replace(setup, files=self.files)
        self.is_server = setup.is_server
        self.is_up = found.word("active") == "up"
        self.has_own_process = not product.embeds
        # By the time of our restart: when the first kube-proxy after it started.
        self._first: dict[float, float] = {}

    def plan(self) -> FilePlan:
        """Return the files with the settings in them."""
        if self._setup.switches("disable-kube-proxy"):
            raise Refused(
                "kube-proxy is disabled on the node, with disable-kube-proxy",
                "configure the component that replaces kube-proxy instead",
            )
        return rancher_files.plan(self._setup, self.node, self.assignment.asked, self.assignment.around)

    def units(self, changed: Collection[str]) -> list[str]:
        """Return the service of k3s or RKE2."""
        return [self._setup.service.name]

    def configuration(self, files: Files) -> Configuration:
        """Return the configuration that these files give kube-proxy."""
        return rancher_files.configuration(replace(self._setup, files=files), self.node)

    def verify(self, old: Files, new: Files, since: float | None, stop: threading.Event) -> Verdict:
        """Read kube-proxy on the node itself, and return the verdict on it."""
        before = replace(self._setup, files=old)
        after = replace(self._setup, files=new)
        config = self.configuration(new)
        reading, environment = self._read(config, stop)
        is_fresh = since is not None
        first_start = None
        mirror = None
        if isinstance(reading, Reading):
            self.sync_seconds = reading.sync_seconds
            is_fresh = since is not None and reading.started >= since - CLOCK_SLACK
            if since is not None and is_fresh and self.has_own_process:
                first_start = self._first.setdefault(since, reading.started)
        elif since is not None and reading.kind == "closed" and self.has_own_process:
            mirror = self._find_broken_mirror(since)
        wrong, unseen = rancher_files.compare_variables(before, after, self.assignment.asked, environment)
        service = ServiceEvidence(
            is_embedded=not self.has_own_process,
            restarted=since,
            has_new_files=old != new,
            first_start=first_start,
            wrong_variable=wrong,
            unseen_variable=unseen,
        )
        expected = MustRunOptions(
            config, rancher_files.options_touched(before, after, self.node, self.assignment.asked)
        )
        known = Evidence(self.node, mirror, reading, expected=expected, is_fresh=is_fresh, service=service)
        return observe(self.assignment.session.reader, known, Inquiry(quote="always")).verdict

    def _read(self, config: Configuration, stop: threading.Event) -> tuple[Reading | NoReading, dict[str, str]]:
        """Read kube-proxy's pages and variables on the node, which works even while the API server is down."""
        address, port = config.metrics_endpoint()
        name = ("::1" if address.version == 6 else "127.0.0.1") if address.is_unspecified else str(address)
        url = f"http://{f'[{name}]' if ':' in name else name}:{port}"
        unit = self._setup.service.name if self._setup.product.embeds else ""
        found = self.host.ask(("pages", url), ("environment", unit), stop=stop)
        environment = dict(entry.partition("=")[::2] for entry in found.one("environment").split("\0"))
        if not found["metrics"]:
            unreadable = NoReading("unreachable", "the node has neither curl nor wget")
            return self.assignment.session.reader.read_kubelet(self.node.name) or unreadable, environment
        pages = [found.one(page).encode(errors="surrogateescape") for page in ("metrics", "proxyMode", "configz")]
        if not pages[0]:
            return NoReading.closed_port(port), environment
        return metrics.parse(*pages) or NoReading.foreign_port(port), environment

    def _find_broken_mirror(self, since: float) -> Pod | None:
        """Return RKE2's new static pod, if its status says why it does not run."""
        with suppress(KproxyError):
            path = paths.build("pods", discovery.SYSTEM, f"kube-proxy-{self.node.name}")
            pod = objects.pod(self.assignment.session.api.get(path, once=True), "kube-proxy")
            if pod.broken and pod.accepted >= since:
                return pod
        return None
