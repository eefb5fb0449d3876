"""What is said when a node's rules may not be read."""

from kubectl_kproxy.cluster import service_listing
from kubectl_kproxy.dataplane import toolbox
from kubectl_kproxy.errors import grant_hint


def hint_for(why: str) -> str:
    """Return what would let a node be checked, if a permission is the reason why it was not."""
    is_permission = why in (toolbox.NO_PERMISSION, service_listing.NO_PERMISSION)
    return f"that permission amounts to root on every node\n{grant_hint('rules')}" if is_permission else ""
