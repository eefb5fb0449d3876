from dataclasses import replace

import pytest

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.model import NoReading, Place, Pod, PodFault, Reading
from kubectl_kproxy.observe.evidence import Channel, Evidence
from kubectl_kproxy.observe.expectations import MustRun
from kubectl_kproxy.observe.judge import judge
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.options import names
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.syntax import logs, metrics
from tests.unit.objects import NODES, kubeadm, planned

TARGET = planned(kubeadm(), "set-arg masquerade-all iptables-sync-period=1.5m mode=iptables v=2").target
OPTIONS = [names.resolve(name) for name in ("masquerade-all", "iptables-sync-period", "mode")]
EXPECTED = MustRun(TARGET, OPTIONS, [Place("flag", "kube-proxy", ("v",))])
POD = Pod("p", "n", "u", "node1", container=TARGET.container, state="running", accepted=100)
UP_TO_1_30 = {"Mode": "iptables", "IPTables": {"MasqueradeAll": True, "SyncPeriod": "1m30s"}}
UP_TO_1_34 = {"Mode": "iptables", "Linux": {"MasqueradeAll": True}, "SyncPeriod": "1m30s", "IPTables": {}}
NEWER = {"mode": "iptables", "iptables": {"masqueradeAll": True, "syncPeriod": "1m30s"}}
GOOD = Reading(101, {"IPv4": 102}, {}, mode="iptables", config=UP_TO_1_34)

AWAY = NoReading("unreachable", "no right")
CLOSED = NoReading("closed", "nothing answers")
SYNCED = 'I1229 01:00:00.0 1 shared_informer.go:356] "Caches are synced" controller="service config"\n'
STARTING = 'I1229 01:00:00.0 1 server_linux.go:53] "Using iptables proxy"\n'
CANNOT_BIND = 'E1229 01:00:00.0 1 server.go:1] "Healthz server failed" err="bind: address already in use"\n'


def reading(**changes):
    return {"reading": replace(GOOD, **changes)}


FRESH = {
    "Go's names": (reading(config=UP_TO_1_30, synced={"": 102}), "Verified"),
    "regrouped": (reading(), "Verified"),
    "the file's names": (reading(config=NEWER), "Verified"),
    "an unfamiliar shape": (reading(config={"spec": {}}), "ValueNotShown"),
    "an unfamiliar type": (reading(config=UP_TO_1_34 | {"SyncPeriod": {"seconds": 90}}), "ValueNotShown"),
    "no /configz": (reading(config=None), "ValueNotShown"),
    "another value": (reading(config=UP_TO_1_34 | {"SyncPeriod": "30s"}), "WrongValue"),
    "a silent fall-back": (reading(mode="userspace"), "WrongValue"),
    "the old process": (reading(started=50), "PortTaken"),
    "only the other family synced": (reading(synced={"IPv6": 102}), "NeverSynced"),
    "one family synced and the other failed": (reading(synced={"": 102}, sync_failures={"": 1}), "SyncFails"),
    "a failure in a family that the node lacks": (reading(sync_failures={"IPv6": 1}), "Verified"),
    "no API server": (reading(synced={"": 0}, api_errors=4), "NoAPIServer"),
    "a closed port": ({"reading": CLOSED}, "PortClosed"),
    "a closed port that may not be its own": ({"reading": CLOSED, "is_port_known": False}, "Unreadable"),
    "another's health port": (reading() | {"health": NoReading("foreign", "")}, "PortTaken"),
    "a health port out of reach": (reading() | {"health": AWAY, "log": SYNCED}, "Verified"),
    "the same, and its log tells": (reading() | {"health": AWAY, "log": CANNOT_BIND}, "PortTaken"),
    "no way to read it": ({"reading": AWAY}, "Unreadable"),
    "a way that worked before": ({"reading": AWAY, "read_before": Channel.PORT, "log": SYNCED}, "WayLost"),
    "a sign in its log": ({"reading": AWAY, "log": STARTING + SYNCED}, "SeenInLog"),
    "the sign of 1.25": ({"reading": AWAY, "log": "I1 ] Caches are synced for service config"}, "SeenInLog"),
    "a log with no sign": ({"reading": AWAY, "log": STARTING}, "NoSignOfLife"),
    "no log, where there was one": ({"reading": AWAY, "read_before": Channel.LOG}, "NoSignOfLife"),
    "a sign, and an error": ({"reading": AWAY, "log": SYNCED + CANNOT_BIND}, "TroubleInLog"),
    "a pod that is starting": ({"pod": replace(POD, state="waiting")}, "NotStarted"),
    "a pod with no node": ({"pod": replace(POD, state="unseen", is_scheduled=False)}, "NotScheduled"),
    "a restart": ({"pod": replace(POD, restarts=1)} | reading(), "Restarted"),
    "one for want of memory": ({"pod": replace(POD, restarts=1, last_fault=PodFault.OOM_KILLED)}, "OOMKilled"),
    "another spec": ({"pod": replace(POD, container=kubeadm().container, token="earlier")} | reading(), "WrongSpec"),
    "a spec that admission changed": (
        {"pod": replace(POD, container=kubeadm().container)} | reading(),
        "ChangedByAdmission",
    ),
    "no pod": ({"pod": None}, "NoPod"),
    "a node that is away": ({"node": replace(NODES[0], ready=False)} | reading(), "NotReady"),
}


@pytest.mark.parametrize(("evidence", "reason"), FRESH.values(), ids=FRESH)
def test_a_fresh_process(evidence, reason):
    verdict = judge(Evidence(**{"node": NODES[0], "pod": POD} | evidence, expected=EXPECTED, is_fresh=True))
    assert verdict.reason == reason
    assert bool(verdict.detail) == (reason != "Verified")


CLEAN = Reading(101, {"IPv4": 150, "IPv6": 150}, {}, api_successes=8, last_heard=149)
LOST = replace(CLEAN, api_errors=20)
STUCK = replace(CLEAN, sync_failures={"IPv4": 3, "IPv6": 0})
BOTH = replace(STUCK, api_errors=20)
TRENDS = {
    "nothing was ever wrong": (CLEAN, {}, "Verified"),
    "nothing moves": (LOST, {}, "RequestsFailedEarlier"),
    "another failed request": (LOST, {"api_errors": 21}, "NoAPIServer"),
    "a watch is renewed": (LOST, {"api_successes": 9}, "Verified"),
    "a change arrives": (LOST, {"last_heard": 160}, "Verified"),
    "a periodic sync needs no API server": (LOST, {"synced": {"IPv4": 180, "IPv6": 180}}, "RequestsFailedEarlier"),
    "another failed sync": (STUCK, {"sync_failures": {"IPv4": 4}}, "SyncFails"),
    "the failing family syncs": (STUCK, {"synced": {"IPv4": 180, "IPv6": 150}}, "Verified"),
    "only the other family syncs": (STUCK, {"synced": {"IPv4": 150, "IPv6": 180}}, "SyncsFailedEarlier"),
    "one doubt of two is cleared": (BOTH, {"last_heard": 160}, "SyncsFailedEarlier"),
    "both are cleared": (BOTH, {"last_heard": 160, "synced": {"IPv4": 161}}, "Verified"),
}


@pytest.mark.parametrize(("then", "changes", "reason"), TRENDS.values(), ids=TRENDS)
def test_a_process_that_has_run_for_long_and_has_restarted(then, changes, reason):
    evidence = Evidence(NODES[0], replace(POD, restarts=3), replace(then, **changes), earlier=then)
    assert judge(evidence).reason == reason


def test_a_node_that_stops_answering_is_not_passed():
    assert judge(Evidence(NODES[0], POD, CLOSED, earlier=LOST)).reason is NodeReason.PORT_CLOSED


@pytest.mark.parametrize("reason", NodeReason)
def test_every_verdict_has_words(reason):
    verdict = Verdict(reason, ("a", "b", "c"))
    assert not (verdict.passes and verdict.is_down)
    assert bool(verdict.detail) != verdict.is_proven
    assert "{" not in verdict.detail + verdict.advice("kube-system", "kube-proxy")


@pytest.mark.parametrize("fault", PodFault)
def test_every_fault_of_a_pod_is_a_verdict_that_it_is_down(fault):
    assert judge(Evidence(NODES[0], replace(POD, fault=fault))).is_down


def test_metrics():
    page = b"""process_start_time_seconds 1.5e+09
kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv6"} 7
kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{ip_family="IPv4"} 8
kubeproxy_sync_proxy_rules_iptables_partial_restore_failures_total{ip_family="IPv4"} 5
kubeproxy_sync_proxy_rules_nftables_sync_failures_total{ip_family="IPv4"} 2
kubernetes_feature_enabled{name="A",stage="ALPHA"} 0
kubernetes_feature_enabled{name="B",stage=""} 1
rest_client_requests_total{code="<error>",host="a",method="GET"} 3
"""
    expected = Reading(1.5e9, {"IPv6": 7}, {"IPv4": 2}, 3, last_heard=8, mode="nftables", server="a")
    assert metrics.parse(page, b"nftables", None) == replace(
        expected, queued={"IPv4": 8}, gates={"A": False, "B": True}
    )
    assert metrics.parse(b"process_start_time_seconds 1\n", None, None) is None


@pytest.mark.parametrize(
    ("ending", "limits", "reason"),
    [
        ({"exitCode": 137, "reason": "OOMKilled"}, {}, "OOMKilled"),
        ({"exitCode": 128, "reason": "StartError", "message": "container init was OOM-killed"}, {}, "OOMKilled"),
        ({"exitCode": 137}, {"memory": "6Mi"}, "OOMKilled"),
        ({"exitCode": 137}, {"cpu": "1"}, "Crashed"),
        ({"exitCode": 137, "finishedAt": "2026-01-01T00:01:00Z"}, {"memory": "6Mi"}, "Crashed"),
        ({"exitCode": 1}, {"memory": "6Mi"}, "Crashed"),
    ],
)
@pytest.mark.parametrize("is_backing_off", [False, True])
def test_an_oom_kill_is_known_also_where_the_runtime_does_not_name_it(ending, limits, reason, is_backing_off):
    times = {"startedAt": "2026-01-01T00:00:00Z", "finishedAt": "2026-01-01T00:00:01Z"}
    ended = {"terminated": {"reason": "Error"} | times | ending}
    state = {"waiting": {"reason": "CrashLoopBackOff"}} if is_backing_off else ended
    item = {
        "metadata": {"name": "p", "namespace": "n", "uid": "u"},
        "spec": {"nodeName": "node1", "containers": [{"name": "c", "resources": {"limits": limits}}]},
        "status": {"containerStatuses": [{"name": "c", "state": state, "lastState": ended}]},
    }
    pod = objects.pod(item, "c")
    assert (pod.fault, pod.last_fault) == (reason, reason)


def test_the_error_line_is_not_one_that_healthy_pods_write():
    harmless = 'E1225 09:24:55.620361       1 server.go:256] "configuration may be incomplete or incorrect" err="x"\n'
    fatal = 'E1225 09:24:55.620361       1 run.go:72] "command failed" err="no \\"such\\" gate"\n'
    assert logs.last_words(fatal + harmless) == 'no "such" gate'
    assert logs.last_words("Error: unknown flag: --x\nUsage:\n  kube-proxy [flags]\n") == "unknown flag: --x"
    assert (logs.last_words(harmless), logs.trouble(harmless)) == ("", "")


@pytest.mark.parametrize(
    ("own", "flag", "budget"),
    [(1, None, 1), (0, None, 1), ("10%", None, 10), (1, "5", 5), (50, "1%", 1), (1, "100%", 95)],
)
def test_the_budget(own, flag, budget):
    strategy = {"rollingUpdate": {"maxUnavailable": own}}
    daemonset = {"spec": {"updateStrategy": strategy}, "status": {"desiredNumberScheduled": 95}}
    assert Policy(max_unavailable=flag).budget(daemonset) == budget


def test_other_components_failed_requests_in_k3s_are_not_kube_proxys():
    page = b"""kubeproxy_x 1
rest_client_requests_total{code="200",host="127.0.0.1:6443",method="GET"} 5
rest_client_requests_total{code="<error>",host="webhook.default.svc:443",method="POST"} 9
"""
    reading = metrics.parse(page, None, None)
    assert (reading.api_successes, reading.api_errors, reading.server) == (5, 0, "127.0.0.1:6443")


def test_a_crash_of_nft_is_named():
    verdict = Verdict(NodeReason.SYNC_FAILS, quote='"nftables sync failed" err="signal: segmentation fault"')
    assert "1.1.3" in verdict.advice("node1")
