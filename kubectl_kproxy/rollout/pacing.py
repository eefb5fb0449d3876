"""Within one course: whose turn it is, and whether the course is through or stuck.

The budget is the whole safety argument. A node counts against it from before its pod is deleted until it is seen
working again, whatever keeps it from that; and the limit is one until a node has passed.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from kubectl_kproxy.nodes.judge import PASSING
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.rollout import actions, replacement
from kubectl_kproxy.rollout.actions import Action
from kubectl_kproxy.rollout.course import Cause, Goal
from kubectl_kproxy.rollout.policy import MOST_IN_FLIGHT, UNTIL_NOT_READY
from kubectl_kproxy.rollout.replacement import Move, View
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.seat import Phase, Seat
from kubectl_kproxy.rollout.state import Rollout

# Each of these gets the change unwatched if its kubelet comes back, so only a few are passed over for a canary.
_MOST_SILENT_CANARIES = 2
# How many nodes are tried for a canary whose traffic works. A full node tells at once, and dead traffic takes a while.
_MOST_TRIED_CANARIES = {Reason.TRAFFIC_DEAD: 3, Reason.NOT_PROBED: 50}
_FEW_IN_FLIGHT = 4


def limit(state: Rollout) -> int:
    """One more than have passed, so waves double."""
    return 1 if _awaits_traffic(state) else min(state.passed + 1, state.terms.budget)


def _awaits_traffic(state: Rollout) -> bool:
    """Return whether no node has shown working traffic yet. Until one has, each is probed, and goes alone."""
    terms = state.terms
    return terms.policy.probe != "none" and not (state.has_flowed or terms.was_proven or state.course.is_back)


def begin(state: Rollout, goal: Goal, out: list[Action]) -> None:
    """Work out from the nodes and pods as they are what is left to do. This is all that `resume` needs."""
    seats, is_back = sorted(state.schedule.seats.values(), key=lambda seat: seat.name), state.course.is_back
    state.goal, state.passed, state.checking, state.course_began = goal, 0, (), state.now
    state.is_proven, state.stalled_since, state.schedule = state.is_proven or is_back, None, Schedule()
    best = min(seats, key=lambda seat: _rank(state, seat, keeps_looking=True), default=None)
    for seat in seats:
        is_canary = not state.is_proven and seat is best and seat.name in state.terms.preferred
        is_probed = (seat.is_probed and is_back) or seat.traffic_before is Reason.TRAFFIC_DEAD
        entered = replace(replacement.entered(seat, goal), is_canary=is_canary, is_probed=is_probed)
        state.schedule = state.schedule.put(seat.name, entered)
    for seat in seats:
        move(state, seat.name, replacement.advance, out)
    _put_in_order(state)


def _put_in_order(state: Rollout) -> None:
    """Queue the best canary first, then the first node of each other kind, then the rest, and the servers last."""
    seats = sorted(state.schedule.seats.values(), key=lambda seat: seat.name)
    troubles = Counter(seat.traffic_before for seat in seats)
    keeps_looking = all(troubles[reason] < most for reason, most in _MOST_TRIED_CANARIES.items())
    ranked = sorted(seats, key=lambda seat: _rank(state, seat, keeps_looking=keeps_looking))
    firsts = {_kind(seat): seat.name for seat in reversed(ranked) if not (seat.was_failing or seat.traffic_before)}
    early = {ranked[0].name, *firsts.values()} if ranked else set()
    ranked.sort(key=lambda seat: not (seat.name in early or seat.has_trial))
    ranked.sort(key=lambda seat: _goes_last(state, seat))
    state.schedule = state.schedule.in_order(seat.name for seat in ranked)


def move(state: Rollout, name: str, change: Callable[[Seat, View], Move], out: list[Action]) -> None:
    """Take one node's step, and count what came of it."""
    old = state.schedule.seats[name]
    seat, asked = change(old, _view(state, name))
    out += asked
    state.unanswered += sum(isinstance(each, actions.WRITES) for each in asked)
    if seat is old:
        return
    state.schedule = schedule = state.schedule.put(name, seat)
    if seat.reason in PASSING and old.phase is not Phase.SETTLED:
        state.passed, state.is_proven = state.passed + 1, True
        state.trial = seat if state.course.ends_with_canary else state.trial
        state.has_flowed = state.has_flowed or (seat.is_probed and not (seat.traffic and seat.traffic.traffic))
    elif seat.traffic_before and not old.traffic_before and _awaits_traffic(state):
        _put_in_order(state)
    is_news = seat.phase in (Phase.HELD, Phase.SETTLED) and (old.phase, old.verdict) != (seat.phase, seat.verdict)
    is_news = is_news and not state.course.is_rehearsal
    is_news = is_news and not (seat.phase is Phase.HELD and state.goal and state.goal.confirms)
    if is_news and seat.verdict and (old.phase is not Phase.HELD or seat.reason not in PASSING):
        done = len(schedule.settled) + len(schedule.held)
        total = done + len(schedule.queued) + len(schedule.busy)
        out.append(
            actions.Judged(name, seat.verdict, seat.is_canary, seat.is_excused, state.course.is_back, done, total)
        )
    if seat.reason is Reason.NODE_LOST and seat.is_canary and not state.deferred:
        state.deferred = _failure(seat)


def obstacle(state: Rollout) -> Cause | None:
    """What stops the course at once."""
    schedule = state.schedule
    if len(schedule.failed) > state.course.failures_allowed:
        return _failure(schedule.seats[min(schedule.failed)])
    if len(schedule.silent) > _MOST_SILENT_CANARIES and not state.passed and not state.course.is_back:
        return Cause(Reason.KUBELET_SILENT, tuple(sorted(schedule.silent)))
    return None


def admit(state: Rollout, out: list[Action]) -> None:
    has_check = state.terms.policy.check and not state.course.is_back
    if has_check and (state.schedule.busy or state.schedule.held):
        if not (state.schedule.busy or state.checking):
            state.checking, state.check_began = tuple(sorted(state.schedule.held)), state.now
            out.append(actions.Check(state.checking))
        return
    while not is_through(state) and len(state.schedule.busy) < MOST_IN_FLIGHT and (seat := _next(state)):
        probe, kind = state.terms.policy.probe, _kind(seat)
        is_first = not state.is_proven or (kind not in state.probed_kinds and not seat.was_failing)
        is_named = seat.name in state.terms.only and not state.course.is_trial  # by `restart --node`
        is_due = is_first or is_named or _awaits_traffic(state)
        if not state.course.is_back and (probe == "all" or (probe == "canary" and is_due)):
            state.probed_kinds |= {kind}
            state.schedule = state.schedule.put(seat.name, replace(seat, is_probed=True))
        move(state, seat.name, replacement.admitted, out)


def is_through(state: Rollout) -> bool:
    """Whether no further node is to have its turn."""
    stops_early = state.course.ends_with_canary or (state.terms.policy.canary_only and not state.course.is_back)
    return not state.schedule.queued or (stops_early and state.passed > 0)


def impasse(state: Rollout) -> tuple[Cause, float] | None:
    """With no node in flight: why the course has not succeeded, and for how long that may still change."""
    schedule, course = state.schedule, state.course
    if schedule.failed:
        return _failure(schedule.seats[min(schedule.failed)]), 0
    if not (is_through(state) or schedule.out):
        return Cause(Reason.SERVER_DOWN, _unwell_servers(state)), state.terms.policy.node_timeout
    if not is_through(state):
        seat = schedule.seats[min(schedule.out)]
        return replace(_failure(seat), reason=Reason.NODE_LOST), state.terms.policy.node_timeout
    if course.is_back or (course.ends_with_canary and state.passed and not state.terms.policy.canary_only):
        return None
    if schedule.queued or (course.ends_with_canary and state.passed):
        return Cause(Reason.CANARY_ONLY), 0
    if schedule.silent:
        return Cause(Reason.KUBELET_SILENT, tuple(sorted(schedule.silent))), UNTIL_NOT_READY
    return None if state.is_proven else (Cause(Reason.NO_NODE_READY), 0)


def may_delete(state: Rollout) -> bool:
    if state.goal is None or state.unsighted:
        return False
    is_left_to_us = state.terms.may_supply and any(each.reason is Reason.CONTROLLER_SILENT for each in state.causes)
    return state.observed >= state.goal.generation or is_left_to_us


def _next(state: Rollout) -> Seat | None:
    if state.is_proven and state.schedule.free:
        state.schedule, seat = state.schedule.next(is_free=True)
        if seat and _suits_the_servers(state, seat):
            return seat
    if len(state.schedule.out) >= limit(state):
        return None
    # The canary's trial ends before any other node is touched, so that its deadline can never cost a second node.
    canary = state.trial and state.schedule.seats.get(state.trial.name)
    if canary and canary.phase is Phase.QUEUED and canary.has_trial:
        return canary
    schedule, seat = state.schedule.next(is_free=False)
    if seat and not _suits_the_servers(state, seat):
        return None
    state.schedule = schedule
    return seat


def _goes_last(state: Rollout, seat: Seat) -> bool:
    return seat.name in state.terms.servers and seat.name != state.terms.policy.canary_node


def _suits_the_servers(state: Rollout, seat: Seat) -> bool:
    schedule, servers = state.schedule, state.terms.servers
    if seat.name not in servers:
        return not any(name in schedule.busy for name in servers)
    return not (schedule.busy or schedule.out or _unwell_servers(state))


def _unwell_servers(state: Rollout) -> tuple[str, ...]:
    """One that was found dead at its own turn is excused, and may still look Ready, but it has no vote in etcd."""
    seats = filter(None, map(state.schedule.seats.get, sorted(state.terms.servers)))
    is_forced = state.terms.policy.force
    return tuple(seat.name for seat in seats if not seat.node.ready or (seat.has_failed and not is_forced))


def _view(state: Rollout, name: str) -> View:
    assert state.goal
    terms, out = state.terms, state.schedule.out
    return View(
        state.now, state.course, state.goal, terms.policy, terms.only, terms.min_ready, state.is_proven, terms.is_blind,
        probes_any_canary=terms.policy.probe != "none" and not terms.was_proven,
        awaits_traffic=_awaits_traffic(state),
        may_delete=may_delete(state),
        may_supply=terms.may_supply and state.course.is_back,
        looks_early=_looks_early(state),
        has_room=len(out) - (name in out) < limit(state),
        sighted_since=None if state.unsighted else state.sighted_since,
        last_progress=state.last_progress,
    )  # fmt: skip


def _looks_early(state: Rollout) -> bool:
    """It pays while another node waits for its turn, and costs requests. The canary needs its kubelet's word too, and
    whatever follows the last node, be it a --check or a runbook's next command, must find the pods reported."""
    policy, schedule = state.terms.policy, state.schedule
    is_last = not schedule.queued or policy.check or policy.canary_only
    is_plain = state.is_proven and not (state.goal and state.goal.confirms)
    return is_plain and not is_last and len(schedule.busy) <= _FEW_IN_FLIGHT


def _rank(state: Rollout, seat: Seat, *, keeps_looking: bool) -> tuple[bool, ...]:
    """Who makes the best canary. A node that an unfinished change has already reached is the one to risk again."""
    terms, reason = state.terms, seat.before and seat.before.reason
    # Once enough nodes have been tried, the best of those goes next.
    by_traffic = bool(seat.traffic_before) == keeps_looking, seat.traffic_before is Reason.NOT_PROBED
    if state.is_proven:
        return by_traffic if _awaits_traffic(state) else ()
    is_passed_over = not seat.node.ready, seat.name != terms.policy.canary_node, seat.name not in terms.preferred
    is_doubtful = seat.was_failing or (not seat.is_touched and (reason is Reason.UNREADABLE or seat.has_trial))
    return *is_passed_over, is_doubtful, not seat.is_touched, *by_traffic, reason is not Reason.VERIFIED


def _kind(seat: Seat) -> object:
    return seat.node.kernel, seat.node.os_image, seat.node.architecture


def _failure(seat: Seat) -> Cause:
    assert seat.verdict
    is_unchanged = seat.before is not None and seat.before.reason is seat.verdict.reason is Reason.SYNC_FAILS
    return Cause(seat.verdict.reason, (seat.name,), seat.verdict, seat.is_canary, is_unchanged)
