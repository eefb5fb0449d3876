"""Everything that a change starts from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kubectl_kproxy.cluster import discovery, paths
from kubectl_kproxy.cluster.api import Listing
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Pod, Settings, counted, listed
from kubectl_kproxy.nodes import judge
from kubectl_kproxy.nodes.judge import Verdict
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.durability import Ownership
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record import revisions
from kubectl_kproxy.record.history import Change, Record
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.rollout.seat import GONE, Seat
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import is_redacted

# A pod that has not started after this long is not going to.
_STUCK_SECONDS = 120


@dataclass
class StartingPoint:
    session: Session
    store: Store
    installation: Installation
    pods: Listing[Pod]
    ownership: Ownership

    @classmethod
    def of(cls, session: Session, asked: Settings, *, wait_for_lock: bool) -> "StartingPoint":
        api, found = session.api, Installation(session.daemonset(asked), {})
        store = Store(api, found)
        _ = store.record  # one that cannot be read is refused at once
        if wait_for_lock:
            store.wait_until_free(session.progress)
        # Read after the record. Taking the lock then proves that no other run has written these since.
        pods = session.runtime.start(lambda: discovery.pods(api, found))
        live = session.with_version(discovery.reload(api, found))
        start = cls(session, store, live, pods(), session.census.ownership(live))
        if not start.record.unfinished and not any(seat.node.ready and seat.pods for seat in start.members):
            message = f"no Ready node has a pod of daemonset {live.name}, so no change could be verified"
            raise Refused(
                message, f"see: kubectl get nodes; kubectl -n {live.namespace} describe daemonset {live.name}"
            )
        what = f"daemonset {live.namespace}/{live.name} {live.version}, {counted(len(start.members), 'node')}"
        session.progress.say(f"context {api.wire.context} ({api.wire.server}), {what}")
        return start

    @cached_property
    def record(self) -> Record:
        return self.store.record

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.installation.template["spec"])

    @cached_property
    def seats(self) -> dict[str, Seat]:
        """Every node, and whether an unfinished change has reached it, as the live objects show that."""
        pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in self.pods.items.values():
            pods[pod.node].append(pod)
        change = self.record.unfinished
        is_shared = change is not None and self.is_written(change)
        nodes = sorted(self.session.census.nodes.items.values(), key=lambda node: node.name)
        return {node.name: self._seat(Seat(node, tuple(pods[node.name])), change, is_shared) for node in nodes}

    @property
    def members(self) -> list[Seat]:
        """The nodes that kube-proxy belongs on, Ready or not."""
        return [seat for seat in self.seats.values() if self._is_member(seat)]

    def is_written(self, change: Change) -> bool:
        """Whether any of it may have reached the objects that all nodes share. In a trial, none has."""
        live = self.installation
        has_edits = any(
            e.before != e.after and not edits.holds(live, e.place, e.before) for e in edits.net(change.edits)
        )
        is_turning = change.outcome == "rolling-back" and live.strategy != change.strategy
        return not change.nodes and (live.token == change.token or has_edits or is_turning)

    def revealed(self, change: Change) -> Change:
        """With its credentials, which a ControllerRevision holds, or during a trial only our pod."""
        made = revisions.revealed(self.session.api, self.installation, change)
        for pod in [pod for pod in self.pods.items.values() if pod.trial and pod.token == change.token][:1]:
            own = Installation.of_container(pod.container)
            hidden = [e for e in made if e.place.kind in ("env", "flag") and is_redacted(e.after)]
            made = tuple(replace(e, after=edits.read(own, e.place)) if e in hidden else e for e in made)
        return replace(change, edits=made)

    def require_ready(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self.seats or not self._is_member(self.seats[name]):
                hint = f"it runs on {listed([seat.name for seat in self.members])}"
                raise Refused(f'no node "{name}" runs this kube-proxy', hint)
            if not self.seats[name].node.ready:
                raise Refused(f"{name} is NotReady, so nothing can be verified there", "choose another node")

    def matching(self, selector: str) -> list[str]:
        """The Ready nodes with these labels."""
        found = self.session.api.listing(
            paths.of("nodes"), lambda item: item["metadata"]["name"], labelSelector=selector
        )
        labelled = set(found.items.values())
        if names := [seat.name for seat in self.members if seat.name in labelled and seat.node.ready]:
            return names
        raise Refused(
            f'no Ready node with this kube-proxy matches "{selector}"', "see: kubectl get nodes --show-labels"
        )

    def _is_member(self, seat: Seat) -> bool:
        fit = self.placement.of(seat.node)
        return fit is Fit.RUNS or (fit is Fit.KEEPS and bool(seat.pods))

    def _seat(self, seat: Seat, change: Change | None, is_shared: bool) -> Seat:
        pod, now = seat.pod, self.session.api.server_time
        was_failing = change is not None and seat.name in change.failing
        if change and self._is_member(seat) and _has_reached(change, seat, self.installation.token, is_shared, now):
            has_joined = seat.node.created >= change.since
            has_acted = not (was_failing or has_joined) and (pod is None or pod.created >= change.since)
            taken = pod.uid if pod and pod.deleting else ""
            before = Verdict(Reason.NOT_STARTED) if was_failing else None
            return replace(seat, original=GONE, before=before, has_acted=has_acted, taken=taken)
        if pod is None:
            return replace(seat, before=Verdict(Reason.NO_POD) if seat.node.ready and self._is_member(seat) else None)
        is_stuck = pod.broken or not pod.is_scheduled or now - pod.created > _STUCK_SECONDS
        return replace(seat, original=pod.process, before=judge.of_pod(pod, is_fresh=False) if is_stuck else None)


def _has_reached(change: Change, seat: Seat, token: str | None, is_shared: bool, now: float) -> bool:
    pod = seat.pod
    if change.nodes and seat.name not in change.nodes:
        return False
    if pod is None or (pod.deleting and seat.node.ready):
        return seat.name not in change.failing
    if is_shared or change.nodes:
        # The API keeps whole seconds. A pod from the change's own second may have loaded its file.
        return pod.touched >= change.since
    # A pod that runs may still fail. An unfinished rollback has yet to see it work, however long ago it started.
    is_unseen = pod.state != "running" or now - pod.created < _STUCK_SECONDS or change.outcome == "rolling-back"
    is_back_from_trial = pod.created >= change.since and is_unseen
    is_of_earlier_template = pod.created >= change.since and pod.token != token  # which has been put back since
    return pod.token == change.token or is_back_from_trial or is_of_earlier_template
