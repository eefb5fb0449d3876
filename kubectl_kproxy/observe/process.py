"""The part of the judge that goes by what a running kube-proxy says about itself."""

import re
from collections.abc import Sequence

from kubectl_kproxy.model import Node, NoReading, Reading, listed
from kubectl_kproxy.observe import syncs
from kubectl_kproxy.observe.evidence import Channel, Evidence
from kubectl_kproxy.observe.expectations import Mismatch
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options import running
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.syntax.duration import age

# How long a process that cannot be read has to stay up.
BLIND_SOAK = 10
# Before 1.33 either IP family sets the one timestamp, and the other may be about to fail.
_OTHER_FAMILY_SECONDS = 0.3
# A change may wait this long for its sync.
_LONGEST_LAG = 60
# Every version logs this at any verbosity, once the API server has given it the Services.
_SIGN_OF_LIFE = re.compile(r"Caches are synced.*service config")
_CANNOT_BIND = re.compile(r"address already in use")


def judge_process(evidence: Evidence) -> Verdict:
    """Return the verdict on a kube-proxy whose pod, if it has one, runs."""
    reading = evidence.reading
    if reading is None:
        return Verdict(NodeReason.NO_POD)
    if isinstance(reading, NoReading):
        return _judge_port(evidence, reading)
    if evidence.pod and not evidence.pod.is_static and not syncs.is_own(reading, evidence.pod):
        return Verdict(NodeReason.PORT_TAKEN, ("an older kube-proxy process still answers on the metrics port",))
    mismatches = list(evidence.expected.in_process(evidence.node, reading)) if evidence.expected else []
    verdict = _judge_values(mismatches) or _judge_start(evidence, reading) or _judge_since_start(evidence, reading)
    if mismatches and verdict.is_proven:
        return Verdict(NodeReason.VALUE_NOT_SHOWN, (mismatches[0].option.name,))
    return verdict


def _judge_port(evidence: Evidence, why: NoReading) -> Verdict:
    if why.kind == "unreachable" or not evidence.is_port_known:
        return _judge_log(evidence, why)
    if why.is_mute and not evidence.is_fresh:
        return Verdict(NodeReason.FROZEN, (why.detail,))
    return Verdict(NodeReason.PORT_CLOSED if why.kind == "closed" else NodeReason.PORT_TAKEN, (why.detail,))


def _judge_log(evidence: Evidence, why: NoReading) -> Verdict:
    if evidence.read_before is Channel.PORT:
        # A way that worked before and is gone now may well have run through a Service.
        return Verdict(NodeReason.NO_LONGER_REACHABLE, (why.detail,))
    if not evidence.log and evidence.read_before is Channel.NONE:
        return Verdict(NodeReason.UNREADABLE, (why.detail,), must_hold=BLIND_SOAK)
    if evidence.is_fresh or evidence.is_touched:
        if logs.trouble(evidence.log):
            return Verdict(NodeReason.TROUBLE_IN_LOG)
        if not _SIGN_OF_LIFE.search(evidence.log):
            return Verdict(NodeReason.NO_SIGN_OF_LIFE)
    return Verdict(NodeReason.SEEN_IN_LOG, (why.detail,), must_hold=BLIND_SOAK)


def _judge_values(mismatches: Sequence[Mismatch]) -> Verdict | None:
    for option, wanted, seen in mismatches:
        if seen is not running.NOT_SHOWN:
            facts = (option.name, option.text(seen) or "(unset)", option.text(wanted) or "(unset)")
            return Verdict(NodeReason.WRONG_VALUE, facts)
    return None


def _judge_start(evidence: Evidence, reading: Reading) -> Verdict | None:
    """Return what is missing of a good start: a first sync with no failure, and the health port."""
    node = evidence.node
    has_synced = syncs.has_synced(reading, node)
    if syncs.failed_syncs(reading, node) and (evidence.is_fresh or not has_synced):
        return _sync_fails(reading, node)
    if not has_synced:
        is_cut_off = reading.api_errors > reading.api_successes
        return Verdict(NodeReason.NO_API_SERVER if is_cut_off else NodeReason.NEVER_SYNCED)
    health = evidence.health
    if health and (health.kind != "unreachable" or _CANNOT_BIND.search(evidence.log)):
        return Verdict(NodeReason.PORT_TAKEN, (f"the health port is not served: {health.detail}",))
    return None


def _judge_since_start(evidence: Evidence, reading: Reading) -> Verdict:
    """Return the verdict on the error counters and the lag."""
    node = evidence.node
    lag = syncs.lag(reading, evidence.healthz, node)
    reason = NodeReason.VERIFIED if evidence.is_fresh else _compare_counters(evidence.earlier or reading, reading, node)
    if reason is NodeReason.SYNCS_FAILED_EARLIER:
        reason = NodeReason.SYNC_FAILS if lag > _LONGEST_LAG else _date_failed_syncs(evidence, reading)
    if reason is NodeReason.SYNC_FAILS:
        return _sync_fails(reading, node)
    if reason is not NodeReason.NO_API_SERVER and lag > _LONGEST_LAG:
        return Verdict(NodeReason.RULES_LAG, (age(lag),))
    has_one_timestamp = "" in reading.synced
    return Verdict(reason, must_hold=_OTHER_FAMILY_SECONDS if evidence.is_fresh and has_one_timestamp else 0)


def _compare_counters(then: Reading, now: Reading, node: Node) -> NodeReason:
    """Tell old errors from present ones. A counter that rises is trouble, and a success since shows that it is past."""
    if now.api_errors > then.api_errors:
        return NodeReason.NO_API_SERVER
    if syncs.failed_syncs(now, node) > syncs.failed_syncs(then, node):
        return NodeReason.SYNC_FAILS
    failing = [family for family, count in now.sync_failures.items() if count]
    has_synced_since = all(now.synced.get(family, 0) > then.synced.get(family, 0) for family in failing)
    if syncs.failed_syncs(now, node) and not has_synced_since:
        return NodeReason.SYNCS_FAILED_EARLIER
    is_connected = not now.api_errors or now.api_successes > then.api_successes or now.last_heard > then.last_heard
    return NodeReason.VERIFIED if is_connected else NodeReason.REQUESTS_FAILED_EARLIER


def _date_failed_syncs(evidence: Evidence, reading: Reading) -> NodeReason:
    """Tell from the recent log whether the failed syncs that are counted go on."""
    if evidence.recent_log is None:
        return NodeReason.SYNCS_FAILED_EARLIER
    failed_at = logs.last_failed_sync(evidence.recent_log)
    failing = (family for family in syncs.counted_families(evidence.node) if reading.sync_failures.get(family))
    if any(reading.synced.get(family, 0) < failed_at for family in failing):
        return NodeReason.SYNC_FAILS
    if failed_at or evidence.is_watched or syncs.waiting_since(reading, evidence.node):
        return NodeReason.SYNCS_FAILED_EARLIER
    return NodeReason.VERIFIED


def _sync_fails(reading: Reading, node: Node) -> Verdict:
    """Return the verdict for failing syncs. It names the IP family, where another may work."""
    failing = [family for family, count in sorted(reading.sync_failures.items()) if count and family]
    if failing and set(syncs.node_families(node)) != {"IPv4"}:
        return Verdict(NodeReason.SYNC_FAILS, (f" for {listed(failing)}",))
    return Verdict(NodeReason.SYNC_FAILS)
