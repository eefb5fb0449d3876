"""Checking a change of the DaemonSet, and setting up its rollout."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kubectl_kproxy.change.target import Checked, Job
from kubectl_kproxy.checks import admitted, kubelet_probes, mode_switch
from kubectl_kproxy.checks.update_strategy import ON_DELETE
from kubectl_kproxy.cluster import objects
from kubectl_kproxy.dataplane.checker import RuleChecker
from kubectl_kproxy.dataplane.cleanup.rule_cleaner import RuleCleaner
from kubectl_kproxy.errors import Refused, grant_hint
from kubectl_kproxy.model import Finding, counted
from kubectl_kproxy.plan import difference
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.probe import probing, risk
from kubectl_kproxy.probe.traffic_watch import TrafficWatch
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.rollout.config import RunConfig
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.stages import FORWARD, RESTART_TEST, ROLLBACK, TEMPORARY, TRIAL, Stage
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.daemonset import forecast, preflight, room
from kubectl_kproxy.targets.daemonset.executor import DaemonSetExecutor
from kubectl_kproxy.targets.daemonset.preflight import Preflight
from kubectl_kproxy.targets.daemonset.prewarmer import Prewarmer
from kubectl_kproxy.targets.daemonset.reporter import DaemonSetReporter
from kubectl_kproxy.targets.daemonset.start import StartingPoint
from kubectl_kproxy.targets.daemonset.trial import TrialSetup
from kubectl_kproxy.targets.daemonset.trial_pod import credential_obstacle
from kubectl_kproxy.targets.daemonset.writer import Writer

# From the objects as they are to the objects with the change.
Rewrite = Callable[[Installation], Installation]


@dataclass(frozen=True, kw_only=True)
class DaemonSetJob(Job):
    """A change of the DaemonSet and its ConfigMaps."""

    start: StartingPoint
    # The objects as they will be when the job is done.
    after: Installation
    rewrite: Rewrite
    # Returns the findings about the values, as opposed to those about the rollout.
    review: Callable[[Preflight, Stage], Iterable[Finding]]
    # Shown before any check runs.
    notes: Sequence[Finding] = ()
    reads_all_nodes: bool = False

    def diff(self) -> str:
        """Return the edits of the ConfigMaps and the pod template, or of a temporary change's pods."""
        before = self.start.installation
        if self.change.until:
            return difference.in_trial_pods(before, self.after, self.change.nodes)
        return difference.unified(before, self.after)

    def check(self) -> Checked:
        """Run the dry runs, read a sample of the nodes, and choose the first stage."""
        start = self.start
        start.run.tell(self.notes)
        policy = self._lengthen_soak(start.run.policy)
        trial = TrialSetup(start, policy, self.change, self.after, is_resumed=self.is_resumed)
        trial_pod = trial.pod if self._wants_trial and not policy.no_trial else None
        found = preflight.run(start, policy, self.change, self.after, trial_pod, read_all=self.reads_all_nodes)
        trial = replace(trial, user=found.user, sync_seconds=max(found.examiner.sync_seconds.values(), default=0))
        other_edits, suspects = forecast.other_edits(found, self.change, self.after)
        stage, notes = self._choose_stage(found, trial)
        findings = [*other_edits, *notes, *self._forecast(found, policy, stage)]
        executor = self._make_executor(found, policy, trial)
        return Checked(
            findings=[
                *self.review(found, stage),
                *findings,
                *executor.prewarmer.forecast(),
                *executor.cleaner.forecast(),
            ],
            user=found.user,
            first_state=self._first_state(found, policy, stage, forecast.without_pods(found) or suspects),
            executor=executor,
            reporter=DaemonSetReporter(start.run, executor, self.after, is_owned=start.ownership.forbids_edits),
            event_subject=start.installation.workload,
            announcement=_announce(trial) if stage is TRIAL else "",
        )

    @property
    def _is_verified_forward(self) -> bool:
        return not (self.rollback_outcome or self.start.run.policy.no_wait)

    @property
    def _wants_trial(self) -> bool:
        return bool(self.change.edits) and self._is_verified_forward and not self.start.is_written(self.change)

    def _lengthen_soak(self, policy: Policy) -> Policy:
        """Lengthen the soak until a liveness or startup probe that is new could have ended the canary."""
        if not self._is_verified_forward:
            return policy
        seconds = kubelet_probes.seconds_to_watch(self.after, self.start.pods.items.values())
        if seconds <= policy.soak:
            return policy
        message = (
            f"the canary is watched for {roughly(seconds)}, so that a failing liveness or startup probe is detected"
        )
        self.start.run.tell([Finding("note", message, reason=FindingReason.PROBE_WOULD_FAIL)])
        return replace(policy, soak=seconds)

    def _choose_stage(self, found: Preflight, trial: TrialSetup) -> tuple[Stage, list[Finding]]:
        """Return the first stage, and a note if it is no trial although it should be."""
        if not self._wants_trial:
            return ROLLBACK if self.rollback_outcome else FORWARD, []
        obstacle = found.admission.no_trial_because or credential_obstacle(self.start.installation, self.after)
        obstacle = "--no-trial" if trial.policy.no_trial else obstacle
        if self.change.until:
            if obstacle:
                message = f"a temporary change needs a trial pod: {obstacle}"
                raise Refused(message, grant_hint("trial") if found.admission.no_trial_because else "")
            return RESTART_TEST if len(forecast.at_stake(found, self.change)) > 1 else TEMPORARY, []
        if not obstacle and (waiting := forecast.without_pods(found)):
            # Our own pod would prove nothing about why the controller's is missing.
            obstacle = f"{waiting[0]} is waiting for a pod"
        if not obstacle:
            return TRIAL, []
        message = (
            f"the canary does not use a trial pod ({obstacle}). "
            "Any pod that starts before the canary is verified also gets the change"
        )
        return FORWARD, [Finding("note", message, reason=FindingReason.NO_TRIAL)]

    def _forecast(self, found: Preflight, policy: Policy, stage: Stage) -> Iterator[Finding]:
        """Yield the findings about the rollout."""
        start = self.start
        if found.admission.finding and not (policy.no_wait and self.change.strategy == ON_DELETE):
            yield found.admission.finding
        yield from forecast.review_stranded_trials(start)
        yield from forecast.review_lost_nodes(found, start.record, is_rollback=bool(self.rollback_outcome))
        if self.rollback_outcome:
            return
        yield from forecast.review_nodes(start, found, policy, self.change, self.after)
        yield from forecast.review_evidence(found, policy)
        yield from forecast.review_scheduler(start)
        yield from forecast.review_pace(start, found, policy, self.change, stage)
        yield from (each.finding() for each in self._find_mutations(found))
        yield from room.review_memory_limit(start, found.admission.pod_spec, self.after, found.examiner.readings)
        only = self.change.nodes
        replaced = [
            (member.node, member.pod) for member in start.members if member.pod and (not only or member.name in only)
        ]
        yield from room.review(start.session.api, found.admission.pod_spec or self.after.template["spec"], replaced)

    def _find_mutations(self, found: Preflight) -> list[admitted.Mutation]:
        """Return what admission made of the change's edits in the dry run."""
        containers = found.admission.pod_spec["containers"] if found.admission.pod_spec else []
        places = [edit.place for edit in self.change.edits]
        own = (each for each in containers if each["name"] == self.after.container["name"])
        return [changed for each in own for changed in admitted.find_mutations(self.after, each, places)]

    def _make_executor(self, found: Preflight, policy: Policy, trial: TrialSetup) -> DaemonSetExecutor:
        start = self.start
        session = start.session
        examiner = found.examiner
        before = start.installation if self.rollback_outcome else examiner.baseline.installation

        taken_over = self.record.taken_over_by(self.change)
        edits = [edit for change in (self.change, *taken_over) for edit in change.edits]
        modes = mode_switch.modes_involved(before, self.after, edits, examiner.readings.values())

        def tell(finding: Finding) -> None:
            start.run.tell([finding])

        return DaemonSetExecutor(
            api=session.api,
            writer=Writer(session.api, start.installation),
            examiner=examiner,
            traffic=TrafficWatch(
                found.prober,
                policy.node_timeout,
                tell,
                RuleChecker(session.api),
                partial(probing.make_catalog, session.api, session.census, start.installation),
            ),
            cleaner=RuleCleaner(session.api, session.reader, policy, before, self.after, modes, examiner.readings),
            prewarmer=Prewarmer(
                session.api, session.reader, policy, tell, before, self.after, modes, examiner.readings
            ),
            has_predecessor=start.record.unfinished is not None,
            nodes=session.census.nodes,
            pods=start.pods,
            tell=tell,
            change=self.change,
            rewrite=self.rewrite,
            trial_pod=trial.pod,
            known_mutations={each.place for each in self._find_mutations(found)},
            inherited_tokens=[old.token for old in taken_over if not old.nodes],
            is_resumed=self.is_resumed,
            paces=not policy.no_wait,
        )

    def _first_state(self, found: Preflight, policy: Policy, stage: Stage, preferred: Sequence[str]) -> Rollout:
        start = self.start
        nodes = list(found.nodes.values())
        if policy.force:  # which writes off the nodes that went NotReady in an earlier run
            nodes = [each if each.is_reachable else each.with_history(has_responded=False) for each in nodes]
        reached = [member for member in found.nodes.values() if member.history.has_responded]
        is_past_canary = self.change.outcome == "paused" or len(reached) > 1
        baseline = found.examiner.baseline
        touches_rules = risk.touches_rules(baseline.installation, self.after, baseline.unloaded_edits())
        if self.change.is_pods_only:
            policy = replace(policy, no_rollback=True)  # only the owner can bring the earlier settings back
            if objects.latest_write(self.after.configmaps.values()) >= self.change.started:
                is_past_canary = False  # which has run an earlier commit
        config = RunConfig(
            policy=replace(policy, probe="none") if found.unprobed_because else policy,
            budget=policy.budget(start.installation.workload),
            min_ready=start.installation.min_ready_seconds,
            only=frozenset(self.change.nodes),
            probe_sample=risk.PROBED_NODES if touches_rules else 0,
            preferred=frozenset(preferred),
            is_blind=bool(found.unreadable_because),
            was_past_canary=self.is_resumed and not stage.skips_write and is_past_canary,
            may_supply=not found.admission.no_trial_because,
            rollback_outcome=self.rollback_outcome or "rolled-back",
        )
        unfinished = start.record.unfinished
        is_written = unfinished is not None and start.is_written(unfinished)
        return Rollout(config, stage, Schedule.from_nodes(nodes), is_written=is_written)


def _announce(trial: TrialSetup) -> str:
    deadline = counted(math.ceil(trial.seconds() / 60), "minute")
    return f"unless the rollout continues, the canary reverts by itself within {deadline}"
