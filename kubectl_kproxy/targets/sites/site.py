"""What the Target for nodes needs to know of one node."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

from kubectl_kproxy.model import Files, Settings
from kubectl_kproxy.nodes.host import Host
from kubectl_kproxy.nodes.judge import Verdict
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.plan.checks import Surroundings
from kubectl_kproxy.plan.node_files import FilePlan
from kubectl_kproxy.record.history import NodeTask
from kubectl_kproxy.session import Session


@dataclass(frozen=True)
class Order:
    """What is to be done on every node."""

    session: Session
    task: NodeTask
    asked: Settings
    around: Surroundings


class Site(ABC):
    """Making one reads the node, and writes nothing."""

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

    def __init__(self, order: Order, host: Host) -> None:
        self.order, self.host, self.node = order, host, host.node

    @abstractmethod
    def plan(self) -> FilePlan: ...

    @abstractmethod
    def units(self, changed: Collection[str]) -> list[str]:
        """The services to restart once these files are written."""

    @abstractmethod
    def look(self, old: Files, new: Files, since: float | None, stop: threading.Event) -> Verdict:
        """Whether it works, on the `new` files. `since` is the time of our restart, by the node's clock."""

    def prepare(self, new: Files, stop: threading.Event) -> None:  # noqa: B027
        """Before the first write on this node."""

    def configuration(self, files: Files) -> Configuration | None:
        """kube-proxy's, where these files decide it."""
        return None
