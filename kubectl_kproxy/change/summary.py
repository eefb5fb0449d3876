"""The closing words of a change: what runs where now, why it stopped, and what to do next."""

from collections.abc import Iterable, Sequence

from kubectl_kproxy.change import narration
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import counted, listed
from kubectl_kproxy.nodes import sentences, trials
from kubectl_kproxy.nodes.judge import WORKING, Verdict
from kubectl_kproxy.plan.check_options import without_node_ports
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import UNFINISHED, Change
from kubectl_kproxy.reports.base import VerdictRow
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout import outcomes
from kubectl_kproxy.rollout.course import Cause
from kubectl_kproxy.rollout.seat import Phase, Seat
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.daemonset import DaemonSetTarget

LOOK = "see what the nodes run, and what would mend them: kubectl kproxy status"
_LONGEST_SETTINGS = 120
_HINTS = {
    Reason.CHECK_HANGS: "a longer --timeout gives it longer",
    Reason.CONTROLLER_SILENT: "check that kube-controller-manager runs",
    Reason.KUBELET_SILENT: "look at the node",
    Reason.OTHER_WRITER: "change it where that writer takes it from; `kubectl kproxy status` names known owners",
}


def what(settings: list[str]) -> str:
    text = " ".join(settings)
    return text if 0 < len(text) <= _LONGEST_SETTINGS else "the settings"


def run(nodes: int) -> str:
    return "runs" if nodes == 1 else "run"


def rows(seats: Iterable[Seat], *, is_back: bool) -> list[VerdictRow]:
    """Each node that has a verdict, or that was left halfway."""
    verdicts = {}
    for seat in seats:
        if seat.verdict and seat.phase in (Phase.SETTLED, Phase.HELD, Phase.RESTING):
            verdicts[seat.name] = seat.verdict
        elif seat.phase is not Phase.OUTSIDE and (is_back or (seat.is_busy and seat.is_touched)):
            verdicts[seat.name] = Verdict(Reason.IN_FLIGHT)
    return sentences.rows(verdicts)


def error(target: DaemonSetTarget, causes: Sequence[Cause]) -> str:
    lines = narration.causes(causes)
    if target.conflicts:
        lines.append(f"{listed(list(map(str, target.conflicts)))} could not be put back, and stays as it is now")
    if texts := list(dict.fromkeys(each.text for found in target.loaded.values() for each in found)):
        lines.append(
            f"edits from before this change are now live on {listed(sorted(target.loaded))}: {listed(texts, 10)}"
        )
    return "\n".join(lines)


def hint(state: Rollout, target: DaemonSetTarget, change: Change) -> str:
    live, code = target.writer.live, outcomes.exit_code(state)
    ways_back = dict.fromkeys(each.way_back for found in target.loaded.values() for each in found if each.way_back)
    if ways_back:
        return f"if they are not wanted: {'; '.join(ways_back)}"
    found = [
        sentences.advice(cause.verdict, cause.nodes[0], live.namespace, live.name)
        if cause.verdict
        else _HINTS.get(cause.reason, cause.hint)
        for cause in state.causes
    ]
    short = [] if any(found) else [seat for seat in outcomes.covered(state) if seat.reason not in (*WORKING, None)]
    found += [sentences.advice(seat.verdict, seat.name, live.namespace, live.name) for seat in short if seat.verdict]
    lines = list(filter(None, found))[:1]
    if any(cause.reason is Reason.LOCK_LOST for cause in state.causes):
        return "another run has taken over; see: kubectl kproxy history"
    if state.stored == "rolling-back":
        lines.append("once that is mended, finish the rollback: kubectl kproxy resume")
    elif state.stored in (*UNFINISHED, None):
        lines.append(change.ways_out)
    elif code in (Exit.UNFINISHED, Exit.UNPROVEN):
        lines.append(LOOK)
    if state.stored in UNFINISHED and any(seat.reason is Reason.NODE_LOST for seat in outcomes.covered(state)):
        lines.append("if the node is down for another reason, --force goes on without it")
    return "\n".join(lines)


def of(state: Rollout, target: DaemonSetTarget, change: Change, report: ChangeReport) -> str:
    outcome, policy = state.stored, state.terms.policy
    verified = sum(row.state == "verified" for row in report.nodes)
    total = len(outcomes.covered(state))
    if outcome == "unverified" or (policy.no_wait and outcome == "undone"):
        who = (
            "no pod is replaced until it is deleted" if change.strategy == "OnDelete" else "the controller rolls it out"
        )
        return f"written, and nothing was verified: {who}"
    if outcome in ("done", "unproven", "failed", "trial"):
        result = f"{run(total)} {what(report.settings)}" if report.settings else "verified"
        result = f"{run(total)} as before change {change.undoes}" if change.undoes else result
        if outcome == "unproven":
            result = "verified; the change is made, but not proven on the rest"
        elif outcome == "trial":
            pods = [seat.pod for seat in outcomes.covered(state) if seat.pod and seat.pod.trial]
            result = f"{result} until {trials.ends(pods)}, when the cluster ends the trial"
        before, after = report.template_generation_before, report.template_generation
        generation = f"template generation {before} -> {after}, " if before != after else ""
        details = f"change {change.id}, {generation}{roughly(report.seconds)}"
        head = f"{verified} of {counted(total, 'node')} {result} ({details})"
        return "\n".join([head, *sentences.exceptions(report.nodes), *target.traffic.summary()])
    if outcome in ("rolled-back", "undone", "overridden"):
        return "\n".join([taken_back(state, change, report), *sentences.exceptions(report.restored)])
    stage = "its rollback is unfinished" if state.course.is_back else f"{verified} of {total} nodes verified"
    return "\n".join([
        f"change {change.id} is unfinished: {stage}{_meanwhile(state, target, change)}",
        *sentences.exceptions(report.restored if state.course.is_back else report.nodes),
    ])  # fmt: skip


def of_node_ports(state: Rollout, change: Change, after: Installation) -> list[str]:
    """A verified node can have lost them as asked. That is the last thing said."""
    is_asked = any(setting.name == "nodeport-addresses" for setting in change.settings)
    if not is_asked or state.stored not in ("done", "unproven", "trial"):
        return []
    missed = sorted(
        node.name for node in without_node_ports(after.best_guess, [s.node for s in outcomes.covered(state)])
    )
    return [f"no NodePort is served on {listed(missed)} now, as nodeport-addresses asks"] * bool(missed)


def of_old_rules(nodes: Sequence[VerdictRow]) -> list[str]:
    clean = [row.name for row in nodes if row.state in ("clean", "cleaned")]
    rest = [row.name for row in nodes if row.state not in ("clean", "cleaned")]
    lines = [f"no rule of another mode is left on {listed(clean)}"] * bool(clean)
    return lines + [f"rules of another mode may be left on {listed(rest)}"] * bool(rest)


def _meanwhile(state: Rollout, target: DaemonSetTarget, change: Change) -> str:
    pods = [seat.pod for seat in state.schedule.seats.values() if seat.pod and seat.pod.token == change.token]
    ends = [
        f"; the trial on {listed([pod.node for pod in own])} ends at {trials.ends(own)}"
        for own in trials.running(pods).values()
    ]
    if (state.is_shared and not change.nodes) or target.writer.live.strategy != change.strategy:
        return f"; the update strategy stays {target.writer.live.strategy}{''.join(ends[:1])}"
    return f"; nothing shared is written{''.join(ends[:1])}"


def taken_back(state: Rollout, change: Change, report: ChangeReport) -> str:
    seats, covered = state.schedule.seats, {row.name for row in report.restored}
    restored = sorted(name for name in covered if seats[name].reason in WORKING)
    untouched = sorted(name for name, seat in seats.items() if seat.pods and name not in covered)
    parts = []
    if restored:
        settings = "what is configured now" if state.stored == "overridden" else "the earlier settings again"
        settings = "the DaemonSet's settings" if change.until else settings
        parts.append(f"{listed(restored)} {run(len(restored))} {settings}")
    if untouched:
        parts.append(f"{listed(untouched)} {'was' if len(untouched) == 1 else 'were'} never touched")
    parts += ["nothing shared was written"] * (not state.is_shared)
    verb = {"undone": f"change {change.id} is undone", "overridden": "partly rolled back"}
    return f"{verb.get(str(state.stored), 'rolled back')}: {'; '.join(parts) or 'both objects are as they were'}"
