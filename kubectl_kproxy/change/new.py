"""From what the operator asks for to a verified change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from kubectl_kproxy.change import in_place, unfinished
from kubectl_kproxy.change.run import ChangeRun, Checked, Job
from kubectl_kproxy.cluster import discovery, networks, patching, rights_of_proxy
from kubectl_kproxy.errors import Exit, Overridden, Refused
from kubectl_kproxy.model import Finding, Setting, Settings
from kubectl_kproxy.options.configuration import HEALTHZ
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.plan import check_traffic, checks, durability, edits, leftovers, settings, wanted
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record import revisions
from kubectl_kproxy.record.history import IN_EFFECT, Change, Record, as_recorded
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.syntax.image import Image


@dataclass(frozen=True)
class Intent:
    command: str
    plan: Callable[[Installation], Plan]
    asked: Settings = ()
    # Roll the pods even if there is nothing to edit.
    restarts: bool = False
    # Only these nodes: restarted, or with `seconds` running the change for that long.
    nodes: tuple[str, ...] = ()
    seconds: float = 0
    # The NO_PROXY entries that a sync may remove afterwards, if that changes.
    synced: tuple[str, ...] | None = None
    # Those of `asked` that only take something back, and so do not stay wanted; and what the record is to forget.
    resets: Settings = ()
    forgets: Settings = ()
    # What else the record should say, such as the change that this one undoes.
    amend: Callable[[Change], Change] = lambda change: change


def intent(command: str, asked: Settings, record: Record) -> Intent:
    # A name that is neither an option nor in the objects is a typo, unless an earlier run has removed it.
    removed = {word for change in record.changes if change.outcome in IN_EFFECT for word in change.command.split()}

    def plan(live: Installation) -> Plan:
        left = tuple(s for s in asked if not (s.kind == "stray" and str(s) in removed and wanted.refusal(live, s)))
        return wanted.plan(live, left, record.wanted)

    return Intent(command, plan, asked)


def make(run: ChangeRun, meant: Intent) -> ChangeReport:
    start, live, asked = run.start, run.start.installation, meant.asked
    run.report.settings = [str(setting) for setting in durability.without_credentials(asked)]
    old = start.record.unfinished
    if old and meant.nodes and not (old.nodes and set(old.nodes) <= set(meant.nodes)):
        why = ", and a new pod would get it" * start.is_written(old)
        raise Refused(f"change {old.id} ({old.command}) is unfinished{why}", f"first {old.ways_out}")
    base = unfinished.held_in_trial(start)
    plan = meant.plan(base.target if base else live)
    if not plan.edits and not meant.restarts:
        if old and _repeats(old, meant):
            return unfinished.carry_on(run, old)
        if old:
            raise Refused(f"there is nothing to edit, and change {old.id} ({old.command}) is unfinished", old.ways_out)
        found = in_place.report(run, plan, asked, _permanent(meant), meant.forgets, meant.synced, meant.nodes)
        if isinstance(found, ChangeReport):
            return found
        meant = replace(meant, nodes=found)
    elif meant.seconds and (report := in_place.trial_report(run, plan, asked, meant.nodes, meant.seconds)):
        return report
    if not meant.seconds:
        start.ownership.require_mutable(live, plan.edits, asked)
    run.show(plan.target)
    record, change = _opened(run, meant, plan)
    if old:
        record, change = unfinished.taken_over(run, record, old, change, is_in_trial=base is not None)

    def rewrite(now: Installation) -> Installation:
        """After a conflict the objects differ from those that were planned on."""
        if (now.template, now.configmaps) == (live.template, live.configmaps):
            return plan.target
        again, printed = meant.plan(edits.forward(now, base.edits)[0] if base else now), edits.net(plan.edits)
        if any(edit not in printed for edit in edits.net(again.edits)):
            raise Overridden(
                "someone else changed kube-proxy meanwhile, so this is no longer the change that was shown"
            )
        return again.target

    leaves_iptables = live.best_guess.mode == "iptables" != plan.target.best_guess.mode
    # Whether localhost NodePorts are in use, and how much memory is, differs from node to node.
    limits = any(edit.place.path[:2] == ("resources", "limits") and edit.after for edit in plan.edits)
    read_all = limits or (leaves_iptables and live.version.minor >= 31)
    checked = run.check(Job(record, change, plan.target, rewrite), read_all=read_all)
    run.tell([*_review(run, meant, plan, checked), *checked.findings])
    report = run.carry_out(checked)
    if plan.edits and not meant.seconds and report.exit_code in (Exit.OK, Exit.UNPROVEN):
        run.tell(start.ownership.afterwards(plan.target, asked))
    return report


def _review(run: ChangeRun, meant: Intent, plan: Plan, checked: Checked) -> Iterator[Finding]:
    start, census, live = run.start, run.session.census, run.start.installation
    before, after = live.best_guess, plan.target.best_guess
    is_switch = before.mode != after.mode
    api = run.session.api
    rights = api.runtime.start(lambda: rights_of_proxy.missing(api, plan.target))
    nodes = [seat.node for seat in start.members if not meant.nodes or seat.name in meant.nodes]
    around = checks.Surroundings(
        nodes=nodes,
        other_daemonsets=[
            each
            for each in census.daemonsets
            if not meant.seconds and each["metadata"]["uid"] != live.workload["metadata"]["uid"]
        ],
        node_port_services=discovery.node_port_services(api) if is_switch else (),
        neighbours=discovery.everywhere(api, census) if is_switch else (),
        readings=checked.found.examiner.readings,
        api_server=census.version,
        now=api.server_time,
        service_ranges=networks.service_ranges(api, census) if after.value(BY_FLAG["cluster-cidr"]) else (),
        local_services=discovery.local_services(api) if check_traffic.newly_covered(before, after, nodes) else (),
        load_balancers=discovery.load_balancers(api) if before.value(HEALTHZ) != after.value(HEALTHZ) else (),
    )
    is_one_node = bool(meant.seconds) and len(meant.nodes) == 1
    found = checks.review(live, plan, meant.asked, around)
    yield from (each for each in found if not (is_one_node and each.reason is Reason.PER_NODE_VALUE))
    yield from (replace(each, level="objection") for each in rights())
    yield from patching.of_secrets(api, live.namespace, plan.edits)
    yield from leftovers.sysctls(before, after, around.nodes)
    may_run_out = checked.course.is_trial and (meant.seconds or run.policy.canary_only)
    if may_run_out and (harm := leftovers.rules(after.mode, before)):
        message = f"when a trial runs out, its {after.mode} rules stay: {harm}"
        yield Finding("warning", message, "remove them then: kubectl kproxy cleanup", Reason.STALE_RULES)
    if meant.seconds:
        for each in leftovers.sysctls(after, before, around.nodes):
            yield replace(each, message=f"when the trial ends, {each.message}")
    elif not meant.nodes:
        yield from start.ownership.review(plan.target, meant.asked)


def _repeats(old: Change, meant: Intent) -> bool:
    permanent = set(durability.without_credentials(_permanent(meant)))
    # Only an image or a stray name is in no setting of the record.
    is_same = (
        permanent <= set(durability.without_credentials(old.settings))
        if permanent
        else as_recorded(meant.command) == old.command
    )
    return old.outcome != "rolling-back" and is_same


def _opened(run: ChangeRun, meant: Intent, plan: Plan) -> tuple[Record, Change]:
    api, live, record = run.session.api, run.start.installation, run.start.record
    is_restart = meant.nodes and not meant.seconds
    change = Change(
        id=record.next_id,
        command=as_recorded(meant.command),
        user="",
        started=api.server_time,
        reason=run.policy.reason,
        edits=revisions.located(api, live, plan.edits),
        token=live.token if is_restart else f"{record.next_id}-{api.runtime.unique()}",
        previous_token=live.token,
        strategy=live.strategy,
        since=api.server_time,
        settings=() if meant.seconds else _permanent(meant, live),
        forgets=meant.forgets,
        synced=meant.synced,
        nodes=meant.nodes,
        until=api.server_time + meant.seconds if meant.seconds else None,
    )
    return record, meant.amend(change)


def _permanent(meant: Intent, live: Installation | None = None) -> Settings:
    """What stays wanted. An image's tag does not, or `apply` would undo the next upgrade."""
    asked = tuple(setting for setting in meant.asked if setting not in meant.resets)
    kept = tuple(setting for setting in asked if setting.kind not in ("stray", "image"))
    for setting in asked:
        repository = Image.parse(str(setting.value)).repository
        if setting.kind == "image" and live and repository not in ("", Image.parse(live.container["image"]).repository):
            kept = settings.merged([Setting("repository", "", repository)], kept)
    return kept
