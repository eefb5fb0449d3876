"""What is refused, objected to, or only said."""

import shlex
from dataclasses import replace

import pytest

from kubectl_kproxy.distributions.request import nest
from kubectl_kproxy.model import Reading, Version
from kubectl_kproxy.options import table, validation
from kubectl_kproxy.syntax import go_yaml
from tests.unit.objects import NODES, kubeadm, planned, said, talos

PROBED = kubeadm(livenessProbe={"httpGet": {"port": "health"}}, ports=[{"name": "health", "containerPort": 10256}])
PROXIED = kubeadm(env=[("HTTPS_PROXY", "http://proxy:3128"), ("NO_PROXY", "192.0.2.0/24")])
IMAGE = "set-image registry.example/kube-proxy"

SAYS = [
    (kubeadm(), "set-arg metrics-bind-address=$(POD_IP):10249", "refused", "is not expanded"),
    (talos(), "set-arg metrics-bind-address=$(HOST):10249", "refused", "no variable HOST"),
    (kubeadm(), "set-arg metrics-bind-address=0.0.0.0:99999", "refused", "1 to 65535"),
    (kubeadm(), "set-arg metrics-bind-address=localhost:10249", "refused", "an IP address"),
    (kubeadm(), "set-arg metrics-bind-address=:10249", "refused", "an IP address"),
    (kubeadm(), "set-arg metrics-bind-address=0.0.0.0:10250", "objection", "the kubelet's port"),
    (kubeadm(), "set-arg metrics-bind-address=0.0.0.0:10256", "objection", "cannot share"),
    (kubeadm(), "set-arg metrics-bind-address=192.0.2.2", "objection", "the address of node2"),
    (kubeadm(), "set-arg metrics-bind-address=::1:9999", "objection", "[::1]:9999"),
    (kubeadm(), "set-arg metrics-bind-address=", "note", "does not disable the option"),
    (kubeadm(), "set-arg metrics-bind-address", "refused", "needs a value"),
    (kubeadm(), "set-arg hostname-override=node1", "objection", "all nodes share"),
    (kubeadm(), "set-arg ipvs-strict-arp=true", "note", "only ipvs mode uses"),
    (kubeadm(), "set-arg ipvs-strict-arp=maybe", "refused", "true or false"),
    (kubeadm(), "set-arg ipvs-scheduler=round", "objection", "does not validate"),
    (kubeadm(), "set-arg metricsBindAddresses=0.0.0.0", "refused", "did you mean metrics-bind-address?"),
    (kubeadm(), "set-arg metricsBindAddresses-", "refused", "did you mean metrics-bind-address?"),
    (kubeadm(), "set-arg syncPeriod=1m", "refused", "ipvs-sync-period or nftables.syncPeriod"),
    (kubeadm(), "set-arg v=1 logging.verbosity=2", "refused", "given twice"),
    (kubeadm(), "set-arg feature-gates=A", "refused", "Name=true"),
    (kubeadm(), "set-arg iptables-min-sync-period=0s", "note", "into 1s"),
    (kubeadm(), "set-arg iptables-sync-period=500ms", "objection", "is below iptables-min-sync-period (1s)"),
    (kubeadm(), "set-arg nodeport-addresses=192.0.2.1", "refused", "192.0.2.1/32"),
    (kubeadm(), "set-arg nodeport-addresses=198.51.100.0/24", "objection", "matches no listed address of any node"),
    (kubeadm(), "set-arg nodeport-addresses=192.0.2.2/31", "warning", "node1"),
    (kubeadm(), "set-arg conntrack-min=1048576", "warning", "no effect while"),
    (kubeadm(), "set-arg cleanup=true", "refused", "would exit"),
    (kubeadm(), "set-arg config-", "objection", "would go back to its default"),
    (kubeadm(), "set-arg kubeconfig-", "objection", "when a node reboots"),
    (talos(), "set-arg kubeconfig-", "objection", "when a node reboots"),
    (kubeadm(), "set-arg kubeconfig=/var/lib/kube-proxy/none", "objection", "is not a key of configmap"),
    (kubeadm(more="apiVersion: kubeproxy.config.k8s.io/v1beta1\n"), "set-arg v=2", "objection", "lacks `apiVersion"),
    (kubeadm(), "set-arg detect-local-mode=NodeCIDR", "objection", "no pod CIDR"),
    (kubeadm(), "set-env A=$(B) B=1", "warning", "is not expanded"),
    (kubeadm(), "set-env B=1 A=$(B)", "note", "with the value of B"),
    (
        kubeadm(env=[("B", "b"), ("NO_PROXY", "$(B)")]),
        "set-env NO_PROXY=b,c",
        "warning",
        "no longer take its value from $(B)",
    ),
    (kubeadm(), "set-image v1.34.2", "refused", "is a tag, not an image"),
    (kubeadm(), "set-arg logtostderr", "refused", "1.21-1.25"),
    (kubeadm(more="oomScoreAdj: high\n"), "set-arg profiling", "objection", "set-arg oom-score-adj-"),
    (kubeadm("conntrack: &c {min: 1}\nother: *c\n"), "set-arg conntrack-min=2", "refused", "anchor &c"),
    (kubeadm("mode: [\n"), "set-arg profiling", "refused", "not valid YAML: line"),
    (talos(), "set-arg nftables.masqueradeBit=3", "refused", "has no flag"),
    (PROBED, "set-arg healthz-bind-address=0.0.0.0:10300", "objection", "liveness probe"),
    (PROBED, "set-arg healthz-bind-address=127.0.0.1", "objection", "liveness probe"),
    (kubeadm(), "set-env NODE_NAME=x", "objection", "depends on NODE_NAME"),
    (kubeadm(), "set-env NODE_NAME-", "objection", "depends on NODE_NAME"),
    (kubeadm(), "set-env 1A=b", "refused", "not a variable name"),
    (kubeadm(), "set-env HTTPS_PROXY=http://u:secret@proxy.invalid:3128", "objection", "no-proxy add 192.0.2.100"),
    (PROXIED, "set-env NO_PROXY=.svc", "objection", "through the proxy"),
    (PROXIED, "set-server https://api.example:6443", "objection", "no-proxy add api.example"),
    (
        kubeadm(env=[("no_proxy", "a")]),
        "set-env NO_PROXY=192.0.2.0/24,.svc",
        "warning",
        "differ. kube-proxy uses NO_PROXY",
    ),
    (kubeadm(), "set-env NO_PROXY=10.0.*", "objection", "10.0.0.0/16"),
    (kubeadm(), f"set-env NO_PROXY={'a' * 131072}", "refused", "128 KiB"),
    (kubeadm(version="v1.28.0"), "set-arg mode=nftables", "refused", "1.29 or later"),
    (
        kubeadm(more="featureGates: {NFTablesProxyMode: false}\n"),
        "set-arg mode=nftables",
        "objection",
        "needs the feature gate",
    ),
    (kubeadm(more="ipvs: {tcpTimeout: -1s}\n"), "set-arg mode=ipvs", "objection", "ipvs-tcp-timeout"),
    (kubeadm(version="v1.35.0"), "set-arg mode=ipvs", "warning", "deprecated"),
    (kubeadm(), "set-arg mode=nftables", "warning", "until kube-proxy's first sync"),
    (kubeadm(), "set-server http://api.example", "refused", "https"),
    (kubeadm(), "set-server https://u:p@api.example", "refused", "password"),
    (kubeadm(), "set-image --repository https://mirror.example", "refused", "not a repository"),
    (kubeadm(), f"{IMAGE}:v1.35.0", "objection", "is outside the version skew"),
    (kubeadm(), f"{IMAGE}:v1.30.0", "objection", "from the kubelet"),
    (kubeadm(), f"{IMAGE}:nightly", "warning", "only the canary can check"),
    (kubeadm(version="v1.25.3", flags=["--logtostderr"]), f"{IMAGE}:v1.34.3", "objection", "has no flag --logtostderr"),
    (
        kubeadm(version="v1.25.3", more="udpIdleTimeout: 1s\n"),
        f"{IMAGE}:v1.34.3",
        "objection",
        "would ignore udpIdleTimeout",
    ),
]


@pytest.mark.parametrize(("installation", "line", "level", "words"), SAYS, ids=[case[1][:70] for case in SAYS])
def test_it_says(installation, line, level, words):
    text = said(installation, line, api_server=Version.parse("v1.34.3"))
    assert any(each.startswith(level) and words in each for each in text.splitlines()), text
    assert "secret" not in text


@pytest.mark.parametrize(
    ("installation", "line"),
    [
        (kubeadm(), "set-arg metrics-bind-address=0.0.0.0"),
        (kubeadm(), "set-arg metrics-bind-address=[::]:10249"),
        (talos(), "set-arg metrics-bind-address=$(POD_IP):10249"),
        (kubeadm(), "set-arg iptables-sync-period=500ms iptables-min-sync-period=100ms"),
        (kubeadm(), "set-arg feature-gates=WhoKnows=true"),
        (kubeadm(version="v1.37.0", flags=["--a-newer-flag"]), "set-arg nodeport-addresses=localhost,primary"),
        (kubeadm(more="oomScoreAdj: high\n"), "set-arg oom-score-adj=0"),
        (kubeadm(), "set-env HTTPS_PROXY=http://proxy:3128 NO_PROXY=192.0.2.0/24"),
        (kubeadm(), f"{IMAGE}:v1.33.4"),
        (PROBED, "set-arg healthz-bind-address=[::]:10256"),
        (kubeadm(), "set-arg kubeconfig- master=https://192.0.2.100:6443"),
    ],
)
def test_it_has_no_objection(installation, line):
    text = said(installation, line, api_server=Version.parse("v1.34.3"))
    assert "objection" not in text
    assert "refused" not in text


def test_what_the_nodes_show_before_nftables():
    line = "set-arg mode=nftables"
    old = [replace(NODES[0], kernel="5.4.0-100-generic"), *NODES[1:]]
    assert "objection: nftables mode needs Linux 5.13 or later. The kernel is too old on node1 (5.4" in said(
        kubeadm(), line, nodes=old
    )
    assert "on localhost and on secondary addresses: web/shop" in said(kubeadm(), line, node_port_services=["web/shop"])
    counted = {"node2": Reading(0, {}, {}, localhost_nodeport_packets=3)}
    assert "connections to NodePorts on localhost on node2" in said(kubeadm(), line, readings=counted)
    assert "warning" not in said(kubeadm(), line, enters_nodes=True)


@pytest.mark.parametrize(
    "value", [[1], [None], [[]], [{}], [{"filePattern": 1}], {"A": "x"}, {"A": []}, 1.5, True, "x"], ids=str
)
def test_a_value_of_the_wrong_type_anywhere_in_the_file_is_no_crash(value):
    for option in table.BY_FIELD.values():
        installation = kubeadm(go_yaml.dump(nest(option.field, value)))
        config = installation.configuration
        assert isinstance(option.text(config.value(option)), str)
        is_named = any(option.name in fault.names for fault in validation.faults(config))
        assert not is_named or "would not start" in said(installation, "set-env A=1")
        if isinstance(value, list | dict) and option.has_field(config.version):
            assert is_named, option.field


@pytest.mark.parametrize("text", ["2", "true", "192.0.2.0/24", "A=true", "file=2", "", " JSON"])
def test_the_advice_on_a_string_anywhere_in_the_file_removes_the_fault(text):
    header = {"apiVersion": validation.API_VERSION, "kind": validation.KIND}
    for option in table.BY_FIELD.values():
        installation = kubeadm(go_yaml.dump(header | nest(option.field, text)))
        for fault in validation.faults(installation.configuration):
            fixed = planned(installation, shlex.join(shlex.split(fault.fix)[2:])).target
            assert not validation.faults(fixed.configuration), fault
