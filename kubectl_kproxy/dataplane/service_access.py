"""What is said when a node's rules may not be read."""

from kubectl_kproxy.cluster import service_listing
from kubectl_kproxy.dataplane import toolbox


def hint_for(why: str) -> str:
    """Return what would let a node be checked, if a permission is the reason why it was not."""
    is_permission = why in (toolbox.NO_PERMISSION, service_listing.NO_PERMISSION)
    return "docs/rbac/rules.yaml grants that; it amounts to root on every node" if is_permission else ""
