"""A cluster that is in use comes to no harm, and the exit code is true of its traffic."""

import json
from contextlib import ExitStack

import pytest

from tests.harness import images, layouts, users, webhook, workloads
from tests.harness.cluster import CORE
from tests.harness.faults import meanwhile, paused_scheduler
from tests.harness.plugin import contents, finish, pod_ids, replaced, written
from tests.harness.sandbox import wait_for

NODES = ("node1", "node2", "node3")
CRASHING = "set-arg feature-gates=Nope=true"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


def with_requests(cluster):
    objects = layouts.kubeadm(cluster)
    layouts.container(objects[0])["resources"] = {"requests": {"cpu": "100m"}}
    return objects


def test_changes_and_a_rollback_on_full_nodes_lose_no_connection_and_no_pod(bare, kproxy):
    layouts.install(bare, with_requests(bare))
    with (
        workloads.without_free_cpu(bare, *NODES),
        workloads.at_max_pods(bare, "node1", "node2"),
        workloads.steady_traffic(bare) as (made, lost),
    ):
        result = kproxy("set-arg metrics-bind-address=0.0.0.0:10249")
        assert "node3 verified (canary)" in result.err
        assert "Service traffic works on node3" in result.out
        assert "traffic was not tested on node1" in kproxy("set-env A=1 --canary-node node1").out
        kproxy(f"{CRASHING} --canary-node node2", exits=3)
        assert "so other pods would be evicted" in kproxy.refuses("set-resources --requests=cpu=200m").err
    assert (len(made), lost) == (7, {})


def test_nor_does_a_daemonset_that_surges(bare, kproxy):
    objects = with_requests(bare)
    objects[0]["spec"]["updateStrategy"]["rollingUpdate"] = {"maxSurge": 1, "maxUnavailable": 0}
    layouts.install(bare, objects)
    before = contents(bare)
    with workloads.without_free_cpu(bare, "node2"):
        kproxy("set-arg profiling --node node2 --for 5m --probe none")
        assert contents(bare) == before
        kproxy("undo --probe none")
    assert contents(bare) == before


def test_a_long_sync_period_does_not_turn_the_traffic_test_off(bare, kproxy):
    layouts.install(bare, layouts.with_config(bare, "minSyncPeriod: 0s", "minSyncPeriod: 20s"))
    pods = pod_ids(bare)
    result = kproxy("set-arg iptables-min-sync-period=30m iptables-sync-period=1h -o json", exits=3)
    assert [(node["name"], node["reason"]) for node in result.json["nodes"]] == [("node1", "TrafficDead")]
    assert replaced(bare, pods) == {"node1"}


def test_traffic_that_failed_before_is_named_with_whether_it_works_now(cluster, kproxy):
    node = cluster.nodes["node1"]
    rule = "OUTPUT -d 10.96.0.0/12 -j DROP"
    with meanwhile(node, f"iptables-nft -t raw -I {rule}", f"iptables-nft -t raw -D {rule}"):
        result = kproxy("restart --node node1 --node-timeout 6s", exits=5)
        assert "failed before this change, and still fails" in " ".join(result.out.split())
        result = kproxy("set-arg v=2 --node-timeout 6s", exits=5)
        assert "node2 verified (canary)" in result.err
        assert (
            "node1 not verified: traffic to the DNS Service (UDP), an existing Service and a new ClusterIP failed"
            in result.out
        )
    node.sh("iptables-nft -t nat -F")
    assert "Service traffic works again on node1" in kproxy("restart --node node1 --node-timeout 10s").out


def test_a_scheduler_that_stops_after_the_write_costs_one_node_and_leaves_no_trial(cluster, kproxy, gateway):
    with ExitStack() as stack:

        def pause(request):
            if request.method == "PATCH" and "configmaps/kube-proxy" in request.path and "dryRun" not in request.path:
                gateway.after = lambda request: None
                stack.enter_context(paused_scheduler(cluster))

        gateway.after = pause
        kproxy("set-arg profiling --node-timeout 6s --probe none", exits=4, env=gateway.env)
        assert {name for name, node in cluster.nodes.items() if not node.has_synced()} == {"node1"}
        assert [pod for pod in cluster.pods().values() if "activeDeadlineSeconds" in pod["spec"]] == []
    kproxy("resume --probe none", exits=3)


def test_a_webhook_that_is_down_is_found_before_any_write(sim, sim_kproxy):
    with webhook.registered(sim, 1):
        assert "failed calling webhook" in sim_kproxy.refuses("set-arg v=2").err
        sim_kproxy.refuses("restart", env=users.from_the_docs(sim, "change-trial"))


@pytest.mark.parametrize(("limit", "exit"), [("2", 2), ("3", 0)], ids=["exceeded", "full"])
def test_so_is_a_quota_that_is_exceeded(sim, sim_kproxy, limit, exit):
    sim.api("POST", f"{CORE}/resourcequotas", {"metadata": {"name": "few"}, "spec": {"hard": {"pods": limit}}})
    try:
        sim.api(
            "PATCH", f"{CORE}/resourcequotas/few/status", {"status": {"hard": {"pods": limit}, "used": {"pods": "3"}}}
        )
        wait_for(lambda: webhook.is_in_effect(sim), "the quota")
        assert "exceeded quota" in sim_kproxy("set-arg v=2 --dry-run", exits=exit).err
    finally:
        sim.api("DELETE", f"{CORE}/resourcequotas/few")


@pytest.mark.parametrize(
    ("allows", "exit"), [("false", 2), ("request.userInfo.username.endsWith('daemon-set-controller')", 0)]
)
def test_a_policy_is_judged_by_what_it_tells_the_controller(sim, sim_kproxy, allows, exit):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": allows}]}
    binding = {"policyName": "test", "validationActions": ["Deny"]}
    sim.api("POST", f"{POLICIES}ies", {"metadata": {"name": "test"}, "spec": policy})
    sim.api("POST", f"{POLICIES}ybindings", {"metadata": {"name": "test"}, "spec": binding})
    try:
        wait_for(lambda: webhook.is_in_effect(sim), "the policy")
        assert "may be rejected too" not in sim_kproxy("set-arg v=2 --dry-run", exits=exit).err
    finally:
        sim.api("DELETE", f"{POLICIES}ybindings/test")
        sim.api("DELETE", f"{POLICIES}ies/test")
        wait_for(lambda: not webhook.is_in_effect(sim), "the policy to go")


@pytest.mark.unprobed
def test_what_a_webhook_adds_is_noted_and_fails_nothing(cluster, kproxy):
    image = images.kube_proxy_name(cluster.minor)

    def rewrite(container):
        variables = {entry["name"]: entry for entry in container.get("env", [])}
        entries = [*filter(None, [variables.get("NO_PROXY", {}).get("value")]), ".injected"]
        variables["NO_PROXY"] = {"name": "NO_PROXY", "value": ",".join(entries)}
        return container | {"image": image, "env": list(variables.values())}

    with webhook.rewriting(cluster, rewrite):
        assert (
            f"an admission webhook or policy changes image to {image}"
            in kproxy("set-image --repository upstream.example").err
        )
        assert (
            "an admission webhook or policy changes NO_PROXY to .corp.example,.injected"
            in kproxy("no-proxy add .corp.example").err
        )
        assert "nothing to do" in kproxy("no-proxy add .corp.example").out
        kproxy("undo --max-unavailable 2")
        kproxy("status")


@pytest.mark.unprobed
def test_a_pod_that_misses_its_sigterm_does_not_fail_a_trial_that_needs_its_ports(bare, kproxy):
    objects = layouts.with_config(bare, "bindAddressHardFail: false", "bindAddressHardFail: true")
    container = layouts.container(objects[0])
    container["command"] = ["sh", "-c", f"{' '.join(container['command'])} 2>&1 | tee /tmp.log"]
    objects[0]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 4
    layouts.install(bare, objects)
    assert "writing the change" in kproxy("set-arg profiling --max-unavailable 2").err


def test_values_that_would_break_traffic_are_refused(cluster, kproxy):
    assert "externalTrafficPolicy Local: shop/ingress" in kproxy.refuses("set-arg cluster-cidr=10.0.0.0/8").err
    error = kproxy.refuses("set-arg conntrack-max-per-core=1 conntrack-min=1000 --dry-run").err
    assert "to 1000 entries on node1, node2 and node3, below kube-proxy's default minimum" in " ".join(error.split())


@pytest.mark.unprobed
def test_a_liveness_probe_that_fails_late_costs_one_node_and_status_says_to_wait(cluster, kproxy):
    before = contents(cluster)
    pods = pod_ids(cluster)
    probe = {"exec": {"command": ["cat", "/nowhere"]}, "initialDelaySeconds": 12, "periodSeconds": 1}
    patch = {"spec": {"template": {"spec": {"containers": [{"name": "kube-proxy", "livenessProbe": probe}]}}}}
    process = kproxy.start("patch -p", json.dumps(patch))
    wait_for(lambda: replaced(cluster, pods), "the trial")
    status = " ".join(kproxy("status", exits=5).out.split())
    assert ("is rolling out change 1" in status, "wait until" in status, "undo" in status) == (True, True, False)
    finish(process, 3)
    assert (contents(cluster), replaced(cluster, pods)) == (before, {"node1"})


def test_syncs_that_fail_already_are_named_first_and_a_repeated_value_agrees_with_verify(cluster, kproxy):
    for node in cluster.nodes.values():
        node.sh(f"rm /proc/{node.kube_proxy_pid()}/root/usr/sbin/iptables-restore")
    cluster.kubectl("create service clusterip -n default wakes --tcp=80")
    cluster.kubectl("delete service -n default wakes")
    for name in NODES:
        pod = cluster.pods()[name]["metadata"]["name"]
        wait_for(lambda pod=pod: "Failed to execute iptables-restore" in cluster.kubectl(f"logs {pod}"), "a failure")
    before = written(cluster)
    assert "warning: kube-proxy is already failing on node1" in kproxy("set-arg v=2 --dry-run").err
    kproxy("verify profiling=false", exits=5)
    kproxy("set-arg profiling=false", exits=5)
    assert written(cluster) == before


def test_with_an_image_like_that_of_eks_old_rules_are_unknown(cluster, kproxy):
    cluster.nodes["node3"].load(images.kube_proxy(cluster.minor, "eks"))
    image = images.kube_proxy_name(cluster.minor, "eks")
    (row,) = kproxy(f"cleanup --node node3 --image {image} -o json", exits=5).json["nodes"]
    assert (row["state"], "the image does not have nft and cat" in row["detail"]) == ("unknown", True)
