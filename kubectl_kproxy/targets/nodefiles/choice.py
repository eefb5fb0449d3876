"""Divides a request with --via between the DaemonSet and the nodes' files."""

from collections.abc import Sequence
from functools import partial

from kubectl_kproxy.change.requests import Apply, Request, Resume, SetValues, Undo
from kubectl_kproxy.change.sequence import Part
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.daemonset.target import DaemonSetTarget
from kubectl_kproxy.targets.nodefiles import tasks
from kubectl_kproxy.targets.nodefiles.target import NodeFilesTarget, check_ahead
from kubectl_kproxy.targets.nodefiles.via import Via


def choose_targets(session: Session, via: Via, request: Request) -> list[Part]:
    """Return the parts that the request falls into, each with its target. Most requests have one."""
    on_daemonset = Part(DaemonSetTarget, request)
    _refuse_daemonset_flags(request)
    if isinstance(request, Resume | Undo):
        return _choose_by_history(session, via, request)
    open_nodes = partial(NodeFilesTarget, via=via)
    if not tasks.is_about_other_programs(request) and tasks.find_product(session):
        return [Part(open_nodes, request)]
    later = [
        Part(open_nodes, each, check_ahead=partial(check_ahead, via=via, request=each))
        for each in tasks.after_daemonset(session, request)
    ]
    if not later:
        is_from_record = isinstance(request, Apply) and request.path is None
        _refuse_unused_via(session, session.record().changes if is_from_record else ())
    # Without a DaemonSet, the first part refuses, and names the way that works there.
    return [on_daemonset, *later] if session.census.active else [on_daemonset]


def _choose_by_history(session: Session, via: Via, request: Resume | Undo) -> list[Part]:
    record = Store(session.api, session.record_location).record
    change = record.unfinished if isinstance(request, Resume) else record.find(record.number_to_undo(request.number))
    task = change.on_nodes if change else None
    if not task and not tasks.find_product(session):
        _refuse_unused_via(session, record.changes)
        return [Part(DaemonSetTarget, request)]
    parts = [Part(partial(NodeFilesTarget, via=via), request)]
    # A bare `undo` reverses all that the latest command has changed.
    is_bare_undo = request == Undo(number=None) and not (record.unfinished and record.unfinished.undoes)
    if is_bare_undo and task and task.follows is not None:
        parts.append(Part(DaemonSetTarget, Undo(number=task.follows), retry=f"kubectl kproxy undo {task.follows}"))
    return parts


def _refuse_daemonset_flags(request: Request) -> None:
    if isinstance(request, SetValues) and (request.nodes or request.selector or request.seconds):
        message = "--via cannot be used with --for, --node or -l, because a temporary change needs a DaemonSet"
        raise Refused(message, "to change one node first, use --canary-only")
    if isinstance(request, Apply) and request.prune:
        hint = "unset the options by name: set-arg NAME- --via ..."
        raise Refused("--prune works only with a DaemonSet", hint)


def _refuse_unused_via(session: Session, history: Sequence[Change]) -> None:
    """Refuse a --via that nothing would use, since it was probably meant for another cluster.

    A command that works from `history` may have a use for it if a change there was made on the nodes.
    """
    if session.census.active and not any(change.on_nodes for change in history):
        name = "{namespace}/{name}".format_map(session.census.active[0]["metadata"])
        context = session.api.wire.context
        message = f"--via is not needed: in the context {context}, the daemonset {name} runs kube-proxy"
        raise Refused(message, "check --context. If this is the right cluster, remove --via")
