"""kube-proxy under Git, on real nodes. `reconciler` is a stand-in for Argo CD. See also test_runbooks.py."""

import pytest
import yaml

from tests.harness import layouts, reconciler, traffic, users
from tests.harness.plugin import pod_ids, replaced, written


def test_a_bad_committed_value_stops_at_the_canary(cluster, kproxy, tmp_path):
    with reconciler.running(cluster, kproxy, tmp_path) as git, traffic.service(cluster):
        file = tmp_path / reconciler.FILE
        original = file.read_bytes()
        generation = cluster.daemonset()["metadata"]["generation"]
        refusal = kproxy.refuses("set-arg v=2").err
        assert "Argo CD manages this DaemonSet (annotation argocd.argoproj.io/tracking-id)" in refusal
        assert "tracking-id" not in kproxy("export manifests").out
        viewer = users.from_the_docs(cluster, "look")
        assert "skipped" not in kproxy(f"set-arg feature-gates=Nope=true --edit {file}", env=viewer).err
        git.push()
        before = pod_ids(cluster)
        operator = users.from_the_docs(cluster, "change", without=[("patch", "daemonsets")])
        result = kproxy("restart", exits=4, env=operator)
        assert replaced(cluster, before) == {"node1"}
        assert traffic.answering(cluster) >= {"node2", "node3"}
        assert "revert in Git, or wherever the manifests are kept: feature-gates=Nope=true" in result.err
        assert "any kube-proxy pod that restarts loads them" in result.err
        kproxy("restart", exits=4, env=operator)
        assert replaced(cluster, before) == {"node1"}
        file.write_bytes(original)
        git.push()
        kproxy("undo", env=operator)
        kproxy(f"verify -f {file}", env=viewer)
        assert replaced(cluster, before) == {"node1"}
        assert (cluster.daemonset()["metadata"]["generation"], git.drift()) == (generation, "")


CHANGES = [
    "set-arg metrics-bind-address=0.0.0.0:10249 v=2",
    "set-env GOGC=50 OLD-",
    "set-env OLD --from-secret proxy/url --force",
    "set-resources --requests=cpu=10m --limits=memory=1Gi",
    "set-image --repository mirror.example/k8s",
    "set-server https://api.example:6443",
    "no-proxy add .corp.example",
]


@pytest.mark.parametrize("line", CHANGES)
def test_real_kustomize_makes_of_the_patches_what_edit_makes_of_the_file(sim, sim_kproxy, tmp_path, line):
    def normal(text):
        objects = {item["kind"]: item for item in yaml.safe_load_all(text)}
        layouts.container(objects["DaemonSet"])["env"].sort(key=lambda entry: entry["name"])
        return objects

    sim.kubectl("set env daemonset/kube-proxy OLD=1")
    sim.kubectl("label daemonset kube-proxy kustomize.toolkit.fluxcd.io/name=infra")
    base = tmp_path / "base.yaml"
    base.write_text(sim_kproxy("export manifests").out)
    before = written(sim)[:2]
    (tmp_path / "patch.yaml").write_text(sim_kproxy(f"{line} --dry-run -o patch").out)
    (tmp_path / "kustomization.yaml").write_text("resources: [base.yaml]\npatches: [{path: patch.yaml}]\n")
    built = normal(sim.kubectl(f"kustomize {tmp_path}"))
    assert built != normal(base.read_text())
    sim_kproxy(f"{line} --edit {base}")
    assert built == normal(base.read_text())
    assert written(sim)[:2] == before
    sim_kproxy(f"diff -f {base}", exits=1)
    sim.kubectl(f"replace -f {base}")
    sim_kproxy(f"diff -f {base} --prune")
