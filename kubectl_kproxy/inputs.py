"""Reads the files that commands are given."""

import sys

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Settings
from kubectl_kproxy.plan import settings_file


def read_settings(path: str) -> Settings:
    """Read and parse a settings file. The path `-` is stdin."""
    return settings_file.parse(read(path), name_of(path))


def read(path: str) -> bytes:
    """Read a file or stdin, up to one byte past the size limit, so that the parser can refuse it."""
    if path == "-" and sys.stdin is None:
        raise Refused("stdin is closed", "pipe the file in, or pass its path")
    try:
        with sys.stdin.buffer if path == "-" else open(path, "rb") as source:
            return source.read(settings_file.LARGEST + 1)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}", "check the path, or pass - for stdin") from None


def name_of(path: str) -> str:
    """Return what messages call the file at this path."""
    return "stdin" if path == "-" else path
