"""For `probe`, `status --probe` and `describe service`: the rules and the traffic of many nodes."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kubectl_kproxy.cluster import networks, service_listing
from kubectl_kproxy.cluster.discovery import SYSTEM, Census
from kubectl_kproxy.cluster.services import Services
from kubectl_kproxy.dataplane.checker import Focus, RuleChecker, Subject
from kubectl_kproxy.dataplane.node_check import NodeCheck
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Node
from kubectl_kproxy.observe.inspector import ReadOptions
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy, Selection
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.probe import blame, explanation
from kubectl_kproxy.probe.catalog import Catalog, Named
from kubectl_kproxy.probe.patience import Patience, seconds_before_first_try, traffic_seconds
from kubectl_kproxy.probe.prober import Prober
from kubectl_kproxy.probe.traffic import Traffic
from kubectl_kproxy.session import Session

NOT_READY = Traffic(untested_because="NotReady")
_SECONDS = 10
_START_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    """What is tested besides the usual, and how."""

    image: str | None = None
    named: Sequence[Named] = ()
    # The one Service that is checked and connected to, in place of all the usual.
    focus: Focus | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Probed:
    """The traffic of each node by its name, and what there was to connect to."""

    traffic: Mapping[str, Traffic]
    catalog: Catalog
    image: str | None = None

    @property
    def ready(self) -> list[Traffic]:
        """The traffic of the Ready nodes."""
        return [each for each in self.traffic.values() if each is not NOT_READY]

    @property
    def is_partial(self) -> bool:
        """Whether some Ready node was not probed, or no node is Ready."""
        return not self.ready or any(each.untested_because for each in self.ready)


def locate(session: Session, selection: Selection) -> Inventory:
    """Find the selected nodes, and read each one's mode and how long its syncs take."""
    inventory = session.inspector.locate(selection)
    if not subjects(inventory):
        raise session.runs_otherwise(())
    session.inspector.read(inventory, [each for each in inventory.ready if each.own_pod], ReadOptions())
    return inventory


def subjects(inventory: Inventory) -> list[KubeProxy]:
    """Return the nodes to probe, including those without a kube-proxy, where Services may still work."""
    nodes: dict[str, Node] = {node.name: node for node in inventory.census.nodes.items.values()}
    bare = [KubeProxy(nodes[name], "process") for name in inventory.uncovered]
    return sorted([*inventory.proxies, *bare], key=lambda each: each.node.name)


def probe_nodes(session: Session, inventory: Inventory, options: ProbeOptions) -> Probed:
    """Check every Ready node's rules, and then probe it. The sync for a probe's Service would hide some damage."""
    every = subjects(inventory)
    ready = [each for each in every if each.node.ready]
    usual = next(iter(inventory.daemonsets), None)
    probers = _make_probers(session, inventory, [each.installation or usual for each in ready], options.image)
    obstacles = session.runtime.start(partial(_prepare, list(probers.values())))
    checker = RuleChecker(session.api, options.focus)
    checks = checker.check([Subject.for_proxy(each) for each in ready])
    catalog = make_catalog(session.api, inventory.census, usual, checker.services)
    catalog = replace(catalog, named=options.named, is_only_named=options.focus is not None)
    stop = threading.Event()
    done: list[str] = []

    def one(proxy: KubeProxy) -> Traffic:
        prober = probers[proxy.installation or usual]
        check = checks[proxy.node.name]
        if obstacle := obstacles()[prober.namespace]:
            return Traffic(untested_because=obstacle, rules=check)
        traffic = _probe(prober, checker, proxy, check, catalog, options.seconds, stop)
        done.append(proxy.node.name)
        session.progress.nodes(len(done), len(ready))
        return replace(traffic, rules=check)

    names = [each.node.name for each in ready]
    found = blame.assign(dict(zip(names, session.runtime.each(one, ready, stop), strict=True)))
    return Probed({each.node.name: found.get(each.node.name, NOT_READY) for each in every}, catalog, options.image)


def make_catalog(api: Api, census: Census, installation: Installation | None, services: Services | None) -> Catalog:
    """Return what there is to connect to. Without the cluster's Services, those of kube-system still have DNS."""
    placement = Placement(installation.template["spec"] if installation else {"tolerations": [{"operator": "Exists"}]})
    nodes = (node for node in census.nodes.items.values() if node.ready and node.os == "linux" and not node.is_virtual)
    return Catalog(
        services=service_listing.list_services(api, SYSTEM) if services is None else services,
        has_all_services=services is not None,
        nodes=sorted((node for node in nodes if placement.fit(node) is Fit.RUNS), key=lambda node: node.name),
        domain=networks.dns_domain(census),
    )


def _make_probers(
    session: Session, inventory: Inventory, installations: Sequence[Installation | None], image: str | None
) -> dict[Installation | None, Prober]:
    # Every kube-proxy serves the probe's Service, also on the nodes that were not asked about.
    configs = [each.best_guess for each in inventory.daemonsets]
    configs += [each.configuration for each in inventory.proxies if each.kind != "daemonset"]
    namespace = session.scope.namespace
    return {each: Prober(session.api, each, configs, namespace=namespace, image=image) for each in set(installations)}


def _prepare(probers: Sequence[Prober]) -> dict[str, str]:
    """Return the permission that is missing in each namespace, and sweep those in which none is."""
    obstacles = {}
    for namespace, prober in {prober.namespace: prober for prober in probers}.items():
        obstacles[namespace] = prober.obstacle()
        if not obstacles[namespace]:
            prober.sweep()
    return obstacles


def _probe(
    prober: Prober,
    checker: RuleChecker,
    proxy: KubeProxy,
    check: NodeCheck,
    catalog: Catalog,
    seconds: float | None,
    stop: threading.Event,
) -> Traffic:
    subject = Subject.for_proxy(proxy)
    config = subject.config
    # A large cluster syncs seldom and slowly.
    sync_seconds = subject.sync_seconds
    seconds = seconds or traffic_seconds(_SECONDS, config.min_sync_period, sync_seconds)
    delay = seconds_before_first_try(config.min_sync_period, sync_seconds, seconds)
    patience = Patience(seconds, to_start=_START_SECONDS, before_first_try=delay)
    explain = None if check.unchecked_because else partial(explanation.explain, checker, subject)
    return prober.probe(
        proxy.node.with_addresses(check.addresses), config, catalog.for_node(check), patience, stop, explain
    )
