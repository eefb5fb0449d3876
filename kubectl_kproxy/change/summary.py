"""The closing words of a change: what runs where now, why it stopped, and what to do next."""

from collections.abc import Iterable, Sequence

from kubectl_kproxy.change.run import STATUS_HINT, are_verified
from kubectl_kproxy.change.target import Remarks, Reporter
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import counted, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict, as_rows, describe_shortfalls
from kubectl_kproxy.record.history import UNFINISHED, Change
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout import phases
from kubectl_kproxy.rollout.causes import StopReason
from kubectl_kproxy.rollout.progress import NodeProgress
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly

# The outcomes of a change that has reached the end of its way forward, and of its way back.
WENT_FORWARD = ("done", "unproven", "failed", "trial")
_WENT_BACK = ("rolled-back", "undone", "overridden")
_LONGEST_SETTINGS = 120
_HINTS = {
    StopReason.CHECK_HANGS: "to allow more time, raise --timeout",
    StopReason.CONTROLLER_NOT_RESPONDING: "check that kube-controller-manager runs",
    StopReason.KUBELET_NOT_RESPONDING: "check the kubelet on that node",
    StopReason.OTHER_WRITER: "make the change at the other writer's source. To see owners: kubectl kproxy status",
}


def conclude(report: ChangeReport, state: Rollout, change: Change, reporter: Reporter) -> None:
    """Fill in the report's rows, summary, error and hint from the last state of the rollout."""
    remarks = reporter.conclude(state, change)
    report.nodes = as_rows({**_verdicts_going_forward(state), **remarks.unchanged})
    if state.stage.is_rollback:
        report.restored = as_rows(_verdicts(state.schedule.nodes.values(), is_rollback=True))
    if report.exit_code is Exit.OK and not are_verified(remarks.unchanged):
        report.exit_code = Exit.NOT_VERIFIED
    report.summary = "\n".join([*_describe(report, state, change, remarks), *remarks.last_lines])
    report.error = reporter.explain(state.causes)
    report.hint = remarks.hint or _advise(report, state, change, remarks)


def run_settings(nodes: int, settings: Sequence[str]) -> str:
    """Return the words "run SETTINGS", for a subject of this many nodes."""
    if not 0 < len(" ".join(settings)) <= _LONGEST_SETTINGS:
        return f"{_run(nodes)} the settings"
    removed = [each.removesuffix("-") for each in settings if each.endswith("-") and "=" not in each]
    kept = " ".join(each for each in settings if each.removesuffix("-") not in removed)
    parts = [kept, f"with {listed(removed, len(removed))} unset" if removed else ""]
    return f"{_run(nodes)} {', '.join(filter(None, parts))}"


def _run(nodes: int) -> str:
    return "runs" if nodes == 1 else "run"


def _verdicts_going_forward(state: Rollout) -> dict[str, Verdict]:
    nodes = state.before_rollback if state.stage.is_rollback else state.schedule.nodes
    # Until its second turn, the verdict on the trial's node is that of the trial.
    if state.trial_canary and (own := nodes.get(state.trial_canary.name)) and isinstance(own.phase, phases.Queued):
        nodes = nodes.set(own.name, state.trial_canary)
    return _verdicts(nodes.values(), is_rollback=False)


def _verdicts(nodes: Iterable[NodeProgress], *, is_rollback: bool) -> dict[str, Verdict]:
    """Return the verdict on each node that has one, or that was left halfway."""
    verdicts = {}
    for node in nodes:
        if isinstance(node.phase, phases.Soaking | phases.AwaitingCheck | phases.Done | phases.SetAside):
            verdicts[node.name] = node.phase.verdict
        elif not isinstance(node.phase, phases.Outside) and (is_rollback or (node.is_busy and node.is_touched)):
            verdicts[node.name] = Verdict(NodeReason.IN_FLIGHT)
    return verdicts


def _describe(report: ChangeReport, state: Rollout, change: Change, remarks: Remarks) -> list[str]:
    outcome = state.stored
    if outcome == "unverified" or (state.config.policy.no_wait and outcome == "undone"):
        if change.strategy == "OnDelete":
            return ["the change is written, but not verified. A pod gets the change only when it is deleted"]
        return ["the change is written, but not verified. The DaemonSet controller rolls it out"]
    verified = sum(1 for row in report.nodes if row.state == "verified")
    total = len(state.covered) + len(remarks.unchanged)
    share = f"{verified} of {counted(total, 'node')}"
    if outcome in WENT_FORWARD:
        headline = f"{share} {_describe_result(report, change, remarks, total)} ({_describe_details(report)})"
    elif outcome in _WENT_BACK:
        headline = _describe_rollback(report, state, change, remarks)
    else:
        progress = "the rollback is unfinished" if state.stage.is_rollback else f"{share} verified"
        headline = "; ".join(filter(None, [f"change {change.id} is unfinished: {progress}", remarks.meanwhile]))
    return [headline, *describe_shortfalls(report.restored if state.stage.is_rollback else report.nodes)]


def _describe_result(report: ChangeReport, change: Change, remarks: Remarks, total: int) -> str:
    if change.outcome in ("done", "unproven") and report.exit_code is not Exit.OK:
        return "verified. The change is made, but is not verified on the other nodes"
    if change.undoes:
        result = f"{_run(total)} as before change {change.undoes}"
    elif remarks.result:
        result = remarks.result
    else:
        result = run_settings(total, report.settings) if report.settings else "verified"
    return f"{result} {remarks.meanwhile}" if change.outcome == "trial" else result


def _describe_details(report: ChangeReport) -> str:
    details = [f"change {report.change}"]
    if report.template_generation_before != report.template_generation:
        details.append(f"template generation {report.template_generation_before} -> {report.template_generation}")
    return ", ".join([*details, roughly(report.seconds)])


def _describe_rollback(report: ChangeReport, state: Rollout, change: Change, remarks: Remarks) -> str:
    if remarks.nothing_restored and not report.restored:
        return remarks.nothing_restored
    nodes = state.schedule.nodes
    covered = {row.name for row in report.restored}
    parts = []
    if restored := sorted(name for name in covered if (verdict := nodes[name].verdict) and verdict.works):
        parts.append(f"{listed(restored)} {_run(len(restored))} {_describe_restored_settings(change)}")
    if untouched := sorted(name for name, node in nodes.items() if node.instances and name not in covered):
        parts.append(f"{listed(untouched)} {'was' if len(untouched) == 1 else 'were'} not changed")
    if not state.is_written:
        parts.append("the ConfigMap and DaemonSet were not changed")
    leads = {"undone": f"change {change.id} is undone", "overridden": "partly rolled back"}
    return (
        f"{leads.get(change.outcome, 'rolled back')}: {'; '.join(parts) or 'the ConfigMap and DaemonSet are as before'}"
    )


def _describe_restored_settings(change: Change) -> str:
    if change.until:
        return "the DaemonSet's settings"
    is_anothers = change.outcome == "overridden" or change.is_pods_only
    return "the current configuration" if is_anothers else "the earlier settings again"


def _advise(report: ChangeReport, state: Rollout, change: Change, remarks: Remarks) -> str:
    if any(cause.reason is StopReason.LOCK_LOST for cause in state.causes):
        return "another kproxy command has taken over the change. See: kubectl kproxy history"
    lines = [_advise_on_cause(state, remarks)]
    if state.stored == "rolling-back":
        lines.append(f"fix the cause, then finish the rollback: kubectl kproxy resume {remarks.flags}".rstrip())
    elif state.stored in (*UNFINISHED, None):
        lines.append(change.ways_out(remarks.flags))
    elif report.exit_code in (Exit.UNFINISHED, Exit.NOT_VERIFIED):
        lines.append(STATUS_HINT)
    if state.stored in UNFINISHED and any(node.reason is NodeReason.NODE_LOST for node in state.covered):
        lines.append("if the node is down for another reason, add --force to skip it")
    return "\n".join(filter(None, lines))


def _advise_on_cause(state: Rollout, remarks: Remarks) -> str:
    """Return the first advice that a cause has, or else the first for a node that falls short."""
    advice = []
    for cause in state.causes:
        if cause.verdict:
            advice.append(cause.verdict.advice(cause.nodes[0], remarks.namespace, remarks.daemonset))
        else:
            advice.append(_HINTS.get(cause.reason, cause.hint))
    for node in state.covered:
        if node.verdict and not node.verdict.works:
            advice.append(node.verdict.advice(node.name, remarks.namespace, remarks.daemonset))
    return next(filter(None, advice), "")
