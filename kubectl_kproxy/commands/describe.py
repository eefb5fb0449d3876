"""`describe service`: one Service's endpoints, and whether each node's rules have them and reach them."""

from collections.abc import Iterator

from kubectl_kproxy.dataplane.checker import Focus
from kubectl_kproxy.dataplane.node_check import ServiceRules
from kubectl_kproxy.diagnose import probe_review
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import host_and_port
from kubectl_kproxy.observe.inventory import Selection
from kubectl_kproxy.probe import named_services, probing, reporting
from kubectl_kproxy.probe.catalog import Named
from kubectl_kproxy.probe.traffic import Traffic
from kubectl_kproxy.reports.services import EndpointRow, ServiceDescription, ServiceOnNode
from kubectl_kproxy.session import Session


def run(
    session: Session, selection: Selection, word: str, seconds: float | None, *, with_rules: bool
) -> ServiceDescription:
    """Check and probe one Service on the selected nodes."""
    wanted = named_services.parse(word, "the Service")
    (named,) = named_services.resolve(session.api, [wanted])
    service = named.service
    inventory = probing.locate(session, selection)
    options = probing.ProbeOptions(
        image=selection.probe_image, named=[named], focus=Focus(service.name, with_rules), seconds=seconds
    )
    probed = probing.probe_nodes(session, inventory, options)
    findings = probe_review.review(session, inventory, probed)
    nodes = []
    for each in probing.subjects(inventory):
        traffic = probed.traffic[each.node.name]
        rules = traffic.rules.service_rules if traffic.rules else None
        endpoints = tuple(_endpoint_rows(named, rules, traffic))
        nodes.append(
            ServiceOnNode(reporting.row(each, traffic), endpoints, rules.raw if rules and with_rules else None)
        )
    frontends = list(_frontends(named))
    is_external = any(kind != "ClusterIP" for kind, _ in frontends)
    has_problem = any(finding.level == "problem" for finding in findings)
    is_unseen = not probed.ready or any(each.untested_because and not each.has_checked_rules for each in probed.ready)
    return ServiceDescription(
        exit_code=Exit.for_check(has_failed=has_problem, is_unknown=is_unseen),
        findings=findings,
        service=service.name,
        frontends=frontends,
        internal_policy="Local" if service.is_internal_local else "Cluster",
        external_policy=("Local" if service.is_external_local else "Cluster") if is_external else None,
        nodes=nodes,
    )


def _frontends(named: Named) -> Iterator[tuple[str, str]]:
    service = named.service
    kinds = {
        "ClusterIP": service.cluster_ips,
        "ExternalIP": service.external_ips,
        "LoadBalancer": service.load_balancer_ips,
    }
    for port in named.ports:
        protocol = port.protocol.upper()
        for kind, hosts in kinds.items():
            yield from ((kind, f"{host_and_port(host, port.port)}/{protocol}") for host in hosts)
        if port.node_port:
            yield "NodePort", f"{port.node_port}/{protocol}"


def _endpoint_rows(named: Named, rules: ServiceRules | None, traffic: Traffic) -> Iterator[EndpointRow]:
    """Yield a row for each endpoint, and then for each backend that only the node's rules have."""
    service = named.service
    states = {each.destination.address: each.state for each in traffic.attempts if each.destination.kind == "endpoint"}
    for port in named.ports:
        listed = {
            (endpoint.host, number): endpoint
            for family in service.families
            for endpoint, number in service.endpoints(port, family)
        }
        for backend in dict.fromkeys([*listed, *(sorted(rules.backends(port)) if rules else ())]):
            endpoint = listed.get(backend)
            address = host_and_port(*backend)
            yield EndpointRow(
                address=address,
                protocol=port.protocol.upper(),
                pod=(endpoint.pod or None) if endpoint else None,
                node=(endpoint.node or None) if endpoint else None,
                is_ready=endpoint.is_ready if endpoint else None,
                in_rules=rules.state_of(port, backend) if rules else "unchecked",
                connection=states.get(address, "untested") if port.protocol == "tcp" else "untested",
            )
