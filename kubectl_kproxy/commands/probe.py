"""`probe`: whether Services work on each node, and if not, why."""

from collections.abc import Sequence

from kubectl_kproxy.diagnose import probe_review
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.observe.inventory import Selection
from kubectl_kproxy.probe import named_services, probing, reporting
from kubectl_kproxy.reports.probe import Probe
from kubectl_kproxy.session import Session


def run(session: Session, selection: Selection, services: Sequence[str], seconds: float | None) -> Probe:
    """Check and probe the selected nodes, and diagnose those that fail."""
    wanted = [named_services.parse(word, "--service") for word in services]
    named = named_services.resolve(session.api, wanted)
    inventory = probing.locate(session, selection)
    options = probing.ProbeOptions(image=selection.probe_image, named=named, seconds=seconds)
    probed = probing.probe_nodes(session, inventory, options)
    findings = probe_review.review(session, inventory, probed)
    has_problem = any(finding.level == "problem" for finding in findings)
    return Probe(
        exit_code=Exit.for_check(has_failed=has_problem, is_unknown=probed.is_partial),
        findings=[*findings, *inventory.note_left_out()],
        summary=reporting.summary(probed, has_other_problem=has_problem),
        nodes=[reporting.row(each, probed.traffic[each.node.name]) for each in probing.subjects(inventory)],
    )
