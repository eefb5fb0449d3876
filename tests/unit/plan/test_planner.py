"""Where a setting goes."""

import pytest

from kubectl_kproxy.plan import difference, edits, wanted
from tests.unit.objects import BODY, asked, changes, kubeadm, planned, talos

TUNED = "iptables:\n  masqueradeAll: true\n  syncPeriod: 1m\n  minSyncPeriod: 5s\n"
NFTABLES = kubeadm(more="mode: nftables\n")


@pytest.mark.parametrize(
    "name",
    [
        "metrics-bind-address",
        "--metrics-bind-address",
        "metrics_bind_address",
        "metricsBindAddress",
        "METRICSBINDADDRESS",
    ],
)
def test_names_as_people_type_them(name):
    assert changes(kubeadm(), f"set-arg {name}=0.0.0.0") == {"metricsBindAddress": "0.0.0.0"}


CASES = {
    "a field, and no flag": (kubeadm(), "set-arg profiling=true", {"enableProfiling": True}),
    "a bare boolean": (kubeadm(), "set-arg ipvs.strictARP", {"ipvs.strictARP": True}),
    "a flag and its value apart": (
        kubeadm(),
        "set-arg --kube-api-burst 20 -v4",
        {"clientConnection.burst": 20, "--v": ["4"]},
    ),
    "a list": (
        kubeadm(),
        "set-arg nodeport-addresses=192.0.2.0/24,2001:db8::/64",
        {"nodePortAddresses": ["192.0.2.0/24", "2001:db8::/64"]},
    ),
    "a dead flag goes": (
        kubeadm(flags=["--profiling=false"]),
        "set-arg profiling",
        {"enableProfiling": True, "--profiling": None},
    ),
    "a miscased key goes": (kubeadm(more="Mode: ipvs\n"), "set-arg mode=iptables", {"mode": "iptables", "Mode": None}),
    "a miscased section goes": (
        kubeadm(more="IPVS:\n  strictARP: true\n"),
        "set-arg ipvs-strict-arp",
        {"ipvs.strictARP": True, "IPVS": None},
    ),
    "a flag that beats the file": (kubeadm(), "set-arg v=4", {"--v": ["4"]}),
    "its field, and the flag that would beat it": (
        kubeadm(flags=["--v=2"]),
        "set-arg logging.verbosity=4",
        {"logging.verbosity": 4, "--v": None},
    ),
    "its field, where the version has none": (
        kubeadm(version="v1.25.3"),
        "set-arg logging.verbosity=4",
        {"--v": ["4"]},
    ),
    "the section that the mode reads": (NFTABLES, "set-arg masquerade-all=true", {"nftables.masqueradeAll": True}),
    "the section that was named": (NFTABLES, "set-arg iptables.masqueradeAll=true", {"iptables.masqueradeAll": True}),
    "the mode of the same command": (
        kubeadm(),
        "set-arg masquerade-all mode=nftables",
        {"mode": "nftables", "nftables.masqueradeAll": True},
    ),
    "tuned values are carried over": (
        kubeadm(TUNED),
        "set-arg proxy-mode=nftables",
        {
            "mode": "nftables",
            "nftables.syncPeriod": "1m",
            "nftables.minSyncPeriod": "5s",
            "nftables.masqueradeAll": True,
        },
    ),
    "but not over other tuned values": (
        kubeadm("iptables: {syncPeriod: 1m}\nnftables: {syncPeriod: 2m}\n"),
        "set-arg proxy-mode=nftables",
        {"mode": "nftables"},
    ),
    "carried over between flags": (
        talos("--iptables-sync-period=1m"),
        "set-arg proxy-mode=ipvs",
        {"--proxy-mode": ["ipvs"], "--ipvs-sync-period": ["1m"]},
    ),
    "the alpha gate": (
        kubeadm(version="v1.29.4"),
        "set-arg mode=nftables",
        {"mode": "nftables", "featureGates.NFTablesProxyMode": True},
    ),
    "gates merge in the file": (
        kubeadm(more="featureGates: {A: true, B: true}\n"),
        "set-arg feature-gates=C=false,B-",
        {"featureGates.C": False, "featureGates.B": None},
    ),
    "gates merge in the flag": (
        talos("--feature-gates=A=true,B=true"),
        "set-arg feature-gates=C=false,B-",
        {"--feature-gates": ["A=true,C=false"]},
    ),
    "flags only, beside an unmounted ConfigMap": (talos(), "set-arg ipvs-strict-arp", {"--ipvs-strict-arp": ["true"]}),
    "a variable in a flag": (
        talos(),
        "set-arg metrics-bind-address=$(POD_IP):10249",
        {"--metrics-bind-address": ["$(POD_IP):10249"]},
    ),
    "an nftables field through its flag": (
        talos("--proxy-mode=nftables"),
        "set-arg nftables.syncPeriod=1m",
        {"--iptables-sync-period": ["1m"]},
    ),
    "unset deletes the key": (kubeadm(more="enableProfiling: true\n"), "set-arg profiling-", {"enableProfiling": None}),
    "unset leaves kubeadm's filler": (kubeadm(), "set-arg metrics-bind-address- iptables-sync-period-", {}),
    "unset removes a fatal null": (
        kubeadm(more="configSyncPeriod: null\n"),
        "set-arg config-sync-period-",
        {"configSyncPeriod": None},
    ),
    "a flag that crashes every pod": (kubeadm(flags=["--bogus=1"]), "set-arg bogus-", {"--bogus": None}),
    "a key that nothing reads": (kubeadm("conntrack: {max: 0}\n"), "set-arg conntrack.max-", {"conntrack.max": None}),
    "another spelling of the same value": (kubeadm(TUNED), "set-arg iptables-sync-period=60s", {}),
    "a newer version": (
        kubeadm(version="v1.41.0"),
        "set-arg conntrack-tcp-be-liberal",
        {"conntrack.tcpBeLiberal": True},
    ),
    "an unreadable version": (kubeadm(version="latest"), "set-arg mode=nftables", {"mode": "nftables"}),
    "commas stay": (
        kubeadm(),
        "set-env NO_PROXY=192.0.2.0/24,.svc",
        {"NO_PROXY": {"name": "NO_PROXY", "value": "192.0.2.0/24,.svc"}},
    ),
    "the tag stays": (
        kubeadm(),
        "set-image --repository mirror.example:5000/k8s/",
        {"image": "mirror.example:5000/k8s/kube-proxy:v1.34.3"},
    ),
    "the server in the kubeconfig": (kubeadm(), "set-server https://b:1", {"clusters.0.cluster.server": "https://b:1"}),
    "the server in --master": (
        kubeadm(flags=["--master=https://a:1"]),
        "set-server https://b:1",
        {"--master": ["https://b:1"]},
    ),
    "the server of a kubeconfig out of reach": (
        kubeadm("clientConnection: {kubeconfig: /host}\n"),
        "set-server https://b:1",
        {"--master": ["https://b:1"]},
    ),
    "the server with no kubeconfig": (
        kubeadm(""),
        "set-server https://b",
        {
            name: {"name": name, "value": value}
            for name, value in [("KUBERNETES_SERVICE_HOST", "b"), ("KUBERNETES_SERVICE_PORT", "443")]
        },
    ),
}


@pytest.mark.parametrize(("installation", "line", "expected"), CASES.values(), ids=CASES)
def test_where_it_takes_effect(installation, line, expected):
    assert changes(installation, line) == expected


@pytest.mark.parametrize(("installation", "line"), [case[:2] for case in CASES.values()], ids=CASES)
def test_every_plan_reverses_to_the_exact_bytes(installation, line):
    plan = planned(installation, line)
    restored, _, conflicts = edits.backward(plan.target, plan.edits)
    assert (restored.workload, restored.configmaps, conflicts) == (installation.workload, installation.configmaps, [])


@pytest.mark.parametrize(
    "name", [name for name in CASES if "bogus" not in CASES[name][1] and ".max-" not in CASES[name][1]]
)
def test_repeating_a_command_edits_nothing(name):
    installation, line, _ = CASES[name]
    assert changes(planned(installation, line).target, line) == {}


def test_comments_and_removed_fields_stay():
    body = "# ours\nconntrack:\n  max: 0  # gone\nmode: ''  # default\n"
    target = planned(kubeadm(body), "set-arg mode=nftables").target
    assert target.text(target.config_file).endswith(body.replace("''", "nftables"))


def test_reversing_keeps_a_later_edit_and_refuses_a_changed_value():
    first = planned(kubeadm(), "set-arg metrics-bind-address=0.0.0.0 profiling")
    later = planned(first.target, "set-arg kube-api-burst=20 profiling=false").target
    restored, _, conflicts = edits.backward(later, first.edits)
    assert list(map(str, conflicts)) == ["enableProfiling"]
    assert restored.configuration.file["clientConnection"]["burst"] == 20
    assert restored.configuration.file["metricsBindAddress"] == ""


def test_a_removed_variable_comes_back_in_its_place():
    before = kubeadm(env=[("A", "1"), ("B", "$(A)")])
    plan = planned(before, "set-env A-")
    assert edits.backward(plan.target, plan.edits)[0].container == before.container


def test_going_forward_makes_only_the_edits_that_are_missing():
    plan = planned(kubeadm(), "set-arg profiling v=2")
    half = planned(kubeadm(), "set-arg profiling").target
    finished, conflicts = edits.forward(half, plan.edits)
    assert (finished.workload, finished.configmaps, conflicts) == (plan.target.workload, plan.target.configmaps, [])
    assert list(map(str, edits.forward(kubeadm(flags=["--v=9"]), plan.edits)[1])) == ["--v"]


def test_a_diff_shows_that_a_password_changes_and_not_the_password():
    before = kubeadm(env=[("HTTPS_PROXY", "http://u:first@proxy:1")])
    text = difference.unified(before, planned(before, "set-env HTTPS_PROXY=http://u:second@proxy:1").target)
    assert "(another credential)" in text
    assert "first" not in text
    assert "second" not in text


def test_settings_that_a_version_has_dropped_are_named_and_the_rest_stay_usable():
    sorted_out = wanted.sort_out(kubeadm(BODY), asked("set-arg logtostderr show-hidden-metrics-for-version=1.24 v=2"))
    assert sorted_out.usable == asked("set-arg v=2")
    assert [finding.message.split()[5] for finding in sorted_out.findings] == [
        "logtostderr=true,",
        "show-hidden-metrics-for-version=1.24,",
    ]


def test_gates_can_be_reset_and_set_in_one_command():
    line = "set-arg feature-gates- featureGates.B=true"
    before = kubeadm(more="featureGates: {A: true, B: false}\n")
    assert changes(before, line) == {"featureGates.A": None, "featureGates.B": True}
    assert wanted.missing(planned(before, line).target, asked(line)) == ()
