"""Live objects as manifests."""

import copy

from kubectl_kproxy.model import CHANGE_ANNOTATION, Json
from kubectl_kproxy.syntax.credentials import names_a_credential, redact_all, redact_file, redact_variable

_BOOKKEEPING = (
    CHANGE_ANNOTATION,
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubectl.kubernetes.io/restartedAt",
    "kubeadm.kubernetes.io/component-config.hash",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
)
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
    metadata = _metadata(item["metadata"], without_label=("app.kubernetes.io/managed-by", "Helm"))
    return {"apiVersion": _API_VERSIONS.get(kind, _RBAC), "kind": kind, "metadata": metadata, **body}


def with_placeholders(item: Json) -> Json:
    """Return a manifest with its credentials hidden."""
    result: Json = redact_all(item)
    if item["kind"] == "ConfigMap" and "data" in item:
        result["data"] = {key: _hidden(key, text) for key, text in item["data"].items()}
    return result


def _hidden(key: str, text: str) -> str:
    """Hide the credentials in a ConfigMap's key, which may be a variable or a file."""
    is_file = "\n" in text.strip() or text.startswith("{")
    return redact_file(text) if is_file and not names_a_credential(key) else redact_variable(key, text)


def _metadata(metadata: Json, without_label: tuple[str, str] | None = None) -> Json:
    kept = {key: metadata.get(key) for key in ("name", "namespace")}
    kept["labels"] = dict(label for label in metadata.get("labels", {}).items() if label != without_label)
    kept["annotations"] = {k: v for k, v in metadata.get("annotations", {}).items() if k not in _BOOKKEEPING}
    return {key: value for key, value in kept.items() if value}
