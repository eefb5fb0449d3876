"""A request for what is in place already: it is verified, and nothing is restarted."""

from dataclasses import replace

from kubectl_kproxy.change import summary
from kubectl_kproxy.cluster import objects, trials
from kubectl_kproxy.errors import ApiError, Refused, Unreachable
from kubectl_kproxy.model import Finding, Settings, counted
from kubectl_kproxy.observe.evidence import Evidence
from kubectl_kproxy.observe.expectations import MustRun
from kubectl_kproxy.observe.observer import Inquiry, observe
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.plan import durability, planner, settings, template, wanted
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.base import moment
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.targets.daemonset.instances import NodeWithPod
from kubectl_kproxy.targets.daemonset.intents import Intent
from kubectl_kproxy.targets.daemonset.start import StartingPoint

_OTHER_SETTINGS = (NodeReason.NOT_LOADED, NodeReason.WRONG_VALUE)


def verify(start: StartingPoint, plan: Plan, intent: Intent, permanent: Settings) -> ChangeReport | tuple[str, ...]:
    """Return a report if every pod has loaded the settings. Otherwise return the nodes to restart, or none for all."""
    run = start.run
    only = intent.nodes
    members = [member for member in start.members if not only or member.name in only]
    verdicts = _observe_loaded(start, members, plan, intent.asked)
    behind = [member for member in members if member.name not in verdicts]
    if behind and only:
        hint = (
            "to load it on those nodes permanently: kubectl kproxy restart "
            f"{' '.join(f'--node {name}' for name in only[:5])}"
        )
        raise Refused("these settings are already configured for every node, so no temporary change is needed", hint)
    if behind and all(member.pod and member.pod.trial for member in behind) and not run.policy.no_wait:
        return tuple(member.name for member in behind)
    if behind:
        message = "these settings are already configured, but some pods have not loaded them: replacing those pods"
        run.tell([Finding("note", message, reason=FindingReason.NOT_LOADED_YET)])
        return ()
    run.tell(plan.findings)
    verified = sum(1 for verdict in verdicts.values() if verdict.is_proven)
    share = f"{verified} of {counted(len(verdicts), 'node')}"
    what = summary.run_settings(len(verdicts), run.report.settings)
    report = run.unchanged(f"nothing to do: {share} already {what}", verdicts)
    changes = start.record.changes
    if changes and changes[-1].outcome == "unproven":
        message = f"change {changes[-1].id} was not verified on every node, and traffic was not tested again now"
        run.tell([Finding("warning", message, "to test traffic: kubectl kproxy probe", NodeReason.TRAFFIC_UNTESTED)])
    if not (run.policy.dry_run or only or any(row.state == "failed" for row in report.nodes)):
        _record_as_wanted(start, intent, permanent)
    return report


def find_temporary(start: StartingPoint, plan: Plan, intent: Intent) -> ChangeReport | None:
    """Return a report if a temporary change with the same edits, and as long, runs on all the nodes."""
    run = start.run
    for trial, pods in trials.running(start.pods.items.values()).items():
        change = start.record.find(trial.change)
        if not (change and change.outcome == "trial" and {pod.node for pod in pods} >= set(intent.nodes)):
            continue
        if list(start.revealed(change).edits) != plan.edits or abs(pods[0].lifetime - intent.seconds) > 1:
            continue
        verdicts = _observe_loaded(start, [start.nodes[name] for name in intent.nodes], plan, intent.asked)
        if all(name in verdicts and verdicts[name].works for name in intent.nodes):
            report = run.unchanged(f"nothing to do: {trials.described(trial, pods)}", verdicts)
            report.change = change.id
            report.until = moment(change.until)
            report.hint = "to extend the temporary change, give a different --for"
            return report
    return None


def _observe_loaded(
    start: StartingPoint, members: list[NodeWithPod], plan: Plan, asked: Settings
) -> dict[str, Verdict]:
    """Return the verdict on each of these nodes, except those that have yet to load the settings."""
    after = plan.target
    reader = start.session.reader
    expected = MustRun(after, planner.options_touched(after, asked, ()), planner.places_touched(after, asked))
    files = {place.owner for place in expected.places if place.kind == "field"}
    is_invisible = bool(files)  # /configz does not show the kubeconfig
    if expected.options and after.config_file:
        files.add(after.config_file.configmap)
    written = objects.latest_write(after.configmaps[name] for name in files)
    # A Pod keeps nothing of the other parts of its spec, so only the template that it was made from shows them.
    needs_template = not asked or any(setting.kind in template.KINDS for setting in asked)

    def observe_node(member: NodeWithPod) -> Verdict:
        pod = member.pod
        if not pod:
            return observe(reader, Evidence(member.node, None), Inquiry()).verdict
        has_other_template = needs_template and not ((pod.trial and plan.edits) or after.has_made(pod))
        predates_files = pod.created < written
        known = Evidence(
            member.node,
            pod,
            expected=expected,
            is_port_known=not after.obstacle,
            is_outdated=has_other_template or bool(expected.in_spec(pod)) or (predates_files and is_invisible),
            may_be_outdated=predates_files,
        )
        return observe(reader, known, Inquiry(config=after.on(member.node), recent_errors=True)).verdict

    verdicts = start.session.runtime.each(observe_node, members)
    return {
        member.name: each for member, each in zip(members, verdicts, strict=True) if each.reason not in _OTHER_SETTINGS
    }


def _record_as_wanted(start: StartingPoint, intent: Intent, permanent: Settings) -> None:
    """Record what was in place already as wanted, or `apply` would not bring it back after an upgrade."""
    run = start.run
    record = start.record
    news = wanted.news(start.installation, permanent, record.wanted)
    kept = (setting for setting in record.wanted if setting not in intent.forgets)
    now = settings.merged(kept, durability.without_credentials(news))
    synced = record.synced if intent.synced is None else intent.synced
    if set(now) == set(record.wanted) and set(synced) == set(record.synced):
        return
    try:
        run.store.amend(replace(record, wanted=now, synced=synced))
    except (ApiError, Unreachable) as error:
        message = f"the settings could not be recorded for `apply`: {error.message}"
        run.tell([Finding("warning", message, error.hint, FindingReason.RECORDED)])
    else:
        noted = Finding("note", "the settings are now recorded for `apply`", reason=FindingReason.RECORDED)
        drift = start.session.census.drift(start.installation)
        run.tell([noted, *start.ownership.afterwards(start.installation, news, drift)])
