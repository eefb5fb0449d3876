"""`restart`: restart kube-proxy with the same care as for a change."""

from collections.abc import Sequence

from kubectl_kproxy.change.requests import Restart
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import carry_out
from kubectl_kproxy.targets.routes import Route


def run(session: Session, policy: Policy, route: Route, nodes: Sequence[str]) -> Report:
    """Restart kube-proxy on these nodes, or on all if none is named."""
    command = " ".join(["restart", *(f"--node {name}" for name in nodes)])
    request = Restart(command=command, nodes=tuple(dict.fromkeys(nodes)))
    return carry_out(session, policy, route, request)
