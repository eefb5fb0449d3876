"""What the operator is told about the rollout before it begins."""

from collections.abc import Iterator
from dataclasses import replace

from kubectl_kproxy.change.preflight import Preflight
from kubectl_kproxy.change.start import StartingPoint
from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.nodes import sentences, trials
from kubectl_kproxy.nodes.judge import BLIND_SOAK
from kubectl_kproxy.plan import planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import Change, Record
from kubectl_kproxy.rollout.course import Course
from kubectl_kproxy.rollout.policy import Policy, estimate
from kubectl_kproxy.rollout.seat import Seat
from kubectl_kproxy.syntax.duration import roughly

_LONG_ROLLOUT, _LONG_SOAK = 600, 30
# A scheduler that runs has bound a pod by then, or has said why it cannot.
_SCHEDULING_SECONDS = 10
SHARED_FILE = Finding(
    "warning",
    "the new config file reaches untouched pods within about a minute, and any container that restarts then loads it",
    reason=Reason.SHARED_FILE,
)


def without_pods(found: Preflight) -> list[str]:
    """Ready nodes that show that a pod which is deleted may not come back."""

    def is_owed(seat: Seat) -> bool:
        pod = seat.pod
        if pod is None:
            return seat.was_failing or seat.has_acted
        return not (pod.is_scheduled or pod.message) or (pod.deleting and pod.state == "terminated")

    return [seat.name for seat in found.seats.values() if seat.node.ready and is_owed(seat)]


def of_idle_scheduler(start: StartingPoint) -> Iterator[Finding]:
    """Object if the scheduler ignores the pod of a NotReady node. A Ready node with such a pod is the canary."""
    now = start.session.api.server_time
    for seat in start.members:
        pod = seat.pod
        if not pod or seat.node.ready or pod.is_scheduled or pod.message or now - pod.created < _SCHEDULING_SECONDS:
            continue
        message = f"no scheduler has looked at pod {pod.name}, so a pod that is deleted may not come back"
        yield Finding("objection", message, "check that kube-scheduler runs", Reason.NOT_SCHEDULED)
        return


def at_stake(found: Preflight, change: Change) -> list[str]:
    """The nodes that work now, and would come to depend on the end of a trial going well."""
    seats = [found.seats[name] for name in change.nodes if name in found.seats]
    return [seat.name for seat in seats if seat.node.ready and seat.pod and not (seat.pod.trial or seat.was_failing)]


def other_edits(found: Preflight, change: Change, after: Installation) -> tuple[list[Finding], list[str]]:
    """The edits of others that go live too; and the failing nodes, if those edits may be what fails them."""
    own: set[object] = {edit.place for edit in change.edits} | set(planner.places_touched(after, change.settings))
    own |= {option.field for option in planner.options_touched(after, change.settings, change.edits)}
    own = set() if change.until else own  # what a trial hides goes live at its end
    baseline = found.examiner.baseline
    by_node = [[e for e in edits if e.subject not in own] for edits in baseline.unloaded(baseline.working).values()]
    if not (texts := list(dict.fromkeys(each.text for edits in by_node for each in edits))):
        return [], []
    when = "when the trial ends, or sooner" if change.until else "too"
    message = f"edits that the pods have not loaded yet go live {when}: {listed(texts, 10)}"
    warning, failing = Finding("warning", message, reason=Reason.OTHER_EDITS), _failing(found)
    if not (failing and all(by_node)):
        return [warning], []
    message = "no working node was seen with those edits, so the canary is a node that is failing already"
    return [warning, Finding("note", message, "--canary-node chooses another", Reason.FAILING_CANARY)], failing


def of_nodes(
    start: StartingPoint, found: Preflight, policy: Policy, change: Change, after: Installation
) -> Iterator[Finding]:
    seats = [found.seats[seat.name] for seat in start.members if not change.nodes or seat.name in change.nodes]
    placement = Placement(after.template["spec"])
    if stranded := [seat.name for seat in seats if seat.node.ready and placement.of(seat.node) is Fit.KEEPS]:
        message = f"a taint that the DaemonSet does not tolerate would keep a new pod from {listed(stranded)}"
        if policy.no_wait or len(stranded) == sum(seat.node.ready for seat in seats):
            yield Finding("objection", message, "remove the taint, or tolerate it", Reason.WOULD_NOT_COME_BACK)
        else:
            yield Finding("warning", f"{message}, so the old pod is left alone", reason=Reason.WOULD_NOT_COME_BACK)
    for trial, pods in trials.running(start.pods.items.values()).items():
        if trial.change != change.id and (own := [p for p in pods if not change.nodes or p.node in change.nodes]):
            yield Finding(
                "note",
                f"this ends a trial, once it reaches its node: {trials.described(trial, own)}",
                reason=Reason.TRIAL,
            )
    if policy.no_wait:
        return
    if away := [seat.name for seat in seats if not seat.node.ready and not seat.has_acted]:
        yield Finding("note", f"skipping {listed(away)}: NotReady", reason=Reason.NOT_READY)
    if failing := _failing(found):
        yield _already_failing(found, failing)
    if (owed := without_pods(found)) and change.nodes and not set(owed) <= set(change.nodes):
        message = f"{listed(owed)} should have a kube-proxy pod and got none, so this one may not come back either"
        yield Finding("objection", message, "see why: kubectl kproxy status", Reason.NO_POD)


def of_stranded_trials(start: StartingPoint) -> list[Finding]:
    nodes = [seat.node for seat in start.members]
    return [
        replace(each, level="warning") for each in trials.stranded(start.pods.items.values(), nodes, start.installation)
    ]


def of_lost_nodes(found: Preflight, record: Record, *, is_back: bool) -> Iterator[Finding]:
    """Nodes that an earlier change may have cost already. A rollback still puts the objects back."""
    unfinished = record.unfinished
    failing = [found.seats[name] for name in record.left_failing if name in found.seats]
    if not found.unreadable_because and (names := [seat.name for seat in failing if _is_unreadable(seat)]):
        message = f"change {record.changes[-1].id} failed on {listed(names)}, which cannot be read and may be broken"
        yield Finding("objection", message, f"check the node first: kubectl describe node {names[0]}", Reason.NODE_LOST)
    reached = [seat for seat in found.seats.values() if seat.has_acted]
    # A change that was paused, or killed after its canary, has shown that it works.
    is_doubtful = unfinished and unfinished.outcome != "paused" and (unfinished.outcome != "open" or len(reached) == 1)
    unread = [seat.name for seat in reached if _is_unreadable(seat)]
    troubles = []
    if lost := [seat.name for seat in reached if not seat.node.ready]:
        troubles.append(f"{listed(lost)} went NotReady after the unfinished change reached it, which may be the cause")
    if unread and is_doubtful and not found.unreadable_because:
        troubles.append(f"the unfinished change reached {listed(unread)}, which cannot be read and may be broken")
    for message in troubles:
        hint = "look at the node first, or take the change back: kubectl kproxy undo"
        yield (
            Finding("warning", message, reason=Reason.NODE_LOST)
            if is_back
            else Finding("objection", message, hint, Reason.NODE_LOST)
        )


def of_proof(found: Preflight, policy: Policy) -> Iterator[Finding]:
    """What will not be tested."""
    if policy.no_wait:
        return
    read = [seat.before for seat in found.seats.values() if seat.known and seat.before]
    hint = "the result will be unproven (exit 5)"
    if found.unreadable_because:
        message = f"nodes cannot be read ({found.unreadable_because}), so each is only watched for {BLIND_SOAK}s"
        yield Finding("warning", f"{message}, and a change that fails in silence will spread", hint, Reason.UNREADABLE)
    elif read and all(each.reason is Reason.SEEN_IN_LOG for each in read):
        message = f"nodes can be read only by their logs ({read[0].facts[0]})"
        yield Finding("warning", message, hint, Reason.SEEN_IN_LOG)
    chosen = found.seats.get(policy.canary_node or "")
    if chosen and chosen.before and chosen.before.reason is Reason.UNREADABLE and not found.unreadable_because:
        message = f"{chosen.name} cannot be read ({chosen.before.facts[0]}), so it may prove nothing as the canary"
        yield Finding("warning", message, reason=Reason.UNREADABLE)
    if found.unprobed_because:
        message, hint = f"traffic is not tested: {found.unprobed_because}", "docs/rbac/probe.yaml has the rights"
        yield Finding("note", message, hint, Reason.TRAFFIC_UNTESTED)


def of_pace(
    start: StartingPoint, found: Preflight, policy: Policy, change: Change, course: Course
) -> Iterator[Finding]:
    if policy.no_wait:
        return
    workload, count = start.installation.workload, len(change.nodes or start.members)
    if change.files and policy.soak > _LONG_SOAK and not course.is_trial:
        yield SHARED_FILE
    budget = policy.budget(workload)
    pause = workload["spec"].get("minReadySeconds", 0) + BLIND_SOAK * bool(found.unreadable_because)
    seconds = estimate(count, budget, pause)
    if course.is_rehearsal:
        message = "one node first gets a new pod without the change, to show that this works when the trials end"
        yield Finding("note", message, reason=Reason.TRIAL)
    if change.until and count > 1 and seconds > change.until - start.session.api.server_time:
        message = f"{count} nodes will take about {roughly(seconds)}, and the first one's trial ends sooner"
        yield Finding("objection", message, "make --for longer, or --max-unavailable larger", Reason.TRIAL_TOO_SHORT)
    elif seconds > _LONG_ROLLOUT and not policy.canary_only:
        faster = estimate(count, Policy(max_unavailable="10%").budget(workload), pause)
        hint = f"--max-unavailable 10% would take about {roughly(faster)}" if faster < seconds else ""
        message = f"{count} nodes, {budget} at a time, will take about {roughly(seconds)}"
        yield Finding("warning", message, hint, Reason.LONG_ROLLOUT)


def _is_unreadable(seat: Seat) -> bool:
    return seat.before is not None and seat.before.reason is Reason.UNREADABLE


def _already_failing(found: Preflight, failing: list[str]) -> Finding:
    verdict = found.seats[failing[0]].before
    assert verdict
    message = f"kube-proxy is already failing on {listed(failing)}: {sentences.detail(verdict)}"
    if any(seat.before and not seat.was_failing for seat in found.seats.values()):
        return Finding("note", message, reason=Reason.ALREADY_FAILING)
    hint = "no node was seen working, so unless this change fixes that, it stops at the first node"
    return Finding("warning", message, hint, Reason.ALREADY_FAILING)


def _failing(found: Preflight) -> list[str]:
    return [seat.name for seat in found.seats.values() if seat.was_failing and seat.node.ready]
