"""Causes outside kube-proxy's settings, which `status` has to name in place of the usual advice."""

import pytest

from tests.harness import images, layouts
from tests.harness.faults import meanwhile
from tests.harness.plugin import edit_config
from tests.harness.sandbox import wait_for


def words(result):
    return " ".join(result.text.split())


def log_of(cluster, node):
    pod = cluster.pods().get(node, {"status": {}})
    has_started = pod["status"].get("phase") == "Running"
    return cluster.kubectl(f"logs {pod['metadata']['name']}") if has_started else ""


def test_a_token_that_is_refused_needs_a_restart(cluster, kproxy):
    cluster.kubectl("delete serviceaccount kube-proxy")
    cluster.kubectl("create serviceaccount kube-proxy")
    node = cluster.nodes["node2"]
    token = node.sh(f"cat /proc/{node.kube_proxy_pid()}/root/var/run/secrets/kubernetes.io/serviceaccount/token")
    review = {"spec": {"token": token}}
    path = "/apis/authentication.k8s.io/v1/tokenreviews"
    wait_for(lambda: not cluster.api("POST", path, review)["status"].get("authenticated"), "the token to be refused")
    node.sh(f"kill {node.kube_proxy_pid()}")
    wait_for(lambda: "Unauthorized" in log_of(cluster, "node2"), "a refusal")
    text = words(kproxy("status --node node2", exits=1))
    assert "kubectl kproxy restart" in text and "do not restart kube-proxy yet" not in text


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        pytest.param("POSTROUTING ip saddr 192.0.2.0/24 masquerade", "is incompatible, use 'nft' tool", id="it exits"),
        pytest.param("PREROUTING ct state new tcp dport '{ 1, 2 }'", "Parsing nftables rule failed", id="it runs on"),
    ],
)
def test_a_rule_that_iptables_cannot_read_is_a_cause_on_the_node(cluster, kproxy, rule, error):
    with meanwhile(cluster.nodes["node2"], f"nft insert rule ip nat {rule}", "nft delete table ip nat"):
        assert "cannot print the table nat" in words(kproxy("probe --node node2 --timeout 4s", exits=(0, 1)))
        cluster.kubectl(f"delete pod {cluster.pods()['node2']['metadata']['name']}")
        wait_for(lambda: error in log_of(cluster, "node2"), "an error")
        text = words(kproxy("status --node node2", exits=1))
    assert error in text and "find the rule with `nft list ruleset`" in text
    assert "kproxy undo" not in text and "kproxy set-arg" not in text


@pytest.mark.more
def test_a_kube_proxy_that_is_too_old_for_the_api_server(bare, kproxy):
    objects = layouts.talos(bare)
    layouts.container(objects[0])["image"] = images.kube_proxy_name(21)
    for node in bare.nodes.values():
        node.load(images.kube_proxy(21))
    layouts.remove(bare)
    layouts.create(bare, objects)
    wait_for(lambda: all("Failed to watch" in log_of(bare, name) for name in bare.nodes), "the errors")
    text = words(kproxy("status", exits=1))
    assert "v1.21.2" in text and "v1.34.3" in text and "kubectl kproxy set-image" in text


def test_a_key_in_the_wrong_section_is_moved_and_not_deleted(sim, sim_kproxy):
    edit_config(sim, "kind: KubeProxyConfiguration", "kind: KubeProxyConfiguration\nudpTimeout: 30s")
    assert "conntrack.udpTimeout" in words(sim_kproxy("status", exits=1))


def test_a_static_pod_whose_config_is_a_file_on_the_node(bare, kproxy):
    node = bare.nodes["node1"]
    config = layouts.EKS_CONFIG.replace("/var/lib/kube-proxy/kubeconfig", "/kubeconfig")
    layouts.remove(bare)
    layouts.static_pod(bare, node, config=config)
    try:
        wait_for(lambda: node.has_synced() and "kube-proxy-node1" in bare.kubectl("get pods"), "the static pod")
        assert f"{node.home}/kube-proxy.conf" in kproxy.refuses("set-arg profiling").err
        assert f"{node.home}/kube-proxy.conf" in kproxy("status --node node1", exits=(0, 1, 5)).out
    finally:
        (node.home / "manifests/kube-proxy.yaml").unlink()
        wait_for(lambda: "kube-proxy-node1" not in bare.kubectl("get pods"), "the static pod to go")
