"""Runs a changing command on several clusters: every check first, and then one cluster after the other."""

from collections.abc import Callable, Sequence

from kubectl_kproxy.errors import Exit
from kubectl_kproxy.fleet.cluster import Cluster
from kubectl_kproxy.model import Progress, counted, listed
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.reports.fleet import ClusterResult, Fleet

# Returns the operator's command for only these contexts.
Repeat = Callable[[Sequence[str]], str]


def run(clusters: Sequence[Cluster], progress: Progress, repeat: Repeat, *, is_dry: bool) -> Report:
    """Check all clusters, and then change them in order, up to the first that does not exit with 0."""
    checks = []
    for cluster in clusters:
        if not is_dry:
            progress.say(f"checking {cluster.context}")
        checks.append(cluster.run(is_quiet=not is_dry, is_dry=True))
        if not cluster.has_connected or cluster.was_interrupted:
            return checks[-1]
    if is_dry or any(each.exit_code is Exit.REFUSED for each in checks):
        return _report_checks(clusters, checks)
    reports: list[Report] = []
    for cluster in clusters:
        reports.append(cluster.run())
        if reports[-1].exit_code is not Exit.OK or cluster.was_interrupted:
            break
    return _report_changes(clusters, reports, repeat)


def overall_exit(last: Exit, *, has_earlier_writes: bool, is_complete: bool) -> Exit:
    """Return the code that is true of all clusters, given that of the last one which was tried."""
    if last in (Exit.REFUSED, Exit.ROLLED_BACK):
        return Exit.UNFINISHED if has_earlier_writes else last
    return last if is_complete else Exit.UNFINISHED


def _report_checks(clusters: Sequence[Cluster], checks: Sequence[Report]) -> Fleet:
    results = [
        ClusterResult(cluster.context, "refused" if check.exit_code is Exit.REFUSED else "checked", check)
        for cluster, check in zip(clusters, checks, strict=True)
    ]
    if refused := [each.context for each in results if each.state == "refused"]:
        summary = f"the checks fail on {listed(refused)}, so no cluster was changed"
        return Fleet(exit_code=Exit.REFUSED, summary=summary, clusters=results)
    summary = f"dry run: the checks pass on {counted(len(results), 'cluster')}. Nothing was changed"
    return Fleet(exit_code=max(each.exit_code for each in checks), summary=summary, clusters=results)


def _report_changes(clusters: Sequence[Cluster], reports: Sequence[Report], repeat: Repeat) -> Fleet:
    tried = clusters[: len(reports)]
    results = [ClusterResult(c.context, _state(report), report) for c, report in zip(tried, reports, strict=True)]
    results += [ClusterResult(cluster.context, "untouched") for cluster in clusters[len(reports) :]]
    code = overall_exit(
        reports[-1].exit_code,
        has_earlier_writes=any(cluster.has_written for cluster in tried[:-1]),
        is_complete=len(tried) == len(clusters),
    )
    groups: dict[str, list[str]] = {}
    for each in results:
        groups.setdefault(each.state, []).append(each.context)
    summary = "; ".join(f"{state}: {listed(names, 10)}" for state, names in groups.items())
    report = Fleet(exit_code=code, summary=summary, clusters=results)
    if code is not Exit.OK:
        remaining = [each.context for each in results if each.state != "done"]
        undoing = [f"to undo {c.context}: {c.command(f'undo {n}')}" for c, n in _list_in_effect(tried, reports)]
        report.hint = "\n".join([f"to continue: {repeat(remaining)}", *reversed(undoing)])
    return report


def _state(report: Report) -> str:
    if isinstance(report, ChangeReport) and report.outcome == "paused":
        return "paused"
    return {Exit.OK: "done", Exit.NOT_VERIFIED: "not verified"}.get(report.exit_code, "failed")


def _list_in_effect(clusters: Sequence[Cluster], reports: Sequence[Report]) -> list[tuple[Cluster, int]]:
    """Return each cluster on which the command has left a change, with the number of that change."""
    return [
        (cluster, report.change)
        for cluster, report in zip(clusters, reports, strict=True)
        if isinstance(report, ChangeReport) and report.change and report.outcome not in ("rolled-back", "undone")
    ]
