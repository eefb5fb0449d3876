"""Edits of the whole template, and pruning, through the real commands on the cluster in memory."""

import json
import shlex

import pytest

from tests.simulator.faults import SyncsFail
from tests.simulator.world import World

TOLERATES = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}


def patch(**spec):
    return f"patch --type merge -p {shlex.quote(json.dumps({'spec': {'template': {'spec': spec}}}))}"


PRIORITY = "{spec: {template: {spec: {priorityClassName: %s}}}}"


def by_hand(world, **template):
    world.server.patch("daemonsets", "kube-proxy", {"spec": {"template": template}}, "colleague")
    world.wait(120)


def reasons(run):
    return [finding["reason"] for finding in run.json["findings"]]


@pytest.fixture
def world():
    with World() as simulated:
        simulated.server.create("configmaps", {"metadata": {"name": "kubeadm-config"}, "data": {}}, "kubeadm")
        yield simulated


def test_a_patch_that_deselects_a_node_writes_nothing(world):
    world.server.patch("nodes", "node1", {"metadata": {"labels": {"pool": "a"}}}, "colleague")
    run = world.run(patch(nodeSelector={"pool": "a"}))
    assert (run.exit, run.writes, reasons(run)) == (2, [], ["RemovedFromNode"])
    assert "node2 and node3" in run.report.error


@pytest.mark.parametrize("more", ["", " --no-trial"])
def test_a_paused_patch_is_finished_by_repeating_it_and_then_writes_nothing(world, more):
    before = world.daemonset["spec"]["template"]["spec"]
    assert world.run(f"{patch(**TOLERATES)} --canary-only{more}").exit == 4
    assert [world.run(patch(**TOLERATES)).exit, len(world.changes)] == [0, 1]
    again = world.run(patch(**TOLERATES))
    assert (again.exit, again.writes) == (0, [])
    assert world.run("undo").exit == 0
    assert world.daemonset["spec"]["template"]["spec"] == before


def test_a_part_that_is_written_and_that_no_pod_has_is_rolled_out(tmp_path):
    (tmp_path / "f").write_text("pod: {annotations: {a: b}}")
    with World(updateStrategy={"type": "OnDelete"}) as world:
        by_hand(world, metadata={"annotations": {"a": "b"}})
        difference = world.run(f"diff -f {tmp_path}/f")
        assert (difference.exit, reasons(difference)) == (0, ["NotLoaded"])
        assert world.run(f"verify -f {tmp_path}/f").reasons() == dict.fromkeys(world.nodes, "WrongSpec")
        assert set(world.run(f"apply -f {tmp_path}/f").touched) == set(world.nodes)
        assert world.run(f"verify -f {tmp_path}/f").exit == 0


def test_pruning_forgets_what_the_file_lacks_and_undo_wants_it_again(world, tmp_path):
    (tmp_path / "f").write_text("env: {A: 1}")
    assert world.run("set-arg v=2 profiling").exit == 0
    assert world.run(f"apply --prune -f {tmp_path}/f").exit == 0
    assert world.run("diff").json["settings"] == ["A=1"]
    assert world.run("undo").exit == 0
    difference = world.run("diff --prune")
    assert (difference.json["settings"], difference.json["missing"]) == (["v=2", "profiling=true"], [])
    # Unlike kubeadm's, the simulated DaemonSet starts out with none.
    assert difference.json["extra"] == ["tolerations=[]"]


def test_set_resources_is_recorded_as_it_is_typed_and_can_be_tried_on_one_node(world):
    before = world.contents
    assert world.run("set-resources --limits=memory=1Gi --node node2 --for 10m").exit == 0
    assert (world.contents, world.changes[0]["command"]) == (before, "set-resources --limits=memory=1Gi --for 10m")


def test_variables_are_listed_without_their_credentials(world):
    assert world.run("set-env API_TOKEN=sesame UPSTREAM=http://u:sesame@a").exit == 0
    run = world.run("get --env API_TOKEN UPSTREAM OTHER")
    rows = [(row["configured"], row["running"]) for row in run.json["values"]]
    assert rows == [(text, text) for text in ("REDACTED", "REDACTED", "(unset)")]
    assert "sesame" not in run.text


def test_a_file_may_lower_a_limit_below_a_request_that_is_pruned(world, tmp_path):
    (tmp_path / "f").write_text("container: {resources: {limits: {memory: 64Mi}}}")
    assert world.run("set-resources --requests=memory=128Mi").exit == 0
    assert "above its limit" in world.run(f"apply -f {tmp_path}/f").report.error
    assert world.run(f"apply --prune -f {tmp_path}/f").exit == 0
    assert world.daemonset["spec"]["template"]["spec"]["containers"][0]["resources"] == {"limits": {"memory": "64Mi"}}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--type merge", "needs either -p or --patch-file"),
        ("--type merge -p '{'", "the patch line 1"),
        ("--type merge -p '[]'", "must be a mapping"),
        ("--type json -p '[{op: add}]'", "each with op and path"),
        ("--type json --patch-file /nonexistent", "cannot read /nonexistent"),
    ],
)
def test_a_malformed_patch(world, words, cause):
    run = world.run(f"patch {words}")
    assert (run.exit, run.writes) == (2, [])
    assert cause in run.report.error


def test_status_warns_of_an_edit_by_hand_until_it_is_adopted_and_fails_once_it_is_lost(world, tmp_path):
    def found():
        run = world.run("status")
        return run.exit, {each["reason"]: each["message"] for each in run.json["findings"]}

    by_hand(world, metadata={"annotations": {"a": "b"}}, spec={"tolerations": [{"operator": "Exists"}]})
    code, findings = found()
    assert (code, findings["HandEdit"].endswith("not made with this plugin: annotations.a")) == (0, True)
    (tmp_path / "f").write_text(world.run("export settings --live").report.text)
    assert world.run(f"apply -f {tmp_path}/f").touched == {}
    assert found() == (0, {"Overwritten": "the next `kubeadm upgrade` will revert annotations.a"})
    assert ["will revert" in world.run(line).text for line in ("status", "status -o wide")] == [False, True]
    by_hand(world, metadata={"annotations": None})
    code, findings = found()
    assert (code, list(findings)) == (1, ["SettingsLost"])


def test_status_leaves_out_the_upgrade_warning_during_an_outage(world):
    by_hand(world, metadata={"annotations": {"a": "b"}})
    assert "kubeadm upgrade` will revert" in world.run("status").text
    run = world.run("status", SyncsFail("node2"))
    assert (run.exit, "will revert" in run.text, "HandEdit" in reasons(run)) == (1, False, True)


def test_a_value_that_kubeadm_writes_itself_gets_no_upgrade_note(world):
    assert "will revert priorityClassName" in world.run(f"patch -p '{PRIORITY % 'other'}' --force").text
    assert "will revert" not in world.run(f"patch -p '{PRIORITY % 'system-node-critical'}'").text
