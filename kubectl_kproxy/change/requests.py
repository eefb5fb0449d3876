"""What the changing commands ask for. A request says nothing about where kube-proxy's settings live."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json, Settings


@dataclass(frozen=True, kw_only=True)
class Request:
    """What one command wants."""

    # The command as the history is to show it.
    command: str = ""
    # The settings that the command itself names.
    settings: Settings = ()
    # The change that the same command has made just before, on another target.
    follows: int | None = None


@dataclass(frozen=True, kw_only=True)
class SetValues(Request):
    """Give kube-proxy the settings: permanently on every node, or for `seconds` on some."""

    nodes: tuple[str, ...] = ()
    selector: str | None = None
    seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Apply(Request):
    """Put the settings of the file at `path` in place, or the recorded ones if there is no path."""

    path: str | None
    prune: bool


@dataclass(frozen=True, kw_only=True)
class Patch(Request):
    """Patch the pod template."""

    patch: Json | list[Json]


@dataclass(frozen=True, kw_only=True)
class Restart(Request):
    """Restart kube-proxy on these nodes, or on all if none is named."""

    nodes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class AddNoProxy(Request):
    """Add entries to NO_PROXY."""

    entries: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class RemoveNoProxy(Request):
    """Remove entries from NO_PROXY."""

    entries: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class SyncNoProxy(Request):
    """Bring the cluster's own names and addresses in NO_PROXY up to date."""

    adds_nodes: bool


@dataclass(frozen=True, kw_only=True)
class Undo(Request):
    """Undo the change with this number, or the latest."""

    number: int | None


@dataclass(frozen=True, kw_only=True)
class Resume(Request):
    """Finish the unfinished change."""
