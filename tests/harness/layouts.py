"""The shapes that kube-proxy has on different distributions, written from their documentation.

Every one keeps conntrack's maxPerCore at 0: any other value resizes a table that the whole machine shares.
"""

import copy
import json
import time

import yaml

from tests.harness import images, workloads
from tests.harness.cluster import CORE, DAEMONSETS
from tests.harness.sandbox import wait_for

PROGRAM = "/usr/local/bin/kube-proxy"
HOSTNAME = "--hostname-override=$(NODE_NAME)"
TALOS_FLAGS = [
    "--cluster-cidr=10.244.0.0/16",
    "--conntrack-max-per-core=0",
    HOSTNAME,
    "--kubeconfig=/etc/kubernetes/kubeconfig",
    "--proxy-mode=iptables",
]
EKS_CONFIG = """\
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# tuned for this cluster
clientConnection:
  kubeconfig: /var/lib/kube-proxy/kubeconfig
conntrack:
  max: 0
  maxPerCore: 0
metricsBindAddress: 127.0.0.1:10249
mode: "iptables"
udpIdleTimeout: 250ms
"""


def kubeadm(cluster):
    """The DaemonSet, and then its ConfigMaps."""
    return copy.deepcopy(cluster.from_kubeadm)


def with_config(cluster, old, new):
    """kubeadm's objects, with the first such text of the config file replaced."""
    objects = kubeadm(cluster)
    text = objects[1]["data"]["config.conf"]
    assert old in text
    objects[1]["data"]["config.conf"] = text.replace(old, new, 1)
    return objects


def container(daemonset):
    return daemonset["spec"]["template"]["spec"]["containers"][0]


def configmap(name, data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def mounting(daemonset, **paths):
    """Replace the ConfigMap volumes with these, given as name=path."""
    spec = daemonset["spec"]["template"]["spec"]
    names = {name.replace("_", "-"): path for name, path in paths.items()}
    spec["volumes"][:1] = [{"name": name, "configMap": {"name": name}} for name in names]
    container(daemonset)["volumeMounts"][:1] = [{"name": name, "mountPath": path} for name, path in names.items()]


def talos(cluster):
    """Flags only."""
    daemonset, config, _ = kubeadm(cluster)
    daemonset["metadata"]["labels"]["tier"] = "node"
    container(daemonset)["command"] = [PROGRAM, *TALOS_FLAGS]
    container(daemonset)["env"].append({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})
    mounting(daemonset, kubeconfig_in_cluster="/etc/kubernetes")
    return [daemonset, configmap("kubeconfig-in-cluster", {"kubeconfig": config["data"]["kubeconfig.conf"]})]


def eks(cluster):
    """A shell string, and two ConfigMaps of which the one named kube-proxy is not the config."""
    daemonset, config, _ = kubeadm(cluster)
    daemonset["metadata"]["labels"]["eks.amazonaws.com/component"] = "kube-proxy"
    script = f"exec kube-proxy --v=2 --config=/var/lib/kube-proxy-config/config {HOSTNAME} 2>&1"
    container(daemonset)["command"] = ["/bin/sh", "-c", script]
    mounting(daemonset, kube_proxy="/var/lib/kube-proxy/", kube_proxy_config="/var/lib/kube-proxy-config/")
    kubeconfig = configmap("kube-proxy", {"kubeconfig": config["data"]["kubeconfig.conf"]})
    return [daemonset, configmap("kube-proxy-config", {"config": EKS_CONFIG}), kubeconfig]


def static_pod(cluster, node, *flags, config=None):
    """As RKE2 and kOps have it."""
    own = {
        "name": "kube-proxy",
        "image": images.kube_proxy_name(cluster.minor),
        "command": ["kube-proxy"],
        "args": ["--conntrack-max-per-core=0", f"--hostname-override={node.name}", "--kubeconfig=/kubeconfig", *flags],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "kubeconfig", "mountPath": "/kubeconfig"}],
    }
    volumes = [{"name": "kubeconfig", "hostPath": {"path": str(cluster.kubeconfig)}}]
    if config:
        (node.home / "kube-proxy.conf").write_text(config)
        own["args"].append("--config=/config")
        own["volumeMounts"].append({"name": "config", "mountPath": "/config"})
        volumes.append({"name": "config", "hostPath": {"path": f"{node.home}/kube-proxy.conf"}})
    metadata = {"name": "kube-proxy", "namespace": "kube-system", "labels": {"component": "kube-proxy"}}
    spec = {"hostNetwork": True, "containers": [own], "volumes": volumes}
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    (node.home / "manifests/kube-proxy.yaml").write_text(yaml.safe_dump(manifest))


def plain_process(cluster, node, *arguments):
    """As k3s has it, except that the process is not also the kubelet."""
    tools = node.home / "bin"
    tools.mkdir(exist_ok=True)
    node.sh(f'for t in "" -save -restore; do ln -sf "$(command -v xtables-nft-multi)" {tools}/iptables$t; done')
    flags = ["--conntrack-max-per-core=0", f"--kubeconfig={cluster.kubeconfig}", *(f"--{each}" for each in arguments)]
    node.start("kube-proxy", "env", f"PATH={tools}:{node.environment['PATH']}", "kube-proxy", *flags)
    declared = ["agent", "--token", "join-secret", *(word for each in arguments for word in ("--kube-proxy-arg", each))]
    annotations = {"k3s.io/node-args": json.dumps(declared)}
    cluster.api("PATCH", f"/api/v1/nodes/{node.name}", {"metadata": {"annotations": annotations}})
    wait_for(lambda: node.has_synced(), f"kube-proxy on {node.name}")


def remove(cluster):
    """Every DaemonSet, with its pods, its ConfigMaps and its record.

    The deletion is in the foreground, so that the controller has seen it before one of the same name is made. The
    ConfigMaps go last: the kubelet of 1.25 waits two minutes for one that is missing, even if the pod is deleted.
    """
    namespaces = {item["metadata"]["namespace"] for item in cluster.api("GET", "/apis/apps/v1/daemonsets")["items"]}
    kept = "metadata.name!=kube-root-ca.crt,metadata.name!=extension-apiserver-authentication"
    for namespace in namespaces | {"kube-system"}:
        daemonsets = f"/apis/apps/v1/namespaces/{namespace}/daemonsets"
        pods = f"/api/v1/namespaces/{namespace}/pods?labelSelector=!{workloads.LABEL}"
        pods += "" if cluster.nodes else "&gracePeriodSeconds=0"
        cluster.api("DELETE", f"{daemonsets}?propagationPolicy=Foreground")

        def are_gone(daemonsets=daemonsets, pods=pods):
            return not cluster.api("GET", daemonsets)["items"] + cluster.api("DELETE", pods)["items"]

        wait_for(are_gone, "the pods to go")
        cluster.api("DELETE", f"/api/v1/namespaces/{namespace}/configmaps?fieldSelector={kept}")


def create(cluster, objects):
    for item in sorted(objects, key=lambda item: item["kind"]):
        path = DAEMONSETS if item["kind"] == "DaemonSet" else f"{CORE}/{item['kind'].lower()}s"
        cluster.api("POST", path.replace("kube-system", item["metadata"].get("namespace", "kube-system")), item)


def install(cluster, objects):
    remove(cluster)
    create(cluster, objects)
    settle(cluster)


def settle(cluster):
    """Wait until the controller has nothing left to do, and every node has synced."""

    def is_running(pod):
        return "deletionTimestamp" not in pod["metadata"] and pod["status"].get("phase") == "Running"

    def is_settled():
        daemonset = cluster.daemonset()
        pods = cluster.pods()
        status = daemonset["status"]
        is_seen = status.get("observedGeneration") == daemonset["metadata"]["generation"]
        is_current = (
            status.get("updatedNumberScheduled") == status.get("numberReady") == len(pods) == len(cluster.nodes)
        )
        return is_seen and is_current and all(map(is_running, pods.values()))

    wait_for(is_settled, "kube-proxy's pods")
    wait_for(lambda: all(node.has_synced() for node in cluster.nodes.values()), "kube-proxy to sync")
    outlast_pods(cluster)


def outlast_pods(cluster):
    """The API keeps whole seconds. Wait for the next one, so that whatever is written now is later than every pod."""
    pods = cluster.api("GET", "/api/v1/pods")["items"]
    newest = max((pod["metadata"]["creationTimestamp"] for pod in pods), default="")
    wait_for(lambda: time.strftime("%FT%TZ", time.gmtime()) > newest, "the next second")
