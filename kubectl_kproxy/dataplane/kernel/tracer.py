"""Follows a packet through the rules, from the hook down, as the kernel would.

Where a rule may or may not match, it goes both ways. So the result is every way in which the packet can end.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from kubectl_kproxy.dataplane.kernel.packet import NOT_UNDERSTOOD, Packet
from kubectl_kproxy.dataplane.kernel.routing import Routing
from kubectl_kproxy.dataplane.kernel.ruleset import Chain, Hook, Rule, Table

# The kernel allows fewer levels of jumps, so more than these are a loop.
_DEEPEST = 64


class TooComplex(ValueError):
    """The rules loop, or following them takes more steps than are allowed."""


class Where(NamedTuple):
    """A rule, or with none a chain's policy."""

    table: Table
    chain: Chain
    rule: Rule | None

    def __str__(self) -> str:
        what = f'rule "{self.rule.text}"' if self.rule else "policy DROP"
        return f"{self.table}, chain {self.chain.name}, {what}"


class Ending(NamedTuple):
    """How a packet leaves a chain, a hook or the node."""

    verdict: Literal["accept", "drop", "return"]
    packet: Packet
    # What dropped it or last changed its destination: a place in the rules, or a sysctl.
    cause: Where | str | None = None


class Tracer:
    """Follows packets through some tables. `steps` bounds the rules that it tests for all of them together."""

    def __init__(self, tables: Iterable[Table], routing: Routing, steps: int) -> None:
        self._routing = routing
        self._steps = steps
        # Every rule that a packet has matched, or may have.
        self.visited: list[Where] | None = None
        # Whether a rule that is not understood may have matched. The caller resets it.
        self.has_guessed = False
        self._hooked: dict[tuple[str, Hook], list[tuple[Table, Chain]]] = defaultdict(list)
        hooked = [(table, chain) for table in tables for chain in table.chains.values() if chain.hook]
        for table, chain in sorted(hooked, key=lambda each: each[1].priority):
            for family in table.families:
                assert chain.hook
                self._hooked[family, chain.hook].append((table, chain))

    def arrive(self, packet: Packet) -> list[Ending]:
        """Follow a packet through its first hook, in which kube-proxy chooses an endpoint."""
        return self.through("output" if packet.source_type == "local" else "prerouting", Ending("accept", packet))

    def cross(self, packet: Packet) -> Iterator[Ending]:
        """Yield each way in which a packet ends: dropped, delivered to the node, or sent on."""
        for arrived in self.arrive(packet):
            if arrived.verdict == "drop":
                yield arrived
            else:
                yield from self._route(arrived)

    def forward(self, ending: Ending) -> list[Ending]:
        """Follow a packet that the node is to pass on to another host."""
        packet = ending.packet
        if sysctl := self._routing.not_forwarding.get(packet.family):
            return [Ending("drop", packet, sysctl)]
        packet = packet._replace(outgoing=self._routing.interface_to(packet.destination))
        return self.through("forward", ending._replace(packet=packet))

    def through(self, hook: Hook, start: Ending) -> list[Ending]:
        """Follow a packet through every chain at one hook."""
        dropped: list[Ending] = []
        alive = [start]
        for table, chain in self._hooked.get((start.packet.family, hook), ()):
            passed: dict[Packet, Ending] = {}
            for earlier in alive:
                for ending in self._run_hooked(table, chain, earlier):
                    if ending.verdict == "drop":
                        dropped.append(ending)
                    else:
                        passed.setdefault(ending.packet, ending)
            alive = list(passed.values())
        return [*alive, *dropped]

    def _route(self, arrived: Ending) -> list[Ending]:
        packet = arrived.packet
        is_own = packet.source_type == "local"
        if packet.destination_type == "local":
            packet = packet._replace(incoming="lo" if is_own else packet.incoming, outgoing="")
            return self.through("input", arrived._replace(packet=packet))
        routed = [arrived] if is_own else self.forward(arrived)
        return [
            ending
            for each in routed
            for ending in (self.through("postrouting", each) if each.verdict == "accept" else [each])
        ]

    def _run_hooked(self, table: Table, chain: Chain, earlier: Ending) -> list[Ending]:
        """Follow a packet through a chain that the kernel calls, and apply its policy."""
        states = earlier.packet.states
        is_translated = ("snat" if chain.hook in ("input", "postrouting") else "dnat") in states
        if chain.is_nat and (is_translated or "new" not in states):
            return [earlier]
        endings = []
        for verdict, packet, cause in self._run(table, chain, earlier.packet, 0):
            if verdict == "return" and chain.policy == "drop":
                endings.append(Ending("drop", packet, Where(table, chain, None)))
            else:
                endings.append(Ending("drop" if verdict == "drop" else "accept", packet, cause or earlier.cause))
        return endings

    def _run(self, table: Table, chain: Chain, start: Packet, depth: int) -> list[Ending]:
        rules = chain.rules_for(start)
        self._steps -= len(rules) + 1
        if self._steps < 0 or depth > _DEEPEST:
            raise TooComplex("the rules loop, or are too many to follow")
        endings: list[Ending] = []
        alive = [start]
        for rule in rules:
            following: list[Packet] = []
            for packet in alive:
                matches = self._test(rule, packet)
                if not matches:
                    following.append(packet)
                if matches is not False:
                    self._apply(Where(table, chain, rule), packet, depth, endings, following)
            if len(following) > 1:
                following = list(dict.fromkeys(following))
                self._steps -= len(following)
            if not following or self._steps < 0:
                break
            alive = following
        else:
            endings += [Ending("return", packet) for packet in alive]
        if self._steps < 0:
            raise TooComplex("the rules are too many to follow")
        return endings

    def _test(self, rule: Rule, packet: Packet) -> bool | None:
        result: bool | None = True
        for match in rule.matches:
            meets = match.test(packet)
            if meets is False:
                return False
            if meets is None:
                result = None
        if result is None and NOT_UNDERSTOOD in rule.matches:
            self.has_guessed = True
        return result

    def _apply(self, where: Where, packet: Packet, depth: int, endings: list[Ending], following: list[Packet]) -> None:
        """Do what a rule says. The packet joins the `endings` of the chain, or those `following` to the next rule."""
        assert where.rule
        if self.visited is not None:
            self.visited.append(where)
        kind, argument = where.rule.action
        if kind == "jump" or kind == "goto":
            target = where.table.chains.get(argument)
            inner = self._run(where.table, target, packet, depth + 1) if target else [Ending("return", packet)]
            for ending in inner:
                if ending.verdict == "return" and kind == "jump":
                    following.append(ending.packet)
                else:
                    endings.append(ending)
        elif kind == "mark":
            kept, flipped = argument
            following.append(packet._replace(mark=packet.mark & kept ^ flipped))
        elif kind == "notrack":
            following.append(packet._replace(states=frozenset({"untracked"})))
        else:
            endings.append(self._end(where, packet))

    def _end(self, where: Where, packet: Packet) -> Ending:
        assert where.rule
        kind, argument = where.rule.action
        if kind == "dnat":
            host, port = argument
            translated = packet._replace(
                destination=host,
                port=port or packet.port,
                destination_type=self._routing.type_of(host),
                states=packet.states | {"dnat"},
            )
            return Ending("accept", translated, where)
        if kind == "masquerade":
            return Ending("accept", packet._replace(states=packet.states | {"snat"}))
        if kind in ("drop", "divert"):
            return Ending("drop", packet, where)
        return Ending("accept" if kind == "accept" else "return", packet)
