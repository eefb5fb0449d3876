"""The objects that belong to kube-proxy, found by following references from its DaemonSet."""

from kubectl_kproxy.cluster import paths
from kubectl_kproxy.cluster.api import Api
from kubectl_kproxy.model import Json
from kubectl_kproxy.plan import mounts
from kubectl_kproxy.plan.installation import Installation


def objects(api: Api, installation: Installation) -> list[tuple[str, Json]]:
    """Each with its kind, which items of a list do not carry."""
    namespace, spec = installation.namespace, installation.template["spec"]
    account = spec.get("serviceAccountName", "default")

    def every(resource: str, within: str | None) -> list[Json]:
        return list(api.listing(paths.of(resource, within), dict).items.values())

    def binds_account(binding: Json) -> bool:
        subjects = [(s["kind"], s["name"], s.get("namespace", namespace)) for s in binding.get("subjects") or []]
        return account != "default" and ("ServiceAccount", account, namespace) in subjects

    names = mounts.configmap_names(spec, [*spec["containers"], *spec.get("initContainers", [])])
    configmaps = [item for name in names if (item := api.find(paths.of("configmaps", namespace, name)))]
    cluster_bindings = [binding for binding in every("clusterrolebindings", None) if binds_account(binding)]
    own_roles = {b["roleRef"]["name"] for b in cluster_bindings if not b["roleRef"]["name"].startswith("system:")}
    bindings = every("rolebindings", namespace)
    bound = {binding["roleRef"]["name"] for binding in bindings if binds_account(binding)}
    roles = [
        role for role in every("roles", namespace) if role["metadata"]["name"] in bound or _only_reads(role, names)
    ]
    role_names = {role["metadata"]["name"] for role in roles}
    groups = {
        "ServiceAccount": [api.get(paths.of("serviceaccounts", namespace, account))] if account != "default" else [],
        "ConfigMap": configmaps,
        "DaemonSet": [installation.workload],
        "ClusterRole": [
            api.get(paths.of("clusterroles", None, name)) for name in sorted(own_roles - {"cluster-admin"})
        ],
        "ClusterRoleBinding": cluster_bindings,
        "Role": roles,
        "RoleBinding": [
            b
            for b in bindings
            if binds_account(b) or (b["roleRef"]["kind"] == "Role" and b["roleRef"]["name"] in role_names)
        ],
    }
    return [(kind, item) for kind, items in groups.items() for item in items]


def _only_reads(role: Json, configmaps: list[str]) -> bool:
    """Whether the role exists for these ConfigMaps alone, unlike an operator's, which names them among others."""
    rules = role.get("rules") or []
    return bool(rules) and all(
        rule.get("resources") == ["configmaps"] and set(rule.get("resourceNames") or [""]) <= set(configmaps)
        for rule in rules
    )
