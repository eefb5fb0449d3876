"""Guarded writes to the ConfigMap and the DaemonSet, and watching both for other writers."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kubectl_kproxy.cluster import discovery, objects
from kubectl_kproxy.errors import ApiError, Overridden
from kubectl_kproxy.kube import paths, watch
from kubectl_kproxy.kube.api import Api, Listing, key
from kubectl_kproxy.model import MANAGER, Edit, Json, dig, listed
from kubectl_kproxy.plan import edits
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.record.history import Change

_TRIES = 8


class Writer:
    """Writes the ConfigMaps and the DaemonSet, and never over an edit that it has not seen."""

    def __init__(self, api: Api, live: Installation) -> None:
        self._api = api
        # As we last wrote or read it.
        self.live = live

    def refresh(self) -> None:
        """Read the objects again."""
        self.live = discovery.reload(self._api, self.live)

    def set_strategy(self, strategy: str) -> None:
        """Set the DaemonSet's update strategy."""

        def write() -> None:
            if self.live.strategy != strategy:
                self._patch({"/spec/updateStrategy/type": strategy})

        self._retrying(write)

    def write(self, step: Callable[[Installation], Installation]) -> None:
        """Bring both objects to `step(live)`. The ConfigMap is first, so a pod of the new template has the new file."""

        def write() -> None:
            wanted = step(self.live)
            for name, patch in _data_patches(self.live, wanted).items():
                patch["metadata"] = {"resourceVersion": self.live.configmaps[name]["metadata"]["resourceVersion"]}
                written = self._api.write("PATCH", paths.build("configmaps", self.live.namespace, name), patch)
                self.live = replace(self.live, configmaps=self.live.configmaps | {name: written})
            if wanted.template != self.live.template:
                self._patch({"/spec/template": wanted.template})

        self._retrying(write)

    def dry_runs(self, wanted: Installation, strategy: str) -> list[Callable[[], object]]:
        """Return the same writes as dry runs, which RBAC and admission refuse as they would the real ones."""
        dry = partial(self._api.write, "PATCH", dry_run=True)
        patches = _data_patches(self.live, wanted)
        changes = {"/spec/updateStrategy/type": strategy, "/spec/template": wanted.template}
        calls = [partial(dry, paths.build("configmaps", self.live.namespace, name), patches[name]) for name in patches]
        return [*calls, partial(dry, self._path, _replacing(changes))]

    def follow(
        self,
        names: Sequence[str],
        on_change: Callable[[Installation | Overridden], None],
        on_reachable: Callable[[str, str], None],
        stop: threading.Event,
    ) -> None:
        """Watch the DaemonSet and these ConfigMaps, from a fresh list, so that no event is older than our writes."""
        known = [("daemonsets", self.live.workload), *(("configmaps", self.live.configmaps[name]) for name in names)]
        seen = {(resource, item["metadata"]["name"]): item for resource, item in known}
        live = self.live

        def changed(resource: str, name: str, _: Json | None, new: Json | None) -> None:
            if new is None:
                return on_change(Overridden(f"{resource[:-1]}/{name} was deleted during the rollout"))
            seen[resource, name] = new
            configmaps = live.configmaps | {name: seen["configmaps", name] for name in names}
            return on_change(Installation(seen["daemonsets", live.name], configmaps, live.versions))

        on_change(live)
        for (resource, name), item in seen.items():
            query = {"fieldSelector": f"metadata.name={name}"}
            listing = Listing(paths.build(resource, live.namespace), query, dict, {key(item): item}, "")
            on_reachable(kind := f"{resource}/{name}", "")
            watch.follow(self._api, listing, partial(changed, resource, name), partial(on_reachable, kind), stop)

    def require_same_files(self, now: Installation, since: float) -> None:
        """Raise Overridden if someone has changed any file of the ConfigMaps."""
        for name, item in now.configmaps.items():
            if item.get("data") != dig(self.live.configmaps, name, "data"):
                raise Overridden(f"{culprit(item, since)} changed configmap/{name} during the restart")

    def check(self, now: Installation, ours: Sequence[Edit], since: float) -> None:
        """Raise Overridden if someone has changed what we wrote."""
        if now.template != self.live.template or now.strategy != self.live.strategy:
            what = "template" if now.template != self.live.template else "update strategy"
            raise Overridden(f"{culprit(now.workload, since)} changed the DaemonSet's {what} during the rollout")
        for edit in edits.net(ours):
            item = now.configmaps.get(edit.place.owner, now.workload)
            if edit.place.kind == "field" and not edits.holds(now, edit.place, edit.after):
                raise Overridden(f"{culprit(item, since)} changed {edit.place} during the rollout")

    @property
    def _path(self) -> str:
        return paths.build("daemonsets", self.live.namespace, self.live.name)

    def _patch(self, changes: Json) -> None:
        # Not resourceVersion, which every status update moves.
        metadata = self.live.workload["metadata"]
        guards = [
            {"op": "test", "path": f"/metadata/{name}", "value": metadata[name]} for name in ("uid", "generation")
        ]
        self.live = replace(self.live, workload=self._api.write("PATCH", self._path, guards + _replacing(changes)))

    def _retrying(self, write: Callable[[], None]) -> None:
        for _ in range(_TRIES):
            try:
                return write()
            except ApiError as error:
                # A failed test in a JSON patch is a plain 422, like an invalid object.
                if error.status not in (409, 422):
                    raise
                before = self.live.workload["metadata"]
                self.refresh()
                if error.status == 422 and all(
                    self.live.workload["metadata"][k] == before[k] for k in ("uid", "generation")
                ):
                    raise
        raise Overridden("another tool keeps changing the ConfigMap or the DaemonSet")


def watched_configmaps(live: Installation, change: Change) -> list[str]:
    """Return the ConfigMaps in which another writer's edit would reach nodes that the canary does not speak for."""
    file = live.config_file if change.is_pods_only and not live.obstacle else None
    return [file.configmap] if file else change.files


def culprit(item: Json, since: float) -> str:
    """Name who has written an object since a time. A writer that only removes fields leaves no trace."""
    names = {
        entry["manager"]
        for entry in item["metadata"].get("managedFields", [])
        if entry.get("manager") not in (None, MANAGER)
        and set(entry.get("fieldsV1", {})) != {"f:status"}
        and objects.timestamp(entry.get("time")) >= since
    }
    return f"field manager {listed(sorted(names))}" if names else "someone else"


def _data_patches(live: Installation, wanted: Installation) -> dict[str, Json]:
    changed = {
        name: {k: text for k, text in item.get("data", {}).items() if text != live.configmaps[name]["data"][k]}
        for name, item in wanted.configmaps.items()
    }
    return {name: {"data": data} for name, data in changed.items() if data}


def _replacing(changes: Json) -> list[Json]:
    return [{"op": "replace", "path": path, "value": value} for path, value in changes.items()]
