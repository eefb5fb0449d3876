"""`restart`: restart kube-proxy with the same care as for a change."""

from collections.abc import Sequence

from kubectl_kproxy.change import sequence
from kubectl_kproxy.change.requests import Restart
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import choose_targets
from kubectl_kproxy.targets.nodefiles.via import Via


def run(session: Session, policy: Policy, via: Via | None, nodes: Sequence[str]) -> ChangeReport:
    """Restart kube-proxy on these nodes, or on all if none is named."""
    command = " ".join(["restart", *(f"--node {name}" for name in nodes)])
    request = Restart(command=command, nodes=tuple(dict.fromkeys(nodes)))
    return sequence.run(session, policy, choose_targets(session, via, request))
