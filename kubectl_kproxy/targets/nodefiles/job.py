"""Checking a change on the nodes, and setting up its rollout."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kubectl_kproxy.change.run import Run
from kubectl_kproxy.change.target import Checked, Job
from kubectl_kproxy.checks import surroundings
from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.dataplane.cleanup import leftovers
from kubectl_kproxy.distributions.rancher import PRODUCTS
from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.kube import access
from kubectl_kproxy.model import Finding, Node, Settings, counted, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.probe.prober import Prober
from kubectl_kproxy.probe.traffic_watch import TrafficWatch
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import Change, NodeTask, Outcome, Record
from kubectl_kproxy.rollout.causes import StopReason
from kubectl_kproxy.rollout.config import RunConfig
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.rollout.progress import REPLACED, NodeHistory, NodeProgress
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.stages import FORWARD, ROLLBACK
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.nodefiles import node_files
from kubectl_kproxy.targets.nodefiles.adapters.adapter import Assignment
from kubectl_kproxy.targets.nodefiles.executor import HOLDING, NodeFilesExecutor
from kubectl_kproxy.targets.nodefiles.reporter import NodeFilesReporter
from kubectl_kproxy.targets.nodefiles.survey import FileSurvey, SurveyResult
from kubectl_kproxy.targets.nodefiles.via import Shell, Via

_SHORTEST_TIMER = 15
# With fewer servers, the API server may be away while one restarts.
_SERVERS_FOR_QUORUM = 3
_SUBJECTS = {"static-pods": "static pods", "pause-image": "the pause image"}
_POD_VERBS = {"pause-image": ("create", "get", "delete"), "static-pods": ("get",)}


@dataclass(frozen=True)
class NodeAccess:
    """A run, and its way to a shell on each node."""

    run: Run
    via: Via
    shell: Shell

    def read_job(
        self, record: Record, change: Change, asked: Settings, rollback_outcome: Outcome | None = None
    ) -> "NodeFilesJob":
        """Read every node, and return the job that the change is there."""
        assert change.on_nodes
        session = self.run.session
        around = surroundings.gather_by_names(session.api, session.census, asked)
        undone = record.find(change.undoes)
        if change.undoes and not (undone or rollback_outcome):
            raise Refused(f"the history no longer has change {change.undoes}", "set the earlier values again")
        is_resumed = record.find(change.id) is not None
        assignment = Assignment(session, change.on_nodes, asked, around)
        found = FileSurvey(
            assignment, self.shell, change, undone, is_resumed=is_resumed, is_rollback=bool(rollback_outcome)
        ).run()
        return NodeFilesJob(
            access=self,
            record=record,
            change=change,
            is_resumed=is_resumed,
            rollback_outcome=rollback_outcome,
            task=change.on_nodes,
            found=found,
        )


@dataclass(frozen=True, kw_only=True)
class NodeFilesJob(Job):
    """A change of the files on each node, and what was found there."""

    access: NodeAccess
    task: NodeTask
    found: SurveyResult

    def introduced(self) -> "NodeFilesJob":
        """Print what the job is about, and return it."""
        subject = _SUBJECTS.get(self.task.kind, self.task.kind)
        self.access.run.introduce(f"{subject} on {counted(len(self.found.nodes), 'node')}")
        return self

    def diff(self) -> str:
        """Return one diff for each group of nodes whose files change alike."""
        groups: dict[Sequence[tuple[str, str]], list[str]] = defaultdict(list)
        for name, work in self.found.works.items():
            wanted = work.before if self.rollback_outcome else work.after
            groups[tuple(node_files.unified(work.adapter.files, wanted).items())].append(name)
        return "".join(
            f"--- {path} on {listed(names)}\n+++ {path}\n{lines}"
            for files, names in groups.items()
            for path, lines in files
        )

    def check(self) -> Checked:
        """Review the job, and find out whether traffic can be probed."""
        run = self.access.run
        session = run.session
        findings = self.review()
        prober, unprobed = self._make_prober()
        is_probed = self.task.kind in PRODUCTS and not unprobed
        executor = NodeFilesExecutor(
            api=session.api,
            before_write=session.before_write,
            nodes=session.census.nodes,
            works=self.found.works,
            token=str(self.change.token),
            seconds=self._timer_seconds,
            traffic=TrafficWatch(prober, run.policy.node_timeout, lambda finding: run.tell([finding])),
        )
        return Checked(
            findings=[*findings, *unprobed],
            user="" if run.policy.dry_run else access.username(session.api),
            first_state=self._first_state(run.policy if is_probed else replace(run.policy, probe="none")),
            executor=executor,
            reporter=NodeFilesReporter(executor, self.task, self.found, self.access.via),
            event_subject=session.daemonset() if session.census.active else None,
        )

    def review(self) -> list[Finding]:
        """Refuse a job that cannot be made, and return the findings about any other."""
        self._require_permissions()
        kind = self.task.kind
        findings = []
        if kind in PRODUCTS:
            # For the other kinds, the canary was chosen for the DaemonSet.
            canary = self.access.run.policy.canary_node
            if canary and canary not in self.found.works:
                hint = f"choose from {listed(list(self.found.works))}"
                raise Refused(f'"{canary}" is not a Ready node that needs this change', hint)
            message = f"support for {kind} was tested only on a stand-in, not on a real {kind} node"
            findings.append(Finding("note", message, "start with --canary-only", FindingReason.UNTRIED))
        findings += self.found.findings
        findings += self.found.absent(needs_all=bool(self.rollback_outcome or self.change.undoes))
        return [*findings, *self._review_nodes(), *self._review_old_rules(), *self._review_servers()]

    @property
    def _timer_seconds(self) -> float:
        return max(_SHORTEST_TIMER, 3 * self.access.run.policy.node_timeout)

    def _review_nodes(self) -> Iterator[Finding]:
        for name, work in self.found.works.items():
            verdict = self.found.verdicts[name]
            if verdict.reason is NodeReason.UNREADABLE and not self.rollback_outcome:
                raise Refused(f"kube-proxy cannot be read on {name}: {verdict.facts[0]}", "install curl on the node")
            if verdict.is_down and not work.outcome:
                message = f"{name} is already failing: {verdict.detail}"
                yield Finding("warning", message, reason=FindingReason.ALREADY_FAILING)

    def _review_old_rules(self) -> Iterator[Finding]:
        harms = {}
        for switch in filter(None, (work.switch for work in self.found.works.values())):
            old, new = reversed(switch) if self.rollback_outcome else switch
            harms[old.mode] = leftovers.rules(old.mode, new)
        for mode, harm in harms.items():
            if harm:
                message = f"the {mode} rules stay on each node until it reboots: {harm}"
                yield Finding("warning", message, reason=FindingReason.STALE_RULES)

    def _review_servers(self) -> Iterator[Finding]:
        found = self.found
        restarted = [name for name in found.servers if name in found.works]
        if not restarted:
            return
        if ill := [name for name in found.unwell if restarted != [name]]:
            message = (
                f"the control plane is unhealthy on {listed(ill)}, so restarting another member may lose the quorum"
            )
            yield Finding("objection", message, "fix that first", StopReason.SERVER_DOWN)
        if len(found.servers) < _SERVERS_FOR_QUORUM and self.task.kind not in ("RKE2", "pause-image"):
            verb = "is" if len(found.servers) == 1 else "may be"
            message = f"the API server {verb} unavailable while {listed(restarted)} restarts"
            hint = (
                "a node restores its files if the change is not confirmed within "
                f"{roughly(self._timer_seconds)} (3 x --node-timeout)"
            )
            yield Finding("warning", message, hint, StopReason.API_SERVER_AWAY)

    def _require_permissions(self) -> None:
        run = self.access.run
        needs: list[access.Permission] = [("watch", "nodes", None, None)]
        needs.append(("patch", "configmaps", run.store.namespace, run.store.name))
        needs += [(verb, "pods", discovery.SYSTEM, None) for verb in _POD_VERBS.get(self.task.kind, ())]
        access.require(run.session.api, needs, "a change on the nodes", "")
        try:
            run.store.dry_run(self.record.with_success(self.change))
        except ApiError as error:
            raise Refused(f"the API server would reject this change: {error.message}", error.hint) from None

    def _make_prober(self) -> tuple[Prober, list[Finding]]:
        """Return the prober, and a note if it cannot work although it should."""
        api = self.access.run.session.api
        image = self.access.via.image
        if self.task.kind not in PRODUCTS or self.access.run.policy.probe == "none":
            return Prober(api, None, ()), []
        mirrors = [] if image else discovery.if_allowed(lambda: discovery.static_pods(api, None)) or []
        works = self.found.works.values()
        configs = [work.adapter.configuration(files) for work in works for files in (work.before, work.after)]
        prober = Prober(api, mirrors[0][0] if mirrors else None, list(filter(None, configs)), image=image)
        why = (
            prober.obstacle()
            if image or mirrors
            else "this cluster has no kube-proxy image; name an image with --probe-image"
        )
        if not why:
            return prober, []
        return prober, [Finding("note", f"traffic is not tested: {why}", reason=NodeReason.TRAFFIC_UNTESTED)]

    def _first_state(self, policy: Policy) -> Rollout:
        found = self.found
        schedule = Schedule.from_nodes(map(self._first_progress, found.nodes))
        written_off = found.unwell if policy.force else ()
        config = RunConfig(
            policy=policy,
            budget=policy.budget({"status": {"desiredNumberScheduled": len(found.nodes)}}),
            servers=frozenset(name for name in found.servers if name in found.works or name not in written_off),
            was_past_canary=any(work.outcome == "kept" for work in found.works.values()),
            rollback_outcome=self.rollback_outcome or "rolled-back",
        )
        return Rollout(config, ROLLBACK if self.rollback_outcome else FORWARD, schedule, is_written=True)

    def _first_progress(self, node: Node) -> NodeProgress:
        work = self.found.works.get(node.name)
        if not work:
            return NodeProgress(node, is_reachable=node.ready)
        process = work.instance.process
        verdict = self.found.verdicts[node.name]
        if work.outcome in HOLDING or self.rollback_outcome:
            before = Verdict(NodeReason.NOT_STARTED) if node.name in self.change.failing else None
            history = NodeHistory(
                original=REPLACED, before=before, judged=process, judged_as=verdict, has_responded=True
            )
            return NodeProgress(node, (work.instance,), is_reachable=True, history=history)  # it has given us a shell
        # With no process judged, it is surveyed again just before its turn, and counts even if it is failing now.
        history = NodeHistory(original=process, before=verdict)
        return NodeProgress(node, (work.instance,), is_reachable=node.ready, history=history)
