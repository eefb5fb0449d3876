"""What `status` and the exports make of a cluster in trouble. On simulated nodes, where the objects alone show it."""

import re

import pytest

from tests.harness import layouts, simulated, traffic
from tests.harness.cluster import CORE, DAEMONSETS
from tests.harness.plugin import Plugin, edit_config, finish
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
    (fatal, fix), (drift, later) = problems(kproxy, "--context kubernetes-super-admin@kubernetes").items()
    assert "kubeconfig.conf is not valid YAML" in fatal
    assert "`kubectl --context=kubernetes-super-admin@kubernetes -n kube-system edit configmap" in fix
    assert "configured as 33" in drift
    assert later.startswith("do not restart") and "kubectl" not in later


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


def by_reason(result):
    """Without the note that a node's rules are not checked: a simulated node has no container to enter."""
    findings = [each for each in result.json["findings"] if each["reason"] != "RulesNotChecked"]
    return {each["reason"]: f"{each['level']}: {each['message']}\n{each['hint']}" for each in findings}


def follow(kproxy, finding):
    """Run the command with which a hint ends."""
    finish(kproxy.cluster.popen("sh", "-c", re.search(r"kubectl .*\Z", finding)[0], env=kproxy.environment), 0)


def test_a_clean_status_says_what_it_did_not_test(sim, kproxy):
    lines = kproxy("status").out.splitlines()
    assert (lines[0], lines[-1]) == (
        "no problem found: 3 of 3 nodes ok",
        "Service traffic was not tested. To test it, add --probe.",
    )
    assert re.search(r"sim2 +ok .* 0s +answers +kube-proxy-", kproxy("status -o wide").out)
    assert re.search(r"(?s)Pod: +kube-proxy-.*Values:.* cluster-cidr=10.244.0.0/16\n", kproxy("status --node sim2").out)


def test_a_bad_value_that_another_left_is_not_loaded(sim, kproxy):
    edit_config(sim, "nodePortAddresses: null", "nodePortAddresses: [198.51.100.0/24]")
    found = by_reason(kproxy("status -o json", exits=1))
    assert "problem: nodeport-addresses=198.51.100.0/24 matches no listed address of any node" in found["MissesNodes"]
    assert "restart" not in "".join(found.values()).replace("do not restart", "")
    assert "matches no listed address" in kproxy.refuses("restart").err
    kproxy("restart --force")
    found = by_reason(kproxy("status -o json", exits=1))
    assert list(found) == ["MissesNodes"]
    assert "NodePorts may stop working" in found["MissesNodes"]
    follow(kproxy, found["MissesNodes"])
    kproxy("status")


def test_settings_that_start_well_and_are_wrong(_simulated, kproxy):
    objects = layouts.kubeadm(_simulated)
    layouts.container(objects[0])["env"] = []
    objects[1]["data"]["config.conf"] = objects[1]["data"]["config.conf"].replace("10.244.0.0/16", "10.96.0.0/12")
    router = layouts.kubeadm(_simulated)[0]
    router["metadata"]["name"] = "kube-router"
    router["spec"]["selector"]["matchLabels"] = router["spec"]["template"]["metadata"]["labels"] = {"app": "router"}
    router["spec"]["template"]["spec"]["containers"] = [{"name": "router", "image": "images.test/kube-router:v2.5.0"}]
    simulated.install(_simulated, [*objects, router], [simulated.node("sim1")])
    found = by_reason(kproxy("status -o json", exits=1))
    assert "problem: cluster-cidr=10.96.0.0/12 is the Service CIDR" in found["WrongClusterCIDR"]
    assert re.match(
        r"(?s)problem: --hostname-override=.*no variable NODE_NAME.*spec.nodeName", found["VariableUndefined"]
    )
    assert "two proxies run: kube-router" in found["TwoProxies"]


def test_the_permissions_of_kube_proxy_are_gone(sim, kproxy):
    path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
    binding = sim.api("GET", f"{path}/kubeadm:node-proxier")
    sim.api("DELETE", f"{path}/kubeadm:node-proxier")
    try:
        edit_config(sim, "burst: 0", "burst: 33")
        found = wait_for(
            lambda: "RightsMissing" in (seen := by_reason(kproxy("status -o json", exits=1))) and seen, "the loss"
        )
        assert "may not list or watch services, endpointslices and nodes" in found["RightsMissing"]
        assert "do not restart kube-proxy yet" in found["NotLoaded"]
        assert "kubectl kproxy" not in "".join(found.values())
        assert "may not list or watch" in kproxy.refuses("restart").err
        follow(kproxy, found["RightsMissing"])
        wait_for(lambda: list(by_reason(kproxy("status -o json", exits=1))) == ["NotLoaded"], "the permissions")
    finally:
        sim.api("DELETE", f"{path}/kube-proxy-node-proxier")
        sim.api("POST", path, binding | {"metadata": {"name": "kubeadm:node-proxier"}})


def test_what_the_services_say_against_a_value(sim, kproxy):
    assert "is the Service CIDR" in kproxy.refuses("set-arg cluster-cidr=10.96.0.0/12").err
    line = "set-arg healthz-bind-address=127.0.0.1:10256 --dry-run"
    sim.api(
        "POST",
        f"{CORE}/services",
        {"metadata": {"name": "web"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}},
    )
    try:
        assert "port 10256 of each node, and those health checks will fail: kube-system/web" in kproxy(line).err
    finally:
        sim.api("DELETE", f"{CORE}/services/web")
    assert "health checks" not in kproxy(line).err


def test_a_paused_change_gets_resume_or_undo_only(sim, kproxy):
    kproxy("set-arg kube-api-burst=33 --canary-only --no-trial", exits=4)
    found = by_reason(kproxy("status -o json", exits=1))
    assert {"Unfinished", "NotLoaded"} <= found.keys()
    assert set(re.findall(r"kubectl kproxy ([\w-]+)", "".join(found.values()))) == {"resume", "undo"}


def test_real_processes_that_fail_in_three_ways(bare, binary):
    kproxy = Plugin(bare, binary.parent)
    one, two, three = bare.nodes.values()
    objects = layouts.kubeadm(bare)
    layouts.container(objects[0])["command"].remove(layouts.HOSTNAME)
    layouts.install(bare, objects)
    kproxy("verify feature-gates=ContextualLogging=true")
    kproxy("verify feature-gates=ContextualLogging=false", exits=1)

    def restart(node):
        bare.kubectl(f"delete pod {bare.pods()[node.name]['metadata']['name']}")

    def status():
        result = kproxy("status -o json", exits=(0, 1))
        return len({"WrongHostname", "SyncFails", "PortTaken"} & by_reason(result).keys()) == 3 and result

    two.sh(f"rm /proc/{two.kube_proxy_pid()}/root/usr/sbin/iptables-restore")
    bare.api("POST", f"{CORE}/services", {"metadata": {"name": "new"}, "spec": {"ports": [{"port": 80}]}})
    one.sh("hostname other.example")
    try:
        restart(one)
        three.sh(f"kill -STOP {three.kube_proxy_pid()}")
        assert by_reason(kproxy("status --node node3 -o json", exits=1))["Frozen"].endswith("restart --node node3")
        bare.api("PATCH", f"{DAEMONSETS}/kube-proxy", {"spec": {"updateStrategy": {"type": "OnDelete"}}})
        edit_config(bare, 'healthzBindAddress: ""', "healthzBindAddress: 0.0.0.0:19256")
        with traffic.listening(three, ("0.0.0.0", 19256)):
            three.sh(f"kill -CONT {three.kube_proxy_pid()}")
            restart(three)
            result = wait_for(status, "the three faults")
    finally:
        one.sh("hostname node1")
        bare.api("DELETE", f"{CORE}/services/new")
    found = by_reason(result)
    assert re.match(r'(?s).* on node1: .*the Node is "node1".*--hostname-override', found["WrongHostname"])
    assert "failing on node2: the rules cannot be applied: executable file not found" in found["SyncFails"]
    assert "on node3: the health port is not served" in found["PortTaken"]
    assert "watching" not in result.err
    assert (
        "Failed to execute iptables-restore"
        in kproxy("status --node node2 -o json", exits=1).json["nodes"][0]["errors"][-1]
    )


def test_a_container_that_is_killed_for_its_memory(cluster, binary):
    kproxy = Plugin(cluster, binary.parent)
    cluster.kubectl("set resources daemonset kube-proxy --limits=memory=8Mi")
    found = wait_for(lambda: by_reason(kproxy("status -o json", exits=(0, 1))).get("OOMKilled"), "an OOM kill")
    assert "the memory limit is 8Mi" in found
    assert "set-arg" not in found
    follow(kproxy, found)
    kproxy("status")


def test_two_kube_proxies_on_one_node(sim, kproxy):
    second = layouts.kubeadm(sim)[0]
    second["metadata"]["name"] = "second"
    second["spec"]["selector"]["matchLabels"] = second["spec"]["template"]["metadata"]["labels"] = {"k8s-app": "second"}
    layouts.create(sim, [second])
    simulated.settle(sim)
    assert "from the daemonsets kube-proxy and second" in "".join(problems(kproxy))
    kproxy("verify proxy-mode=iptables", exits=5)


def test_a_wrong_namespace_gives_no_all_clear(sim, kproxy):
    assert "kube-proxy is in the namespace kube-system" in kproxy("status -n default", exits=2).err


def test_a_daemonset_whose_pods_cannot_be_created(sim, kproxy):
    spec = {"serviceAccountName": "none", "serviceAccount": "none"}
    sim.api("PATCH", f"{DAEMONSETS}/kube-proxy", {"spec": {"template": {"spec": spec}}})
    wait_for(lambda: len(sim.pods()) < 3, "the controller to take the new template")
    sim.kubectl("delete pods --all")
    result = kproxy("status", exits=1)
    assert "kubectl -n kube-system describe daemonset" in result.out
    assert "is scheduled on no node" not in result.out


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
