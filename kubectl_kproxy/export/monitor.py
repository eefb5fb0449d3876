"""What Prometheus needs to scrape kube-proxy. Each form gives the labels job="kube-proxy" and node."""

import re
from collections.abc import Sequence

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Json, dig
from kubectl_kproxy.plan.installation import Installation

JOB = "kube-proxy"
OPERATOR = "monitoring.coreos.com/v1"
_NAME = "[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_POD = "__meta_kubernetes_pod_"


def parse_labels(words: Sequence[str], *, is_for_object: bool) -> dict[str, str]:
    """Parse --labels, as the labels of a Kubernetes object or else of Prometheus' series."""
    labels = {}
    for item in (item.strip() for word in words for item in word.split(",")):
        key, equals, value = item.partition("=")
        if is_for_object:
            is_valid = re.fullmatch(rf"([a-z0-9.-]+/)?{_NAME}", key) and re.fullmatch(f"({_NAME})?", value)
        else:
            is_valid = re.fullmatch("[a-zA-Z_][a-zA-Z0-9_]*", key)
        if not (equals and is_valid):
            system = "Kubernetes" if is_for_object else "Prometheus"
            raise Refused(
                f'"{item}" in --labels is not a {system} label', "write it like --labels team=network,env=prod"
            )
        labels[key] = value
    return labels


def pod_monitor(live: Installation, port: int, labels: Json) -> list[Json]:
    """Return a PodMonitor for the Prometheus operator."""
    rules = [_for_the_operator(rule) for rule in _select_pods(live, port)]
    spec = {"selector": live.workload["spec"]["selector"], "podMetricsEndpoints": [{"relabelings": rules}]}
    return [{"apiVersion": OPERATOR, "kind": "PodMonitor", "metadata": _metadata(live, labels), "spec": spec}]


def service_monitor(live: Installation, port: int, labels: Json) -> list[Json]:
    """Return a headless Service and its ServiceMonitor for the Prometheus operator."""
    metadata = _metadata(live, labels)
    service = {
        "clusterIP": "None",
        "selector": dig(live.workload, "spec", "selector", "matchLabels") or live.template["metadata"]["labels"],
        "ports": [{"name": "metrics", "port": port, "targetPort": port}],
    }
    # The selector may match the pods of another DaemonSet too, such as the one for Windows.
    rules = [_for_the_operator(rule) for rule in (_own_pods(live), *_labels(f"{_POD}node_name"))]
    spec = {"selector": {"matchLabels": metadata["labels"]}, "endpoints": [{"port": "metrics", "relabelings": rules}]}
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        {"apiVersion": OPERATOR, "kind": "ServiceMonitor", "metadata": metadata, "spec": spec},
    ]


def scrape_config(live: Installation | None, port: int, labels: Json) -> Json:
    """Return a plain Prometheus scrape config. Without a DaemonSet, every Linux node is a target."""
    if live:
        discovery: Json = {"role": "pod", "namespaces": {"names": [live.namespace]}}
        rules = _select_pods(live, port)
    else:
        discovery = {"role": "node", "selectors": [{"role": "node", "label": "kubernetes.io/os!=windows"}]}
        rules = [*_address("__meta_kubernetes_node_address_InternalIP", port), *_labels("__meta_kubernetes_node_name")]
    rules += [{"target_label": key, "replacement": value.replace("$", "$$")} for key, value in labels.items()]
    return {"scrape_configs": [{"job_name": JOB, "kubernetes_sd_configs": [discovery], "relabel_configs": rules}]}


def _metadata(live: Installation, labels: Json) -> Json:
    name = f"{live.name}-metrics"
    return {"name": name, "namespace": live.namespace, "labels": {"app.kubernetes.io/name": name} | labels}


def _select_pods(live: Installation, port: int) -> list[Json]:
    """Return the rules that select kube-proxy's pods. They build the address, since the container declares no port."""
    container = {"source_labels": [f"{_POD}container_name"], "regex": live.container["name"], "action": "keep"}
    return [_own_pods(live), container, *_address(f"{_POD}ip", port), *_labels(f"{_POD}node_name")]


def _own_pods(live: Installation) -> Json:
    return {"source_labels": [f"{_POD}controller_name"], "regex": live.name.replace(".", r"\."), "action": "keep"}


def _address(label: str, port: int) -> list[Json]:
    return [
        {"source_labels": [label], "regex": regex, "target_label": "__address__", "replacement": f"{host}:{port}"}
        for regex, host in (("([^:]+)", "$1"), ("(.*:.*)", "[$1]"))
    ]


def _labels(node: str) -> list[Json]:
    return [{"source_labels": [node], "target_label": "node"}, {"target_label": "job", "replacement": JOB}]


def _for_the_operator(rule: Json) -> Json:
    spelled = {"source_labels": "sourceLabels", "target_label": "targetLabel"}
    return {spelled.get(key, key): value for key, value in rule.items()}
