"""Virtual time, and the plugin's Runtime on it. Threads are greenlets, so one seed gives one order of events."""

import heapq
import itertools
import queue
from collections import deque

from greenlet import GreenletExit, getcurrent, greenlet

from kubectl_kproxy.runtime import Runtime

EPOCH = 1_800_000_000


class Clock:
    def __init__(self):
        self.now = 0.0
        self._due = []
        self._numbers = itertools.count()
        self.main = getcurrent()
        # Called after everything that happens.
        self.tick = lambda: None

    def after(self, seconds, work, *arguments):
        heapq.heappush(self._due, (self.now + seconds, next(self._numbers), work, arguments))

    def run(self, until, is_done=lambda: False):
        while self._due and self._due[0][0] <= until and not is_done():
            self.now, _, work, arguments = heapq.heappop(self._due)
            work(*arguments)
            self.tick()
        self.now = self.now if is_done() else until


class Process(Runtime):
    """One run of the plugin. Its clocks are its own, and it can be stopped, signalled and killed."""

    def __init__(self, clock, rng, pid, host, others):
        self.clock = clock
        self.rng = rng
        self.pid = pid
        self.host = host
        self.others = others
        self.is_alive = True
        self.stopped_until = -1e9
        self.handler = None
        self.wall_offset = rng.choice([0, 0, -7200, 90])
        self.monotonic_offset = rng.uniform(0, 1e5)
        # A stand-in for the shell: how long a command takes, and its exit code.
        self.commands = lambda command, variables: (0.1, 0)
        self._waiting = {}
        self._first = None

    def now(self):
        return self.clock.now + self.monotonic_offset

    def wall(self):
        return EPOCH + self.clock.now + self.wall_offset

    def sleep(self, seconds):
        self.wait(max(seconds, 1e-6))

    def spawn(self, work):
        thread = greenlet(work, self.clock.main)
        self._first = thread if self._first is None else self._first
        self._waiting[thread] = turn = object()
        self.clock.after(0, self._resume, thread, turn)

    def mailbox(self):
        return Mailbox(self)

    def unique(self):
        return f"{self.rng.getrandbits(32):08x}"

    def on_signals(self, handler):
        self.handler = handler

    def shell(self, command, variables, stop):
        seconds, code = self.commands(command, variables)
        end = self.clock.now + seconds
        while self.clock.now < end and not stop.is_set():
            self.sleep(min(1, end - self.clock.now))
        return -9 if stop.is_set() else code, ""

    def process(self):
        return {"host": self.host, "pid": self.pid, "machine": self.host}

    def has_ended(self, pid):
        return not any(other.is_alive and other.pid == pid for other in self.others)

    def wait(self, seconds, on_waiting=None):
        """Give way until the time is up, or until the function that `on_waiting` gets is called."""
        if not self.is_alive:
            raise GreenletExit
        thread = getcurrent()
        self._waiting[thread] = turn = object()
        if seconds is not None:
            self.clock.after(seconds, self._resume, thread, turn)
        if on_waiting:
            on_waiting(lambda: self.clock.after(0, self._resume, thread, turn))
        self.clock.main.switch()

    def signal(self, name):
        if self.handler:
            self.handler(name)
        elif self.is_alive:
            self.clock.after(0.001, self._interrupt)

    def kill(self):
        self.is_alive = False

    def reap(self):
        """Nothing that unwinds here can reach the cluster."""
        self.is_alive = False
        for thread in list(self._waiting):
            thread.throw(GreenletExit)
        self._waiting.clear()

    def _interrupt(self):
        if self.clock.now < self.stopped_until + 0.001:
            self.clock.after(self.stopped_until + 0.002 - self.clock.now, self._interrupt)
        elif self.handler:
            self.handler("SIGINT")
        elif self.is_alive and self._waiting.pop(self._first, None):
            self._first.throw(KeyboardInterrupt)

    def _resume(self, thread, turn):
        if self.clock.now < self.stopped_until:
            self.clock.after(self.stopped_until - self.clock.now + 1e-9, self._resume, thread, turn)
        elif self.is_alive and self._waiting.get(thread) is turn:
            del self._waiting[thread]
            thread.switch()


class Mailbox:
    def __init__(self, process):
        self._process = process
        self._items = deque()
        self._wakers = deque()

    def put(self, item):
        self._items.append(item)
        if self._wakers:
            self._wakers.popleft()[0]()

    def get(self, *, timeout=None):
        end = None if timeout is None else self._process.clock.now + timeout
        while not self._items:
            left = None if end is None else end - self._process.clock.now
            waker = []
            if left is not None and left <= 1e-9:
                raise queue.Empty
            self._wakers.append(waker)
            try:
                self._process.wait(left, waker.append)
            finally:
                if waker in self._wakers:
                    self._wakers.remove(waker)
        return self._items.popleft()
