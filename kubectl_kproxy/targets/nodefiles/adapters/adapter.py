"""What the Target for nodes needs to know of one node."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.model import Files, Settings
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.record.history import NodeTask
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.nodefiles.host import Host
from kubectl_kproxy.targets.nodefiles.node_files import FilePlan


@dataclass(frozen=True)
class Assignment:
    """What is to be done on every node."""

    session: Session
    task: NodeTask
    asked: Settings
    around: Surroundings


class NodeAdapter(ABC):
    """Plans and verifies one kind of task on one node. Creating it reads the node, and writes nothing."""

    # All that have a say, as they were read.
    files: Files
    # Whether the control plane depends on it.
    is_server: bool
    # Whether its service has finished starting.
    is_up = True
    # How long a sync of its kube-proxy takes, as last read.
    sync_seconds = 0.0
    # Whether kube-proxy can end while the service runs on.
    has_own_process = False

    def __init__(self, assignment: Assignment, host: Host) -> None:
        self.assignment = assignment
        self.host = host
        self.node = host.node

    @abstractmethod
    def plan(self) -> FilePlan:
        """Return the files as the task wants them."""

    @abstractmethod
    def units(self, changed: Collection[str]) -> list[str]:
        """Return the services to restart once these files are written."""

    @abstractmethod
    def verify(self, old: Files, new: Files, since: float | None, stop: threading.Event) -> Verdict:
        """Return the verdict on the node with the `new` files. `since` is the time of our restart, by its clock."""

    def prepare(self, new: Files, stop: threading.Event) -> None:  # noqa: B027
        """Do what is needed before the first write on this node."""

    def configuration(self, files: Files) -> Configuration | None:
        """Return kube-proxy's configuration, if these files decide it."""
        return None
