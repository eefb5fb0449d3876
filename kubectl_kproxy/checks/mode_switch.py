"""What a switch of the proxy mode needs, and what will differ after it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from kubectl_kproxy.model import Finding, Node, Reading, listed
from kubectl_kproxy.options import gates, node_ports
from kubectl_kproxy.options.configuration import MODE, Configuration
from kubectl_kproxy.options.table import BY_FLAG, OPTIONS
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason

_SKIP_KERNEL_CHECK = "KUBE_PROXY_NFTABLES_SKIP_KERNEL_VERSION_CHECK"
EXCLUDED = BY_FLAG["ipvs-exclude-cidrs"]

# Where nftables is involved, kube-proxy itself removes the old rules as it starts.
_NO_GAP = "no new connection is lost, since the old rules serve until the new ones are written"
_GAP = "each node loses new connections from kube-proxy's start, when it removes the old rules, until its first sync"
_GAPS = {
    ("iptables", "ipvs"): _NO_GAP,
    ("ipvs", "iptables"): _NO_GAP,
    ("iptables", "nftables"): f"{_GAP}: about 1s, or 20s on a slow node",
    ("nftables", "iptables"): f"{_GAP}: about 1s, or 10s on a slow node",
    ("nftables", "ipvs"): f"{_GAP}: 10s on a slow node, and a minute on an overloaded one",
    ("ipvs", "nftables"): f"{_GAP}: half a minute on a slow node",
}
# What takes the place of an option that only ipvs mode reads.
_INSTEAD = {
    "ipvs-scheduler": "endpoints are picked at random; a Service's sessionAffinity keeps a client on one",
    "ipvs-strict-arp": "it is not needed once no Service address is on kube-ipvs0",
    "ipvs-tcp-timeout": "conntrack-tcp-timeout-established applies instead",
    "ipvs-tcpfin-timeout": "conntrack's own timeouts apply instead",
    "ipvs-udp-timeout": "conntrack-udp-timeout and conntrack-udp-timeout-stream apply instead",
}
# Upstream's plan, as of 1.37.
_IPVS_ENDS = (
    "ipvs mode is deprecated since Kubernetes 1.35, and is planned to be off by default in 1.40 and gone in 1.43"
)


def review(
    before: Installation,
    after: Installation,
    nodes: Sequence[Node],
    node_port_services: Sequence[str],
    readings: Mapping[str, Reading],
) -> Iterator[Finding]:
    """Yield findings on a switch of the proxy mode."""
    old = before.best_guess
    new = after.configuration
    if gap := _GAPS.get((old.mode, new.mode)):
        yield Finding("note", gap, reason=FindingReason.SWITCH_GAP)
    if old.mode == "ipvs":
        yield from _leaving_ipvs(old, new)
    if new.mode == "ipvs":
        yield from _entering_ipvs(new)
    if new.mode == "nftables":
        yield from _kernels(nodes, is_checked=not after.environment().get(_SKIP_KERNEL_CHECK))
        yield from _entering_nftables(new, readings)
    with suppress(ValueError, TypeError):  # a malformed address has its own objection
        yield from _node_ports(old, new, nodes, node_port_services, readings)


def outlook(config: Configuration) -> Iterator[Finding]:
    """Yield a note on what a later Kubernetes will do to the mode that is configured now."""
    if config.mode == "ipvs":
        hint = "see what a move needs: kubectl kproxy set-mode nftables --dry-run"
        yield Finding("note", _IPVS_ENDS, hint if config.version.minor >= 31 else "", FindingReason.DEPRECATED)
    elif config.lookup(MODE)[1] == "default" and config.version.minor >= 37:
        message = "no mode is set, and the default is planned to change from iptables to nftables in Kubernetes 1.40"
        yield Finding("note", message, "write it down: kubectl kproxy set-mode iptables", FindingReason.DEPRECATED)


def _leaving_ipvs(old: Configuration, new: Configuration) -> Iterator[Finding]:
    message = "connections that are open through IPVS are reset when its virtual servers go"
    yield Finding(
        "warning", message, "clients that hold one, as to a database, have to reconnect", FindingReason.SWITCH_GAP
    )
    for option in OPTIONS:
        value = old.value(option)
        is_plain = option.same(value, option.default) or (option.name, value) == ("ipvs-scheduler", "rr")
        if option.name in _INSTEAD and not is_plain:
            message = f"{option.name}={option.text(value)} is lost: {new.mode} mode has no such setting"
            yield Finding("warning", message, _INSTEAD[option.name], FindingReason.SETTING_LOST)
    if new.mode == "nftables" and (excluded := old.value(EXCLUDED)):
        message = (
            f"{EXCLUDED.name}={EXCLUDED.text(excluded)} spares other programs' virtual servers, "
            "but in nftables mode kube-proxy flushes all of IPVS at every start"
        )
        yield Finding(
            "objection", message, f"move those first, and then unset {EXCLUDED.name}", FindingReason.SHARED_IPVS
        )


def _entering_ipvs(new: Configuration) -> Iterator[Finding]:
    yield Finding("warning", _IPVS_ENDS, "prefer nftables", FindingReason.DEPRECATED)
    scheduler = new.value(BY_FLAG["ipvs-scheduler"]) or "rr"
    message = f"each kernel needs ip_vs, ip_vs_{scheduler} and ip_set, which only the node itself can show"
    yield Finding("note", message, reason=FindingReason.MODE_SWITCH)
    message = f"ipvs mode deletes every other program's virtual server outside {EXCLUDED.name}"
    yield Finding("note", message, reason=FindingReason.SHARED_IPVS)


def _kernels(nodes: Sequence[Node], *, is_checked: bool) -> Iterator[Finding]:
    releases = {node.name: tuple(map(int, re.findall(r"\d+", node.kernel)[:2])) for node in nodes if node.kernel}
    if too_old := [f"{node.name} ({node.kernel})" for node in nodes if releases.get(node.name, (5, 13)) < (5, 13)]:
        message = f"nftables mode needs Linux 5.13 or later, unlike {listed(too_old)}"
        if is_checked:
            yield Finding("objection", message, "upgrade them first", FindingReason.KERNEL_TOO_OLD)
        else:
            yield Finding("warning", f"{message}; {_SKIP_KERNEL_CHECK} is set", reason=FindingReason.KERNEL_TOO_OLD)
    elif releases:
        oldest = ".".join(map(str, min(releases.values())))
        message = f"every kernel is new enough for nftables mode: the oldest is {oldest}, and it needs 5.13"
        yield Finding("note", message, reason=FindingReason.MODE_SWITCH)


def _entering_nftables(new: Configuration, readings: Mapping[str, Reading]) -> Iterator[Finding]:
    message = "nftables mode adds no accept rules for NodePorts to a node's own firewall"
    yield Finding("note", message, reason=FindingReason.MODE_SWITCH)
    dropping = [name for name, reading in readings.items() if reading.invalid_packets]
    if dropping and not new.value(BY_FLAG["conntrack-tcp-be-liberal"]):
        message = f"iptables mode has dropped invalid packets on {listed(dropping)}, which nftables mode does not do"
        yield Finding("warning", message, "set conntrack-tcp-be-liberal=true", FindingReason.MODE_SWITCH)


def _node_ports(
    old: Configuration,
    new: Configuration,
    nodes: Sequence[Node],
    services: Sequence[str],
    readings: Mapping[str, Reading],
) -> Iterator[Finding]:
    earlier = old.value(node_ports.ADDRESSES)
    later = new.value(node_ports.ADDRESSES)
    loses_localhost = node_ports.on_localhost(old) and not node_ports.on_localhost(new)
    where = ["localhost"] if loses_localhost else []
    hints = []
    if loses_localhost and new.mode == "nftables" and new.version.minor >= gates.LOCALHOST_NODE_PORTS.first:
        gate = f"feature-gates={gates.LOCALHOST_NODE_PORTS.name}=true"
        hints.append(f"nodeport-addresses=primary,localhost with the alpha {gate} keeps localhost, for TCP")
    if later == ["primary"] != earlier:
        lost = [
            f"{address} of {node.name}"
            for node in nodes
            for address in node_ports.served(earlier, node)
            if address not in node_ports.served(later, node)
        ]
        # A Node does not list every address, such as a virtual one that moves between nodes.
        where.append(f"on secondary addresses (such as {listed(lost, 3)})" if lost else "on secondary addresses")
        hints.append("nodeport-addresses=0.0.0.0/0 keeps the other addresses")
    if where and services:
        message = f"NodePorts will stop answering on {' and '.join(where).removeprefix('on ')}: {listed(services)}"
        reason = FindingReason.LOCALHOST_NODE_PORTS if loses_localhost else FindingReason.NODE_PORTS_EXCLUDED
        yield Finding("warning", message, "; ".join(hints), reason)
    if loses_localhost and (using := [name for name, each in readings.items() if each.localhost_nodeport_packets]):
        message = f"localhost NodePorts are in use on {listed(using)}, by kube-proxy's own count, and would stop"
        yield Finding(
            "warning", message, "point those clients at the node's address first", FindingReason.LOCALHOST_NODE_PORTS
        )
