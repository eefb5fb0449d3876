"""Reading what the checks need to know about the rest of the cluster. Only what the change can affect is read."""

from collections.abc import Sequence

from kubectl_kproxy.checks import cluster_cidr
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.cluster import discovery, networks, service_listing
from kubectl_kproxy.cluster.discovery import Census
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Node, Settings
from kubectl_kproxy.options.configuration import HEALTHZ
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.plan.installation import Installation


def gather(api: Api, census: Census, live: Installation, target: Installation, nodes: Sequence[Node]) -> Surroundings:
    """Return the surroundings of a change from `live` to `target` on these nodes."""
    before = live.best_guess
    after = target.best_guess
    is_switch = before.mode != after.mode
    own = live.workload["metadata"]["uid"]
    enters_ipvs = is_switch and after.mode == "ipvs"
    return Surroundings(
        nodes=nodes,
        other_daemonsets=[each for each in census.daemonsets if each["metadata"]["uid"] != own],
        node_port_services=discovery.node_port_services(api) if is_switch else (),
        neighbours=discovery.everywhere(api, census) if is_switch else (),
        api_server=census.version,
        now=api.server_time,
        service_ranges=networks.service_ranges(api, census) if after.value(BY_FLAG["cluster-cidr"]) else (),
        local_services=discovery.local_services(api) if cluster_cidr.newly_covered(before, after, nodes) else (),
        load_balancers=discovery.load_balancers(api) if before.value(HEALTHZ) != after.value(HEALTHZ) else (),
        external_addresses=service_listing.external_addresses(api) if enters_ipvs else {},
        api_addresses=service_listing.api_server_addresses(api) if enters_ipvs else (),
        enters_nodes=True,
    )


def gather_by_names(api: Api, census: Census, asked: Settings) -> Surroundings:
    """Return the surroundings of a change of these settings, where the present values differ from node to node."""
    names = {setting.name for setting in asked}
    is_switch = "proxy-mode" in names
    return Surroundings(
        local_services=discovery.local_services(api) if names & {"cluster-cidr", "detect-local-mode"} else (),
        neighbours=discovery.everywhere(api, census) if is_switch else (),
        node_port_services=discovery.node_port_services(api) if is_switch else (),
        api_server=census.version,
    )
