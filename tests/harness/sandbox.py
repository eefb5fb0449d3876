"""A host made of namespaces. Everything in it ends when it is closed, or when the process that made it dies."""

import ctypes
import http.client
import os
import signal
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def wait_for(condition, what, seconds=90, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds}s for {what}")
        time.sleep(pause)
    return result


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


class Network:
    """A network namespace to connect from."""

    def __init__(self, path):
        self.namespace_path = path

    @contextmanager
    def network(self):
        """Sockets and processes that this thread makes meanwhile are in this network."""
        with open("/proc/thread-self/ns/net") as outside, open(self.namespace_path) as inside:
            if libc.setns(inside.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns")
            try:
                yield
            finally:
                libc.setns(outside.fileno(), CLONE_NEWNET)

    def fetch(self, host, port, path="/"):
        """The body of a page as seen from here, or None if nothing answers.

        The kernels make a connection within a second unless a packet is lost. The answer waits for a process's turn.
        """
        with self.network(), closing(http.client.HTTPConnection(host, port, timeout=1)) as connection:
            try:
                connection.request("GET", path)
                connection.sock.settimeout(30)
                return connection.getresponse().read().decode()
            except (OSError, http.client.HTTPException):
                return None


class Sandbox(Network):
    def __init__(self, home, environment, prefix=()):
        """`prefix` is a command that every process is started through."""
        self.home = home
        self.environment = environment
        self.prefix = prefix
        self.daemons = {}
        home.mkdir(parents=True, exist_ok=True)
        # Process 1 reaps orphans while it waits for the end of a pipe that only we hold.
        unshare = ["unshare", "-nmupCf", "--mount-proc", "--kill-child", "sh", "-c", "echo; cat; exit"]
        self.keeper = subprocess.Popen(
            [*prefix, *unshare], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )
        self.keeper.stdout.readline()
        (self.pid,) = children(self.keeper.pid)
        super().__init__(f"/proc/{self.pid}/ns/net")
        # No resolver can be reached from here, and each kubelet would wait 20 s to find that out.
        (home / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        self.sh(f"mount --bind {home}/resolv.conf /etc/resolv.conf; mount -t tmpfs tmpfs /run; ip link set lo up")

    def _entering(self, *command):
        return [*self.prefix, "nsenter", f"--target={self.pid}", "-n", "-m", "-u", "-p", "-C", *map(str, command)]

    def sh(self, script):
        done = subprocess.run(self._entering("sh", "-ec", script), capture_output=True, text=True, env=self.environment)
        if done.returncode:
            raise RuntimeError(f"{script}\n{done.stdout}{done.stderr}")
        return done.stdout

    def start(self, name, *command):
        """Start a daemon. With no command, start it as it was started before."""
        arguments = self._entering(*command) if command else self.daemons[name].args
        with (self.home / f"{name}.log").open("a") as log:
            self.daemons[name] = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,
            )

    def stop(self, name):
        daemon = self.daemons[name]
        if daemon.poll() is None:
            for pid in wait_for(lambda: children(daemon.pid), f"{name} to have started"):
                os.kill(pid, signal.SIGKILL)
            daemon.wait()

    def close(self):
        self.keeper.communicate()
        for daemon in self.daemons.values():
            daemon.wait()
