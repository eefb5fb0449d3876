"""Tables, chains and rules, in one form for iptables and nftables."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from kubectl_kproxy.dataplane.kernel.packet import Match, Packet

Hook = Literal["prerouting", "input", "forward", "output", "postrouting"]
Tool = Literal["iptables-nft", "iptables-legacy", "nft"]

NAT_PRIORITY = -100
# A longer chain is indexed, so that 2,000 Services do not cost 2,000 rules each.
_SHORT_CHAIN = 30
# The kubelet's, which no packet to a Service matches.
_KUBELET_CHAINS = ("KUBE-FIREWALL", "KUBE-MARK-DROP")
# By table, and by the modes that make them. Whole names, because other programs' chains begin with KUBE- too.
_CHAINS = [
    ({"iptables", "ipvs"}, "nat", "KUBE-(SERVICES|POSTROUTING|MARK-MASQ)"),
    ({"iptables", "ipvs"}, "filter", "KUBE-(FORWARD|PROXY-FIREWALL)"),
    ({"iptables"}, "nat", "KUBE-(NODEPORTS|PROXY-CANARY|(SVC|SVL|EXT|FW|XLB|SEP)-[A-Z2-7]{16})"),
    ({"iptables"}, "filter", "KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|PROXY-CANARY)"),
    ({"iptables"}, "mangle", "KUBE-PROXY-CANARY"),
    ({"ipvs"}, "nat", "KUBE-(NODE-PORT|LOAD-BALANCER|FIREWALL)"),
    ({"ipvs"}, "filter", "KUBE-(NODE-PORT|SOURCE-RANGES-FIREWALL|IPVS-FILTER|IPVS-OUT-FILTER)"),
]
_PATTERNS = [(modes, table, re.compile(names)) for modes, table, names in _CHAINS]


def modes_with_chain(table: str, chain: str) -> set[str]:
    """Return the proxy modes that make this iptables chain."""
    return next((modes for modes, where, names in _PATTERNS if where == table and names.fullmatch(chain)), set())


class Action(NamedTuple):
    """What a rule does with a packet that matches."""

    # `divert` sends it somewhere that is not known.
    kind: Literal["accept", "drop", "return", "jump", "goto", "dnat", "divert", "masquerade", "mark", "notrack"]
    # A chain's name; for `dnat` an address and a port or None; for `mark` the bits to keep and the bits to flip.
    argument: Any = None


class Rule(NamedTuple):
    """One rule. `text` is how its tool prints it, or for nft its handle."""

    matches: tuple[Match, ...]
    action: Action
    text: str

    def only_value(self, field: str) -> Any:
        """Return the one value of a packet's field that can match, or None if there are others."""
        return next(filter(None, (match.only_value(field) for match in self.matches)), None)


@dataclass(slots=True, eq=False)
class Chain:
    """A list of rules. One that the kernel calls has a hook."""

    name: str
    is_kube_proxys: bool
    rules: list[Rule] = field(default_factory=list)
    hook: Hook | None = None
    priority: int = 0
    is_nat: bool = False
    policy: Literal["accept", "drop"] = "accept"
    # The positions of the rules, by the only destination or else the only port that they match, or by None.
    _index: dict[object, list[int]] | None = None

    def rules_for(self, packet: Packet) -> Sequence[Rule]:
        """Return the rules that this packet may match, in order."""
        if len(self.rules) <= _SHORT_CHAIN:
            return self.rules
        if self._index is None:
            self._index = defaultdict(list)
            for at, rule in enumerate(self.rules):
                self._index[rule.only_value("destination") or rule.only_value("port")].append(at)
        positions = (at for key in (packet.destination, packet.port, None) for at in self._index.get(key, ()))
        return [self.rules[at] for at in sorted(positions)]


@dataclass(frozen=True, eq=False)
class Table:
    """The chains of one table, which apply to one IP family or to both."""

    tool: Tool
    name: str
    families: tuple[str, ...]
    chains: dict[str, Chain]

    def __str__(self) -> str:
        tool = self.tool.replace("iptables", "ip6tables") if self.families == ("IPv6",) else self.tool
        return f"{tool} table {self.name}"

    @property
    def serves_services(self) -> bool:
        """Whether it is a table in which kube-proxy sends connections to endpoints."""
        if self.tool == "nft":
            return is_nft_table_of_kube_proxy(self.name)
        return self.name == "nat" and "KUBE-SERVICES" in self.chains

    def only_kube_proxys(self) -> "Table":
        """Return the table with nothing but kube-proxy's chains, and the jumps from the hooks to them."""
        chains = {name: chain for name, chain in self.chains.items() if chain.is_kube_proxys}
        for chain in self.chains.values():
            if chain.hook and not chain.is_kube_proxys:
                jumps = [rule for rule in chain.rules if rule.action.kind == "jump" and rule.action.argument in chains]
                chains[chain.name] = replace(chain, rules=jumps, policy="accept", _index=None)
        return replace(self, chains=chains)

    def left_by_other_modes(self, mode: str) -> list[Chain]:
        """Return kube-proxy's iptables chains that this mode does not make."""
        own = (chain for chain in self.chains.values() if chain.is_kube_proxys and self.tool != "nft")
        return [chain for chain in own if mode not in modes_with_chain(self.name, chain.name)]

    def under(self, mode: str) -> "Table":
        """Return the table with only this mode's chains marked as kube-proxy's."""
        old = {chain.name: replace(chain, is_kube_proxys=False) for chain in self.left_by_other_modes(mode)}
        return replace(self, chains=self.chains | old)

    def without_nat(self) -> "Table":
        """Return the table without the hooks at which it translates addresses."""
        return replace(self, chains={name: chain for name, chain in self.chains.items() if not chain.is_nat})

    def without_kube_proxys(self) -> "Table":
        """Return the table as it would be if kube-proxy had never run."""
        return replace(self, chains={name: chain for name, chain in self.chains.items() if not chain.is_kube_proxys})


def is_nft_table_of_kube_proxy(name: str) -> bool:
    """Return whether a table, given with its family, is that of nftables mode."""
    return name in ("ip kube-proxy", "ip6 kube-proxy")


def can_block(tables: Iterable[Table]) -> bool:
    """Return whether any other program's chain can drop a packet, or send it elsewhere."""
    others = (chain for table in tables for chain in table.chains.values() if not chain.is_kube_proxys)
    return any(
        chain.policy == "drop" or any(rule.action.kind in ("drop", "dnat", "divert") for rule in chain.rules)
        for chain in others
        if chain.name not in _KUBELET_CHAINS
    )
