"""Changes on simulated k3s and RKE2 nodes. The invariants are checked at each step."""

import pytest

from kubectl_kproxy.rollout import pacing
from kubectl_kproxy.targets.nodefiles.executor import NodeFilesExecutor
from tests.simulator import faults as f
from tests.simulator import k3s, proxy
from tests.simulator.invariants import SECRET, Violation
from tests.simulator.k3s import VIA, K3s
from tests.simulator.k3s_scenarios import play

CHANGE = f"set-arg profiling {VIA}"


def on_write(fault, nth=1, delay=0):
    return fault.when("after", "PUT", nth=nth, delay=delay)


@pytest.mark.parametrize("first", range(0, 100, 50))
def test_random_scenarios_keep_the_invariants(first):
    assert {run.exit for seed in range(first, first + 50) for run in play(seed).runs} >= {0, 2, 3, 4}


@pytest.mark.parametrize(
    ("owner", "name", "instead", "number"),
    [(pacing, "_suits_the_servers", lambda *_: True, 1), (NodeFilesExecutor, "_keep", lambda *_: None, 6)],
)
def test_the_scenarios_notice_a_missing_safeguard(monkeypatch, owner, name, instead, number):
    monkeypatch.setattr(owner, name, instead)
    with pytest.raises(Violation) as caught, K3s(4, servers=3) as world:
        world.run(f"{CHANGE} --max-unavailable 100%")
    assert caught.value.number == number


def test_agents_go_first_and_undo_gives_the_same_bytes():
    with K3s(5, servers=3) as world:
        before = world.contents
        run = world.run(f"{CHANGE} --max-unavailable 100% --check true")
        assert (run.exit, list(run.touched)) == (0, ["node4", "node5", "node1", "node2", "node3"])
        assert not world.run(CHANGE).writes
        assert "--via ssh" in world.run("undo").report.hint
        assert (world.run(f"undo {VIA}").exit, world.contents) == (0, before)
        assert not world.run(f"undo {VIA}").writes


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("set-arg feature-gates=Nope=true", "Crashed"),
        (f"set-env {proxy.HANGS}=1", "PortClosed"),
        (f"set-env {proxy.TRAFFIC_DIES}=1 --probe-image busybox", "TrafficDead"),
        (f"set-env {proxy.CRASHES_LATER}=200 --soak 5m", "Crashed"),
        ("set-arg profiling --check false", "Verified"),
    ],
)
@pytest.mark.parametrize("nodes", [1, 3])
def test_a_failure_costs_one_node_which_was_never_confirmed(more, reason, nodes):
    with K3s(nodes) as world:
        run = world.run(f"{more} {VIA}")
        assert (run.exit, list(run.touched)) == (3, [f"node{min(nodes, 2)}"])
        assert list(run.reasons().values()) == [reason]
        assert not any("keeps its files" in line for line in world.lines)


@pytest.mark.parametrize(
    "fault", [f.Kill(), k3s.NoShell("node2"), f.ApiFault("is_away"), k3s.Reboots("node2")], ids=str
)
def test_a_node_that_is_not_confirmed_restores_itself(fault):
    with K3s() as world:
        before = world.contents
        run = world.run(f"{CHANGE} --soak 1m", on_write(fault))
        world.wait(100)
        assert (run.exit != 0, world.contents, world.serving) == (True, before, set(world.nodes))


def test_a_node_that_goes_not_ready_after_its_turn_has_failed():
    with K3s() as world:
        world.clock.after(20, world.nodes["node2"].stall)
        run = world.run(f"{CHANGE} --soak 5m")
        assert (run.exit, run.reasons(), list(run.touched)) == (3, {"node2": "WentNotReady"}, ["node2"])


def test_no_server_is_restarted_while_another_is_down():
    with K3s(4, servers=3) as world:
        run = world.run(f"{CHANGE} --soak 2m", on_write(dies := f.Dies("node3")))
        assert (run.exit, list(run.touched)) == (4, ["node4"])
        assert "while node3 is NotReady" in run.report.error
        assert "unhealthy on node3" in world.run(f"resume {VIA}").report.error
        dies.heal()
        world.wait(30)
        assert list(world.run(f"resume {VIA}").touched) == ["node1", "node2", "node3"]


@pytest.mark.parametrize("delay", [0.5, 2, 4])
def test_a_server_that_dies_unnoticed_before_its_turn_stops_the_other_servers(delay):
    with K3s(4, servers=3) as world:
        run = world.run(f"{CHANGE} --node-timeout 10s", on_write(f.Dies("node1"), delay=delay))
        assert (run.exit, run.touched.keys() & {"node2", "node3"}) == (4, set())
        assert "while node1 is" in run.report.error


def test_a_write_of_the_record_that_lands_after_the_wait_for_it_is_reported():
    outcomes = set()
    for seed in range(12):
        with K3s(1, servers=1, seed=seed) as world:
            run = world.run(f"set-arg feature-gates=Nope=true {VIA}", on_write(f.Signal("SIGINT"), delay=1))
            assert run.report.outcome == world.changes[-1]["outcome"]
            outcomes.add((run.report.outcome, "does not answer" in run.report.error))
    assert ("rolling-back", True) in outcomes


def test_no_node_is_told_to_keep_its_files_once_a_pause_has_given_up_the_lock():
    for milliseconds in range(10_000, 14_000, 100):
        with K3s(3, seed=1) as world:
            assert world.run(f"{CHANGE} --timeout {milliseconds}ms").exit in (0, 4)


def test_a_credential_is_asked_for_again_to_resume():
    with K3s() as world:
        line = f"set-env UPSTREAM=http://u:{SECRET}@host {VIA}"
        assert world.run(f"{line} --canary-only").exit == 4
        assert "never stored" in world.run(f"resume {VIA}").report.error
        assert (world.run(line).exit, len(world.changes)) == (0, 1)
        run = world.run(f"apply {VIA}")
        assert (run.exit, run.report.hint) == (
            5,
            "for the remaining variables: kubectl kproxy set-env UPSTREAM=VALUE --via COMMAND",
        )


def test_a_node_that_joins_is_the_only_one_that_apply_restarts():
    with K3s() as world:
        world.run(CHANGE)
        world.join()
        world.wait(10)
        run = world.run(f"apply {VIA}")
        assert (run.exit, list(run.touched), len(run.states())) == (0, ["node4"], 4)
        assert list(world.run(f"restart --node node3 {VIA}").touched) == ["node3"]
        run = world.run(f"undo 1 {VIA}")
        assert (run.exit, list(run.states())) == (0, ["node1", "node2", "node3"])
        assert "did not change node4" in run.text


def test_a_rollback_takes_only_its_own_lines_out_of_a_file_that_was_edited_meanwhile():
    with K3s() as world:
        run = world.run(f"set-env A=1 {VIA} --check false", on_write(k3s.Edits("node2")))
        node = world.nodes["node2"]
        assert (run.exit, [name[:4] for name, _ in node.process.settings.env]) == (3, ["MARK", "K3S_"])


def test_a_file_that_is_edited_between_the_reading_and_the_write_is_kept():
    with K3s() as world:
        run = world.run(f"set-env A=1 {VIA}", k3s.Edits("node3").when("after", "PUT"))
        assert run.exit == 3
        assert "node3 was not changed: someone else has changed" in run.report.error


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("set-arg profiling --via true", "contains neither"),
        ('set-arg profiling --via "a \'{node}"', "cannot be split"),
        ("set-arg profiling --via pod", "needs an image"),
        ("set-arg profiling --probe-image a", "add --via"),
        (f"{CHANGE} --no-wait", "--via cannot be used with"),
        (f"{CHANGE} --node node1 --for 5m", "cannot be used with --for"),
        (f"{CHANGE} --canary-node node9", "not a Ready node"),
        (f"set-arg v=2 {VIA}", "would stop k3s"),
        (f"restart --node node9 {VIA}", "no Ready Linux node"),
        ("no-proxy sync --static-pods", "needs --via"),
        (f"no-proxy sync {VIA}", "add --static-pods"),
        (f"set-image a/kube-proxy:v1 --pause-image {VIA}", "add --repository"),
    ],
)
def test_refusals(line, words):
    with K3s() as world:
        run = world.run(line)
        assert run.exit == 2
        assert words in run.text


def test_on_rke2_the_old_pod_is_not_taken_for_the_new_one():
    with K3s(machine=k3s.Rke2Machine) as world:
        before = world.contents
        assert world.run(f"set-env A=1 {VIA}").exit == world.run(CHANGE).exit == 0
        run = world.run(f"set-arg feature-gates=Nope=true {VIA}")
        assert (run.exit, run.reasons()) == (3, {"node2": "PortClosed"})
        world.wait(10)
        assert world.run(f"restart --node node2 {VIA}").reasons() == {"node2": "ValueNotShown"}
        assert world.run(f"undo 2 {VIA}").exit == world.run(f"undo 1 {VIA}").exit == 0
        assert world.contents == before


@pytest.mark.parametrize("machine", [k3s.Machine, k3s.Rke2Machine])
def test_a_credential_that_would_land_in_an_annotation_of_the_node_is_refused(machine):
    with K3s(machine=machine) as world:
        lines = [f"set-env K3S_PASS={SECRET}", f"set-env HTTPS_PROXY=http://u:{SECRET}@proxy:3128"]
        runs = [world.run(f"{line} {VIA}") for line in lines]
        assert [run.exit for run in runs] == [2, 0 if machine is k3s.Machine else 2]
        assert "would publish it in an annotation of the Node" in runs[0].report.error


@pytest.mark.parametrize(("first", "then"), [("A: 1", "A: 2"), ("PASSWORD: hunter2a", "PASSWORD: hunter2b")])
def test_an_edited_file_is_not_taken_for_the_paused_change(tmp_path, first, then):
    def apply(variable, flags=""):
        (tmp_path / "s.yaml").write_text(f"format: 2\nenv: {{{variable}}}\n")
        return world.run(f"apply -f {tmp_path}/s.yaml {VIA} {flags}")

    with K3s() as world:
        assert apply(first, "--canary-only").exit == 4
        assert "a change with other settings" in apply(then).report.error
        assert apply(then, "--force").exit == 0
        name, _, value = then.partition(": ")
        assert {node.working.settings.variable(name) for node in world.nodes.values()} == {value}


@pytest.mark.parametrize("setting", ["A=1", "PASSWORD=hunter2"])
def test_the_same_settings_in_other_words_finish_the_paused_change(tmp_path, setting):
    (tmp_path / "s.yaml").write_text(f"format: 2\nenv: {{{setting.replace('=', ': ')}}}\n")
    with K3s() as world:
        assert world.run(f"set-env {setting} --canary-only {VIA}").exit == 4
        assert (world.run(f"apply -f {tmp_path}/s.yaml {VIA}").exit, len(world.changes)) == (0, 1)


def test_on_rke2_a_kube_proxy_that_ends_after_it_has_passed_stops_the_change():
    with K3s(6, machine=k3s.Rke2Machine) as world:
        canary = world.nodes["node2"]
        world.clock.after(15, lambda: canary._end(canary.process))
        run = world.run(CHANGE)
        assert (run.exit, run.states()["node2"], len(run.touched) < 6) == (3, "failed", True)


def test_status_during_a_change_on_the_nodes_says_to_wait():
    with K3s() as world:
        change = world.start(f"{CHANGE} --soak 1m")
        world.wait(20)
        (finding,) = [each for each in world.run("status").json["findings"] if each["reason"] == "LockHeld"]
        assert (finding["hint"].startswith("wait"), world.finish(change).exit) == (True, 0)


def test_a_rollback_does_not_restart_a_crash_looping_node_that_is_up_while_another_is_down():
    run, *_ = play(3163).runs
    assert (run.line.startswith("set-env LATER"), run.exit, run.touched["node1"] < 5) == (True, 4, True)


def test_in_a_long_rollback_no_node_restores_itself_out_of_turn():
    with K3s(8) as world:
        run = world.run(
            f"set-arg metrics-bind-address=0.0.0.0:19249 {VIA} --node-timeout 10s", f.PortTaken("node1", 19249)
        )
        assert (run.exit, any("expired" in line for line in world.lines)) == (3, False)
