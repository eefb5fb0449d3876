"""For `status`: one node's row, and with --node its full page."""

from dataclasses import replace

from kubectl_kproxy.cluster import events
from kubectl_kproxy.diagnose import health
from kubectl_kproxy.model import Healthz, NoReading, Reading
from kubectl_kproxy.observe.inventory import KubeProxy
from kubectl_kproxy.observe.syncs import lag, last_sync
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options import running, table
from kubectl_kproxy.options.configuration import MODE, Configuration
from kubectl_kproxy.reports.status import Page, StatusRow
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import logs

_MOST_LINES = 5


def row(proxy: KubeProxy, verdict: Verdict) -> StatusRow:
    """Return a node's row in `status`."""
    reading = proxy.reading
    pod = proxy.own_pod
    healthz = proxy.healthz
    found = StatusRow(proxy.node.name, verdict.rule.status, health.describe(verdict), verdict.reason)
    if pod:
        found = replace(
            found, pod=pod.name, image=pod.container.get("image"), restarts=pod.restarts, started=pod.started
        )
    if not isinstance(reading, Reading):
        return found
    return replace(
        found,
        version=reading.version,
        mode=reading.mode,
        started=reading.started,
        synced=last_sync(reading, proxy.node),
        lag=round(lag(reading, healthz, proxy.node)) if isinstance(healthz, Healthz) else None,
        health_port=_health_port(healthz),
    )


def _health_port(healthz: Healthz | NoReading | None) -> str | None:
    if isinstance(healthz, NoReading):
        return healthz.kind
    return "answers" if healthz else None


def page(session: Session, proxy: KubeProxy) -> Page:
    """Read the details of one node: its values, its recent errors and its Events."""
    pod = proxy.own_pod
    values = {}
    if isinstance(proxy.reading, Reading):
        defaults = Configuration(proxy.configuration.version, {MODE.name: [proxy.reading.mode]})
        for option in (each for each in table.OPTIONS if defaults.effective(each) is each and each is not MODE):
            seen = proxy.running_value(option)
            if seen is not running.NOT_SHOWN and not running.matches(option, defaults.value(option), seen):
                values[option.name] = option.text(seen)
    if not pod or not proxy.node.ready:
        return Page(None, values, [], [])
    said = [
        f"{each.get('reason')}: {each.get('message')}" for each in events.warnings(session.api, pod.namespace, pod.uid)
    ]
    errors = logs.errors(session.reader.log(pod))
    return Page(pod.last_fault, values, errors[-_MOST_LINES:], said[-_MOST_LINES:])
