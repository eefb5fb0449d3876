"""Values that kube-proxy would report as set, although they would not be in effect, or are not known to be."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kubectl_kproxy.model import NEWEST_READ, Finding, Node, listed
from kubectl_kproxy.options import gates, kernel, node_ports
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.reasons import FindingReason


def review(
    old: Configuration, new: Configuration, options: Sequence[Option], nodes: Sequence[Node]
) -> Iterator[Finding]:
    """Yield findings on the size of the conntrack table, on localhost NodePorts, and on unknown keywords."""
    flags = {option.flag for option in options}
    if flags & {kernel.PER_CORE.flag, kernel.FLOOR.flag} or old.version.minor != new.version.minor:
        yield from _table_size(old, new, nodes, is_asked=bool(flags & {kernel.PER_CORE.flag, kernel.FLOOR.flag}))
    if node_ports.ADDRESSES.flag in flags:
        with suppress(ValueError, TypeError):  # a malformed list has its own objection
            yield from _localhost(new)
    for option in options:
        value = new.value(option)
        if option.type.fits(value) and option.is_unlisted(value, new.version):
            message = (
                f"{option.name}={option.text(value)} is not known in Kubernetes up to 1.{NEWEST_READ}, so "
                "only the canary can check it"
            )
            yield Finding("note", message, reason=FindingReason.UNKNOWN_VERSION)


def _table_size(old: Configuration, new: Configuration, nodes: Sequence[Node], *, is_asked: bool) -> Iterator[Finding]:
    if is_asked:
        yield from _resized(old, new, nodes)
    if capped := [node for node in nodes if kernel.falls_short(kernel.PER_CORE, new, node)]:
        size = max(kernel.asked_size(new, node) for node in capped)
        message = (
            f"kube-proxy {new.version} caps the conntrack table at {kernel.CAP}, "
            f"so {listed([node.name for node in capped])} would not get up to {size}"
        )
        hint = f"conntrack-min has no cap: kubectl kproxy set-arg {kernel.PER_CORE.name}=1 {kernel.FLOOR.name}={size}"
        yield Finding("objection" if is_asked else "warning", message, hint, FindingReason.TABLE_CAPPED)
    shrinking = [node.name for node in nodes if 0 < kernel.table_size(new, node) < kernel.table_size(old, node)]
    if shrinking and is_asked and new.version.minor >= kernel.CAPPED_FROM:
        message = (
            f"a smaller conntrack table cannot be verified on {listed(shrinking)}: newer kube-proxy "
            "releases never shrink the table"
        )
        yield Finding(
            "warning", message, f"to check, run on the node: sysctl {kernel.TABLE_SIZE}", FindingReason.KERNEL_KEEPS
        )


def _resized(old: Configuration, new: Configuration, nodes: Sequence[Node]) -> Iterator[Finding]:
    """Say how large the conntrack table is before and after, and object to one below kube-proxy's default floor."""
    groups: dict[tuple[int, int], list[str]] = defaultdict(list)
    for node in nodes:
        groups[kernel.table_size(old, node), kernel.table_size(new, node)].append(node.name)
    floor = kernel.FLOOR.default
    for (before, after), names in sorted(groups.items()):
        if after in (0, before):
            continue
        earlier = f"{before} entries" if before else "its current size"
        message = f"the conntrack table goes from {earlier} to {after} entries on {listed(names)}"
        if after >= floor or 0 < before < after:
            yield Finding("note", message, reason=FindingReason.TABLE_SIZE)
        else:
            hint = f"a full table drops new connections; set {kernel.FLOOR.name}={floor} or more"
            yield Finding(
                "objection", f"{message}, below kube-proxy's default minimum of {floor}", hint, FindingReason.TABLE_SIZE
            )


def _localhost(config: Configuration) -> Iterator[Finding]:
    if not node_ports.names_localhost(config.value(node_ports.ADDRESSES)) or node_ports.on_localhost(config):
        if config.mode == "nftables" and node_ports.on_localhost(config):
            message = (
                "NodePorts on localhost work for TCP only, and existing Services may still refuse "
                "connections on localhost"
            )
            yield Finding("note", message, reason=FindingReason.LOCALHOST_NODE_PORTS)
        return
    gate = gates.LOCALHOST_NODE_PORTS
    hint = {
        "iptables": "this also needs iptables-localhost-nodeports=true, and works for IPv4 only",
        "nftables": f"from 1.{gate.first}, the alpha feature-gates={gate.name}=true enables them",
    }.get(config.mode, "")
    yield Finding("warning", f"{config.mode} mode does not serve NodePorts on localhost", hint, FindingReason.NO_EFFECT)
