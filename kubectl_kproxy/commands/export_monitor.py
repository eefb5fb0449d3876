"""`export monitor`: what makes Prometheus scrape the address that kube-proxy really uses."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.export import alerts, monitor
from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.observe.inventory import KubeProxy, Selection
from kubectl_kproxy.options import addresses, running, table
from kubectl_kproxy.options.configuration import METRICS
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.base import Document
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import go_yaml
from kubectl_kproxy.syntax.no_proxy import Address

_SELECTED = Finding(
    "note",
    "Prometheus uses only the monitors that its selector matches",
    "with kube-prometheus-stack, add `--labels release=ITS_RELEASE`, and turn off the chart's own kubeProxy monitor",
    FindingReason.MONITOR_SELECTOR,
)


def run(session: Session, kind: str, label_words: Sequence[str]) -> Document:
    """Return a monitor or alerts of this kind, with these labels."""
    is_for_operator = kind not in ("scrape", "alerts")
    labels = monitor.parse_labels(label_words, is_for_object=is_for_operator)
    if kind == "alerts":
        rules = alerts.rule_file(labels)
        return Document(text=go_yaml.dump(rules), content=rules)
    if kind == "prometheusrule":
        rules = alerts.prometheus_rule(session.scope.namespace or discovery.SYSTEM, labels)
        return Document(text=go_yaml.dump(rules), content=rules)
    return _export_monitor(session, kind, labels)


def _export_monitor(session: Session, kind: str, labels: dict[str, str]) -> Document:
    """Return a monitor, or refuse if Prometheus could not reach the metrics."""
    live = session.installation() if session.census.active else None
    inventory = session.inspector.inspect(Selection())
    if not inventory.proxies:
        raise session.runs_otherwise(())
    if live is None and kind != "scrape":
        raise Refused("no daemonset runs kube-proxy, so a monitor has no pods to select", "use --kind scrape")
    port = _port(live, [each for each in inventory.ready if live is None or each.kind == "daemonset"])
    for finding in inventory.warn_of_unreadable():
        session.progress.finding(finding)
    if live is None or kind == "scrape":
        job = monitor.scrape_config(live, port, labels)
        return Document(text=go_yaml.dump(job), content=job)
    if not labels:
        session.progress.finding(_SELECTED)
    items = (monitor.service_monitor if kind == "service" else monitor.pod_monitor)(live, port, labels)
    return Document(text=go_yaml.dump(*items), content={"apiVersion": "v1", "kind": "List", "items": items})


def _port(live: Installation | None, proxies: list[KubeProxy]) -> int:
    ports: dict[int, list[str]] = defaultdict(list)
    hidden = []
    for proxy in proxies:
        host, port = _endpoint(proxy)
        ports[port].append(proxy.node.name)
        if not host.is_unspecified and str(host) not in proxy.node.addresses:
            hidden.append(proxy)
    if not ports:
        raise Refused("no Ready node runs kube-proxy", "see: kubectl kproxy status")
    if hidden:
        host, port = _endpoint(hidden[0])
        fix = f"kubectl kproxy set-arg {METRICS.name}=0.0.0.0:{port}"
        if live and not live.obstacle and live.on(hidden[0].node).metrics_endpoint()[0].is_unspecified:
            fix = "kubectl kproxy restart"
        nodes = listed([each.node.name for each in hidden])
        message = f"kube-proxy serves its metrics only on {host} on {nodes}, where Prometheus cannot reach them"
        raise Refused(message, f"the port has no authentication, so restrict it with a firewall. Then run: {fix}")
    if len(ports) > 1:
        spread = "; ".join(f"{port} on {listed(names)}" for port, names in ports.items())
        raise Refused(f"the nodes use different metrics ports: {spread}", "see: kubectl kproxy status")
    return next(iter(ports))


def _endpoint(proxy: KubeProxy) -> tuple[Address, int]:
    """Return the metrics address as it runs, or as it is configured if the node cannot be read."""
    if (seen := proxy.running_value(METRICS)) is not running.NOT_SHOWN:
        with suppress(ValueError):
            return addresses.endpoint(str(seen), table.METRICS_PORT)
    return proxy.configuration.metrics_endpoint()
