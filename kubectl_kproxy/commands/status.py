"""`status`: how kube-proxy is installed, who may overwrite it, and what is wrong on which node."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kubectl_kproxy.commands import diagnosis, node_page, probing
from kubectl_kproxy.commands.health import Assessment
from kubectl_kproxy.commands.observation import Instance, Observation, Selection, observe
from kubectl_kproxy.distributions import table
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding, Reading, counted, listed
from kubectl_kproxy.nodes import trials
from kubectl_kproxy.nodes.judge import PASSING, Verdict, of_traffic
from kubectl_kproxy.nodes.traffic import Traffic
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.reports.status import Status, StatusRow, Workload
from kubectl_kproxy.session import Session

_MOST_PAGES = 10


def run(
    session: Session, selection: Selection, window: float | None, *, with_traffic: bool = False, is_wide: bool = False
) -> Status:
    observation, image = observe(session, selection, wants_pulse=True), selection.probe_image
    signs, connection = observation.signs, session.api.wire
    distribution, authority = table.distribution(signs), table.authority(signs)
    subjects = probing.subjects(observation) if with_traffic else observation.instances
    traffic = probing.dial(session, observation, image) if with_traffic else {}
    hindrances, advisor = diagnosis.hindrances(session, observation)
    assessment = Assessment(session, observation, subjects, advisor, image).make(window)
    workloads = _workloads(observation)
    findings = [*hindrances, *assessment.findings(traffic), *diagnosis.of_settings(session, observation, advisor)]
    findings += () if advisor.changing else trials.notes(observation.pods)
    for each in observation.instances:
        if each.pod and each.pod.trial and each.installation:
            findings += trials.stranded([each.pod], [each.node], each.installation)
    findings += [*_absent(session, observation, workloads), *probing.gaps(traffic, image)]
    rows = [_row(each, assessment.verdicts[each.node.name], traffic) for each in observation.instances]
    if selection.nodes and len(rows) <= _MOST_PAGES and not is_wide:
        pages = session.runtime.each(partial(node_page.page, session), observation.instances)
        rows = [replace(row, page=page) for row, page in zip(rows, pages, strict=True)]
    problems = sum(finding.level == "problem" for finding in findings)
    is_unseen = any(row.state in ("unread", "starting") for row in rows) or (rows and not observation.ready)
    is_changing = any(finding.reason is Reason.LOCK_HELD for finding in findings)
    is_unproven = is_unseen or is_changing or (with_traffic and probing.is_partial(traffic))
    return Status(
        exit_code=Exit.CHECK_FAILED if problems else Exit.UNPROVEN if is_unproven else Exit.OK,
        findings=sorted(findings, key=lambda finding: ("problem", "warning", "note").index(finding.level)),
        summary="; ".join([_summary(rows, problems), *[probing.summary(traffic)] * with_traffic]),
        context=connection.context,
        server=connection.server,
        distribution=distribution.name,
        owner=None if authority is distribution else authority.name,
        overwrites=authority.overwrites or None,
        workloads=workloads,
        nodes=rows,
        traffic=[probing.row(each, traffic[each.node.name]) for each in subjects] if with_traffic else None,
        now=session.api.server_time,
        is_wide=is_wide,
    )


def _row(instance: Instance, verdict: Verdict, traffic: dict[str, Traffic]) -> StatusRow:
    if verdict.reason in PASSING and instance.node.name in traffic:
        verdict = of_traffic(traffic[instance.node.name], instance.configuration) or verdict
    return node_page.row(instance, verdict)


def _summary(rows: list[StatusRow], problems: int) -> str:
    states = Counter(row.state for row in rows)
    others = "".join(f", {count} {state}" for state, count in states.most_common() if state != "ok")
    nodes = f"{states['ok']} of {counted(len(rows), 'node')} ok{others}" if rows else "no kube-proxy runs"
    return f"{counted(problems, 'problem')}; {nodes}" if problems else f"no problem found: {nodes}"


def _absent(session: Session, observation: Observation, workloads: list[Workload]) -> Iterator[Finding]:
    if not observation.instances:
        why, is_replaced = session.runs_otherwise(()), table.first(table.REPLACEMENTS, observation.signs)
        yield Finding("note" if is_replaced else "problem", why.message, why.hint, Reason.NO_DAEMONSET)
    elif not workloads and not observation.census.active:
        why = session.runs_otherwise(())
        yield Finding("warning", f"{why.message}, and none was seen on any node", why.hint, Reason.NO_DAEMONSET)
    elif observation.uncovered and not session.scope.daemonset:
        message = f"no daemonset puts kube-proxy on {listed(observation.uncovered)}"
        yield Finding("note", message, reason=Reason.NODES_UNCOVERED)


def _workloads(observation: Observation) -> list[Workload]:
    distribution = table.distribution(observation.signs)
    groups: dict[object, list[Instance]] = {}
    for instance in observation.instances:
        groups.setdefault(id(instance.installation) if instance.kind == "daemonset" else instance.kind, []).append(
            instance
        )
    found = []
    for group in groups.values():
        first, installation = group[0], group[0].installation
        modes = Counter(each.reading.mode for each in group if isinstance(each.reading, Reading))
        mode = ", ".join(mode for mode, _ in modes.most_common()) or None
        if installation and first.kind == "daemonset":
            name, runs_as = f"{installation.namespace}/{installation.name}", "daemonset"
            home = "unknown" if installation.obstacle else str(installation.config_file or "the DaemonSet's flags")
        elif installation:
            name, runs_as, home = None, "static pod", distribution.home or "the static pod's manifest on each node"
        elif observation.census.active or not (mode or distribution.embedded):
            continue
        else:
            name, runs_as, home = None, f"process {distribution.embedded}".strip(), distribution.home or "unknown"
        found.append(Workload(runs_as, name, str(first.configuration.version), mode, home, len(group)))
    return found
