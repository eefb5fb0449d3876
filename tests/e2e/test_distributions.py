"""Imitations of each distribution's objects, on a real API server with simulated nodes."""

import json

import pytest

from tests.harness import layouts, simulated
from tests.harness.cluster import CORE
from tests.harness.plugin import written

CHANGE = "set-arg metrics-bind-address=0.0.0.0:19249"


def install(cluster, objects, *, labels=None, annotations=None, node=None):
    if objects:
        objects[0]["metadata"]["labels"] |= labels or {}
        objects[0]["metadata"]["annotations"] |= annotations or {}
    simulated.install(cluster, objects, [simulated.node(name, **(node or {})) for name in ("sim1", "sim2")])


def spec(daemonset):
    return daemonset["spec"]["template"]["spec"]


def talos_with_a_file(cluster):
    daemonset, config, _ = layouts.kubeadm(cluster)
    config["metadata"]["name"] = "kube-proxy-config-0123456789abcdef"
    spec(daemonset)["volumes"][0]["configMap"]["name"] = config["metadata"]["name"]
    return [daemonset, config]


def k0s(cluster):
    daemonset, config, _ = layouts.kubeadm(cluster)
    own = layouts.container(daemonset)
    own["command"] = own["command"][:1]
    own["args"] = ["--config", "/var/lib/kube-proxy/config.conf", layouts.HOSTNAME]
    config["data"]["config.conf"] += '\nfeatureGates:\nipvs: {"strictARP":false}\n'
    return [daemonset, config]


def gardener(cluster):
    daemonset, config, _ = layouts.kubeadm(cluster)
    own = layouts.container(daemonset)
    spec(daemonset)["initContainers"] = [
        {"name": "cleanup", "image": own["image"], "command": ["kube-proxy", "--cleanup"]}
    ]
    spec(daemonset)["containers"].insert(
        0, {"name": "conntrack-fix", "image": own["image"], "command": ["sh", "-c", "sleep 1d"]}
    )
    return [daemonset, config | {"immutable": True}]


def openshift(cluster):
    objects = layouts.kubeadm(cluster)[:2]
    script = 'exec /usr/bin/kube-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override "${NODE_NAME}"'
    layouts.container(objects[0])["command"] = ["bash", "-c", script]
    spec(objects[0])["containers"].append({"name": "kube-rbac-proxy", "image": "example.test/kube-rbac-proxy:v1"})
    spec(objects[0]).update(serviceAccountName="default", serviceAccount="default", priorityClassName=None)
    objects[0]["metadata"]["name"] = "openshift-kube-proxy"
    for item in objects:
        item["metadata"]["namespace"] = "openshift-kube-proxy"
    if not cluster.api("GET", "/api/v1/namespaces/openshift-kube-proxy"):
        cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": "openshift-kube-proxy"}})
    return objects


def projected(cluster):
    daemonset, config, landmark = layouts.kubeadm(cluster)
    config["data"]["settings"] = config["data"].pop("config.conf")
    source = {"configMap": {"name": "kube-proxy", "items": [{"key": "settings", "path": "deep/file"}]}}
    spec(daemonset)["volumes"][0] = {"name": "kube-proxy", "projected": {"sources": [source]}}
    own = layouts.container(daemonset)
    own["volumeMounts"][0] |= {"mountPath": "/etc/proxy.yaml", "subPath": "deep/file"}
    own["command"] = ["/go-runner"]
    own["args"] = ["--log-file=/log", layouts.PROGRAM, "--config=/etc/proxy.yaml", layouts.HOSTNAME]
    return [daemonset, config, landmark]


def idle(selector):
    def layout(cluster):
        objects = layouts.kubeadm(cluster)
        spec(objects[0])["nodeSelector"] |= {selector: "true"}
        return objects

    return layout


def nothing(cluster):
    return []


def cilium(cluster):
    return [
        layouts.configmap("cilium-config", {"kube-proxy-replacement": "true"})
        | {"metadata": {"name": "cilium-config", "labels": {}, "annotations": {}}}
    ]


def mirror_pods(cluster, *command):
    for name in ("sim1", "sim2"):
        metadata = {"name": f"kube-proxy-{name}", "annotations": {"kubernetes.io/config.mirror": "1"}, "labels": {}}
        own = {"name": "kube-proxy", "image": "example.test/kube-proxy:v1.34.3", "command": list(command)}
        cluster.api("POST", f"{CORE}/pods", {"metadata": metadata, "spec": {"nodeName": name, "containers": [own]}})
    cluster.kubectl("wait --for=condition=Ready pods --all")


def node_label(key):
    return {"node": {"labels": {key: "x"}}}


TALOS = {"node": {"osImage": "Talos (v1.14.0)"}}
EDITED = {
    "kubeadm": (layouts.kubeadm, {}, "configmap/kube-proxy config.conf", ""),
    "kind": (
        layouts.kubeadm,
        {"node": {"spec": {"providerID": "kind://docker/kind/a"}}},
        "configmap/kube-proxy config.conf",
        "created again",
    ),
    "minikube": (
        layouts.kubeadm,
        node_label("minikube.k8s.io/name"),
        "configmap/kube-proxy config.conf",
        "minikube start",
    ),
    "Talos": (layouts.talos, TALOS, "daemonset/kube-proxy", "extraArgs:\n        metrics-bind-address: 0.0.0.0:19249"),
    "Talos 1.14": (
        talos_with_a_file,
        TALOS,
        "configmap/kube-proxy-config-0123456789abcdef config.conf",
        "kind: KubeProxyConfig",
    ),
    "EKS": (layouts.eks, {}, "configmap/kube-proxy-config config", "managed add-on"),
    "k0s": (
        k0s,
        {"labels": {"k0s.k0sproject.io/stack": "kubeproxy"}},
        "configmap/kube-proxy config.conf",
        "kubeProxy:\n        metricsBindAddress",
    ),
    "DOKS": (
        layouts.kubeadm,
        node_label("doks.digitalocean.com/managed"),
        "configmap/kube-proxy config.conf",
        "warning: the provider",
    ),
    "kubeadm with Helm": (
        layouts.kubeadm,
        {"annotations": {"meta.helm.sh/release-name": "x"}},
        "configmap/kube-proxy config.conf",
        "helm upgrade",
    ),
    "kubeadm projected": (projected, {}, "configmap/kube-proxy settings", ""),
}


@pytest.mark.parametrize("name", EDITED)
def test_edited_where_it_takes_effect(_simulated, sim_kproxy, name):
    layout, marks, place, advice = EDITED[name]
    install(_simulated, layout(_simulated), **marks)
    assert sim_kproxy("status -o json").json["distribution"] == name.split()[0]
    before = {item["metadata"]["name"]: item["data"] for item in _simulated.api("GET", f"{CORE}/configmaps")["items"]}
    containers = spec(_simulated.daemonset())["containers"]
    result = sim_kproxy(CHANGE)
    assert [line for line in result.out.splitlines() if line.startswith("--- ")] == [f"--- {place}"]
    assert advice in result.err
    changed = [name for name, data in before.items() if _simulated.configmap(name)["data"] != data]
    assert changed == ([] if place.startswith("daemonset") else [place.split()[0].removeprefix("configmap/")])
    assert (spec(_simulated.daemonset())["containers"] == containers) == bool(changed)


def test_an_eks_add_on_is_known_by_its_field_manager(_simulated, sim_kproxy):
    install(_simulated, layouts.eks(_simulated))
    _simulated.kubectl("label daemonset kube-proxy a=b --field-manager=eks")
    advice = sim_kproxy("set-mode nftables").err
    assert "--configuration-values file://" in advice and "mode: nftables" in advice


RECONCILED = {"addonmanager.kubernetes.io/mode": "Reconcile"}
RANCHER = "kube-proxy-arg+:\n  - metrics-bind-address=0.0.0.0:19249"
REFUSED = {
    "AKS": (
        layouts.talos,
        {"labels": RECONCILED | {"kubernetes.azure.com/managedby": "aks"}},
        None,
        ["az aks update", "--ignore-owner"],
    ),
    "Kamaji": (layouts.kubeadm, {"labels": {"kamaji.clastix.io/project": "kamaji"}}, None, ["Kamaji manages"]),
    "Gardener": (gardener, {"labels": {"origin": "gardener"}}, None, ["is immutable", "Shoot"]),
    "OpenShift": (openshift, {}, None, ["OpenShift manages", "Not exported: metrics-bind-address"]),
    "kubeadm with Argo CD": (
        layouts.kubeadm,
        {"annotations": {"argocd.argoproj.io/tracking-id": "x"}},
        None,
        ["Argo CD manages", "--edit FILE"],
    ),
    "kubeadm with Flux": (
        layouts.kubeadm,
        {"labels": {"kustomize.toolkit.fluxcd.io/name": "x"}},
        None,
        ["Flux manages this DaemonSet"],
    ),
    "kubeadm with the add-on manager": (layouts.kubeadm, {"labels": RECONCILED}, None, ["add-on manager"]),
    "GKE": (
        idle("node.kubernetes.io/kube-proxy-ds-ready"),
        node_label("cloud.google.com/gke-nodepool"),
        ["/bin/sh", "-c", "exec kube-proxy --v=2 1>>/var/log/kube-proxy.log 2>&1"],
        ["wants 0 pods", "static pod on 2 nodes"],
    ),
    "kOps": (
        nothing,
        node_label("kops.k8s.io/instancegroup"),
        ["/go-runner", "--also-stdout", layouts.PROGRAM],
        ["metricsBindAddress: 0.0.0.0:19249"],
    ),
    "RKE2": (
        nothing,
        {"node": {"kubeletVersion": "v1.34.3+rke2r1"}},
        ["kube-proxy"],
        [RANCHER, "restart rke2-server", "restart rke2-agent"],
    ),
    "k3s": (
        nothing,
        {"node": {"kubeletVersion": "v1.34.3+k3s1"}},
        None,
        [
            RANCHER,
            "/etc/rancher/k3s/config.yaml.d/",
            "restart k3s\n",
            "restart k3s-agent",
            "kubectl kproxy verify metrics-bind-address=0.0.0.0:19249",
        ],
    ),
    "MicroK8s": (
        nothing,
        node_label("microk8s.io/cluster"),
        None,
        ["--metrics-bind-address=0.0.0.0:19249", "snap restart"],
    ),
    "unknown with Cilium": (cilium, {}, None, ["Cilium serves the Services"]),
    "kubeadm with Calico": (idle("non-calico"), {}, None, ["Calico serves the Services", "keep the node selector"]),
    "unknown": (nothing, {}, None, ["no daemonset runs kube-proxy"]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_the_way_that_works(_simulated, sim_kproxy, name):
    layout, marks, static, advice = REFUSED[name]
    install(_simulated, layout(_simulated), **marks)
    if static:
        mirror_pods(_simulated, *static)
    error = sim_kproxy.refuses(CHANGE).err
    assert [words for words in advice if words not in error] == []
    code = 5 if name in ("k3s", "MicroK8s", "unknown") else 0
    assert sim_kproxy("status -o json", exits=code).json["distribution"] == name.split()[0]


def test_force_overrides_an_owner_and_says_so(_simulated, sim_kproxy):
    install(_simulated, layouts.kubeadm(_simulated), labels=RECONCILED)
    assert "--force overrides: the add-on manager" in sim_kproxy(f"{CHANGE} --force").err


def another(daemonset, name, **selector):
    other = json.loads(json.dumps(daemonset))
    other["metadata"]["name"] = name
    other["spec"]["selector"]["matchLabels"] = other["spec"]["template"]["metadata"]["labels"] = {"k8s-app": name}
    spec(other)["nodeSelector"] = {f"kubernetes.io/{key}": value for key, value in selector.items()}
    return other


def test_windows_beside_linux_is_left_alone(_simulated, sim_kproxy):
    objects = layouts.kubeadm(_simulated)
    nodes = [simulated.node("sim1"), simulated.node("win1", labels={"kubernetes.io/os": "windows"})]
    simulated.install(_simulated, [*objects, another(objects[0], "kube-proxy-windows", os="windows")], nodes)
    result = sim_kproxy(f"{CHANGE} -o json")
    assert result.states() == {"sim1": "verified"}
    assert "the Windows daemonset kube-proxy-windows also mounts" in result.err
    assert written(_simulated)[1]["kube-proxy-windows"] == 1


@pytest.mark.parametrize("is_shared", [True, False])
def test_several_daemonsets(_simulated, sim_kproxy, is_shared):
    daemonset, config, _ = layouts.kubeadm(_simulated)
    pools = [another(daemonset, f"pool{n}", hostname=f"sim{n}") for n in (1, 2)]
    if not is_shared:
        spec(pools[1])["volumes"][0]["configMap"]["name"] = "second"
    install(_simulated, [*pools, config, config | {"metadata": {"name": "second"}}])
    assert "--daemonset pool1" in sim_kproxy.refuses(CHANGE).err
    if is_shared:
        assert "also loaded by 1 other daemonset" in sim_kproxy.refuses(f"{CHANGE} --daemonset pool1").err
    result = sim_kproxy(f"--daemonset pool1 {CHANGE} --force")
    assert ("kubectl kproxy restart -n kube-system --daemonset pool2" in result.err) == is_shared
    assert sim_kproxy("verify metrics-bind-address=0.0.0.0:19249 -o json", exits=1).states() == {
        "sim1": "verified",
        "sim2": "failed",
    }
    assert len(sim_kproxy("status -o json", exits=int(is_shared)).json["workloads"]) == 2


def test_a_config_that_an_init_container_writes_is_refused(_simulated, sim_kproxy):
    objects = layouts.kubeadm(_simulated)
    spec(objects[0])["volumes"][0] = {"name": "kube-proxy", "emptyDir": {}}
    install(_simulated, objects)
    assert "comes from the emptyDir volume" in sim_kproxy.refuses(f"{CHANGE} --force").err
    sim_kproxy("set-env A=1")


def test_kube_proxy_in_the_kubelets_process_is_read_through_the_node_proxy(_simulated, sim_kproxy):
    install(_simulated, [], node={"kubeletVersion": "v1.34.3+k3s1"})
    simulated.tell(_simulated, "embedded", "--proxy-mode=ipvs")
    sim_kproxy("verify proxy-mode=ipvs")
    sim_kproxy("verify proxy-mode=iptables", exits=1)


@pytest.mark.parametrize(("tag", "code"), [("v1.37.0", 0), ("nightly", 0), ("v1.99.0", 5)])
def test_a_newer_version_is_never_refused_or_rolled_back_for_being_new(_simulated, sim_kproxy, tag, code):
    objects = layouts.kubeadm(_simulated)
    layouts.container(objects[0])["image"] = f"example.test/kube-proxy:{tag}"
    install(_simulated, objects)
    sim_kproxy("set-arg profiling iptables-sync-period=1m", exits=code)
    assert "enableProfiling: true" in _simulated.configmap()["data"]["config.conf"]
