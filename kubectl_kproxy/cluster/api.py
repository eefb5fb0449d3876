"""Requests to the API server, with plain dicts. The libraries' errors are translated here."""

import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

import urllib3
import websocket
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.client.rest import RESTClientObject

from kubectl_kproxy import __version__
from kubectl_kproxy.cluster import kubeconfig, transport
from kubectl_kproxy.cluster.login import Credentials, Login
from kubectl_kproxy.errors import ApiError, KproxyError, Unreachable
from kubectl_kproxy.model import MANAGER, Finding, Json, Progress

T = TypeVar("T")
log = logging.getLogger(__name__)

_PAGE = 500
_BUSY_TRIES = 10
_WATCH_SECONDS = 20
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, OSError, ApiException, websocket.WebSocketException)
_HINTS = {
    401: "log in again: any kubectl command refreshes the credentials",
    403: "docs/rbac.md lists the rights that are needed",
}


@dataclass(frozen=True)
class Listing(Generic[T]):
    """Objects by uid, and where a watch can go on from."""

    path: str
    query: Json
    parse: Callable[[Json], T | None]
    items: dict[str, T]
    resource_version: str


class Api:
    def __init__(self, flags: kubeconfig.Flags, progress: Progress, before_write: Callable[[], None]) -> None:
        self.connection = kubeconfig.resolve(flags, os.environ)
        self.timeout = flags.request_timeout or 30
        # For how many seconds a request is tried again when the server is away or failing.
        self.patience: float = 0
        # Called before each try of a write. It may wait, or raise.
        self.gate: Callable[[], None] = lambda: None
        # When a watch last failed. A read of one node that fails says nothing about the API server.
        self.last_outage = float("-inf")
        self._date = ""
        self._progress, self._before_write = progress, before_write
        self._login = Login(self.connection)
        self._lock = threading.Lock()
        self._clients: dict[object, Any] = {}
        self._warned: set[str] = set()

    @property
    def server_time(self) -> float:
        """The API server's clock at its latest answer."""
        try:
            return parsedate_to_datetime(self._date).timestamp()
        except ValueError:
            return time.time()

    def get(self, path: str, **query: Any) -> Json:
        return dict(json.loads(self.raw(path, **query)))

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def raw(self, path: str, *, timeout: float | None = None, once: bool = False, **query: Any) -> bytes:
        def attempt() -> bytes:
            return bytes(self._send("GET", path, query, None, timeout).data)

        return self._persist(attempt, once=once)

    def write(
        self, method: str, path: str, body: Json | list[Json], *, dry_run: bool = False, gated: bool = True
    ) -> Json:
        """A list is a JSON patch, and a dict given to PATCH is a merge patch."""
        query = ({} if method == "DELETE" else {"fieldManager": MANAGER}) | ({"dryRun": "All"} if dry_run else {})

        def attempt() -> Json:
            if gated:
                self.gate()
            self._before_write()
            return dict(json.loads(self._send(method, path, query, body, None).data))

        return self._persist(attempt)

    def listing(self, path: str, parse: Callable[[Json], T | None], **query: Any) -> Listing[T]:
        """Page by page, keeping only what `parse` keeps."""
        items: dict[str, T] = {}
        more: Json = {}
        while True:
            try:
                page = self.get(path, limit=_PAGE, **query, **more)
            except ApiError as error:
                if error.status != 410 or not more:
                    raise
                items, more = {}, {}
                continue
            for item in page.get("items") or []:
                if (kept := parse(item)) is not None:
                    items[key(item)] = kept
            more = {"continue": page["metadata"].get("continue")}
            if not more["continue"]:
                return Listing(path, query, parse, items, page["metadata"]["resourceVersion"])

    def events(self, path: str, resource_version: str, query: Json) -> Iterator[Json]:
        """One watch. It is kept short, so that a connection that died in silence is noticed."""
        query = query | {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        attempt = partial(
            self._send, "GET", path, query | {"resourceVersion": resource_version}, None, _WATCH_SECONDS + 5
        )
        response = self._persist(attempt, once=True)
        try:
            yield from map(json.loads, response)
        except (*_NETWORK_ERRORS, ValueError) as error:
            raise self._unreachable(error) from None
        finally:
            response.close()

    def upgrade(self, path: str, query: Json, protocol: str, timeout: float) -> websocket.WebSocket:
        def attempt() -> websocket.WebSocket:
            credentials = self._login.credentials()
            url = f"{self.connection.server}{path}?{urlencode(query)}"
            stream = transport.dial(self._client(credentials).pool_manager, url, timeout)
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

        return self._persist(attempt, once=True)

    def _persist(self, attempt: Callable[[], T], *, once: bool = False) -> T:
        """Try again as kubectl does, and for `patience` seconds more. With `once`, only after a 401 or a 429."""
        began, tries = time.monotonic(), 0
        while True:
            tries += 1
            try:
                try:
                    return attempt()
                except _NETWORK_ERRORS as error:
                    raise self._unreachable(error) from None
            except (ApiError, Unreachable) as error:
                status = error.status if isinstance(error, ApiError) else 0
                is_passing = status in (0, 401, 429) or status >= 500
                # A pooled connection may have been closed by the other side, so one more try is always due.
                limit = {429: _BUSY_TRIES, 401: 2}.get(status, 1 if once else 4 if status else 2)
                if not is_passing or (tries >= limit and (once or time.monotonic() - began >= self.patience)):
                    raise
                time.sleep(getattr(error, "retry_after", 0) or min(0.05 * 2**tries, 1))

    def _send(self, method: str, path: str, query: Json, body: Any, timeout: float | None) -> Any:
        credentials = self._login.credentials()
        headers = urllib3.HTTPHeaderDict([*self._headers(credentials), ("Accept", "application/json, */*")])
        if "watch" not in query:
            headers["Accept-Encoding"] = "gzip"
        if body is not None:
            patch = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
            headers["Content-Type"] = f"application/{patch if method == 'PATCH' else 'json'}"
        url = f"{self.connection.server}{path}{'?' if query else ''}{urlencode(query)}"
        started, limit = time.monotonic(), timeout or self.timeout
        response = self._client(credentials).request(method, url, headers, body, None, (min(limit, 10), limit)).response
        log.debug("%s %s %s in %d ms", method, url, response.status, 1000 * (time.monotonic() - started))
        if "/proxy/" not in path:
            self._date = response.headers.get("Date", self._date)
            self._show_warnings(response.headers.getlist("Warning"))
        if response.status >= 300:
            raise self._failure(response.status, response.data, response.headers.get("Retry-After"), credentials)
        return response

    def _headers(self, credentials: Credentials) -> list[tuple[str, str]]:
        authorization = [("Authorization", credentials.authorization)] if credentials.authorization else []
        return [("User-Agent", f"{MANAGER}/{__version__}"), *authorization, *self._login.impersonation()]

    def _client(self, credentials: Credentials) -> Any:
        """A login plugin may hand out a new certificate, which needs new connections."""
        with self._lock:
            if credentials.certificate not in self._clients:
                # The layer under ApiClient, which would add only typed models, and the cost of loading them.
                configuration = Configuration(host=self.connection.server)
                configuration.proxy = None  # it reads the environment otherwise than Go
                client = RESTClientObject(configuration)
                client.pool_manager = transport.pool(self.connection, credentials.certificate)
                self._clients[credentials.certificate] = client
            return self._clients[credentials.certificate]

    def _show_warnings(self, headers: list[str]) -> None:
        for text in {header.partition(' "')[2][:-1].replace('\\"', '"') for header in headers} - self._warned:
            self._warned.add(text)
            self._progress.finding(Finding("warning", text))

    def _failure(self, status: int, body: bytes, retry_after: str | None, credentials: Credentials) -> ApiError:
        message = body[:300].decode(errors="replace").strip()
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(body)["message"]
        if status == 401:
            self._login.forget(credentials)
            message = f"{self.connection.server} did not accept the credentials"
        is_about_rights = status != 403 or " cannot " in message
        hint = _HINTS.get(status, "") if is_about_rights else ""
        pause = min(int(retry_after), 30) if retry_after and retry_after.isdecimal() else 0
        return ApiError(status, message or f"the API server answered {status}", hint, pause)

    def _unreachable(self, error: Exception) -> KproxyError:
        cause = str(getattr(error, "reason", None) or getattr(error, "original_error", None) or error)
        cause = re.sub(
            r"^.*\[(Errno -?\d+|SSL: \w+)\] | \(_ssl.c:\d+\).*|^\w+\(host=.*?\): ", "", cause, flags=re.DOTALL
        )
        cause = "the connection was closed" if isinstance(error, urllib3.exceptions.ProtocolError) else cause
        through = " through the proxy" if isinstance(error, urllib3.exceptions.ProxyError) else ""
        return Unreachable(
            f"cannot reach {self.connection.server}{through}: {cause.strip()}",
            f"the context is {self.connection.context}; check it with: kubectl cluster-info",
        )


def key(item: Json) -> str:
    """A pod that is replaced under its own name is another object."""
    return str(item["metadata"]["uid"])
