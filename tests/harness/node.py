"""One node: containerd and a kubelet, with a network, mounts and control groups of their own."""

import json
import re
import subprocess
from pathlib import Path

from tests.harness import images, programs
from tests.harness.cgroups import Cgroups
from tests.harness.sandbox import Sandbox, wait_for

API_ADDRESS = "10.231.0.1"
API_ADDRESS6 = "fd00:231::1"
MOST_NODES = 9
SYNCED = r'sync_proxy_rules_last_timestamp_seconds({ip_family="IPv4"})? [1-9]'
# The kubelet insists on writing these. They are machine-wide, so each node sees private copies.
KERNEL_TUNABLES = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
CONTAINERD = """\
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "{home}/cni"
bin_dir = "{cni}"
"""


class Node(Sandbox):
    def __init__(self, cluster, number):
        self.cluster = cluster
        self.name = f"node{number}"
        self.address = f"10.231.0.{10 + number}"
        self.addresses = [self.address]
        self.pod_ranges = [f"10.244.{number}.0/24"]
        if cluster.is_dual_stack:
            self.addresses.append(f"fd00:231::{10 + number}")
            self.pod_ranges.append(f"fd00:244:0:{number}::/64")
        self.cgroups = Cgroups(f"kproxy-{cluster.pid}-{self.name}")
        super().__init__(cluster.home / self.name, cluster.environment, self.cgroups.joining())

    def boot(self):
        self._connect()
        self._mount()
        self._configure()
        self.start("containerd", "containerd", f"--config={self.home}/containerd.toml")
        wait_for(lambda: self.has("/run/containerd/containerd.sock"), "containerd")
        self.load(images.pause())
        self.load(images.kube_proxy(self.cluster.minor))
        self.start(
            "kubelet",
            "kubelet",
            f"--config={self.home}/kubelet.json",
            f"--kubeconfig={self.cluster.kubeconfig}",
            "--container-runtime-endpoint=unix:///run/containerd/containerd.sock",
            "--housekeeping-interval=5m",
            *([f"--node-ip={','.join(self.addresses)}"] if self.cluster.is_dual_stack else []),
        )

    def has(self, path):
        return Path(f"/proc/{self.pid}/root{path}").exists()

    def load(self, image):
        self.sh(f"ctr -n k8s.io images import {image}")

    def set_max_pods(self, count):
        """Restart the kubelet with this maxPods, and wait until the Node shows it."""
        path = self.home / "kubelet.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"maxPods": count}))
        self.stop("kubelet")
        self.start("kubelet")

        def is_shown():
            return self.cluster.api("GET", f"/api/v1/nodes/{self.name}")["status"]["allocatable"]["pods"] == str(count)

        wait_for(lambda: is_shown() and self.name in self.cluster.ready_nodes(), f"maxPods on {self.name}")

    def has_synced(self):
        return any(re.search(SYNCED, self.fetch("127.0.0.1", port, "/metrics") or "") for port in (10249, 19249))

    def kube_proxy_pid(self):
        """The process id, as the node sees it, of the one kube-proxy that runs there."""
        # A probe's containers run the same program, and the kubelet ends them a moment after their pod has gone.
        # And a child that is about to become iptables still bears kube-proxy's name.
        script = """for p in $(busybox pidof kube-proxy); do
            read -r _ name _ parent _ < /proc/$p/stat && read -r elder < /proc/$parent/comm &&
            [ "$name" = "(kube-proxy)" -a "$elder" != kube-proxy ] && grep -vqa /dev/stdin /proc/$p/cmdline && echo $p
        done 2>/dev/null; :"""
        return int(self.sh(script))

    def kube_proxy_environment(self):
        text = self.sh(f"cat /proc/{self.kube_proxy_pid()}/environ")
        return dict(entry.split("=", 1) for entry in text.split("\0") if entry)

    def close(self):
        super().close()
        self.cgroups.remove()

    def _connect(self):
        with self.cluster.network():
            veth = f"ip link add {self.name} type veth peer name eth0 netns {self.pid}"
            routes = [
                f"ip route replace {pods} via {own}" for pods, own in zip(self.pod_ranges, self.addresses, strict=True)
            ]
            script = "; ".join([veth, f"ip link set {self.name} master br0 up", *routes])
            subprocess.run(["sh", "-ec", script], check=True, env=self.environment)
        self.sh(f"""hostname {self.name}; ip addr add {self.address}/24 dev eth0; ip link set eth0 up
                    ip route add default via {API_ADDRESS}; echo 1 > /proc/sys/net/ipv4/ip_forward""")
        others = [number for number in range(1, MOST_NODES + 1) if f"node{number}" != self.name]
        self.sh("; ".join(f"ip route add 10.244.{number}.0/24 via 10.231.0.{10 + number}" for number in others))
        for address in self.addresses[1:]:
            self.sh(f"""ip addr add {address}/64 dev eth0 nodad; ip route add default via {API_ADDRESS6}
                        echo 1 > /proc/sys/net/ipv6/conf/all/forwarding""")

    def _mount(self):
        self.sh(f"""mount -t sysfs sysfs /sys; {self.cgroups.mounting()}
                    mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /var/log
                    mkdir -p /run/lib/upper/modules /run/lib/work
                    mount -t overlay -o lowerdir=/usr/lib,upperdir=/run/lib/upper,workdir=/run/lib/work lib /usr/lib""")
        self.cgroups.delegate()
        script = []
        for tunable, value in KERNEL_TUNABLES.items():
            copy = self.home / tunable.replace("/", ".")
            script.append(f"echo {value} > {copy}; mount --bind {copy} /proc/sys/{tunable}")
        self.sh("\n".join([*script, "mount --make-rshared /"]))

    def _configure(self):
        for folder in ("cni", "manifests"):
            (self.home / folder).mkdir()
        ranges = [[{"subnet": pods}] for pods in self.pod_ranges]
        everywhere = ["0.0.0.0/0", "::/0"]
        ipam = {"type": "host-local", "ranges": ranges, "routes": [{"dst": to} for to in everywhere[: len(ranges)]]}
        network = {"cniVersion": "0.3.1", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
        (self.home / "cni/pods.conflist").write_text(json.dumps(network))
        (self.home / "containerd.toml").write_text(
            CONTAINERD.format(pause=images.PAUSE, home=self.home, cni=programs.cni())
        )
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": f"{self.cluster.pki}/ca.crt"}},
            "staticPodPath": f"{self.home}/manifests",
            "volumePluginDir": "/run/volume-plugins",
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "cgroupDriver": "cgroupfs",
            "oomScoreAdj": 0,
            "maxOpenFiles": 10000,
            "failSwapOn": False,
            "nodeStatusUpdateFrequency": "5s",
            "resolvConf": "",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
            "featureGates": {"KubeletInUserNamespace": True},
        }
        if self.cluster.minor >= 33:
            # Without a cgroup for each pod, the kubelet can panic as it tries to resize one that has requests.
            kubelet["featureGates"]["InPlacePodVerticalScaling"] = False
        (self.home / "kubelet.json").write_text(json.dumps(kubelet))
