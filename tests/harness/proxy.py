"""An HTTP, HTTPS and SOCKS5 proxy inside the cluster's network, which notes who used it."""

import base64
import re
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

from tests.harness.gateway import relay
from tests.harness.node import API_ADDRESS


@contextmanager
def running(cluster):
    """Yields its address, and a set of (protocol, user:password) that grows with each use."""
    uses = set()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.pki / "apiserver.crt", cluster.pki / "apiserver.key")

    class Handler(socketserver.BaseRequestHandler):
        def setup(self):
            if self.request.recv(1, socket.MSG_PEEK) == b"\x16":
                self.request = tls.wrap_socket(self.request, server_side=True)

        def finish(self):
            self.request.close()

        def handle(self):
            first = self.request.recv(4096)
            use, port, ready = self.socks(first) if first[0] == 5 else self.connect(first.decode())
            uses.add(use)
            # Whatever host is asked for, only the cluster's own can be reached.
            with suppress(OSError), cluster.network(), socket.create_connection((API_ADDRESS, port)) as target:
                self.request.sendall(ready)
                relay(self.request, target)

        def connect(self, head):
            secret = re.search(r"(?i)proxy-authorization: basic (\S+)", head)
            use = "http", base64.b64decode(secret[1]).decode() if secret else None
            return use, int(head.split()[1].rpartition(":")[2]), b"HTTP/1.1 200 OK\r\n\r\n"

        def socks(self, greeting):
            self.request.sendall(b"\5\2")
            login = self.request.recv(4096)
            self.request.sendall(b"\1\0")
            use = "socks", f"{login[2 : 2 + login[1]].decode()}:{login[3 + login[1] :].decode()}"
            return use, int.from_bytes(self.request.recv(4096)[-2:]), b"\5\0\0\1" + bytes(6)

    with cluster.network():
        server = socketserver.ThreadingTCPServer((API_ADDRESS, 0), Handler)
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{API_ADDRESS}:{server.server_address[1]}", uses
        finally:
            server.shutdown()
