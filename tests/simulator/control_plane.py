"""The DaemonSet controller, the scheduler, and the controllers that clean up. Each acts a moment after its cause."""

import json
from collections import defaultdict
from contextlib import suppress

from kubectl_kproxy.errors import ApiError
from tests.simulator.server import GENERATION, merged

NAME = "kube-proxy"
HASH = "controller-revision-hash"
GENERATION_LABEL = "pod-template-generation"


def node_of(pod):
    spec = pod["spec"]
    if "nodeName" in spec:
        return spec["nodeName"]
    terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return terms[0]["matchFields"][0]["values"][0]


def is_proxy(pod):
    return pod["metadata"].get("labels", {}).get("k8s-app") == NAME


def is_trial(pod):
    return pod is not None and is_proxy(pod) and "activeDeadlineSeconds" in pod["spec"]


def _repels(pod):
    return "podAntiAffinity" in pod["spec"].get("affinity", {})


def is_deleting(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_tainted(node):
    """The simulated DaemonSet tolerates no taint of this kind."""
    return bool(node["spec"].get("taints"))


def is_wanted(node):
    return node["metadata"]["labels"]["kubernetes.io/os"] == "linux"


def _seniority(pod):
    """Of two pods on a node, the controller keeps the first."""
    return "nodeName" not in pod["spec"], pod["metadata"]["creationTimestamp"], pod["metadata"]["name"]


class ControlPlane:
    def __init__(self, world):
        self.world = world
        self.server = world.server
        self.clock = world.clock
        self.paused = set()
        # kube-proxy's pods by node, and the nodes that the controller has yet to look at.
        self.pods = defaultdict(dict)
        self._dirty = set()
        self._is_due = False
        self._revisions = {}
        self._template = None
        self._backoff = {}
        self._unscheduled = {}
        # The nodes whose trial pod went while the scheduler was paused, and the pods that it has set aside for that.
        self._outdated = set()
        self._parked = set()
        for resource, listener in {"pods": self._on_pod, "nodes": self._on_node, "jobs": self._on_job}.items():
            self.server.listeners[resource].append(listener)
        self.server.listeners["daemonsets"].append(lambda event: self.wake())

    def pause(self, component):
        self.paused.add(component)

    def resume(self, component):
        self.paused.discard(component)
        self.wake(*self.server.objects["nodes"])
        for name in list(self._unscheduled):
            self.clock.after(self.world.delay(), self._schedule, name)

    def wake(self, *names):
        self._dirty.update(names)
        if not self._is_due:
            self._is_due = True
            self.clock.after(self.world.delay(), self._sync)

    def _on_node(self, event):
        name = event["object"]["metadata"]["name"]
        self.wake(name)
        if event["type"] == "DELETED":
            for pod in [p for p in self.server.objects["pods"].values() if node_of(p) == name]:
                self.clock.after(20, self._remove, "pods", pod["metadata"]["name"])
        elif not is_tainted(event["object"]):
            for pod in [p for p, node in self._unscheduled.items() if node == name]:
                self.clock.after(self.world.delay(), self._schedule, pod)

    def _on_pod(self, event):
        pod = event["object"]
        is_orphan = "nodeName" in pod["spec"] and node_of(pod) not in self.server.objects["nodes"]
        if event["type"] == "ADDED" and is_orphan:
            self.clock.after(20, self._remove, "pods", pod["metadata"]["name"])
        if event["type"] == "DELETED" or pod.get("status", {}).get("phase") in ("Failed", "Succeeded"):
            for waiting in [name for name, node in self._unscheduled.items() if node == node_of(pod)]:
                self.clock.after(self.world.delay(), self._schedule, waiting)
        if not is_proxy(pod):
            return
        if event["type"] == "DELETED":
            self._collect(pod)
        name = pod["metadata"]["name"]
        node = node_of(pod)
        if event["type"] == "DELETED":
            self.pods[node].pop(name)
            self._unscheduled.pop(name, None)
            if _repels(pod) and "scheduler" in self.paused:
                self._outdated.add(node)
        else:
            self.pods[node][name] = pod
        if event["type"] == "ADDED" and "nodeName" not in pod["spec"]:
            self._unscheduled[name] = node
            self.clock.after(self.world.delay(), self._schedule, name)
        self.wake(node)

    def _on_job(self, event):
        job = event["object"]
        if event["type"] == "ADDED":
            self.clock.after(job["spec"]["activeDeadlineSeconds"], self._remove, "jobs", job["metadata"]["name"])
        elif event["type"] == "DELETED":
            self._collect(job)

    def _collect(self, owner):
        """The garbage collector deletes what a deleted object has owned."""
        for resource in ("pods", "services", "endpointslices", "jobs"):
            for name, item in self.server.objects[resource].items():
                if any(each["uid"] == owner["metadata"]["uid"] for each in item["metadata"].get("ownerReferences", [])):
                    self.clock.after(0.1, self._remove, resource, name)

    def _remove(self, resource, name):
        with suppress(ApiError):
            self.server.delete(resource, name, {"gracePeriodSeconds": 0})

    def _schedule(self, name):
        node = self.server.objects["nodes"].get(self._unscheduled.get(name))
        if not node or "scheduler" in self.paused or name in self._parked:
            return
        pod = self.server.objects["pods"][name]
        if message := self._park(pod) or self._obstacle(pod, node):
            refusal = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
            self.server.patch("pods", name, {"status": {"conditions": [refusal]}}, "scheduler")
        else:
            bound = {"spec": {"nodeName": self._unscheduled.pop(name)}, "status": {"conditions": []}}
            self.server.patch("pods", name, bound, "scheduler")

    def _park(self, pod):
        """A scheduler that catches up still sees the trial pod. In 1.34, that pod's deletion then requeues nothing."""
        if _repels(pod) or node_of(pod) not in self._outdated:
            return ""
        name = pod["metadata"]["name"]
        self._outdated.discard(node_of(pod))
        self._parked.add(name)
        self.clock.after(300, self._parked.discard, name)
        self.clock.after(301, self._schedule, name)
        return "1 node(s) didn't satisfy existing pods anti-affinity rules"

    def _obstacle(self, pod, node):
        """Why the pod cannot be bound. It preempts only where that is all that it takes."""
        name = node["metadata"]["name"]
        if is_tainted(node):
            return "untolerated taint"
        if any(
            is_proxy(other) and (_repels(pod) or _repels(other)) for other in self.world.capacity.pods[name].values()
        ):
            return "didn't match pod anti-affinity rules"
        return "" if self.world.capacity.make_room(pod, name) else "Insufficient cpu, or too many pods"

    def _sync(self):
        self._is_due = False
        daemonset = self.server.objects["daemonsets"].get(NAME)
        if "controller" in self.paused or not daemonset:
            return
        self.note_template(daemonset)
        dirty = self._dirty
        self._dirty = set()
        for name in sorted(dirty):
            self._manage(daemonset, name)
        if daemonset["spec"]["updateStrategy"]["type"] == "RollingUpdate":
            self._roll(daemonset)
        nodes = self.server.objects["nodes"].values()
        desired = sum(is_wanted(node) and not is_tainted(node) for node in nodes)
        status = {"observedGeneration": daemonset["metadata"]["generation"], "desiredNumberScheduled": desired}
        self.server.patch("daemonsets", NAME, {"status": status}, "controller")

    def note_template(self, daemonset):
        template = daemonset["spec"]["template"]
        if template is self._template:
            return
        text = json.dumps(template, sort_keys=True)
        self._template = template
        if text not in self._revisions:
            self._revisions[text] = name = f"{NAME}-{len(self._revisions)}"
            metadata = {"name": name, "labels": {"k8s-app": NAME}, "ownerReferences": self._owner(daemonset)}
            body = {"metadata": metadata, "revision": len(self._revisions), "data": {"spec": {"template": template}}}
            self.server.create("controllerrevisions", body, "controller")
        self._hash = self._revisions[text]

    def _manage(self, daemonset, name):
        node = self.server.objects["nodes"].get(name)
        pods = list(self.pods[name].values())
        staying = [pod for pod in pods if not is_deleting(pod)]
        if node is None:
            doomed = [pod for pod in staying if "nodeName" not in pod["spec"]]
        elif not is_wanted(node):
            doomed = staying
        elif failed := [pod for pod in staying if pod.get("status", {}).get("phase") == "Failed"]:
            doomed = failed if self._has_backed_off(name) else []
        else:
            surges = self.world.surges
            staying.sort(key=_seniority)
            if surges:  # then a pod of another revision gives way
                staying.sort(key=lambda pod: pod["metadata"]["labels"].get(HASH) != self._hash)
            doomed = staying[1:]
            if not (staying if surges else pods) and not is_tainted(node):
                self.make_pod(daemonset, name)
        for pod in doomed:
            self.server.delete("pods", pod["metadata"]["name"])

    def _has_backed_off(self, name):
        """After each failed pod on a node, it waits twice as long before it removes the next."""
        last, seconds = self._backoff.get(name, (-1e9, 0.5))
        if self.clock.now < last + seconds:
            self.clock.after(last + seconds - self.clock.now, self.wake, name)
            return False
        self._backoff[name] = self.clock.now, min(2 * seconds, 900)
        return True

    def make_pod(self, daemonset, name, *, bound=False):
        template = daemonset["spec"]["template"]
        labels = {HASH: self._hash, GENERATION_LABEL: daemonset["metadata"]["annotations"][GENERATION]}
        own = {"generateName": f"{NAME}-{name}-", "labels": labels, "ownerReferences": self._owner(daemonset)}
        terms = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]}
        where = {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}
        body = {
            "metadata": merged(template["metadata"], own),
            "spec": template["spec"] | ({"nodeName": name} if bound else where),
        }
        with suppress(ApiError):  # admission wakes the controller when it lets pods through again
            self.server.create("pods", body, "controller")

    def _roll(self, daemonset):
        """Like the real one, it deletes an old pod without asking whether a new one can follow."""
        generation = daemonset["metadata"]["annotations"][GENERATION]
        strategy = daemonset["spec"]["updateStrategy"]
        old = [
            pod
            for pods in self.pods.values()
            for pod in pods.values()
            if pod["metadata"]["labels"].get(HASH) != self._hash
            and pod["metadata"]["labels"].get(GENERATION_LABEL) != generation
            and not is_deleting(pod)
        ]
        if not old:
            return

        def is_available(pod):
            return not is_deleting(pod) and self.world.is_ready(node_of(pod)) and pod.get("status", {}).get("ready")

        names = [
            name for name, node in self.server.objects["nodes"].items() if is_wanted(node) and not is_tainted(node)
        ]
        unavailable = [name for name in names if not any(map(is_available, self.pods[name].values()))]
        room = max(1, self.world.own_budget(strategy)) - len(unavailable)
        available = list(filter(is_available, old))
        for pod in [*(pod for pod in old if not is_available(pod)), *available[: max(0, room)]]:
            self.world.trace(f"the controller deletes the old pod of {node_of(pod)}")
            self.world.watchdog.on_rolled(pod)
            self.server.delete("pods", pod["metadata"]["name"])

    def _owner(self, daemonset):
        return [{"kind": "DaemonSet", "name": NAME, "uid": daemonset["metadata"]["uid"]}]
