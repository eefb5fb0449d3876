"""What needs a kernel of its own: IPVS, and the size of the conntrack table.

The node takes a minute to boot, so each test does much with one boot, and no other node shares its cluster.
"""

import random
import re
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.harness import cluster as clusters
from tests.harness import images, layouts, programs, random_services, services, traffic, vm
from tests.harness.node import API_ADDRESS
from tests.harness.plugin import Plugin, contents
from tests.harness.sandbox import wait_for

pytestmark = pytest.mark.vm

SERVICES = "/api/v1/namespaces/default/services"
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
VERSIONS = (25, 29, programs.LATEST)
PATIENT = "--node-timeout 5m -o json"
# The probe's pods alone take minutes there, and this test connects for itself.
QUICK = f"{PATIENT} --no-trial --probe none"
# Read here without the plugin's own table.
MARKS = {
    "iptables": r"KUBE-(SVC|SEP|EXT)-|KUBE-NODEPORTS|KUBE-EXTERNAL-SERVICES|KUBE-PROXY-CANARY|load balancer firewall",
    "ipvs": r"kube-ipvs0|(?m:^-A -[tu] )|create KUBE-|KUBE-NODE-PORT|KUBE-IPVS|KUBE-LOAD-BAL|kube-proxy firewall",
    "nftables": r"table ip6? kube-proxy",
}
OTHERS = {
    "xtables-nft-multi iptables -t nat -N KUBE-ROUTER-OWN": ":KUBE-ROUTER-OWN",
    "xtables-nft-multi iptables -A INPUT -s 192.0.2.7 -j DROP": "-A INPUT -s 192.0.2.7/32 -j DROP",
    "nft add table ip firewall": "table ip firewall",
    "ipset create BLOCKED hash:ip": "create BLOCKED",
}


class Scene:
    """The virtual node, and Services whose backends answer with `old` or `new`."""

    def __init__(self, cluster, node, kproxy, stack):
        self.cluster = cluster
        self.node = node
        self.kproxy = kproxy
        self.count = 0
        self.ports = {w: stack.enter_context(traffic.listening(cluster, (API_ADDRESS, 0), w)) for w in ("old", "new")}
        # All are made before kube-proxy starts, since each of its syncs takes seconds there.
        self.steady = self.service("old")
        self.empty = self.service(None)
        self.unused = [self.service("old") for _ in range(9)]

    def service(self, backend):
        self.count += 1
        spec = {
            "type": "NodePort",
            "clusterIP": f"10.96.7.{self.count}",
            "ports": [{"port": 80, "nodePort": 30100 + self.count}],
        }
        self.cluster.api("POST", SERVICES, {"metadata": {"name": f"s{self.count}"}, "spec": spec})
        metadata = {"name": f"s{self.count}", "labels": {"kubernetes.io/service-name": f"s{self.count}"}}
        self.cluster.api("POST", SLICES, {"metadata": metadata, "addressType": "IPv4", "endpoints": []})
        if backend:
            self.point(self.count, backend)
        return self.count

    def point(self, number, backend):
        body = {"endpoints": [{"addresses": [API_ADDRESS]}], "ports": [{"name": "", "port": self.ports[backend]}]}
        self.cluster.api("PATCH", f"{SLICES}/s{number}", body)

    def await_answers(self, wanted):
        """By ClusterIP from the node, and by NodePort from outside."""

        def answers(number):
            return {self.node.fetch(f"10.96.7.{number}", 80), self.cluster.fetch(self.node.address, 30100 + number)}

        for number, page in wanted.items():
            wait_for(lambda n=number, p=page: answers(n) == {p}, f"Service {number} to answer {page}", 180, pause=1)

    def kernel(self):
        tools = "xtables-nft-multi iptables-save; xtables-nft-multi ip6tables-save; nft list tables; ipset save"
        return self.node.sh(f"{tools}; ipvsadm -Sn; ip -br link")

    def holds_only(self, mode):
        text = self.kernel()
        assert {name for name, marks in MARKS.items() if re.search(marks, text)} == {mode}, text
        assert [mark for mark in OTHERS.values() if mark not in text] == []
        assert [
            p["metadata"]["name"]
            for p in self.cluster.api("GET", "/api/v1/pods")["items"]
            if re.search("cleanup|prewarm", p["metadata"]["name"])
        ] == []

    def sysctl(self, name):
        return int(self.node.sh(f"cat /proc/sys/{name.replace('.', '/')}"))

    @contextmanager
    def refusals(self):
        """Yields the times at which the node had no rule for a NodePort. A slow node only answers late."""
        times = []
        stop = threading.Event()

        def watch():
            while not stop.wait(0.2):
                with self.cluster.network(), suppress(TimeoutError):
                    try:
                        socket.create_connection((self.node.address, 30100 + self.steady), timeout=5).close()
                    except ConnectionRefusedError:
                        times.append(time.monotonic())

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield times
        finally:
            stop.set()
            thread.join()

    def switch(self, mode, flags=QUICK):
        """The Services change after the switch, which is when old rules do their harm."""
        moved = self.unused.pop()
        deleted = self.unused.pop()
        self.await_answers({moved: "old", deleted: "old"})
        with self.refusals() as times:
            result = self.kproxy(f"set-mode {mode} {flags}")
        assert (times, "no new connection is lost" in result.err) == ([], True)
        assert result.states() == {self.node.name: "verified"}
        assert set(result.states("oldRules").values()) <= {"clean", "cleaned"}
        self.point(moved, "new")
        self.cluster.api("DELETE", f"{SERVICES}/s{deleted}")
        self.await_answers({moved: "new", deleted: None, self.steady: "old"})
        self.holds_only(mode)
        return result


@pytest.fixture
def node(capable):
    if reason := vm.obstacle():
        pytest.skip(f"a node with its own kernel {reason}")
    # The node does not see a file that is made later.
    for flavour in images.FLAVOURS:
        images.kube_proxy(programs.LATEST, flavour)
    for minor in VERSIONS:
        images.kube_proxy(minor)
    with clusters.running(nodes=0) as cluster:
        yield vm.join(cluster)


@pytest.mark.parametrize(("mode", "versions"), [("ipvs", VERSIONS), ("nftables", (29,))], ids=["ipvs", "nftables"])
def test_random_services_show_no_difference_and_each_deletion_shows(node, binary, mode, versions):
    """nft 1.0.6 compiles one of 1.29's rules to a byte swap that recent kernels reject, so that mode runs here."""
    cluster = node.cluster
    rng = random.Random(random_services.SEED)
    cluster.kubectl(f"label node {node.name} topology.kubernetes.io/zone={random_services.ZONE}")
    services.create(cluster, random_services.make(rng, 60, node.name, ["IPv4"]))
    for minor in versions:
        node.load(images.kube_proxy(minor))
        layouts.create(cluster, random_services.kube_proxy(cluster, minor, mode))
        wait_for(node.has_synced, "kube-proxy to sync", vm.SECONDS, pause=3)
        assert random_services.check_model(Plugin(cluster, binary.parent, vm.SECONDS), node, mode, rng) > 30
        layouts.remove(cluster)
        node.sh("ipvsadm -C")


@pytest.fixture
def scene(node, binary):
    cluster = node.cluster
    with ExitStack() as stack:
        made = Scene(cluster, node, Plugin(cluster, binary.parent, 2 * vm.SECONDS), stack)
        layouts.create(cluster, layouts.kubeadm(cluster))
        wait_for(node.has_synced, "kube-proxy to sync", vm.SECONDS, pause=3)
        node.sh("\n".join(OTHERS))
        yield made


def test_on_a_kernel_with_ipvs(scene):
    template = scene.cluster.daemonset()["spec"]["template"]["spec"]
    the_conntrack_table_is_sized(scene)
    scene.switch("ipvs", f"{PATIENT} --probe none")
    scene.point(scene.empty, "new")
    scene.await_answers({scene.empty: "new"})
    assert "CHAIN_DEL" not in scene.switch("nftables").text
    scene.switch("ipvs")
    # With the probe, whose own Service is deleted just before the old kube-proxy ends.
    result = scene.switch("iptables", f"{PATIENT} --no-trial")
    assert "kube-ipvs0" in result.json["oldRules"][0]["detail"]
    assert "Service traffic works on node1\ntested: the rules" in result.json["summary"]
    a_failed_switch_is_rolled_back(scene)
    another_programs_virtual_server_is_spared(scene)
    assert scene.cluster.daemonset()["spec"]["template"]["spec"] == template


def the_conntrack_table_is_sized(scene):
    size = "net.netfilter.nf_conntrack_max"
    scene.kproxy(f"set-arg conntrack-max-per-core=150000 {QUICK}")
    assert scene.sysctl(size) == 150000 * vm.CORES
    assert f"the kernel keeps {size}={150000 * vm.CORES}" in scene.kproxy(f"undo {QUICK}").err
    assert scene.sysctl(size) == 150000 * vm.CORES


def a_failed_switch_is_rolled_back(scene):
    before = contents(scene.cluster)
    number = scene.unused.pop()
    result = scene.kproxy(f"set-arg proxy-mode=ipvs ipvs-strict-arp=true --check false {QUICK}", exits=3)
    assert result.states("oldRules") == {scene.node.name: "cleaned"}
    assert contents(scene.cluster) == before
    kept = dict(re.findall(r"(net\.ipv4\.conf\.all\.arp_\w+)=(\d)", result.err))
    assert len(kept) == 2 and kept == {name: str(scene.sysctl(name)) for name in kept}
    scene.point(number, "new")
    scene.await_answers({number: "new", scene.steady: "old"})
    scene.holds_only("iptables")


def another_programs_virtual_server_is_spared(scene):
    """The leftovers are made by hand, which saves two switches."""
    for flavour in ("no-shell", "eks"):
        scene.node.load(images.kube_proxy(programs.LATEST, flavour))
    leftovers = """ip link add kube-ipvs0 type dummy; ipvsadm -A -t 10.96.8.8:80; ipvsadm -A -t 192.0.2.99:443
                   ipset create KUBE-CLUSTER-IP hash:ip,port; ipset add KUBE-CLUSTER-IP 10.96.8.8,tcp:80"""
    scene.node.sh(leftovers)
    (row,) = scene.kproxy(f"cleanup {PATIENT}", exits=4).json["nodes"]
    assert row["reason"] == "SharedIPVS" and "192.0.2.99:443" in row["detail"] and "10.96.8.8" not in row["detail"]
    assert "192.0.2.99:443" in scene.kernel()
    for flavour, missing in {"no-shell": "cat", "eks": "nft and cat"}.items():
        scene.node.sh(leftovers if flavour == "eks" else ":")
        image = images.kube_proxy_name(programs.LATEST, flavour)
        (row,) = scene.kproxy(f"cleanup --image {image} --force {PATIENT}", exits=5).json["nodes"]
        assert (row["state"], f"the image does not have {missing}" in row["detail"]) == ("unknown", True)
        scene.holds_only("iptables")
    scene.await_answers({scene.steady: "old"})
