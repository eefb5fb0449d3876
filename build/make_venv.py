"""Make a virtual environment with pip in it, also on Debian's Python, which ships without ensurepip."""

import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

import toolchain


def main(folder: Path) -> None:
    """Create the environment in this folder."""
    has_pip = importlib.util.find_spec("ensurepip") is not None
    venv.create(folder, with_pip=has_pip, symlinks=True)
    if not has_pip:
        wheel = next(toolchain.debian("python3-pip-whl").glob("usr/share/python-wheels/pip-*.whl"))
        subprocess.run([folder / "bin/python", wheel / "pip", "install", "--quiet", "--no-index", wheel], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
