"""Each invariant has a mutant of the plugin that the simulator's checker catches."""

import pytest

from kubectl_kproxy.dataplane.checker import RuleChecker
from kubectl_kproxy.dataplane.cleanup.old_rules import Leftovers
from kubectl_kproxy.dataplane.node_check import NodeCheck
from kubectl_kproxy.observe.verdicts import VERIFIED
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.probe.traffic import Traffic
from kubectl_kproxy.probe.traffic_watch import TrafficWatch
from kubectl_kproxy.record import format as record
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.rollout import agenda, outcomes, pacing, phases
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.targets.daemonset import trial_pod
from kubectl_kproxy.targets.daemonset.examiner import Examiner
from kubectl_kproxy.targets.daemonset.prewarmer import Prewarmer
from kubectl_kproxy.targets.daemonset.target import DaemonSetTarget
from tests.simulator import faults as f
from tests.simulator import scenarios
from tests.simulator.invariants import SECRET, Violation
from tests.simulator.world import RELEASED, World

GOOD = "set-arg profiling"
_placed = Placement.fit
_with_token = edits.with_token


def keeps_the_trial_for_last(state):
    names = sorted(state.schedule.queued, key=lambda name: state.schedule.nodes[name].has_trial)
    return state.schedule.nodes[names[0]] if len(state.schedule.out) < pacing.limit(state) else None


def drops_labels(installation, token):
    metadata = installation.template["metadata"] | {"labels": {"k8s-app": "kube-proxy"}}
    return _with_token(installation.with_template(installation.template | {"metadata": metadata}), token)


def a_trial_expires_while_no_pod_comes(world):
    world.run(GOOD, f.Pause("scheduler").after_deletion(2))
    world.wait(3600)


def a_record_is_lost_in_a_pause(world):
    world.run(f"{GOOD} --canary-only", permissions=RELEASED)
    world.run("history", deletion := f.DeletesRecord())
    scenarios.recover(world.rng, world, [deletion], "RollingUpdate")


def running(line, *faults, **options):
    return lambda world: world.run(line, *(fault() for fault in faults), **options)


# The invariant, what is replaced and by what, and a scenario that passes without that.
MUTANTS = {
    "a node counts only while its old pod ends": (
        1, NodeProgress, "is_out", property(lambda node: isinstance(node.phase, phases.Deleting)),
        running("set-env HANG=1 --no-trial"),
    ),
    "the whole budget is there before the canary has passed": (
        1, pacing, "limit", lambda state: state.config.budget, running("set-env HANG=1 --max-unavailable 3"),
    ),
    "the trial ends last": (1, pacing, "_pop_next", keeps_the_trial_for_last, a_trial_expires_while_no_pod_comes),
    "taints are ignored": (
        2, Placement, "fit", lambda self, node: Fit.RUNS if _placed(self, node) is Fit.KEEPS else _placed(self, node),
        running(GOOD, lambda: f.Taint("node3")),
    ),
    "exit 3 needs no node seen working": (
        3, outcomes, "exit_code", lambda state: outcomes._EXITS.get(state.stored, 4),
        running(GOOD, lambda: f.SyncsFail("node1"), lambda: f.SyncsFail("node2"), lambda: f.SyncsFail("node3")),
    ),
    "traffic that fails passes": (
        3, Traffic, "failures", property(lambda traffic: []),
        running("set-arg iptables-min-sync-period=30m iptables-sync-period=1h"),
    ),
    "a pod that runs is verified": (
        4, Examiner, "verify", lambda *_, **__: VERIFIED, running("set-env HANG=1 --probe none"),
    ),
    "signals are ignored": (
        5, agenda, "halt", lambda *_: None, running(f"{GOOD} --soak 1m", lambda: f.Signal().after_deletion()),
    ),
    "the lock is not taken": (6, Store, "acquire", lambda *_: None, running(GOOD)),
    "others' labels are dropped": (7, edits, "with_token", drops_labels, running(GOOD, lambda: f.Colleague("label"))),
    "no setting is hidden": (8, record.settings, "hidden", lambda setting: setting, running(f"set-env PW={SECRET}")),
    "a strategy left behind gets no advice": (
        9, DaemonSetTarget, "find_leftovers", lambda _: [], a_record_is_lost_in_a_pause,
    ),
    "the trial does not wait for the old pod": (
        10, trial_pod, "_wait_for_old_pod", lambda *_: None,
        running(f"{GOOD} --canary-node node1", lambda: f.Full("node1")),
    ),
    "the new mode's rules are not written first": (10, Prewarmer, "is_active", False, running("set-mode nftables")),
    "a rule that is lost passes": (3, RuleChecker, "_check_node", lambda *_: NodeCheck(), running("set-env WRONG=1")),
    "old rules are not seen": (11, Leftovers, "summary", "", running("set-mode ipvs")),
    "traffic is said to flow where it was not tested": (
        11, TrafficWatch, "summary", lambda _: ["Service traffic works on node3"], running(GOOD),
    ),
}  # fmt: skip


def test_every_invariant_has_a_mutant():
    assert {number for number, *_ in MUTANTS.values()} == set(range(1, 12))


@pytest.mark.parametrize(("invariant", "owner", "name", "mutant", "scenario"), MUTANTS.values(), ids=MUTANTS)
def test_the_checker_catches_the_mutant_and_passes_the_plugin(monkeypatch, invariant, owner, name, mutant, scenario):
    with World() as world:
        scenario(world)
    monkeypatch.setattr(owner, name, mutant)
    with pytest.raises(Violation) as caught, World() as world:
        scenario(world)
    assert caught.value.number == invariant
