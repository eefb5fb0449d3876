"""What `status` and `probe` advise for a node, by the reason of its verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.commands.observation import Instance
from kubectl_kproxy.model import Finding, Json, dig
from kubectl_kproxy.nodes import sentences
from kubectl_kproxy.nodes.judge import DOWN, Verdict
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason

_LOGS = "kubectl kproxy logs --node {node}"
_RESTART = "a new pod writes all rules again: kubectl kproxy restart{nodes}"
_LOOK = {
    Reason.CRASHED: f"its whole log: {_LOGS} --previous",
    Reason.SYNC_FAILS: f"its whole log: {_LOGS}",
    Reason.NEVER_SYNCED: f"its log: {_LOGS}",
    Reason.PORT_CLOSED: f"its log: {_LOGS}",
    Reason.FAMILY_DEAD: f"check that family's routes on the node, and the log: {_LOGS}",
    Reason.NODE_PORTS_DEAD: "check the node's firewall, and: kubectl kproxy get nodeport-addresses --node {node}",
    Reason.FORWARDING_BLOCKED: "check the node's FORWARD chain, net.ipv4.ip_forward, cluster-cidr and NetworkPolicies",
    Reason.BACKEND_SILENT: "check that Service's endpoints, and the way from the node to them",
}
# These replace pods, so something else may have to come first.
_CHANGE = {
    Reason.CRASHED: "mend the setting with `kubectl kproxy set-arg`, or take the last change back: kubectl kproxy undo",
    Reason.NO_API_SERVER: "if it moved: kubectl kproxy set-server URL\nbehind a proxy: kubectl kproxy no-proxy sync",
    Reason.NODE_PORTS_EXCLUDED: "add the node's range, or serve all: kubectl kproxy set-arg nodeport-addresses-",
    Reason.FROZEN: "kubectl kproxy restart{nodes}",
    **dict.fromkeys((Reason.RULES_MISSING, Reason.RULES_STALE, Reason.RULES_LAG), _RESTART),
}
# What has to be mended before any pod is replaced, the most pressing first. With no words, the finding's own hint.
_FIRST = {
    Reason.UNFINISHED: "",
    Reason.RIGHTS_MISSING: "restore kube-proxy's rights first: a restart would make it worse",
    Reason.WOULD_NOT_START: "mend what would crash first",
}
_HARMFUL = "mend the value named here first: a new pod would load it"
_FORBIDDEN = re.compile(r"is forbidden: User|Unauthorized")
_MOST_NAMED = 3


@dataclass
class Advisor:
    active: Sequence[Json]
    # By DaemonSet: what to say in place of any command that replaces its pods.
    first: dict[Installation, str] = field(default_factory=dict)
    # Those whose minimum sync period explains why they fall behind.
    seldom: set[Installation] = field(default_factory=set)
    # Those that another run is changing right now.
    changing: set[Installation] = field(default_factory=set)

    def weigh(self, installation: Installation, hindrances: Sequence[Finding]) -> None:
        problems = [each for each in hindrances if each.level == "problem"]
        known = (words or each.hint for reason, words in _FIRST.items() for each in problems if each.reason is reason)
        self.first[installation] = next(known, _HARMFUL * bool(problems))
        for running in (each for each in hindrances if each.reason is Reason.LOCK_HELD):
            self.changing.add(installation)
            self.first[installation] = running.hint
        self.seldom |= {installation for each in hindrances if each.reason is Reason.SYNCS_SELDOM}

    def aimed(self, installation: Installation | None, hint: str) -> str:
        if installation and len(self.active) > 1:
            return hint.replace("kubectl kproxy ", f"kubectl kproxy --daemonset {installation.name} ")
        return hint

    def on(self, verdict: Verdict, group: Sequence[Instance]) -> str:
        one, reason = group[0], verdict.reason
        installation = one.installation if one.kind == "daemonset" else None
        if not installation and not (self.active and reason is Reason.NO_POD):
            # No command of ours changes it, and only a pod has a log that we can print.
            words = _LOOK.get(reason, "")
            return (
                words.format(node=one.node.name)
                if words and (one.own_pod or _LOGS not in words)
                else "see kube-proxy's log on the node"
            )
        metadata = (installation.workload if installation else self.active[0])["metadata"]
        usual = sentences.advice(verdict, one.node.name, metadata["namespace"], metadata["name"])
        nodes = "".join(f" --node {each.node.name}" for each in group) if len(group) <= _MOST_NAMED else ""
        look, change = (table.get(reason, "").format(node=one.node.name, nodes=nodes) for table in (_LOOK, _CHANGE))
        if _FORBIDDEN.search(verdict.quote):
            usual, change = "", _FIRST[Reason.RIGHTS_MISSING]
        elif installation and reason is Reason.OOM_KILLED:
            usual, change = _more_memory(installation)
        elif installation and reason is Reason.WRONG_HOSTNAME:
            usual, change = "give it its Node's name with --hostname-override", _name_it(installation)
        elif installation and reason in DOWN and one.pod and not one.pod.trial and one.pod.token != installation.token:
            change = f"its pod does not have the DaemonSet's present template: kubectl kproxy restart{nodes}"
        elif installation and reason is Reason.PORT_CLOSED and _is_older_than_its_files(one, installation):
            change = f"it may have loaded settings that have changed since: kubectl kproxy restart{nodes}"
        elif installation in self.seldom and reason in (Reason.RULES_STALE, Reason.RULES_LAG):
            change = "shorten the minimum sync period; `kubectl kproxy get` shows it"
        change = (self.first.get(installation) or change) if change and installation else change
        return self.aimed(installation, "\n".join(filter(None, [usual, look, change])))


def _is_older_than_its_files(instance: Instance, installation: Installation) -> bool:
    written = objects.latest_write(installation.configmaps.values())
    return instance.pod is not None and instance.pod.created < written


def _more_memory(installation: Installation) -> tuple[str, str]:
    limit = dig(installation.container, "resources", "limits", "memory")
    if not limit:
        return "it has no memory limit, so the node itself ran out of memory", ""
    match = re.fullmatch(r"(\d+)([A-Za-z]*)", str(limit))
    more = f"{max(2 * int(match[1]), 256 * match[2].startswith('M'))}{match[2]}" if match else "MORE"
    return f"its memory limit is {limit}", f"to raise it: kubectl kproxy set-resources --limits=memory={more}"


def _name_it(installation: Installation) -> str:
    entries = installation.container.get("env", [])
    known = (each["name"] for each in entries if dig(each, "valueFrom", "fieldRef", "fieldPath") == "spec.nodeName")
    if name := next(known, None):
        return f"kubectl kproxy set-arg 'hostname-override=$({name})'"
    return "add a variable from the field spec.nodeName to the DaemonSet, and pass it as --hostname-override"
