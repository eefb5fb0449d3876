"""A kube-proxy that Argo CD manages, in the simulator."""

import pytest

from kubectl_kproxy.syntax import go_yaml
from tests.simulator import faults as f
from tests.simulator.world import World

GOOD = "enableProfiling: true\n"
BAD = "featureGates: {Nope: true}\n"


@pytest.fixture
def owned(world):
    f.Adopted().arm(world, None)
    return world


def commit(world, lines):
    f.Syncs(lines).arm(world, None)
    world.wait(2)


def written(run):
    return {resource for _, resource, item in run.writes if "record" not in item["metadata"]["name"]} - {"events"}


def test_restart_loads_a_commit_by_deleting_pods_and_can_be_paused(owned):
    commit(owned, GOOD)
    first = owned.run("restart --canary-only")
    second = owned.run("resume")
    assert (first.exit, set(first.touched), second.exit, set(second.touched)) == (4, {"node1"}, 0, {"node2", "node3"})
    assert written(first) == written(second) == {"pods"}
    assert owned.run("verify profiling=true").exit == 0


def test_a_bad_commit_costs_one_node_however_often_it_is_tried(owned):
    commit(owned, BAD)
    for line in ("restart", "restart --max-unavailable 100%", "resume", "undo"):
        run = owned.run(line)
        assert (run.exit, set(run.touched), written(run)) == (4, {"node1"}, {"pods"})
    assert "resume" not in owned.run("status").text
    commit(owned, "")
    assert (owned.run("undo").exit, len(owned.serving)) == (0, 3)


def test_a_commit_during_a_restart_stops_it(owned):
    commit(owned, GOOD)
    run = owned.run("restart", f.Syncs(BAD).after_deletion(2))
    assert (run.exit, "node3" in run.touched) == (4, False)
    assert "changed configmap/kube-proxy during the restart" in run.report.error


def test_a_daemonset_that_surges_is_not_restarted_without_its_strategy_held():
    with World(updateStrategy={"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}) as world:
        assert "maxSurge" in world.run("restart", f.Adopted()).report.error


def test_status_lets_git_win_and_gives_advice_that_is_not_refused(owned):
    assert owned.run("set-arg kube-api-burst=40 --ignore-owner").exit == 0
    commit(owned, GOOD)
    status = owned.run("status")
    assert {each["hint"] for each in status.json["findings"]} == {"kubectl kproxy restart", ""}
    assert "Argo CD manages this DaemonSet (annotation argocd.argoproj.io/tracking-id), and has replaced" in status.text
    assert (status.exit, owned.run("restart").exit, owned.run("status").exit) == (1, 0, 0)


def test_advice_to_change_a_setting_goes_through_git(owned):
    commit(owned, "metricsBindAddress: banana\n")
    for line in ("status", "restart"):
        assert "set-arg metrics-bind-address- --edit FILE" in owned.run(line).text


def test_a_dry_run_prints_every_finding_and_ignore_owner_overrides_only_ownership(owned):
    line = "set-arg metrics-bind-address=0.0.0.0:10249 nodeport-addresses=198.51.100.0/24"
    reasons = [each["reason"] for each in owned.run(f"{line} --dry-run").json["findings"]]
    assert {"MetricsExposed", "MissesNodes", "Overwritten"} <= set(reasons)
    run = owned.run(f"{line} --ignore-owner")
    assert (run.exit, run.json["findings"][-1]["reason"], run.json["context"]) == (2, "MissesNodes", "simulated")


def test_a_patch_never_prints_a_credential(owned):
    run = owned.run("set-env HTTPS_PROXY=http://u:hunter2@proxy --dry-run -o patch --force")
    assert (run.exit, "would print a credential" in run.report.error) == (2, True)


def test_verify_sees_a_value_that_git_has_reverted_and_a_node_still_runs(owned, tmp_path):
    commit(owned, GOOD)
    owned.run("restart")
    commit(owned, "")
    file = tmp_path / "kube-proxy.yaml"
    file.write_text(
        go_yaml.dump(
            {
                "kind": "ConfigMap",
                "metadata": {"name": "kube-proxy"},
                "data": {"config.conf": owned.files["config.conf"]},
            }
        )
    )
    assert [owned.run(line).exit for line in (f"diff -f {file}", f"verify -f {file}", "restart")] == [0, 1, 0]
    assert owned.run(f"verify -f {file}").exit == 0
    commit(owned, GOOD)
    assert owned.run(f"diff -f {file}").json["missing"] == ["profiling-"]


def test_what_kubeadm_fills_in_is_no_difference(world, tmp_path):
    file = tmp_path / "kubeadm.yaml"
    file.write_text(
        "{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration}\n---\nkind: KubeProxyConfiguration\n"
    )
    assert [world.run(f"{verb} -f {file}").exit for verb in ("diff", "verify")] == [0, 0]


def test_a_commit_during_a_pause_gets_a_canary_of_its_own():
    with World(8) as world:
        world.run("history", f.Adopted())
        commit(world, GOOD)
        world.run("restart", f.Signal().after_deletion(4))
        world.wait(30)
        commit(world, BAD)
        assert (world.run("resume --max-unavailable 100%").exit, len(world.serving)) == (4, 7)


def test_a_restart_of_one_node_says_what_to_revert_too(owned):
    commit(owned, BAD)
    hint = owned.run("restart --node node2").report.hint
    assert ("feature-gates=Nope=true" in hint, hint.endswith("kubectl kproxy restart --node node2")) == (True, True)
