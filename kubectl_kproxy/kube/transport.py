"""TLS and proxies on the route to the API server, the same for plain requests and for port-forwards."""

import os
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import socks
import urllib3
from urllib3 import exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.contrib.socks import SOCKSProxyManager
from websocket import WebSocketConnectionClosedException, WebSocketTimeoutException

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.kube.kubeconfig import Connection, material
from kubectl_kproxy.runtime import CONCURRENCY
from kubectl_kproxy.syntax import no_proxy

_SOCKS = ("socks5", "socks5h")
# The frozen binary's OpenSSL does not know where this machine keeps its roots.
_SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


class Route:
    """The connections to one server, with one client certificate."""

    def __init__(self, connection: Connection, certificate: tuple[bytes, bytes] | None) -> None:
        try:
            proxy = connection.cluster.get("proxy-url") or no_proxy.proxy_for(connection.server, os.environ)
            self._proxy = urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
            self._server = urlsplit(connection.server)
            _ = self._server.port, self._proxy and self._proxy.port
        except ValueError:
            hint = "check the kubeconfig and HTTPS_PROXY"
            raise Refused("the server's or the proxy's address is not a URL", hint) from None
        if self._proxy and self._proxy.scheme not in ("http", "https", *_SOCKS):
            raise Refused(f"{self._proxy.scheme} proxies are not supported", "use an http, https or socks5 proxy")
        self._tls = _tls(connection, certificate) if self._server.scheme == "https" else None
        self._name: str | None = connection.cluster.get("tls-server-name") or None
        self.pool = self._pool()
        self.has_proxy = bool(self._proxy)

    def _pool(self) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": 2 * CONCURRENCY, "retries": False}
        if self._tls:
            options |= {"ssl_context": self._tls, "cert_reqs": self._tls.verify_mode, "server_hostname": self._name}
            urllib3.disable_warnings(exceptions.InsecureRequestWarning)
        if not (proxy := self._proxy):
            return urllib3.PoolManager(**options)
        address = proxy.netloc.rpartition("@")[2]
        user, password = _login(proxy)
        if proxy.scheme in _SOCKS:
            # Go leaves the name to the proxy under either scheme.
            return SOCKSProxyManager(f"socks5h://{address}", user, password, **options)
        headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password or ''}") if user else None
        options["proxy_ssl_context"] = self._tls if proxy.scheme == "https" else None
        return urllib3.ProxyManager(f"{proxy.scheme}://{address}", proxy_headers=headers, **options)

    def connect(self, timeout: float) -> socket.socket:
        """Open a connection outside the pool, for a protocol other than HTTP."""
        host = self._server.hostname or ""
        port = self._server.port or (443 if self._tls else 80)
        if self._proxy and self._proxy.scheme in _SOCKS:
            return self._connect_socks(self._proxy, host, port, timeout)
        manager = self.pool if isinstance(self.pool, urllib3.ProxyManager) else None
        first = (host, port)
        options = dict[str, Any](timeout=timeout)
        if self._proxy and manager and manager.proxy:
            first = self._proxy.hostname or "", manager.proxy.port or 0
            options |= {"proxy": manager.proxy, "proxy_config": manager.proxy_config}
        connection = (
            HTTPSConnection(*first, ssl_context=self._tls, server_hostname=self._name, **options)
            if self._tls or (self._proxy and self._proxy.scheme == "https")
            else HTTPConnection(*first, **options)
        )
        if self._proxy and manager and self._tls:
            connection.set_tunnel(host, port, manager.proxy_headers, self._proxy.scheme)
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection.sock

    def _connect_socks(self, proxy: SplitResult, host: str, port: int, timeout: float) -> socket.socket:
        user, password = _login(proxy)
        plain: socket.socket = socks.create_connection(
            (host, port), timeout, socket_options=HTTPConnection.default_socket_options, proxy_type=socks.SOCKS5,
            proxy_addr=proxy.hostname, proxy_port=proxy.port, proxy_username=user, proxy_password=password,
        )  # fmt: skip
        return self._tls.wrap_socket(plain, server_hostname=(self._name or host).rstrip(".")) if self._tls else plain


def cause(error: BaseException) -> str:
    """Return why a connection failed, without the layers that the libraries put around it."""
    match _innermost(error):
        case exceptions.TimeoutError() | TimeoutError() | WebSocketTimeoutException():
            return "timed out"
        case exceptions.ProtocolError() | WebSocketConnectionClosedException():
            return "the connection was closed"
        case ssl.SSLCertVerificationError(verify_message=message):
            return f"certificate verify failed: {message}"
        case ssl.SSLError(reason=str(reason)):
            return f"TLS failed: {reason.lower().replace('_', ' ')}"
        case OSError(strerror=str(text)):
            return text
        case other:
            return str(other)


def _innermost(error: BaseException) -> BaseException:
    match error:
        case exceptions.ProxyError(original_error=inner) | socks.ProxyError(socket_err=BaseException() as inner):
            return _innermost(inner)
        case exceptions.NewConnectionError() if error.__context__:
            return _innermost(error.__context__)
        case exceptions.SSLError(args=(BaseException() as inner,)):
            return _innermost(inner)
    return error


def _login(proxy: SplitResult) -> tuple[str | None, str | None]:
    return unquote(proxy.username or "") or None, unquote(proxy.password or "") or None


def _tls(connection: Connection, certificate: tuple[bytes, bytes] | None) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it rejects CAs with no key identifier, which Go accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    authority = material(connection.cluster, "certificate-authority")
    try:
        if connection.cluster.get("insecure-skip-tls-verify"):
            if authority:
                raise Refused(
                    "a certificate authority cannot be used with insecure-skip-tls-verify", "remove one of them"
                )
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif authority:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        else:
            roots = [os.environ.get("SSL_CERT_FILE", ""), *_SYSTEM_ROOTS]
            context.load_default_certs()
            for path in [path for path in roots if os.path.exists(path)][:1]:
                context.load_verify_locations(path)
        if certificate:
            with _as_file(certificate[0]) as public, _as_file(certificate[1]) as private:
                context.load_cert_chain(public, private, password="")
    except OSError:
        hint = "check certificate-authority, client-certificate and client-key"
        raise Refused("a certificate or key of the kubeconfig is not valid PEM, or they do not match", hint) from None
    return context


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Serve the data through a pipe. `ssl` loads keys only from a path, and a pipe leaves nothing on disk."""
    readable, writable = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), open(writable, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed, daemon=True).start()
    try:
        yield f"/dev/fd/{readable}"
    finally:
        os.close(readable)
