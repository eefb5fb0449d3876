"""`apply`: put the recorded settings, or those of a file, in place."""

from kubectl_kproxy.change import sequence
from kubectl_kproxy.change.requests import Apply
from kubectl_kproxy.inputs import read_settings
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import choose_targets
from kubectl_kproxy.targets.nodefiles.via import Via


def run(session: Session, policy: Policy, via: Via | None, path: str | None, *, prune: bool) -> ChangeReport:
    """Apply the file at `path`, or the record. With `prune`, reset all other settings."""
    command = "apply" if path is None else f"apply -f {path}"
    if prune:
        command += " --prune"
    request = Apply(command=command, settings=() if path is None else read_settings(path), path=path, prune=prune)
    return sequence.run(session, policy, choose_targets(session, via, request))
