"""The simulated cluster as a whole, and running the plugin in it."""

import json
import logging
import math
import random
import shlex
from dataclasses import dataclass, field
from functools import cache, cached_property

from kubectl_kproxy.cli import parser, views
from kubectl_kproxy.errors import ApiError, Exit
from kubectl_kproxy.export import defaults
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Version
from kubectl_kproxy.reports.base import Document, Report
from kubectl_kproxy.session import Session
from tests.simulator import services
from tests.simulator.api_faults import ApiFaults
from tests.simulator.capacity import Capacity
from tests.simulator.clock import Clock, Process
from tests.simulator.control_plane import NAME, ControlPlane, is_proxy, node_of
from tests.simulator.invariants import RECORD, Watchdog
from tests.simulator.kubelet import Node
from tests.simulator.proxy import SERVER, Settings
from tests.simulator.server import GENERATION, Server, merged
from tests.simulator.wire import Permissions, Wire

KILLED = -9
ADMIN = Permissions()
RELEASED = Permissions("look", "change")
CONFIG = """\
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection:
  kubeconfig: /var/lib/kube-proxy/kubeconfig.conf
mode: iptables
"""
_LOG = logging.getLogger("kubectl_kproxy")
_LONGEST_RUN = 4 * 3600


@cache
def _objects():
    return dict(defaults.objects(SERVER, Version.parse("v1.34.3"), "kube-system"))


@dataclass(eq=False)
class Run:
    """One command, and what came of it."""

    line: str
    process: Process
    permissions: Permissions
    began: float
    exit: int | None = None
    report: Report | None = None
    said: list = field(default_factory=list)
    # Those that changed something, other than the lock's renewals and the probe's: (method, resource, object).
    writes: list = field(default_factory=list)
    # The nodes whose pod it deleted, each with the time when it last did.
    touched: dict = field(default_factory=dict)
    # The environment of each --check.
    checks: list = field(default_factory=list)
    signals: list = field(default_factory=list)
    # What the world knows of it, which the checks go by in place of what it says.
    has_lost_replies: bool = False
    has_turned: bool = False
    has_read_a_node: bool = False
    has_refused_pod: bool = False
    has_refused_probe: bool = False
    has_refused_writer: bool = False
    has_failed_dry_run: bool = False
    found_unfinished: bool = False
    found_no_pod: bool = False
    found_on_delete: bool = False
    began_alone: bool = True
    saw_configured: Settings | None = None
    # The nodes on which a probe of its ran, and those on which one reached every target.
    probed: set = field(default_factory=set)
    probed_well: set = field(default_factory=set)
    # Faults that wait for a write: (condition, action).
    traps: list = field(default_factory=list)

    @cached_property
    def words(self):
        return shlex.split(self.line)

    @cached_property
    def json(self):
        report = self.report
        return report.content if isinstance(report, Document) else json.loads(views.render(report, "json"))

    @property
    def text(self):
        report = self.report
        return "\n".join([*self.said, *([report.error, views.render(report, None), report.hint] if report else [])])

    @property
    def reads_no_port(self):
        return not self.permissions.allow("get", "pods/portforward")

    @property
    def is_blind(self):
        """Whether no node's port or log could be read before its first write."""
        return not self.has_read_a_node

    def states(self, key="nodes"):
        return {node["name"]: node["state"] for node in self.json[key]}

    def reasons(self, key="nodes"):
        return {node["name"]: node["reason"] for node in self.json[key]}


class Transcript:
    """Implements Progress."""

    def __init__(self, world, run):
        self._world = world
        self._run = run

    def say(self, message):
        self._run.said.append(message)
        self._world.trace(f"  | {message}")

    def finding(self, finding):
        self.say(f"{finding.level}: {finding.message} {finding.hint}".strip())

    def diff(self, text):
        self._run.said.append(text)

    def nodes(self, done, total):
        pass


class World:
    def __init__(self, nodes=3, *, seed=0, kinds=1, is_in_use=False, **daemonset_spec):
        self.rng = random.Random(seed)
        self.clock = Clock()
        self.lines = []
        self.server = Server(self.clock)
        self.api_faults = ApiFaults(self.rng)
        self.nodes = {}
        self.services = services.IN_USE if is_in_use else services.EMPTY
        self.runs = []
        self._processes = []
        self._configs = []
        # By the name of a probe's Service: when it got its endpoints.
        self.backed = {}
        self.capacity = Capacity(self)
        self.server.listeners["pods"].append(self.capacity.on_pod)
        self.watchdog = Watchdog(self)
        self.control_plane = ControlPlane(self)
        self.clock.tick = self.watchdog.outages.tick
        self.server.listeners["pods"].append(self._on_pod)
        self.server.listeners["configmaps"].append(self._on_configmap)
        self.server.listeners["endpointslices"].append(self._on_slice)
        self.server.admission.append(self._allocate)
        self._install(nodes, kinds, daemonset_spec)

    def __enter__(self):
        """An error that the plugin catches is only logged, and belongs in the trace."""
        self._handler = logging.Handler()
        self._handler.emit = lambda record: self.trace(self._handler.format(record))
        _LOG.addHandler(self._handler)
        _LOG.setLevel(logging.DEBUG)
        return self

    def __exit__(self, kind, error, _):
        _LOG.removeHandler(self._handler)
        _LOG.setLevel(logging.NOTSET)
        for run in self.runs:
            run.process.reap()
        if error:
            error.add_note("\n".join(self.lines[-300:]))

    @property
    def daemonset(self):
        return self.server.get("daemonsets", NAME)

    @property
    def files(self):
        return self.server.get("configmaps", NAME)["data"]

    @property
    def contents(self):
        """What a rollback must restore."""
        return self.daemonset["spec"], self.files

    @property
    def strategy(self):
        return self.daemonset["spec"]["updateStrategy"]["type"]

    @property
    def surges(self):
        strategy = self.daemonset["spec"]["updateStrategy"]
        return strategy["type"] == "RollingUpdate" and bool(strategy.get("rollingUpdate", {}).get("maxSurge"))

    @property
    def configured(self):
        """What a pod that starts now would run."""
        return Settings.from_pod(self.daemonset["spec"]["template"]["spec"], self.files)

    @property
    def changes(self):
        item = self.server.objects["configmaps"].get(RECORD)
        return json.loads(item["data"]["record.json"])["changes"] if item else []

    @property
    def serving(self):
        return {name for name, node in self.nodes.items() if node.working}

    def is_ready(self, name):
        node = self.server.objects["nodes"].get(name)
        return bool(node) and node["status"]["conditions"][0]["status"] == "True"

    def own_budget(self, strategy):
        return self.budget(strategy.get("rollingUpdate", {}).get("maxUnavailable", 1))

    def budget(self, text):
        return math.ceil(int(text[:-1]) * len(self.nodes) / 100) if str(text).endswith("%") else int(text)

    def config_at(self, moment):
        return next(data for written, data in reversed(self._configs) if written <= moment)

    def delay(self):
        return 0.01 + 0.04 * self.rng.random()

    def trace(self, line):
        self.lines.append(f"{self.clock.now:9.2f}  {line}")

    def join(self, kernel="6.1.0"):
        name = f"node{len(self.nodes) + 1}"
        self.nodes[name] = Node(self, name, kernel)
        return name

    def wait(self, seconds):
        self.clock.run(self.clock.now + seconds)

    def start(self, line, *faults, permissions=ADMIN, host="laptop", check=0.1, progress=None):
        """The stand-in for --check takes `check` seconds, and fails if its command is `false`."""
        self._processes.append(Process(self.clock, self.rng, 100 + len(self.runs), host, self._processes))
        run = Run(line, self._processes[-1], permissions, self.clock.now)
        run.process.commands = lambda command, variables: (
            run.checks.append(variables) or check,
            int(command == "false"),
        )
        self.runs.append(run)
        self.trace(f"$ kubectl kproxy {line}    # {permissions}, on {host}")
        for fault in faults:
            fault.arm(self, run)
        self.watchdog.on_start(run)

        def connect(flags, scope):
            session = Session(flags, scope, progress or Transcript(self, run), runtime=run.process)
            session.client = Api(Wire(self, run), run.process)
            return session

        def main():
            try:
                run.report = parser.execute(run.words, connect)
            except KeyboardInterrupt:
                run.report = Report(exit_code=Exit.REFUSED, error="interrupted; nothing was changed")
            run.exit = int(run.report.exit_code)
            run.process.kill()
            self.clock.after(0, self._ended, run)

        run.process.spawn(main)
        return run

    def finish(self, run):
        self.clock.run(run.began + _LONGEST_RUN, lambda: not run.process.is_alive)
        self.watchdog.require(not run.process.is_alive, 5, "the command has not ended after four hours")
        self.clock.run(self.clock.now)
        run.exit = KILLED if run.exit is None else run.exit
        return run

    def run(self, line, *faults, **options):
        return self.finish(self.start(line, *faults, **options))

    def before_write(self, run, method, resource, name, body):
        for trap in [trap for trap in run.traps if trap[0]("before", method, resource, name, body)]:
            run.traps.remove(trap)
            trap[1]()
        if run.process.is_alive:
            self.watchdog.before_write(run, method, resource, name, body)

    def after_write(self, run, method, resource, item, body):
        name = item["metadata"]["name"]
        if name.startswith(("kproxy-probe", "kproxy-cleanup")) or (name == RECORD and not body["data"]):
            return
        run.writes.append((method, resource, item))
        what = f"the pod of {node_of(item)}" if resource == "pods" else f"{resource}/{name}"
        more = (
            self.strategy
            if resource == "daemonsets"
            else self.changes[-1]["outcome"]
            if name == RECORD and self.changes
            else ""
        )
        self.trace(f"  {method} {what} {more}")
        self.watchdog.after_write(run, method, resource, item)
        for trap in [trap for trap in run.traps if trap[0]("after", method, resource, name, body)]:
            run.traps.remove(trap)
            trap[1]()

    def on_refusal(self, run, resource, body, error, *, is_dry):
        """A request to create something has failed."""
        is_final = isinstance(error, ApiError) and (error.status == 403 or "webhook" in error.message)
        if resource == "pods" and is_proxy(body):
            run.has_refused_pod |= is_dry
            run.has_failed_dry_run |= is_dry and "is refused with" in error.message
        elif resource in ("pods", "services", "endpointslices") and not is_dry:
            run.has_refused_probe |= is_final
        if resource == "pods" and body["metadata"].get("name", "").startswith("kproxy-prewarm"):
            run.has_refused_writer = True

    def on_rejected(self, pod):
        """A kubelet has no room for a pod, or cannot start its containers."""
        for run in self._alive():
            run.has_refused_probe |= pod["metadata"]["name"].startswith("kproxy-probe")
            run.has_refused_writer |= pod["metadata"]["name"].startswith("kproxy-prewarm")

    def on_probed(self, node, pod, *, is_well):
        """The pod of a killed run goes on connecting, and no later run hears of that."""
        maker = json.loads(pod["metadata"]["annotations"]["kubectl-kproxy/maker"])
        for run in (each for each in self._alive() if each.process.pid == maker["pid"]):
            run.probed.add(node)
            if is_well:
                run.probed_well.add(node)

    def _alive(self):
        return [run for run in self.runs if run.process.is_alive]

    def _ended(self, run):
        for line in filter(None, [run.report.error, getattr(run.report, "summary", ""), run.report.hint]):
            self.trace("  | " + line.replace("\n", "\n             | "))
        self.trace(f"  exit {run.exit}")
        self.watchdog.on_end(run)

    def _install(self, nodes, kinds, spec):
        """As kubeadm does, a while ago."""
        self.clock.now = -600
        configmap = _objects()["ConfigMap"]
        daemonset = _objects()["DaemonSet"]
        self.server.create("configmaps", merged(configmap, {"data": {"config.conf": CONFIG}}), "kubeadm")
        own = {
            "metadata": {"generation": 1, "annotations": {GENERATION: "1"}},
            "spec": merged({"template": {"spec": {"tolerations": []}}}, spec),
        }
        # The real API server stores an empty `resources` too.
        containers = [{"resources": {}} | each for each in daemonset["spec"]["template"]["spec"]["containers"]]
        own = merged(own, {"spec": {"template": {"spec": {"containers": containers}}}})
        daemonset = self.server.create("daemonsets", merged(daemonset, own), "kubeadm")
        for service in self.services:
            for resource, body in service.objects.items():
                self.server.create(resource, body, "kubeadm")
        self.control_plane.note_template(daemonset)
        for number in range(nodes):
            name = self.join(f"6.{number % kinds + 1}.0")
            self.control_plane.make_pod(daemonset, name, bound=True)
        self.clock.run(0)

    def _allocate(self, resource, body, user):
        if resource == "services" and "clusterIP" not in body["spec"]:
            node_port = {"nodePort": 30000} if body["spec"].get("type") == "NodePort" else {}
            ports = [body["spec"]["ports"][0] | node_port]
            return merged(body, {"spec": {"clusterIP": "10.96.0.2", "ports": ports}})
        return None

    def _on_pod(self, event):
        pod = event["object"]
        if is_proxy(pod):
            self.watchdog.on_pod(event)
        if node := self.nodes.get(pod["spec"].get("nodeName")):
            node.on_pod(event)

    def _on_configmap(self, event):
        if event["object"]["metadata"]["name"] == NAME:
            self._configs.append((self.clock.now, event["object"]["data"]))

    def _on_slice(self, event):
        if event["type"] == "ADDED" and event["object"]["endpoints"]:
            service = event["object"]["metadata"]["labels"]["kubernetes.io/service-name"]
            self.backed[service] = self.clock.now
            pod = self.server.objects["pods"].get(f"{service}-node")
            if pod and pod["spec"]["nodeName"] in self.nodes:
                self.nodes[pod["spec"]["nodeName"]].connect_again()
