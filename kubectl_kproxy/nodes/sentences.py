"""What is said of a verdict, and what is advised."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from kubectl_kproxy.model import listed
from kubectl_kproxy.nodes.judge import Verdict
from kubectl_kproxy.nodes.traffic import CAUSES
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.reports.base import VerdictRow
from kubectl_kproxy.syntax.duration import roughly


class _Words(NamedTuple):
    # As a rollout and `verify` report it.
    state: str
    # A verdict's facts fill its braces.
    sentence: str
    advice: str = ""


_OPENS_LATE = "kube-proxy opens its ports only once it has reached the API server"
_MORE_TIME = "if the node is only slow, raise --node-timeout"
_LOOK_AT_NODE = "look at the node: its kubelet, and whether it can reach the API server"

# fmt: off
_WORDS = {
    Reason.VERIFIED: _Words("verified", ""),
    Reason.REQUESTS_FAILED_EARLIER: _Words("verified", ""),
    Reason.VALUE_NOT_SHOWN: _Words("unproven", "it does not show {}"),
    Reason.SEEN_IN_LOG: _Words("unproven", "it was seen only in its log: {}"),
    Reason.SYNCS_FAILED_EARLIER:
        _Words("unproven", "it has counted failed syncs; `kubectl kproxy status` shows whether they go on"),
    Reason.CHANGED_BY_ADMISSION: _Words("unproven", "admission has replaced the value of {} in its pod"),
    Reason.TRAFFIC_STILL_FAILS: _Words("unproven", "traffic to {} failed before this change, and still fails"),
    Reason.NOT_PROBED: _Words("unproven", "its traffic could not be tested: {}"),
    Reason.TRAFFIC_UNTESTED: _Words(
        "failed", "its traffic could not be tested: {}", "try again, or go without that test: add --probe none"),
    Reason.FIRST_SYNC: _Words("unproven", "its first sync is under way, and shows no error"),
    Reason.UNREADABLE: _Words("unproven", "{}", "docs/rbac.md lists the rights for reading a node"),
    Reason.IN_FLIGHT: _Words("unproven", "it was touched, and has not been seen working since"),
    Reason.TWO_PROXIES: _Words("unproven", "it runs the kube-proxy of {}, and only one can answer"),
    Reason.NOT_WANTED: _Words("unproven", "no kube-proxy runs there; -l narrows the nodes"),
    Reason.NOT_READY: _Words("skipped", "NotReady"),
    Reason.WOULD_NOT_COME_BACK: _Words(
        "skipped", "its pod was left alone, since the taint {} would keep a new one away",
        "remove the taint or let the DaemonSet tolerate it, then run: kubectl kproxy restart --node {node}"),
    Reason.KUBELET_SILENT: _Words("unresponsive", "its kubelet does not act", _LOOK_AT_NODE),
    Reason.NODE_LOST: _Words("unresponsive", "it went NotReady after its pod was replaced", _LOOK_AT_NODE),
    Reason.STUCK_TERMINATING:
        _Words("failed", "its old pod has stopped, and does not go away", "look at that pod's finalizers and Events"),
    Reason.SECOND_POD: _Words(
        "failed", "it still has two kube-proxy pods",
        "the controller should remove one; see why not: kubectl {describe}"),
    Reason.NO_POD:
        _Words("failed", "it has no kube-proxy pod", "the DaemonSet's Events say why: kubectl {describe}"),
    Reason.NOT_SCHEDULED:
        _Words("failed", "its new pod is not scheduled", "check that kube-scheduler runs, and that the pod fits"),
    Reason.NOT_STARTED: _Words("failed", "its container has not started", "the pod's Events say why"),
    Reason.IMAGE_PULL_FAILS:
        _Words("failed", "{}", "check the image's name, and that the nodes can pull from that registry"),
    Reason.CANNOT_START: _Words("failed", "{}"),
    Reason.CRASHED: _Words("failed", "{}"),
    Reason.OOM_KILLED: _Words("failed", "it was OOM-killed", "it needs a higher memory limit"),
    Reason.RESTARTED: _Words("failed", "its container restarted"),
    Reason.TRIAL_EXPIRED:
        _Words("failed", "its trial ran out of time", "give it a larger --node-timeout or --for, or use --no-trial"),
    Reason.WRONG_SPEC: _Words("failed", "its pod does not have the wanted {}"),
    Reason.WRONG_TEMPLATE: _Words(
        "failed", "its pod keeps being replaced by another than ours",
        "a trial loses to the controller when requests are held up: try a steadier connection, or --no-trial"),
    Reason.PORT_CLOSED: _Words("failed", "{}", _OPENS_LATE),
    Reason.PORT_TAKEN: _Words("failed", "{}", "free that port on the node, or choose another"),
    Reason.WAY_LOST: _Words("failed", "it can no longer be reached: {}"),
    Reason.NO_SIGN_OF_LIFE: _Words("failed", "its log shows no sign that it has reached the API server"),
    Reason.TROUBLE_IN_LOG: _Words("failed", "its log shows an error"),
    Reason.WRONG_VALUE: _Words("failed", "it runs {}={}, not {}"),
    Reason.NO_API_SERVER: _Words("failed", "it cannot reach the API server"),
    Reason.NEVER_SYNCED: _Words("failed", "it has not finished a sync"),
    Reason.SYNC_FAILS: _Words("failed", "it cannot apply its rules{}"),
    Reason.FROZEN: _Words("failed", "it is frozen, or starved of CPU: {}"),
    Reason.RULES_LAG: _Words("failed", "changes are waiting, and it has not synced for {}"),
    Reason.WRONG_HOSTNAME: _Words("failed", 'it calls itself {}, and its Node is "{}"'),
    **dict.fromkeys(CAUSES, _Words("failed", "no connection to {}")),
    Reason.TRAFFIC_DEAD: _Words("failed", "{}"),
    Reason.SERVICE_STARTING: _Words("failed", "its service has not come up", _MORE_TIME),
    Reason.NO_WAY_IN: _Words("failed", "it cannot be reached: {}"),
    Reason.NOT_HELD: _Words("failed", "it has its earlier files: {}", _MORE_TIME),
    Reason.WENT_NOT_READY: _Words("failed", "it is NotReady", _LOOK_AT_NODE),
    Reason.WRONG_VARIABLE: _Words("failed", "its process does not have the {} that its files give it"),
    Reason.COMPONENT_DOWN: _Words("failed", "{}: {}", _MORE_TIME),
    Reason.WRONG_SANDBOX: _Words("failed", "its pause image is {}, not {}"),
    Reason.NO_SANDBOX: _Words("failed", "no new pod starts there: {}"),
    Reason.WATCH_FAILS: _Words("failed", "its pod could not be followed: the watch shows nothing"),
}
# fmt: on
# kube-proxy's own words, and the values that it runs, tell more than a reason can.
_ADVICE_BY_QUOTE = {
    r"IPVS|^proxy-mode iptables ipvs": "load the ip_vs kernel modules, or use nftables",
    r"feature gate": "check the gate's name, and that this version still has it",
    r"proxyconnect": "exempt the API server from the proxy: kubectl kproxy no-proxy sync",
    r"address already in use": _WORDS[Reason.PORT_TAKEN].advice,
}
_MOST_LINES = 10


def state(verdict: Verdict) -> str:
    return _WORDS[verdict.reason].state


def detail(verdict: Verdict) -> str:
    if verdict.quote and verdict.reason in (Reason.CRASHED, Reason.RESTARTED):
        return verdict.quote
    waited = f" after {roughly(verdict.waited)}" if verdict.waited else ""
    return ": ".join(filter(None, [_WORDS[verdict.reason].sentence.format(*verdict.facts, "") + waited, verdict.quote]))


def advice(verdict: Verdict, node: str, namespace: str = "", daemonset: str = "") -> str:
    words = " ".join([*verdict.facts, verdict.quote])
    usual = _WORDS[verdict.reason].advice.format(node=node, describe=f"-n {namespace} describe daemonset {daemonset}")
    return next((hint for pattern, hint in _ADVICE_BY_QUOTE.items() if re.search(pattern, words)), usual)


def rows(verdicts: Mapping[str, Verdict]) -> list[VerdictRow]:
    return [VerdictRow(name, state(each), detail(each), each.reason) for name, each in sorted(verdicts.items())]


def exceptions(found: list[VerdictRow]) -> list[str]:
    """A line for each way in which nodes fall short of verified."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in found:
        if row.state != "verified":
            groups["failing" if row.state == "failed" else row.state, row.detail].append(row.name)
    lines = [f"{listed(names)} {word}: {why}" for (word, why), names in groups.items()]
    more = len(lines) - _MOST_LINES + 1
    return lines if more <= 1 else [*lines[:-more], f"and {more} more kinds; -o json has every node"]
