"""Prometheus alerts for kube-proxy, on the labels that each form of `monitor` gives."""

from typing import NamedTuple

from kubectl_kproxy.export.monitor import JOB, OPERATOR
from kubectl_kproxy.model import Json


class Alert(NamedTuple):
    """One alerting rule."""

    name: str
    expression: str
    duration: str
    severity: str
    summary: str
    command: str


def _failing(metric: str) -> str:
    return f'sum by (node) (increase(kubeproxy_sync_proxy_rules_{metric}_failures_total{{job="{JOB}"}}[5m])) > 0'


def _sync_rate(part: str) -> str:
    return f'sum by (node) (rate(kubeproxy_sync_proxy_rules_duration_seconds_{part}{{job="{JOB}"}}[10m]))'


_NODE = "{{ $labels.node }}"
_ALERTS = (
    Alert(
        "KubeProxyDown",
        f'up{{job="{JOB}"}} == 0',
        "5m",
        "critical",
        f"kube-proxy on {_NODE} does not answer Prometheus",
        f"status --node {_NODE}",
    ),
    Alert("KubeProxyAbsent", f'absent(up{{job="{JOB}"}})', "10m", "critical", "No kube-proxy is scraped", "status"),
    Alert(
        "KubeProxySyncsFailing",
        f"{_failing('iptables_restore')} or {_failing('nftables_sync')}",
        "10m",
        "critical",
        f"kube-proxy on {_NODE} cannot apply its rules",
        f"status --node {_NODE}",
    ),
    Alert(
        "KubeProxySyncsSlow",
        f"{_sync_rate('sum')} / {_sync_rate('count')} > 10",
        "15m",
        "warning",
        f"kube-proxy on {_NODE} takes over 10s for a sync",
        f"top --node {_NODE}",
    ),
)


def rule_file(labels: Json) -> Json:
    """Return a rule file for Prometheus. Each alert gets these labels."""
    # Prometheus expands a label's value as a template.
    literal = {key: value.replace("{{", '{{ "{{" }}') for key, value in labels.items()}
    rules = [
        {
            "alert": each.name,
            "expr": each.expression,
            "for": each.duration,
            "labels": {"severity": each.severity} | literal,
            "annotations": {"summary": each.summary, "description": f"Run: kubectl kproxy {each.command}"},
        }
        for each in _ALERTS
    ]
    return {"groups": [{"name": JOB, "rules": rules}]}


def prometheus_rule(namespace: str, labels: Json) -> Json:
    """Return the same alerts as an object of the Prometheus operator, with these labels on the object."""
    name = f"{JOB}-alerts"
    metadata = {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/name": name} | labels}
    return {"apiVersion": OPERATOR, "kind": "PrometheusRule", "metadata": metadata, "spec": rule_file({})}
