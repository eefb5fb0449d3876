"""All that the judge is told about one node."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto

from kubectl_kproxy.model import Healthz, Node, NoReading, Pod, Reading
from kubectl_kproxy.observe.expectations import Expectation


class Channel(Enum):
    """A way in which kube-proxy can be read."""

    NONE = auto()
    LOG = auto()
    PORT = auto()


@dataclass(frozen=True, kw_only=True)
class ServiceEvidence:
    """About a kube-proxy that a system service starts. Times are by the node's clock."""

    # Whether kube-proxy is part of the service's own process.
    is_embedded: bool
    # When we restarted the service, if we did, and whether we changed its files for that.
    restarted: float | None
    has_new_files: bool
    # When the first kube-proxy that was seen after that restart had started.
    first_start: float | None = None
    # A variable that the process should have, and has not; and one that cannot be seen.
    wrong_variable: str = ""
    unseen_variable: str = ""


@dataclass(frozen=True, slots=True)
class Evidence:
    """What is known about a node's kube-proxy, and what it should run."""

    node: Node
    # None for a plain process. With no reading either, the node has no kube-proxy.
    pod: Pod | None
    reading: Reading | NoReading | None = None
    _: KW_ONLY
    expected: Expectation | None = None

    # The circumstances, which only the caller knows.

    # We have just started it, so any restart or error counts. In a long life, those may be past.
    is_fresh: bool = False
    # It may run a change of ours, so a log that is all we have has to show it working.
    is_touched: bool = False
    # It started so recently that its first sync may still be under way.
    is_young: bool = False
    # Someone is rolling a change out right now.
    is_in_rollout: bool = False
    # Its pod cannot have the settings; or it is older than their file, and has them only if it is seen to.
    is_outdated: bool = False
    may_be_outdated: bool = False
    # Its counters are going to be read again, so a log without failures clears no doubt.
    is_watched: bool = False
    # False where no DaemonSet wants a kube-proxy on the node.
    is_wanted: bool = True
    # The DaemonSets that each have a kube-proxy on the node, if there are several.
    owners: Sequence[str] = ()
    # A closed port tells nothing where the address that it was opened on cannot be known.
    is_port_known: bool = True
    # The best way in which it could be read before, and so should be read now.
    read_before: Channel = Channel.NONE
    service: ServiceEvidence | None = None

    # What has been read besides the metrics port.

    # A reading of the same process from a while ago.
    earlier: Reading | None = None
    healthz: Healthz | None = None
    # What is wrong with the health port, if that was asked.
    health: NoReading | None = None
    log: str = ""
    start_of_log: str = ""
    # Its last two minutes, with timestamps. None if they were not read.
    recent_log: str | None = None
    # The latest Warning Event about its pod, or about the DaemonSet.
    event: str = ""
