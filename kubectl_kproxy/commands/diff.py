"""`diff`: the recorded settings, or those of a file, against the cluster."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubectl_kproxy.cluster import discovery, objects, trials
from kubectl_kproxy.diagnose import running_settings
from kubectl_kproxy.errors import Exit, Refused
from kubectl_kproxy.inputs import name_of
from kubectl_kproxy.model import Finding, Setting, Settings, listed, shortened
from kubectl_kproxy.observe.inventory import Selection
from kubectl_kproxy.plan import difference, durability, planner, wanted
from kubectl_kproxy.plan.drift import Drift
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.changes import Difference
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import is_redacted
from kubectl_kproxy.targets.manifests import comparison, reading, source
from kubectl_kproxy.targets.manifests.documents import Documents

# Of the nodes whose pods are older than the settings. `verify -f` reads them all.
_MOST_READ = 100


@dataclass(frozen=True, kw_only=True)
class _Compared:
    """Settings, sorted by how they stand in the cluster."""

    source: str
    asked: Settings
    # Those that can be written, and those of all that the cluster lacks.
    usable: Settings
    missing: Settings
    # What only the cluster has, each with the setting that resets it.
    surplus: dict[Setting, Setting]
    findings: Sequence[Finding] = ()


def run(session: Session, paths: Sequence[str], *, prune: bool) -> Difference:
    """Compare these files, or the record, with the cluster. With `prune`, other settings are differences too."""
    given = reading.read(paths, session.scope.daemonset) if paths else None
    live = session.installation()
    if isinstance(given, Documents):
        found = _compare_manifests(given, live)
    else:
        found = _compare_settings(session, live, given, name_of(paths[0]) if paths else "the record", prune=prune)
    findings = list(found.findings)
    surplus = found.surplus if prune else {}
    if found.surplus and not prune:
        others = listed([each.name or each.kind for each in found.surplus], 10)
        message = f"set in the cluster, but not in {found.source}: {others}"
        findings.append(Finding("note", message, "to compare these too, add --prune", FindingReason.NOT_COMPARED))
    findings += _not_running(
        session, live, tuple(s for s in found.asked if s not in found.missing and not is_redacted(s.value))
    )
    for finding in findings:
        session.progress.finding(finding)
    return Difference(
        exit_code=Exit.CHECK_FAILED if found.missing or surplus else Exit.OK,
        findings=findings,
        source=found.source,
        settings=_shown(found.asked),
        missing=_shown(found.missing),
        extra=_shown(tuple(surplus)),
        diff=difference.unified(live, planner.plan(live, (*found.usable, *surplus.values())).target),
    )


def _compare_manifests(documents: Documents, live: Installation) -> _Compared:
    found = comparison.compare(source.assemble(documents, live), live)
    return _Compared(
        source=documents.names, asked=found.stated, usable=found.missing, missing=found.missing, surplus=found.surplus
    )


def _compare_settings(
    session: Session, live: Installation, from_file: Settings | None, name: str, *, prune: bool
) -> _Compared:
    asked = session.record().wanted if from_file is None else from_file
    sorted_out = wanted.sort_out(live, asked)
    # No `apply` can bring back a recorded setting that the version has dropped, so it is only named.
    dropped = () if from_file is None else sorted_out.dropped
    stock = session.census.drift(live)
    return _Compared(
        source=name,
        asked=tuple(s for s in asked if s in dropped or s not in sorted_out.dropped),
        usable=sorted_out.usable,
        missing=(*wanted.missing(live, sorted_out.usable), *sorted_out.withheld, *dropped),
        surplus=stock.surplus(sorted_out.usable, asked) if prune else _try_surplus(stock, sorted_out.usable, asked),
        findings=[*sorted_out.findings, *(stock.doubts() if prune else ())],
    )


def _try_surplus(stock: Drift, usable: Settings, asked: Settings) -> dict[Setting, Setting]:
    """Return what --prune would show, or nothing where it would be refused."""
    try:
        return stock.surplus(usable, asked)
    except Refused:
        return {}


def _shown(settings: Settings) -> list[str]:
    return [
        setting.name if setting.kind == "stray" else str(setting)
        for setting in durability.without_credentials(settings)
    ]


def _not_running(session: Session, live: Installation, written: Settings) -> Iterator[Finding]:
    """Yield a warning for each setting that is written and not loaded. Only pods older than the objects are read."""
    pods = discovery.if_allowed(lambda: discovery.pods(session.api, live)) if written else None
    edited = objects.latest_write(live.configmaps.values())
    nodes = {node.name for node in session.census.nodes.items.values() if node.ready}
    everyone = {
        name: pod for name, pod in discovery.by_node(pods.items.values() if pods else ()).items() if name in nodes
    }
    yield from trials.notes(everyone.values())
    older = sorted(
        n for n, pod in everyone.items() if not pod.trial and (pod.created <= edited or not live.has_made(pod))
    )
    if not older:
        return
    inventory = session.inspector.inspect(Selection(older[:_MOST_READ]))
    lacking: dict[str, list[str]] = defaultdict(list)
    for node, expected in running_settings.expectations(session, inventory, written, is_file=True).items():
        for setting in expected.lacking():
            lacking[_shown((setting,))[0]].append(node)
    for text, names in lacking.items():
        where = (
            "no node runs that setting yet" if len(names) == len(everyone) else f"does not run yet on {listed(names)}"
        )
        yield Finding(
            "warning",
            f"{shortened(text)} is configured, but {where}",
            "kubectl kproxy restart",
            FindingReason.NOT_LOADED,
        )
