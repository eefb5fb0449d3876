"""EKS's layout and its Fargate nodes, on a real control plane with simulated nodes. EKS itself cannot run here."""

import yaml

from tests.harness import layouts, simulated

COMPUTE = "eks.amazonaws.com/compute-type"


def test_fargate_nodes_do_not_count_and_the_add_ons_values_are_exported(sim, sim_kproxy):
    objects = layouts.eks(sim)
    term = {"matchExpressions": [{"key": COMPUTE, "operator": "NotIn", "values": ["fargate"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    objects[0]["spec"]["template"]["spec"]["affinity"] = {"nodeAffinity": required}
    simulated.install(sim, objects, [simulated.node("sim1")])
    simulated.add(sim, [simulated.node("fargate-1", {COMPUTE: "fargate"})])
    result = sim_kproxy("verify proxy-mode=iptables -o json")
    assert result.states() == {"sim1": "verified"}
    assert "so they are not counted: fargate-1" in result.err
    assert sim_kproxy("verify proxy-mode=iptables --node fargate-1 -o json", exits=5).states() == {
        "fargate-1": "unproven"
    }
    assert list(sim_kproxy("probe --timeout 1s -o json", exits=(0, 1, 5)).states()) == ["sim1"]
    assert sim_kproxy("status -o json").states() == {"sim1": "ok"}
    assert "update-addon" not in sim_kproxy("set-resources --limits=memory=1Gi --probe none").text
    result = sim_kproxy("export eks")
    assert yaml.safe_load(result.out) == {"resources": {"limits": {"memory": "1Gi"}}}
    assert "self-managed" in result.err
