"""Why a rollout stops."""

from dataclasses import dataclass
from enum import StrEnum

from kubectl_kproxy.observe.verdicts import Verdict


class StopReason(StrEnum):
    """The kinds of cause. A finding that foresees one has its value in the JSON, so no value is ever changed."""

    # The nodes.
    NODE_FAILED = "NodeFailed"
    NODE_LOST = "NodeLost"
    KUBELET_NOT_RESPONDING = "KubeletSilent"
    SERVER_DOWN = "ServerDown"
    NO_NODE_READY = "NoNodeReady"
    # The operator.
    CHECK_FAILED = "CheckFailed"
    CHECK_HANGS = "CheckHangs"
    SIGNAL = "Signal"
    TIMEOUT = "Timeout"
    CANARY_ONLY = "CanaryOnly"
    # The rest of the cluster.
    CONTROLLER_NOT_RESPONDING = "ControllerSilent"
    OTHER_WRITER = "OtherWriter"
    WRITE_REFUSED = "WriteRefused"
    API_SERVER_AWAY = "APIServerAway"
    LOCK_LOST = "LockLost"

    INTERNAL_ERROR = "InternalError"


@dataclass(frozen=True)
class Cause:
    """One reason why a rollout stopped, with its evidence."""

    reason: StopReason
    nodes: tuple[str, ...] = ()
    # If a node failed: the verdict on it.
    verdict: Verdict | None = None
    is_canary: bool = False
    # Whether the node failed in the same way before the change.
    is_unchanged: bool = False
    # What is known beyond the reason: a signal's name, an exit code, or the words of the API server.
    evidence: str = ""
    hint: str = ""
