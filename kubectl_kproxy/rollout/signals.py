"""Ctrl-C and SIGTERM as requests, which the rollout takes up between two steps."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# The frozen binary's launcher passes a signal on, so one Ctrl-C arrives twice.
_ECHO_SECONDS = 0.5


class Signals:
    def __init__(self, on_insisting: Callable[[], None]) -> None:
        """`on_insisting` is called when a second signal comes before the first was taken up."""
        self._on_insisting = on_insisting
        self._pending = ""
        self._last = float("-inf")

    def take(self) -> str:
        """The name of the signal that has arrived since the last call, if any."""
        name, self._pending = self._pending, ""
        return name

    @contextmanager
    def caught(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        # Under nohup the hang-up stays ignored.
        wanted = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
        earlier = {number: signal.signal(number, self._arrived) for number in wanted}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                # What is left to do is the report, which an echo must not cut off.
                signal.signal(number, handler if self._last == float("-inf") else signal.SIG_IGN)

    def _arrived(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() - self._last > _ECHO_SECONDS:
            if self._pending:
                self._on_insisting()
            self._pending = signal.Signals(number).name
        self._last = time.monotonic()
