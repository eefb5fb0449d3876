"""`status`: how kube-proxy is installed, who may overwrite it, and what is wrong on which node."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from kubectl_kproxy.cluster import trials
from kubectl_kproxy.diagnose import diagnosis, health, load, node_page, preview, probe_review
from kubectl_kproxy.diagnose.assessment import Assessment
from kubectl_kproxy.distributions import table
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding, Reading, by_gravity, counted, in_words, listed
from kubectl_kproxy.observe.inspector import ReadOptions
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy, Selection
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.probe import probing, reporting
from kubectl_kproxy.probe.traffic import Traffic
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.status import Status, StatusRow, Workload
from kubectl_kproxy.session import Session

_MOST_PAGES = 10
# Reading this many takes about a second.
_MANY_NODES = 200


def run(
    session: Session, selection: Selection, window: float | None, *, with_traffic: bool = False, is_wide: bool = False
) -> Status:
    """Inspect the selected nodes and the settings. `window` is how long nodes that have counted errors are watched."""
    inventory = session.inspector.locate(selection)
    if len(inventory.proxies) >= _MANY_NODES:
        _show_preview(session, inventory)
    session.inspector.read_all(inventory, ReadOptions(image=selection.probe_image, health_port=True))
    image = selection.probe_image
    signs = inventory.signs
    connection = session.api.wire
    distribution = table.distribution(signs)
    authority = table.authority(signs)
    subjects = probing.subjects(inventory) if with_traffic else inventory.proxies
    probed = probing.probe_nodes(session, inventory, probing.ProbeOptions(image=image)) if with_traffic else None
    traffic = probed.traffic if probed else {}
    load_findings = session.runtime.start(lambda: [] if probed else list(load.review_for_status(session.api, subjects)))
    blockers, advisor = diagnosis.find_blockers(session, inventory)
    assessment = Assessment(session, inventory, subjects, image, is_in_rollout=bool(advisor.changing))
    assessment.make(window)
    workloads = _workloads(inventory)
    findings = [*blockers, *health.find_problems(assessment, advisor)]
    if probed:
        findings += probe_review.review_traffic(inventory, probed, health.advice_on_traffic(assessment, advisor))
    findings += diagnosis.review_settings(session, inventory, advisor)
    findings += () if advisor.changing else trials.notes(inventory.pods)
    for each in inventory.proxies:
        if each.pod and each.pod.trial and each.installation:
            findings += trials.stranded([each.pod], [each.node], each.installation)
    findings += [*_absent(session, inventory, workloads), *load_findings()]
    rows = [_row(each, assessment.verdict(each), traffic) for each in inventory.proxies]
    if selection.nodes and len(rows) <= _MOST_PAGES and not is_wide:
        pages = session.runtime.each(partial(node_page.page, session), inventory.proxies)
        rows = [replace(row, page=page) for row, page in zip(rows, pages, strict=True)]
    problems = sum(1 for finding in findings if finding.level == "problem")
    summary = _summary(rows, problems)
    is_unseen = any(row.state in ("unread", "starting") for row in rows) or (rows and not inventory.ready)
    is_changing = any(finding.reason is FindingReason.LOCK_HELD for finding in findings)
    is_unknown = is_unseen or is_changing or (probed and probed.is_partial)
    return Status(
        exit_code=Exit.for_check(has_failed=bool(problems), is_unknown=bool(is_unknown)),
        findings=by_gravity(findings),
        summary=f"{summary}; {reporting.summary(probed)}" if probed else summary,
        context=connection.context,
        server=connection.server,
        distribution=distribution.name,
        owner=None if authority is distribution else authority.name,
        owner_evidence=None if authority is distribution else table.evidence(authority, signs),
        overwrites=authority.overwrites or None,
        workloads=workloads,
        nodes=rows,
        traffic=[reporting.row(each, traffic[each.node.name]) for each in subjects] if with_traffic else None,
        now=session.api.server_time,
        is_selection=bool(selection.nodes or selection.selector),
        is_wide=is_wide,
    )


def _show_preview(session: Session, inventory: Inventory) -> None:
    """Show what the API objects alone reveal, so that the operator does not wait for it."""
    blockers, _ = diagnosis.find_blockers(session, inventory)
    found = [*blockers, *preview.review_objects(inventory)]
    for finding in found:
        session.progress.finding(finding)
    so_far = "" if found else "the API objects show no problem; "
    session.progress.say(f"{so_far}reading kube-proxy on {counted(len(inventory.ready), 'node')}")


def _row(proxy: KubeProxy, verdict: Verdict, traffic: Mapping[str, Traffic]) -> StatusRow:
    if verdict.passes and proxy.node.name in traffic:
        verdict = traffic[proxy.node.name].verdict(proxy.configuration) or verdict
    return node_page.row(proxy, verdict)


def _summary(rows: list[StatusRow], problems: int) -> str:
    states = Counter(row.state for row in rows)
    others = "".join(f", {count} {in_words(state)}" for state, count in states.most_common() if state != "ok")
    nodes = f"{states['ok']} of {counted(len(rows), 'node')} ok{others}" if rows else "no kube-proxy runs"
    return f"{counted(problems, 'problem')}; {nodes}" if problems else f"no problem found: {nodes}"


def _absent(session: Session, inventory: Inventory, workloads: list[Workload]) -> Iterator[Finding]:
    if not inventory.proxies:
        why = session.runs_otherwise(())
        is_replaced = table.first(table.REPLACEMENTS, inventory.signs)
        yield Finding("note" if is_replaced else "problem", why.message, why.hint, FindingReason.NO_DAEMONSET)
    elif not workloads and not inventory.census.active:
        why = session.runs_otherwise(())
        yield Finding(
            "warning", f"{why.message}, and no kube-proxy was found on any node", why.hint, FindingReason.NO_DAEMONSET
        )
    elif not session.scope.daemonset:
        yield from inventory.note_left_out()
        if inventory.uncovered:
            message = f"no daemonset schedules kube-proxy on {listed(inventory.uncovered)}"
            yield Finding("note", message, reason=FindingReason.NODES_UNCOVERED)


def _workloads(inventory: Inventory) -> list[Workload]:
    distribution = table.distribution(inventory.signs)
    groups: dict[object, list[KubeProxy]] = {}
    for proxy in inventory.proxies:
        groups.setdefault(id(proxy.installation) if proxy.kind == "daemonset" else proxy.kind, []).append(proxy)
    manifest = "the static pod's manifest"
    found = []
    for group in groups.values():
        first = group[0]
        installation = group[0].installation
        modes = Counter(each.reading.mode for each in group if isinstance(each.reading, Reading))
        mode = ", ".join(mode for mode, _ in modes.most_common()) or None
        if installation and first.kind == "daemonset":
            name = f"{installation.namespace}/{installation.name}"
            runs_as = "daemonset"
            home = "unknown" if installation.obstacle else str(installation.config_file or "the DaemonSet's flags")
        elif installation:
            name = None
            runs_as = "static pod"
            home = distribution.home or f"{installation.config_on_node or manifest} on each node"
        elif inventory.census.active or not (mode or distribution.embedded):
            continue
        else:
            name = None
            runs_as = f"process {distribution.embedded}".strip()
            home = distribution.home or "unknown"
        found.append(Workload(runs_as, name, str(first.configuration.version), mode, home, len(group)))
    return found
