"""The thing that a rollout replaces on each node."""

from dataclasses import dataclass
from typing import Literal

from kubectl_kproxy.observe.verdicts import Verdict

# An instance, and one start of it.
ProcessId = tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class Instance:
    """One kube-proxy on a node, as its target reports it: a pod, or a service with the files that it has loaded.

    A target may subclass it, to keep what it needs to act on the instance.
    """

    # Replacing the instance gives a new `id`. A new `start_id` means that no earlier verdict holds any longer.
    id: str
    start_id: str = ""
    # The token of the change that it was made from, and which revision of the shared settings it has.
    token: str | None = None
    revision: int = 0
    # Whether it is our own, with a deadline, and runs settings that are written nowhere else.
    is_trial: bool = False
    created: float = 0
    deadline: float = 0

    is_scheduled: bool = True
    # Whether the scheduler has refused it for another pod's anti-affinity.
    is_repelled: bool = False
    state: Literal["unseen", "waiting", "running", "terminated"] = "running"
    is_deleting: bool = False
    # For how long it may go on running after its deletion.
    grace: float = 0
    # Why it cannot run, if it is known that it cannot.
    fault: str = ""
    # What its status alone says against it, if it is new: a fault, a restart, or that it has not started yet.
    status: Verdict | None = None

    @property
    def process(self) -> ProcessId:
        """What a verdict is about."""
        return self.id, self.start_id

    @property
    def may_run(self) -> bool:
        """Whether it has a process, or may get one. One that misses its SIGTERM lives out the whole grace period."""
        return self.is_scheduled and self.state != "terminated"
