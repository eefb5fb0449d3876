"""The one judge of a node. A pod's readiness proves nothing about kube-proxy, so it is not considered."""

from dataclasses import replace

from kubectl_kproxy.model import Reading, listed
from kubectl_kproxy.observe.evidence import Evidence, ServiceEvidence
from kubectl_kproxy.observe.pod_status import judge_pod
from kubectl_kproxy.observe.process import judge_process
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.syncs import CLOCK_SLACK
from kubectl_kproxy.observe.verdict_rule import Trait
from kubectl_kproxy.observe.verdict_table import CAUSES_ON_THE_NODE
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.syntax import logs


def judge(evidence: Evidence) -> Verdict:
    """Return the verdict on a node, in kube-proxy's own words where it fails."""
    if verdict := _judge_node(evidence):
        return verdict
    verdict = _in_context(_judge_kube_proxy(evidence), evidence)
    if evidence.service:
        verdict = _judge_service(verdict, evidence, evidence.service)
    return _quote(verdict, evidence)


def _judge_node(evidence: Evidence) -> Verdict | None:
    """Return a verdict that holds however well kube-proxy runs."""
    node = evidence.node
    if not evidence.is_wanted:
        return Verdict(NodeReason.NOT_WANTED)
    if not node.ready:
        return Verdict(NodeReason.NOT_READY)
    if evidence.is_outdated:
        return Verdict(NodeReason.NOT_LOADED)
    # A kube-proxy that finds no Node of its name runs on, and takes none of that node's endpoints for its own.
    name = logs.unknown_name(evidence.start_of_log)
    if name not in ("", node.name):
        return Verdict(NodeReason.WRONG_HOSTNAME, (f'"{name}"', node.name))
    if not name and node.addresses and logs.awaits_its_node(evidence.start_of_log):
        return Verdict(NodeReason.WRONG_HOSTNAME, ("an unknown name", node.name))
    return None


def _judge_kube_proxy(evidence: Evidence) -> Verdict:
    pod = evidence.pod
    expected = evidence.expected
    if pod and (verdict := judge_pod(pod, expected, is_fresh=evidence.is_fresh)):
        return verdict
    overridden = expected.overridden(pod) if expected and pod else ()
    if not overridden:
        return judge_process(evidence)
    # No restart and no rollback could give such a pod the value, so that is not held against the node.
    verdict = judge_process(replace(evidence, expected=None))
    if verdict.is_proven:
        return replace(verdict, reason=NodeReason.CHANGED_BY_ADMISSION, facts=(str(overridden[0]),))
    return verdict


def _in_context(verdict: Verdict, evidence: Evidence) -> Verdict:
    """Allow for a kube-proxy that is starting, is being replaced, is older than its settings, or has a twin."""
    pod = evidence.pod
    if verdict.reason is NodeReason.NEVER_SYNCED and evidence.is_young and not logs.trouble(evidence.log):
        return Verdict(NodeReason.FIRST_SYNC)
    is_ending = pod is not None and pod.deleting
    is_coming = verdict.has(Trait.BETWEEN_PODS) and (pod is None or evidence.is_young)
    if evidence.is_in_rollout and (is_ending or is_coming):
        return Verdict(NodeReason.IN_FLIGHT)
    if evidence.may_be_outdated and not verdict.works:
        return Verdict(NodeReason.NOT_LOADED)
    if evidence.owners and verdict.is_proven:
        return Verdict(NodeReason.TWO_PROXIES, (listed(evidence.owners),))
    return verdict


def _judge_service(verdict: Verdict, evidence: Evidence, service: ServiceEvidence) -> Verdict:
    """Add what the service around kube-proxy shows: its variables, and whether our restart has taken effect."""
    reading = evidence.reading
    first = service.first_start
    if isinstance(reading, Reading) and first is not None and abs(first - reading.started) > CLOCK_SLACK:
        verdict = Verdict(NodeReason.RESTARTED)  # a service need not end with its kube-proxy
    if verdict.passes and service.unseen_variable:
        verdict = Verdict(NodeReason.VALUE_NOT_SHOWN, (service.unseen_variable,))
    elif verdict.passes and service.wrong_variable:
        verdict = Verdict(NodeReason.WRONG_VARIABLE, (service.wrong_variable,))
    if service.restarted is None or evidence.is_fresh:
        return verdict
    # The process from before the restart still answers. A static pod lives on until its manifest has changed.
    if service.is_embedded or not verdict.passes:
        return Verdict(NodeReason.SERVICE_STARTING)
    if not service.has_new_files:
        return Verdict(NodeReason.VALUE_NOT_SHOWN, ("a restart: RKE2 has kept its pod",))
    return verdict


def _quote(verdict: Verdict, evidence: Evidence) -> Verdict:
    """Add kube-proxy's own words to a failure, or else those of an Event."""
    if not verdict.is_failure:
        return verdict
    if log := evidence.log:
        if verdict.reason is NodeReason.SYNC_FAILS and not verdict.facts and (family := logs.failing_family(log)):
            verdict = replace(verdict, facts=(f" for {family}",))
        latest = logs.last_words(log) if verdict.has(Trait.EXITED) else logs.trouble(log)
        verdict = replace(verdict, quote=logs.first_error(log, CAUSES_ON_THE_NODE) or latest)
    return replace(verdict, quote=verdict.quote or evidence.event)
