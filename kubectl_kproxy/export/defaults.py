"""kube-proxy for a cluster that has none yet, in the layout that kubeadm uses."""

from kubectl_kproxy.distributions.stock import FOLDER, NAME, kubeadm_template
from kubectl_kproxy.model import Json, Version
from kubectl_kproxy.options.validation import API_VERSION, KIND
from kubectl_kproxy.syntax import go_yaml

IMAGE = "registry.k8s.io/kube-proxy"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_RBAC = "rbac.authorization.k8s.io"


def objects(server: str, version: Version, namespace: str) -> list[tuple[str, Json]]:
    """Return the objects that kubeadm would install, each with its kind."""
    metadata = {"name": NAME, "namespace": namespace}
    # The mode is written out, because the default is going to change.
    config = {"apiVersion": API_VERSION, "kind": KIND, "mode": "iptables"}
    data = {
        "config.conf": go_yaml.dump(config | {"clientConnection": {"kubeconfig": f"{FOLDER}/kubeconfig.conf"}}),
        "kubeconfig.conf": go_yaml.dump(_kubeconfig(server)),
    }
    labels = {"k8s-app": NAME}
    spec = {
        "selector": {"matchLabels": labels},
        "updateStrategy": {"type": "RollingUpdate"},
        "template": kubeadm_template(f"{IMAGE}:{version}"),
    }
    binding = {
        "metadata": {"name": "kubeadm:node-proxier"},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "system:node-proxier"},
        "subjects": [{"kind": "ServiceAccount", **metadata}],
    }
    # `kubeadm join` reads the ConfigMap with its bootstrap token.
    rule = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [NAME], "verbs": ["get"]}
    new_nodes = {"apiGroup": _RBAC, "kind": "Group", "name": "system:bootstrappers:kubeadm:default-node-token"}
    role = {"apiGroup": _RBAC, "kind": "Role", "name": NAME}
    return [
        ("ServiceAccount", {"metadata": metadata}),
        ("ConfigMap", {"metadata": metadata | {"labels": {"app": NAME}}, "data": data}),
        ("DaemonSet", {"metadata": metadata | {"labels": labels}, "spec": spec}),
        ("ClusterRoleBinding", binding),
        ("Role", {"metadata": metadata, "rules": [rule]}),
        ("RoleBinding", {"metadata": metadata, "roleRef": role, "subjects": [new_nodes]}),
    ]


def _kubeconfig(server: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": {"certificate-authority": f"{_ACCOUNT}/ca.crt", "server": server}}],
        "users": [{"name": "default", "user": {"tokenFile": f"{_ACCOUNT}/token"}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "current-context": "default",
    }
