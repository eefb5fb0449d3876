"""Random Services and EndpointSlices of every kind, and the damage that a check of their rules has to find."""

import itertools
import os
import re

from tests.harness import images, layouts, services, users
from tests.harness.services import endpoint_slice

SEED = int(os.environ.get("SEED", "1"))
ZONE = "here"
_DELETIONS = 12
_OUTSIDE_RANGES = ["203.0.113.0/24", "2001:db8:1::/48"]
_NOT_FOR_KUBE_PROXY = "service.kubernetes.io/service-proxy-name"
_CONDITIONS = [
    *[{"ready": True}] * 6,
    {},
    {"ready": False, "serving": False},
    {"ready": False, "serving": True, "terminating": True},
    {"ready": False, "serving": False, "terminating": True},
]
_HINT_ANNOTATIONS = [
    {},
    {"service.kubernetes.io/topology-aware-hints": "auto"},
    {"service.kubernetes.io/topology-mode": "Auto"},
    {"service.kubernetes.io/topology-mode": "Disabled"},
]
# What deletes the rule that sends connections to one backend, by mode: a listing, a pattern, and a command.
_BACKEND_RULES = {
    "iptables": (
        "iptables-nft-save -t nat; ip6tables-nft-save -t nat",
        r"(?m)^-A (?P<chain>KUBE-SEP-\w+) .*--to-destination (?P<backend>(?P<six>\[?)\S+)$",
        lambda found: f"{'ip6' if found['six'] else 'ip'}tables-nft -t nat -D {found['chain']} 2",
    ),
    "nftables": (
        "nft --handle list ruleset",
        r"chain (?P<chain>endpoint-\S+) {[^}]*?dnat (ip6? )?to (?P<backend>(?P<six>\[?)\S+) # handle (?P<handle>\d+)",
        lambda found: (
            f"nft delete rule {'ip6' if found['six'] else 'ip'} kube-proxy {found['chain']} handle {found['handle']}"
        ),
    ),
}
_ALPHA_NFTABLES = """\
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/kubeconfig
clusterCIDR: {pod_range}
conntrack:
  maxPerCore: 0
featureGates:
  NFTablesProxyMode: true
mode: nftables
nftables:
  syncPeriod: 1h
"""


def make(rng, count, node, families):
    """Return `count` Services with their slices. No two have an address or a backend in common."""
    numbers = itertools.count(1)

    def address(family, prefix):
        number = next(numbers)
        return f"{prefix}.{number // 250}.{number % 250 + 1}" if family == "IPv4" else f"fd00:{prefix[:2]}::{number:x}"

    objects = []
    for number in range(count):
        own = rng.choice([families, families[:1], families[-1:]])
        service = _service(rng, f"random-{number}", own, address)
        objects += [service, *(each for family in own for each in _slices(rng, service, family, node, address))]
    return objects


def _service(rng, name, families, address):
    protocols = rng.choices(["TCP", "TCP", "UDP", "SCTP"], k=rng.choice([1, 1, 2, 3]))
    ports = [{"name": f"p{at}", "port": 80 + at, "protocol": protocol} for at, protocol in enumerate(protocols)]
    kind = rng.choice([*["ClusterIP", "NodePort", "LoadBalancer"] * 4, "headless", "ExternalName", "another proxy"])
    if kind == "ExternalName":
        return services.service(name, ports, type=kind, externalName="example.test")
    policy = "RequireDualStack" if len(families) == 2 else "SingleStack"
    service = services.service(name, ports, ipFamilies=families, ipFamilyPolicy=policy)
    spec = service["spec"]
    service["metadata"]["annotations"] = rng.choice(_HINT_ANNOTATIONS)
    spec["internalTrafficPolicy"] = rng.choice(["Cluster", "Cluster", "Local"])
    spec["sessionAffinity"] = rng.choice(["None", "None", "ClientIP"])
    if kind == "headless":
        spec["clusterIP"] = "None"
    elif rng.random() < 0.25:
        spec["externalIPs"] = [address(family, "198.18") for family in families]
    if kind == "another proxy":
        service["metadata"]["labels"][_NOT_FOR_KUBE_PROXY] = "other"
    if kind in ("NodePort", "LoadBalancer"):
        spec["type"] = kind
    if "type" in spec or "externalIPs" in spec:
        spec["externalTrafficPolicy"] = rng.choice(["Cluster", "Local"])
    if kind == "LoadBalancer":
        ingress = [
            {"ip": address(family, "198.19"), "ipMode": rng.choice(["VIP", "VIP", "Proxy"])} for family in families
        ]
        service["status"] = {"loadBalancer": {"ingress": rng.choice([ingress, ingress, [{"hostname": "lb.test"}]])}}
        spec["allocateLoadBalancerNodePorts"] = rng.random() < 0.7
        spec["loadBalancerSourceRanges"] = rng.choice([[], [], _OUTSIDE_RANGES, ["10.0.0.0/8"]])
    return service


def _slices(rng, service, family, node, address):
    name = service["metadata"]["name"]
    hints = rng.choice([[], [], ["forZones"], ["forZones", "forNodes"]])
    is_draining = rng.random() < 0.15
    for part in range(rng.choice([0, 1, 1, 1, 1, 2, 2])):
        endpoints = []
        for _ in range(rng.choice([0, 1, 2, 3, 5])):
            host = rng.choice([node, "elsewhere"])
            own_hints = {"forZones": [{"name": rng.choice([ZONE, "there"])}], "forNodes": [{"name": host}]}
            endpoint = {
                "addresses": [address(family, "10.245")],
                "conditions": rng.choice(_CONDITIONS[-2:] if is_draining else _CONDITIONS),
                "nodeName": host,
            }
            has_hints = hints and rng.random() < 0.95
            endpoints.append(endpoint | {"hints": {key: own_hints[key] for key in hints}} if has_hints else endpoint)
        ports = [port | {"port": 8000 + 10 * part + port["port"]} for port in service["spec"]["ports"]]
        made = endpoint_slice(
            name, endpoints, rng.choice([ports, ports, ports[:1]]), family, f"-{family.lower()}{part}"
        )
        made["metadata"]["labels"] |= service["metadata"]["labels"]
        yield made


def kube_proxy(cluster, minor, mode):
    """Return its objects. No periodic sync repairs a deletion before it is looked for."""
    objects = layouts.talos(cluster)
    container = layouts.container(objects[0])
    container["image"] = images.kube_proxy_name(minor)
    container["command"] += [f"--proxy-mode={mode}", f"--cluster-cidr={cluster.pod_range}"]
    container["command"] += ["--iptables-sync-period=1h", "--ipvs-sync-period=1h"]
    if (minor, mode) == (29, "nftables"):
        # No flag sets that mode's sync period there.
        container["command"].append("--config=/etc/kubernetes/config")
        objects[1]["data"]["config"] = _ALPHA_NFTABLES.format(pod_range=cluster.pod_range)
    return objects


def check_model(kproxy, node, mode, rng):
    """Assert that the rules show no difference, and then every deletion. Return how many Services were compared."""
    # This user may not probe, and so causes no sync.
    reader = users.from_the_docs(kproxy.cluster, "rules", configmap="kubeconfig-in-cluster")

    def check(exits):
        report = kproxy(f"probe --node {node.name} -o json", exits=exits, env=reader).json
        assert [each["message"] for each in report["findings"] if each["reason"] == "RulesNotChecked"] == []
        return report["nodes"][0]["rules"]

    rules = check(exits=5)
    assert (rules["state"], rules["differences"]) == ("ok", [])
    deleted = _delete_backends(rng, node, mode, _DELETIONS)
    unreachable = _unreachable_hosts(kproxy.cluster, node)
    deleted = {backend for backend in deleted if backend.rpartition(":")[0].strip("[]") not in unreachable}
    differences = check(exits=1)["differences"]
    assert {backend for each in differences for backend in each["missing"]} == deleted
    assert [each for each in differences if each["stale"] or each["lacksMasquerade"]] == []
    return rules["services"]


def _unreachable_hosts(cluster, node):
    """kube-proxy writes rules for these endpoints, to which no client can come.

    Both of their Service's policies are Local, so only clients in the cluster would get them, at a load balancer's
    address. Its source ranges keep those clients out.
    """

    def is_closed(spec):
        is_local = spec.get("internalTrafficPolicy") == spec.get("externalTrafficPolicy") == "Local"
        has_other_way = "externalIPs" in spec or "nodePort" in spec["ports"][0]
        return is_local and not has_other_way and spec.get("loadBalancerSourceRanges") == _OUTSIDE_RANGES

    closed = {
        each["metadata"]["name"] for each in cluster.api("GET", services.SERVICES)["items"] if is_closed(each["spec"])
    }
    return {
        endpoint["addresses"][0]
        for each in cluster.api("GET", services.SLICES)["items"]
        if each["metadata"]["labels"]["kubernetes.io/service-name"] in closed
        for endpoint in each["endpoints"] or ()
        if endpoint["nodeName"] != node.name
    }


def _delete_backends(rng, node, mode, count):
    """Delete the rules of random backends of the random Services, and return those backends."""
    if mode == "ipvs":
        commands = _ipvs_deletions(node.sh("ipvsadm -Sn"))
    else:
        listing, pattern, deletion = _BACKEND_RULES[mode]
        commands = {found["backend"]: deletion(found) for found in re.finditer(pattern, node.sh(listing))}
    chosen = rng.sample(sorted(each for each in commands if each.startswith(("10.245.", "[fd00:10:"))), count)
    node.sh("\n".join(commands[backend] for backend in chosen))
    return set(chosen)


def _ipvs_deletions(listing):
    commands = {}
    for server, backend in re.findall(r"(?m)^-a (\S+ \S+) -r (\S+)", listing):
        commands[backend] = f"{commands.get(backend, ':')}; ipvsadm -d {server} -r {backend}"
    return commands
