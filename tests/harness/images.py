"""Container images made from local files, in the format of `docker save`."""

import hashlib
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import tarfile
from functools import cache
from pathlib import Path

import toolchain
from tests.harness import programs

PAUSE = "images.test/pause:1"
BUSYBOX = "images.test/busybox:1"
C_LIBRARY = "images.test/c-library:1"
COREDNS = "images.test/coredns:1"
APPLETS = {f"bin/{name}": "busybox" for name in ("sh", "sleep", "cat", "env", "tee")}
# What kube-proxy's image has, beside kube-proxy and iptables. None has `ip` or `ipvsadm`.
FLAVOURS = {
    "upstream": ("dash", "cat", "tee", "nft", "conntrack", "ipset"),
    "no-shell": ("nft", "conntrack", "ipset"),  # upstream's newest base
    "eks": ("conntrack", "ipset"),
}


def kube_proxy_name(minor, flavour="upstream"):
    folder = "" if flavour == "upstream" else f"{flavour}/"
    return f"images.test/{folder}kube-proxy:v{programs.RELEASES[minor]}"


def pause():
    files = {"bin/busybox": programs.debian() / "bin/busybox"}
    return _image(PAUSE, files, APPLETS, ["/bin/sleep", "2000000000"])


def busybox():
    files = {"bin/busybox": programs.debian() / "bin/busybox"}
    applets = {f"bin/{name}": "busybox" for name in ("nc", "httpd", "mkdir", "nslookup", "wget")}
    return _image(BUSYBOX, files, APPLETS | applets, ["sh"])


def coredns():
    program = programs.tool("coredns")
    files = {"bin/coredns": program, "Corefile": Path(__file__).with_name("Corefile")} | _libraries(program, None)
    return _image(COREDNS, files, {}, ["/bin/coredns", "-conf", "/Corefile"])


@cache
def kube_proxy(minor, flavour="upstream"):
    """Both variants of iptables are there. Upstream picks one at the first call; here it is always nf_tables."""
    root = programs.debian()
    environment = programs.environment(minor)
    tools = {"usr/local/bin/kube-proxy": programs.kubernetes(minor) / "kube-proxy"}
    for name in ("xtables-nft-multi", "xtables-legacy-multi", *FLAVOURS[flavour]):
        folder = "bin" if name in ("dash", "cat", "tee") else "usr/sbin"
        tools[f"{folder}/{name}"] = shutil.which(name, path=environment["PATH"])
    xtables = Path(environment["XTABLES_LIBDIR"])
    files = tools | {
        "usr/lib/busybox": root / "bin/busybox",
        "etc/protocols": root / "etc/protocols",
        str(xtables.relative_to(root)): xtables,
    }
    # The extensions of iptables have libraries of their own: that for choosing among endpoints needs libm.
    for program in (*tools.values(), *xtables.glob("*.so")):
        files |= _libraries(program, environment)
    links = {"usr/sbin/modprobe": "/usr/lib/busybox"}
    for suffix, variant in {"": "nft", "-nft": "nft", "-legacy": "legacy"}.items():
        for family, verb in itertools.product(("iptables", "ip6tables"), ("", "-save", "-restore")):
            links[f"usr/sbin/{family}{suffix}{verb}"] = f"xtables-{variant}-multi"
    if "dash" in FLAVOURS[flavour]:
        links["bin/sh"] = "dash"
    return _image(kube_proxy_name(minor, flavour), files, links, [])


def c_library(binary):
    """glibc and what the launcher links to. No Python, and no shell."""
    files = _libraries(binary, None)
    folder = files["usr/lib/libc.so.6"].parent
    files |= {f"usr/lib/{name}": folder / name for name in ("libm.so.6", "librt.so.1", "libutil.so.1")}
    return _image(C_LIBRARY, files, {}, [])


def _libraries(program, environment):
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, env=environment).stdout
    found = re.findall(r"(/\S+) \(0x", listing)
    return {path[1:] if "/ld-linux" in path else f"usr/lib/{Path(path).name}": Path(path) for path in found}


def _image(name, files, links, entrypoint):
    def make(folder):
        parts = folder / "parts"
        parts.mkdir()
        with tarfile.open(parts / "layer.tar", "w", dereference=True) as layer:
            for inside, source in files.items():
                layer.add(source, inside)
            for inside, target in links.items():
                link = tarfile.TarInfo(inside)
                link.type = tarfile.SYMTYPE
                link.linkname = target
                layer.addfile(link, io.BytesIO())
        digest = hashlib.sha256((parts / "layer.tar").read_bytes()).hexdigest()
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {"Entrypoint": entrypoint, "Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        (parts / "config.json").write_text(json.dumps(config))
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        (parts / "manifest.json").write_text(json.dumps(manifest))
        with tarfile.open(folder / "image.tar", "w") as image:
            for part in parts.iterdir():
                image.add(part, part.name)
        shutil.rmtree(parts)

    return toolchain.cached("image", (name, sorted(files), links, entrypoint), make) / "image.tar"
