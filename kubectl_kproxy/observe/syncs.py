"""What a reading says about kube-proxy's syncs, in the IP families that matter on its node."""

from kubectl_kproxy.model import Healthz, Node, Pod, Reading, family_of

# The kernel's boot time and the times of a pod or a service are each cut to whole seconds.
CLOCK_SLACK = 2
# A kube-proxy with a longer minimum sync period than this counts as not following the cluster.
_LONGEST_PERIOD = 120


def awaited_period(min_sync_period: float) -> float:
    """Return how many seconds a wait allows for this minimum sync period: all of it, or none if it is too long."""
    return min_sync_period if min_sync_period <= _LONGEST_PERIOD else 0


def is_own(reading: Reading, pod: Pod) -> bool:
    """Return whether the process that was read can be this pod's, and is not an older one."""
    return reading.started >= pod.accepted - CLOCK_SLACK


def node_families(node: Node) -> list[str]:
    """Return the node's IP families, the primary one first."""
    return [family_of(address) for address in (*node.addresses, *node.pod_cidrs)] or ["IPv4"]


def counted_families(node: Node) -> set[str]:
    """Return the keys of a reading that count on this node. Before 1.33, the one key is the empty string.

    A family in which the node has no address may fail for want of kernel support, and serves nothing.
    """
    return {"", *node_families(node)}


def has_synced(reading: Reading, node: Node) -> bool:
    """Return whether a sync of the node's primary IP family has finished."""
    return any(reading.synced.get(family, 0) > 0 for family in ("", node_families(node)[0]))


def failed_syncs(reading: Reading, node: Node) -> float:
    """Return how many syncs have failed since the process started."""
    return sum(reading.sync_failures.get(family, 0) for family in counted_families(node))


def last_sync(reading: Reading, node: Node) -> float:
    """Return the time of the last sync of the IP family that is furthest behind."""
    return min((reading.synced[family] for family in counted_families(node) if family in reading.synced), default=0)


def waiting_since(reading: Reading, node: Node) -> list[float]:
    """Return when a sync was last asked for, in each IP family that has not synced since."""
    queued = {family: reading.queued.get(family, 0) for family in counted_families(node)}
    return [moment for family, moment in queued.items() if moment > reading.synced.get(family, 0)]


def lag(reading: Reading, healthz: Healthz | None, node: Node) -> float:
    """Return for how long at least there has been no sync, while changes are waiting."""
    if healthz is None:
        return 0
    waiting = [healthz.now - moment for moment in waiting_since(reading, node)]
    # Where changes keep coming, the latest is always young. Then only kube-proxy's own verdict tells.
    return max([0, *waiting, healthz.now - max(healthz.updated, reading.started)])
