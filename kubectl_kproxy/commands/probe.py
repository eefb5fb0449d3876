"""`probe`: whether Services work on each node, and if not, why."""

from collections.abc import Sequence

from kubectl_kproxy.diagnose import diagnosis, health
from kubectl_kproxy.diagnose.assessment import Assessment
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding
from kubectl_kproxy.observe.inspector import ReadOptions
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy, Selection
from kubectl_kproxy.probe import probing
from kubectl_kproxy.probe.traffic import Traffic
from kubectl_kproxy.reports.probe import Probe
from kubectl_kproxy.session import Session


def run(session: Session, selection: Selection, services: Sequence[str], seconds: float | None) -> Probe:
    """Probe the selected nodes, and diagnose those that fail."""
    targets = probing.resolve_services(session, services)
    inventory = session.inspector.locate(selection)
    if not (subjects := probing.subjects(inventory)):
        raise session.runs_otherwise(())
    # How long a sync takes there decides how long the probe waits.
    session.inspector.read(inventory, [each for each in inventory.ready if each.own_pod], ReadOptions())
    traffic = probing.probe_nodes(session, inventory, selection.probe_image, targets, seconds)
    failing = [each for each in subjects if traffic[each.node.name].has_failures]
    problems = _causes(session, inventory, failing, traffic, selection.probe_image) if failing else []
    return Probe(
        exit_code=Exit.for_check(has_failed=bool(failing), is_unknown=probing.is_partial(traffic)),
        findings=[*problems, *probing.gaps(traffic, selection.probe_image)],
        summary=probing.summary(traffic),
        nodes=[probing.row(each, traffic[each.node.name]) for each in subjects],
    )


def _causes(
    session: Session, inventory: Inventory, failing: list[KubeProxy], traffic: dict[str, Traffic], image: str | None
) -> list[Finding]:
    """Return the problems that `status` would find on these nodes, and what has to be fixed first."""
    session.inspector.read(inventory, failing, ReadOptions(image=image, health_port=True))
    blockers, advisor = diagnosis.find_blockers(session, inventory)
    assessment = Assessment(session, inventory, failing, image, is_in_rollout=bool(advisor.changing))
    assessment.make(window=0)
    found = health.find_problems(assessment, advisor, traffic)
    return [each for each in (*found, *blockers) if each.level == "problem"]
