"""Time, threads, signals and processes. Nothing else touches them, so the simulator can bring its own."""

import os
import queue
import secrets
import signal
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar

from kubectl_kproxy.model import Json

T = TypeVar("T")
R = TypeVar("R")
CONCURRENCY = 16
# The most that a node's shell may print. Its longest answer is a page of metrics.
MOST_OUTPUT = 8 * 2**20
TOO_MUCH_OUTPUT = f"printed more than the limit of {MOST_OUTPUT // 2**20} MiB"
# How much of the output of --check is kept.
_CHUNK = 4096
_LAST_CHUNKS = 64
# The frozen binary's launcher passes a signal on, so one Ctrl-C arrives twice.
_ECHO_SECONDS = 0.5


class Mailbox(Protocol[T]):
    """A queue between threads."""

    def put(self, item: T, /) -> None:
        """Add an item, without blocking."""

    def get(self, *, timeout: float | None = None) -> T:
        """Wait for the next item. Raise queue.Empty when the time is up."""


class Runtime:
    """The real clock, threads, signals and subprocesses."""

    # Whether a handler of `on_signals` has been called.
    has_had_signal = False

    def now(self) -> float:
        """Return the monotonic time, in seconds."""
        return time.monotonic()

    def wall(self) -> float:
        """Return the time of day. Unlike `now`, it advances while a laptop sleeps, and it can be set back."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        """Block this thread for some seconds."""
        time.sleep(max(0, seconds))

    def poll(
        self, seconds: float, pause: float | Callable[[float], float], stop: threading.Event | None = None
    ) -> Iterator[float]:
        """Yield at once and after each pause, until a try has begun at the deadline or `stop` is set.

        Yields the seconds since the start. A `pause` that is a function gets those too.
        """
        began = self.now()
        elapsed = 0.0
        while True:
            yield elapsed
            if elapsed >= seconds or (stop and stop.is_set()):
                return
            elapsed = self.now() - began
            wanted = pause(elapsed) if callable(pause) else pause
            is_last = elapsed + wanted >= seconds
            self.sleep(seconds - elapsed if is_last else wanted)
            if stop and stop.is_set():
                return
            elapsed = max(self.now() - began, seconds if is_last else 0)

    def spawn(self, work: Callable[[], object]) -> None:
        """Run `work` in a thread that the process does not wait for."""
        threading.Thread(target=work, daemon=True).start()

    def mailbox(self) -> Mailbox[Any]:
        """Return a new queue, which is safe to use from a signal handler."""
        return queue.SimpleQueue()

    def unique(self) -> str:
        """Return a short random name."""
        return secrets.token_hex(4)

    def on_signals(self, handler: Callable[[str], None]) -> None:
        """Make Ctrl-C, SIGTERM and SIGHUP call `handler` with the signal's name, until the process ends."""
        last = float("-inf")

        def arrived(number: int, _: object) -> None:
            nonlocal last
            now = self.now()
            # Noted first, with no call in between: the echo can interrupt any call in here, and the handler may raise.
            before = last
            last = now
            if now - before > _ECHO_SECONDS:
                self.has_had_signal = True
                handler(signal.Signals(number).name)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, arrived)

    def raise_on_signals(self) -> None:
        """Make those signals raise KeyboardInterrupt, for the time between two rollouts."""

        def interrupt(name: str) -> None:
            raise KeyboardInterrupt

        self.on_signals(interrupt)

    def shell(self, command: str, variables: Mapping[str, str], stop: threading.Event) -> tuple[int, str]:
        """Run a shell command, and return its exit code and the end of its output. Setting `stop` kills it."""
        streams: Json = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # In a session of its own, so that Ctrl-C is ours to weigh, and is not taken for the command's failure.
        process = subprocess.Popen(
            ["/bin/sh", "-c", command], env={**os.environ, **variables}, start_new_session=True, **streams
        )
        chunks = deque[bytes](maxlen=_LAST_CHUNKS)
        is_read = threading.Event()

        def read() -> None:
            assert process.stdout
            with process.stdout as output:
                chunks.extend(iter(partial(os.read, output.fileno(), _CHUNK), b""))
            is_read.set()

        self.spawn(read)
        while process.poll() is None:
            if stop.wait(0.02):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        is_read.wait(1)  # a child that it has left in the background may keep the pipe open
        return process.returncode, b"".join(chunks.copy()).decode(errors="replace")

    def feed(self, words: Sequence[str], text: str, seconds: float, stop: threading.Event) -> tuple[str, str]:
        """Run a program with `text` piped to its stdin. Return its stdout, and its stderr or how it ended."""
        pipe = subprocess.PIPE
        box = self.mailbox()
        deadline = self.now() + seconds
        process = subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def read(stream: IO[bytes] | None) -> bytes:
            assert stream
            with stream:
                data = stream.read(MOST_OUTPUT + 1)
            if len(data) > MOST_OUTPUT:
                kill()
            return data

        def converse() -> None:
            assert process.stdin
            readers = [self.start(partial(read, stream)) for stream in (process.stdout, process.stderr)]
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(text.encode())
            streams = [result() for result in readers]
            process.wait()
            box.put(streams)

        self.spawn(converse)
        while not stop.is_set() and self.now() < deadline:
            with suppress(queue.Empty):
                streams = box.get(timeout=0.1)
                if max(map(len, streams)) > MOST_OUTPUT:
                    return "", f"{words[0]} {TOO_MUCH_OUTPUT}"
                output, errors = (stream.decode(errors="replace") for stream in streams)
                return output, errors.strip() or f"{words[0]} exited with code {process.returncode} and no output"
        kill()
        return "", "interrupted" if stop.is_set() else f"no answer within {seconds:.0f}s"

    def process(self) -> Json:
        """Return the identity of this process.

        `machine` names the boot and the PID namespace in which the process ID is valid. It is empty if unknown.
        """
        try:
            machine = (
                f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
            )
        except OSError:
            machine = ""
        return {"host": socket.gethostname(), "pid": os.getpid(), "machine": machine}

    def has_ended(self, pid: int) -> bool:
        """Return whether a process on this machine is known to have ended."""
        try:
            os.kill(pid, 0)
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
        except OSError as error:
            return isinstance(error, ProcessLookupError)

    def slots(self, count: int) -> "Slots":
        """Return a semaphore with this many slots."""
        return Slots(self.mailbox(), count)

    def start(self, work: Callable[[], R]) -> Callable[[], R]:
        """Start `work` in the background. Return a function that waits for its result, or raises its error."""
        box = self.mailbox()

        def run() -> None:
            try:
                box.put((work(), None))
            except Exception as error:
                box.put((None, error))

        def result() -> R:
            box.put(ending := box.get())
            if ending[1]:
                raise ending[1]
            value: R = ending[0]
            return value

        self.spawn(run)
        return result

    def each(self, work: Callable[[T], R], items: Iterable[T], stop: threading.Event | None = None) -> list[R]:
        """Do the work for each item, with bounded concurrency.

        On an error or Ctrl-C, `stop` is set and the work under way may clean up. Without `stop`, Ctrl-C waits for none.
        """
        batch = _Batch(work, items, self.mailbox())
        working = min(CONCURRENCY, len(batch.results))
        for _ in range(working):
            self.spawn(batch.drain)
        try:
            while working and not batch.errors:
                batch.finished.get()
                working -= 1
        finally:
            batch.is_over.set()
            if stop:
                stop.set()
            if stop or batch.errors:
                for _ in range(working):
                    batch.finished.get()
        if batch.errors:
            raise batch.errors[min(batch.errors)]
        return batch.results


class _Batch:
    """The items of one `Runtime.each`, which its threads share."""

    def __init__(self, work: Callable[[T], Any], items: Iterable[T], finished: Mailbox[None]) -> None:
        self._work: Callable[[Any], Any] = work
        self._todo: deque[tuple[int, Any]] = deque(enumerate(items))
        self.results: list[Any] = [None] * len(self._todo)
        self.errors: dict[int, Exception] = {}
        self.is_over = threading.Event()
        # Gets one item for each thread that has ended.
        self.finished = finished

    def drain(self) -> None:
        """Work on items until none is left, or the batch is over."""
        while not self.is_over.is_set():
            try:
                at, item = self._todo.popleft()
            except IndexError:
                break
            try:
                self.results[at] = self._work(item)
            except Exception as error:
                self.errors[at] = error
                self.is_over.set()
        self.finished.put(None)


class Slots:
    """A semaphore."""

    def __init__(self, box: Mailbox[None], count: int) -> None:
        self._box = box
        for _ in range(count):
            box.put(None)

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Wait for a free slot, and hold it for the duration of the block."""
        self._box.get()
        try:
            yield
        finally:
            self._box.put(None)
