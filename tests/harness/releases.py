"""The binary of an earlier release, frozen from git's history."""

import subprocess
import sys

import toolchain

LATEST = "a9e734d"


def frozen(commit):
    def make(folder):
        archive = subprocess.run(["git", "-C", toolchain.ROOT, "archive", commit], capture_output=True, check=True)
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-E", "build/freeze.py"], cwd=folder, check=True, stdout=subprocess.DEVNULL)

    return toolchain.cached("release", commit, make) / "dist/kubectl-kproxy"
