"""Build dist/kubectl-kproxy, the single binary, unless it is up to date."""

import hashlib
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import toolchain

DIST = toolchain.ROOT / "dist"
BINARY = DIST / "kubectl-kproxy"
# conda-forge builds for glibc 2.17. With Debian's Python the binary would not start on RHEL 9.
_PYTHON = ("python=3.12", "pip", *(["binutils"] if sys.platform == "linux" else []))


def build() -> Path:
    """Freeze the binary if its sources have changed, and return its path."""
    recipes = [toolchain.ROOT / name for name in ("pyproject.toml", "build/kproxy.spec", "build/freeze.py")]
    sources = [*recipes, *sorted((toolchain.ROOT / "kubectl_kproxy").rglob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    stamp = DIST / ".sources"
    with toolchain.exclusively("freeze"):
        if not (BINARY.exists() and stamp.exists() and stamp.read_text() == digest):
            _run_pyinstaller()
            stamp.write_text(digest)
    return BINARY


def python() -> Path:
    """Return the prefix of the Python that is frozen into the binary."""
    return toolchain.conda(*_PYTHON)


def _run_pyinstaller() -> None:
    prefix = python()
    # PyInstaller bundles the libraries that the loader finds, and the host's would need the host's glibc.
    environment = os.environ | {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    with tempfile.TemporaryDirectory() as scratch:
        folders = [f"--workpath={scratch}", f"--distpath={DIST}"]
        command = [
            "-m",
            "PyInstaller",
            "--noconfirm",
            "--log-level=ERROR",
            *folders,
            f"{toolchain.ROOT}/build/kproxy.spec",
        ]
        subprocess.run([dependencies(prefix) / "bin/python", *command], check=True, env=environment)


def dependencies(prefix: Path) -> Path:
    """Return a virtual environment of that Python, with PyInstaller and our dependencies."""
    project = tomllib.loads((toolchain.ROOT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["freeze"]]

    def make(folder: Path) -> None:
        subprocess.run([prefix / "bin/python", "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *requirements], check=True)

    return toolchain.cached("freezer", (prefix, requirements), make)


if __name__ == "__main__":
    print(build())
