"""Which nodes count against the budget."""

import pytest

from kubectl_kproxy.model import Node
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.rollout import phases
from kubectl_kproxy.rollout.progress import NodeProgress


@pytest.mark.parametrize(("reason", "is_out"), [(NodeReason.VERIFIED, False), (NodeReason.RESTARTED, True)])
def test_a_container_that_has_restarted_may_be_in_a_crash_loop(reason, is_out):
    assert NodeProgress(Node("a"), phase=phases.Done(Verdict(reason))).is_out == is_out
