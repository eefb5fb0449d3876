"""Performs a rollout's actions on the DaemonSet, its ConfigMaps and its pods."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from kubectl_kproxy.checks.update_strategy import ON_DELETE, is_held
from kubectl_kproxy.cluster import discovery, objects
from kubectl_kproxy.dataplane.checker import Subject
from kubectl_kproxy.dataplane.cleanup import leftovers
from kubectl_kproxy.dataplane.cleanup.rule_cleaner import RuleCleaner
from kubectl_kproxy.errors import ApiError, KproxyError, Overridden
from kubectl_kproxy.kube import paths, watch
from kubectl_kproxy.kube.api import Api, Listing, twice
from kubectl_kproxy.model import MANAGER, Edit, Finding, Json, Node, Place, Pod, Reading, dig, listed
from kubectl_kproxy.observe.expectations import MustRun
from kubectl_kproxy.observe.pending import UnloadedEdit
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.plan import edits, planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Placement
from kubectl_kproxy.probe.traffic_watch import TrafficWatch
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.rollout import actions, events
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.rollout.events import Event, StepEnded
from kubectl_kproxy.rollout.instance import Instance
from kubectl_kproxy.rollout.stages import Goal
from kubectl_kproxy.targets.daemonset import trial_pod
from kubectl_kproxy.targets.daemonset.examiner import Examiner
from kubectl_kproxy.targets.daemonset.instances import as_instance, as_pod
from kubectl_kproxy.targets.daemonset.prewarmer import Prewarmer
from kubectl_kproxy.targets.daemonset.writer import Writer, culprit, watched_configmaps

# The seconds by which a pod's deletion is sent ahead of its successor, when its answer is not waited for.
# Each further lost race cuts it to a quarter, since a pod can end and be replaced in less time.
_HEAD_START = 0.05


@dataclass(kw_only=True)
class DaemonSetExecutor:
    """Implements Executor."""

    api: Api
    writer: Writer
    examiner: Examiner
    traffic: TrafficWatch
    cleaner: RuleCleaner
    prewarmer: Prewarmer
    nodes: Listing[Node]
    pods: Listing[Pod]
    tell: Callable[[Finding], None]
    # With its credentials.
    change: Change
    # From the objects as they are to the objects with the change.
    rewrite: Callable[[Installation], Installation]
    # The trial pod for a node's name.
    trial_pod: Callable[[str], Json]
    # Where the operator knows that admission changes the container.
    known_mutations: set[Place] = field(default_factory=set)
    # Those of the changes that this one took over.
    inherited_tokens: Sequence[str | None] = ()
    is_resumed: bool = False
    # Whether an earlier run has left a change unfinished, and so may have left a node prewarmed.
    has_predecessor: bool = False
    # Whether we replace the pods, and not the controller.
    paces: bool = True

    # What keeps a rollback from being whole.
    conflicts: list[Place] = field(default_factory=list)
    loaded: dict[str, list[UnloadedEdit]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._expected = MustRun(self.writer.live)
        self._leaving = self._expected
        self._strategy = self.change.strategy
        self._post: Callable[[Event], None] = lambda event: None
        self._watching = threading.Event()

    def follow(self, post: Callable[[Event], None], stop: threading.Event) -> None:
        """Watch the nodes and the pods."""
        self._post = post
        lock = self.api.runtime.slots(1)
        by_node: dict[str, dict[str, Instance]] = defaultdict(dict)
        for pod in self.pods.items.values():
            by_node[pod.node][pod.uid] = as_instance(pod)

        def post_instances(name: str) -> None:
            post(events.InstancesSeen(name, tuple(by_node[name].values())))

        def on_node(old: Node | None, new: Node | None) -> None:
            with lock.taken():
                if new:
                    post(events.NodeSeen(new, is_reachable=new.ready))
                    if not old:  # its pod may have been seen first
                        post_instances(new.name)
                elif old:
                    post(events.NodeLeft(old.name))

        def on_pod(old: Pod | None, new: Pod | None) -> None:
            pod = new or old
            assert pod
            with lock.taken():
                by_node[pod.node].pop(pod.uid, None)
                if new:
                    by_node[pod.node][pod.uid] = as_instance(new)
                post_instances(pod.node)

        watch.follow(self.api, self.nodes, on_node, partial(self._see, "nodes"), stop)
        watch.follow(self.api, self.pods, on_pod, partial(self._see, "pods"), stop)

    def take(self, step: actions.Step) -> StepEnded:
        """Take a step on the ConfigMaps and the DaemonSet."""
        self._watching.set()
        self._remove_prewarmed_rules()
        match step:
            case actions.Prepare():
                self._stop_surging()
                return self._prepare_trial() if step.with_change else self._prepare_restart()
            case actions.Write():
                self._stop_surging()
                return self._write()
            case actions.Revert():
                return self._revert()
            case actions.Release():
                return self._release(step)
        raise NotImplementedError(step)

    def answer(self, action: actions.NodeAction, stop: threading.Event) -> Verdict | None:
        """Do something about one node's pod."""
        if isinstance(action, actions.InstanceAction):
            return self._act_on_pod(action, as_pod(action.instance), stop)
        self._supply(action.node)
        return None

    def _act_on_pod(self, action: actions.InstanceAction, pod: Pod, stop: threading.Event) -> Verdict | None:
        node = action.node
        match action:
            case actions.Survey():
                return self._survey(action, pod, stop)
            case actions.Prewarm():
                return self._prewarm(node, pod, stop)
            case actions.Replace():
                self._replace(action, pod)
            case actions.Withdraw():
                self._delete(pod, once=False)
            case actions.ExplainDeletion():
                return self._explain_deletion(node, pod, stop)
            case actions.Verify(is_fresh=is_fresh, wants_quote=wants_quote):
                self._tell_admission(pod)
                return self.examiner.verify(node, pod, self._expected, is_fresh=is_fresh, wants_quote=wants_quote)
            case actions.CleanRules():
                self.cleaner.clean(node, pod, self._expected.installation, stop)
            case actions.ProbeTraffic():
                return self._probe_after(action, stop)
        return None

    def close(self) -> None:
        """End the watches, and have the rules removed that were written for a switch which has not followed."""
        self._watching.set()
        self.prewarmer.remove_unused_rules()

    def _remove_prewarmed_rules(self) -> None:
        self.prewarmer.remove_unused_rules()
        if self.has_predecessor:
            self.has_predecessor = False
            nodes = {node.name: node for node in self.nodes.items.values()}
            self.prewarmer.remove_abandoned_rules(nodes, discovery.by_node(self.pods.items.values()), self.writer.live)

    def _prewarm(self, node: Node, pod: Pod, stop: threading.Event) -> Verdict | None:
        """Prewarm a node. A pod of this change that cannot be read has still removed the earlier mode's rules."""
        reading = self.examiner.latest.get(node.name)
        if isinstance(reading, Reading):
            old_mode = reading.mode
        else:
            is_changed = pod.token == self.change.token
            old_mode = (
                self._leaving.installation if is_changed else self.examiner.baseline.installation
            ).best_guess.mode
        if old_mode != self._expected.installation.best_guess.mode:
            self.cleaner.forget_if_clean(node)
        return self.prewarmer.prewarm(node, pod, old_mode, self.writer.live, self._expected.installation, stop)

    def _survey(self, action: actions.Survey, pod: Pod, stop: threading.Event) -> Verdict:
        if action.probes:
            self._probe_before(action.node, pod, stop)
        verdict = self.examiner.survey(action.node, pod, is_untouched=action.is_untouched)
        return replace(verdict, traffic=self.traffic.trouble_before(action.node))

    def _replace(self, action: actions.Replace, pod: Pod) -> None:
        self.prewarmer.note_replacement(action.node)
        self.cleaner.expect(action.node, self._expected.installation)
        if action.is_trial:
            self._swap(pod, action.lost_races)
        else:
            self._delete(pod)

    def _probe_after(self, action: actions.ProbeTraffic, stop: threading.Event) -> Verdict | None:
        node = action.node
        is_brief = action.is_first and not self.cleaner.is_switch  # which may take the old rules away for a while
        subject = self._subject(node, as_pod(action.instance), self._expected.installation)
        old = self.examiner.baseline.installation.on(node)
        return self.traffic.probe_after(subject, old, self.examiner.sync_seconds[node.name], stop, is_brief=is_brief)

    def _probe_before(self, node: Node, pod: Pod, stop: threading.Event) -> None:
        if node.name not in self.examiner.readings:
            self.examiner.survey(node, pod, is_untouched=True)  # for the time that its syncs take
        subject = self._subject(node, pod, self.examiner.baseline.installation)
        self.traffic.probe_before(subject, self.examiner.sync_seconds[node.name], stop)

    def _subject(self, node: Node, pod: Pod, installation: Installation) -> Subject:
        return Subject(node, pod, installation.on(node), self.examiner.latest.get(node.name))

    def _tell_admission(self, pod: Pod) -> None:
        """Say what admission has changed in a new pod, unless a dry run has shown that already."""
        for difference in self._expected.by_admission(pod):
            if difference.keeps_value and difference.place not in self.known_mutations:
                self.known_mutations.add(difference.place)
                self.tell(difference.finding())

    def _stop_surging(self) -> None:
        """Hold a DaemonSet that surges at OnDelete. A node's second pod could evict a workload."""
        if self.paces and self.writer.live.surges and not self.change.is_pods_only:
            self._strategy = self.writer.live.strategy
            self.writer.set_strategy(ON_DELETE)

    def _prepare_restart(self) -> StepEnded:
        goal = self._aim(self.writer.live, (), self.writer.live.token, watched=())
        return StepEnded(replace(goal, cleans_rules=False))

    def _prepare_trial(self) -> StepEnded:
        after = edits.with_token(self.rewrite(self.writer.live), self.change.token)
        goal = self._aim(after, self.change.edits, self.change.token, watched=())
        goal = replace(
            goal, coverage=Placement(after.template["spec"], within=Placement(self.writer.live.template["spec"]))
        )
        # A trial pod from an earlier run has the files as they were then.
        return StepEnded(replace(goal, is_trial=True, made_since=self._written if self.is_resumed else math.inf))

    def _write(self) -> StepEnded:
        change = self.change
        writer = self.writer
        holds = self.paces and change.writes_objects

        def stamped(live: Installation) -> Installation:
            if holds and live.strategy != ON_DELETE:
                raise Overridden(f"{culprit(live.workload, change.started)} changed the DaemonSet's update strategy")
            return edits.with_token(self.rewrite(live), change.token)

        if holds:
            writer.set_strategy(ON_DELETE)
        if change.writes_objects:
            writer.write(stamped)
        if lost := [e.place for e in edits.net(change.edits) if not edits.holds(writer.live, e.place, e.after)]:
            raise Overridden(
                f"{lost[0]} does not have the value that was written: an admission webhook or another writer changed it"
            )
        goal = self._aim(writer.live, change.edits, writer.live.token, watched=change.edits)
        if not change.writes_objects:
            since = max(change.started, self._written) if change.is_pods_only else change.started
            return StepEnded(replace(goal, made_since=since if self.is_resumed else math.inf))
        # Our annotation does not show that someone changed the template or a file during a pause.
        return StepEnded(replace(goal, made_since=self._written, revision=writer.live.template_generation))

    def _revert(self) -> StepEnded:
        change = self.change
        writer = self.writer
        writer.refresh()
        self._stop_surging()
        before = writer.live
        self._leaving = self._expected
        # A temporary change wrote nothing, so where the objects have its values, those are someone else's.
        made = () if change.nodes else change.edits

        def restored(live: Installation) -> Installation:
            result, _, self.conflicts[:] = edits.backward(live, made)
            is_ours = change.writes_objects and live.token in (change.token, *self.inherited_tokens)
            return edits.with_token(result, change.previous_token) if is_ours else result

        if self.paces and before.strategy != ON_DELETE and restored(before).template != before.template:
            self._strategy = before.strategy
            writer.set_strategy(ON_DELETE)
        writer.write(restored)
        goal = self._aim(writer.live, [e for e in change.edits if e.place not in self.conflicts], writer.live.token)
        since = self._written if made or change.is_pods_only else 0
        if (before.template, before.configmaps) != (writer.live.template, writer.live.configmaps):
            since = math.inf
        return StepEnded(replace(goal, made_since=since), is_partial=bool(self.conflicts))

    def _release(self, step: actions.Release) -> StepEnded:
        """Restore the update strategy. That comes last, because until then the controller must replace nothing."""
        writer = self.writer
        strategy = self._strategy
        replaced = list(map(as_pod, step.replaced))
        if step.is_rollback and replaced:
            old = self._leaving.installation.best_guess
            new = writer.live.best_guess
            touched = {pod.node for pod in replaced}
            for finding in leftovers.sysctls(old, new, [n for n in self.nodes.items.values() if n.name in touched]):
                self.tell(finding)
            self.loaded = self.examiner.baseline.loaded_by(replaced)
        elif not step.is_rollback and self.paces:
            written = () if self.change.nodes else self.change.edits
            writer.check(discovery.reload(self.api, writer.live), written, self.change.started)
            if is_held(writer.live) and not self.change.nodes:
                strategy = "RollingUpdate"  # also after an earlier run, now that every node has the template
        is_ours = is_held(writer.live) or self.change.writes_objects
        if is_ours and writer.live.strategy == ON_DELETE != strategy:
            if not self._spare(list(map(as_pod, step.stranded))):
                return StepEnded(is_partial=step.is_rollback)
            writer.set_strategy(strategy)
        return StepEnded(is_partial=bool(self.loaded))

    def _spare(self, stranded: Sequence[Pod]) -> bool:
        """Label stranded pods as up to date, or a rolling update would delete them. Return whether that worked."""
        live = self.writer.live
        patch = {"metadata": {"labels": {trial_pod.GENERATION_LABEL: str(live.template_generation)}}}
        old = [pod for pod in stranded if (pod.token != live.token or pod.trial) and not pod.deleting]
        try:
            for pod in old:
                self.api.write("PATCH", paths.build("pods", pod.namespace, pod.name), patch)
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            message = (
                f"the update strategy stays {ON_DELETE}, because otherwise the controller would remove "
                f"kube-proxy from {listed(sorted(pod.node for pod in old))}: {error.message}"
            )
            hint = "remove or tolerate the taint, then restore the strategy: kubectl kproxy restart"
            self.tell(Finding("warning", message, hint, FindingReason.STRATEGY_HELD))
            return False
        self.api.runtime.sleep(1 if old else 0)  # the controller hears of pods and DaemonSets on separate watches
        return True

    def _aim(
        self, installation: Installation, made: Sequence[Edit], token: str | None, watched: Sequence[Edit] | None = None
    ) -> Goal:
        """Return the goal of a stage that expects these edits. Other writers stop it, unless `watched` is None."""
        asked = self.change.settings if len(made) == len(self.change.edits) else ()
        options = planner.options_touched(installation, asked, made)
        if self.change.is_pods_only:
            options = self.examiner.baseline.unloaded_options()
        self._expected = MustRun(installation, options, [edit.place for edit in made])
        self._watching = threading.Event()

        def on_change(now: Installation | KproxyError) -> None:
            try:
                if isinstance(now, KproxyError):
                    raise now
                self._post(events.ControllerSeen(dig(now.workload, "status", "observedGeneration", default=0)))
                if watched is not None:
                    self.writer.check(now, watched, self.change.started)
                    if self.change.is_pods_only:
                        self.writer.require_same_files(now, self.change.started)
            except KproxyError as error:
                self._post(events.Halted(Cause(StopReason.OTHER_WRITER, evidence=error.message)))

        if self.paces:
            self.writer.follow(watched_configmaps(self.writer.live, self.change), on_change, self._see, self._watching)
        generation = self.writer.live.workload["metadata"]["generation"]
        return Goal(
            token=token,
            coverage=Placement(installation.template["spec"]),
            generation=generation,
            prewarms=self.prewarmer.is_active,
            cleans_rules=self.cleaner.is_active,
            starts_slowly=self.cleaner.is_switch and installation.best_guess.mode == "nftables",
        )

    @property
    def _written(self) -> float:
        """The time from which a new pod has the files as they are. The API keeps only whole seconds."""
        configmaps = self.writer.live.configmaps.values()
        by_others = [objects.last_written(item, other_than=MANAGER) + 1 for item in configmaps]
        return max([objects.latest_write(configmaps), *by_others])

    def _see(self, kind: str, error: str) -> None:
        self._post(events.ApiSeen(kind, error))

    def _delete(self, pod: Pod, *, once: bool = True) -> None:
        """Delete a pod gracefully. After a forced deletion, the old process could answer for the new one."""
        try:
            path = paths.build("pods", pod.namespace, pod.name)
            self.api.write("DELETE", path, {"preconditions": {"uid": pod.uid}}, once=once)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    def _swap(self, pod: Pod, lost_races: int) -> None:
        """Delete a pod and create the trial pod. That must arrive before the old pod is gone, so it retries at once."""
        own = self.trial_pod(pod.node)
        deletion = self.api.runtime.start(partial(twice, partial(self._delete, pod)))
        if lost_races:  # a round trip may be too long to wait, and the controller is there to remove a pod too many
            self.api.runtime.sleep(_HEAD_START / 4 ** (lost_races - 1))
        else:
            deletion()
        try:
            twice(partial(self.api.write, "POST", paths.build("pods", pod.namespace), own, once=True))
        except ApiError as error:
            if error.status != 409:  # the first try went through, and the watch will show what became of it
                raise
        finally:
            deletion()

    def _supply(self, node: Node) -> None:
        live = self.writer.live
        pod = trial_pod.as_the_controller_would(live, live.template, node.name, self.api.runtime.unique())
        with suppress(ApiError):  # then the node fails for having no pod
            self.api.write("POST", paths.build("pods", live.namespace), pod)
            message = (
                f"the controller created no pod for {node.name}, so the plugin created one. "
                "A deleted pod may not be replaced"
            )
            hint = f"to see why: kubectl -n {live.namespace} describe daemonset {live.name}"
            self.tell(Finding("warning", message, hint, FindingReason.POD_SUPPLIED))

    def _explain_deletion(self, node: Node, pod: Pod, stop: threading.Event) -> Verdict:
        query: Json = self.pods.query | {"fieldSelector": f"metadata.name={pod.name}"}
        now = self.api.listing(self.pods.path, self.pods.parse, **query).items.get(pod.uid)
        if now is None:
            return Verdict(NodeReason.WATCH_FAILS)
        return Verdict(
            NodeReason.STUCK_TERMINATING
            if self.examiner.has_stopped(node, now, stop)
            else NodeReason.KUBELET_NOT_RESPONDING
        )
