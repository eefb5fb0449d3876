"""Flags, and one command after another with hand edits in between. In the simulator."""

import pytest

from tests.simulator import faults as f
from tests.simulator.invariants import RECORD
from tests.simulator.world import ADMIN, RELEASED, World

NODES = {"node1", "node2", "node3"}
GOOD = "set-arg profiling"
both_ways = pytest.mark.parametrize("flag", ["", "--no-trial"])


def edit_config(world, old, new, key="config.conf"):
    """As a colleague would, a moment later."""
    world.wait(2)
    assert old in world.files[key]
    world.server.patch("configmaps", "kube-proxy", {"data": {key: world.files[key].replace(old, new, 1)}}, "colleague")


def set_variable(world, name, value):
    spec = world.daemonset["spec"]["template"]["spec"]
    container = spec["containers"][0]
    env = [entry for entry in container["env"] if entry["name"] != name]
    if value:
        env.append({"name": name, "value": value})
    patch = {"spec": {"template": {"spec": {"containers": [container | {"env": env}]}}}}
    world.server.patch("daemonsets", "kube-proxy", patch, "colleague")
    world.watchdog.on_other_writer("strategy", "")
    world.wait(30)


def variables(world):
    return dict(world.configured.env)


def history(world):
    return [(each["command"], each["outcome"]) for each in world.changes]


def refusal(world, line):
    run = world.run(line)
    assert run.exit == 2
    return f"{run.report.error} {run.report.hint}"


def test_with_a_check_waves_double_up_to_the_budget():
    with World(24) as world:
        run = world.run(f"{GOOD} --max-unavailable 25% --check true --no-trial")
        waves = [each["KPROXY_NODES"].split() for each in run.checks]
        assert list(map(len, waves)) == [1, 2, 4, 6, 6, 5]
        assert len({name for wave in waves for name in wave}) == 24
        assert len(run.said) < 35


def test_without_one_a_slow_node_holds_up_only_its_own_slot():
    with World(12) as world:
        run = world.run(f"{GOOD} --max-unavailable 2 --no-trial", f.Slow("node10", 20))
        assert [line for line in run.said if line.endswith("verified")][-1] == "node10 verified"


@both_ways
def test_canary_only_pauses_and_the_same_command_goes_on(world, flag):
    first = world.run(f"{GOOD} --canary-only --canary-node node2 {flag}")
    assert (first.exit, set(first.touched), "restarts then loads it" in first.text) == (4, {"node2"}, bool(flag))
    again = world.run(f"{GOOD} --canary-only {flag}")
    assert (again.exit, again.touched) == (4, {})
    assert "is unfinished" in refusal(world, "restart --node node1")
    assert set(world.run(f"{GOOD} {flag}").touched) == NODES - ({"node2"} if flag else set())
    assert history(world) == [("set-arg profiling=true", "done")]


@both_ways
def test_a_new_change_over_a_paused_one_inherits_its_strategy_and_rollback_point(world, flag):
    before = world.contents
    world.run(f"{GOOD} --canary-only {flag}")
    assert (world.run("set-env A=1").exit, world.strategy) == (0, "RollingUpdate")
    assert world.run("export settings").json == {"format": 2, "args": {"profiling": "true"}, "env": {"A": "1"}}
    assert (world.run("undo").exit, world.contents) == (0, before)


@pytest.mark.parametrize("then", ["undo", "set-arg profiling"])
def test_no_rollback_leaves_the_failure_to_look_at(world, then):
    before = world.contents
    assert "kubectl kproxy undo" in world.run("set-arg feature-gates=Nope=true --no-rollback --no-trial").report.hint
    assert world.strategy == "OnDelete"
    assert "change 1 (set-arg featureGates.Nope=true) is unfinished" in world.run("status").text
    run = world.run(then)
    assert (run.exit, set(run.touched), world.contents) == (0 if then == "undo" else 3, {"node1"}, before)


def test_timeout_rolls_back_before_the_canary_is_through_and_pauses_after(world):
    run = world.run(f"{GOOD} --soak 60s --timeout 10s")
    assert (run.exit, run.report.error) == (3, "--timeout of 10s reached")
    assert world.run(f"{GOOD} --timeout 40s --check slow", check=30).report.outcome == "paused"


def test_restart(world):
    before = world.contents
    assert (set(world.run("restart --node node2 --node node3").touched), world.contents) == ({"node2", "node3"}, before)
    world.run("set-env A=1")
    assert set(world.run("restart").touched) == NODES
    report = world.run("undo").report
    assert ("edited nothing" in report.summary, report.hint.endswith("kubectl kproxy undo 2")) == (True, True)


def test_a_failed_restart_of_one_node_names_the_cause_and_the_next_command():
    with World(updateStrategy={"type": "OnDelete"}) as world:
        world.run("set-arg feature-gates=Nope=true --no-wait")
        run = world.run("restart --node node2")
        assert (run.exit, "check the gate's name" in run.report.hint, "kproxy status" in run.report.hint) == (
            4,
            True,
            True,
        )


def test_history_and_undo_by_number(world):
    world.run(f"{GOOD} --reason 'a leak: see {{{{ticket}}}}'")
    world.run("set-arg kube-api-burst=20")
    world.run("set-arg kube-api-burst=30")
    first = world.run("history").json["changes"][0]
    assert (first["user"], first["reason"]) == ("operator", "a leak: see {{ticket}}")
    assert first["edits"] == [{"kind": "field", "place": "enableProfiling", "before": None, "after": True}]
    assert "has changed since change 2" in refusal(world, "undo 2")
    assert (world.run("undo 1").exit, world.run("verify profiling=false kube-api-burst=30").exit) == (0, 0)
    again = world.run("undo")
    assert ("already undone" in again.report.summary, again.writes) == (True, [])
    assert world.run("export settings").json["args"] == {"kube-api-burst": "30"}


def test_edits_by_others_between_the_read_and_the_write_are_kept(world):
    others = [
        f.Colleague(edit).when("before", "PATCH", "configmaps", holding="enableProfiling: true")
        for edit in ("comment", "label")
    ]
    assert world.run(f"{GOOD} v=2", *others).exit == 0
    assert (world.run("undo").exit, str(world.contents).count("mark-"), "enableProf" in str(world.files)) == (
        0,
        2,
        False,
    )


def test_a_rollback_says_which_earlier_edits_it_has_made_live(world):
    edit_config(world, "clientConnection:", "clientConnection:\n  burst: 33")
    report = world.run("set-env A=1 --check false").report
    assert (report.exit_code, report.outcome, variables(world)) == (4, "overridden", {})
    assert "now in effect on node1: kube-api-burst=33 (instead of 10)" in report.error
    assert world.run(report.hint.partition("kubectl kproxy ")[2]).exit == 0
    assert world.run("verify kube-api-burst=10").exit == 0


def test_repeating_a_crashing_change_risks_no_working_node_and_leaves_undo_open():
    with World(updateStrategy={"type": "OnDelete"}) as world:
        world.wait(2)
        world.run("set-arg feature-gates=Nope=true --no-wait")
        world.run("history", f.DeletesPod("node2"))
        world.wait(15)
        run = world.run("set-arg feature-gates=Nope=true")
        assert (run.exit, set(run.touched), "failed on node2 (canary)" in run.report.error) == (4, {"node2"}, True)
        assert (world.run("restart --canary-node node1").exit, history(world)[-1]) == (4, ("restart", "rolling-back"))
        assert set(world.run("undo 1").states().values()) == {"verified"}
        assert "args" not in world.run("export settings").json


def test_resume_checks_the_file_again_and_trusts_no_pod_that_is_older(world):
    world.run("set-arg v=2 --canary-only --no-trial")
    edit_config(world, "mode: iptables", "mode: banana")
    for line in ("resume", "undo"):
        assert "would not start with the current configuration" in refusal(world, line)
    edit_config(world, "mode: banana", "mode: iptables")
    assert set(world.run("resume").touched) == NODES


def test_resume_replaces_pods_of_a_template_that_was_changed_during_the_pause(world):
    world.run(f"{GOOD} --canary-only --no-trial")
    set_variable(world, "A", "1")
    assert set(world.run("resume").touched) == NODES


def test_a_command_with_nothing_to_edit_does_not_roll_out_a_halted_change(world):
    world.run("no-proxy add a.example")
    world.run("set-env BAD=1 --check false --no-rollback --no-trial")
    for line in (f"set-image {world.configured.image}", "no-proxy add a.example"):
        assert "change 2 (set-env BAD=1) is unfinished" in refusal(world, line)
    assert "are ignored" in world.run("undo --check false").text


@both_ways
@pytest.mark.parametrize(
    ("then", "left", "first"), [("undo 2", {"A": "1"}, "done"), ("set-env B=1", {"B": "1"}, "undone")]
)
def test_a_paused_undo(world, flag, then, left, first):
    world.run("set-env A=1")
    assert "roll it back with `kubectl kproxy undo 2`" in world.run(f"undo --canary-only {flag}").report.hint
    assert world.run(then).exit == 0
    assert variables(world) == world.run("export settings").json["env"] == left
    assert history(world)[0] == ("set-env A=1", first)


@both_ways
def test_no_proxy_builds_on_a_paused_change(world, flag):
    world.run("no-proxy add a.example b.example")
    world.run(f"no-proxy remove a.example --canary-only {flag}")
    world.run("no-proxy add c.example")
    assert variables(world)["NO_PROXY"] == "b.example,c.example"


def test_what_is_in_place_already_is_recorded_once(world):
    set_variable(world, "A", "1")
    assert [item["metadata"]["name"] for _, _, item in world.run("set-env A=1").writes] == [RECORD]
    assert world.run("set-env A=1").writes == []
    set_variable(world, "A", None)
    assert world.run("diff").exit == 1
    assert (world.run("set-env A-").touched, world.run("diff").exit) == ({}, 0)


def test_removing_a_stray_key_twice_is_harmless(world):
    edit_config(world, "mode:", "bogusKey: 1\nmode:")
    assert world.run("set-arg bogusKey-").exit == 0
    assert "nothing to do" in world.run("set-arg bogusKey-").report.summary
    assert "has no option" in refusal(world, "set-arg otherKey-")


def test_the_record_can_be_read_after_the_daemonset_is_gone(world):
    world.run("set-arg v=2")
    world.server.delete("daemonsets", "kube-proxy")
    assert [each["command"] for each in world.run("history").json["changes"]] == ["set-arg v=2"]
    assert world.run("export settings").json["args"] == {"v": "2"}
    world.server.delete("configmaps", RECORD)
    assert "no daemonset runs kube-proxy" in refusal(world, "history")


def test_undo_does_not_take_one_hidden_credential_for_another(world):
    world.run("set-env API_TOKEN=one")
    set_variable(world, "API_TOKEN", "two")
    assert "API_TOKEN has changed since" in refusal(world, "undo")


def test_a_credential_that_was_never_written_cannot_be_resumed(world):
    world.run("set-env API_TOKEN=one")
    world.run("set-env API_TOKEN=two", f.Kill().when("after", "PATCH", "daemonsets"), permissions=RELEASED)
    assert "was not written" in refusal(world, "resume")
    assert (world.run("undo").exit, variables(world)) == (0, {"API_TOKEN": "one"})


@pytest.mark.parametrize("permissions", [ADMIN, RELEASED], ids=["trial", "does not use a trial pod"])
def test_undo_is_unproven_while_the_canarys_kubelet_does_not_act(world, permissions):
    world.run(f"{GOOD} --canary-only", permissions=permissions)
    run = world.run("undo --node-timeout 1s", f.KubeletStalls("node1"))
    assert (run.exit, run.states("restored")) == (5, {"node1": "unresponsive"})
