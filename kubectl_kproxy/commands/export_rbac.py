"""`export rbac`: the roles that the plugin needs, limited to this cluster's kube-proxy."""

from collections.abc import Sequence

from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.errors import ApiError
from kubectl_kproxy.export import rbac
from kubectl_kproxy.model import Finding
from kubectl_kproxy.plan import mounts
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.base import Document
from kubectl_kproxy.session import Session


def run(session: Session, wanted: Sequence[str], *, defaults: bool) -> Document:
    """Return the wanted roles with `look`, which they need, or else all roles."""
    names = _usual_names(session) if defaults else _find_names(session)
    chosen = [name for name in rbac.roles(names) if not wanted or name in ("look", *wanted)]
    items = [item for name in chosen for item in rbac.objects(name, names)]
    text = "---\n".join(rbac.text(name, names) for name in chosen)
    return Document(text=text, content={"apiVersion": "v1", "kind": "List", "items": items})


def _usual_names(session: Session) -> rbac.Names:
    return rbac.Names(session.scope.namespace or discovery.SYSTEM, session.scope.daemonset or rbac.Names.daemonset)


def _find_names(session: Session) -> rbac.Names:
    """Return the names in the cluster. A user who has no permissions yet gets kubeadm's names."""
    try:
        if not session.census.proxies:
            return _usual_names(session)
        daemonset = session.daemonset(may_be_idle=True)
    except ApiError as error:
        if error.status != 403:
            raise
        message = f"the roles use kubeadm's names, because the cluster cannot be read: {error.message}"
        hint = "ask an administrator to run this command"
        session.progress.finding(Finding("warning", message, hint, FindingReason.DEFAULTS_UNKNOWN))
        return _usual_names(session)
    live = Installation(daemonset, {})
    configmaps = mounts.configmap_names(live.template["spec"], [live.container])
    return rbac.Names(live.namespace, live.name, tuple(configmaps))
