"""`patch`: change the pod template as `kubectl patch` would, with a canary and a way back."""

import os

from kubectl_kproxy import inputs
from kubectl_kproxy.change.requests import Patch
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Json, StrategicPatch, dig
from kubectl_kproxy.plan import settings_file
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import carry_out
from kubectl_kproxy.targets.routes import Route

_SEE = "see: kubectl kproxy patch --help"


def run(session: Session, policy: Policy, route: Route, text: str | None, path: str | None, kind: str) -> Report:
    """Apply a patch of this kind, given as text or in a file."""
    request = Patch(patch=_read(text, path, kind))
    return carry_out(session, policy, route, request)


def _read(text: str | None, path: str | None, kind: str) -> Json | list[Json]:
    if (text is None) == (path is None):
        raise Refused("patch needs either -p or --patch-file", _SEE)
    data, name = (
        (inputs.read(path), inputs.name_of(path)) if path is not None else (os.fsencode(text or ""), "the patch")
    )
    patch = settings_file.parse_patch(data, name)
    if kind == "json":
        if not isinstance(patch, list) or not all(isinstance(dig(step, "path"), str) for step in patch):
            raise Refused("a JSON patch is a list of operations, each with op and path", _SEE)
        return patch
    if not isinstance(patch, dict):
        raise Refused(f"a {kind} patch must be a mapping", "for a list of operations, add --type json")
    return StrategicPatch(patch) if kind == "strategic" else patch
