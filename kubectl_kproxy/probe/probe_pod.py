"""A pod whose kubelet makes the connections, as the probes of idle containers.

Each container costs a start and several Events. So one can test two destinations: the first with its startup probe,
and the second with its readiness probe, which runs once the first has answered.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.model import Json, PodFault, dig
from kubectl_kproxy.probe.destinations import Destination
from kubectl_kproxy.probe.traffic import Obstacle

# A startup probe that fails this often ends its container. None lives that long.
_NEVER = 1_000_000
_EXEC_SECONDS = 5
_PROBE_WORDS = re.compile(r"^(\(combined.*?\): )?((Readiness|Startup) probe [\w ]+:)?")


class Slot(NamedTuple):
    """What one container tests."""

    startup: Destination | None
    readiness: Destination | None = None


def alone(destination: Destination) -> Slot:
    """Return a container for one destination.

    A readiness probe goes on until the pod has ended. It would make a Warning Event if what it connects to went
    first, or if it ran a command in a container that is ending. A startup probe stops at its first success.
    """
    may_go_first = destination.is_new or destination.kind == "healthCheck"
    may_fail_at_the_end = may_go_first or destination.query or destination.origin == "pod"
    return Slot(destination) if may_fail_at_the_end else Slot(None, destination)


def packed(destinations: Sequence[Destination]) -> list[Slot]:
    """Return as few containers as can test these destinations.

    The new Service's stay alone, so that each is tried. So does the old one, since a second step takes up to a second.
    """
    lone = [alone(each) for each in destinations if each.is_new or each.kind == "old"]
    slots = [alone(each) for each in destinations if not (each.is_new or each.kind == "old")]
    first = [slot.startup for slot in slots if slot.startup]
    second = [slot.readiness for slot in slots if slot.readiness]
    while len(second) > len(first) + 1:
        first.append(second.pop(0))
    return [*(Slot(*pair) for pair in zip_longest(first, second)), *lone]


@dataclass(frozen=True)
class Template:
    """How the containers are made."""

    # Without a name and without probes.
    container: Json
    # Whether the image is the operator's, with `sh`, `nc` and `nslookup`, and not kube-proxy's.
    has_shell: bool
    # For how many seconds the new Service is not tried, because kube-proxy need not have it yet.
    delay: int = 0

    def containers(self, slots: Sequence[Slot]) -> list[Json]:
        """Return a container for each slot."""
        found = []
        for at, slot in enumerate(slots):
            container = self.container | {"name": _container_name(at)}
            if slot.startup:
                container["startupProbe"] = self._probe(slot.startup) | {"failureThreshold": _NEVER}
                if slot.startup.query and slot.startup.protocol == "tcp":
                    container["env"] = [{"name": "RES_OPTIONS", "value": "use-vc"}]
            if slot.readiness:
                container["readinessProbe"] = self._probe(slot.readiness) | {"failureThreshold": 1}
            found.append(container)
        return found

    def _probe(self, destination: Destination) -> Json:
        timing = {"periodSeconds": 1, "initialDelaySeconds": self.delay if destination.is_new else 0}
        if destination.query:
            command = self._look_up(*destination.query)
        elif destination.origin == "pod" and self.has_shell:  # the kubelet's own connections start on the node
            command = ["sh", "-c", 'nc -w 2 "$0" "$1" </dev/null >/dev/null', destination.host, str(destination.port)]
        else:
            return timing | {"tcpSocket": {"host": destination.host, "port": destination.port}, "timeoutSeconds": 1}
        return timing | {"exec": {"command": command}, "timeoutSeconds": _EXEC_SECONDS}

    def _look_up(self, name: str, family: str) -> list[str]:
        """Return a command that fails unless the name resolves. iptables-translate needs no privileges for that."""
        if self.has_shell:
            return ["nslookup", f"-type={'aaaa' if family == 'IPv6' else 'a'}", name]
        program = "ip6tables-translate" if family == "IPv6" else "iptables-translate"
        return ["xtables-nft-multi", program, "-A", "OUTPUT", "-d", name]


def dns_settings(destinations: Sequence[Destination]) -> Json:
    """Return the part of a pod's spec that sends its queries to the destinations' DNS server."""
    server = next((each.host for each in destinations if each.query), None)
    options = [{"name": "timeout", "value": "1"}, {"name": "attempts", "value": "1"}]
    return {"dnsPolicy": "None", "dnsConfig": {"nameservers": [server], "options": options}} if server else {}


def read_progress(slots: Sequence[Slot], pod: Json | None) -> tuple[set[Destination], set[Destination]]:
    """Return the destinations that answer, and those that are being tried in vain. Both are empty until it runs."""
    statuses = {each["name"]: each for each in dig(pod, "status", "containerStatuses", default=[])}
    own = [statuses.get(_container_name(at), {}) for at in range(len(slots))]
    answering: set[Destination] = set()
    failing: set[Destination] = set()
    if trouble(pod) or not all(dig(status, "state", "running") is not None for status in own):
        return answering, failing
    for (startup, readiness), status in zip(slots, own, strict=True):
        if startup:
            (answering if status.get("started") else failing).add(startup)
        if readiness and (status.get("started") or not startup):
            (answering if status.get("ready") else failing).add(readiness)
    return answering, failing


def read_errors(slots: Sequence[Slot], warnings: Sequence[Json]) -> dict[Destination | None, str]:
    """Return the kubelet's latest words on each destination, and under None on the pod, from its Warning Events."""
    by_path = {f"spec.containers{{{_container_name(at)}}}": slot for at, slot in enumerate(slots)}
    errors: dict[Destination | None, str] = {}
    for event in warnings:
        message = event.get("message", "")
        slot = by_path.get(dig(event, "involvedObject", "fieldPath", default=""), Slot(None))
        destination = slot.readiness if "Readiness probe" in message else slot.startup or slot.readiness
        errors[destination] = " ".join(_PROBE_WORDS.sub("", message).split())
    return errors


def trouble(pod: Json | None) -> str:
    """Return why the pod will make no more connections, or ""."""
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return "the probe pod was deleted"
    parts = (objects.pod(pod, container["name"]) for container in pod["spec"]["containers"])
    return next((part.message or "the probe pod reached its deadline" for part in parts if part.broken), "")


def obstacle(pod: Json | None) -> Obstacle:
    """Return why a pod has tested nothing."""
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return "time"
    parts = [objects.pod(pod, container["name"]) for container in pod["spec"]["containers"]]
    if any(part.fault not in (None, PodFault.TRIAL_EXPIRED) for part in parts):
        # A kubelet that rejects a pod for the state of its node gives a reason, such as OutOfpods or Evicted.
        return "node" if dig(pod, "status", "reason") else "containers"
    return "node" if all(part.state == "running" for part in parts) else "time"


def _container_name(at: int) -> str:
    return f"connect-{at}"
