"""What the lifecycle needs of a target, which is the place where kube-proxy's settings live.

Request --Target.plan--> Draft --open--> Job --check--> Checked, whose Executor applies it
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kubectl_kproxy.change.requests import Request
from kubectl_kproxy.change.run import Run
from kubectl_kproxy.model import Finding, Json, Settings
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.record.history import Change, Outcome, Record
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout import actions
from kubectl_kproxy.rollout.causes import Cause
from kubectl_kproxy.rollout.events import Event, StepEnded
from kubectl_kproxy.rollout.state import Rollout


class Executor(Protocol):
    """Performs a rollout's actions, and decides nothing.

    Its methods block, are called from several threads, and raise KproxyError.
    """

    def follow(self, post: Callable[[Event], None], stop: threading.Event) -> None:
        """Post events about nodes, kube-proxies and other writers, in the background, until `stop` is set."""

    def take(self, step: actions.Step) -> StepEnded:
        """Take a step on the objects that all nodes share."""

    def answer(self, action: actions.NodeAction, stop: threading.Event) -> Verdict | None:
        """Do something on one node. `stop` is set when the answer no longer matters."""

    def close(self) -> None:
        """End the watches that `stop` does not end."""


@dataclass(frozen=True, kw_only=True)
class Remarks:
    """What only the target can say in the summary of a change."""

    # What the verified nodes have now, where that is not a list of settings.
    result: str = ""
    # The verdicts on the nodes that needed no change.
    unchanged: Mapping[str, Verdict] = field(default_factory=dict)
    # What holds while the change is unfinished, or until a temporary change ends.
    meanwhile: str = ""
    # The first line for a rollback that had no node to restore.
    nothing_restored: str = ""
    last_lines: Sequence[str] = ()
    # A hint that takes the place of all others.
    hint: str = ""
    # What `resume` and `undo` need to reach this target.
    flags: str = ""
    # The DaemonSet that hints about pods name.
    namespace: str = ""
    daemonset: str = ""


class Reporter(Protocol):
    """Puts into words what an executor has done."""

    def explain(self, causes: Sequence[Cause]) -> str:
        """Return why the rollout stopped, and what could not be restored."""

    def conclude(self, state: Rollout, change: Change) -> Remarks:
        """Fill in the target's own fields of the report, and return its remarks."""


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A job whose checks have run, and all that is needed to roll it out."""

    findings: list[Finding]
    # Who runs the command, as the API server sees it.
    user: str
    first_state: Rollout
    executor: Executor
    reporter: Reporter
    # The object that gets an Event when the change ends.
    event_subject: Json | None
    # Printed just before the rollout starts.
    announcement: str = ""


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """A change, new or unfinished, and the way that it is to go."""

    # As it is to be stored, apart from this change.
    record: Record
    change: Change
    is_resumed: bool = False
    # For a change that is being rolled back: its outcome if that succeeds.
    rollback_outcome: Outcome | None = None

    @abstractmethod
    def diff(self) -> str:
        """Return what the job would write, as a unified diff."""

    @abstractmethod
    def check(self) -> Checked:
        """Find out whether the job can succeed, without writing anything."""


class Draft(Protocol):
    """A request, as the target has planned it."""

    @property
    def settings(self) -> Settings:
        """The settings that it asks for, with their credentials."""

    def repeats(self, unfinished: Change) -> bool:
        """Return whether it is the same change as the unfinished one."""

    def require_takeover(self, unfinished: Change) -> None:
        """Refuse unless it may take the unfinished change over."""

    def verify_in_place(self) -> ChangeReport | None:
        """Return a report if the nodes run it already."""

    def open(self, unfinished: Change | None) -> Job:
        """Return the job that makes it, and that takes over the unfinished change."""

    def afterwards(self) -> list[Finding]:
        """Return what the operator should know once it is in effect."""


class Target(Protocol):
    """Plans the changes of one place where kube-proxy's settings live."""

    @property
    def run(self) -> Run:
        """The run that it was opened for."""

    def plan(self, request: Request) -> Draft | ChangeReport:
        """Plan a request. Returns a report if the request asks for nothing."""

    def plan_undo(self, change: Change) -> Draft | None:
        """Plan the undoing of a closed change. Returns None if nothing of it is left to undo."""

    def plan_resume(self, change: Change, settings: Settings) -> Job:
        """Plan the rest of an unfinished change. `settings` are its own, if the command has given them again."""

    def plan_rollback(self, change: Change, outcome: Outcome) -> Job:
        """Plan the rollback of an unfinished change."""

    def find_leftovers(self) -> list[Finding]:
        """Return what an earlier run has left behind, although the record shows no unfinished change."""

    def close(self) -> None:
        """Remove what it has made to reach the nodes."""
