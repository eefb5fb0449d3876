"""A new change on the nodes, from its task to its entry in the record."""

from dataclasses import dataclass, replace
from functools import cached_property

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Settings
from kubectl_kproxy.plan.settings import hidden
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import Change, NodeTask
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.targets.nodefiles import node_files
from kubectl_kproxy.targets.nodefiles.executor import HOLDING
from kubectl_kproxy.targets.nodefiles.job import NodeAccess, NodeFilesJob


@dataclass
class NodeFilesDraft:
    """Implements Draft."""

    access: NodeAccess
    command: str
    task: NodeTask
    settings: Settings = ()
    undoes: Change | None = None

    @cached_property
    def job(self) -> NodeFilesJob:
        """The job, for which every node is read."""
        run = self.access.run
        change = replace(run.open_change(self.command), settings=self._permanent, on_nodes=self.task)
        if self.undoes:
            wanted_again, forgotten = run.record.reversal(self.undoes)
            change = replace(change, undoes=self.undoes.id, settings=wanted_again, forgets=forgotten)
        unfinished = run.record.unfinished
        record = run.record.abandoning(unfinished) if unfinished else run.record
        return self.access.read_job(record, change, self.settings)

    def repeats(self, unfinished: Change) -> bool:
        """Return whether the unfinished change has the same task and settings."""
        if self.undoes or unfinished.undoes or unfinished.outcome == "rolling-back" or not unfinished.on_nodes:
            return False
        if replace(unfinished.on_nodes, follows=None) != replace(self.task, follows=None):
            return False
        if set(map(hidden, unfinished.settings)) != set(map(hidden, self._permanent)):
            return False
        if all(setting.kind != "stray" and hidden(setting) == setting for setting in self.settings):
            return True
        # The record has no credential and no stray name. Only the nodes that have the change can tell.
        works = self.access.read_job(self.access.run.record, unfinished, self.settings).found.works.values()
        reached = (work.adapter for work in works if work.outcome in HOLDING)
        return not any(node_files.changed(adapter.files, adapter.plan().files) for adapter in reached)

    def require_takeover(self, unfinished: Change) -> None:
        """Object to leaving the unfinished change half made, which only --force accepts."""
        if not unfinished.on_nodes:
            raise Refused(f"{unfinished.label} is unfinished", unfinished.ways_out())
        message = f"{unfinished.label} is unfinished, and a change with other settings would leave it partly applied"
        hint = unfinished.ways_out(self.access.via.flags)
        self.access.run.tell([Finding("objection", message, hint, FindingReason.UNFINISHED)])

    def verify_in_place(self) -> ChangeReport | None:
        """Return a report if no node has anything to change, and record the settings as wanted all the same."""
        run = self.access.run
        job = self.job.introduced()
        if job.found.works:
            return None
        run.tell([*job.found.findings, *job.found.absent(needs_all=bool(self.undoes))])
        wanted = job.record.with_success(job.change).wanted
        is_new = set(map(hidden, wanted)) != set(job.record.wanted)
        if is_new and not (run.policy.dry_run or self.undoes or run.record.unfinished):
            run.store.amend(replace(job.record, wanted=wanted))
        return run.unchanged("nothing to change: the nodes' files already have these settings", job.found.verdicts)

    def open(self, unfinished: Change | None) -> NodeFilesJob:
        """Return the job. Its record has the unfinished change closed as it stands."""
        return self.job

    def afterwards(self) -> list[Finding]:
        """Return nothing: no installer overwrites these files."""
        return []

    @property
    def _permanent(self) -> Settings:
        return tuple(setting for setting in self.settings if setting.kind != "stray")
