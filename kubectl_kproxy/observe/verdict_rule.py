"""The columns of the table of verdicts."""

from dataclasses import dataclass
from enum import Enum, Flag, auto

# Patience, in --node-timeouts: for what shows no error, such as an image pull or a first sync.
LONG_WAIT = 10
# The same for a failure that kube-proxy's log or the node's traffic already explains.
SHORT_WAIT = 1 / 5


class Grade(Enum):
    """How well a node does, from best to worst."""

    PROVEN = auto()  # it runs what it should
    WORKING = auto()  # it works, whatever it runs
    UNSEEN = auto()  # nothing speaks against it
    UNDECIDED = auto()  # it cannot be told yet, or not from here
    SKIPPED = auto()  # it was left alone
    UNRESPONSIVE = auto()  # its node says nothing for or against the change
    FAILED = auto()

    @property
    def state(self) -> str:
        """The word that a rollout and `verify` report."""
        return _STATES[self]


_STATES = {
    Grade.PROVEN: "verified",
    Grade.WORKING: "unproven",
    Grade.UNSEEN: "unproven",
    Grade.UNDECIDED: "unproven",
    Grade.SKIPPED: "skipped",
    Grade.UNRESPONSIVE: "unresponsive",
    Grade.FAILED: "failed",
}


class Trait(Flag):
    """What else a reason says."""

    NONE = 0
    # No kube-proxy serves the node, so replacing its pod takes nothing away.
    DOWN = auto()
    # The wanted values do not run. Any other failure only keeps them from being seen.
    DISPROVES = auto()
    # The process has exited, and its last words say why.
    EXITED = auto()
    # Its log explains it, and waiting will not help.
    IN_LOG = auto()
    # The failure is not kube-proxy's own.
    BEYOND_KUBE_PROXY = auto()
    # A kube-proxy shows this for longer while it removes another mode's rules at its start.
    SLOW_START = auto()
    # A canary that shows this gets only the short wait if its log says why.
    SHORT_IF_QUOTED = auto()
    # The wait is for the controller or the scheduler, and not for the node.
    CONTROL_PLANE = auto()
    # Any node shows this between two pods.
    BETWEEN_PODS = auto()
    # Errors were counted, and only a second reading shows whether they go on.
    IN_DOUBT = auto()
    # Its facts differ from node to node, although the problem is the same.
    PER_NODE = auto()


@dataclass(frozen=True)
class VerdictRule:
    """What one reason means."""

    grade: Grade
    # A verdict's facts fill its braces.
    message: str
    traits: Trait = Trait.NONE
    # For how many --node-timeouts a new kube-proxy may show it before that is a failure.
    patience: float = 0
    hint: str = ""
    # For `status`: its word for the node, a command that shows more, and one that replaces pods to fix it.
    status: str = "silent"
    inspect: str = ""
    fix: str = ""
    # For a failed connection.
    likely_cause: str = ""
