"""Other writers, missing permissions, dead nodes and a failing API server, on real nodes."""

import itertools
import json
import threading
import time

import pytest

from tests.harness import layouts, traffic, users
from tests.harness.cluster import CORE, DAEMONSETS
from tests.harness.gateway import status
from tests.harness.plugin import contents, edit_config, finish, pod_ids, replaced
from tests.harness.sandbox import wait_for

pytestmark = pytest.mark.unprobed
ALL_VERIFIED = dict.fromkeys(("node1", "node2", "node3"), "verified")


def once(gateway, matches, action):
    """Act just before the first request that matches is passed on."""
    done = threading.Event()

    def before(request):
        if request.is_write and matches(request) and not done.is_set():
            done.set()
            action()

    gateway.before = before
    return done


def test_of_two_runs_started_together_one_wins(cluster, kproxy, gateway):
    both_ready = threading.Barrier(2, timeout=60)
    gateway.before = lambda r: (
        r.is_write and r.method == "POST" and "configmaps" in r.path and both_ready.wait() and None
    )
    settings = ["profiling=true", "bind-address-hard-fail=true"]
    results = [finish(p, (0, 2)) for p in [kproxy.start(f"set-arg {s}", env=gateway.env) for s in settings]]
    assert sorted(result.code for result in results) == [0, 2]
    winner = [result.code for result in results].index(0)
    assert "kubernetes-super-admin on " in results[1 - winner].err
    assert kproxy.history() == [(f"set-arg {settings[winner]}", "done")]
    kproxy(f"verify {settings[winner]}")


def test_edits_by_others_between_the_read_and_the_write_are_kept(cluster, kproxy, gateway):
    def colleague():
        edit_config(cluster, "portRange:", "# ask before changing\nportRange:")
        patch = {"spec": {"template": {"metadata": {"labels": {"team": "net"}}}}}
        cluster.api("PATCH", f"{DAEMONSETS}/kube-proxy", patch)

    happened = once(gateway, lambda request: request.path.startswith(f"{CORE}/configmaps/kube-proxy"), colleague)
    kproxy("set-arg profiling v=2", env=gateway.env)
    assert happened.is_set()
    kproxy("undo")
    spec, data = contents(cluster)
    assert "# ask before changing\n" in data["config.conf"]
    assert "enableProfiling: false" in data["config.conf"]
    assert spec["template"]["metadata"] == {"labels": {"k8s-app": "kube-proxy", "team": "net"}}


def test_a_trial_from_so_far_away_that_the_controller_is_quicker_than_a_round_trip(cluster, kproxy, gateway):
    made = []

    def is_refilled():
        pods = cluster.api("GET", f"{CORE}/pods?fieldSelector=spec.nodeName=node1")["items"]
        return any("generateName" in pod["metadata"] and "deletionTimestamp" not in pod["metadata"] for pod in pods)

    def before(request):
        if request.is_write and request.path.startswith(f"{CORE}/pods"):
            time.sleep(2)
            if request.method == "POST":
                wait_for(lambda: made or is_refilled(), "the first race to be lost")
                made.append(request)

    gateway.before = before
    kproxy("set-arg profiling --node node1 --for 5m", env=gateway.env)
    assert len(made) > 1
    assert "Types of profiles" in cluster.nodes["node1"].fetch("127.0.0.1", 10249, "/debug/pprof/")
    kproxy("undo")


def test_a_trial_waits_for_the_port_of_a_pod_that_is_slow_to_end(bare, kproxy):
    objects = layouts.kubeadm(bare)
    layouts.container(objects[0])["lifecycle"] = {"preStop": {"sleep": {"seconds": 12}}}
    layouts.install(bare, objects)
    kproxy("set-arg profiling --node node1 --for 5m --node-timeout 15s")
    assert "Types of profiles" in bare.nodes["node1"].fetch("127.0.0.1", 10249, "/debug/pprof/")


def test_a_conflict_that_changes_the_plan_stops_it(cluster, kproxy, gateway):
    pods = pod_ids(cluster)
    once(
        gateway,
        lambda r: "/configmaps/kube-proxy" in r.path,
        lambda: edit_config(cluster, 'mode: ""', "mode: nftables"),
    )
    assert "the diff above is out of date" in kproxy("set-arg masquerade-all", exits=3, env=gateway.env).err
    assert "masqueradeAll: true" not in contents(cluster)[1]["config.conf"]
    assert replaced(cluster, pods) == {"node1"}  # the trial's


@pytest.mark.parametrize(("theirs", "code"), [('""', 3), ("127.0.0.1:19249", 4)])
def test_someone_overwrites_our_edit_during_the_rollout(cluster, kproxy, gateway, theirs, code):
    deletions = itertools.count(1)
    once(
        gateway,
        lambda request: request.method == "DELETE" and "/pods/kube-proxy" in request.path and next(deletions) == 2,
        lambda: edit_config(cluster, "metricsBindAddress: 0.0.0.0:10249", f"metricsBindAddress: {theirs}"),
    )
    result = kproxy("set-arg metrics-bind-address=0.0.0.0:10249", exits=code, env=gateway.env)
    assert "field manager colleague changed metricsBindAddress" in result.err
    spec, data = contents(cluster)
    assert f"metricsBindAddress: {theirs}\n" in data["config.conf"]
    assert spec["updateStrategy"]["type"] == "RollingUpdate"
    assert not any(cluster.fetch(node.address, 10249) for node in cluster.nodes.values())


def test_busy_and_failing_answers_lost_answers_dropped_and_expired_watches_and_an_expired_token(
    cluster, kproxy, gateway
):
    counter = itertools.count()
    lost = set()
    token = cluster.home / "rotating-token"
    token.write_text("first\n")
    expired = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410}}) + "\n"

    def before(request):
        if request.headers["Authorization"] != f"Bearer {token.read_text().strip()}":
            return status(401)
        if not gateway.writes():
            return None
        if request.method == "DELETE":
            gateway.drop_watches()
            token.write_text(f"after-{len(gateway.writes())}\n")
        turn = next(counter) % 7
        if turn == 5 and "watch=true" in request.path:
            return f"HTTP/1.1 200 OK\r\nContent-Length: {len(expired)}\r\n\r\n{expired}".encode()
        return {1: status(429, retry_after=1), 3: status(503)}.get(turn)

    def lose_each_writes_first_answer(request):
        what = request.path, b"OnDelete" in request.body, b'"done' in request.body, b"template" in request.body
        return request.is_write and what not in lost and not lost.add(what)

    gateway.before = before
    gateway.after = lose_each_writes_first_answer
    env = users.kubeconfig(cluster, {"tokenFile": str(token)}, server=gateway.url)
    assert kproxy("set-arg profiling --probe none -o json", env=env).states() == ALL_VERIFIED
    assert kproxy.history() == [("set-arg profiling=true", "done")]
    assert cluster.daemonset()["spec"]["updateStrategy"]["type"] == "RollingUpdate"


def test_the_api_server_restarts_during_the_rollout(cluster, kproxy):
    process = kproxy.start("set-arg profiling -o json")
    wait_for(lambda: "(canary)" in process.stderr.readline(), "the canary")
    cluster.stop("apiserver")
    cluster.start("apiserver")
    assert finish(process, 0).states() == ALL_VERIFIED


def test_a_kubelet_that_stopped_just_before_neither_stalls_nor_fails_the_change(cluster, kproxy):
    cluster.nodes["node1"].stop("kubelet")
    try:
        result = kproxy("set-arg profiling --canary-node node1 -o json")
        assert result.states() == ALL_VERIFIED | {"node1": "skipped"}
        assert "node2 verified (canary)" in result.err
        assert kproxy("set-arg v=1 -o json").states() == ALL_VERIFIED | {"node1": "skipped"}
    finally:
        cluster.nodes["node1"].start("kubelet")
    wait_for(lambda: "node1" in cluster.ready_nodes(), "node1 to come back")
    layouts.settle(cluster)
    assert kproxy("verify profiling v=1 -o json").states() == ALL_VERIFIED


@pytest.mark.more
def test_without_port_forward_the_rollout_works_and_is_unproven(cluster, kproxy):
    env = users.from_the_docs(cluster, "change", without=[("get", "pods/portforward"), ("create", "pods/portforward")])
    cluster.sh("nft add table void; nft add chain void arriving '{type filter hook input priority 0;}'")
    try:
        cluster.sh("nft add rule void arriving tcp dport 6444 drop")
        result = kproxy("set-server https://10.231.0.1:6444 --node-timeout 12s -o json", exits=3, env=env)
    finally:
        cluster.sh("nft delete table void")
    assert (result.states().keys(), result.states("restored").keys()) == ({"node1"}, {"node1"})
    result = kproxy("set-arg profiling --max-unavailable 2 -o json", exits=5, env=env)
    assert set(result.states().values()) == {"unproven"}
    kproxy("verify profiling")
    kproxy("verify profiling", exits=5, env=env)
    pods = pod_ids(cluster)
    assert "nothing to do" in kproxy("set-arg profiling", exits=5, env=env).out
    assert pod_ids(cluster) == pods


def test_the_documented_permissions_are_enough(cluster, kproxy):
    changer = users.from_the_docs(cluster, "change")
    for line in ("set-mode nftables", "set-env TOKEN=one", "set-env TOKEN=two", "undo", "no-proxy sync --dry-run"):
        assert "cannot" not in kproxy(line, env=changer).err
    assert cluster.nodes["node1"].kube_proxy_environment()["TOKEN"] == "one"
    kproxy("set-arg v=5 --node node2 --for 5s", env=users.from_the_docs(cluster, "change-trial"))
    kproxy("undo")
    looker = users.from_the_docs(cluster, "look")
    for line in ("status", "get", "verify proxy-mode=nftables", "history", "diff", "no-proxy list", "export settings"):
        assert "cannot" not in kproxy(line, env=looker).text
    kproxy.refuses("restart", env=looker)


@pytest.mark.more
def test_a_node_that_was_failing_before_does_not_roll_a_good_change_back(cluster, kproxy):
    with traffic.listening(cluster.nodes["node1"], ("0.0.0.0", 19249)):
        edit_config(cluster, 'metricsBindAddress: ""', "metricsBindAddress: 0.0.0.0:19249")
        edit_config(cluster, "bindAddressHardFail: false", "bindAddressHardFail: true")
        cluster.kubectl("delete pods -l k8s-app=kube-proxy")
        kproxy("verify bind-address-hard-fail --node node2 --node node3 --timeout 60s")
        wait_for(lambda: "CrashLoopBackOff" in str(cluster.pods().get("node1")), "a crash loop")
        assert "address already in use" in kproxy("status", exits=1).out
        result = kproxy("set-arg profiling -o json", exits=5)
    assert result.states() == {"node1": "failed", "node2": "verified", "node3": "verified"}
    assert "node2 verified (canary)" in result.err
