"""What each installer sets up before anyone has changed it, as rows."""

from dataclasses import dataclass, field

from kubectl_kproxy.model import Json

NAME = "kube-proxy"
FOLDER = "/var/lib/kube-proxy"


@dataclass(frozen=True)
class Stock:
    """One installer's defaults."""

    # The options that it sets to something other than kube-proxy's default.
    args: dict[str, str] = field(default_factory=dict)
    # Those that it sets to a value that is not known here, and which are therefore never pruned.
    decides: tuple[str, ...] = ("proxy-mode", "detect-local-mode", "pod-bridge-interface", "pod-interface-name-prefix")
    has_kubeadms_pod: bool = False


_NO_RESIZING = {"conntrack-max-per-core": "0"}
_KUBEADM = Stock(decides=(), has_kubeadms_pod=True)
_WITH_METRICS = (*Stock().decides, "metrics-bind-address")
BY_DISTRIBUTION = {
    "kubeadm": _KUBEADM,
    "Cluster API": _KUBEADM,
    "kind": Stock(_NO_RESIZING, (), has_kubeadms_pod=True),
    "minikube": Stock(decides=_WITH_METRICS, has_kubeadms_pod=True),
    "Talos": Stock(_NO_RESIZING),
    "k0s": Stock(_NO_RESIZING, _WITH_METRICS),
    "EKS": Stock({"v": "2"}, _WITH_METRICS),
    "EKS add-on": Stock({"v": "2"}, _WITH_METRICS),
}
UNKNOWN = Stock()
OLDER_TOLERATIONS = [{"key": "CriticalAddonsOnly", "operator": "Exists"}]


def kubeadm_template(image: str) -> Json:
    """Return the pod template that kubeadm writes."""
    container = {
        "name": NAME,
        "image": image,
        "command": ["/usr/local/bin/kube-proxy", f"--config={FOLDER}/config.conf", "--hostname-override=$(NODE_NAME)"],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "securityContext": {"privileged": True},
        "volumeMounts": [
            {"name": NAME, "mountPath": FOLDER},
            {"name": "xtables-lock", "mountPath": "/run/xtables.lock"},
            {"name": "lib-modules", "mountPath": "/lib/modules", "readOnly": True},
        ],
    }
    spec = {
        "serviceAccountName": NAME,
        "priorityClassName": "system-node-critical",
        "hostNetwork": True,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [
            {"name": NAME, "configMap": {"name": NAME}},
            {"name": "xtables-lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
            {"name": "lib-modules", "hostPath": {"path": "/lib/modules"}},
        ],
    }
    return {"metadata": {"labels": {"k8s-app": NAME}}, "spec": spec}
