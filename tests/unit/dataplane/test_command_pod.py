"""How the clean-up's pod reports what its containers did, in the simulator."""

from tests.simulator import faults as f


def test_a_full_node_is_named_as_the_cause(world):
    run = world.run("cleanup --node node1", f.Full("node1"))
    assert (run.exit, "maxPods" in run.text, "reboot" in run.text) == (4, True, False)


def test_a_program_that_cri_o_cannot_find_is_not_waited_for(world):
    run = world.run("cleanup --dry-run --node node1", f.LacksProgramUnderCrio("node1", "nft"))
    assert (run.exit, run.states()) == (5, {"node1": "unknown"})
    assert world.clock.now - run.began < 10
