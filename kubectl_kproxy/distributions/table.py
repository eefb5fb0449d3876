"""Distributions and deployment tools, as rows.

A sign is `kind:text`, matched with shell wildcards. `label`, `annotation` and `manager` are on kube-proxy's own
objects, `node` is a label or annotation key of a Node, and `present` is another object that exists.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import filter as matching
from typing import Literal

from kubectl_kproxy.distributions import forms
from kubectl_kproxy.distributions.request import Form, FormRequest


@dataclass(frozen=True)
class Distribution:
    """A distribution or a deployment tool: how to recognise it, and what it does to an edit."""

    name: str
    signs: tuple[str, ...]
    policy: Literal["edit", "warn", "refuse"]
    # Who overwrites an edit, and when. Empty if nothing is known to.
    overwrites: str
    form: Callable[[FormRequest], Form] = forms.none_known
    # Whether the values of the config file survive that.
    keeps_file: bool = False
    # How kube-proxy runs, where that is not as a pod.
    embedded: str = ""
    # Where the settings live, where that is not in the cluster.
    home: str = ""
    # How it is restarted, where no pod can be deleted for that.
    restart: str = ""
    # Whether it deploys manifests that its users keep in Git.
    is_gitops: bool = False


_UPGRADE = "`kubeadm upgrade` resets the DaemonSet and kubeconfig.conf, but keeps the config file's values"
_PROVIDER = "the provider may restore kube-proxy at any time"
_KINDS = {"manager": "field manager", "node": "Node label", "present": "ConfigMap"}
# Objects that are asked for by name, since their existence is a sign.
LANDMARKS = ("kubeadm-config", "cilium-config", "kube-proxy")

# The first match wins. kubeadm is last, because many others are built on it.
# fmt: off
DISTRIBUTIONS = (
    Distribution("k3s", ("kubelet:*+k3s*", "node:k3s.io/node-args"), "refuse", "", forms.k3s,
                 embedded="inside the k3s process", home="kube-proxy-arg in /etc/rancher/k3s on each node",
                 restart="systemctl restart k3s on servers, and k3s-agent on agents"),
    Distribution("RKE2", ("kubelet:*+rke2*", "node:rke2.io/node-args"), "refuse",
                 "RKE2 rewrites the static pod's manifest whenever it restarts", forms.rke2,
                 home="kube-proxy-arg in /etc/rancher/rke2 on each node",
                 restart="systemctl restart rke2-server on servers, and rke2-agent on agents"),
    Distribution("RKE1", ("node:rke.cattle.io/internal-ip",), "refuse", "`rke up` recreates the container", forms.rke1,
                 embedded="as a Docker container outside Kubernetes", home="services.kubeproxy in cluster.yml"),
    Distribution("MicroK8s", ("node:microk8s.io/cluster",), "refuse", "", forms.microk8s,
                 embedded="inside the kubelite process",
                 home="/var/snap/microk8s/current/args/kube-proxy on each node",
                 restart="snap restart microk8s.daemon-kubelite"),
    Distribution("OpenShift", ("node:node.openshift.io/os_id", "namespace:openshift-kube-proxy"), "refuse",
                 "the network operator restores kube-proxy whenever it reconciles", forms.openshift),
    Distribution("Gardener", ("annotation:resources.gardener.cloud/*", "label:origin=gardener"), "refuse",
                 "Gardener's resource manager discards edits whenever it reconciles", forms.gardener),
    Distribution("Kamaji", ("label:kamaji.clastix.io/project=*",), "refuse",
                 "Kamaji restores the ConfigMap and the command as soon as the DaemonSet changes"),
    Distribution("AKS", ("label:kubernetes.azure.com/managedby=aks", "node:kubernetes.azure.com/cluster"), "refuse",
                 "AKS's add-on manager restores kube-proxy within minutes", forms.aks),
    Distribution("GKE", ("node:cloud.google.com/gke-nodepool",), "refuse",
                 "GKE writes kube-proxy's manifest when it creates a node"),
    Distribution("kOps", ("node:kops.k8s.io/instancegroup",), "refuse",
                 "kOps writes the static pod's manifest when it creates a node", forms.kops,
                 home="spec.kubeProxy in the kOps cluster spec"),
    Distribution("EKS add-on", ("manager:eks",), "warn",
                 "the next update of the EKS add-on reverts edits with --resolve-conflicts OVERWRITE, "
                 "and can fail on them with NONE", forms.eks),
    Distribution("EKS", ("label:eks.amazonaws.com/component=*", "image:*-eksbuild.*", "node:eks.amazonaws.com/*"),
                 "edit", "adopting kube-proxy as a managed add-on can reset it", forms.self_managed_eks),
    Distribution("Talos", ("os:Talos*",), "edit",
                 "`talosctl upgrade-k8s` applies the machine config again", forms.talos),
    Distribution("k0s", ("label:k0s.k0sproject.io/stack=*", "kubelet:*+k0s*"), "edit",
                 "k0s overwrites an edit when its own configuration or version changes", forms.k0s),
    Distribution("DOKS", ("node:doks.digitalocean.com/*",), "warn", _PROVIDER),
    Distribution("OKE", ("node:oke.oraclecloud.com/*",), "warn", _PROVIDER),
    Distribution("LKE", ("node:lke.linode.com/pool-id",), "warn", _PROVIDER),
    Distribution("Scaleway", ("node:k8s.scaleway.com/managed",), "warn", _PROVIDER),
    Distribution("ACK", ("node:alibabacloud.com/nodepool-id",), "edit", ""),
    Distribution("kind", ("provider:kind",), "edit", "an edit lasts until the cluster is created again", forms.kind),
    Distribution("minikube", ("node:minikube.k8s.io/name",), "edit",
                 "`minikube start` may install kube-proxy again", forms.minikube),
    Distribution("Cluster API", ("node:cluster.x-k8s.io/machine",), "edit", "", forms.kubeadm),
    Distribution("kubeadm", ("present:kubeadm-config", "annotation:kubeadm.kubernetes.io/*", "manager:kubeadm"),
                 "edit", _UPGRADE, forms.kubeadm, keeps_file=True),
)

# Tools that own the objects, on any distribution.
OWNERS = (
    Distribution("Argo CD", ("annotation:argocd.argoproj.io/tracking-id", "label:argocd.argoproj.io/instance=*",
                             "manager:argocd*"), "refuse",
                 "Argo CD reverts edits at its next sync, or at once with self-heal", forms.at_the_source,
                 is_gitops=True),
    Distribution("Flux", ("label:*.toolkit.fluxcd.io/name=*",), "refuse",
                 "Flux reverts edits when it next reconciles", forms.at_the_source, is_gitops=True),
    Distribution("the add-on manager", ("label:addonmanager.kubernetes.io/mode=Reconcile",), "refuse",
                 "the add-on manager restores kube-proxy within minutes", forms.at_the_source),
    Distribution("Helm", ("annotation:meta.helm.sh/release-name", "label:app.kubernetes.io/managed-by=Helm"), "warn",
                 "the next `helm upgrade` restores what the chart sets; Helm 4 fails on the edit without "
                 "--force-conflicts", forms.at_the_source),
)

# What serves Services where no kube-proxy runs.
REPLACEMENTS = (
    Distribution("Cilium", ("present:cilium-kube-proxy-replacement",), "refuse", "",
                 home="Cilium's configuration (kubeProxyReplacement)"),
    Distribution("Calico", ("selector:non-calico", "selector:operator.tigera.io/disable-kube-proxy"), "refuse", "",
                 home="Calico's eBPF data plane; keep the node selector that disables kube-proxy"),
)
# fmt: on

UNKNOWN = Distribution("unknown", (), "edit", "", forms.at_the_source)


def first(rows: tuple[Distribution, ...], signs: Collection[str]) -> Distribution | None:
    """Return the first row that has one of these signs."""
    return next((row for row in rows if any(matching(signs, pattern) for pattern in row.signs)), None)


def evidence(row: Distribution, signs: Collection[str]) -> str:
    """Return the first sign that identifies this row, in words, such as "annotation meta.helm.sh/release-name"."""
    found = (sign for pattern in row.signs for sign in sorted(matching(signs, pattern)))
    kind, _, text = next(found, "").partition(":")
    return f"{_KINDS.get(kind, kind)} {text}".strip()


def distribution(signs: Collection[str]) -> Distribution:
    """Return the distribution that these signs identify."""
    return first(DISTRIBUTIONS, signs) or UNKNOWN


def authority(signs: Collection[str]) -> Distribution:
    """Return the distribution or the tool that controls kube-proxy's objects."""
    base = distribution(signs)
    owner = first(OWNERS, signs)
    # Managed services deploy with these tools too, and their own route is the one that lasts.
    return base if owner is None or (base.policy == "refuse" and not base.home) else owner
