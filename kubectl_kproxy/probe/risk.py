"""Which changes are tested beyond the canary. A firewall or a kernel can differ on any node."""

from collections.abc import Sequence

from kubectl_kproxy.model import Place
from kubectl_kproxy.observe.pending import UnloadedEdit
from kubectl_kproxy.options import table
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.plan.installation import Installation

# A cluster of up to this many nodes is tested on every node, and a larger one on the first so many.
PROBED_NODES = 10
_FLAGS = (
    "proxy-mode",
    "cluster-cidr",
    "detect-local-mode",
    "pod-bridge-interface",
    "pod-interface-name-prefix",
    "nodeport-addresses",
    "iptables-localhost-nodeports",
    "ipvs-scheduler",
    "ipvs-strict-arp",
    "bind-address",
    "hostname-override",
    "feature-gates",
)
_ROLES = ("masqueradeAll", "masqueradeBit")


def touches_rules(before: Installation, after: Installation, unloaded: Sequence[UnloadedEdit] = ()) -> bool:
    """Return whether a change, or an earlier edit that goes live with it, can alter kube-proxy's rules."""
    for edit in unloaded:
        is_image = isinstance(edit.subject, Place) and edit.subject.kind == "image"
        if is_image or (edit.option and (edit.option.flag in _FLAGS or edit.option.role in _ROLES)):
            return True
    has_new_image = before.container["image"] != after.container["image"]
    return has_new_image or _deciding_values(before.best_guess) != _deciding_values(after.best_guess)


def _deciding_values(config: Configuration) -> list[object]:
    options = [*(table.BY_FLAG[flag] for flag in _FLAGS), *(table.for_role(role, config.mode) for role in _ROLES)]
    return [config.value(option) for option in options]
