"""Each distribution's own format for kube-proxy's settings."""

import json
import re
import shlex
from dataclasses import replace

from kubectl_kproxy.distributions import rancher
from kubectl_kproxy.distributions.request import Form, FormRequest, nest
from kubectl_kproxy.model import Json, Setting, listed
from kubectl_kproxy.options.table import BY_FLAG, HEALTHZ_PORT, METRICS_PORT
from kubectl_kproxy.options.validation import API_VERSION, KIND
from kubectl_kproxy.syntax import duration, go_yaml, variables
from kubectl_kproxy.syntax.image import Image
from kubectl_kproxy.syntax.no_proxy import as_address

_ANY_VERSION = "CURRENT_VERSION"
_BACK = "Write down the values that this replaces. To roll back, set those values in the same way."
_EKS = {"proxy-mode": "mode", "ipvs-scheduler": "ipvs.scheduler"}
_MODE_NAMES = {"iptables": "IPTables", "ipvs": "IPVS", "nftables": "NFTables"}


def kubeadm(request: FormRequest) -> Form:
    """Return the settings as documents of a kubeadm configuration."""
    documents: list[Json] = [{"apiVersion": API_VERSION, "kind": KIND, **request.take_fields()}]
    steps = [
        "For a new cluster, add this to your kubeadm configuration and run: kubeadm init --config FILE",
        "A running cluster keeps the values of its config file through upgrades: kubectl kproxy apply -f SETTINGS",
    ]
    if repository := request.take("repository"):
        api = f"kubeadm.k8s.io/{'v1beta4' if request.version.minor >= 31 else 'v1beta3'}"
        documents.append({"apiVersion": api, "kind": "ClusterConfiguration", "imageRepository": repository})
        steps.append("Merge imageRepository into your ClusterConfiguration. It moves the control plane's images too.")
    if proxies := request.take_environment("_proxy"):
        steps.append(f"kubeadm copies proxy variables from its own environment: {_assignments(proxies)} kubeadm ...")
    return request.form(documents, *steps)


def talos(request: FormRequest) -> Form:
    """Return the settings as a patch of the Talos machine config."""
    # Not kube-proxy's version: upgrade-k8s moves the whole cluster to the one that it is given.
    version = request.cluster.text.removeprefix("v") if request.cluster.readable else _ANY_VERSION
    asked_image = request.take("image")
    image = asked_image or request.image
    repository = request.take("repository") if image else None
    body: Json = {}
    if repository or asked_image or not request.flags_only:
        body |= nest("image", str(Image.parse(image).moved_to(repository)) if repository else image)
    body |= nest("mode", request.take("arg", "proxy-mode"))
    if request.flags_only:
        document = nest("cluster.proxy", body | nest("extraArgs", request.take_flags()))
    else:
        document = {
            "apiVersion": "v1alpha1",
            "kind": "KubeProxyConfig",
            **body,
            **nest("config", request.take_fields()),
        }
    return request.form(
        document,
        "Save this as kube-proxy.patch.yaml, then:",
        "  talosctl patch machineconfig --nodes CONTROL_PLANE_NODES --patch @kube-proxy.patch.yaml",
        *_talos_applying(Image.parse(body.get("image") or image), version),
        "To roll back, remove the same keys with `talosctl edit machineconfig`, and apply that in the same way.",
    )


def _talos_applying(image: Image, version: str) -> list[str]:
    """Return the steps that apply the patch. upgrade-k8s does, and rewrites five images as REPOSITORY:vVERSION."""
    if image.digest or (image.tag not in ("", f"v{version}") and version != _ANY_VERSION):
        return [
            "  talosctl get manifests 10-kube-proxy --nodes ONE_CONTROL_PLANE_NODE -o yaml",
            "Give the items of its `spec` to `kubectl apply`. Do not run upgrade-k8s: it cannot keep this",
            "image's tag or digest, so the next upgrade resets it too.",
        ]
    own = str(replace(image, tag="")) or "KUBE_PROXY_REPOSITORY"
    others = " ".join(f"--{name}-image REPOSITORY" for name in ("apiserver", "controller-manager", "scheduler"))
    return [
        f"  talosctl upgrade-k8s --nodes ONE_CONTROL_PLANE_NODE --to {version} --upgrade-kubelet=false \\",
        f"    --pre-pull-images=false --proxy-image {own} \\",
        f"    {others}",
        "The patch alone changes no DaemonSet. upgrade-k8s applies it, and moves each image that is not named here to",
        "the public registry: give each the image, with no tag, that its pod runs now. Try --dry-run first.",
    ]


def k3s(request: FormRequest) -> Form:
    """Return the settings as a drop-in of k3s's config file."""
    where = "kube-proxy has k3s's environment: /etc/systemd/system/k3s.service.env, or k3s-agent.service.env"
    own: Json = {}
    if request.version.minor >= rancher.LOGS_ALIKE_FROM:
        own = request.take_typed({"v": "v"}) | nest("vmodule", request.take("arg", "vmodule"))
    notes = []
    if own:
        notes.append("v and vmodule are k3s's own keys, and apply to all its components.")
    return _rancher(request, rancher.K3S, own, notes, where)


def rke2(request: FormRequest) -> Form:
    """Return the settings as a drop-in of RKE2's config file."""
    environment = [f"{name}={value}" for name, value in request.take_environment().items()]
    more = nest("kube-proxy-extra-env+", environment) | nest("kube-proxy-image", request.take("image"))
    notes = []
    if Setting("arg", "proxy-mode", "nftables") in request.settings:
        notes.append(
            "nftables mode is experimental there, and Canal, Calico and Flannel each need a HelmChartConfig for it."
        )
    return _rancher(request, rancher.RKE2, more, notes)


def _rancher(
    request: FormRequest, product: rancher.Product, more: Json, notes: list[str], environment: str = ""
) -> Form:
    given = {s.name: [s.value] for s in request.settings if s.kind == "arg" and s.value is not None}
    fatal = {name: why for name, why, _ in rancher.fatal(product, request.version, given)}
    request.reserve(lambda setting: setting.name in fatal, "; ".join(fatal.values()))
    arguments = _literal_flags(request)
    program = product.program
    lists = [name for name in rancher.flags(arguments) if BY_FLAG[name].type.repeats and name != "feature-gates"]
    adding = (
        f"If an earlier file names {listed(lists)}, the lists add up, which can stop kube-proxy. To replace one,\n"
        "write kube-proxy-arg without the +, and restate every item of the earlier files."
    )
    return request.form(
        nest("kube-proxy-arg+", arguments) | more,
        f"On each node, add this to /etc/rancher/{program}/config.yaml.d/{rancher.OWN_FILE} (+ keeps earlier lists).",
        f"With --config or {program.upper()}_CONFIG_FILE, the folder is that path plus .d. The unit's flags win.",
        *([adding] if lists else []),
        *notes,
        f"Then restart one node at a time, agents first, because an invalid value stops {program} itself:",
        f"  on agents:  systemctl restart {program}-agent",
        f"  on servers: systemctl restart {product.server_unit}",
        *_verify(arguments),
        "To roll back, remove those lines and restart again. A backup in that folder must not end in .yaml or .yml.",
        environment=environment,
    )


def microk8s(request: FormRequest) -> Form:
    """Return the settings as lines of MicroK8s's arguments file."""
    splits = "its file does not allow quotes, spaces or $ in a value"
    request.reserve(lambda s: s.kind == "arg" and bool(re.search(r"""[\s"'$]""", s.value or "")), splits)
    arguments = _literal_flags(request)
    folder = "/var/snap/microk8s/current/args"
    alike = f"--v has to be the same in the file of every component in {folder}, or kubelite does not start."
    return request.form(
        "".join(f"--{argument}\n" for argument in arguments),
        f"On each node, keep a copy of {folder}/kube-proxy, and put these lines in it.",
        "Replace any line that has the same flag, because repeated lists are merged.",
        *([alike] if "v" in rancher.flags(arguments) else []),
        "Then restart one node at a time, because the API server exits if kube-proxy exits:",
        "  snap restart microk8s.daemon-kubelite",
        *_verify(arguments),
        "To roll back, restore the copy and restart again.",
    )


def rke1(request: FormRequest) -> Form:
    """Return the settings as a part of RKE's cluster.yml."""
    environment = [f"{name}={value}" for name, value in request.take_environment().items()]
    body = nest("extra_args", request.take_flags()) | nest("extra_env", environment)
    return request.form(nest("services.kubeproxy", body), "Merge this into cluster.yml, then run: rke up", _BACK)


def kind(request: FormRequest) -> Form:
    """Return the mode as a part of kind's configuration."""
    document = nest("networking.kubeProxyMode", request.take("arg", "proxy-mode"))
    return request.form(document, "For the next cluster, merge this into kind's configuration.")


def minikube(request: FormRequest) -> Form:
    """Return the mode as a flag of `minikube start`."""
    mode = request.take("arg", "proxy-mode")
    return request.form("", *([f"minikube start --extra-config=kube-proxy.mode={mode}"] if mode else []))


def eks(request: FormRequest) -> Form:
    """Return the settings as configuration values of the EKS add-on."""
    options = [str(each) for each in request.settings if each.name in _EKS and each.value is not None]
    values = request.take_typed(_EKS)
    for side in ("limits", "requests"):
        if amounts := request.take_entries("container", f"resources.{side}", only=("cpu", "memory")):
            values.setdefault("resources", {})[side] = amounts
    values |= nest("podLabels", request.take_entries("pod", "labels"))
    values |= nest("podAnnotations", request.take_entries("pod", "annotations"))
    addon = "--cluster-name CLUSTER --addon-name kube-proxy"
    update = [
        "Save this as kube-proxy.values.yaml. The update replaces all the add-on's values, so merge in those to keep:",
        f"  aws eks describe-addon {addon} --query addon.configurationValues",
        f"  aws eks update-addon {addon} --resolve-conflicts PRESERVE \\",
        "    --configuration-values file://kube-proxy.values.yaml",
        "That does not load a new config file, so then run: kubectl kproxy restart",
        *_verify(options),
        "To roll back, update the add-on with the earlier values, and restart again.",
    ]
    return request.form(
        go_yaml.dump(values) if values else "",
        *(update if values else []),
        "The whole config file is one managed field, so any edit of it in the cluster conflicts with the add-on.",
        "With --resolve-conflicts NONE the next update can then fail. PRESERVE keeps the edit, and OVERWRITE drops it.",
        "To list the values that the add-on takes:",
        "  aws eks describe-addon-configuration --addon-name kube-proxy --addon-version VERSION",
    )


def self_managed_eks(request: FormRequest) -> Form:
    """Return how settings are kept on EKS where kube-proxy is no managed add-on."""
    steps = (
        "kube-proxy is self-managed on this cluster, so there is no add-on to update.",
        f"Nothing resets {' '.join(map(str, request.settings))} unless you adopt the managed add-on.",
        "Before you do, export the values for it: kubectl kproxy export eks",
    )
    return Form(steps)


def aks(request: FormRequest) -> Form:
    """Return the settings as AKS's kube-proxy configuration."""
    ipvs: Json = {}
    for short, name in {"rr": "RoundRobin", "lc": "LeastConnection"}.items():
        if any(str(setting) == f"ipvs-scheduler={short}" for setting in request.settings):
            ipvs["scheduler"] = request.take("arg", "ipvs-scheduler") and name
    for flag, key in {"tcp": "tcp", "tcpfin": "tcpFin", "udp": "udp"}.items():
        if period := request.take("arg", f"ipvs-{flag}-timeout"):
            ipvs[f"{key}TimeoutSeconds"] = round(duration.seconds(period))
    body = {"enabled": True, "mode": (request.take("arg", "proxy-mode") or request.mode).upper()}
    return request.form(
        json.dumps(body | nest("ipvsConfig", ipvs), indent=2) + "\n",
        "Save the JSON as kube-proxy.json. With the aks-preview extension and KubeProxyConfigurationPreview:",
        "  az aks update -g RESOURCE_GROUP -n CLUSTER --kube-proxy-config kube-proxy.json",
        _BACK,
    )


def k0s(request: FormRequest) -> Form:
    """Return the settings as a part of k0s.yaml."""
    # The release that checks the metrics address, takes the health address, and restarts the pods by itself.
    is_new = request.version.minor >= 36 and not re.match(r"v?1\.36\.0\b", request.version.text)
    sections = ["mode", "metricsBindAddress", "nodePortAddresses", "iptables", "ipvs", "nftables"]
    if is_new:
        sections.append("healthzBindAddress")
    proxy = request.take_fields(*sections)
    for key, port in {"metricsBindAddress": METRICS_PORT, "healthzBindAddress": HEALTHZ_PORT}.items():
        if bare := as_address(proxy.get(key, "")):  # without a port, k0s rejects its whole config
            proxy[key] = f"{f'[{bare}]' if bare.version == 6 else bare}:{port}"
    gates = [{"name": name, "enabled": on, "components": ["kube-proxy"]} for name, on in request.take_gates().items()]
    spec = nest("network.kubeProxy", proxy) | nest("featureGates", gates)
    return request.form(
        nest("spec", spec),
        "Keep a copy of k0s.yaml on the controllers, merge this into it, and restart k0s on one at a time.",
        *([] if is_new else ["This k0s version does not restart the pods, so then run: kubectl kproxy restart"]),
        "To roll back, restore the copy and repeat these steps.",
    )


def kops(request: FormRequest) -> Form:
    """Return the settings as a part of the kOps cluster spec."""
    body = request.take_typed({
        "proxy-mode": "proxyMode", "metrics-bind-address": "metricsBindAddress", "bind-address": "bindAddress",
        "cluster-cidr": "clusterCIDR", "ipvs-scheduler": "ipvsScheduler", "ipvs-exclude-cidrs": "ipvsExcludeCidrs",
        "ipvs-sync-period": "ipvsSyncPeriod", "ipvs-min-sync-period": "ipvsMinSyncPeriod", "v": "logLevel",
        "conntrack-max-per-core": "conntrackMaxPerCore", "conntrack-min": "conntrackMin",
    })  # fmt: skip
    body |= nest("featureGates", {name: str(on).lower() for name, on in request.take_gates().items()})
    return request.form(
        nest("spec.kubeProxy", body), "Merge this into the kOps cluster spec, update it, roll the nodes.", _BACK
    )


def gardener(request: FormRequest) -> Form:
    """Return the settings as a part of the Shoot."""
    body = nest("mode", _MODE_NAMES.get(request.take("arg", "proxy-mode") or ""))
    body |= nest("featureGates", request.take_gates())
    if not body:
        return request.form("", "Gardener takes only the mode and feature gates, from the Shoot.")
    return request.form(nest("kubeProxy", body), "Set this in the Kubernetes section of the Shoot.", _BACK)


def openshift(request: FormRequest) -> Form:
    """Return the settings as a part of the network operator's configuration."""
    fixed = ("metrics-bind-address", "healthz-bind-address", "featureGates.")
    request.reserve(lambda setting: setting.name.startswith(fixed))
    arguments = {name: [value] for name, value in request.take_flags().items()}
    document = nest("spec.kubeProxyConfig.proxyArguments", arguments)
    return request.form(document, "Merge this into the network operator's configuration.", _BACK)


def at_the_source(request: FormRequest) -> Form:
    """Return what to add to the manifests that Helm, Argo CD or Flux deploy, which we cannot see."""
    document = {} if request.flags_only else nest("config file", request.take_fields())
    document |= nest("flags", [f"--{name}={value}" for name, value in request.take_flags().items()])
    document |= nest("env", request.take_environment() | request.take_json("entry"))
    document |= nest("image", request.take("image"))
    document |= nest("container", request.take_json("container")) | nest("pod", request.take_json("pod"))
    return request.form(document, "Make this change in the chart or manifests that kube-proxy is deployed from.", _BACK)


def none_known(request: FormRequest) -> Form:
    """Return a form that expresses nothing, for a distribution with no known way."""
    return request.form("", "No permanent way to set kube-proxy's options is known for this cluster.")


def _literal_flags(request: FormRequest) -> list[str]:
    """Take the flags that have no $(NAME), for a process that no kubelet starts."""
    request.reserve(lambda setting: bool(variables.references(setting.value or "")))
    return [f"{name}={value}" for name, value in request.take_flags().items()]


def _assignments(environment: dict[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in environment.items())


def _verify(arguments: list[str]) -> list[str]:
    return [f"Then verify the nodes: kubectl kproxy verify {shlex.join(arguments)} --timeout 5m"] if arguments else []
