"""What is found out before the first write, so that every refusal comes before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kubectl_kproxy.change.admission import Admission, rehearse_pod
from kubectl_kproxy.change.start import StartingPoint
from kubectl_kproxy.cluster import access
from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.model import Json
from kubectl_kproxy.nodes.judge import DOWN
from kubectl_kproxy.nodes.prober import Prober
from kubectl_kproxy.nodes.reader import routes
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.record.store import record_name
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.rollout.seat import Seat
from kubectl_kproxy.targets.examiner import Examiner, is_same_way
from kubectl_kproxy.targets.writer import ON_DELETE, Writer

# The other nodes are read just before their turn.
SAMPLE = 8


@dataclass
class Preflight:
    user: str
    seats: dict[str, Seat]
    examiner: Examiner
    admission: Admission
    prober: Prober
    # Why nodes cannot be read in any way, and why traffic cannot be probed, if that is so.
    unreadable_because: str
    unprobed_because: str


def run(
    start: StartingPoint,
    policy: Policy,
    change: Change,
    after: Installation,
    trial_pod: Callable[[str], Json] | None,
    *,
    read_all: bool,
) -> Preflight:
    """Check rights and admission, and look at the nodes, all at once."""
    api, runtime, live, record = start.session.api, start.session.runtime, start.installation, start.record
    earlier = edits.backward(live, change.edits)[0] if record.unfinished and not change.nodes else live
    examiner = Examiner(start.session.reader, live, [after], earlier)
    prober = Prober(api, earlier, [each.best_guess for each in (earlier, live, after)])
    user = runtime.start(lambda: "" if policy.dry_run else access.username(api))
    most = None if read_all else 1 if policy.dry_run and not (record.unfinished or record.left_failing) else SAMPLE
    first = (*(change.nodes or [policy.canary_node or ""]), *record.left_failing)
    seats = runtime.start(partial(_surveyed, start, examiner, first, most))
    admission = runtime.start(partial(rehearse_pod, start, after, trial_pod, change.nodes))
    unprobed = runtime.start(lambda: "" if policy.probe == "none" or policy.no_wait else prober.obstacle())
    needs = _rights(live, change.files, waits=not policy.no_wait)
    calls: list[Callable[[], object]] = [partial(access.require, api, needs, "a rollout", "docs/rbac.md")]
    calls.append(partial(start.store.rehearse, record.with_success(change)))
    if not change.nodes:
        strategy = change.strategy if policy.no_wait else ON_DELETE
        calls[:0] = Writer(api, live).rehearsals(edits.with_token(after, change.token), strategy)
    try:
        runtime.each(lambda call: call(), calls)
    except ApiError as error:
        raise Refused(f"the API server would refuse this change: {error.message}", error.hint) from None
    return Preflight(user(), seats(), examiner, admission(), prober, _blindness(start, seats(), after), unprobed())


def _surveyed(start: StartingPoint, examiner: Examiner, first: Sequence[str], most: int | None) -> dict[str, Seat]:
    def survey(seat: Seat) -> Seat:
        assert seat.pod
        verdict = examiner.survey(seat.node, seat.pod, is_untouched=not seat.is_touched)
        before = seat.before if seat.is_touched and verdict.reason in DOWN else verdict
        return replace(seat, before=seat.before or before, known=seat.process, known_as=verdict.reason)

    up = [seat for seat in start.members if seat.node.ready and seat.pod and seat.pod.state == "running"]
    # If an unfinished change has broken a node, that is among the last that it reached.
    up.sort(key=lambda seat: (seat.name not in first, -seat.pod.created if seat.pod and seat.has_acted else 0))
    return start.seats | {seat.name: seat for seat in start.session.runtime.each(survey, up[:most])}


def _blindness(start: StartingPoint, seats: dict[str, Seat], after: Installation) -> str:
    read = [(seat, seat.before) for seat in seats.values() if seat.known and seat.before]
    if not read:
        return ""
    seat, verdict = read[0]
    if all(verdict.reason is Reason.UNREADABLE for _, verdict in read):
        return verdict.facts[0]
    config, live = after.on(seat.node), start.installation
    if not seat.pod or (is_same_way(live.on(seat.node), config) and not after.obstacle):
        return ""
    host = config.metrics_endpoint()[0]
    ways = [] if after.obstacle or (host.is_loopback and str(host) != "127.0.0.1") else routes(host)
    may = any(access.may(start.session.api, "get", f"pods/{way}", live.namespace) for way in ways)
    return "" if may or start.session.reader.log(seat.pod) else f"neither {host} nor the log can be reached"


def _rights(live: Installation, configmaps: Sequence[str], *, waits: bool) -> list[access.Right]:
    """Those that no dry run shows."""
    namespace = live.namespace
    needs: list[access.Right] = [("patch", "configmaps", namespace, record_name(live))]
    if waits:
        needs += [
            ("delete", "pods", namespace, None),
            ("watch", "pods", namespace, None),
            ("watch", "nodes", None, None),
        ]
        needs += [("watch", "daemonsets", namespace, live.name)]
        needs += [(verb, "configmaps", namespace, name) for name in configmaps for verb in ("list", "watch")]
    return needs
