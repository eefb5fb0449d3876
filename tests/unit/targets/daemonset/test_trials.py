"""The canary as a trial, temporary changes, and the traffic test, in the simulator."""

import pytest

from kubectl_kproxy.model import dig
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.targets.daemonset import trial_pod
from tests.simulator import faults as f
from tests.simulator.wire import Permissions
from tests.simulator.world import RELEASED, World
from tests.unit.objects import kubeadm, planned

NODES = {"node1", "node2", "node3"}
GOOD = "set-arg profiling"
CRASHING = "set-arg feature-gates=Nope=true"
VERBOSE = "set-arg v=5 profiling=true --node node2 --for 15m"


def shared(world):
    objects = world.daemonset["metadata"]["generation"], world.server.get("configmaps", "kube-proxy")
    return *objects, list(world.server.objects["controllerrevisions"])


def differing(world):
    return {name for name, node in world.nodes.items() if not node.working or node.working.settings != world.configured}


def deletions(run):
    return [
        item["spec"]["nodeName"] for method, resource, item in run.writes if (method, resource) == ("DELETE", "pods")
    ]


def history(world):
    return [(each["command"], each["outcome"]) for each in world.run("history").json["changes"]]


@pytest.mark.parametrize("line", [CRASHING, "set-env HANG=1", "set-env DEAD=1", f"{GOOD} --check false"])
def test_a_change_that_fails_writes_nothing_shared_and_is_in_the_history(world, line):
    before = shared(world)
    run = world.run(line)
    assert (run.exit, set(run.touched), shared(world), differing(world)) == (3, {"node1"}, before, set())
    assert [outcome for _, outcome in history(world)] == ["rolled-back"]


def test_the_trial_ends_before_another_node_is_touched(world):
    assert deletions(world.run(GOOD)) == ["node1", "node1", "node2", "node3"]


@pytest.mark.parametrize("line", [GOOD, f"{GOOD} --check slow", "set-image --repository mirror.example"])
def test_in_a_long_rollout_it_goes_before_its_deadline(line):
    with World(70, minReadySeconds=2) as world:
        run = world.run(line, check=20)
        assert (run.exit, deletions(run).count("node1"), deletions(run)[-1] != "node1") == (0, 2, True)
        assert "DeadlineExceeded" not in str(world.server.log["pods"])


@pytest.mark.parametrize("line", [GOOD, CRASHING, "set-env HANG=1", "set-image --repository nowhere.example"])
@pytest.mark.parametrize("delay", [0, 0.003, 0.02, 0.5, 0.9])
def test_killed_during_the_trial_the_node_heals_within_the_time_that_was_said(line, delay):
    with World() as world:
        before = shared(world)
        minutes = 12 if line.startswith("set-image") else 7
        run = world.run(line, f.Kill().after_deletion(delay=delay))
        assert f"the canary reverts by itself within {minutes} minutes" in run.text
        world.wait(60 * minutes + 5)
        assert (shared(world), differing(world)) == (before, set())


@pytest.mark.parametrize("then", ["resume", "undo", GOOD, "set-env A=1"])
@pytest.mark.parametrize("pause", [10, 3000], ids=["in time", "after its deadline"])
def test_canary_only_holds_the_trial_and_leaks_nothing(world, then, pause):
    before = shared(world)
    assert world.run(f"{GOOD} --canary-only").exit == 4
    world.run("status", f.DeletesPod("node2"), f.Crashes("node3"))
    world.wait(pause)
    assert (shared(world), differing(world)) == (before, {"node1"} if pause == 10 else set())
    assert world.run(then).exit == 0
    assert (differing(world), "enableProfiling" in world.configured.config) == (set(), then != "undo")


def test_resume_finds_a_credential_in_the_trials_pod(world):
    world.run("set-env UPSTREAM=http://u:hunter2@host --canary-only")
    assert (world.run("resume").exit, world.configured.variable("UPSTREAM")) == (0, "http://u:hunter2@host")


def test_a_lost_race_with_the_controller_is_tried_again(world):
    run = world.run(GOOD, f.Suspend(3).when("before", "POST", "pods"))
    assert (run.exit, deletions(run)[:2]) == (0, ["node1", "node1"])


@pytest.mark.parametrize("flags", ["", "--node-timeout 8s"])
@pytest.mark.parametrize("seconds", [3, 7, 14, 30])
def test_a_trial_waits_for_the_port_of_a_pod_that_is_slow_to_end(world, seconds, flags):
    run = world.run(f"{GOOD} {flags}", f.Lingers("node1", seconds))
    assert (run.exit, differing(world)) == (0, set())


@pytest.mark.parametrize(("line", "exit"), [(GOOD, 0), ("set-env HANG=1", 3)])
@pytest.mark.parametrize("delay", [1, 1.5, 2, 2.5])
def test_a_process_that_began_just_before_the_trials_does_not_answer_for_it(world, line, exit, delay):
    late = f.Suspend(delay).when("before", "POST", "pods")
    lingering = f.Lingers("node1").after_deletion(delay=1)
    run = world.run(f"{line} --probe none", late, lingering)
    assert (run.exit, differing(world), exit == 0 or set(run.touched) == {"node1"}) == (exit, set(), True)


def test_nor_does_that_of_a_pod_too_many_which_the_controller_leaves_there(world):
    late = f.Suspend(1).when("before", "POST", "pods")
    stuck = f.Pause("controller").after_deletion(delay=0.9)
    before = shared(world)
    run = world.run("set-env HANG=1 --probe none", late, stuck)
    assert (run.reasons(), shared(world)) == ({"node1": "NotScheduled"}, before)


@pytest.mark.parametrize("line", [GOOD, VERBOSE])
@pytest.mark.parametrize("seconds", [0.3, 0.5, 0.8, 1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_a_trial_works_from_so_far_away_that_the_controller_is_quicker_than_a_round_trip(line, seconds, seed):
    with World(seed=seed) as world:
        run = world.run(line, f.ApiFault("distance", seconds))
        assert (run.exit, differing(world)) == (0, set() if line == GOOD else {"node2"})


@pytest.mark.parametrize("seconds", [0.1, 0.5])
@pytest.mark.parametrize("seed", range(10))
def test_a_trial_works_from_afar_on_a_node_whose_pods_end_at_once(seconds, seed):
    with World(1, seed=seed) as world:
        run = world.run(f"{GOOD} --probe none", f.ApiFault("distance", seconds), f.Slow("node1", times=0.001))
        assert (run.exit, differing(world)) == (0, set())


def test_when_the_race_is_lost_every_time_the_way_out_is_named(world):
    stalls = [f.Suspend(3).when("before", "POST", "pods", nth=nth) for nth in range(1, 8)]
    before = shared(world)
    run = world.run(GOOD, *stalls)
    assert (run.exit, "--no-trial" in run.report.hint, shared(world), differing(world)) == (3, True, before, set())


@pytest.mark.parametrize("seconds", [0.5, 1.5, 3, 4, 5, 6, 7])
def test_a_trial_that_expires_at_any_step_costs_no_second_node(world, seconds):
    run = world.run(GOOD, f.Suspend(415).after_deletion(delay=seconds))
    world.wait(10)
    assert (run.exit in (0, 3), world.serving) == (True, NODES)


def test_a_rollout_restart_meanwhile_ends_the_trial(world):
    run = world.run(f"{GOOD} --soak 30s", f.Colleague("restart").after_deletion(delay=5))
    world.wait(30)
    assert (run.exit, "changed the DaemonSet's template" in run.report.error, differing(world)) == (3, True, set())


def test_with_max_surge_no_node_has_two_kube_proxies():
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    with World(updateStrategy=strategy) as world:
        assert (world.run(GOOD).exit, world.daemonset["spec"]["updateStrategy"]) == (0, strategy)
        for node in world.nodes.values():
            assert all(
                one.ended <= next_one.started for one, next_one in zip(node.history, node.history[1:], strict=False)
            )


def test_the_controllers_back_off_after_trials_that_expired_does_not_fail_a_change(world):
    for number in range(6):
        world.run(f"set-arg v={number + 1} --node node1 --for 8s")
        world.wait(9)
    assert (world.run(GOOD).exit, differing(world)) == (0, set())


@pytest.mark.parametrize(("flag", "permissions"), [("--no-trial", {}), ("", {"permissions": RELEASED})])
def test_without_a_trial_it_says_what_that_means(world, flag, permissions):
    run = world.run(f"{GOOD} {flag}", **permissions)
    assert (run.exit, deletions(run)) == (0, sorted(NODES))
    assert "Any pod that starts before the canary is verified also gets the change" in run.text


def test_a_temporary_change_shows_everywhere_and_the_cluster_ends_it(world):
    before = shared(world)
    run = world.run(VERBOSE)
    assert (run.exit, run.states(), differing(world)) == (0, {"node2": "verified"}, {"node2"})
    (entry,) = world.run("history").json["changes"]
    assert (entry["outcome"], entry["nodes"], entry["until"] in run.report.summary) == ("trial", ["node2"], True)
    for line in ("status", "get profiling"):
        look = world.run(line)
        (note,) = [each for each in look.json["findings"] if each["level"] != "note" or each["reason"] == "Trial"]
        assert (look.exit, note["reason"]) == (0, "Trial")
        assert f"by operator runs temporarily on node2 until {entry['until']}" in note["message"]
    assert world.run("export settings").json == {"format": 2}
    world.wait(15 * 60 + 5)
    assert (shared(world), differing(world), history(world)[0][1]) == (before, set(), "ended")
    assert "has ended" in world.run("undo").report.summary


def test_repeating_it_restarts_nothing_and_another_replaces_it(world):
    world.run(VERBOSE)
    again = world.run(VERBOSE)
    assert (again.exit, again.writes) == (0, [])
    other = world.run("set-env A=1 --node node2 --for 5m")
    assert (other.exit, "this ends temporary change" in other.text) == (0, True)
    assert world.nodes["node2"].working.settings.config == world.configured.config
    assert [outcome for _, outcome in history(world)] == ["ended", "trial"]


@pytest.mark.parametrize("line", ["undo", "restart --node node2", "set-env A=1", "restart"])
def test_what_ends_it_early(world, line):
    world.run(VERBOSE)
    run = world.run(line)
    assert (run.exit, differing(world), history(world)[0][1] != "trial") == (0, set(), True)
    assert "this ends temporary change" in run.text


def test_several_nodes_go_one_first_and_a_failure_ends_it_on_all():
    with World(5) as world:
        line = "set-env A=1 -l kubernetes.io/os=linux --for 5m --max-unavailable 100%"
        run = world.run(line, f.Rejects("node5"))
        assert (run.exit, differing(world)) == (3, set())
        assert world.run(line.replace("A=1", "BREAK=1")).touched.keys() == {"node1"}


def test_it_works_where_a_permanent_edit_is_refused(world):
    world.server.patch("configmaps", "kube-proxy", {"immutable": True}, "argo")
    world.server.patch(
        "daemonsets", "kube-proxy", {"metadata": {"labels": {"addonmanager.kubernetes.io/mode": "Reconcile"}}}, "argo"
    )
    assert (world.run(GOOD).exit, world.run(VERBOSE).exit) == (2, 0)


def test_a_value_for_one_node_and_what_expiry_cannot_undo(world):
    own = "set-arg metrics-bind-address=10.0.0.2:10249"
    assert [world.run(f"{own} {more}").exit for more in ("", "--node node1 --node node2 --for 1m")] == [2, 2]
    assert world.run(f"{own} --node node2 --for 1m").exit == 0
    run = world.run("set-arg conntrack-tcp-be-liberal --node node1 --for 1m --dry-run")
    assert "when the temporary change ends, the kernel keeps" in run.text


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--node node1", "need --for"),
        ("-l a=b", "need --for"),
        ("--for 1m", "--for needs --node or -l"),
        ("--node node9 --for 1m", 'no node "node9"'),
        ("-l a=b --for 1m", "no Ready node"),
        ("--node node1 --for 1m --no-wait", "cannot be used with --no-wait"),
        ("--node node1 --for 1m --soak 2m", "before --soak"),
    ],
)
def test_a_temporary_change_that_makes_no_sense(world, flags, why):
    run = world.run(f"{GOOD} {flags}")
    assert (run.exit, why in run.report.error) == (2, True)


def test_a_temporary_change_needs_the_right_to_create_pods(world):
    assert "no permission to create pods" in world.run(VERBOSE, permissions=RELEASED).report.error


@pytest.mark.parametrize(
    ("flag", "probed"),
    [("", "node1 and node2"), ("--probe all", "node1, node2, node3 and node4"), ("--probe none", "")],
)
def test_traffic_is_probed_on_the_canary_and_the_first_of_each_kind(flag, probed):
    with World(4, kinds=2) as world:
        run = world.run(f"{GOOD} {flag}")
        assert run.report.summary.partition("Service traffic works on ")[2].partition("\n")[0] == probed
        assert [list(world.server.objects[kind]) for kind in ("services", "jobs")] == [["kubernetes"], []]


def test_a_canary_whose_run_was_killed_is_still_probed(world):
    world.run("set-env DEAD=1 --no-trial", f.Kill().after_deletion())
    run = world.run("resume")
    assert (run.exit, run.reasons(), set(run.touched)) == (3, {"node1": "TrafficDead"}, {"node1"})


FILE = "metadata.annotations['kubectl-kproxy/file-0']"
KUBECONFIG = {"key": "kubeconfig.conf", "path": "kubeconfig.conf"}
VOLUMES = {
    "every key": ({"configMap": {"name": "kube-proxy", "defaultMode": 420}}, [[KUBECONFIG]], "config.conf"),
    "some keys, renamed": (
        {"configMap": {"name": "kube-proxy", "items": [{"key": "config.conf", "path": "c"}]}},
        [],
        "c",
    ),
    "projected": ({"projected": {"sources": [{"configMap": {"name": "kube-proxy"}}]}}, [[KUBECONFIG]], "config.conf"),
}


@pytest.mark.parametrize(("volume", "kept", "path"), VOLUMES.values(), ids=VOLUMES)
def test_the_trial_pod_takes_only_the_changed_file_from_itself(volume, kept, path):
    live = kubeadm()
    after = planned(live, GOOD).target
    live.workload["metadata"]["uid"] = "uid"
    workload = live.workload | {
        "spec": {"template": {"spec": live.template["spec"] | {"volumes": [volume | {"name": "v"}]}}}
    }
    pod = trial_pod.pod(live, Installation(workload, after.configmaps), "node1", "x", ("token", "about"), 110)
    sources = pod["spec"]["volumes"][0]["projected"]["sources"]
    assert [each["configMap"]["items"] for each in sources if "configMap" in each] == kept
    assert dig(sources[-1], "downwardAPI", "items") == [{"path": path, "fieldRef": {"fieldPath": FILE}}]
    assert (
        pod["metadata"]["annotations"]["kubectl-kproxy/file-0"] == after.configmaps["kube-proxy"]["data"]["config.conf"]
    )


EVERYWHERE = "-l kubernetes.io/os=linux --for 5m"
BROKEN_FOR_HOURS = "set-env BREAK=1 --node node2 --for 8h --no-rollback"
without_the_controller = pytest.mark.parametrize(
    "fault", [lambda: f.Admission("controller"), lambda: f.Pause("controller")], ids=["refused", "paused"]
)


@without_the_controller
@pytest.mark.parametrize("line", [GOOD, f"{GOOD} {EVERYWHERE}"])
def test_where_the_controller_makes_no_pod_no_node_is_lost_when_trials_would_end(world, line, fault):
    run = world.run(line, fault())
    world.wait(400)
    assert (run.exit, world.serving, differing(world)) == (3, NODES, set())
    assert "PodSupplied" in [each["reason"] for each in run.json["findings"]]


def test_settings_that_several_trials_would_hide_until_their_end_are_tried_first(world):
    world.run("set-arg feature-gates=Nope=true --no-trial", f.Kill().after_deletion(delay=0.5))
    world.wait(1)  # for the controller to make the canary's pod
    world.run("history", f.DeletesRecord())
    assert world.run("set-arg feature-gates=Nope- --node node2 --node node3 --for 5m").exit == 4
    world.wait(400)
    assert world.serving == {"node3"}


@pytest.mark.parametrize("line", ["restart --node node3", "set-arg v=5 --node node3 --for 1h", "undo --no-wait"])
def test_a_broken_trial_is_not_abandoned(world, line):
    assert world.run(BROKEN_FOR_HOURS).exit == 4
    assert world.run(line).exit == 2
    assert (world.run("undo").exit, world.serving) == (0, NODES)


@pytest.mark.parametrize("flag", ["--no-wait", "--canary-only", "--no-trial"])
def test_resume_refuses_what_the_temporary_change_would_have(world, flag):
    world.run(VERBOSE, f.Kill().after_deletion(delay=0.5))
    assert (world.run(f"resume {flag}").exit, world.run("resume").exit) == (2, 0)


def test_undo_ends_the_trial_of_a_node_that_is_away(world):
    world.run("set-arg v=5 --node node2 --node node3 --for 1h")
    world.nodes["node3"].die()
    world.wait(60)
    assert world.run("undo").exit == 0
    world.nodes["node3"].come_back()
    world.wait(30)
    assert differing(world) == set()


def test_undo_has_no_trial_to_end_on_a_node_that_was_removed(world):
    world.run(VERBOSE)
    world.run("history", f.Leaves("node2"))
    run = world.run("undo")
    assert (run.exit, run.writes) == (0, [])
    assert "has ended" in run.text


def test_undo_ends_only_its_own_trial_when_the_number_is_given_out_again(world):
    world.run(VERBOSE)
    world.run("set-arg v=3 --node node3 --for 1h", f.DeletesRecord())
    assert (world.run("undo 1").exit, differing(world)) == (0, {"node2"})


def test_asking_for_what_only_a_trial_does_not_run_restarts_only_its_node(world):
    world.run("set-arg v=2")
    world.run(VERBOSE)
    assert [each["reason"] for each in world.run("diff").json["findings"]] == ["Trial"]
    assert [each["reason"] for each in world.run("verify v=2").json["findings"]] == ["Trial"]
    run = world.run("apply")
    assert (run.exit, deletions(run), differing(world)) == (0, ["node2"], set())


def test_another_duration_starts_the_trial_anew(world):
    first = world.run(VERBOSE).json["until"]
    assert world.run(VERBOSE.replace("15m", "2h")).json["until"] > first
    world.wait(3600)
    assert differing(world) == {"node2"}


def test_trials_that_would_end_before_the_last_begins_are_refused():
    with World(20, minReadySeconds=5) as world:
        run = world.run("set-arg v=5 -l kubernetes.io/os=linux --for 1m")
        assert (run.exit, run.json["findings"][-1]["reason"]) == (2, "TrialTooShort")


def test_a_trial_on_a_node_that_is_tainted_later_is_warned_of(world):
    world.run(VERBOSE)
    assert "node2 loses kube-proxy at" in world.run("set-env A=1", f.Taint("node2")).text
    status = world.run("status")
    assert (status.exit, "node2 loses kube-proxy at" in str(status.json)) == (1, True)


def test_a_nodes_wrong_clock_does_not_move_the_end(world):
    world.nodes["node2"].skew = -1200
    run = world.run(VERBOSE)
    (row,) = world.run("history").json["changes"]
    assert (row["outcome"], row["until"]) == ("trial", run.json["until"])
    assert row["until"] > row["finished"]


def test_history_shows_where_a_canary_is_held_and_until_when(world):
    world.run(f"{GOOD} --canary-only")
    (row,) = world.run("history").json["changes"]
    assert (row["outcome"], row["nodes"], row["until"] > row["started"]) == ("paused", ["node1"], True)


def test_a_check_that_hangs_fails_the_change(world):
    run = world.run(f"{GOOD} --no-trial --check hangs", check=1e6)
    assert (run.exit, run.report.error) == (3, "the --check command did not finish within 1h")


SURGE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


@pytest.mark.parametrize("seed", range(5))
def test_a_controller_that_surges_does_not_wait_for_the_old_pod_and_the_trial_wins_all_the_same(seed):
    with World(seed=seed, updateStrategy=SURGE) as world:
        assert world.run(GOOD).exit == 0
    with World(seed=seed, updateStrategy=SURGE) as world:
        assert world.run(GOOD, f.Pause("scheduler")).exit == 4
        world.wait(400)
        assert len(world.serving) == 2


def test_answers_that_are_lost_do_not_lose_the_race(world):
    assert world.run(GOOD, f.ApiFault("loss_rate", 1)).exit == 0


def test_a_probe_whose_answers_are_lost_still_ends_by_itself_with_the_permissions_of_the_docs():
    made = []
    for seed in range(8):
        with World(1, seed=seed) as world:
            world.server.listeners["services"].append(lambda event: made.append(event["object"]["metadata"]))
            world.run(GOOD, f.ApiFault("loss_rate", 0.5), permissions=Permissions("look", "change", "probe"))
    assert made and all(each.get("ownerReferences") for each in made)


def test_a_trial_whose_node_is_tainted_meanwhile_is_not_left_to_the_controller(world):
    run = world.run(f"{GOOD} --soak 20s", f.Taint("node1").after_deletion(delay=10))
    world.wait(10)
    assert (run.exit, world.serving, set(run.touched)) == (4, NODES, {"node1"})
    assert "remove the taint" in run.report.hint
