"""Reads the files that commands are given."""

import sys
import threading
from functools import cache
from pathlib import Path
from typing import BinaryIO

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.plan import settings_file

_READING = threading.Lock()


def read(path: str) -> bytes:
    """Read a file or stdin, up to one byte past the size limit, so that the parser can refuse it."""
    if path == "-" and sys.stdin is None:
        raise Refused("stdin is closed", "pipe the file in, or pass its path")
    try:
        with _READING:
            if path == "-":
                return _read_once(sys.stdin.buffer)
            if Path(path).is_fifo():
                return _read_pipe_once(path)
            with open(path, "rb") as source:
                return source.read(settings_file.LARGEST + 1)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}", "check the path, or pass - for stdin") from None


@cache
def _read_once(stream: BinaryIO) -> bytes:
    """Read a stream. With --contexts, a command asks for it once for each cluster."""
    return stream.read(settings_file.LARGEST + 1)


@cache
def _read_pipe_once(path: str) -> bytes:
    """Read a named pipe, such as the shell's <(command)."""
    with open(path, "rb") as source:
        return _read_once(source)


def name_of(path: str) -> str:
    """Return what messages call the file at this path."""
    return "stdin" if path == "-" else path
