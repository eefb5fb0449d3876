"""Nodes that can be logged in to: each has its own /etc and /usr, a real sshd and sudo, and a real service manager.

systemd runs as a user's manager with the system's paths, so that it touches nothing machine-wide. It has no journal.
"""

import json
import shlex
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import yaml

import toolchain
from tests.harness import images, programs
from tests.harness.cluster import Cluster
from tests.harness.node import API_ADDRESS, Node
from tests.harness.sandbox import wait_for

STANDIN = Path(__file__).with_name("standin_k3s.py")
# As k3s's installer writes them, but for the log.
_UNIT = """\
[Service]
Type={type}
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-{variables}
KillMode=process
TimeoutStartSec=0
Restart=always
RestartSec=5s
StandardOutput=append:/var/log/%N.log
ExecStart={command}
"""
_OPENRC = """\
#!/sbin/openrc-run
supervisor=supervise-daemon
name={name}
command="/usr/local/bin/k3s"
command_args="agent \\
    >>/var/log/{name}.log 2>&1"
output_log=/var/log/{name}.log
error_log=/var/log/{name}.log
pidfile="/var/run/{name}.pid"
respawn_delay=5
respawn_max=0
set -o allexport
if [ -f /etc/environment ]; then . /etc/environment; fi
if [ -f /etc/rancher/k3s/{name}.env ]; then . /etc/rancher/k3s/{name}.env; fi
set +o allexport
"""
_SSHD = """\
HostKey {keys}/host
AuthorizedKeysFile /etc/ssh/authorized_keys
UsePAM no
PasswordAuthentication no
"""


@cache
def _packages():
    return toolchain.debian("openssh-server", "openssh-client", "sudo", "systemd"), toolchain.debian("openrc")


@contextmanager
def running(*roles):
    """A role is "kubeadm", or k3s's "server", "agent" or "openrc", which is an agent too."""
    with tempfile.TemporaryDirectory(prefix="kproxy-") as home, closing(Fleet(Path(home), programs.LATEST)) as fleet:
        fleet.boot(())
        fleet.make_keys()
        fleet.add(*roles)
        yield fleet


class Fleet(Cluster):
    def make_keys(self):
        """`ssh` on the plugin's PATH is the real one, with a config of the test's in place of the user's."""
        programs_at = _packages()[0] / "usr/bin"
        self.keys = self.home / "ssh"
        self.keys.mkdir()
        self.sh(f"cd {self.keys}; for key in host user; do {programs_at}/ssh-keygen -q -t ed25519 -N '' -f $key; done")
        (self.keys / "known_hosts").write_text(f"10.231.0.* {(self.keys / 'host.pub').read_text()}")
        self.configure_ssh()
        wrapper = self.keys / "ssh"
        wrapper.write_text(f'#!/bin/sh\nexec {programs_at}/ssh -F {self.keys}/config "$@"\n')
        wrapper.chmod(0o755)
        self.environment = self.environment | {"PATH": f"{self.keys}:{self.environment['PATH']}"}

    def configure_ssh(self, first=""):
        """Only node1 is known by its name."""
        own = (
            f"IdentityFile {self.keys}/user\nIdentitiesOnly yes\nIdentityAgent none\nKexAlgorithms curve25519-sha256\n"
        )
        known = f"UserKnownHostsFile {self.keys}/known_hosts\nGlobalKnownHostsFile none\nUpdateHostKeys no\n"
        (self.keys / "config").write_text(f"{first}\nHost node1\nHostName 10.231.0.11\nHost *\nUser ops\n{own}{known}")

    def add(self, *roles):
        fresh = [Machine(self, len(self.nodes) + 1 + offset, role) for offset, role in enumerate(roles)]
        self.nodes |= {node.name: node for node in fresh}
        with ThreadPoolExecutor() as pool:
            list(pool.map(Machine.boot, fresh))
        wait_for(lambda: self.ready_nodes() >= set(self.nodes), "the nodes to be Ready")
        for node in (node for node in fresh if node.role != "kubeadm"):
            wait_for(node.has_synced, "kube-proxy")
            wait_for(lambda name=node.name: "k3s.io" in str(self.api("GET", f"/api/v1/nodes/{name}")), "its annotation")
        return fresh


class Machine(Node):
    def __init__(self, cluster, number, role):
        super().__init__(cluster, number)
        self.role = role
        self.unit = {"kubeadm": "kubelet", "server": "k3s"}.get(role, "k3s-agent")

    def boot(self):
        self._connect()
        self._take_files()
        self._mount()
        self._configure()
        self._install()
        self.start("sshd", "/usr/sbin/sshd", "-D", "-e")
        self.power_on()
        wait_for(lambda: self.has("/run/containerd/containerd.sock"), "containerd")
        for image in (images.pause(), images.busybox()):
            self.load(image)
        if self.role == "kubeadm":
            self.load(images.kube_proxy(self.cluster.minor))

    def power_on(self):
        if self.role == "openrc":
            self.start("containerd", "containerd")
            self.sh("mkdir -p /run/openrc; echo default > /run/openrc/softlevel; openrc default >/dev/null 2>&1")
        else:
            variables = ["XDG_RUNTIME_DIR=/run", "SYSTEMD_UNIT_PATH=/etc/systemd/system:"]
            self.sh("mkdir -p /run/systemd/system")
            self.start("systemd", "env", *variables, "/lib/systemd/systemd", "--user", "--unit=multi-user.target")

    def cut_power(self):
        """As far as the service manager goes: it and its services end at once, and what it kept in /run is lost."""
        listing = "systemctl show -p MainPID --value '*.service'"
        pids = [pid for pid in self.sh(listing).split() if pid != "0"]
        self.stop("systemd")
        self.sh(f"kill -9 {' '.join(pids)} || :; rm -rf /run/systemd")

    def install_control_plane(self, variables):
        """What real kubeadm writes with these variables, but for the program: the test cluster's own runs elsewhere."""
        scratch = "/run/manifests"
        config = self.cluster.home / "kubeadm.yaml"
        generate = f"{variables} kubeadm init phase control-plane all --config {config}"
        self.sh(f"mkdir {scratch}; unshare -m sh -ec 'mount --bind {scratch} /etc/kubernetes/manifests; {generate}'")
        for path in self.path(scratch).iterdir():
            pod = yaml.safe_load(path.read_text())
            own = pod["spec"]["containers"][0]
            idle = {"image": images.BUSYBOX, "command": ["sleep", "1000000"], "env": own["env"], "name": own["name"]}
            pod["spec"] = {"containers": [idle], "hostNetwork": True, "terminationGracePeriodSeconds": 1}
            self.write(f"/etc/kubernetes/manifests/{path.name}", yaml.safe_dump(pod), 0o600)

    def path(self, path):
        return Path(f"/proc/{self.pid}/root{path}")

    def write(self, path, text, mode=0o644):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)
        self.path(path).chmod(mode)

    def snapshot(self, *folders):
        """The names, bytes and modes of all that is under these."""
        found = [each for folder in folders for each in self.path(folder).rglob("*")]
        return {each: (each.is_file() and each.read_bytes(), each.lstat().st_mode) for each in found}

    def service_pid(self):
        is_openrc = self.role == "openrc"
        ask = "cat /run/openrc/options/{}/child_pid" if is_openrc else "systemctl show -p MainPID --value {}"
        return int(self.sh(ask.format(self.unit)))

    def _take_files(self):
        """From here on, what is written to /etc and /usr stays in this node."""
        script = []
        for folder, lower in {"etc": "/etc", "usr": f"{programs.debian()}/usr:/usr"}.items():
            layers = f"lowerdir={lower},upperdir=/run/{folder}/upper,workdir=/run/{folder}/work"
            script.append(
                f"mkdir -p /run/{folder}/upper /run/{folder}/work; mount -t overlay -o {layers} own /{folder}"
            )
        self.sh("\n".join(script))
        packages = _packages()[: 2 if self.role == "openrc" else 1]
        for source in (root / each for root in packages for each in ("usr/bin", "usr/sbin", "usr/lib", "usr/libexec")):
            self.sh(f"[ ! -d {source} ] || cp -a --remove-destination {source} /usr")
        for source in (root / each for root in packages for each in ("bin", "sbin", "lib")):
            self.sh(f"[ ! -d {source} ] || cp -a --remove-destination {source} /usr")
        self.sh(f"""rm -rf /etc/systemd /etc/init.d /etc/ssh /etc/environment /etc/resolv.conf
                    mkdir -p /etc/init.d /etc/runlevels/default /run/sshd; cp {self.home}/resolv.conf /etc
                    printf '%s:x:%s:100::/:/bin/sh\\n' ops 1501 guest 1502 >> /etc/passwd
                    printf '%s:*:1::::::\\n' ops guest sshd >> /etc/shadow
                    echo sshd:x:1503:100::/run/sshd:/bin/false >> /etc/passwd
                    echo 127.0.0.1 localhost {self.name} > /etc/hosts""")
        self.write("/etc/sudoers", "ops ALL=(ALL) NOPASSWD: ALL\n", 0o440)
        self.write("/etc/ssh/sshd_config", _SSHD.format(keys=self.cluster.keys))
        self.write("/etc/ssh/authorized_keys", (self.cluster.keys / "user.pub").read_text())

    def _install(self):
        config = json.loads((self.home / "kubelet.json").read_text()) | {"staticPodPath": "/etc/kubernetes/manifests"}
        self.path(config["staticPodPath"]).mkdir(parents=True)
        self.write("/var/lib/kubelet/config.yaml", json.dumps(config))
        self.write("/etc/containerd/config.toml", (self.home / "containerd.toml").read_text())
        kubelet = [
            str(programs.kubernetes(self.cluster.minor) / "kubelet"),
            "--config=/var/lib/kubelet/config.yaml",
            f"--kubeconfig={self.cluster.kubeconfig}",
            "--container-runtime-endpoint=unix:///run/containerd/containerd.sock",
            "--housekeeping-interval=5m",
        ]
        self.write("/etc/systemd/system/multi-user.target", "[Unit]\nDescription=Boot\n")
        self._enable("containerd", "/usr/bin/containerd", "/etc/containerd/variables")
        if self.role == "kubeadm":
            flags = f'KUBELET_KUBEADM_ARGS="--node-labels=a=b --pod-infra-container-image={images.PAUSE} --v=1"\n'
            self.write("/var/lib/kubelet/kubeadm-flags.env", flags)
            command = f"{shlex.join(kubelet)} $KUBELET_KUBEADM_ARGS"
            self._enable("kubelet", command, "/var/lib/kubelet/kubeadm-flags.env")
        else:
            self._install_k3s(kubelet)

    def _install_k3s(self, kubelet):
        defaults = {
            "proxy-mode": "iptables",
            "healthz-bind-address": "127.0.0.1",
            "kubeconfig": str(self.cluster.kubeconfig),
            "cluster-cidr": self.cluster.pod_range,
            "conntrack-max-per-core": "0",
            "conntrack-tcp-timeout-established": "0s",
            "conntrack-tcp-timeout-close-wait": "0s",
        }
        own = {"environment": self.environment, "defaults": defaults, "kubelet": kubelet, "api": API_ADDRESS}
        for name in (f"ip{family}tables{verb}" for family in ("", "6") for verb in ("", "-save", "-restore")):
            self.sh(f"ln -sf xtables-nft-multi /usr/sbin/{name}")
        self.write("/etc/standin-k3s.json", json.dumps(own))
        self.write("/usr/local/bin/k3s", f'#!/bin/sh\nexec {sys.executable} {STANDIN} "$@"\n', 0o755)
        self.write(
            "/etc/rancher/k3s/config.yaml", "# ours\ntoken: sesame\nkube-proxy-arg:\n- kube-api-burst=17\n", 0o600
        )
        if self.role == "openrc":
            self.write(f"/etc/init.d/{self.unit}", _OPENRC.format(name=self.unit), 0o755)
            self.write("/etc/rc.conf", 'rc_sys="lxc"\nrc_cgroup_mode="none"\n')
            self.write(f"/etc/rancher/k3s/{self.unit}.env", "K3S_TOKEN='sesame'\n", 0o600)
            self.sh(f"ln -s /etc/init.d/{self.unit} /etc/runlevels/default")
        else:
            variables = f"/etc/systemd/system/{self.unit}.service.env"
            self.write(variables, "K3S_TOKEN='sesame'\n", 0o600)
            self._enable(self.unit, f"/usr/local/bin/k3s \\\n    {self.role} \\\n", variables, "notify")

    def _enable(self, name, command, variables, kind="exec"):
        unit = f"/etc/systemd/system/{name}.service"
        self.write(unit, _UNIT.format(type=kind, variables=variables, command=command))
        self.sh(f"cd /etc/systemd/system; mkdir -p multi-user.target.wants; ln -s {unit} multi-user.target.wants")
