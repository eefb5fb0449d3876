"""set-arg, set-env and set-mode on real nodes."""

import pytest

from tests.harness import cluster as real_nodes
from tests.harness import layouts, traffic
from tests.harness.plugin import Plugin, contents, edit_config, pod_ids, replaced, written

MAIN_JOB = "set-arg metrics-bind-address=0.0.0.0:10249"
NODES = ("node1", "node2", "node3")
both_layouts = pytest.mark.parametrize("layout", [layouts.kubeadm, pytest.param(layouts.talos, marks=pytest.mark.more)])


def generation(cluster):
    return int(cluster.daemonset()["metadata"]["annotations"]["deprecated.daemonset.template.generation"])


@pytest.mark.parametrize("layout", [layouts.kubeadm, layouts.talos])
def test_prometheus_scrapes_every_node_afterwards_and_a_second_run_writes_nothing(bare, kproxy, layout):
    layouts.install(bare, layout(bare))
    with traffic.prometheus(bare) as up:
        assert up() == dict.fromkeys(NODES, "down")
        result = kproxy(MAIN_JOB)
        assert up() == dict.fromkeys(NODES, "up")
    assert "3 of 3 nodes run metrics-bind-address=0.0.0.0:10249" in result.out
    assert generation(bare) == 2
    assert bare.daemonset()["spec"]["updateStrategy"]["type"] == "RollingUpdate"
    flags = layouts.container(bare.daemonset())["command"][1:]
    assert flags == sorted(flags)
    assert ("--metrics-bind-address=0.0.0.0:10249" in flags) == (layout is layouts.talos)

    before = written(bare)
    pods = pod_ids(bare)
    assert "nothing to do" in kproxy(MAIN_JOB).out
    assert (written(bare), pod_ids(bare)) == (before, pods)


@both_layouts
@pytest.mark.unprobed
def test_a_variable_reaches_the_process_as_typed(bare, kproxy, layout):
    layouts.install(bare, layout(bare))
    text = """a,b="c" 'd' $$HOME `id` {{e}} ü"""
    kproxy("set-env", f"GREETING={text}", "EMPTY=")
    for node in bare.nodes.values():
        assert node.kube_proxy_environment().items() >= {"GREETING": text, "EMPTY": ""}.items()
    assert "nothing to do" in kproxy("set-env", f"GREETING={text}", "EMPTY=", "ABSENT-").out


@both_layouts
@pytest.mark.more
def test_services_answer_after_nftables_and_back(bare, kproxy, layout):
    layouts.install(bare, layout(bare))
    with traffic.service(bare):
        assert bare.nodes["node2"].fetch("127.0.0.1", traffic.NODE_PORT) == "hello"
        for mode in ("nftables", "iptables"):
            result = kproxy(f"set-mode {mode}")
            assert {node.fetch("127.0.0.1", 10249, "/proxyMode") for node in bare.nodes.values()} == {mode}
            assert traffic.answering(bare) == set(NODES)
            assert ("connections to NodePorts on localhost on" in result.err) == (mode == "nftables")
            assert ("secondary addresses: default/hello" in result.err) == (mode == "nftables")


@both_layouts
def test_ipvs_fails_here_and_is_rolled_back(bare, kproxy, layout, no_ipvs):
    layouts.install(bare, layout(bare))
    before = contents(bare)
    pods = pod_ids(bare)
    result = kproxy("set-mode ipvs --canary-node node2", exits=3)
    assert "error: kube-proxy failed on node2 (canary): can't use the IPVS proxier" in result.err
    assert "node1 and node3 were not changed" in result.out
    assert contents(bare) == before
    assert replaced(bare, pods) == {"node2"}


@pytest.mark.unprobed
def test_several_settings_make_one_rollout_and_status_sees_no_drift(cluster, kproxy):
    settings = (
        "profiling --iptables_sync_period=45s iptables.minSyncPeriod=1500ms nodeport-addresses=primary v=2 "
        "kube-api-qps=7.5 feature-gates=ContextualLogging=false vmodule=proxier=3 conntrack-tcp-be-liberal"
    )
    result = kproxy(f"-o json set-arg {settings}")
    assert result.states() == dict.fromkeys(NODES, "verified")
    assert (result.json["templateGenerationBefore"], result.json["templateGeneration"], generation(cluster)) == (
        1,
        2,
        2,
    )
    kproxy(f"verify {settings}")
    kproxy("status")
    kproxy("set-arg profiling- v- vmodule- feature-gates- nodeport-addresses- iptables-sync-period-")
    kproxy("verify profiling=false v=0 iptables-sync-period=30s")


@pytest.mark.unprobed
def test_a_value_that_the_pods_have_not_loaded_is_rolled_out_and_other_pending_edits_are_named(cluster, kproxy):
    edit_config(cluster, 'metricsBindAddress: ""', "metricsBindAddress: 0.0.0.0:10249")
    edit_config(cluster, "enableProfiling: false", "enableProfiling: true")
    result = kproxy(MAIN_JOB)
    assert "take effect too: profiling=true (instead of false)" in result.err
    assert all(cluster.fetch(node.address, 10249, "/proxyMode") for node in cluster.nodes.values())


@pytest.mark.unprobed
def test_each_nodes_own_address_is_verified_through_the_pod_proxy(bare, kproxy):
    layouts.install(bare, layouts.talos(bare))
    kproxy("set-arg", "metrics-bind-address=$(POD_IP):10249")
    for node in bare.nodes.values():
        assert bare.fetch(node.address, 10249, "/proxyMode") == "iptables"
        assert node.fetch("127.0.0.1", 10249) is None
    assert "(node address):10249  all 3" in kproxy("get metrics-bind-address").out


@pytest.mark.more
@pytest.mark.parametrize("minor", [25, 29])
def test_older_versions(capable, no_ipvs, binary, minor):
    """Their /configz has Go's names, and their metrics have no IP family."""
    with real_nodes.running(minor) as cluster:
        kproxy = Plugin(cluster, binary.parent)
        layouts.install(cluster, layouts.talos(cluster))
        kproxy("status")
        layouts.install(cluster, layouts.kubeadm(cluster))
        assert kproxy(f"{MAIN_JOB} v=2 masquerade-all -o json").states() == dict.fromkeys(NODES, "verified")
        assert all(cluster.fetch(node.address, 10249, "/proxyMode") for node in cluster.nodes.values())
        kproxy("verify v=2 masquerade-all")
        kproxy("status")
        before = contents(cluster)
        pods = pod_ids(cluster)
        if minor == 25:
            assert "the process runs with proxy-mode=iptables, not ipvs" in kproxy("set-mode ipvs", exits=3).err
            assert (contents(cluster), len(replaced(cluster, pods))) == (before, 1)
