"""What a new change inherits from the unfinished one that it takes over."""

from dataclasses import replace

from kubectl_kproxy.model import Finding
from kubectl_kproxy.plan import edits, settings
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.syntax.credentials import is_redacted
from kubectl_kproxy.targets.daemonset.start import StartingPoint


def paused_in_trial(start: StartingPoint) -> Plan | None:
    """Return the plan of a change that has passed its trial and was paused there.

    A new change builds on it, as if it had been written.
    """
    old = start.record.unfinished
    if not old or old.outcome != "paused" or old.nodes or start.is_written(old):
        return None
    made = start.revealed(old).edits
    if any(is_redacted(edit.after) for edit in made):
        return None
    after, conflicts = edits.forward(start.installation, made)
    return None if conflicts else Plan(after, list(made))


def has_edits_in_place(start: StartingPoint, unfinished: Change) -> bool:
    """Return whether a new change would roll out some of the unfinished one's edits along with its own."""
    is_written = any(edits.holds(start.installation, edit.place, edit.after) for edit in edits.net(unfinished.edits))
    return is_written or paused_in_trial(start) is not None


def inherit(start: StartingPoint, old: Change, new: Change, *, is_in_trial: bool) -> tuple[Change, list[Finding]]:
    """Give the new change the old one's strategy, rollback point and remaining edits. Also returns a note of that."""
    if old.nodes:
        return replace(new, strategy=old.strategy), []
    recorded = start.revealed(old).edits
    # A value that is still hidden is in no template, so it was never written.
    made = [edit for edit in edits.net(recorded) if not is_redacted(edit.after)]
    in_place = {edit.place for edit in made if is_in_trial or edits.holds(start.installation, edit.place, edit.after)}
    inherited = [edit for edit in recorded if edit.place in in_place]
    if len(inherited) == len(old.edits) and old.outcome != "rolling-back":
        new = replace(
            new,
            settings=settings.merged((each for each in old.settings if each not in new.forgets), new.settings),
            forgets=(*old.forgets, *new.forgets),
            synced=old.synced if new.synced is None else new.synced,
        )
    new = replace(
        new, edits=(*inherited, *new.edits), previous_token=old.previous_token, strategy=old.strategy, since=old.since
    )
    fate = (
        "a rollback reverts both changes"
        if inherited or not old.edits
        else "its edits are not in the cluster, and are discarded"
    )
    return new, [
        Finding("note", f"this takes over the unfinished {old.label}: {fate}", reason=FindingReason.TAKES_OVER)
    ]
