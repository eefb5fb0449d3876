"""A node of k3s or RKE2."""

import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kubectl_kproxy.cluster import discovery, objects, paths
from kubectl_kproxy.distributions.rancher import PRODUCTS, Setup
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.model import Files, Node, NoReading, Place, Pod, Reading
from kubectl_kproxy.nodes import judge
from kubectl_kproxy.nodes.host import Host
from kubectl_kproxy.nodes.judge import PASSING, Evidence, Mismatch, Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import rancher_files
from kubectl_kproxy.plan.node_files import FilePlan
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.syntax import metrics
from kubectl_kproxy.targets.sites.site import Order, Site

# The kernel's boot time and the time of our restart are each cut to whole seconds.
_CLOCK_SLACK = 2


class RancherSite(Site):
    def __init__(self, order: Order, host: Host) -> None:
        super().__init__(order, host)
        product = PRODUCTS[order.task.kind]
        service = host.ask(("services", f"{product.program}*")).service(product.program)
        # The variables may name the config file, and that names the folder of drop-ins.
        setup = Setup(product, service, host.ask(("files", *service.env_files)).files)
        found = host.ask(("files", setup.config_path), ("drop_ins", setup.folder), ("active", service.name))
        self.files = {**setup.files, **found.files}
        self._setup = replace(setup, files=self.files)
        self.is_server, self.is_up = setup.is_server, found.word("active") == "up"
        self.has_own_process = not product.embeds
        # By the time of our restart: when the first kube-proxy after it started.
        self._first: dict[float, float] = {}

    def plan(self) -> FilePlan:
        if self._setup.switches("disable-kube-proxy"):
            raise Refused("kube-proxy is turned off there, with disable-kube-proxy", "change what serves Services")
        return rancher_files.plan(self._setup, self.node, self.order.asked, self.order.around)

    def units(self, changed: Collection[str]) -> list[str]:
        return [self._setup.service.name]

    def configuration(self, files: Files) -> Configuration:
        return rancher_files.configuration(replace(self._setup, files=files), self.node)

    def look(self, old: Files, new: Files, since: float | None, stop: threading.Event) -> Verdict:
        before, after = (replace(self._setup, files=files) for files in (old, new))
        config, embeds = self.configuration(new), after.product.embeds
        reading, environment = self._read(config, stop)
        if isinstance(reading, Reading):
            self.sync_seconds = reading.sync_seconds
        options = rancher_files.options_touched(before, after, self.node, self.order.asked)
        is_fresh = since is not None and (not isinstance(reading, Reading) or reading.started >= since - _CLOCK_SLACK)
        verdict = judge.judge(Evidence(self.node, None, reading), _Runs(config, options), is_fresh=is_fresh)
        if since is not None and is_fresh and isinstance(reading, Reading) and not embeds:
            first = self._first.setdefault(since, reading.started)  # RKE2 does not end with its kube-proxy
            verdict = Verdict(Reason.RESTARTED) if abs(first - reading.started) > _CLOCK_SLACK else verdict
        if since is not None and verdict.reason is Reason.PORT_CLOSED and not embeds:
            verdict = self._of_mirror(since) or verdict
        if verdict.reason in PASSING:
            verdict = self._of_variables(before, after, environment) or verdict
        if since is None or is_fresh:
            return verdict
        # RKE2's pod lives on until its manifest has changed.
        if embeds or verdict.reason not in PASSING:
            return Verdict(Reason.SERVICE_STARTING)
        return Verdict(Reason.VALUE_NOT_SHOWN, ("a restart: RKE2 has kept its pod",)) if old == new else verdict

    def _read(self, config: Configuration, stop: threading.Event) -> tuple[Reading | NoReading, dict[str, str]]:
        """On the node itself, which needs no pod there, and works while the API server is away."""
        address, port = config.metrics_endpoint()
        name = ("::1" if address.version == 6 else "127.0.0.1") if address.is_unspecified else str(address)
        url = f"http://{f'[{name}]' if ':' in name else name}:{port}"
        unit = self._setup.service.name if self._setup.product.embeds else ""
        found = self.host.ask(("pages", url), ("environment", unit), stop=stop)
        environment = dict(entry.partition("=")[::2] for entry in found.one("environment").split("\0"))
        if not found["metrics"]:
            unread = NoReading("unreachable", "it has neither curl nor wget")
            return self.order.session.reader.read_kubelet(self.node.name) or unread, environment
        pages = [found.one(page).encode(errors="surrogateescape") for page in ("metrics", "proxyMode", "configz")]
        if not pages[0]:
            return NoReading("closed", f"nothing answers on port {port}"), environment
        foreign = NoReading("foreign", f"what answers on port {port} is not kube-proxy")
        return metrics.parse(*pages) or foreign, environment

    def _of_mirror(self, since: float) -> Verdict | None:
        """Why RKE2's new pod does not run, if it says so."""
        session = self.order.session
        with suppress(KproxyError):
            item = session.api.get(paths.of("pods", discovery.SYSTEM, f"kube-proxy-{self.node.name}"), once=True)
            pod = objects.pod(item, "kube-proxy")
            if pod.broken and pod.accepted >= since and (verdict := judge.of_pod(pod, is_fresh=True)):
                return judge.quoted(verdict, session.reader.log(pod))
        return None

    def _of_variables(self, before: Setup, after: Setup, seen: dict[str, str]) -> Verdict | None:
        old, new = rancher_files.environment(before), rancher_files.environment(after)
        asked = {setting.name for setting in self.order.asked if setting.kind == "env"}
        for name in sorted(name for name in {*old, *new} if old.get(name) != new.get(name) or name in asked):
            if "PATH" not in seen:  # a process that sets its own title writes over it
                return Verdict(Reason.VALUE_NOT_SHOWN, (name,))
            # RKE2 adds the cluster's ranges to the NO_PROXY that its pods inherit.
            is_extended = not after.product.embeds and name.upper() == "NO_PROXY"
            if seen.get(name) != new.get(name) and not (is_extended and new.get(name, "") in seen.get(name, "")):
                return Verdict(Reason.WRONG_VARIABLE, (name,))
        return None


@dataclass(frozen=True)
class _Runs:
    """An Expectation."""

    config: Configuration
    options: Sequence[Option]

    def in_spec(self, pod: Pod) -> list[Place]:
        return []

    def overridden(self, pod: Pod) -> list[Place]:
        return []

    def in_process(self, node: Node, reading: Reading) -> Iterable[Mismatch]:
        return judge.differences(reading, self.config, self.options)
