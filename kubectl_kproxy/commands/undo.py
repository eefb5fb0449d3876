"""`undo`: reverse a change's edits, and nobody else's."""

from kubectl_kproxy.change import sequence
from kubectl_kproxy.change.requests import Undo
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import choose_targets
from kubectl_kproxy.targets.nodefiles.via import Via


def run(session: Session, policy: Policy, via: Via | None, number: int | None) -> ChangeReport:
    """Undo the change with this number, or the latest."""
    return sequence.run(session, policy, choose_targets(session, via, Undo(number=number)))
