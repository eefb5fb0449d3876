"""Removes the other mode's rules from each node, once a change of the proxy mode has reached it."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from kubectl_kproxy.checks import mode_switch
from kubectl_kproxy.dataplane.cleanup import command_pod, leftovers, node_cleanup, old_rules
from kubectl_kproxy.dataplane.cleanup.command_pod import CommandRunner
from kubectl_kproxy.dataplane.cleanup.node_cleanup import Cleaned, CleanupReason
from kubectl_kproxy.dataplane.cleanup.old_rules import NodeFacts
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Finding, Node, Pod, Reading
from kubectl_kproxy.observe.reader import Reader
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.rollout.policy import Policy


@dataclass
class RuleCleaner:
    """Cleans nodes during a rollout, and remembers the results."""

    api: Api
    reader: Reader
    policy: Policy
    # What the nodes come from and go to in this run, and every mode that they may run meanwhile.
    before: Installation
    after: Installation
    modes: set[str]
    # What nodes ran before this run touched them. It fills as their turns come.
    readings: Mapping[str, Reading]

    # Why no node is cleaned, if none is.
    obstacle: str = ""
    # Of each node that has been given a new kube-proxy.
    results: dict[str, Cleaned] = field(default_factory=dict)
    _removed: dict[tuple[str, str], Cleaned] = field(default_factory=dict)
    # The change that the pod was made from, for whose mode each node was cleaned.
    _tokens: dict[str, str | None] = field(default_factory=dict)
    _ran_ipvs: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.is_switch = len(self.modes) > 1
        if self.is_switch:
            self.obstacle = self._refusal()

    @property
    def is_active(self) -> bool:
        """Whether the mode changes, and the old rules will be removed."""
        return self.is_switch and not self.obstacle

    def forecast(self) -> Iterator[Finding]:
        """Yield findings that say what will happen to the old rules."""
        old = self.before.best_guess
        new = self.after.best_guess
        if self.is_active:
            message = "after a node runs the new mode, privileged helper pods remove the old mode's rules"
            yield Finding("note", message, "to keep the old rules, add --keep-rules", FindingReason.MODE_SWITCH)
            if (old.mode, new.mode) == ("ipvs", "iptables") and (spared := old.value(mode_switch.EXCLUDED)):
                message = (
                    "kube-proxy's image can only flush all of IPVS. "
                    "On nodes where another program has a virtual server in "
                    f"{mode_switch.EXCLUDED.text(spared)}, the ipvs rules stay"
                )
                yield Finding("warning", message, reason=FindingReason.SHARED_IPVS)
        elif self.is_switch and (harm := leftovers.rules(old.mode, new)):
            hint = "remove them afterwards, as a user who may create Jobs: kubectl kproxy cleanup"
            yield Finding(
                "warning", f"the {old.mode} rules stay ({self.obstacle}): {harm}", hint, FindingReason.STALE_RULES
            )

    def expect(self, node: Node, aim: Installation) -> None:
        """Note that a node is getting a kube-proxy of `aim`, so that it is reported if it is never cleaned."""
        if self.is_active or any(leftovers.rules(mode, aim.best_guess) for mode in self.modes):
            why = f"the rules were not removed ({self.obstacle or 'the new kube-proxy was not verified'})"
            self.results[node.name] = Cleaned(CleanupReason.OLD_RULES_STAY, why)
        else:
            self.results.pop(node.name, None)

    def forget_if_clean(self, node: Node) -> None:
        """Stop calling a node clean, since it is getting the rules of another mode."""
        if (result := self.results.get(node.name)) and result.is_clean:
            del self.results[node.name]
            self._tokens.pop(node.name, None)

    def clean(self, node: Node, pod: Pod, aim: Installation, stop: threading.Event) -> None:
        """Remove the rules of every mode but the one that the node's kube-proxy reports."""
        reading = self.reader.read(pod, aim.on(node))
        if isinstance(reading, Reading):
            earlier = self.readings.get(node.name)
            self._ran_ipvs |= {node.name for each in (earlier, reading) if each and each.mode == "ipvs"}
            ranges = (each.best_guess.value(mode_switch.EXCLUDED) or () for each in (self.before, self.after))
            spared = tuple(itertools.chain(*ranges)) if node.name in self._ran_ipvs else None
            left = min(self.modes - {reading.mode}, default="")
            facts = NodeFacts.on(node, reading.mode, left, spared=spared)
            runner = self._runner(aim, node.name, stop, pod)
            runner.sweep()
            result = node_cleanup.clean(runner, facts)
        else:
            result = Cleaned(CleanupReason.MODE_UNKNOWN, f"the running mode cannot be read: {reading.detail}")
        # The canary is cleaned twice: with its trial pod, and after it. The first result tells more.
        key = node.name, aim.best_guess.mode
        if result.reason in (CleanupReason.NO_OLD_RULES, CleanupReason.OLD_RULES_UNKNOWN):
            result = self._removed.get(key, result)
        if result.reason in (CleanupReason.OLD_RULES_REMOVED, CleanupReason.OLD_RULES_UNKNOWN):
            self._removed[key] = result
        if not stop.is_set():
            self.results[node.name] = result
            self._tokens[node.name] = pod.token

    def forget_ended_trials(self, pods: Iterable[Pod]) -> None:
        """Withdraw the result for each node that has gone back to other settings since it was cleaned."""
        for pod in pods:
            if self._tokens.get(pod.node, pod.token) != pod.token and self.results[pod.node].is_clean:
                self.results[pod.node] = Cleaned(
                    CleanupReason.OLD_RULES_STAY, "the temporary change ended after the rules were removed"
                )

    def _runner(self, aim: Installation, node: str, stop: threading.Event, owner: Pod | None = None) -> CommandRunner:
        seconds = max(command_pod.SECONDS, self.policy.node_timeout)
        return CommandRunner(
            self.api, aim.namespace, node, aim.container["image"], stop, seconds, aim.template["spec"], owner
        )

    def _refusal(self) -> str:
        if self.policy.keep_rules:
            return "--keep-rules"
        if self.policy.no_wait:
            return "--no-wait"
        try:
            if missing := command_pod.missing_permission(self.api, self.after.namespace):
                return missing
            self._runner(self.after, next(iter(self.readings), "any"), threading.Event()).dry_run(
                old_rules.listings_for("")
            )
        except KproxyError as error:
            return f"the helper pod that removes them was rejected: {error.message}"
        return ""
