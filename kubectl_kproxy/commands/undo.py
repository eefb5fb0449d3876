"""`undo`: reverse a change's edits, and nobody else's."""

from dataclasses import replace
from functools import partial

from kubectl_kproxy.change import new, unfinished
from kubectl_kproxy.change.run import ChangeRun
from kubectl_kproxy.change.start import StartingPoint
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.nodes import trials
from kubectl_kproxy.plan import edits, reversal
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.record.history import IN_EFFECT, Change
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session


def run(session: Session, policy: Policy, number: int | None) -> ChangeReport:
    change = ChangeRun(session, policy)
    start, record = change.start, change.start.record
    if old := record.unfinished:
        if old.undoes and number in (None, old.undoes):
            return unfinished.carry_on(change, old)
        if number in (None, old.id):
            return unfinished.take_back(change, old, "undone")
        # One with no edits left in place would not be rolled out along, and an earlier change may be what fails it.
        is_standing = any(edits.holds(start.installation, edit.place, edit.after) for edit in edits.net(old.edits))
        if is_standing or unfinished.held_in_trial(start):
            raise Refused(f"change {old.id} is unfinished", f"first {old.ways_out}")
    if number is None and not record.changes:
        return change.unchanged("nothing to undo: no change is recorded")
    # Asked twice, `undo` still means the same change, and does not go further back.
    number = (record.changes[-1].undoes or record.changes[-1].id) if number is None else number
    target = record.find(number)
    if target is None:
        raise Refused(f"the history has no change {number}", "see: kubectl kproxy history")
    if target.outcome not in IN_EFFECT and (meant := _ending(start, target, policy)):
        return new.make(change, meant)
    if target.on_nodes and target.outcome in IN_EFFECT:
        raise Refused(f"change {number} was made on the nodes", "add --via, which says how to reach them")
    if target.outcome == "superseded":
        raise Refused(
            f"change {number} was taken over by change {number + 1}", f"run: kubectl kproxy undo {number + 1}"
        )
    if target.outcome in IN_EFFECT and target.edits:
        return new.make(change, _reversal(start, target))
    why = "has ended" if target.outcome == "trial" else f"is already {target.outcome.replace('-', ' ')}"
    report = change.unchanged(
        f"nothing to undo: change {number} ({target.command}) {why if target.edits else 'edited nothing'}"
    )
    standing = [each for each in record.changes if each.outcome in IN_EFFECT and each.edits and not each.undoes]
    if standing and not target.edits:
        report.hint = f"the latest edit is `{standing[-1].command}`: kubectl kproxy undo {standing[-1].id}"
    return report


def _reversal(start: StartingPoint, target: Change) -> new.Intent:
    def amend(opened: Change) -> Change:
        # With nothing in between, the template becomes exactly what it was.
        token = target.previous_token if start.installation.token == target.token else opened.token
        again, forgotten = start.record.reversal(target)
        return replace(opened, undoes=target.id, token=token, settings=again, forgets=forgotten)

    plan = partial(reversal.plan, recorded=start.revealed(target).edits, number=target.id)
    return new.Intent(f"undo {target.id}", plan, restarts=True, synced=target.synced_before, amend=amend)


def _ending(start: StartingPoint, target: Change, policy: Policy) -> new.Intent | None:
    """A trial ends when its nodes get the DaemonSet's pod again."""
    pods = trials.of_change(start.pods.items.values(), target.token)
    nodes = tuple(pod.node for pod in pods if pod.node in start.seats)  # a pod outlasts its Node for a while
    if nodes and policy.no_wait:
        raise Refused("--no-wait leaves the work to the controller, which cannot end a trial", "drop the flag")
    amend = partial(replace, undoes=target.id)
    return new.Intent(f"undo {target.id}", Plan, restarts=True, nodes=nodes, amend=amend) if nodes else None
