"""Values that kube-proxy accepts, but that would not do what was meant on this cluster."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from kubectl_kproxy.model import Finding, Node, dig, listed
from kubectl_kproxy.options import addresses, table
from kubectl_kproxy.options.configuration import METRICS, Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import ANY_NODE
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import duration, variables
from kubectl_kproxy.syntax.no_proxy import Address

_KUBELET_PORTS = {10250: "the kubelet's port", 10248: "the kubelet's health port"}
_PORTS = {METRICS.name: table.METRICS_PORT, "healthz-bind-address": table.HEALTHZ_PORT}


def review(
    before: Installation,
    after: Installation,
    options: Sequence[Option],
    nodes: Sequence[Node],
    service_ranges: Sequence[str] = (),
    load_balancers: Sequence[str] = (),
) -> Iterator[Finding]:
    """Yield findings on the values of these options."""
    config = after.configuration
    for option in options:
        value, source = config.lookup(option)
        if option.name in _PORTS:
            with suppress(ValueError):  # a malformed address elsewhere in the file has its own objection
                yield from _port(before, after, option, load_balancers)
        if source == "default":
            continue
        if not option.is_read_in(config.mode):
            instead = f"; {config.mode} reads {table.for_role(option.role, config.mode).name}" if option.role else ""
            yield Finding(
                "note",
                f"only {listed(option.modes)} mode uses {option.name}, and this cluster is in "
                f"{config.mode} mode{instead}",
                reason=FindingReason.NO_EFFECT,
            )
        if option.type.fits(value) and not variables.references(str(value)):
            with suppress(ValueError):
                yield from _literal(config, option, nodes, service_ranges)


def _literal(
    config: Configuration, option: Option, nodes: Sequence[Node], service_ranges: Sequence[str]
) -> Iterator[Finding]:
    value = config.value(option)
    setting = f"{option.name}={option.text(value)}"
    try:
        if not option.is_unlisted(value, config.version):
            option.caution(value, config.version)
    except ValueError as error:
        yield Finding(
            "objection", f"kube-proxy does not validate {setting}, but {error}", reason=FindingReason.HARMFUL_VALUE
        )
    if option.name in (*_PORTS, "bind-address"):
        yield from _listening_address(option, value, nodes)
    elif option.name == "hostname-override":
        hint = "use 'hostname-override=$(NODE_NAME)'"
        yield Finding(
            "objection",
            f'all nodes share {option.name}, so every kube-proxy would use the node name "{value}"',
            hint,
            reason=FindingReason.PER_NODE_VALUE,
        )
    elif option.name == "nodeport-addresses":
        yield from _node_ports(config, setting, nodes)
    elif option.name == "cluster-cidr":
        yield from _cluster_cidr(config, value, nodes, service_ranges)
    else:
        yield from _side_effects(config, option, nodes)


def _listening_address(option: Option, value: str, nodes: Sequence[Node]) -> Iterator[Finding]:
    host = addresses.endpoint(value, 1)[0]
    if not (host.is_loopback or host.is_unspecified):
        owner = next((node.name for node in nodes if str(host) in node.addresses), "no node")
        message = f"all nodes share {option.name}, and {host} is the address of {owner}"
        hint = "use 0.0.0.0, which means each node's own addresses"
        yield Finding("objection", message, hint, FindingReason.PER_NODE_VALUE)
    elif option.name == METRICS.name and host.is_loopback and str(host) != "127.0.0.1":
        message = f"a port-forward may not reach {host}. In that case no node can be read or verified"
        yield Finding("warning", message, "use 127.0.0.1, which is also private", FindingReason.UNREADABLE)
    elif option.name == METRICS.name and host.is_unspecified:
        message = "the metrics port has no authentication: anyone who can reach a node can read the metrics"
        yield Finding("note", message, reason=FindingReason.METRICS_EXPOSED)


def _side_effects(config: Configuration, option: Option, nodes: Sequence[Node]) -> Iterator[Finding]:
    value = config.value(option)
    setting = f"{option.name}={option.text(value)}"
    if setting == "detect-local-mode=NodeCIDR" and (bare := [node.name for node in nodes if not node.pod_cidrs]):
        message = f"with {setting}, kube-proxy does not start on a node with no pod CIDR, such as {listed(bare)}"
        yield Finding(
            "objection",
            message,
            "use ClusterCIDR if the CNI plugin assigns pod addresses itself",
            reason=FindingReason.WOULD_NOT_START,
        )
    elif option.name == "conntrack-min" and config.value(BY_FLAG["conntrack-max-per-core"]) == 0:
        hint = "set conntrack-max-per-core too"
        yield Finding(
            "warning",
            "conntrack-min has no effect while conntrack-max-per-core is 0",
            hint,
            reason=FindingReason.NO_EFFECT,
        )
    elif option.role == "minSyncPeriod" and option.is_read_in(config.mode) and duration.seconds(value) > 60:
        yield Finding(
            "warning",
            f"with {setting}, a new Service or endpoint can take that long to work",
            reason=FindingReason.SYNCS_SELDOM,
        )
    elif option.name == "show-hidden-metrics-for-version":
        yield Finding(
            "warning",
            f"{setting} stops kube-proxy from starting after the next minor upgrade",
            reason=FindingReason.BREAKS_ON_UPGRADE,
        )


def _cluster_cidr(
    config: Configuration, value: str, nodes: Sequence[Node], service_ranges: Sequence[str]
) -> Iterator[Finding]:
    if config.value(BY_FLAG["detect-local-mode"]) not in ("", "ClusterCIDR"):
        return  # nothing reads it
    ranges, services = (list(map(addresses.network, items)) for items in (value.split(","), service_ranges))
    pods = {node.name: addresses.network(node.pod_cidrs[0]) for node in nodes if node.pod_cidrs}
    outside = [name for name, own in pods.items() if not any(own[0] in cidr for cidr in ranges)]
    hint = "kube-proxy treats traffic from pods as external, so that traffic loses its source address"
    if any(cidr[0] in service and cidr[-1] in service for cidr in ranges for service in services):
        message = f"cluster-cidr={value} is the Service CIDR. It must be the pod CIDR"
        yield Finding("objection", message, hint, reason=FindingReason.WRONG_CLUSTER_CIDR)
    elif outside and len(outside) == len(pods):
        # A CNI may hand out other addresses than the Nodes state, so this stops no change.
        message = f"cluster-cidr={value} includes no node's pod CIDR: {outside[0]} has {pods[outside[0]]}"
        yield Finding("warning", message, hint, reason=FindingReason.WRONG_CLUSTER_CIDR)
    elif outside:
        message = f"cluster-cidr={value} does not include the pod CIDR of {listed(outside)}"
        yield Finding("warning", message, reason=FindingReason.MISSES_NODES)


def without_node_ports(config: Configuration, nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes that have no known address on which NodePorts are served."""
    return [node for node in nodes if node.addresses and not any(map(config.serves_node_ports, node.all_addresses))]


def _node_ports(config: Configuration, setting: str, nodes: Sequence[Node]) -> Iterator[Finding]:
    missed = without_node_ports(config, nodes)
    if not missed:
        return
    is_everywhere = len(missed) == len(nodes)
    where = "any node" if is_everywhere else listed([node.name for node in missed])
    hint = f"{missed[0].name} has {listed(missed[0].all_addresses)}"
    if all(node.unlisted_addresses is not None for node in missed):
        message = f"{setting} matches no address of {where}, so NodePorts would stop working"
    else:
        message = f"{setting} matches no listed address of {where}, so NodePorts may stop working"
        hint += "; addresses that are not in the Node object could not be read"
    yield Finding("objection" if is_everywhere else "warning", message, hint, FindingReason.MISSES_NODES)


def _port(
    before: Installation, after: Installation, option: Option, load_balancers: Sequence[str]
) -> Iterator[Finding]:
    def endpoint(installation: Installation, name: str) -> tuple[Address, int]:
        return addresses.endpoint(str(installation.on(ANY_NODE).value(BY_FLAG[name])), _PORTS[name])

    host, port = endpoint(after, option.name)
    if port in _KUBELET_PORTS:
        message = f"{port} is {_KUBELET_PORTS[port]}: kube-proxy would be Ready, but could never listen on that port"
        yield Finding(
            "objection", message, f"the default port is {_PORTS[option.name]}", reason=FindingReason.PORT_TAKEN
        )
    if len({endpoint(after, name)[1] for name in _PORTS}) == 1:
        yield Finding("objection", f"metrics and healthz cannot share port {port}", reason=FindingReason.PORT_TAKEN)
    old_host, old_port = endpoint(before, option.name)
    is_withdrawn = not old_host.is_loopback and (host.is_loopback or port != old_port)
    if option.name != METRICS.name and is_withdrawn and load_balancers:
        yield Finding(
            "warning",
            f"load balancers check port {old_port} of each node, and those health checks will fail: "
            f"{listed(load_balancers)}",
            "many cloud load balancers then remove every node. The traffic test cannot detect that",
            reason=FindingReason.HEALTH_CHECKS_FAIL,
        )
    named = {entry.get("name"): entry["containerPort"] for entry in after.container.get("ports", [])}
    for kind in ("liveness", "readiness", "startup"):
        probe = dig(after.container, f"{kind}Probe", "httpGet") or dig(after.container, f"{kind}Probe", "tcpSocket")
        is_lost = port != old_port or (host.is_loopback and not old_host.is_loopback and not dig(probe, "host"))
        if probe and named.get(probe["port"], probe["port"]) == old_port and is_lost:
            message = f"the {kind} probe checks port {old_port}, where kube-proxy would no longer listen"
            yield Finding(
                "objection", message, "change the probe in the DaemonSet first", reason=FindingReason.PROBE_WOULD_FAIL
            )
