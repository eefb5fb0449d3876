"""A change that was paused or killed: finishing it, taking it back, or taking it over."""

from dataclasses import replace

from kubectl_kproxy.change.run import ChangeRun, Job
from kubectl_kproxy.change.start import StartingPoint
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.nodes import trials
from kubectl_kproxy.plan import checks, edits, settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import Change, Outcome, Record
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.syntax.credentials import is_redacted


def carry_on(run: ChangeRun, change: Change) -> ChangeReport:
    if change.outcome == "rolling-back":
        # A record of format 1 shows an undo only by its having no error.
        return take_back(run, change, "undone" if change.is_undoing or not change.error else "rolled-back")
    if change.until and change.until <= run.session.api.server_time:
        return take_back(run, change, "undone")
    run.session.progress.say(f"resuming change {change.id}: {change.command}")
    change = replace(run.start.revealed(change), error="")
    run.report.settings = [str(setting) for setting in change.settings]

    def rewrite(now: Installation) -> Installation:
        after, conflicts = edits.forward(now, change.edits)
        if conflicts:
            message = f"someone else has changed {listed(list(map(str, conflicts)))} since change {change.id} began"
            raise Refused(message, "make the change again, or take back the rest: kubectl kproxy undo")
        return after

    return _finish(run, Job(run.start.record, change, rewrite(run.start.installation), rewrite, is_resumed=True))


def take_back(run: ChangeRun, change: Change, outcome: Outcome) -> ChangeReport:
    run.session.progress.say(f"taking back the unfinished change {change.id}: {change.command}")
    if run.policy.check or run.policy.canary_only or run.policy.soak:
        message = "this is a rollback, which has no canary: --check, --soak and --canary-only are unused"
        run.tell([Finding("warning", message, reason=Reason.FLAGS_UNUSED)])
    change = run.start.revealed(change)
    before = edits.backward(run.start.installation, () if change.nodes else change.edits)[0]
    return _finish(run, Job(run.start.record, change, before, lambda now: now, is_resumed=True, way_back=outcome))


def _finish(run: ChangeRun, job: Job) -> ChangeReport:
    change, policy = job.change, run.policy
    if change.until and not job.way_back:
        refuse_unfit_for_temporary(policy)
    if policy.no_wait and (change.nodes or trials.of_change(run.start.pods.items.values(), change.token)):
        raise Refused(
            f"--no-wait leaves the work to the controller, which cannot finish change {change.id}", "drop the flag"
        )
    run.show(job.after)
    checked = run.check(job)
    # Anyone may have edited the objects since the change was checked.
    run.tell([*checks.as_it_stands(job.after), *checked.findings])
    return run.carry_out(checked)


def refuse_unfit_for_temporary(policy: Policy) -> None:
    unfit = {"--no-wait": policy.no_wait, "--no-trial": policy.no_trial, "--canary-only": policy.canary_only}
    for flag in (flag for flag, is_given in unfit.items() if is_given):
        raise Refused(f"--for makes a trial that is verified and ends by itself, so it takes no {flag}", f"drop {flag}")


def held_in_trial(start: StartingPoint) -> Plan | None:
    """A change that has passed its trial and was paused there. A new one builds on it, as if it had been written."""
    old = start.record.unfinished
    if not old or old.outcome != "paused" or old.nodes or start.is_written(old):
        return None
    made = start.revealed(old).edits
    if any(is_redacted(edit.after) for edit in made):
        return None
    after, conflicts = edits.forward(start.installation, made)
    return None if conflicts else Plan(after, list(made))


def taken_over(
    run: ChangeRun, record: Record, old: Change, change: Change, *, is_in_trial: bool
) -> tuple[Record, Change]:
    """The new change inherits the old one's strategy and rollback point, and those of its edits that stand."""
    live, record = (
        run.start.installation,
        record.with_change(replace(old, outcome="superseded", failing=(), is_undoing=False)),
    )
    if old.nodes:
        return record, replace(change, strategy=old.strategy)
    recorded = run.start.revealed(old).edits
    # A value that is still hidden is in no template, so it was never written.
    made = [edit for edit in edits.net(recorded) if not is_redacted(edit.after)]
    standing = {edit.place for edit in made if is_in_trial or edits.holds(live, edit.place, edit.after)}
    inherited = [edit for edit in recorded if edit.place in standing]
    fate = "a rollback reverses both" if inherited or not old.edits else "its edits are not in place, and are dropped"
    message = f"this takes over the unfinished change {old.id} ({old.command}): {fate}"
    run.tell([Finding("note", message, reason=Reason.TAKES_OVER)])
    if len(inherited) == len(old.edits) and old.outcome != "rolling-back":
        change = replace(
            change,
            settings=settings.merged((s for s in old.settings if s not in change.forgets), change.settings),
            forgets=(*old.forgets, *change.forgets),
            synced=old.synced if change.synced is None else change.synced,
        )
    made_now = (*inherited, *change.edits)
    return record, replace(
        change, edits=made_now, previous_token=old.previous_token, strategy=old.strategy, since=old.since
    )
