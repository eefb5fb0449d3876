"""`cleanup`: remove from each node the rules of every proxy mode that does not run there."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from kubectl_kproxy.cluster import access, discovery, errand, paths, probe_pod
from kubectl_kproxy.cluster.errand import Errands
from kubectl_kproxy.commands.observation import Instance, Observation, Selection, observe, read_again
from kubectl_kproxy.distributions import rivals, table
from kubectl_kproxy.errors import Exit, KproxyError, LockLost, Refused
from kubectl_kproxy.model import Finding, Json, Node, NoReading, Reading, Version, counted, dig, listed
from kubectl_kproxy.nodes import cleanup, sentences
from kubectl_kproxy.nodes.cleanup import Cleaned
from kubectl_kproxy.nodes.judge import WORKING, judge
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.table import METRICS_PORT
from kubectl_kproxy.plan.installation import Installation, proxy_container
from kubectl_kproxy.plan.old_rules import Terms
from kubectl_kproxy.plan.placement import Fit, Placement
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.reports.cleanup import Cleanup
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.image import Image, check_reference

_NOT_REACHED = Cleaned(Reason.CLEANUP_FAILED, "it was not reached")


@dataclass(frozen=True)
class Wish:
    image: str | None = None
    dry_run: bool = False
    force: bool = False
    seconds: float | None = None


@dataclass
class _Run:
    session: Session
    wish: Wish
    seen: Observation
    home: Installation
    daemonsets: list[Json]
    stop: threading.Event = field(default_factory=threading.Event)
    results: dict[str, Cleaned] = field(default_factory=dict)
    # The mode that runs on each node where that is known, and "" for none.
    modes: dict[str, str] = field(default_factory=dict)
    error: str = ""

    def halt(self, why: str) -> None:
        self.error = why
        self.stop.set()

    def visit(self, node: Node, *, removes: bool = False) -> None:
        if self.stop.is_set():
            return
        instance = self.instances.get(node.name)
        try:
            errands = self._errands(node, instance)
            if removes and instance and isinstance(instance.reading, Reading):
                # The first visit may be minutes ago, and a container that has restarted since may run another mode.
                (instance.reading,) = read_again(self.session, None, [instance])
            elif not (removes or self.wish.dry_run):
                errands.sweep()
            self.modes[node.name] = mode = self._mode(node, instance, errands)
        except KproxyError as error:
            self.results[node.name] = Cleaned(Reason.MODE_UNKNOWN, error.message)
            return
        terms = Terms.on(node, mode, force=self.wish.force)
        self.results[node.name] = result = cleanup.clean(errands, terms, dry_run=not removes)
        if removes:
            self.session.progress.say(f"{node.name} {result.state}")

    @cached_property
    def instances(self) -> dict[str, Instance]:
        return {instance.node.name: instance for instance in self.seen.instances}

    def _errands(self, node: Node, instance: Instance | None) -> Errands:
        own = (instance and instance.installation) or next(iter(self.seen.daemonsets), None)
        pod = instance.own_pod if instance else None
        image = self.wish.image or (pod and pod.container["image"]) or (own and own.container["image"])
        # A static pod's mirror can be deleted at any time, and its account is none.
        is_usual = own is not None and own in self.seen.daemonsets and own.namespace == self.home.namespace
        return Errands(
            self.session.api,
            self.home.namespace,
            node.name,
            image or self._image_on(node),
            self.stop,
            self.wish.seconds or errand.SECONDS,
            like=own.template["spec"] if own and is_usual else {},
            owner=pod if is_usual else None,
        )

    def _image_on(self, node: Node) -> str:
        found = self.session.api.get(paths.of("nodes"), fieldSelector=f"metadata.name={node.name}")
        held = dig(found, "items", 0, "status", "images", default=[])
        images = [Image.parse(name) for each in held for name in each.get("names") or []]
        if own := [image for image in images if image.is_kube_proxy and image.tag]:
            return str(max(own, key=lambda image: image.version.minor))
        raise KproxyError("it holds no image of kube-proxy; name one with --image")

    def _mode(self, node: Node, instance: Instance | None, errands: Errands) -> str:
        """Raises KproxyError unless one kube-proxy is seen working there, or it is seen that none runs."""
        if names := self.seen.doubled.get(node.name):
            raise KproxyError(f"it runs the kube-proxy of {listed(names)}")
        if instance and instance.own_pod and instance.own_pod.deleting:
            raise KproxyError("its kube-proxy is being replaced")
        if instance and (instance.own_pod or isinstance(instance.reading, Reading)):
            verdict = judge(instance.evidence, is_fresh=False)
            if verdict.reason not in WORKING or not isinstance(instance.reading, Reading):
                raise KproxyError(f"its kube-proxy is not seen working: {sentences.detail(verdict)}")
            return instance.reading.mode
        specs = [each["spec"]["template"]["spec"] for each in self.daemonsets]
        if any(proxy_container(spec) and Placement(spec).of(node) is Fit.RUNS for spec in specs):
            raise KproxyError("a daemonset is to run kube-proxy there, and its pod was not seen")
        return self._mode_of_process(node, errands)

    def _mode_of_process(self, node: Node, errands: Errands) -> str:
        """No object shows a kube-proxy that the node itself starts, but its ports do."""
        reader, usual = self.session.reader, Configuration(Version(""), {})
        is_replaced = any(rivals.running(self.daemonsets, self.seen.signs))
        with probe_pod.on(errands.api, errands.namespace, node.name, errands.image, self.stop, probe_pod.IDLE) as pod:
            reading = reader.find(pod, usual, *node.addresses[:1])
            if isinstance(reading, Reading) and any(reading.synced.values()):
                return reading.mode
            # A replacement may serve kube-proxy's health port in its stead.
            is_silent = is_replaced or isinstance(reader.health(pod, usual), NoReading)
        if isinstance(reading, NoReading) and reading.kind == "unreachable":
            raise KproxyError(f"whether a kube-proxy runs there cannot be seen: {reading.detail}")
        is_expected = table.distribution(self.seen.signs).embedded and not is_replaced
        if isinstance(reading, Reading) or is_expected or not is_silent:
            raise KproxyError(f"a kube-proxy may run there, and none is seen working on port {METRICS_PORT}")
        return ""


def run(session: Session, selection: Selection, wish: Wish) -> Cleanup:
    if wish.image:
        check_reference(wish.image)
    namespace = session.scope.namespace or discovery.SYSTEM
    proxies = session.census.active or session.census.proxies
    home = Installation(proxies[0] if proxies else {"metadata": {"name": "kube-proxy", "namespace": namespace}}, {})
    if missing := errand.missing_right(session.api, home.namespace):
        raise Refused(missing, "docs/rbac/probe.yaml has the rights")
    # Taking the lock then proves that no change has begun since the nodes were read.
    store = Store(session.api, home)
    store.wait_until_free(session.progress)
    seen = observe(session, selection)
    nodes = {node.name: node for node in seen.census.nodes.items.values() if node.os == "linux"}
    nodes = {name: nodes[name] for name in sorted(selection.nodes or nodes)}
    work = _Run(session, wish, seen, home, discovery.everywhere(session.api, seen.census))
    work.results |= {
        n: _NOT_REACHED if node.ready else Cleaned(Reason.NOT_READY, "NotReady") for n, node in nodes.items()
    }
    with _locked(work, store):
        _go_through(work, [node for node in nodes.values() if node.ready])
    return _report(work)


def _go_through(work: _Run, nodes: Sequence[Node]) -> None:
    """All are read, and then one is cleaned alone. If that fails, the rest stay as they are."""
    each, clean = work.session.runtime.each, partial(work.visit, removes=True)
    each(work.visit, nodes)
    holding = [node for node in nodes if work.results[node.name].reason is Reason.OLD_RULES_STAY]
    if holding and not work.wish.dry_run:
        clean(holding[0])
        if work.results[holding[0].name].reason is not Reason.CLEANUP_FAILED:
            each(clean, holding[1:])


@contextmanager
def _locked(work: _Run, store: Store) -> Iterator[None]:
    """A dry run removes nothing, and so keeps no change waiting."""
    session, record = work.session, store.record
    session.runtime.on_signals(lambda name: work.halt(f"stopped by {name}"))
    if work.wish.dry_run:
        yield
        return
    store.acquire(record, access.username(session.api), lambda error: work.halt(error.message))
    try:
        yield
    except LockLost as error:
        work.halt(error.message)
    else:
        with suppress(KproxyError):  # it then expires
            store.release(record)
    finally:
        store.stop_renewing()


def _report(work: _Run) -> Cleanup:
    results, is_dry = work.results, work.wish.dry_run
    findings = list(cleanup.warnings(results))
    if bare := [name for name, mode in work.modes.items() if not mode]:
        message = f"no kube-proxy runs on {listed(sorted(bare))}, so the rules of every mode count as old there"
        findings.insert(0, Finding("note", message, reason=Reason.NOT_WANTED))
    states = {each.state for each in results.values() if not (is_dry and each.reason is Reason.OLD_RULES_STAY)}
    clean = sum(each.is_clean for each in results.values())
    is_unproven = bool(states & {"skipped", "unknown"})
    return Cleanup(
        exit_code=Exit.UNFINISHED if "holds" in states else Exit.UNPROVEN if is_unproven else Exit.OK,
        summary=f"{'dry run: ' * is_dry}{clean} of {counted(len(results), 'node')} free of old rules",
        nodes=cleanup.rows(results),
        findings=findings,
        error=work.error,
    )
