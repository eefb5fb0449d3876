"""What a switch of the proxy mode needs, and what will differ after it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.model import Edit, Finding, Node, Reading, counted, listed
from kubectl_kproxy.options import gates, node_ports
from kubectl_kproxy.options.configuration import MODE, Configuration
from kubectl_kproxy.options.table import BY_FLAG, OPTIONS
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax.duration import roughly

_SKIP_KERNEL_CHECK = "KUBE_PROXY_NFTABLES_SKIP_KERNEL_VERSION_CHECK"
EXCLUDED = BY_FLAG["ipvs-exclude-cidrs"]

# Without the new rules in place, a node has none until kube-proxy's first sync. With 20,000 endpoints that took 26 to
# 59 s, on a busy machine.
_GAP_SECONDS_PER_ENDPOINT = (0.0013, 0.003)
# What takes the place of an option that only ipvs mode reads.
_INSTEAD = {
    "ipvs-scheduler": "endpoints are chosen at random. To keep a client on one, set sessionAffinity in the Service",
    "ipvs-strict-arp": "strict ARP is not needed without the kube-ipvs0 interface",
    "ipvs-tcp-timeout": "conntrack-tcp-timeout-established applies instead",
    "ipvs-tcpfin-timeout": "conntrack's own timeouts apply instead",
    "ipvs-udp-timeout": "conntrack-udp-timeout and conntrack-udp-timeout-stream apply instead",
}
# Upstream's plan, as of 1.37.
_IPVS_ENDS = (
    "ipvs mode is deprecated since Kubernetes 1.35. "
    "It is planned to be disabled by default in 1.40, and removed in 1.43"
)


def modes_involved(
    before: Installation, after: Installation, edits: Sequence[Edit], ran: Iterable[Reading]
) -> set[str]:
    """Return every mode that a node may run during a change. `ran` is what nodes ran before it."""
    modes = {before.best_guess.mode, after.best_guess.mode}
    # An unfinished change may have reached nodes with a mode that the objects never had.
    for edit in (edit for edit in edits if str(edit.place) in (MODE.field, f"--{MODE.flag}")):
        values = (each[-1] if isinstance(each, list) else each for each in (edit.before, edit.after))
        modes |= {value or MODE.default for value in values}
    # And one that was edited by hand goes live with any change.
    return modes if after.obstacle else modes | {each.mode for each in ran if each.mode}


def review(before: Installation, after: Installation, around: Surroundings) -> Iterator[Finding]:
    """Yield findings on a switch of the proxy mode."""
    old = before.best_guess
    new = after.configuration
    if "nftables" not in (old.mode, new.mode):
        message = "no new connection is lost, because the old rules work until the new rules are written"
        yield Finding("note", message, reason=FindingReason.SWITCH_GAP)
    elif not around.enters_nodes:
        yield warn_of_gap("each node", "no DaemonSet runs kube-proxy", around.readings.values(), None)
    if old.mode == "ipvs":
        yield from _leaving_ipvs(old, new)
    if new.mode == "ipvs":
        yield from _entering_ipvs(new)
        yield from _captured_addresses(after, around)
    if new.mode == "nftables":
        yield from _kernels(around.nodes, is_checked=not after.environment().get(_SKIP_KERNEL_CHECK))
        yield from _entering_nftables(new, around)
    with suppress(ValueError, TypeError):  # a malformed address has its own objection
        yield from _node_ports(old, new, around.nodes, around.node_port_services, around.readings)


def warn_of_gap(where: str, why: str, readings: Iterable[Reading], endpoints: int | None) -> Finding:
    """Estimate for how long a switch to or from nftables leaves a node without rules, from this cluster's figures."""
    sync = max((reading.sync_seconds for reading in readings), default=0)
    least, most = (each * (endpoints or 0) for each in _GAP_SECONDS_PER_ENDPOINT)
    basis = [f"a sync time of {sync:.1f}s"] if sync else []
    if endpoints is not None:
        basis.append(counted(endpoints, "endpoint"))
    estimate = (
        f"about {roughly(1 + max(least, sync))} to {roughly(3 + max(most, 3 * sync))}, estimated from {listed(basis)}"
    )
    how_long = estimate if basis else "a second with a few Services, and up to a minute with 2,000"
    message = f"{where} loses new connections until kube-proxy's first sync: {how_long}"
    return Finding("warning", message, f"the new rules are not written in advance: {why}", FindingReason.SWITCH_GAP)


def outlook(config: Configuration) -> Iterator[Finding]:
    """Yield a note on what a later Kubernetes will do to the mode that is configured now."""
    if config.mode == "ipvs":
        hint = "to see what a switch needs: kubectl kproxy set-mode nftables --dry-run"
        yield Finding("note", _IPVS_ENDS, hint if config.version.minor >= 31 else "", FindingReason.DEPRECATED)
    elif config.lookup(MODE)[1] == "default" and config.version.minor >= 37:
        message = "proxy-mode is not set. Its default is planned to change from iptables to nftables in Kubernetes 1.40"
        yield Finding("note", message, "to keep iptables: kubectl kproxy set-mode iptables", FindingReason.DEPRECATED)


def _leaving_ipvs(old: Configuration, new: Configuration) -> Iterator[Finding]:
    message = "open connections through IPVS are reset when the IPVS virtual servers are removed"
    yield Finding(
        "warning",
        message,
        "clients with long-lived connections, for example to a database, must reconnect",
        FindingReason.SWITCH_GAP,
    )
    for option in OPTIONS:
        value = old.value(option)
        is_plain = option.same(value, option.default) or (option.name, value) == ("ipvs-scheduler", "rr")
        if option.name in _INSTEAD and not is_plain:
            message = f"{option.name}={option.text(value)} will have no effect: {new.mode} mode has no such setting"
            yield Finding("warning", message, _INSTEAD[option.name], FindingReason.SETTING_LOST)
    if new.mode == "nftables" and (excluded := old.value(EXCLUDED)):
        message = (
            f"{EXCLUDED.name}={EXCLUDED.text(excluded)} protects other programs' virtual servers, but in "
            "nftables mode kube-proxy flushes all of IPVS at every start"
        )
        yield Finding(
            "objection",
            message,
            f"move those virtual servers first, then unset {EXCLUDED.name}",
            FindingReason.SHARED_IPVS,
        )


def _entering_ipvs(new: Configuration) -> Iterator[Finding]:
    yield Finding("warning", _IPVS_ENDS, "prefer nftables", FindingReason.DEPRECATED)
    scheduler = new.value(BY_FLAG["ipvs-scheduler"]) or "rr"
    message = (
        f"each node's kernel needs the modules ip_vs, ip_vs_{scheduler} and ip_set. This cannot be checked in advance"
    )
    yield Finding("note", message, reason=FindingReason.MODE_SWITCH)
    message = f"ipvs mode deletes every other program's virtual server outside {EXCLUDED.name}"
    yield Finding("note", message, reason=FindingReason.SHARED_IPVS)


def _captured_addresses(after: Installation, around: Surroundings) -> Iterator[Finding]:
    """Object to a Service's address that belongs to a node or the API server. ipvs mode gives it to every node."""
    owners = {address: f"the address of {node.name}" for node in around.nodes for address in node.addresses}
    with suppress(ValueError):
        owners.setdefault(urlsplit(after.server()[1]).hostname or "", "the API server's address")
    owners |= {each: "the API server's address" for each in around.api_addresses if each not in owners}
    captured = [(name, each) for name, own in around.external_addresses.items() for each in own if each in owners]
    for name, address in sorted(captured)[:5]:
        message = (
            f"the Service {name} uses {address}, {owners[address]}. "
            "In ipvs mode every node would claim that address, and could no longer reach its real owner"
        )
        hint = "remove the address from the Service first, or use nftables mode"
        yield Finding("objection", message, hint, FindingReason.ADDRESS_CAPTURED)


def _kernels(nodes: Sequence[Node], *, is_checked: bool) -> Iterator[Finding]:
    releases = {node.name: tuple(map(int, re.findall(r"\d+", node.kernel)[:2])) for node in nodes if node.kernel}
    if too_old := [f"{node.name} ({node.kernel})" for node in nodes if releases.get(node.name, (5, 13)) < (5, 13)]:
        message = f"nftables mode needs Linux 5.13 or later. The kernel is too old on {listed(too_old)}"
        if is_checked:
            yield Finding("objection", message, "upgrade those nodes first", FindingReason.KERNEL_TOO_OLD)
        else:
            yield Finding("warning", f"{message}; {_SKIP_KERNEL_CHECK} is set", reason=FindingReason.KERNEL_TOO_OLD)
    elif releases:
        oldest = ".".join(map(str, min(releases.values())))
        message = f"every kernel is new enough for nftables mode: the oldest is {oldest}, and the minimum is 5.13"
        yield Finding("note", message, reason=FindingReason.MODE_SWITCH)


def _entering_nftables(new: Configuration, around: Surroundings) -> Iterator[Finding]:
    if not around.enters_nodes:
        message = "nftables mode does not open NodePorts in the node's firewall"
        yield Finding("note", message, reason=FindingReason.MODE_SWITCH)
    message = "kube-proxy releases before July 2026 can crash in nftables mode on a node that has nft 1.1.3 or later"
    hint = "if `nft --version` on a node shows that, upgrade kube-proxy to its latest patch release first"
    yield Finding("note", message, hint, FindingReason.MODE_SWITCH)
    dropping = [name for name, reading in around.readings.items() if reading.invalid_packets]
    if dropping and not new.value(BY_FLAG["conntrack-tcp-be-liberal"]):
        message = f"iptables mode has dropped invalid packets on {listed(dropping)}. nftables mode does not drop them"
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
        hints.append(f"to keep localhost for TCP, also set nodeport-addresses=primary,localhost and the alpha {gate}")
    if later == ["primary"] != earlier:
        lost = [
            f"{address} of {node.name}"
            for node in nodes
            for address in node_ports.served(earlier, node)
            if address not in node_ports.served(later, node)
        ]
        # A Node does not list every address, such as a virtual one that moves between nodes.
        where.append(f"on secondary addresses (such as {listed(lost, 3)})" if lost else "on secondary addresses")
        command = f"kubectl kproxy set-arg proxy-mode={new.mode} nodeport-addresses=0.0.0.0/0 --dry-run"
        hints.append(f"to keep secondary addresses, try: {command}")
    if where and services:
        message = f"NodePorts will stop answering on {' and '.join(where).removeprefix('on ')}: {listed(services)}"
        reason = FindingReason.LOCALHOST_NODE_PORTS if loses_localhost else FindingReason.NODE_PORTS_EXCLUDED
        yield Finding("warning", message, "\n".join(hints), reason)
    if loses_localhost and (using := [name for name, each in readings.items() if each.localhost_nodeport_packets]):
        message = (
            f"kube-proxy has counted connections to NodePorts on localhost on {listed(using)}. "
            "Those connections would fail"
        )
        yield Finding(
            "warning", message, "make those clients use the node's address first", FindingReason.LOCALHOST_NODE_PORTS
        )
