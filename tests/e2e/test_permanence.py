"""NO_PROXY, upgrades and exports, on real nodes with real kubeadm and Helm."""

import json

import pytest
import yaml

from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.plan.installation import Installation
from tests.harness import cluster as real_nodes
from tests.harness import images, layouts, programs, simulated, traffic
from tests.harness.cluster import CORE, SERVER
from tests.harness.plugin import Plugin, edit_config, finish, written

pytestmark = pytest.mark.unprobed
SIX = ["ServiceAccount", "ConfigMap", "DaemonSet", "ClusterRoleBinding", "Role", "RoleBinding"]
# The harness's registry, and a conntrack table that is left alone.
FOR_HERE = "args: {conntrack-max-per-core: 0}\nimageRepository: images.test\n"
DEFAULTS = f"--defaults --server {SERVER} --kubernetes-version 1.34.3 -f -"


def helm(cluster, *words):
    return finish(cluster.popen(programs.tool("helm"), "--namespace=kube-system", *words), 0).out


def rendered(cluster, chart, *more):
    return {item["kind"]: item for item in yaml.safe_load_all(helm(cluster, "template", chart, *more))}


@pytest.mark.more
def test_no_proxy_follows_a_node_that_joins_and_leaves(cluster, kproxy):
    kproxy("no-proxy add mine.example")
    assert "one CIDR" in kproxy("no-proxy sync").err
    base = "mine.example,localhost,127.0.0.0/8,.svc,.cluster.local,10.244.0.0/16,10.96.0.0/12,10.231.0.1,"
    base += "10.231.0.11,10.231.0.12,10.231.0.13"
    try:
        cluster.join(1)
        layouts.settle(cluster)
        kproxy("no-proxy sync")
        for node in cluster.nodes.values():
            assert (
                node.kube_proxy_environment().items()
                >= dict.fromkeys(("NO_PROXY", "no_proxy"), f"{base},10.231.0.14").items()
            )
        before = written(cluster)
        kproxy("no-proxy sync")
        assert written(cluster) == before
    finally:
        cluster.leave("node4")
    layouts.settle(cluster)
    kproxy("no-proxy sync")
    assert kproxy("no-proxy list --one-line").out == f"{base}\n"


@pytest.mark.more
def test_settings_survive_a_real_upgrade_from_1_33_to_1_34(capable, binary):
    with real_nodes.running(33, nodes=2) as cluster:
        kproxy = Plugin(cluster, binary.parent)
        for node in cluster.nodes.values():
            node.load(images.kube_proxy(34))
            for minor in (33, 34):
                name = images.kube_proxy_name(minor)
                node.sh(f"ctr -n k8s.io images tag {name} {name.replace('images.test', 'mirror.test/k8s')}")
        layouts.install(cluster, layouts.kubeadm(cluster))
        kproxy("apply -f -", stdin="args: {profiling: true, v: 2}\nenv: {GOMAXPROCS: 2}\n")
        assert "pause image" in kproxy("set-image --repository mirror.test/k8s").err
        assert "is outside the version skew" in kproxy.refuses(f"set-image {images.kube_proxy_name(34)}").err
        status = kproxy("status -o wide").out
        history = kproxy.history()
        assert [
            name for name in ("v", "GOMAXPROCS", "the repository", "profiling") if f"will revert {name}\n" in status
        ] == ["v", "GOMAXPROCS", "the repository"]
        assert "set-arg logging.verbosity=2" in status
        kproxy("diff")

        cluster.upgrade(34)
        layouts.settle(cluster)
        assert kproxy("diff -o json", exits=1).json["missing"] == ["v=2", "GOMAXPROCS=2", "repository=mirror.test/k8s"]
        assert kproxy("apply -o json").states() == {"node1": "verified", "node2": "verified"}
        kproxy("diff")
        kproxy("verify v=2 profiling")
        assert layouts.container(cluster.daemonset())["image"] == "mirror.test/k8s/kube-proxy:v1.34.3"
        assert kproxy.history() == [*history, ("apply", "done")]

        # The advice for handing kube-proxy over to Helm.
        data = cluster.configmap("kubeadm-config")["data"]
        data["ClusterConfiguration"] = data["ClusterConfiguration"].replace("proxy: {}", "proxy: {disabled: true}")
        cluster.api("PATCH", f"{CORE}/configmaps/kubeadm-config", {"data": data})
        cluster.upgrade(34)
        kproxy("diff")


@pytest.mark.more
def test_kube_proxy_comes_back_from_each_export(cluster, kproxy, tmp_path):
    text = '{{ .Release.Name }} }} {{{ "$$'
    edit_config(cluster, "portRange:", f"# {text}\nportRange:")
    cluster.kubectl("annotate daemonset kube-proxy", f"note={text}")
    kproxy("apply -f -", stdin=json.dumps({"args": {"profiling": True}, "env": {"ODD": text}}))
    manifests = kproxy("export manifests").out
    objects = {item["kind"]: item for item in yaml.safe_load_all(manifests)}
    assert list(objects) == SIX
    assert not any(word in manifests for word in ("kproxy/", "resourceVersion", "uid:", "status:", "managedFields"))
    assert "--take-ownership" in kproxy(f"export helm --dir {tmp_path}/live").out
    assert "not an empty folder" in kproxy(f"export helm --dir {tmp_path}/live", exits=2).err
    offline = {"KUBECONFIG": "/nonexistent"}
    kproxy(f"export helm --dir {tmp_path}/new {DEFAULTS}", stdin=FOR_HERE, env=offline)
    fresh = {
        i["kind"]: i
        for i in yaml.safe_load_all(kproxy(f"export manifests {DEFAULTS}", stdin=FOR_HERE, env=offline).out)
    }
    for chart, same in (("live", objects), ("new", fresh)):
        helm(cluster, "lint", "--strict", tmp_path / chart)
        output = rendered(cluster, tmp_path / chart)
        assert list(output["DaemonSet"]["spec"]["template"]["metadata"].pop("annotations")) == ["checksum/config"]
        assert output == same

    def works(*settings):
        layouts.settle(cluster)
        kproxy("verify conntrack-max-per-core=0", *settings)
        with traffic.service(cluster):
            assert traffic.answering(cluster) == set(cluster.nodes)

    try:
        helm(cluster, "install", "kube-proxy", tmp_path / "live", "--take-ownership")
        helm(
            cluster,
            "upgrade",
            "kube-proxy",
            tmp_path / "live",
            "--set=mode=nftables,config.enableProfiling=false",
            "--force-conflicts",
        )
        works("proxy-mode=nftables", "profiling=false")
        for chart in ("live", "new"):
            helm(cluster, "uninstall", "kube-proxy")
            layouts.remove(cluster)
            helm(cluster, "install", "kube-proxy", tmp_path / chart)
            works("proxy-mode=iptables", f"profiling={chart == 'live'}")
        helm(cluster, "uninstall", "kube-proxy")
        layouts.remove(cluster)
    finally:
        cluster.kubectl("delete secrets -l owner=helm")
        cluster.kubectl("apply -f -", stdin=manifests)
    works("profiling")
    assert cluster.nodes["node1"].kube_proxy_environment()["ODD"] == text


@pytest.mark.parametrize("layout", [layouts.kubeadm, layouts.talos, layouts.eks])
def test_each_value_of_the_chart_takes_effect(_simulated, sim_kproxy, tmp_path, layout):
    simulated.install(_simulated, layout(_simulated), [simulated.node("sim1")])
    sim_kproxy(f"export helm --dir {tmp_path}/chart")
    values = {
        "image": {"repository": "mirror.test/kube-proxy", "tag": "v1.34.4"},
        "apiServer": "https://api.example:6443",
        "mode": "nftables",
        "extraArgs": ["--vmodule=it's {{ odd }}=2"],
        "env": [{"name": "NODE_NAME", "value": "a"}],
        "resources": {"requests": {"cpu": "10m"}},
        "tolerations": [{"key": "a", "operator": "Exists"}],
        "livenessProbe": {"httpGet": {"path": "/livez", "port": 10256}},
        "podAnnotations": {"prometheus.io/port": 10249, "odd": "{{ it }}"},
        "priorityClassName": "system-cluster-critical",
        "config": {} if layout is layouts.talos else {"conntrack": {"min": 1048576}},
    }
    (tmp_path / "values").write_text(json.dumps(values))
    before, after = (
        list(yaml.safe_load_all(helm(_simulated, "template", tmp_path / "chart", *more)))
        for more in ([], [f"--values={tmp_path}/values"])
    )
    daemonsets = [next(item for item in objects if item["kind"] == "DaemonSet") for objects in (before, after)]
    result = Installation(
        daemonsets[1], {item["metadata"]["name"]: item for item in after if item["kind"] == "ConfigMap"}
    )
    assert (result.container["image"], result.server()[1]) == ("mirror.test/kube-proxy:v1.34.4", values["apiServer"])
    assert (result.configuration.mode, result.line.values()["vmodule"]) == ("nftables", ["it's {{ odd }}=2"])
    assert result.configuration.value(BY_FLAG["conntrack-min"]) == (131072 if layout is layouts.talos else 1048576)
    assert result.configuration.value(BY_FLAG["conntrack-max-per-core"]) == 0
    assert [result.container["env"], result.container["resources"]] == [values["env"], values["resources"]]
    assert result.container["livenessProbe"] == values["livenessProbe"]
    assert all(result.template["spec"][key] == values[key] for key in ("tolerations", "priorityClassName"))
    annotations = [item["spec"]["template"]["metadata"]["annotations"] for item in daemonsets]
    assert len({each.pop("checksum/config") for each in annotations}) == 2
    assert annotations == [{}, {"prometheus.io/port": "10249", "odd": "{{ it }}"}]


def test_real_kubeadm_accepts_its_export(sim, sim_kproxy, tmp_path):
    settings = (
        "args: {mode: nftables, masquerade-all: true, v: 3}\nenv: {GOMAXPROCS: 2}\nimageRepository: mirror.test/k8s\n"
    )
    result = sim_kproxy("export kubeadm -f -", stdin=settings, env={"KUBECONFIG": "/nonexistent"})
    assert "not exported: GOMAXPROCS=2" in result.err
    # With no version, kubeadm would look the latest one up.
    own = result.out.replace("kind: ClusterConfiguration", "kind: ClusterConfiguration\nkubernetesVersion: v1.34.3")
    (tmp_path / "kubeadm.yaml").write_text(f"{yaml.safe_dump(sim.kubeadm_config()[0])}---\n{own}")
    config = f"--config {tmp_path}/kubeadm.yaml"
    assert sim.sh(f"kubeadm config validate {config} 2>&1").strip() == "ok"
    printed = sim.sh(f"kubeadm init phase addon kube-proxy --print-manifest {config} --kubeconfig $KUBECONFIG")
    objects = {item["kind"]: item for item in yaml.safe_load_all(printed)}
    config = yaml.safe_load(objects["ConfigMap"]["data"]["config.conf"])
    assert (config["mode"], config["nftables"]["masqueradeAll"], config["logging"]["verbosity"]) == (
        "nftables",
        True,
        3,
    )
    assert layouts.container(objects["DaemonSet"])["image"].startswith("mirror.test/k8s/kube-proxy:")
