"""Flags, strategies, refusals and the record, on a real API server with simulated nodes."""

import json
import os
import pty
import re
import time
from contextlib import suppress

import pytest
import yaml

from tests.harness import layouts, simulated, users
from tests.harness.cluster import DAEMONSETS
from tests.harness.plugin import RECORD, Plugin, pod_ids, written
from tests.harness.sandbox import wait_for


@pytest.fixture
def kproxy(sim_kproxy):
    return sim_kproxy


def test_a_dry_run_in_each_spelling_shows_the_diff_and_writes_nothing(sim, kproxy):
    before = written(sim)
    for flag in ("--dry-run", "--dry-run=client", "--dry-run=server"):
        assert "-  maxPerCore: 0\n+  maxPerCore: 65536\n" in kproxy(f"set-arg conntrack-max-per-core=65536 {flag}").out
    assert yaml.safe_load(kproxy("-o=yaml --dry-run set-env A=1").out)["outcome"] == "dry-run"
    assert written(sim) == before


@pytest.mark.parametrize(
    "own",
    [
        pytest.param({"updateStrategy": {"type": "OnDelete"}}, marks=pytest.mark.more),
        {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}},
        pytest.param({"minReadySeconds": 2}, marks=pytest.mark.more),
    ],
    ids=["OnDelete", "maxSurge", "minReadySeconds"],
)
def test_a_daemonset_keeps_its_strategy(bare, binary, own):
    objects = layouts.kubeadm(bare)
    kproxy = Plugin(bare, binary.parent, probes=False)
    objects[0]["spec"] |= own
    layouts.install(bare, objects)
    kproxy("set-arg profiling")
    pods = pod_ids(bare)
    layouts.settle(bare)
    assert bare.daemonset()["spec"].items() >= own.items()
    assert pod_ids(bare) == pods


def test_no_wait_leaves_it_to_the_controller(sim, kproxy, sim_gateway):
    assert "written, but not verified" in kproxy("set-arg profiling --no-wait", env=sim_gateway.env).out
    assert not any(write.method == "DELETE" or b"OnDelete" in write.body for write in sim_gateway.writes())
    kproxy("verify profiling --timeout 60s")


@pytest.mark.parametrize(("text", "message"), [("{oops", "is damaged"), ('{"format": 99}', "upgrade the plugin")])
def test_a_record_that_cannot_be_read_is_never_overwritten(sim, kproxy, text, message):
    layouts.create(sim, [layouts.configmap(RECORD, {"record.json": text})])
    for line in ("set-arg profiling --force", "undo", "history"):
        assert message in kproxy.refuses(line).err
    assert message in kproxy("status", exits=1).out


@pytest.mark.parametrize(("resource", "verb"), [("daemonsets", "patch"), ("configmaps", "patch"), ("pods", "delete")])
def test_a_missing_right_is_refused_before_any_write(sim, kproxy, resource, verb):
    env = users.from_the_docs(sim, "change", without=[(verb, resource)])
    error = kproxy.refuses("set-arg profiling", env=env).err
    assert re.search(f"error: .*{verb} .*{resource}.*\nhint: ", error)


def test_what_admission_would_deny_is_refused_before_any_write(sim, kproxy):
    base = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    api = {"metadata": {"name": "frozen"}}
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["daemonsets"]}
    denial = {"expression": "false", "message": "change freeze"}
    sim.api(
        "POST", f"{base}ies", api | {"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [denial]}}
    )
    sim.api("POST", f"{base}ybindings", api | {"spec": {"policyName": "frozen", "validationActions": ["Deny"]}})

    def is_frozen():
        with suppress(ConnectionError):
            return not sim.api("PATCH", f"{DAEMONSETS}/kube-proxy?dryRun=All", {})
        return True

    try:
        wait_for(is_frozen, "the policy")
        assert "change freeze" in kproxy.refuses("set-arg profiling").err
    finally:
        sim.api("DELETE", f"{base}ybindings/frozen")
        sim.api("DELETE", f"{base}ies/frozen")
        wait_for(lambda: not is_frozen(), "the policy to go")


def test_bad_input_is_one_error_and_a_report_for_scripts(sim, kproxy):
    result = kproxy.refuses("set-arg profiling metrics-bind-address=0.0.0.0:10250 -o json")
    assert result.err.count("error: ") == 1
    assert (result.json["exitCode"], "kubelet's port" in result.json["error"]) == (2, True)
    assert "the DaemonSet runs on sim1, sim2 and sim3" in kproxy.refuses("restart --canary-node sim9").err
    assert (
        "cannot reach https://127.0.0.1:9: Connection refused" in kproxy.refuses("restart -s https://127.0.0.1:9").err
    )


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_bar_and_colour_unless_told_otherwise(sim, kproxy, no_color):
    ours, theirs = pty.openpty()
    process = kproxy.start(
        "set-arg profiling", env={"NO_COLOR": no_color, "TERM": "xterm"}, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    screen = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            screen += chunk
    process.communicate()
    assert process.returncode == 0
    assert re.search(rb"\r\[#+-+\] 2 of 3 nodes, about \d+s left", screen)
    assert (b"\x1b[" in screen) == (not no_color)


def test_a_closed_pipe_does_not_stop_a_rollout(sim, kproxy):
    reading, writing = os.pipe()
    os.close(reading)
    process = kproxy.start("set-arg profiling", stdout=writing, stderr=writing)
    os.close(writing)
    process.communicate()
    assert process.returncode == 0
    assert kproxy.history() == [("set-arg profiling=true", "done")]


def test_a_check_gets_the_users_environment_and_can_run_the_plugin(sim, kproxy):
    check = (
        'echo "[$LD_LIBRARY_PATH]"; for n in $KPROXY_NODES; do kubectl kproxy verify profiling --node $n || exit; done'
    )
    assert "check: [/mine]" in kproxy("set-arg profiling --check", check, env={"LD_LIBRARY_PATH": "/mine"}).err


def test_credentials_stay_out_of_every_output_and_apply_names_them(sim, kproxy):
    secret = "set-env HTTPS_PROXY=http://u:hunter2@proxy.invalid:3128 NO_PROXY=10.231.0.1"
    lines = [
        f"{secret} -o yaml --debug",
        "history -o json",
        "status",
        "get --all",
        "diff",
        "export settings",
        "export manifests",
        "export rke2",
    ]
    assert not any("hunter2" in kproxy(line).text for line in lines)
    assert "hunter2" not in json.dumps(sim.configmap(RECORD))
    assert all("hunter2" in kproxy(f"export {form} --show-secrets").out for form in ("settings", "manifests"))
    sim.kubectl("set env daemonset/kube-proxy HTTPS_PROXY- NO_PROXY-")
    simulated.settle(sim)
    kproxy("diff", exits=1)
    assert "HTTPS_PROXY contains a credential" in kproxy("apply", exits=5).err
    assert [entry["name"] for entry in layouts.container(sim.daemonset())["env"]] == ["NODE_NAME", "NO_PROXY"]


def test_a_settings_file_moves_between_layouts(sim, kproxy):
    kproxy("set-arg profiling v=2 nftables.syncPeriod=1m mode=nftables")
    exported = kproxy("export settings").out
    simulated.install(sim, layouts.talos(sim), [simulated.node("sim1")])
    assert "+  - --profiling=true" in kproxy("diff -f -", stdin=exported, exits=1).out
    kproxy("apply -f -", stdin=exported)
    kproxy("verify profiling v=2 nftables.syncPeriod=1m mode=nftables")
    kproxy("diff -f -", stdin=exported)
    assert "nothing to do" in kproxy("apply -f -", stdin=exported).out


def test_no_proxy_as_a_list(sim, kproxy):
    assert "write 10.0.0.0/16" in kproxy.refuses("no-proxy add 10.0.*").err
    kproxy("no-proxy add b.example,10.0.0.0/16 .a.example")
    sim.kubectl("set env daemonset/kube-proxy NO_PROXY- no_proxy-")
    simulated.settle(sim)
    assert "restoring the entries that were lost" in kproxy("no-proxy remove B.example").err
    assert kproxy("no-proxy list").out == "10.0.0.0/16\n.a.example\n"
    assert kproxy("no-proxy list --one-line").out == "10.0.0.0/16,.a.example\n"
    assert [entry.get("value") for entry in layouts.container(sim.daemonset())["env"][1:]] == [
        "10.0.0.0/16,.a.example"
    ] * 2


def test_undoing_the_alpha_nftables_mode_keeps_the_gate_that_cleans_up_after_it(_simulated, kproxy):
    objects = layouts.kubeadm(_simulated)
    layouts.container(objects[0])["image"] = "example.test/kube-proxy:v1.29.4"
    simulated.install(_simulated, objects, [simulated.node("sim1")])
    kproxy("set-mode nftables")
    assert "stays enabled" in kproxy("undo").err
    kproxy("verify proxy-mode=iptables feature-gates=NFTablesProxyMode=true")


def test_reads_that_hang_end_as_unproven(sim, kproxy, sim_gateway):
    sim_gateway.before = lambda request: "portforward" in request.path and time.sleep(10)
    assert kproxy("restart --node sim1 -o json --probe none", exits=5, env=sim_gateway.env).states() == {
        "sim1": "unproven"
    }


def test_a_node_that_the_daemonset_stops_wanting_is_left_out(sim, kproxy, sim_gateway):
    relabel = {"metadata": {"labels": {"kubernetes.io/os": "other"}}}
    sim_gateway.before = lambda r: r.method == "DELETE" and sim.api("PATCH", "/api/v1/nodes/sim3", relabel) and None
    assert kproxy("restart -o json --probe none", env=sim_gateway.env).states() == {
        "sim1": "verified",
        "sim2": "verified",
    }


def test_status_names_a_missing_configmap_and_pods_of_an_older_template(sim, kproxy):
    sim.kubectl("patch daemonset kube-proxy -p", '{"spec": {"updateStrategy": {"type": "OnDelete"}}}')
    kproxy("set-arg master=https://a.example --no-wait")
    result = kproxy(f"status --kubeconfig {sim.kubeconfig}", exits=1)
    assert "differ in --master on sim1, sim2 and sim3" in result.out
    assert f"kubectl kproxy --kubeconfig={sim.kubeconfig} restart" in result.out
    sim.kubectl("delete configmap kube-proxy")
    assert "no new pod can start" in kproxy("status", exits=1).out


def test_verify_does_not_pass_a_named_node_that_has_no_kube_proxy(sim, kproxy):
    sim.kubectl("patch daemonset kube-proxy -p", '{"spec": {"template": {"spec": {"nodeSelector": {"pool": "a"}}}}}')
    sim.kubectl("label node sim1 pool=a")
    kproxy("verify proxy-mode=iptables -l pool=a --timeout 60s")
    wait_for(lambda: list(sim.pods()) == ["sim1"], "the other pods to go")
    simulated.settle(sim)
    assert "not counted: sim2 and sim3" in kproxy("verify proxy-mode=iptables").text
    assert "1 of 2 Ready nodes" in kproxy("verify proxy-mode=iptables --node sim1 --node sim2", exits=5).out
