"""One command after another, with hand edits in between. On simulated nodes, unless a test takes `cluster`."""

import pytest

from tests.harness import layouts, simulated
from tests.harness.plugin import RECORD, contents, edit_config, pod_ids, replaced, written
from tests.harness.sandbox import wait_for


def variables(cluster):
    return {entry["name"]: entry["value"] for entry in layouts.container(cluster.daemonset())["env"][1:]}


def test_a_rollback_says_which_earlier_edits_it_has_made_live(cluster, kproxy):
    edit_config(cluster, "burst: 0", "burst: 33")
    edit_config(cluster, ":6443", ":6444", key="kubeconfig.conf")
    assert "configured as https://10.231.0.1:6444, but runs as 10.231.0.1:6443" in kproxy("status", exits=1).out
    assert "the server https://10.231.0.1:6444 (instead of" in kproxy("restart --dry-run").err
    edit_config(cluster, ":6444", ":6443", key="kubeconfig.conf")

    result = kproxy("set-env A=1 --check false -o json", exits=4).json
    assert (result["outcome"], variables(cluster)) == ("overridden", {})
    assert "now live on node1: kube-api-burst=33 (instead of 10)" in result["error"]
    kproxy(result["hint"].partition("kubectl kproxy ")[2])
    kproxy("verify kube-api-burst=10")


def test_repeating_a_crashing_change_risks_no_working_node_and_leaves_undo_open(cluster, kproxy):
    cluster.kubectl("patch daemonset kube-proxy -p", '{"spec": {"updateStrategy": {"type": "OnDelete"}}}')
    kproxy("set-arg feature-gates=Nope=true --no-wait")
    cluster.kubectl(f"delete pod {cluster.pods()['node2']['metadata']['name']}")
    wait_for(lambda: "CrashLoopBackOff" in str(cluster.pods().get("node2")), "a crash loop")
    pods = pod_ids(cluster)
    assert "failed on node2 (canary)" in kproxy("set-arg feature-gates=Nope=true", exits=3).err
    assert replaced(cluster, pods) == {"node2"}

    kproxy("restart --canary-node node1", exits=4)
    assert kproxy.history()[-1] == ("restart", "rolling-back")
    assert set(kproxy("undo 1 -o json").states().values()) == {"verified"}
    assert "args" not in kproxy("export settings -o json").json


def test_resume_checks_the_file_again_and_trusts_no_pod_that_is_older(sim, sim_kproxy):
    sim_kproxy("set-arg v=2 --canary-only", exits=4)
    pods = pod_ids(sim)
    edit_config(sim, 'metricsBindAddress: ""', "metricsBindAddress: banana")
    for line in ("resume", "undo"):
        assert "would not start with what is already set" in sim_kproxy.refuses(line).err
    layouts.outlast_pods(sim)
    edit_config(sim, "metricsBindAddress: banana", "metricsBindAddress: 127.0.0.1:10249")
    sim_kproxy("resume")
    assert replaced(sim, pods) == {"sim1", "sim2", "sim3"}


def test_a_command_with_nothing_to_edit_does_not_roll_out_a_halted_change(sim, sim_kproxy):
    sim_kproxy("no-proxy add a.example")
    sim_kproxy("set-env BAD=1 --check false --no-rollback", exits=4)
    for line in (f"set-image {layouts.container(sim.daemonset())['image']}", "no-proxy add a.example"):
        assert "change 2 (set-env BAD=1) is unfinished" in sim_kproxy.refuses(line).err
    assert "are unused" in sim_kproxy("undo --check false").err


@pytest.mark.parametrize(
    ("then", "left", "first"), [("undo 2", {"A": "1"}, "done"), ("set-env B=1", {"B": "1"}, "undone")]
)
def test_a_paused_undo(sim, sim_kproxy, then, left, first):
    sim_kproxy("set-env A=1")
    assert "take it back with `kubectl kproxy undo 2`" in sim_kproxy("undo --canary-only", exits=4).err
    sim_kproxy(then)
    assert variables(sim) == sim_kproxy("export settings -o json").json["env"] == left
    assert sim_kproxy.history()[0] == ("set-env A=1", first)


def test_no_proxy_builds_on_a_paused_change(sim, sim_kproxy):
    sim_kproxy("no-proxy add a.example b.example")
    sim_kproxy("no-proxy remove a.example --canary-only", exits=4)
    sim_kproxy("no-proxy add c.example")
    assert variables(sim)["NO_PROXY"] == "b.example,c.example"


def test_what_is_in_place_already_is_recorded_once(sim, sim_kproxy):
    sim.kubectl("set env daemonset/kube-proxy A=1")
    simulated.settle(sim)
    before = contents(sim), pod_ids(sim)
    assert "will lose A" in sim_kproxy("set-env A=1").err
    assert (contents(sim), pod_ids(sim)) == before
    versions = written(sim)
    sim_kproxy("set-env A=1")
    assert written(sim) == versions
    sim.kubectl("set env daemonset/kube-proxy A-")
    sim_kproxy("diff", exits=1)


def test_removing_a_stray_key_twice_is_harmless(sim, sim_kproxy):
    edit_config(sim, "portRange:", "bogusKey: 1\nportRange:")
    sim_kproxy("set-arg bogusKey-")
    assert "nothing to do" in sim_kproxy("set-arg bogusKey-").out
    assert "has no option" in sim_kproxy.refuses("set-arg otherKey-").err


def test_the_record_can_be_read_after_the_daemonset_is_gone(sim, sim_kproxy):
    sim_kproxy("set-arg v=2")
    sim.kubectl("delete daemonset kube-proxy")
    assert sim_kproxy.history() == [("set-arg v=2", "done")]
    assert sim_kproxy("export settings -o json").json["args"] == {"v": "2"}
    sim.kubectl(f"delete configmap {RECORD}")
    assert "no daemonset runs kube-proxy" in sim_kproxy("history", exits=2).err
