"""What the operator is told about the rollout before it begins."""

from collections.abc import Iterator
from dataclasses import replace

from kubectl_kproxy.cluster import trials
from kubectl_kproxy.errors import grant_hint
from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.observe.process import BLIND_SOAK
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.plan import planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import Change, Record
from kubectl_kproxy.rollout.policy import Policy, estimate
from kubectl_kproxy.rollout.stages import RESTART_TEST, Stage
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.daemonset.instances import NodeWithPod
from kubectl_kproxy.targets.daemonset.preflight import Preflight
from kubectl_kproxy.targets.daemonset.start import StartingPoint

_LONG_ROLLOUT = 600
_LONG_SOAK = 30
# A scheduler that runs has bound a pod by then, or has said why it cannot.
_SCHEDULING_SECONDS = 10
SHARED_FILE = Finding(
    "warning",
    "the new config file reaches all pods within about a minute, and any container that restarts then loads it",
    reason=FindingReason.SHARED_FILE,
)


def without_pods(found: Preflight) -> list[str]:
    """Return the Ready nodes that lack a pod, which shows that a deleted pod may not come back."""

    def is_owed(member: NodeWithPod) -> bool:
        pod = member.pod
        if pod is None:
            return member.was_failing or member.history.has_responded
        return not (pod.is_scheduled or pod.message) or (pod.deleting and pod.state == "terminated")

    return [member.name for member in found.nodes.values() if member.node.ready and is_owed(member)]


def review_scheduler(start: StartingPoint) -> Iterator[Finding]:
    """Object if the scheduler ignores the pod of a NotReady node. A Ready node with such a pod is the canary."""
    now = start.session.api.server_time
    for member in start.members:
        pod = member.pod
        if not pod or member.node.ready or pod.is_scheduled or pod.message or now - pod.created < _SCHEDULING_SECONDS:
            continue
        message = f"the pod {pod.name} is waiting for a scheduler, so a deleted pod may not be replaced"
        yield Finding("objection", message, "check that kube-scheduler runs", NodeReason.NOT_SCHEDULED)
        return


def review_surge(live: Installation) -> Iterator[Finding]:
    """Object to deleting the pods of a DaemonSet that surges, where its strategy cannot be held at OnDelete."""
    if live.surges:
        message = "with maxSurge, a node's new pod starts beside the old one, and can evict other pods from a full node"
        hint = "set updateStrategy.rollingUpdate.maxSurge to 0 in the DaemonSet's manifest"
        yield Finding("objection", message, hint, FindingReason.NO_ROOM)


def at_stake(found: Preflight, change: Change) -> list[str]:
    """Return the nodes that work now, and would depend on a temporary change ending well."""
    members = [found.nodes[name] for name in change.nodes if name in found.nodes]
    return [
        member.name
        for member in members
        if member.node.ready and member.pod and not (member.pod.trial or member.was_failing)
    ]


def other_edits(found: Preflight, change: Change, after: Installation) -> tuple[list[Finding], list[str]]:
    """Return findings on others' edits that go live too, and the failing nodes if those edits may be the cause."""
    own: set[object] = {edit.place for edit in change.edits} | set(planner.places_touched(after, change.settings))
    own |= {option.field for option in planner.options_touched(after, change.settings, change.edits)}
    own = set() if change.until else own  # what a trial hides goes live at its end
    baseline = found.examiner.baseline
    by_node = [[e for e in edits if e.subject not in own] for edits in baseline.unloaded(baseline.working).values()]
    if not (texts := list(dict.fromkeys(each.text for edits in by_node for each in edits))):
        return [], []
    when = "when the temporary change ends, or sooner" if change.until else "too"
    message = f"earlier edits, which the pods have not loaded yet, take effect {when}: {listed(texts, 10)}"
    warning = Finding("warning", message, reason=FindingReason.OTHER_EDITS)
    if change.is_pods_only:  # that is what it is for
        warning = Finding("note", f"the new pods load: {listed(texts, 10)}", reason=FindingReason.OTHER_EDITS)
    failing = _failing(found)
    if not (failing and all(by_node)):
        return [warning], []
    message = "no working node runs those edits, so the canary is a node that is already failing"
    return [
        warning,
        Finding("note", message, "to choose another canary, add --canary-node", FindingReason.FAILING_CANARY),
    ], failing


def review_nodes(
    start: StartingPoint, found: Preflight, policy: Policy, change: Change, after: Installation
) -> Iterator[Finding]:
    """Yield findings on nodes that are tainted, NotReady, failing, or running a temporary change."""
    members = [found.nodes[member.name] for member in start.members if not change.nodes or member.name in change.nodes]
    placement = Placement(after.template["spec"])
    if stranded := [member.name for member in members if member.node.ready and placement.fit(member.node) is Fit.KEEPS]:
        message = f"the DaemonSet does not tolerate a taint on {listed(stranded)}, which would prevent a new pod"
        if policy.no_wait or len(stranded) == sum(1 for member in members if member.node.ready):
            yield Finding(
                "objection",
                message,
                "remove the taint, or add a toleration to the DaemonSet",
                NodeReason.WOULD_NOT_COME_BACK,
            )
        else:
            yield Finding(
                "warning", f"{message}, so the old pod is not replaced", reason=NodeReason.WOULD_NOT_COME_BACK
            )
    for trial, pods in trials.running(start.pods.items.values()).items():
        if trial.change != change.id and (own := [p for p in pods if not change.nodes or p.node in change.nodes]):
            yield Finding(
                "note",
                f"this ends temporary change {trial.change} (`{trial.command}` on {listed([pod.node for pod in own])})",
                reason=FindingReason.TRIAL,
            )
    if policy.no_wait:
        return
    if away := [member.name for member in members if not member.node.ready and not member.history.has_responded]:
        yield Finding("note", f"skipping {listed(away)}: NotReady", reason=NodeReason.NOT_READY)
    if failing := _failing(found):
        yield _already_failing(found, failing)
    if (owed := without_pods(found)) and change.nodes and not set(owed) <= set(change.nodes):
        message = (
            f"the controller has created no kube-proxy pod for {listed(owed)}, so a deleted pod may not "
            "be replaced either"
        )
        yield Finding("objection", message, "to see why: kubectl kproxy status", NodeReason.NO_POD)


def review_stranded_trials(start: StartingPoint) -> list[Finding]:
    """Return a warning for each node that will get no pod when its trial pod ends."""
    nodes = [member.node for member in start.members]
    return [
        replace(each, level="warning") for each in trials.stranded(start.pods.items.values(), nodes, start.installation)
    ]


def review_lost_nodes(found: Preflight, record: Record, *, is_rollback: bool) -> Iterator[Finding]:
    """Yield findings on nodes that an earlier change may have broken. They do not stop a rollback."""
    unfinished = record.unfinished
    failing = [found.nodes[name] for name in record.left_failing if name in found.nodes]
    if not found.unreadable_because and (names := [member.name for member in failing if _is_unreadable(member)]):
        message = f"change {record.changes[-1].id} failed on {listed(names)}, which cannot be read and may be broken"
        yield Finding(
            "objection", message, f"check the node first: kubectl describe node {names[0]}", NodeReason.NODE_LOST
        )
    reached = [member for member in found.nodes.values() if member.history.has_responded]
    # A change that was paused, or killed after its canary, has shown that it works.
    is_doubtful = unfinished and unfinished.outcome != "paused" and (unfinished.outcome != "open" or len(reached) == 1)
    unreadable = [member.name for member in reached if _is_unreadable(member)]
    troubles = []
    if lost := [member.name for member in reached if not member.node.ready]:
        troubles.append(f"{listed(lost)} became NotReady after getting the unfinished change, which may be the cause")
    if unreadable and is_doubtful and not found.unreadable_because:
        troubles.append(f"the unfinished change reached {listed(unreadable)}, which cannot be read and may be broken")
    for message in troubles:
        hint = "check the node first, or roll the change back: kubectl kproxy undo"
        yield (
            Finding("warning", message, reason=NodeReason.NODE_LOST)
            if is_rollback
            else Finding("objection", message, hint, NodeReason.NODE_LOST)
        )


def review_evidence(found: Preflight, policy: Policy) -> Iterator[Finding]:
    """Yield findings on what the rollout will not be able to test."""
    if policy.no_wait:
        return
    read = [member.history.before for member in found.nodes.values() if member.history.judged and member.history.before]
    hint = "the result will not be verified (exit 5)"
    if found.unreadable_because:
        message = f"nodes cannot be read ({found.unreadable_because}), so each is only watched for {BLIND_SOAK}s"
        yield Finding(
            "warning",
            f"{message}, and a change that fails without a crash will reach every node",
            hint,
            NodeReason.UNREADABLE,
        )
    elif read and all(each.reason is NodeReason.SEEN_IN_LOG for each in read):
        message = f"only the nodes' logs can be read ({read[0].facts[0]})"
        yield Finding("warning", message, hint, NodeReason.SEEN_IN_LOG)
    chosen = found.nodes.get(policy.canary_node or "")
    if (
        chosen
        and chosen.history.before
        and chosen.history.before.reason is NodeReason.UNREADABLE
        and not found.unreadable_because
    ):
        message = (
            f"{chosen.name} cannot be read ({chosen.history.before.facts[0]}), so it cannot be verified as the canary"
        )
        yield Finding("warning", message, reason=NodeReason.UNREADABLE)
    if found.unprobed_because:
        message = f"traffic is not tested: {found.unprobed_because}"
        hint = grant_hint("probe")
        yield Finding("note", message, hint, NodeReason.TRAFFIC_UNTESTED)


def review_pace(
    start: StartingPoint, found: Preflight, policy: Policy, change: Change, stage: Stage
) -> Iterator[Finding]:
    """Yield findings on how long the rollout will take."""
    if policy.no_wait:
        return
    workload = start.installation.workload
    count = len(change.nodes or start.members)
    if change.files and policy.soak > _LONG_SOAK and not stage.skips_write:
        yield SHARED_FILE
    budget = policy.budget(workload)
    pause = workload["spec"].get("minReadySeconds", 0)
    if found.unreadable_because:
        pause += BLIND_SOAK
    seconds = estimate(count, budget, pause)
    if stage is RESTART_TEST:
        message = (
            "one node's pod is first replaced without the change, to check that the pods come back when "
            "the temporary change ends"
        )
        yield Finding("note", message, reason=FindingReason.TRIAL)
    if change.until and count > 1 and seconds > change.until - start.session.api.server_time:
        message = (
            f"{count} nodes will take about {roughly(seconds)}, and the temporary change on the first node ends sooner"
        )
        yield Finding(
            "objection", message, "make --for longer, or --max-unavailable larger", FindingReason.TRIAL_TOO_SHORT
        )
    elif seconds > _LONG_ROLLOUT and not policy.canary_only:
        faster = estimate(count, Policy(max_unavailable="10%").budget(workload), pause)
        hint = f"--max-unavailable 10% would take about {roughly(faster)}" if faster < seconds else ""
        message = f"{count} nodes, {budget} at a time, will take about {roughly(seconds)}"
        yield Finding("warning", message, hint, FindingReason.LONG_ROLLOUT)


def _is_unreadable(member: NodeWithPod) -> bool:
    return member.history.before is not None and member.history.before.reason is NodeReason.UNREADABLE


def _already_failing(found: Preflight, failing: list[str]) -> Finding:
    verdict = found.nodes[failing[0]].history.before
    assert verdict
    message = f"kube-proxy is already failing on {listed(failing)}: {verdict.detail}"
    if any(member.history.before and not member.was_failing for member in found.nodes.values()):
        return Finding("note", message, reason=FindingReason.ALREADY_FAILING)
    hint = "kube-proxy works on no node. If the canary does not recover, the rollout stops"
    return Finding("warning", message, hint, FindingReason.ALREADY_FAILING)


def _failing(found: Preflight) -> list[str]:
    return [member.name for member in found.nodes.values() if member.was_failing and member.node.ready]
