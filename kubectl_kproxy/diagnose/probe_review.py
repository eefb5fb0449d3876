"""For `probe` and `describe service`: the findings of a probe, with a diagnosis of the nodes that fail."""

from kubectl_kproxy.diagnose import diagnosis, health, load
from kubectl_kproxy.diagnose.assessment import Assessment
from kubectl_kproxy.diagnose.service_faults import Advise, ServiceFaults
from kubectl_kproxy.model import Finding, by_gravity
from kubectl_kproxy.observe.inspector import ReadOptions
from kubectl_kproxy.observe.inventory import Inventory
from kubectl_kproxy.probe import named_services, probing, reporting
from kubectl_kproxy.probe.probing import Probed
from kubectl_kproxy.session import Session


def review(session: Session, inventory: Inventory, probed: Probed) -> list[Finding]:
    """Return the findings on the traffic, with the problems that `status` would find on the nodes that fail."""
    failing = [each for each in probing.subjects(inventory) if probed.traffic[each.node.name].has_failures]
    if not failing:
        return by_gravity(review_traffic(inventory, probed, lambda verdict, group: ""))
    session.inspector.read(inventory, failing, ReadOptions(image=probed.image, health_port=True))
    blockers, advisor = diagnosis.find_blockers(session, inventory)
    assessment = Assessment(session, inventory, failing, probed.image, is_in_rollout=bool(advisor.changing))
    assessment.make(window=0)
    problems = [each for each in (*health.find_problems(assessment, advisor), *blockers) if each.level == "problem"]
    return by_gravity([*problems, *review_traffic(inventory, probed, health.advice_on_traffic(assessment, advisor))])


def review_traffic(inventory: Inventory, probed: Probed, advise: Advise) -> list[Finding]:
    """Return what the probe has found, and what it has left out."""
    subjects = probing.subjects(inventory)
    conntrack = {name: each.rules.conntrack for name, each in probed.traffic.items() if each.rules}
    return [
        *ServiceFaults(subjects, probed.traffic, advise).findings(),
        *named_services.review(probed.catalog, [each.node for each in subjects if each.node.ready]),
        *load.review_syncs(subjects, probed.catalog.services),
        *load.review_conntrack(conntrack),
        *reporting.gaps(probed),
    ]
