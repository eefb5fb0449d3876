"""Keeps a listing current."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from kubectl_kproxy.errors import ApiError, KproxyError
from kubectl_kproxy.kube.api import Api, Listing, key

T = TypeVar("T")
# A watch that ends sooner than this with nothing to show has been cut.
_SHORTEST_WATCH = 5


def follow(
    api: Api,
    listing: Listing[T],
    on_change: Callable[[T | None, T | None], None],
    on_reachable: Callable[[str], None],
    stop: threading.Event,
) -> None:
    """Call `on_change(old, new)` in the background until `stop` is set, through drops and expiry.

    Where watches keep failing, it lists instead. `on_reachable` gets the error when that fails too, and "" afterwards.
    """
    api.runtime.spawn(partial(_Follower(api, listing, on_change, stop).run, on_reachable))


class _Follower(Generic[T]):
    """A copy of a listing's items, which it updates from watches and lists."""

    def __init__(
        self, api: Api, listing: Listing[T], on_change: Callable[[T | None, T | None], None], stop: threading.Event
    ) -> None:
        self._api = api
        self._listing = listing
        self._items = dict(listing.items)
        self._on_change = on_change
        self._stop = stop

    def run(self, on_reachable: Callable[[str], None]) -> None:
        """Watch, and list again whenever a watch cannot continue, until the stop is set."""
        version = self._listing.resource_version
        is_reachable = True
        while not self._stop.is_set():
            try:
                version = version or self._list()
                error = ""
            except KproxyError as failure:
                error = failure.message
            if is_reachable == bool(error) and not self._stop.is_set():
                on_reachable(error)
            is_reachable = not error
            if error:
                self._api.runtime.sleep(1)
            else:
                version = self._watch(version)
                self._api.runtime.sleep(0.1 if version else 0.5)

    def _list(self) -> str:
        """List the objects again, and return the resource version."""
        listing = self._listing
        fresh = self._api.listing(listing.path, listing.parse, once=True, **listing.query)
        for uid in [*sorted(self._items.keys() - fresh.items.keys()), *fresh.items]:
            self._put(uid, fresh.items.get(uid))
        return fresh.resource_version

    def _watch(self, version: str) -> str:
        """Follow one watch. Return the version to continue from, or "" if the watch was not seen to work."""
        now = self._api.runtime.now
        began = now()
        latest = ""
        try:
            for event in self._api.events(self._listing.path, version, self._listing.query):
                if event["type"] == "ERROR" or self._stop.is_set():
                    return ""
                item = event["object"]
                latest = item["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._put(key(item), None if event["type"] == "DELETED" else self._listing.parse(item))
        except ApiError:
            return ""
        except KproxyError:
            return latest if now() - began < _SHORTEST_WATCH else ""
        return latest or (version if now() - began >= _SHORTEST_WATCH else "")

    def _put(self, uid: str, new: T | None) -> None:
        old = self._items.pop(uid, None)
        if new is not None:
            self._items[uid] = new
        if old != new and not self._stop.is_set():
            self._on_change(old, new)
