"""`verify`: whether every Ready node is seen running these values."""

from dataclasses import replace
from typing import cast

from kubectl_kproxy.change import summary
from kubectl_kproxy.cluster import trials
from kubectl_kproxy.diagnose import running_settings
from kubectl_kproxy.errors import ApiError, Exit, Unreachable
from kubectl_kproxy.model import Reading, Settings, counted
from kubectl_kproxy.observe.evidence import Evidence
from kubectl_kproxy.observe.inventory import Inventory, Selection
from kubectl_kproxy.observe.observer import Inquiry, observe
from kubectl_kproxy.observe.verdict_rule import Trait
from kubectl_kproxy.observe.verdicts import Verdict, as_rows, describe_shortfalls
from kubectl_kproxy.options import names
from kubectl_kproxy.options.configuration import HEALTHZ, METRICS
from kubectl_kproxy.plan import durability, settings
from kubectl_kproxy.reports.options import Verification
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.manifests import comparison, source
from kubectl_kproxy.targets.manifests.documents import Documents

_TOO_MANY_REQUESTS = 429


def run(
    session: Session, selection: Selection, asked: Settings | Documents, timeout: float, *, is_file: bool = False
) -> Verification:
    """Verify the settings, again and again until they hold or the timeout is reached."""
    for setting in () if isinstance(asked, Documents) else asked:
        if setting.kind == "stray":
            names.resolve(setting.name)  # a stray name can be unset, but has no value to look for
    starts: list[float] = []
    said = ""
    # On a large cluster, the pause is as long as the try before it took.
    for began in session.runtime.poll(timeout, lambda elapsed: max(1, elapsed - starts[-1])):
        starts.append(began)
        try:
            report = _verify_once(session, selection, asked, is_file=is_file)
        except (ApiError, Unreachable) as error:
            # On k3s, the restart that is being waited for is the API server's too.
            if began >= timeout or (isinstance(error, ApiError) and error.status < _TOO_MANY_REQUESTS):
                raise
            waiting = error.message
        else:
            if report.exit_code is Exit.OK or began >= timeout:
                break
            waiting = report.summary.partition("\n")[0]
        if waiting != said:
            session.progress.say(f"waiting: {waiting}")
            said = waiting
    for finding in report.findings:
        session.progress.finding(finding)
    return report


def _verify_once(session: Session, selection: Selection, given: Settings | Documents, *, is_file: bool) -> Verification:
    manifests = source.assemble(given, session.installation()) if isinstance(given, Documents) else None
    asked = comparison.stated(manifests) if manifests else cast(Settings, given)
    address = next((setting.value for setting in asked if setting.name == METRICS.name), None)
    # kube-proxy runs on, and reports the address, when it cannot bind its health port.
    health_port = any(setting.name == HEALTHZ.name for setting in asked)
    inventory = session.inspector.inspect(selection, address, health_port=health_port)
    if not (inventory.proxies or (inventory.census.active and inventory.uncovered)):
        raise session.runs_otherwise(())
    if manifests:
        readings = (each.reading for each in inventory.proxies if isinstance(each.reading, Reading))
        asked = settings.merged(asked, comparison.defaults_not_running(manifests, readings))
    verdicts = _observe_nodes(session, selection, inventory, asked, is_file=is_file)
    rows = [
        replace(row, state="unproven") if row.state == "failed" and not verdicts[row.name].has(Trait.DISPROVES) else row
        for row in as_rows(verdicts)
    ]
    states = [row.state for row in rows]
    words = [str(setting) for setting in durability.without_credentials(asked)]
    ready = len(states) - states.count("skipped")
    what = summary.run_settings(ready, [f"the settings of {manifests.documents.names}"] if manifests else words)
    head = f"{states.count('verified')} of {counted(ready, 'Ready node')} {what}"
    return Verification(
        exit_code=Exit.for_check(
            has_failed="failed" in states, is_unknown="unproven" in states or "verified" not in states
        ),
        findings=[*trials.notes(inventory.pods), *inventory.note_left_out()],
        settings=words,
        summary="\n".join([head, *describe_shortfalls(rows)]),
        nodes=rows,
    )


def _observe_nodes(
    session: Session, selection: Selection, inventory: Inventory, asked: Settings, *, is_file: bool
) -> dict[str, Verdict]:
    expected = running_settings.expectations(session, inventory, asked, is_file=is_file)
    known = [
        replace(each.evidence, expected=expected[each.node.name], owners=inventory.doubled.get(each.node.name, ()))
        for each in inventory.proxies
    ]
    nodes = {node.name: node for node in inventory.census.nodes.items.values()}
    for name in inventory.uncovered:
        if name in (selection.nodes or ()) or not session.scope.daemonset:
            known.append(Evidence(nodes[name], None, is_wanted=False))
    observations = session.runtime.each(lambda each: observe(session.reader, each, Inquiry(recent_errors=True)), known)
    return {each.evidence.node.name: each.verdict for each in observations}
