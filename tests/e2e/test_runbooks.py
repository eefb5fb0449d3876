"""The commands of the tutorial and the runbooks, as they stand there."""

import re

import pytest

import toolchain
from tests import demo
from tests.harness import layouts, manual, reconciler, several, traffic
from tests.harness.cluster import SERVER
from tests.harness.faults import meanwhile, with_rule
from tests.harness.gateway import status
from tests.harness.plugin import crash_every_pod, edit_config, finish, pod_ids, replaced
from tests.harness.sandbox import wait_for

SECTIONS = manual.sections("docs/runbooks.md")
VARIABLES = {
    "NODE": "node2",
    "NODE_CIDR": "10.231.0.0/24",
    "PROXY": "http://127.0.0.1:9",
    "API_SERVER": SERVER,
    "SERVICE": "shop/web",
    "ID": "1",
}
ONLY_DRY = re.compile(r"set-arg .*(conntrack|ipvs)")
INCIDENTS = (
    "The API server has a new address",
    "Every pod is crash-looping",
    "Services fail on one node",
    "DNS fails on one node",
    "A NodePort fails from outside",
    "A Service works only sometimes",
)
TEAMS = ("Change kube-proxy under GitOps", "The same change on many clusters", "What changed?")
UPGRADE = ("Before an upgrade", "After an upgrade")


@pytest.fixture
def follow(cluster, kproxy, tmp_path):
    def run(title, **variables):
        """Return what the commands have printed."""

        def start(command):
            command += " --dry-run" if ONLY_DRY.search(command) else ""
            return cluster.popen("sh", "-c", command, env=kproxy.environment | VARIABLES | variables, cwd=tmp_path)

        return manual.follow(SECTIONS[title], start)

    return run


@pytest.mark.parametrize("title", [title for title in SECTIONS if title not in INCIDENTS + TEAMS + UPGRADE])
def test_on_a_healthy_cluster(follow, title):
    follow(title)


def test_the_tutorial_and_what_the_readme_shows(cluster, kproxy):
    def start(command):
        return cluster.popen("bash", "-c", f". {demo.BASHRC}; {command}", env=kproxy.environment)

    printed = "".join(manual.follow(section, start) for section in manual.sections("docs/tutorial.md").values())
    for page in ("README.md", "docs/services.md"):
        shown = re.search(r"(?s)```console\n(.*?)```", (toolchain.ROOT / page).read_text())[1].splitlines()
        assert manual.not_printed([line for line in shown if not line.startswith("$ ")], printed) == []


def await_failed_requests(cluster, code):
    for node in cluster.nodes.values():
        wait_for(lambda node=node: f'code="{code}"' in node.fetch("127.0.0.1", 10249, "/metrics"), "a failed request")


def test_the_address_has_moved(cluster, kproxy, gateway, follow):
    kproxy(f"set-server {gateway.url}")
    assert any("kube-proxy" in request.headers["User-Agent"] for request in gateway.requests)
    gateway.before = lambda request: status(403)
    gateway.drop_watches()
    await_failed_requests(cluster, "403")
    gateway.before = lambda request: None
    with traffic.service(cluster):
        watching = kproxy.start("status -o json")
        wait_for(lambda: "watching the error counters" in watching.stderr.readline(), "the watch")
    # The Service's removal reaches every node, which shows that the errors are past.
    assert "counted failed" not in finish(watching, 0).out

    gateway.close()
    gateway.drop_watches()
    await_failed_requests(cluster, "<error>")
    assert cluster.daemonset()["status"]["numberReady"] == 3
    result = kproxy("status --node node2 -o json", exits=1)
    assert result.states() == {"node2": "disconnected"}
    follow(INCIDENTS[0])


def test_every_pod_crashes(cluster, kproxy, follow):
    crash_every_pod(cluster)
    assert "would crash" in kproxy("status", exits=1).out
    assert "kubectl kproxy set-arg metrics-bind-address-" in kproxy.refuses("set-arg v=2").err
    follow(INCIDENTS[1])


def test_one_nodes_rules_are_gone(cluster, follow):
    with traffic.service(cluster):
        cluster.nodes["node2"].sh("iptables-nft -t nat -F")
        assert traffic.answering(cluster) == {"node1", "node3"}
        follow(INCIDENTS[2])
        assert traffic.answering(cluster) == set(cluster.nodes)


def test_one_node_drops_dns(cluster, follow):
    with with_rule(cluster.nodes["node2"], "iptables-nft -t raw", "OUTPUT -p udp --dport 53 -j DROP"):
        assert "table raw, chain OUTPUT" in follow(INCIDENTS[3])


def test_one_node_does_not_forward(cluster, follow):
    sysctl = "/proc/sys/net/ipv4/ip_forward"
    with meanwhile(cluster.nodes["node2"], f"echo 0 > {sysctl}", f"echo 1 > {sysctl}"):
        assert "net.ipv4.ip_forward is 0" in follow(INCIDENTS[4])


def test_one_nodes_rules_lead_to_a_stale_backend(cluster, follow):
    node = cluster.nodes["node2"]
    chain = re.search(r"shop/web:http -> .* -j (KUBE-SEP-\w+)", node.sh("iptables-nft-save -t nat"))[1]
    node.sh(f"iptables-nft -t nat -I {chain} -p tcp -j DNAT --to-destination 10.244.1.250:8080")
    assert re.search(r"10\.244\.1\.250:8080 .* stale", follow(INCIDENTS[5]))


def test_around_an_upgrade(cluster, kproxy, follow):
    kproxy("set-arg v=2")
    follow(UPGRADE[0])
    cluster.upgrade(cluster.minor)
    follow(UPGRADE[1])
    kproxy("verify v=2")


def test_a_change_through_git_is_verified_on_every_node_and_leaves_no_drift(cluster, kproxy, follow, tmp_path):
    with reconciler.running(cluster, kproxy, tmp_path) as git:
        generation = cluster.daemonset()["metadata"]["generation"]
        before = pod_ids(cluster)
        text = follow(TEAMS[0])
        assert "3 of 3 Ready nodes run the settings of kube-proxy.yaml" in text
        assert replaced(cluster, before) == set(cluster.nodes)
        assert all(cluster.fetch(node.address, 10249, "/proxyMode") for node in cluster.nodes.values())
        assert (cluster.daemonset()["metadata"]["generation"], git.drift()) == (generation, "")


def test_one_change_on_two_clusters(cluster, follow, tmp_path):
    with several.two_clusters(cluster, tmp_path) as (other, environment):
        assert "done: prod-a and prod-b" in follow(TEAMS[1], **environment)
        for each in (cluster, other):
            assert all(each.fetch(node.address, 10249, "/proxyMode") for node in each.nodes.values())


def test_what_changed(cluster, kproxy, follow):
    kproxy("set-env GOGC=50 --probe none")
    cluster.kubectl("set env daemonset/kube-proxy GOMAXPROCS=2")
    layouts.settle(cluster)
    edit_config(cluster, "enableProfiling: false", "enableProfiling: true")
    text = follow(TEAMS[2])
    assert re.search(r"kubectl-set +edited +daemonset/kube-proxy: GOMAXPROCS=2\n", text)
    assert re.search(r"colleague +edited +configmap/kube-proxy: profiling=true \(instead of false\)", text)
    assert 'GOGC: (unset) -> "50"' in text
    assert "set in the cluster, but not in the record: profiling and GOMAXPROCS" in text
