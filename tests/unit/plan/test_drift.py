"""`export settings --live` and `--prune`."""

import random
from dataclasses import replace

import pytest

from kubectl_kproxy.distributions.stock import BY_DISTRIBUTION, UNKNOWN
from kubectl_kproxy.options import table
from kubectl_kproxy.plan import planner, settings_file, template, wanted
from kubectl_kproxy.plan.drift import Drift
from kubectl_kproxy.syntax import go_yaml
from tests.unit.objects import POD_IP, asked, eks, from_file, kubeadm, planned, talos
from tests.unit.plan.test_template import EDITS

KUBEADM = BY_DISTRIBUTION["kubeadm"]
TALOS = BY_DISTRIBUTION["Talos"]
ZERO = "conntrack-max-per-core=0"
BY_HAND = [
    *EDITS,
    "args: {mode: nftables}",
    "args: {masquerade-all: true}",
    "args: {iptables.syncPeriod: 90s}",
    "args: {v: 3}",
    "args: {logging.verbosity: 2}",
    "args: {feature-gates: {A: true, B: false}}",
    "args: {nodeport-addresses: [192.0.2.0/24], metrics-bind-address: 0.0.0.0}",
    "env: {GOGC: 50, EMPTY: '', MONEY: $$}",
    "imageRepository: mirror.example",
]


def drift(live, row=KUBEADM):
    return Drift(live, row, "registry.k8s.io")


def words(settings):
    return list(map(str, settings))


def pruned(live, settings, row=KUBEADM):
    return planner.plan(live, (*settings, *drift(live, row).surplus(settings).values())).target


def effect(live):
    values = {option.field or option.flag: option.text(live.configuration.value(option)) for option in table.OPTIONS}
    parts = {place: template.trimmed(value, place.path) for place, value in template.parts(live).items()}
    return values, parts, {entry["name"]: entry for entry in live.container["env"]}, live.container["image"]


@pytest.mark.parametrize("seed", range(40))
def test_an_export_reproduces_the_cluster_and_pruning_leaves_only_the_file(seed):
    draw = random.Random(seed)
    live = kubeadm()
    for text in draw.sample(BY_HAND, 5):
        live = planner.plan(live, from_file(text)).target
    exported = from_file(go_yaml.dump(settings_file.document(drift(live).settings())))
    assert (wanted.missing(live, exported), drift(live).surplus(exported)) == ((), {})
    assert effect(pruned(kubeadm(), exported)) == effect(live)
    assert effect(pruned(live, ())) == effect(kubeadm())
    one = from_file(draw.choice(BY_HAND[:3] + BY_HAND[-9:]))
    assert effect(pruned(live, one)) == effect(planner.plan(kubeadm(), one).target)


def test_what_belongs_to_one_cluster_is_exported_only_on_request_and_never_pruned():
    own = "set-env NO_PROXY=.svc,192.0.2.100"
    live = planned(kubeadm(more="clusterCIDR: 10.244.0.0/16\n"), own).target
    assert words(drift(live).settings()) == [ZERO]
    assert set(words(drift(live).settings(of_this_cluster=True))) == {
        *(ZERO, "cluster-cidr=10.244.0.0/16", "NO_PROXY=.svc,192.0.2.100"),
        *("server=https://192.0.2.100:6443", "repository=registry.k8s.io"),
    }
    assert drift(live).surplus(()) == {}


def test_what_kube_proxy_ignores_is_drift_too():
    live = kubeadm(more="MetricsBindAddress: 0.0.0.0\n", flags=["--masquerade-all", "--cluster-cidr=10.0.0.0/8"])
    assert [setting.name for setting in drift(live).surplus(())] == [
        "masquerade-all",
        "cluster-cidr",
        "MetricsBindAddress",
    ]
    assert pruned(live, ()).configuration == kubeadm().configuration


def test_the_gate_that_nftables_needs_is_kept():
    live = planned(kubeadm(version="v1.30.4"), "set-arg mode=nftables").target
    assert drift(live).surplus(asked("set-arg mode=nftables")) == {}


def test_a_variable_that_a_kept_flag_uses_is_kept():
    live = kubeadm(
        env=[POD_IP, ("LEVEL", "2"), ("OTHER", "1")], flags=["--v=$(LEVEL)", "--hostname-override=$(POD_IP)"]
    )
    assert words(drift(live).surplus(asked("set-arg v=$(LEVEL)"))) == ["OTHER=1"]


def managed(live, pod):
    """As the API server notes it when `talos` has created the DaemonSet, and `kubectl-edit` has written these."""
    entries = [
        {"manager": "talos", "fieldsV1": {"f:spec": {"f:selector": {}}}},
        {"manager": "kubectl-edit", "fieldsV1": {"f:spec": {"f:template": {"f:spec": pod}}}},
    ]
    return replace(live, workload=live.workload | {"metadata": live.workload["metadata"] | {"managedFields": entries}})


def test_elsewhere_the_creators_fields_and_the_vital_ones_stay():
    live = talos("--proxy-mode=nftables", "--profiling", "--cluster-cidr=10.0.0.0/8")
    live = planner.plan(live, from_file("env: {A: 1}\ncontainer: {resources: {limits: {cpu: 1}}}")).target
    own = {"f:env": {'k:{"name":"A"}': {}}, "f:resources": {"f:limits": {"f:cpu": {}}}}
    live = managed(live, {"f:containers": {'k:{"name":"kube-proxy"}': own}, "f:tolerations": {}})
    extra = ["profiling=true", "A=1", "resources.limits.cpu=1"]
    assert words(drift(live, TALOS).settings()) == [
        "proxy-mode=nftables",
        *extra,
        'tolerations=[{"operator": "Exists"}]',
    ]
    assert words(drift(live, TALOS).surplus(())) == extra
    assert words(drift(live, UNKNOWN).surplus(())) == extra


def test_an_option_goes_back_to_the_installers_value():
    row = BY_DISTRIBUTION["EKS"]
    for line, exported in (("set-arg v=5", "v=5"), ("set-arg v-", "v-")):
        live = planned(eks(), line).target
        assert words(drift(live, row).settings()) == [ZERO, exported]
        assert pruned(live, (), row).line.values() == eks().line.values()
