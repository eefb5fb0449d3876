"""Earlier releases, from git's history."""

import subprocess
import sys
import tomllib

import toolchain

LATEST = "a9e734d"


def python(commit):
    """Return a Python that has the dependencies of this commit."""
    project = subprocess.check_output(["git", "-C", toolchain.ROOT, "show", f"{commit}:pyproject.toml"], text=True)
    requirements = tomllib.loads(project)["project"]["dependencies"]

    def make(folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
        subprocess.run([*pip, "install", "--quiet", *requirements], check=True)

    return toolchain.cached("release-python", (sys.base_prefix, requirements), make) / "bin/python"


def frozen(commit):
    def make(folder):
        archive = subprocess.run(["git", "-C", toolchain.ROOT, "archive", commit], capture_output=True, check=True)
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-E", "build/freeze.py"], cwd=folder, check=True, stdout=subprocess.DEVNULL)

    return toolchain.cached("release", commit, make) / "dist/kubectl-kproxy"
