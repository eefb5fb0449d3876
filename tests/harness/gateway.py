"""A relay in front of the real API server, which sees each request and can delay, fail or cut it."""

import http.client
import io
import json
import selectors
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass

import yaml

from tests.harness.node import API_ADDRESS


@dataclass
class Request:
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes
    certificate: str | None

    @property
    def is_write(self):
        """One that changes something, other than a renewal of the lock."""
        is_question = "dryRun" in self.path or "selfsubject" in self.path
        is_renewal = "kproxy-record" in self.path and self.method == "PATCH" and b"record.json" not in self.body
        return self.method != "GET" and not is_question and not is_renewal


def status(code, message="injected", retry_after=None):
    body = json.dumps({"kind": "Status", "code": code, "message": message})
    extra = f"Retry-After: {retry_after}\r\n" if retry_after else ""
    return f"HTTP/1.1 {code} Injected\r\nContent-Length: {len(body)}\r\n{extra}\r\n{body}".encode()


class Gateway:
    """`before(request)` may return the bytes of an answer. `after(request)` runs when the server has answered and the
    client has not heard it yet, and returns True to cut the connection instead. It listens in the
    network of the cluster `reached_from`, since no two clusters share one.
    """

    def __init__(self, cluster, reached_from=None):
        self.cluster = cluster
        self.requests = []
        self.watches = []
        self.before = lambda request: None
        self.after = lambda request: None
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(cluster.pki / "apiserver.crt", cluster.pki / "apiserver.key")
        self._tls.load_verify_locations(cluster.pki / "ca.crt")
        self._tls.verify_mode = ssl.CERT_OPTIONAL
        with (reached_from or cluster).network():
            self._listener = socket.create_server(("", 0), backlog=256)
        self.url = f"https://{API_ADDRESS}:{self._listener.getsockname()[1]}"
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = self.url
        self.kubeconfig = cluster.home / f"gateway-{self.url.rpartition(':')[2]}"
        self.kubeconfig.write_text(yaml.safe_dump(config))
        self.env = {"KUBECONFIG": str(self.kubeconfig)}
        threading.Thread(target=self._accept, daemon=True).start()

    def writes(self):
        return [request for request in self.requests if request.is_write]

    def drop_watches(self):
        while self.watches:
            cut(self.watches.pop())

    def close(self):
        cut(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, plain):
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with (
            suppress(OSError),
            plain,
            self._tls.wrap_socket(plain, server_side=True) as client,
            self._connect() as server,
        ):
            relay(client, server, self._forwarder(client, server))

    def _connect(self):
        with self.cluster.network(), socket.create_connection((API_ADDRESS, 6443)) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self.cluster.tls.wrap_socket(plain, server_hostname=API_ADDRESS)

    def _forwarder(self, client, server):
        buffer = b""
        awaiting = None
        is_upgraded = False
        subject = str((client.getpeercert() or {}).get("subject", "")) or None

        def forward(source, data):
            nonlocal buffer, awaiting, is_upgraded
            if source is server:
                request = awaiting
                awaiting = None
                if request and self.after(request):
                    raise ConnectionAbortedError
                return client.sendall(data)
            if is_upgraded:
                return server.sendall(data)
            buffer += data
            head, separator, body = buffer.partition(b"\r\n\r\n")
            line, _, fields = head.partition(b"\r\n")
            headers = http.client.parse_headers(io.BytesIO(fields))
            if not separator or len(body) < int(headers.get("Content-Length", 0)):
                return None
            request = Request(*line.decode().split()[:2], headers, body, subject)
            whole = buffer
            buffer = b""
            if answer := self.before(request):
                return client.sendall(answer)
            self.requests.append(request)
            if "watch=true" in request.path:
                self.watches.append(client)
            awaiting = request
            is_upgraded = "Upgrade" in headers
            return server.sendall(whole)

        return forward


def relay(one, other, forward=None):
    """Pass bytes both ways until either side closes. One thread, since a TLS socket cannot be shared by two."""
    with selectors.DefaultSelector() as selector:
        for each in (one, other):
            selector.register(each, selectors.EVENT_READ)
        while True:
            for source in [key.fileobj for key, _ in selector.select()]:
                source.settimeout(0)
                try:
                    data = source.recv(1 << 20)
                except (ssl.SSLWantReadError, BlockingIOError):
                    continue
                finally:
                    source.settimeout(None)
                if not data:
                    return
                if forward:
                    forward(source, data)
                else:
                    (other if source is one else one).sendall(data)


def cut(connection):
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
