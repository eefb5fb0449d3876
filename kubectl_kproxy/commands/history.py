"""`history`: who changed what, when, and how it ended."""

from kubectl_kproxy.cluster import discovery, trials
from kubectl_kproxy.model import Pod
from kubectl_kproxy.plan import edits
from kubectl_kproxy.record.history import UNFINISHED, Change
from kubectl_kproxy.reports.base import moment
from kubectl_kproxy.reports.changes import History, HistoryRow
from kubectl_kproxy.session import Session


def run(session: Session) -> History:
    """List the recorded changes."""
    changes = session.record().changes
    # The cluster ends a trial, and writes no record. Its pods show whether it still runs.
    pods: list[Pod] = []
    if session.census.proxies and any(c.outcome in ("trial", *UNFINISHED) for c in changes):
        found = discovery.if_allowed(lambda: discovery.pods(session.api, session.installation()))
        pods = [pod for pod in found.items.values() if pod.trial] if found else []
    return History(changes=[_row(change, trials.find_pods(pods, change.token)) for change in changes])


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
