"""Changes on the nodes themselves, over a real sshd and under real service managers. k3s is a stand-in."""

import base64
import signal
from datetime import UTC, datetime

import pytest
import yaml

from kubectl_kproxy.targets.nodefiles import script
from tests.harness import images, layouts, machines, workloads
from tests.harness.cluster import CORE
from tests.harness.node import API_ADDRESS
from tests.harness.plugin import Plugin, deliver, finish
from tests.harness.sandbox import wait_for

FILES = ("/etc/rancher", "/etc/systemd", "/etc/init.d", "/etc/runlevels")
DROP_IN = "/etc/rancher/k3s/config.yaml.d/90-kproxy.yaml"
ARMED = "/var/lib/kubectl-kproxy/armed"
# The stand-in's server relays the API, so its restart is an outage.
THROUGH_THE_SERVER = f"--server https://10.231.0.11:6443 --tls-server-name {API_ADDRESS}"


def files(fleet):
    return {name: node.snapshot(*FILES) for name, node in fleet.nodes.items()}


def processes(fleet):
    return {name: node.service_pid() for name, node in fleet.nodes.items()}


def modes(fleet):
    return {node.fetch("127.0.0.1", 10249, "/proxyMode") for node in fleet.nodes.values()}


def is_profiling(node):
    return '"EnableProfiling":true' in (node.fetch("127.0.0.1", 10249, "/configz") or "")


def killed_on_trial(kproxy, node, line):
    process = kproxy.start(line)
    try:
        wait_for(lambda: node.has(DROP_IN) or process.poll() is not None, "the write", pause=0.02)
    finally:
        deliver(process, signal.SIGKILL)
        finish(process, -signal.SIGKILL)


def wait_until_back(node):
    """A kubelet that has just started may say that it is NotReady, so only a report from after its start counts."""
    wait_for(lambda: not node.has(ARMED) and node.has_synced(), f"{node.name} to restore itself")
    since = datetime.now(UTC).replace(microsecond=0)

    def is_ready():
        ready = node.cluster.api("GET", f"/api/v1/nodes/{node.name}")["status"]["conditions"][-1]
        return ready["status"] == "True" and datetime.fromisoformat(ready["lastHeartbeatTime"]) >= since

    wait_for(lambda: is_ready() and node.has_synced(), f"{node.name} to be Ready")


class TestK3s:
    """node1 is the server, and node2 an agent."""

    @pytest.fixture(scope="class")
    @staticmethod
    def fleet(capable):
        with machines.running("server", "agent") as made:
            workloads.start(made)
            yield made

    @pytest.fixture
    def kproxy(self, fleet, binary):
        yield Plugin(fleet, binary.parent)
        workloads.assert_undisturbed(fleet)

    def test_what_keeps_it_from_a_node_is_found_before_any_write(self, fleet, kproxy):
        before = {name: n.snapshot(*FILES, "/var/lib/kubectl-kproxy") for name, n in fleet.nodes.items()}
        running = processes(fleet)
        assert "--via ssh" in kproxy.refuses("set-mode nftables").err
        obstacles = {"User guest": "sudo", "UserKnownHostsFile none": "host key", "Port 23": "Connection refused"}
        try:
            for line, words in obstacles.items():
                fleet.configure_ssh(f"Host 10.231.0.12\n{line}")
                error = kproxy.refuses("set-mode nftables --via ssh").err
                assert "cannot reach node2" in error
                assert words in error
        finally:
            fleet.configure_ssh()
        assert "more than the limit of 8 MiB" in kproxy.refuses("set-mode nftables --via", "yes {node}").err
        assert "+- proxy-mode=nftables" in kproxy("set-mode nftables --via ssh --dry-run").out
        assert {name: n.snapshot(*FILES, "/var/lib/kubectl-kproxy") for name, n in fleet.nodes.items()} == before
        assert processes(fleet) == running

    def test_the_mode_is_switched_and_undone_to_the_byte(self, fleet, kproxy):
        before = files(fleet)
        result = kproxy(f"set-mode nftables --via ssh {THROUGH_THE_SERVER} --probe-image {images.BUSYBOX}")
        assert result.err.index("node2 verified (canary)") < result.err.index("node1 verified")
        assert "not on a real k3s node" in result.err
        assert "Service traffic works on node2" in result.out
        assert modes(fleet) == {"nftables"}
        kproxy(f"undo --via pod --probe-image {images.BUSYBOX} --probe none")
        assert (modes(fleet), files(fleet)) == ({"iptables"}, before)
        assert fleet.api("GET", f"{CORE}/pods?labelSelector=!{workloads.LABEL}")["items"] == []

    def test_a_value_that_kills_the_service_costs_one_agent_also_when_the_plugin_is_killed(self, fleet, kproxy):
        before = files(fleet)
        server = processes(fleet)["node1"]
        agent = fleet.nodes["node2"]
        line = "set-arg feature-gates=Nope=true --via ssh"
        result = kproxy(f"{line} -o json", exits=3)
        assert "unrecognized feature gate: Nope" in result.json["error"]
        assert (result.states("restored"), files(fleet)) == ({"node2": "verified"}, before)
        killed_on_trial(kproxy, agent, line)
        wait_until_back(agent)
        assert (files(fleet), processes(fleet)["node1"]) == (before, server)
        assert "is undone" in kproxy("undo --via ssh").out

    def test_a_node_that_is_not_confirmed_restores_itself_in_time_or_at_its_next_boot(self, fleet, kproxy):
        before = files(fleet)
        agent = fleet.nodes["node2"]

        def outcome():
            return agent.sh("cat $(ls -dt /var/lib/kubectl-kproxy/*/ | head -n 1)outcome").strip()

        killed_on_trial(kproxy, agent, "set-arg profiling --via ssh --node-timeout 5s --soak 1h")
        wait_until_back(agent)
        assert (outcome(), files(fleet)) == ("expired", before)
        killed_on_trial(kproxy, agent, "resume --via ssh --node-timeout 1h --soak 1h")
        wait_for(lambda: is_profiling(agent), "the restart")
        agent.cut_power()
        agent.power_on()
        wait_until_back(agent)
        assert (outcome(), files(fleet)) == ("rebooted", before)
        assert not is_profiling(agent)
        kproxy("undo --via ssh")

    @pytest.mark.more
    def test_values_arrive_as_typed_also_on_a_node_that_joins_under_openrc(self, fleet, kproxy, tmp_path):
        value = f"""it's "$(touch {tmp_path}/ran)" `touch {tmp_path}/ran` \\ $HOME  %n;#"""
        settings = tmp_path / "settings.yaml"
        settings.write_text(yaml.safe_dump({"args": {"kube-api-burst": 23}, "env": {"ODD": value}}))
        result = kproxy(f"apply -f {settings} --via", "ssh -l ops {address} sudo sh")
        assert "sesame" not in result.text + str(fleet.configmap("kproxy-record.kube-proxy"))
        running = processes(fleet)
        fleet.add("openrc")
        assert "recorded settings are missing on node3: kube-api-burst" in kproxy("status", exits=5).out
        assert set(kproxy("apply --via ssh -o json").states().values()) == {"verified"}
        assert processes(fleet).items() > running.items()
        for node in fleet.nodes.values():
            assert f"ODD={value}" in node.sh(f"cat /proc/{node.service_pid()}/environ").split("\0")
        assert not (tmp_path / "ran").exists()
        before = files(fleet)
        error = kproxy("set-arg feature-gates=Nope=true --via ssh --canary-node node3", exits=3).err
        assert "node3 (canary): " in error
        assert "unrecognized feature gate: Nope" in error
        assert files(fleet) == before
        fleet.leave("node3")


def before_each_start(node, unit, command):
    node.write(f"/etc/systemd/system/{unit}.service.d/test.conf", f"[Service]\nExecStartPre=/bin/sh -c '{command}'\n")
    node.sh("systemctl daemon-reload")


class TestKubeadm:
    """node1 has kubeadm's own manifests, in which an idle program stands in for each component."""

    @pytest.fixture(scope="class")
    @staticmethod
    def fleet(capable):
        with machines.running("kubeadm") as made:
            layouts.install(made, layouts.kubeadm(made))
            made.kubectl("label node node1 node-role.kubernetes.io/control-plane=")
            made.nodes["node1"].install_control_plane("HTTPS_PROXY=http://proxy.test:3128 NO_PROXY=its.own")
            made.add("kubeadm")
            wait_for(made.nodes["node2"].has_synced, "kube-proxy on the node that has joined")
            workloads.start(made)
            yield made

    @pytest.fixture
    def kproxy(self, fleet, binary):
        yield Plugin(fleet, binary.parent)
        workloads.assert_undisturbed(fleet)

    def test_the_script_reads_the_environment_of_a_kube_proxy_in_a_pod(self, fleet):
        node = fleet.nodes["node2"]
        expected = {"NODE_NAME=node2", f"PATH={node.kube_proxy_environment()['PATH']}"}
        # Beside it, and last in /proc: one that has ended and is not yet reaped, as a probe's is for a moment.
        ended = "echo 9989 > /proc/sys/kernel/ns_last_pid; (sleep 0.2; exec /run/kube-proxy) & exec sleep 600"
        node.start("ended", "sh", "-c", f"cp /bin/true /run/kube-proxy; {ended}")
        wait_for(lambda: "(kube-proxy) Z" in node.sh("cat /proc/[0-9]*/stat || :"), "it to end")
        answer = node.sh("set +e\n" + script.calling([["environment", ""]]))
        node.stop("ended")
        del node.daemons["ended"]
        assert expected <= set(base64.b64decode(answer.splitlines()[0].split(" ")[2]).decode().split("\0"))

    def test_a_joined_node_reaches_the_daemonset_and_the_static_pods_in_one_command(self, fleet, kproxy):
        first, joined = fleet.nodes.values()
        before = first.snapshot("/etc/kubernetes")
        kproxy("no-proxy sync --static-pods --via ssh --probe none")
        assert joined.address in joined.kube_proxy_environment()["NO_PROXY"].split(",")
        listing = "grep -lz ^HTTPS_PROXY=http://proxy.test /proc/[0-9]*/environ | xargs -r grep -hz ^NO_PROXY="
        lists = [entry.split(",") for entry in first.sh(listing).split("\0") if entry]
        assert [(entries[0], joined.address in entries) for entries in lists] == [("NO_PROXY=its.own", True)] * 3
        assert first.snapshot("/etc/kubernetes").keys() == before.keys()
        kproxy("undo --via ssh --probe none")
        assert first.snapshot("/etc/kubernetes") == before
        assert "NO_PROXY" not in joined.kube_proxy_environment()

    def test_a_forced_change_over_an_unfinished_one_makes_both_halves(self, fleet, kproxy):
        first = fleet.nodes["node1"]
        flags = "--static-pods --via ssh --probe none"
        kproxy("no-proxy add .one.example --probe none")
        process = kproxy.start(f"no-proxy add .one.example {flags} --soak 1h --node-timeout 5s")
        wait_for(lambda: first.has("/var/lib/kubectl-kproxy/armed"), "the node's turn", pause=0.05)
        deliver(process, signal.SIGKILL)
        finish(process, -signal.SIGKILL)
        wait_for(lambda: not first.has("/var/lib/kubectl-kproxy/armed"), "the node to restore itself")
        assert "is unfinished" in kproxy.refuses(f"no-proxy add .two.example {flags}").err
        kproxy(f"no-proxy add .two.example {flags} --force")
        assert ".two.example" in first.kube_proxy_environment()["NO_PROXY"]
        assert ".two.example" in first.sh("cat /etc/kubernetes/manifests/kube-apiserver.yaml")

    @pytest.mark.more
    def test_a_new_pod_uses_the_moved_pause_image(self, fleet, kproxy):
        line = "set-image --repository mirror.test/k8s --pause-image --via ssh --probe none"
        nodes = fleet.nodes.values()

        def mirror(name):
            for node in nodes:
                node.sh(f"ctr -n k8s.io images tag {name} {name.replace('images.test', 'mirror.test/k8s')}")

        mirror(images.kube_proxy_name(fleet.minor))
        before = [node.snapshot("/etc/containerd") for node in nodes]
        assert "mirror.test/k8s/pause:1 was not pulled" in kproxy(line, exits=4).err
        assert [node.snapshot("/etc/containerd") for node in nodes] == before
        mirror(images.PAUSE)
        first = fleet.nodes["node1"]
        before_each_start(first, "kubelet", "! grep -q mirror.test /var/lib/kubelet/kubeadm-flags.env")
        error = kproxy(f"{line} --canary-node node1", exits=3).err
        assert "the change failed on node1 (canary): containerd or kubelet exited" in error
        assert [node.snapshot("/etc/containerd") for node in nodes] == before
        before_each_start(first, "kubelet", "true")
        # containerd is so slow that the kubelet's first start has given up on it.
        first.write("/var/log/kubelet.log", "")
        before_each_start(first, "containerd", "until grep -q validate.service /var/log/kubelet.log; do sleep 1; done")
        kproxy(line)
        flags = 'KUBELET_KUBEADM_ARGS="--node-labels=a=b --pod-infra-container-image=mirror.test/k8s/pause:1 --v=1"\n'
        assert {node.sh("cat /var/lib/kubelet/kubeadm-flags.env") for node in nodes} == {flags}
        fleet.nodes["node2"].sh(f"ctr -n k8s.io images rm {images.PAUSE}")  # the old registry is gone
        spec = {"nodeName": "node2", "containers": [{"name": "a", "image": images.BUSYBOX, "stdin": True}]}
        uid = fleet.api("POST", f"{CORE}/pods", {"metadata": {"name": "new"}, "spec": spec})["metadata"]["uid"]
        fleet.kubectl("wait --for=condition=Ready pod/new --timeout=90s")
        listing = fleet.nodes["node2"].sh(f"""ctr -n k8s.io containers ls 'labels."io.kubernetes.pod.uid"=={uid}'""")
        assert {row.split()[1] for row in listing.splitlines()[1:]} == {images.BUSYBOX, "mirror.test/k8s/pause:1"}
