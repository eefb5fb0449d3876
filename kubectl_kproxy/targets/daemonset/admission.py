"""Whether a new kube-proxy pod would be admitted, and as what. Only a dry run shows that."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from kubectl_kproxy.errors import ApiError
from kubectl_kproxy.kube import access, paths
from kubectl_kproxy.kube.api import Api, is_transient
from kubectl_kproxy.model import Finding, Json
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import quantity
from kubectl_kproxy.targets.daemonset.start import StartingPoint
from kubectl_kproxy.targets.daemonset.trial_pod import as_the_controller_would

_CONTROLLER = "daemon-set-controller"
_WEBHOOK_DOWN = "failed calling webhook"
# These judge the pod, and not who makes it.
_FOR_ANYONE = re.compile(
    r"violates PodSecurity|error looking up service account|no PriorityClass with name|RuntimeClass .* not found"
    rf"|is being terminated|usage per (Container|Pod) is|must specify (limits|requests)|{_WEBHOOK_DOWN}"
)
_QUOTA = re.compile(r"exceeded quota: \S+, requested: (?P<requested>\S+), used: (?P<used>\S+), limited: (?P<limit>\S+)")


@dataclass(frozen=True)
class Admission:
    """What dry runs of a new pod have shown."""

    finding: Finding | None = None
    # Why we cannot make a trial pod, if we cannot.
    no_trial_because: str = ""
    # The pod's spec as admission has left it, if one was admitted.
    pod_spec: Json | None = None


@dataclass(frozen=True)
class _DryRun:
    pod_spec: Json | None = None
    refusal: str = ""


def dry_run_pod(
    start: StartingPoint, after: Installation, trial_pod: Callable[[str], Json] | None, nodes: Sequence[str]
) -> Admission:
    """Create the trial pod, and if need be the controller's, as dry runs."""
    api = start.session.api
    live = start.installation
    node = next(iter(nodes or [member.name for member in start.members]), "any")

    def plain(installation: Installation, as_user: str = "") -> _DryRun:
        pod = as_the_controller_would(live, installation.template, node, api.runtime.unique())
        return _dry_run(api, live.namespace, pod, as_user)

    if not access.may(api, "create", "pods", live.namespace):
        return Admission(no_trial_because=f"no permission to create pods in {live.namespace}")
    own = _dry_run(api, live.namespace, trial_pod(node)) if trial_pod else _DryRun()
    if own.pod_spec:
        return Admission(pod_spec=own.pod_spec)
    new = plain(after)
    if new.pod_spec:
        return Admission(no_trial_because=own.refusal, pod_spec=new.pod_spec)

    # A policy may be for people only. Where we may ask as the controller, its answer is the one that counts.
    why_not = new.refusal
    user = ""
    if not _QUOTA.search(new.refusal) and access.may(api, "impersonate", "serviceaccounts", "kube-system", _CONTROLLER):
        controller = f"system:serviceaccount:kube-system:{_CONTROLLER}"
        theirs = plain(after, controller)
        if f'User "{controller}" cannot' not in theirs.refusal:
            new = theirs
            user = controller
    if new.pod_spec:
        return Admission(no_trial_because=why_not, pod_spec=new.pod_spec)
    old = new if after.template == live.template else plain(live, user)
    return Admission(_finding(new.refusal, old.refusal, is_controllers=bool(user)), why_not)


def _dry_run(api: Api, namespace: str, pod: Json, as_user: str = "") -> _DryRun:
    try:
        return _DryRun(api.write("POST", paths.build("pods", namespace), pod, dry_run=True, as_user=as_user)["spec"])
    except ApiError as error:
        if is_transient(error) and _WEBHOOK_DOWN not in error.message:
            raise
        return _DryRun(refusal=error.message)


def _finding(new: str, old: str, *, is_controllers: bool) -> Finding | None:
    """Judge the refusal of the new pod. `old` is that of a pod without the change, or empty if that is admitted."""
    if old and _QUOTA.search(new):
        if _fits_quota_afterwards(new, old):
            return None
    elif old and not is_controllers and not _FOR_ANYONE.search(new):
        message = f"a test kube-proxy pod was rejected, and the controller's pods may be rejected too: {new}"
        return Finding("warning", message, "in that case, one node loses its kube-proxy pod", FindingReason.POD_REFUSED)
    message = f"new kube-proxy pods would be rejected, so a node would lose its pod: {new}"
    return Finding("objection", message, "fix that first", FindingReason.POD_REFUSED)


def _fits_quota_afterwards(new: str, old: str) -> bool:
    """Return whether the new pod fits into the quota once the old pod's share is free again."""
    requested, used, limit = (_amounts(new, part) for part in ("requested", "used", "limit"))
    freed = _amounts(old, "requested")
    return all(
        used.get(name, 0) - freed.get(name, 0) + amount <= limit.get(name, 0) for name, amount in requested.items()
    )


def _amounts(refusal: str, part: str) -> dict[str, Fraction]:
    match = _QUOTA.search(refusal)
    pairs = (item.partition("=") for item in match[part].split(",")) if match else ()
    return {name: quantity.amount(text) for name, _, text in pairs}
