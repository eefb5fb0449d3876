"""Finds the rule or the sysctl on a node that has stopped a connection."""

from dataclasses import replace

from kubectl_kproxy.dataplane import firewall
from kubectl_kproxy.dataplane.checker import Inspection, RuleChecker, Subject
from kubectl_kproxy.dataplane.expected import Frontend
from kubectl_kproxy.dataplane.firewall import Connection, Firewall
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.probe.traffic import Attempt, Traffic

_ORIGINS: dict[str, firewall.Origin] = {"node": "the node", "pod": "pods", "peer": "outside"}


def explain(checker: RuleChecker, subject: Subject, traffic: Traffic) -> Traffic:
    """Follow each failed connection through the node's tables. If the node cannot be read, nothing is added."""

    def follow(inspection: Inspection) -> Traffic:
        tables = Firewall.on(inspection.state)
        bridge = next(iter(inspection.state.bypassed_bridges), "")
        return replace(traffic, attempts=tuple(_explain(each, tables, bridge) for each in traffic.attempts))

    try:
        return checker.inspect(subject, follow)
    except KproxyError:
        return traffic


def _explain(attempt: Attempt, tables: Firewall, bypassed_bridge: str) -> Attempt:
    to = attempt.destination
    if attempt.state != "failed" or not attempt.client:
        return attempt
    frontend = Frontend(to.host, to.protocol, to.port)
    connection = Connection(_ORIGINS[to.origin], attempt.client, frontend, backend=to.backend)
    if cause := tables.find_block(connection) or (bypassed_bridge if to.origin == "pod" else ""):
        return replace(attempt, blocked_by=cause)
    return replace(attempt, suspect=tables.find_suspect(connection))
