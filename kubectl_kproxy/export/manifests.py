"""Live objects as manifests."""

import copy
import re

from kubectl_kproxy.model import CHANGE_ANNOTATION, Json
from kubectl_kproxy.syntax.credentials import HIDDEN, redact_all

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
_KUBECONFIG_SECRET = re.compile(r"""(\b(?:token|password|client-key-data)["']?:[ \t]*["']?)[^\s"',}]+""")


def cleaned(kind: str, item: Json) -> Json:
    """Without what the server set, and without anyone's bookkeeping."""
    body = {
        k: v for k, v in copy.deepcopy(item).items() if k not in ("apiVersion", "kind", "metadata", "status", "secrets")
    }
    if kind == "DaemonSet":
        template = body["spec"]["template"]
        template["metadata"] = _metadata(template["metadata"])
        template["spec"].pop("serviceAccount", None)
    return {"apiVersion": _API_VERSIONS.get(kind, _RBAC), "kind": kind, "metadata": _metadata(item["metadata"]), **body}


def with_placeholders(item: Json) -> Json:
    result: Json = redact_all(item)
    if item["kind"] == "ConfigMap" and "data" in item:
        result["data"] = {key: _KUBECONFIG_SECRET.sub(rf"\1{HIDDEN}", text) for key, text in result["data"].items()}
    return result


def _metadata(metadata: Json) -> Json:
    kept = {key: metadata.get(key) for key in ("name", "namespace", "labels")}
    kept["annotations"] = {k: v for k, v in metadata.get("annotations", {}).items() if k not in _BOOKKEEPING}
    return {key: value for key, value in kept.items() if value}
