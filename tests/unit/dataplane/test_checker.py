"""Checking rules, on the simulator. Its nodes print a stand-in's rules: tests/e2e has the real ones."""

import tarfile

import pytest

from kubectl_kproxy.dataplane import toolbox as real_toolbox
from tests.simulator import faults as f
from tests.simulator import proxy, services, toolbox
from tests.simulator.wire import Permissions
from tests.simulator.world import World


@pytest.fixture
def world():
    with World(3, is_in_use=True) as made:
        yield made


def rules(run):
    return {node["name"]: node["rules"]["state"] for node in run.json["nodes"]}


@pytest.mark.parametrize("mode", ["iptables", "ipvs", "nftables"])
def test_a_missing_backend_is_found_and_the_advice_helps(world, mode):
    assert (world.run(f"set-mode {mode}").exit, world.run("probe").exit) == (0, 0)
    run = world.run("probe", f.LosesRule("node2"))
    assert (run.exit, rules(run)) == (1, {"node1": "ok", "node2": "failed", "node3": "ok"})
    assert "is missing the endpoint 192.0.2.101:443" in run.text and "kubectl kproxy restart --node node2" in run.text
    assert (world.run("restart --node node2").exit, world.run("probe").exit) == (0, 0)


def test_a_difference_that_the_next_sync_ends_is_no_fault(world):
    world.clock.after(1.5, setattr, world.nodes["node2"].kernel, "lacks_backend", False)  # noqa: FBT003
    assert world.run("probe", f.LosesRule("node2")).exit == 0


def test_describe_groups_the_nodes_that_are_alike(world):
    run = world.run("describe service default/kubernetes", f.LosesRule("node2"))
    assert (run.exit, "on node1 and node3:" in run.text, "on node2:" in run.text) == (1, True, True)
    assert [each["inRules"] for each in run.json["nodes"][1]["endpoints"]] == ["yes", "missing"]


@pytest.mark.parametrize("word", ["web", "shop/web/x", "shop/Web", "shop/nothing", "shop/web:81"])
def test_describe_refuses_what_is_no_service(world, word):
    run = world.run(f"describe service {word}")
    assert (run.exit, bool(run.report.hint)) == (2, True)


@pytest.mark.parametrize("without", [("get", "pods/exec"), ("list", "endpointslices")])
def test_without_a_permission_the_rules_are_not_checked(world, without):
    run = world.run("probe", f.LosesRule("node2"), permissions=Permissions(without=[without]))
    assert (run.exit, set(rules(run).values())) == (0, {"unchecked"})
    assert "export rbac --role rules" in run.text and "tested: the rules" not in run.text


@pytest.mark.parametrize("printed", ["*nat\n:KUBE-SERVICES -\n", "\x1b[2J\0", "*nat\n-A NOWHERE -j DROP\nCOMMIT"])
def test_output_that_cannot_be_parsed_is_unknown(world, monkeypatch, printed):
    monkeypatch.setitem(toolbox._CONSTANT, "iptables-nft-save", printed)
    run = world.run("probe")
    assert (run.exit, set(rules(run).values()), "\x1b" in run.text) == (0, {"unchecked"}, False)


def test_so_is_output_past_the_limit(world, monkeypatch):
    monkeypatch.setattr(real_toolbox, "MOST_OUTPUT", 600)
    run = world.run("probe")
    assert (run.exit, set(rules(run).values()), "more than the limit" in run.text) == (0, {"unchecked"}, True)


@pytest.mark.parametrize("variable", [proxy.LEAVES_OUT_BACKEND, proxy.FORWARDING_DIES])
def test_a_change_that_only_the_new_checks_can_fault_fails_at_the_canary(world, variable):
    run = world.run(f"set-env {variable}=1")
    assert (run.exit, list(run.touched), run.reasons()) == (3, ["node1"], {"node1": "TrafficDead"})


@pytest.mark.parametrize(("line", "probed"), [("set-arg v=2", 1), ("set-arg masquerade-all", 10)])
def test_effort_follows_risk(line, probed):
    with World(14) as world:
        run = world.run(line)
        assert (run.exit, len(run.probed)) == (0, probed)


def test_slow_syncs_get_a_warning_and_no_advice_to_restart(world):
    slow = f.SlowSyncs("node2", 45)
    for run in (world.run("status -o wide", slow), world.run("probe")):
        assert "takes up to 45s on node2, for 3 Services with 5 endpoints" in " ".join(run.text.split())
        assert (run.exit, "kproxy restart" in run.text) == (0, False)


def test_a_conntrack_table_that_is_nearly_full(world, monkeypatch):
    assert "conntrack" not in world.run("status").text
    monkeypatch.setitem(toolbox._CONSTANT, "conntrack -C", "130000")
    assert "nearly full on node1, node2 and node3: 130000 of 131072" in " ".join(world.run("status").text.split())
    assert "99% of 131072" in world.run("top").text


def test_a_dump_without_exec_has_the_rest_and_says_what_it_lacks(world, tmp_path):
    run = world.run(f"dump --file {tmp_path}/case.tar.gz", permissions=Permissions("look"))
    with tarfile.open(tmp_path / "case.tar.gz") as archive:
        names = archive.getnames()
    assert "case/nodes/node1/metrics.txt" in names and not [name for name in names if "iptables" in name]
    assert "no permission to create pods/exec" in run.text
    assert world.run(f"dump --file {tmp_path}/no/such/folder.tar.gz").exit == 2


def test_a_network_policy_that_denies_the_probes_pod_fails_nothing(world):
    run = world.run("probe", f.DeniesEgress())
    assert (run.exit, "a NetworkPolicy in kube-system may block it on purpose" in " ".join(run.text.split())) == (
        0,
        True,
    )
    assert world.run("set-arg v=2").exit == 0
    assert (world.run("set-arg v=3 --no-trial", f.Kill().after_deletion()).exit, world.run("resume").exit) == (-9, 0)


def test_without_a_policy_dns_that_no_pod_reaches_is_a_fault(world):
    assert world.run(f"set-env {proxy.FORWARDING_DIES}=1 --probe none").exit == 0
    assert world.run("probe").exit == 1


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("conntrack -C", "9" * 400),
        ("conntrack -L -p udp -f ipv4", "udp " + "src=" * 100_000),
        ("nft --json list chains", '{"nftables": [{"chain": {"family": "inet", "table": "x; flush ruleset"}}]}'),
    ],
    ids=["number", "line", "name"],
)
def test_absurd_output_is_left_out(world, monkeypatch, command, printed):
    monkeypatch.setitem(toolbox._CONSTANT, command, printed)
    ran = []
    monkeypatch.setattr(toolbox, "_run", lambda node, line, run=toolbox._run: ran.append(line) or run(node, line))
    assert (world.run("status --probe").exit, [line for line in ran if "flush" in line]) == (0, [])


HOST_PORT = """\
-A PREROUTING -m addrtype --dst-type LOCAL -p tcp --dport 443 -j DNAT --to-destination 10.244.0.9:443
COMMIT
*filter
:FORWARD DROP
:KUBE-FORWARD -
-A FORWARD -j KUBE-FORWARD
-A KUBE-FORWARD -j ACCEPT
COMMIT
"""


@pytest.mark.parametrize(("mode", "exit"), [("ipvs", 0), ("nftables", 2)])
def test_a_host_port_and_a_forward_policy_stop_only_nftables_mode(world, monkeypatch, mode, exit):
    usual = services.as_iptables
    monkeypatch.setattr(services, "as_iptables", lambda *given: usual(*given).replace("COMMIT\n", HOST_PORT))
    assert world.run(f"set-mode {mode} --dry-run").exit == exit


def test_what_iptables_mode_has_left_is_named_in_ipvs_mode(world, monkeypatch):
    left = ["*filter", ":INPUT ACCEPT", ":KUBE-EXTERNAL-SERVICES -", "-A INPUT -j KUBE-EXTERNAL-SERVICES"]
    left += ["-A KUBE-EXTERNAL-SERVICES -p tcp --dport 30080 -j REJECT", "COMMIT"]
    assert world.run("set-mode ipvs").exit == 0
    monkeypatch.setitem(toolbox._CONSTANT, "iptables-nft-save", "\n".join(left))
    text = world.run("probe").text
    assert "chain KUBE-EXTERNAL-SERVICES" in text and "kubectl kproxy cleanup" in text
