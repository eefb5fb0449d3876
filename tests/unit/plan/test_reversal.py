import pytest

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.options.configuration import GATES
from kubectl_kproxy.plan import edits, reversal
from tests.unit.objects import kubeadm, planned, talos

SWITCH = "set-arg proxy-mode=nftables feature-gates=A=true,B=false,C-"


@pytest.mark.parametrize(
    ("version", "left"), [("v1.30.4", {"C": True, "NFTablesProxyMode": True}), ("v1.31.0", {"C": True})]
)
@pytest.mark.parametrize("layout", ["file", "flags"])
def test_only_the_nftables_gate_stays_and_only_where_the_cleanup_needs_it(layout, version, left):
    before = kubeadm(more="featureGates: {C: true}\n", version=version)
    before = before if layout == "file" else talos("--feature-gates=C=true", version=version)
    change = planned(before, SWITCH)
    undo = reversal.plan(change.target, change.edits, 1)
    assert (undo.target.configuration.mode, undo.target.configuration.value(GATES)) == ("iptables", left)
    assert len(undo.findings) == len(left) - 1
    assert edits.forward(change.target, undo.edits)[0].configuration == undo.target.configuration
    again = reversal.plan(undo.target, undo.edits, 2).target
    assert (again.workload, again.configmaps) == (change.target.workload, change.target.configmaps)


def test_a_place_that_has_changed_since_is_not_touched():
    change = planned(kubeadm(), "set-arg v=2")
    with pytest.raises(Refused, match="--v has changed since change 7"):
        reversal.plan(planned(change.target, "set-arg v=3").target, change.edits, 7)
