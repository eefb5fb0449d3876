"""One run of a changing command: show, check, drive, report."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from kubectl_kproxy.change import forecast, preflight, room, summary
from kubectl_kproxy.change.driver import Driver
from kubectl_kproxy.change.ledger import Ledger
from kubectl_kproxy.change.preflight import Preflight
from kubectl_kproxy.change.start import StartingPoint
from kubectl_kproxy.errors import Exit, Refused
from kubectl_kproxy.model import Finding, Json, Settings, counted
from kubectl_kproxy.nodes import cleanup, sentences
from kubectl_kproxy.nodes.judge import PROVEN, Verdict
from kubectl_kproxy.nodes.trials import Trial
from kubectl_kproxy.options.configuration import METRICS
from kubectl_kproxy.plan import admitted, difference, kubelet_probes
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record import store
from kubectl_kproxy.record.history import UNFINISHED, Change, Outcome, Record
from kubectl_kproxy.reports.base import moment
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout import outcomes
from kubectl_kproxy.rollout.course import BACK, FORWARD, REHEARSAL, TEMPORARY, TRIAL, Course
from kubectl_kproxy.rollout.policy import PATIENCE, Policy, traffic_seconds
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.seat import Phase
from kubectl_kproxy.rollout.state import Rollout, Terms
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import redact, redact_file
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets import trial
from kubectl_kproxy.targets.daemonset import DaemonSetTarget, Rewrite
from kubectl_kproxy.targets.tidying import Tidier
from kubectl_kproxy.targets.traffic import TrafficWatch
from kubectl_kproxy.targets.writer import Writer


@dataclass(frozen=True)
class Job:
    """A change, new or unfinished, and which way it is to go."""

    record: Record
    change: Change
    after: Installation
    rewrite: Rewrite
    is_resumed: bool = False
    # For one that is being taken back, the outcome if that succeeds.
    way_back: Outcome | None = None


@dataclass(frozen=True)
class Checked:
    job: Job
    found: Preflight
    course: Course
    # Failing nodes that make better canaries than any working one.
    preferred: list[str]
    findings: list[Finding]
    tidier: Tidier


class Run:
    """What a change of the DaemonSet and a change on the nodes share."""

    session: Session
    policy: Policy
    report: ChangeReport

    def tell(self, findings: Iterable[Finding]) -> None:
        """Show the findings, and refuse if one is an objection that --force does not override."""
        found = list(findings)
        objections = [finding for finding in found if finding.level == "objection"]
        is_refused = objections and not self.policy.force
        # What needs a decision comes last, where it is read.
        for finding in objections[:-1] if is_refused else sorted(found, key=lambda each: each.level != "note"):
            if finding.level == "objection" and not is_refused:
                finding = replace(finding, level="warning", message=f"--force overrides: {finding.message}")
            self.report.findings.append(finding)
            self.session.progress.finding(finding)
        if is_refused:
            hint = "\n".join(
                filter(None, [objections[-1].hint.rstrip(), "nothing was written; --force overrides this"])
            )
            raise Refused(objections[-1].message, hint, findings=[*self.report.findings, objections[-1]])

    def unchanged(self, why: str, verdicts: dict[str, Verdict] | None = None) -> ChangeReport:
        report = self.report
        report.nodes = sentences.rows(verdicts or {})
        report.summary = "\n".join([why, *sentences.exceptions(report.nodes)])
        if any(each.reason not in PROVEN | {Reason.NOT_READY} for each in (verdicts or {}).values()):
            report.exit_code, report.hint = Exit.UNPROVEN, summary.LOOK
        return report


class ChangeRun(Run):
    def __init__(self, session: Session, policy: Policy, asked: Settings = ()) -> None:
        self.session, self.policy, self._began = session, policy, session.runtime.now()
        self.start = start = StartingPoint.of(session, asked, wait_for_lock=not policy.dry_run)
        live, wire, self._user = start.installation, session.api.wire, ""
        # The longest that a sync takes on the nodes that were read.
        self._sync_seconds = 0.0
        self.report = ChangeReport(
            context=wire.context,
            server=wire.server,
            daemon_set=f"{live.namespace}/{live.name}",
            version=str(live.version),
            template_generation_before=live.template_generation,
            template_generation=live.template_generation,
        )
        if (old := start.record.unfinished) and old.on_nodes:
            if old.id != policy.abandons:
                raise Refused(f"change {old.id} ({old.command}) is unfinished on the nodes", old.ways_out)
            start.record = start.record.abandoning(old)
        if policy.canary_node:
            start.require_ready([policy.canary_node])
        if policy.dry_run and start.store.holder:
            self.tell(
                [Finding("warning", f"{store.describe(start.store.holder)} holds the lock", "", Reason.LOCK_HELD)]
            )

    def show(self, after: Installation) -> None:
        self.report.diff = difference.unified(self.start.installation, after)
        self.session.progress.diff(self.report.diff)

    def check(self, job: Job, *, read_all: bool = False) -> Checked:
        start, policy, change = self.start, self.policy, job.change
        wants_trial = bool(change.edits) and not (job.way_back or policy.no_wait or start.is_written(change))
        trial_pod = partial(self._trial_pod, job) if wants_trial and not policy.no_trial else None
        if not (job.way_back or policy.no_wait):
            policy = self._watch_kubelet_probes(job.after)
        found = preflight.run(start, policy, change, job.after, trial_pod, read_all=read_all)
        self._sync_seconds = max(found.examiner.sync_seconds.values(), default=0)
        findings, suspects = forecast.other_edits(found, change, job.after)
        owed, course = forecast.without_pods(found), BACK if job.way_back else FORWARD
        if wants_trial:
            why_not = "--no-trial" if policy.no_trial else found.admission.no_trial_because or self._exposes(job.after)
            if why_not and change.until:
                raise Refused(f"a temporary change needs a pod of its own: {why_not}", "docs/rbac.md lists the rights")
            # Our own pod would prove nothing about why the controller's is missing.
            why_not = why_not or (f"{owed[0]} is waiting for a pod" if owed and not change.until else "")
            temporary = REHEARSAL if len(forecast.at_stake(found, change)) > 1 else TEMPORARY
            course = temporary if change.until else FORWARD if why_not else TRIAL
            message = f"the canary is no trial ({why_not}): until it is proven, any pod that starts gets the change too"
            findings += [Finding("note", message, reason=Reason.NO_TRIAL)] * bool(why_not)
        if found.admission.finding and not (policy.no_wait and change.strategy == "OnDelete"):
            findings.append(found.admission.finding)
        findings += forecast.of_stranded_trials(start)
        findings += forecast.of_lost_nodes(found, start.record, is_back=bool(job.way_back))
        if not job.way_back:
            findings += [*forecast.of_nodes(start, found, policy, change, job.after), *forecast.of_proof(found, policy)]
            findings += forecast.of_idle_scheduler(start)
            findings += forecast.of_pace(start, found, policy, change, course)
            findings += [each.finding() for each in _mutations(job, found)]
            findings += self._check_room(job, found)
        before = start.installation if job.way_back else found.examiner.baseline.installation
        tidier = Tidier(
            self.session.api, self.session.reader, policy, before, job.after, change.edits, found.examiner.readings
        )
        return Checked(job, found, course, owed or suspects, [*findings, *tidier.forecast()], tidier)

    def _watch_kubelet_probes(self, after: Installation) -> Policy:
        """Lengthen the soak until a liveness or startup probe that is new could have ended the canary."""
        seconds = kubelet_probes.seconds_to_watch(after, self.start.pods.items.values())
        if seconds > self.policy.soak:
            self.policy = replace(self.policy, soak=seconds)
            message = (
                f"the canary is watched for {roughly(seconds)}, until a liveness or startup probe could have failed"
            )
            self.tell([Finding("note", message, reason=Reason.PROBE_WOULD_FAIL)])
        return self.policy

    def _check_room(self, job: Job, found: Preflight) -> Iterable[Finding]:
        only = job.change.nodes
        replaced = [
            (seat.node, seat.pod) for seat in self.start.members if seat.pod and (not only or seat.name in only)
        ]
        return room.review(self.session.api, found.admission.pod_spec or job.after.template["spec"], replaced)

    def carry_out(self, checked: Checked) -> ChangeReport:
        report = self.report
        if self.policy.dry_run:
            report.outcome, report.summary = "dry-run", "dry run: the checks pass, and nothing was written"
            return report
        start, api, job, found = self.start, self.session.api, checked.job, checked.found
        self._user, state = found.user, self._first_state(checked)
        change = replace(job.change, user=job.change.user or found.user)
        taken_over = [old for old in job.record.changes if (old.outcome, old.since) == ("superseded", change.since)]
        target = DaemonSetTarget(
            api=api,
            writer=Writer(api, start.installation),
            examiner=found.examiner,
            traffic=TrafficWatch(found.prober, self.policy.node_timeout, lambda finding: self.tell([finding])),
            tidier=checked.tidier,
            nodes=self.session.census.nodes,
            pods=start.pods,
            tell=lambda finding: self.tell([finding]),
            change=change,
            rewrite=job.rewrite,
            trial_pod=partial(self._trial_pod, job),
            known_mutations={each.place for each in _mutations(job, found)},
            inherited_tokens=[old.token for old in taken_over if not old.nodes],
            is_resumed=job.is_resumed,
            paces=not self.policy.no_wait,
        )
        explain = partial(summary.error, target)
        ledger = Ledger(api, start.store, job.record, change, found.user, start.installation.workload, explain)
        api.patience = PATIENCE
        if checked.course is TRIAL:
            deadline = counted(math.ceil(self._trial_seconds(job) / 60), "minute")
            self.session.progress.say(f"trying it on one node; if this command is killed, that ends within {deadline}")
        state = Driver(self.session.runtime, target, ledger, self.session.progress).run(state)
        if state.stored is None and state.causes and state.causes[0].reason is Reason.WRITE_REFUSED:
            raise Refused(state.causes[0].evidence, state.causes[0].hint)
        report.exit_code, report.outcome, report.change = outcomes.exit_code(state), state.stored or "open", change.id
        try:
            self._conclude(state, target, ledger.change, checked.job.after)
        except Exception as error:  # the exit code has to be that of the cluster's state, whatever goes wrong here
            report.error = f"internal error while reporting: {error!r}"
        return report

    def _conclude(self, state: Rollout, target: DaemonSetTarget, change: Change, after: Installation) -> None:
        report, seats, is_back = self.report, state.schedule.seats, state.course.is_back
        forward = state.forward if is_back else seats
        # Until its second turn, the verdict on the trial's node is that of the trial.
        if state.trial and (own := forward.get(state.trial.name)) and own.phase is Phase.QUEUED:
            forward = forward.set(own.name, state.trial)
        report.nodes = summary.rows(forward.values(), is_back=False)
        report.restored = summary.rows(seats.values(), is_back=True) if is_back else []
        report.until = moment(change.until) if state.stored == "trial" else None
        report.template_generation = target.writer.live.template_generation
        report.seconds = round(self.session.runtime.now() - self._began, 1)
        target.tidier.forget_ended_trials(seat.pod for seat in seats.values() if seat.pod)
        report.old_rules = cleanup.rows(target.tidier.results)
        self.tell(cleanup.warnings(target.tidier.results))
        report.summary = "\n".join(
            [
                summary.of(state, target, change, report),
                *summary.of_old_rules(report.old_rules),
                *summary.of_node_ports(state, change, after),
            ]
        )
        report.error, report.hint = summary.error(target, state.causes), summary.hint(state, target, change)
        if state.stored in UNFINISHED and state.is_shared and change.files and not (is_back or change.nodes):
            self.tell([forecast.SHARED_FILE])

    def _first_state(self, checked: Checked) -> Rollout:
        start, job, found, schedule = self.start, checked.job, checked.found, Schedule()
        live, change = start.installation, job.change
        for seat in found.seats.values():
            is_written_off = self.policy.force and not seat.node.ready
            schedule = schedule.put(seat.name, replace(seat, has_acted=False) if is_written_off else seat)
        reached = sum(seat.has_acted for seat in found.seats.values())
        terms = Terms(
            policy=replace(self.policy, probe="none") if found.unprobed_because else self.policy,
            budget=self.policy.budget(live.workload),
            min_ready=self._min_ready,
            only=frozenset(change.nodes),
            preferred=frozenset(checked.preferred),
            is_blind=bool(found.unreadable_because),
            was_proven=job.is_resumed and not checked.course.is_trial and (change.outcome == "paused" or reached > 1),
            may_supply=not found.admission.no_trial_because,
            way_back=job.way_back or "rolled-back",
        )
        unfinished = start.record.unfinished
        return Rollout(terms, checked.course, schedule, is_shared=bool(unfinished and start.is_written(unfinished)))

    @property
    def _min_ready(self) -> float:
        return float(self.start.installation.workload["spec"].get("minReadySeconds", 0))

    def _trial_pod(self, job: Job, node: str) -> Json:
        change, session = job.change, self.session
        address = str(job.after.on(self.start.seats[node].node).value(METRICS)) if node in self.start.seats else ""
        about = Trial(change.id, change.user or self._user, redact(change.command), address)
        marks = change.token, about.annotation()
        name = session.runtime.unique()
        return trial.pod(self.start.installation, job.after, node, name, marks, self._trial_seconds(job))

    def _trial_seconds(self, job: Job) -> int:
        change, live = job.change, self.start.installation
        if change.until:
            began = self.session.api.server_time if job.is_resumed else change.started
            return max(1, math.ceil(change.until - began))
        return self.policy.trial_seconds(
            self._min_ready,
            traffic_seconds(self.policy.node_timeout, live.best_guess.min_sync_period, self._sync_seconds),
            pulls_image=live.container["image"] != job.after.container["image"],
            is_switch=live.best_guess.mode != job.after.best_guess.mode,
        )

    def _exposes(self, after: Installation) -> str:
        """More people may read a pod than a ConfigMap."""
        for name, key in trial.changed_files(self.start.installation, after):
            if redact_file(text := after.configmaps[name]["data"][key]) != text:
                return f"its pod would hold a copy of the credential in configmap/{name} {key}"
        return ""


def _mutations(job: Job, found: Preflight) -> list[admitted.Difference]:
    """Return what admission made of the change's edits in the dry run."""
    containers = found.admission.pod_spec["containers"] if found.admission.pod_spec else []
    places = [edit.place for edit in job.change.edits]
    own = (each for each in containers if each["name"] == job.after.container["name"])
    return [changed for each in own for changed in admitted.differences(job.after, each, places)]
