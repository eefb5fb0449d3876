"""What a cluster in use has: DNS, and Services with real pods behind them.

    shop/web      10.96.10.1:80, NodePort 30080   two pods on each node but the last
    shop/ingress  10.96.10.2:80, NodePort 30081   a LoadBalancer with externalTrafficPolicy Local, on the first node
    shop/empty    10.96.10.3:80                   no endpoints
    kube-dns      10.96.0.10:53, UDP and TCP      CoreDNS, on the first node
    shop/client-NODE                              an idle pod on each node

The last node runs no backend, so whatever it is asked for crosses the network.
"""

import json
from contextlib import contextmanager

from tests.harness import images
from tests.harness.node import API_ADDRESS
from tests.harness.sandbox import Network, wait_for
from tests.harness.traffic import connecting

LABEL = "workload"
WEB = "10.96.10.1"
WEB_NODE_PORT = 30080
INGRESS_NODE_PORT = 30081
DNS = "10.96.0.10"
PAGE = "shop\n"
_SERVE = ["sh", "-c", "mkdir /www; echo shop > /www/index.html; exec httpd -f -p 8080 -h /www"]
_HTTP = {"name": "http", "port": 80, "targetPort": 8080}
_DNS_PORTS = [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}]


def start(cluster):
    """Create the workloads, and wait until they run. They need no kube-proxy for that."""
    nodes = list(cluster.nodes.values())
    for node in nodes:
        node.load(images.busybox())
    nodes[0].load(images.coredns())
    cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": "shop"}})
    cluster.kubectl("create serviceaccount coredns")
    cluster.kubectl("create clusterrole coredns --verb=list,watch --resource=services,namespaces,endpointslices")
    cluster.kubectl("create clusterrolebinding coredns --clusterrole=coredns --serviceaccount=kube-system:coredns")
    wait_for(lambda: cluster.api("GET", "/api/v1/namespaces/shop/serviceaccounts/default"), "the service account")

    for node in nodes[:-1] or nodes:
        for copy in "ab":
            _create_pod(cluster, f"web-{node.name}{copy}", "web", node, command=_SERVE)
    for node in nodes:
        _create_pod(cluster, f"client-{node.name}", "client", node, command=["sleep", "1000000"])
    _create_pod(cluster, "ingress", "ingress", nodes[0], command=_SERVE)
    _create_coredns(cluster, nodes[0])

    _create_service(cluster, "shop", "web", WEB, [_HTTP | {"nodePort": WEB_NODE_PORT}], type="NodePort")
    local = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 32000}
    _create_service(cluster, "shop", "ingress", "10.96.10.2", [_HTTP | {"nodePort": INGRESS_NODE_PORT}], **local)
    _create_service(cluster, "shop", "empty", "10.96.10.3", [_HTTP])
    _create_service(cluster, "kube-system", "kube-dns", DNS, _DNS_PORTS)
    _wait_until_running(cluster)
    cluster.workloads = present(cluster)


def present(cluster):
    """Return the name and uid of each workload pod that is neither deleted nor evicted."""
    return {
        (pod["metadata"]["name"], pod["metadata"]["uid"])
        for pod in _pods(cluster)
        if "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] != "Failed"
    }


def assert_undisturbed(cluster):
    """Fail if a workload pod has gone since the last call."""
    lost = cluster.workloads - present(cluster)
    cluster.workloads -= lost
    assert not lost, f"workload pods were deleted: {sorted(name for name, _ in lost)}"


@contextmanager
def at_max_pods(cluster, *names):
    """Lower the kubelets' maxPods to the number of pods that these nodes have."""
    nodes = [cluster.nodes[name] for name in names]
    for node in nodes:
        node.set_max_pods(len(_on_node(cluster, node)))
    try:
        yield
    finally:
        for node in nodes:
            node.set_max_pods(110)


@contextmanager
def without_free_cpu(cluster, *names):
    """Give each of these nodes a workload pod that requests all the CPU that is left."""
    for name in names:
        allocatable = cluster.api("GET", f"/api/v1/nodes/{name}")["status"]["allocatable"]["cpu"]
        containers = [each for pod in _on_node(cluster, cluster.nodes[name]) for each in pod["spec"]["containers"]]
        used = sum(_millicores(each["resources"].get("requests", {}).get("cpu", "0")) for each in containers)
        resources = {"requests": {"cpu": f"{_millicores(allocatable) - used}m"}}
        node = cluster.nodes[name]
        _create_pod(cluster, f"batch-{name}", "batch", node, command=["sleep", "1000000"], resources=resources)
    _wait_until_running(cluster)
    added = present(cluster) - cluster.workloads
    cluster.workloads |= added
    try:
        yield
        assert_undisturbed(cluster)
    finally:
        cluster.workloads -= added
        cluster.api("DELETE", "/api/v1/namespaces/shop/pods?labelSelector=k8s-app=batch")


def clients(cluster):
    """Return each way to the Services, as a name, a network to connect from, an address and a port."""
    first = next(iter(cluster.nodes.values()))
    ways = [("outside to the ingress", cluster, first.address, INGRESS_NODE_PORT)]
    for node in cluster.nodes.values():
        ways.append((f"a pod on {node.name}", client_network(cluster, node), WEB, 80))
        ways.append((f"outside to {node.name}", cluster, node.address, WEB_NODE_PORT))
    return ways


def client_network(cluster, node):
    """Return the network of the node's client pod."""
    address = cluster.api("GET", f"/api/v1/namespaces/shop/pods/client-{node.name}")["status"]["podIP"]
    name = node.sh(f"for n in $(ls /run/netns); do ip -n $n -br addr | grep -qF ' {address}/' && echo $n; done; :")
    return Network(f"/proc/{node.pid}/root/run/netns/{name.strip()}")


@contextmanager
def steady_traffic(cluster):
    """Make new connections from every client pod and from outside. Yields how many were made and lost, by way."""
    ways = clients(cluster)
    for name, network, address, port in ways:
        wait_for(lambda n=network, a=address, p=port: n.fetch(a, p) == PAGE, name)
    # A connection from before the rules is tracked for two minutes, and its source port gets no NAT meanwhile.
    for node in cluster.nodes.values():
        node.sh("conntrack -F")

    with connecting(ways, PAGE, pause=0.1) as counts:
        yield counts


def _pods(cluster):
    return cluster.api("GET", f"/api/v1/pods?labelSelector={LABEL}")["items"]


def _on_node(cluster, node):
    selector = f"spec.nodeName={node.name},status.phase!=Failed,status.phase!=Succeeded"
    return cluster.api("GET", f"/api/v1/pods?fieldSelector={selector}")["items"]


def _millicores(text):
    return int(text.removesuffix("m")) if text.endswith("m") else 1000 * int(text)


def _wait_until_running(cluster):
    def is_ready(pod):
        return any(each.get("ready") for each in pod["status"].get("containerStatuses", []))

    try:
        wait_for(lambda: all(map(is_ready, _pods(cluster))), "the workloads")
    except TimeoutError as error:
        error.add_note(json.dumps([pod["status"] for pod in _pods(cluster) if not is_ready(pod)], indent=1))
        raise


def _pod(name, app, node, **container):
    spec = {
        "nodeName": node.name,
        "terminationGracePeriodSeconds": 0,
        "tolerations": [{"operator": "Exists"}],
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": [DNS]},
        "containers": [{"name": app, "image": images.BUSYBOX} | container],
    }
    return {"metadata": {"name": name, "labels": {"k8s-app": app, LABEL: "yes"}}, "spec": spec}


def _create_pod(cluster, name, app, node, **container):
    pod = _pod(name, app, node, **container)
    pod["spec"]["automountServiceAccountToken"] = False
    cluster.api("POST", "/api/v1/namespaces/shop/pods", pod)


def _create_coredns(cluster, node):
    server = {"KUBERNETES_SERVICE_HOST": API_ADDRESS, "KUBERNETES_SERVICE_PORT": "6443"}
    env = [{"name": name, "value": value} for name, value in server.items()]
    pod = _pod("coredns", "kube-dns", node, image=images.COREDNS, env=env)
    pod["spec"]["serviceAccountName"] = "coredns"
    cluster.api("POST", "/api/v1/namespaces/kube-system/pods", pod)


def _create_service(cluster, namespace, name, address, ports, **spec):
    spec |= {"clusterIP": address, "selector": {"k8s-app": name}, "ports": ports}
    metadata = {"name": name, "labels": {"k8s-app": name}}
    cluster.api("POST", f"/api/v1/namespaces/{namespace}/services", {"metadata": metadata, "spec": spec})
