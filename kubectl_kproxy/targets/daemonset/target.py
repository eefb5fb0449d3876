"""The target for a kube-proxy that a DaemonSet runs."""

from dataclasses import replace
from functools import partial

from kubectl_kproxy.change.requests import Request
from kubectl_kproxy.change.run import Run
from kubectl_kproxy.checks import plan_review
from kubectl_kproxy.checks.update_strategy import leftover_hold
from kubectl_kproxy.cluster import trials
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Settings, counted, listed
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.record.history import IN_EFFECT, Change, Outcome
from kubectl_kproxy.record.store import RecordLocation
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.daemonset import flag_rules, intents, takeover
from kubectl_kproxy.targets.daemonset.draft import DaemonSetDraft
from kubectl_kproxy.targets.daemonset.job import DaemonSetJob, Rewrite
from kubectl_kproxy.targets.daemonset.start import StartingPoint


class DaemonSetTarget:
    """Implements Target. Creating it finds the DaemonSet, and reads its objects and pods."""

    def __init__(self, session: Session, policy: Policy, request: Request) -> None:
        flag_rules.refuse_unfit_flags(request, policy)
        workload = session.daemonset(request.settings)
        self.run = Run(session, policy, RecordLocation.beside(workload))
        self._start = StartingPoint.read(self.run, workload)
        self.run.findings.redirect = self._start.ownership.redirect
        self._introduce()
        unfinished = self.run.record.unfinished
        if unfinished and unfinished.on_nodes:
            if unfinished.id != policy.abandons:
                raise Refused(f"{unfinished.label} is unfinished on the nodes", unfinished.ways_out())
            self.run.record = self.run.record.abandoning(unfinished)
        if policy.canary_node:
            self._start.require_ready([policy.canary_node])

    def plan(self, request: Request) -> DaemonSetDraft | ChangeReport:
        """Plan the edits of the ConfigMap and the DaemonSet that a request needs."""
        intent = intents.interpret(self._start, request)
        return intent if isinstance(intent, ChangeReport) else DaemonSetDraft(self._start, intent)

    def plan_undo(self, change: Change) -> DaemonSetDraft | None:
        """Plan the reversal of a change's edits, or the end of a temporary change that still runs."""
        start = self._start
        if (unfinished := self.run.record.unfinished) and takeover.has_edits_in_place(start, unfinished):
            raise Refused(f"change {unfinished.id} is unfinished", f"first {unfinished.ways_out()}")
        if change.outcome not in IN_EFFECT:
            intent = intents.end_temporary(start, change)
        elif change.on_nodes:
            raise Refused(f"change {change.id} was made on the nodes", "add --via, which says how to reach them")
        else:
            intent = intents.reverse(start, change) if change.edits else None
        return DaemonSetDraft(start, intent) if intent else None

    def plan_resume(self, change: Change, settings: Settings) -> DaemonSetJob:
        """Plan the rest of an unfinished change from its recorded edits."""
        change = self._start.revealed(change)
        self.run.report.settings = [str(setting) for setting in change.settings]
        rewrite = partial(_replay, change)
        after = rewrite(self._start.installation)
        if change.until:
            flag_rules.refuse_unfit_for_temporary(self.run.policy)
        return self._reopen(change, after, rewrite)

    def plan_rollback(self, change: Change, outcome: Outcome) -> DaemonSetJob:
        """Plan the reversal of those of an unfinished change's edits that were written."""
        change = self._start.revealed(change)
        written = () if change.nodes else change.edits
        before, _, _ = edits.backward(self._start.installation, written)
        return replace(self._reopen(change, before, lambda now: now), rollback_outcome=outcome)

    def find_leftovers(self) -> list[Finding]:
        """Return a finding if the update strategy is still held at OnDelete."""
        return leftover_hold(self._start.installation)

    def close(self) -> None:
        """Do nothing: a DaemonSet is reached through the API server alone."""

    def _introduce(self) -> None:
        live = self._start.installation
        report = self.run.report
        report.daemon_set = f"{live.namespace}/{live.name}"
        report.version = str(live.version)
        report.template_generation_before = live.template_generation
        report.template_generation = live.template_generation
        self.run.introduce(f"daemonset {report.daemon_set} {live.version}, {counted(len(self._start.members), 'node')}")

    def _reopen(self, change: Change, after: Installation, rewrite: Rewrite) -> DaemonSetJob:
        has_own_pods = change.nodes or trials.find_pods(self._start.pods.items.values(), change.token)
        if self.run.policy.no_wait and has_own_pods:
            message = f"--no-wait cannot be used, because the controller cannot finish change {change.id}"
            raise Refused(message, "remove the flag")
        return DaemonSetJob(
            start=self._start,
            record=self.run.record,
            change=change,
            is_resumed=True,
            after=after,
            rewrite=rewrite,
            # Anyone may have edited the objects since the change was checked.
            review=lambda found, stage: plan_review.as_it_stands(after),
        )


def _replay(change: Change, now: Installation) -> Installation:
    after, conflicts = edits.forward(now, change.edits)
    if conflicts:
        message = f"someone else has changed {listed(list(map(str, conflicts)))} since change {change.id} began"
        raise Refused(message, "make the change again, or undo the other edits: kubectl kproxy undo")
    return after
