"""Rollouts under chosen faults, in the simulator. With RELEASED permissions, the canary is no trial."""

import itertools

import pytest

from tests import twins
from tests.simulator import faults as f
from tests.simulator.proxy import Proxy
from tests.simulator.wire import Permissions
from tests.simulator.world import ADMIN, KILLED, RELEASED, World

NODES = {"node1", "node2", "node3"}
GOOD = "set-arg profiling"
OTHER_PORT = "set-arg metrics-bind-address=0.0.0.0:19249"
NO_PORTS = [("get", "pods/portforward"), ("get", "pods/proxy")]
both_ways = pytest.mark.parametrize("permissions", [ADMIN, RELEASED], ids=["trial", "does not use a trial pod"])


def pods(world):
    return {name: set(own) for name, own in world.control_plane.pods.items()}


def outcome(world):
    return world.changes[-1]["outcome"]


@pytest.mark.parametrize("twin", twins.TWINS.values(), ids=twins.TWINS)
def test_as_on_real_nodes(world, twin):
    troubles = {
        "scheduler": f.Pause("scheduler"),
        "admission": f.Admission(),
        "taint": f.Taint("node2"),
        "health port": f.PortTaken("node1", 19256),
    }
    before = pods(world)
    run = world.run(
        twin.line, *filter(None, [troubles.get(twin.trouble)]), permissions=RELEASED if twin.released else ADMIN
    )
    world.wait(10)
    assert (run.exit, twins.reasons(run.json), NODES - world.serving) == (twin.exit, twin.reasons, twin.lost)
    assert {name for name in NODES if pods(world)[name] != before[name]} == twin.replaced


NO_NEW_PODS = {
    "the scheduler": (lambda: f.Pause("scheduler"), "is not scheduled"),
    "admission": (lambda: f.Admission("controller"), "has no kube-proxy pod"),
    "a finalizer": (f.Finalizers, "is not deleted"),
}


@pytest.mark.parametrize(
    "again", [GOOD, "set-env A=1 --max-unavailable 100%", "restart", "restart --node node3", "undo"]
)
@pytest.mark.parametrize(("fault", "cause"), NO_NEW_PODS.values(), ids=NO_NEW_PODS)
def test_where_no_pod_comes_back_no_further_try_costs_another_node(world, fault, cause, again):
    run = world.run(f"{GOOD} --max-unavailable 100%", trouble := fault(), permissions=RELEASED)
    assert (run.exit, "node1" in run.report.error, cause in run.report.error) == (4, True, True)
    code = world.run(again).exit  # as an administrator, whose rollback can make the pod that the controller cannot
    assert (code, world.serving) in [(2, NODES - {"node1"}), (4, NODES - {"node1"}), (3, NODES), (0, NODES)]
    assert code != 0 or again == "undo"
    trouble.heal()
    world.run("resume")
    assert (world.serving, world.strategy) == (NODES, "RollingUpdate")


def test_a_pod_that_the_scheduler_has_set_aside_for_a_trial_pod_is_replaced(world):
    pause = f.Pause("scheduler")
    assert world.run(GOOD, pause).exit == 4
    pause.heal()
    world.wait(10)
    assert world.serving == {"node2", "node3"}
    assert (world.run("resume").exit, world.serving) == (3, NODES)


def test_after_a_restart_of_one_node_that_got_no_pod_the_next_is_refused(world):
    assert world.run("restart --node node1", f.Pause("scheduler")).exit == 4
    assert "has created no kube-proxy pod for node1" in world.run("restart --node node2").report.error
    assert (world.run(GOOD).exit, world.serving) == (4, {"node2", "node3"})


def test_admission_is_found_by_a_dry_run_and_a_policy_for_people_only_costs_the_trial(world):
    run = world.run(f"{GOOD} --dry-run", everyone := f.Admission())
    assert "violates PodSecurity" in run.report.error
    everyone.heal()
    run = world.run(GOOD, f.Admission("operator"))
    assert (run.exit, {each["reason"] for each in run.json["findings"]}) == (0, {"NoTrial"})
    run = world.run("set-env A=1", permissions=Permissions(without=[("impersonate", "serviceaccounts")]))
    assert (run.exit, {each["reason"] for each in run.json["findings"]}) == (0, {"PodRefused", "NoTrial"})


def test_without_the_right_to_label_a_tainted_nodes_pod_the_strategy_stays_and_that_is_said(world):
    run = world.run(GOOD, taint := f.Taint("node2"), permissions=RELEASED)
    assert (run.exit, world.strategy, world.serving) == (5, "OnDelete", NODES)
    assert "would remove kube-proxy from node2" in run.text
    assert "StrategyHeld" in str(world.run("status").json["findings"])
    taint.heal()
    assert (world.run("restart", permissions=RELEASED).exit, world.strategy) == (0, "RollingUpdate")


def test_the_controller_is_not_handed_a_pod_that_it_cannot_replace(world):
    assert "does not tolerate a taint on node2" in world.run(f"{GOOD} --no-wait", f.Taint("node2")).report.error


@pytest.mark.parametrize("permissions", [ADMIN, Permissions(without=NO_PORTS)], ids=["by its port", "by its log"])
@pytest.mark.parametrize(("line", "port"), [("set-arg healthz-bind-address=0.0.0.0:19256", 19256), (OTHER_PORT, 19249)])
def test_a_port_that_is_taken_on_the_last_node_rolls_all_back(world, line, port, permissions):
    before = world.contents
    run = world.run(f"{line} --no-trial", f.PortTaken("node3", port), permissions=permissions)
    assert (run.exit, set(run.touched), world.contents) == (3, NODES, before)
    assert "node3" in run.report.error
    assert "free that port" in run.report.hint


@both_ways
@pytest.mark.parametrize("flags", ["--soak 60s", "--max-unavailable 100% --soak 60s", ""])
def test_a_canary_that_goes_not_ready_after_its_pod_started_stops_the_change(world, permissions, flags):
    when = {"delay": 5} if flags else {"delay": 1.3}
    run = world.run(
        f"{GOOD} {flags}", f.Dies("node1").after_deletion(**when), f.Slow("node1", 1.2), permissions=permissions
    )
    assert (run.exit, set(run.touched), run.reasons("restored")) == (4, {"node1"}, {"node1": "NodeLost"})


def test_a_node_that_is_lost_later_uses_up_the_budget_until_it_is_written_off():
    with World(5) as world:
        run = world.run(
            f"{GOOD} --check slow", f.Dies("node2").after_deletion(2, delay=3), permissions=RELEASED, check=50
        )
        assert (run.exit, outcome(world), set(run.touched)) == (4, "paused", {"node1", "node2"})
        assert "node2 became NotReady after" in world.run("resume").report.error
        assert world.run("resume --force").reasons()["node2"] == "NotReady"
        assert outcome(world) == "done"


@both_ways
@pytest.mark.parametrize("probe", ["canary", "none"])
def test_a_kubelet_that_never_acted_is_skipped(world, permissions, probe):
    run = world.run(f"{GOOD} --canary-node node1 --probe {probe}", f.KubeletStalls("node1"), permissions=permissions)
    assert (run.exit, run.states()) == (0, {"node1": "skipped", "node2": "verified", "node3": "verified"})
    assert "node2 verified (canary)" in run.said


def test_kubelets_that_all_stall_do_not_all_get_an_unproven_change():
    with World(8, template={"spec": {"terminationGracePeriodSeconds": 1}}) as world:
        stalls = [f.KubeletStalls(name).after_write(1) for name in world.nodes]
        run = world.run(f"{GOOD} --node-timeout 1s", *stalls, permissions=RELEASED)
        assert (run.exit, len(run.touched)) == (4, 3)


@pytest.mark.parametrize(
    ("line", "exit", "touched"),
    [("set-server https://192.0.2.100:6444", 3, {"node1"}), ("set-env BREAK=1", 3, {"node1"}), (GOOD, 5, NODES)],
)
def test_with_only_the_log_to_go_by(world, line, exit, touched):
    run = world.run(line, permissions=Permissions("look", "change", without=NO_PORTS))
    assert (run.exit, set(run.touched)) == (exit, touched)


def test_where_nothing_can_be_read_that_is_said_before_the_first_write(world):
    run = world.run(
        f"{GOOD} --dry-run", permissions=Permissions("look", "change", without=[*NO_PORTS, ("get", "pods/log")])
    )
    assert "Unreadable" in {each["reason"] for each in run.json["findings"]}


@both_ways
@pytest.mark.parametrize("write", range(1, 9))
def test_the_record_is_deleted_during_the_run(world, permissions, write):
    assert world.run(GOOD, f.DeletesRecord().after_write(write), permissions=permissions).exit == 0
    assert (world.strategy, outcome(world)) == ("RollingUpdate", "done")


def test_a_strategy_that_a_lost_record_leaves_behind_is_shown_with_its_fix(world):
    world.run(f"{GOOD} --canary-only", permissions=RELEASED)
    status = world.run("status", f.DeletesRecord())
    (finding,) = [each for each in status.json["findings"] if each["reason"] == "StrategyHeld"]
    assert status.exit == 1
    assert world.run(finding["hint"].partition("kubectl kproxy ")[2]).exit == 0
    assert (world.strategy, world.run("status").exit) == ("RollingUpdate", 0)


def test_an_on_delete_strategy_of_the_operators_own_is_no_leftover():
    with World(updateStrategy={"type": "OnDelete"}) as world:
        assert (world.run(GOOD).exit, world.run("status").exit, world.strategy) == (0, 0, "OnDelete")


@pytest.mark.parametrize(("min_ready", "flags"), [(10, ""), (0, "--check slow"), (0, "--soak 10s")])
def test_a_canary_that_was_failing_before_and_crashes_after_its_verdict_has_failed(min_ready, flags):
    with World(minReadySeconds=min_ready) as world:
        world.run("status", *(broken := [f.Rejects(name, everything=True) for name in NODES]))
        world.wait(15)
        for each in broken:
            each.heal()
        run = world.run(f"set-env LATER=5 {flags}", permissions=RELEASED, check=10)
        assert (outcome(world), run.states()) == ("rolled-back", {"node1": "failed"})


def test_a_node_that_was_not_ready_earlier_gets_no_second_pod_when_its_first_crashes(world):
    away = f.KubeletStalls("node3").lasting(50)
    world.run("status", away)
    world.wait(46 - world.clock.now)
    run = world.run(
        f"{GOOD} --check slow", f.Crashes("node3").after_deletion(3, delay=4), permissions=RELEASED, check=10
    )
    assert (run.exit, run.states()["node3"]) == (3, "failed")
    assert len({each.pod["metadata"]["name"] for each in world.nodes["node3"].history}) == 3


def test_a_node_that_was_failing_before_does_not_roll_a_good_change_back(world):
    world.run("status", f.Rejects("node1", everything=True))
    world.wait(15)
    run = world.run(GOOD)
    assert (run.exit, run.states()) == (5, {"node1": "failed", "node2": "verified", "node3": "verified"})


@pytest.mark.parametrize("status", [403, 500])
@pytest.mark.parametrize("resource", ["daemonsets", "configmaps"])
@pytest.mark.parametrize("line", [GOOD, f"{GOOD} --canary-only", "set-env BREAK=1", "undo"])
def test_whichever_write_fails_the_report_says_what_is_stored(line, resource, status):
    for write in range(1, 10):
        with World() as world:
            world.run("set-env A=1 --canary-only" if line == "undo" else "status", permissions=RELEASED)
            run = world.run(line, f.Refuse("patch", resource, status).after_write(write), permissions=RELEASED)
            assert run.report.outcome == outcome(world)


@pytest.mark.parametrize("resource", ["daemonsets", "configmaps"])
def test_a_verified_change_is_not_rolled_back_because_closing_it_fails(world, resource):
    refusal = f.Refuse("patch", resource, 403).after_deletion(3, delay=0.5)
    run = world.run(GOOD, refusal, permissions=RELEASED)
    assert (run.exit, outcome(world), run.json["restored"]) == (4, "open", [])
    refusal.heal()
    again = world.run("resume")
    assert (again.exit, again.touched, world.strategy) == (0, {}, "RollingUpdate")


def test_an_undo_that_is_interrupted_is_still_an_undo_when_it_is_resumed(world):
    world.run(f"{GOOD} --check false --no-rollback", permissions=RELEASED)
    assert world.run("undo", f.Signal().after_deletion()).exit == 4
    assert (world.run("resume").exit, outcome(world)) == (0, "undone")


@both_ways
@pytest.mark.parametrize("api_faults", ["watches_fail", "watches_hang"])
def test_where_every_watch_fails_it_lists(world, permissions, api_faults):
    run = world.run(GOOD, f.ApiFault(api_faults), permissions=permissions)
    assert (run.exit, set(run.states().values())) == (0, {"verified"})


def test_where_nothing_can_be_seen_it_ends_and_names_the_node_that_it_touched(world):
    blind = [f.ApiFault("watches_fail").after_deletion(), f.Refuse("list", "pods").after_deletion()]
    run = world.run(GOOD, *blind, permissions=RELEASED)
    assert (run.exit, run.reasons(), "were not changed" in run.text) == (4, {"node1": "InFlight"}, False)
    assert world.clock.now < 150


@pytest.mark.parametrize("api_faults", ["is_away", "hangs"])
def test_a_signal_is_obeyed_while_the_api_server_is_away(world, api_faults):
    run = world.run(
        GOOD, f.ApiFault(api_faults).after_deletion(), f.Signal().after_deletion(delay=3), permissions=RELEASED
    )
    assert (run.exit, world.clock.now < 20) == (4, True)


def test_an_outage_of_a_minute_is_waited_out(world):
    assert world.run(GOOD, f.ApiFault("is_away").after_deletion(2).lasting(60), permissions=RELEASED).exit == 0


def test_two_objections_are_both_findings(world):
    run = world.run("set-arg metrics-bind-address=0.0.0.0:10250 nodeport-addresses=198.51.100.0/24")
    assert (run.exit, [each["level"] for each in run.json["findings"]]) == (2, ["objection"] * 2)


def test_a_run_that_slept_through_its_lock_writes_nothing_more(world):
    first = world.start(GOOD, f.Suspend(60, is_asleep=True).after_deletion(), permissions=RELEASED)
    world.wait(2)
    assert world.run("undo", host="desktop").exit == 0
    count = len(first.writes)
    assert (world.finish(first).exit, len(first.writes), outcome(world)) == (4, count, "undone")


def test_a_second_operator_is_refused(world):
    first = world.start(f"{GOOD} --soak 30s")
    world.wait(5)
    assert "operator on laptop (pid 100) is changing" in world.run("undo", host="desktop").report.error
    assert world.finish(first).exit == 0


@pytest.mark.parametrize(("edit", "exit"), [("comment", 0), ("label", 3), ("restart", 3), ("strategy", 3), ("file", 3)])
def test_another_writer_during_the_rollout(world, edit, exit):
    run = world.run(GOOD, f.Colleague(edit).after_deletion(2), permissions=RELEASED)
    assert (run.exit, "field manager colleague" in run.report.error) == (exit, bool(exit))
    assert world.strategy == "RollingUpdate"


def test_nodes_that_join_leave_and_die_during_a_rollout():
    with World(8) as world:
        churn = [fault.after_deletion(2) for fault in (f.Joins(), f.Leaves("node7"), f.Dies("node8"))]
        run = world.run(GOOD, *churn)
        assert run.states() == {f"node{n}": "verified" for n in (1, 2, 3, 4, 5, 6, 9)} | {"node8": "skipped"}


@both_ways
@pytest.mark.parametrize("then", ["resume", "undo"])
@pytest.mark.parametrize("stop", [f.Kill, f.Signal])
@pytest.mark.parametrize("side", ["before", "after"])
def test_stopped_at_each_write(permissions, then, stop, side):
    for write in itertools.count(1):
        with World() as world:
            before = world.contents
            run = world.run(GOOD, stop().when(side, nth=write), permissions=permissions)
            if run.exit != KILLED and not run.signals:
                assert write > 10
                return
            assert world.run(then, host="desktop").exit == 0
            is_made = then == "resume" and run.exit != 3 and bool(run.writes)
            assert (world.contents != before) == is_made
            world.wait(5)
            assert {node.working.settings for node in world.nodes.values()} == {world.configured}
            assert world.strategy == "RollingUpdate"


@pytest.mark.parametrize(("how", "waited"), [("1", "after 30s"), ("loudly", "after 6s: proxyconnect")])
def test_a_silent_canary_is_given_up_sooner_if_its_log_says_why(world, how, waited):
    run = world.run(f"set-env HANG={how}")
    assert run.exit == 3
    assert waited in run.report.error


def test_a_canary_whose_traffic_is_dead_is_given_up_as_soon(world):
    run = world.run("set-env DEAD=1")
    assert (run.exit, twins.reasons(run.json)) == (3, {"node1": "TrafficDead"})
    assert run.report.seconds < 15


def test_a_canary_that_is_only_slow_to_show_its_traffic_is_waited_for(world):
    assert world.run(GOOD, f.Slow("node1", 20).after_deletion()).exit == 0


def test_a_slow_start_in_nftables_mode_outlasts_an_error_in_its_log(world, monkeypatch):
    error = 'E0101 00:00:00.0 1 reflector.go:1] "Failed to watch" err="too many requests"\n'
    monkeypatch.setattr(Proxy, "log", lambda self, log=Proxy.log, **how: error + log(self, **how))
    world.nodes["node1"].cleans_for = 20
    assert world.run("set-mode nftables").exit == 0


def test_verify_does_not_pass_a_health_port_that_another_program_holds(world):
    line = "healthz-bind-address=0.0.0.0:19256"
    assert (world.run(f"set-arg {line}").exit, world.run(f"verify {line}").exit) == (0, 0)
    run = world.run(f"verify {line}", f.PortTaken("node2", 19256))
    assert (run.exit, twins.reasons(run.json)["node2"]) == (5, "PortTaken")


def test_a_lock_that_was_taken_by_a_try_whose_answer_was_lost_is_no_refusal(world):
    faults = (
        f.ApiFault("loss_rate", 1).after_write(1).lasting(0.01),
        f.Refuse("create", "configmaps", 403).after_write(1),
    )
    run = world.run(GOOD, *faults)
    assert (run.has_lost_replies, run.exit, outcome(world)) == (True, 0, "done")


def late_reports(world, seconds):
    for node in world.nodes.values():
        node.reports_after = seconds


def test_the_next_node_and_the_end_wait_for_a_late_report(world):
    late_reports(world, 4)
    run = world.run(f"{GOOD} --no-trial --probe none")
    assert (run.exit, run.touched["node3"] - run.touched["node2"] > 2.5) == (0, True)
    assert all(pod["status"]["ready"] for pod in world.control_plane.pods["node3"].values())
    assert sum(1 for line in run.said if " verified" in line and line.startswith("node")) == 3


def test_a_check_waits_for_the_kubelets_report(world):
    late_reports(world, 4)
    run = world.run(f"{GOOD} --no-trial --probe none --check true")
    assert (run.exit, run.touched["node3"] - run.touched["node2"] > 2.5) == (0, True)


@pytest.mark.parametrize("flags", ["", "--no-trial --probe none"])
def test_a_crash_before_the_kubelets_first_report_costs_only_the_canary(world, flags):
    late_reports(world, 4)
    run = world.run(f"set-env LATER=0.3 {flags}")
    assert (run.exit, set(run.touched)) == (3, {"node1"})


def test_a_request_that_hangs_does_not_outlive_the_lock(world):
    hang = f.ApiFault("hangs").when("after", "PATCH", "daemonsets", nth=2, delay=0.02).lasting(2)
    first = world.run(GOOD, hang, f.SecondOperator("undo").at(5), permissions=RELEASED)
    took_over = next(line for line in world.lines if "undoing" in line)
    assert all(moment < float(took_over.split()[0]) for moment in first.touched.values())
    assert first.touched


@pytest.mark.parametrize("flags", ["--canary-node node3", "--dry-run"])
def test_a_node_that_a_failed_change_reached_and_that_cannot_be_read_stops_the_next_change(world, flags):
    assert world.run("set-env BREAK=1 --no-rollback").exit == 4
    world.nodes["node1"].stall()
    run = world.run(f"{GOOD} {flags}")
    assert (run.exit, run.touched) == (2, {})
    assert "reached node1, which cannot be read" in run.report.error


def test_a_pod_that_was_never_scheduled_and_does_not_go_is_not_blamed_on_the_kubelet(world):
    faults = f.Pause("scheduler").after_deletion(), f.Finalizers().after_deletion(delay=20)
    run = world.run(GOOD, *faults, permissions=RELEASED)
    assert (run.exit, outcome(world)) == (4, "rolling-back")
    assert "kubelet" not in run.text
    assert world.run("set-env BREAK=1 --max-unavailable 2").touched.keys() <= {"node1"}


def test_a_node_that_was_only_starting_beforehand_counts_against_the_budget():
    with World(4) as world:
        world.run("history", f.DeletesPod("node4"))
        world.wait(1.2)  # its new process runs, and has not opened its port yet
        assert world.run(f"{GOOD} --check true", permissions=RELEASED, check=5).exit == 0


def test_a_node_that_had_no_pod_yet_and_then_lost_a_working_one_to_us_is_not_recorded_as_failing(world):
    world.join()
    stop = f.Signal("SIGINT").after_deletion(4, delay=0.1)
    run = world.run(f"{GOOD} --canary-node node1", stop)
    assert (run.exit, "node4" in run.touched, "already failing on node4" in run.text) == (4, True, True)
    assert not world.changes[-1].get("failing")


def test_a_new_pod_that_is_deleted_before_it_starts_and_does_not_go_keeps_its_node_in_the_budget(world):
    faults = f.DeletesPod("node2").after_deletion(2, delay=0.65), f.Finalizers().after_deletion(2, delay=0.64)
    run = world.run(GOOD, *faults, permissions=RELEASED)
    assert (run.exit, "node3" in run.touched) == (4, False)


def test_status_advises_a_restart_for_a_broken_pod_that_a_taint_kept_from_its_rollback(world):
    taint = f.Taint("node1").after_deletion(delay=5)
    assert world.run("set-env HANG=1", taint, permissions=Permissions(without=[("create", "pods")])).exit == 4
    taint.heal()
    assert "kubectl kproxy restart --node node1" in world.run("status").text
    assert (world.run("restart --node node1").exit, world.serving) == (0, NODES)


@pytest.mark.parametrize("delay", [1.3, 1.4, 1.5, 1.6])
def test_a_node_that_dies_between_its_two_ports_being_asked_lets_no_other_follow(world, delay):
    line = "set-arg healthz-bind-address=0.0.0.0:19256 --no-trial --probe none"
    run = world.run(line, f.ApiFault("distance", 0.2), f.Dies("node2").after_deletion(2, delay=delay))
    assert run.touched.get("node3", 0) < run.touched["node2"] + delay + 1


@pytest.mark.parametrize("seed", range(8))
def test_a_node_that_comes_up_while_its_deletion_fails_counts_against_the_budget_again(seed):
    with World(seed=seed) as world:
        faults = f.Admission("controller"), f.Refuse("delete", "pods").lasting(5), f.Crashes("node3")
        run = world.run(f"{GOOD} --no-trial --probe none --no-rollback", *(each.after_deletion(2) for each in faults))
        assert (run.exit, world.serving) == (4, {"node1", "node3"})
