"""`diff`: the recorded settings, or those of a file, against the cluster."""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_kproxy.cluster import discovery, objects, trials
from kubectl_kproxy.diagnose import running_settings
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.inputs import read_settings
from kubectl_kproxy.model import Finding, Settings, listed, shortened
from kubectl_kproxy.observe.inventory import Selection
from kubectl_kproxy.plan import difference, durability, planner, wanted
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.changes import Difference
from kubectl_kproxy.session import Session

# Of the nodes whose pods are older than the settings. `verify -f` reads them all.
_MOST_READ = 100


def run(session: Session, path: str | None, *, prune: bool) -> Difference:
    """Compare the file at `path`, or the record, with the cluster. With `prune`, list other settings too."""
    from_file = None if path is None else read_settings(path)
    live = session.installation()
    asked = session.record().wanted if from_file is None else from_file
    sorted_out = wanted.sort_out(live, asked)
    # No `apply` can bring back a recorded setting that the version has dropped, so it is only named.
    dropped = () if from_file is None else sorted_out.dropped
    missing = (*wanted.missing(live, sorted_out.usable), *sorted_out.withheld, *dropped)
    findings = list(sorted_out.findings)
    surplus = {}
    if prune:
        stock = session.census.drift(live)
        surplus = stock.surplus(sorted_out.usable, asked)
        findings += stock.doubts()
    findings += _not_running(session, live, tuple(s for s in sorted_out.usable if s not in missing))
    for finding in findings:
        session.progress.finding(finding)
    return Difference(
        exit_code=Exit.CHECK_FAILED if missing or surplus else Exit.OK,
        findings=findings,
        settings=_shown(tuple(s for s in asked if s in dropped or s not in sorted_out.dropped)),
        missing=_shown(missing),
        extra=_shown(tuple(surplus)),
        diff=difference.unified(live, planner.plan(live, (*sorted_out.usable, *surplus.values())).target),
    )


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
        where = "no node runs it yet" if len(names) == len(everyone) else f"does not run yet on {listed(names)}"
        yield Finding(
            "warning", f"{shortened(text)} is written, but {where}", "kubectl kproxy restart", FindingReason.NOT_LOADED
        )
