"""For `status` and `probe`: the verdict on each long-running kube-proxy, from as much evidence as it takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from urllib.parse import urlsplit

from kubectl_kproxy.cluster import discovery, objects
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Finding, Reading, dig, listed
from kubectl_kproxy.observe.evidence import Evidence
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy
from kubectl_kproxy.observe.observer import Inquiry, Observation, observe
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import LONG_WAIT, Trait
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.syntax.duration import roughly

# Of nodes that fail alike, a few say what all would.
_MOST_EXPLAINED = 3
_MOST_WATCHED = 50
MOST_FINDINGS = 20
# A failed sync is tried again after 30 s, and each of kube-proxy's watches after 30 to 60 s. An all-clear has to
# outwait that; news of another problem should not. Errors that are known to be old get a glance.
_WINDOW = 40
_BRIEF_WINDOW = 10
_GLANCE = 1
_LONGEST_PAUSE = 3
# For how long a first sync that shows no error is waited for, as in a rollout.
_FIRST_SYNC = LONG_WAIT * Policy.node_timeout
# The kubelet renews it every 10 s.
_FRESH_LEASE = 12


@dataclass
class Assessment:
    """Observes many nodes, and spends further requests only on a bounded number of those that are in doubt or fail."""

    session: Session
    inventory: Inventory
    proxies: Sequence[KubeProxy]
    probe_image: str | None
    is_in_rollout: bool
    notes: list[Finding] = field(default_factory=list)
    _seen: dict[str, Observation] = field(default_factory=dict)

    def make(self, window: float | None) -> None:
        """Reach a verdict on every node. `window` is how long nodes that have counted errors are watched."""
        for proxy in self.proxies:
            self._observe(proxy, self._first_evidence(proxy), Inquiry())
        self._check_names()
        self._watch_counters(window)
        self._explain_failures()

    def verdict(self, proxy: KubeProxy) -> Verdict:
        """Return the verdict on one of the nodes."""
        return self._seen[proxy.node.name].verdict

    def groups(self) -> dict[Verdict, list[KubeProxy]]:
        """Return the nodes by their verdict."""
        groups: dict[Verdict, list[KubeProxy]] = defaultdict(list)
        for proxy in self.proxies:
            groups[self.verdict(proxy)].append(proxy)
        return groups

    def _first_evidence(self, proxy: KubeProxy) -> Evidence:
        pod = proxy.own_pod
        is_young = pod is not None and self.session.api.server_time - pod.touched < _FIRST_SYNC
        return replace(proxy.evidence, is_young=is_young, is_in_rollout=self.is_in_rollout, is_watched=True)

    def _observe(self, proxy: KubeProxy, known: Evidence, inquiry: Inquiry) -> None:
        self._seen[proxy.node.name] = observe(self.session.reader, known, inquiry)

    def _inquire(self, proxies: Sequence[KubeProxy], inquiry: Inquiry) -> None:
        """Observe these nodes again, and add to their evidence."""
        self.session.runtime.each(lambda each: self._observe(each, self._evidence(each), inquiry), proxies)

    def _evidence(self, proxy: KubeProxy) -> Evidence:
        return self._seen[proxy.node.name].evidence

    def _in_doubt(self, proxies: Sequence[KubeProxy]) -> list[KubeProxy]:
        return [each for each in proxies if self.verdict(each).has(Trait.IN_DOUBT)]

    def _check_names(self) -> None:
        """Read the start of the log where kube-proxy was not given its Node's name. Failing nodes go first."""
        running = [each for each in self.proxies if each.node.ready and each.own_pod and not each.own_pod.broken]
        unnamed = [each for each in running if _own_name(each) != each.node.name]
        unnamed.sort(key=lambda each: self.verdict(each).passes)
        self._inquire(unnamed[:_MOST_WATCHED], Inquiry(hostname=True))

    def _watch_counters(self, asked: float | None) -> None:
        """Read the nodes that have counted errors again and again, until it is clear whether those go on."""
        suspects = self._in_doubt(self.proxies)
        self._inquire(suspects[:_MOST_WATCHED], Inquiry(recent_errors=True))
        watched = self._in_doubt(suspects[:_MOST_WATCHED])
        window = self._choose_window(watched, asked) if watched else 0
        for _ in islice(self.session.runtime.poll(window, lambda elapsed: min(1 + elapsed, _LONGEST_PAUSE)), 1, None):
            for proxy, reading in zip(
                watched, self.session.inspector.read_again(watched, self.probe_image), strict=True
            ):
                assert isinstance(proxy.reading, Reading)
                self._observe(proxy, replace(self._evidence(proxy), reading=reading, earlier=proxy.reading), Inquiry())
            if not (watched := self._in_doubt(watched)):
                break
        hint = "to be sure: kubectl kproxy status --observe 70s"
        self.notes += self._note_errors(watched, f"earlier, but none in the last {roughly(window)}", hint)
        hint = "select fewer nodes with -l or --node"
        self.notes += self._note_errors(suspects[_MOST_WATCHED:], "too, but were not watched", hint)

    def _choose_window(self, watched: Sequence[KubeProxy], asked: float | None) -> float:
        """Return for how long to watch, and announce a wait that the operator would notice."""
        if asked is None and all(self.session.runtime.each(self._has_only_old_errors, watched)):
            return _GLANCE
        verdicts = [each.verdict for each in self._seen.values()]
        is_wrong = any(not each.passes and each.reason is not NodeReason.NOT_READY for each in verdicts)
        usual = _BRIEF_WINDOW if is_wrong else _WINDOW
        window = usual if asked is None else asked
        if window:
            names = listed([each.node.name for each in watched])
            message = f"watching the error counters of {names} for up to {roughly(window)} (--observe 0 skips this)"
            self.session.progress.say(message)
        return window

    def _has_only_old_errors(self, proxy: KubeProxy) -> bool:
        """Return whether nothing suggests that the errors go on.

        Every error is logged but a refused connection. That is over if we and the node's kubelet get through.
        """
        api = self.session.api
        log = self._evidence(proxy).recent_log
        reading = proxy.reading
        if log is None or logs.trouble(log) or not isinstance(reading, Reading) or not proxy.installation:
            return False
        if not reading.api_errors:
            return True
        is_proxied = any(name.upper() == "HTTPS_PROXY" for name in proxy.installation.environment())
        if is_proxied or reading.server != urlsplit(api.wire.server).netloc:
            return False
        lease = discovery.if_allowed(lambda: api.get(paths.build("leases", "kube-node-lease", proxy.node.name)))
        return api.server_time - objects.timestamp(dig(lease, "spec", "renewTime")) < _FRESH_LEASE

    def _note_errors(self, proxies: Sequence[KubeProxy], when: str, hint: str) -> Iterator[Finding]:
        if proxies:
            message = f"{listed([each.node.name for each in proxies])} counted failed syncs or API requests {when}"
            yield Finding("note", message, hint, self.verdict(proxies[0]).reason)

    def _explain_failures(self) -> None:
        """Quote the log or the Events of a few nodes of each failing group. If those agree, that stands for all."""
        groups = [group for verdict, group in self.groups().items() if verdict.may_be_failure][:MOST_FINDINGS]
        daemonset = next(iter(self.inventory.census.active), None)
        sample = [each for group in groups for each in group[:_MOST_EXPLAINED]]
        self._inquire(sample, Inquiry(quote="always", events=True, daemonset=daemonset))
        for group in groups:
            verdict, *others = {self.verdict(each) for each in group[:_MOST_EXPLAINED]}
            if not others:
                self._seen |= {each.node.name: Observation(self._evidence(each), verdict) for each in group}


def _own_name(proxy: KubeProxy) -> str:
    if isinstance(proxy.reading, Reading):
        return proxy.reading.hostname
    return str(proxy.configuration.value(BY_FLAG["hostname-override"]))
