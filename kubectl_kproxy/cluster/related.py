"""The objects that belong to kube-proxy, found by following references from its DaemonSet."""

from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Json, dig
from kubectl_kproxy.plan import mounts
from kubectl_kproxy.plan.installation import Installation

# The control plane writes these into every namespace.
_PUBLISHED = ("kube-root-ca.crt", "openshift-service-ca.crt")


def objects(api: Api, installation: Installation) -> tuple[list[tuple[str, Json]], list[str]]:
    """Return kube-proxy's own objects, each with its kind, and the names of shared objects that it uses.

    Whoever installs an export may also uninstall it, so nothing that others depend on may be in it.
    """
    namespace = installation.namespace
    spec = installation.template["spec"]
    account = spec.get("serviceAccountName", "default")

    def every(resource: str, within: str | None) -> list[Json]:
        return list(api.listing(paths.build(resource, within), dict).items.values())

    def subjects(binding: Json) -> set[bool]:
        """Return, for each subject, whether it is kube-proxy's account."""
        found = [(s["kind"], s["name"], s.get("namespace", namespace)) for s in binding.get("subjects") or []]
        return {account != "default" and each == ("ServiceAccount", account, namespace) for each in found}

    def is_own(binding: Json) -> bool:
        return subjects(binding) == {True} and not _is_built_in(binding)

    def bound_to(kind: str, role: Json) -> list[Json]:
        return [b for b in both if (b["roleRef"]["kind"], b["roleRef"]["name"]) == (kind, role["metadata"]["name"])]

    def is_used(kind: str, role: Json) -> bool:
        return any(map(is_own, bound_to(kind, role))) and not _is_built_in(role)

    def is_own_role(kind: str, role: Json) -> bool:
        return is_used(kind, role) and all(map(is_own, bound_to(kind, role)))

    names = mounts.configmap_names(spec, [*spec["containers"], *spec.get("initContainers", [])])
    names = [name for name in names if name not in _PUBLISHED]
    cluster_bindings = every("clusterrolebindings", None)
    bindings = every("rolebindings", namespace)
    both = [*cluster_bindings, *bindings]
    wanted = sorted({b["roleRef"]["name"] for b in both if is_own(b) and b["roleRef"]["kind"] == "ClusterRole"})
    paths_of_roles = [paths.build("clusterroles", None, name) for name in wanted if not name.startswith("system:")]
    cluster_roles = list(filter(None, map(api.find, paths_of_roles)))
    all_roles = every("roles", namespace)
    roles = [role for role in all_roles if _only_reads(role, names) or is_own_role("Role", role)]
    groups = {
        "ServiceAccount": [api.get(paths.build("serviceaccounts", namespace, account))] if account != "default" else [],
        "ConfigMap": [item for name in names if (item := api.find(paths.build("configmaps", namespace, name)))],
        "DaemonSet": [installation.workload],
        "ClusterRole": [role for role in cluster_roles if is_own_role("ClusterRole", role)],
        "ClusterRoleBinding": list(filter(is_own, cluster_bindings)),
        "Role": roles,
        "RoleBinding": [b for b in bindings if is_own(b) or any(b in bound_to("Role", role) for role in roles)],
    }
    left_out = [f"Secret {name}" for name in _secret_names(spec)]
    for kind, items in (("ClusterRole", cluster_roles), ("Role", all_roles)):
        left_out += [f"{kind} {r['metadata']['name']}" for r in items if is_used(kind, r) and r not in groups[kind]]
    for kind, items in (("ClusterRoleBinding", cluster_bindings), ("RoleBinding", bindings)):
        left_out += [f"{kind} {b['metadata']['name']}" for b in items if True in subjects(b) and b not in groups[kind]]
    return [(kind, item) for kind, items in groups.items() for item in items], left_out


def _is_built_in(item: Json) -> bool:
    return "kubernetes.io/bootstrapping" in item["metadata"].get("labels", {})


def _secret_names(spec: Json) -> list[str]:
    volumes = spec.get("volumes", [])
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    found = [dig(volume, "secret", "secretName") for volume in volumes]
    found += [dig(s, "secret", "name") for v in volumes for s in dig(v, "projected", "sources", default=[])]
    found += [dig(source, "secretRef", "name") for c in containers for source in c.get("envFrom", [])]
    found += [dig(entry, "valueFrom", "secretKeyRef", "name") for c in containers for entry in c.get("env", [])]
    found += [each.get("name") for each in spec.get("imagePullSecrets", [])]
    return list(dict.fromkeys(filter(None, found)))


def _only_reads(role: Json, configmaps: list[str]) -> bool:
    """Return whether the role exists for these ConfigMaps alone. An operator's role names others too."""
    rules = role.get("rules") or []
    return bool(rules) and all(
        rule.get("resources") == ["configmaps"] and set(rule.get("resourceNames") or [""]) <= set(configmaps)
        for rule in rules
    )
