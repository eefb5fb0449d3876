"""Live objects as manifests."""

import copy
from collections.abc import Sequence
from fnmatch import fnmatchcase

from kubectl_kproxy.model import CHANGE_ANNOTATION, Json

# Patterns for the annotations and labels by which a tool keeps its books, or claims an object.
_BOOKKEEPING = (
    CHANGE_ANNOTATION,
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubectl.kubernetes.io/restartedAt",
    "kubeadm.kubernetes.io/component-config.hash",
    "meta.helm.sh/release-*",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
    "kustomize.toolkit.fluxcd.io/checksum",
)
_TRACKING_LABELS = (
    "app.kubernetes.io/managed-by=Helm",
    "argocd.argoproj.io/instance=*",
    "*.toolkit.fluxcd.io/name=*",
    "*.toolkit.fluxcd.io/namespace=*",
    "addonmanager.kubernetes.io/mode=*",
)
# Argo CD before 3.0 tracks by this label. It is dropped only where Argo CD has written the object.
_ARGO_INSTANCE = "app.kubernetes.io/instance=*"
_RBAC = "rbac.authorization.k8s.io/v1"
_API_VERSIONS = {"ServiceAccount": "v1", "ConfigMap": "v1", "DaemonSet": "apps/v1"}


def cleaned(kind: str, item: Json) -> Json:
    """Return an object as a manifest, without the server's fields and without any tool's bookkeeping."""
    body = {
        k: v for k, v in copy.deepcopy(item).items() if k not in ("apiVersion", "kind", "metadata", "status", "secrets")
    }
    if kind == "DaemonSet":
        template = body["spec"]["template"]
        template["metadata"] = _metadata(template["metadata"])
        template["spec"].pop("serviceAccount", None)
    managers = (entry.get("manager", "") for entry in item["metadata"].get("managedFields", []))
    is_argos = any(manager.startswith("argocd") for manager in managers)
    metadata = _metadata(item["metadata"], (*_TRACKING_LABELS, _ARGO_INSTANCE) if is_argos else _TRACKING_LABELS)
    return {"apiVersion": _API_VERSIONS.get(kind, _RBAC), "kind": kind, "metadata": metadata, **body}


def _metadata(metadata: Json, unwanted_labels: Sequence[str] = ()) -> Json:
    kept = {key: metadata.get(key) for key in ("name", "namespace")}
    kept["labels"] = {k: v for k, v in metadata.get("labels", {}).items() if not _matches(f"{k}={v}", unwanted_labels)}
    kept["annotations"] = {k: v for k, v in metadata.get("annotations", {}).items() if not _matches(k, _BOOKKEEPING)}
    return {key: value for key, value in kept.items() if value}


def _matches(text: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)
