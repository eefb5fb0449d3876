"""The verdict on one node, and verdicts as the rows and lines of a report."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubectl_kproxy.model import in_words, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import Grade, Trait, VerdictRule
from kubectl_kproxy.observe.verdict_table import HINTS_BY_QUOTE, RULES
from kubectl_kproxy.reports.base import VerdictRow
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.syntax.duration import roughly

_MOST_LINES = 10


@dataclass(frozen=True, slots=True)
class Verdict:
    """How one node does, and the evidence for that."""

    reason: NodeReason
    # What goes into the reason's message.
    facts: tuple[str, ...] = ()
    # kube-proxy's own words.
    quote: str = ""
    # For how long a pass has to hold before it counts, and for how long a failure was waited out.
    must_hold: float = 0
    waited: float = 0
    # Why the node's traffic says nothing about a change: TRAFFIC_DEAD if it fails anyway, or NOT_PROBED.
    traffic: NodeReason | None = None

    @property
    def rule(self) -> VerdictRule:
        """Its row in the table of verdicts."""
        return RULES[self.reason]

    @property
    def is_proven(self) -> bool:
        """Whether the node runs what it should."""
        return self.rule.grade is Grade.PROVEN

    @property
    def works(self) -> bool:
        """Whether kube-proxy was seen working, whatever it runs."""
        return self.rule.grade in (Grade.PROVEN, Grade.WORKING)

    @property
    def passes(self) -> bool:
        """Whether nothing speaks against the node."""
        return self.rule.grade in (Grade.PROVEN, Grade.WORKING, Grade.UNSEEN)

    @property
    def may_be_failure(self) -> bool:
        """Whether it is a failure, or a first sync that the log may show to have failed."""
        return self.is_failure or self.reason is NodeReason.FIRST_SYNC

    @property
    def is_failure(self) -> bool:
        """Whether something is seen to be wrong."""
        return self.rule.grade is Grade.FAILED

    @property
    def is_down(self) -> bool:
        """Whether no kube-proxy serves the node."""
        return self.has(Trait.DOWN)

    @property
    def state(self) -> str:
        """The word that a rollout and `verify` report."""
        return self.rule.grade.state

    @property
    def detail(self) -> str:
        """The reason's message, with the facts and kube-proxy's own words."""
        if self.quote and self.has(Trait.EXITED):
            return self.quote
        message = logs.without_urls(self.rule.message.format(*self.facts, ""))
        if self.waited:
            message += f" after {roughly(self.waited)}"
        return ": ".join(filter(None, [message, self.quote]))

    def has(self, trait: Trait) -> bool:
        """Return whether its reason has this trait."""
        return trait in self.rule.traits

    def advice(self, node: str, namespace: str = "", daemonset: str = "") -> str:
        """Return what to do about it on this node."""
        words = " ".join([*self.facts, self.quote])
        for pattern, hint in HINTS_BY_QUOTE.items():
            if re.search(pattern, words):
                return hint
        return self.rule.hint.format(node=node, describe=f"-n {namespace} describe daemonset {daemonset}")


VERIFIED = Verdict(NodeReason.VERIFIED)


def as_rows(verdicts: Mapping[str, Verdict]) -> list[VerdictRow]:
    """Return a report's row for each node, in the order of their names."""
    return [VerdictRow(name, each.state, each.detail, each.reason) for name, each in sorted(verdicts.items())]


def describe_shortfalls(rows: Sequence[VerdictRow]) -> list[str]:
    """Return a line for each way in which nodes fall short of verified."""
    groups: dict[tuple[str, str], list[VerdictRow]] = defaultdict(list)
    for row in rows:
        if row.state != "verified":
            groups[row.state, logs.without_particulars(row.detail)].append(row)
    lines = []
    for (state, _), alike in groups.items():
        word = "failing" if state == "failed" else in_words(state)
        lines.append(f"{listed([row.name for row in alike])} {word}: {alike[0].detail}")
    if len(lines) <= _MOST_LINES:
        return lines
    shown = lines[: _MOST_LINES - 1]
    return [*shown, f"and {len(lines) - len(shown)} more kinds of failure; -o json lists every node"]
