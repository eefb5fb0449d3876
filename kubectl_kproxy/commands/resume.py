"""`resume`: finish an unfinished change, working out its progress from the live objects."""

from dataclasses import replace

from kubectl_kproxy.commands.attempt import Attempt
from kubectl_kproxy.commands.report import ChangeReport
from kubectl_kproxy.commands.session import Session, Situation
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import listed
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.rollout import revisions
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.rollout.record import Change, Outcome


def run(session: Session, policy: Policy) -> ChangeReport:
    situation = Situation.of(session, (), wait_for_lock=not policy.dry_run)
    attempt, record = Attempt(situation, policy), situation.store.record
    if record.unfinished:
        return carry_on(attempt, record.unfinished)
    latest = f": change {record.changes[-1].id} ended as {record.changes[-1].outcome}" if record.changes else ""
    return attempt.unchanged(f"nothing to resume{latest}")


def carry_on(attempt: Attempt, change: Change) -> ChangeReport:
    if change.outcome == "rolling-back":
        return take_back(attempt, change, "rolled-back" if change.error else "undone")
    live = attempt.situation.installation
    attempt.session.progress.say(f"resuming change {change.id}: {change.command}")
    change = replace(change, edits=revisions.revealed(attempt.session.api, live, change), error="")
    attempt.report.settings = [str(setting) for setting in change.settings]

    def step(now: Installation) -> Installation:
        target, conflicts = edits.forward(now, change.edits)
        if conflicts:
            message = f"someone else has changed {listed(list(map(str, conflicts)))} since change {change.id} began"
            raise Refused(message, "make the change again, or take back the rest: kubectl kproxy undo")
        return target

    target = step(live)
    attempt.show(target)
    baseline = attempt.prepare(change, target)
    if attempt.policy.dry_run:
        return attempt.rehearsed()
    transaction = attempt.transaction(attempt.situation.store.record, change, baseline)
    transaction.go_forward(step, attempt.user, resuming=True)
    return attempt.concluded(transaction)


def take_back(attempt: Attempt, change: Change, outcome: Outcome) -> ChangeReport:
    live = attempt.situation.installation
    attempt.session.progress.say(f"taking back the unfinished change {change.id}: {change.command}")
    change = replace(change, edits=revisions.revealed(attempt.session.api, live, change))
    target = edits.backward(live, change.edits)[0]
    attempt.show(target)
    baseline = attempt.prepare(change, target)
    if attempt.policy.dry_run:
        return attempt.rehearsed()
    transaction = attempt.transaction(attempt.situation.store.record, change, baseline)
    transaction.go_back(attempt.user, outcome)
    return attempt.concluded(transaction)
