"""Warnings about a node's load: slow syncs, and a conntrack table that is nearly full."""

from collections.abc import Iterator, Mapping, Sequence

from kubectl_kproxy.cluster import service_listing
from kubectl_kproxy.cluster.services import Services, count_endpoints
from kubectl_kproxy.dataplane import service_access
from kubectl_kproxy.dataplane.checker import RuleChecker
from kubectl_kproxy.dataplane.node_state import ConntrackUse
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Finding, Reading, counted, listed
from kubectl_kproxy.observe.inventory import KubeProxy
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax.duration import roughly

_SLOW_SYNC_SECONDS = 10
_NEARLY_FULL = 0.9
# `status` runs a command in this many containers at most.
_MOST_ASKED = 20


def is_slow(proxy: KubeProxy) -> bool:
    """Return whether a node's syncs take long enough for users to notice."""
    return _sync_seconds(proxy) >= _SLOW_SYNC_SECONDS


def review_for_status(api: Api, proxies: Sequence[KubeProxy]) -> Iterator[Finding]:
    """Yield the warnings, and read what they need. Only a sample of the nodes is asked about conntrack."""
    yield from review_syncs(proxies, service_listing.list_services(api) if any(map(is_slow, proxies)) else None)
    checker = RuleChecker(api)
    running = [each for each in proxies if each.own_pod and isinstance(each.reading, Reading)]

    def ask(proxy: KubeProxy) -> ConntrackUse | str:
        assert proxy.own_pod
        try:
            return checker.read_conntrack(proxy.own_pod)
        except KproxyError as error:
            return error.message

    asked = running[:_MOST_ASKED]
    answers = dict(zip((each.node.name for each in asked), api.runtime.each(ask, asked), strict=True))
    yield from review_conntrack({name: use for name, use in answers.items() if isinstance(use, ConntrackUse)})
    failures = {name: why for name, why in answers.items() if isinstance(why, str)}
    yield from note_unchecked("the conntrack table", failures)
    if len(running) > len(asked) and not failures:
        message = f"conntrack is checked on {len(asked)} of {len(running)} nodes"
        yield Finding("note", message, "to check all nodes: kubectl kproxy top", FindingReason.RULES_NOT_CHECKED)


def note_unchecked(what: str, reasons: Mapping[str, str]) -> Iterator[Finding]:
    """Yield a note on the nodes that could not be read, with the first one's reason."""
    if names := [name for name, why in reasons.items() if why]:
        why = reasons[names[0]]
        message = f"not checked on {listed(names)}: {what}: {why}"
        yield Finding("note", message, service_access.hint_for(why), FindingReason.RULES_NOT_CHECKED)


def review_syncs(proxies: Sequence[KubeProxy], services: Services | None) -> Iterator[Finding]:
    """Yield a warning if syncs are slow, with the number of endpoints if the Services are known."""
    if not (slow := sorted(filter(is_slow, proxies), key=_sync_seconds, reverse=True)):
        return
    reading = slow[0].reading
    assert isinstance(reading, Reading)
    kind = "a sync" if reading.full_sync_seconds is None else "a full sync"
    message = f"{kind} takes up to {roughly(reading.sync_seconds)} on {listed([each.node.name for each in slow])}"
    if services:
        message += f", for {counted(len(services), 'Service')} with {counted(count_endpoints(services), 'endpoint')}"
    hint = "a restart would not help, because it starts with a full sync. To see each node's load: kubectl kproxy top"
    if reading.mode != "nftables":
        hint += "\nnftables mode syncs faster: kubectl kproxy set-mode nftables --dry-run"
    yield Finding("warning", message, hint, FindingReason.SLOW_SYNCS)


def review_conntrack(uses: Mapping[str, ConntrackUse]) -> Iterator[Finding]:
    """Yield a warning if some node's conntrack table is nearly full."""
    shares = {name: use.entries / use.limit for name, use in uses.items() if use.entries and use.limit}
    if not (full := sorted((name for name in shares if shares[name] >= _NEARLY_FULL), key=lambda name: -shares[name])):
        return
    worst = uses[full[0]]
    assert worst.limit
    message = f"the conntrack table is nearly full on {listed(full)}: {worst.entries} of {worst.limit} entries"
    if worst.drops:
        message += f", and {counted(worst.drops, 'packet')} dropped since {full[0]} booted"
    size = max(2 * worst.limit, 131072)
    hint = (
        "a full table drops new connections. To enlarge it: kubectl kproxy set-arg "
        f"conntrack-max-per-core=1 conntrack-min={size}"
    )
    yield Finding("warning", message, hint, FindingReason.CONNTRACK_FULL)


def _sync_seconds(proxy: KubeProxy) -> float:
    return proxy.reading.sync_seconds if isinstance(proxy.reading, Reading) else 0
