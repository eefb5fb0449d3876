"""For `status` and `probe`: the verdicts on the nodes as findings, each with its advice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from kubectl_kproxy.cluster import events
from kubectl_kproxy.diagnose.advice import Advisor
from kubectl_kproxy.diagnose.assessment import MOST_FINDINGS, Assessment
from kubectl_kproxy.diagnose.service_faults import Advise
from kubectl_kproxy.model import Finding, NoReading, PodFault, Reading, in_words, listed
from kubectl_kproxy.observe import syncs
from kubectl_kproxy.observe.inventory import KubeProxy
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import Trait
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.syntax.duration import age

_RECENT_RESTART = 3600


def describe(verdict: Verdict) -> str:
    """Return the detail that `status` shows beside a node's state."""
    if verdict.reason is NodeReason.IN_FLIGHT:
        return "the pod is being replaced"
    return "" if verdict.rule.status in ("ok", "NotReady") else verdict.detail


def find_problems(assessment: Assessment, advisor: Advisor) -> list[Finding]:
    """Return the findings about the processes, recent restarts, and what fails beside the rules."""
    well = [each for each in assessment.proxies if assessment.verdict(each).passes]
    return [
        *_review_processes(assessment, advisor),
        *_review_restarts(assessment, advisor),
        *_review_health_ports(assessment, well),
        *_review_unused_families(well),
        *assessment.notes,
    ]


def advice_on_traffic(assessment: Assessment, advisor: Advisor) -> Advise:
    """Return the advice on failed traffic. Where kube-proxy itself is seen to fail, that finding has it."""
    return lambda verdict, group: advisor.on(verdict, group) if assessment.verdict(group[0]).passes else ""


def _review_processes(assessment: Assessment, advisor: Advisor) -> Iterator[Finding]:
    groups: dict[object, list[KubeProxy]] = defaultdict(list)
    for verdict, group in assessment.groups().items():
        groups[
            verdict.reason
            if verdict.has(Trait.PER_NODE)
            else (verdict.reason, logs.without_particulars(verdict.detail))
        ] += group
    for group in list(groups.values())[:MOST_FINDINGS]:
        verdict = assessment.verdict(group[0])
        names = _list_nodes(group)
        why = verdict.detail
        if len(set(map(assessment.verdict, group))) > 1:
            why += f" (on {group[0].node.name})"
        if verdict.reason in (NodeReason.NOT_READY, NodeReason.UNREADABLE):
            yield Finding("warning", f"cannot read {names}: {why}", reason=verdict.reason)
        elif verdict.rule.status == "starting":
            yield Finding("note", f"kube-proxy is starting on {names}: {describe(verdict)}", reason=verdict.reason)
        elif not verdict.passes:
            message = f"kube-proxy is {in_words(verdict.rule.status)} on {names}: {why}"
            yield Finding("problem", message, advisor.on(verdict, group), verdict.reason)


def _review_restarts(assessment: Assessment, advisor: Advisor) -> Iterator[Finding]:
    """Report containers that have ended and run again. A reboot does that too, so only a recent end is news."""
    api = assessment.session.api
    groups: dict[tuple[PodFault, bool], list[KubeProxy]] = defaultdict(list)
    for each in assessment.proxies:
        if (pod := each.own_pod) and pod.last_fault and pod.state == "running":
            groups[pod.last_fault, api.server_time - pod.started < _RECENT_RESTART].append(each)
    for (fault, is_recent), group in groups.items():
        latest = max((each.pod for each in group if each.pod), key=lambda pod: pod.started)
        when = f"{_list_nodes(group)}, last {age(api.server_time - latest.started)} ago"
        if fault is PodFault.OOM_KILLED:
            message = f"kube-proxy was OOM-killed on {when}"
            advice = advisor.on(Verdict(NodeReason.OOM_KILLED), group)
            yield Finding("problem" if is_recent else "warning", message, advice, NodeReason.OOM_KILLED)
        elif is_recent:
            warnings = events.warnings(api, latest.namespace, latest.uid)
            failed_probes = [event.get("message", "") for event in warnings if event.get("reason") == "Unhealthy"]
            message = ": ".join([f"kube-proxy restarted on {when}", *failed_probes[-1:]])
            hint = f"to see the log before the restart: kubectl kproxy logs --node {latest.node} --previous"
            yield Finding("warning", message, hint, NodeReason.RESTARTED)


def _review_health_ports(assessment: Assessment, well: Sequence[KubeProxy]) -> Iterator[Finding]:
    closed = [each for each in well if isinstance(each.healthz, NoReading) and each.healthz.kind == "closed"]
    if not closed:
        return
    pod = closed[0].own_pod
    said = logs.trouble(assessment.session.reader.log(pod)) if pod else ""
    message = f"the health port does not answer on {_list_nodes(closed)}"
    hint = "load balancers check that port. Free the port on the node, or set healthz-bind-address"
    if "healthz" in said or "address already in use" in said:
        yield Finding("problem", f"{message}: {said}", hint, FindingReason.HEALTH_PORT_NOT_RESPONDING)
    else:
        yield Finding("warning", message, hint, FindingReason.HEALTH_PORT_NOT_RESPONDING)


def _review_unused_families(well: Sequence[KubeProxy]) -> Iterator[Finding]:
    for family in ("IPv4", "IPv6"):
        if failing := [each for each in well if _fails_unused_family(each, family)]:
            hint = f"this affects only {family} Services: no {family} address is known on those nodes"
            yield Finding("warning", f"{family} syncs fail on {_list_nodes(failing)}", hint, NodeReason.SYNC_FAILS)


def _fails_unused_family(proxy: KubeProxy, family: str) -> bool:
    reading = proxy.reading
    if not isinstance(reading, Reading) or syncs.failed_syncs(reading, proxy.node):
        return False
    return bool(reading.sync_failures.get(family)) and reading.queued.get(family, 0) > reading.synced.get(family, 0)


def _list_nodes(group: Sequence[KubeProxy]) -> str:
    return listed(sorted(each.node.name for each in group))
