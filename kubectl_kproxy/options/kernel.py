"""What kube-proxy sets in a node's kernel. It exits if it cannot, and never puts a value back."""

from collections.abc import Iterator
from contextlib import suppress

from kubectl_kproxy.model import Node
from kubectl_kproxy.options import node_ports
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.syntax.duration import seconds

PER_CORE = BY_FLAG["conntrack-max-per-core"]
FLOOR = BY_FLAG["conntrack-min"]
TABLE_SIZE = "net.netfilter.nf_conntrack_max"
LOCALNET = "net.ipv4.conf.all.route_localnet"
# Read from the source, and not run.
CAP = 1_048_576
CAPPED_FROM = 36

_TIMEOUTS = {
    "conntrack-tcp-timeout-established": "net.netfilter.nf_conntrack_tcp_timeout_established",
    "conntrack-tcp-timeout-close-wait": "net.netfilter.nf_conntrack_tcp_timeout_close_wait",
    "conntrack-udp-timeout": "net.netfilter.nf_conntrack_udp_timeout",
    "conntrack-udp-timeout-stream": "net.netfilter.nf_conntrack_udp_timeout_stream",
    "ipvs-tcp-timeout": "the IPVS timeout tcp",
    "ipvs-tcpfin-timeout": "the IPVS timeout tcpfin",
    "ipvs-udp-timeout": "the IPVS timeout udp",
}
_SWITCHES = {
    "conntrack-tcp-be-liberal": {"net.netfilter.nf_conntrack_tcp_be_liberal": 1},
    "ipvs-strict-arp": {"net.ipv4.conf.all.arp_ignore": 1, "net.ipv4.conf.all.arp_announce": 2},
}
# Every option that has a say in these values.
OPTIONS = tuple(
    BY_FLAG[flag]
    for flag in (
        "proxy-mode",
        PER_CORE.name,
        FLOOR.name,
        *_TIMEOUTS,
        *_SWITCHES,
        "iptables-localhost-nodeports",
        "nodeport-addresses",
    )
)


def values(config: Configuration, node: Node) -> dict[str, int]:
    """Return the value of each sysctl that kube-proxy sets. The table size needs the node's number of cores."""
    found = dict(_settings(config))
    if size := table_size(config, node):
        found[TABLE_SIZE] = size
    if config.mode == "iptables" and node_ports.on_localhost(config):
        found[LOCALNET] = 1
    return found


def asked_size(config: Configuration, node: Node) -> int:
    """Return the configured size of the conntrack table. 0 leaves the kernel's own."""
    scaled = _number(config, PER_CORE) * node.cores
    return max(scaled, _number(config, FLOOR)) if scaled else 0


def table_size(config: Configuration, node: Node) -> int:
    """Return the size that kube-proxy sets. The cap applies to max-per-core times cores, and beats the minimum."""
    is_capped = config.version.minor >= CAPPED_FROM and _number(config, PER_CORE) * node.cores > CAP
    return CAP if is_capped else asked_size(config, node)


def falls_short(option: Option, config: Configuration, node: Node) -> bool:
    """Return whether the kernel gets less than kube-proxy reports for this option."""
    return option.flag in (PER_CORE.flag, FLOOR.flag) and table_size(config, node) < asked_size(config, node)


def _number(config: Configuration, option: Option) -> int:
    return value if isinstance(value := config.value(option), int) else 0


def _settings(config: Configuration) -> Iterator[tuple[str, int]]:
    for flag in (*_TIMEOUTS, *_SWITCHES):
        option = BY_FLAG[flag]
        if option.exists_in(config.version) and option.is_read_in(config.mode):
            value = config.value(option)
            if flag in _SWITCHES:
                if value is True:
                    yield from _SWITCHES[flag].items()
                continue
            with suppress(ValueError):
                if seconds(str(value)) >= 1:
                    yield _TIMEOUTS[flag], int(seconds(str(value)))
