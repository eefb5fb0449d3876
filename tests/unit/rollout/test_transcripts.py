"""The rollout by example. `pytest tests/unit/rollout --rewrite` updates the expected output, for review in a diff."""

from pathlib import Path

import pytest

from kubectl_kproxy.model import Node
from kubectl_kproxy.rollout import phases
from kubectl_kproxy.rollout.progress import NodeProgress
from tests.unit.rollout.transcript import play

TRANSCRIPTS = sorted(Path(__file__).with_name("transcripts").glob("*.txt"))
ARCHITECTURE = Path(__file__).parents[3] / "docs/dev/architecture.md"


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_the_machine_answers_as_written(path, request):
    actual = play(path.read_text())
    if request.config.getoption("--rewrite"):
        path.write_text(actual)
    assert actual == path.read_text()
    assert actual.splitlines()[-1].startswith("=> exit")


def test_a_wrong_line_is_noticed():
    wrong = TRANSCRIPTS[0].read_text().replace("Replace a1", "Replace b1")
    assert play(wrong) == TRANSCRIPTS[0].read_text() != wrong


def test_the_diagram_in_the_docs_shows_exactly_the_transitions():
    edges = [(old.__name__, following) for old, following in phases.TRANSITIONS.items()] + [("any", phases.FROM_ANY)]
    lines = [f"    {old} --> {new.__name__}: {when}\n" for old, following in edges for new, when in following.items()]
    assert f'    state "any phase" as any\n{"".join(lines)}```' in ARCHITECTURE.read_text()


def test_no_other_transition_is_taken():
    with pytest.raises(ValueError, match="Queued cannot lead to Deleting"):
        NodeProgress(Node("a"), phase=phases.Queued()).enter(phases.Deleting("a1", since=0))
