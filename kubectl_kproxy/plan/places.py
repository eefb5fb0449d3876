"""One class for each kind of place: how it is read and written, and what in it is a credential."""

import json
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from kubectl_kproxy.model import Json, Path, Place, dig
from kubectl_kproxy.options.table import BY_FIELD
from kubectl_kproxy.plan import template
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.mounts import File
from kubectl_kproxy.syntax import config_text
from kubectl_kproxy.syntax.command_line import CommandLine
from kubectl_kproxy.syntax.credentials import redact_all, redact_file


@dataclass(frozen=True)
class Access:
    """Reads and writes one place. A value of None means that the place is empty."""

    owner: str
    path: Path

    def read(self, live: Installation) -> Any:
        """Return the value at this place."""
        raise NotImplementedError

    def write(self, live: Installation, value: Any, position: int | None) -> Installation:
        """Return the installation with this value. `position` is the index in its list for a new entry."""
        raise NotImplementedError

    def position(self, live: Installation) -> int | None:
        """Return the index of this place in its list, if it is in one."""
        return None

    def same(self, one: Any, other: Any) -> bool:
        """Return whether two values mean the same here."""
        return bool(one == other)

    def hide(self, value: Any) -> Any:
        """Return a value with its credentials hidden."""
        return redact_all(value, tuple(map(str, self.path)))

    def _container(self, live: Installation) -> Json:
        spec = live.template["spec"]
        return next((c for c in [*spec["containers"], *spec.get("initContainers", [])] if c["name"] == self.owner), {})

    def _with_container(self, live: Installation, changes: Json) -> Installation:
        old = self._container(live)
        spec = live.template["spec"]
        new = {key: value for key, value in (old | changes).items() if value != []}
        lists = {key: spec[key] for key in ("containers", "initContainers") if key in spec}
        changed = {key: [new if each is old else each for each in items] for key, items in lists.items()}
        return live.with_template(live.template | {"spec": spec | changed})


class InText(Access):
    """A place that is spelled out in a text, so that only a splice brings back the exact bytes."""

    def text(self, live: Installation) -> str:
        """Return the whole text that holds this place."""
        raise NotImplementedError

    def with_text(self, live: Installation, text: str) -> Installation:
        """Return the installation with that text replaced."""
        raise NotImplementedError

    def hide_text(self, text: str) -> str:
        """Return the text with its credentials hidden."""
        raise NotImplementedError


class FieldPlace(InText):
    """A field of a YAML file in a ConfigMap."""

    @property
    def file(self) -> File:
        """The file that holds the field."""
        return File(self.owner, str(self.path[0]))

    def read(self, live: Installation) -> Any:
        """Return the field's value."""
        return dig(live.parsed(self.file), *self.path[1:])

    def write(self, live: Installation, value: Any, position: int | None) -> Installation:
        """Set or remove the field, and keep every other byte of the file."""
        return self.with_text(live, config_text.put(self.text(live), self.path[1:], value))

    def same(self, one: Any, other: Any) -> bool:
        """Compare by meaning. kubeadm rewrites the file in its own spelling: 90s becomes 1m30s."""
        option = BY_FIELD.get(".".join(map(str, self.path[1:])))
        return bool(one == other or (option and option.same(one, other)))

    def text(self, live: Installation) -> str:
        """Return the file's text."""
        return live.text(self.file)

    def with_text(self, live: Installation, text: str) -> Installation:
        """Replace the file's text."""
        configmap = live.configmaps[self.owner]
        configmap = configmap | {"data": configmap["data"] | {self.file.key: text}}
        return replace(live, configmaps=live.configmaps | {self.owner: configmap})

    def hide_text(self, text: str) -> str:
        """Hide the credentials in the file."""
        return redact_file(text)


class FlagPlace(InText):
    """A flag of a container. Its value is a list, since a flag may be given more than once."""

    def read(self, live: Installation) -> Any:
        """Return the flag's values."""
        return self._line(live).values().get(str(self.path[0]))

    def write(self, live: Installation, value: Any, position: int | None) -> Installation:
        """Give the flag once for each value."""
        return self._with_container(live, self._line(live).with_flag(str(self.path[0]), value or []))

    def text(self, live: Installation) -> str:
        """Return `command` and `args` as JSON."""
        return json.dumps({key: self._container(live).get(key, []) for key in ("command", "args")})

    def with_text(self, live: Installation, text: str) -> Installation:
        """Replace `command` and `args`."""
        return self._with_container(live, json.loads(text))

    def hide_text(self, text: str) -> str:
        """Hide the credentials in `command` and `args`."""
        return json.dumps(redact_all(json.loads(text)))

    def _line(self, live: Installation) -> CommandLine:
        return live.init_lines.get(self.owner) or live.line


class EnvPlace(Access):
    """A variable of a container. Its value is the whole entry in `env`."""

    def read(self, live: Installation) -> Any:
        """Return the entry. Of two with one name, the last counts."""
        return next((entry for entry in reversed(self._entries(live)) if entry["name"] == self.path[0]), None)

    def write(self, live: Installation, value: Any, position: int | None) -> Installation:
        """Replace every entry of this name with one, where the first stood."""
        entries = [entry for entry in self._entries(live) if entry["name"] != self.path[0]]
        at = self.position(live)
        return self._with_container(live, {"env": _placed(entries, None, position if at is None else at, value)})

    def same(self, one: Any, other: Any) -> bool:
        """Compare two entries, ignoring the API server's defaults."""
        return template.same(one, other, ("env",))

    def position(self, live: Installation) -> int | None:
        """Return the index of the first entry of this name."""
        return next((at for at, entry in enumerate(self._entries(live)) if entry["name"] == self.path[0]), None)

    def hide(self, value: Any) -> Any:
        """Hide the value if the name or the value suggests a credential."""
        return redact_all(value)

    def _entries(self, live: Installation) -> list[Json]:
        return list(self._container(live).get("env", []))


class ImagePlace(Access):
    """The image of a container."""

    def read(self, live: Installation) -> Any:
        """Return the image reference."""
        return self._container(live).get("image")

    def write(self, live: Installation, value: Any, position: int | None) -> Installation:
        """Set the image reference."""
        return self._with_container(live, {"image": value})


class PartPlace(Access):
    """One of the parts that plan/template.py divides the rest of the template into."""

    kind: ClassVar[str]

    def read(self, live: Installation) -> Any:
        """Return the part's value."""
        at = self.position(live) if self._key else self.path[-1]
        return None if at is None else dig(template.root(live, self.kind), *self.path[:-1], at)

    def position(self, live: Installation) -> int | None:
        """Return the part's index, if it is an entry of a list with keys."""
        entries = template.root(live, self.kind).get(str(self.path[0]), []) if self._key else []
        return next((at for at, entry in enumerate(entries) if entry[self._key] == self.path[-1]), None)

    def same(self, one: Any, other: Any) -> bool:
        """Compare two values, ignoring the API server's defaults."""
        return template.same(one, other, (self.kind, *self.path))

    def hide(self, value: Any) -> Any:
        """Hide the credentials in the part."""
        return redact_all(value) if self._key else super().hide(value)

    @property
    def _key(self) -> str | None:
        return template.LISTS[self.kind].get(str(self.path[0]))

    def _changed(self, live: Installation, value: Any, position: int | None) -> Json:
        """Return the container or the pod spec with the value in it."""
        root = template.root(live, self.kind)
        field = str(self.path[0])
        if not self._key:
            return _with(root, self.path, value)
        entries = _placed(root.get(field, []), self.position(live), position, value)
        return _with(root, (field,), entries or None)


class ContainerPlace(PartPlace):
    """A part of kube-proxy's container, such as a limit or a mount."""

    kind = "container"

    def write(self, live: Installation, value: Any, position: int | None) -> Installation:
        """Set or remove the part in the container."""
        new = self._changed(live, value, position)
        if "resources" in live.container:
            new.setdefault("resources", {})  # the API server never leaves it out
        spec = live.template["spec"]
        containers = [new if each["name"] == new["name"] else each for each in spec["containers"]]
        return live.with_template(live.template | {"spec": spec | {"containers": containers}})


class PodPlace(PartPlace):
    """A part of the pod, such as a volume or a label."""

    kind = "pod"

    def write(self, live: Installation, value: Any, position: int | None) -> Installation:
        """Set or remove the part in the pod's spec or metadata."""
        spec = self._changed(live, value, position)
        metadata = live.template.get("metadata", {})
        for key in template.METADATA:
            metadata = _with(metadata, (key,), spec.pop(key, None))
        # The server keeps this older name equal, and would bring a removed account back from it.
        if self.path == ("serviceAccountName",) and "serviceAccount" in spec:
            spec = _with(spec, ("serviceAccount",), value)
        return live.with_template({"metadata": metadata, "spec": spec})


def _with(tree: Json, path: Path, value: Any) -> Json:
    """Return the tree with a value at a path. A mapping that loses its last entry is removed."""
    key = str(path[0])
    inner = (_with(tree.get(key, {}), path[1:], value) or None) if path[1:] else value
    return {name: item for name, item in tree.items() if name != key} if inner is None else tree | {key: inner}


def _placed(entries: list[Json], present: int | None, position: int | None, value: Json | None) -> list[Json]:
    at = next(at for at in (present, position, len(entries)) if at is not None)
    after = entries[at:] if present is None else entries[at + 1 :]
    return [*entries[:at], *filter(None, [value]), *after]


KINDS: dict[str, type[Access]] = {
    "field": FieldPlace,
    "flag": FlagPlace,
    "env": EnvPlace,
    "image": ImagePlace,
    "container": ContainerPlace,
    "pod": PodPlace,
}


def access_to(place: Place) -> Access:
    """Return the reader and writer of a place."""
    return KINDS[place.kind](place.owner, place.path)
