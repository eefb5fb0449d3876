"""Edits of the pod template whose harm no canary would show in time."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Json, Node, Reading, counted, dig, listed
from kubectl_kproxy.options import addresses, table
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.plan.planner import ANY_NODE
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import quantity

_HEALTHZ = table.BY_FLAG["healthz-bind-address"]
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_PLACING = ("nodeName", "nodeSelector", "affinity", "tolerations", "hostNetwork")
_CRITICAL = "system-node-critical"


def review(
    before: Installation, after: Installation, nodes: Sequence[Node], readings: Mapping[str, Reading], now: float
) -> Iterator[Finding]:
    """Yield findings on changed placement, limits, probes and mounts."""
    old = before.template["spec"]
    new = after.template["spec"]
    if old == new:
        return
    yield from _placement(Placement(old), Placement(new), nodes)
    yield from _limits(before, after, readings, now)
    if old.get("hostNetwork") and not new.get("hostNetwork"):
        message = "without hostNetwork, kube-proxy would seem healthy, but its rules would apply to no traffic"
        yield Finding("objection", message, reason=FindingReason.HARMFUL_VALUE)
    if old.get("priorityClassName") == _CRITICAL != new.get("priorityClassName"):
        message = f"without the priority class {_CRITICAL}, a node under resource pressure may evict kube-proxy"
        yield Finding("warning", message, reason=FindingReason.HARMFUL_VALUE)
    if not before.obstacle and (after.obstacle or after.config_file not in (None, before.config_file)):
        message = "kube-proxy would read its settings from another source, which cannot be checked"
        yield Finding("objection", message, "change options with set-arg", reason=FindingReason.CONFIG_DROPPED)
    elif before.server()[1] and not after.server()[1] and after.server()[0]:
        message = "kube-proxy would read its kubeconfig from another source, which cannot be checked"
        yield Finding("objection", message, "change the address with set-server", reason=FindingReason.CONFIG_DROPPED)
    for name in _PROBES:
        if after.container.get(name) not in (None, before.container.get(name)) and not after.obstacle:
            yield from _probe(after, name)


def require_consistent(after: Installation) -> None:
    """Refuse a resource request that is above its limit."""
    resources = after.container.get("resources", {})
    for name, request in resources.get("requests", {}).items():
        limit = dig(resources, "limits", name)
        if limit is not None and quantity.amount(str(request)) > quantity.amount(str(limit)):
            raise Refused(
                f"the {name} request, {request}, would be above its limit, {limit}", "set both in one command"
            )


def _placement(old: Placement, new: Placement, nodes: Sequence[Node]) -> Iterator[Finding]:
    if all(old.pod_spec.get(key) == new.pod_spec.get(key) for key in _PLACING):
        return
    fits = {node.name: new.fit(node) for node in nodes if old.fit(node) not in (Fit.NONE, new.fit(node))}
    if lost := sorted(name for name, fit in fits.items() if fit is Fit.NONE):
        message = f"kube-proxy would be removed from {counted(len(lost), 'node')}: {listed(lost)}"
        hint = (
            "the controller deletes those pods at once, with no canary. "
            "Service rules on those nodes are then no longer updated"
        )
        yield Finding("objection", message, hint, reason=FindingReason.REMOVED_FROM_NODE)
    if stranded := sorted(name for name, fit in fits.items() if fit is Fit.KEEPS):
        message = f"a new kube-proxy pod would not tolerate the taints of {listed(stranded)}"
        hint = "those nodes would never get a new pod. A patch replaces the whole list of tolerations"
        yield Finding("objection", message, hint, reason=FindingReason.REMOVED_FROM_NODE)
    if _tolerates_all(old) and not _tolerates_all(new):
        message = (
            "kube-proxy would no longer tolerate every taint, so a node that is tainted later may get no kube-proxy pod"
        )
        yield Finding(
            "warning", message, "keep the toleration {operator: Exists}", reason=FindingReason.REMOVED_FROM_NODE
        )


def _tolerates_all(placement: Placement) -> bool:
    return any(
        each.get("operator") == "Exists" and not (each.get("key") or each.get("effect"))
        for each in placement.tolerations
    )


def _limits(
    before: Installation, after: Installation, readings: Mapping[str, Reading], now: float
) -> Iterator[Finding]:
    def limit(installation: Installation, name: str) -> Fraction | None:
        text = dig(installation.container, "resources", "limits", name)
        return None if text is None else quantity.amount(str(text))

    # The first minute is mostly start-up, and a node's clock may be off by as much.
    cores = {
        node: each.cpu_seconds / (now - each.started) for node, each in readings.items() if now - each.started > 60
    }
    uses = {
        "memory": ({node: each.memory for node, each in readings.items()}, 2**20, "Mi", "be killed"),
        "cpu": (cores, 1e-3, "m on average", "be throttled"),
    }
    for name, (by_node, scale, unit, fate) in uses.items():
        most = limit(after, name)
        if most in (None, limit(before, name)):
            continue
        if over := sorted((node for node, used in by_node.items() if used > (most or 0)), key=lambda n: -by_node[n]):
            text = after.container["resources"]["limits"][name]
            message = (
                f"the {name} limit, {text}, is below what kube-proxy uses on {listed(over)}: "
                f"up to {by_node[over[0]] / scale:.0f}{unit}, so it may {fate}"
            )
            yield Finding(
                "warning",
                message,
                f"use the busiest node as the canary: --canary-node {over[0]}",
                FindingReason.LIMIT_BELOW_USE,
            )


def _probe(after: Installation, name: str) -> Iterator[Finding]:
    """Object to a probe that is sure to fail, which a canary would take minutes to show."""
    probe = after.container[name]
    action: Json | None = probe.get("httpGet") or probe.get("tcpSocket")
    if action is None:
        message = f"this {name} cannot be checked in advance, and kube-proxy's image may have no shell"
        yield Finding("warning", message, reason=FindingReason.PROBE_WOULD_FAIL)
        return
    config = after.on(ANY_NODE)
    minor = after.version.minor
    try:
        health_host, health_port = addresses.endpoint(str(config.value(_HEALTHZ)), table.HEALTHZ_PORT)
    except ValueError:
        return  # that has its own objection
    metrics_host, metrics_port = config.metrics_endpoint()
    named = {entry.get("name"): entry["containerPort"] for entry in after.container.get("ports", [])}
    port: Any = named.get(action["port"], action["port"])
    path = action.get("path", "/").partition("?")[0].lstrip("/")
    host = {metrics_port: metrics_host, health_port: health_host}.get(port)
    health_paths = ["healthz", "livez"] if minor >= 28 else ["healthz"]
    paths = health_paths if port == health_port else ["healthz", "metrics", "proxyMode"]
    if host is None:
        cause = f"kube-proxy does not listen on port {port}"
    elif host.is_loopback != (action.get("host") in ("localhost", str(host))) and not host.is_unspecified:
        cause = f"kube-proxy listens on port {port} only at {host if host.is_loopback else 'the address of the node'}"
    elif "httpGet" in probe and action.get("scheme") == "HTTPS":
        cause = "kube-proxy serves plain HTTP"
    elif "httpGet" in probe and path not in paths:
        cause = f"kube-proxy {after.version} has no /{path} on port {port}"
    else:
        if (name, port, path) == ("livenessProbe", health_port, "healthz") and minor >= 28:
            message = "/healthz also fails while a node is being deleted, and kube-proxy would then be restarted"
            yield Finding("warning", message, "use /livez", reason=FindingReason.PROBE_WOULD_FAIL)
        return
    hint = f"probe /{'livez' if minor >= 28 else 'healthz'} on port {health_port}"
    if health_host.is_loopback:
        hint += f", with host: {health_host}"
    yield Finding(
        "objection", f"the {name} would fail on every node: {cause}", hint, reason=FindingReason.PROBE_WOULD_FAIL
    )
