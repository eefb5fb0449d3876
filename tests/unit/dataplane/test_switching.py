"""Changes of the mode and `cleanup`, on the simulator. Its kernel is a stand-in: tests/e2e has the real ones."""

from itertools import permutations

import pytest

from tests.simulator import faults as f
from tests.simulator.world import KILLED, RELEASED, World

MODES = ("iptables", "ipvs", "nftables")
NODES = ("node1", "node2", "node3")


@pytest.fixture
def world():
    with World(3) as made:
        yield made


def held(world):
    return {name: node.kernel.modes for name, node in world.nodes.items()}


def only(*modes):
    return {name: set(modes) for name in NODES}


@pytest.mark.parametrize(("old", "new"), list(permutations(MODES, 2)))
def test_each_move_and_its_undo_leave_only_the_running_mode(world, old, new):
    assert world.run(f"set-mode {old}").exit == 0
    run = world.run(f"set-mode {new}")
    assert (run.exit, held(world)) == (0, only(new))
    assert "no rules of another mode remain on node1, node2 and node3" in run.text
    assert (world.run("undo").exit, held(world)) == (0, only(old))
    assert not [name for name in world.server.objects["pods"] if "cleanup" in name]


@pytest.mark.parametrize("flags", ["", "--no-trial"])
def test_a_rollback_cleans_up_the_other_way(world, flags):
    run = world.run(f"set-mode ipvs {flags}", f.Rejects("node3"))
    assert (run.exit, held(world)) == (3, only("iptables"))


@pytest.mark.parametrize("line", ["resume", "undo"])
def test_a_switch_that_was_killed_is_cleaned_up_either_way(world, line):
    run = world.start("set-mode ipvs")
    world.clock.run(100, lambda: world.nodes["node2"].kernel.modes == {"iptables", "ipvs"})
    run.process.kill()
    assert world.finish(run).exit == KILLED
    assert (world.run(line).exit, held(world)) == (0, only("ipvs" if line == "resume" else "iptables"))


def test_a_killed_cleanup_leaves_no_object_for_long(world):
    assert world.run("cleanup", f.Kill().at(1)).exit == KILLED
    assert [name for name in world.server.objects["pods"] if "cleanup" in name]
    world.wait(250)
    assert not [name for kind in ("pods", "jobs") for name in world.server.objects[kind] if "cleanup" in name]


@pytest.mark.parametrize(
    ("flags", "options", "why"),
    [("--keep-rules", {}, "--keep-rules"), ("", {"permissions": RELEASED}, "no permission to create pods")],
)
def test_rules_that_stay_are_announced_and_named_and_cleanup_removes_them(world, flags, options, why):
    assert f"the iptables rules stay ({why}" in world.run(f"set-mode ipvs --dry-run {flags}", **options).text
    run = world.run(f"set-mode ipvs {flags}", **options)
    assert (run.exit, held(world)) == (0, only("iptables", "ipvs"))
    assert run.states("oldRules") == dict.fromkeys(NODES, "holds")
    assert "kubectl kproxy cleanup --node node1 --node node2 --node node3" in run.text
    assert (world.run("cleanup").exit, held(world)) == (0, only("ipvs"))


def test_a_mode_that_was_edited_by_hand_is_cleaned_up_by_the_restart_that_loads_it(world):
    text = world.files["config.conf"].replace("iptables", "ipvs")
    world.server.patch("configmaps", "kube-proxy", {"data": {"config.conf": text}}, "colleague")
    assert (world.run("restart").exit, held(world)) == (0, only("ipvs"))


def test_a_node_that_cannot_be_cleaned_is_named(world):
    world.run("set-arg proxy-mode=ipvs ipvs-exclude-cidrs=192.0.2.0/24")
    world.nodes["node2"].kernel.has_stranger = True
    world.nodes["node3"].kernel.is_stuck = True
    run = world.run("set-mode iptables --force")
    assert run.reasons("oldRules") == {"node1": "OldRulesRemoved", "node2": "SharedIPVS", "node3": "CleanupFailed"}
    assert "may remain on node2 and node3" in run.report.summary and "Device or resource busy" in run.text
    assert world.nodes["node2"].kernel.has_stranger


def test_the_virtual_server_of_a_service_that_was_deleted_during_the_switch_is_removed_too(world):
    world.run("set-mode ipvs")
    for node in world.nodes.values():
        node.kernel.is_draining = True
    run = world.run("set-mode iptables")
    assert (run.exit, held(world), set(run.states("oldRules").values())) == (0, only("iptables"), {"cleaned"})


@pytest.mark.parametrize("tools", [("cat",), ("nft",), ("nft", "cat")])
def test_what_an_image_has_no_tool_to_list_is_unknown(world, tools):
    world.run("set-mode ipvs")
    world.nodes["node2"].kernel.missing_tools = tools
    run = world.run("set-mode iptables")
    assert (run.states("oldRules")["node2"], held(world)) == ("unknown", only("iptables"))
    assert f"the image does not have {' and '.join(tools)}" in run.text
    assert "may remain on node2" in run.report.summary
    assert world.run("cleanup").exit == (5 if "nft" in tools else 0)


def test_a_list_of_rules_that_ends_before_a_table_is_not_believed(world):
    world.run("set-mode ipvs --keep-rules")
    world.nodes["node1"].kernel.cut_dumps = 100
    world.nodes["node1"].kernel.cut_to = ""
    assert world.run("cleanup").states()["node1"] == "holds"


def test_a_node_whose_trial_ended_while_the_change_could_not_be_written_is_not_called_clean(world):
    run = world.run("set-mode ipvs --node-timeout 3s", f.Refuse("patch", "configmaps").after_deletion(delay=1))
    assert (run.exit, run.states("oldRules")) == (4, {"node1": "holds"})


def test_a_start_that_is_slow_because_it_cleans_up_is_no_failure(world):
    for node in world.nodes.values():
        node.cleans_for = 100
    assert world.run("set-mode nftables").exit == 0


@pytest.mark.parametrize(("cuts", "code", "left"), [(2, 0, {"ipvs"}), (100, 4, {"iptables", "ipvs"})])
def test_a_dump_that_the_runtime_has_cut_is_taken_again_and_never_believed(world, cuts, code, left):
    world.run("set-mode ipvs --keep-rules")
    world.nodes["node1"].kernel.cut_dumps = cuts
    run = world.run("cleanup")
    assert (run.exit, held(world)["node1"], "the end of the output is missing" in run.text) == (code, left, code == 4)


def test_cleanup_stops_at_a_first_node_that_fails(world):
    world.run("set-mode ipvs --keep-rules")
    world.nodes["node1"].kernel.is_stuck = True
    assert (world.run("cleanup").exit, held(world)) == (4, only("iptables", "ipvs"))


def test_cleanup_leaves_a_node_whose_kube_proxy_is_not_seen_working(world):
    world.run("set-mode ipvs --keep-rules")
    f.Rejects("node2", everything=True).strikes(world, None)
    world.wait(5)
    run = world.run("cleanup")
    assert (run.exit, run.states()) == (5, {"node1": "cleaned", "node2": "skipped", "node3": "cleaned"})
    assert held(world)["node2"] == {"iptables", "ipvs"}


def test_cleanup_keeps_a_mode_that_took_over_after_the_nodes_were_read(world):
    world.run("set-mode ipvs --keep-rules")
    text = world.files["config.conf"].replace("ipvs", "iptables")
    world.server.patch("configmaps", "kube-proxy", {"data": {"config.conf": text}}, "colleague")
    world.wait(60)
    assert world.run("cleanup", f.Crashes("node3").at(1)).exit == 0
    assert held(world) == {"node1": {"ipvs"}, "node2": {"ipvs"}, "node3": {"iptables"}}


def test_cleanup_obeys_a_signal_and_frees_the_lock(world):
    world.run("set-mode ipvs --keep-rules")
    run = world.run("cleanup", f.Signal().at(1))
    assert (run.exit, run.report.error) == (4, "stopped by SIGINT")
    assert not [name for name in world.server.objects["pods"] if "cleanup" in name]
    assert world.run("cleanup").exit == 0


def test_a_capped_conntrack_table_is_not_verified(world):
    world.run("set-image registry.example/kube-proxy:v1.36.0 --force")
    for name in NODES:
        world.server.patch("nodes", name, {"status": {"capacity": {"cpu": "16"}}}, "kubelet")
    line = "set-arg conntrack-max-per-core=131072"
    assert world.run(line).exit == 2
    run = world.run(f"{line} --force")
    assert (run.exit, set(run.reasons().values())) == (5, {"ValueNotShown"})
    assert world.run("verify conntrack-max-per-core=131072").exit == 5
    assert world.run("set-arg conntrack-max-per-core=65536").exit == 0


def test_a_trial_that_runs_out_leaves_rules_which_is_said_first(world):
    assert (
        "when the temporary change ends, the ipvs rules stay" in world.run("set-mode ipvs --node node2 --for 30s").text
    )
    world.wait(120)
    assert held(world)["node2"] == {"iptables", "ipvs"}
    assert (world.run("cleanup").exit, held(world)) == (0, only("iptables"))


def test_status_notes_that_ipvs_is_deprecated(world):
    assert "deprecated" not in world.run("status").text
    world.run("set-mode ipvs")
    run = world.run("status")
    assert (run.exit, [each["reason"] for each in run.json["findings"] if "ipvs" in each["message"]]) == (
        0,
        ["Deprecated"],
    )
