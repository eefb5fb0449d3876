"""Settings sorted into the shapes that distributions take them in."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kubectl_kproxy.model import Json, Setting, Settings, Version
from kubectl_kproxy.options import names, table
from kubectl_kproxy.options.configuration import MODE, Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.syntax import go_yaml, variables


@dataclass(frozen=True)
class Form:
    """Settings in a distribution's own terms."""

    steps: tuple[str, ...]
    document: str = ""
    left_out: tuple[str, ...] = ()

    def __str__(self) -> str:
        """As one file, in which everything but the document is a comment."""
        notes = [*self.steps, *(f"Not exported: {reason}" for reason in self.left_out)]
        return "".join(f"# {line}\n" for note in notes for line in note.splitlines()) + self.document


@dataclass
class FormRequest:
    """Settings to be written in a distribution's format. It takes what it can express, and the rest is listed."""

    settings: Settings
    version: Version  # kube-proxy's
    cluster: Version  # the control plane's
    mode: str = "iptables"
    flags_only: bool = True
    image: str = ""
    _taken: set[Setting] = field(default_factory=set)
    _reserved: dict[Setting, str] = field(default_factory=dict)

    def reserve(self, is_fixed: Callable[[Setting], bool], why: str = "") -> None:
        """Keep settings that the distribution does not let anyone change out of what is taken in bulk."""
        self._reserved |= dict.fromkeys(filter(is_fixed, self.settings), why)

    def take(self, kind: str, name: str = "") -> str | None:
        """Take one setting, and return its value."""
        found = next((s for s in self.settings if (s.kind, s.name) == (kind, name) and s.value is not None), None)
        return self._took(found) if found else None

    def take_typed(self, paths: dict[str, str]) -> Json:
        """Take these flags, and return their values in a tree, each at its dotted path."""
        tree: Json = {}
        for flag, path in paths.items():
            if (text := self.take("arg", flag)) is not None:
                _plant(tree, tuple(path.split(".")), table.BY_FLAG[flag].type.parse(text))
        return tree

    def take_environment(self, suffix: str = "") -> dict[str, str]:
        """Take the variables whose names end in this suffix."""
        return {s.name: self._took(s) for s in self._open("env") if s.name.lower().endswith(suffix)}

    def take_json(self, kind: str) -> Json:
        """Take the settings of a kind whose values are JSON."""
        return {s.name: json.loads(self._took(s)) for s in self._open(kind)}

    def take_entries(self, kind: str, mapping: str, only: tuple[str, ...] = ()) -> Json:
        """Take the entries of one mapping of the container or the pod, such as `labels`, or only those named."""
        own = {s.name.removeprefix(f"{mapping}."): s for s in self._open(kind) if s.name.startswith(f"{mapping}.")}
        return {key: json.loads(self._took(setting)) for key, setting in own.items() if not only or key in only}

    def take_gates(self) -> dict[str, bool]:
        """Take the feature gates."""
        return {option.gate: self._took(s) == "true" for s, option in self._options() if option.gate}

    def take_flags(self) -> dict[str, str]:
        """Take the options that have a flag."""
        config = self._configuration()
        gates = self.take_gates()
        flags = {flag: self._took(s) for s, option in self._options() if (flag := config.flag_for(option))}
        return flags | ({"feature-gates": table.BY_FLAG["feature-gates"].text(gates)} if gates else {})

    def take_fields(self, *sections: str) -> Json:
        """Take the options that have a field, as a KubeProxyConfiguration's body, or only these sections of it."""
        tree: Json = {}
        for setting, option in self._options():
            option = self._configuration().effective(option)
            fits = option.has_field(self.version) and (not sections or option.path[0] in sections)
            if fits and not variables.references(str(setting.value)):
                _plant(tree, option.path, option.type.parse(self._took(setting)))
        return tree

    def form(self, document: Json | list[Json] | str, *steps: str, environment: str = "") -> Form:
        """Return the form, with what was not taken. `environment` says where variables go, if not in this format."""

        def reason(setting: Setting) -> str:
            if setting.value is None:
                return "remove the setting where it was set"
            if why := self._reserved.get(setting):
                return why
            return (
                environment
                if environment and setting.kind in ("env", "entry")
                else "this format does not support that setting"
            )

        documents = [item for item in (document if isinstance(document, list) else [document]) if item]
        text = document if isinstance(document, str) else go_yaml.dump(*documents)
        left_out = tuple(f"{s} ({reason(s)})" for s in self.settings if s not in self._taken)
        is_empty = not text and not isinstance(document, str)
        return Form(() if is_empty else steps, text, left_out)

    def _configuration(self) -> Configuration:
        asked = next((s.value for s in self.settings if (s.kind, s.name) == ("arg", MODE.name)), None)
        return Configuration(self.version, {MODE.name: [asked or self.mode]})

    def _open(self, kind: str) -> list[Setting]:
        return [
            s
            for s in self.settings
            if s.kind == kind and s.value is not None and s not in {*self._taken, *self._reserved}
        ]

    def _options(self) -> list[tuple[Setting, Option]]:
        return [(setting, names.resolve(setting.name)) for setting in self._open("arg")]

    def _took(self, setting: Setting) -> str:
        self._taken.add(setting)
        return str(setting.value)


def _plant(tree: Json, path: tuple[str, ...], value: Any) -> None:
    for step in path[:-1]:
        tree = tree.setdefault(step, {})
    tree[path[-1]] = value


def nest(path: str, body: Any) -> Json:
    """Return `body` under a dotted path, or an empty tree if it is empty."""
    tree: Json = {}
    if body:
        _plant(tree, tuple(path.split(".")), body)
    return tree
