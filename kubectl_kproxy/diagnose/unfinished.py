"""For `status`: a change that has not ended, because it is running or because it was stopped."""

from collections.abc import Iterator

from kubectl_kproxy.model import Finding
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.store import Store, describe


def findings(store: Store) -> Iterator[Finding]:
    """Say who is running the open change, or how to finish it if nobody is."""
    if not (change := store.record.unfinished):
        return
    if store.is_in_use:
        verb = "rolling back" if change.outcome == "rolling-back" else "rolling out"
        hint = "wait until that has ended, then run: kubectl kproxy status"
        yield Finding(
            "warning", f"{describe(store.holder)} is {verb} {change.label} right now", hint, FindingReason.LOCK_HELD
        )
    else:
        yield Finding(
            "problem", f"{change.label} is unfinished: {change.outcome}", change.ways_out(), FindingReason.UNFINISHED
        )
