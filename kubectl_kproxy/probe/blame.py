"""Charges each failed connection to whoever has the fault, and not to the nodes that connect to it or through it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from kubectl_kproxy.probe.traffic import Attempt, Traffic


def assign(traffic: Mapping[str, Traffic]) -> dict[str, Traffic]:
    """Return each node's traffic, with the failures that are not its own marked as such."""
    results: dict[object, list[tuple[str, Attempt]]] = defaultdict(list)
    for name, each in traffic.items():
        for attempt in each.attempts:
            if attempt.state != "untested":
                results[_subject(attempt)].append((name, attempt))
    faulty = {name for name, each in traffic.items() if _does_not_forward(each)}

    def judge(name: str, attempt: Attempt) -> Attempt:
        destination = attempt.destination
        if attempt.state != "failed" or attempt.blocked_by or not destination.service:
            return attempt
        if destination.hosts and destination.hosts <= faulty - {name}:
            return replace(attempt, culprits=tuple(sorted(destination.hosts)))
        if _has_own_fault(traffic[name], attempt):
            return attempt
        alike = results[_subject(attempt)]
        if attempt.excuse:
            return attempt if any(_refutes_excuse(name, attempt, *each) for each in alike) else attempt.excused()
        if any(each.state == "ok" or each.blocked_by for _, each in alike):
            return attempt
        # One node alone cannot tell its own way to DNS from the server.
        is_destinations = destination.kind != "dns" or len(traffic) > 1
        return replace(attempt, culprits=()) if is_destinations else attempt

    return {
        name: replace(each, attempts=tuple(judge(name, attempt) for attempt in each.attempts))
        for name, each in traffic.items()
    }


def _subject(attempt: Attempt) -> object:
    """Return a value that is equal for the attempts of all nodes to reach the same thing."""
    to = attempt.destination
    return (to.kind, to.service, to.origin) if to.is_on_the_node else (to.address, to.protocol)


def _refutes_excuse(node: str, failed: Attempt, other_node: str, other: Attempt) -> bool:
    """Return whether the same connection works on another node. No NetworkPolicy keeps a node from its own pods."""
    hosts = failed.destination.hosts
    is_comparable = failed.destination.origin == "pod" or node in hosts or other_node not in hosts
    return other.state == "ok" and other.destination.origin == failed.destination.origin and is_comparable


def _does_not_forward(traffic: Traffic) -> bool:
    """Return whether a node is seen to drop packets that it should pass on, as it must for its pods."""
    is_forwarded = [each for each in traffic.failures if each.destination.origin != "node"]
    fails_node_port = any(each.destination.kind == "nodePort" for each in is_forwarded)
    return fails_node_port or any(each.blocked_by and each.destination.kind != "healthCheck" for each in is_forwarded)


def _has_own_fault(traffic: Traffic, attempt: Attempt) -> bool:
    """Return whether a node's rules are seen to be wrong for this Service, or for all."""
    rules = traffic.rules
    name = attempt.destination.service.partition(":")[0]
    is_wrong = rules is not None and any(each.service == name for each in (*rules.differences, *rules.misled))
    if attempt.destination.kind == "endpoint":  # which is reached without them
        return False
    return is_wrong or any(each.destination.kind == "clusterIP" for each in traffic.failures)
