"""Where objects are in the API."""

from urllib.parse import quote

_GROUPS = {
    "daemonsets": "apis/apps/v1",
    "controllerrevisions": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
    "clusterroles": "apis/rbac.authorization.k8s.io/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
    "clusterrolebindings": "apis/rbac.authorization.k8s.io/v1",
    "servicecidrs": "apis/networking.k8s.io/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "felixconfigurations": "apis/crd.projectcalico.org/v1",
    "subjectaccessreviews": "apis/authorization.k8s.io/v1",
    "selfsubjectaccessreviews": "apis/authorization.k8s.io/v1",
    "selfsubjectreviews": "apis/authentication.k8s.io/v1",
}


def group(resource: str) -> str:
    """Return a resource's API group."""
    return _GROUPS[resource].split("/")[1] if resource in _GROUPS else ""


def build(resource: str, namespace: str | None = None, name: str | None = None) -> str:
    """Return the path of an object, or of a collection."""
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"/{_GROUPS.get(resource, 'api/v1')}{scope}/{resource}" + (f"/{quote(name, safe='')}" if name else "")
