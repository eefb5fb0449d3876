"""Requests to the API server, with plain dicts: retries, paging, and the gate before each write."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from kubectl_kproxy.errors import ApiError, KproxyError, Unreachable
from kubectl_kproxy.model import MANAGER, Execution, Json, NoReading
from kubectl_kproxy.runtime import Runtime

T = TypeVar("T")
Pages = list[bytes | None]

_PAGE = 500
_BUSY_TRIES = 10
# A watch is kept short, so that a connection that died in silence is noticed.
_WATCH_SECONDS = 20


class Wire(Protocol):
    """Sends each kind of request once, and raises ApiError or Unreachable. `http.Http` is the real implementation."""

    context: str
    server: str
    # The kubeconfig's name for the user.
    user: str

    @property
    def server_time(self) -> float:
        """The API server's clock at its latest answer."""

    def send(self, method: str, path: str, query: Json, body: Json | list[Json] | None, *, as_user: str = "") -> Json:
        """Send a request and return its JSON.

        A list is a JSON patch, and a dict given to PATCH is a merge patch. Both ends obey a `timeout` query.
        """

    def text(self, path: str, query: Json, timeout: float) -> bytes:
        """Return the body of a GET."""

    def watch(self, path: str, query: Json, timeout: float) -> Iterator[Json]:
        """Open a watch, and return its events."""

    def forward(self, path: str, wanted: Mapping[int, Sequence[str]], timeout: float) -> list[Pages | NoReading]:
        """Fetch the pages of each port over one port-forward, as far as it gets. A missing page is None."""

    def execute(self, path: str, query: Json, text: str, timeout: float, most: int) -> Execution:
        """Run a command in a pod with the text on its stdin, and read at most this many bytes of its output."""


@dataclass(frozen=True)
class Listing(Generic[T]):
    """Objects by uid, and the resource version from which a watch can continue."""

    path: str
    query: Json
    parse: Callable[[Json], T | None]
    items: dict[str, T]
    resource_version: str


class Api:
    """A client of the API server, which retries what may succeed later."""

    def __init__(self, wire: Wire, runtime: Runtime, before_write: Callable[[], None] = lambda: None) -> None:
        self.wire = wire
        self.runtime = runtime
        self._before_write = before_write
        # For how many seconds a request is tried again when the server is away or failing.
        self.patience: float = 0
        # Called before each try of a write, which it stops by raising, or gives a number of seconds.
        self.gate: Callable[[], float | None] = lambda: None
        # Set by the first write of the record, which comes before every change to kube-proxy.
        self.has_written = threading.Event()

    @property
    def server_time(self) -> float:
        """The API server's clock at its latest answer."""
        return self.wire.server_time

    def get(self, path: str, *, once: bool = False, **query: Any) -> Json:
        """Return an object or a list. With `once`, do not wait for a server that is down."""
        return self._persist(lambda: self.wire.send("GET", path, query, None), once=once)

    def find(self, path: str) -> Json | None:
        """Return an object, or None if it does not exist."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def raw(self, path: str, *, timeout: float, **query: Any) -> bytes:
        """Return a page that a node serves. Its failure says nothing about the API server, so it gets no patience."""
        return self._persist(lambda: self.wire.text(path, query, timeout), once=True)

    def forward(self, path: str, wanted: Mapping[int, Sequence[str]], timeout: float) -> list[Pages | NoReading]:
        """Fetch pages from a pod's ports, through a port-forward."""
        return self._persist(lambda: self.wire.forward(path, wanted, timeout), once=True)

    def execute(
        self, path: str, container: str, command: Sequence[str], *, timeout: float, most: int, text: str = ""
    ) -> Execution:
        """Run a command in a container, with `text` on its stdin. `most` is how many bytes it may print."""
        query = {"container": container, "command": list(command), "stdout": "true", "stderr": "true"}
        query |= {"stdin": "true"} if text else {}
        return self._persist(lambda: self.wire.execute(path, query, text, timeout, most), once=True)

    def write(
        self,
        method: str,
        path: str,
        body: Json | list[Json],
        *,
        dry_run: bool = False,
        gated: bool = True,
        once: bool = False,
        as_user: str = "",
    ) -> Json:
        """Send a write. Unless `gated` is false, each try first passes `gate`, which checks the lock."""
        query = ({} if method == "DELETE" else {"fieldManager": MANAGER}) | ({"dryRun": "All"} if dry_run else {})

        def attempt() -> Json:
            seconds = self.gate() if gated else None
            self._before_write()
            deadline = {"timeout": f"{int(seconds)}s"} if seconds else {}
            return self.wire.send(method, path, query | deadline, body, as_user=as_user)

        return self._persist(attempt, once=once)

    def delete_all(self, path: str, **query: Any) -> None:
        """Delete the objects of a collection that match, in one try. This needs no lock."""
        self._persist(lambda: self.wire.send("DELETE", path, query, None), once=True)

    def create(self, path: str, body: Json) -> Json:
        """Create an object with a random name. If the name is taken, an earlier try succeeded and lost its answer."""
        try:
            return self.write("POST", path, body)
        except ApiError as error:
            if error.status != 409 or not (found := self.find(f"{path}/{body['metadata']['name']}")):
                raise
            return found

    def listing(self, path: str, parse: Callable[[Json], T | None], *, once: bool = False, **query: Any) -> Listing[T]:
        """List objects page by page, keeping only what `parse` returns."""
        items: dict[str, T] = {}
        more: Json = {}
        while True:
            try:
                page = self.get(path, once=once, limit=_PAGE, **query, **more)
            except ApiError as error:
                if error.status != 410 or not more:
                    raise
                items = {}
                more = {}
                continue
            for item in page.get("items") or []:
                if (kept := parse(item)) is not None:
                    items[key(item)] = kept
            more = {"continue": page["metadata"].get("continue")}
            if not more["continue"]:
                return Listing(path, query, parse, items, page["metadata"]["resourceVersion"])

    def events(self, path: str, resource_version: str, query: Json) -> Iterator[Json]:
        """Open a watch that ends after some seconds, and return its events."""
        query = query | {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        query["resourceVersion"] = resource_version
        return self._persist(lambda: self.wire.watch(path, query, _WATCH_SECONDS + 5), once=True)

    def _persist(self, attempt: Callable[[], T], *, once: bool = False) -> T:
        """Retry as kubectl does, and for `patience` seconds more. With `once`, retry only after a 401 or a 429."""
        began = self.runtime.now()
        tries = 0
        while True:
            tries += 1
            try:
                return attempt()
            except (ApiError, Unreachable) as error:
                status = error.status if isinstance(error, ApiError) else 0
                limit = _fewest_tries(status, once=once)
                is_spent = tries >= limit and (once or self.runtime.now() - began >= self.patience)
                if is_spent or not is_transient(error):
                    raise
                self.runtime.sleep(getattr(error, "retry_after", 0) or min(0.05 * 2 ** min(tries, 5), 1))


def _fewest_tries(status: int, *, once: bool) -> int:
    """Return how often a request is tried, whatever the patience. Status 0 means that there was no answer."""
    if status == 429:
        return _BUSY_TRIES
    if status == 401:
        return 2
    if once:
        return 1
    # A pooled connection may have been closed by the other side, so one more try is always due.
    return 4 if status else 2


def is_transient(error: KproxyError) -> bool:
    """Return whether the same request may succeed later. After such an error, a write may have succeeded too."""
    if isinstance(error, ApiError):
        return error.status in (401, 429) or error.status >= 500
    return isinstance(error, Unreachable)


def twice(request: Callable[[], T]) -> T:
    """Retry a request once, with no pause. This is for a request that is made `once` because it is urgent."""
    try:
        return request()
    except KproxyError as error:
        if not is_transient(error):
            raise
        return request()


def key(item: Json) -> str:
    """Return an object's uid. A pod that is replaced under the same name is another object."""
    return str(item["metadata"]["uid"])
