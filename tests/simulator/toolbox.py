"""What the programs in kube-proxy's container print, when the plugin runs them through `pods/exec`."""

import json
import re

from kubectl_kproxy.model import Execution
from tests.simulator import services

_CONSTANT = {
    "iptables --version": "iptables v1.8.9 (nf_tables)",
    "conntrack -C": "100",
    "conntrack -S": "cpu=0 drop=0 early_drop=0",
    "cat /proc/sys/net/netfilter/nf_conntrack_max": "131072",
    "cat /proc/sys/net/ipv4/ip_forward": "1",
    "cat /proc/sys/net/bridge/bridge-nf-call-iptables": "1",
}
_LINE = re.compile(r'(.*); echo "\n(\S+) \$\?"')


def execute(node, command):
    """Run one program, or the shell script that runs several."""
    if command[0] != "sh" or "sh" in node.kernel.missing_tools:
        code, text = _run(node, " ".join(command))
        return Execution(code, text, "")
    output = []
    for line, marker in _LINE.findall(command[2]):
        code, text = _run(node, line)
        output.append(f"{text}\n{marker} {code}\n")
    return Execution(0, "".join(output), "")


def _run(node, line):
    kernel = node.kernel
    if line.partition(" ")[0] in kernel.missing_tools:
        return 127, ""
    if line.startswith("nft --json list table ip"):
        return (0, _rules(node, "table", services.as_nftables)) if "table" in kernel.things else (1, "")
    return 0, _CONSTANT.get(line) or _listing(node, line)


def _listing(node, line):
    things = node.kernel.things
    match line:
        case "iptables-nft-save":
            return _rules(node, "KUBE-NODEPORTS", services.as_iptables)
        case "nft --json list chains":
            chain = {"chain": {"family": "ip", "table": "kube-proxy", "name": "services"}}
            return json.dumps({"nftables": [chain] if "table" in things else []})
        case "cat /proc/net/ip_vs":
            return _rules(node, "servers", services.as_ipvs) or "IP Virtual Server"
        case "cat /proc/net/fib_trie":
            bound = [each.address for each in node.world.services if "servers" in things]
            return services.as_fib_trie([node.address, *bound])
    return ""


def _rules(node, thing, render):
    if thing not in node.kernel.things:
        return ""
    wanted = node.world.services
    return render(services.less_one_backend(wanted) if node.kernel.lacks_backend else wanted, node.address)
