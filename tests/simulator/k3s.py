"""A k3s cluster in memory: nodes with files and one service, and a model of the node script behind a shell.

The script's own text runs in tests/e2e/test_via.py. Here its calls are answered as it would answer them.
"""

import base64
import json
import shlex
from dataclasses import dataclass, field
from functools import partial

import yaml

from tests.simulator import proxy
from tests.simulator.clock import EPOCH
from tests.simulator.faults import OnNode
from tests.simulator.k3s_invariants import NodeWatchdog
from tests.simulator.kubelet import Node
from tests.simulator.proxy import Proxy, Settings
from tests.simulator.world import World

VIA = "--via 'shell {node}'"
_FIELDS = {
    "proxy-mode": "mode",
    "profiling": "enableProfiling",
    "metrics-bind-address": "metricsBindAddress",
    "healthz-bind-address": "healthzBindAddress",
}
_RESTART_DELAY = 5


@dataclass
class Saved:
    before: dict
    after: dict
    outcome: str = "armed"
    deadline: float = 0
    restarted: float = 0
    # The service's start before our restart, and the first one after it.
    old: int = 0
    log: str = ""
    conflicts: list = field(default_factory=list)


class Machine(Node):
    program = "k3s"

    def __init__(self, world, name, *, is_server):
        super().__init__(world, name)
        self.is_server = is_server
        self.unit = f"{self.program}-{'server' if is_server else 'agent'}"
        self.config = f"/etc/rancher/{self.program}/config.yaml"
        self.variables = f"/etc/systemd/system/{self.unit}.service.env"
        self.files = {self.config: "token: hunter2\n", self.variables: "K3S_TOKEN='hunter2'\n"}
        self.saved = {}
        self.complaint = ""
        self.is_up = False
        self.starts = 0
        labels = {"node-role.kubernetes.io/control-plane": "true"} if is_server else {}
        status = {"nodeInfo": {"kubeletVersion": f"v1.34.3+{self.program}r1"}}
        self.server.patch("nodes", name, {"metadata": {"labels": labels}, "status": status}, "kubelet")
        self._launch()

    # The service.

    @property
    def items(self):
        return self._listed("kube-proxy-arg")

    @property
    def environment(self):
        return shlex.split(self.files[self.variables])

    def _listed(self, name):
        found = []
        for path in sorted(path for path in self.files if path.startswith(self.config)):
            for key, value in (yaml.safe_load(self.files[path]) or {}).items():
                if key.startswith(name):
                    found = found + value if key.endswith("+") else [*value]
        return found

    @property
    def configured(self):
        flags = dict(item.split("=", 1) for item in self.items)
        config = {field: yaml.safe_load(flags[flag]) for flag, field in _FIELDS.items() if flag in flags}
        config["clientConnection"] = {"burst": int(flags.get("kube-api-burst", 10))}
        config["featureGates"] = yaml.safe_load(f"{{{flags.get('feature-gates', '').replace('=', ': ')}}}")
        config.setdefault("healthzBindAddress", "127.0.0.1:10256")
        variables = tuple(tuple(word.split("=", 1)) for word in self.environment)
        return Settings(yaml.dump(config), proxy.SERVER, "", (), variables)

    @property
    def process(self):
        return self.history[-1]

    @property
    def armed(self):
        return next((token for token, saved in self.saved.items() if saved.outcome == "armed"), "")

    def crash(self, why=""):
        if self.process.ended is None:
            self._halt()
            self.clock.after(_RESTART_DELAY, lambda starts=self.starts: starts == self.starts and self._launch())

    def die(self, why=""):
        self.is_dead = True
        self._halt()

    def come_back(self):
        """A boot. Its first unit puts back the files of a change that was not confirmed."""
        if self.is_dead:
            self.is_dead = False
            if self.armed:
                self._put_back(self.saved[self.armed], "rebooted")
            for saved in self.saved.values():
                saved.old = self.starts
            self._launch()

    def _halt(self):
        self._end(self.process)
        self.is_up = False
        self.is_stalled = True
        self._go_quiet()
        self.world.on_service()

    def _launch(self):
        if not self.is_dead:
            self.starts += 1
            self.history.append(Proxy(self, None, self.configured))
            self.proxies = {self.unit: self.process}
            self.clock.after(self.world.rng.uniform(2, 6) * self.slowness, self._ready, self.process)

    def _ready(self, each):
        if each.ended is not None:
            return None
        if each.fatal:
            return self.crash()
        self.is_up = True
        each.come_up()
        Node.come_back(self)
        self.world.on_service()
        self.connect_again()
        self.server.patch("nodes", self.name, {"metadata": {"annotations": self._declared}}, "k3s")
        for name, end in {proxy.CRASHES_LATER: self.crash, proxy.KILLS_NODE: self.die}.items():
            if seconds := each.settings.variable(name):
                self.clock.after(float(seconds), lambda end=end: each.ended is None and end())
        return None

    @property
    def _declared(self):
        return {
            f"{self.program}.io/node-args": json.dumps([w for item in self.items for w in ("--kube-proxy-arg", item)])
        }

    # The script.

    def shell(self, run, calls):
        told = []
        staged = {}
        for verb, *words in calls:
            match verb, words:
                case "begin", [token, _] if self.armed not in ("", token):
                    return [("error", "another change is still on trial there")]
                case "begin", [token, _]:
                    pass
                case "stage", [path, *coded]:
                    staged[path] = [None if text == "-" else base64.b64decode(text).decode() for text in coded]
                    if self.files.get(path) != staged[path][0]:
                        return [("error", f"someone else has changed {path} since it was read")]
                case "commit", [seconds]:
                    self._commit(run, token, staged, float(seconds))
                case "rebase", [token, path, *coded] if path in self.saved.get(token, Saved({}, {})).after:
                    sides = self.saved[token].before, self.saved[token].after
                    sides[0][path], sides[1][path] = (base64.b64decode(text).decode() for text in coded)
                case "restore", [token]:
                    told += self._restore(run, self.saved.get(token))
                case "keep", [token] if token == self.armed and self._condition(self.saved[token]) == "running":
                    self.world.watchdog.before_keeping(run, self)
                    self.saved[token].outcome = "kept"
                    self.world.trace(f"  {self.name} keeps its files")
                case _:
                    told += self._inspect(verb, words)
        return [*told, ("end", "")]

    def _inspect(self, verb, words):
        """Answer a call of the node script that changes no file."""
        saved = self.saved.get(words[0]) if words else None
        match verb:
            case "saved" if saved:
                told = [("outcome", saved.outcome)]
                for side, files in {"before": saved.before, "after": saved.after}.items():
                    for path, text in files.items():
                        told += [(f"no-{side}", path)] if text is None else [(side, path), (f"{side}-text", text)]
                return told
            case "state" if saved:
                saved.deadline = self.clock.now + float(words[1]) if words[1] != "0" else saved.deadline
                condition = self._condition(saved)
                since = str(int(EPOCH + saved.restarted + self.skew))
                log = self._log if condition == "crashed" else saved.log
                return [("outcome", saved.outcome), ("condition", condition), ("restarted", since), ("log", log)]
            case "pages":
                pages = self.answer(int(words[0].rpartition(":")[2])) or {}
                return [(name, pages.get(f"/{name}", b"").decode()) for name in ("metrics", "proxyMode", "configz")]
            case "environment":
                return [("environment", "\0".join(map("=".join, [("PATH", "/bin"), *self.process.settings.env])))]
        return self._inspect_machine(verb, words)

    def _inspect_machine(self, verb, words):
        match verb:
            case "hello":
                return [("hostname", self.name), ("armed", self.armed)]
            case "services":
                unit = f"ExecStart=/usr/local/bin/{self.program} {'server' if self.is_server else 'agent'}\n"
                return [("systemd", self.unit), ("unit", unit), ("env-files", self.variables), ("stale", "no")]
            case "files" | "drop_ins":
                paths = [path for path in self.files if (path if verb == "files" else path.rpartition("/")[0]) in words]
                return [pair for path in paths for pair in (("path", path), ("text", self.files[path]))]
            case "active":
                return [("active", "up" if self.is_up else "down")]
        return []

    def _come_up(self):
        self.is_up = True

    @property
    def _log(self):
        return (
            f'E0101 00:00:00.0 1 run.go:1] "command failed" err="{self.process.fatal}"\n' if self.process.fatal else ""
        )

    def _condition(self, saved):
        if self.starts > saved.old + 1 or (self.starts > saved.old and self.process.ended is not None):
            return "crashed"
        return "running" if self.is_up and self.starts > saved.old else "starting"

    def _commit(self, run, token, staged, seconds):
        self.world.watchdog.before_restart(run, self, is_back=False)
        saved = self.saved.get(token)
        if not saved or saved.outcome not in ("armed", "kept"):
            saved = self.saved[token] = Saved(*({path: pair[at] for path, pair in staged.items()} for at in (0, 1)))
        saved.outcome = "armed"
        saved.deadline = self.clock.now + seconds
        self._write(saved.after)
        self._restart(saved)
        self.clock.after(1, self._guard, saved)

    def _restore(self, run, saved):
        has_files = saved and (saved.outcome in ("armed", "kept") or saved.conflicts)
        if has_files or (saved and self._condition(saved) == "crashed"):
            self.world.watchdog.before_restart(run, self, is_back=True)
            if has_files:
                self._put_back(saved, "asked")
            self._restart(saved)
        return [("conflicts", "\n".join(saved.conflicts))] if saved else []

    def _guard(self, saved):
        if saved.outcome == "armed" and not self.is_dead:
            has_crashed = self._condition(saved) == "crashed"
            if has_crashed or self.clock.now >= saved.deadline:
                self._put_back(saved, "crashed" if has_crashed else "expired")
                self._restart(saved)
            self.clock.after(1, self._guard, saved)

    def _put_back(self, saved, why):
        self.world.trace(f"  {self.name} gets its earlier files: {why}")
        saved.outcome = why
        saved.log = self._log
        now = {path: self.files.get(path) for path in saved.after}
        saved.conflicts = [path for path in now if now[path] not in (saved.before[path], saved.after[path])]
        self._write({path: text for path, text in saved.before.items() if path not in saved.conflicts})

    def _write(self, files):
        self.files = {path: text for path, text in (self.files | files).items() if text is not None}

    def _restart(self, saved):
        self.world.watchdog.on_restart(self)
        saved.old = self.starts
        saved.restarted = self.clock.now
        self._halt()
        self._launch()


class Rke2Machine(Machine):
    """Its kube-proxy is a static pod, which lives through a restart, and is replaced a while later if it differs."""

    program = "rke2"

    @property
    def environment(self):
        return self._listed("kube-proxy-extra-env")

    def _halt(self):
        self.is_up = False

    def _launch(self):
        self.starts += 1
        self.clock.after(5, self._come_up)
        self.clock.after(9, self._replace_pod, self.configured)

    def _replace_pod(self, settings):
        if not self.history or settings != self.process.settings:
            for each in self.proxies.values():
                self._end(each)
            self.history.append(Proxy(self, None, settings))
            self.proxies = {self.unit: self.process}
            self._end(self.process) if self.process.fatal else self.process.come_up()

    def _condition(self, saved):
        return "running" if self.is_up else "starting"


class K3s(World):
    """The first nodes are the servers. The API is away while fewer than a majority of them are up."""

    def __init__(self, nodes=3, *, servers=1, seed=0, machine=Machine):
        self._servers = servers
        self._has_quorum = True
        self._machine = machine
        super().__init__(nodes, seed=seed)

    def join(self):
        name = f"node{len(self.nodes) + 1}"
        self.nodes[name] = self._machine(self, name, is_server=len(self.nodes) < self._servers)
        return name

    @property
    def contents(self):
        return {name: node.files for name, node in self.nodes.items()}

    def start(self, line, *faults, **options):
        run = super().start(line, *faults, **options)
        run.process.feed = partial(self._feed, run)
        return run

    def on_service(self):
        has_quorum = 2 * sum(node.is_server and node.is_up for node in self.nodes.values()) > self._servers
        if has_quorum != self._has_quorum:
            self._has_quorum = has_quorum
            self.api_faults.has_no_server = not has_quorum
            self.api_faults.cut_watches() if not has_quorum else None
            self.watchdog.blind_until(self.clock.now + 3)

    def _feed(self, run, words, script, seconds, stop):
        node = self.nodes[words[1]]
        lines = script.rpartition('eval "$script"\n')[2].splitlines()
        calls = [shlex.split(line) for line in lines[:-3]]
        is_write = calls[-1][0] in ("commit", "restore")
        run.process.sleep(self.rng.uniform(0.05, 0.3))
        if is_write:
            self._spring(run, "before", node)
            run.process.sleep(0)
        if node.is_dead or node.complaint:
            run.process.sleep(10 if node.is_dead else 0)
            return "", node.complaint or "Connection timed out"
        told = node.shell(run, calls)
        if is_write:
            self._spring(run, "after", node)
        run.process.sleep(0.05)
        if node.complaint:
            return "", node.complaint
        return "".join(f"kproxy {key} {base64.b64encode(text.encode()).decode()}\n" for key, text in told), ""

    def _spring(self, run, side, node):
        for trap in [trap for trap in run.traps if trap[0](side, "PUT", "files", node.name, {})]:
            run.traps.remove(trap)
            trap[1]()

    def _install(self, nodes, kinds, spec):
        self.watchdog = NodeWatchdog(self)
        self.clock.now = -600
        self.clock.tick = self.watchdog.tick
        service = {"metadata": {"name": "kubernetes"}, "spec": {"clusterIP": "10.96.0.1", "ports": [{"port": 443}]}}
        self.server.create("services", service, "k3s")
        for _ in range(nodes):
            self.join()
        self.clock.run(0)


@dataclass(eq=False)
class NoShell(OnNode):
    complaint: str = "Connection reset by peer"

    def strikes(self, world, run):
        self.node(world).complaint = self.complaint

    def passes(self, world):
        self.node(world).complaint = ""


@dataclass(eq=False)
class Reboots(OnNode):
    def strikes(self, world, run):
        self.node(world).die()
        world.clock.after(20, self.node(world).come_back)


@dataclass(eq=False)
class Refuses(OnNode):
    """Its kube-proxy starts only with the settings that it has now."""

    def strikes(self, world, run):
        usual = self.node(world).process.settings
        self.node(world).objection = lambda settings: "" if settings == usual else "this kernel cannot do that"

    def passes(self, world):
        self.node(world).objection = lambda settings: ""


@dataclass(eq=False)
class Edits(OnNode):
    """A colleague adds a line to the file of variables."""

    def strikes(self, world, run):
        node = self.node(world)
        mark = f"MARK{world.server.version}=1\n"
        node.files = node.files | {node.variables: mark + node.files[node.variables]}
        world.watchdog.on_edit(node, mark)
