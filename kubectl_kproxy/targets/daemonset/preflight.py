"""What is found out before the first write, so that every refusal comes before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from kubectl_kproxy.checks.update_strategy import ON_DELETE
from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.kube import access
from kubectl_kproxy.model import Json
from kubectl_kproxy.observe.reader import routes
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.probe.prober import Prober
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.targets.daemonset.admission import Admission, dry_run_pod
from kubectl_kproxy.targets.daemonset.examiner import Examiner, is_same_way
from kubectl_kproxy.targets.daemonset.instances import NodeWithPod
from kubectl_kproxy.targets.daemonset.start import StartingPoint
from kubectl_kproxy.targets.daemonset.writer import Writer, watched_configmaps

# The other nodes are read just before their turn.
SAMPLE = 8


@dataclass
class Preflight:
    """The results of the dry runs, and the verdicts on a sample of the nodes."""

    user: str
    nodes: dict[str, NodeWithPod]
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
    """Check permissions and admission, and survey a sample of the nodes, all in parallel."""
    api = start.session.api
    runtime = start.session.runtime
    live = start.installation
    record = start.record
    earlier = edits.backward(live, change.edits)[0] if record.unfinished and not change.nodes else live
    examiner = Examiner(start.session.reader, live, after, earlier)
    prober = Prober(api, earlier, [each.best_guess for each in (earlier, live, after)])
    user = runtime.start(lambda: "" if policy.dry_run else access.username(api))
    sample = 1 if policy.dry_run and not (record.unfinished or record.left_failing) else SAMPLE
    first = (*(change.nodes or [policy.canary_node or ""]), *record.left_failing)
    nodes = runtime.start(partial(_surveyed, start, examiner, first, None if read_all else sample))
    admission = runtime.start(partial(dry_run_pod, start, after, trial_pod, change.nodes))
    unprobed = runtime.start(lambda: "" if policy.probe == "none" or policy.no_wait else prober.obstacle())
    needs = _list_permissions(live, start.run.store.name, watched_configmaps(live, change), waits=not policy.no_wait)
    calls: list[Callable[[], object]] = [partial(access.require, api, needs, "a rollout", "change")]
    calls.append(partial(start.run.store.dry_run, record.with_success(change)))
    if change.writes_objects:
        strategy = change.strategy if policy.no_wait else ON_DELETE
        calls[:0] = Writer(api, live).dry_runs(edits.with_token(after, change.token), strategy)
    try:
        runtime.each(lambda call: call(), calls)
    except ApiError as error:
        raise Refused(f"the API server would reject this change: {error.message}", error.hint) from None
    return Preflight(user(), nodes(), examiner, admission(), prober, _blindness(start, nodes(), after), unprobed())


def _surveyed(
    start: StartingPoint, examiner: Examiner, first: Sequence[str], most: int | None
) -> dict[str, NodeWithPod]:
    def survey(member: NodeWithPod) -> NodeWithPod:
        assert member.pod
        verdict = examiner.survey(member.node, member.pod, is_untouched=not member.is_touched)
        before = member.history.before if member.is_touched and verdict.is_down else verdict
        return member.with_history(before=member.history.before or before, judged=member.process, judged_as=verdict)

    up = [member for member in start.members if member.node.ready and member.pod and member.pod.state == "running"]
    # If an unfinished change has broken a node, that is among the last that it reached.
    up.sort(
        key=lambda member: (
            member.name not in first,
            -member.pod.created if member.pod and member.history.has_responded else 0,
        )
    )
    return start.nodes | {member.name: member for member in start.session.runtime.each(survey, up[:most])}


def _blindness(start: StartingPoint, nodes: dict[str, NodeWithPod], after: Installation) -> str:
    read = [
        (member, member.history.before) for member in nodes.values() if member.history.judged and member.history.before
    ]
    if not read:
        return ""
    member, verdict = read[0]
    if all(verdict.reason is NodeReason.UNREADABLE for _, verdict in read):
        return verdict.facts[0]
    config = after.on(member.node)
    live = start.installation
    if not member.pod or (is_same_way(live.on(member.node), config) and not after.obstacle):
        return ""
    host = config.metrics_endpoint()[0]
    ways = [] if after.obstacle or (host.is_loopback and str(host) != "127.0.0.1") else routes(host)
    may = any(access.may(start.session.api, "get", f"pods/{way}", live.namespace) for way in ways)
    return "" if may or start.session.reader.log(member.pod) else f"neither {host} nor the log can be reached"


def _list_permissions(
    live: Installation, record_name: str, configmaps: Sequence[str], *, waits: bool
) -> list[access.Permission]:
    """Return the permissions that a rollout needs, and that no dry run tests."""
    namespace = live.namespace
    needs: list[access.Permission] = [("patch", "configmaps", namespace, record_name)]
    if waits:
        needs += [
            ("delete", "pods", namespace, None),
            ("watch", "pods", namespace, None),
            ("watch", "nodes", None, None),
        ]
        needs += [("watch", "daemonsets", namespace, live.name)]
        needs += [(verb, "configmaps", namespace, name) for name in configmaps for verb in ("list", "watch")]
    return needs
