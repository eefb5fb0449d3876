"""Simulated nodes: Node objects on the real API server, with the real DaemonSet controller and a stand-in kubelet."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from tests.harness import cluster as real
from tests.harness import layouts
from tests.harness.node import API_ADDRESS
from tests.harness.sandbox import wait_for

# Without the node lifecycle controller, a node is Ready for as long as its status says so.
CONTROLLERS = "--controllers=daemonset,serviceaccount,garbagecollector"


@contextmanager
def running(*controller_flags, stop_seconds=0):
    """`stop_seconds` is how long a deleted pod takes to end."""
    kubelet = Path(__file__).with_name("standin_kubelet.py")
    with real.running(nodes=0, controller_flags=[CONTROLLERS, *controller_flags]) as cluster:
        cluster.start("kubelet", sys.executable, kubelet, cluster.pki, str(stop_seconds))
        wait_for(lambda: tell(cluster, "dead"), "the stand-in kubelet")
        yield cluster


def tell(cluster, what, *members):
    return cluster.fetch("127.0.0.1", 10255, f"/control/{what}?{urlencode({'is': members}, doseq=True)}")


def node(name, labels=None, annotations=None, spec=None, **info):
    resources = {"cpu": "4", "memory": "16Gi", "pods": "110"}
    own = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64"}
    status = {
        "capacity": resources,
        "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": API_ADDRESS}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "nodeInfo": {"kubeletVersion": "v1.34.3", "kernelVersion": "6.1.0", "osImage": "Debian"} | info,
    }
    metadata = {"name": name, "labels": own | (labels or {}), "annotations": annotations or {}}
    return {"metadata": metadata, "spec": spec or {}, "status": status}


def add(cluster, nodes):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: cluster.api("POST", "/api/v1/nodes", each), nodes))


def install(cluster, objects, nodes):
    """Replace the nodes and kube-proxy."""
    tell(cluster, "dead")
    tell(cluster, "embedded")
    layouts.remove(cluster)
    cluster.api("DELETE", "/api/v1/nodes")
    add(cluster, nodes)
    layouts.create(cluster, objects)
    settle(cluster)


def settle(cluster, seconds=90):
    """The nodes are counted here, since a controller that has not seen them yet is content with no pods."""
    nodes = [each["metadata"]["labels"] for each in cluster.api("GET", "/api/v1/nodes")["items"]]

    def is_settled(daemonset):
        status = daemonset["status"]
        selector = daemonset["spec"]["template"]["spec"].get("nodeSelector", {})
        counts = {status.get(key, 0) for key in ("desiredNumberScheduled", "updatedNumberScheduled", "numberReady")}
        wanted = sum(1 for labels in nodes if selector.items() <= labels.items())
        return status.get("observedGeneration") == daemonset["metadata"]["generation"] and counts == {wanted}

    wait_for(lambda: all(map(is_settled, cluster.api("GET", "/apis/apps/v1/daemonsets")["items"])), "the pods", seconds)
    layouts.outlast_pods(cluster)


def mark_not_ready(cluster, name):
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    cluster.api("PATCH", f"/api/v1/nodes/{name}/status", {"status": status})
