"""What `status` and the exports make of objects that were edited by hand. On simulated nodes."""

import pytest

from tests.harness import layouts, simulated
from tests.harness.cluster import DAEMONSETS
from tests.harness.plugin import edit_config
from tests.harness.sandbox import wait_for


@pytest.fixture
def kproxy(sim_kproxy):
    return sim_kproxy


def problems(kproxy, line=""):
    findings = kproxy(f"status -o json {line}", exits=1).json["findings"]
    return {each["message"]: each["hint"] for each in findings if each["level"] == "problem"}


def test_what_the_next_pod_would_crash_on_gets_no_hint_to_restart(sim, kproxy):
    edit_config(sim, "clusters:", "clusters: [", key="kubeconfig.conf")
    edit_config(sim, "burst: 0", "burst: 33")
    (fatal, mend), (drift, later) = problems(kproxy, "--context kubernetes-super-admin@kubernetes").items()
    assert "kubeconfig.conf is not valid YAML" in fatal
    assert "`kubectl --context=kubernetes-super-admin@kubernetes -n kube-system edit configmap" in mend
    assert "configured as 33" in drift
    assert "restart" not in later


def test_the_hints_for_dead_flags_and_duplicate_keys_work_and_lose_nothing(_simulated, kproxy):
    objects = layouts.kubeadm(_simulated)
    layouts.container(objects[0])["command"] += [
        "--nodeport-addresses=10.231.0.0/24",
        "--nodeport-addresses=192.0.2.0/24",
        "--kubeconfig=/etc/old",
    ]
    overridden = "enableProfiling: true\nconfigSyncPeriod: banana\nnodePortAddresses: [1]\n"
    objects[1]["data"]["config.conf"] = overridden + objects[1]["data"]["config.conf"]
    simulated.install(_simulated, objects, [simulated.node("sim1")])
    for hint in problems(kproxy).values():
        kproxy(hint.removeprefix("kubectl kproxy "))
    kproxy("status")
    kproxy(
        "verify profiling nodeport-addresses=10.231.0.0/24,192.0.2.0/24 kubeconfig=/var/lib/kube-proxy/kubeconfig.conf"
    )


def test_two_kube_proxies_on_one_node(sim, kproxy):
    second = layouts.kubeadm(sim)[0]
    second["metadata"]["name"] = "second"
    second["spec"]["selector"]["matchLabels"] = second["spec"]["template"]["metadata"]["labels"] = {"k8s-app": "second"}
    layouts.create(sim, [second])
    simulated.settle(sim)
    assert "from the daemonsets kube-proxy and second" in "".join(problems(kproxy))
    kproxy("verify proxy-mode=iptables", exits=5)


def test_a_wrong_namespace_gives_no_all_clear(sim, kproxy):
    assert "it is in kube-system" in kproxy("status -n default", exits=2).err


def test_a_daemonset_whose_pods_cannot_be_created(sim, kproxy):
    spec = {"serviceAccountName": "none", "serviceAccount": "none"}
    sim.api("PATCH", f"{DAEMONSETS}/kube-proxy", {"spec": {"template": {"spec": spec}}})
    wait_for(lambda: len(sim.pods()) < 3, "the controller to take the new template")
    sim.kubectl("delete pods --all")
    result = kproxy("status", exits=1)
    assert "kubectl -n kube-system describe daemonset" in result.out
    assert "wants 0 pods" not in result.out


def test_k3s_with_cilium_is_read_where_kube_proxy_still_runs(_simulated, kproxy):
    cilium = layouts.configmap("cilium-config", {"kube-proxy-replacement": "true"})
    simulated.install(_simulated, [cilium], [simulated.node("sim1", kubeletVersion="v1.34.3+k3s1")])
    assert "inside the k3s process" not in kproxy("status").out
    simulated.tell(_simulated, "embedded", "--proxy-mode=ipvs")
    kproxy("verify proxy-mode=ipvs ipvs-scheduler=rr")


def test_an_export_leaves_out_what_others_depend_on(sim, kproxy, tmp_path):
    accounts = "--serviceaccount=kube-system:kube-proxy --serviceaccount=kube-system:coredns"
    volumes = [
        {"name": "ca", "configMap": {"name": "kube-root-ca.crt"}},
        {"name": "key", "secret": {"secretName": "key"}},
    ]
    mounts = [{"name": each["name"], "mountPath": f"/{each['name']}"} for each in volumes]
    spec = "/spec/template/spec"
    patch = [{"op": "add", "path": f"{spec}/volumes/-", "value": each} for each in volumes]
    patch += [{"op": "add", "path": f"{spec}/containers/0/volumeMounts/-", "value": each} for each in mounts]
    sim.api("PATCH", f"{DAEMONSETS}/kube-proxy", patch)
    if not sim.configmap("kube-root-ca.crt"):
        layouts.create(sim, [layouts.configmap("kube-root-ca.crt", {"ca.crt": "text"})])
    sim.kubectl(f"create clusterrolebinding shared --clusterrole=view {accounts}")
    sim.kubectl(f"create clusterrolebinding own --clusterrole=edit {accounts.split()[0]}")
    sim.kubectl("create role common --verb=get --resource=pods")
    for name, account in zip(("own", "theirs"), accounts.split(), strict=True):
        sim.kubectl(f"create rolebinding {name} --role=common {account}")
    try:
        result = kproxy("export manifests -o json")
    finally:
        sim.kubectl("delete clusterrolebinding shared own")
        sim.kubectl("delete role/common rolebinding/own rolebinding/theirs")
    assert {item["metadata"]["name"] for item in result.json["items"]} == {"kube-proxy", "kubeadm:node-proxier", "own"}
    assert "Secret key, Role common and ClusterRoleBinding shared" in result.err
    steps = kproxy(f"export helm --dir {tmp_path}/chart --context kubernetes-super-admin@kubernetes").out
    assert "--take-ownership --kube-context=kubernetes-super-admin@kubernetes" in steps
