"""Writing the new mode's rules before a switch, on the simulator, whose watchdog fails any gap."""

import pytest

from tests.simulator import faults as f
from tests.simulator.world import KILLED, RELEASED, World

SWITCH = "set-mode nftables"


@pytest.fixture
def world():
    with World(3) as made:
        yield made


def modes(world):
    return {mode for node in world.nodes.values() for mode in node.kernel.modes}


def killed_after_the_rules_are_written(world, line):
    run = world.start(line)
    world.clock.run(world.clock.now + 100, lambda: len(modes(world)) == 2)
    run.process.kill()
    assert (world.finish(run).exit, run.touched) == (KILLED, {})


def test_a_mode_that_a_node_cannot_run_fails_before_its_pod_is_deleted(world):
    run = world.run(SWITCH, f.Rejects("node1"))
    assert (run.exit, run.touched, run.reasons(), modes(world)) == (3, {}, {"node1": "NewModeFails"}, {"iptables"})
    assert "this kernel cannot do that" in run.text


@pytest.mark.parametrize(("old", "new"), [("iptables", "nftables"), ("nftables", "iptables"), ("nftables", "ipvs")])
@pytest.mark.parametrize("then", ["nothing", "undo", "resume"])
def test_rules_that_a_killed_run_has_written_do_not_stay(world, old, new, then):
    assert world.run(f"set-mode {old}").exit == 0
    killed_after_the_rules_are_written(world, f"set-mode {new}")
    if then == "nothing":
        world.wait(400)
    else:
        assert world.run(then).exit == 0
    assert modes(world) == {new if then == "resume" else old}


def test_a_signal_removes_them_at_once(world):
    assert world.run(SWITCH, f.Signal().after_deletion()).exit == 3
    world.wait(5)
    assert modes(world) == {"iptables"}


def test_where_they_cannot_be_written_the_gap_is_estimated(world):
    text = " ".join(world.run(f"{SWITCH} --dry-run", f.SlowSyncs("node2", 12), permissions=RELEASED).text.split())
    assert "about 13s to 39s, estimated from a sync time of 12.0s and 2 endpoints" in text
    assert "no permission to create pods" in text


def test_a_full_node_switches_with_a_warning_and_evicts_nothing(world):
    run = world.run(SWITCH, f.Full("node2"))
    assert (run.exit, "node2 loses new connections" in run.text) == (0, True)
