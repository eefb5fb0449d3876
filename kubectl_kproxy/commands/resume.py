"""`resume`: finish a change that was paused or killed."""

from kubectl_kproxy.change import sequence
from kubectl_kproxy.change.requests import Resume
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import choose_targets
from kubectl_kproxy.targets.nodefiles.via import Via


def run(session: Session, policy: Policy, via: Via | None) -> ChangeReport:
    """Finish the unfinished change, if there is one."""
    return sequence.run(session, policy, choose_targets(session, via, Resume()))
