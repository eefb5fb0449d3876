"""The model of the rules, held to real kube-proxy. test_own_kernel.py does the same for ipvs and 1.29's nftables."""

import random

import pytest

from tests.harness import cluster as real_nodes
from tests.harness import images, layouts, programs, random_services, services
from tests.harness.plugin import Plugin

SERVICES = 120


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param([(programs.LATEST, "iptables"), (programs.LATEST, "nftables")], id="latest"),
        pytest.param([(25, "iptables"), (29, "iptables")], id="older iptables", marks=pytest.mark.more),
        pytest.param([(31, "nftables"), (33, "nftables")], id="older nftables", marks=pytest.mark.more),
    ],
)
def test_random_services_show_no_difference_and_each_deletion_shows(capable, binary, runs):
    rng = random.Random(random_services.SEED)
    with real_nodes.running(nodes=1, is_dual_stack=True) as cluster:
        node = cluster.nodes["node1"]
        cluster.kubectl(f"label node node1 topology.kubernetes.io/zone={random_services.ZONE}")
        services.create(cluster, random_services.make(rng, SERVICES, node.name, ["IPv4", "IPv6"]))
        for minor, mode in runs:
            node.load(images.kube_proxy(minor))
            layouts.remove(cluster)
            node.sh("nft flush ruleset")
            layouts.install(cluster, random_services.kube_proxy(cluster, minor, mode))
            assert random_services.check_model(Plugin(cluster, binary.parent), node, mode, rng) > SERVICES / 2
