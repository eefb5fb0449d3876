"""`logs`: kube-proxy's log by node, without having to find the pod."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from kubectl_kproxy.errors import Exit, KproxyError, Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Finding, Json, Pod, listed
from kubectl_kproxy.observe.inventory import Selection
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.reports.logs import LogLine, Logs
from kubectl_kproxy.session import Session

_MOST_NODES = 50
_TIMEOUT = 30
_STAMPED = re.compile(r"(?m)^(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)) (.*)")


@dataclass(frozen=True)
class Extent:
    """Which part of each log to read."""

    previous: bool = False
    since: float | None = None
    tail: int | None = None


@dataclass
class LogReader:
    """Reads the logs of several nodes. To follow, it polls, since a stream would end with its container."""

    session: Session
    selection: Selection
    extent: Extent
    # Each node's lines of the last second seen. The API takes no finer time, so they come again.
    _latest: dict[str, list[LogLine]] = field(default_factory=dict)

    def first(self) -> Logs:
        """Read the lines that are there now."""
        pods, others = self._pods()
        if not pods:
            if self.session.census.active:
                raise Refused(f"no kube-proxy pod is on {listed(others)}", "to see why: kubectl kproxy status")
            hint = "if kube-proxy does not run as a pod, its log is on the node. For example: journalctl -u k3s"
            raise Refused(self.session.runs_otherwise(()).message, hint)
        if len(pods) > _MOST_NODES:
            raise Refused(f"{len(pods)} nodes run kube-proxy", f"choose up to {_MOST_NODES} with --node or -l")
        unreadable = {"the node has no kube-proxy pod": others} if others else {}
        lines: list[LogLine] = []
        for pod, found in zip(pods, self.session.runtime.each(self._read, pods), strict=True):
            if isinstance(found, str):
                unreadable.setdefault(found, []).append(pod.node)
            else:
                lines += found
        findings = [
            Finding("warning", f"no log from {listed(names)}: {why}", reason=NodeReason.UNREADABLE)
            for why, names in unreadable.items()
        ]
        for finding in findings:
            self.session.progress.finding(finding)
        exit_code = Exit.NOT_VERIFIED if unreadable else Exit.OK
        return Logs(exit_code=exit_code, findings=findings, nodes=[pod.node for pod in pods], lines=_in_order(lines))

    def more(self) -> Iterator[list[LogLine]]:
        """Yield new lines each second, without end. A pod that cannot be read is looked up again."""
        pods = self._pods()[0]
        for _ in islice(self.session.runtime.poll(math.inf, 1), 1, None):
            found = self.session.runtime.each(self._read, pods)
            yield _in_order([line for lines in found if not isinstance(lines, str) for line in lines])
            if any(isinstance(lines, str) for lines in found):
                with suppress(KproxyError):
                    pods = list(({pod.node: pod for pod in (*pods, *self._pods()[0])}).values())[:_MOST_NODES]

    def _pods(self) -> tuple[list[Pod], list[str]]:
        """Return the selected nodes' pods, and the names of the nodes that lack one."""
        found = self.session.inspector.locate(self.selection)
        without = [each.node.name for each in found.proxies if not each.own_pod]
        named = [name for name in found.uncovered if name in (self.selection.nodes or ())]
        return [each.own_pod for each in found.proxies if each.own_pod], without + named

    def _read(self, pod: Pod) -> list[LogLine] | str:
        """Return the lines that have not been returned yet, or why the log cannot be read."""
        if self.extent.previous and not (pod.restarts or pod.state == "terminated"):
            return "the container has not restarted, so there is no previous log"
        latest = self._latest.get(pod.node)
        query: Json = {"container": pod.container["name"], "timestamps": "true"}
        # Until a container is replaced, the one that crashed is the current one.
        query |= {"previous": "true"} if self.extent.previous and pod.state == "running" else {}
        if latest:
            query["sinceTime"] = re.sub(r"\.\d+", "", latest[-1].time)
        else:
            query |= {} if self.extent.since is None else {"sinceSeconds": math.ceil(self.extent.since)}
            query |= {} if self.extent.tail is None else {"tailLines": max(1, self.extent.tail)}
        try:
            body = self.session.api.raw(
                f"{paths.build('pods', pod.namespace, pod.name)}/log", timeout=_TIMEOUT, **query
            )
        except KproxyError as error:
            return error.message
        text = body.decode(errors="replace")
        lines = [LogLine(time, pod.node, words) for time, words in _STAMPED.findall(text)]
        if not lines:
            return text.strip() or []  # the kubelet puts its excuse where the log would be
        lines = [line for line in lines if not latest or line.time >= latest[0].time] or latest or []
        self._latest[pod.node] = [line for line in lines if line.time[:19] >= lines[-1].time[:19]]
        known = set(latest or (lines if self.extent.tail == 0 else ()))
        return [line for line in lines if line not in known]


def _in_order(lines: list[LogLine]) -> list[LogLine]:
    return sorted(lines, key=lambda line: line.time)
