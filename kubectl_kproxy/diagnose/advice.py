"""What `status` and `probe` advise for a node, by the reason of its verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.diagnose import load
from kubectl_kproxy.model import Finding, Json, dig
from kubectl_kproxy.observe.inventory import KubeProxy
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_table import CAUSES_ON_THE_NODE, LOGS
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.plan.durability import THEN_RESTART, Ownership
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason

# What has to be fixed before any pod is replaced, the most pressing first. With no words, the finding's own hint.
_FIRST = {
    FindingReason.UNFINISHED: "",
    FindingReason.PERMISSIONS_MISSING: "do not restart kube-proxy yet. First restore its RBAC permissions",
    FindingReason.WOULD_NOT_START: "do not restart kube-proxy yet. First fix the setting that would crash it",
}
_HARMFUL = "do not restart kube-proxy yet. First fix the invalid setting"
_FORBIDDEN = re.compile(r"is forbidden: User")
_UNAUTHORIZED = re.compile(r"Unauthorized|asked for the client to provide credentials")
# What a kube-proxy shows that asks the API server for something which it no longer serves.
_OUT_OF_SKEW = (NodeReason.NEVER_SYNCED, NodeReason.NO_API_SERVER, NodeReason.PORT_CLOSED)
_BEHIND = (NodeReason.RULES_STALE, NodeReason.RULES_LAG)
_MOST_NAMED = 3


@dataclass
class Advisor:
    """Chooses hints, and advises no restart while something else has to be fixed first."""

    active: Sequence[Json]
    # By DaemonSet: what to say in place of any command that replaces its pods.
    first: dict[Installation, str] = field(default_factory=dict)
    # Those whose minimum sync period explains why they fall behind.
    seldom: set[Installation] = field(default_factory=set)
    # The warning on each whose version does not fit the API server.
    skewed: dict[Installation, Finding] = field(default_factory=dict)
    # Those that another run is changing right now.
    changing: set[Installation] = field(default_factory=set)
    owners: dict[Installation, Ownership] = field(default_factory=dict)

    def weigh(self, installation: Installation, blockers: Sequence[Finding]) -> None:
        """Note what has to be fixed before an installation's pods are replaced."""
        problems = [each for each in blockers if each.level == "problem"]
        known = (words or each.hint for reason, words in _FIRST.items() for each in problems if each.reason is reason)
        self.first[installation] = next(known, _HARMFUL if problems else "")
        for running in (each for each in blockers if each.reason is FindingReason.LOCK_HELD):
            self.changing.add(installation)
            self.first[installation] = running.hint
        for skew in (each for each in blockers if each.reason is FindingReason.VERSION_SKEW):
            self.skewed[installation] = skew
        self.seldom |= {installation for each in blockers if each.reason is FindingReason.SYNCS_SELDOM}

    def aimed(self, installation: Installation | None, hint: str) -> str:
        """Fit a hint's commands to the DaemonSet's owner, and add --daemonset if there are several."""
        if installation and (owner := self.owners.get(installation)):
            hint = owner.redirect(hint)
        if installation and len(self.active) > 1:
            return hint.replace("kubectl kproxy ", f"kubectl kproxy --daemonset {installation.name} ")
        return hint

    def on(self, verdict: Verdict, group: Sequence[KubeProxy]) -> str:
        """Return the advice for nodes that share this verdict."""
        first = group[0]
        name = first.node.name
        installation = first.installation if first.kind == "daemonset" else None
        inspect = verdict.rule.inspect.format(node=name)
        if not installation and not (self.active and verdict.reason is NodeReason.NO_POD):
            # No command of ours changes it, and only a pod has a log that we can print.
            is_usable = inspect and (first.own_pod or LOGS not in verdict.rule.inspect)
            return inspect if is_usable else "see kube-proxy's log on the node"
        metadata = (installation.workload if installation else self.active[0])["metadata"]
        usual = verdict.advice(name, metadata["namespace"], metadata["name"])
        if not installation:
            return _FIRST[FindingReason.PERMISSIONS_MISSING] if _FORBIDDEN.search(verdict.quote) else usual
        usual, fix = self._choose_fix(verdict, group, installation, usual)
        if fix:
            fix = self.first.get(installation) or fix
        return self.aimed(installation, "\n".join(filter(None, [usual, inspect, fix])))

    def _choose_fix(
        self, verdict: Verdict, group: Sequence[KubeProxy], installation: Installation, usual: str
    ) -> tuple[str, str]:
        """Return what to say first, which is usually the verdict's own hint, and the command that replaces pods."""
        reason = verdict.reason
        nodes = node_flags(group)
        if by_quote := _choose_by_quote(verdict.quote, nodes):
            return by_quote
        if reason in _OUT_OF_SKEW and (skew := self.skewed.get(installation)):
            return skew.message, skew.hint
        if reason is NodeReason.OOM_KILLED:
            return _more_memory(installation)
        if reason is NodeReason.WRONG_HOSTNAME:
            return "set --hostname-override to the name of the Node", _name_it(installation)
        if reason in _BEHIND and load.is_slow(group[0]):
            return (
                "a restart would not help: syncs are slow, and a new pod starts with a full sync. "
                "See: kubectl kproxy top"
            ), ""
        pod = group[0].pod
        fix = verdict.rule.fix.format(nodes=nodes)
        if verdict.is_down and pod and not pod.trial and pod.token != installation.token:
            fix = f"the pod does not have the DaemonSet's current template: kubectl kproxy restart{nodes}"
        elif reason is NodeReason.PORT_CLOSED and _is_older_than_its_files(group[0], installation):
            fix = f"the pod may run settings that have changed since it started: kubectl kproxy restart{nodes}"
        elif reason is NodeReason.CRASHED and (owner := self.owners.get(installation)) and owner.authority.is_gitops:
            fix = f"fix the setting in Git, or revert the latest commit\n{THEN_RESTART}"
        elif installation in self.seldom and reason in _BEHIND:
            fix = "lower the minimum sync period. To see its value: kubectl kproxy get"
        return usual, fix


def node_flags(group: Sequence[KubeProxy]) -> str:
    """Return the flags that limit a command to these nodes, or "" if they are too many to name."""
    return "".join(f" --node {each.node.name}" for each in group) if len(group) <= _MOST_NAMED else ""


def _choose_by_quote(quote: str, nodes: str) -> tuple[str, str] | None:
    """Return the advice, as `_choose_fix` does, if kube-proxy's own words name the cause."""
    if _FORBIDDEN.search(quote):
        return "", _FIRST[FindingReason.PERMISSIONS_MISSING]
    if _UNAUTHORIZED.search(quote):
        why = (
            "the API server rejects the pod's token, for example because the ServiceAccount was "
            "recreated. A new pod gets a new token"
        )
        return why, f"kubectl kproxy restart{nodes}"
    return next(((hint, "") for pattern, hint in CAUSES_ON_THE_NODE.items() if re.search(pattern, quote)), None)


def _is_older_than_its_files(proxy: KubeProxy, installation: Installation) -> bool:
    written = objects.latest_write(installation.configmaps.values())
    return proxy.pod is not None and proxy.pod.created < written


def _more_memory(installation: Installation) -> tuple[str, str]:
    limit = dig(installation.container, "resources", "limits", "memory")
    if not limit:
        return "kube-proxy has no memory limit, so the node itself ran out of memory", ""
    match = re.fullmatch(r"(\d+)([A-Za-z]*)", str(limit))
    more = "MORE"
    if match:
        least = 256 if match[2].startswith("M") else 0
        more = f"{max(2 * int(match[1]), least)}{match[2]}"
    return f"the memory limit is {limit}", f"to raise the limit: kubectl kproxy set-resources --limits=memory={more}"


def _name_it(installation: Installation) -> str:
    entries = installation.container.get("env", [])
    known = (each["name"] for each in entries if dig(each, "valueFrom", "fieldRef", "fieldPath") == "spec.nodeName")
    if name := next(known, None):
        return f"kubectl kproxy set-arg 'hostname-override=$({name})'"
    return "add a variable from the field spec.nodeName to the DaemonSet, and pass it as --hostname-override"
