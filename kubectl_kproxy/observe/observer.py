"""The one gatherer of evidence about a node. Only `observe` calls the judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kubectl_kproxy.model import Json, NoReading, Pod, Reading
from kubectl_kproxy.observe import syncs
from kubectl_kproxy.observe.evidence import Evidence
from kubectl_kproxy.observe.judge import judge
from kubectl_kproxy.observe.pod_status import judge_pod
from kubectl_kproxy.observe.reader import Reader
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import Trait
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.configuration import Configuration

_START_OF_LOG = 32 * 1024


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    """What `observe` may read. Each costs a request, which is made only if the evidence so far calls for it."""

    # The settings that say where its ports are. None if the evidence has its reading already.
    config: Configuration | None = None
    # For a process that may have loaded other settings: more addresses at which its metrics may be.
    other_addresses: Sequence[str] | None = None
    health_port: bool = False
    # The start of its log, which shows the name that it goes by.
    hostname: bool = False
    # Its recent log, which shows whether counted errors are past.
    recent_errors: bool = False
    # Its whole log, if a port cannot be reached.
    log_instead: bool = False
    # The end of its log, to explain a failure. A final one is not waited out, and the log is known to explain it.
    quote: Literal["never", "if final", "always"] = "never"
    # The Events, for a failure that its log does not explain. Those of a DaemonSet stand in for a missing pod's.
    events: bool = False
    daemonset: Json | None = None


@dataclass(frozen=True, slots=True)
class Observation:
    """A verdict, and the evidence that it rests on."""

    evidence: Evidence
    verdict: Verdict


def observe(reader: Reader, known: Evidence, inquiry: Inquiry) -> Observation:
    """Add to what is known about a node, cheapest first, and have the judge decide."""
    evidence = known
    if known.pod and known.node.ready and not known.is_outdated:
        evidence = _read_ports(reader, evidence, known.pod, inquiry)
        evidence = _read_history(reader, evidence, known.pod, inquiry)
    verdict = judge(evidence)
    if log := _read_log(reader, evidence, verdict, inquiry):
        evidence = replace(evidence, log=log)
        verdict = judge(evidence)
    if event := _read_event(reader, evidence, verdict, inquiry):
        evidence = replace(evidence, event=event)
        verdict = judge(evidence)
    return Observation(evidence, verdict)


def _read_ports(reader: Reader, evidence: Evidence, pod: Pod, inquiry: Inquiry) -> Evidence:
    config = inquiry.config
    if config is None or judge_pod(pod, evidence.expected, is_fresh=evidence.is_fresh):
        return evidence
    if inquiry.other_addresses is None:
        reading = reader.read(pod, config)
    else:
        reading = reader.find(pod, config, *inquiry.other_addresses)
    health = reader.health(pod, config) if inquiry.health_port and isinstance(reading, Reading) else None
    if health and health.kind == "unreachable":  # only that port, or by now the whole node?
        reading = reader.read(pod, config)
    return replace(evidence, reading=reading, health=health)


def _read_history(reader: Reader, evidence: Evidence, pod: Pod, inquiry: Inquiry) -> Evidence:
    if inquiry.hostname:
        evidence = replace(evidence, start_of_log=reader.log_part(pod, limitBytes=_START_OF_LOG) or "")
    reading = evidence.reading
    if inquiry.recent_errors and isinstance(reading, Reading):
        # Only a watch of the counters can make use of what the log says about failed requests.
        has_errors = syncs.failed_syncs(reading, evidence.node) or (evidence.is_watched and reading.api_errors)
        if has_errors:
            evidence = replace(evidence, recent_log=reader.recent_log(pod))
    return evidence


def _read_log(reader: Reader, evidence: Evidence, verdict: Verdict, inquiry: Inquiry) -> str:
    pod = evidence.pod
    if pod is None:
        return ""
    ports = (evidence.reading, evidence.health)
    is_out_of_reach = any(isinstance(each, NoReading) and each.kind == "unreachable" for each in ports)
    is_unreadable = verdict.reason is NodeReason.UNREADABLE or is_out_of_reach
    if inquiry.log_instead and is_unreadable and verdict.reason is not NodeReason.NO_LONGER_REACHABLE:
        return reader.log(pod, from_start=True)
    wants_quote = inquiry.quote == "always" or (inquiry.quote == "if final" and verdict.has(Trait.IN_LOG))
    return reader.log(pod) if wants_quote and verdict.may_be_failure and pod.container_id else ""


def _read_event(reader: Reader, evidence: Evidence, verdict: Verdict, inquiry: Inquiry) -> str:
    pod = evidence.pod
    speaks_for_itself = verdict.quote or verdict.reason in (NodeReason.OOM_KILLED, NodeReason.IMAGE_PULL_FAILS)
    if not (inquiry.events and verdict.is_failure) or speaks_for_itself:
        return ""
    if pod:
        return "" if pod.state == "running" else reader.last_warning(pod.namespace, pod.uid)
    metadata = inquiry.daemonset["metadata"] if inquiry.daemonset else None
    return reader.last_warning(metadata["namespace"], metadata["uid"]) if metadata else ""
