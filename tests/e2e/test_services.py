"""Faults of users' own Services: each is found, charged to the right node, and given advice that fits."""

import json
import random
import re
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.harness import images, layouts, services, users, workloads
from tests.harness.cluster import CORE
from tests.harness.faults import meanwhile, with_rule
from tests.harness.plugin import contents, finish
from tests.harness.sandbox import wait_for
from tests.harness.services import endpoint_slice, service

# Only a connection that fails takes this long.
PROBE = "probe --timeout 6s"
NODES = ("node1", "node2", "node3")


def findings(result, *levels):
    """Each finding's message and hint, by its reason."""
    found = {}
    for each in result.json["findings"]:
        if each["level"] in (levels or ("problem",)):
            found[each["reason"]] = f"{found.get(each['reason'], '')}{each['message']}\n{each['hint']}\n"
    return found


def failed(result):
    return [name for name, state in result.states().items() if state != "ok"]


def pod_address(cluster, name):
    return cluster.api("GET", f"/api/v1/namespaces/shop/pods/{name}")["status"]["podIP"]


@pytest.fixture
def quiet(bare):
    """kube-proxy makes no periodic sync, which would repair a fault before it is looked for."""
    layouts.install(bare, layouts.with_config(bare, "syncPeriod: 0s", "syncPeriod: 1h"))
    return bare


def test_a_healthy_probe_says_what_it_tested_and_leaves_few_events(cluster, kproxy):
    def probe_events():
        return {each["metadata"]["uid"]: each for each in cluster.api("GET", "/api/v1/events")["items"]}

    before = probe_events()
    watch = cluster.popen("kubectl", "get", "events", "-A", "--watch-only", "--field-selector=type=Warning")
    text = " ".join(kproxy("probe", env=users.from_the_docs(cluster, "probe-rules")).out.split())
    wait_for(lambda: "kproxy-probe" not in cluster.kubectl("get pods"), "the probe's pods to go")
    watch.terminate()
    assert "tested: the rules; TCP from the node; DNS over UDP from the node and a pod; TCP to a NodePort" in text
    assert "no ready endpoint: shop/empty" in text
    assert "kproxy-probe" not in watch.communicate()[0]
    left = [each for uid, each in probe_events().items() if uid not in before and "kproxy-probe" in str(each)]
    assert len(left) <= 8 * len(NODES), [each["reason"] for each in left]


def test_without_exec_the_rules_are_not_checked_and_the_rest_works(cluster, kproxy):
    result = kproxy("probe --node node3 -o json", env=users.from_the_docs(cluster, "probe"))
    assert (result.states(), result.json["nodes"][0]["rules"]["state"]) == ({"node3": "ok"}, "unchecked")
    assert "root on every node" in findings(result, "note")["RulesNotChecked"]


def test_an_emptied_chain(quiet, kproxy):
    node = quiet.nodes["node2"]
    chain = re.search(r"shop/web:http cluster IP.* -j (KUBE-SVC-\w+)", node.sh("iptables-nft-save -t nat"))[1]
    node.sh(f"iptables-nft -t nat -F {chain}")
    text = kproxy("describe service shop/web --node node2 --rules --timeout 6s", exits=1).out
    assert len(re.findall(r"(?m)^10\.244\.\S+ +web-node\w+ +node\d +yes +missing +TCP ok$", text)) == 4
    assert f"-j {chain}" in text
    result = kproxy(f"{PROBE} --service shop/web -o json", exits=1)
    assert (failed(result), list(findings(result))) == (["node2"], ["RulesDiffer"])
    assert re.search(
        r"rules for shop/web on node2 do not match.*\n.*restart --node node2", findings(result)["RulesDiffer"]
    )
    node.sh(f"iptables-nft -t nat -F {chain}")
    assert "RulesDiffer" in findings(kproxy("status --probe --node node2 -o json", exits=1))


def test_a_ready_endpoint_that_does_not_answer(cluster, kproxy):
    dead = pod_address(cluster, "client-node3")
    target = {"targetRef": {"kind": "Pod", "name": "client-node3"}, "nodeName": "node3"}
    endpoints = [pod_address(cluster, "web-node1a"), {"addresses": [dead], **target}]
    with services.existing(cluster, service("half"), endpoint_slice("half", endpoints)):
        services.await_rules(cluster, dead)
        result = kproxy(f"{PROBE} --service default/half -o json", exits=1)
    assert failed(result) == []
    assert f"{dead}:8080 of default/half (pod client-node3 on node3)" in findings(result)["BackendSilent"]


def test_a_node_that_drops_dns_over_udp(cluster, kproxy):
    with with_rule(cluster.nodes["node3"], "iptables-nft -t raw", "OUTPUT -p udp --dport 53 -j DROP"):
        result = kproxy(f"{PROBE} --service kube-system/kube-dns -o json", exits=1)
    targets = result.json["nodes"][2]["targets"]
    to_dns = {
        (each["protocol"], each["state"])
        for each in targets
        if each["address"] == "10.96.0.10:53" and each["from"] == "node"
    }
    assert (failed(result), to_dns) == (["node3"], {("TCP", "ok"), ("UDP", "failed")})
    assert "table raw, chain OUTPUT" in "".join(findings(result).values())


def test_services_with_nothing_to_connect_to_get_a_line_each(cluster, kproxy):
    web = pod_address(cluster, "web-node1a")
    objects = [
        service("unready"),
        endpoint_slice("unready", [{"addresses": [web], "conditions": {"ready": False}}]),
        service("local", internalTrafficPolicy="Local"),
        endpoint_slice("local", [{"addresses": [web], "nodeName": "node1"}]),
        service("udp", [{"port": 514, "protocol": "UDP"}]),
        endpoint_slice("udp", [web], [{"port": 5140, "protocol": "UDP"}]),
    ]
    with services.existing(cluster, *objects):
        services.await_rules(cluster, f"{web}:5140")
        notes = "".join(
            findings(
                kproxy("probe --node node3 --service default/local --service default/udp -o json"), "note"
            ).values()
        )
        result = kproxy("probe --node node3 --service shop/empty --service default/unready -o json", exits=1)
    assert "default/local has internalTrafficPolicy: Local and no endpoint on node3" in notes
    assert "no UDP traffic is sent to default/udp on 514/UDP" in notes
    messages = [each["message"] for each in result.json["findings"] if each["level"] == "problem"]
    assert sorted(messages) == ["default/unready has 1 endpoint, and none is ready", "shop/empty has no endpoints"]


def test_a_udp_flow_to_an_endpoint_that_is_gone(quiet, kproxy):
    node = quiet.nodes["node3"]
    flow = f"-p udp -s 10.244.3.99 -d {workloads.DNS} --sport 5000 --dport 53"
    insertion = f"conntrack -I {flow} -r 10.244.9.9 -q 10.244.3.99 --reply-port-src 53 --reply-port-dst 5000 -t 300"
    node.sh(insertion)
    text = findings(kproxy("status --probe --node node3 -o json", exits=1))["StaleUDPFlow"]
    assert "from 10.244.3.99 to kube-system/kube-dns at 10.96.0.10:53 still goes to 10.244.9.9:53" in text
    node.sh(f"conntrack -D {flow} || :; {insertion}")  # the probe's own Service has caused a sync
    finish(quiet.popen("sh", "-c", text.partition("delete the conntrack entry: ")[2]), 0)
    assert "10.244.9.9" not in node.sh("conntrack -L")


@pytest.mark.parametrize(
    ("fault", "repair", "named"),
    [
        (
            "echo 0 > /proc/sys/net/ipv4/ip_forward",
            "echo 1 > /proc/sys/net/ipv4/ip_forward",
            "net.ipv4.ip_forward is 0",
        ),
        (
            "iptables-legacy -P FORWARD DROP",
            "iptables-legacy -P FORWARD ACCEPT",
            "iptables-legacy table filter, chain FORWARD",
        ),
    ],
    ids=["sysctl", "legacy"],
)
def test_a_node_that_does_not_forward_is_the_only_one_blamed(cluster, kproxy, fault, repair, named):
    with meanwhile(cluster.nodes["node3"], fault, repair):
        result = kproxy(f"{PROBE} -o json", exits=1)
    (text,) = findings(result).values()
    assert failed(result) == ["node3"]
    assert "other nodes cannot reach the NodePort 30080 of shop/web on node3" in text
    assert named in text and "kproxy restart" not in text


def test_a_firewall_that_nftables_mode_would_not_open_is_an_objection(cluster, kproxy):
    node = cluster.nodes["node3"]
    with ExitStack() as stack:
        for chain in ("FORWARD", "INPUT"):
            for source in ("10.244.0.0/16", "10.231.0.0/24", "127.0.0.0/8"):
                stack.enter_context(with_rule(node, "iptables-nft", f"{chain} -s {source} -j ACCEPT"))
            stack.enter_context(meanwhile(node, f"iptables-nft -P {chain} DROP", f"iptables-nft -P {chain} ACCEPT"))
        error = " ".join(kproxy.refuses("set-mode nftables").err.split())
    assert "chain FORWARD, policy DROP" in error and "shop/web at 10.231.0.13:30080/TCP" in error
    assert "chain INPUT, policy DROP" in error and "10.231.0.13:32000/TCP" in error
    assert "no firewall rule that blocks" in kproxy("set-mode nftables --dry-run").err


def test_a_firewall_that_drops_the_service_range_gets_no_advice_to_restart(cluster, kproxy):
    table = "table inet guard { chain out { type filter hook output priority -300; ip daddr 10.96.0.0/12 drop; }; }"
    with meanwhile(cluster.nodes["node2"], f"nft '{table}'", "nft delete table inet guard"):
        result = kproxy(f"{PROBE} --node node2 -o json", exits=1)
    text = "".join(findings(result).values())
    assert result.json["nodes"][0]["rules"]["state"] == "ok"
    assert 'nft table inet guard, chain out, rule "ip daddr 10.96.0.0/12 drop"' in text
    assert "kproxy restart" not in text


def test_old_rules_in_the_legacy_tables(cluster, kproxy):
    node = cluster.nodes["node3"]
    rules = [
        "-N KUBE-SERVICES",
        "-I OUTPUT -j KUBE-SERVICES",
        f"-A KUBE-SERVICES -d {workloads.WEB} -p tcp --dport 80 -j DNAT --to-destination 10.244.1.250:8080",
    ]
    script = "\n".join(f"iptables-legacy -t nat {rule}" for rule in rules)
    with meanwhile(node, script, "iptables-legacy -t nat -F; iptables-legacy -t nat -X"):
        text = findings(kproxy(f"{PROBE} --node node3 -o json", exits=1))["OldRulesMislead"]
        assert "iptables-legacy table nat" in text and "shop/web at 10.96.10.1:80/TCP to 10.244.1.250:8080" in text
        assert "1 in the legacy tables" in " ".join(kproxy(text.partition("kubectl kproxy ")[2]).out.split())
        assert "KUBE-" not in node.sh("iptables-legacy-save")
    assert node.fetch(workloads.WEB, 80) == workloads.PAGE


def test_a_change_that_one_nodes_firewall_breaks_is_rolled_back(cluster, kproxy):
    before = contents(cluster)
    with with_rule(cluster.nodes["node3"], "iptables-nft", "OUTPUT -m mark --mark 0x8000/0x8000 -j DROP"):
        result = kproxy("set-arg iptables-masquerade-bit=15 --node-timeout 10s --no-trial -o json", exits=3)
    assert "node3 cannot reach" in result.json["error"] and "--mark 0x8000" in result.json["error"]
    assert contents(cluster) == before


def test_addresses_that_the_node_object_does_not_list(cluster, kproxy):
    change = "set-arg nodeport-addresses=100.64.0.0/24 --dry-run"
    assert "matches no address of any node" in " ".join(kproxy.refuses(change).err.split())
    with ExitStack() as stack:
        for number, node in enumerate(cluster.nodes.values(), 1):
            address = f"100.64.0.{number}/24 dev eth0"
            stack.enter_context(meanwhile(node, f"ip addr add {address}", f"ip addr del {address}"))
        assert "matches no" not in kproxy(change).err
        error = kproxy.refuses(change, env=users.from_the_docs(cluster, "change")).err
        assert "matches no listed address" in " ".join(error.split())
        layouts.install(
            cluster, layouts.with_config(cluster, "nodePortAddresses: null", "nodePortAddresses: [100.64.0.0/24]")
        )
        assert "nodeport-addresses" not in kproxy("status").out


@pytest.mark.parametrize("flavour", ["no-shell", pytest.param("eks", marks=pytest.mark.more)])
def test_an_image_without_a_shell_is_read_too(bare, kproxy, flavour):
    objects = layouts.kubeadm(bare)
    layouts.container(objects[0])["image"] = images.kube_proxy_name(bare.minor, flavour)
    for node in bare.nodes.values():
        node.load(images.kube_proxy(bare.minor, flavour))
    layouts.install(bare, objects)
    result = kproxy("probe --node node3 -o json")
    assert result.json["nodes"][0]["rules"]["state"] == "ok"
    assert "the image has no cat" in findings(result, "note")["RulesNotChecked"]


def test_top_and_dump(bare, kproxy, tmp_path):
    objects = layouts.kubeadm(bare)
    layouts.container(objects[0])["env"].append({"name": "FTP_PROXY", "value": "http://me:hunter2@proxy.test"})
    layouts.install(bare, objects)
    (row,) = kproxy("top -l kubernetes.io/hostname=node2 -o json").json["nodes"]
    assert (row["name"], row["services"], row["endpoints"], row["conntrackDrops"]) == ("node2", 5, 7, 0)
    assert row["fullSyncSeconds"] > 0 and row["conntrackLimit"] > row["conntrackEntries"] and row["memoryBytes"] > 2**20
    path = tmp_path / "case.tar.gz"
    named = kproxy(f"dump --node node2 --file {path} -o json").json["contents"]
    with tarfile.open(path) as archive:
        files = {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}
    assert sorted(files) == sorted(named)
    assert (
        "KUBE-SVC-" in files["nodes/node2/iptables-nft-save.txt"]
        and "ip_forward = 1" in files["nodes/node2/sysctls.txt"]
    )
    assert json.loads(files["status.json"])["nodes"][0]["name"] == "node2"
    assert "FTP_PROXY" in str(files) and "hunter2" not in str(files)
    assert "exists" in kproxy.refuses(f"dump --file {path}").err


def test_an_external_address_that_ipvs_would_capture(sim, sim_kproxy):
    with services.existing(sim, service("edge", externalIPs=["10.231.0.1"])):
        assert "default/edge uses 10.231.0.1, the address of sim" in " ".join(
            sim_kproxy.refuses("set-mode ipvs --dry-run").err.split()
        )


def test_pods_outside_the_cluster_cidr(sim, sim_kproxy):
    endpoint = {"addresses": ["172.20.0.5"], "nodeName": "sim1", "targetRef": {"kind": "Pod", "name": "second-pool"}}
    with services.existing(sim, service("pool"), endpoint_slice("pool", [endpoint])):
        text = findings(sim_kproxy("status -o json"), "warning")["PodsOutsideClusterCIDR"]
    assert "second-pool at 172.20.0.5" in text and "detect-local-mode" in text


def test_a_limit_range_that_starves_new_pods(sim, sim_kproxy):
    limits = [{"type": "Container", "default": {"memory": "8Mi"}}]
    sim.api("POST", f"{CORE}/limitranges", {"metadata": {"name": "tiny"}, "spec": {"limits": limits}})
    try:
        assert "the LimitRange kube-system/tiny" in " ".join(sim_kproxy.refuses("set-arg v=2").err.split())
    finally:
        sim.api("DELETE", f"{CORE}/limitranges/tiny")


@pytest.mark.more
def test_a_hundred_probes_under_endpoint_churn_raise_no_alarm(cluster, kproxy):
    web = [pod_address(cluster, f"web-node{number}{copy}") for number in (1, 2) for copy in "ab"]
    ports = [{"name": "tcp", "port": 8080}, {"name": "udp", "port": 8080, "protocol": "UDP"}]
    names = [f"churn-{number}" for number in range(10)]
    stop = threading.Event()

    def churn():
        rng = random.Random(1)
        writes = 0
        while not stop.wait(rng.choice([0.05, 0.2, 0.5])):
            name = rng.choice(names)
            cluster.api(
                "PATCH", f"{services.SLICES}/{name}", endpoint_slice(name, rng.sample(web, rng.randint(0, 4)), ports)
            )
            if not cluster.api("DELETE", f"{services.SERVICES}/passing"):
                services.create(cluster, [service("passing")])
            writes += 1
        return writes

    objects = [each for name in names for each in (service(name, ports), endpoint_slice(name, web, ports))]
    with services.existing(cluster, *objects, endpoint_slice("passing", web)), ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            alarms = [findings(kproxy("probe -o json"), "problem", "warning") for _ in range(100)]
        finally:
            stop.set()
        assert (list(filter(None, alarms)), churning.result() > 500) == ([], True)
