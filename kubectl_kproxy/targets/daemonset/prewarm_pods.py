"""The two pods that give a node the new mode's rules before its kube-proxy is replaced.

To or from nftables, kube-proxy removes the old rules as it starts, and writes the new ones only after its first sync.
So a second kube-proxy, the *writer*, writes them first. The *guard* removes them again if the switch never follows.
"""

import copy
import zlib
from typing import NamedTuple

from kubectl_kproxy.dataplane import programs
from kubectl_kproxy.model import Json, Node, Setting, Version
from kubectl_kproxy.observe.syncs import node_families
from kubectl_kproxy.options.configuration import HEALTHZ, METRICS
from kubectl_kproxy.plan import planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.targets.daemonset import trial_pod

# On the guard. Its value is the switch, such as `iptables>nftables`.
SWITCH_ANNOTATION = "kubectl-kproxy/switch"
# For the removal itself, after the guard's delay.
REMOVAL_SECONDS = 60
# Below the NodePorts, and below the ports that the kernel gives to clients.
_PORTS = range(20000, 29998, 2)
# Before this version, a kube-proxy that starts in nftables mode flushes IPVS whatever is hidden from it.
_SPARES_IPVS_FROM = 34
_PORTALS = ("-m", "comment", "--comment", "kubernetes service portals", "-j", "KUBE-SERVICES")
# Adding a table that exists is no error, and deleting one that does not is.
_DELETE_TABLES = "; ".join(
    f"{verb} table {family} kube-proxy" for family in ("ip", "ip6") for verb in ("add", "delete")
)
# A writer has no use for these, and with them it would wait, evict a workload, or clash with the running kube-proxy.
_DROPPED_FROM_POD = ("affinity", "priorityClassName", "priority", "resources", "readinessGates")
_DROPPED_FROM_CONTAINER = ("ports", "resources", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle")


class Switch(NamedTuple):
    """A node's move from one proxy mode to another."""

    old: str
    new: str

    @property
    def has_gap(self) -> bool:
        """Whether kube-proxy removes the old rules before it has written the new ones."""
        return self.old != self.new and "nftables" in self

    def obstacle(self, version: Version) -> str:
        """Return why a writer of this version would remove the rules that serve, or ""."""
        is_flushed = self.old == "ipvs" and version.minor < _SPARES_IPVS_FROM
        return f"before 1.{_SPARES_IPVS_FROM}, a second kube-proxy would flush IPVS" if is_flushed else ""

    @property
    def old_tools(self) -> tuple[str, ...]:
        """The programs without which kube-proxy cannot remove the old mode's rules."""
        return ("nft",) if self.old == "nftables" else (*programs.IPTABLES_PROGRAMS, "ipset", "modprobe")


def on_other_ports(goal: Installation, name: str) -> Installation:
    """Return the settings with a metrics port and a health port of their own, which follow from a random name."""
    port = _PORTS[zlib.crc32(name.encode()) % len(_PORTS)]
    ports = (Setting("arg", METRICS.name, f"127.0.0.1:{port}"), Setting("arg", HEALTHZ.name, f"127.0.0.1:{port + 1}"))
    return planner.plan(goal, ports).target


def writer(live: Installation, settings: Installation, switch: Switch, node: Node, seconds: int) -> Json:
    """Return a pod that runs kube-proxy with these settings beside the node's own, and cannot remove its rules."""
    spec = copy.deepcopy(settings.template["spec"])
    annotations = trial_pod.mount_changed_files(spec, live, settings)
    for key in _DROPPED_FROM_POD:
        spec.pop(key, None)
    spec["containers"] = [each for each in spec["containers"] if each["name"] == settings.container["name"]]
    for container in (*spec["containers"], *spec.get("initContainers", [])):
        for key in _DROPPED_FROM_CONTAINER:
            container.pop(key, None)
        if container["image"] == settings.container["image"]:
            container.setdefault("volumeMounts", []).extend(programs.mounts_that_hide(switch.old_tools))
            container.setdefault("env", []).append(programs.RESTRICTED_PATH)
    spec.setdefault("volumes", []).append(programs.NULL_VOLUME)
    spec |= {
        "nodeName": node.name,
        "restartPolicy": "Never",
        "activeDeadlineSeconds": seconds,
        "terminationGracePeriodSeconds": 2,
        "tolerations": [{"operator": "Exists"}],
    }
    return {"metadata": {"annotations": annotations}, "spec": spec}


def guard(goal: Installation, switch: Switch, node: Node, delay: int) -> Json:
    """Return a pod that removes the new mode's rules after a delay, if the old mode's are still there.

    A kube-proxy that starts in the new mode removes those, so the guard cannot take the rules that serve. It waits in
    a sidecar's startup probe, since the image has no `sleep`.
    """
    own = goal.template["spec"]
    common = {
        "image": goal.container["image"],
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {"privileged": True},
    }
    check = {"exec": {"command": _test_old_rules(switch, node)}, "initialDelaySeconds": delay, "timeoutSeconds": 30}
    waiting = common | {
        "name": "wait",
        "command": ["kube-proxy", "--config=/dev/stdin"],
        "stdin": True,
        "restartPolicy": "Always",
        "startupProbe": check | {"periodSeconds": 1, "failureThreshold": REMOVAL_SECONDS},
        "volumeMounts": programs.KERNEL_MOUNTS,
    }
    removal = common | {"name": "remove", "command": ["nft", _DELETE_TABLES]}
    if switch.new != "nftables":
        removal |= {
            "command": ["kube-proxy", "--cleanup", "--conntrack-max-per-core=0"],
            "env": [programs.RESTRICTED_PATH],
            "volumeMounts": [*programs.KERNEL_MOUNTS, *programs.mounts_that_hide(switch.old_tools)],
        }
    spec = {
        "nodeName": node.name,
        "hostNetwork": True,
        # `--cleanup` can need a second run.
        "restartPolicy": "OnFailure",
        "activeDeadlineSeconds": delay + REMOVAL_SECONDS,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "tolerations": [{"operator": "Exists"}],
        "initContainers": [waiting],
        "containers": [removal],
        "volumes": programs.kernel_volumes(own),
        **{key: own[key] for key in ("serviceAccountName", "imagePullSecrets") if key in own},
    }
    return {"metadata": {"annotations": {SWITCH_ANNOTATION: ">".join(switch)}}, "spec": spec}


def _test_old_rules(switch: Switch, node: Node) -> list[str]:
    is_ipv6 = node_families(node)[0] == "IPv6"
    if switch.old == "nftables":
        return ["nft", "list", "chain", "ip6" if is_ipv6 else "ip", "kube-proxy", "nat-prerouting"]
    return ["ip6tables" if is_ipv6 else "iptables", "-w", "-t", "nat", "-C", "PREROUTING", *_PORTALS]
