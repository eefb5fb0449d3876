"""A connection to a cluster, and the one DaemonSet that a command is about."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from kubectl_kproxy.checks.no_daemonset import refuse_without_daemonset
from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.cluster.discovery import Census, Scope
from kubectl_kproxy.distributions import table
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.kube import kubeconfig
from kubectl_kproxy.kube.api import Api, Wire
from kubectl_kproxy.model import Json, Progress, Reading, Settings, Version, counted, listed
from kubectl_kproxy.observe.inspector import Inspector
from kubectl_kproxy.observe.reader import Reader
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.record.history import Record
from kubectl_kproxy.record.store import RecordLocation, Store
from kubectl_kproxy.runtime import Runtime

_MOST_ASKED = 3


@dataclass
class Session:
    """One command's view of a cluster. It connects on first use, so that bad input is refused first."""

    flags: kubeconfig.Flags
    scope: Scope
    progress: Progress
    before_write: Callable[[], None] = lambda: None
    runtime: Runtime = field(default_factory=Runtime)
    # If set, a cluster that has not answered a first request by then is given up.
    seconds_to_answer: float = 0
    # Made on first use, unless one is given.
    client: Api | None = None

    def __post_init__(self) -> None:
        self.began = self.runtime.now()
        self.has_tried_to_connect = False
        self._wire: Wire | None = None
        self._census: Census | None = None

    # Not cached_property: on Python 3.11 all instances share its lock, and a cluster that hangs would hold that.
    @property
    def api(self) -> Api:
        """The client of the API server."""
        self.client = self.client or self._connect()
        return self.client

    @property
    def census(self) -> Census:
        """The cluster's nodes and kube-proxy DaemonSets, read once."""
        self._census = self._census or discovery.census(self.api, self.scope)
        return self._census

    def start_census(self) -> Callable[[], Census]:
        """Begin to read the census in the background. Return a function that waits for it."""
        return self.api.runtime.start(lambda: self.census)

    def _connect(self) -> Api:
        from kubectl_kproxy.kube.http import Http  # slow to load

        self.has_tried_to_connect = True
        self._wire = Http(self.flags, self.progress)
        api = Api(self._wire, self.runtime, self.before_write)
        if self.seconds_to_answer:
            discovery.if_allowed(lambda: api.raw("/version", timeout=self.seconds_to_answer))
        return api

    @property
    def wire(self) -> Wire | None:
        """The connection, if the command has chosen a cluster."""
        return self.client.wire if self.client else self._wire

    @cached_property
    def reader(self) -> Reader:
        """Reads the pages that a kube-proxy process serves."""
        return Reader(self.api)

    @cached_property
    def inspector(self) -> Inspector:
        """Finds and reads the kube-proxy of each node."""
        return Inspector(self.api, self.reader, self.scope)

    def anew(self) -> "Session":
        """Return a session for a second change in one command: the same connection, with no cached objects."""
        client = Api(self.api.wire, self.runtime, self.before_write)
        client.has_written = self.api.has_written
        return replace(self, client=client)

    @property
    def has_written(self) -> bool:
        """Whether this command has begun to change the cluster, so that exit 2 would be untrue."""
        return self.client is not None and self.client.has_written.is_set()

    def daemonset(self, asked: Settings = (), *, may_be_idle: bool = False) -> Json:
        """Return the DaemonSet that runs kube-proxy.

        If there is none, refuse, with a hint that shows how to set `asked` on this distribution.
        """
        candidates = self.census.active or (self.census.proxies if may_be_idle else [])
        if len(candidates) > 1:
            names = [f"{item['metadata']['namespace']}/{item['metadata']['name']}" for item in candidates]
            hint = "choose one: -n {namespace} --daemonset {name}".format_map(candidates[0]["metadata"])
            raise Refused(f"{len(names)} daemonsets run kube-proxy: {listed(names)}", hint)
        if not candidates:
            raise self.runs_otherwise(asked)
        return candidates[0]

    def installation(self) -> Installation:
        """Read the DaemonSet with its ConfigMaps and its version."""
        return self.with_version(discovery.load(self.api, self.daemonset(may_be_idle=True)))

    def with_version(self, live: Installation) -> Installation:
        """Ask a running process for the version, if the image has only a digest or a tag such as `stable`."""
        if live.version.readable:
            return live
        image = live.container["image"]
        pods = discovery.pods(self.api, live).items.values()
        for pod in [pod for pod in pods if pod.state == "running" and pod.container["image"] == image][:_MOST_ASKED]:
            reading = self.reader.find(pod, live.best_guess)
            if isinstance(reading, Reading) and (version := Version.parse(reading.version)).readable:
                return replace(live, versions={image: version})
        return live

    @property
    def record_location(self) -> RecordLocation:
        """Where the record is. A cluster with no DaemonSet has it under the usual one's name."""
        if self.census.active:
            return RecordLocation.beside(self.daemonset())
        return RecordLocation(self.scope.namespace or discovery.SYSTEM)

    def record(self) -> Record:
        """Read the record. It outlives its DaemonSet, so that the settings can still be restored."""
        if not self.census.proxies and (left := Store(self.api, self.record_location).record) != Record():
            return left
        return Store(self.api, RecordLocation.beside(self.daemonset(may_be_idle=True))).record

    def runs_otherwise(self, asked: Settings) -> Refused:
        """Return the refusal for a cluster where no DaemonSet runs kube-proxy, or none on the chosen nodes."""
        if self.census.active:
            return Refused("no kube-proxy runs on the chosen nodes", "see where it runs: kubectl kproxy status")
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
        return refuse_without_daemonset(signs, runs, asked, nodes, static=static[0][0] if static else None)
