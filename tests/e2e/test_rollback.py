"""Changes that fail, on real nodes."""

import json
import time

import pytest

from tests.harness import traffic
from tests.harness.plugin import RECORD, contents, finish, pod_ids, replaced
from tests.harness.sandbox import wait_for

pytestmark = pytest.mark.unprobed
NODES = ("node1", "node2", "node3")
OTHER_PORT = "set-arg metrics-bind-address=0.0.0.0:19249 bind-address-hard-fail"


def rolled_back(cluster, kproxy, *words):
    before = contents(cluster)
    pods = pod_ids(cluster)
    result = kproxy(*words, exits=3)
    assert contents(cluster) == before
    assert len(replaced(cluster, pods)) == 1
    return result


def test_an_unknown_feature_gate(cluster, kproxy):
    result = rolled_back(cluster, kproxy, "set-arg feature-gates=NoSuchGate=true")
    assert "unrecognized feature gate: NoSuchGate" in result.err
    assert kproxy.history() == [("set-arg featureGates.NoSuchGate=true", "rolled-back")]
    assert "args" not in kproxy("export settings -o json").json
    assert "already rolled back" in kproxy("undo").out


def test_a_proxy_that_goes_nowhere_and_never_crashes(cluster, kproxy):
    setting = "set-env HTTPS_PROXY=http://user:hunter2@127.0.0.1:9"
    refusal = kproxy.refuses(setting)
    assert "no-proxy add 10.231.0.1" in refusal.err
    result = rolled_back(cluster, kproxy, f"{setting} --force --node-timeout 8s --debug")
    assert "--force overrides: kube-proxy would reach the API server" in result.err
    assert "proxyconnect" in result.err
    stored = json.dumps([cluster.configmap(RECORD), cluster.api("GET", "/api/v1/events")])
    assert "hunter2" not in refusal.text + result.text + stored


@pytest.mark.more
def test_a_forced_nodeport_range_that_the_check_catches(cluster, kproxy):
    with traffic.service(cluster):
        check = f"for n in $KPROXY_NODES; do busybox nc -w 2 10.231.0.1${{n#node}} {traffic.NODE_PORT} -e true; done"
        assert "matches no address" in kproxy.refuses("set-arg nodeport-addresses=198.51.100.0/24").err
        result = rolled_back(cluster, kproxy, "set-arg nodeport-addresses=198.51.100.0/24 --force --check", check)
        assert "the --check command exited with code 1 after node1" in result.err
        assert kproxy("set-arg nodeport-addresses=10.231.0.0/24 --check", check).err.count("check passed") == 4


def test_an_image_that_cannot_be_pulled(cluster, kproxy):
    assert "ImagePull" in rolled_back(cluster, kproxy, "set-image --repository 127.0.0.1:9/nowhere").err


def test_a_failure_on_only_the_last_node_is_rolled_back_on_all(cluster, kproxy):
    before = contents(cluster)
    with traffic.listening(cluster.nodes["node3"], ("0.0.0.0", 19249)):
        result = kproxy(f"{OTHER_PORT} -o json", exits=3)
    assert result.states() == {"node1": "verified", "node2": "verified", "node3": "failed"}
    assert "node3" in result.json["error"]
    assert "address already in use" in result.json["error"]
    assert result.states("restored") == dict.fromkeys(NODES, "verified")
    assert contents(cluster) == before
    assert all(node.fetch("127.0.0.1", 10249, "/proxyMode") for node in cluster.nodes.values())


def test_an_untouched_pod_whose_container_restarted_onto_the_new_file_is_replaced(cluster, kproxy, tmp_path):
    node = cluster.nodes["node3"]
    pods = pod_ids(cluster)
    check = f"touch {tmp_path}/reached; until [ -e {tmp_path}/go ]; do sleep 0.1; done; exit 1"
    process = kproxy.start("set-arg metrics-bind-address=127.0.0.1:19249 --no-trial --check", check)
    wait_for((tmp_path / "reached").exists, "the canary")
    file = f"/var/lib/kubelet/pods/{pods['node3']}/volumes/*/kube-proxy/config.conf"

    def has_new_file():
        # A change to the pod makes the kubelet refresh its volumes now, and not within the minute.
        cluster.kubectl(f"annotate --overwrite pod {cluster.pods()['node3']['metadata']['name']} poke={time.time()}")
        return "19249" in node.sh(f"cat {file}")

    wait_for(has_new_file, "the new file to reach node3")
    node.sh(f"kill -9 {node.kube_proxy_pid()}")
    wait_for(lambda: node.fetch("127.0.0.1", 19249, "/proxyMode"), "the restarted container")
    (tmp_path / "go").touch()
    finish(process, 3)
    assert replaced(cluster, pods) == {"node1", "node3"}
    assert node.fetch("127.0.0.1", 10249, "/proxyMode") == "iptables"


def test_a_verified_node_that_crashes_later_fails_the_change(cluster, kproxy):
    node = cluster.nodes["node1"]
    process = kproxy.start("set-arg profiling --soak 60s")
    wait_for(lambda: "node1 (canary): watching" in process.stderr.readline(), "the soak")
    node.sh(f"kill -9 {node.kube_proxy_pid()}")
    assert "failed on node1" in finish(process, 3).err


def test_no_connection_is_lost_to_a_mode_that_the_canary_cannot_run(cluster, kproxy, no_ipvs):
    with traffic.service(cluster):
        kproxy("set-mode nftables")
        before = contents(cluster), pod_ids(cluster)
        with traffic.steady_connections(cluster) as (made, lost):
            kproxy("set-mode ipvs --canary-node node2", exits=3)
        assert (contents(cluster), pod_ids(cluster)) == before
        assert (set(made), set(lost)) == (set(NODES), set())
        assert traffic.answering(cluster) == set(NODES)
