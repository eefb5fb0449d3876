"""Removing from one node what proxy modes that no longer run there have left."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kubectl_kproxy.cluster.errand import Errands
from kubectl_kproxy.errors import KproxyError, LockLost
from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.plan import old_rules
from kubectl_kproxy.plan.old_rules import Command, Leftovers, Output, Terms
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.reports.base import VerdictRow

# The other IP family's first sync can come a little after the one that showed the node working.
_LOOKS_WHILE_IN_USE = 4
# A busy containerd can lose the end of a container's output, and a kubelet can rotate its beginning away.
_LOOKS_WHILE_CUT = 4
_AGAIN = "kubectl kproxy cleanup{nodes}"
# For each reason, the node's state and what to do about it.
_WORDS = {
    Reason.NO_OLD_RULES: ("clean", ""),
    Reason.OLD_RULES_REMOVED: ("cleaned", ""),
    Reason.OLD_RULES_STAY: ("holds", f"remove them: {_AGAIN}"),
    Reason.OLD_RULES_UNKNOWN: ("unknown", f"check with an image that has the tools: {_AGAIN} --image IMAGE"),
    Reason.OLD_RULES_IN_USE: ("holds", f"once nothing leads into them: {_AGAIN}"),
    Reason.CLEANUP_FAILED: ("holds", f"try again, or reboot: {_AGAIN}"),
    Reason.SHARED_IPVS: (
        "holds",
        f"on the node, remove kube-proxy's with `ipvsadm -D` and `ip link delete {old_rules.DEVICE}`, then: {_AGAIN}\n"
        f"or flush the others too: {_AGAIN} --force",
    ),
    Reason.MODE_UNKNOWN: ("skipped", "the rules of a mode that may run are never removed; see: kubectl kproxy status"),
    Reason.NOT_READY: ("skipped", ""),
}
_MOST_NAMED = 5


@dataclass(frozen=True)
class Cleaned:
    reason: Reason
    detail: str

    @property
    def state(self) -> str:
        return _WORDS[self.reason][0]

    @property
    def is_clean(self) -> bool:
        return self.state in ("clean", "cleaned")


def rows(results: Mapping[str, Cleaned]) -> list[VerdictRow]:
    return [VerdictRow(name, each.state, each.detail, each.reason) for name, each in sorted(results.items())]


def warnings(results: Mapping[str, Cleaned]) -> Iterator[Finding]:
    """One for each way in which nodes are not seen to be clean, in the words of the first of them."""
    groups: dict[Reason, list[str]] = defaultdict(list)
    for name, each in sorted(results.items()):
        groups[each.reason] += [] if each.is_clean else [name]
    for reason, names in groups.items():
        if names:
            nodes = "".join(f" --node {name}" for name in names) * (len(names) <= _MOST_NAMED)
            message = f"old rules may be left on {listed(names)}: {results[names[0]].detail}"
            yield Finding("warning", message, _WORDS[reason][1].format(nodes=nodes), reason)


def clean(errands: Errands, terms: Terms, *, dry_run: bool = False) -> Cleaned:
    """Look, remove, and look again until nothing is left: what is reported as gone was seen to be gone."""
    try:
        return _clean(errands, terms, dry_run)
    except LockLost:
        raise
    except KproxyError as error:
        return Cleaned(Reason.CLEANUP_FAILED, f"the clean-up did not finish: {error.message}")


def _clean(errands: Errands, terms: Terms, dry_run: bool) -> Cleaned:
    found = _look(errands, Leftovers(terms), old_rules.looks(terms.running))
    for _ in range(_LOOKS_WHILE_IN_USE):
        if found.in_use:
            errands.api.runtime.sleep(2)
            found = _look(errands, found, _looks_after({"iptables", "ip6tables"}))
    if found.in_use:
        return Cleaned(Reason.OLD_RULES_IN_USE, f"{terms.running} mode has not taken over from {found.summary}")
    missing = listed(found.missing_tools)
    if not found:
        return _unless_unknown(Cleaned(Reason.NO_OLD_RULES, "no old rules"), missing)
    if found.borrowed:
        return Cleaned(Reason.OLD_RULES_IN_USE, f"another program's rule leads into the old chains: {found.borrowed}")
    at_first = found.summary
    while not dry_run and (groups := found.removal()):
        outputs: list[tuple[Command, Output]] = []
        for group in groups:
            ended = errands.run(group)
            outputs += [(command, ended[command.name]) for command in group]
        touched = {command.name for command, _ in outputs}
        # A flush of IPVS takes some of the sets with it.
        touched |= {"ipset"} if "ipvs" in touched else set()
        is_flushed = found.is_flushed or any(each.name == "ipvs" and output.code == 0 for each, output in outputs)
        found = _look(errands, replace(found, is_flushed=is_flushed), _looks_after(touched))
        if found.removal() == groups:
            why = next((_complaint(*each) for each in outputs if each[1].code != 0), "no command complained")
            return Cleaned(Reason.CLEANUP_FAILED, f"{found.summary} could not be removed: {why}")
    if dry_run and found.bystanders and found.removal():
        return Cleaned(Reason.OLD_RULES_STAY, f"{at_first}; those of ipvs will stay, to spare {found.bystanders}")
    if found.bystanders:
        detail = f"{found.summary} stay: the image can only flush all of IPVS, which would take {found.bystanders} too"
        return Cleaned(Reason.SHARED_IPVS, detail)
    if dry_run:
        return Cleaned(Reason.OLD_RULES_STAY, at_first)
    return _unless_unknown(Cleaned(Reason.OLD_RULES_REMOVED, f"removed {at_first}"), missing)


def _unless_unknown(clean: Cleaned, missing_tools: str) -> Cleaned:
    if not missing_tools:
        return clean
    seen = clean.detail if clean.reason is Reason.OLD_RULES_REMOVED else "none was seen"
    return Cleaned(Reason.OLD_RULES_UNKNOWN, f"{seen}, but the image lacks {missing_tools}, so not all can be listed")


def _looks_after(commands: set[str]) -> list[Command]:
    return [look for name, look in old_rules.LOOKS.items() if name.partition("-")[0] in commands]


def _look(errands: Errands, earlier: Leftovers, looks: Sequence[Command], tries: int = _LOOKS_WHILE_CUT) -> Leftovers:
    found = replace(earlier, seen={**earlier.seen, **errands.run(looks)})
    if old_rules.LOOKS["ipvs"] in looks and found.lacks_cat:
        found = replace(found, seen={**found.seen, **errands.run([old_rules.LOOK_FOR_DEVICE])})
    if name := found.blind_to:
        raise KproxyError(_complaint(old_rules.LOOKS[name], found.seen[name]))
    try:
        found.require_whole()
    except ValueError as error:
        if tries > 1:
            return _look(errands, earlier, looks, tries - 1)
        why = "the node is too busy, or has more rules than its kubelet keeps of a log"
        raise KproxyError(f"the list of rules keeps arriving cut ({error}): {why}") from None
    return found


def _complaint(command: Command, output: Output) -> str:
    last_line = output.text.strip().rpartition("\n")[2]
    return f"{command.words[0]} {'cannot be run' if output.code is None else 'failed'}: {last_line}"
