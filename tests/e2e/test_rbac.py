"""`export rbac`, against the API server's real authorizer."""

from tests.harness import layouts, simulated, users
from tests.harness.sandbox import wait_for

OPERATOR = "--as=someone --as-group=kproxy-operators"


def test_the_exported_roles_fit_a_cluster_with_other_names(sim, sim_kproxy):
    simulated.install(sim, layouts.eks(sim), [simulated.node("sim1")])
    refusal = sim_kproxy.refuses(f"status {OPERATOR}").err
    assert "cannot list resource" in refusal and "export rbac" in refusal
    assert "kubeadm's names" in sim_kproxy(f"export rbac {OPERATOR}").err

    roles = sim_kproxy("export rbac --role change").out
    sim.kubectl("apply -f -", stdin=roles)
    try:
        wait_for(lambda: users.may(sim, "someone", "kproxy-operators", "watch", "pods"), "the last role")
        sim_kproxy(f"set-arg profiling=true {OPERATOR}")
        assert "enableProfiling: true" in sim.configmap("kube-proxy-config")["data"]["config"]
        assert "export rbac --role probe" in sim_kproxy.refuses(f"cleanup {OPERATOR}").err
    finally:
        sim.kubectl("delete -f -", stdin=roles)
