"""The record's ConfigMap, and the lock that is an annotation on it.

No clock is compared with another. A holder shows that it lives by rewriting the annotation, and one that wants the
lock takes it only after watching it stand still for longer than a holder goes on writing without a renewal.
"""

import json
from collections.abc import Callable
from contextlib import suppress

from kubectl_kproxy.cluster import objects, paths
from kubectl_kproxy.cluster.api import Api, may_pass
from kubectl_kproxy.errors import ApiError, KproxyError, LockLost, Refused, Unreachable
from kubectl_kproxy.model import MANAGER, Json, Progress, dig
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.record import format
from kubectl_kproxy.record.history import Record

ANNOTATION = "kubectl-kproxy/lock"
RENEW_EVERY, WRITES_FOR, EXPIRES_AFTER = 2, 12, 20
_TRIES = 5


class Store:
    def __init__(self, api: Api, installation: Installation) -> None:
        self._api, self._runtime = api, api.runtime
        self.namespace, self.name = installation.namespace, record_name(installation)
        self._path = paths.of("configmaps", self.namespace, self.name)
        self._object = api.find(self._path)
        self._decoded: tuple[str | None, Record] | None = None
        # While we hold the lock: its text, and what the record is to say.
        self._mine: Json = {}
        self._text = ""
        self._renewed = (0.0, 0.0)
        self._is_held = self._is_lost = False
        self._writing = api.runtime.slots(1)

    @property
    def record(self) -> Record:
        if self._object is None:
            return Record()
        text = dig(self._object, "data", format.KEY)
        if not self._decoded or self._decoded[0] != text:
            self._decoded = text, format.decode(text, f"-n {self.namespace} configmap {self.name}")
        return self._decoded[1]

    @property
    def holder(self) -> Json | None:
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
        first, began, is_announced = self.holder, self._runtime.now(), False
        while self.holder and not self._has_died_here(self.holder) and self._runtime.now() < began + EXPIRES_AFTER:
            if self.holder != first:
                raise self._held()
            if not is_announced and self._runtime.now() > began + 2 * RENEW_EVERY:
                progress.say(f"{describe(self.holder)} has stopped renewing the lock; waiting for it to expire")
                is_announced = True
            self._runtime.sleep(0.5)
            self._object = self._api.find(self._path)

    def rehearse(self, contents: Record) -> None:
        if len(text := format.encode(contents)) > format.MOST_BYTES:
            raise Refused("this change is too large to record", "shorten the values: one CIDR can stand for many nodes")
        self._put({"data": {format.KEY: text}}, dry_run=True)

    def amend(self, contents: Record) -> None:
        """One write that needs no lock, since it fails if anyone has written the record since it was read."""
        self._object = self._put({"data": {format.KEY: format.encode(contents)}})
        self._api.has_written.set()

    def acquire(self, contents: Record, user: str, on_lost: Callable[[KproxyError], None]) -> None:
        """Fails if anyone has written the record since it was read. From then on, every write needs the lock."""
        self._mine = {"id": self._runtime.unique(), "user": user, "renewals": 0} | self._runtime.process()
        try:
            self._write(format.encode(contents), keep=True)
        except LockLost:
            raise self._held() from None
        self._is_held, self._api.gate = True, self._gate
        self._api.has_written.set()
        self._runtime.spawn(lambda: self._renew(on_lost))

    def save(self, contents: Record) -> None:
        self._write(format.encode(contents), keep=True)

    def release(self, contents: Record) -> None:
        self.stop_renewing()
        self._write(format.encode(contents), keep=False)

    def stop_renewing(self) -> None:
        self._is_held = False

    def _gate(self) -> float:
        """For how many seconds nobody else can have the lock."""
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
        """With no text, only a renewal. That is tried just once, so that its time is that of its own request."""
        with self._writing.taken():
            for _ in range(_TRIES):
                if self._is_lost:
                    raise self._lost()
                if text is None and not self._is_held:
                    return
                self._mine["renewals"] += 1
                began, lock = (self._runtime.now(), self._runtime.wall()), json.dumps(self._mine) if keep else None
                # A record that was deleted under us is made again, whole.
                data = {format.KEY: text or self._text} if text or self._object is None else {}
                try:
                    self._object = self._put(
                        {"metadata": {"annotations": {ANNOTATION: lock}}, "data": data}, once=not text
                    )
                    self._renewed, self._text = began, text or self._text
                    return
                except ApiError as error:
                    refusal = None if error.status in (404, 409) else error
                    if refusal and (may_pass(refusal) or not text):
                        raise
                self._object = self._api.find(self._path)
                # Perhaps an earlier try went through, and only its answer was lost.
                if text and dig(self._object, "data", format.KEY) == text and self._is_ours == keep:
                    self._renewed, self._text = began, text
                    return
                if not (self._is_ours or (self._object is None and self._text)):
                    self._is_held, self._is_lost = False, True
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
            method, path = "POST", paths.of("configmaps", self.namespace)
        else:
            metadata |= {} if dry_run else {"resourceVersion": self._object["metadata"]["resourceVersion"]}
            method, path = "PATCH", self._path
        return self._api.write(method, path, patch | {"metadata": metadata}, dry_run=dry_run, gated=False, once=once)

    def _has_died_here(self, holder: Json) -> bool:
        """A run that was killed on this machine need not be waited for."""
        is_here = holder.get("machine") and holder["machine"] == self._runtime.process()["machine"]
        return bool(is_here) and isinstance(holder.get("pid"), int) and self._runtime.has_ended(holder["pid"])

    def _held(self) -> Refused:
        message = f"{describe(self.holder)} is changing kube-proxy right now"
        return Refused(message, "wait, and see: kubectl kproxy status")

    def _lost(self) -> LockLost:
        return LockLost(f"the lock was lost to {describe(self.holder)}", "see: kubectl kproxy history")


def record_name(installation: Installation) -> str:
    return f"kproxy-record.{installation.name}"[:253]


def describe(holder: Json | None) -> str:
    if not holder or "host" not in holder:
        return "another run"
    return f"{holder.get('user')} on {holder['host']} (pid {holder.get('pid')})"
