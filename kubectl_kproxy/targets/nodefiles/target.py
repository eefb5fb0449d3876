"""The target for settings that are files on each node."""

from contextlib import closing
from dataclasses import replace

from kubectl_kproxy.change.requests import Apply, Request, Restart
from kubectl_kproxy.change.run import Run
from kubectl_kproxy.change.sequence import Outlook
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Settings
from kubectl_kproxy.plan import durability
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import IN_EFFECT, Change, NodeTask, Outcome
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import is_redacted
from kubectl_kproxy.targets.nodefiles import tasks
from kubectl_kproxy.targets.nodefiles.draft import NodeFilesDraft
from kubectl_kproxy.targets.nodefiles.job import NodeAccess, NodeFilesJob
from kubectl_kproxy.targets.nodefiles.tasks import RunTask
from kubectl_kproxy.targets.nodefiles.via import Via


class NodeFilesTarget:
    """Implements Target. No node is read before a change is planned."""

    def __init__(self, session: Session, policy: Policy, request: Request, *, via: Via) -> None:
        for flag, is_given in {"--no-wait": policy.no_wait, "--no-rollback": policy.no_rollback}.items():
            if is_given:
                raise Refused(
                    f"--via cannot be used with {flag}, because a node restores its files unless it is verified",
                    "remove the flag",
                )
        location = session.record_location
        self.run = Run(session, policy, location)
        self.run.report.version = str(session.census.version)
        if session.census.active:
            self.run.report.daemon_set = f"{location.namespace}/{location.daemonset}"
        self._access = NodeAccess(self.run, via, via.open(session.api, location.namespace))

    def plan(self, request: Request) -> NodeFilesDraft | ChangeReport:
        """Work out the task on the nodes that a request stands for."""
        if isinstance(request, RunTask):
            return self.plan_task(request)
        product = tasks.find_product(self.run.session)
        assert product
        _refuse_unplaced(product, request.settings)
        if isinstance(request, Restart):
            return NodeFilesDraft(self._access, request.command, NodeTask(product, restarts=True, only=request.nodes))
        asked = request.settings
        if isinstance(request, Apply):
            asked = self._select_usable(request)
            if not asked:
                return self.run.nothing_to_apply(request)
        return NodeFilesDraft(self._access, request.command, NodeTask(product), asked)

    def plan_task(self, request: RunTask) -> NodeFilesDraft:
        """Return the draft of a task that follows a change of the DaemonSet."""
        return NodeFilesDraft(self._access, request.command, replace(request.task, follows=request.follows))

    def plan_undo(self, change: Change) -> NodeFilesDraft | None:
        """Plan a change of its own, with a canary, back to the earlier bytes that each node has kept."""
        if not change.on_nodes:
            raise Refused(f"the history has no change {change.id} on the nodes", "see: kubectl kproxy history")
        if change.outcome not in IN_EFFECT or change.is_restart:
            return None
        task = replace(change.on_nodes, only=(), follows=None)
        return NodeFilesDraft(self._access, f"undo {change.id}", task, undoes=change)

    def plan_resume(self, change: Change, settings: Settings) -> NodeFilesJob:
        """Read the nodes, to see which of them have the unfinished change."""
        _require_on_nodes(change)
        asked = () if change.undoes else settings or change.settings
        if hidden := [setting.name for setting in asked if is_redacted(setting.value)]:
            hint = (
                f"run the command again, or undo the change: kubectl kproxy undo {change.id} {self._access.via.flags}"
            )
            raise Refused(f"{hidden[0]} contains a credential, which is never stored", hint)
        self.run.name_settings(asked)
        return self._access.read_job(self.run.record, change, asked).introduced()

    def plan_rollback(self, change: Change, outcome: Outcome) -> NodeFilesJob:
        """Read the nodes, to see which of them have files to restore."""
        _require_on_nodes(change)
        return self._access.read_job(self.run.record, change, (), rollback_outcome=outcome).introduced()

    def find_leftovers(self) -> list[Finding]:
        """Return nothing: a node that was left halfway restores itself."""
        return []

    def close(self) -> None:
        """Remove the pods that give a shell on the nodes, if there are any."""
        self._access.shell.close()

    def _select_usable(self, request: Apply) -> Settings:
        """Return the settings to apply, without those whose credential is hidden."""
        asked = self.run.record.wanted if request.path is None else request.settings
        withheld = [setting for setting in asked if is_redacted(setting.value)]
        for setting in withheld:
            message = f"{setting.name} contains a credential, which is never stored"
            finding = Finding("warning", message, "give the value again, with set-env", FindingReason.CREDENTIAL_NEEDED)
            self.run.tell([finding if request.path is None else replace(finding, level="objection")])
        if withheld:
            words = " ".join(f"{setting.name}=VALUE" for setting in withheld)
            self.run.hint_for_withheld = (
                f"for the remaining variables: kubectl kproxy set-env {words} {self._access.via.flags}"
            )
        return tuple(setting for setting in asked if setting not in withheld)


def check_ahead(session: Session, policy: Policy, *, via: Via, request: RunTask) -> Outlook:
    """Refuse now whatever would refuse a task that is to follow a change of the DaemonSet."""
    with closing(NodeFilesTarget(session, policy, request, via=via)) as target:
        draft = target.plan_task(request)
        unfinished = target.run.record.unfinished
        abandons = None
        # One of the DaemonSet's is for the first part to finish or take over.
        if unfinished and unfinished.on_nodes:
            if draft.repeats(unfinished):
                return Outlook(is_under_way=True)
            draft.require_takeover(unfinished)
            abandons = unfinished.id
        objections = [finding for finding in draft.job.review() if finding.level == "objection"]
        if not policy.force:
            target.run.tell(objections)
        return Outlook(abandons=abandons)


def _require_on_nodes(unfinished: Change) -> None:
    if not unfinished.on_nodes:
        raise Refused(f"{unfinished.label} is unfinished", unfinished.ways_out())


def _refuse_unplaced(product: str, asked: Settings) -> None:
    for setting in durability.without_credentials(asked):
        if setting.kind not in ("arg", "stray", "env"):
            hint = "only options and plain variables can be set on the nodes"
            raise Refused(f"{product}'s files do not support {setting}", hint)
