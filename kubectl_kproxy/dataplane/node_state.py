"""Which commands show a node's rules, routes and conntrack table, and what their outputs mean."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

from kubectl_kproxy.dataplane.kernel import conntrack, iptables, ipvs, nftables, routing
from kubectl_kproxy.dataplane.kernel.routing import Routing
from kubectl_kproxy.dataplane.kernel.ruleset import Table, Tool, is_nft_table_of_kube_proxy
from kubectl_kproxy.dataplane.programs import Command, Output
from kubectl_kproxy.model import Node, family_of, shortened
from kubectl_kproxy.observe.syncs import node_families
from kubectl_kproxy.options import addresses

T = TypeVar("T")
# Runs commands on the node, and returns their outputs by name.
Run = Callable[[Sequence[Command]], Mapping[str, Output]]

_IPTABLES_TOOLS: tuple[Tool, ...] = ("iptables-nft", "iptables-legacy")
_IPTABLES_TABLES = ("raw", "mangle", "nat", "filter", "security")
_NFT_FAMILIES = {"IPv4": "ip", "IPv6": "ip6"}
_FORWARDING = {"IPv4": "net.ipv4.ip_forward", "IPv6": "net.ipv6.conf.all.forwarding"}
_BRIDGE_CALLS = {"IPv4": "net.bridge.bridge-nf-call-iptables", "IPv6": "net.bridge.bridge-nf-call-ip6tables"}
_MORE_SYSCTLS = (
    "net.netfilter.nf_conntrack_count",
    "net.netfilter.nf_conntrack_max",
    "net.netfilter.nf_conntrack_tcp_be_liberal",
    "net.netfilter.nf_conntrack_udp_timeout",
    "net.ipv4.conf.all.rp_filter",
    "net.ipv4.conf.all.route_localnet",
    "net.ipv4.conf.all.arp_ignore",
)
_MOST_NFT_TABLES = 20


def _command(*words: str) -> Command:
    return Command(" ".join(words), words)


def _cat(path: str) -> Command:
    return _command("cat", path)


def _read_sysctl(name: str) -> Command:
    """Return the command that prints a sysctl."""
    return _cat(f"/proc/sys/{name.replace('.', '/')}")


def _save(tool: Tool, family: str) -> Command:
    return _command(f"{tool.replace('iptables', 'ip6tables') if family == 'IPv6' else tool}-save")


def _list_json(table: str) -> Command:
    return _command("nft", "--json", "list", "table", *table.split(" ", 1))


def _list_text(table: str) -> Command:
    """Return the command that prints an nftables table for people, with each rule's handle."""
    return _command("nft", "--handle", "list", "table", *table.split(" ", 1))


def _list_flows(family: str) -> Command:
    return _command("conntrack", "-L", "-p", "udp", "-f", family.lower())


def _test_bridge(interface: str) -> Command:
    return _cat(f"/sys/class/net/{interface}/bridge/stp_state")


_VERSION = _command("iptables", "--version")
# For `list tables`, nft 1.0 loads every rule, which takes longer than all the other commands together.
_NFT_TABLES = _command("nft", "--json", "list", "chains")
_IPVS = _cat("/proc/net/ip_vs")
_ROUTES = (_cat("/proc/net/route"), _cat("/proc/net/ipv6_route"))
ADDRESSES = (_cat("/proc/net/fib_trie"), _cat("/proc/net/if_inet6"))
CONNTRACK = (_command("conntrack", "-C"), _read_sysctl("net.netfilter.nf_conntrack_max"), _command("conntrack", "-S"))


class ConntrackUse(NamedTuple):
    """How full the conntrack table is, and how many packets it has dropped. None is not known."""

    entries: int | None = None
    limit: int | None = None
    drops: int | None = None


@dataclass
class NodeState:
    """What a node's tools have printed. Each part is parsed when it is first needed."""

    node: Node
    mode: str
    outputs: dict[str, Output] = field(default_factory=dict)
    # Why parts of the state are not known.
    gaps: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, run: Run, node: Node, mode: str, *, with_text: bool = False) -> "NodeState":
        """Read a node on which this mode runs. A second round of commands follows only from what the first shows."""
        state = cls(node, mode)
        state.outputs.update(run(state._first_commands()))
        own_text = map(_list_text, state._own_nft_tables if with_text else ())
        if more := [*state._further_commands(), *own_text]:
            state.outputs.update(run(more))
        return state

    @cached_property
    def families(self) -> list[str]:
        """The IP families that the node has."""
        return list(dict.fromkeys(node_families(self.node)))

    @cached_property
    def tables(self) -> list[Table]:
        """Every table that could be read."""
        found: list[Table] = []
        for family in self.families:
            for tool in _IPTABLES_TOOLS:
                found += self._parse(_save(tool, family), lambda text: iptables.parse(text, tool, family)) or []  # noqa: B023
        for name in dict.fromkeys([*self._own_nft_tables, *self._other_nft_tables]):
            words = self._text(_list_text(name))
            if table := self._parse(_list_json(name), lambda text: nftables.parse(name, text, words)):  # noqa: B023
                found.append(table)
        return found

    def is_running(self, table: Table) -> bool:
        """Return whether the running kube-proxy writes this table, as opposed to another mode or iptables variant."""
        return table.tool == ("nft" if self.mode == "nftables" else self._iptables_tool)

    @cached_property
    def virtual_servers(self) -> dict[ipvs.VirtualServer, set[tuple[str, int]]]:
        """The IPVS virtual servers, with their backends."""
        return self._parse(_IPVS, _parse_ipvs) or {}

    def why_rules_are_unknown(self) -> str:
        """Return why the running mode's rules are not known, or ""."""
        if self.mode == "ipvs":
            _ = self.virtual_servers
            needed = [_IPVS, ADDRESSES[0]]
        elif self.mode == "nftables":
            # A table that was deleted cannot be listed, and is known to be empty.
            listed = self._parse(_NFT_TABLES, nftables.table_names) or ()
            needed = [_NFT_TABLES, *(_list_json(name) for name in self._own_nft_tables if name in listed)]
        else:
            needed = [_VERSION, *(_save(self._iptables_tool, family) for family in self.families)]
            if any("nat" in iptables.unprintable_tables(self._text(command)) for command in needed):
                return "iptables-nft cannot print the table nat, which has a rule that was written with nft"
        _ = self.tables
        return next(filter(None, map(self._complaint, needed)), "")

    @cached_property
    def own_addresses(self) -> list[str] | None:
        """Every address that the node has, or None if they cannot be read."""
        return parse_addresses(self.outputs)

    @cached_property
    def routing(self) -> Routing:
        """The node's addresses and routes, and whether it forwards packets."""
        routes: list[routing.Route] = []
        with suppress(ValueError):
            routes = list(routing.routes(*map(self._text, _ROUTES)))
        sysctls = {family: _FORWARDING[family] for family in self.families}
        off = {family: f"{name} is 0" for family, name in sysctls.items() if self._parse(_read_sysctl(name), int) == 0}
        return Routing(frozenset([*self.node.addresses, *(self.own_addresses or ())]), routes, off)

    @property
    def bypassed_bridges(self) -> list[str]:
        """Describe each bridge of the pods whose traffic does not pass the rules."""
        return [
            f"{sysctl} is not 1, and the pods are on the bridge {interface}"
            for sysctl, interface in self._unfiltered_pod_interfaces
            if self._text(_test_bridge(interface))
        ]

    @property
    def udp_flows(self) -> list[conntrack.Flow]:
        """The UDP flows in the conntrack table."""
        return [flow for each in self.families for flow in self._parse(_list_flows(each), conntrack.udp_flows) or ()]

    def _first_commands(self) -> list[Command]:
        """Return the commands in the order of their importance, since only the end of the output can be cut off."""
        families = self.families
        return [
            _VERSION,
            _NFT_TABLES,
            *(_read_sysctl(names[family]) for names in (_FORWARDING, _BRIDGE_CALLS) for family in families),
            *CONNTRACK,
            *([_IPVS] if self.mode == "ipvs" else []),
            *map(_list_json, self._own_nft_tables),
            *(_save(tool, family) for family in families for tool in _IPTABLES_TOOLS),
            *ADDRESSES,
            *_ROUTES,
            *map(_list_flows, families),
        ]

    def _further_commands(self) -> list[Command]:
        tables = [command(name) for name in self._other_nft_tables for command in (_list_json, _list_text)]
        return [*(_test_bridge(interface) for _, interface in self._unfiltered_pod_interfaces), *tables]

    @property
    def _iptables_tool(self) -> Tool:
        return "iptables-nft" if "nf_tables" in self._text(_VERSION) else "iptables-legacy"

    @property
    def _own_nft_tables(self) -> list[str]:
        return [f"{_NFT_FAMILIES[family]} kube-proxy" for family in self.families if self.mode == "nftables"]

    @cached_property
    def _other_nft_tables(self) -> list[str]:
        """The tables that neither the running kube-proxy writes nor iptables-nft has printed."""
        printed: set[str] = set()
        for family, prefix in _NFT_FAMILIES.items():
            unprintable = iptables.unprintable_tables(self._text(_save("iptables-nft", family)))
            printed |= {f"{prefix} {name}" for name in _IPTABLES_TABLES if name not in unprintable}
        names = [
            name
            for name in self._parse(_NFT_TABLES, nftables.table_names) or ()
            if nftables.carries_ip(name) and name not in printed
            if not (self.mode == "nftables" and is_nft_table_of_kube_proxy(name))
        ]
        # nft parses its arguments as a script, so only a plain name may be given back to it.
        read = [name for name in names if re.fullmatch(r"\w+ [\w./-]{1,256}", name)][:_MOST_NFT_TABLES]
        if len(read) < len(names):
            self.gaps.append(f"only {len(read)} of its {len(names)} nftables tables were read")
        return read

    @cached_property
    def _unfiltered_pod_interfaces(self) -> list[tuple[str, str]]:
        """Each interface that has the node's pod CIDR, with the sysctl that would let a bridge there pass the rules."""
        found = []
        for cidr in self.node.pod_cidrs:
            sysctl = _BRIDGE_CALLS[family_of(cidr)]
            route = self.routing.route_to(str(addresses.network(cidr)[-1]))
            if route and not route.has_gateway and self._text(_read_sysctl(sysctl)).strip() != "1":
                found.append((sysctl, route.interface))
        return found

    def _text(self, command: Command) -> str:
        output = self.outputs.get(command.name)
        return output.text if output and output.code == 0 else ""

    def _parse(self, command: Command, parse: Callable[[str], T]) -> T | None:
        """Parse a command's output. If it has failed or is malformed, note the gap and return None."""
        output = self.outputs[command.name]
        if output.code == 0:
            try:
                return parse(output.text)
            except ValueError as error:
                self.outputs[command.name] = replace(output, code=1, errors=f"the output cannot be parsed: {error}")
        if (complaint := self._complaint(command)) not in self.gaps:
            self.gaps.append(complaint)
        return None

    def _complaint(self, command: Command) -> str:
        return _complain(command, self.outputs[command.name])


def read_for_people(run: Run, node: Node, mode: str) -> dict[str, str]:
    """Return a node's rules, routes and sysctls as text, by file name. Its conntrack entries are left out."""
    families = dict.fromkeys(node_families(node))
    sysctls = {name: _read_sysctl(name) for name in (*_FORWARDING.values(), *_BRIDGE_CALLS.values(), *_MORE_SYSCTLS)}
    files = {f"{command.name}.txt": command for command in (_save(t, f) for f in families for t in _IPTABLES_TOOLS)}
    files |= {
        "conntrack-statistics.txt": CONNTRACK[2],
        "route.txt": _ROUTES[0],
        "ipv6_route.txt": _ROUTES[1],
        "nft-ruleset.txt": _command("nft", "--handle", "list", "ruleset"),
    }
    if mode == "ipvs":
        files |= {"ip_vs.txt": _IPVS, "ipset.txt": _command("ipset", "save")}
    outputs = run([*sysctls.values(), *files.values()])

    def text(command: Command) -> str:
        output = outputs[command.name]
        return output.text if output.code == 0 else f"unknown: {_complain(command, output)}\n"

    values = "".join(f"{name} = {text(command)}" for name, command in sysctls.items())
    return {"sysctls.txt": values} | {name: text(command) for name, command in files.items()}


def _complain(command: Command, output: Output) -> str:
    """Return why a command has failed, or ""."""
    if output.code is None:
        return f"the image has no {command.words[0]}"
    first_line = shortened(output.errors.strip().partition("\n")[0], 200)
    return f"{command.name} failed: {first_line or f'exit code {output.code}'}" if output.code else ""


def parse_addresses(outputs: Mapping[str, Output]) -> list[str] | None:
    """Return a node's addresses but its loopback, from the outputs of ADDRESSES, or None if they cannot be read."""
    four, six = (outputs[command.name] for command in ADDRESSES)
    with suppress(ValueError):
        if found := routing.local_addresses(four.text, six.text) if four.code == 0 else None:
            return [each for each in found if not addresses.address(each).is_loopback]
    return None


def parse_conntrack(outputs: Mapping[str, Output]) -> ConntrackUse:
    """Return the use of the conntrack table, from the outputs of CONNTRACK."""

    def number(command: Command, parse: Callable[[str], int]) -> int | None:
        output = outputs[command.name]
        with suppress(ValueError):
            return parse(output.text) if output.code == 0 else None
        return None

    count, limit, statistics = CONNTRACK
    return ConntrackUse(
        number(count, conntrack.count), number(limit, conntrack.count), number(statistics, conntrack.drops)
    )


def _parse_ipvs(text: str) -> dict[ipvs.VirtualServer, set[tuple[str, int]]]:
    if not text.startswith("IP Virtual Server"):
        raise ValueError("the output has no heading")
    return ipvs.parse(text)
