"""Removes from one node what proxy modes that no longer run there have left."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from kubectl_kproxy.dataplane.cleanup import old_rules
from kubectl_kproxy.dataplane.cleanup.command_pod import CommandRunner
from kubectl_kproxy.dataplane.cleanup.old_rules import Leftovers, NodeFacts
from kubectl_kproxy.dataplane.programs import Command, Output
from kubectl_kproxy.errors import KproxyError, LockLost
from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.reports.base import VerdictRow


class CleanupReason(StrEnum):
    """How the clean-up of one node has ended. These are in the JSON, so no value is ever changed."""

    NO_OLD_RULES = "NoOldRules"
    OLD_RULES_REMOVED = "OldRulesRemoved"
    OLD_RULES_STAY = "OldRulesStay"
    OLD_RULES_UNKNOWN = "OldRulesUnknown"
    OLD_RULES_IN_USE = "OldRulesInUse"
    CLEANUP_FAILED = "CleanupFailed"
    MODE_UNKNOWN = "ModeUnknown"
    SHARED_IPVS = "SharedIPVS"
    NOT_READY = "NotReady"


# The other IP family's first sync can come a little after the one that showed the node working.
_TRIES_WHILE_IN_USE = 4
# A busy containerd can lose the end of a container's output, and a kubelet can rotate its beginning away.
_TRIES_WHILE_CUT = 4
_AGAIN = "kubectl kproxy cleanup{nodes}"
# For each reason, the node's state and what to do about it.
_WORDS = {
    CleanupReason.NO_OLD_RULES: ("clean", ""),
    CleanupReason.OLD_RULES_REMOVED: ("cleaned", ""),
    CleanupReason.OLD_RULES_STAY: ("holds", f"to remove them: {_AGAIN}"),
    CleanupReason.OLD_RULES_UNKNOWN: ("unknown", f"check with an image that has the tools: {_AGAIN} --image IMAGE"),
    CleanupReason.OLD_RULES_IN_USE: ("holds", f"remove that rule, then run: {_AGAIN}"),
    CleanupReason.CLEANUP_FAILED: ("holds", f"try again, or reboot: {_AGAIN}"),
    CleanupReason.SHARED_IPVS: (
        "holds",
        (
            "on the node, remove kube-proxy's virtual servers with `ipvsadm -D` and `ip link delete "
            f"{old_rules.DEVICE}`, then run: {_AGAIN}\nto remove the other programs' virtual servers too: "
            f"{_AGAIN} --force"
        ),
    ),
    CleanupReason.MODE_UNKNOWN: (
        "skipped",
        "the rules of a mode that may be running are never removed. See: kubectl kproxy status",
    ),
    CleanupReason.NOT_READY: ("skipped", ""),
}
_MOST_NAMED = 5


@dataclass(frozen=True)
class Cleaned:
    """The result of the clean-up of one node."""

    reason: CleanupReason
    detail: str
    # What has to be done before another try, where the failure shows that.
    remedy: str = ""

    @property
    def state(self) -> str:
        """The word that reports use for the result."""
        return _WORDS[self.reason][0]

    @property
    def is_clean(self) -> bool:
        """Whether the node was seen to have no old rules."""
        return self.state in ("clean", "cleaned")


def rows(results: Mapping[str, Cleaned]) -> list[VerdictRow]:
    """Return a report's row for each node, in the order of their names."""
    return [VerdictRow(name, each.state, each.detail, each.reason) for name, each in sorted(results.items())]


def warnings(results: Mapping[str, Cleaned]) -> Iterator[Finding]:
    """Yield a warning for each reason why nodes are not seen to be clean, with the first node's detail."""
    groups: dict[CleanupReason, list[str]] = defaultdict(list)
    for name, each in sorted(results.items()):
        if not each.is_clean:
            groups[each.reason].append(name)
    for reason, names in groups.items():
        nodes = "".join(f" --node {name}" for name in names) if len(names) <= _MOST_NAMED else ""
        message = f"old rules may remain on {listed(names)}: {results[names[0]].detail}"
        remedy = results[names[0]].remedy
        hint = f"{remedy}, then run: {_AGAIN.format(nodes=nodes)}" if remedy else _WORDS[reason][1].format(nodes=nodes)
        yield Finding("warning", message, hint, reason)


def clean(runner: CommandRunner, facts: NodeFacts, *, dry_run: bool = False) -> Cleaned:
    """List the old rules, remove them, and list them again. What is reported as gone was seen to be gone."""
    try:
        return _clean(runner, facts, dry_run=dry_run)
    except LockLost:
        raise
    except KproxyError as error:
        return Cleaned(CleanupReason.CLEANUP_FAILED, f"the clean-up did not finish: {error.message}", error.hint)


def _clean(runner: CommandRunner, facts: NodeFacts, *, dry_run: bool) -> Cleaned:
    found = _list_rules(runner, Leftovers(facts), old_rules.listings_for(facts.running))
    for _ in range(_TRIES_WHILE_IN_USE):
        if found.in_use:
            runner.api.runtime.sleep(2)
            found = _list_rules(runner, found, _listings_after({"iptables", "ip6tables"}))
    if found.in_use:
        return Cleaned(CleanupReason.OLD_RULES_IN_USE, f"{facts.running} mode has not replaced {found.summary} yet")
    if not found:
        return _unless_unknown(Cleaned(CleanupReason.NO_OLD_RULES, "no old rules"), listed(found.missing_tools))
    if found.borrowed:
        return Cleaned(
            CleanupReason.OLD_RULES_IN_USE, f"another program's rule jumps to the old chains: {found.borrowed}"
        )
    return _forecast(found) if dry_run else _remove(runner, found)


def _forecast(found: Leftovers) -> Cleaned:
    """Return what a dry run reports for these leftovers."""
    if not found.bystanders:
        return Cleaned(CleanupReason.OLD_RULES_STAY, found.summary)
    if found.removal():
        detail = f"{found.summary}; the ipvs rules will stay, to protect {found.bystanders}"
        return Cleaned(CleanupReason.OLD_RULES_STAY, detail)
    return _shared_ipvs(found)


def _remove(runner: CommandRunner, found: Leftovers) -> Cleaned:
    """Remove the leftovers round by round, until none can be removed or a round changes nothing."""
    at_first = found.summary
    missing = listed(found.missing_tools)
    while groups := found.removal():
        outputs: list[tuple[Command, Output]] = []
        for group in groups:
            ended = runner.run(group)
            outputs += [(command, ended[command.name]) for command in group]
        touched = {command.name for command, _ in outputs}
        # A flush of IPVS takes some of the sets with it.
        if "ipvs" in touched:
            touched.add("ipset")
        is_flushed = found.is_flushed or any(each.name == "ipvs" and output.code == 0 for each, output in outputs)
        found = _list_rules(runner, replace(found, is_flushed=is_flushed), _listings_after(touched))
        if found.removal() == groups:
            why = next((_complaint(*each) for each in outputs if each[1].code != 0), "no command reported an error")
            return Cleaned(CleanupReason.CLEANUP_FAILED, f"{found.summary} could not be removed: {why}")
    if found.bystanders:
        return _shared_ipvs(found)
    return _unless_unknown(Cleaned(CleanupReason.OLD_RULES_REMOVED, f"removed {at_first}"), missing)


def _shared_ipvs(found: Leftovers) -> Cleaned:
    detail = f"{found.summary} stay: the image can only flush all of IPVS, which would also remove {found.bystanders}"
    return Cleaned(CleanupReason.SHARED_IPVS, detail)


def _unless_unknown(clean: Cleaned, missing_tools: str) -> Cleaned:
    if not missing_tools:
        return clean
    seen = clean.detail if clean.reason is CleanupReason.OLD_RULES_REMOVED else "no old rules were found"
    return Cleaned(
        CleanupReason.OLD_RULES_UNKNOWN,
        f"{seen}, but the image does not have {missing_tools}, so some rules cannot be listed",
    )


def _listings_after(commands: set[str]) -> list[Command]:
    """Return the listings that show what these commands have done."""
    usual = [each for name, each in old_rules.LISTINGS.items() if commands & {name, name.partition("-")[0]}]
    return [*usual, *(each for name, each in old_rules.NFT_VARIANT.items() if name in commands)]


def _list_rules(
    runner: CommandRunner, earlier: Leftovers, listings: Sequence[Command], tries: int = _TRIES_WHILE_CUT
) -> Leftovers:
    found = replace(earlier, seen={**earlier.seen, **runner.run(listings)})
    if old_rules.LISTINGS["ipvs"] in listings and found.lacks_cat:
        found = replace(found, seen={**found.seen, **runner.run([old_rules.DEVICE_TEST])})
    if old_rules.LISTINGS["version"] in listings and found.other_variant == "nft":
        found = replace(found, seen={**found.seen, **runner.run(list(old_rules.NFT_VARIANT.values()))})
    if name := found.blind_to:
        raise KproxyError(_complaint(old_rules.LISTINGS[name], found.seen[name]))
    try:
        found.require_whole()
    except ValueError as error:
        if tries > 1:
            return _list_rules(runner, earlier, listings, tries - 1)
        why = "the node is too busy, or the rules exceed the kubelet's log size limit"
        raise KproxyError(f"the list of rules is incomplete ({error}): {why}") from None
    return found


def _complaint(command: Command, output: Output) -> str:
    last_line = output.text.strip().rpartition("\n")[2]
    return f"{command.words[0]} {'cannot be run' if output.code is None else 'failed'}: {last_line}"
