"""The wanted settings and the history of changes."""

import textwrap
from dataclasses import dataclass, replace
from typing import Literal

from kubectl_kproxy.model import Edit, Settings, edited_configmaps
from kubectl_kproxy.plan import settings

Outcome = Literal[
    "open", "paused", "halted", "rolling-back",
    "done", "unproven", "unverified", "trial",
    "rolled-back", "undone", "superseded", "overridden", "failed",
]  # fmt: skip
UNFINISHED = ("open", "paused", "halted", "rolling-back")
IN_EFFECT = ("done", "unproven", "unverified")


NodeKind = Literal["k3s", "RKE2", "static-pods", "pause-image"]


@dataclass(frozen=True)
class NodeTask:
    """What a change does on the nodes themselves. Their files may hold credentials, so the copies stay there."""

    kind: str
    # NO_PROXY's entries.
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    repository: str = ""
    restarts: bool = False
    only: tuple[str, ...] = ()
    # The change of the DaemonSet that the same command made.
    follows: int | None = None


@dataclass(frozen=True)
class Change:
    """One run of a changing command, with all that is needed to resume or undo it."""

    id: int
    command: str
    user: str
    started: float
    outcome: Outcome = "open"
    reason: str = ""
    error: str = ""
    finished: float | None = None
    edits: tuple[Edit, ...] = ()
    # The template's annotation with the change, and without it.
    token: str | None = None
    previous_token: str | None = None
    # The update strategy to restore.
    strategy: str = "RollingUpdate"
    # When the first edit that a rollback would reverse was written, which may be by a change that this one took over.
    since: float = 0
    # What success does to the wanted settings, and what `undo` needs to reverse that.
    settings: Settings = ()
    forgets: Settings = ()
    replaced: Settings = ()
    synced: tuple[str, ...] | None = None
    synced_before: tuple[str, ...] | None = None
    undoes: int | None = None
    # Set by `restart --node` and by a temporary change, which also says when it ends.
    nodes: tuple[str, ...] = ()
    until: float | None = None
    # Set by a restart of all nodes that only deletes pods, because the owner would see any write as drift.
    is_pods_only: bool = False
    # While it is being rolled back: whether that was asked for, as opposed to following a failure.
    is_undoing: bool = False
    # Nodes that did not work beforehand, and so need not work after a rollback.
    failing: tuple[str, ...] = ()
    on_nodes: NodeTask | None = None

    @property
    def files(self) -> list[str]:
        """The ConfigMaps that the change edits."""
        return edited_configmaps(self.edits)

    @property
    def writes_objects(self) -> bool:
        """Whether it writes the DaemonSet or a ConfigMap, as opposed to only replacing pods."""
        return not (self.nodes or self.is_pods_only)

    @property
    def label(self) -> str:
        """Its number and its command, for a sentence."""
        return f"change {self.id} ({self.command})"

    @property
    def is_restart(self) -> bool:
        """Whether it only restarted kube-proxy, and so edited nothing."""
        return self.on_nodes.restarts if self.on_nodes else not self.edits

    def is_undo_of(self, number: int | None) -> bool:
        """Return whether this is what `undo NUMBER` makes, or with no number any `undo`."""
        return bool(self.undoes) and number in (None, self.undoes)

    def ways_out(self, flags: str = "") -> str:
        """Return the advice for an unfinished change. `flags` say how to reach the nodes, where that is known."""
        resume = f"kubectl kproxy resume {flags}".rstrip()
        # With its number, since a bare `undo` would finish an unfinished undo.
        undo = f"kubectl kproxy undo {self.id} {flags}".rstrip()
        if self.is_pods_only and self.outcome in ("halted", "rolling-back"):
            return "fix any wrong setting in Git, wait for the sync, then run: kubectl kproxy restart"
        advice = f"finish the change with `{resume}`, or roll it back with `{undo}`"
        return f"{advice}; both need --via" if self.on_nodes and not flags else advice


@dataclass(frozen=True)
class Record:
    """What the plugin remembers about one kube-proxy: the wanted settings and the changes."""

    wanted: Settings = ()
    # The NO_PROXY entries that a sync added for nodes, and so may remove.
    synced: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()

    @property
    def unfinished(self) -> Change | None:
        """The latest change, if it still has to be resumed or undone."""
        return self.changes[-1] if self.changes and self.changes[-1].outcome in UNFINISHED else None

    @property
    def left_failing(self) -> tuple[str, ...]:
        """The nodes of the latest change, if that is closed and has left them failing."""
        return self.changes[-1].nodes if self.changes and self.changes[-1].outcome == "failed" else ()

    @property
    def intended(self) -> "Record":
        """The record as it will be when the unfinished change succeeds."""
        change = self.unfinished
        return self.with_success(change) if change and change.outcome != "rolling-back" else self

    @property
    def next_id(self) -> int:
        """The number of the next change."""
        return self.changes[-1].id + 1 if self.changes else 1

    def find(self, number: int | None) -> Change | None:
        """Return the change with this number, if the history still has it."""
        return next((change for change in self.changes if change.id == number), None)

    def number_to_undo(self, number: int | None) -> int | None:
        """Return the change that `undo NUMBER` means. A bare `undo` that is repeated does not go further back."""
        if number is not None or not self.changes:
            return number
        return self.changes[-1].undoes or self.changes[-1].id

    def taken_over_by(self, change: Change) -> list[Change]:
        """Return the changes that were unfinished until this one took them over."""
        return [old for old in self.changes if old.outcome == "superseded" and old.since == change.since]

    def on_nodes(self, kind: str) -> list[Change]:
        """Return the changes of this kind on the nodes that are still in effect."""
        in_effect = (each for each in self.changes if each.outcome in IN_EFFECT and not each.undoes)
        return [
            each for each in in_effect if each.on_nodes and each.on_nodes.kind == kind and not each.on_nodes.restarts
        ]

    def with_change(self, change: Change) -> "Record":
        """Return the record with this change added or updated."""
        others = [other for other in self.changes if other.id != change.id]
        return replace(self, changes=tuple(sorted([*others, change], key=lambda each: each.id)))

    def abandoning(self, change: Change) -> "Record":
        """Return the record with an unfinished change closed as it stands."""
        return self.with_change(replace(change, outcome="failed", failing=(), is_undoing=False))

    def superseding(self, change: Change) -> "Record":
        """Return the record with an unfinished change closed, because the next one takes it over."""
        return self.with_change(replace(change, outcome="superseded", failing=(), is_undoing=False))

    def with_success(self, change: Change) -> "Record":
        """Return the record with the wanted settings that follow from a successful change."""
        forgotten = set(map(settings.subject, change.forgets))
        wanted = settings.merged((s for s in self.wanted if settings.subject(s) not in forgotten), change.settings)
        displaced = tuple(s for s in self.wanted if s not in wanted or s in change.settings)
        result = replace(self, wanted=wanted).with_change(replace(change, replaced=displaced))
        if change.synced is not None:
            change = replace(change, replaced=displaced, synced_before=self.synced)
            result = replace(result, synced=change.synced or ()).with_change(change)
        return result._reversing(change, "undone")

    def reversal(self, change: Change) -> tuple[Settings, Settings]:
        """Return the settings that undoing a change restores, and those that it forgets. Later requests stay."""
        in_effect = tuple(s for s in change.settings if s in self.wanted)
        moved_on = {settings.subject(s) for s in (*change.settings, *self.wanted) if s not in in_effect}
        return tuple(s for s in change.replaced if settings.subject(s) not in moved_on), in_effect

    def _reversing(self, change: Change, outcome: Outcome) -> "Record":
        """Mark what the change undoes, itself or through those that it took over. Undoing an undo is a redo."""
        places = {edit.place for edit in change.edits}
        result = self
        taken_over = [old for old in self.taken_over_by(change) if {edit.place for edit in old.edits} <= places]
        for other in filter(None, (self.find(each.undoes) for each in (*taken_over, change))):
            if other.id < change.id:
                result = result.with_change(replace(other, outcome=outcome))
                result = result._reversing(other, "done" if outcome == "undone" else "undone")
        return result


def as_recorded(command: str) -> str:
    """Shorten a command to the length that the record stores."""
    return textwrap.shorten(command, 300, placeholder=" ...")
