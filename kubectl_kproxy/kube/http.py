"""The HTTP connection to the API server. The libraries' errors are translated here."""

import getpass
import json
import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

import urllib3
import websocket
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.client.rest import RESTResponse

from kubectl_kproxy import __version__
from kubectl_kproxy.errors import ApiError, KproxyError, Unreachable
from kubectl_kproxy.kube import kubeconfig, kuberc, pod_exec, port_forward, transport
from kubectl_kproxy.kube.api import Pages
from kubectl_kproxy.kube.login import Credentials, Login
from kubectl_kproxy.model import MANAGER, Execution, Finding, Json, NoReading, Progress, StrategicPatch
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import duration

log = logging.getLogger(__name__)

_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, OSError, ApiException, websocket.WebSocketException)
_HINTS = {
    401: "log in again: any kubectl command refreshes the credentials",
    403: "docs/rbac.md lists the permissions that are needed",
}


class _Client(ApiClient):  # type: ignore[misc]
    """The one place that reaches into the library. Its Configuration takes a key only as a path, and no SSLContext.

    Keys must stay off the disk, so its pool of connections is swapped for ours.
    """

    def __init__(self, server: str, route: transport.Route) -> None:
        super().__init__(Configuration(host=server, proxy=""))
        self.route = route
        self.rest_client.pool_manager = route.pool


class Http:
    """Implements Wire with the kubeconfig's cluster and user."""

    def __init__(self, flags: kubeconfig.Flags, progress: Progress) -> None:
        self._connection = connection = kubeconfig.resolve(flags, os.environ)
        self.context = connection.context
        self.server = connection.server
        self.user = "unknown"
        with suppress(OSError, KeyError):
            self.user = str(connection.user.get("as") or connection.user_name or getpass.getuser())
        self._timeout = flags.request_timeout or 30
        self._date = ""
        self._progress = progress
        self._login = Login(connection, kuberc.load(flags.kuberc, os.environ, progress))
        self._lock = threading.Lock()
        self._clients: dict[object, _Client] = {}
        self._has_proxy = False
        self._warned: set[str] = set()

    @property
    def server_time(self) -> float:
        """The Date header of the latest answer, or our own clock before the first."""
        try:
            return parsedate_to_datetime(self._date).timestamp()
        except ValueError:
            return time.time()

    def send(self, method: str, path: str, query: Json, body: Json | list[Json] | None, *, as_user: str = "") -> Json:
        """Send a request and return its JSON."""
        limit = self._timeout
        began = time.monotonic()
        if "timeout" in query:
            self._login.credentials()  # a login plugin may take any time, and that counts too
            if (left := int(duration.seconds(query["timeout"]) - (time.monotonic() - began))) < 1:
                raise Unreachable("logging in took so long that the request was not sent")
            limit = min(limit, left)
            query = query | {"timeout": f"{left}s"}
        with self._translated():
            return dict(json.loads(self._request(method, path, query, body, limit, as_user).read()))

    def text(self, path: str, query: Json, timeout: float) -> bytes:
        """Return the body of a GET."""
        with self._translated():
            return bytes(self._request("GET", path, query, None, timeout).read())

    def watch(self, path: str, query: Json, timeout: float) -> Iterator[Json]:
        """Open a watch, and return its events."""
        with self._translated():
            response = self._request("GET", path, query, None, timeout).response

        def events() -> Iterator[Json]:
            try:
                yield from map(json.loads, response)
            except (*_NETWORK_ERRORS, ValueError) as error:
                raise self._unreachable(error) from None
            finally:
                response.close()

        return events()

    def forward(self, path: str, wanted: Mapping[int, Sequence[str]], timeout: float) -> list[Pages | NoReading]:
        """Fetch the pages of each port over one port-forward."""
        with self._translated():
            opened = self._upgrade(path, {"ports": ",".join(map(str, wanted))}, port_forward.PROTOCOL, timeout)
        return port_forward.fetch(opened, wanted, timeout)

    def execute(self, path: str, query: Json, text: str, timeout: float, most: int) -> Execution:
        """Run a command in a pod."""
        with self._translated():
            opened = self._upgrade(f"{path}?{urlencode(query, doseq=True)}", {}, pod_exec.PROTOCOL, timeout)
        return pod_exec.converse(opened, text, timeout, most)

    def _upgrade(self, path: str, query: Json, protocol: str, timeout: float) -> websocket.WebSocket:
        credentials = self._login.credentials()
        client = self._client(credentials)
        _, url, *_ = client.param_serialize("GET", path, query_params=query)
        stream = client.route.connect(timeout)
        headers = [f"{name}: {value.encode('latin-1').decode()}" for name, value in self._headers(credentials)]
        try:
            opened = websocket.create_connection(
                "ws" + url.removeprefix("http"), timeout, socket=stream, header=headers, subprotocols=[protocol],
                suppress_origin=True, redirect_limit=0, skip_utf8_validation=True, enable_multithread=False,
            )  # fmt: skip
        except websocket.WebSocketBadStatusException as error:
            log.debug("GET %s %s", url, error.status_code)
            retry_after = (error.resp_headers or {}).get("retry-after")
            raise self._failure(error.status_code, error.resp_body or b"", retry_after, credentials) from None
        log.debug("GET %s 101", url)
        return opened

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from None

    def _request(self, method: str, path: str, query: Json, body: Any, limit: float, as_user: str = "") -> RESTResponse:
        credentials = self._login.credentials()
        headers = urllib3.HTTPHeaderDict([*self._headers(credentials, as_user), ("Accept", "application/json, */*")])
        if "watch" not in query and not self._connection.cluster.get("disable-compression"):
            headers["Accept-Encoding"] = "gzip"
        if body is not None:
            merge = "strategic-merge" if isinstance(body, StrategicPatch) else "merge"
            patch = "json-patch+json" if isinstance(body, list) else f"{merge}-patch+json"
            headers["Content-Type"] = f"application/{patch if method == 'PATCH' else 'json'}"
        client = self._client(credentials)
        # The headers go round it: it would keep only one Impersonate-Group.
        _, url, _, body, _ = client.param_serialize(method, path, query_params=query, body=body)
        started = time.monotonic()
        timeout = limit if "timeout" in query else (min(limit, 10), limit)  # in all, or to connect and to read
        response = client.call_api(method, url, headers, body, _request_timeout=timeout)
        log.debug("%s %s %s in %d ms", method, url, response.status, 1000 * (time.monotonic() - started))
        if "/proxy/" not in path:
            self._date = response.headers.get("Date", self._date)
            self._show_warnings(response.headers.getlist("Warning"))
        if response.status >= 300:
            raise self._failure(response.status, response.read(), response.headers.get("Retry-After"), credentials)
        return response

    def _headers(self, credentials: Credentials, as_user: str = "") -> list[tuple[str, str]]:
        impersonation = [("Impersonate-User", as_user)] if as_user else self._login.impersonation()
        authorization = [("Authorization", credentials.authorization)] if credentials.authorization else []
        return [("User-Agent", f"{MANAGER}/{__version__}"), *authorization, *impersonation]

    def _client(self, credentials: Credentials) -> _Client:
        """Return the client for a certificate. A login plugin may issue a new one, which needs new connections."""
        with self._lock:
            if credentials.certificate not in self._clients:
                route = transport.Route(self._connection, credentials.certificate)
                self._has_proxy = route.has_proxy
                self._clients[credentials.certificate] = _Client(self.server, route)
            return self._clients[credentials.certificate]

    def _show_warnings(self, headers: list[str]) -> None:
        for text in {header.partition(' "')[2][:-1].replace('\\"', '"') for header in headers} - self._warned:
            self._warned.add(text)
            self._progress.finding(Finding("warning", text, reason=FindingReason.SERVER_WARNING))

    def _failure(self, status: int, body: bytes, retry_after: str | None, credentials: Credentials) -> ApiError:
        message = body[:300].decode(errors="replace").strip()
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(body)["message"]
        if status == 401:
            self._login.forget(credentials)
            message = f"{self.server} did not accept the credentials"
        is_about_permissions = status != 403 or " cannot " in message
        hint = _HINTS.get(status, "") if is_about_permissions else ""
        pause = min(int(retry_after), 30) if retry_after and retry_after.isdecimal() else 0
        return ApiError(status, message or f"the API server answered {status}", hint, pause)

    def _unreachable(self, error: Exception) -> KproxyError:
        through = " through the proxy" if self._has_proxy else ""
        return Unreachable(
            f"cannot reach {self.server}{through}: {transport.cause(error)}",
            f"the context is {self.context}; check it with: kubectl cluster-info",
        )
