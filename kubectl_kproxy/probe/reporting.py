"""A probe's results as the rows, the verdict line and the notes of a report."""

from collections import defaultdict
from collections.abc import Iterator

from kubectl_kproxy.dataplane.comparison import Difference
from kubectl_kproxy.dataplane.node_check import NodeCheck
from kubectl_kproxy.model import Finding, counted, host_and_port, listed
from kubectl_kproxy.observe.inventory import KubeProxy
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.probe.catalog import MOST_HEALTH_PORTS, has_ready_endpoint
from kubectl_kproxy.probe.probing import Probed
from kubectl_kproxy.probe.traffic import Attempt, Traffic, describe_tests
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.probe import AttemptRow, DifferenceRow, RulesRow, TrafficRow

_MOST_GROUPS = 10
_MOST_DIFFERENCES = 100


def row(proxy: KubeProxy, traffic: Traffic) -> TrafficRow:
    """Return a node's traffic as a row of a report."""
    name = proxy.node.name
    config = proxy.configuration

    def as_row(attempt: Attempt) -> AttemptRow:
        to = attempt.destination
        reason = ""
        if attempt.state == "failed":
            reason = traffic.cause(attempt, config) if attempt.culprits is None else NodeReason.BACKEND_NOT_RESPONDING
        return AttemptRow(
            kind=to.kind,
            service=to.service or None,
            origin=to.origin,
            family=to.family,
            address=to.address,
            protocol=to.protocol.upper(),
            pod=to.pod or None,
            state=attempt.state,
            error=attempt.error,
            reason=reason,
            blocked_by=attempt.blocked_by or None,
        )

    attempts = tuple(map(as_row, traffic.attempts))
    rules = _rules_row(traffic.rules or NodeCheck(unchecked_because=traffic.untested_because))
    if verdict := traffic.verdict(config):
        return TrafficRow(name, "failed", verdict.detail, verdict.reason, rules, attempts)
    if traffic.untested_because:
        reason = NodeReason.NOT_PROBED if proxy.node.ready else NodeReason.NOT_READY
        return TrafficRow(name, "unread", traffic.untested_because, reason, rules)
    return TrafficRow(name, "ok", "", NodeReason.VERIFIED, rules, attempts)


def _rules_row(check: NodeCheck) -> RulesRow:
    if check.unchecked_because:
        return RulesRow("unchecked", check.unchecked_because)
    differences = tuple(map(difference_row, check.differences[:_MOST_DIFFERENCES]))
    return RulesRow("failed" if check.has_faults else "ok", "", check.services, differences)


def difference_row(difference: Difference) -> DifferenceRow:
    """Return a difference as a row of a report."""
    return DifferenceRow(
        service=difference.service or None,
        frontend=str(difference.frontend),
        missing=[host_and_port(*backend) for backend in sorted(difference.missing)],
        stale=[host_and_port(*backend) for backend in sorted(difference.stale)],
        lacks_masquerade=difference.lacks_masquerade,
    )


def summary(probed: Probed, *, has_other_problem: bool = False) -> str:
    """Return the verdict line: on how many nodes Services work, and what was tested."""
    ready = probed.ready
    failed = sum(1 for each in ready if each.has_failures)
    tested = [each for each in ready if not each.untested_because]
    whole = counted(len(ready), "Ready node")
    if failed:
        head = f"Services fail on {failed} of {whole}"
    elif not tested:
        return "no node was probed"
    elif has_other_problem:
        head = f"a Service does not answer, but no fault was found on {len(tested)} of {whole}"
    else:
        head = f"Services work on {len(tested)} of {whole}"
    if len(tested) < len(ready):
        head += f"; {len(ready) - len(tested)} not probed"
    tests = describe_tests(tested) if tested else ""
    return f"{head} (tested: {tests})" if tests else head


def gaps(probed: Probed) -> Iterator[Finding]:
    """Yield findings on what was not tested."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, each in probed.traffic.items():
        untested = [attempt for attempt in each.attempts if attempt.state == "untested"]
        if each.untested_because or untested:
            what = listed([str(attempt.destination) for attempt in untested], 3)
            groups[what, each.untested_because or untested[0].error].append(name)
    for (what, why), names in list(groups.items())[:_MOST_GROUPS]:
        if what:
            message = f"not tested on {listed(names)}: {what}: {why}"
            yield Finding("warning", message, reason=FindingReason.PATH_NOT_COVERED)
        else:
            yield Finding("warning", f"{listed(names)} not probed: {why}", reason=NodeReason.NOT_PROBED)
    if any(each.attempts for each in probed.ready) and not probed.catalog.is_only_named:
        yield from _review_catalog(probed)


def _review_catalog(probed: Probed) -> Iterator[Finding]:
    """Yield notes on the Services without endpoints, and on the paths that the cluster had nothing for."""
    catalog = probed.catalog
    named = {each.service.name for each in catalog.named}
    if down := [each.name for each in catalog.served if not has_ready_endpoint(each) and each.name not in named]:
        yield Finding("note", f"Services with no ready endpoint: {listed(down, 10)}", reason=FindingReason.NO_ENDPOINTS)
    kinds = {
        (attempt.destination.kind, attempt.destination.origin) for each in probed.ready for attempt in each.attempts
    }
    untested = []
    if ("dns", "node") not in kinds:
        untested.append("DNS, because no cluster DNS with a ready endpoint was found")
    if ("nodePort", "peer") not in kinds:
        needs = (
            "a second node, and a NodePort Service with pods" if catalog.has_all_services else "the list of Services"
        )
        untested.append(f"a NodePort from another node, which needs {needs}")
    if len(catalog.health_checked) > MOST_HEALTH_PORTS:
        untested.append(f"{len(catalog.health_checked) - MOST_HEALTH_PORTS} of the health check ports")
    untested.append("load balancers" if probed.image else "TCP from pods, and load balancers")
    hint = "" if probed.image else "to connect from a pod too: kubectl kproxy probe --probe-image busybox"
    yield Finding("note", f"not tested: {'; '.join(untested)}", hint, FindingReason.PATH_NOT_COVERED)
