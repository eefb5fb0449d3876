"""A request for what is in place already: it is verified, and nothing is restarted."""

from collections.abc import Sequence
from dataclasses import replace

from kubectl_kproxy.change import summary
from kubectl_kproxy.change.run import ChangeRun
from kubectl_kproxy.cluster import objects
from kubectl_kproxy.errors import ApiError, Refused, Unreachable
from kubectl_kproxy.model import Finding, Settings, counted
from kubectl_kproxy.nodes import trials
from kubectl_kproxy.nodes.judge import PROVEN, WORKING, Evidence, MustRun, Verdict, judge
from kubectl_kproxy.plan import durability, planner, settings, template, wanted
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.reports.base import moment
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.seat import Seat

_OTHER_SETTINGS = (Reason.WRONG_SPEC, Reason.WRONG_VALUE)


def report(
    run: ChangeRun,
    plan: Plan,
    asked: Settings,
    lasting: Settings,
    forgets: Settings,
    synced: tuple[str, ...] | None,
    only: Sequence[str],
) -> ChangeReport | tuple[str, ...]:
    """If some pod has yet to load the settings: the nodes to restart, or none for all."""
    seats = [seat for seat in run.start.members if not only or seat.name in only]
    verdicts = _standing(run, seats, plan, asked)
    behind = [seat for seat in seats if seat.name not in verdicts]
    if behind and only:
        hint = f"load it there, for good: kubectl kproxy restart {' '.join(f'--node {name}' for name in only[:5])}"
        raise Refused("this is configured already for every node, so there is nothing to try", hint)
    if behind and all(seat.pod and seat.pod.trial for seat in behind) and not run.policy.no_wait:
        return tuple(seat.name for seat in behind)
    if behind:
        message = "this is configured already, but not every pod has loaded it: replacing them"
        run.tell([Finding("note", message, reason=Reason.NOT_LOADED_YET)])
        return ()
    run.tell(plan.findings)
    verified = sum(verdict.reason in PROVEN for verdict in verdicts.values())
    what = summary.what(run.report.settings)
    share = f"{verified} of {counted(len(verdicts), 'node')}"
    result = run.unchanged(f"nothing to do: {share} already {summary.run(len(verdicts))} {what}", verdicts)
    changes = run.start.record.changes
    if changes and changes[-1].outcome == "unproven":
        message = f"change {changes[-1].id} was not verified on every node, and traffic was not tested again now"
        run.tell([Finding("warning", message, "test it: kubectl kproxy probe", Reason.TRAFFIC_UNTESTED)])
    if not (run.policy.dry_run or only or any(row.state == "failed" for row in result.nodes)):
        _remember(run, lasting, forgets, synced)
    return result


def trial_report(
    run: ChangeRun, plan: Plan, asked: Settings, only: Sequence[str], seconds: float
) -> ChangeReport | None:
    """None unless a trial of these same edits, and as long, runs on all these nodes."""
    start = run.start
    for trial, pods in trials.running(start.pods.items.values()).items():
        change = start.record.find(trial.change)
        if not (change and change.outcome == "trial" and {pod.node for pod in pods} >= set(only)):
            continue
        is_same = list(start.revealed(change).edits) == plan.edits and abs(pods[0].lifetime - seconds) <= 1
        verdicts = _standing(run, [start.seats[name] for name in only], plan, asked) if is_same else {}
        if sum(verdict.reason in WORKING for verdict in verdicts.values()) == len(only):
            run.report.change, run.report.until = change.id, moment(change.until)
            result = run.unchanged(f"nothing to do: {trials.described(trial, pods)}", verdicts)
            result.hint = "another --for starts it anew"
            return result
    return None


def _standing(run: ChangeRun, seats: list[Seat], plan: Plan, asked: Settings) -> dict[str, Verdict]:
    """Without the nodes that have yet to load the settings."""
    after, reader = plan.target, run.session.reader
    expected = MustRun(after, planner.options_touched(after, asked, ()), planner.places_touched(after, asked))
    files = {place.owner for place in expected.places if place.kind == "field"}
    is_invisible = bool(files)  # /configz does not show the kubeconfig
    if expected.options and after.config_file:
        files.add(after.config_file.configmap)
    written = objects.latest_write(after.configmaps[name] for name in files)
    # A Pod keeps nothing of the other parts of its spec, so only the template that it was made from shows them.
    needs_template = not asked or any(setting.kind in template.KINDS for setting in asked)

    def standing(seat: Seat) -> Verdict | None:
        node, pod = seat.node, seat.pod
        if not (node.ready and pod):
            return judge(Evidence(node, None), is_fresh=False)
        if needs_template and not ((pod.trial and plan.edits) or after.has_made(pod)):
            return None
        reading = reader.read(pod, after.on(node)) if pod.state == "running" else None
        evidence = reader.dated(Evidence(node, pod, reading, is_port_known=not after.obstacle))
        verdict = judge(evidence, expected, is_fresh=False)
        may_be_behind = pod.created < written and (is_invisible or verdict.reason not in WORKING)
        if verdict.reason in _OTHER_SETTINGS or expected.in_spec(pod) or may_be_behind:
            return None
        return verdict

    found = run.session.runtime.each(standing, seats)
    return {seat.name: verdict for seat, verdict in zip(seats, found, strict=True) if verdict}


def _remember(run: ChangeRun, lasting: Settings, forgets: Settings, synced: tuple[str, ...] | None) -> None:
    """What was in place already is wanted all the same, or `apply` would not bring it back after an upgrade."""
    start, record = run.start, run.start.record
    news = wanted.news(start.installation, lasting, record.wanted)
    now = settings.merged((s for s in record.wanted if s not in forgets), durability.without_credentials(news))
    synced = record.synced if synced is None else synced
    if (set(now), set(synced)) == (set(record.wanted), set(record.synced)):
        return
    try:
        start.store.amend(replace(record, wanted=now, synced=synced))
    except (ApiError, Unreachable) as error:
        run.tell(
            [
                Finding(
                    "warning", f"`apply` may not know that this is wanted: {error.message}", error.hint, Reason.RECORDED
                )
            ]
        )
    else:
        noted = Finding("note", "the record now says that this is wanted", reason=Reason.RECORDED)
        run.tell([noted, *start.ownership.afterwards(start.installation, news)])
