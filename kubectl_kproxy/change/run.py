"""One run of a changing command: show, check, drive, report."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from kubectl_kproxy.change import forecast, preflight, summary
from kubectl_kproxy.change.driver import Driver
from kubectl_kproxy.change.ledger import Ledger
from kubectl_kproxy.change.preflight import Preflight
from kubectl_kproxy.change.start import StartingPoint
from kubectl_kproxy.errors import Exit, Refused
from kubectl_kproxy.model import Finding, Json, Pod, Settings
from kubectl_kproxy.nodes import cleanup, sentences
from kubectl_kproxy.nodes.judge import PROVEN, Verdict
from kubectl_kproxy.nodes.trials import Trial
from kubectl_kproxy.options.configuration import METRICS
from kubectl_kproxy.plan import difference
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record import store
from kubectl_kproxy.record.history import UNFINISHED, Change, Outcome, Record
from kubectl_kproxy.reports.base import moment
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout import outcomes
from kubectl_kproxy.rollout.course import BACK, FORWARD, REHEARSAL, TEMPORARY, TRIAL, Course
from kubectl_kproxy.rollout.policy import PATIENCE, Policy
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.seat import Phase
from kubectl_kproxy.rollout.state import Rollout, Terms
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import redact, redact_file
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
        self.report = ChangeReport(
            context=wire.context,
            server=wire.server,
            daemon_set=f"{live.namespace}/{live.name}",
            version=str(live.version),
            template_generation_before=live.template_generation,
            template_generation=live.template_generation,
        )
        if (old := start.record.unfinished) and old.on_nodes:
            raise Refused(f"change {old.id} ({old.command}) is unfinished on the nodes", old.ways_out)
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
        found = preflight.run(start, policy, change, job.after, trial_pod, read_all=read_all)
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
        findings += forecast.of_lost_nodes(found, start.record.unfinished, is_back=bool(job.way_back))
        if not job.way_back:
            findings += [*forecast.of_nodes(start, found, policy, change, job.after), *forecast.of_proof(found, policy)]
            findings += forecast.of_pace(start, found, policy, change, course)
        before = start.installation if job.way_back else found.examiner.baseline.installation
        tidier = Tidier(
            self.session.api, self.session.reader, policy, before, job.after, change.edits, found.examiner.readings
        )
        return Checked(job, found, course, owed or suspects, [*findings, *tidier.forecast()], tidier)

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
            traffic=TrafficWatch(found.prober, self.policy.node_timeout),
            tidier=checked.tidier,
            nodes=self.session.census.nodes,
            pods=start.pods,
            tell=lambda finding: self.tell([finding]),
            change=change,
            rewrite=job.rewrite,
            trial_pod=partial(self._trial_pod, job),
            inherited_tokens=[old.token for old in taken_over if not old.nodes],
            is_resumed=job.is_resumed,
            paces=not self.policy.no_wait,
        )
        explain = partial(summary.error, target)
        ledger = Ledger(api, start.store, job.record, change, found.user, start.installation.workload, explain)
        api.patience = PATIENCE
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
        # Until its last turn, the verdict on the trial's node is that of the trial.
        if state.trial and (own := forward.get(state.trial.name)) and own.phase is Phase.QUEUED:
            forward = forward.set(own.name, state.trial)
        report.nodes = summary.rows(forward.values(), is_back=False)
        report.restored = summary.rows(seats.values(), is_back=True) if is_back else []
        report.until = moment(change.until) if state.stored == "trial" else None
        report.template_generation = target.writer.live.template_generation
        report.seconds = round(self.session.runtime.now() - self._began, 1)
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
            ends_trial_first=live.surges or live.container["image"] != job.after.container["image"],
            may_supply=not found.admission.no_trial_because,
            way_back=job.way_back or "rolled-back",
            clock_offset=self.session.runtime.now() - self.session.api.server_time,
        )
        unfinished = start.record.unfinished
        return Rollout(terms, checked.course, schedule, is_shared=bool(unfinished and start.is_written(unfinished)))

    @property
    def _min_ready(self) -> float:
        return float(self.start.installation.workload["spec"].get("minReadySeconds", 0))

    def _trial_pod(self, job: Job, node: str, rival: Pod | None = None) -> Json:
        change, session = job.change, self.session
        address = str(job.after.on(self.start.seats[node].node).value(METRICS)) if node in self.start.seats else ""
        about = Trial(change.id, change.user or self._user, redact(change.command), address)
        is_switch = self.start.installation.best_guess.mode != job.after.best_guess.mode
        lasts = change.until and change.until - (session.api.server_time if job.is_resumed else change.started)
        seconds = max(1, math.ceil(lasts)) if lasts else self.policy.trial_seconds(self._min_ready, is_switch=is_switch)
        marks = change.token, about.annotation()
        live = self.start.installation
        own = trial.pod(live, job.after, node, session.runtime.unique(), marks, seconds)
        others = [rival] if rival else self.start.pods.items.values()
        return trial.outranking(own, live, node, others) if rival or live.surges else own

    def _exposes(self, after: Installation) -> str:
        """More people may read a pod than a ConfigMap."""
        for name, key in trial.changed_files(self.start.installation, after):
            if redact_file(text := after.configmaps[name]["data"][key]) != text:
                return f"its pod would hold a copy of the credential in configmap/{name} {key}"
        return ""
