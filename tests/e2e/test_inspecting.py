"""status, get and verify, with real kube-proxy in each of its shapes."""

import signal

import pytest

from tests.harness import images, layouts, workloads
from tests.harness.cluster import CORE
from tests.harness.plugin import deliver, edit_config, finish, written
from tests.harness.sandbox import wait_for

pytestmark = pytest.mark.unprobed

NO_WORKLOADS = f"{CORE}/pods?labelSelector=!{workloads.LABEL}"


def rows(result):
    return [(v["configured"], v["source"], v["running"], v["nodes"]) for v in result.json["values"]]


@pytest.mark.parametrize(
    ("layout", "source"), [(layouts.kubeadm, "file"), (layouts.talos, "flag"), (layouts.eks, "file")]
)
def test_a_daemonset(bare, kproxy, layout, source):
    layouts.install(bare, layout(bare))
    before = written(bare)
    found = rows(kproxy("get conntrack-max-per-core kube-api-burst -o json"))
    assert found == [("0", source, "0", list(bare.nodes)), ("10", "default", "10", list(bare.nodes))]
    kproxy("verify conntrack-max-per-core=0 proxy-mode=iptables kube-api-burst-")
    assert "the process runs with proxy-mode=iptables" in kproxy("verify proxy-mode=nftables", exits=1).out
    assert kproxy("status -l kubernetes.io/hostname=node2 -o json").states() == {"node2": "ok"}
    assert written(bare) == before
    if layout is layouts.eks:
        odd = "a b'c\"; $HOME `id` > *"
        kproxy("set-arg", f"vmodule={odd}=2", "v=3")
        node = bare.nodes["node1"]
        assert f"--vmodule={odd}=2" in node.sh(f"cat /proc/{node.kube_proxy_pid()}/cmdline").split("\0")


@pytest.mark.more
def test_what_is_ignored_is_reported_with_the_command_that_fixes_it(bare, kproxy):
    objects = layouts.kubeadm(bare)
    layouts.container(objects[0])["command"].append("--proxy-mode=nftables")
    objects[1]["data"]["config.conf"] += "\nEnableProfiling: true\n"
    layouts.install(bare, objects)
    result = kproxy("get proxy-mode -o json")
    assert rows(result) == [("iptables", "default", "iptables", list(bare.nodes))]
    assert "--proxy-mode=nftables is ignored" in result.err
    edit_config(bare, "burst: 0", "burst: 33")
    bare.kubectl(f"delete pod {bare.pods()['node1']['metadata']['name']}")
    kproxy("verify kube-api-burst=33 --node node1 --timeout 60s")
    assert rows(kproxy("get kube-api-burst -o json")) == [
        ("33", "file", "33", ["node1"]),
        ("33", "file", "10", ["node2", "node3"]),
    ]
    problems = kproxy("status -o json", exits=1).json["findings"]
    assert "runs as 10 on node2 and node3" in problems[2]["message"]
    for problem in problems:
        kproxy(problem["hint"].removeprefix("kubectl kproxy "))
    assert "no problem found" in kproxy("status").out
    kproxy("verify proxy-mode=nftables profiling")


def test_failing_syncs_fail_a_rollout_and_show_in_status(bare, kproxy):
    objects = layouts.kubeadm(bare)
    # With BREAK set, IPv4 restores fail, and the pod stays Ready.
    wrapper = '#!/bin/sh\n[ -z "$BREAK" ] || exit 1\nexec /usr/sbin/iptables-restore "$@"\n'
    script = 'B=/usr/lib/busybox; $B mkdir /w; printf %s "$WRAPPER" > /w/iptables-restore; $B chmod +x /w/*; '
    own = layouts.container(objects[0])
    own["command"] = ["sh", "-c", f"{script}PATH=/w:$PATH exec kube-proxy " + " ".join(own["command"][1:])]
    own["env"].append({"name": "WRAPPER", "value": wrapper})
    layouts.install(bare, objects)
    assert "the rules cannot be applied" in kproxy("set-env BREAK=1 --no-rollback", exits=4).err
    assert kproxy("status -o json", exits=1).states() == {"node1": "failing", "node2": "ok", "node3": "ok"}


def test_static_pods(bare, kproxy):
    layouts.remove(bare)
    try:
        for name, node in bare.nodes.items():
            layouts.static_pod(bare, node, *([] if name == "node3" else ["--profiling"]))
        kproxy("verify proxy-mode=iptables --timeout 60s")
        assert rows(kproxy("get profiling -o json")) == [
            ("true", "flag", "true", ["node1", "node2"]),
            ("false", "default", "false", ["node3"]),
        ]
        kproxy("verify profiling", exits=1)
        assert "nodes differ in profiling" in kproxy("status", exits=1).out
        assert "static pod on 3 nodes" in kproxy.refuses("set-arg profiling").err
    finally:
        for node in bare.nodes.values():
            (node.home / "manifests/kube-proxy.yaml").unlink()
        wait_for(lambda: not bare.api("GET", NO_WORKLOADS)["items"], "the static pods to go")


@pytest.fixture
def processes(bare):
    layouts.remove(bare)
    try:
        for node in bare.nodes.values():
            layouts.plain_process(bare, node, "profiling=true")
        yield bare
    finally:
        for name, node in bare.nodes.items():
            node.stop("kube-proxy")
            bare.kubectl(f"annotate node {name} k3s.io/node-args-")


def test_a_plain_process_as_k3s_has_it(processes, kproxy, gateway):
    cluster = processes
    pod = {
        "nodeName": "node1",
        "hostNetwork": True,
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "c", "image": images.PAUSE}],
    }
    cluster.api("POST", f"{CORE}/pods", {"metadata": {"name": "neighbour"}, "spec": pod})
    cluster.kubectl("wait --for=condition=Ready pod/neighbour --timeout=60s")

    result = kproxy("get profiling -o json", exits=5)
    assert rows(result) == [("true", "node-args", "true", ["node1"]), ("true", "node-args", None, ["node2", "node3"])]
    assert "join-secret" not in result.text + kproxy("status -o json", exits=5).text
    kproxy("verify profiling", exits=5)
    kproxy("verify profiling=false", exits=1)
    kproxy(f"verify profiling --probe-image {images.PAUSE}")
    assert "name an image with --probe-image" in kproxy("probe", exits=5).out
    assert kproxy(f"probe --node node2 --probe-image {images.PAUSE} -o json").states() == {"node2": "ok"}
    assert "did not start" in kproxy("verify profiling --probe-image 127.0.0.1:9/nothing", exits=5).out

    gateway.after = lambda request: request.is_write and request.method == "POST" and deliver(process, signal.SIGTERM)
    process = kproxy.start(f"status --probe-image {images.PAUSE}", env=gateway.env)
    finish(process, 2)
    assert [item["metadata"]["name"] for item in cluster.api("GET", NO_WORKLOADS)["items"]] == ["neighbour"]


def test_logs_by_node_and_through_a_crash(cluster, kproxy):
    assert {line.split()[0] for line in kproxy("logs --tail 1").out.splitlines()} == {"[node1]", "[node2]", "[node3]"}
    assert "has not restarted" in kproxy("logs --node node2 --previous", exits=5).err
    first = kproxy("logs --node node2").out.splitlines()[0]
    following = kproxy.start("logs --node node2 -f")
    assert following.stdout.readline().rstrip() == first
    node = cluster.nodes["node2"]
    node.sh(f"kill -KILL {node.kube_proxy_pid()}")
    again = wait_for(
        lambda: "Using iptables proxy" in (line := following.stdout.readline()) and line, "a new start", pause=0
    )
    following.send_signal(signal.SIGINT)
    finish(following, 0)
    assert again.rstrip() != first
    assert kproxy("logs --node node2 --previous").out.splitlines()[0] == first
