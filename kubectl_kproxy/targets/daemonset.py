"""The Target for a kube-proxy that a DaemonSet runs."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from kubectl_kproxy.cluster import discovery, objects, paths, watch
from kubectl_kproxy.cluster.api import Api, Listing, twice
from kubectl_kproxy.errors import ApiError, KproxyError, Overridden
from kubectl_kproxy.model import MANAGER, Edit, Finding, Json, Node, Place, Pod, dig, listed
from kubectl_kproxy.nodes.judge import MustRun, Verdict
from kubectl_kproxy.nodes.pending import UnloadedEdit
from kubectl_kproxy.plan import edits, leftovers, planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Placement
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.rollout import actions, events
from kubectl_kproxy.rollout.course import Cause, Goal
from kubectl_kproxy.rollout.events import Event, Finished
from kubectl_kproxy.targets import trial
from kubectl_kproxy.targets.examiner import Examiner
from kubectl_kproxy.targets.tidying import Tidier
from kubectl_kproxy.targets.traffic import TrafficWatch
from kubectl_kproxy.targets.writer import ON_DELETE, Writer, culprit, is_held

Rewrite = Callable[[Installation], Installation]
# The seconds by which a pod's deletion is sent ahead of its successor, when its answer is not waited for.
_HEAD_START = 0.05


@dataclass(kw_only=True)
class DaemonSetTarget:
    api: Api
    writer: Writer
    examiner: Examiner
    traffic: TrafficWatch
    tidier: Tidier
    nodes: Listing[Node]
    pods: Listing[Pod]
    tell: Callable[[Finding], None]
    # With its credentials.
    change: Change
    # From the objects as they are to the objects with the change.
    rewrite: Rewrite
    # The trial pod for a node's name.
    trial_pod: Callable[[str], Json]
    # Where the operator knows that admission changes the container.
    known_mutations: set[Place] = field(default_factory=set)
    # Those of the changes that this one took over.
    inherited_tokens: Sequence[str | None] = ()
    is_resumed: bool = False
    # Whether we replace the pods, and not the controller.
    paces: bool = True

    # What keeps a rollback from being whole.
    conflicts: list[Place] = field(default_factory=list)
    loaded: dict[str, list[UnloadedEdit]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._expected = self._leaving = MustRun(self.writer.live)
        self._strategy = self.change.strategy
        self._post: Callable[[Event], None] = lambda event: None
        self._watching = threading.Event()

    def follow(self, post: Callable[[Event], None], stop: threading.Event) -> None:
        self._post, lock = post, self.api.runtime.slots(1)
        by_node: dict[str, dict[str, Pod]] = defaultdict(dict)
        for pod in self.pods.items.values():
            by_node[pod.node][pod.uid] = pod

        def on_node(old: Node | None, new: Node | None) -> None:
            name = new.name if new else old.name if old else ""
            with lock.taken():
                post(events.NodeSeen(name, new))
                if not old:  # its pod may have been seen first
                    post(events.PodsSeen(name, tuple(by_node[name].values())))

        def on_pod(old: Pod | None, new: Pod | None) -> None:
            name = new.node if new else old.node if old else ""
            with lock.taken():
                by_node[name].pop(old.uid if old else "", None)
                by_node[name] |= {new.uid: new} if new else {}
                post(events.PodsSeen(name, tuple(by_node[name].values())))

        watch.follow(self.api, self.nodes, on_node, partial(self._see, "nodes"), stop)
        watch.follow(self.api, self.pods, on_pod, partial(self._see, "pods"), stop)

    def take(self, step: actions.Step) -> Finished:
        self._watching.set()
        if isinstance(step, actions.Prepare | actions.Write):
            self._stop_surging()
        match step:
            case actions.Prepare(is_rehearsal):
                return self._rehearse() if is_rehearsal else self._prepare()
            case actions.Write():
                return self._write()
            case actions.Revert():
                return self._revert()
            case actions.Release():
                return self._release(step)
        raise NotImplementedError(step)

    def answer(self, request: actions.Request, stop: threading.Event) -> Verdict | None:
        if not isinstance(request, actions.AboutPod):
            self._supply(request.node)
            return None
        node, pod = request.node, request.pod
        match request:
            case actions.Survey(is_untouched=is_untouched):
                if request.probes:
                    self._probe_before(node, pod, stop)
                verdict = self.examiner.survey(node, pod, is_untouched=is_untouched)
                return replace(verdict, traffic=self.traffic.trouble_before(node))
            case actions.Replace():
                self.tidier.expect(node, self._expected.installation)
                if request.is_trial:
                    self._swap(pod, is_hurried=request.was_quicker)
                else:
                    self._delete(pod)
            case actions.Withdraw():
                self._delete(pod, once=False)
            case actions.Confirm():
                return self._confirm(node, pod, stop)
            case actions.Look(is_fresh=is_fresh, wants_words=wants_words):
                self._tell_admission(pod)
                return self.examiner.look(node, pod, self._expected, is_fresh=is_fresh, wants_words=wants_words)
            case actions.Tidy():
                self.tidier.tidy(node, pod, self._expected.installation, stop)
            case actions.Dial(is_first=is_first):
                is_brief = is_first and not self.tidier.is_switch  # which may take the old rules away for a while
                configs = self.examiner.baseline.installation.on(node), self._expected.installation.on(node)
                sync_seconds = self.examiner.sync_seconds[node.name]
                return self.traffic.probe_after(node, configs, sync_seconds, stop, is_brief=is_brief)
        return None

    def close(self) -> None:
        self._watching.set()

    def _probe_before(self, node: Node, pod: Pod, stop: threading.Event) -> None:
        if node.name not in self.examiner.readings:
            self.examiner.survey(node, pod, is_untouched=True)  # for the time that its syncs take
        config = self.examiner.baseline.installation.on(node)
        self.traffic.probe_before(node, config, self.examiner.sync_seconds[node.name], stop)

    def _tell_admission(self, pod: Pod) -> None:
        """Say what admission has changed in a new pod, unless a dry run has shown that already."""
        for difference in self._expected.by_admission(pod):
            if difference.keeps_value and difference.place not in self.known_mutations:
                self.known_mutations.add(difference.place)
                self.tell(difference.finding())

    def _stop_surging(self) -> None:
        """A controller that surges makes a node's next pod while the last still runs, which could evict a workload."""
        if self.paces and self.writer.live.surges:
            self._strategy = self.writer.live.strategy
            self.writer.set_strategy(ON_DELETE)

    def _rehearse(self) -> Finished:
        goal = self._aim(self.writer.live, (), self.writer.live.token, watched=())
        return Finished(replace(goal, tidies=False))

    def _prepare(self) -> Finished:
        after = edits.with_token(self.rewrite(self.writer.live), self.change.token)
        goal = self._aim(after, self.change.edits, self.change.token, watched=())
        goal = replace(goal, placement=replace(goal.placement, within=Placement(self.writer.live.template["spec"])))
        # A trial pod from an earlier run has the files as they were then.
        return Finished(replace(goal, is_trial=True, made_since=self._written if self.is_resumed else math.inf))

    def _write(self) -> Finished:
        change, writer, holds = self.change, self.writer, self.paces and not self.change.nodes

        def stamped(live: Installation) -> Installation:
            if holds and live.strategy != ON_DELETE:
                raise Overridden(f"{culprit(live.workload, change.started)} changed the DaemonSet's update strategy")
            return edits.with_token(self.rewrite(live), change.token)

        if holds:
            writer.set_strategy(ON_DELETE)
        if not change.nodes:
            writer.write(stamped)
        if lost := [e.place for e in edits.net(change.edits) if not edits.holds(writer.live, e.place, e.after)]:
            raise Overridden(
                f"{lost[0]} does not have the value that was written: admission or another writer changed it"
            )
        goal = self._aim(writer.live, change.edits, writer.live.token, watched=change.edits)
        if change.nodes:
            return Finished(replace(goal, made_since=change.started if self.is_resumed else math.inf))
        # Our annotation does not show that someone changed the template or a file during a pause.
        return Finished(replace(goal, made_since=self._written, template_generation=writer.live.template_generation))

    def _revert(self) -> Finished:
        change, writer = self.change, self.writer
        writer.refresh()
        self._stop_surging()
        before, self._leaving = writer.live, self._expected
        # A temporary change wrote nothing, so where the objects have its values, those are someone else's.
        made = () if change.nodes else change.edits

        def restored(live: Installation) -> Installation:
            result, _, self.conflicts[:] = edits.backward(live, made)
            is_ours = not change.nodes and live.token in (change.token, *self.inherited_tokens)
            return edits.with_token(result, change.previous_token) if is_ours else result

        if self.paces and before.strategy != ON_DELETE and restored(before).template != before.template:
            self._strategy = before.strategy
            writer.set_strategy(ON_DELETE)
        writer.write(restored)
        goal = self._aim(writer.live, [e for e in change.edits if e.place not in self.conflicts], writer.live.token)
        was_written = (before.template, before.configmaps) != (writer.live.template, writer.live.configmaps)
        since = math.inf if was_written else self._written * bool(made)
        return Finished(replace(goal, made_since=since), is_partial=bool(self.conflicts))

    def _release(self, step: actions.Release) -> Finished:
        """The strategy comes last: until then the controller must replace nothing."""
        writer, strategy = self.writer, self._strategy
        if step.is_back and step.replaced:
            old, new = self._leaving.installation.best_guess, writer.live.best_guess
            touched = {pod.node for pod in step.replaced}
            for finding in leftovers.sysctls(old, new, [n for n in self.nodes.items.values() if n.name in touched]):
                self.tell(finding)
            self.loaded = self.examiner.baseline.loaded_by(step.replaced)
        elif not step.is_back and self.paces:
            written = () if self.change.nodes else self.change.edits
            writer.check(discovery.reload(self.api, writer.live), written, self.change.started)
            if is_held(writer.live) and not self.change.nodes:
                strategy = "RollingUpdate"  # also after an earlier run, now that every node has the template
        is_ours = is_held(writer.live) or not self.change.nodes
        if is_ours and writer.live.strategy == ON_DELETE != strategy:
            if not self._spare(step.stranded):
                return Finished(is_partial=step.is_back)
            writer.set_strategy(strategy)
        return Finished(is_partial=bool(self.loaded))

    def _spare(self, stranded: Sequence[Pod]) -> bool:
        """A rolling update deletes an old pod even where no new one can follow, unless it takes it for up to date."""
        live = self.writer.live
        patch = {"metadata": {"labels": {trial.GENERATION_LABEL: str(live.template_generation)}}}
        old = [pod for pod in stranded if (pod.token != live.token or pod.trial) and not pod.deleting]
        try:
            for pod in old:
                self.api.write("PATCH", paths.of("pods", pod.namespace, pod.name), patch)
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            message = (
                f"the update strategy stays {ON_DELETE}, or the controller would remove kube-proxy from "
                f"{listed(sorted(pod.node for pod in old))}: {error.message}"
            )
            hint = "once the taint is gone or tolerated, this restores it: kubectl kproxy restart"
            self.tell(Finding("warning", message, hint, Reason.STRATEGY_HELD))
            return False
        self.api.runtime.sleep(1 if old else 0)  # the controller hears of pods and DaemonSets on separate watches
        return True

    def _aim(
        self, installation: Installation, made: Sequence[Edit], token: str | None, watched: Sequence[Edit] | None = None
    ) -> Goal:
        """Expect these edits on the nodes. Other writers count unless `watched` is None."""
        asked = self.change.settings if len(made) == len(self.change.edits) else ()
        options = planner.options_touched(installation, asked, made)
        self._expected = MustRun(installation, options, [edit.place for edit in made])
        self._watching = threading.Event()

        def on_change(now: Installation | KproxyError) -> None:
            try:
                if isinstance(now, KproxyError):
                    raise now
                self._post(events.ControllerSeen(dig(now.workload, "status", "observedGeneration", default=0)))
                if watched is not None:
                    self.writer.check(now, watched, self.change.started)
            except KproxyError as error:
                self._post(events.Halted(Cause(Reason.OTHER_WRITER, evidence=error.message)))

        if self.paces:
            self.writer.follow(self.change.files, on_change, self._see, self._watching)
        generation = self.writer.live.workload["metadata"]["generation"]
        return Goal(
            token=token,
            placement=Placement(installation.template["spec"]),
            generation=generation,
            tidies=self.tidier.tidies,
            starts_slowly=self.tidier.is_switch and installation.best_guess.mode == "nftables",
        )

    @property
    def _written(self) -> float:
        """The time from which a new pod has the files as they are. The API keeps only whole seconds."""
        configmaps = self.writer.live.configmaps.values()
        by_others = [objects.last_written(item, other_than=MANAGER) + 1 for item in configmaps]
        return max([objects.latest_write(configmaps), *by_others])

    def _see(self, kind: str, error: str) -> None:
        self._post(events.SightChanged(kind, error))

    def _delete(self, pod: Pod, *, once: bool = True) -> None:
        """Never by force: the old process could then answer for the new one."""
        try:
            path = paths.of("pods", pod.namespace, pod.name)
            self.api.write("DELETE", path, {"preconditions": {"uid": pod.uid}}, once=once)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    def _swap(self, pod: Pod, *, is_hurried: bool) -> None:
        """Ours has to be there before the old pod is gone, so a failed request is tried again at once."""
        own = self.trial_pod(pod.node)
        deletion = self.api.runtime.start(partial(twice, partial(self._delete, pod)))
        if is_hurried:  # a round trip may be too long to wait, and the controller is there to remove a pod too many
            self.api.runtime.sleep(_HEAD_START)
        else:
            deletion()
        try:
            twice(partial(self.api.write, "POST", paths.of("pods", pod.namespace), own, once=True))
        except ApiError as error:
            if error.status != 409:  # the first try went through, and the watch will show what became of it
                raise
        finally:
            deletion()

    def _supply(self, node: Node) -> None:
        live = self.writer.live
        pod = trial.as_the_controller_would(live, live.template, node.name, self.api.runtime.unique())
        with suppress(ApiError):  # then the node fails for having no pod
            self.api.write("POST", paths.of("pods", live.namespace), pod)
            message = (
                f"the controller made no pod for {node.name}, so the plugin made it; a pod that goes may not come back"
            )
            hint = f"see why: kubectl -n {live.namespace} describe daemonset {live.name}"
            self.tell(Finding("warning", message, hint, Reason.POD_SUPPLIED))

    def _confirm(self, node: Node, pod: Pod, stop: threading.Event) -> Verdict:
        query: Json = self.pods.query | {"fieldSelector": f"metadata.name={pod.name}"}
        now = self.api.listing(self.pods.path, self.pods.parse, **query).items.get(pod.uid)
        if now is None:
            return Verdict(Reason.WATCH_FAILS)
        return Verdict(
            Reason.STUCK_TERMINATING if self.examiner.has_stopped(node, now, stop) else Reason.KUBELET_SILENT
        )
