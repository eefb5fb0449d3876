"""The one judge of a node. A pod's readiness proves nothing about kube-proxy, so it is not looked at."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Protocol

from kubectl_kproxy.model import Node, NoReading, Place, Pod, Pulse, Reading, listed
from kubectl_kproxy.nodes.traffic import Traffic, names_of
from kubectl_kproxy.options import kernel, running
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import admitted
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.syntax import logs, variables
from kubectl_kproxy.syntax.duration import age

# How long a process that cannot be asked has to stay up.
BLIND_SOAK = 10
# Before 1.33 either IP family sets the one timestamp, and the other may be about to fail.
_SETTLE_SECONDS = 0.3
# The kernel's boot time and the pod's times are each cut to whole seconds.
_CLOCK_SLACK = 2
# A change may wait this long for its sync.
LONGEST_LAG = 60
# Every version logs this at any verbosity, once the API server has given it the Services.
_SIGN_OF_LIFE = re.compile(r"Caches are synced.*service config")
_CANNOT_BIND = re.compile(r"address already in use")

# It runs what it should; it works, whatever it runs; nothing speaks against it.
PROVEN = frozenset({Reason.VERIFIED, Reason.REQUESTS_FAILED_EARLIER})
WORKING = PROVEN | {
    Reason.VALUE_NOT_SHOWN, Reason.SEEN_IN_LOG, Reason.SYNCS_FAILED_EARLIER, Reason.CHANGED_BY_ADMISSION,
    Reason.TRAFFIC_STILL_FAILS, Reason.NOT_PROBED,
}  # fmt: skip
PASSING = WORKING | {Reason.UNREADABLE}
# No kube-proxy serves the node, so replacing its pod takes nothing away.
DOWN = frozenset({
    Reason.NODE_LOST, Reason.STUCK_TERMINATING, Reason.NO_POD, Reason.NOT_SCHEDULED, Reason.NOT_STARTED,
    Reason.IMAGE_PULL_FAILS, Reason.CANNOT_START, Reason.CRASHED, Reason.OOM_KILLED, Reason.TRIAL_EXPIRED,
    Reason.WRONG_TEMPLATE, Reason.PORT_CLOSED, Reason.WAY_LOST, Reason.NO_SIGN_OF_LIFE, Reason.TROUBLE_IN_LOG,
    Reason.NO_API_SERVER, Reason.NEVER_SYNCED, Reason.SYNC_FAILS, Reason.TRAFFIC_DEAD, Reason.WATCH_FAILS,
    Reason.FROZEN, Reason.TRAFFIC_UNTESTED,
    Reason.SERVICE_STARTING, Reason.NO_WAY_IN, Reason.NOT_HELD, Reason.WENT_NOT_READY, Reason.COMPONENT_DOWN,
    Reason.NO_SANDBOX,
})  # fmt: skip

Mismatch = tuple[Option, Any, Any]


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: Reason
    # What goes into the reason's sentence.
    facts: tuple[str, ...] = ()
    # kube-proxy's own words.
    quote: str = ""
    # For how long a pass has to hold before it counts, and for how long a failure was waited out.
    settles: float = 0
    waited: float = 0
    # Why the node's traffic says nothing about a change: TRAFFIC_DEAD if it fails anyway, or NOT_PROBED.
    traffic: Reason | None = None


VERIFIED = Verdict(Reason.VERIFIED)


class Sight(Enum):
    """The best way in which a node could be read before, and so should be read now."""

    NONE, LOG, PORT = range(3)


@dataclass(frozen=True, slots=True)
class Evidence:
    node: Node
    # None for a plain process. With no reading either, the node has no kube-proxy.
    pod: Pod | None
    reading: Reading | NoReading | None = None
    # A closed port tells nothing where the address that it was opened on cannot be known.
    is_port_known: bool = True
    # What is wrong with the health port, if that was asked.
    health: NoReading | None = None
    log: str = ""
    sight: Sight = Sight.NONE
    # A reading of the same process from a while ago.
    earlier: Reading | None = None
    pulse: Pulse | None = None
    # When its recent log last showed a failed sync, by the node's clock. 0 if it shows none, and None if not known.
    failed_at: float | None = None


class Expectation(Protocol):
    def in_spec(self, pod: Pod) -> Sequence[Place]:
        """Where the pod's spec is not as it should be."""

    def overridden(self, pod: Pod) -> Sequence[Place]:
        """Where admission has replaced a value that the pod's template has right."""

    def in_process(self, node: Node, reading: Reading) -> Iterable[Mismatch]:
        """Each option that is not seen running as it should, with its wanted and its running value."""


@dataclass(frozen=True)
class MustRun:
    """These options and these parts of the pod, as the installation has them."""

    installation: Installation
    options: Sequence[Option] = ()
    places: Sequence[Place] = ()

    def in_spec(self, pod: Pod) -> list[Place]:
        if self._has_made(pod):
            return []
        return [each.place for each in admitted.differences(self.installation, pod.container, self.places)]

    def overridden(self, pod: Pod) -> list[Place]:
        return [each.place for each in self.by_admission(pod) if not each.keeps_value]

    def by_admission(self, pod: Pod) -> list[admitted.Difference]:
        """Return where a pod that was made from this very template differs from it."""
        return admitted.differences(self.installation, pod.container, self.places) if self._has_made(pod) else []

    def _has_made(self, pod: Pod) -> bool:
        """A trial pod counts too, if the installation has its change's token."""
        return bool(self.places) and self.installation.has_made(replace(pod, trial="") if pod.trial else pod)

    def in_process(self, node: Node, reading: Reading) -> Iterable[Mismatch]:
        if self.options:
            config = self.installation.on(node)
            yield from differences(reading, config, self.options)
            yield from ((o, None, running.NOT_SHOWN) for o in self.options if kernel.falls_short(o, config, node))


def judge(evidence: Evidence, expected: Expectation | None = None, *, is_fresh: bool) -> Verdict:
    """A fresh process has just been started by us, so any restart or error counts. In a long life, it may be past."""
    pod = evidence.pod
    if not evidence.node.ready:
        return Verdict(Reason.NOT_READY)
    # No restart and no rollback could give such a pod the value, so that is not held against the node.
    overridden = expected.overridden(pod) if expected and pod else ()
    verdict = pod and of_pod(pod, expected, is_fresh=is_fresh)
    verdict = verdict or _of_process(evidence, None if overridden else expected, is_fresh)
    if overridden and verdict.reason in PROVEN:
        verdict = replace(verdict, reason=Reason.CHANGED_BY_ADMISSION, facts=(str(overridden[0]),))
    return quoted(verdict, evidence.log)


def quoted(verdict: Verdict, log: str) -> Verdict:
    """A failure with kube-proxy's own words for it."""
    if verdict.reason in PASSING or not log:
        return verdict
    if verdict.reason is Reason.SYNC_FAILS and not verdict.facts and (family := logs.failing_family(log)):
        verdict = replace(verdict, facts=(f" for {family}",))
    has_exited = verdict.reason in (Reason.CRASHED, Reason.RESTARTED)
    return replace(verdict, quote=logs.last_words(log) if has_exited else logs.trouble(log))


def of_name(node: Node, start_of_log: str) -> Verdict | None:
    """A kube-proxy that finds no Node of its name runs on, and takes none of that node's endpoints for its own."""
    if (name := logs.unknown_name(start_of_log)) not in ("", node.name):
        return Verdict(Reason.WRONG_HOSTNAME, (f'"{name}"', node.name))
    is_waiting = not name and node.addresses and logs.awaits_its_node(start_of_log)
    return Verdict(Reason.WRONG_HOSTNAME, ("by a name that no Node has", node.name)) if is_waiting else None


def of_traffic(traffic: Traffic, config: Configuration) -> Verdict | None:
    if not (failures := traffic.failures):
        return None
    return Verdict(traffic.cause(failures[0].target, config), (names_of(failures),), failures[0].error)


def of_pod(pod: Pod, expected: Expectation | None = None, *, is_fresh: bool) -> Verdict | None:
    """What the pod's status and spec alone decide."""
    if pod.fault:
        return Verdict(pod.fault, (pod.message,))
    if is_fresh and pod.restarts:
        return Verdict(Reason.OOM_KILLED if pod.last_fault is Reason.OOM_KILLED else Reason.RESTARTED)
    if expected and (differing := expected.in_spec(pod)):
        return Verdict(Reason.WRONG_SPEC, (str(differing[0]),))
    if not pod.is_scheduled:
        return Verdict(Reason.NOT_SCHEDULED, quote=pod.message)
    return None if pod.state == "running" else Verdict(Reason.NOT_STARTED)


def _of_process(evidence: Evidence, expected: Expectation | None, is_fresh: bool) -> Verdict:
    node, reading = evidence.node, evidence.reading
    if reading is None:
        return Verdict(Reason.NO_POD)
    if isinstance(reading, NoReading):
        if reading.kind == "unreachable" or not evidence.is_port_known:
            return _unread(evidence, reading, is_fresh)
        if reading.is_mute and not is_fresh:
            return Verdict(Reason.FROZEN, (reading.detail,))
        return Verdict(Reason.PORT_CLOSED if reading.kind == "closed" else Reason.PORT_TAKEN, (reading.detail,))
    if evidence.pod and not evidence.pod.is_static and not is_own(reading, evidence.pod):
        return Verdict(Reason.PORT_TAKEN, ("an older kube-proxy process answers on its port",))
    mismatches = list(expected.in_process(node, reading)) if expected else []
    for option, wanted, seen in mismatches:
        if seen is not running.NOT_SHOWN:
            return Verdict(Reason.WRONG_VALUE, (option.name, *(option.text(v) or "(unset)" for v in (seen, wanted))))
    if failed_syncs(reading, node) and (is_fresh or not has_synced(reading, node)):
        return _sync_fails(reading, node)
    if not has_synced(reading, node):
        return Verdict(Reason.NO_API_SERVER if reading.api_errors > reading.api_successes else Reason.NEVER_SYNCED)
    if evidence.health and (evidence.health.kind != "unreachable" or _CANNOT_BIND.search(evidence.log)):
        return Verdict(Reason.PORT_TAKEN, (f"it does not serve its health port: {evidence.health.detail}",))
    counted = Reason.VERIFIED if is_fresh else _of_counters(evidence.earlier, reading, node)
    behind = lag(reading, evidence.pulse, node)
    failing = (family for family in ("", *_families(node)) if reading.sync_failures.get(family))
    is_stuck = behind > LONGEST_LAG or any(reading.synced.get(each, 0) < (evidence.failed_at or 0) for each in failing)
    if counted is Reason.SYNC_FAILS or (counted is Reason.SYNCS_FAILED_EARLIER and is_stuck):
        return _sync_fails(reading, node)
    if counted is Reason.SYNCS_FAILED_EARLIER and evidence.failed_at == 0 and _is_caught_up(reading, node):
        counted = Reason.VERIFIED
    if counted in WORKING and behind > LONGEST_LAG:
        return Verdict(Reason.RULES_LAG, (age(behind),))
    if mismatches and counted in PROVEN:
        return Verdict(Reason.VALUE_NOT_SHOWN, (mismatches[0][0].name,))
    return Verdict(counted, settles=_SETTLE_SECONDS * (is_fresh and "" in reading.synced))


def _is_caught_up(reading: Reading, node: Node) -> bool:
    return all(reading.queued.get(family, 0) <= reading.synced.get(family, 0) for family in ("", *_families(node)))


def _sync_fails(reading: Reading, node: Node) -> Verdict:
    """With the family, where another may work."""
    failing = [family for family, count in sorted(reading.sync_failures.items()) if count and family]
    is_telling = failing and set(_families(node)) != {"IPv4"}
    return Verdict(Reason.SYNC_FAILS, (f" for {listed(failing)}",) if is_telling else ())


def last_sync(reading: Reading, node: Node) -> float:
    """Of the IP family that is furthest behind."""
    return min((reading.synced[family] for family in ("", *_families(node)) if family in reading.synced), default=0)


def lag(reading: Reading, pulse: Pulse | None, node: Node) -> float:
    """While changes are waiting, for how long at least there has been no sync."""
    if pulse is None:
        return 0
    own = (family for family in ("", *_families(node)) if reading.queued.get(family, 0) > reading.synced.get(family, 0))
    waiting = [pulse.now - reading.queued[family] for family in own]
    # Where changes keep coming, the latest is always young. Then only kube-proxy's own verdict tells.
    return max([0, *waiting, pulse.now - max(pulse.updated, reading.started)])


def _unread(evidence: Evidence, why: NoReading, is_fresh: bool) -> Verdict:
    if evidence.sight is Sight.PORT:
        # A way that worked before and is gone now may well have run through a Service.
        return Verdict(Reason.WAY_LOST, (why.detail,))
    if not evidence.log and evidence.sight is Sight.NONE:
        return Verdict(Reason.UNREADABLE, (why.detail,), settles=BLIND_SOAK)
    if is_fresh and logs.trouble(evidence.log):
        return Verdict(Reason.TROUBLE_IN_LOG)
    if is_fresh and not _SIGN_OF_LIFE.search(evidence.log):
        return Verdict(Reason.NO_SIGN_OF_LIFE)
    return Verdict(Reason.SEEN_IN_LOG, (why.detail,), settles=BLIND_SOAK)


def _of_counters(then: Reading | None, now: Reading, node: Node) -> Reason:
    """Counters hold old errors too. One that rises is trouble, and a success since shows that the trouble is past."""
    then = then or now
    if now.api_errors > then.api_errors:
        return Reason.NO_API_SERVER
    if failed_syncs(now, node) > failed_syncs(then, node):
        return Reason.SYNC_FAILS
    failing = [family for family, count in now.sync_failures.items() if count]
    if failed_syncs(now, node) and not all(now.synced.get(each, 0) > then.synced.get(each, 0) for each in failing):
        return Reason.SYNCS_FAILED_EARLIER
    is_connected = not now.api_errors or now.api_successes > then.api_successes or now.last_heard > then.last_heard
    return Reason.VERIFIED if is_connected else Reason.REQUESTS_FAILED_EARLIER


def differences(reading: Reading, config: Configuration, options: Sequence[Option]) -> Iterator[Mismatch]:
    """Each option that is not seen running as configured, with its configured and its running value."""
    for option in options:
        wanted, source = config.lookup(option)
        seen = running.value(option, reading)
        if seen is running.NOT_SHOWN:
            # A flag with no field shows only in the pod's spec, and a section that the mode does not read may not show.
            if option.has_field(config.version) and option.is_read_in(reading.mode):
                yield option, wanted, seen
        elif not running.matches(option, wanted, seen):
            is_unknown = variables.references(str(wanted)) or (source == "default" and not config.version.known)
            yield option, wanted, running.NOT_SHOWN if is_unknown else seen


def is_own(reading: Reading, pod: Pod) -> bool:
    """Both times are by the node's clock."""
    return reading.started >= pod.accepted - _CLOCK_SLACK


def has_synced(reading: Reading, node: Node) -> bool:
    return any(reading.synced.get(family, 0) > 0 for family in ("", *_families(node)[:1]))


def failed_syncs(reading: Reading, node: Node) -> float:
    """A family in which the node has no address may fail for want of kernel support, and serves nothing."""
    return sum(reading.sync_failures.get(family, 0) for family in {"", *_families(node)})


def _families(node: Node) -> list[str]:
    return ["IPv6" if ":" in address else "IPv4" for address in (*node.addresses, *node.pod_cidrs)] or ["IPv4"]
