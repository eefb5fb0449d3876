"""From a long-running kube-proxy's own signals to the cause, and from the cause to the advice."""

from dataclasses import replace

import pytest

from kubectl_kproxy.diagnose.advice import Advisor
from kubectl_kproxy.distributions import stock
from kubectl_kproxy.model import Finding, Healthz, NoReading, Reading, Setting
from kubectl_kproxy.observe.evidence import Evidence
from kubectl_kproxy.observe.inventory import KubeProxy
from kubectl_kproxy.observe.judge import judge
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict, as_rows, describe_shortfalls
from kubectl_kproxy.plan.drift import Drift
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import logs, metrics
from tests.simulator.world import World
from tests.unit.objects import NODES, kubeadm

NODE = NODES[0]
DUAL = replace(NODE, addresses=(*NODE.addresses, "2001:db8::1"))
WELL = Reading(100, {"IPv4": 500, "IPv6": 500}, {}, queued={"IPv4": 499, "IPv6": 499})
IPV6_FAILED = replace(WELL, sync_failures={"IPv6": 2})
WAITING = replace(WELL, queued={"IPv4": 600})
FAILURE = (
    'E1229 02:18:38.1 1 proxier.go:1564] "Failed to execute iptables-restore" err="exit status 4" ipFamily="IPv6"\n'
)
FAILED_AT_400 = f"1970-01-01T00:06:40Z {FAILURE}"
FAILED_AT_600 = f"1970-01-01T00:10:00Z {FAILURE}"


@pytest.mark.parametrize(
    ("evidence", "reason", "words"),
    [
        (Evidence(NODE, None, WELL, healthz=Healthz(9000, 9000)), NodeReason.VERIFIED, ""),
        (Evidence(NODE, None, WAITING, healthz=Healthz(630, 630)), NodeReason.VERIFIED, ""),
        (Evidence(NODE, None, WAITING, healthz=Healthz(900, 900)), NodeReason.RULES_LAG, "not synced for 5m"),
        (Evidence(NODE, None, WAITING, healthz=Healthz(601, 500)), NodeReason.RULES_LAG, "not synced for 101s"),
        (Evidence(DUAL, None, IPV6_FAILED, recent_log=FAILED_AT_600), NodeReason.SYNC_FAILS, "applied for IPv6"),
        (Evidence(DUAL, None, IPV6_FAILED, recent_log=FAILED_AT_400), NodeReason.SYNCS_FAILED_EARLIER, ""),
        (Evidence(NODE, None, IPV6_FAILED, recent_log=FAILED_AT_600), NodeReason.VERIFIED, ""),
        (
            Evidence(replace(NODE, pod_cidrs=("fd00::/64",)), None, IPV6_FAILED, recent_log=FAILED_AT_600),
            NodeReason.SYNC_FAILS,
            "IPv6",
        ),
        (
            Evidence(DUAL, None, Reading(100, {"": 500}, {"": 2}), log=FAILURE, recent_log=FAILED_AT_600),
            NodeReason.SYNC_FAILS,
            "for IPv6: exit status 4",
        ),
        (Evidence(NODE, None, NoReading("closed", "mute", is_mute=True)), NodeReason.FROZEN, "frozen"),
    ],
)
def test_a_long_running_process(evidence, reason, words):
    verdict = judge(evidence)
    assert verdict.reason is reason
    assert words in verdict.detail


SYNCED = 'I1229 02:03:21.215254 1 shared_informer.go:356] "Caches are synced" controller="node informer cache"\n'
GAVE_UP = 'E1229 02:03:51.216254 1 node.go:121] "Timed out waiting for node %q to exist" other.example="(MISSING)"\n'
NOT_FOUND = 'E1229 02:03:21.2 1 server.go:666] "Failed to retrieve node info" err="nodes \\"%s\\" not found"\n'
FOUND = 'I1229 02:03:22.3 1 server.go:219] "Successfully retrieved NodeIPs" NodeIPs=["192.0.2.1"]\n'


@pytest.mark.parametrize(
    ("log", "name"),
    [
        (SYNCED + GAVE_UP, '"other.example"'),
        (SYNCED, "an unknown name"),
        (NOT_FOUND % "other.example", '"other.example"'),
        (NOT_FOUND % "node1", None),
        (NOT_FOUND % "other.example" + FOUND, None),
        (SYNCED + FOUND, None),
        ("", None),
    ],
)
def test_the_name_that_it_goes_by(log, name):
    verdict = judge(Evidence(NODE, None, WELL, start_of_log=log))
    assert verdict.detail == (f'kube-proxy identifies its node as {name}, but the Node is "node1"' if name else "")


@pytest.mark.parametrize(
    ("page", "behind"),
    [
        (b'{"lastUpdated":"2026-12-29T02:03:29.51Z","currentTime":"2026-12-29T02:03:29.52Z","healthy":true}', 0),
        (
            b'{"lastUpdated": "2026-12-29 02:00:29.5 +0000 UTC m=+9","currentTime": "2026-12-29 02:03:29.5 +0000 UTC"}',
            180,
        ),
        (b"ok", None),
        (b'{"lastUpdated":"2026-99-99T02:03:29Z","currentTime":"2026-12-29T02:03:29Z"}', 0),
        (None, None),
    ],
)
def test_the_health_page(page, behind):
    healthz = metrics.healthz(page)
    assert (healthz and healthz.now - healthz.updated) == behind


def test_errors_are_listed_once_and_dated():
    assert len(logs.errors(FOUND + FAILURE + GAVE_UP + FAILURE)) == 2
    assert logs.last_failed_sync(f"1970-01-01T00:10:00.500000000Z {FAILURE}1970-01-01T00:11:00Z {FOUND}") == 600.5


def advice(verdict, *blockers, nodes=1, **container):
    installation = kubeadm(**container)
    advisor = Advisor([installation.workload])
    advisor.weigh(installation, [Finding(level, "", "resume or undo", reason) for level, reason in blockers])
    return advisor.on(verdict, [KubeProxy(node, "daemonset", installation) for node in NODES[:nodes]])


FIXED_BY_A_NEW_POD = [NodeReason.FROZEN, NodeReason.RULES_MISSING, NodeReason.RULES_STALE, NodeReason.RULES_LAG]
HINDRANCES = [
    FindingReason.UNFINISHED,
    FindingReason.PERMISSIONS_MISSING,
    FindingReason.WOULD_NOT_START,
    FindingReason.MISSES_NODES,
]


@pytest.mark.parametrize("reason", FIXED_BY_A_NEW_POD)
def test_a_restart_is_advised_only_where_it_is_safe(reason):
    assert advice(Verdict(reason), nodes=2).endswith("kubectl kproxy restart --node node1 --node node2")
    for hindrance in HINDRANCES:
        assert "kubectl kproxy" not in advice(Verdict(reason), ("problem", hindrance))


@pytest.mark.parametrize(
    ("verdict", "blockers", "words"),
    [
        (Verdict(NodeReason.RULES_STALE), [("warning", FindingReason.SYNCS_SELDOM)], "minimum sync period"),
        (
            Verdict(NodeReason.NO_API_SERVER, quote='services is forbidden: User "x" cannot list'),
            [],
            "First restore its RBAC permissions",
        ),
        (Verdict(NodeReason.SYNC_FAILS), [], "logs --node node1"),
        (Verdict(NodeReason.FORWARDING_BLOCKED), [], "FORWARD"),
        (Verdict(NodeReason.OOM_KILLED), [], "the node itself ran out of memory"),
        (Verdict(NodeReason.WRONG_HOSTNAME), [], "set-arg 'hostname-override=$(NODE_NAME)'"),
    ],
)
def test_where_a_restart_would_not_help(verdict, blockers, words):
    text = advice(verdict, *blockers)
    assert words in text
    assert "kproxy restart" not in text


@pytest.mark.parametrize(("limit", "more"), [("8Mi", "256Mi"), ("300M", "600M"), ("1Gi", "2Gi")])
def test_more_memory(limit, more):
    text = advice(Verdict(NodeReason.OOM_KILLED), resources={"limits": {"memory": limit}})
    assert f"limit is {limit}" in text
    assert text.endswith(f"set-resources --limits=memory={more}")


def test_a_node_without_inotify_instances_gets_its_first_error_and_no_advice_to_change_a_setting():
    with World() as world:
        errors = 'failed complete: too many open files\nE0101 00:00:00.0 1 run.go:2] "command failed" err="exiting"'
        world.nodes["node2"].objection = lambda settings: errors
        world.nodes["node2"].crash()
        world.wait(30)
        run = world.run("status")
    assert (run.exit, "too many open files" in run.text, "max_user_instances" in run.text) == (1, True, True)
    assert "kproxy undo" not in run.text and "kproxy set-arg" not in run.text


@pytest.mark.parametrize(("manager", "is_kubeadms"), [("kubeadm", True), ("kubectl-set", False)])
def test_a_proxy_variable_that_kubeadm_wrote_is_no_edit_by_hand(manager, is_kubeadms):
    live = kubeadm(env=[("NO_PROXY", "corp.example")])
    container = {'k:{"name":"kube-proxy"}': {"f:env": {'k:{"name":"NO_PROXY"}': {}}}}
    live.workload["metadata"]["managedFields"] = [
        {"manager": "kubeadm", "fieldsV1": {"f:spec": {"f:selector": {}}}},
        {"manager": manager, "fieldsV1": {"f:spec": {"f:template": {"f:spec": {"f:containers": container}}}}},
    ]
    assert Drift(live, stock.Stock()).is_from_installer(Setting("env", "NO_PROXY", "corp.example")) is is_kubeadms


@pytest.mark.parametrize(
    "template",
    [
        "exit status 4: iptables-restore v1.8.9 (nf_tables): line {}: CHAIN_ADD failed",
        "Error occurred at line: {} Try `iptables-restore -h'",
        "/dev/stdin:{}:1-24: Error: Could not process rule",
        "failed to list *v1.Kind{0}: an error on the server (get kind{0}s)",
        "read tcp 192.0.2.{0}:510{0}->192.0.2.100:6443: connection reset by peer",
    ],
)
def test_failures_that_differ_only_in_particulars_are_listed_once(template):
    failures = {f"node{n}": Verdict(NodeReason.SYNC_FAILS, quote=template.format(n * 7)) for n in (1, 2)}
    failures["node3"] = Verdict(NodeReason.SYNC_FAILS, quote="exit status 1")
    lines = describe_shortfalls(as_rows(failures))
    assert [line.partition(" failing")[0] for line in lines] == ["node1 and node2", "node3"]


def test_a_quoted_go_error_has_no_url():
    error = 'failed to list *v1.Node: Get \\"https://10.0.0.1:6444/api/v1/nodes?limit=500\\": dial tcp 10.0.0.1:6444'
    line = f'E1229 02:03:21.2 1 reflector.go:205] "Failed to watch" err="{error}"'
    assert logs.trouble(line) == "failed to list *v1.Node: dial tcp 10.0.0.1:6444"
    pull = Verdict(NodeReason.IMAGE_PULL_FAILS, ('ErrImagePull: Head "https://mirror.example/v2/x": no such host',))
    assert pull.detail == "ErrImagePull: no such host"


def test_a_quoted_boolean_is_one_problem_whose_advice_keeps_the_value():
    with World() as world:
        text = f'{world.files["config.conf"]}enableProfiling: "false"\n'
        world.server.patch("configmaps", "kube-proxy", {"data": {"config.conf": text}}, "colleague")
        status = world.run("status")
    problems = [each for each in status.report.findings if each.level == "problem"]
    assert [(each.reason, each.hint) for each in problems] == [
        (FindingReason.WOULD_NOT_START, "kubectl kproxy set-arg enableProfiling=false")
    ]
