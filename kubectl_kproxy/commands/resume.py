"""`resume`: finish a change that was paused or killed."""

from kubectl_kproxy.change.requests import Resume
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import carry_out
from kubectl_kproxy.targets.routes import Route


def run(session: Session, policy: Policy, route: Route) -> Report:
    """Finish the unfinished change, if there is one."""
    return carry_out(session, policy, route, Resume())
