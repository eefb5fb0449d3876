"""Print the licences of everything that the binary bundles. It runs in the environment that froze the binary."""

import json
import re
import sys
from importlib import metadata
from pathlib import Path

from PyInstaller.archive.readers import CArchiveReader

_LICENCE = re.compile(r"(LICEN[CS]E|COPYING|NOTICE).*(?<!\.py)(?<!\.pyc)", re.IGNORECASE)

Texts = dict[str, list[Path]]


def find_package_licences(top_names: set[str]) -> Texts:
    """Return the licence files of the distributions that provide these packages."""
    owners = metadata.packages_distributions()
    # PyInstaller's launcher is in the binary too.
    names = {"pyinstaller", *(owner for top in top_names for owner in owners.get(top, ()))}
    return {
        f"{each.name} {each.version}": [
            Path(file.locate()) for file in each.files or () if _LICENCE.fullmatch(file.name)
        ]
        for each in map(metadata.distribution, names)
    }


def find_library_licences(file_names: set[str]) -> Texts:
    """Return the licence files of the conda packages that provide these libraries."""
    found = {}
    unclaimed = set(file_names)
    for record in Path(sys.base_prefix, "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if own := file_names & {Path(file).name for file in package["files"]}:
            # Most packages keep their licences in the first folder, and GCC's in the second.
            root = Path(package["extracted_package_dir"])
            paths = [*root.glob("info/licenses/**/*"), *root.glob("share/licenses/**/*")]
            found[f"{package['name']} {package['version']}"] = [path for path in paths if path.is_file()]
            unclaimed -= own
    return found | {name: [] for name in unclaimed}


def main(binary: str) -> None:
    """Print the licences, or exit if one is missing."""
    archive = CArchiveReader(binary)
    modules = {name.partition(".")[0] for name in archive.open_embedded_archive("PYZ.pyz").toc}
    native = [Path(name) for name, entry in archive.toc.items() if entry[-1] == "b"]
    texts = find_package_licences(modules) | find_library_licences(
        {path.name for path in native if path.parts[0] not in modules}
    )
    if missing := sorted(name for name, paths in texts.items() if not paths):
        sys.exit(f"found no licence for {', '.join(missing)}")
    print("kubectl-kproxy bundles the following software.")
    for name in sorted(texts, key=str.lower):
        print(f"\n==== {name} ====\n")
        print("\n".join(path.read_text(errors="replace") for path in sorted(texts[name])))


if __name__ == "__main__":
    main(sys.argv[1])
