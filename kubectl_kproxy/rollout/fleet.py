"""The live state of the nodes and their pods: one watch for each kind."""

import threading
import time
from collections import defaultdict

from kubectl_kproxy.cluster import discovery, watch
from kubectl_kproxy.cluster.api import Api, Listing
from kubectl_kproxy.model import Node, Pod


class Fleet:
    def __init__(self, nodes: Listing[Node], pods: Listing[Pod]) -> None:
        self._listings = nodes, pods
        self._lock = threading.Lock()
        self._nodes = {node.name: node for node in nodes.items.values()}
        # A node stays in here after its pod has gone, since it is owed another.
        self._pods: dict[str, dict[str, Pod]] = defaultdict(dict)
        for pod in pods.items.values():
            self._pods[pod.node][pod.uid] = pod
        self._changed: set[str] = set()
        self._wakers: dict[str, threading.Event] = defaultdict(threading.Event)
        self._were_down: set[str] = set()
        self.last_new_pod = time.monotonic()

    def follow(self, api: Api, stop: threading.Event) -> None:
        watch.follow(api, self._listings[0], self._on_node, stop)
        watch.follow(api, self._listings[1], self._on_pod, stop)

    def names(self) -> list[str]:
        """The nodes that kube-proxy belongs on, Ready or not."""
        with self._lock:
            return sorted(name for name in self._pods if name in self._nodes)

    def node(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def is_ready(self, name: str) -> bool:
        node = self._nodes.get(name)
        return node is not None and node.ready

    def was_down(self, name: str) -> bool:
        return name in self._were_down

    def pod(self, name: str) -> Pod | None:
        with self._lock:
            return discovery.by_node(self._pods.get(name, {}).values()).get(name)

    def pods(self) -> list[Pod]:
        return [pod for name in self.names() if (pod := self.pod(name))]

    def forget(self, name: str) -> None:
        with self._lock:
            if not self._pods.get(name):
                self._pods.pop(name, None)

    def wait(self, name: str, seconds: float) -> None:
        """Return early if the node or its pod has changed since the last wait."""
        with self._lock:
            waker = self._wakers[name]
        if waker.wait(seconds):
            waker.clear()

    def take_changed(self) -> set[str]:
        with self._lock:
            changed, self._changed = self._changed, set()
        return changed

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        with self._lock:
            if new:
                self._nodes[new.name] = new
                self._were_down |= set() if new.ready else {new.name}
            elif old:
                self._nodes.pop(old.name, None)
            self._touch(new.name if new else old.name if old else "")

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        with self._lock:
            if old:
                self._pods[old.node].pop(old.uid, None)
            else:
                self.last_new_pod = time.monotonic()
            if new:
                self._pods[new.node][new.uid] = new
            self._touch(new.node if new else old.node if old else "")

    def _touch(self, name: str) -> None:
        self._changed.add(name)
        if name in self._wakers:
            self._wakers[name].set()
