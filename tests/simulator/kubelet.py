"""A node: its kubelet, its containers, and how it fails."""

from contextlib import suppress
from functools import partial

from kubectl_kproxy.errors import ApiError
from tests.simulator import capacity, prewarming, probes, proxy
from tests.simulator.control_plane import is_deleting, is_proxy
from tests.simulator.kernel import Kernel
from tests.simulator.proxy import Proxy, Settings
from tests.simulator.server import stamp

# How long the control plane takes to notice a node that has gone quiet, and a mounted ConfigMap to follow an edit.
UNTIL_NOT_READY = 45
FILE_LAG = 20


class Node:
    def __init__(self, world, name, kernel="6.1.0"):
        self.world = world
        self.server = world.server
        self.clock = world.clock
        self.name = name
        self.address = f"10.0.{len(world.nodes) // 250}.{len(world.nodes) % 250 + 1}"
        self.skew = world.rng.choice([0, 0, 0, -300, 3600])
        # A kubelet that is stalled leaves its containers running. A node that is dead runs nothing.
        self.is_stalled = False
        self.is_dead = False
        self.drops_traffic = False
        self.fails_probes = False
        self.lacking_program = None
        self.failed_probes = 0
        self.taken_ports = set()
        self.objection = lambda settings: ""
        self.slowness = 1
        # Every kube-proxy that has run here, and by pod the one that runs now or ran last.
        self.history = []
        self.proxies = {}
        # By pod, each second kube-proxy that has written rules before a switch.
        self.writers = {}
        # By pod of the clean-up, what each of its containers printed.
        self.kernel = Kernel()
        self.outputs = {}
        # How long nftables mode takes to remove the other modes' rules at its start.
        self.cleans_for = 0
        # How long each sync takes, and since when every sync fails.
        self.sync_seconds = 0
        self.fails_syncs_since = None
        # When a workload last took up its room, and the pod of kube-proxy that was last deleted there.
        self.filled = -1e9
        self.last_deleted = None
        # How long kube-proxy outlives its SIGTERM.
        self.lingers_for = 0
        # How long the kubelet takes to notice a container that it has started.
        self.reports_after = world.rng.choice([0, 0.6])
        self._pods = {}
        self._accepted = {}
        self._restarts = {}
        self._later = []
        self._quiet = None
        labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}
        status = {
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": self.address}],
            "allocatable": {"cpu": f"{capacity.CPU}m", "pods": str(capacity.MAX_PODS)},
            "nodeInfo": {"kubeletVersion": "v1.34.3", "kernelVersion": kernel},
        }
        self.server.create(
            "nodes", {"metadata": {"name": name, "labels": labels}, "spec": {}, "status": status}, "kubelet"
        )

    @property
    def working(self):
        return next((each for each in self.history[-2:] if each.works), None)

    @property
    def processes(self):
        return [each for each in (*self.proxies.values(), *self.writers.values()) if each.ended is None]

    @property
    def is_in_first_sync(self):
        return any(
            each.is_up and each.ended is None and not (each.works or each.fails_syncs) for each in self.history[-1:]
        )

    @property
    def is_quiet(self):
        return self.is_stalled or self.is_dead

    def stall(self):
        self.is_stalled = True
        self._go_quiet()

    def die(self, why=""):
        self.is_dead = True
        for each in self.proxies.values():
            self._end(each, why)
        for name in self.writers:
            self._end_writer(name)
            self.act(0.5, self._fail, name)
        self._go_quiet()

    def come_back(self):
        was_dead = self.is_dead
        self.is_stalled = False
        self.is_dead = False
        self._quiet = None
        self._set_ready("True")
        for name, each in list(self.proxies.items()) if was_dead else ():
            self.act(0.5, self._exit, name, each, 255)
        later = self._later
        self._later = []
        for work, arguments in later:
            self.act(0.1, work, *arguments)

    def crash(self, why=""):
        for name, each in list(self.proxies.items()):
            if each.ended is None:
                self._end(each, why)
                self.act(0.3, self._exit, name, each, 1)

    def on_pod(self, event):
        pod = event["object"]
        name = pod["metadata"]["name"]
        old = self._pods.get(name)
        if is_proxy(pod) and (event["type"] == "DELETED" or is_deleting(pod)):
            self.last_deleted = name
        if event["type"] == "DELETED":
            self._pods.pop(name, None)
            self.act(0, self._stop, name)
            return
        self._pods[name] = pod
        if old is None:
            self.act(0.1, self._accept, name)
        elif is_deleting(pod) and not is_deleting(old):
            self.act(0.2, self._terminate, name)

    def connect_again(self):
        for name in self._pods:
            if name.startswith("kproxy-probe") and name in self._accepted:
                self.act(0.5, self._connect, name)

    def answer(self, port):
        """The pages at a port of the node, or None if it is closed."""
        if port in self.taken_ports:
            return {"/metrics": b"hello", "/healthz": b"hello"}
        return next(filter(None, (each.pages(port) for each in self.processes)), None)

    def remove_rules(self, removal):
        """Run a program of the plugin's that removes rules, and have the watchdog look at what is gone."""
        had = set(self.kernel.things)
        result = removal()
        self.world.watchdog.on_removed(self, had - self.kernel.things)
        return result

    def act(self, seconds, work, *arguments):
        def attempt():
            if self.is_quiet:
                self._later.append((work, arguments))
            else:
                work(*arguments)

        self.clock.after(seconds * self.slowness * self.world.rng.uniform(0.5, 1.5), attempt)

    def _go_quiet(self):
        def notice(since):
            if self._quiet is since:
                self._set_ready("Unknown")

        if self._quiet is None:
            self._quiet = object()
            self.clock.after(UNTIL_NOT_READY, notice, self._quiet)

    def _set_ready(self, status):
        with suppress(ApiError):
            conditions = [{"type": "Ready", "status": status}]
            self.server.patch("nodes", self.name, {"status": {"conditions": conditions}}, "kubelet")

    def is_wanted(self, name):
        pod = self._pods.get(name)
        return (
            pod is not None
            and not is_deleting(pod)
            and pod.get("status", {}).get("phase") not in ("Failed", "Succeeded")
        )

    def _is_admitted(self, pod):
        return capacity.is_workload(pod) or pod["metadata"]["name"] in self._accepted

    def _accept(self, name):
        if not self.is_wanted(name):
            return
        pod = self._pods[name]
        if capacity.is_workload(pod):
            return
        if not self.world.capacity.make_room(pod, self.name, counts=self._is_admitted):
            status = {"phase": "Failed", "reason": "OutOfpods", "message": "Node didn't have enough resource: pods"}
            self.server.patch("pods", name, {"status": status}, "kubelet")
            self.world.on_rejected(pod)
            return
        spec = pod["spec"]
        self._accepted[name] = self.clock.now
        if "activeDeadlineSeconds" in spec:
            self.clock.after(spec["activeDeadlineSeconds"], self.act, 0.1, self._expire, name)
        if name.startswith("kproxy-cleanup"):
            self.act(1, self._run_to_the_end, name)
        elif name.startswith("kproxy-prewarm"):
            self.act(0.5, self._prewarm, name)
        elif not is_proxy(pod) and self.fails_probes:
            self.report(name, {"waiting": {"reason": "CreateContainerError"}})
            self.failed_probes += 1
            self.world.on_rejected(pod)
        elif not is_proxy(self._pods[name]):
            self.act(0.5, self._connect, name)
        elif "nowhere" in spec["containers"][0]["image"]:
            self.report(name, {"waiting": {"reason": "ErrImagePull"}})
        else:
            self.report(name, {"waiting": {"reason": "ContainerCreating"}})
            self.act(0.5, self.start, name)

    def start(self, name, *, at_once=False):
        if not self.is_wanted(name):
            return
        pod = self._pods[name]
        is_restart = name in self.proxies
        self._accepted.setdefault(name, self.clock.now)
        self._restarts[name] = self._restarts.get(name, -1) + 1
        as_of = max(self.clock.now - FILE_LAG, self._accepted[name]) if is_restart else self.clock.now
        self.proxies[name] = each = Proxy(self, pod, Settings.from_pod(pod["spec"], self._files(pod, as_of)))
        self.history.append(each)
        had_rules = self.kernel.has_rules
        self.kernel.start(each.mode)
        if had_rules and not self.kernel.has_rules:
            self.world.watchdog.on_gap(self, each)
        running = {"running": {"startedAt": stamp(self.clock.now + self.skew)}}
        if at_once:
            self.report(name, running)
            self._come_up(name, each)
        else:
            self.act(self.reports_after, self._report_start, name, each, running)
            self.clock.after(
                (0.3 + (self.cleans_for if each.mode == "nftables" else 0)) * self.slowness, self._come_up, name, each
            )

    def _report_start(self, name, each, state):
        if self.is_wanted(name) and self.proxies.get(name) is each and not each.is_reported:
            self.report(name, state)

    def _come_up(self, name, each):
        if each.ended is not None:
            return
        if each.settings.file.get("bindAddressHardFail") and not each.can_bind:
            each.fatal = "bind: address already in use"
        if each.fatal:
            self._end(each)
            self.act(0.3, self._exit, name, each, 1)
            return
        each.come_up()
        if seconds := each.settings.variable(proxy.CRASHES_LATER) or each.settings.liveness_fails_after:
            self.clock.after(float(seconds), lambda: each.ended is None and self.crash("settings"))
        if seconds := each.settings.variable(proxy.KILLS_NODE):
            self.clock.after(float(seconds), self._panic, each)

    def _prewarm(self, name):
        if not self.is_wanted(name):
            return
        pod = self._pods[name]
        if prewarming.is_guard(pod):
            prewarming.run_guard(self, name, pod)
            return
        self._restarts[name] = 0
        self.writers[name] = writer = prewarming.Writer(self, pod, self._files(pod, self.clock.now))
        if writer.fatal:
            self._fail(name)
        else:
            self.report(name, {"running": {"startedAt": stamp(self.clock.now + self.skew)}})
            writer.come_up()

    def _end_writer(self, name):
        if name in self.writers:
            self._end(self.writers[name])

    def _fail(self, name):
        self._end_writer(name)
        if self.is_wanted(name):
            self.report(name, {"terminated": {"exitCode": 1}}, phase="Failed")

    def _panic(self, each):
        if each.ended is None:
            self.world.trace(f"{self.name} panics")
            self.die("settings")

    def _files(self, pod, as_of):
        volume = pod["spec"]["volumes"][0]
        files = {}
        for source in volume.get("projected", {}).get("sources", [volume]):
            if "configMap" in source:
                data = self.world.config_at(as_of)
                keys = [item["key"] for item in source["configMap"].get("items", [])] or data
                files |= {key: data[key] for key in keys}
            for item in source.get("downwardAPI", {}).get("items", []):
                files[item["path"]] = pod["metadata"]["annotations"][item["fieldRef"]["fieldPath"].split("'")[1]]
        return files

    def _exit(self, name, each, code):
        if self.is_wanted(name) and self.proxies.get(name) is each and not each.is_reported:
            each.is_reported = True
            restarts = self._restarts[name]
            self.report(
                name, {"waiting": {"reason": "CrashLoopBackOff"}} if restarts else {"terminated": {"exitCode": code}}
            )
            self.clock.after(min(300, 10 * 2 ** (restarts - 1)) if restarts else 0, self.act, 0.5, self.start, name)

    def _end(self, each, why=""):
        """`why` is given where the plugin may be the cause."""
        if each.ended is None:
            if why and each.works:
                self.world.watchdog.outages.on_stopped(self, each, why)
            each.ended = self.clock.now

    def _terminate(self, name):
        if self.lingers_for and name in self.proxies and self.proxies[name].ended is None:
            self.clock.after(self.lingers_for, self.act, 0, self._stop, name)
        else:
            self._stop(name)

    def _stop(self, name):
        if each := self.proxies.pop(name, None):
            self._end(each, "deleted")
        self._end_writer(name)
        self.act(0.3, self._let_go, name)

    def _let_go(self, name):
        if name in self._pods:
            self.report(name, {"terminated": {"exitCode": 0}})
            self.server.delete("pods", name, {"gracePeriodSeconds": 0})

    def _expire(self, name):
        if self.is_wanted(name):
            if each := self.proxies.pop(name, None):
                self._end(each, "expired")
            self._end_writer(name)
            self.report(name, {"terminated": {"exitCode": 2}}, phase="Failed", reason="DeadlineExceeded")

    def _run_to_the_end(self, name):
        if not self.is_wanted(name):
            return
        pod = self._pods[name]
        files = pod["metadata"]["annotations"]
        ends = self.remove_rules(
            lambda: {each["name"]: self.kernel.run(each, files) for each in pod["spec"]["containers"]}
        )
        self.outputs[name] = {each: text for each, (_, text) in ends.items()}
        statuses = [
            {"name": each, "state": {"terminated": {"reason": "StartError"} if code is None else {"exitCode": code}}}
            for each, (code, _) in ends.items()
        ]
        for container, status in zip(pod["spec"]["containers"], statuses, strict=True):
            if container["command"][0] == self.lacking_program:
                message = f"executable file `{self.lacking_program}` not found in $PATH"
                status["state"] = {"waiting": {"reason": "CreateContainerError", "message": message}}
        self.server.patch("pods", name, {"status": {"phase": "Succeeded", "containerStatuses": statuses}}, "kubelet")

    def _connect(self, name):
        """A probe's containers are ready if the kubelet can connect. A Service needs a kube-proxy that follows it."""
        if not self.is_wanted(name):
            return
        pod = self._pods[name]
        working = self.working
        backed = self.world.backed.get(name.rpartition("-")[0])
        is_followed = bool(working and backed is not None and self.clock.now >= backed + working.delay)
        if working and backed is not None and not is_followed:
            self.clock.after(backed + working.delay - self.clock.now, self.act, 0.1, self._connect, name)
        passes = partial(probes.succeeds, self, pod, has_new_service=is_followed and working.carries_traffic)
        containers = pod["spec"]["containers"]
        earlier = {each["name"] for each in pod.get("status", {}).get("containerStatuses", []) if each["started"]}
        waits = {each["name"]: self._until_first_try(name, each) for each in containers}
        if wait := max(waits.values()):
            self.clock.after(wait, self.act, 0.1, self._connect, name)

        def status(container):
            own = container["name"]
            has_started = own in earlier or (not waits[own] and passes(container.get("startupProbe")))
            is_ready = has_started and passes(container.get("readinessProbe"))
            return {"name": own, "started": has_started, "ready": is_ready, "state": {"running": {}}}

        if name.endswith("-node"):
            is_well = all(passes(each.get(kind)) for each in containers for kind in ("startupProbe", "readinessProbe"))
            self.world.on_probed(self.name, pod, is_well=is_well)
        statuses = list(map(status, containers))
        self.server.patch("pods", name, {"status": {"phase": "Running", "containerStatuses": statuses}}, "kubelet")

    def _until_first_try(self, name, container):
        delay = container.get("startupProbe", {}).get("initialDelaySeconds", 0)
        return max(0, self._accepted[name] + delay - self.clock.now)

    def report(self, name, state, **more):
        pod = self._pods[name]
        restarts = self._restarts.get(name)
        own = {
            "state": state,
            "restartCount": restarts or 0,
            "containerID": "" if restarts is None else f"{name}:{restarts}",
        }
        status = {
            "phase": "Running",
            "startTime": stamp(self._accepted.get(name, self.clock.now) + self.skew),
            "ready": "running" in state,
            "containerStatuses": [own | {"name": each["name"]} for each in pod["spec"]["containers"]],
        }
        written = [{"manager": "kubelet", "time": stamp(self.clock.now)}]
        self.server.replace(
            "pods", pod | {"metadata": pod["metadata"] | {"managedFields": written}, "status": status | more}
        )
