"""Charges each failed connection to whoever has the fault, and not to the nodes that connect to it or through it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from kubectl_kproxy.probe.traffic import Attempt, Traffic

BETWEEN_NODES = "nothing on the node is seen to block it, so a firewall between the nodes may"


def assign(traffic: Mapping[str, Traffic]) -> dict[str, Traffic]:
    """Return each node's traffic, with the failures that are not its own marked as such."""
    results: dict[object, list[Attempt]] = defaultdict(list)
    for each in traffic.values():
        for attempt in each.attempts:
            if attempt.state != "untested":
                results[_subject(attempt)].append(attempt)
    faulty = {name for name, each in traffic.items() if _does_not_forward(each)}

    def judge(name: str, attempt: Attempt) -> Attempt:
        destination = attempt.destination
        if attempt.state != "failed" or attempt.blocked_by or not destination.service:
            return attempt
        if destination.hosts and destination.hosts <= faulty - {name}:
            return replace(attempt, culprits=tuple(sorted(destination.hosts)))
        alike = results[_subject(attempt)]
        if any(each.state == "ok" or each.blocked_by for each in alike) or _has_own_fault(traffic[name], attempt):
            return attempt
        if destination.origin == "peer":
            is_everywhere = len({each.destination.host for each in alike}) > 1
            return replace(attempt, state="untested", error=BETWEEN_NODES) if is_everywhere else attempt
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
