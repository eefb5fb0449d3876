"""Programs from conda-forge and Debian, unpacked into a cache. Nothing is installed on the machine."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubectl-kproxy"


@contextmanager
def exclusively(name: str) -> Iterator[None]:
    """Hold a lock of this name. Test workers share the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(label: str, recipe: object, make: Callable[[Path], None]) -> Path:
    """Return a folder that `make` has filled, once for each recipe."""
    folder = CACHE / f"{label}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    with exclusively(folder.name):
        if not (folder / ".complete").exists():
            print(f"preparing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / ".complete").touch()
    return folder


def conda(*specs: str) -> Path:
    """Return a prefix that holds these conda-forge packages."""

    def make(prefix: Path) -> None:
        # In a process of its own: rattler's threads can crash an interpreter that exits or forks later.
        with exclusively("conda"):
            subprocess.run([sys.executable, __file__, prefix, *specs], check=True)

    return cached(specs[0].replace("=", "-"), specs, make)


def debian(*packages: str) -> Path:
    """Return a root folder with these packages, and those of their dependencies that the machine lacks.

    They are unpacked, because installing containerd or etcd would start a system service.
    """

    def make(root: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for folder in ("lists/partial", "archives/partial"):
                Path(scratch, folder).mkdir(parents=True)
            options = [f"Dir::State::lists={scratch}/lists", f"Dir::Cache={scratch}", "Debug::NoLocking=1"]
            apt = ["apt-get", "-qq", "-oAPT::Sandbox::User=root", *(f"-o{option}" for option in options)]
            subprocess.run([*apt, "update"], check=True)
            download = ["install", "--yes", "--download-only", "--reinstall", "--no-install-recommends"]
            subprocess.run([*apt, *download, *packages], check=True, stdout=subprocess.DEVNULL)
            for archive in Path(scratch, "archives").glob("*.deb"):
                subprocess.run(["dpkg", "--extract", archive, root], check=True)

    return cached(f"debian-{packages[0]}", packages, make)


async def _install(prefix: str, *specs: str) -> None:
    import rattler  # absent until the virtual environment exists, which this module helps to make

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)
