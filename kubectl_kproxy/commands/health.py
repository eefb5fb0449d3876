"""For `status` and `probe`: the judge's verdict on each long-running kube-proxy, from as much evidence as it takes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from kubectl_kproxy.cluster import discovery, events, objects, paths
from kubectl_kproxy.commands.advice import Advisor
from kubectl_kproxy.commands.observation import Instance, Observation, read_again
from kubectl_kproxy.model import Finding, NoReading, Reading, dig, listed
from kubectl_kproxy.nodes import sentences
from kubectl_kproxy.nodes.judge import PASSING, Verdict, failed_syncs, judge, of_name, of_traffic, quoted
from kubectl_kproxy.nodes.traffic import CAUSES, Traffic
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.rollout.policy import LONG_WAIT, Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.syntax.duration import age, roughly

# Of nodes that fail alike, a few say what all would.
_MOST_EXPLAINED, _MOST_WATCHED, _MOST_FINDINGS = 3, 50, 20
# A failed sync is tried again after 30 s, and each of kube-proxy's watches after 30 to 60 s. An all-clear has to
# outwait that; news of another problem should not. Errors that are known to be old get a glance.
_WINDOW, _BRIEF_WINDOW, _GLANCE, _LONGEST_PAUSE = 40, 10, 1, 3
_RECENT_RESTART = 3600
# For how long a first sync that shows no error is waited for, as in a rollout.
_FIRST_SYNC = LONG_WAIT * Policy.node_timeout
# What a node shows between two pods.
_BETWEEN_PODS = (Reason.NO_POD, Reason.NOT_SCHEDULED, Reason.NOT_STARTED, Reason.PORT_CLOSED)
_STARTING = (Reason.IN_FLIGHT, Reason.FIRST_SYNC)
# The kubelet renews it every 10 s.
_FRESH_LEASE = 12
_START_OF_LOG = 32 * 1024
_IN_DOUBT = (Reason.SYNCS_FAILED_EARLIER, Reason.REQUESTS_FAILED_EARLIER)
_CRASHING = (Reason.CRASHED, Reason.OOM_KILLED, Reason.IMAGE_PULL_FAILS, Reason.CANNOT_START, Reason.TRIAL_EXPIRED)
_FAILING = (Reason.SYNC_FAILS, Reason.NEVER_SYNCED, Reason.RULES_LAG, Reason.WRONG_HOSTNAME, *CAUSES)
_STATES = {
    **dict.fromkeys((Reason.VERIFIED, *_IN_DOUBT), "ok"),
    **dict.fromkeys(_CRASHING, "crashing"),
    **dict.fromkeys(_FAILING, "failing"),
    **dict.fromkeys(_STARTING, "starting"),
    Reason.NO_API_SERVER: "disconnected",
    Reason.UNREADABLE: "unread",
    Reason.NOT_READY: "NotReady",
}


def state(verdict: Verdict) -> str:
    return _STATES.get(verdict.reason, "silent")


def detail(verdict: Verdict) -> str:
    if verdict.reason is Reason.IN_FLIGHT:
        return "its pod is being replaced"
    return "" if state(verdict) in ("ok", "NotReady") else sentences.detail(verdict)


@dataclass
class Assessment:
    session: Session
    observation: Observation
    instances: Sequence[Instance]
    advisor: Advisor
    probe_image: str | None
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    _notes: list[Finding] = field(default_factory=list)

    def make(self, window: float | None) -> "Assessment":
        """`window` is how long nodes that have counted errors are watched."""
        self.verdicts = {each.node.name: self._first_verdict(each) for each in self.instances}
        self._check_names()
        self._watch([each for each in self.instances if self._of(each).reason in _IN_DOUBT], window)
        self._explain()
        return self

    def findings(self, traffic: Mapping[str, Traffic]) -> list[Finding]:
        return [
            *self._of_processes(),
            *self._of_traffic(traffic),
            *self._of_restarts(),
            *self._of_sides(),
            *self._notes,
        ]

    def _of(self, instance: Instance) -> Verdict:
        return self.verdicts[instance.node.name]

    def _first_verdict(self, instance: Instance) -> Verdict:
        """A kube-proxy that is starting, or that a running change is replacing, is not failing."""
        verdict, pod, now = judge(instance.evidence, is_fresh=False), instance.own_pod, self.session.api.server_time
        is_young = pod is not None and now - pod.touched < _FIRST_SYNC
        if verdict.reason is Reason.NEVER_SYNCED and is_young:
            return Verdict(Reason.FIRST_SYNC)
        if not self.advisor.changing or not instance.node.ready:
            return verdict
        is_ending = pod is not None and pod.deleting
        is_coming = verdict.reason in _BETWEEN_PODS and (pod is None or is_young)
        return Verdict(Reason.IN_FLIGHT) if is_ending or is_coming else verdict

    def _check_names(self) -> None:
        """Only the start of its log shows that a kube-proxy took a host's name that is no Node's."""

        def check(instance: Instance) -> None:
            assert instance.pod
            log = self.session.reader.log_part(instance.pod, limitBytes=_START_OF_LOG)
            self.verdicts[instance.node.name] = of_name(instance.node, log or "") or self._of(instance)

        running = [each for each in self.instances if each.node.ready and each.own_pod and not each.own_pod.broken]
        unnamed = [each for each in running if _own_name(each) != each.node.name]
        self.session.runtime.each(
            check, sorted(unnamed, key=lambda each: self._of(each).reason in PASSING)[:_MOST_WATCHED]
        )

    def _watch(self, suspects: list[Instance], asked: float | None) -> None:
        runtime, watched, pause = self.session.runtime, suspects[:_MOST_WATCHED], 0
        are_old = runtime.each(self._date_errors, watched)
        doubts = [
            (each, is_old) for each, is_old in zip(watched, are_old, strict=True) if self._of(each).reason in _IN_DOUBT
        ]
        watched = [each for each, _ in doubts]
        is_wrong = any(each.reason not in (*PASSING, Reason.NOT_READY) for each in self.verdicts.values())
        window = asked if asked is not None else _BRIEF_WINDOW if is_wrong else _WINDOW
        if asked is None and all(is_old for _, is_old in doubts):
            window = _GLANCE
        elif watched and window:
            names = listed([each.node.name for each in watched])
            self.session.progress.say(
                f"watching the error counters of {names} for up to {roughly(window)} (--observe 0 skips this)"
            )
        deadline = runtime.now() + window
        while (
            watched := [each for each in watched if self._of(each).reason in _IN_DOUBT]
        ) and runtime.now() < deadline:
            pause = min(pause + 1, _LONGEST_PAUSE)
            runtime.sleep(min(pause, deadline - runtime.now()))
            for instance, reading in zip(watched, read_again(self.session, self.probe_image, watched), strict=True):
                assert isinstance(instance.reading, Reading)
                evidence = replace(instance.evidence, reading=reading, earlier=instance.reading)
                self.verdicts[instance.node.name] = judge(evidence, is_fresh=False)
        for nodes, words, hint in (
            (
                watched,
                f"earlier; no new one was seen in {roughly(window)}",
                "to be sure: kubectl kproxy status --observe 70s",
            ),
            (suspects[_MOST_WATCHED:], "too, and were not watched", "narrow the nodes with -l or --node"),
        ):
            if nodes:
                message = f"{listed([each.node.name for each in nodes])} counted failed syncs or API requests {words}"
                self._notes.append(Finding("note", message, hint, self._of(nodes[0]).reason))

    def _date_errors(self, instance: Instance) -> bool:
        """Judge it again with the end of its log, and tell whether all its errors are old.

        Every error is logged but a refused connection. That is over if we and the node's kubelet get through.
        """
        api, reading, pod = self.session.api, instance.reading, instance.own_pod
        log = self.session.reader.recent_log(pod) if pod else None
        # With no failure in the log, the counters are still watched for a moment.
        evidence = replace(instance.evidence, failed_at=logs.last_failed_sync(log or "") or None)
        self.verdicts[instance.node.name] = judge(evidence, is_fresh=False)
        if log is None or logs.trouble(log) or not isinstance(reading, Reading) or not instance.installation:
            return False
        if not reading.api_errors:
            return True
        is_proxied = any(name.upper() == "HTTPS_PROXY" for name in instance.installation.environment())
        if is_proxied or reading.server != urlsplit(api.wire.server).netloc:
            return False
        lease = discovery.if_allowed(lambda: api.get(paths.of("leases", "kube-node-lease", instance.node.name)))
        return api.server_time - objects.timestamp(dig(lease, "spec", "renewTime")) < _FRESH_LEASE

    def _explain(self) -> None:
        needs_none = (*PASSING, *_STARTING, Reason.NOT_READY)
        groups = [group for verdict, group in self._groups().items() if verdict.reason not in needs_none]
        sample = [each for group in groups[:_MOST_FINDINGS] for each in group[:_MOST_EXPLAINED]]
        found = dict(
            zip([each.node.name for each in sample], self.session.runtime.each(self._explained, sample), strict=True)
        )
        for group in groups[:_MOST_FINDINGS]:
            own = [found[each.node.name] for each in group[:_MOST_EXPLAINED]]
            self.verdicts |= {each.node.name: own[0] for each in group} if len(set(own)) == 1 else {}
        self.verdicts |= found

    def _explained(self, instance: Instance) -> Verdict:
        """In the words of its log, or else of its Events."""
        verdict, pod = self._of(instance), instance.own_pod
        if pod and pod.container_id and verdict.reason is not Reason.WRONG_HOSTNAME:
            verdict = quoted(verdict, self.session.reader.log(pod))
        if verdict.quote or (pod and pod.state == "running") or verdict.reason is Reason.OOM_KILLED:
            return verdict
        about = [(pod.namespace, pod.uid)] if pod else []
        about += [(item["metadata"]["namespace"], item["metadata"]["uid"]) for item in self.observation.census.active]
        # That a container is backing off is in its status already.
        said = [
            event
            for each in about[:1]
            for event in events.warnings(self.session.api, *each)
            if event.get("reason") != "BackOff"
        ]
        return (
            replace(verdict, quote=said[-1].get("message", ""))
            if said and verdict.reason is not Reason.IMAGE_PULL_FAILS
            else verdict
        )

    def _groups(self) -> dict[Verdict, list[Instance]]:
        groups: dict[Verdict, list[Instance]] = defaultdict(list)
        for instance in self.instances:
            groups[self._of(instance)].append(instance)
        return groups

    def _of_processes(self) -> Iterator[Finding]:
        groups: dict[object, list[Instance]] = defaultdict(list)
        for verdict, group in self._groups().items():
            # These differ from node to node in a name or a number, and are one problem.
            is_personal = verdict.reason in (Reason.WRONG_HOSTNAME, Reason.RULES_LAG)
            groups[verdict.reason if is_personal else verdict] += group
        for group in list(groups.values())[:_MOST_FINDINGS]:
            verdict, names = self._of(group[0]), _names(group)
            why = sentences.detail(verdict) + f" (on {group[0].node.name})" * (len(set(map(self._of, group))) > 1)
            if verdict.reason in (Reason.NOT_READY, Reason.UNREADABLE):
                yield Finding("warning", f"cannot read {names}: {why}", reason=verdict.reason)
            elif verdict.reason in _STARTING:
                yield Finding("note", f"kube-proxy is starting on {names}: {detail(verdict)}", reason=verdict.reason)
            elif verdict.reason not in PASSING:
                message = f"kube-proxy is {state(verdict)} on {names}: {why}"
                yield Finding("problem", message, self.advisor.on(verdict, group), verdict.reason)

    def _of_traffic(self, traffic: Mapping[str, Traffic]) -> Iterator[Finding]:
        groups: dict[tuple[Reason, tuple[str, ...], bool], list[tuple[Verdict, Instance]]] = defaultdict(list)
        for each in self.instances:
            if verdict := of_traffic(traffic.get(each.node.name, Traffic()), each.configuration):
                groups[verdict.reason, verdict.facts, self._of(each).reason in PASSING].append((verdict, each))
        for (reason, (targets,), seems_well), members in list(groups.items())[:_MOST_FINDINGS]:
            verdict, group = members[0][0], [each for _, each in members]
            # Where kube-proxy itself is seen to fail, that finding has the advice.
            advice = self.advisor.on(verdict, group) if seems_well else ""
            hint = f"likely cause: {CAUSES[reason]}\n{advice}".rstrip()
            yield Finding("problem", f"{_names(group)} cannot reach {targets}: {verdict.quote}", hint, reason)

    def _of_restarts(self) -> Iterator[Finding]:
        """A container that runs again now. A reboot ends it too, so only the recent ones are of interest."""
        groups: dict[tuple[Reason, bool], list[Instance]] = defaultdict(list)
        for each in self.instances:
            if (pod := each.own_pod) and pod.last_fault and pod.state == "running":
                groups[pod.last_fault, self.session.api.server_time - pod.started < _RECENT_RESTART].append(each)
        for (reason, is_recent), group in groups.items():
            latest = max((each.pod for each in group if each.pod), key=lambda pod: pod.started)
            when = f"{_names(group)}, last {age(self.session.api.server_time - latest.started)} ago"
            if reason is Reason.OOM_KILLED:
                advice = self.advisor.on(Verdict(reason), group)
                yield Finding(
                    "problem" if is_recent else "warning", f"kube-proxy was OOM-killed on {when}", advice, reason
                )
            elif is_recent:
                said = [
                    event.get("message", "")
                    for event in events.warnings(self.session.api, latest.namespace, latest.uid)
                    if event.get("reason") == "Unhealthy"
                ]
                hint = f"its last words: kubectl kproxy logs --node {latest.node} --previous"
                yield Finding(
                    "warning", ": ".join([f"kube-proxy restarted on {when}", *said[-1:]]), hint, Reason.RESTARTED
                )

    def _of_sides(self) -> Iterator[Finding]:
        """What is wrong beside the rules that the node needs."""
        well = [each for each in self.instances if self._of(each).reason in PASSING]
        closed = [each for each in well if isinstance(each.pulse, NoReading) and each.pulse.kind == "closed"]
        if closed:
            said = logs.trouble(self.session.reader.log(pod)) if (pod := closed[0].own_pod) else ""
            is_taken = "healthz" in said or "address already in use" in said
            message = f"the health port does not answer on {_names(closed)}" + f": {said}" * is_taken
            hint = "load balancers check it; free the port on the node, or set healthz-bind-address"
            yield Finding("problem" if is_taken else "warning", message, hint, Reason.HEALTH_PORT_SILENT)
        for family in ("IPv4", "IPv6"):
            idle = [
                each
                for each in well
                if isinstance(seen := each.reading, Reading)
                and seen.sync_failures.get(family)
                and not failed_syncs(seen, each.node)
                and seen.queued.get(family, 0) > seen.synced.get(family, 0)
            ]
            if idle:
                hint = f"that matters only for {family} Services: no {family} address is known there"
                yield Finding("warning", f"{family} syncs fail on {_names(idle)}", hint, Reason.SYNC_FAILS)


def _own_name(instance: Instance) -> str:
    if isinstance(instance.reading, Reading):
        return instance.reading.hostname
    return str(instance.configuration.value(BY_FLAG["hostname-override"]))


def _names(group: Sequence[Instance]) -> str:
    return listed(sorted(each.node.name for each in group))
