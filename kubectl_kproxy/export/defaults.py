"""kube-proxy for a cluster that has none yet, in the layout that kubeadm uses."""

from kubectl_kproxy.model import Json, Version
from kubectl_kproxy.options.validation import API_VERSION, KIND
from kubectl_kproxy.syntax import go_yaml

IMAGE = "registry.k8s.io/kube-proxy"
_NAME, _FOLDER = "kube-proxy", "/var/lib/kube-proxy"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_RBAC = "rbac.authorization.k8s.io"


def objects(server: str, version: Version, namespace: str) -> list[tuple[str, Json]]:
    metadata = {"name": _NAME, "namespace": namespace}
    # The mode is written out, because the default is going to change.
    config = {"apiVersion": API_VERSION, "kind": KIND, "mode": "iptables"}
    data = {
        "config.conf": go_yaml.dump(config | {"clientConnection": {"kubeconfig": f"{_FOLDER}/kubeconfig.conf"}}),
        "kubeconfig.conf": go_yaml.dump(_kubeconfig(server)),
    }
    labels = {"k8s-app": _NAME}
    spec = {
        "selector": {"matchLabels": labels},
        "updateStrategy": {"type": "RollingUpdate"},
        "template": {"metadata": {"labels": labels}, "spec": _pod(version)},
    }
    binding = {
        "metadata": {"name": "kubeadm:node-proxier"},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "system:node-proxier"},
        "subjects": [{"kind": "ServiceAccount", **metadata}],
    }
    # `kubeadm join` reads the ConfigMap with its bootstrap token.
    rule = {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [_NAME], "verbs": ["get"]}
    joiners = {"apiGroup": _RBAC, "kind": "Group", "name": "system:bootstrappers:kubeadm:default-node-token"}
    role = {"apiGroup": _RBAC, "kind": "Role", "name": _NAME}
    return [
        ("ServiceAccount", {"metadata": metadata}),
        ("ConfigMap", {"metadata": metadata | {"labels": {"app": _NAME}}, "data": data}),
        ("DaemonSet", {"metadata": metadata | {"labels": labels}, "spec": spec}),
        ("ClusterRoleBinding", binding),
        ("Role", {"metadata": metadata, "rules": [rule]}),
        ("RoleBinding", {"metadata": metadata, "roleRef": role, "subjects": [joiners]}),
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


def _pod(version: Version) -> Json:
    container = {
        "name": _NAME,
        "image": f"{IMAGE}:{version}",
        "command": ["/usr/local/bin/kube-proxy", f"--config={_FOLDER}/config.conf", "--hostname-override=$(NODE_NAME)"],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "securityContext": {"privileged": True},
        "volumeMounts": [
            {"name": _NAME, "mountPath": _FOLDER},
            {"name": "xtables-lock", "mountPath": "/run/xtables.lock"},
            {"name": "lib-modules", "mountPath": "/lib/modules", "readOnly": True},
        ],
    }
    return {
        "serviceAccountName": _NAME,
        "priorityClassName": "system-node-critical",
        "hostNetwork": True,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [
            {"name": _NAME, "configMap": {"name": _NAME}},
            {"name": "xtables-lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
            {"name": "lib-modules", "hostPath": {"path": "/lib/modules"}},
        ],
    }
