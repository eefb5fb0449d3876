"""Asks nodes for the addresses that their Node objects do not list, such as a VPN's."""

from collections.abc import Mapping, Sequence

from kubectl_kproxy.checks.option_values import without_node_ports
from kubectl_kproxy.dataplane.checker import RuleChecker
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Node, Pod
from kubectl_kproxy.options.configuration import Configuration

_MOST_ASKED = 50


def complete(api: Api, config: Configuration, nodes: Sequence[Node], pods: Mapping[str, Pod]) -> list[Node]:
    """Return the nodes. Those whose listed addresses are all outside nodeport-addresses have been asked for more."""
    checker = RuleChecker(api)
    missed = without_node_ports(config, nodes)[:_MOST_ASKED]
    asked = api.runtime.each(lambda node: checker.complete_addresses(node, pods.get(node.name)), missed)
    by_name = {node.name: node for node in asked}
    return [by_name.get(node.name, node) for node in nodes]
