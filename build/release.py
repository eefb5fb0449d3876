"""Pack the binary, and write the checksums and the krew manifest for every archive in the folder."""

import argparse
import gzip
import hashlib
import platform
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import yaml

import freeze
import toolchain
from kubectl_kproxy import __version__
from kubectl_kproxy.syntax import go_yaml

MOST_BYTES = 20_000_000
NEWEST_GLIBC = (2, 28)
PREFIX = f"kubectl-kproxy_v{__version__}"
_UNPACK = """
import pathlib, sys
from PyInstaller.archive.readers import CArchiveReader
archive = CArchiveReader(sys.argv[1])
for number, (name, entry) in enumerate(archive.toc.items()):
    if entry[-1] == "b":
        pathlib.Path(sys.argv[2], str(number)).write_bytes(archive.extract(name))
"""


def glibc_needed(binary: Path) -> tuple[int, ...]:
    """Return the newest glibc symbol version that the launcher or any bundled library needs."""
    prefix = freeze.python()
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([freeze.dependencies(prefix) / "bin/python", "-c", _UNPACK, binary, scratch], check=True)
        files = [binary, *(path for path in Path(scratch).iterdir() if path.read_bytes().startswith(b"\x7fELF"))]
        symbols = subprocess.run([prefix / "bin/objdump", "-T", *files], check=True, capture_output=True, text=True)
    return max(tuple(map(int, found.split("."))) for found in re.findall(r"GLIBC_([\d.]+)", symbols.stdout))


def write_notices(binary: Path, target: Path) -> None:
    """Write the licences of the bundled software."""
    python = freeze.dependencies(freeze.python()) / "bin/python"
    with target.open("wb") as output:
        subprocess.run([python, "-X", "utf8", toolchain.ROOT / "build/notices.py", binary], stdout=output, check=True)


def pack(binary: Path, folder: Path) -> None:
    """Check the binary's size and glibc version, and write its archive."""
    if binary.stat().st_size > MOST_BYTES:
        sys.exit(f"{binary} is over {MOST_BYTES} bytes")
    if sys.platform == "linux" and (needed := glibc_needed(binary)) > NEWEST_GLIBC:
        sys.exit(f"{binary} needs glibc {needed}, which is newer than {NEWEST_GLIBC}")

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        clean = tarfile.TarInfo(member.name)
        clean.size = member.size
        clean.mode = 0o755 if member.mode & 0o100 else 0o644
        return clean

    write_notices(binary, notices := folder / "THIRD_PARTY_NOTICES")
    arch = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    with (
        gzip.GzipFile(folder / f"{PREFIX}_{sys.platform}_{arch}.tar.gz", "wb", mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        for path in (binary, toolchain.ROOT / "LICENSE", notices):
            archive.add(path, path.name, filter=anonymous)


def describe(folder: Path, manifest: Path, base_url: str, homepage: str | None) -> None:
    """Write the checksums and the krew manifest."""
    sums = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(folder.glob(f"{PREFIX}_*.tar.gz"))
    }
    if not sums:
        sys.exit(f"{folder} holds no archive of v{__version__}")
    (folder / "checksums.txt").write_text("".join(f"{digest}  {name}\n" for name, digest in sums.items()))
    plugin = yaml.safe_load((toolchain.ROOT / "krew/kproxy.template.yaml").read_text())
    platforms = [
        {
            "selector": {
                "matchLabels": dict(zip(("os", "arch"), name.removesuffix(".tar.gz").split("_")[-2:], strict=True))
            },
            "uri": f"{base_url.rstrip('/')}/{name}",
            "sha256": digest,
            "bin": freeze.BINARY.name,
        }
        for name, digest in sums.items()
    ]
    about = {"version": f"v{__version__}"} | ({"homepage": homepage} if homepage else {})
    plugin["spec"] = about | plugin["spec"] | {"platforms": platforms}
    manifest.write_text(go_yaml.dump(plugin))


def main() -> None:
    """Pack and describe, as the command line asks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=freeze.DIST)
    parser.add_argument("--manifest", type=Path, default=toolchain.ROOT / "krew/kproxy.yaml")
    parser.add_argument("--base-url", help="where the archives will be published (default: where they are now)")
    parser.add_argument("--homepage")
    parser.add_argument("--gather", action="store_true", help="pack nothing: the archives were built elsewhere")
    given = parser.parse_args()
    if not given.gather:
        pack(freeze.build(), given.folder)
    describe(given.folder, given.manifest, given.base_url or given.folder.resolve().as_uri(), given.homepage)
    print(given.manifest, (given.folder / "checksums.txt").read_text(), sep="\n", end="")


if __name__ == "__main__":
    main()
