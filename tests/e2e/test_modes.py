"""`cleanup`, and installations in which the mode is set in more than one place. test_own_kernel.py has IPVS."""

import base64
import re

import pytest

from tests.harness import images, layouts, traffic, users
from tests.harness.plugin import contents, finish, pod_ids
from tests.harness.sandbox import wait_for

IPTABLES = "xtables-nft-multi iptables"
NODES = ("node1", "node2", "node3")


def chains(node):
    return set(re.findall(r"(?m)^:(KUBE-\S+)", node.sh(f"{IPTABLES}-save; xtables-nft-multi ip6tables-save")))


def leave_chains(node, services):
    """As iptables mode would have, for so many Services."""
    names = [base64.b32encode(number.to_bytes(10)).decode() for number in range(services)]
    lines = [":KUBE-NODEPORTS -", *(f":KUBE-{kind}-{name} -" for name in names for kind in ("SEP", "SVC"))]
    lines += [f"-A KUBE-NODEPORTS -p tcp --dport 9 -j KUBE-SVC-{name}" for name in names]
    lines += [f"-A KUBE-SVC-{name} -j KUBE-SEP-{name}" for name in names]
    (node.home / "rules").write_text("\n".join(["*nat", *lines, "-A OUTPUT -j KUBE-NODEPORTS", "COMMIT\n"]))
    node.sh(f"{IPTABLES}-restore --noflush {node.home}/rules")


def own_objects(cluster):
    return cluster.kubectl("get pods,jobs -l app.kubernetes.io/component=cleanup -o name").split()


@pytest.fixture
def nftables(bare):
    objects = layouts.kubeadm(bare)
    objects[1]["data"]["config.conf"] = objects[1]["data"]["config.conf"].replace('mode: ""', "mode: nftables")
    layouts.install(bare, objects)
    return bare


def test_cleanup_removes_another_modes_rules_and_keeps_the_running_ones(nftables, kproxy):
    node = nftables.nodes["node2"]
    before = (contents(nftables), pod_ids(nftables))
    # More than one pod can be told to remove.
    leave_chains(node, 1000)
    with traffic.service(nftables), traffic.steady_connections(nftables) as (made, lost):
        looked = kproxy("cleanup --dry-run -o json")
        assert looked.states() == {"node1": "clean", "node2": "holds", "node3": "clean"}
        assert "KUBE-NODEPORTS" in chains(node)
        assert "removed 2001 iptables chains" in kproxy("cleanup --node node2").out
    assert made["node2"] and not lost
    assert chains(node) <= {"KUBE-FIREWALL", "KUBE-KUBELET-CANARY", "KUBE-IPTABLES-HINT"}
    assert (contents(nftables), pod_ids(nftables)) == before
    assert (own_objects(nftables), kproxy.history()) == ([], [])


@pytest.mark.more
def test_cleanup_after_kube_proxy_is_removed_spares_one_that_no_object_shows(cluster, kproxy):
    layouts.remove(cluster)
    hidden = cluster.nodes["node3"]
    image = images.kube_proxy_name(cluster.minor)
    layouts.plain_process(cluster, hidden)
    cluster.api("PATCH", "/api/v1/nodes/node3", {"metadata": {"annotations": {"k3s.io/node-args": None}}})
    try:
        cluster.nodes["node1"].sh(f"{IPTABLES} -t nat -N CNI-DN; {IPTABLES} -t nat -A CNI-DN -j KUBE-MARK-MASQ")
        wait_for(lambda: image in cluster.kubectl("get node node1 -o json"), "the node to list its images")
        result = kproxy("cleanup -o json")
        assert result.states() == {"node1": "cleaned", "node2": "cleaned", "node3": "clean"}
        assert [name for name in NODES if "KUBE-SERVICES" in chains(cluster.nodes[name])] == ["node3"]
        assert chains(cluster.nodes["node1"]) - chains(cluster.nodes["node2"]) == {"KUBE-MARK-MASQ", "KUBE-POSTROUTING"}
    finally:
        hidden.stop("kube-proxy")
        cluster.nodes["node1"].sh(f"{IPTABLES} -t nat -F CNI-DN; {IPTABLES} -t nat -X CNI-DN")


def test_cleanup_is_refused_without_the_permissions_and_while_a_change_runs(cluster, kproxy, tmp_path):
    assert "no permission to create pods" in kproxy.refuses("cleanup", env=users.from_the_docs(cluster, "change")).err
    assert "is not an image" in kproxy.refuses("cleanup --image https://example").err
    assert 'no Linux node "node9"' in kproxy.refuses("cleanup --node node9").err
    waits = f"touch {tmp_path}/reached; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    change = kproxy.start("restart --node node1 --probe none --check", waits)
    wait_for((tmp_path / "reached").exists, "the change to reach its check")
    assert "is changing kube-proxy right now" in kproxy("cleanup", exits=2).err
    (tmp_path / "go").touch()
    finish(change, 0)


@pytest.mark.more
def test_an_init_container_that_sets_up_the_kernel_follows_the_mode(bare, kproxy):
    objects = layouts.talos(bare)
    own = layouts.container(objects[0])
    init = own | {"name": "setup", "command": [*own["command"], "--init-only"]}
    objects[0]["spec"]["template"]["spec"]["initContainers"] = [init]
    layouts.install(bare, objects)
    result = kproxy("set-mode nftables --max-unavailable 100% -o json")
    assert result.states("oldRules") == dict.fromkeys(NODES, "clean")
    for pod in bare.pods().values():
        assert "--proxy-mode=nftables" in pod["spec"]["initContainers"][0]["command"]
        assert "Using nftables Proxier" in bare.kubectl(f"logs {pod['metadata']['name']} -c setup")


def test_the_version_of_an_image_without_one_comes_from_its_process(bare, kproxy):
    objects = layouts.kubeadm(bare)
    plain = "images.test/kube-proxy:stable"
    for node in bare.nodes.values():
        node.sh(f"ctr -n k8s.io images tag --force {images.kube_proxy_name(bare.minor)} {plain}")
    layouts.container(objects[0])["image"] = plain
    layouts.install(bare, objects)
    assert f"kube-proxy v1.{bare.minor}." in kproxy("set-arg v=2 --dry-run").err
    assert "needs kube-proxy 1.37" in kproxy.refuses("set-arg nodeport-addresses=all").err
    assert "has no option" in kproxy.refuses("set-arg somethingNew=1").err
