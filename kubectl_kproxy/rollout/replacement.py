"""One node's step: replace its pod if need be, and follow the new one to a verdict.

Each function looks at how the node stands now, and not at what has just happened, so an event may come late or twice.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from typing import Any

from kubectl_kproxy.model import Pod
from kubectl_kproxy.nodes import judge
from kubectl_kproxy.nodes.judge import PASSING, PROVEN, Verdict
from kubectl_kproxy.plan.placement import Fit
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.rollout import actions
from kubectl_kproxy.rollout.actions import Action, Alarm
from kubectl_kproxy.rollout.course import Course, Goal
from kubectl_kproxy.rollout.events import Answered
from kubectl_kproxy.rollout.policy import EXPLAINED, LONG_WAIT, SLOW_START, UNTIL_NOT_READY, Policy
from kubectl_kproxy.rollout.seat import Phase, Seat, as_started

Move = tuple[Seat, list[Action]]

# How long a kubelet that could not be reached gets to act on a deletion, and the controller in a rollback.
_SUSPECT_SECONDS = 5
_MOST_TRIES = 6
# A kubelet reports a container up to a second after its start. For how long, and how often, we look ahead of that.
_EARLY_SECONDS, _EARLY_PAUSE = 2, 0.08
# What may still turn out well, and for how many --node-timeouts. Anything else is final at once.
_PATIENCE = {
    Reason.NO_POD: 1,
    Reason.SECOND_POD: 1,
    Reason.NOT_SCHEDULED: 1,
    Reason.NOT_STARTED: LONG_WAIT,  # pulling the image
    Reason.PORT_CLOSED: 1,
    Reason.PORT_TAKEN: 0.4,
    Reason.WAY_LOST: 1,
    Reason.NO_SIGN_OF_LIFE: 1,
    Reason.TROUBLE_IN_LOG: EXPLAINED,
    Reason.NO_API_SERVER: 1,
    Reason.SERVICE_STARTING: 3,
    Reason.NO_WAY_IN: 3,
    Reason.COMPONENT_DOWN: 4,
    Reason.WENT_NOT_READY: 1,
    Reason.NO_SANDBOX: 1,
    Reason.NEVER_SYNCED: LONG_WAIT,  # a first sync that shows no error
}


@dataclass(frozen=True, slots=True)
class View:
    """What one node's step needs to know of the whole."""

    now: float
    course: Course
    goal: Goal
    policy: Policy
    only: Set[str]
    min_ready: float
    is_proven: bool
    is_blind: bool
    probes_any_canary: bool
    awaits_traffic: bool
    # Whether a pod may be deleted at all, and whether the budget has room for this node's.
    may_delete: bool
    has_room: bool
    may_supply: bool
    looks_early: bool
    # No node's time runs from before the end of the API server's latest outage, or at all during one (None).
    sighted_since: float | None
    # A controller or scheduler that is rate-limited is working for as long as other pods appear.
    last_progress: float


def entered(seat: Seat, goal: Goal) -> Seat:
    """The seat at the start of a course."""
    pod = seat.pod
    will_do = pod is not None and goal.will_do(pod) and pod.uid != seat.taken
    return Seat(
        seat.node, seat.pods, seat.original, seat.before, seat.taken, seat.has_acted, seat.known, seat.known_as,
        seat.early,
        doomed="" if will_do or not pod else pod.uid,
        found=pod.uid if pod and will_do and pod.state != "unseen" else "",
        ticket=seat.ticket + 1,
    )  # fmt: skip


def advance(seat: Seat, view: View) -> Move:
    """After the node or its pods have changed, or time has passed."""
    if not _is_covered(seat, view):
        return (seat if seat.phase is Phase.OUTSIDE else _to(seat, Phase.OUTSIDE, view, verdict=None)), []
    if not seat.node.ready:
        return _set_aside(seat, view, Reason.NODE_LOST if seat.has_acted else Reason.NOT_READY)
    return _BY_PHASE[seat.phase](seat, view)


def admitted(seat: Seat, view: View) -> Move:
    """Its turn has come."""
    return _survey(replace(seat, is_admitted=True, is_canary=seat.is_canary or not view.is_proven), view)


def checked(seat: Seat, view: View) -> Move:
    """--check has passed."""
    return _through(seat, view) if seat.phase is Phase.HELD else (seat, [])


def answered(seat: Seat, view: View, answer: Answered) -> Move:
    if answer.ticket != seat.ticket or not seat.is_asking:
        return seat, []
    seat, verdict = replace(seat, is_asking=False), answer.verdict
    if answer.cause:
        return replace(seat, due=view.now + 1, subject=None), [Alarm(seat.name, view.now + 1)]
    match seat.phase:
        case Phase.SURVEYING if verdict:
            return _surveyed(seat, view, verdict)
        case Phase.LEAVING if verdict:
            is_silent = verdict.reason is Reason.KUBELET_SILENT or (seat.was_failing and not seat.has_acted)
            return _set_aside(seat, view, Reason.KUBELET_SILENT) if is_silent else _settle(seat, view, verdict)
        case Phase.ARRIVING if verdict and seat.is_crowded and seat.pod and not judge.of_pod(seat.pod, is_fresh=True):
            return _weigh(seat, view, Verdict(Reason.SECOND_POD))
        case Phase.ARRIVING if verdict and seat.pod and _is_starting(seat.pod):
            if verdict.reason not in PROVEN:
                return _wait(seat, view, _EARLY_PAUSE, is_quiet=True)
            seat = replace(seat, early=seat.pod.uid).with_pods(seat.pods)
            return _weigh(replace(seat, subject=_standing(seat.pod)), view, verdict)
        case Phase.ARRIVING if verdict:
            return _weigh(seat, view, verdict)
        case Phase.DIALLING:
            return _probed(seat, view, verdict)
        case Phase.KEEPING if verdict:
            return _settle(seat, view, verdict)
        case Phase.KEEPING:
            return _to(seat, Phase.SETTLED, view), []
        case Phase.TIDYING:
            return _go_on(seat, view)
    return advance(seat, view)


def _is_covered(seat: Seat, view: View) -> bool:
    fit = view.goal.placement.of(seat.node)
    if fit is Fit.NONE or (fit is Fit.KEEPS and not (seat.pods or seat.taken)):
        return False
    if view.course.is_back:
        return seat.phase is not Phase.OUTSIDE or seat.is_touched
    return not view.only or seat.name in view.only


def _queued(seat: Seat, view: View) -> Move:
    """A node whose pod is on its way, or has the change, is followed at once: it counts until it is seen working."""
    pod = seat.pod
    if pod is None or pod.deleting or not _is_stale(seat, pod, view):
        has_change = seat.is_touched or not view.course.is_trial
        is_canary = seat.is_canary or (has_change and not (view.is_proven or seat.was_failing))
        return _arriving(_to(seat, Phase.ARRIVING, view, is_canary=is_canary), view)
    if view.goal.placement.of(seat.node) is not Fit.RUNS:
        return _take(seat, view)
    if (seat.is_touched or seat.is_canary) and not seat.is_excused:
        if seat.is_down:
            return admitted(seat, view)
        if seat.known != pod.process:
            return _survey(seat, view)
    return (seat if seat.phase is Phase.QUEUED else _to(seat, Phase.QUEUED, view, verdict=None)), []


def _survey(seat: Seat, view: View) -> Move:
    pod, is_untouched = seat.pod, not seat.is_touched
    probes = seat.is_admitted and seat.is_probed and is_untouched
    # Then it counts against the budget after all. Only a probe could show that traffic has come back.
    may_have_recovered = seat.was_down and seat.known_as is not Reason.TRAFFIC_DEAD
    if pod is None or pod.state != "running" or (seat.known == pod.process and not (probes or may_have_recovered)):
        return _take(seat, view)
    return _ask(_to(seat, Phase.SURVEYING, view, subject=pod.process), actions.Survey, pod, is_untouched, probes)


def _surveyed(seat: Seat, view: View, verdict: Verdict) -> Move:
    """A would-be canary whose traffic cannot show anything gives way, so that another node can be tried."""
    if not seat.is_touched:
        if verdict.traffic and not seat.traffic_before and view.awaits_traffic:
            seat = replace(seat, is_admitted=False, is_canary=False)
        seat = replace(seat, before=verdict)
    seat = _noted(seat, verdict)
    return _take(seat, view) if seat.is_admitted else advance(_to(seat, Phase.QUEUED, view), view)


def _surveying(seat: Seat, view: View) -> Move:
    is_same = seat.subject == seat.process and not any(pod.deleting for pod in seat.pods)
    return (seat, []) if is_same else _queued(replace(seat, is_admitted=False), view)


def _take(seat: Seat, view: View) -> Move:
    """The one place where a node loses its pod."""
    pod = seat.pod
    if pod is None or pod.deleting or not _is_stale(seat, pod, view):
        return _queued(seat, view)
    if view.goal.placement.of(seat.node) is not Fit.RUNS:
        key, value, effect = view.goal.placement.untolerated(seat.node)[0]
        taint = f"{key}{value and f'={value}'}:{effect}"
        seat = _to(seat, Phase.SETTLED, view, verdict=Verdict(Reason.WOULD_NOT_COME_BACK, (taint,)))
        is_unstarted_trial = pod.trial and not pod.is_scheduled and pod.uid != seat.taken
        return _withdraw(seat, pod) if is_unstarted_trial else (seat, [])
    if not view.may_delete:
        return (seat if seat.phase is Phase.CLEARED else _to(seat, Phase.CLEARED, view)), []
    if not (view.has_room or seat.is_down):
        return _to(seat, Phase.QUEUED, view, is_admitted=False, verdict=None), []
    if seat.tries >= _MOST_TRIES:
        return _settle(seat, view, Verdict(Reason.WRONG_TEMPLATE))
    seat = replace(seat, was_serving=seat.was_serving or not seat.is_down)
    seat = _to(seat, Phase.LEAVING, view, subject=pod.uid, taken=pod.uid, doomed=pod.uid, has_rested=False)
    was_quicker = seat.tries > 0 and pod.is_scheduled and not pod.trial
    return _ask(seat, actions.Replace, pod, view.goal.is_trial, was_quicker)


def _leaving(seat: Seat, view: View) -> Move:
    """The subject is the pod that is going, and None if its deletion has to be tried again."""
    pod = seat.going or next((pod for pod in seat.pods if pod.uid == seat.subject and not pod.deleting), None)
    if seat.is_asking and (pod or view.goal.is_trial):
        return seat, []
    if seat.subject is None and not pod:
        if view.now < seat.due:
            return seat, []
        # One that was down may have come up meanwhile.
        return _survey(replace(seat, known=None), view) if seat.was_down else _take(seat, view)
    if pod is None:
        return _arriving(_to(seat, Phase.ARRIVING, view, tries=seat.tries + 1), view)
    is_suspect = seat.before is not None and seat.before.reason is Reason.UNREADABLE and not view.is_blind
    left = _left(seat, view, _SUSPECT_SECONDS if is_suspect else pod.grace + view.policy.node_timeout)
    return _ask(seat, actions.Confirm, pod) if left <= 0 else _wait(replace(seat, subject=pod.uid), view, left)


def _arriving(seat: Seat, view: View) -> Move:
    pod = seat.pod
    if going := seat.going:
        return _leaving(_to(seat, Phase.LEAVING, view, subject=going.uid), view)
    if pod and _is_stale(seat, pod, view):
        return _take(seat, view) if seat.is_admitted else _queued(seat, view)
    if seat.tries > _MOST_TRIES:
        return _settle(seat, view, Verdict(Reason.WRONG_TEMPLATE))
    if (subject := _standing(pod)) != seat.subject:
        is_crash_loop = seat.has_returned and seat.subject is not None
        seat = _to(seat, Phase.ARRIVING, view, subject=subject, tries=seat.tries + is_crash_loop)
    if seat.is_asking or view.now < seat.due:
        return seat, []
    if pod is None:
        return (
            _supply(seat, view)
            if view.may_supply and not seat.is_supplied
            else _weigh(seat, view, Verdict(Reason.NO_POD))
        )
    was_read = seat.before is not None and seat.before.reason in PROVEN
    is_alone = len(seat.pods) == 1  # or another pod's process could answer
    if view.looks_early and was_read and is_alone and _is_starting(pod) and view.now - seat.since < _EARLY_SECONDS:
        return _ask(seat, actions.Look, as_started(pod), True, False)
    if not (pod.broken or pod.restarts) and (verdict := judge.of_pod(pod, is_fresh=True)):
        return _weigh(seat, view, verdict)
    is_late = view.now - seat.since >= view.policy.node_timeout * EXPLAINED
    return _ask(seat, actions.Look, pod, not seat.has_returned, is_late)


def _supply(seat: Seat, view: View) -> Move:
    """A trial will end whatever happens, so a rollback cannot wait for someone to mend the controller."""
    if (left := _left(seat, view, _SUSPECT_SECONDS, view.last_progress)) > 0:
        return _wait(seat, view, left)
    seat = _to(seat, Phase.ARRIVING, view, is_supplied=True, is_asking=True)
    return seat, [actions.Supply(seat.node, seat.ticket)]


def _weigh(seat: Seat, view: View, verdict: Verdict) -> Move:
    """A pass may have to hold for a while, and a failure may still turn out well."""
    pod, was_last = seat.pod, seat.verdict is not None and seat.verdict.waited > 0
    pause = min(0.04 + (view.now - seat.since) ** 2 / 20, 2)  # a healthy kube-proxy is up within a second
    if verdict.reason in PASSING:
        seat = replace(seat, verdict=verdict, passes_since=view.now if seat.passes_since is None else seat.passes_since)
        left = 0 if seat.has_rested else (seat.passes_since or 0) + verdict.settles - view.now
        return _wait(seat, view, min(left, max(pause, 0.3)), is_quiet=True) if left > 0 else _passed(seat, view)
    limit = view.policy.node_timeout * _PATIENCE.get(verdict.reason, seat.has_returned)
    if view.goal.starts_slowly and verdict.reason in (Reason.PORT_CLOSED, Reason.NO_SIGN_OF_LIFE):
        limit *= SLOW_START
    elif verdict.quote and verdict.reason in (Reason.PORT_CLOSED, Reason.NO_API_SERVER) and not view.is_proven:
        limit = view.policy.node_timeout * EXPLAINED
    if verdict.reason is Reason.WAY_LOST or (pod and pod.state == "unseen" and pod.is_scheduled):
        limit = max(view.policy.node_timeout, UNTIL_NOT_READY)  # the node may have died
    left = _left(seat, view, limit, view.last_progress if verdict.reason in _BEFORE_THE_NODE else 0) if limit else 0
    seat, verdict = replace(seat, verdict=verdict, passes_since=None), replace(verdict, waited=limit)
    if left > 0:
        is_polled = pod is not None and pod.state == "running"
        return _wait(seat, view, min(left, pause), is_quiet=True) if is_polled else _wait(seat, view, left)
    if pod and pod.container_id and limit and not was_last:
        return _ask(replace(seat, verdict=verdict), actions.Look, pod, not seat.has_returned, True)
    if pod and pod.uid == seat.found and pod.uid != seat.doomed:
        # What went wrong before we came may be long past, so the node gets a fair try with a new pod.
        seat = _noted(seat, verdict) if limit else replace(seat, known=None)
        return _queued(replace(seat, doomed=pod.uid), view)
    return _settle(seat, view, verdict)


def _passed(seat: Seat, view: View) -> Move:
    assert seat.verdict
    if seat.verdict.reason is Reason.UNREADABLE and not (view.is_proven or view.is_blind):
        return _settle(seat, view, replace(seat.verdict, reason=Reason.WAY_LOST))  # no evidence, no spread
    if not view.is_proven:
        # Whichever node passes first is the canary. With no probe from before, all is presumed to have worked.
        seat = replace(seat, is_canary=True, is_probed=seat.is_probed or view.probes_any_canary)
    assert seat.verdict
    return _go_on(_noted(seat, seat.verdict), view)


def _probed(seat: Seat, view: View, verdict: Verdict | None) -> Move:
    if verdict and verdict.reason is Reason.NOT_PROBED and not view.is_proven:
        verdict = replace(verdict, reason=Reason.TRAFFIC_UNTESTED)  # no evidence, no spread
    if verdict and verdict.reason not in PASSING:
        return _settle(seat, view, verdict)
    return _go_on(replace(seat, traffic=verdict), view)


def _go_on(seat: Seat, view: View) -> Move:
    """From a look that passed, through each later phase that applies."""
    pod, phase, policy = seat.pod, seat.phase, view.policy
    assert pod
    if not seat.has_rested:
        if phase is Phase.ARRIVING and view.goal.tidies:
            return _ask(_to(seat, Phase.TIDYING, view), actions.Tidy, pod)
        if phase is not Phase.DIALLING and seat.is_probed:
            return _ask(_to(seat, Phase.DIALLING, view), actions.Dial, pod, not view.is_proven)
        soak = policy.soak * seat.is_canary
        if not view.course.is_back and (rest := max(soak, view.min_ready)):
            seat, alarm = _wait(_to(seat, Phase.RESTING, view, has_rested=True), view, rest, is_quiet=True)
            return seat, alarm + [actions.Soaking(seat.name, soak)] * bool(soak)
    if seat.traffic and seat.traffic.reason not in PROVEN:
        seat = replace(seat, verdict=seat.traffic)
    return (_to(seat, Phase.HELD, view), []) if policy.check and not view.course.is_back else _through(seat, view)


def _through(seat: Seat, view: View) -> Move:
    if view.goal.confirms and seat.pod:
        return _ask(_to(seat, Phase.KEEPING, view), actions.Keep, seat.pod)
    return _to(seat, Phase.SETTLED, view), []


def _watched(seat: Seat, view: View) -> Move:
    """A verdict holds only for the process that it was about."""
    pod = seat.pod
    if not pod or pod.process != seat.known or pod.broken or pod.deleting:
        return _arriving(_to(seat, Phase.ARRIVING, view, has_rested=False, has_returned=False, found=""), view)
    if seat.phase is Phase.RESTING and view.now >= seat.due:
        return _arriving(_to(seat, Phase.ARRIVING, view), view)
    return seat, []


def _settled(seat: Seat, view: View) -> Move:
    match seat.reason:
        case Reason.NOT_READY | Reason.WOULD_NOT_COME_BACK:
            return _queued(replace(seat, is_admitted=False), view)
        case Reason.NODE_LOST:
            # After a reboot its container has restarted, which is no failure. It gets no other pod.
            return _queued(replace(seat, is_admitted=False, has_returned=True, tries=seat.tries + 1), view)
        case Reason.KUBELET_SILENT:
            is_still = any(pod.deleting and pod.state == "running" for pod in seat.pods) or seat.subject == seat.pods
            return (seat, []) if is_still else _queued(replace(seat, is_admitted=False), view)
    return (seat, []) if seat.has_failed else _watched(seat, view)


def _set_aside(seat: Seat, view: View, reason: Reason) -> Move:
    if seat.reason is not reason and not seat.has_failed:
        # A kubelet that never acted has told nothing, so another node becomes the canary.
        is_canary = seat.is_canary and reason is Reason.NODE_LOST
        seat = _to(seat, Phase.SETTLED, view, subject=seat.pods, verdict=Verdict(reason), is_canary=is_canary)
    pod = seat.pod
    if pod and not pod.deleting and pod.uid != seat.taken:
        is_trial_to_end = pod.trial and (view.goal.is_kind(pod) or not view.course.is_trial)
        if _is_stale(seat, pod, view) if view.course.is_back else is_trial_to_end:
            return _withdraw(seat, pod)
    return seat, []


def _withdraw(seat: Seat, pod: Pod) -> Move:
    return replace(seat, taken=pod.uid), [actions.Withdraw(seat.node, -1, pod)]


def _settle(seat: Seat, view: View, verdict: Verdict) -> Move:
    return _to(_noted(seat, verdict), Phase.SETTLED, view, verdict=verdict), []


def _noted(seat: Seat, verdict: Verdict) -> Seat:
    is_open = verdict.reason is Reason.RESTARTED and seat.phase is Phase.ARRIVING  # it may be between two crashes
    return replace(seat, known=None if is_open else seat.process, known_as=verdict.reason)


def _standing(pod: Pod | None) -> object:
    return pod and (pod.process, pod.is_scheduled, pod.state, pod.fault)


def _is_starting(pod: Pod) -> bool:
    return pod.state == "waiting" and not (pod.container_id or pod.fault or pod.restarts)


def _is_stale(seat: Seat, pod: Pod, view: View) -> bool:
    return pod.uid == seat.doomed or not view.goal.is_kind(pod)


def _to(seat: Seat, phase: Phase, view: View, **changes: Any) -> Seat:
    """A new wait. The answer to any earlier request no longer counts."""
    fresh: dict[str, Any] = {"subject": None, "since": view.now, "due": 0, "passes_since": None, "is_asking": False}
    return replace(seat, phase=phase, ticket=seat.ticket + 1, **fresh | changes)


def _ask(seat: Seat, request: Callable[..., Action], pod: Pod, *more: bool) -> Move:
    return replace(seat, is_asking=True, ticket=seat.ticket + 1), [request(seat.node, seat.ticket + 1, pod, *more)]


def _wait(seat: Seat, view: View, seconds: float, *, is_quiet: bool = False) -> Move:
    """With `is_quiet`, nothing is tried before the time is up."""
    return replace(seat, due=view.now + seconds) if is_quiet else seat, [Alarm(seat.name, view.now + seconds)]


def _left(seat: Seat, view: View, limit: float, since: float = 0) -> float:
    if view.sighted_since is None:
        return limit
    return round(max(seat.since, view.sighted_since, since) + limit - view.now, 6)


_BEFORE_THE_NODE = (Reason.NO_POD, Reason.NOT_SCHEDULED)
_BY_PHASE: dict[Phase, Callable[[Seat, View], Move]] = {
    Phase.OUTSIDE: _queued,
    Phase.QUEUED: _queued,
    Phase.SURVEYING: _surveying,
    Phase.CLEARED: _take,
    Phase.LEAVING: _leaving,
    Phase.ARRIVING: _arriving,
    Phase.TIDYING: _watched,
    Phase.DIALLING: _watched,
    Phase.RESTING: _watched,
    Phase.HELD: _watched,
    Phase.KEEPING: _watched,
    Phase.SETTLED: _settled,
}
