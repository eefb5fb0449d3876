"""`history`: who changed what, when, and how it ended."""

from kubectl_kproxy.cluster import discovery, trials
from kubectl_kproxy.diagnose import other_edits
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Pod
from kubectl_kproxy.plan import edits
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record import revisions
from kubectl_kproxy.record.history import UNFINISHED, Change
from kubectl_kproxy.reports.base import moment
from kubectl_kproxy.reports.changes import History, HistoryRow
from kubectl_kproxy.session import Session

_NO_REVISIONS = Finding(
    "note",
    "other tools' earlier edits of the pod template are not shown: no permission to list controllerrevisions",
    reason=FindingReason.PERMISSIONS_MISSING,
)


def run(session: Session, number: int | None = None, since: float | None = None) -> History:
    """List the recorded changes and other tools' edits of the last `since` seconds, or show one change."""
    record = session.record()
    if number is not None:
        if not (change := record.find(number)):
            raise Refused(f"the history has no change {number}", "see: kubectl kproxy history")
        return History(changes=_rows(session, [change]), is_one_change=True)
    first = session.api.server_time - since if since else 0
    report = History(changes=_rows(session, [c for c in record.changes if (c.finished or c.started) >= first]))
    if session.census.proxies:
        live = session.installation()
        found = revisions.list_revisions(session.api, live)
        report.other_edits = [
            e for e in other_edits.find(session, live, found or [], record.changes) if e.time >= first
        ]
        if found is None:
            report.findings.append(_NO_REVISIONS)
            session.progress.finding(_NO_REVISIONS)
    return report


def _rows(session: Session, changes: list[Change]) -> list[HistoryRow]:
    # The cluster ends a temporary change, and writes no record. Its pods show whether it still runs.
    pods: list[Pod] = []
    if session.census.proxies and any(c.outcome in ("trial", *UNFINISHED) for c in changes):
        found = discovery.if_allowed(lambda: discovery.pods(session.api, session.installation()))
        pods = [pod for pod in found.items.values() if pod.trial] if found else []
    return [_row(change, trials.find_pods(pods, change.token)) for change in changes]


def _row(change: Change, running: list[Pod]) -> HistoryRow:
    return HistoryRow(
        id=change.id,
        started=moment(change.started),
        finished=moment(change.finished),
        user=change.user,
        command=change.command,
        note=change.reason,
        outcome="ended" if change.outcome == "trial" and not running else change.outcome,
        error=change.error,
        edits=edits.net(change.edits),
        nodes=[pod.node for pod in running] or list(change.nodes),
        until=moment(trials.end(running) if running else change.until),
    )
