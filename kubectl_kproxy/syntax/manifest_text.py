"""Changes one object in a YAML or JSON file of manifests, and no other byte.

The object's old and new data are compared, and each difference is spliced in on its own. The result is then parsed,
to check that it is the new data and nothing else has changed.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import islice
from operator import methodcaller
from typing import Any

from kubectl_kproxy.model import Path, dig
from kubectl_kproxy.syntax import go_yaml, spans
from kubectl_kproxy.syntax.config_text import Editable, YamlNode

_MOST_GUESSES = 20
_Splice = Callable[["_Document"], str]


def split(text: str) -> list[str]:
    """Cut a text into parts that join to it again: what comes before the first document, and each document."""
    starts = [text.rfind("\n", 0, node.start_mark.index) + 1 for node in go_yaml.nodes(text)]
    return [text[start:end] for start, end in zip([0, *starts], [*starts, len(text)], strict=True)]


def without_blanks(data: Any) -> Any:
    """Drop the keys whose value is null or an empty list, which the API server treats like absent ones."""
    if isinstance(data, list):
        return list(map(without_blanks, data))
    if isinstance(data, dict):
        return {key: without_blanks(value) for key, value in data.items() if value not in (None, [])}
    return data


def rewrite(document: str, path: Path, new: Any) -> str:
    """Return the document with `new` at this path. Raise ValueError if that cannot be done in place."""
    data = without_blanks(go_yaml.load(document))
    old = dig(data, *path)
    new = without_blanks(new)
    for splice in _compare(old, new, path):
        document = splice(_Document(document))
    if without_blanks(go_yaml.load(document)) != _replaced(data, path, new):
        raise ValueError("the edit would change other values too")
    return document


def _replaced(data: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    result = data.copy()
    result[path[0]] = _replaced(dig(data, path[0]), path[1:], value)
    return result


def _compare(old: Any, new: Any, path: Path) -> Iterator[_Splice]:
    """Yield the splices that turn one value into another. Additions come first, so that no collection runs empty."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old and new:
        for key, value in new.items():
            yield from _compare(old.get(key), value, (*path, key))
        yield from (methodcaller("without", (*path, key)) for key in old if key not in new)
    elif isinstance(old, list) and isinstance(new, list):
        yield from _compare_lists(old, new, path)
    else:
        yield methodcaller("with_value", path, new)


def _compare_lists(old: list[Any], new: list[Any], path: Path) -> Iterator[_Splice]:
    """Yield the splices from the end of the list backwards, so that the indexes stay valid."""
    blocks = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), autojunk=False).get_opcodes()
    for tag, start, end, new_start, new_end in reversed(blocks):
        if tag == "equal":
            for offset in range(end - start):
                yield from _compare(old[start + offset], new[new_start + offset], (*path, start + offset))
            continue
        yield from (methodcaller("with_item", path, end, item) for item in reversed(new[new_start:new_end]))
        yield from (methodcaller("without_item", path, index) for index in reversed(range(start, end)))


def _identity(item: Any) -> str:
    """Return what stays the same when an item is edited: an entry's name, or a flag's."""
    if isinstance(item, str):
        return item.partition("=")[0] if item.startswith("-") else item.partition(" ")[0]
    return json.dumps(dig(item, "mountPath") or dig(item, "name") or item, sort_keys=True)


class _Document(Editable):
    """Adds what manifests need to the edits of a config file: lists, files inside strings, and block style."""

    def with_value(self, path: Path, value: Any) -> str:
        """Return the text with the value at this path. A string keeps its style of quotes."""
        parent, key, node, rest = self._walk(path)
        if node is None or rest or parent.flow_style:
            return super().with_value(path, value)
        if node.id == "scalar" and isinstance(value, str) and node.start_mark.index < node.end_mark.index:
            return self._with_string(path, key, node, value)
        if key and isinstance(value, dict | list) and value and not self.is_json and not node.tag.endswith(":str"):
            # An empty value, such as `{}`, makes way for lines of their own.
            end = self._end(key, node)
            line_end = self._line_end(end)
            lines = self._block(path[-1:], value, key.start_mark.column).split(self.newline, 2)[2]
            return (
                f"{self.text[: self._after_colon(key)]}{self.text[end:line_end]}{self.newline}{lines}"
                + (self.text[line_end:])
            )
        return super().with_value(path, value)

    def without(self, path: Path, copies: int = 1) -> str:
        """Return the text without a key. If it follows a list's dash, the next key moves up to that."""
        parent, key, _, _ = self._walk(path)
        if parent.flow_style or not self.text[self._line_start(key) : key.start_mark.index].strip():
            return super().without(path)
        return self.text[: key.start_mark.index] + self.text[parent.value[1][0].start_mark.index :]

    def with_item(self, path: Path, index: int, value: Any) -> str:
        """Return the text with an item inserted into a list."""
        sequence = self._walk(path)[2]
        items = sequence.value
        if sequence.flow_style:
            fresh = self._inline(value, sequence)
            first = items[0].start_mark
            gap = " " if first.line == sequence.start_mark.line else self.newline + " " * first.column
            if index == 0:
                return f"{self.text[: first.index]}{fresh},{gap}{self.text[first.index :]}"
            at = self._end(None, items[index - 1])
            return f"{self.text[:at]},{gap}{fresh}{self.text[at:]}"
        dash = self._dash(items[0])
        lines = self._indented([value], dash - self.text.rfind("\n", 0, dash) - 1)
        at = self._line_end(self._end(None, items[index - 1])) if index else self._before_line(dash)
        return self.text[:at] + lines + self.text[at:]

    def without_item(self, path: Path, index: int) -> str:
        """Return the text without one item of a list that has others."""
        sequence = self._walk(path)[2]
        items = sequence.value
        end = self._end(None, items[index])
        if not sequence.flow_style:
            return self.text[: self._before_line(self._dash(items[index]))] + self.text[self._line_end(end) :]
        head = self.text[: items[index].start_mark.index]
        tail = self.text[end:]
        if comma := re.match(r"\s*, *", tail):
            tail = tail[comma.end() :]
        else:
            previous = self._end(None, items[index - 1])
            head = head[:previous] + head[previous:].replace(",", "", 1).rstrip(" ")
        if tail.startswith(self.newline) and head.rstrip(" ").endswith("\n"):  # it had a line to itself
            return head.rstrip(" ") + tail.removeprefix(self.newline)
        return head + tail

    def _with_string(self, path: Path, key: YamlNode, node: YamlNode, value: str) -> str:
        start = node.start_mark.index
        end = self._end(key, node)
        if node.style == "|":
            return self._with_lines(node, value)
        if "\n" in self.text[start:end]:
            for text in self._try_in_place(start, end, node.value, value):
                with suppress(ValueError):
                    if dig(go_yaml.load(text), *path) == value:
                        return text
        if node.style == "'" and value.isprintable():
            fresh = "'{}'".format(value.replace("'", "''"))
        elif node.style or not value.isprintable():
            fresh = go_yaml.inline(value, as_json=True)
        else:
            fresh = go_yaml.dump([value]).removeprefix("- ").rstrip()
        return self.text[:start] + fresh + self.text[end:]

    def _try_in_place(self, start: int, end: int, old: str, new: str) -> Iterator[str]:
        """Yield guesses at a string that is folded over several lines, with only the part that differs replaced."""
        same_start, new_end, _ = spans.differing(old, new)
        same_end = len(new) - new_end
        # With the beginning of its word, so that an insertion has a place.
        first = old.rfind(" ", 0, max(0, same_start - 1)) + 1
        for escape in (str, lambda text: json.dumps(text, ensure_ascii=False)[1:-1]):
            was = escape(old[first : len(old) - same_end])
            pattern = r"\s+".join(map(re.escape, was.split(" ")))
            for match in islice(re.compile(pattern).finditer(self.text, start, end), _MOST_GUESSES):
                yield self.text[: match.start()] + escape(new[first:new_end]) + self.text[match.end() :]

    def _with_lines(self, node: YamlNode, value: str) -> str:
        """Return the text with other lines in a literal block. Those that stay keep their bytes."""
        old = node.value.rstrip("\n").split("\n")
        new = value.rstrip("\n").split("\n")
        start = self.text.index("\n", node.start_mark.index) + 1
        raw = [line.removesuffix("\r") for line in self.text[start:].split("\n")[: len(old)]]
        indent = next(own[: len(own) - len(line)] for own, line in zip(raw, old, strict=True) if line.strip())
        lines: list[str] = []
        for tag, first, last, new_first, new_last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            lines += raw[first:last] if tag == "equal" else [indent + line for line in new[new_first:new_last]]
        return self.text[:start] + self.newline.join(lines) + self.text[start + len(self.newline.join(raw)) :]

    def _block(self, path: Path, value: Any, indent: int) -> str:
        for step in reversed(path):
            value = {step: value}
        return self._indented(value, indent)

    def _indented(self, value: Any, indent: int) -> str:
        return "".join(f"{self.newline}{' ' * indent}{line}" for line in go_yaml.dump(value).rstrip("\n").split("\n"))

    def _replaced(self, key: YamlNode, node: YamlNode, fresh: str) -> str:
        if key:
            return super()._replaced(key, node, fresh)
        return self.text[: node.start_mark.index] + fresh + self.text[self._end(None, node) :]

    def _dash(self, item: YamlNode) -> int:
        return self.text.rindex("-", 0, item.start_mark.index)

    def _line_start(self, node: YamlNode) -> int:
        return self.text.rfind("\n", 0, node.start_mark.index) + 1

    def _before_line(self, at: int) -> int:
        """Return where the line before this position ends."""
        return len(self.text[: self.text.rindex("\n", 0, at)].removesuffix("\r"))
