"""A fixed slice of the seeded simulation, the proof that it can fail, and what the machine promises about itself."""

import copy
import sys

import pytest

from kubectl_kproxy.change import driver
from kubectl_kproxy.rollout import events, machine
from tests.simulator.scenarios import play
from tests.simulator.world import World

SEEDS = 400
LARGEST = 12


@pytest.mark.parametrize("first", range(0, SEEDS, 50))
def test_random_scenarios_keep_the_invariants(first):
    exits = {run.exit for seed in range(first, first + 50) for run in play(seed, LARGEST).runs}
    assert exits >= {0, 2, 3, 4}


def test_a_seed_gives_the_same_trace_again():
    assert play(7).lines == play(7).lines


def recorded_steps(monkeypatch, nodes):
    """Each call of the machine in one rollout, as (state, time, event)."""
    calls = []
    monkeypatch.setattr(driver, "step", lambda *given: (calls.append(given), machine.step(*given))[1])
    with World(nodes) as world:
        assert world.run("set-arg profiling --max-unavailable 2 --timeout 12s").exit in (0, 4)
    return calls


def test_a_step_changes_nothing_and_gives_the_same_result_again(monkeypatch):
    for state, now, event in recorded_steps(monkeypatch, 3):
        before = copy.copy(state)
        one, asked = machine.step(state, now, event)
        other, again = machine.step(state, now, event)
        assert (asked, one.schedule.nodes) == (again, other.schedule.nodes)
        assert all(getattr(state, name) is getattr(before, name) for name in state.__slots__)


def test_an_event_about_a_node_takes_no_more_calls_in_a_large_cluster(monkeypatch):
    def most_calls(nodes):
        counts = []

        def count(frame, kind, argument):
            counts[-1] += 1

        for state, now, event in recorded_steps(monkeypatch, nodes):
            # Only the start and the end of a stage go through every node.
            if isinstance(event, events.InstancesSeen | events.Answered) and machine.step(state, now, event)[0].goal:
                counts.append(0)
                sys.setprofile(count)
                machine.step(state, now, event)
                sys.setprofile(None)
        return max(counts)

    assert most_calls(1000) <= most_calls(20)
