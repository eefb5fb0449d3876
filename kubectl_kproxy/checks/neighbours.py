"""What other network programs in the cluster need when the proxy mode changes. From their manuals; none was run."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kubectl_kproxy.model import Finding, Json
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax.image import Image


@dataclass(frozen=True)
class Need:
    """What one network program needs when the mode changes."""

    # Patterns for a container's image without its tag, and for its arguments and NAME=value variables.
    image: str
    moves: str  # and for `old>new`
    message: str
    hint: str
    level: Literal["warning", "objection"] = "warning"
    only_with: str = ""
    unless_with: str = ""
    is_met: Callable[[Configuration], object] = lambda config: False
    # The release of the program from which this is no longer needed.
    fixed_in: tuple[int, ...] = ()


_CALICO = r"calico[/-]node|hardened-calico"
_CALICO_NFTABLES = r"FELIX_NFTABLESMODE=Enabled"
_FLUSHES = "which kube-proxy deletes in ipvs mode, and at every start in nftables mode"
# fmt: off
NEEDS = (
    Need(_CALICO, ".*>nftables", "nftables mode needs Calico's nftables data plane",
         "set linuxDataplane: Nftables in the Installation, or nftablesMode: Enabled in the FelixConfiguration",
         unless_with=_CALICO_NFTABLES),
    Need(_CALICO, "nftables>.*", "Calico's nftables data plane needs kube-proxy in nftables mode",
         "switch Calico to its iptables data plane too", only_with=_CALICO_NFTABLES),
    Need(_CALICO, "ipvs>.*|.*>ipvs", "Calico detects ipvs mode only when Calico starts",
         "afterwards: kubectl -n {namespace} rollout restart daemonset {name}"),
    Need(r"metallb[/-]speaker", ".*>ipvs", "MetalLB's layer 2 mode needs strict ARP in ipvs mode",
         "set both at once: kubectl kproxy set-arg proxy-mode=ipvs ipvs-strict-arp=true",
         is_met=lambda config: config.value(BY_FLAG["ipvs-strict-arp"])),
    Need(r"kube-router$", ".*>(ipvs|nftables)", f"kube-router serves Services with virtual servers, {_FLUSHES}",
         "run only one proxy: give kube-router --run-service-proxy=false, or remove kube-proxy", "objection",
         unless_with=r"--run-service-proxy=(false|0)"),
    Need(r"kube-vip(-iptables)?$", ".*>(ipvs|nftables)", f"kube-vip balances load with a virtual server, {_FLUSHES}",
         "in ipvs mode, add kube-vip's address to ipvs-exclude-cidrs", only_with=r"lb_enable=true"),
    Need(r"amazon-k8s-cni$", ".*>nftables",
         "in nftables mode, the AWS VPC CNI before 1.23.0 sends some Service traffic through the wrong interface",
         "upgrade the VPC CNI to 1.23.0 or later first", "objection", fixed_in=(1, 23, 0)),
    Need(r"dns-node-cache$", ".*>ipvs", "NodeLocal DNSCache cannot take over the DNS Service's address in ipvs mode",
         "make NodeLocal DNSCache listen only on its link-local address, and set that as the kubelets' clusterDNS"),
)
# fmt: on


def review(old: str, config: Configuration, daemonsets: Sequence[Json]) -> Iterator[Finding]:
    """Yield a finding for each DaemonSet that needs something when the mode changes from `old`."""
    needs = [need for need in NEEDS if re.fullmatch(need.moves, f"{old}>{config.mode}") and not need.is_met(config)]
    for daemonset in daemonsets:
        for container in daemonset["spec"]["template"]["spec"]["containers"]:
            for need in needs:
                if _has(need, container):
                    where = "daemonset {namespace}/{name}".format_map(daemonset["metadata"])
                    hint = need.hint.format_map(daemonset["metadata"])
                    level = need.level
                    if need.fixed_in and not _release(container):
                        level = "warning"
                        where += ", whose image names no version"
                    yield Finding(level, f"{need.message} ({where})", hint, FindingReason.NEIGHBOUR_NEEDS)


def _release(container: Json) -> tuple[int, ...]:
    """Return the numbers of the version in a container's image tag, or none."""
    match = re.match(r"v?(\d+)\.(\d+)\.(\d+)", Image.parse(container.get("image", "")).tag)
    return tuple(map(int, match.groups())) if match else ()


def _has(need: Need, container: Json) -> bool:
    image = Image.parse(container.get("image", ""))
    variables = [f"{entry['name']}={entry.get('value', '')}" for entry in container.get("env", [])]
    words = " ".join([*container.get("command", []), *container.get("args", []), *variables])
    return bool(
        re.search(need.image, f"{image.repository}/{image.name}")
        and not (need.fixed_in and _release(container) >= need.fixed_in)
        and re.search(need.only_with, words, re.IGNORECASE)
        and not (need.unless_with and re.search(need.unless_with, words, re.IGNORECASE))
    )
