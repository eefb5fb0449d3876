"""Removing the other mode's rules from each node, once a change of the proxy mode has reached it."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubectl_kproxy.cluster import errand
from kubectl_kproxy.cluster.api import Api
from kubectl_kproxy.cluster.errand import Errands
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.model import Edit, Finding, Node, Pod, Reading
from kubectl_kproxy.nodes import cleanup
from kubectl_kproxy.nodes.cleanup import Cleaned
from kubectl_kproxy.nodes.reader import Reader
from kubectl_kproxy.options.configuration import MODE
from kubectl_kproxy.plan import check_mode, leftovers, old_rules
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.old_rules import Terms
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.rollout.policy import Policy


@dataclass
class Tidier:
    api: Api
    reader: Reader
    policy: Policy
    # What the nodes come from and go to in this run, and the edits of the change.
    before: Installation
    after: Installation
    edits: Sequence[Edit]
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
        self._modes = {self.before.best_guess.mode, self.after.best_guess.mode}
        # An unfinished change may have reached nodes with a mode that the objects never had.
        for edit in (edit for edit in self.edits if str(edit.place) in (MODE.field, f"--{MODE.flag}")):
            values = (each[-1] if isinstance(each, list) else each for each in (edit.before, edit.after))
            self._modes |= {value or MODE.default for value in values}
        # And one that was edited by hand goes live with any change.
        self._modes |= set() if self.after.obstacle else {each.mode for each in self.readings.values() if each.mode}
        self.is_switch = len(self._modes) > 1
        if self.is_switch:
            self.obstacle = "--keep-rules" if self.policy.keep_rules else "--no-wait" * self.policy.no_wait
            self.obstacle = self.obstacle or self._refusal()

    @property
    def tidies(self) -> bool:
        return self.is_switch and not self.obstacle

    def forecast(self) -> Iterator[Finding]:
        old, new = self.before.best_guess, self.after.best_guess
        if self.tidies:
            message = "once a node runs the new mode, short-lived privileged pods remove the old one's rules from it"
            yield Finding("note", message, "--keep-rules leaves them", Reason.MODE_SWITCH)
            if (old.mode, new.mode) == ("ipvs", "iptables") and (spared := old.value(check_mode.EXCLUDED)):
                message = (
                    f"kube-proxy's image can only flush all of IPVS, so where another program has a virtual server "
                    f"in {check_mode.EXCLUDED.text(spared)}, the ipvs rules stay, and the node is named"
                )
                yield Finding("warning", message, reason=Reason.SHARED_IPVS)
        elif self.is_switch and (harm := leftovers.rules(old.mode, new)):
            hint = "remove them afterwards, with the rights of docs/rbac/probe.yaml: kubectl kproxy cleanup"
            yield Finding("warning", f"the {old.mode} rules stay ({self.obstacle}): {harm}", hint, Reason.STALE_RULES)

    def expect(self, node: Node, aim: Installation) -> None:
        """The node is getting a kube-proxy of `aim`."""
        if self.tidies or any(leftovers.rules(mode, aim.best_guess) for mode in self._modes):
            why = f"they were not removed ({self.obstacle or 'its new kube-proxy was not seen working'})"
            self.results[node.name] = Cleaned(Reason.OLD_RULES_STAY, why)
        else:
            self.results.pop(node.name, None)

    def tidy(self, node: Node, pod: Pod, aim: Installation, stop: threading.Event) -> None:
        """The mode that stays is the one that the process itself names."""
        reading = self.reader.read(pod, aim.on(node))
        if isinstance(reading, Reading):
            earlier = self.readings.get(node.name)
            self._ran_ipvs |= {node.name for each in (earlier, reading) if each and each.mode == "ipvs"}
            ranges = (each.best_guess.value(check_mode.EXCLUDED) or () for each in (self.before, self.after))
            spared = tuple(itertools.chain(*ranges)) if node.name in self._ran_ipvs else None
            left = min(self._modes - {reading.mode}, default="")
            terms = Terms.on(node, reading.mode, left, spared=spared)
            errands = self._errands(aim, node.name, stop, pod)
            errands.sweep()
            result = cleanup.clean(errands, terms)
        else:
            result = Cleaned(Reason.MODE_UNKNOWN, f"the mode that runs cannot be read: {reading.detail}")
        # The canary is looked at twice: in its trial, and after it. The first look tells more.
        key = node.name, aim.best_guess.mode
        if result.reason in (Reason.NO_OLD_RULES, Reason.OLD_RULES_UNKNOWN):
            result = self._removed.get(key, result)
        if result.reason in (Reason.OLD_RULES_REMOVED, Reason.OLD_RULES_UNKNOWN):
            self._removed[key] = result
        if not stop.is_set():
            self.results[node.name] = result
            self._tokens[node.name] = pod.token

    def forget_ended_trials(self, pods: Iterable[Pod]) -> None:
        """Withdraw the result for each node that has gone back to other settings since it was cleaned."""
        for pod in pods:
            if self._tokens.get(pod.node, pod.token) != pod.token and self.results[pod.node].is_clean:
                self.results[pod.node] = Cleaned(Reason.OLD_RULES_STAY, "its trial has ended since they were removed")

    def _errands(self, aim: Installation, node: str, stop: threading.Event, owner: Pod | None = None) -> Errands:
        seconds = max(errand.SECONDS, self.policy.node_timeout)
        return Errands(
            self.api, aim.namespace, node, aim.container["image"], stop, seconds, aim.template["spec"], owner
        )

    def _refusal(self) -> str:
        try:
            if missing := errand.missing_right(self.api, self.after.namespace):
                return missing
            self._errands(self.after, next(iter(self.readings), "any"), threading.Event()).rehearse(old_rules.looks(""))
        except KproxyError as error:
            return f"a pod to remove them is refused: {error.message}"
        return ""
