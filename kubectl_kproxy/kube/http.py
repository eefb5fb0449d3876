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
from urllib.parse import quote, urlencode

import urllib3
import websocket

from kubectl_kproxy import __version__
from kubectl_kproxy.errors import ApiError, KproxyError, Unreachable, grant_hint
from kubectl_kproxy.kube import kubeconfig, kuberc, pod_exec, port_forward, transport
from kubectl_kproxy.kube.api import Pages
from kubectl_kproxy.kube.login import Credentials, Login
from kubectl_kproxy.model import MANAGER, Execution, Finding, Json, NoReading, Progress, StrategicPatch
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import duration

log = logging.getLogger(__name__)

_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, OSError, websocket.WebSocketException)
_HINTS = {
    401: "log in again: any kubectl command refreshes the credentials",
    403: grant_hint(),
}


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
        self._routes: dict[object, transport.Route] = {}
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
            return dict(json.loads(self._request(method, path, query, body, limit, as_user).data))

    def text(self, path: str, query: Json, timeout: float) -> bytes:
        """Return the body of a GET."""
        with self._translated():
            return bytes(self._request("GET", path, query, None, timeout).data)

    def watch(self, path: str, query: Json, timeout: float) -> Iterator[Json]:
        """Open a watch, and return its events."""
        with self._translated():
            response = self._request("GET", path, query, None, timeout)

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
            opened = self._upgrade(path, query, pod_exec.PROTOCOL, timeout)
        return pod_exec.converse(opened, text, timeout, most)

    def _upgrade(self, path: str, query: Json, protocol: str, timeout: float) -> websocket.WebSocket:
        credentials = self._login.credentials()
        url = self._url(path, query)
        stream = self._route(credentials).connect(timeout)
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

    def _request(
        self, method: str, path: str, query: Json, body: Any, limit: float, as_user: str = ""
    ) -> urllib3.BaseHTTPResponse:
        credentials = self._login.credentials()
        headers = urllib3.HTTPHeaderDict([*self._headers(credentials, as_user), ("Accept", "application/json, */*")])
        if "watch" not in query and not self._connection.cluster.get("disable-compression"):
            headers["Accept-Encoding"] = "gzip"
        if body is not None:
            merge = "strategic-merge" if isinstance(body, StrategicPatch) else "merge"
            patch = "json-patch+json" if isinstance(body, list) else f"{merge}-patch+json"
            headers["Content-Type"] = f"application/{patch if method == 'PATCH' else 'json'}"
        url = self._url(path, query)
        started = time.monotonic()
        timeout = (
            urllib3.Timeout(total=limit) if "timeout" in query else urllib3.Timeout(connect=min(limit, 10), read=limit)
        )
        response = self._route(credentials).pool.request(
            method,
            url,
            None if body is None else json.dumps(body),
            headers=headers,
            timeout=timeout,
            preload_content=False,
        )
        log.debug("%s %s %s in %d ms", method, url, response.status, 1000 * (time.monotonic() - started))
        if "/proxy/" not in path:
            self._date = response.headers.get("Date", self._date)
            self._show_warnings(response.headers.getlist("Warning"))
        if response.status >= 300:
            raise self._failure(response.status, response.data, response.headers.get("Retry-After"), credentials)
        return response

    def _headers(self, credentials: Credentials, as_user: str = "") -> list[tuple[str, str]]:
        impersonation = [("Impersonate-User", as_user)] if as_user else self._login.impersonation()
        authorization = [("Authorization", credentials.authorization)] if credentials.authorization else []
        return [("User-Agent", f"{MANAGER}/{__version__}"), *authorization, *impersonation]

    def _url(self, path: str, query: Json) -> str:
        return f"{self.server}{path}?{urlencode(query, doseq=True, safe='/', quote_via=quote)}".removesuffix("?")

    def _route(self, credentials: Credentials) -> transport.Route:
        """Return the route for a certificate. A login plugin may issue a new one, which needs new connections."""
        with self._lock:
            if credentials.certificate not in self._routes:
                self._routes[credentials.certificate] = transport.Route(self._connection, credentials.certificate)
            self._has_proxy = self._routes[credentials.certificate].has_proxy
            return self._routes[credentials.certificate]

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
