"""A connection to a cluster, and the one DaemonSet that a command is about."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from kubectl_kproxy.cluster import discovery, kubeconfig
from kubectl_kproxy.cluster.api import Api
from kubectl_kproxy.cluster.discovery import Census, Scope
from kubectl_kproxy.distributions import table
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Json, Progress, Reading, Settings, Version, counted, listed
from kubectl_kproxy.nodes.reader import Reader
from kubectl_kproxy.plan import durability
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.record.history import Record
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.runtime import Runtime

_MOST_ASKED = 3


@dataclass
class Session:
    """Nothing is dialled until it is needed, so that bad input is refused first."""

    flags: kubeconfig.Flags
    scope: Scope
    progress: Progress
    before_write: Callable[[], None] = lambda: None
    runtime: Runtime = field(default_factory=Runtime)

    @cached_property
    def api(self) -> Api:
        from kubectl_kproxy.cluster.http import Http  # slow to load

        return Api(Http(self.flags, self.progress), self.runtime, self.before_write)

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.api)

    @cached_property
    def census(self) -> Census:
        return discovery.census(self.api, self.scope)

    def anew(self) -> "Session":
        """For a second change in one command: the same connection, and nothing remembered of the cluster."""
        fresh = replace(self)
        fresh.api = Api(self.api.wire, self.runtime, self.before_write)
        fresh.api.has_written = self.api.has_written
        return fresh

    @property
    def has_written(self) -> bool:
        """Whether this command has begun to change the cluster, so that exit 2 would be untrue."""
        return "api" in vars(self) and self.api.has_written.is_set()

    def daemonset(self, asked: Settings = (), *, may_be_idle: bool = False) -> Json:
        """The one that runs kube-proxy. Where there is none, `asked` is put into the way that works there."""
        candidates = self.census.active or (self.census.proxies if may_be_idle else [])
        if len(candidates) > 1:
            names = [f"{item['metadata']['namespace']}/{item['metadata']['name']}" for item in candidates]
            hint = "choose one: -n {namespace} --daemonset {name}".format_map(candidates[0]["metadata"])
            raise Refused(f"{len(names)} daemonsets run kube-proxy: {listed(names)}", hint)
        if not candidates:
            raise self.runs_otherwise(asked)
        return candidates[0]

    def installation(self) -> Installation:
        return self.with_version(discovery.load(self.api, self.daemonset(may_be_idle=True)))

    def with_version(self, live: Installation) -> Installation:
        """Where the image is named by its digest, or by a tag such as `stable`, a process that runs it knows."""
        if live.version.readable:
            return live
        image, pods = live.container["image"], discovery.pods(self.api, live).items.values()
        for pod in [pod for pod in pods if pod.state == "running" and pod.container["image"] == image][:_MOST_ASKED]:
            reading = self.reader.find(pod, live.best_guess)
            if isinstance(reading, Reading) and (version := Version.parse(reading.version)).readable:
                return replace(live, versions={image: version})
        return live

    @property
    def record_owner(self) -> Installation:
        """A cluster with no DaemonSet has its record under the usual one's name."""
        metadata = {"name": "kube-proxy", "namespace": self.scope.namespace or discovery.SYSTEM}
        return Installation(self.daemonset() if self.census.active else {"metadata": metadata}, {})

    def record(self) -> Record:
        """It outlives its DaemonSet, and is then the way back."""
        if not self.census.proxies and (left := Store(self.api, self.record_owner).record) != Record():
            return left
        return Store(self.api, Installation(self.daemonset(may_be_idle=True), {})).record

    def runs_otherwise(self, asked: Settings) -> Refused:
        idle = [Installation(item, {}) for item in self.census.proxies]
        static = discovery.static_pods(self.api, self.scope.namespace)
        signs = self.census.signs(*idle)
        embedded = table.distribution(signs).embedded
        facts = [f"daemonset {item.name} wants 0 pods" for item in idle]
        if static:
            facts.append(f"kube-proxy runs as a static pod on {counted(len(static), 'node')}")
        elif embedded and not table.first(table.REPLACEMENTS, signs):
            facts.append(f"kube-proxy runs {embedded}")
        nodes = [node for node in self.census.nodes.items.values() if node.os == "linux"]
        runs = ", and ".join(facts) or "no daemonset runs kube-proxy"
        return durability.no_daemonset(signs, runs, asked, nodes, is_static=bool(static))
