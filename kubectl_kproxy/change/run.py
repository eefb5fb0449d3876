"""What one run of a changing command holds: the record as it was read, and the report so far."""

from collections.abc import Iterable, Mapping

from kubectl_kproxy.change.findings import Findings
from kubectl_kproxy.change.requests import Apply
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding, Settings
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict, as_rows, describe_shortfalls
from kubectl_kproxy.plan import durability
from kubectl_kproxy.record.history import Change, as_recorded
from kubectl_kproxy.record.store import RecordLocation, Store
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session

STATUS_HINT = "to see what the nodes run, and how to fix them: kubectl kproxy status"


class Run:
    """One run of a changing command on one target. Creating it reads the record, and waits for the lock to be free."""

    def __init__(self, session: Session, policy: Policy, location: RecordLocation) -> None:
        self.session = session
        self.policy = policy
        self.store = Store(session.api, location)
        self.record = self.store.record  # one that cannot be read is refused before any wait
        if not policy.dry_run:
            self.store.wait_until_free(session.progress)
            self.record = self.store.record
        wire = session.api.wire
        self.report = ChangeReport(context=wire.context, server=wire.server)
        self.findings = Findings(session.progress, policy, self.report.findings)
        # Set if some of the settings had to be left out: the hint that says how to give them.
        self.hint_for_withheld: str | None = None

    def introduce(self, subject: str) -> None:
        """Print which cluster the run is about, and what in it."""
        self.session.progress.say(f"context {self.report.context} ({self.report.server}), {subject}")

    def name_settings(self, settings: Settings) -> None:
        """Put the settings that are asked for into the report."""
        self.report.settings = [str(setting) for setting in durability.without_credentials(settings)]

    def open_change(self, command: str) -> Change:
        """Return a new entry for the history, with the next number and a token of its own."""
        api = self.session.api
        number = self.record.next_id
        return Change(
            id=number,
            command=as_recorded(command),
            user="",
            started=api.server_time,
            since=api.server_time,
            reason=self.policy.reason,
            token=f"{number}-{api.runtime.unique()}",
        )

    def tell(self, findings: Iterable[Finding]) -> None:
        """Show the findings, and refuse if one is an objection that no flag overrides."""
        self.findings.tell(findings)

    def unchanged(self, why: str, verdicts: Mapping[str, Verdict] | None = None) -> ChangeReport:
        """Return the report of a run that had nothing to change, with the verdicts on the nodes as they are."""
        report = self.report
        report.nodes = as_rows(verdicts or {})
        report.summary = "\n".join([why, *describe_shortfalls(report.nodes)])
        if not are_verified(verdicts or {}):
            report.exit_code = Exit.NOT_VERIFIED
            report.hint = STATUS_HINT
        return report

    def nothing_to_apply(self, request: Apply) -> ChangeReport:
        """Return the report of an `apply` that has no setting which can be used."""
        if request.path is None and not self.record.wanted:
            return self.unchanged("nothing to apply: no settings are recorded")
        return self.unchanged("nothing to apply")


def are_verified(verdicts: Mapping[str, Verdict]) -> bool:
    """Return whether every Ready node among these is verified."""
    return all(verdict.is_proven or verdict.reason is NodeReason.NOT_READY for verdict in verdicts.values())
