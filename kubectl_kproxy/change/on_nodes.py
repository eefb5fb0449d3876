"""One run of a change that is made on the nodes themselves: read them, show, check, drive, report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubectl_kproxy.change import node_summary
from kubectl_kproxy.change.driver import Driver
from kubectl_kproxy.change.ledger import Ledger
from kubectl_kproxy.change.node_survey import Found, Survey
from kubectl_kproxy.change.run import Run
from kubectl_kproxy.cluster import access, discovery
from kubectl_kproxy.distributions.rancher import PRODUCTS
from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.model import Finding, Node, Settings, counted, listed
from kubectl_kproxy.nodes import sentences
from kubectl_kproxy.nodes.judge import DOWN, Verdict
from kubectl_kproxy.nodes.prober import Prober
from kubectl_kproxy.nodes.via import Via
from kubectl_kproxy.plan import checks, durability, leftovers, node_files, settings
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import Change, NodeTask, Outcome, Record, as_recorded
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout import outcomes
from kubectl_kproxy.rollout.course import BACK, FORWARD
from kubectl_kproxy.rollout.policy import PATIENCE, Policy
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.seat import GONE, Seat
from kubectl_kproxy.rollout.state import Rollout, Terms
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import is_redacted
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.node_files import HOLDING, NodeFilesTarget
from kubectl_kproxy.targets.sites.site import Order
from kubectl_kproxy.targets.traffic import TrafficWatch

_LEAST_TIMER = 15


class NodeRun(Run):
    def __init__(self, session: Session, policy: Policy, via: Via) -> None:
        for flag, is_given in {"--no-wait": policy.no_wait, "--no-rollback": policy.no_rollback}.items():
            if is_given:
                raise Refused(f"a node restores itself unless it is seen working, so {flag} cannot hold", "drop it")
        self.session, self.policy, self.via, self._began = session, policy, via, session.runtime.now()
        census, wire = session.census, session.api.wire
        self._owner = owner = session.record_owner
        self.store = Store(session.api, owner)
        if not policy.dry_run:
            self.store.wait_until_free(session.progress)
        name = f"{owner.namespace}/{owner.name}" if census.active else ""
        self.report = ChangeReport(
            context=wire.context, server=wire.server, daemon_set=name, version=str(census.version)
        )
        self._way = via.open(session.api, owner.namespace)
        self._seconds = max(_LEAST_TIMER, 3 * policy.node_timeout)

    def __enter__(self) -> "NodeRun":
        return self

    def __exit__(self, *_: object) -> None:
        self._way.close()

    @property
    def record(self) -> Record:
        return self.store.record

    def make(self, command: str, task: NodeTask, asked: Settings = ()) -> ChangeReport:
        if old := self.continues(task, asked):
            return self.carry_on(old, asked)
        change = self._opened(as_recorded(command), task, _permanent(asked))
        return self._run(self._without_unfinished(), change, asked)

    def continues(self, task: NodeTask, asked: Settings) -> Change | None:
        """Return the unfinished change, if it has the same task and settings."""
        old = self.record.unfinished
        if not (old and old.on_nodes) or old.undoes or old.outcome == "rolling-back":
            return None
        is_same_task = replace(old.on_nodes, follows=None) == replace(task, follows=None)
        if not is_same_task or set(map(settings.hidden, old.settings)) != set(map(settings.hidden, _permanent(asked))):
            return None
        if all(setting.kind != "stray" and settings.hidden(setting) == setting for setting in asked):
            return old
        # The record has no credential and no stray name. Only the nodes that have the change can tell.
        reached = [work for work in self._survey(old, asked, is_back=False).works.values() if work.outcome in HOLDING]
        return None if any(node_files.changed(work.site.files, work.site.plan().files) for work in reached) else old

    def undo(self, target: Change) -> ChangeReport:
        """A change of its own, with a canary. The earlier bytes are on each node."""
        assert target.on_nodes
        again, forgotten = self.record.reversal(target)
        task = replace(target.on_nodes, restarts=False, only=(), follows=None)
        change = replace(self._opened(f"undo {target.id}", task, again), undoes=target.id, forgets=forgotten)
        return self._run(self._without_unfinished(), change, ())

    def carry_on(self, change: Change, asked: Settings | None = None) -> ChangeReport:
        if change.outcome == "rolling-back":
            return self.take_back(change, "undone" if change.is_undoing else "rolled-back")
        asked = () if change.undoes else asked or change.settings
        if hidden := [setting.name for setting in asked if is_redacted(setting.value)]:
            hint = f"run the command again, or take it back: kubectl kproxy undo {change.id} {self.via.flags}"
            raise Refused(f"{hidden[0]} has a credential, which is never stored", hint)
        self.session.progress.say(f"resuming change {change.id}: {change.command}")
        return self._run(self.record, replace(change, error=""), asked)

    def take_back(self, change: Change, outcome: Outcome) -> ChangeReport:
        self.session.progress.say(f"taking back the unfinished change {change.id}: {change.command}")
        return self._run(self.record, change, (), way_back=outcome)

    def rehearse(self, task: NodeTask) -> int | None:
        """Refuse now whatever would refuse a change that is to follow another.

        Returns the number of an unfinished change on the nodes that --force gives up.
        """
        old = self.record.unfinished
        abandoned = old.id if old and old.on_nodes else None
        if abandoned:
            self._without_unfinished()
        change = self._opened("", task, ())
        found = self._survey(change, (), is_back=False)
        self._require_rights(self.record, change)
        self.tell(
            each for each in self._review(found, change, None) if each.level == "objection" and not self.policy.force
        )
        return abandoned

    def _opened(self, command: str, task: NodeTask, lasting: Settings) -> Change:
        api, number = self.session.api, self.record.next_id
        return Change(
            id=number,
            command=command,
            user="",
            started=api.server_time,
            since=api.server_time,
            reason=self.policy.reason,
            token=f"{number}-{api.runtime.unique()}",
            settings=lasting,
            on_nodes=task,
        )

    def _without_unfinished(self) -> Record:
        if not (old := self.record.unfinished):
            return self.record
        message, hint = f"change {old.id} ({old.command}) is unfinished", node_summary.ways_out(old, self.via)
        if not old.on_nodes:
            raise Refused(message, old.ways_out)
        self.tell(
            [
                Finding(
                    "objection",
                    f"{message}, and one with other settings would leave it half made",
                    hint,
                    Reason.UNFINISHED,
                )
            ]
        )
        return self.record.abandoning(old)

    def _survey(self, change: Change, asked: Settings, *, is_back: bool) -> Found:
        assert change.on_nodes
        session, census = self.session, self.session.census
        is_switch = any(setting.name == "proxy-mode" for setting in asked)
        is_about_pods = any(setting.name in ("cluster-cidr", "detect-local-mode") for setting in asked)
        around = checks.Surroundings(
            local_services=discovery.local_services(session.api) if is_about_pods else (),
            neighbours=discovery.everywhere(session.api, census) if is_switch else (),
            node_port_services=discovery.node_port_services(session.api) if is_switch else (),
            api_server=census.version,
        )
        undone = self.record.find(change.undoes)
        if change.undoes and not (undone or is_back):
            raise Refused(f"the history no longer has change {change.undoes}", "set the earlier values again")
        order = Order(session, change.on_nodes, asked, around)
        is_resumed = self.record.find(change.id) is not None
        return Survey(order, self._way, change, undone, is_resumed=is_resumed, is_back=is_back).run()

    def _run(self, record: Record, change: Change, asked: Settings, way_back: Outcome | None = None) -> ChangeReport:
        assert change.on_nodes
        session, report, task = self.session, self.report, change.on_nodes
        report.settings = [str(setting) for setting in durability.without_credentials(asked)]
        found = self._survey(change, asked, is_back=bool(way_back))
        what = f"{node_summary.SUBJECTS.get(task.kind, task.kind)} on {counted(len(found.nodes), 'node')}"
        session.progress.say(f"context {report.context} ({report.server}), {what}")
        report.diff = _diff(found, is_back=bool(way_back))
        session.progress.diff(report.diff)
        is_resumed = record.find(change.id) is not None
        if not (found.works or is_resumed):
            self.tell([*found.findings, *found.absent(needs_all=bool(change.undoes))])
            return self._unchanged(record, change, found)
        self._require_rights(record, change)
        prober, unprobed = self._prober(task, found)
        self.tell([*self._review(found, change, way_back), *unprobed])
        if self.policy.dry_run:
            report.outcome, report.summary = "dry-run", "dry run: the checks pass, and nothing was written"
            return report
        policy = replace(self.policy, probe="none") if unprobed or task.kind not in PRODUCTS else self.policy
        return self._drive(record, change, found, self._first_state(found, change, policy, way_back), prober)

    def _unchanged(self, record: Record, change: Change, found: Found) -> ChangeReport:
        wanted = record.with_success(change).wanted
        is_new = set(map(settings.hidden, wanted)) != set(record.wanted)
        if is_new and not (self.policy.dry_run or change.undoes or self.record.unfinished):
            self.store.amend(replace(record, wanted=wanted))
        return self.unchanged("nothing to change: the nodes' files say so already", found.verdicts)

    def _review(self, found: Found, change: Change, way_back: Outcome | None) -> Iterator[Finding]:
        assert change.on_nodes
        kind, canary = change.on_nodes.kind, self.policy.canary_node
        # Where the DaemonSet went first, the canary was chosen for that.
        if canary and canary not in found.works and kind in PRODUCTS:
            raise Refused(
                f'"{canary}" is no Ready node that needs this change', f"choose from {listed(list(found.works))}"
            )
        if kind in PRODUCTS:
            message = f"this was built from {kind}'s source and tested on a stand-in: it has not met a real {kind}"
            yield Finding("note", message, "start with --canary-only", Reason.UNTRIED)
        yield from found.findings
        yield from found.absent(needs_all=bool(way_back or change.undoes))
        for name in found.works:
            verdict = found.verdicts[name]
            if verdict.reason is Reason.UNREADABLE and not way_back:
                raise Refused(f"kube-proxy cannot be read on {name}: {verdict.facts[0]}", "install curl there")
            if verdict.reason in DOWN and not found.works[name].outcome:
                message = f"{name} does not work as it is: {sentences.detail(verdict)}"
                yield Finding("warning", message, reason=Reason.ALREADY_FAILING)
        switches = [switch[:: -1 if way_back else 1] for work in found.works.values() if (switch := work.switch)]
        for mode, harm in {old.mode: leftovers.rules(old.mode, new) for old, new in switches}.items():
            message = f"the {mode} rules stay on each node until it reboots: {harm}"
            yield from [Finding("warning", message, reason=Reason.STALE_RULES)] * bool(harm)
        servers = [name for name in found.servers if name in found.works]
        if servers and (ill := [name for name in found.unwell if servers != [name]]):
            message = f"the control plane is not well on {listed(ill)}, and restarting it elsewhere may end the quorum"
            yield Finding("objection", message, "mend that first", Reason.SERVER_DOWN)
        if servers and len(found.servers) < 3 and kind not in ("RKE2", "pause-image"):
            message = (
                f"the API server {'is' if len(found.servers) == 1 else 'may be'} away while {listed(servers)} restarts"
            )
            hint = f"a node that hears nothing for {roughly(self._seconds)} (3 x --node-timeout) restores itself"
            yield Finding("warning", message, hint, Reason.API_SERVER_AWAY)

    def _require_rights(self, record: Record, change: Change) -> None:
        assert change.on_nodes
        api, namespace = self.session.api, self.store.namespace
        needs: list[access.Right] = [("watch", "nodes", None, None)]
        needs.append(("patch", "configmaps", namespace, self.store.name))
        verbs = {"pause-image": ("create", "get", "delete"), "static-pods": ("get",)}.get(change.on_nodes.kind, ())
        needs += [(verb, "pods", discovery.SYSTEM, None) for verb in verbs]
        access.require(api, needs, "this", "docs/nodes.md")
        try:
            self.store.rehearse(record.with_success(change))
        except ApiError as error:
            raise Refused(f"the API server would refuse this change: {error.message}", error.hint) from None

    def _prober(self, task: NodeTask, found: Found) -> tuple[Prober, list[Finding]]:
        api, image = self.session.api, self.via.image
        if task.kind not in PRODUCTS or self.policy.probe == "none":
            return Prober(api, None, ()), []
        mirrors = [] if image else discovery.if_allowed(lambda: discovery.static_pods(api, None)) or []
        configs = [
            work.site.configuration(files) for work in found.works.values() for files in (work.before, work.after)
        ]
        prober = Prober(api, mirrors[0][0] if mirrors else None, list(filter(None, configs)), image=image)
        why = prober.obstacle() if image or mirrors else "kube-proxy has no image here; --probe-image names one"
        return prober, [Finding("note", f"traffic is not tested: {why}", reason=Reason.TRAFFIC_UNTESTED)] * bool(why)

    def _first_state(self, found: Found, change: Change, policy: Policy, way_back: Outcome | None) -> Rollout:
        schedule = Schedule()
        for node in found.nodes:
            schedule = schedule.put(node.name, _seat(node, found, change, is_back=bool(way_back)))
        kept = sum(work.outcome == "kept" for work in found.works.values())
        terms = Terms(
            policy=policy,
            budget=policy.budget({"status": {"desiredNumberScheduled": len(found.nodes)}}),
            servers=frozenset(found.servers)
            .difference(found.unwell if policy.force else ())
            .union(name for name in found.servers if name in found.works),
            was_proven=kept > 0,
            way_back=way_back or "rolled-back",
        )
        return Rollout(terms, BACK if way_back else FORWARD, schedule, is_shared=True)

    def _drive(self, record: Record, change: Change, found: Found, state: Rollout, prober: Prober) -> ChangeReport:
        session, api, report = self.session, self.session.api, self.report
        user = access.username(api)
        change = replace(change, user=change.user or user)
        target = NodeFilesTarget(
            api=api,
            before_write=session.before_write,
            nodes=session.census.nodes,
            works=found.works,
            token=str(change.token),
            seconds=self._seconds,
            traffic=TrafficWatch(prober, self.policy.node_timeout, lambda finding: self.tell([finding])),
        )
        workload = self._owner.workload if session.census.active else None
        ledger = Ledger(
            api, self.store, record, change, user, workload, lambda causes: node_summary.error(target, causes)
        )
        api.patience = PATIENCE
        state = Driver(session.runtime, target, ledger, session.progress).run(state)
        if state.stored is None and state.causes and state.causes[0].reason is Reason.WRITE_REFUSED:
            raise Refused(state.causes[0].evidence, state.causes[0].hint)
        report.exit_code, report.outcome, report.change = outcomes.exit_code(state), state.stored or "open", change.id
        report.seconds = round(session.runtime.now() - self._began, 1)
        try:
            others = {name: each for name, each in found.verdicts.items() if name not in found.works}
            node_summary.conclude(report, state, target, change, others, self.via)
        except Exception as error:  # the exit code has to be that of the cluster's state, whatever goes wrong here
            report.error = f"internal error while reporting: {error!r}"
        return report


def _permanent(asked: Settings) -> Settings:
    return tuple(setting for setting in asked if setting.kind != "stray")


def _seat(node: Node, found: Found, change: Change, *, is_back: bool) -> Seat:
    if not (work := found.works.get(node.name)):
        return Seat(node)
    pod, verdict = work.pod, found.verdicts[node.name]
    if work.outcome in HOLDING or is_back:
        before = Verdict(Reason.NOT_STARTED) if node.name in change.failing else None
        seat = Seat(replace(node, ready=True), (pod,), GONE, before, has_acted=True)
        return replace(seat, known=pod.process, known_as=verdict.reason)
    # With no process known, it is judged again just before its turn, and counts even if it is failing now.
    return Seat(node, (pod,), pod.process, verdict)


def _diff(found: Found, *, is_back: bool) -> str:
    """One for each group of alike nodes."""
    groups: dict[Sequence[tuple[str, str]], list[str]] = defaultdict(list)
    for name, work in found.works.items():
        now = work.site.files
        groups[tuple(node_files.unified(now, work.before if is_back else work.after).items())].append(name)
    return "".join(
        f"--- {path} on {listed(names)}\n+++ {path}\n{lines}"
        for files, names in groups.items()
        for path, lines in files
    )
