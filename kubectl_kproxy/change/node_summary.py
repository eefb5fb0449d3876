"""The closing words of a change on the nodes."""

from collections.abc import Mapping, Sequence

from kubectl_kproxy.change import narration, summary
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import counted, listed
from kubectl_kproxy.nodes import sentences
from kubectl_kproxy.nodes.judge import PROVEN, Verdict
from kubectl_kproxy.nodes.via import Via
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import UNFINISHED, Change
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.course import Cause
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.node_files import NodeFilesTarget

SUBJECTS = {"static-pods": "static pods", "pause-image": "the pause image"}
_RESULTS = {
    "static-pods": "verified with the static pods' new NO_PROXY",
    "pause-image": "verified with the moved pause image",
}


def ways_out(change: Change, via: Via) -> str:
    resume, undo = f"kubectl kproxy resume {via.flags}", f"kubectl kproxy undo {change.id} {via.flags}"
    return f"finish it with `{resume}`, or take it back with `{undo}`"


def error(target: NodeFilesTarget, causes: Sequence[Cause]) -> str:
    lines = narration.causes(causes, "the change")  # what exits there is k3s, the kubelet or containerd
    if target.conflicts:
        lines.append(f"someone else has edited {listed(target.conflicts)} meanwhile, so that stays as it is")
    return "\n".join(lines)


def conclude(
    report: ChangeReport,
    state: Rollout,
    target: NodeFilesTarget,
    change: Change,
    others: Mapping[str, Verdict],
    via: Via,
) -> None:
    """`others` are the nodes on which there was nothing to do."""
    seats, is_back = state.schedule.seats, state.course.is_back
    others = {} if is_back else others
    report.nodes = summary.rows((state.forward if is_back else seats).values(), is_back=False) + sentences.rows(others)
    report.nodes.sort(key=lambda row: row.name)
    report.restored = summary.rows(seats.values(), is_back=True) if is_back else []
    if report.exit_code is Exit.OK and any(v.reason not in PROVEN | {Reason.NOT_READY} for v in others.values()):
        report.exit_code = Exit.UNPROVEN
    lines = sentences.exceptions(report.restored if is_back else report.nodes)
    report.summary = "\n".join([_head(report, state, target, change, len(target.works) + len(others)), *lines])
    report.summary += "".join(f"\n{line}" for line in ([] if is_back else target.traffic.summary()))
    report.error, report.hint = error(target, state.causes), _hint(report, state, change, via)


def _head(report: ChangeReport, state: Rollout, target: NodeFilesTarget, change: Change, total: int) -> str:
    assert change.on_nodes
    share = f"{sum(row.state == 'verified' for row in report.nodes)} of {counted(total, 'node')}"
    if state.stored in ("done", "unproven"):
        run = summary.run(total)
        result = _RESULTS.get(change.on_nodes.kind) or (report.settings and f"{run} {summary.what(report.settings)}")
        result = f"{run} as before change {change.undoes}" if change.undoes else result or "verified"
        result = result if report.exit_code is Exit.OK else "verified; the change is made, but not proven on the rest"
        return f"{share} {result} (change {change.id}, {roughly(report.seconds)})"
    if state.stored in ("rolled-back", "undone", "overridden"):
        return summary.taken_back(state, change, report) if report.restored else f"change {change.id} is on no node"
    stage = "its rollback is unfinished" if state.course.is_back else f"{share} verified"
    armed = [name for name, work in target.works.items() if work.outcome == "armed"]
    timer = f"; within {roughly(target.seconds)}, {listed(armed)} will go back to the earlier files unaided" * bool(
        armed
    )
    return f"change {change.id} is unfinished: {stage}{timer}"


def _hint(report: ChangeReport, state: Rollout, change: Change, via: Via) -> str:
    if any(cause.reason is Reason.LOCK_LOST for cause in state.causes):
        return "another run has taken over; see: kubectl kproxy history"
    found = (sentences.advice(cause.verdict, cause.nodes[0]) if cause.verdict else cause.hint for cause in state.causes)
    lines = list(filter(None, found))[:1]
    if state.stored == "rolling-back":
        lines.append(f"once that is mended, finish the rollback: kubectl kproxy resume {via.flags}")
    elif state.stored in (*UNFINISHED, None):
        lines.append(ways_out(change, via))
    elif report.exit_code in (Exit.UNFINISHED, Exit.UNPROVEN):
        lines.append(summary.LOOK)
    return "\n".join(lines)
