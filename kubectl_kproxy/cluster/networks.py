"""The names and address ranges that are inside the cluster."""

import json
import re
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from kubectl_kproxy.cluster import discovery
from kubectl_kproxy.cluster.discovery import Census
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Finding, Json, dig
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import go_yaml


def internal(api: Api, census: Census, installation: Installation) -> tuple[list[str], list[Finding]]:
    """Return the NO_PROXY entries for all but the nodes, and a finding for each that could not be found."""
    kubeadm = _from_kubeadm(census)
    pod_cidrs = installation.best_guess.value(BY_FLAG["cluster-cidr"]) or dig(kubeadm, "podSubnet", default="")
    found = {
        "pod CIDR": str(pod_cidrs),
        "Service CIDR": _service_cidrs(api) or dig(kubeadm, "serviceSubnet") or _control_plane_flag(api),
        "API server that kube-proxy connects to": urlsplit(installation.server()[1]).hostname or "",
    }
    domain = dns_domain(census) or _kubelet_domain(api, census)
    missing = [
        Finding("warning", f"cannot find the {what}", _ADD, reason=FindingReason.NETWORK_UNKNOWN)
        for what, value in found.items()
        if not value
    ]
    if not domain:
        missing.append(
            Finding(
                "note",
                "cannot find the cluster domain, so cluster.local is assumed",
                reason=FindingReason.NETWORK_UNKNOWN,
            )
        )
    entries = [entry.strip() for value in found.values() for entry in value.split(",") if entry.strip()]
    return ["localhost", "127.0.0.0/8", ".svc", f".{domain or 'cluster.local'}", *entries], missing


_ADD = "add the entry yourself: kubectl kproxy no-proxy add ENTRY"


def dns_domain(census: Census) -> str:
    """Return the cluster's DNS domain as kubeadm has recorded it, or ""."""
    return str(dig(_from_kubeadm(census), "dnsDomain", default=""))


def service_ranges(api: Api, census: Census) -> list[str]:
    """Return the Service CIDRs that can be found."""
    text = dig(_from_kubeadm(census), "serviceSubnet") or _service_cidrs(api)
    text = text or discovery.if_allowed(partial(_control_plane_flag, api)) or ""
    return [entry.strip() for entry in str(text).split(",") if entry.strip()]


def _from_kubeadm(census: Census) -> Any:
    text = dig(census.landmarks, "kubeadm-config", "data", "ClusterConfiguration", default="")
    try:
        return dig(go_yaml.load(text), "networking")
    except ValueError:
        return None


def _service_cidrs(api: Api) -> str:
    """Return the ranges of the ServiceCIDR objects, which exist from 1.33."""
    found = discovery.if_allowed(partial(api.listing, paths.build("servicecidrs"), lambda item: item["spec"]["cidrs"]))
    return ",".join(cidr for cidrs in found.items.values() for cidr in cidrs) if found else ""


def _control_plane_flag(api: Api) -> str:
    def parse(pod: Json) -> str | None:
        words = [word for c in pod["spec"]["containers"] for word in (*c.get("command", []), *c.get("args", []))]
        match = re.search(r"--service-cluster-ip-range[= ]([0-9a-fA-F.:/,]+)", " ".join(words))
        return match[1] if match else None

    pods = paths.build("pods", discovery.SYSTEM)
    for selector in ("component=kube-apiserver", "k8s-app=kube-apiserver"):
        if found := list(api.listing(pods, parse, labelSelector=selector).items.values()):
            return found[0]
    return ""


def _kubelet_domain(api: Api, census: Census) -> str:
    if node := next((node for node in census.nodes.items.values() if node.ready and not node.is_virtual), None):
        with suppress(KproxyError, ValueError):
            configz = api.raw(f"{paths.build('nodes', None, node.name)}/proxy/configz", timeout=5)
            return str(dig(json.loads(configz), "kubeletconfig", "clusterDomain", default=""))
    return ""
