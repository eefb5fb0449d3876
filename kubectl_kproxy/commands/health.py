"""For `status`: whether the process on each node works."""

import time
from collections import defaultdict
from functools import partial

from kubectl_kproxy.cluster.reader import each
from kubectl_kproxy.commands import summary
from kubectl_kproxy.commands.observation import Instance, Observation, read_again
from kubectl_kproxy.commands.session import Session
from kubectl_kproxy.model import Finding, NoReading, Reading, listed
from kubectl_kproxy.rollout import verdict
from kubectl_kproxy.syntax import logs
from kubectl_kproxy.syntax.duration import roughly

State = tuple[str, str]
_MOST_LOGS, _MOST_WATCHED = 10, 50
_FIXES = {
    "crashing": "mend the setting with `kubectl kproxy set-arg`, or take the last change back: kubectl kproxy undo",
    "disconnected": "if it has moved: kubectl kproxy set-server URL; behind a proxy: kubectl kproxy no-proxy sync",
}


def assess(
    session: Session, observation: Observation, window: float, probe_image: str | None
) -> tuple[dict[str, State], list[Finding]]:
    """Each node's state with its detail, and a finding for each thing that is wrong."""
    states = {instance.node.name: _at_a_glance(instance) for instance in observation.instances}
    suspects = [
        each for each in observation.ready if states[each.node.name][0] == "ok" and any(_errors(each, each.reading))
    ]
    rising = _watch(session, suspects[:_MOST_WATCHED], window, probe_image)
    states |= rising
    failing = [each for each in observation.ready if states[each.node.name][0] not in ("ok", "unread") and each.own_pod]
    for instance, line in zip(failing, each(partial(_own_words, session), failing[:_MOST_LOGS]), strict=False):
        state, detail = states[instance.node.name]
        states[instance.node.name] = state, (line if state == "crashing" else f"{detail}: {line}") if line else detail
    findings = _findings(states, has_daemonset=bool(observation.census.active))
    if quiet := [each.node.name for each in suspects[:_MOST_WATCHED] if each.node.name not in rising]:
        message = (
            f"{listed(quiet)} counted failed syncs or API requests earlier; no new one was seen in {roughly(window)}"
        )
        findings.append(Finding("note", message, "retries can be a minute apart: kubectl kproxy status --observe 70s"))
    if unwatched := [each.node.name for each in suspects[_MOST_WATCHED:]]:
        message = f"{listed(unwatched)} counted errors too, and were not watched"
        findings.append(Finding("note", message, "narrow the nodes with -l or --node"))
    return states, findings


def _at_a_glance(instance: Instance) -> State:
    reading, pod = instance.reading, instance.own_pod
    if not instance.node.ready:
        return "NotReady", ""
    if pod and pod.broken:
        return "crashing", pod.reason
    if isinstance(reading, NoReading):
        # A closed port tells nothing where the address that it was opened on cannot be known.
        is_evidence = reading.kind != "unreachable" and (
            instance.is_configuration_known or "no kube-proxy" in reading.detail
        )
        return "silent" if is_evidence else "unread", reading.detail
    if verdict.has_synced(reading, instance.node):
        return "ok", ""
    if verdict.failed_syncs(reading, instance.node):
        return "failing", verdict.CANNOT_SYNC
    return (
        ("disconnected", "it cannot reach the API server") if reading.api_errors else ("failing", "it has never synced")
    )


def _errors(instance: Instance, reading: Reading | NoReading) -> tuple[float, float]:
    return (
        (verdict.failed_syncs(reading, instance.node), reading.api_errors) if isinstance(reading, Reading) else (0, 0)
    )


def _watch(session: Session, suspects: list[Instance], window: float, image: str | None) -> dict[str, State]:
    """Counters hold old errors too. Only one that still rises is trouble, and nothing else shows a lost API server."""
    found: dict[str, State] = {}
    deadline = time.monotonic() + window
    if suspects and window:
        session.progress.say(
            f"watching the error counters of {listed([s.node.name for s in suspects])} for up to {roughly(window)}"
        )
    while (left := [one for one in suspects if one.node.name not in found]) and time.monotonic() < deadline:
        time.sleep(max(0, min(1, deadline - time.monotonic())))
        for instance, reading in zip(left, read_again(session, image, left), strict=True):
            then, now = _errors(instance, instance.reading), _errors(instance, reading)
            if isinstance(reading, NoReading):
                found[instance.node.name] = "unread", reading.detail
            elif now[1] > then[1]:
                found[instance.node.name] = "disconnected", "it has lost the API server, and its rules are going stale"
            elif now[0] > then[0]:
                found[instance.node.name] = "failing", verdict.CANNOT_SYNC
    return found


def _own_words(session: Session, instance: Instance) -> str:
    assert instance.pod
    log = session.reader.log(instance.pod)
    return logs.last_words(log) if instance.pod.broken else logs.trouble(log)


def _findings(states: dict[str, State], *, has_daemonset: bool) -> list[Finding]:
    groups: dict[State, list[str]] = defaultdict(list)
    for name, both in states.items():
        groups[both].append(name)
    findings = []
    for (state, detail), names in groups.items():
        if state in ("NotReady", "unread"):
            findings.append(Finding("warning", f"cannot read {listed(names)}: {detail or state}"))
        elif state != "ok":
            restart = f"kubectl kproxy restart{f' --node {names[0]}' * (len(names) == 1)}"
            fix = _FIXES.get(state, restart) if has_daemonset else "see kube-proxy's log on the node"
            hint = "\n".join(filter(None, [summary.hint_for(detail), fix]))
            findings.append(Finding("problem", f"kube-proxy is {state} on {listed(names)}: {detail}", hint))
    return findings[: 2 * _MOST_LOGS]
