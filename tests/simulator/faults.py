"""Things that go wrong. Each strikes at a moment, and may pass again: `Pause("scheduler").at(5).lasting(60)`."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, fields

from kubectl_kproxy.errors import ApiError
from tests.simulator import capacity, proxy
from tests.simulator.control_plane import NAME, is_deleting, is_proxy
from tests.simulator.invariants import RECORD, TRACKING


@dataclass(eq=False)
class Fault:
    """With no moment given, it is there before the command starts."""

    _seconds = None
    _moment = None
    _duration = None
    _has_struck = False

    def at(self, seconds):
        self._seconds = seconds
        return self

    def when(self, side, method=None, resource=None, *, nth=1, holding="", delay=0):
        """Just "before" or "after" the command's nth write of this kind whose body holds that text."""
        self._moment = (side, method, resource, nth, holding)
        self._seconds = delay
        return self

    def after_write(self, nth, delay=0):
        return self.when("after", nth=nth, delay=delay)

    def after_deletion(self, nth=1, delay=0):
        return self.when("after", "DELETE", "pods", nth=nth, delay=delay)

    def lasting(self, seconds):
        self._duration = seconds
        return self

    def arm(self, world, run):
        self._world = world
        self._run = run
        if self._moment is None:
            return self._strike() if self._seconds is None else world.clock.after(self._seconds, self._strike)
        side, method, resource, nth, holding = self._moment
        count = itertools.count(1)

        def is_due(at, its_method, its_resource, name, body):
            is_ours = not f"{name}{body.get('metadata', {}).get('name') if isinstance(body, dict) else ''}".count(
                "kproxy-probe"
            )
            is_match = at == side and method in (None, its_method) and resource in (None, its_resource)
            return is_ours and is_match and holding in str(body) and next(count) == nth

        def spring():
            return world.clock.after(self._seconds, self._strike) if self._seconds else self._strike()

        return run.traps.append((is_due, spring))

    def heal(self):
        """Also keeps it from striking later."""
        has_struck = self._has_struck
        self._has_struck = None
        if has_struck and type(self).passes is not Fault.passes:
            self._world.trace(f"over: {self}")
            self.passes(self._world)
            self._world.watchdog.on_fault(self)

    def _strike(self):
        if self._has_struck is False:
            self._has_struck = True
            self._world.trace(f"FAULT {self}")
            self.strikes(self._world, self._run)
            self._world.watchdog.on_fault(self)
            if self._duration is not None:
                self._world.clock.after(self._duration, self.heal)

    def strikes(self, world, run):
        raise NotImplementedError

    def passes(self, world):
        pass

    def __str__(self):
        return f"{type(self).__name__}({', '.join(repr(getattr(self, each.name)) for each in fields(self))})"


# The plugin's own process.


@dataclass(eq=False)
class Kill(Fault):
    def strikes(self, world, run):
        run.process.kill()


@dataclass(eq=False)
class Signal(Fault):
    name: str = "SIGINT"

    def strikes(self, world, run):
        if run.process.is_alive:
            run.signals.append(world.clock.now)
            run.process.signal(self.name)
            world.watchdog.on_signal(run)


@dataclass(eq=False)
class Suspend(Fault):
    """SIGSTOP; or a laptop's sleep, through which the monotonic clock stands still."""

    seconds: float
    is_asleep: bool = False

    def strikes(self, world, run):
        run.process.stopped_until = max(run.process.stopped_until, world.clock.now + self.seconds)
        if self.is_asleep:
            run.process.monotonic_offset -= self.seconds
        world.watchdog.blind_until(run.process.stopped_until)


@dataclass(eq=False)
class ClockJump(Fault):
    seconds: float

    def strikes(self, world, run):
        run.process.wall_offset += self.seconds


# The way to the API server.


@dataclass(eq=False)
class ApiFault(Fault):
    """Sets one attribute of the world's `api_faults`, such as `is_away` or `error_rate`."""

    name: str
    value: object = True

    def strikes(self, world, run):
        setattr(world.api_faults, self.name, self.value)
        if self.name in ("is_away", "watches_fail"):
            world.api_faults.cut_watches()

    def passes(self, world):
        setattr(world.api_faults, self.name, 1 if self.name == "slowness" else 0)


@dataclass(eq=False)
class Refuse(Fault):
    verb: str
    resource: str
    status: int = 500

    def strikes(self, world, run):
        world.api_faults.refused[self.verb, self.resource] = self.status

    def passes(self, world):
        world.api_faults.refused.pop((self.verb, self.resource), None)


@dataclass(eq=False)
class ExpireWatches(Fault):
    def strikes(self, world, run):
        world.server.compacted = world.server.version
        world.api_faults.cut_watches()


# The control plane.


@dataclass(eq=False)
class Pause(Fault):
    component: str

    def strikes(self, world, run):
        world.control_plane.pause(self.component)

    def passes(self, world):
        world.control_plane.resume(self.component)


@dataclass(eq=False)
class Admission(Fault):
    """PodSecurity refuses kube-proxy's pods from "anyone". A policy may refuse only the "operator" or "controller"."""

    of: str = "anyone"

    def strikes(self, world, run):
        world.server.admission.append(self._admit)
        # The API server asks the quota last.
        world.server.admission.sort(key=lambda each: isinstance(each.__self__, Quota))

    def passes(self, world):
        world.server.admission[:] = [
            each for each in world.server.admission if getattr(each, "__self__", None) is not self
        ]
        world.control_plane.wake(*world.nodes)

    def _admit(self, resource, body, user):
        who = "controller" if user == "controller" else "operator"
        if resource == "pods" and is_proxy(body) and self.of in ("anyone", who):
            raise ApiError(
                403, 'violates PodSecurity "baseline:latest"' if self.of == "anyone" else "denied by a policy"
            )


@dataclass(eq=False)
class WebhookDown(Admission):
    """A webhook for all pods, which fails closed, does not answer."""

    def _admit(self, resource, body, user):
        if resource == "pods":
            raise ApiError(500, 'Internal error occurred: failed calling webhook "policy.example.com": refused')


@dataclass(eq=False)
class Quota(Admission):
    """The namespace has this many more pods than its quota allows."""

    excess: int = 2

    def strikes(self, world, run):
        # A probe's pods go again, and would take the excess with them.
        lasting = sum(map(is_proxy, world.server.objects["pods"].values())) if self.excess else self._used(world)
        self._limit = max(0, lasting - self.excess)
        self.of = "anyone" if self.excess > 0 else "nobody"
        super().strikes(world, run)
        world.server.listeners["pods"].append(self._retry)

    def _retry(self, event):
        if event["type"] == "DELETED":
            self._world.control_plane.wake(*self._world.nodes)

    def _used(self, world):
        return sum(1 for pod in world.server.objects["pods"].values() if not capacity.is_workload(pod))

    def _admit(self, resource, body, user):
        if resource == "pods" and not capacity.is_workload(body) and (used := self._used(self._world)) >= self._limit:
            usage = f"requested: pods=1, used: pods={used}, limited: pods={self._limit}"
            raise ApiError(403, f"pods is forbidden: exceeded quota: system, {usage}")


@dataclass(eq=False)
class Mutates(Admission):
    """A webhook moves kube-proxy's image to a mirror, and adds an entry to its NO_PROXY."""

    of: str = "nobody"

    def _admit(self, resource, body, user):
        if resource != "pods" or not is_proxy(body):
            return None
        container = body["spec"]["containers"][0]
        others = [entry for entry in container.get("env", []) if entry["name"] != "NO_PROXY"]
        entries = [entry["value"] for entry in container.get("env", []) if entry["name"] == "NO_PROXY"]
        if container["image"].startswith(proxy.MIRROR):
            return None
        at = next((at for at, entry in enumerate(container["env"]) if entry["name"] == "NO_PROXY"), len(others))
        others.insert(at, {"name": "NO_PROXY", "value": ",".join([*entries, proxy.INJECTED])})
        changed = container | {"image": proxy.MIRROR + container["image"], "env": others}
        return body | {"spec": body["spec"] | {"containers": [changed]}}


@dataclass(eq=False)
class DeniesEgress(Fault):
    """A NetworkPolicy keeps the pods of kube-system from reaching anything."""

    def strikes(self, world, run):
        with suppress(ApiError):
            world.server.create("networkpolicies", {"metadata": {"name": "deny-all"}}, "colleague")


@dataclass(eq=False)
class Finalizers(Fault):
    """Something keeps every pod of kube-proxy from going away."""

    def strikes(self, world, run):
        for name, pod in list(world.server.objects["pods"].items()):
            if is_proxy(pod):
                world.server.patch("pods", name, {"metadata": {"finalizers": ["example.com/hold"]}}, "colleague")

    def passes(self, world):
        for name in [name for name, pod in world.server.objects["pods"].items() if pod["metadata"].get("finalizers")]:
            pod = world.server.patch("pods", name, {"metadata": {"finalizers": None}}, "colleague")
            has_left = pod["spec"].get("nodeName") not in world.server.objects["nodes"]
            if is_deleting(pod) and (has_left or not pod.get("status", {}).get("ready")):
                world.server.delete("pods", name, {"gracePeriodSeconds": 0})


# Nodes.


@dataclass(eq=False)
class OnNode(Fault):
    name: str

    def node(self, world):
        """With "latest", the node whose pod the command deleted last."""
        if self.name == "latest":
            self.name = max(self._run.touched, key=self._run.touched.get, default="node1")
        return world.nodes[self.name]


@dataclass(eq=False)
class Dies(OnNode):
    def strikes(self, world, run):
        self.node(world).die()

    def passes(self, world):
        self.node(world).come_back()


@dataclass(eq=False)
class KubeletStalls(OnNode):
    def strikes(self, world, run):
        self.node(world).stall()

    def passes(self, world):
        self.node(world).come_back()


@dataclass(eq=False)
class Crashes(OnNode):
    """Its kube-proxy, once."""

    def strikes(self, world, run):
        self.node(world).crash()


@dataclass(eq=False)
class Slow(OnNode):
    times: float = 10

    def strikes(self, world, run):
        self.node(world).slowness = self.times

    def passes(self, world):
        self.node(world).slowness = 1


@dataclass(eq=False)
class SlowSyncs(OnNode):
    seconds: float = 45

    def strikes(self, world, run):
        self.node(world).sync_seconds = self.seconds

    def passes(self, world):
        self.node(world).sync_seconds = 0


@dataclass(eq=False)
class SyncsFail(OnNode):
    """With any settings."""

    def strikes(self, world, run):
        self.node(world).fails_syncs_since = world.clock.now

    def passes(self, world):
        self.node(world).fails_syncs_since = None


@dataclass(eq=False)
class ProbesCannotStart(Fault):
    """The containers of a probe pod cannot be created, on every node but the spared ones."""

    spared: tuple = ()

    def strikes(self, world, run):
        for name, node in world.nodes.items():
            node.fails_probes = name not in self.spared

    def passes(self, world):
        for node in world.nodes.values():
            node.fails_probes = False


@dataclass(eq=False)
class Full(OnNode):
    """A workload takes what is left of the node's "pods" or its "cpu". kube-proxy keeps the room that it has."""

    resource: str = "pods"

    def strikes(self, world, run):
        node = self.node(world)
        if node.name not in world.server.objects["nodes"] or f"app-{node.name}" in world.server.objects["pods"]:
            return
        others = [pod for pod in world.capacity.pods[node.name].values() if not is_proxy(pod)]
        own = [*world.control_plane.pods[node.name].values(), world.daemonset["spec"]["template"]]
        left = capacity.CPU - max(map(capacity.millicores, own)) if self.resource == "cpu" else 0
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": f"{left}m"}}}
        metadata = {"name": f"app-{node.name}", "namespace": "shop"}
        spec = {"nodeName": node.name, "containers": [container]}
        with suppress(ApiError):
            world.server.create("pods", {"metadata": metadata, "spec": spec}, "shop")
            node.filled = world.clock.now - 1e-6
            if self.resource == "pods":
                self._set_max_pods(world, len(others) + 2)

    def passes(self, world):
        with suppress(ApiError):
            self._set_max_pods(world, capacity.MAX_PODS)
        with suppress(ApiError):
            world.server.delete("pods", f"app-{self.name}", {"gracePeriodSeconds": 0})

    def _set_max_pods(self, world, count):
        world.server.patch("nodes", self.name, {"status": {"allocatable": {"pods": str(count)}}}, "kubelet")


@dataclass(eq=False)
class Lingers(OnNode):
    """kube-proxy misses its SIGTERM, as it does behind a shell or in its first moments."""

    seconds: float = 30

    def strikes(self, world, run):
        self.node(world).lingers_for = self.seconds

    def passes(self, world):
        self.node(world).lingers_for = 0


@dataclass(eq=False)
class Rejects(OnNode):
    """kube-proxy cannot start there: with any settings, or with any but those that are configured now."""

    everything: bool = False

    def strikes(self, world, run):
        usual = None if self.everything else world.configured
        self.node(world).objection = lambda settings: "" if settings == usual else "this kernel cannot do that"
        if self.everything:
            self.node(world).crash()

    def passes(self, world):
        self.node(world).objection = lambda settings: ""


@dataclass(eq=False)
class PortTaken(OnNode):
    port: int

    def strikes(self, world, run):
        self.node(world).taken_ports.add(self.port)

    def passes(self, world):
        self.node(world).taken_ports.discard(self.port)


@dataclass(eq=False)
class DropsTraffic(OnNode):
    def strikes(self, world, run):
        self.node(world).drops_traffic = True

    def passes(self, world):
        self.node(world).drops_traffic = False


@dataclass(eq=False)
class LosesRule(OnNode):
    """Someone deletes the rule for one backend. The next kube-proxy that starts writes it again."""

    def strikes(self, world, run):
        self.node(world).kernel.lacks_backend = True


@dataclass(eq=False)
class Taint(OnNode):
    def strikes(self, world, run):
        self._set(world, [{"key": "gpu", "effect": "NoSchedule"}])

    def passes(self, world):
        self._set(world, None)

    def _set(self, world, taints):
        with suppress(ApiError):
            world.server.patch("nodes", self.node(world).name, {"spec": {"taints": taints}}, "colleague")


@dataclass(eq=False)
class LacksProgramUnderCrio(OnNode):
    """The image has no such program, which CRI-O reports as a container that waits."""

    program: str = "nft"

    def strikes(self, world, run):
        self.node(world).lacking_program = self.program


@dataclass(eq=False)
class Leaves(OnNode):
    def strikes(self, world, run):
        if len(world.server.objects["nodes"]) > 1 and self.node(world).name in world.server.objects["nodes"]:
            self.node(world).die()
            world.server.delete("nodes", self.name)


@dataclass(eq=False)
class Joins(Fault):
    def strikes(self, world, run):
        world.join()


# Other writers.


@dataclass(eq=False)
class Colleague(Fault):
    """Someone else's edit: a "comment", a "label", a "restart", the "strategy", or the "file" as it was installed."""

    edit: str

    def strikes(self, world, run):
        mark = f"mark-{world.server.version}"
        template = {"label": {"labels": {mark: "yes"}}, "restart": {"annotations": {mark: "yes"}}}.get(self.edit)
        if template:
            world.server.patch("daemonsets", NAME, {"spec": {"template": {"metadata": template}}}, "colleague")
        elif self.edit == "strategy":
            world.server.patch("daemonsets", NAME, {"spec": {"updateStrategy": {"type": "RollingUpdate"}}}, "colleague")
        else:
            text = (
                f"# {mark}\n{world.files['config.conf']}"
                if self.edit == "comment"
                else world.config_at(0)["config.conf"]
            )
            world.server.patch("configmaps", NAME, {"data": {"config.conf": text}}, "colleague")
        world.watchdog.on_other_writer(self.edit, mark)


@dataclass(eq=False)
class Adopted(Fault):
    """Argo CD takes the DaemonSet under its management."""

    def strikes(self, world, run):
        marks = {"annotations": {TRACKING: "kube-proxy:apps/DaemonSet:kube-system/kube-proxy"}}
        world.server.patch("daemonsets", NAME, {"metadata": marks}, "argocd-controller")


@dataclass(eq=False)
class Syncs(Fault):
    """A commit reaches the cluster: the config file as it was installed, with these lines added."""

    lines: str

    def strikes(self, world, run):
        text = world.config_at(-1)["config.conf"] + self.lines
        world.server.patch("configmaps", NAME, {"data": {"config.conf": text}}, "argocd-controller")
        world.watchdog.on_other_writer("file", "")


@dataclass(eq=False)
class DeletesPod(OnNode):
    def strikes(self, world, run):
        for name in list(world.control_plane.pods[self.node(world).name]):
            world.server.delete("pods", name)


@dataclass(eq=False)
class DeletesRecord(Fault):
    def strikes(self, world, run):
        with suppress(ApiError):
            world.server.delete("configmaps", RECORD)
            world.watchdog.on_record_lost()


@dataclass(eq=False)
class SecondOperator(Fault):
    line: str

    def strikes(self, world, run):
        world.start(self.line, host="desktop")
