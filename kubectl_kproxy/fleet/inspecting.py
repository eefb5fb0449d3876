"""Runs an inspecting command on several clusters at once."""

from collections import Counter
from collections.abc import Sequence

from kubectl_kproxy.errors import Exit
from kubectl_kproxy.fleet.cluster import Cluster
from kubectl_kproxy.model import Progress, counted
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.reports.fleet import ClusterResult, Fleet
from kubectl_kproxy.runtime import Runtime

MOST_AT_ONCE = 8
_STATES = {Exit.OK: "ok", Exit.CHECK_FAILED: "failed", Exit.NOT_VERIFIED: "not verified"}


def run(clusters: Sequence[Cluster], runtime: Runtime, progress: Progress) -> Report:
    """Return a report with a result for each cluster. A failed check outranks a cluster that was not reached."""
    slots = runtime.slots(MOST_AT_ONCE)

    def inspect(cluster: Cluster) -> Report:
        with slots.taken():
            report = cluster.run(is_quiet=True)
        if cluster.has_connected:
            progress.say(f"{cluster.context}: {_state(report)}")
        return report

    reports = runtime.each(inspect, clusters)
    if not any(cluster.has_connected for cluster in clusters):
        return reports[0]
    results = [ClusterResult(c.context, _state(report), report) for c, report in zip(clusters, reports, strict=True)]
    states = Counter(each.state for each in results)
    others = "".join(f", {count} {state}" for state, count in states.items() if state != "ok")
    return Fleet(
        exit_code=Exit.for_check(has_failed="failed" in states, is_unknown=set(states) != {"ok"}),
        summary=f"{states['ok']} of {counted(len(results), 'cluster')} ok{others}",
        clusters=results,
    )


def _state(report: Report) -> str:
    return _STATES.get(report.exit_code, "unknown")
