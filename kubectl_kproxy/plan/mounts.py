"""Follows a path in a container to the ConfigMap key behind it."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from posixpath import normpath

from kubectl_kproxy.model import Json, Path, Place, dig


@dataclass(frozen=True)
class File:
    """A key of a ConfigMap."""

    configmap: str
    key: str

    def place(self, path: Path) -> Place:
        """Return the place at a path inside this file."""
        return Place("field", self.configmap, (self.key, *path))

    def __str__(self) -> str:
        return f"configmap/{self.configmap} {self.key}"


def configmap_names(pod_spec: Json, containers: list[Json]) -> list[str]:
    """Return every ConfigMap that these containers mount or take variables from."""
    mounted = {mount["name"] for container in containers for mount in container.get("volumeMounts", [])}
    volumes = [volume for volume in pod_spec.get("volumes", []) if volume["name"] in mounted]
    found = [source["name"] for volume in volumes for source in _sources(volume)]
    for container in containers:
        found += [dig(source, "configMapRef", "name") for source in container.get("envFrom", [])]
        found += [dig(entry, "valueFrom", "configMapKeyRef", "name") for entry in container.get("env", [])]
    return list(dict.fromkeys(filter(None, found)))


def trace(path: str, pod_spec: Json, container: Json, configmaps: dict[str, Json]) -> File:
    """Return the ConfigMap key behind a path.

    Raise ValueError if the path comes from something else, and LookupError if the key is missing.
    """
    path = normpath(path if path.startswith("/") else f"{container.get('workingDir', '')}/{path}")
    mounts = {normpath(mount["mountPath"]): mount for mount in container.get("volumeMounts", [])}
    folder = max((at for at in mounts if f"{path}/".startswith(f"{at.rstrip('/')}/")), key=len, default=None)
    if folder is None:
        raise ValueError(
            f"{path} is not on a volume, so it is part of the image or is written when the container starts"
        )
    mount = mounts[folder]
    inside = normpath(f"/{mount.get('subPath', '')}/{path.removeprefix(folder)}").lstrip("/")
    volume = next(volume for volume in pod_spec["volumes"] if volume["name"] == mount["name"])
    sources = _sources(volume)
    if not sources or "subPathExpr" in mount:
        kind = next((key for key in volume if key != "name"), "emptyDir")
        raise ValueError(f"{path} comes from the {kind} volume {volume['name']}, not from a ConfigMap key")
    for source in reversed(sources):
        keys = {normpath(item["path"]): item["key"] for item in source.get("items", [])} or {inside: inside}
        if dig(configmaps, source["name"], "data", keys.get(inside, "")) is not None:
            return File(source["name"], keys[inside])
    if len(dig(volume, "projected", "sources", default=sources)) > len(sources):
        raise ValueError(f"{path} comes from the projected volume {volume['name']}, but not from one of its ConfigMaps")
    raise LookupError(f"{path} is not a key of configmap {' or '.join(source['name'] for source in sources)}")


def _sources(volume: Json) -> list[Json]:
    holders = [volume, *dig(volume, "projected", "sources", default=[])]
    return [holder["configMap"] for holder in holders if "configMap" in holder]


def on_node(path: str, pod_spec: Json, container: Json) -> str:
    """Return the node's own path of a file in a container, or "" if no hostPath volume has it."""
    wanted = PurePosixPath(path)
    holding = [each for each in container.get("volumeMounts", []) if wanted.is_relative_to(each["mountPath"])]
    if not (mount := max(holding, key=lambda each: len(each["mountPath"]), default=None)):
        return ""
    volume = next((each for each in pod_spec.get("volumes", []) if each["name"] == mount["name"]), None)
    root = dig(volume, "hostPath", "path")
    return str(PurePosixPath(root, mount.get("subPath", ""), wanted.relative_to(mount["mountPath"]))) if root else ""
