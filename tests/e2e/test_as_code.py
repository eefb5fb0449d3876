"""The whole template, drift, and adopting a cluster."""

import json
import re

import pytest
import yaml

from kubectl_kproxy.plan import wanted
from kubectl_kproxy.plan.installation import Installation
from tests.harness import layouts, simulated, users
from tests.harness.plugin import RECORD, contents, edit_config, pod_ids, replaced, written
from tests.unit.objects import from_file

pytestmark = pytest.mark.unprobed
ZERO = {"conntrack-max-per-core": "0"}
QUICKLY = "--no-trial --probe none --max-unavailable 2"
PROBE = {"httpGet": {"path": "/livez", "port": 10256}}


def template(**spec):
    return json.dumps({"spec": {"template": {"spec": spec}}})


def own(**fields):
    return template(containers=[{"name": "kube-proxy", **fields}])


def edit_by_hand(cluster):
    cluster.kubectl("set env daemonset/kube-proxy GOGC=50")
    cluster.kubectl("set resources daemonset/kube-proxy --limits=memory=1024Mi")
    cluster.kubectl("patch daemonset kube-proxy -p", own(livenessProbe=PROBE, args=["--v=2"]))
    cluster.kubectl(
        "patch daemonset kube-proxy -p", '{"spec": {"template": {"metadata": {"annotations": {"a/b": "1"}}}}}'
    )


BY_HAND = {
    "format": 2,
    "args": ZERO | {"v": "2"},
    "env": {"GOGC": "50"},
    "container": {"resources": {"limits": {"memory": "1Gi"}}, "livenessProbe": PROBE},
    "pod": {"annotations": {"a/b": "1"}},
}


def test_real_kubeadms_objects_have_no_drift_and_each_edit_by_hand_is_seen(sim, sim_kproxy):
    fresh = sim_kproxy("export settings --live")
    assert yaml.safe_load(fresh.out) == {"format": 2, "args": ZERO}
    assert "the server, the repository and cluster-cidr" in fresh.err
    sim_kproxy("diff --prune")
    edit_by_hand(sim)
    assert yaml.safe_load(sim_kproxy("export settings --live").out) == BY_HAND
    sim_kproxy("diff -f -", stdin=fresh.out)
    extra = sim_kproxy("diff --prune -f - -o json", stdin=fresh.out, exits=1).json["extra"]
    assert {text.partition("=")[0] for text in extra} == {
        *("v", "GOGC", "resources.limits.memory", "livenessProbe", "annotations.a/b")
    }
    sim_kproxy("diff --prune -f -", stdin=sim_kproxy("export settings --live --cluster-specific").out)


def test_on_talos_the_servers_managed_fields_tell_an_edit_from_the_installers_own(_simulated, sim_kproxy):
    simulated.install(_simulated, layouts.talos(_simulated), [simulated.node("sim1", osImage="Talos (v1.11.0)")])
    sim_kproxy("diff --prune")
    edit_by_hand(_simulated)
    assert yaml.safe_load(sim_kproxy("export settings --live").out) == BY_HAND | {"args": {"v": "2"}}


def test_kubeadms_patch_gives_its_daemonset_the_settings(sim, sim_kproxy, tmp_path):
    """kubeadm 1.37 is not at hand, so the API server applies the patch, as the same library does in kubeadm."""
    text = """
        args: {v: 3, profiling: true}
        env: {FIRST: $(NODE_NAME), NEXT: {valueFrom: {secretKeyRef: {name: a, key: b}}}}
        container:
          resources: {limits: {memory: 256Mi}}
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          volumeMounts: [{mountPath: /lib/modules, $patch: delete}]
        pod:
          priorityClassName: null
          volumes: [{name: lib-modules, $patch: delete}, {name: xtables-lock, emptyDir: {}}]
    """
    assert "not exported: FIRST" in sim_kproxy("export kubeadm -f - --kubernetes-version 1.36.0", stdin=text).err
    result = sim_kproxy(f"export kubeadm -f - --kubernetes-version 1.37.0 --dir {tmp_path}", stdin=text)
    assert "not exported" not in result.text
    config = yaml.safe_load(result.out)
    assert (config["enableProfiling"], config["logging"]) == (True, {"verbosity": 3})
    sim.kubectl(f"patch daemonset kube-proxy --patch-file {tmp_path}/kubeproxydaemonset+strategic.yaml")
    live = Installation(sim.daemonset(), {"kube-proxy": sim.configmap()})
    assert [setting.name for setting in wanted.missing(live, from_file(text))] == ["v", "profiling"]
    assert [entry["name"] for entry in live.container["env"]] == ["NODE_NAME", "FIRST", "NEXT"]


@pytest.mark.more
def test_a_cluster_that_was_edited_by_hand_is_adopted_and_outlives_a_real_upgrade(cluster, kproxy, tmp_path):
    edit_by_hand(cluster)
    layouts.settle(cluster)
    edit_config(cluster, "enableProfiling: false", "enableProfiling: true")
    wiped = next(each for each in kproxy("status -o json", exits=1).json["findings"] if each["reason"] == "HandEdit")
    assert wiped["message"].endswith(": v, GOGC, resources.limits.memory, livenessProbe and annotations.a/b")
    file = tmp_path / "kube-proxy.yaml"
    file.write_text(kproxy("export settings --live").out)
    assert yaml.safe_load(file.read_text()) == BY_HAND | {"args": BY_HAND["args"] | {"profiling": "true"}}
    assert "profiling=true is configured, but no node runs that setting yet" in kproxy(f"diff --prune -f {file}").err
    assert "profiling=false" in kproxy(f"verify -f {file}", exits=1).out

    cluster.upgrade(cluster.minor)
    cluster.kubectl("set env daemonset/kube-proxy LATER=1")
    layouts.settle(cluster)
    lost = kproxy(f"diff --prune -f {file} -o json", exits=1).json
    assert (len(lost["missing"]), lost["extra"]) == (5, ["LATER=1"])
    kproxy(f"verify -f {file}", exits=1)
    assert set(kproxy(f"apply --prune -f {file} -o json").states().values()) == {"verified"}
    assert kproxy(f"diff --prune -f {file}").err == ""
    kproxy(f"verify -f {file}")
    assert yaml.safe_load(kproxy("export settings").out) == yaml.safe_load(file.read_text())
    for node in cluster.nodes.values():
        assert [node.kube_proxy_environment().get(name) for name in ("GOGC", "LATER")] == ["50", None]
    before = written(cluster)
    kproxy(f"apply --prune -f {file}")
    assert written(cluster) == before


@pytest.mark.more
def test_each_kind_of_edit_reaches_the_process_and_is_undone_to_the_exact_bytes(cluster, kproxy):
    operator = users.from_the_docs(cluster, "change")
    before = contents(cluster)
    assert "there is no Secret proxy" in kproxy.refuses("set-env PIN --from-secret proxy/pin").err
    cluster.kubectl("create secret generic proxy --from-literal=pin=sesame")
    operations = [
        {"op": "add", "path": "/spec/template/spec/tolerations/0", "value": {"key": "a", "operator": "Exists"}},
        {"op": "add", "path": "/spec/template/spec/containers/0/livenessProbe", "value": PROBE},
        {"op": "add", "path": "/spec/template/spec/volumes/-", "value": {"name": "scratch", "emptyDir": {}}},
        {"op": "remove", "path": "/spec/template/spec/containers/0/volumeMounts/1"},
        {"op": "add", "path": "/spec/template/metadata/annotations/a~1b", "value": "1"},
    ]
    try:
        assert "no permission to get the Secret" in kproxy("set-env PIN --from-secret proxy/pin", env=operator).err
        kproxy("set-resources --requests=cpu=0.1 --limits=memory=256Mi", *QUICKLY.split())
        kproxy("patch --type json --patch-file -", stdin=json.dumps(operations))
        assert cluster.nodes["node1"].kube_proxy_environment()["PIN"] == "sesame"
        for pod in cluster.pods().values():
            container = pod["spec"]["containers"][0]
            assert (container["resources"]["requests"]["cpu"], container["livenessProbe"]["httpGet"]["port"]) == (
                "100m",
                10256,
            )
        assert re.search(r"PIN +\(proxy/pin\) +secretKeyRef +\(proxy/pin\) +all 3", kproxy("get --env").out)
        kproxy("verify -f -", stdin=kproxy("export settings").out)
        assert "sesame" not in str((cluster.daemonset(), cluster.configmap(RECORD)))
        for number in (3, 2, 1):
            kproxy(f"undo {number} {QUICKLY}")
    finally:
        cluster.kubectl("delete secret proxy")
    assert json.dumps(contents(cluster)) == json.dumps(before)


def test_a_memory_limit_that_kills_the_canary_is_rolled_back(cluster, kproxy):
    before = contents(cluster)
    pods = pod_ids(cluster)
    result = kproxy("set-resources --limits=memory=6Mi -o json", exits=3)
    assert "LimitBelowUse" in [finding["reason"] for finding in result.json["findings"]]
    assert [node["reason"] for node in result.json["nodes"]] == ["OOMKilled"]
    assert (contents(cluster), len(replaced(cluster, pods))) == (before, 1)


def test_a_patch_is_judged_by_what_the_real_server_makes_of_it(sim, sim_kproxy):
    for patch, cause in {
        template(nodeSelector={"pool": "a"}): "would be removed from 3 nodes",
        template(priorityClasName="a"): "has no field spec.template.spec.priorityClasName",
        template(dnsPolicy="Mine"): "Unsupported value",
        '{"spec": {"minReadySeconds": 5}}': "outside the pod template",
        own(args=["--v=2"]): "image: Required value",
    }.items():
        assert cause in sim_kproxy.refuses("patch --type merge -p", patch).err
    assert (
        "has no /readyz"
        in sim_kproxy.refuses("patch -p", own(livenessProbe={"httpGet": {"path": "/readyz", "port": 10256}})).err
    )
    strategic = own(livenessProbe=PROBE, args=["--v=2"], env=[{"name": "A", "value": "1"}])
    sim_kproxy(f"patch {QUICKLY} -p", strategic)
    assert yaml.safe_load(sim_kproxy("export settings").out) == {
        "format": 2, "container": {"livenessProbe": PROBE}, "env": {"A": "1"}, "args": {"v": "2"}
    }  # fmt: skip
    assert [entry["name"] for entry in layouts.container(sim.daemonset())["env"]] == ["NODE_NAME", "A"]
    flag = [{"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": "--profiling"}]
    assert "would ignore the flag --profiling" in sim_kproxy.refuses("patch --type json -p", json.dumps(flag)).err
    wrong = "container: {livenessProbe: {httpGet: {port: 10256, path: /livez}, period: 5}}"
    assert "has no field" in sim_kproxy("apply -f -", stdin=wrong, exits=2).err


def test_a_patch_may_bring_kube_proxy_to_more_nodes_and_takes_it_away_only_by_force(_simulated, sim_kproxy):
    objects = layouts.kubeadm(_simulated)
    nodes = [simulated.node(f"sim{n}", {"pool": "aab"[n]}) for n in range(3)]
    objects[0]["spec"]["template"]["spec"]["nodeSelector"]["pool"] = "a"
    simulated.install(_simulated, objects, nodes)
    result = sim_kproxy("patch --type merge -o json --probe none -p", template(nodeSelector={"pool": None}))
    assert result.states() == dict.fromkeys(("sim0", "sim1", "sim2"), "verified")
    assert "would be removed from 1 node: sim2" in sim_kproxy.refuses("undo").err
    assert sim_kproxy("undo --force --probe none -o json").states() == dict.fromkeys(("sim0", "sim1"), "verified")
    assert set(_simulated.pods()) == {"sim0", "sim1"}
