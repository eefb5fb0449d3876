"""Everything that a change starts from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kubectl_kproxy.change.run import Run
from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Listing
from kubectl_kproxy.model import Json, Pod, listed
from kubectl_kproxy.observe.pod_status import judge_pod
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.durability import Ownership
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.record import revisions
from kubectl_kproxy.record.history import Change, Record
from kubectl_kproxy.rollout.instance import Instance
from kubectl_kproxy.rollout.progress import REPLACED, NodeHistory
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import is_redacted
from kubectl_kproxy.targets.daemonset.instances import NodeWithPod, as_instance

# A pod that has not started after this long is not going to.
_STUCK_SECONDS = 120


@dataclass
class StartingPoint:
    """The DaemonSet, its ConfigMaps and its pods, as they were when a run began."""

    run: Run
    installation: Installation
    pods: Listing[Pod]
    ownership: Ownership

    @classmethod
    def read(cls, run: Run, daemonset: Json) -> "StartingPoint":
        """Read the objects. The record was read first, so taking the lock proves that no run has written since."""
        session = run.session
        found = Installation(daemonset, {})
        pods = session.runtime.start(lambda: discovery.pods(session.api, found))
        live = session.with_version(discovery.reload(session.api, found))
        start = cls(run, live, pods(), session.census.ownership(live))
        if not run.record.unfinished and not any(member.node.ready and member.instances for member in start.members):
            message = f"no Ready node has a pod of daemonset {live.name}, so no change could be verified"
            hint = f"see: kubectl get nodes; kubectl -n {live.namespace} describe daemonset {live.name}"
            raise Refused(message, hint)
        return start

    @property
    def session(self) -> Session:
        """The run's connection."""
        return self.run.session

    @property
    def record(self) -> Record:
        """The record as the run has read it."""
        return self.run.record

    @cached_property
    def placement(self) -> Placement:
        """Which nodes the present template puts a pod on."""
        return Placement(self.installation.template["spec"])

    @cached_property
    def nodes(self) -> dict[str, NodeWithPod]:
        """Every node, and whether an unfinished change has reached it, as the live objects show that."""
        instances: dict[str, list[Instance]] = defaultdict(list)
        for pod in self.pods.items.values():
            instances[pod.node].append(as_instance(pod))
        change = self.record.unfinished
        is_written = change is not None and self.is_written(change)
        found = {}
        for node in sorted(self.session.census.nodes.items.values(), key=lambda node: node.name):
            member = NodeWithPod(node, tuple(instances[node.name]), is_reachable=node.ready)
            if change and self._is_member(member) and self._has_reached(change, member, is_written=is_written):
                found[node.name] = replace(member, history=_history_since(change, member))
            else:
                found[node.name] = replace(member, history=self._untouched_history(member))
        return found

    @property
    def members(self) -> list[NodeWithPod]:
        """The nodes that kube-proxy belongs on, Ready or not."""
        return [member for member in self.nodes.values() if self._is_member(member)]

    def is_written(self, change: Change) -> bool:
        """Return whether any of a change may have reached the shared objects. In a trial, none has."""
        live = self.installation
        has_edits = any(
            e.before != e.after and not edits.holds(live, e.place, e.before) for e in edits.net(change.edits)
        )
        is_turning = change.outcome == "rolling-back" and live.strategy != change.strategy
        return change.writes_objects and (live.token == change.token or has_edits or is_turning)

    def revealed(self, change: Change) -> Change:
        """Return a change with its credentials, from a ControllerRevision or from the trial pod."""
        made = revisions.revealed(self.session.api, self.installation, change)
        if pod := next((pod for pod in self.pods.items.values() if pod.trial and pod.token == change.token), None):
            own = Installation.from_container(pod.container)
            hidden = [e for e in made if e.place.kind in ("env", "flag") and is_redacted(e.after)]
            made = tuple(replace(e, after=edits.read(own, e.place)) if e in hidden else e for e in made)
        return replace(change, edits=made)

    def require_ready(self, names: Sequence[str]) -> None:
        """Refuse unless each of these nodes is Ready and runs this kube-proxy."""
        for name in names:
            if name not in self.nodes or not self._is_member(self.nodes[name]):
                hint = f"the DaemonSet runs on {listed([member.name for member in self.members])}"
                raise Refused(f'no node "{name}" runs this kube-proxy', hint)
            if not self.nodes[name].node.ready:
                raise Refused(f"{name} is NotReady, so a change cannot be verified on it", "choose another node")

    def matching(self, selector: str) -> list[str]:
        """Return the Ready nodes with these labels, or refuse if there is none."""
        found = self.session.api.listing(
            paths.build("nodes"), lambda item: item["metadata"]["name"], labelSelector=selector
        )
        labelled = set(found.items.values())
        if names := [member.name for member in self.members if member.name in labelled and member.node.ready]:
            return names
        raise Refused(
            f'no Ready node with this kube-proxy matches "{selector}"', "see: kubectl get nodes --show-labels"
        )

    def _is_member(self, member: NodeWithPod) -> bool:
        fit = self.placement.fit(member.node)
        return fit is Fit.RUNS or (fit is Fit.KEEPS and bool(member.instances))

    def _untouched_history(self, member: NodeWithPod) -> NodeHistory:
        """Return the history of a node before any change, as far as its pod's status tells it."""
        pod = member.pod
        if pod is None:
            is_owed = member.node.ready and self._is_member(member)
            return NodeHistory(before=Verdict(NodeReason.NO_POD) if is_owed else None)
        is_stuck = pod.broken or not pod.is_scheduled or self.session.api.server_time - pod.created > _STUCK_SECONDS
        return NodeHistory(original=member.process, before=judge_pod(pod, is_fresh=False) if is_stuck else None)

    def _has_reached(self, change: Change, member: NodeWithPod, *, is_written: bool) -> bool:
        pod = member.pod
        if change.nodes and member.name not in change.nodes:
            return False
        if pod is None or (pod.deleting and member.node.ready):
            return member.name not in change.failing
        if is_written or not change.writes_objects:
            # The API keeps whole seconds. A pod from the change's own second may have loaded its file.
            return pod.touched >= change.since
        # A pod that runs may still fail. An unfinished rollback has yet to see it work, however long ago it started.
        is_young = self.session.api.server_time - pod.created < _STUCK_SECONDS
        is_unverified = pod.state != "running" or is_young or change.outcome == "rolling-back"
        has_other_template = pod.token != self.installation.token  # which has been reverted since
        return pod.token == change.token or (pod.created >= change.since and (is_unverified or has_other_template))


def _history_since(change: Change, member: NodeWithPod) -> NodeHistory:
    """Return the history of a node that an earlier run of this change has reached."""
    pod = member.pod
    was_failing = member.name in change.failing
    has_joined = member.node.created >= change.since
    return NodeHistory(
        original=REPLACED,
        before=Verdict(NodeReason.NOT_STARTED) if was_failing else None,
        deleted=pod.uid if pod and pod.deleting else "",
        has_responded=not (was_failing or has_joined) and (pod is None or pod.created >= change.since),
    )
