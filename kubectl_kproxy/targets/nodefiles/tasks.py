"""Which files on the nodes a request is about."""

from dataclasses import dataclass, replace

from kubectl_kproxy.change.requests import AddNoProxy, Apply, RemoveNoProxy, Request, SetValues, SyncNoProxy
from kubectl_kproxy.cluster import networks
from kubectl_kproxy.distributions import table
from kubectl_kproxy.distributions.rancher import PRODUCTS
from kubectl_kproxy.plan import no_proxy_list
from kubectl_kproxy.record.history import NodeTask, Record
from kubectl_kproxy.session import Session


@dataclass(frozen=True, kw_only=True)
class RunTask(Request):
    """Change the files of other programs than kube-proxy: the static pods' NO_PROXY, or the pause image."""

    task: NodeTask


def find_product(session: Session) -> str | None:
    """Return k3s or RKE2, if that is what runs kube-proxy."""
    signs = session.census.signs()
    if session.census.active or table.first(table.REPLACEMENTS, signs):
        return None
    name = table.distribution(signs).name
    return name if name in PRODUCTS else None


def is_about_other_programs(request: Request) -> bool:
    """Return whether --via on this request means --static-pods or --pause-image."""
    return isinstance(request, AddNoProxy | RemoveNoProxy | SyncNoProxy) or bool(_find_repository(request))


def after_daemonset(session: Session, request: Request) -> list[RunTask]:
    """Return the changes on the nodes that follow the request's change of the DaemonSet."""
    if repository := _find_repository(request):
        return [
            RunTask(command=f"{request.command} --pause-image", task=NodeTask("pause-image", repository=repository))
        ]
    match request:
        case Apply(path=None):
            return [RunTask(command=f"apply ({task.kind})", task=task) for task in _find_recorded(session.record())]
        case AddNoProxy():
            task = NodeTask("static-pods", add=request.entries)
        case RemoveNoProxy():
            task = NodeTask("static-pods", remove=request.entries)
        case SyncNoProxy():
            task = _plan_sync(session, request)
        case _:
            return []
    return [RunTask(command=f"{request.command} --static-pods", task=task)]


def _find_repository(request: Request) -> str | None:
    if not isinstance(request, SetValues):
        return None
    return next((setting.value for setting in request.settings if setting.kind == "repository"), None)


def _find_recorded(record: Record) -> list[NodeTask]:
    """Return the tasks that bring a node to where the recorded ones have brought the others."""
    moves = [change.on_nodes for change in record.on_nodes("pause-image") if change.on_nodes]
    tasks = [replace(moves[-1], follows=None)] if moves else []
    add: list[str] = []
    remove: list[str] = []
    for task in filter(None, (change.on_nodes for change in record.on_nodes("static-pods"))):
        add = no_proxy_list.removed(no_proxy_list.added(add, task.add), task.remove)
        remove = no_proxy_list.removed(no_proxy_list.added(remove, task.remove), task.add)
    if add or remove:
        tasks.append(NodeTask("static-pods", tuple(add), tuple(remove)))
    return tasks


def _plan_sync(session: Session, request: SyncNoProxy) -> NodeTask:
    """Return the task that gives the static pods the DaemonSet's whole list, without the nodes that have left."""
    live = session.installation()
    record = session.record().intended
    needed, _ = networks.internal(session.api, session.census, live)
    nodes = list(session.census.nodes.items.values())
    result, _ = no_proxy_list.synced(
        no_proxy_list.both(live), needed, nodes, record.synced, add_nodes=request.adds_nodes
    )
    # An earlier sync may have been without --static-pods, or have ended before them.
    ever = [*record.synced, *(entry for change in record.changes for entry in change.synced_before or ())]
    gone = no_proxy_list.removed(list(dict.fromkeys(ever)), result)
    return NodeTask("static-pods", add=tuple(result), remove=tuple(gone))
