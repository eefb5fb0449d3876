"""Which things in a node's kernel are a proxy mode's, and the commands that remove those of modes that do not run.

Every command is a program of kube-proxy's image, which may have no shell, and never has `ip` or `ipvsadm`.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import groupby, zip_longest

from kubectl_kproxy.dataplane.cleanup import netfilter
from kubectl_kproxy.dataplane.cleanup.netfilter import Chain, Jump
from kubectl_kproxy.dataplane.kernel import iptables, ipvs, nftables
from kubectl_kproxy.dataplane.kernel.ipvs import VirtualServer
from kubectl_kproxy.dataplane.kernel.ruleset import is_nft_table_of_kube_proxy, modes_with_chain
from kubectl_kproxy.dataplane.programs import IPTABLES_PROGRAMS, Command, Output
from kubectl_kproxy.model import Node, Version, counted, listed
from kubectl_kproxy.options import addresses

DEVICE = "kube-ipvs0"
# Where a command finds its `input`.
INPUT = "/kproxy"


# Each of the two modes has a rule of its own into a chain that they share.
_JUMPS = {'"kubernetes load balancer firewall"': "iptables", '"kube-proxy firewall rules"': "ipvs"}
# They work only as a pair. The kubelet relied on them before 1.27, and CNI plugins can be set up to.
_MASQUERADING = {("nat", "KUBE-MARK-MASQ"), ("nat", "KUBE-POSTROUTING")}
# The IPv6 names are cut at 31 letters.
_SETS = re.compile(
    r"KUBE-(6-)?(LOOP-BACK|CLUSTER-IP|IPVS-IPS|EXTERNAL-IP(-LOCAL)?|HEALTH-CHECK-NODE-PORT"
    r"|LOAD-BALANCER(-FW|-LOCAL|-SOURCE-IP|-SOURCE-CIDR?)?|NODE-PORT(-LOCAL)?-(TCP|UDP|SCTP(-HASH?)?))"
)
_FAMILIES = ("iptables", "ip6tables")
_TABLES = ("nat", "filter", "mangle")
# Input travels in a pod's annotations, which hold 256 KiB. A chain takes 70 bytes, in each of two families.
_CHAINS_AT_ONCE = 1500


def _variant_listings(variant: str) -> list[Command]:
    """Return the listings of the legacy or the nft tables. Naming a table would create it."""
    return [Command(f"{family}-{variant}", (f"{family}-{variant}-save",)) for family in _FAMILIES]


# Output reaches us through a log, which may lose its end. So each of these shows by itself whether it is whole.
LISTINGS = {
    command.name: command
    for command in (
        *(Command(f"{family}-{table}", (f"{family}-save", "-t", table)) for family in _FAMILIES for table in _TABLES),
        Command("version", ("iptables", "--version")),
        *_variant_listings("legacy"),
        Command("ipset", ("ipset", "list", "-output", "xml")),
        Command("nft", ("nft", "--json", "list", "tables")),
        Command("ipvs", ("cat", "/proc/net/dev", "/proc/net/ip_vs", "/proc/version")),
    )
}
# For a node on which the legacy tables are the ones in use.
NFT_VARIANT = {command.name: command for command in _variant_listings("nft")}
# For an image with no `cat`. It writes nothing, and succeeds only if the device exists.
DEVICE_TEST = Command("device", ("nft", "--check", f"add table ip t; add chain ip t c; add rule ip t c iif {DEVICE}"))
# Only kube-proxy itself can remove virtual servers and a device. It reaches every other rule through these programs,
# so without them it leaves those of the running mode alone.
_FLUSH = Command(
    "ipvs",
    ("kube-proxy", "--cleanup", "--conntrack-max-per-core=0"),
    hidden=(*IPTABLES_PROGRAMS, "nft"),
)


@dataclass(frozen=True)
class NodeFacts:
    """What is known about a node, beyond its kernel."""

    # The mode that runs there, or "" if no kube-proxy does.
    running: str
    # The mode that ran until just now, if that is known.
    left: str = ""
    # If ipvs mode was seen running just now, the ranges that it spared. It has deleted all other programs' virtual
    # servers outside them, so the rest are its own, also those of Services that have been deleted since.
    spared: tuple[str, ...] | None = None
    kubelet_masquerades: bool = False
    # Whether other programs' virtual servers may go too.
    force: bool = False

    @classmethod
    def on(
        cls, node: Node, running: str, left: str = "", *, spared: tuple[str, ...] | None = None, force: bool = False
    ) -> "NodeFacts":
        """Return the facts about a node on which this mode runs."""
        return cls(running, left, spared, kubelet_masquerades=Version.parse(node.kubelet).minor < 27, force=force)


@dataclass(frozen=True)
class Leftovers:
    """What modes other than the running one have in a kernel, according to the outputs of LISTINGS."""

    facts: NodeFacts
    seen: Mapping[str, Output] = field(default_factory=dict)
    is_flushed: bool = False

    def __bool__(self) -> bool:
        return bool(self.summary)

    @cached_property
    def summary(self) -> str:
        """The leftovers, counted by kind."""
        counts = {
            "virtual server": len(self._servers[0]),
            "ipset": len(self._sets),
            "iptables chain": sum(len(self._chains(family)) for family in self._tables),
            "nftables table": len(self._nft_tables),
        }
        parts = [counted(count, noun) for noun, count in counts.items() if count]
        rules = sum(len(self._entrances(family)) for family in self._tables)
        if rules and not counts["iptables chain"]:
            parts.append(counted(rules, "iptables rule"))
        whole = listed([DEVICE, *parts] if self._has_device else parts)
        in_other = sum(len(self._chains(family)) for family in self._other_families)
        return f"{whole} ({in_other} in the {self.other_variant} tables)" if in_other else whole

    @property
    def other_variant(self) -> str:
        """The variant of iptables that kube-proxy does not use on the node: `legacy`, `nft`, or "" if none is known."""
        version = self._text("version") or ""
        return "legacy" if "(nf_tables)" in version else "nft" if "(legacy)" in version else ""

    @property
    def blind_to(self) -> str:
        """The listing that failed although it should show something. Others may fail for lack of kernel support."""
        needed = ["nft"] if self.facts.left == "nftables" else ["iptables-nat", "iptables-filter"]
        needed += ["ipset"] if self._has_device else []
        return next((name for name in needed if name in self.seen and self.seen[name].code not in (0, None)), "")

    @property
    def lacks_cat(self) -> bool:
        """Whether the image has no `cat` to read /proc with."""
        return self._is_missing("ipvs")

    @property
    def missing_tools(self) -> list[str]:
        """The programs that the image lacks, and without which some old rules may go unseen."""
        has_no_ipvs = not (self._sets or self._has_device or self.facts.left == "ipvs" or self._is_missing("device"))
        missing = (each for each in (LISTINGS | NFT_VARIANT).values() if self._is_missing(each.name))
        tools = [each.words[0] for each in missing if not (each.name == "ipvs" and has_no_ipvs)]
        unprinted = (table for output in self.seen.values() for table in iptables.unprintable_tables(output.text))
        tools += [f"an iptables that can print the table {table}" for table in unprinted]
        return list(dict.fromkeys(tools))

    def require_whole(self) -> None:
        """Raise ValueError if the output of a listing is cut."""
        _ = self._tables, self._members, self._nft_tables
        if self._text("version") == "":
            raise ValueError("the output is empty")
        if (
            "ipvs" in self.seen
            and not self.lacks_cat
            and not re.search(r"(?s)Inter-\|.*Linux version", self.seen["ipvs"].text)
        ):
            raise ValueError("the end of the output is missing")

    @property
    def in_use(self) -> bool:
        """Whether the running mode's own chains still lead into another's, as they do until its first sync."""
        return any(
            self.facts.running in _owners(jump.source) and jump.target in chains
            for family in _FAMILIES
            for chains in [self._chains(family)]
            for jump in self._tables[family].jumps
        )

    @cached_property
    def bystanders(self) -> str:
        """What else a flush of IPVS would take, if one is needed."""
        if self.facts.force or not self._needs_flush:
            return ""
        if not self.lacks_cat:
            return listed([f"the virtual server {server}" for server in self._servers[1]], 3)
        has_synced = any(self._members.get(f"KUBE-{six}CLUSTER-IP") for six in ("", "6-"))
        return (
            ""
            if self.facts.spared == () and has_synced
            else "any other program's virtual server, which the image cannot list,"
        )

    @property
    def borrowed(self) -> str:
        """The rules of other programs' chains that lead into an old chain, which therefore cannot go."""
        return listed(
            [
                f"-A {jump.text}"
                for family, tables in self._tables.items()
                for chains in [self._chains(family)]
                for jump in tables.jumps
                if jump.target in chains and jump.source in tables.chains and not _owners(jump.source)
            ]
        )

    def removal(self) -> list[list[Command]]:
        """Return groups of commands to run in order. ipsets go last, since they tell which virtual servers are ours."""
        groups = zip_longest(*(self._restores(family) for family in self._tables))
        first, *more = [[command for command in group if command] for group in groups] or [[]]
        if self._nft_tables:
            first.append(Command("nft", ("nft", "; ".join(f"delete {table}" for table in self._nft_tables))))
        if self._needs_flush and not self.bystanders:
            first.append(_FLUSH)
        if not first and self._sets and not self.bystanders:
            script = "".join(f"destroy {name}\n" for name in self._sets)
            first.append(Command("ipset", ("ipset", "restore", "-file", f"{INPUT}/ipset"), script))
        return [first, *more] if first else []

    def _text(self, listing: str) -> str | None:
        return self.seen[listing].text if listing in self.seen and self.seen[listing].code == 0 else None

    def _is_missing(self, listing: str) -> bool:
        return listing in self.seen and self.seen[listing].code is None

    @cached_property
    def _tables(self) -> dict[str, netfilter.Tables]:
        """The chains by the program that writes them, such as `ip6tables` or `iptables-legacy`."""
        texts = {family: [self._text(f"{family}-{table}") for table in _TABLES] for family in _FAMILIES}
        texts |= {family: [*netfilter.split_dump(self._text(family) or "")] for family in self._other_families}
        return {family: netfilter.tables([each for each in own if each is not None]) for family, own in texts.items()}

    @property
    def _other_families(self) -> list[str]:
        return [f"{family}-{self.other_variant}" for family in _FAMILIES if self.other_variant]

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        sets = {} if (text := self._text("ipset")) is None else netfilter.ipsets(text)
        return {name: members for name, members in sets.items() if _SETS.fullmatch(name)}

    @property
    def _sets(self) -> list[str]:
        return [] if self.facts.running == "ipvs" else sorted(self._members)

    @property
    def _nft_tables(self) -> list[str]:
        if self.facts.running == "nftables" or (text := self._text("nft")) is None:
            return []
        return [f"table {each}" for each in nftables.table_names(text) if is_nft_table_of_kube_proxy(each)]

    @property
    def _has_device(self) -> bool:
        if self.facts.running == "ipvs" or "ipvs" not in self.seen:
            return False
        if self.lacks_cat:
            return "device" in self.seen and self.seen["device"].code == 0
        return bool(re.search(rf"(?m)^ *{DEVICE}:", self.seen["ipvs"].text))

    @property
    def _needs_flush(self) -> bool:
        if self.lacks_cat and self._is_missing("device"):  # only the sets then show that ipvs mode has run
            return bool(self._sets) and not self.is_flushed
        return self._has_device or bool(self._servers[0])

    @cached_property
    def _servers(self) -> tuple[list[VirtualServer], list[VirtualServer]]:
        """kube-proxy's virtual servers, and everybody else's. It lists those of present Services in its sets."""
        if self.facts.running == "ipvs" or "ipvs" not in self.seen:
            return [], []
        own = set()
        for name, members in self._members.items():
            if port_set := re.search(r"(?<!CHECK-)NODE-PORT-(TCP|UDP)", name):
                own |= {f"{port_set[1].lower()}:{port}" for port in members}
            elif "LOOP-BACK" not in name:
                own |= set(members)

        def is_own(server: VirtualServer) -> bool:
            port = f"{server.protocol}:{server.port}"
            spared = self.facts.spared
            if not own.isdisjoint([port, f"{server.address},{port}"]):
                return True
            if spared is None or server.address is None:
                return False
            return not any(server.address in addresses.network(each) for each in spared)

        found = ipvs.parse(self.seen["ipvs"].text)
        return [each for each in found if is_own(each)], [each for each in found if not is_own(each)]

    def _is_old(self, modes: set[str]) -> bool:
        # While the device stays, ipvs's chains keep the node's own ports closed on the Services' addresses.
        return bool(modes) and self.facts.running not in modes and not ("ipvs" in modes and self.bystanders)

    def _is_unused(self, family: str) -> bool:
        """Return whether these are the other variant's tables, while the running mode's chains are in the usual one."""
        return family in self._other_families and ("nat", "KUBE-SERVICES") in self._tables[_FAMILIES[0]].chains

    def _chains(self, family: str) -> set[Chain]:
        tables = self._tables[family]
        is_unused = self._is_unused(family)
        old = {chain for chain in tables.chains if self._is_old(_owners(chain)) or (is_unused and _owners(chain))}
        is_borrowed = any(jump.target[1] == "KUBE-MARK-MASQ" and not _owners(jump.source) for jump in tables.jumps)
        return old - _MASQUERADING if is_borrowed or self.facts.kubelet_masquerades else old

    def _entrances(self, family: str) -> list[Jump]:
        """Return the rules that an old mode has put in the kernel's built-in chains."""
        tables = self._tables[family]
        chains = self._chains(family)
        old_comments = [comment for comment, mode in _JUMPS.items() if self._is_old({mode})]
        return [
            jump
            for jump in tables.jumps
            if jump.source not in tables.chains
            and (jump.target in chains or (_owners(jump.target) and any(text in jump.text for text in old_comments)))
        ]

    def _restores(self, family: str) -> Iterator[Command]:
        """Yield the commands that delete the old chains. A chain can go only when nothing leads into it."""
        chains = self._chains(family)
        entrances = self._entrances(family)
        order = TopologicalSorter[Chain](dict.fromkeys(sorted(chains), ()))
        for jump in self._tables[family].jumps:
            if jump.source in chains and jump.target in chains:
                order.add(jump.target, jump.source)
        ordered = list(order.static_order())
        if not (ordered or entrances):
            return
        for start in range(0, max(len(ordered), 1), _CHAINS_AT_ONCE):
            some = ordered[start : start + _CHAINS_AT_ONCE]
            # Declaring a chain empties it.
            lines = [(table, f":{name} - [0:0]") for table, name in some]
            lines += [(jump.source[0], f"-D {jump.text}") for jump in entrances if start == 0]
            lines += [(table, f"-X {name}") for table, name in some]
            script = "".join(
                "".join([f"*{table}\n", *(f"{line}\n" for _, line in group), "COMMIT\n"])
                for table, group in groupby(sorted(lines, key=lambda each: each[0]), key=lambda each: each[0])
            )
            yield Command(family, (f"{family}-restore", "--wait=30", "--noflush", f"{INPUT}/{family}"), script)


def listings_for(running: str) -> list[Command]:
    """Return the listings that can show something of another mode."""
    own = {"ipvs": ("ipset", "ipvs"), "nftables": ("nft",)}.get(running, ())
    return [command for name, command in LISTINGS.items() if name not in own]


def _owners(chain: Chain) -> set[str]:
    return modes_with_chain(*chain)
