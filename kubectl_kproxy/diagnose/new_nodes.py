"""For `status`: nodes that lack what was changed on the others with --via."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from kubectl_kproxy.diagnose import recorded
from kubectl_kproxy.distributions import table
from kubectl_kproxy.distributions.rancher import PRODUCTS
from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.model import Finding, Setting, listed
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy
from kubectl_kproxy.options import names
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import Record
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.session import Session

_APPLY = "kubectl kproxy apply --via ssh"
_UNSEEN = {"pause-image": "the new pause image", "static-pods": "the static pods' NO_PROXY"}


def review_rancher_nodes(session: Session, inventory: Inventory) -> Iterator[Finding]:
    """Yield findings on k3s and RKE2 nodes that lack recorded settings, by the arguments that each declares."""
    if inventory.census.active or table.distribution(inventory.signs).name not in PRODUCTS:
        return
    record = Record()
    with suppress(Refused, ApiError):  # there is none, or `history` says what is wrong with it
        record = session.record()
    if record.unfinished:
        yield from recorded.describe_unfinished(Store(session.api, session.record_location))
        return
    lacking: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for each in (each for each in inventory.proxies if each.is_configuration_known):
        lacking[tuple(s.name for s in record.wanted if s.kind == "arg" and _lacks(each, s))].append(each.node.name)
    for missing, nodes in lacking.items():
        if missing:
            message = f"recorded settings are missing on {listed(nodes)}: {listed(missing)}"
            yield Finding("warning", message, _APPLY, FindingReason.SETTINGS_LOST)
    if any(setting.kind == "env" for setting in record.wanted):
        yield from _joined(inventory, record, table.distribution(inventory.signs).name, "the recorded variables")


def review_kubeadm_nodes(inventory: Inventory, record: Record) -> Iterator[Finding]:
    """Yield a note for nodes that joined after the pause image or the static pods were changed."""
    for kind, what in _UNSEEN.items():
        yield from _joined(inventory, record, kind, what)


def _joined(inventory: Inventory, record: Record, kind: str, what: str) -> Iterator[Finding]:
    """Yield a note for the nodes that joined after a change of this kind. Only their files could show more."""
    since = max((change.started for change in record.on_nodes(kind)), default=0)
    nodes = [each.node for each in inventory.proxies if each.node.is_control_plane or kind != "static-pods"]
    if since and (late := [node.name for node in nodes if node.created > since]):
        yield Finding(
            "note", f"{listed(late)} joined later, and may not have {what}", _APPLY, FindingReason.SETTINGS_LOST
        )


def _lacks(proxy: KubeProxy, setting: Setting) -> bool:
    config = proxy.configuration
    option = config.effective(names.resolve(setting.name))
    value, source = config.lookup(option)
    if setting.value is None:
        return source == "flag" and proxy.installation is None  # RKE2's pod has the built-in flags too
    return not option.same(value, option.type.parse(setting.value))
