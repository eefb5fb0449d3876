"""`undo`: reverse a change's edits, and nobody else's."""

from kubectl_kproxy.change.requests import Undo
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import carry_out
from kubectl_kproxy.targets.routes import Route


def run(session: Session, policy: Policy, route: Route, number: int | None) -> Report:
    """Undo the change with this number, or the latest."""
    return carry_out(session, policy, route, Undo(number=number))
