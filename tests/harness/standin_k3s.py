"""A stand-in for k3s, written from its source and docs, and sharing no code with the plugin.

It reads its config as k3s does, runs the real kubelet and the real kube-proxy, and ends as a whole when either does.
A server also relays the API, which therefore goes away with it. Unlike in k3s, these are processes of their own.
"""

import ctypes
import json
import os
import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import yaml

_PR_SET_PDEATHSIG = 1


def items(arguments):
    given = [value for flag, value in pairwise(arguments) if flag in ("--config", "-c")]
    main = Path(os.environ.get("K3S_CONFIG_FILE") or [*given, "/etc/rancher/k3s/config.yaml"][0])
    found = []
    for path in [main, *sorted(Path(f"{main}.d").glob("*"))]:
        if path.is_file() and (path == main or path.suffix.lower() in (".yaml", ".yml")):
            for key, value in (yaml.safe_load(path.read_text()) or {}).items():
                if key.rstrip("+") == "kube-proxy-arg":
                    found = (found if key.endswith("+") else []) + (value if isinstance(value, list) else [value])
    return found + [value for flag, value in pairwise(arguments) if flag == "--kube-proxy-arg"]


def start(command):
    return subprocess.Popen(command, preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL))


def insist(command):
    """On the first start, the kubelet has yet to make the Node."""
    while subprocess.run(command, capture_output=True).returncode:
        time.sleep(2)


def relay(address):
    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((address, 6443)) as upstream:
                threading.Thread(target=copy, args=(upstream, self.request), daemon=True).start()
                copy(self.request, upstream)

    socketserver.ThreadingTCPServer.allow_reuse_address = True
    socketserver.ThreadingTCPServer.daemon_threads = True
    threading.Thread(target=socketserver.ThreadingTCPServer(("", 6443), Handler).serve_forever, daemon=True).start()


def main(role, *arguments):
    own = json.loads(Path("/etc/standin-k3s.json").read_text())
    given = items(arguments)
    os.environ.update(own["environment"])
    named = {item.partition("=")[0] for item in given}
    flags = [f"{name}={value}" for name, value in own["defaults"].items() if name not in named] + given
    parts = [start(own["kubelet"]), start(["kube-proxy", *(f"--{flag}" for flag in flags)])]
    if role == "server":
        relay(own["api"])
    declared = json.dumps([role, *(word for item in given for word in ("--kube-proxy-arg", item))])
    annotate = ["kubectl", "annotate", "--overwrite", "node", socket.gethostname(), f"k3s.io/node-args={declared}"]
    threading.Thread(target=insist, args=(annotate,), daemon=True).start()
    if address := os.environ.get("NOTIFY_SOCKET"):
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", address.replace("@", "\0", 1))
    select.select([os.pidfd_open(part.pid) for part in parts], [], [])
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
