"""What a kubelet finds when it runs the probes of a probe pod."""

from tests.simulator import proxy, services

# The kubelet's port, and kube-proxy's health ports.
_OWN_PORTS = (10250, 10256, 19256)


def has_rules(node):
    """Whether the Services that were there before work from a node. Rules outlive the process that wrote them."""
    last = _last_to_work(node)
    return bool(last and not last.settings.variable(proxy.TRAFFIC_DIES) and not node.drops_traffic)


def forwards(node):
    """Whether they also work for its pods, and for clients outside."""
    return has_rules(node) and not _last_to_work(node).settings.variable(proxy.FORWARDING_DIES)


def succeeds(node, pod, probe, *, has_new_service):
    """Whether one probe of one of the pod's containers passes."""
    if probe is None:
        return True
    command = probe.get("exec", {}).get("command", [])
    if command and command[0] != "sh":  # a DNS query
        is_denied = bool(node.server.objects["networkpolicies"])
        return has_rules(node) if pod["spec"]["hostNetwork"] else forwards(node) and not is_denied
    host, port = command[-2:] if command else (probe["tcpSocket"]["host"], probe["tcpSocket"]["port"])
    if int(port) == services.WEB_NODE_PORT:
        target = next(each for each in node.world.nodes.values() if each.address == host)
        return forwards(target) and not target.is_dead
    if any(each.address == host for each in node.world.services):
        return has_rules(node)
    if any(host in each.backends for each in node.world.services):
        return not node.drops_traffic
    return int(port) in _OWN_PORTS or has_new_service


def _last_to_work(node):
    return next((each for each in reversed(node.history) if each.works_since is not None), None)
