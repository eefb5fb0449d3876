"""A cluster that is in use comes to no harm, and the exit code is true of its traffic. In the simulator."""

import json
import shlex

import pytest

from kubectl_kproxy.plan.durability import Ownership
from kubectl_kproxy.reasons import FindingReason
from tests.simulator import faults as f
from tests.simulator.wire import Permissions
from tests.simulator.world import ADMIN, RELEASED, World

NODES = {"node1", "node2", "node3"}
GOOD = "set-arg profiling"
SELDOM = "set-arg iptables-min-sync-period=30m iptables-sync-period=1h"
SURGE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def patch(field, value):
    steps = [{"op": "add", "path": f"/spec/template/spec/containers/0/{field}", "value": value}]
    return shlex.join(["patch", "--type=json", "-p", json.dumps(steps)])


def everywhere(fault, *arguments):
    return [fault(name, *arguments) for name in sorted(NODES)]


def workloads(world):
    return {name for name in world.server.objects["pods"] if name.startswith("app-")}


def reasons(run):
    return [each["reason"] for each in run.json["findings"]]


# Full nodes. The checker fails a test at the moment of an eviction.


@pytest.mark.parametrize("resource", ["pods", "cpu"])
@pytest.mark.parametrize("strategy", [{"type": "RollingUpdate"}, SURGE], ids=["no surge", "surge"])
@pytest.mark.parametrize(
    ("line", "exit"),
    [(GOOD, 0), ("set-env HANG=1", 3), (f"{GOOD} --node node2 --for 1m", 0), ("restart --node node2", 0)],
)
@pytest.mark.parametrize("distance", [0, 0.8])
def test_nothing_is_evicted_from_full_nodes(resource, strategy, line, exit, distance):
    with World(updateStrategy=strategy) as world:
        world.run(patch("resources", {"requests": {"cpu": "100m"}}))
        run = world.run(line, *everywhere(f.Full, resource), f.ApiFault("distance", distance))
        world.wait(90)
        assert (run.exit, len(workloads(world)), world.serving) == (exit, 3, NODES)
        assert world.strategy == "RollingUpdate"


def test_the_canary_is_a_node_with_room_for_the_probe(world):
    run = world.run("set-env DEAD=1", f.Full("node1"), f.Full("node2"))
    assert (run.exit, run.reasons()) == (3, {"node3": "TrafficDead"})


def test_with_no_room_for_the_probe_anywhere_that_is_said(world):
    run = world.run(GOOD, *everywhere(f.Full))
    assert (run.exit, "node1 verified (canary)" in run.said) == (0, True)
    assert "traffic was not tested on node1, node2 and node3: the probe pod does not run" in run.report.summary


@pytest.mark.parametrize(
    ("full", "flags", "is_slowed"),
    [(12, "--max-unavailable 4", True), (11, "--max-unavailable 4", False), (12, "--max-unavailable 1", False)],
)
def test_a_rollout_that_full_nodes_slow_down_says_why_once(full, flags, is_slowed):
    with World(12) as world:
        run = world.run(f"{GOOD} {flags}", *(f.Full(f"node{at}") for at in range(1, full + 1)))
        assert run.exit == 0
        assert run.text.count("cannot be tested on node1: the probe pod does not run: Node didn't have enough") == 1
        assert run.text.count("cannot be tested") == 1
        assert run.text.count("testing Service traffic before the change") == 3
        assert run.said.count("trying more nodes as the canary") == 1
        assert run.text.count("changing one node at a time") == int(is_slowed)


def test_a_probe_that_starts_nowhere_is_given_up_and_the_budget_is_used():
    with World(40) as world:
        run = world.run(f"{GOOD} --max-unavailable 10", f.ProbesCannotStart())
        assert run.exit == 0
        assert "traffic was not tested on node" in run.report.summary
        assert sum(node.failed_probes for node in world.nodes.values()) == 5
        assert run.report.seconds < 40


def test_the_canary_is_a_node_on_which_the_probe_starts():
    with World(8) as world:
        run = world.run("set-env DEAD=1", f.ProbesCannotStart(spared=("node5",)))
        assert (run.exit, run.reasons()) == (3, {"node5": "TrafficDead"})


@pytest.mark.parametrize("side", ["requests", "limits"])
def test_a_larger_request_that_would_evict_is_refused(world, side):
    line = patch("resources", {side: {"cpu": "500m"}})
    run = world.run(line, f.Full("node3", "cpu"))
    assert (run.exit, reasons(run)[-1]) == (2, "NoRoom")
    assert "500m of cpu, so other pods would be evicted from node3" in run.report.error
    assert "Free capacity is not checked" in world.run(f"{line} --dry-run", permissions=RELEASED).text


# Traffic.


def test_a_long_sync_period_before_the_change_does_not_turn_the_traffic_test_off(world):
    assert world.run("set-arg iptables-min-sync-period=20s").exit == 0
    run = world.run(SELDOM)
    assert (run.exit, run.reasons()) == (3, {"node1": "TrafficDead"})


@pytest.mark.parametrize(("line", "exit", "touched"), [(SELDOM, 3, {"node1"}), (GOOD, 0, NODES)])
def test_nor_do_slow_syncs(world, line, exit, touched):
    run = world.run(line, *everywhere(f.SlowSyncs, 45))
    assert (run.exit, set(run.touched)) == (exit, touched)
    assert FindingReason.ALREADY_FAILING not in reasons(run)


@pytest.mark.parametrize("when", ["before", "after"])
def test_nor_does_a_probe_pod_that_is_slow_to_start(world, when):
    slow = everywhere(f.Slow, 80)
    run = world.run("set-env DEAD=1", *(slow if when == "before" else [each.after_deletion() for each in slow]))
    assert (run.exit, len(run.touched)) == (3, 1)


def test_a_canary_whose_probe_is_refused_only_afterwards_has_shown_nothing(world):
    run = world.run(GOOD, f.Refuse("create", "services", 403).after_deletion())
    assert (run.exit, run.reasons()) == (3, {"node1": "TrafficUntested"})


def test_a_node_whose_traffic_fails_already_is_no_canary_and_is_named(world):
    run = world.run(GOOD, f.DropsTraffic("node1"))
    assert (run.exit, "node2 verified (canary)" in run.said) == (5, True)
    assert run.reasons() == {"node1": "TrafficStillFails", "node2": "Verified", "node3": "Verified"}
    assert "failed before this change, and still fails" in run.report.summary


def test_so_a_change_that_kills_traffic_fails_on_another(world):
    run = world.run("set-env DEAD=1", f.DropsTraffic("node1"))
    assert (run.exit, set(run.touched)) == (3, {"node2"})


def test_where_it_fails_everywhere_each_node_is_probed_and_the_exit_code_is_5():
    with World(6) as world:
        run = world.run(f"{GOOD} --soak 5s", *map(f.DropsTraffic, world.nodes))
        assert (run.exit, run.probed, len(run.touched)) == (5, set(world.nodes), 6)
        assert "traffic was not tested again" in world.run(GOOD).text


@pytest.mark.parametrize("fault", [f.DropsTraffic, f.Full])
@pytest.mark.parametrize(("count", "flags"), [(1, "--canary-node node1"), (3, "--canary-node node1"), (4, "")])
def test_after_a_canary_that_shows_nothing_the_first_node_that_can_stops_the_change(fault, count, flags):
    with World(8) as world:
        unfit = list(world.nodes)[:count]
        run = world.run(f"set-env DEAD=1 --max-unavailable 100% {flags}", *map(fault, unfit))
        assert (run.exit, len(set(run.touched) - set(unfit))) == (3, 1)


def test_a_restart_probes_every_node_that_it_names(world):
    run = world.run("restart --node node1 --node node2", f.DropsTraffic("node2"))
    assert (run.exit, run.reasons()["node2"]) == (5, "TrafficStillFails")


def test_a_resumed_change_also_waits_by_the_period_that_was_running(world):
    assert world.run("set-arg iptables-min-sync-period=60s iptables-sync-period=2m --node-timeout 90s").exit == 0
    assert [world.run(line).exit for line in (f"{GOOD} --canary-only", "resume")] == [4, 0]


@pytest.mark.parametrize(("helps", "exit", "words"), [(False, 5, "still fails"), (True, 0, "works again on node2")])
def test_a_restart_says_whether_it_has_helped(world, helps, exit, words):
    firewall = f.DropsTraffic("node2")
    run = world.start("restart --node node2", firewall)
    if helps:
        world.clock.run(100, lambda: bool(run.touched))
        firewall.heal()
    assert (world.finish(run).exit, words in run.report.summary) == (exit, True)


@pytest.mark.parametrize(("health", "port"), [("0.0.0.0:10256", 10256), ("127.0.0.1:10256", None)])
def test_in_ipvs_mode_the_probe_opens_no_way_to_the_kubelet(world, health, port):
    assert world.run(f"set-arg proxy-mode=ipvs healthz-bind-address={health} --probe none").exit == 0
    assert (world.run("set-env A=1").exit, world.run("probe").exit) == (0, 0)
    services = [event["object"] for _, event in world.server.log["services"][1:]]
    backends = {event["object"]["ports"][0]["port"] for _, event in world.server.log["endpointslices"][1:]}
    assert ({each["spec"].get("type") for each in services}, backends) == ({port and "NodePort"}, {port or 10250})


# The control plane.


@pytest.mark.parametrize("fault", [lambda: f.Pause("scheduler"), f.Admission, f.WebhookDown])
@pytest.mark.parametrize("write", range(4, 10))
def test_when_pods_stop_coming_after_the_write_one_node_at_most_is_lost(world, fault, write):
    world.run(GOOD, fault().after_write(write))
    world.wait(3600)
    assert len(world.serving) >= 2


@pytest.mark.parametrize("permissions", [ADMIN, Permissions("look", "change", "trial")], ids=["admin", "trial"])
@pytest.mark.parametrize(("fault", "words"), [(f.WebhookDown, "failed calling webhook"), (f.Quota, "exceeded quota")])
@pytest.mark.parametrize("line", [GOOD, "restart", "restart --node node1"])
def test_what_would_refuse_every_new_pod_is_found_before_any_write(world, permissions, fault, words, line):
    run = world.run(line, fault(), permissions=permissions)
    assert (run.exit, words in run.report.error, run.writes) == (2, True, [])


def test_a_policy_that_refuses_the_controller_too_is_found_by_asking_as_the_controller(world):
    run = world.run(GOOD, f.Admission("operator"), f.Admission("controller"))
    assert (run.exit, "denied by a policy" in run.report.error) == (2, True)


def test_a_quota_that_is_only_full_costs_the_trial(world):
    run = world.run(GOOD, f.Quota(excess=0))
    assert (run.exit, reasons(run), world.serving) == (0, ["NoTrial"], NODES)


@pytest.mark.parametrize("permissions", [ADMIN, RELEASED], ids=["dry run", "no dry run"])
@pytest.mark.parametrize(
    ("line", "noted"),
    [
        ("set-image --repository mirror.example", "image to cache.internal/mirror.example/kube-proxy"),
        ("no-proxy add .corp.example", "NO_PROXY to .corp.example,.injected.internal"),
    ],
)
def test_what_admission_adds_is_noted_and_fails_nothing(world, permissions, line, noted):
    run = world.run(line, f.Mutates(), permissions=permissions)
    assert (run.exit, run.text.count(f"an admission webhook or policy changes {noted}")) == (0, 1)
    assert (world.run(line).writes, world.run("status").exit) == ([], 0)
    assert world.run("undo", permissions=permissions).exit == 0
    assert world.run(f"{line} --check false", permissions=permissions).exit == 3
    assert [world.run(each, permissions=permissions).exit for each in (f"{line} --canary-only", "resume")] == [4, 0]


def test_verify_passes_what_admission_has_only_added_to(world, tmp_path):
    world.run("no-proxy add .corp.example", f.Mutates())
    (tmp_path / "s.yaml").write_text("format: 2\nenv: {NO_PROXY: .corp.example}\n")
    assert world.run(f"verify -f {tmp_path}/s.yaml").exit == 0


def test_a_value_that_admission_replaces_is_refused_or_unproven_and_can_be_undone(world):
    def override(self, resource, body, user):
        if resource == "pods" and "kube-proxy" in body["metadata"].get("labels", {}).values():
            container = body["spec"]["containers"][0]
            env = [entry | {"value": "2"} if entry["name"] == "A" else entry for entry in container["env"]]
            return body | {"spec": body["spec"] | {"containers": [container | {"env": env}]}}
        return None

    policy = type("Policy", (f.Mutates,), {"_admit": override})
    assert "an admission webhook or policy changes A to 2" in world.run("set-env A=1", policy()).report.error
    run = world.run("set-env A=1", permissions=RELEASED)
    assert (run.exit, set(run.reasons().values())) == (5, {"ChangedByAdmission"})
    assert world.run("undo").exit == 0


def test_a_node_that_a_closed_change_left_failing_and_that_cannot_be_read_stops_the_next_change(world):
    assert world.run("restart --node node3", f.SyncsFail("node3").after_deletion()).exit == 4
    run = world.run(GOOD, f.KubeletStalls("node3"))
    assert (run.exit, "change 1 failed on node3, which cannot be read" in run.report.error) == (2, True)


@pytest.mark.parametrize("line", ["resume", "set-env A=1"])
def test_a_canary_that_a_rollback_left_failing_is_not_forgotten_minutes_later(world, line):
    first = world.run(f"{GOOD} --canary-node node2", f.SyncsFail("node2").after_deletion())
    assert (first.exit, world.changes[-1]["outcome"]) == (4, "rolling-back")
    world.wait(600)
    run = world.run(line)
    assert (run.exit, "node2 failing" in run.text) == (4, True)
    assert set(run.touched) <= {"node2"}


def test_a_scheduler_that_has_cost_a_node_which_then_died_costs_no_second_one(world):
    first = world.run(
        GOOD, f.Pause("scheduler"), f.Dies("node1").after_deletion(delay=5), permissions=Permissions("look", "change")
    )
    assert (first.exit, world.changes[-1]["outcome"]) == (4, "rolled-back")
    run = world.run(GOOD)
    assert (run.exit, "is waiting for a scheduler" in run.report.error) == (2, True)


def test_ctrl_c_does_not_wait_for_a_check_that_hangs(world):
    run = world.run(GOOD, f.ApiFault("hangs").at(0.05), f.Signal("SIGINT").at(1))
    assert (run.exit, world.clock.now - run.began < 3) == (2, True)


# Changes that take their time.


def test_a_first_sync_of_two_minutes_passes(world):
    assert world.run(GOOD, f.SlowSyncs("node1", 120).after_deletion()).exit == 0


def test_a_check_that_takes_ten_minutes_passes_and_the_trials_deadline_is_said(world):
    run = world.run(f"{GOOD} --check slow", check=600)
    assert (run.exit, "the canary reverts by itself within 67 minutes" in run.text) == (0, True)


def test_an_old_pod_that_is_slow_to_end_does_not_fail_a_trial_that_needs_its_port(world):
    assert world.run("set-arg bind-address-hard-fail", *everywhere(f.Lingers)).exit == 0


@pytest.mark.parametrize("flags", ["", "--no-trial", "--max-unavailable 100%"])
def test_a_liveness_probe_that_fails_late_costs_one_node(world, flags):
    probe = {"exec": {"command": ["false"]}, "initialDelaySeconds": 30}
    run = world.run(f"{patch('livenessProbe', probe)} {flags}")
    assert (run.exit, set(run.touched)) == (3, {"node1"})


def test_a_liveness_probe_that_the_pods_have_is_not_waited_for_again(world):
    first = world.run(patch("livenessProbe", {"exec": {"command": ["true"]}}))
    lines = (GOOD, "set-image --repository mirror.example")
    watched = ["the canary is watched for 36s" in run.text for run in (first, *map(world.run, lines))]
    assert watched == [True, False, True]


# Values.


def local_service(world):
    spec = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": [{"port": 80}]}
    world.server.create("services", {"metadata": {"name": "ingress", "namespace": "shop"}, "spec": spec}, "shop")


@pytest.mark.parametrize(
    "lines",
    [
        ["set-arg cluster-cidr=10.0.0.0/8"],
        [
            "set-arg cluster-cidr=10.0.0.0/8 detect-local-mode=BridgeInterface pod-bridge-interface=cni0",
            "set-arg detect-local-mode-",
        ],
    ],
)
def test_a_pod_range_that_comes_to_cover_the_nodes_is_an_objection(world, lines):
    local_service(world)
    *earlier, run = map(world.run, lines)
    assert ([each.exit for each in earlier], run.exit) == ([0] * len(earlier), 2)
    assert "externalTrafficPolicy Local: shop/ingress" in run.report.error


def test_but_not_without_such_a_service_or_when_it_covers_them_already(world):
    run = world.run("set-arg cluster-cidr=10.0.0.0/8")
    assert (run.exit, "WrongClusterCIDR" in reasons(run)) == (0, True)
    local_service(world)
    assert world.run("set-arg cluster-cidr=10.0.0.0/9").exit == 0


@pytest.mark.parametrize(
    ("values", "exit", "words"),
    [
        ("conntrack-max-per-core=1 conntrack-min=1000", 2, "from 262144 entries to 1000 entries"),
        ("conntrack-max-per-core=1", 0, "from 262144 entries to 131072 entries"),
        ("conntrack-min=1000000", 0, "from 262144 entries to 1000000 entries"),
    ],
)
def test_the_conntrack_tables_size_is_shown_and_has_a_floor(world, values, exit, words):
    for name in NODES:
        world.server.patch("nodes", name, {"status": {"capacity": {"cpu": "8"}}}, "kubelet")
    run = world.run(f"set-arg {values} --dry-run")
    assert (run.exit, words in run.text) == (exit, True)


# What is said.


def test_syncs_that_fail_everywhere_are_named_first_and_not_blamed_on_the_change(world):
    run = world.run(GOOD, *everywhere(f.SyncsFail))
    assert FindingReason.ALREADY_FAILING in reasons(run)
    warning = next(at for at, line in enumerate(run.said) if "already failing on node1, node2 and node3" in line)
    assert "the rules cannot be applied" in run.said[warning]
    assert warning < next(at for at, line in enumerate(run.said) if "the canary reverts by itself" in line)
    assert run.report.error.startswith("kube-proxy still fails on node1 (canary), as it did before this change")
    assert set(run.touched) == {"node1"}


def test_a_repeated_value_and_verify_agree_about_failing_syncs(world):
    world.run(GOOD)
    assert [world.run(line, f.SyncsFail("node2")).exit for line in (GOOD, "verify profiling")] == [5, 5]


@pytest.mark.parametrize("error", [RuntimeError("a bug"), KeyboardInterrupt()])
def test_whatever_goes_wrong_after_a_write_the_exit_code_is_4(world, monkeypatch, error):
    def fail(*_):
        raise error

    world.watchdog.expects_a_bug = True
    monkeypatch.setattr(Ownership, "afterwards", fail)
    run = world.run(GOOD)
    assert (run.exit, "kubectl kproxy history" in run.report.hint) == (4, True)


@pytest.mark.parametrize("line", [GOOD, "set-mode nftables", "set-env A=1", "restart", "apply", "resume", "undo"])
def test_via_is_refused_where_a_daemonset_runs_kube_proxy(world, line):
    world.run("set-env B=1")
    run = world.run(f"{line} --via ssh")
    assert (run.exit, "check --context" in run.report.hint) == (2, True)


def test_status_during_a_rollout_says_who_is_changing_what_and_to_wait(world):
    rollout = world.start(GOOD, *everywhere(f.SlowSyncs, 4))
    world.clock.run(60, lambda: bool(rollout.writes))
    states = set()
    while len(rollout.touched) < 3:
        status = world.run("status", host="desktop")
        (finding,) = [each for each in status.json["findings"] if each["level"] != "note"]
        assert (
            finding["message"]
            == "operator on laptop (pid 100) is rolling out change 1 (set-arg profiling=true) right now"
        )
        assert (status.exit, finding["hint"].startswith("wait"), "undo" in status.text) == (5, True, False)
        states |= set(status.states().values())
        world.wait(0.2)
    assert (states, world.finish(rollout).exit) == ({"ok", "starting"}, 0)


def test_after_a_kill_it_advises_resume_or_undo_again(world):
    world.run(GOOD, f.Kill().after_deletion(3))
    world.wait(25)
    status = world.run("status", host="desktop")
    assert (status.exit, "kubectl kproxy resume" in status.text) == (1, True)
