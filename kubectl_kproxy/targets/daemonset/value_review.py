"""Checks the new values of a change against the cluster, whether the plugin or Git is going to write them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kubectl_kproxy.checks import plan_review, proxy_permissions, surroundings
from kubectl_kproxy.checks.secrets import review_secrets
from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.dataplane import node_addresses
from kubectl_kproxy.dataplane.cleanup import leftovers
from kubectl_kproxy.model import Finding, Node, Reading, Settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.daemonset import node_review, room
from kubectl_kproxy.targets.daemonset.instances import NodeWithPod, as_instance
from kubectl_kproxy.targets.daemonset.preflight import SAMPLE


@dataclass(frozen=True, kw_only=True)
class ValueReview:
    """The checks of one plan on the nodes that it is for."""

    session: Session
    live: Installation
    plan: Plan
    asked: Settings
    members: Sequence[NodeWithPod]
    readings: dict[str, Reading]

    @cached_property
    def nodes(self) -> Sequence[Node]:
        """The nodes, with the addresses that their Node objects do not list if the plan depends on those."""
        pods = {member.name: member.pod for member in self.members if member.pod}
        nodes = [member.node for member in self.members]
        return node_addresses.complete(self.session.api, self.plan.target.best_guess, nodes, pods)

    def findings(self, before: Installation, *, is_temporary: bool = False) -> Iterator[Finding]:
        """Yield the findings on the plan, which starts from `before`."""
        api = self.session.api
        target = self.plan.target
        missing_permissions = api.runtime.start(lambda: proxy_permissions.missing(api, target))
        around = surroundings.gather(api, self.session.census, self.live, target, self.nodes)
        around = replace(around, readings=self.readings)
        if is_temporary:
            around = replace(around, other_daemonsets=())  # it writes no ConfigMap that they could load
        yield from plan_review.review(before, self.plan, self.asked, around)
        yield from (replace(each, level="objection") for each in missing_permissions())
        yield from review_secrets(api, self.live.namespace, self.plan.edits)
        old = self.live.best_guess
        new = target.best_guess
        if old.mode != new.mode:
            yield from node_review.review_firewalls(self.session, self.live, self.members, new.mode)
        yield from leftovers.sysctls(old, new, self.nodes)


def review_unwritten(
    session: Session, live: Installation, before: Installation, plan: Plan, asked: Settings
) -> Iterator[Finding]:
    """Yield the findings on a plan that no rollout follows yet. That needs only the permissions to inspect."""
    nodes = {node.name: node for node in session.census.nodes.items.values()}
    pods = [
        pod for pod in discovery.by_node(discovery.pods(session.api, live).items.values()).values() if pod.node in nodes
    ]
    members = [NodeWithPod(nodes[pod.node], (as_instance(pod),)) for pod in sorted(pods, key=lambda pod: pod.node)]
    sample = [pod for pod in pods if pod.state == "running" and nodes[pod.node].ready][:SAMPLE]
    read = session.runtime.each(lambda pod: session.reader.find(pod, live.on(nodes[pod.node])), sample)
    readings = {pod.node: each for pod, each in zip(sample, read, strict=True) if isinstance(each, Reading)}
    review = ValueReview(session=session, live=live, plan=plan, asked=asked, members=members, readings=readings)
    yield from review.findings(before)
    yield from room.review(session.api, plan.target.template["spec"], [(nodes[pod.node], pod) for pod in pods])
