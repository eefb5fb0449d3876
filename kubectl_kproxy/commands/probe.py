"""`probe`: whether Services work on each node, and if not, why."""

from collections.abc import Sequence

from kubectl_kproxy.commands import diagnosis, probing
from kubectl_kproxy.commands.health import Assessment
from kubectl_kproxy.commands.observation import Instance, Observation, Selection, locate, read
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding
from kubectl_kproxy.nodes.traffic import Traffic
from kubectl_kproxy.reports.probe import Probe
from kubectl_kproxy.session import Session


def run(session: Session, selection: Selection, services: Sequence[str], seconds: float | None) -> Probe:
    targets = probing.targets(session, services)
    observation = locate(session, selection)
    if not (subjects := probing.subjects(observation)):
        raise session.runs_otherwise(())
    # How long a sync takes there decides how long the probe waits.
    read(session, observation, [each for each in observation.ready if each.own_pod], None, wants_pulse=False)
    traffic = probing.dial(session, observation, selection.probe_image, targets, seconds)
    failing = [each for each in subjects if traffic[each.node.name].has_failures]
    problems = _causes(session, observation, failing, traffic, selection.probe_image) if failing else []
    return Probe(
        exit_code=Exit.CHECK_FAILED if failing else Exit.UNPROVEN if probing.is_partial(traffic) else Exit.OK,
        findings=[*problems, *probing.gaps(traffic, selection.probe_image)],
        summary=probing.summary(traffic),
        nodes=[probing.row(each, traffic[each.node.name]) for each in subjects],
    )


def _causes(
    session: Session, observation: Observation, failing: list[Instance], traffic: dict[str, Traffic], image: str | None
) -> list[Finding]:
    """What `status` would say of these nodes, and of what has to be mended before them."""
    read(session, observation, failing, image, wants_pulse=True)
    hindrances, advisor = diagnosis.hindrances(session, observation)
    found = Assessment(session, observation, failing, advisor, image).make(window=0).findings(traffic)
    return [each for each in (*found, *hindrances) if each.level == "problem"]
