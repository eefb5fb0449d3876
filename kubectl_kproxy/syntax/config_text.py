"""Changes one key of a YAML or JSON text, and no other byte.

No library's load and dump keeps every byte. So positions come from ruamel.yaml's composer, the text is spliced,
and the result is read as kube-proxy would read it, to check that nothing else changed.
"""

import re
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Path, dig
from kubectl_kproxy.syntax import go_yaml

YamlNode = Any  # ruamel.yaml's nodes are untyped
_MOST_COPIES = 10


def put(text: str, path: Path, value: Any) -> str:
    """Return the text with the value at this path, or without the key if the value is None."""
    name = ".".join(map(str, path))
    by_hand = "edit the ConfigMap by hand, then run: kubectl kproxy restart"
    try:
        expected = _with(go_yaml.load(text), path, value)
        result = Editable(text).without(path) if value is None else Editable(text).with_value(path, value)
        if _pruned(go_yaml.load(result)) != _pruned(expected):
            raise ValueError("the edit would change other keys too")
    except ValueError as error:
        raise Refused(f"cannot edit {name} in place: {error}", by_hand) from None
    return result


def _with(data: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    if isinstance(data, list) and isinstance(path[0], int):
        return [_with(item, path[1:], value) if at == path[0] else item for at, item in enumerate(data)]
    if data is not None and not isinstance(data, dict):
        raise ValueError("a parent key is not a mapping")
    return {**(data or {}), path[0]: _with(dig(data, path[0]), path[1:], value)}


def _pruned(data: Any) -> Any:
    """Drop null values and empty mappings, which kube-proxy treats like absent keys."""
    if not isinstance(data, dict):
        return data
    return {key: kept for key, item in data.items() if (kept := _pruned(item)) is not None} or None


def _nested(path: Path, value: Any) -> Any:
    return {path[0]: _nested(path[1:], value)} if path else value


class Editable:
    """A YAML or JSON text, with the position of each node."""

    def __init__(self, text: str) -> None:
        # Slow to import, and only a change of the file needs it.
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        self.text = text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.is_json = bool(re.match(r'\ufeff?\s*\{\s*"', text))
        try:
            self.root: YamlNode = next(iter(YAML(typ="safe", pure=True).compose_all(text)), None)
        except YAMLError:
            raise ValueError("the file uses YAML syntax that cannot be edited safely") from None
        if self.root is None or self.root.id != "mapping":
            raise ValueError("the file is not a mapping")

    def with_value(self, path: Path, value: Any) -> str:
        """Return the text with the value set at this path."""
        parent, key, node, rest = self._walk(path)
        if node is None:
            return self._added(parent, rest, value)
        if rest and not parent.flow_style and node.id == "scalar":
            # A null parent: its word goes, and its children follow on lines of their own.
            colon = self._after_colon(key)
            end = self._end(key, node)
            lines = self._block(rest, value, key.start_mark.column + self._step())
            return self.text[:colon] + self.text[end : self._line_end(end)] + lines + self.text[self._line_end(end) :]
        return self._replaced(key, node, self._inline(_nested(rest, value), parent))

    def without(self, path: Path, copies: int = _MOST_COPIES) -> str:
        """Return the text without the key at this path, and without its duplicates."""
        parent, key, node, rest = self._walk(path)
        if node is None or rest:
            return self.text
        if not copies:
            raise ValueError(f"the file has that key more than {_MOST_COPIES} times")
        start = key.start_mark.index
        end = self._end(key, node)
        head = self.text[:start]
        tail = self.text[end:]
        if parent.flow_style:
            at = [entry[0] for entry in parent.value].index(key)
            if following := re.match(r"\s*,\s*", tail):
                tail = tail[following.end() :]
            elif at:
                previous = self._end(*parent.value[at - 1])
                head = head[:previous] + head[previous:].replace(",", "", 1).rstrip()
                head += self.newline if "#" in head[previous:] else ""
        elif self.text[end : self._line_end(end)].strip():
            tail = tail.lstrip(" \t")  # a comment stays, on a line of its own
        else:
            head = head.rstrip(" ")
            tail = self.text[self._line_end(end) :]
            if tail:
                tail = tail.partition("\n")[2]
            else:
                head = head.removesuffix(self.newline)
        # An earlier duplicate of the key would now count.
        return Editable(head + tail).without(path, copies - 1)

    def _walk(self, path: Path) -> tuple[YamlNode, YamlNode, YamlNode, Path]:
        """Return the last collection on the path, its key and value if it has them, and the rest of the path."""
        parent = self.root
        for depth, step in enumerate(path):
            if parent.id == "sequence":
                key = None
                node = parent.value[step]
            else:
                key, node = next(((k, v) for k, v in reversed(parent.value) if k.value == step), (None, None))
            if node is None:
                return parent, None, None, path[depth:]
            if node.anchor:
                raise ValueError(f"{step} is shared through the YAML anchor &{node.anchor}")
            if node.id == "scalar" or depth == len(path) - 1:
                break
            parent = node
        return parent, key, node, path[depth + 1 :]

    def _replaced(self, key: YamlNode, node: YamlNode, fresh: str) -> str:
        colon = self._after_colon(key)
        end = self._end(key, node)
        if end == colon:
            return f"{self.text[:colon]} {fresh}{self.text[colon:]}"
        if node.id != "scalar" and not node.flow_style:
            comments = self.text[colon : node.start_mark.index].rstrip()
            return f"{self.text[:colon]} {fresh}{comments}{self.text[end:]}"
        return self.text[: node.start_mark.index] + fresh + self.text[end:]

    def _added(self, mapping: YamlNode, path: Path, value: Any) -> str:
        if not mapping.flow_style:
            at = self._line_end(self._end(*mapping.value[-1]))
            return self.text[:at] + self._block(path, value, mapping.value[0][0].start_mark.column) + self.text[at:]
        entry = self._inline(_nested(path, value), mapping)[1:-1]
        if not mapping.value:
            at = mapping.end_mark.index - 1
            return self.text[:at] + entry + self.text[at:]
        last = mapping.value[-1][0]
        at = self._end(*mapping.value[-1])
        gap = " " if last.start_mark.line == mapping.start_mark.line else self.newline + " " * last.start_mark.column
        return f"{self.text[:at]},{gap}{entry}{self.text[at:]}"

    def _block(self, path: Path, value: Any, indent: int) -> str:
        keys = (f"{self.newline}{' ' * (indent + at * self._step())}{go_yaml.inline(k)}:" for at, k in enumerate(path))
        return f"{''.join(keys)} {go_yaml.inline(value)}"

    def _inline(self, value: Any, parent: YamlNode) -> str:
        return go_yaml.inline(value, as_json=self.is_json, in_flow=bool(parent.flow_style))

    def _step(self) -> int:
        nested = ((k, v) for k, v in self.root.value if v.id == "mapping" and not v.flow_style and not v.anchor)
        return next((int(v.start_mark.column - k.start_mark.column) for k, v in nested), 2)

    def _after_colon(self, key: YamlNode) -> int:
        match = re.compile(r"\s*:").match(self.text, key.end_mark.index)
        if not match:
            raise ValueError(f"{key.value} has no colon")
        return match.end()

    def _end(self, key: YamlNode, node: YamlNode) -> int:
        """Return where a value's own text ends. The composer's mark for a block includes the comments after it."""
        if key and node.start_mark.index < key.start_mark.index:
            return self.text.index(f"*{node.anchor}", key.end_mark.index) + len(node.anchor) + 1
        if node.id != "scalar" and not node.flow_style:
            return self._end(*node.value[-1]) if node.id == "mapping" else self._end(None, node.value[-1])
        if key and node.start_mark.index == node.end_mark.index:
            return self._after_colon(key)
        return len(self.text[: node.end_mark.index].rstrip())

    def _line_end(self, at: int) -> int:
        match = re.compile(r"\r?\n").search(self.text, at)
        return match.start() if match else len(self.text)
