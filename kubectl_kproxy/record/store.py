"""The record's ConfigMap, and the lock that is an annotation on it.

No clock is compared with another. A holder shows that it lives by rewriting the annotation, and one that wants the
lock takes it only after watching it stand still for longer than a holder goes on writing without a renewal.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from kubectl_kproxy.cluster import objects
from kubectl_kproxy.errors import ApiError, KproxyError, LockLost, Refused, Unreachable
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api, is_transient
from kubectl_kproxy.model import MANAGER, Json, Progress, dig
from kubectl_kproxy.record import format
from kubectl_kproxy.record.history import Record

ANNOTATION = "kubectl-kproxy/lock"
RENEW_EVERY = 2
WRITES_FOR = 12
EXPIRES_AFTER = 20
_TRIES = 5


@dataclass(frozen=True)
class RecordLocation:
    """The namespace of a record, and the name of the DaemonSet that it is about. That DaemonSet need not exist."""

    namespace: str
    daemonset: str = "kube-proxy"

    @classmethod
    def beside(cls, daemonset: Json) -> "RecordLocation":
        """Return the location of this DaemonSet's record."""
        return cls(daemonset["metadata"]["namespace"], daemonset["metadata"]["name"])


class Store:
    """Reads and writes one record, and holds its lock."""

    def __init__(self, api: Api, location: RecordLocation) -> None:
        self._api = api
        self._runtime = api.runtime
        self.namespace = location.namespace
        self.name = f"kproxy-record.{location.daemonset}"[:253]
        self._path = paths.build("configmaps", self.namespace, self.name)
        self._object = api.find(self._path)
        self._decoded: tuple[str | None, Record] | None = None
        # While we hold the lock: its text, and what the record is to say.
        self._mine: Json = {}
        self._text = ""
        self._renewed = (0.0, 0.0)
        self._is_held = False
        self._is_lost = False
        self._writing = api.runtime.slots(1)

    @property
    def record(self) -> Record:
        """The record as it was last read or written. It is empty if there is no ConfigMap."""
        if self._object is None:
            return Record()
        text = dig(self._object, "data", format.KEY)
        if not self._decoded or self._decoded[0] != text:
            self._decoded = text, format.decode(text, f"-n {self.namespace} configmap {self.name}")
        return self._decoded[1]

    @property
    def holder(self) -> Json | None:
        """Who holds the lock, if anyone does."""
        text = dig(self._object, "metadata", "annotations", ANNOTATION)
        try:
            return dict(json.loads(text)) if text else None
        except (ValueError, TypeError):
            return {"user": "someone"}

    @property
    def is_in_use(self) -> bool:
        """Whether a run holds the lock, and has renewed it recently enough to be alive."""
        if not (self._object and self.holder) or self._has_died_here(self.holder):
            return False
        return self._api.server_time - objects.last_written(self._object) < EXPIRES_AFTER

    def wait_until_free(self, progress: Progress) -> None:
        """Wait for a lock that has stopped being renewed to expire. Raises Refused if it is still being renewed."""
        first = self.holder
        is_announced = False
        for waited in self._runtime.poll(EXPIRES_AFTER, 0.5):
            if waited:
                self._object = self._api.find(self._path)
            if not self.holder or self._has_died_here(self.holder):
                return
            if self.holder != first:
                raise self._held()
            if not is_announced and waited > 2 * RENEW_EVERY:
                progress.say(f"{describe(self.holder)} has stopped renewing the lock; waiting for it to expire")
                is_announced = True

    def dry_run(self, contents: Record) -> None:
        """Refuse a record that is too large, or that the API server would not store."""
        if len(text := format.encode(contents)) > format.MOST_BYTES:
            raise Refused("this change is too large to record", "shorten the values: one CIDR can cover many nodes")
        self._put({"data": {format.KEY: text}}, dry_run=True)

    def amend(self, contents: Record) -> None:
        """Write the record without the lock. This fails if anyone has written it since it was read."""
        self._object = self._put({"data": {format.KEY: format.encode(contents)}})
        self._api.has_written.set()

    def acquire(self, contents: Record, user: str, on_lost: Callable[[KproxyError], None]) -> None:
        """Take the lock and write the record. This fails if anyone has written it since it was read.

        From then on, every write to the cluster needs the lock. It is renewed in the background.
        """
        self._mine = {"id": self._runtime.unique(), "user": user, "renewals": 0} | self._runtime.process()
        try:
            self._write(format.encode(contents), keep=True)
        except LockLost:
            raise self._held() from None
        self._is_held = True
        self._api.gate = self._gate
        self._api.has_written.set()
        self._runtime.spawn(lambda: self._renew(on_lost))

    def save(self, contents: Record) -> None:
        """Write the record, and keep the lock."""
        self._write(format.encode(contents), keep=True)

    def release(self, contents: Record) -> None:
        """Write the record, and give up the lock."""
        self.stop_renewing()
        self._write(format.encode(contents), keep=False)

    def stop_renewing(self) -> None:
        """Let the lock expire, and allow no more writes."""
        self._is_held = False

    def _gate(self) -> float:
        """Return for how many seconds nobody else can have the lock. Raise if that is not certain."""
        if not self._is_held:
            raise self._lost()
        # The monotonic clock stands still while a laptop sleeps, and the other one can be set back.
        age = max(self._runtime.now() - self._renewed[0], self._runtime.wall() - self._renewed[1])
        if age > WRITES_FOR:
            raise Unreachable("the lock cannot be renewed")
        return EXPIRES_AFTER - age

    def _renew(self, on_lost: Callable[[KproxyError], None]) -> None:
        while self._is_held:
            self._runtime.sleep(RENEW_EVERY)
            try:
                with suppress(ApiError, Unreachable):
                    self._write(None, keep=True)
            except KproxyError as error:
                self._is_held = False
                on_lost(error)

    def _write(self, text: str | None, *, keep: bool) -> None:
        """Write the record, or with no text only renew the lock. A renewal is tried once, so that its time is known."""
        with self._writing.taken():
            for _ in range(_TRIES):
                if self._is_lost:
                    raise self._lost()
                if text is None and not self._is_held:
                    return
                self._mine["renewals"] += 1
                began = (self._runtime.now(), self._runtime.wall())
                lock = json.dumps(self._mine) if keep else None
                # A record that was deleted under us is made again, whole.
                data = {format.KEY: text or self._text} if text or self._object is None else {}
                try:
                    self._object = self._put(
                        {"metadata": {"annotations": {ANNOTATION: lock}}, "data": data}, once=not text
                    )
                    self._renewed = began
                    self._text = text or self._text
                    return
                except ApiError as error:
                    refusal = None if error.status in (404, 409) else error
                    if refusal and (is_transient(refusal) or not text):
                        raise
                self._object = self._api.find(self._path)
                # Perhaps an earlier try went through, and only its answer was lost.
                if text and dig(self._object, "data", format.KEY) == text and self._is_ours == keep:
                    self._renewed = began
                    self._text = text
                    return
                if not (self._is_ours or (self._object is None and self._text)):
                    self._is_held = False
                    self._is_lost = True
                if refusal:
                    raise refusal
            raise Unreachable("the record keeps changing while it is written")

    @property
    def _is_ours(self) -> bool:
        return bool(dig(self.holder, "id") == self._mine["id"])

    def _put(self, patch: Json, *, dry_run: bool = False, once: bool = False) -> Json:
        metadata = patch.get("metadata", {})
        if self._object is None:
            annotations = {key: value for key, value in metadata.get("annotations", {}).items() if value}
            labels = {"app.kubernetes.io/managed-by": MANAGER}
            metadata = {"name": self.name, "labels": labels, "annotations": annotations}
            method = "POST"
            path = paths.build("configmaps", self.namespace)
        else:
            metadata |= {} if dry_run else {"resourceVersion": self._object["metadata"]["resourceVersion"]}
            method = "PATCH"
            path = self._path
        return self._api.write(method, path, patch | {"metadata": metadata}, dry_run=dry_run, gated=False, once=once)

    def _has_died_here(self, holder: Json) -> bool:
        """Return whether the holder was a process on this machine that has ended."""
        is_here = holder.get("machine") and holder["machine"] == self._runtime.process()["machine"]
        return bool(is_here) and isinstance(holder.get("pid"), int) and self._runtime.has_ended(holder["pid"])

    def _held(self) -> Refused:
        message = f"{describe(self.holder)} is changing kube-proxy right now"
        return Refused(message, "wait, then run: kubectl kproxy status")

    def _lost(self) -> LockLost:
        return LockLost(f"the lock was lost to {describe(self.holder)}", "see: kubectl kproxy history")


def describe(holder: Json | None) -> str:
    """Name the holder of a lock."""
    if not holder or "host" not in holder:
        return "another kproxy command"
    return f"{holder.get('user')} on {holder['host']} (pid {holder.get('pid')})"
