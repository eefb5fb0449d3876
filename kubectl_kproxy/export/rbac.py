"""The RBAC roles that the plugin's commands need. docs/rbac/ has them with kubeadm's names."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubectl_kproxy.model import Json
from kubectl_kproxy.syntax import go_yaml

_RBAC = "rbac.authorization.k8s.io"
_WEBSOCKET = "A WebSocket request is a GET, so `create` alone is not enough."


@dataclass(frozen=True)
class Names:
    """The objects of one cluster that the roles are limited to."""

    namespace: str = "kube-system"
    daemonset: str = "kube-proxy"
    configmaps: tuple[str, ...] = ("kube-proxy",)


@dataclass(frozen=True)
class Rule:
    """Some verbs on one resource. `why` is given where the reason is not obvious."""

    verbs: str
    # As kubectl writes it, with its API group after a dot.
    resource: str
    why: str = ""
    names: tuple[str, ...] = ()

    def manifest(self) -> Json:
        """Return the rule as a role has it."""
        resource, _, group = self.resource.partition(".")
        rule = {"apiGroups": [group], "resources": [resource]}
        return rule | ({"resourceNames": list(self.names)} if self.names else {}) | {"verbs": self.verbs.split()}


@dataclass(frozen=True, kw_only=True)
class Role:
    """A set of permissions: some in all namespaces, and some in kube-proxy's own."""

    purpose: str
    in_cluster: Sequence[Rule] = ()
    in_namespace: Sequence[Rule]
    groups: tuple[str, ...] = ("kproxy-operators",)


def roles(names: Names) -> dict[str, Role]:
    """Return the roles by name."""
    record = f"kproxy-record.{names.daemonset}"
    look = Role(
        purpose="For the commands that only read, such as status, get and logs. Every other role needs this one.",
        groups=("kproxy-viewers", "kproxy-operators"),
        in_cluster=[
            Rule("list", "nodes"),
            Rule(
                "get",
                "leases.coordination.k8s.io",
                "Optional: status can tell sooner that a node's failed requests are in the past.",
            ),
            Rule("list", "endpointslices.discovery.k8s.io", "Optional: status finds pods outside cluster-cidr."),
            Rule(
                "create",
                "subjectaccessreviews.authorization.k8s.io",
                "Optional: status finds that kube-proxy has lost its permissions.",
            ),
        ],
        in_namespace=[
            Rule("list", "daemonsets.apps"),
            Rule("list", "pods"),
            Rule("get", "pods/log"),
            Rule("list", "events", "Optional: shows why a pod does not start."),
            Rule("get create", "pods/portforward", _WEBSOCKET),
            Rule(
                "get",
                "configmaps",
                "kube-proxy's own, the plugin's record, and two that identify the distribution.",
                (*names.configmaps, record, "kubeadm-config", "cilium-config"),
            ),
        ],
    )
    # With no names, this rule would cover every ConfigMap.
    own_files = [Rule("list watch patch", "configmaps", names=names.configmaps)] if names.configmaps else []
    change = Role(
        purpose="For every command that changes kube-proxy. kube-proxy is privileged, so this is root on every node.",
        in_cluster=[
            Rule("watch", "nodes"),
            Rule("list", "services", "For the checks of set-mode and of cluster-cidr."),
            Rule("list", "pods", "Optional: a larger resource request that would evict pods is refused."),
        ],
        in_namespace=[
            Rule("get watch patch", "daemonsets.apps", names=(names.daemonset,)),
            *own_files,
            Rule("patch", "configmaps", names=(record,)),
            Rule("create", "configmaps", "For the record. RBAC cannot limit `create` to one name."),
            Rule("watch delete", "pods"),
            Rule("list", "controllerrevisions.apps", "For undoing a change that replaced a credential."),
            Rule("create", "events"),
            Rule("list", "limitranges", "Optional: names a LimitRange that gives kube-proxy too little memory."),
        ],
    )
    trial = Role(
        purpose="For trial pods, which run the canary and temporary changes. It is root on every node.",
        in_namespace=[
            Rule("create patch", "pods", "`patch` labels a pod on a tainted node, so that the controller keeps it."),
            Rule(
                "create delete", "jobs.batch", "For a mode switch. The Job owns the helper pods, and runs none itself."
            ),
        ],
    )
    probe = Role(
        purpose="For testing traffic, in probe and in every change. It can create pods, so it is root on every node.",
        in_cluster=[
            Rule("get", "services", "For the `kubernetes` Service, and those that --service names."),
            Rule("list", "services", "Optional: finds a NodePort and health check ports to test from another node."),
            Rule("list", "endpointslices.discovery.k8s.io"),
        ],
        in_namespace=[
            Rule("create get delete", "pods"),
            Rule("create list delete", "services"),
            Rule("create get list delete", "endpointslices.discovery.k8s.io"),
            Rule(
                "create get list delete", "jobs.batch", "A Job owns the probe's objects, and removes them after a kill."
            ),
            Rule("list", "networkpolicies.networking.k8s.io", "For the cause of a failed connection."),
            Rule("list deletecollection", "events", "`deletecollection` is optional: it removes the probe's Events."),
        ],
    )
    rules = Role(
        purpose="For checking a node's rules, firewall and conntrack table. It can exec, so it is root on every node.",
        in_cluster=[
            Rule("get list", "services", "What the rules are compared with."),
            Rule("list", "endpointslices.discovery.k8s.io"),
        ],
        in_namespace=[Rule("get create", "pods/exec", _WEBSOCKET)],
    )
    return {"look": look, "change": change, "trial": trial, "probe": probe, "rules": rules}


def objects(name: str, names: Names) -> list[Json]:
    """Return a role's objects, each followed by its binding."""
    return [item for item, _ in _with_rules(name, names)]


def text(name: str, names: Names) -> str:
    """Return a role's objects as YAML, with the reasons as comments."""
    documents = []
    for item, rules in _with_rules(name, names):
        lines = [go_yaml.dump({key: value for key, value in item.items() if key != "rules"}).rstrip()]
        lines += ["rules:"] if rules else []
        for rule in rules:
            lines += [f"# {rule.why}"] if rule.why else []
            lines.append(f"- {go_yaml.inline(rule.manifest())}")
        documents.append("\n".join(lines) + "\n")
    heading = textwrap.wrap(f"{roles(names)[name].purpose} Put your own groups in `subjects`.", 78)
    return "".join(f"# {line}\n" for line in heading) + "---\n".join(documents)


def _with_rules(name: str, names: Names) -> Iterator[tuple[Json, Sequence[Rule]]]:
    role = roles(names)[name]
    subjects = [{"apiGroup": _RBAC, "kind": "Group", "name": group} for group in role.groups]
    for kind, rules, scope in (
        ("ClusterRole", role.in_cluster, {}),
        ("Role", role.in_namespace, {"namespace": names.namespace}),
    ):
        if rules:
            head = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": {"name": f"kproxy-{name}", **scope}}
            reference = {"apiGroup": _RBAC, "kind": kind, "name": f"kproxy-{name}"}
            yield head | {"rules": [rule.manifest() for rule in rules]}, rules
            yield head | {"kind": f"{kind}Binding", "roleRef": reference, "subjects": subjects}, ()
