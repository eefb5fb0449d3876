"""What is said before a switch of the mode, and what is known of versions that no test has run."""

from dataclasses import replace

import pytest

from kubectl_kproxy.checks import mode_switch
from kubectl_kproxy.dataplane.cleanup import leftovers
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Reading, Version
from kubectl_kproxy.options import kernel, running
from kubectl_kproxy.plan import planner, settings
from kubectl_kproxy.syntax import logs
from tests.unit.objects import NODES, kubeadm, said, talos

IPVS = "mode: ipvs\n"
TUNED = kubeadm(more=IPVS + "ipvs: {scheduler: lc, strictARP: true, tcpTimeout: 15m, udpTimeout: 0s}\n")
SPARING = kubeadm(more=IPVS + "ipvs: {excludeCIDRs: [192.0.2.99/32]}\n")
V36, V37, V38 = (kubeadm(version=f"v1.{minor}.0") for minor in (36, 37, 38))
NFTABLES_37 = kubeadm(version="v1.37.0", more="mode: nftables\n")
AROUND = {
    "nodes": [
        replace(node, cores=8 * at, addresses=(*node.addresses, f"203.0.113.{at}")) for at, node in enumerate(NODES, 1)
    ],
    "node_port_services": ["web/shop"],
}
LOCALHOST_GATE = "feature-gates=KubeProxyNFTablesLocalhostNodePorts=true"

SAYS = [
    (kubeadm(), "mode=ipvs", "note", "no new connection is lost"),
    (kubeadm(more=IPVS), "mode=iptables", "note", "no new connection is lost"),
    (kubeadm(more=IPVS), "mode=iptables", "warning", "open connections through IPVS are reset"),
    (kubeadm(more=IPVS), "mode=nftables", "warning", "up to a minute with 2,000"),
    (kubeadm(more=IPVS), "mode=nftables", "warning", "on secondary addresses (such as 203.0.113.1 of node1"),
    (kubeadm(more=IPVS), "mode=nftables", "note", "the oldest is 6.1"),
    (kubeadm(), "mode=ipvs", "warning", "stop answering on localhost: web/shop"),
    (kubeadm(), "mode=ipvs ipvs-scheduler=sh", "note", "ip_vs_sh"),
    (kubeadm(), "mode=ipvs", "warning", "removed in 1.43"),
    (TUNED, "mode=nftables", "warning", "ipvs-scheduler=lc will have no effect"),
    (TUNED, "mode=iptables", "warning", "ipvs-strict-arp=true will have no effect"),
    (TUNED, "mode=iptables", "warning", "ipvs-tcp-timeout=15m will have no effect"),
    (SPARING, "mode=nftables", "objection", "flushes all of IPVS"),
    (V36, "conntrack-max-per-core=131072", "objection", "node2 and node3 would not get up to 3145728"),
    (V36, "conntrack-max-per-core=65536 conntrack-min=2000000", "objection", "max-per-core=1 conntrack-min=2000000"),
    (kubeadm("", version="v1.36.0"), "conntrack-max-per-core=1024", "warning", "table cannot be verified"),
    (V36, "nodeport-addresses=localhost", "refused", "1.37 or later"),
    (V37, "nodeport-addresses=localhost", "objection", "matches no listed address of any node"),
    (V38, "mode=ipvs ipvs-scheduler=new", "note", "only the canary can check"),
    (V37, "nodeport-addresses=primary,primary", "refused", "given twice"),
    (V37, "nodeport-addresses=everything", "refused", "nor one of primary, localhost, all"),
    (NFTABLES_37, "nodeport-addresses=primary,localhost", "warning", "does not serve NodePorts on localhost"),
    (NFTABLES_37, f"nodeport-addresses=primary,localhost {LOCALHOST_GATE}", "note", "TCP only"),
    (V37, "mode=nftables", "warning", "to keep localhost"),
    (V37, "mode=ipvs feature-gates=KubeProxyIPVS=false", "objection", "needs the feature gate KubeProxyIPVS"),
    (kubeadm(version="v1.40.0"), "mode=ipvs", "objection", "needs the feature gate KubeProxyIPVS"),
    (V36, "feature-gates=KubeProxyIPVS=true", "objection", "added in 1.37"),
]  # fmt: skip
DOES_NOT_SAY = [
    (kubeadm(), "mode=ipvs", "loses new connections"),
    (TUNED, "mode=iptables", "ipvs-udp-timeout"),
    (kubeadm(more=IPVS + "ipvs: {scheduler: rr}\n"), "mode=iptables", "will have no effect"),
    (kubeadm(more=IPVS), "mode=nftables", "localhost"),
    (kubeadm(more="mode: nftables\n"), "mode=ipvs", "stop answering"),
    (kubeadm(more="nodePortAddresses: [192.0.2.0/24]\n"), "mode=nftables", "stop answering"),
    (V37, f"mode=nftables nodeport-addresses=all,localhost {LOCALHOST_GATE}", "stop answering"),
    (V36, "conntrack-max-per-core=1 conntrack-min=4000000", "caps"),
    (kubeadm(version="v1.35.0"), "conntrack-max-per-core=131072", "caps"),
]


@pytest.mark.parametrize(("installation", "words", "level", "text"), SAYS, ids=[case[3] for case in SAYS])
def test_it_says(installation, words, level, text):
    lines = said(installation, f"set-arg {words}", **AROUND).splitlines()
    assert any(line.startswith(level) and text in line for line in lines), lines


@pytest.mark.parametrize(("installation", "words", "text"), DOES_NOT_SAY, ids=[case[1] for case in DOES_NOT_SAY])
def test_it_does_not_say(installation, words, text):
    told = said(installation, f"set-arg {words}", **AROUND)
    assert text not in told and not told.startswith("refused")


def neighbour(image, *args, **env):
    container = {
        "name": "main",
        "image": image,
        "args": list(args),
        "env": [{"name": n, "value": v} for n, v in env.items()],
    }
    return {
        "metadata": {"namespace": "net", "name": "other"},
        "spec": {"template": {"spec": {"containers": [container]}}},
    }


CALICO = "mirror.example/calico/node:v3.31.0"
ROUTER = "mirror.example/cloudnativelabs/kube-router:v2.5.0"
VPC_CNI = "mirror.example/amazon-k8s-cni"
SPEAKER = neighbour("mirror.example/metallb/speaker:v0.15.2")


@pytest.mark.parametrize(
    ("other", "old", "words", "text"),
    [
        (neighbour(CALICO), "iptables", "mode=nftables", "linuxDataplane: Nftables"),
        (neighbour(CALICO, FELIX_NFTABLESMODE="Enabled"), "iptables", "mode=nftables", None),
        (neighbour(CALICO, FELIX_NFTABLESMODE="Enabled"), "nftables", "mode=iptables", "needs kube-proxy in nftables"),
        (neighbour(CALICO), "ipvs", "mode=iptables", "kubectl -n net rollout restart daemonset other"),
        (SPEAKER, "iptables", "mode=ipvs", "ipvs-strict-arp=true"),
        (SPEAKER, "iptables", "mode=ipvs ipvs-strict-arp=true", None),
        (SPEAKER, "iptables", "mode=nftables", None),
        (neighbour(f"{VPC_CNI}:v1.22.9-eksbuild.1"), "iptables", "mode=nftables", "objection: in nftables mode"),
        (neighbour(f"{VPC_CNI}:v1.9.0"), "ipvs", "mode=nftables", "objection: in nftables mode"),
        (neighbour(f"{VPC_CNI}:stable"), "iptables", "mode=nftables", "warning: in nftables mode"),
        (neighbour(f"{VPC_CNI}:v1.23.0-eksbuild.1"), "iptables", "mode=nftables", None),
        (neighbour(f"{VPC_CNI}:v1.22.9"), "iptables", "mode=ipvs", None),
        (neighbour(ROUTER), "iptables", "mode=nftables", "objection: kube-router serves Services"),
        (neighbour(ROUTER, "--run-service-proxy=false"), "iptables", "mode=nftables", None),
        (neighbour("mirror.example/kube-vip/kube-vip:v1", lb_enable="true"), "iptables", "mode=ipvs", "kube-vip"),
        (neighbour("mirror.example/kube-vip/kube-vip:v1"), "iptables", "mode=ipvs", None),
        (neighbour("mirror.example/dns/k8s-dns-node-cache:1.26"), "iptables", "mode=ipvs", "clusterDNS"),
    ],
)
def test_what_other_network_programs_need(other, old, words, text):
    told = said(kubeadm(more=f"mode: {old}\n"), f"set-arg {words}", neighbours=[other])
    lines = [line for line in told.splitlines() if "daemonset net/other" in line]
    assert [text in line for line in lines] == ([True] if text else [])


@pytest.mark.parametrize(
    ("installation", "text"),
    [(kubeadm(more=IPVS), "deprecated"), (V37, "proxy-mode is not set"), (NFTABLES_37, None), (V36, None)],
)
def test_the_outlook_of_a_mode(installation, text):
    found = [text in finding.message for finding in mode_switch.outlook(installation.configuration)]
    assert found == ([True] if text else [])


@pytest.mark.parametrize(
    ("minor", "per_core", "floor", "size"),
    [
        (34, 131072, 0, 2097152),
        (36, 131072, 0, 1048576),
        (36, 131072, 4000000, 1048576),
        (36, 1, 4000000, 4000000),
        (36, 0, 9, 0),
    ],
)
def test_the_size_of_the_table_on_16_cores(minor, per_core, floor, size):
    config = kubeadm(f"conntrack: {{maxPerCore: {per_core}, min: {floor}}}\n", version=f"v1.{minor}.0").configuration
    assert kernel.table_size(config, replace(NODES[0], cores=16)) == size


@pytest.mark.parametrize(
    ("leaving", "arriving", "kept"),
    [
        ("conntrack: {tcpBeLiberal: true}", "", "net.netfilter.nf_conntrack_tcp_be_liberal=1"),
        ("conntrack: {udpTimeout: 1m}", "", "net.netfilter.nf_conntrack_udp_timeout=60"),
        ("conntrack: {maxPerCore: 10000}", "conntrack: {maxPerCore: 0}", "nf_conntrack_max=131072/160000/240000"),
        ("mode: ipvs\nipvs: {strictARP: true}", "ipvs: {strictARP: true}", "arp_ignore=1 and net.ipv4.conf.all.arp_"),
        ("", "iptables: {localhostNodePorts: false}", "route_localnet=1"),
        ("conntrack: {udpTimeout: 1m}", "conntrack: {udpTimeout: 2m}", None),
        ("", "conntrack: {tcpBeLiberal: true}", None),
        ("ipvs: {strictARP: true}", "", None),
    ],
)
def test_the_values_that_stay_in_the_kernel(leaving, arriving, kept):
    old, new = (kubeadm(f"{text}\n").configuration for text in (leaving, arriving))
    found = [kept in finding.message for finding in leftovers.sysctls(old, new, AROUND["nodes"])]
    assert found == ([True] if kept else [])


def beyond(installation, word):
    asked = settings.from_arguments([word], Version.parse("v1.38.0"))
    plan = planner.plan(installation, asked)
    return plan, planner.options_touched(plan.target, asked, plan.edits)


def test_beyond_the_table_a_new_field_is_written_and_has_to_be_seen_running():
    plan, (option,) = beyond(V38, "nftables.flowOffloadAfter=90s")
    assert plan.target.configuration.file["nftables"] == {"flowOffloadAfter": "90s"}
    assert "only the canary can check" in plan.findings[0].message
    seen = running.value(option, Reading(0, {}, {}, config={"nftables": {"flowOffloadAfter": "1m30s"}}))
    assert running.matches(option, "90s", seen)
    assert running.value(option, Reading(0, {}, {}, config={"nftables": {}})) is running.NOT_SHOWN


def test_beyond_the_table_a_new_flag_or_word_is_written():
    assert beyond(talos(version="v1.38.0"), "--flow-offload=3")[0].target.line.values()["flow-offload"] == ["3"]
    assert beyond(V38, "proxy-mode=bpf")[0].target.configuration.mode == "bpf"
    assert beyond(V38, "nodeport-addresses=external")[0].target.configuration.file["nodePortAddresses"] == ["external"]


@pytest.mark.parametrize(
    ("installation", "word", "text"),
    [
        (V37, "nftables.flowOffloadAfter=90s", "has no option"),
        (V37, "proxy-mode=bpf", "expected one of"),
        (V38, "metricsBindAddresses=0.0.0.0", "has no option"),
        (V38, "flow-offload=3", "when --config is set"),
        (V38, "conntrack-min=-1", "0 or more"),
    ],
)
def test_what_is_refused_all_the_same(installation, word, text):
    with pytest.raises(Refused, match=text):
        beyond(installation, word)


@pytest.mark.parametrize(
    "line",
    [
        'E1229 02:07:27.912717       1 proxier.go:461] "Failed to execute iptables-restore" err=<\n'
        "\texit status 4: iptables-restore v1.8.9 (nf_tables): \n"
        '\tline 7: CHAIN_DEL failed (Device or resource busy): chain KUBE-MARK-MASQ\n > table="nat"\n',
        'E1229 02:07:27.912717       1 server_linux.go:190] "The ipvs proxier is now deprecated and may be removed"\n',
        'E1229 02:07:27.912717       1 server_linux.go:190] "The ipvs proxier has been deprecated"\n',
        'E1229 02:07:27.912717       1 server_linux.go:55] "No kube-proxy mode specified"\n',
    ],
)
def test_an_error_of_a_good_start_is_never_the_cause(line):
    assert (logs.trouble(line), logs.last_words(line)) == ("", "")


def test_a_failed_sync_is_trouble_even_if_it_could_not_delete_a_chain():
    line = 'E1229 02:07:27.9 1 proxier.go:1553] "Failed to execute iptables-restore" err="line 9: CHAIN_DEL failed"'
    assert logs.trouble(line) == "line 9: CHAIN_DEL failed"
