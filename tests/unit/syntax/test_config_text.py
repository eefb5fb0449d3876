"""An edit changes the asked key and no other byte."""

import json
import random

import pytest

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.syntax import config_text, go_yaml

VALUES = [
    True,
    0,
    1048576,
    7.5,
    "",
    "0.0.0.0:10249",
    "[::]:1",
    "yes",
    "y",
    "010",
    "1.33",
    "1e3",
    "null",
    "a: b # c",
    'it\'s "so"\n\\',
    "ü\u2028😀",
    "1:30",
    "*x",
    ["192.0.2.0/24", "2001:db8::/64"],
    [{"a": "b*", "c": 1}],
]
SCALARS = ["30s", '""', "'it''s'", "null", "~", "14", "false", '"a # b"', "[a, b]", "{}", "[]"]


class Writer:
    """Writes a random document, and notes where each value stands."""

    def __init__(self, rng):
        self.rng = rng
        self.text = ""
        self.spans = {}
        self.newline = rng.choice(["\n", "\r\n"])
        self.step = rng.choice([1, 2, 4])

    def document(self):
        self.text = self.rng.choice(["", "\ufeff", f"---{self.newline}", f"# head{self.newline}"])
        style = self.rng.choice(["block", "block", "flow", "json"])
        self.block((), 0) if style == "block" else self.flow((), is_json=style == "json")
        self.text = self.text.rstrip() + self.rng.choice(["", self.newline, f"{self.newline}# tail{self.newline}"])
        return self.text

    def keys(self):
        return self.rng.sample("abcde", self.rng.randint(1, 4))

    def scalar(self, path, text):
        self.spans[path] = len(self.text), len(self.text) + len(text)
        self.text += text

    def block(self, path, indent):
        for key in self.keys():
            self.text += self.rng.choice(["", "", self.newline, f"{' ' * indent}# note{self.newline}"])
            self.text += f"{' ' * indent}{key}:"
            kind = self.rng.choice(["scalar", "scalar", "empty", "list"] + (["block", "flow"] if len(path) < 2 else []))
            end = self.rng.choice(["", "", "  # why"]) + self.newline
            if kind == "block":
                self.text += end
                self.block((*path, key), indent + self.step)
                continue
            if kind == "scalar":
                self.text += self.rng.choice([" ", "   "])
                self.scalar((*path, key), self.rng.choice(SCALARS))
            elif kind == "flow":
                self.text += " "
                self.flow((*path, key), is_json=False)
            else:
                self.scalar((*path, key), "" if kind == "empty" else f"{self.newline}{' ' * indent}- x" * 2)
            self.text += end

    def flow(self, path, is_json):
        gap = self.rng.choice([" ", f"{self.newline}{' ' * 12}"])
        self.text += "{" + gap.strip(" ") + ("" if gap == " " else " " * 12)
        for at, key in enumerate(self.keys()):
            self.text += (f",{gap}" if at else "") + (f'"{key}": ' if is_json else f"{key}: ")
            if len(path) < 2 and self.rng.random() < 0.3:
                self.flow((*path, key), is_json)
            else:
                self.scalar((*path, key), self.rng.choice(['"30s"', "null", "14", "[]", "{}"] if is_json else SCALARS))
        self.text += "}"


def at(data, path):
    for step in path:
        data = (data or {}).get(step)
    return data


def is_subsequence(short, long):
    rest = iter(long)
    return all(letter in rest for letter in short)


@pytest.mark.parametrize("seed", range(400))
def test_an_edit_changes_the_asked_key_and_no_other_byte(seed):
    rng = random.Random(seed)
    writer = Writer(rng)
    text = writer.document()
    data = go_yaml.load(text)
    value = rng.choice(VALUES)
    path = rng.choice(list(writer.spans))
    start, end = writer.spans[path]

    replaced = config_text.put(text, path, value)
    assert go_yaml.load(replaced) == _set(data, path, value)
    assert replaced.startswith(text[:start])
    assert replaced.endswith(text[end:])

    new = (*path[:-1], "new", "deeper")
    added = config_text.put(text, new, value)
    assert go_yaml.load(added) == _set(data, new, value)
    assert any(added.startswith(text[:cut]) and added.endswith(text[cut:]) for cut in range(len(text) + 1))

    if at(data, path) in (None, {}):
        filled = config_text.put(text, (*path, "child"), value)
        assert go_yaml.load(filled) == _set(data, (*path, "child"), value)
        assert is_subsequence(text[:start].rstrip(" ") + text[end:], filled)

    if len(data) > 1 or len(path) > 1:
        removed = config_text.put(text, path, None)
        assert path[-1] not in (at(go_yaml.load(removed), path[:-1]) or {})
        assert is_subsequence(removed, text)
        assert all(removed.count(comment) == text.count(comment) for comment in ("# why", "# note", "# tail"))
        for other in writer.spans.keys() - {path}:
            assert at(go_yaml.load(removed), other) == at(data, other)

    for result in (replaced, added):
        assert "\r" not in text or result.count("\n") == result.count("\r\n")
        if text.startswith('{"') and "#" not in text:
            assert json.loads(result) == go_yaml.load(result)


def _set(data, path, value):
    return {**(data or {}), path[0]: _set((data or {}).get(path[0]), path[1:], value)} if path else value


@pytest.mark.parametrize(
    ("text", "path", "value", "result"),
    [
        ("a: 1\na: 2\n", ("a",), 3, "a: 1\na: 3\n"),
        ("a: 1\nb: 1\na: 2\n", ("a",), None, "b: 1\n"),
        ("a: 1\n---\na: 2\n", ("a",), 3, "a: 3\n---\na: 2\n"),
        ("a: |\n  long\n  text\nb: 1\n", ("a",), "x", "a: x\nb: 1\n"),
        ("a: # why\n- 1\n- 2\nb: 1\n", ("a",), [3], "a: [3] # why\nb: 1\n"),
        ("a: &x 1\nb: *x\n", ("c",), 2, "a: &x 1\nb: *x\nc: 2\n"),
        ("l:\n- m: {s: a}\n- m:\n    s: b\n", ("l", 1, "m", "s"), "c", "l:\n- m: {s: a}\n- m:\n    s: c\n"),
    ],
)
def test_edges(text, path, value, result):
    assert config_text.put(text, path, value) == result


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("a: &x {b: 1}\nc: *x\n", ("c", "b")),
        ("a: &x {b: 1}\nc: *x\n", ("a", "b")),
        ("a: &x {b: {c: 1}}\n<<: *x\n", ("b", "d")),
        ("a: text\n", ("a", "b")),
        ("- a\n", ("a",)),
    ],
)
def test_an_edit_that_would_reach_further_is_refused(text, path):
    with pytest.raises(Refused, match="cannot edit"):
        config_text.put(text, path, 2)


def test_yaml_is_read_as_go_reads_it():
    assert go_yaml.load("[y, No, 010, 1e3, 1:30, 2001-01-01, '']") == [True, False, 8, 1000.0, "1:30", "2001-01-01", ""]
