"""Keeping a listing current."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from kubectl_kproxy.cluster.api import Api, Listing, key
from kubectl_kproxy.errors import ApiError, KproxyError

T = TypeVar("T")


def follow(
    api: Api, listing: Listing[T], on_change: Callable[[T | None, T | None], None], stop: threading.Event
) -> None:
    """Call `on_change(old, new)` from a thread of its own until `stop` is set, through drops and expiry."""
    items = dict(listing.items)

    def put(uid: str, new: T | None) -> None:
        old = items.pop(uid, None)
        if new is not None:
            items[uid] = new
        if old != new and not stop.is_set():
            on_change(old, new)

    def list_again() -> str:
        fresh = api.listing(listing.path, listing.parse, **listing.query)
        for uid in [*items.keys() - fresh.items.keys(), *fresh.items]:
            put(uid, fresh.items.get(uid))
        return fresh.resource_version

    def run() -> None:
        version = listing.resource_version
        while not stop.is_set():
            try:
                version = version or list_again()
                for event in api.events(listing.path, version, listing.query):
                    if event["type"] == "ERROR" or stop.is_set():
                        version = ""
                        break
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        put(
                            key(event["object"]), None if event["type"] == "DELETED" else listing.parse(event["object"])
                        )
                stop.wait(0.1)
            except KproxyError as error:
                # What we believe may be out of date now, so no node's time may run out meanwhile.
                status = error.status if isinstance(error, ApiError) else 0
                if status != 403:
                    api.last_outage = time.monotonic()
                if status in (410, 504):
                    version = ""
                stop.wait(0.5)

    threading.Thread(target=run, daemon=True).start()
