"""The terminal: results on stdout, and progress on stderr."""

from __future__ import annotations

import errno
import os
import re
import shlex
import shutil
import sys
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from kubectl_kproxy.cli import wrapping
from kubectl_kproxy.syntax.duration import roughly

if TYPE_CHECKING:
    from kubectl_kproxy.model import Finding

_COLOURS = {"ok": 32, "error": 31, "problem": 31, "warning": 33, "-": 31, "+": 32, "@": 36}
_BAR_WIDTH = 24


def emit(stream: TextIO, text: str) -> None:
    """Write and flush. A reader that has gone away is no error, and must not stop a rollout."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and error.errno not in (errno.EPIPE, errno.EIO):
            raise


def safe(text: str) -> str:
    """Hide the credentials and escape the control characters in text from the cluster."""
    from kubectl_kproxy.syntax.credentials import redact  # it loads YAML, which help does not need

    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", redact(text))


def width(stream: TextIO) -> int:
    """Return the terminal's width. Any other stream has no limit, so that a sentence stays one line in a log."""
    return shutil.get_terminal_size().columns if is_terminal(stream) else sys.maxsize


def fitted(text: str, stream: TextIO) -> str:
    """Return the text made safe, and wrapped to the stream's width."""
    return "\n".join(wrapping.sentence(line, width(stream)) for line in safe(text).splitlines())


def labelled(label: str, message: str, hint: str, stream: TextIO) -> str:
    """Format a message after a label such as `error:`, with its hint below."""
    first, *more = safe(message).splitlines() or [""]
    fit = wrapping.advice if label == "hint" else wrapping.sentence
    head = fit(first, width(stream), f"{label}: ", "    ").removeprefix(f"{label}:")
    lines = [wrapping.sentence(line, width(stream), "", "    ") for line in more]
    lines += [wrapping.advice(line, width(stream), "  ", "    ") for line in safe(hint).splitlines()]
    return "\n".join([paint(f"{label}:", label, stream) + head, *lines])


def coloured_diff(text: str) -> str:
    """Return a diff made safe, and coloured if stdout is a terminal."""
    return "".join(f"{paint(line, line[:1], sys.stdout)}\n" for line in safe(text).splitlines())


def is_terminal(stream: TextIO) -> bool:
    """Return whether the stream is a terminal that understands escape sequences."""
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, kind: str, stream: TextIO) -> str:
    """Colour text by its kind, on a terminal and unless NO_COLOR is set."""
    is_wanted = kind in _COLOURS and is_terminal(stream) and not os.environ.get("NO_COLOR")
    return f"\x1b[{_COLOURS[kind]}m{text}\x1b[0m" if is_wanted else text


def add_flags(hint: str, target: Sequence[tuple[str, str]]) -> str:
    """Add these flags to the commands in a hint, so that they reach the same cluster."""

    def flags(without: tuple[str, ...]) -> str:
        return "".join(f"--{name}={shlex.quote(value)} " for name, value in target if name not in without)

    # A hint that names a DaemonSet means another than ours.
    own = ("namespace", "daemonset") if "--daemonset" in hint else ()
    hint = re.sub(r"kubectl kproxy (?!explain|\S+ --help)", lambda match: match[0] + flags(own), hint)
    plain = r"kubectl (?=-n |get |create |describe |delete |cluster-info)"
    return re.sub(plain, lambda match: match[0] + flags(("namespace", "daemonset")), hint)


class Console:
    """Implements Progress on stderr, with a progress bar on a terminal."""

    def __init__(self) -> None:
        self.is_structured = False
        self.target: list[tuple[str, str]] = []
        self._lock = threading.RLock()
        self._bar = ""
        self._first: tuple[float, int] = (0, 0)
        self._done = 0

    def aimed(self, hint: str) -> str:
        """Add the connection flags to the commands in a hint, so that they reach the same cluster."""
        return add_flags(hint, self.target)

    def say(self, message: str) -> None:
        """Print a line of progress."""
        self._line(fitted(message, sys.stderr))

    def finding(self, finding: Finding) -> None:
        """Print a finding with its hint."""
        label = "error" if finding.level == "objection" else finding.level
        self._line(labelled(label, finding.message, self.aimed(finding.hint), sys.stderr))

    def error(self, message: str) -> None:
        """Print an error."""
        self._line(labelled("error", message, "", sys.stderr))

    def hint(self, text: str) -> None:
        """Print a hint, if there is one."""
        if text:
            first, _, rest = text.partition("\n")
            self._line(labelled("hint", first, rest, sys.stderr))

    def diff(self, text: str) -> None:
        """Print a diff on stdout, unless that is reserved for JSON or YAML."""
        self.close()  # the bar of an earlier cluster or change
        if not self.is_structured:
            emit(sys.stdout, coloured_diff(text))

    def nodes(self, done: int, total: int) -> None:
        """Draw the progress bar, with an estimate of the time left."""
        if not is_terminal(sys.stderr) or not total:
            return
        if done < self._done or not self._first[0]:
            self._first = time.monotonic(), done
        self._done = done
        began, done_then = self._first
        filled = _BAR_WIDTH * min(done, total) // total
        left = ""
        if done_then < done < total:
            left = f", about {roughly((time.monotonic() - began) / (done - done_then) * (total - done))} left"
        self._draw(f"[{'#' * filled}{'-' * (_BAR_WIDTH - filled)}] {done} of {total} nodes{left}")

    def close(self) -> None:
        """Remove the progress bar."""
        self._draw("")

    def _draw(self, bar: str) -> None:
        with self._lock:
            if bar or self._bar:
                emit(sys.stderr, f"\r{' ' * len(self._bar)}\r{bar}")
            self._bar = bar

    def _line(self, text: str) -> None:
        with self._lock:
            bar = self._bar
            self._draw("")
            emit(sys.stderr, f"{text}\n")
            self._draw(bar)
