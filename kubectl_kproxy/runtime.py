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
_CHUNK, _LAST_CHUNKS = 4096, 64
# The frozen binary's launcher passes a signal on, so one Ctrl-C arrives twice.
_ECHO_SECONDS = 0.5


class Mailbox(Protocol[T]):
    def put(self, item: T, /) -> None: ...

    def get(self, *, timeout: float | None = None) -> T:
        """Raises queue.Empty when the time is up."""


class Runtime:
    def now(self) -> float:
        return time.monotonic()

    def wall(self) -> float:
        """Unlike `now`, it goes on while a laptop sleeps. It can also be set back."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0, seconds))

    def spawn(self, work: Callable[[], object]) -> None:
        """The process does not wait for it."""
        threading.Thread(target=work, daemon=True).start()

    def mailbox(self) -> Mailbox[Any]:
        """Also a signal handler may put into it."""
        return queue.SimpleQueue()

    def unique(self) -> str:
        return secrets.token_hex(4)

    def on_signals(self, handler: Callable[[str], None]) -> None:
        """From now until the process ends, Ctrl-C, SIGTERM and SIGHUP only call this, with the signal's name."""
        last = float("-inf")

        def arrived(number: int, _: object) -> None:
            nonlocal last
            now = self.now()
            # Noted first, and in one step: the echo can interrupt any call in here, and the handler may raise.
            before, last = last, now
            if now - before > _ECHO_SECONDS:
                handler(signal.Signals(number).name)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, arrived)

    def shell(self, command: str, variables: Mapping[str, str], stop: threading.Event) -> tuple[int, str]:
        """Return the exit code and the end of the output. Setting `stop` kills the command."""
        streams: Json = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        # In a session of its own, so that Ctrl-C is ours to weigh, and is not taken for the command's failure.
        process = subprocess.Popen(
            ["/bin/sh", "-c", command], env={**os.environ, **variables}, start_new_session=True, **streams
        )
        chunks, is_read = deque[bytes](maxlen=_LAST_CHUNKS), threading.Event()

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
        """Run a program with this on its stdin, which is no file. Gives its stdout, and its stderr or how it ended."""
        pipe, box, deadline = subprocess.PIPE, self.mailbox(), self.now() + seconds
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
                return output, errors.strip() or f"{words[0]} ended with code {process.returncode}, and gave no answer"
        kill()
        return "", "it was interrupted" if stop.is_set() else f"no answer within {seconds:.0f}s"

    def process(self) -> Json:
        """Which process this is. `machine` is what makes its id mean the same process, and empty if unknown."""
        try:
            machine = (
                f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
            )
        except OSError:
            machine = ""
        return {"host": socket.gethostname(), "pid": os.getpid(), "machine": machine}

    def has_ended(self, pid: int) -> bool:
        try:
            os.kill(pid, 0)
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
        except OSError as error:
            return isinstance(error, ProcessLookupError)

    def slots(self, count: int) -> "Slots":
        return Slots(self.mailbox(), count)

    def start(self, work: Callable[[], R]) -> Callable[[], R]:
        """Begin in the background. What is returned waits for the result, or raises what the work raised."""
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
        todo, is_over, done = list(enumerate(items))[::-1], threading.Event(), self.mailbox()
        results: list[Any] = [None] * len(todo)
        errors: dict[int, Exception] = {}

        def drain() -> None:
            while not is_over.is_set():
                try:
                    at, item = todo.pop()
                except IndexError:
                    break
                try:
                    results[at] = work(item)
                except Exception as error:
                    errors[at] = error
                    is_over.set()
            done.put(None)

        working = min(CONCURRENCY, len(todo))
        for _ in range(working):
            self.spawn(drain)
        try:
            while working and not errors:
                done.get()
                working -= 1
        finally:
            is_over.set()
            if stop:
                stop.set()
            if stop or errors:
                for _ in range(working):
                    done.get()
        if errors:
            raise errors[min(errors)]
        return results


class Slots:
    """A semaphore."""

    def __init__(self, box: Mailbox[None], count: int) -> None:
        self._box = box
        for _ in range(count):
            box.put(None)

    @contextmanager
    def taken(self) -> Iterator[None]:
        self._box.get()
        try:
            yield
        finally:
            self._box.put(None)
