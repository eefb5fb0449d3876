"""The findings of a probe: failed connections, wrong rules, and what else gets in the way of Services."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kubectl_kproxy.dataplane import service_access
from kubectl_kproxy.dataplane.comparison import OldRules, StaleFlow, name_backends
from kubectl_kproxy.dataplane.firewall import Obstacle
from kubectl_kproxy.dataplane.node_check import NodeCheck
from kubectl_kproxy.diagnose.advice import node_flags
from kubectl_kproxy.diagnose.assessment import MOST_FINDINGS
from kubectl_kproxy.model import Finding, family_of, host_and_port, listed
from kubectl_kproxy.observe.inventory import KubeProxy
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.probe.traffic import Attempt, Traffic, describe_failures
from kubectl_kproxy.reasons import FindingReason

T = TypeVar("T")
# Returns what to do about nodes that share a verdict, or "" where another finding has the advice.
Advise = Callable[[Verdict, Sequence[KubeProxy]], str]


@dataclass(frozen=True)
class ServiceFaults:
    """Turns the traffic of some nodes into findings. Nodes that fail alike share one."""

    proxies: Sequence[KubeProxy]
    traffic: Mapping[str, Traffic]
    advise: Advise

    def findings(self) -> list[Finding]:
        """Return the problems, the suspects, and what could not be checked."""
        return [
            *self._review_connections(),
            *self._review_destinations(),
            *self._review_differences(),
            *self._review_old_rules(),
            *self._review_flows(),
            *self._review_obstacles(),
            *self._review_unchecked(),
        ]

    def _group(self, items: Callable[[KubeProxy], Mapping[object, T]]) -> list[tuple[T, list[KubeProxy]]]:
        """Return the first item with each key, and the nodes that have an item with that key."""
        groups: dict[object, tuple[T, list[KubeProxy]]] = {}
        for proxy in self.proxies:
            for key, item in items(proxy).items():
                groups.setdefault(key, (item, []))[1].append(proxy)
        return list(groups.values())[:MOST_FINDINGS]

    def _rules(self, proxy: KubeProxy) -> NodeCheck:
        return self.traffic[proxy.node.name].rules or NodeCheck()

    def _review_connections(self) -> Iterator[Finding]:
        def failures(proxy: KubeProxy) -> dict[object, tuple[Verdict, list[Attempt]]]:
            traffic = self.traffic[proxy.node.name]
            verdict = traffic.verdict(proxy.configuration)
            # Wrong rules have findings of their own.
            if not (verdict and traffic.failures) or verdict.reason in _IN_THE_RULES:
                return {}
            blocks = frozenset(each.blocked_by for each in traffic.failures)
            return {
                (verdict.reason, verdict.facts, blocks, self.advise(verdict, [proxy]) == ""): (
                    verdict,
                    traffic.failures,
                )
            }

        for (verdict, attempts), group in self._group(failures):
            is_blocked = any(each.blocked_by for each in attempts)
            is_example = len(attempts) > 1 and not is_blocked
            quote = f"; the first error: {verdict.quote}" if is_example else f": {verdict.quote}"
            message = describe_failures(_names(group), attempts) + quote
            others = dict.fromkeys(each.blocked_by for each in attempts if each.blocked_by not in verdict.quote)
            lines = [f"also blocked by: {cause}" for cause in others]
            if is_blocked:
                lines.append("fix this on the node. Restarting kube-proxy would not help")
            else:
                lines += [f"likely cause: {verdict.rule.likely_cause}", self.advise(verdict, group)]
            yield Finding("problem", message, "\n".join(filter(None, lines)), verdict.reason)

    def _review_destinations(self) -> Iterator[Finding]:
        """Yield the failures that are not the connecting node's own."""

        def failures(proxy: KubeProxy) -> dict[object, Attempt]:
            attempts = self.traffic[proxy.node.name].attempts
            foreign = [each for each in attempts if each.culprits is not None and each.destination.origin != "peer"]
            return {(each.destination.address, each.destination.protocol): each for each in reversed(foreign)}

        for attempt, group in self._group(failures):
            to = attempt.destination
            namespace, _, name = to.service.partition(":")[0].partition("/")
            where = f" (pod {to.pod}{''.join(f' on {host}' for host in to.hosts)})" if to.pod else ""
            message = f"{to}{where} does not answer from {_names(group)}"
            if attempt.culprits:
                hint = f"the fault is on {listed(attempt.culprits)}, where the endpoint runs"
                yield Finding("warning", message, hint, NodeReason.BACKEND_NOT_RESPONDING)
            else:
                what = f"pod {to.pod}" if to.pod else f"service {name}"
                hint = f"check the endpoint and its NetworkPolicies: kubectl -n {namespace} describe {what}"
                yield Finding("problem", f"{message}: {attempt.why}", hint, NodeReason.BACKEND_NOT_RESPONDING)

    def _review_differences(self) -> Iterator[Finding]:
        def differing(proxy: KubeProxy) -> dict[object, NodeCheck]:
            rules = self._rules(proxy)
            return {tuple(rules.differing): rules} if rules.differences else {}

        for rules, group in self._group(differing):
            first = rules.differences[0]
            message = f"the rules for {rules.name_differing()} on {_names(group)} do not match the endpoints: {first}"
            yield Finding(
                "problem", message, self.advise(Verdict(NodeReason.RULES_DIFFER), group), NodeReason.RULES_DIFFER
            )

    def _review_old_rules(self) -> Iterator[Finding]:
        def tables(proxy: KubeProxy) -> dict[object, OldRules]:
            return {(each.table, each.differences[:1]): each for each in self._rules(proxy).old_rules}

        for old, group in self._group(tables):
            hint = f"to remove them: kubectl kproxy cleanup{node_flags(group)}"
            message = f"on {_names(group)}, the {old.table} has old kube-proxy rules"
            if old.differences:
                first = old.differences[0]
                message += f", which send {first.service} at {first.frontend} to {name_backends(first.stale)}"
                yield Finding("problem", message, hint, NodeReason.OLD_RULES_MISLEAD)
            else:
                yield Finding("warning", f"{message}, which are no longer updated", hint, FindingReason.STALE_RULES)

    def _review_flows(self) -> Iterator[Finding]:
        flows = [(proxy, each) for proxy in self.proxies for each in self._rules(proxy).stale_flows]
        for proxy, stale in flows[:MOST_FINDINGS]:
            flow = stale.flow
            message = (
                f"on {proxy.node.name}, a UDP flow from {flow.client} to {stale.service} at "
                f"{host_and_port(flow.host, flow.port)} still goes to {host_and_port(*flow.backend)}, "
                "which is no longer an endpoint"
            )
            yield Finding(
                "problem",
                message,
                f"to delete the conntrack entry: {_deletion(proxy, stale)}",
                NodeReason.STALE_UDP_FLOW,
            )

    def _review_obstacles(self) -> Iterator[Finding]:
        """Yield the obstacles that no failed connection has run into."""

        def suspects(proxy: KubeProxy) -> dict[object, Obstacle]:
            proven = {each.blocked_by for each in self.traffic[proxy.node.name].failures}
            return {each.cause: each for each in self._rules(proxy).obstacles if each.cause not in proven}

        for obstacle, group in self._group(suspects):
            message = f"possible problem on {_names(group)}: {obstacle.cause}"
            hint = f"this would block {obstacle.describe_connections()}, but no tested connection failed"
            yield Finding("warning", message, hint, FindingReason.SUSPECT)

    def _review_unchecked(self) -> Iterator[Finding]:
        def reasons(proxy: KubeProxy) -> dict[object, tuple[str, str]]:
            rules = self._rules(proxy)
            by_reason: dict[str, list[str]] = defaultdict(list)
            for service, why in sorted(rules.unchecked_services.items()):
                by_reason[why].append(service)
            found = [("the rules are not checked", rules.unchecked_because)] if rules.unchecked_because else []
            found += [(f"the rules for {listed(names, 3)} are not checked", why) for why, names in by_reason.items()]
            found += [("some things that can block traffic are not checked", gap) for gap in rules.gaps]
            return {each: each for each in found}

        for (what, why), group in self._group(reasons):
            hint = service_access.hint_for(why)
            yield Finding("note", f"{what} on {_names(group)}: {why}", hint, FindingReason.RULES_NOT_CHECKED)


_IN_THE_RULES = (NodeReason.RULES_DIFFER, NodeReason.OLD_RULES_MISLEAD)


def _names(group: Sequence[KubeProxy]) -> str:
    return listed(sorted(each.node.name for each in group))


def _deletion(proxy: KubeProxy, stale: StaleFlow) -> str:
    """Return the command that deletes the flows which go the same wrong way."""
    pod = proxy.own_pod
    flow = stale.flow
    assert pod
    words = ["kubectl", "-n", pod.namespace, "exec", pod.name, "-c", pod.container["name"], "--", "conntrack", "-D"]
    words += ["-f", family_of(flow.host).lower(), "-p", "udp", "--orig-dst", flow.host]
    return shlex.join([*words, "--orig-port-dst", str(flow.port), "--reply-src", flow.backend[0]])
