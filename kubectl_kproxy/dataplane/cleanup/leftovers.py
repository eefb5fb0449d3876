"""What kube-proxy did to a node that other settings do not take away."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from kubectl_kproxy.model import Finding, Node, listed
from kubectl_kproxy.options import gates, kernel
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.reasons import FindingReason

# What kube-proxy itself leaves at each move, and the harm of that.
_RULES = {
    ("iptables", "ipvs"): "the NodePort of a Service that has no endpoints now will keep refusing connections",
    ("ipvs", "iptables"): "a Service that is deleted or scaled to zero later still reaches its old endpoints",
    ("ipvs", "nftables"): "kube-proxy removes everything except some ipsets, which do no harm",
}


def sysctls(leaving: Configuration, arriving: Configuration, nodes: Sequence[Node]) -> Iterator[Finding]:
    """Yield a finding on the kernel values that `leaving` sets and `arriving` does not overwrite."""
    kept: dict[str, list[int]] = defaultdict(list)
    for node in {node.cores: node for node in nodes}.values():
        later = kernel.values(arriving, node)
        for name, value in kernel.values(leaving, node).items():
            if name not in later:
                kept[name].append(value)
    if texts := [f"{name}={'/'.join(map(str, sorted(set(values))))}" for name, values in kept.items()]:
        hint = (
            f"resetting this is optional. To do so after the change, run on the node:\nsysctl -w {kernel.LOCALNET}=0"
            if kept.keys() == {kernel.LOCALNET}
            else "kube-proxy does not reset kernel values. To reset them, use sysctl -w on the node, or reboot it"
        )
        # Every switch away from iptables leaves this one, which a rule of the kubelet's makes harmless.
        level: Literal["note", "warning"] = "note" if texts == [f"{kernel.LOCALNET}=1"] else "warning"
        yield Finding(level, f"the kernel keeps {listed(texts, len(texts))}", hint, FindingReason.KERNEL_KEEPS)


def rules(leaving: str, arriving: Configuration) -> str:
    """Describe the harm of the old rules if only kube-proxy removes them, or return "" if it leaves none."""
    if leaving == "nftables" != arriving.mode and not gates.NFTABLES.is_on(arriving):
        return (
            "without the feature gate NFTablesProxyMode, kube-proxy keeps them, and they keep sending "
            "traffic to old endpoints"
        )
    return _RULES.get((leaving, arriving.mode), "")
