"""Room on the nodes, and how the scheduler and the kubelets make it for a critical pod."""

from collections import defaultdict

CPU = 4000
MAX_PODS = 110


def is_workload(pod):
    return pod["metadata"].get("namespace") == "shop"


def is_critical(pod):
    return pod["spec"].get("priorityClassName") == "system-node-critical"


def millicores(pod):
    text = pod["spec"]["containers"][0].get("resources", {}).get("requests", {}).get("cpu", "0m")
    return int(text.removesuffix("m"))


class Capacity:
    def __init__(self, world):
        self._world = world
        # By node and name: the pods that take up room, in the order of their arrival.
        self.pods = defaultdict(dict)

    def on_pod(self, event):
        pod = event["object"]
        name = pod["metadata"]["name"]
        on_node = self.pods[pod["spec"].get("nodeName")]
        if event["type"] == "DELETED" or pod.get("status", {}).get("phase") in ("Failed", "Succeeded"):
            on_node.pop(name, None)
        else:
            on_node[name] = pod

    def make_room(self, pod, node, *, counts=lambda other: True):
        """Return whether the pod fits. For a critical one, evict others, the latest arrival first."""
        item = self._world.server.objects["nodes"].get(node)
        most = int(item["status"]["allocatable"]["pods"]) if item else MAX_PODS
        name = pod["metadata"]["name"]
        staying = [other for key, other in self.pods[node].items() if key != name and counts(other)]
        candidates = [other for other in staying if is_critical(pod) and not is_critical(other)]
        victims = []
        while len(staying) >= most or sum(map(millicores, [pod, *staying])) > CPU:
            if not candidates:
                return False
            victims.append(candidates.pop())
            staying.remove(victims[-1])
        for victim in victims:
            self._world.trace(f"{name} evicts {victim['metadata']['name']}")
            self._world.watchdog.on_eviction(node, victim, pod)
            self._world.server.delete("pods", victim["metadata"]["name"], {"gracePeriodSeconds": 0})
        return True
