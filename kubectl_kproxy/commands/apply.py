"""`apply`: put the recorded settings, or those of a file, in place."""

from kubectl_kproxy.change.requests import Apply
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import carry_out
from kubectl_kproxy.targets.manifests.reading import read_settings
from kubectl_kproxy.targets.routes import Route


def run(session: Session, policy: Policy, route: Route, path: str | None, *, prune: bool) -> Report:
    """Apply the file at `path`, or the record. With `prune`, reset all other settings."""
    command = "apply" if path is None else f"apply -f {path}"
    if prune:
        command += " --prune"
    request = Apply(command=command, settings=() if path is None else read_settings(path), path=path, prune=prune)
    return carry_out(session, policy, route, request)
