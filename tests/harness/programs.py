"""The real programs that the tests run, and whether this machine can run them."""

import os
import shutil
import sys
from functools import cache

import toolchain

RELEASES = {21: "1.21.2", 25: "1.25.3", 29: "1.29.4", 30: "1.30.3", 31: "1.31.4", 33: "1.33.4", 34: "1.34.3"}
LATEST = max(RELEASES)
DEBIAN = "containerd runc iptables nftables conntrack ipset busybox-static etcd-server iproute2 netbase"


def obstacle():
    """Why this machine cannot run a cluster, or None."""
    if sys.platform != "linux":
        return "needs Linux"
    if os.geteuid() != 0:
        return "needs root, to make namespaces"
    if not shutil.which("apt-get"):
        return "needs Debian, for containerd"
    return None


@cache
def kubernetes(minor):
    return toolchain.conda(f"kubernetes-server={RELEASES[minor]}") / "bin"


@cache
def tool(name):
    spec = {"kubectl": f"kubernetes-client={RELEASES[LATEST]}", "helm": "kubernetes-helm"}.get(name, name)
    return toolchain.conda(spec) / "bin" / name


@cache
def debian():
    return toolchain.debian(*DEBIAN.split())


@cache
def cni():
    return toolchain.debian("containernetworking-plugins") / "usr/lib/cni"


@cache
def promtool():
    """conda-forge's Prometheus comes without it."""
    return toolchain.debian("prometheus") / "usr/bin/promtool"


@cache
def emulator():
    """QEMU, and the tools that a test uses to prepare and to inspect its machine."""
    return toolchain.debian("qemu-system-x86", "kmod", "ipvsadm")


@cache
def kernel():
    return toolchain.debian("linux-image-amd64")


def libraries(root):
    return ":".join(map(str, [*root.glob("usr/lib/*-linux-gnu"), *root.glob("lib/*-linux-gnu")]))


def environment(minor):
    """Built from nothing: kubeadm would copy the caller's proxy variables into the DaemonSet."""
    folders = ("usr/sbin", "usr/bin", "sbin", "bin")
    path = [kubernetes(minor), tool("kubectl").parent]
    path += [f"{root}/{folder}" for root in (debian(), "") for folder in folders]
    return {
        "PATH": ":".join(map(str, path)),
        "GOGC": "300",  # several clusters share the cores, and memory is the cheaper of the two
        "GOMAXPROCS": os.environ.get("GOMAXPROCS", ""),
        "LD_LIBRARY_PATH": libraries(debian()),
        "XTABLES_LIBDIR": str(next(debian().glob("usr/lib/*/xtables"))),
    }
