"""The life of a change, which is the same on every target."""

from dataclasses import replace

from kubectl_kproxy.change import summary
from kubectl_kproxy.change.driver import Driver
from kubectl_kproxy.change.ledger import Ledger
from kubectl_kproxy.change.requests import Request, Resume, Undo
from kubectl_kproxy.change.run import Run
from kubectl_kproxy.change.target import Checked, Draft, Job, Target
from kubectl_kproxy.errors import Exit, Refused
from kubectl_kproxy.model import Finding, Settings, in_words
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record import store
from kubectl_kproxy.record.history import IN_EFFECT, Change, Outcome
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout import outcomes
from kubectl_kproxy.rollout.causes import StopReason
from kubectl_kproxy.rollout.policy import API_PATIENCE


def handle(target: Target, request: Request) -> ChangeReport:
    """Do what the request asks for, and return the report."""
    run = target.run
    if run.policy.dry_run and run.store.holder:
        message = f"{store.describe(run.store.holder)} holds the lock"
        run.tell([Finding("warning", message, reason=FindingReason.LOCK_HELD)])
    if isinstance(request, Resume):
        return resume(target)
    if isinstance(request, Undo):
        return undo(target, request.number)
    planned = target.plan(request)
    report = planned if isinstance(planned, ChangeReport) else make(target, planned)
    if run.hint_for_withheld is not None and report.exit_code is Exit.OK:
        report.exit_code = Exit.NOT_VERIFIED
        report.hint = run.hint_for_withheld or report.hint
    return report


def make(target: Target, draft: Draft) -> ChangeReport:
    """Make a planned change, unless it is in place already or repeats the unfinished one."""
    run = target.run
    run.name_settings(draft.settings)
    unfinished = run.record.unfinished
    if unfinished:
        if draft.repeats(unfinished):
            return _finish(target, unfinished, draft.settings)
        draft.require_takeover(unfinished)
    if report := draft.verify_in_place():
        return report
    report = carry_out(run, draft.open(unfinished))
    if report.exit_code in (Exit.OK, Exit.NOT_VERIFIED) and not run.findings.has_objections:
        run.tell(draft.afterwards())
    return report


def resume(target: Target) -> ChangeReport:
    """Finish the unfinished change, in the direction that it was going."""
    run = target.run
    if unfinished := run.record.unfinished:
        return _finish(target, unfinished)
    run.tell(target.find_leftovers())
    if not run.record.changes:
        return run.unchanged("nothing to resume")
    latest = run.record.changes[-1]
    return run.unchanged(f"nothing to resume: change {latest.id} ended as {in_words(latest.outcome)}")


def undo(target: Target, number: int | None) -> ChangeReport:
    """Roll an unfinished change back, or reverse a closed one by a new change."""
    run = target.run
    if unfinished := run.record.unfinished:
        if unfinished.is_undo_of(number):
            return _finish(target, unfinished)
        if number in (None, unfinished.id):
            return _roll_back(target, unfinished, "undone")
    number = run.record.number_to_undo(number)
    if number is None:
        return run.unchanged("nothing to undo: no change is recorded")
    change = run.record.find(number)
    if change is None:
        raise Refused(f"the history has no change {number}", "see: kubectl kproxy history")
    if draft := target.plan_undo(change):
        return make(target, draft)
    return _nothing_to_undo(run, change)


def carry_out(run: Run, job: Job) -> ChangeReport:
    """Show a job, check it, and roll it out unless this is a dry run."""
    report = run.report
    report.diff = job.diff()
    run.session.progress.diff(report.diff)
    checked = job.check()
    run.tell(checked.findings)
    if run.policy.dry_run:
        report.outcome = "dry-run"
        report.summary = "dry run: the checks pass. Nothing was changed"
    else:
        _roll_out(run, job, checked)
    return report


def _roll_out(run: Run, job: Job, checked: Checked) -> None:
    session = run.session
    ledger = Ledger(
        api=session.api,
        store=run.store,
        record=job.record,
        change=replace(job.change, user=job.change.user or checked.user),
        user=checked.user,
        daemonset=checked.event_subject,
        explain=checked.reporter.explain,
    )
    session.api.patience = API_PATIENCE
    if checked.announcement:
        session.progress.say(checked.announcement)
    state = Driver(session.runtime, checked.executor, ledger, session.progress).run(checked.first_state)
    if state.stored is None and state.causes and state.causes[0].reason is StopReason.WRITE_REFUSED:
        raise Refused(state.causes[0].evidence, state.causes[0].hint)
    report = run.report
    report.exit_code = outcomes.exit_code(state)
    report.outcome = state.stored or "open"
    report.change = job.change.id
    report.seconds = round(session.runtime.now() - session.began, 1)
    try:
        summary.conclude(report, state, ledger.change, checked.reporter)
    except Exception as error:  # the exit code has to be that of the cluster's state, whatever goes wrong here
        report.error = f"internal error while reporting: {error!r}"


def _finish(target: Target, change: Change, settings: Settings = ()) -> ChangeReport:
    run = target.run
    if change.outcome == "rolling-back":
        return _roll_back(target, change, "undone" if change.is_undoing else "rolled-back")
    if change.until and change.until <= run.session.api.server_time:
        return _roll_back(target, change, "undone")
    run.session.progress.say(f"resuming change {change.id}: {change.command}")
    return carry_out(run, target.plan_resume(replace(change, error=""), settings))


def _roll_back(target: Target, change: Change, outcome: Outcome) -> ChangeReport:
    run = target.run
    run.session.progress.say(f"undoing the unfinished change {change.id}: {change.command}")
    if run.policy.check or run.policy.canary_only or run.policy.soak:
        message = "a rollback has no canary, so --check, --soak and --canary-only are ignored"
        run.tell([Finding("warning", message, reason=FindingReason.FLAGS_UNUSED)])
    return carry_out(run, target.plan_rollback(change, outcome))


def _nothing_to_undo(run: Run, change: Change) -> ChangeReport:
    if change.outcome == "superseded":
        later = change.id + 1
        raise Refused(f"change {change.id} was taken over by change {later}", f"run: kubectl kproxy undo {later}")
    if change.is_restart:
        why = "edited nothing"
    elif change.outcome == "trial":
        why = "has ended"
    else:
        why = f"is already {change.outcome.replace('-', ' ')}"
    report = run.unchanged(f"nothing to undo: change {change.id} ({change.command}) {why}")
    edits = [each for each in run.record.changes if each.outcome in IN_EFFECT and each.edits and not each.undoes]
    if edits and change.is_restart:
        report.hint = f"the latest edit is `{edits[-1].command}`: kubectl kproxy undo {edits[-1].id}"
    return report
