"""A node with a kernel of its own: Debian's, on an emulated machine that needs no KVM and no disk image.

It sees this machine's files, and what it writes outside its own folder is lost. Everything on it is many times slower.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import toolchain
from tests.harness import programs
from tests.harness.node import API_ADDRESS, Node
from tests.harness.sandbox import wait_for

AGENT = Path(__file__).with_name("vm_agent.py")
AGENT_PORT = 7000
CORES = 2
SECONDS = 600
_BOOT_MODULES = ["virtio_pci", "virtio_net", "9pnet_virtio", "9p", "overlay"]
_INIT = """\
#!/busybox sh
set -e
/busybox mkdir -p /bin /host /rw /new; /busybox --install -s /bin; export PATH=/bin
for module in {boot_modules}; do insmod /$module; done
mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro host /host
mount -t tmpfs tmpfs /rw; mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/host,upperdir=/rw/upper,workdir=/rw/work overlay /new
mount -t 9p -o trans=virtio,msize=512000 home /new{home}
mount -t proc proc /new/proc; mount -t sysfs sysfs /new/sys; mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs devtmpfs /new/dev; mkdir -p /new/dev/pts /new/usr/lib/modules; mount -t devpts devpts /new/dev/pts
for folder in run var/lib var/log; do mount -t tmpfs tmpfs /new/$folder; done
mount --bind /new{modules} /new/usr/lib/modules
ln -sf {busybox} /new/usr/sbin/modprobe; echo nameserver 127.0.0.1 > /new/etc/resolv.conf
hostname {name}; ip link set lo up; ip link set eth0 up; echo 1 > /new/proc/sys/net/ipv4/ip_forward
ip addr add {address}/24 dev eth0; ip route add default via {gateway}
exec switch_root /new /usr/bin/env {environment} /bin/sh -c '"$@"; exit' - {agent}
"""


def obstacle():
    """Why this machine cannot run one, or None."""
    if os.uname().machine != "x86_64":
        return "needs x86-64, because the node runs this machine's programs"
    return None if Path("/dev/net/tun").exists() else "needs /dev/net/tun"


def join(cluster):
    node = VirtualNode(cluster, len(cluster.nodes) + 1)
    cluster.nodes[node.name] = node
    node.boot()
    wait_for(lambda: node.name in cluster.ready_nodes(), "the virtual node to be Ready", SECONDS, pause=1)
    return node


class VirtualNode(Node):
    """It is configured and started as any node is. Only the way to run something on it differs."""

    def __init__(self, cluster, number):
        self.cluster = cluster
        self.name = f"node{number}"
        self.address = f"10.231.0.{10 + number}"
        self.addresses = [self.address]
        self.pod_ranges = [f"10.244.{number}.0/24"]
        self.home = cluster.home / self.name
        self.daemons = {}
        tools = programs.emulator()
        self.environment = cluster.environment | {
            "PATH": f"{cluster.environment['PATH']}:{tools}/sbin:{tools}/usr/sbin",
            "LD_LIBRARY_PATH": f"{cluster.environment['LD_LIBRARY_PATH']}:{programs.libraries(tools)}",
        }
        self.home.mkdir()

    def sh(self, script):
        code, output = self._ask("sh", script)
        if code:
            raise RuntimeError(f"{script}\n{output}")
        return output

    def start(self, name, *command):
        self.sh(f"{shlex.join(map(str, command))} >> {self.home}/{name}.log 2>&1 &")

    def has(self, path):
        return self._ask("sh", f"test -e {path}")[0] == 0

    def fetch(self, host, port, path="/"):
        return self._ask("fetch", host, port, path)

    def close(self):
        if self.name in self.cluster.daemons:
            self.cluster.stop(self.name)

    def _ask(self, *request):
        with self.cluster.network():
            connection = socket.create_connection((self.address, AGENT_PORT), timeout=SECONDS)
        with connection, connection.makefile() as answer:
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.load(answer)

    def _connect(self):
        root = programs.emulator()
        (image,) = programs.kernel().glob("boot/vmlinuz-*")
        self.cluster.sh(f"""ip tuntap add {self.name} mode tap; ip link set {self.name} master br0 up
                            ip route replace {self.pod_ranges[0]} via {self.address}""")
        qemu = f"""
            env LD_LIBRARY_PATH={programs.libraries(root)} QEMU_MODULE_DIR={root}/usr/lib/x86_64-linux-gnu/qemu
            {root}/usr/bin/qemu-system-x86_64 -L {root}/usr/share/qemu -L {root}/usr/share/seabios
            -accel tcg -smp {CORES} -m 3G -nodefaults -display none -no-reboot -serial stdio
            -kernel {image} -initrd {self._initramfs(image.name.removeprefix("vmlinuz-"))}
            -append 'console=ttyS0 quiet panic=-1 mitigations=off'
            -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap
            -virtfs local,path={self.home},mount_tag=home,security_model=none
            -netdev tap,id=net,ifname={self.name},script=no,downscript=no
            -device virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{self.address.rpartition(".")[2]}"""
        self.cluster.start(self.name, *shlex.split(qemu))

        def answers():
            if self.cluster.daemons[self.name].poll() is not None:
                raise RuntimeError((self.cluster.home / f"{self.name}.log").read_text())
            with suppress(OSError):
                return self.has("/")

        wait_for(answers, "the virtual node to boot", SECONDS, pause=1)

    def _mount(self):
        self.sh("mount --make-rshared /; modprobe nf_conntrack")  # kube-proxy exits without it, and does not load it

    def _initramfs(self, release):
        modules = _indexed(release)
        tree = self.home / "initramfs"
        needed = _kmod("modprobe", "-d", modules, "-S", release, "--show-depends", "-a", *_BOOT_MODULES).splitlines()
        files = list(dict.fromkeys(Path(line.split()[1]) for line in needed if line.startswith("insmod")))
        busybox = programs.debian() / "bin/busybox"
        tree.mkdir()
        for file in (busybox, *files):
            shutil.copy(file, tree)
        init = _INIT.format(
            boot_modules=" ".join(file.name for file in files),
            home=self.home,
            modules=modules / "lib/modules",
            busybox=busybox,
            name=self.name,
            address=self.address,
            gateway=API_ADDRESS,
            environment=shlex.join(f"{name}={value}" for name, value in self.environment.items()),
            agent=shlex.join([sys.executable, "-IS", str(AGENT), self.address, str(AGENT_PORT)]),
        )
        (tree / "init").write_text(init)
        self.cluster.sh(f"cd {tree}; chmod +x init; find . | busybox cpio -o -H newc > {tree}.cpio")
        return f"{tree}.cpio"


def _indexed(release):
    """The kernel's modules, with the index that installing the package would have made."""

    def make(root):
        shutil.copytree(programs.kernel() / "lib/modules", root / "lib/modules", symlinks=True, copy_function=os.link)
        _kmod("depmod", "-b", root, release)

    return toolchain.cached("modules", release, make)


def _kmod(name, *arguments):
    root = programs.emulator()
    command = [name, *map(str, arguments)]
    environment = {"LD_LIBRARY_PATH": programs.libraries(root)}
    return subprocess.check_output(command, executable=root / "bin/kmod", env=environment, text=True)
