"""`dump`: all that a colleague or a vendor would ask for, in one archive, with credentials hidden."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from kubectl_kproxy import archive
from kubectl_kproxy.commands import get, history, status
from kubectl_kproxy.dataplane import service_access
from kubectl_kproxy.dataplane.checker import RuleChecker, Subject
from kubectl_kproxy.errors import Exit, KproxyError, Refused
from kubectl_kproxy.model import Finding, Json, Reading, counted, listed
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy, Selection
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.reports.services import Dump
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import redact, redact_all, redact_file

_MOST_NODES = 50
_LOG_LINES = 10_000

# A file's name, and its text or why it could not be had.
_Entry = tuple[str, str | KproxyError]


def run(session: Session, selection: Selection, file: str) -> Dump:
    """Collect the files, and write the archive. What cannot be read is left out and named."""
    path = Path(file).expanduser()
    archive.require_new(path)
    inventory = session.inspector.locate(selection)
    if len(inventory.proxies) > _MOST_NODES:
        raise Refused(f"{len(inventory.proxies)} nodes run kube-proxy", f"choose up to {_MOST_NODES} with --node or -l")
    inventory = session.inspector.inspect(selection)
    checker = RuleChecker(session.api)
    gaps: dict[tuple[str, str], list[str]] = defaultdict(list)
    with archive.writing(path, session.api.server_time) as files:
        for name, text in _read_cluster(session, selection, inventory):
            if isinstance(text, KproxyError):
                gaps[name, text.message] = []
            else:
                files.add(name, text)

        def add_node(proxy: KubeProxy) -> None:
            for name, text in _read_node(session, checker, proxy):
                if isinstance(text, KproxyError):
                    gaps[name, text.message].append(proxy.node.name)
                else:
                    files.add(f"nodes/{proxy.node.name}/{name}", redact(text))

        session.runtime.each(add_node, inventory.proxies)
    findings = [_describe_gap(what, why, sorted(nodes)) for (what, why), nodes in gaps.items()]
    summary = (
        f"wrote {file}: {counted(len(files.names), 'file')} about "
        f"{counted(len(inventory.proxies), 'node')}\nCredentials are hidden, but names and addresses are "
        "not. Read the archive before you share it."
    )
    exit_code = Exit.NOT_VERIFIED if gaps else Exit.OK
    return Dump(exit_code=exit_code, findings=findings, summary=summary, file=file, contents=sorted(files.names))


def _describe_gap(what: str, why: str, nodes: list[str]) -> Finding:
    message = f"not in the archive: {what}{f' of {listed(nodes)}' if nodes else ''}: {why}"
    return Finding("warning", message, service_access.hint_for(why), FindingReason.UNREADABLE)


def _read_cluster(session: Session, selection: Selection, inventory: Inventory) -> Iterator[_Entry]:
    reports: dict[str, Callable[[], Report]] = {
        "status.json": lambda: status.run(session, selection, window=0),
        "settings.json": lambda: get.run(session, selection, [], everything=True),
        "history.json": lambda: history.run(session),
    }
    for name, make in reports.items():
        try:
            yield name, _as_json(make().data())
        except KproxyError as error:
            yield name, error
    for each in inventory.daemonsets:
        # Its metadata may repeat the whole object, as text in which a credential is harder to find.
        yield f"daemonsets/{each.name}.json", _as_json({key: each.workload.get(key) for key in ("spec", "status")})
        if file := None if each.obstacle else each.config_file:
            yield f"daemonsets/{each.name}.config.yaml", redact_file(each.text(file))


def _as_json(data: Json) -> str:
    return json.dumps(redact_all(data), indent=2) + "\n"


def _read_node(session: Session, checker: RuleChecker, proxy: KubeProxy) -> Iterator[_Entry]:
    pod = proxy.own_pod
    if not (pod and proxy.node.ready):
        yield "the files", KproxyError("the node has no kube-proxy pod" if proxy.node.ready else "NotReady")
        return
    reader = session.reader
    log = reader.log_part(pod, tailLines=_LOG_LINES, timestamps="true")
    yield "kube-proxy.log", KproxyError("the log cannot be read") if log is None else log
    if pod.restarts and (log := reader.log_part(pod, tailLines=_LOG_LINES, timestamps="true", previous="true")):
        yield "kube-proxy.previous.log", log
    metrics = reader.metrics_page(pod, proxy.configuration)
    yield "metrics.txt", metrics if isinstance(metrics, str) else KproxyError(metrics.detail)
    mode = proxy.reading.mode if isinstance(proxy.reading, Reading) else proxy.configuration.mode
    try:
        texts = checker.read_for_people(Subject.for_proxy(proxy), mode)
    except KproxyError as error:
        yield "the rules and sysctls", error
    else:
        yield from texts.items()
