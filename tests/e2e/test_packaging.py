"""Each way of installing the plugin runs the main job."""

import hashlib
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
import yaml

import freeze
import release
import toolchain
from tests.harness import images, programs, users
from tests.harness.cluster import CORE
from tests.harness.plugin import Plugin, finish
from tests.harness.sandbox import wait_for

MAIN_JOB = "set-arg metrics-bind-address=0.0.0.0:10249"
LOADED = """
import importlib, pkgutil, sys
at_start = set(sys.modules)
import kubectl_kproxy.cli.parser
kubectl_kproxy.cli.parser.parse(["restart", "--soak=1s", "--node=a"])
for each in pkgutil.walk_packages(kubectl_kproxy.__path__, "kubectl_kproxy."):
    if not each.name.endswith("__main__"):
        importlib.import_module(each.name)
specs = [getattr(module, "__spec__", None) for name, module in sys.modules.items() if name not in at_start]
print(*(spec.name for spec in specs if spec and spec.has_location and not spec.name.startswith("kubectl_kproxy")))
"""
BUNDLED = """
import io, re, sys, zipfile
from PyInstaller.archive.readers import CArchiveReader
archive = CArchiveReader(sys.argv[1])
files = [*archive.toc, *zipfile.ZipFile(io.BytesIO(archive.extract("base_library.zip"))).namelist()]
modules = [re.sub(r"^.*lib-dynload/|(/__init__)?[.][^/]*$", "", name).replace("/", ".") for name in files]
print(*archive.open_embedded_archive("PYZ.pyz").toc, *modules)
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def serves_metrics(cluster):
    return all(cluster.fetch(node.address, 10249, "/proxyMode") for node in cluster.nodes.values())


def test_the_release_follows_krews_rules_and_works_as_krew_lays_it_out(cluster, binary, tmp_path):
    """krew itself is in none of the registries that the tests use, so its steps are repeated here."""
    run(sys.executable, release.__file__, "--folder", tmp_path, "--manifest", tmp_path / "kproxy.yaml")
    assert binary.stat().st_size <= 20_000_000
    assert (2, 2) < release.glibc_needed(binary) <= (2, 28)
    plugin = yaml.safe_load((tmp_path / "kproxy.yaml").read_text())
    spec = plugin["spec"]
    (platform,) = plugin["spec"]["platforms"]
    assert (plugin["apiVersion"], plugin["kind"]) == ("krew.googlecontainertools.github.com/v1alpha2", "Plugin")
    assert plugin["metadata"] == {"name": "kproxy"}
    assert re.fullmatch(r"v\d+\.\d+\.\d+", spec["version"])
    assert re.fullmatch(r".{1,50}", spec["shortDescription"])
    assert spec["description"]
    assert platform["selector"]["matchLabels"] in ({"os": "linux", "arch": arch} for arch in ("amd64", "arm64"))
    archive = tmp_path / platform["uri"].rpartition("/")[2]
    assert platform["uri"] == archive.as_uri()
    assert platform["sha256"] == hashlib.sha256(archive.read_bytes()).hexdigest()
    run("sha256sum", "--check", "checksums.txt", cwd=tmp_path)

    store = tmp_path / f"store/kproxy/{spec['version']}"
    links = tmp_path / "bin"
    with tarfile.open(archive) as contents:
        assert [member.name for member in contents] == [platform["bin"], "LICENSE", "THIRD_PARTY_NOTICES"]
        assert all(member.isfile() for member in contents)
    for folder in (store, links):
        folder.mkdir(parents=True)
    run("tar", "-xf", archive, "-C", store)
    notices = dict(
        re.findall(r"(?ms)^==== (\S+) \S+ ====$(.*?)(?=^==== |\Z)", (store / "THIRD_PARTY_NOTICES").read_text())
    )
    assert notices.keys() >= {"python", "openssl", "PyYAML", "typer", "websocket-client"}
    assert "Permission is hereby granted" in notices["urllib3"]
    assert "rich" not in notices
    (links / "kubectl-kproxy").symlink_to(store / platform["bin"])
    kproxy = Plugin(cluster, links)
    kproxy(MAIN_JOB)
    assert serves_metrics(cluster)

    (links / "kubectl_complete-kproxy").write_text(kproxy("completion").out)
    (links / "kubectl_complete-kproxy").chmod(0o755)
    answer = finish(cluster.popen("kubectl", "__complete", "kproxy", "set-arg", "metr", env=kproxy.environment), 0)
    assert re.fullmatch(r"metrics-bind-address=\t.*\n:6\n", answer.out)


def test_the_binary_holds_every_module_that_the_source_loads(binary):
    python = freeze.dependencies(freeze.python()) / "bin/python"
    loaded, bundled = (
        set(subprocess.check_output([python, "-c", script, binary], cwd=toolchain.ROOT, text=True).split())
        for script in (LOADED, BUNDLED)
    )
    assert {"urllib3.contrib.socks", "websocket", "socks"} <= loaded
    assert loaded - bundled == set()


def test_one_manifest_gathers_every_platform(tmp_path):
    platforms = [{"os": system, "arch": arch} for system in ("darwin", "linux") for arch in ("amd64", "arm64")]
    for each in platforms:
        (tmp_path / f"{release.PREFIX}_{each['os']}_{each['arch']}.tar.gz").write_text(str(each))
    release.describe(tmp_path, tmp_path / "kproxy.yaml", "https://downloads.example/v/", None)
    found = yaml.safe_load((tmp_path / "kproxy.yaml").read_text())["spec"]["platforms"]
    assert [each["selector"]["matchLabels"] for each in found] == platforms
    assert [each["sha256"] for each in found] == [hashlib.sha256(str(each).encode()).hexdigest() for each in platforms]


def test_the_workflows_pass_actionlint():
    run(programs.tool("actionlint"), *(toolchain.ROOT / ".github/workflows").iterdir())


@pytest.mark.more
def test_a_wheel_and_a_git_install_outside_the_checkout(cluster, tmp_path):
    source = tmp_path / "source"
    venv = tmp_path / "venv"
    shutil.copytree(toolchain.ROOT, source, ignore=shutil.ignore_patterns(".*", "dist", "__pycache__"))
    run(
        "sh",
        "-ec",
        "git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm test",
        cwd=source,
    )
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", venv / "bin/python"]
    kproxy = Plugin(cluster, venv / "bin")
    run(*pip, "install", "--no-compile", f"git+{source.as_uri()}")
    run(sys.executable, "-m", "pip", "--quiet", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    shutil.rmtree(source)
    finish(kproxy.start(MAIN_JOB, cwd=tmp_path), 0)
    assert serves_metrics(cluster)
    kproxy("undo --probe none")
    run(*pip, "install", "--force-reinstall", "--no-deps", next(tmp_path.glob("*.whl")))
    finish(kproxy.start(MAIN_JOB, cwd=tmp_path), 0)
    assert serves_metrics(cluster)
    answer = finish(cluster.popen("kubectl", "__complete", "kproxy", "set-mode", "nf", env=kproxy.environment), 0)
    assert answer.out == "nftables\n:4\n"


def test_in_a_pod_that_has_no_python_and_no_kubectl(cluster, binary):
    cluster.nodes["node2"].load(images.c_library(binary))
    mounts = [{"name": "plugin", "mountPath": "/kubectl-kproxy"}, {"name": "tmp", "mountPath": "/tmp"}]
    container = {"name": "job", "image": images.C_LIBRARY, "command": ["/kubectl-kproxy", *MAIN_JOB.split()]}
    spec = {
        "nodeName": "node2",
        "hostNetwork": True,
        "restartPolicy": "Never",
        "serviceAccountName": users.account(cluster, "change"),
        "securityContext": {"runAsUser": 65534},
        "containers": [container | {"volumeMounts": mounts}],
        "volumes": [{"name": "plugin", "hostPath": {"path": str(binary)}}, {"name": "tmp", "emptyDir": {}}],
    }
    cluster.api("POST", f"{CORE}/pods", {"metadata": {"name": "runbook"}, "spec": spec})
    wait_for(
        lambda: cluster.api("GET", f"{CORE}/pods/runbook")["status"]["phase"] in ("Succeeded", "Failed"), "the job"
    )
    assert "3 of 3 nodes run" in cluster.kubectl("logs runbook")
    assert serves_metrics(cluster)
