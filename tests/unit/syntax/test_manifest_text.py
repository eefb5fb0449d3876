import copy
import json
import random

import pytest
import yaml

from kubectl_kproxy.syntax import go_yaml, manifest_text

CASES = {
    "a flag keeps its quotes and its comment": (
        "args:\n- '--v=1'  # loud\n- --x\n",
        {"args": ["--v=2", "--x"]},
        "args:\n- '--v=2'  # loud\n- --x\n",
    ),
    "an item is added with the list's indentation": (
        "env:\n    - name: A  # first\n      value: a\n# the end\n",
        {"env": [{"name": "A", "value": "a"}, {"name": "B", "value": "1"}]},
        "env:\n    - name: A  # first\n      value: a\n    - name: B\n      value: '1'\n# the end\n",
    ),
    "an item is removed from a flow list": ("args: [a, b, c]  # x\n", {"args": ["a", "c"]}, "args: [a, c]  # x\n"),
    "a comment in a flow list stays": ("a: [\n  b,  # keep\n  c\n]\n", {"a": ["b"]}, "a: [\n  b  # keep\n]\n"),
    "a folded command stays folded": (
        "c: >-\n  run --v=2\n  --x=1\n",
        {"c": "run --v=3 --x=1"},
        "c: >-\n  run --v=3\n  --x=1\n",
    ),
    "a flag is added to a wrapped command": (
        "c: run --v=2\n  --x\n",
        {"c": "run --v=2 --x --y"},
        "c: run --v=2\n  --x --y\n",
    ),
    "the key after a dash is removed": (
        "c:\n- args: [x]\n  name: k\n",
        {"c": [{"name": "k"}]},
        "c:\n- name: k\n",
    ),
    "an empty mapping becomes a block": (
        "resources: {}  # none\nb: 1\n",
        {"resources": {"limits": {"cpu": "1"}}, "b": 1},
        "resources:  # none\n  limits:\n    cpu: '1'\nb: 1\n",
    ),
    "a file keeps its other lines, blank ones too": (
        "f: |-  # conf\r\n    a: 1\r\n  \r\n    b: 2\r\n\r\ng: 1\r\n",
        {"f": "a: 1\n\nb: 3\nc: 4", "g": 1},
        "f: |-  # conf\r\n    a: 1\r\n  \r\n    b: 3\r\n    c: 4\r\n\r\ng: 1\r\n",
    ),
    "a file in quotes stays in quotes": ('f: "a: 1\\nb: 2"\n', {"f": "a: 1\nb: 3"}, 'f: "a: 1\\nb: 3"\n'),
    "a value that looks like another type is quoted": ("v: a\n", {"v": "no"}, "v: 'no'\n"),
    "JSON stays JSON": (
        '{\n  "a": [\n    "x"\n  ]\n}\n',
        {"a": ["x", "y"], "b": {"c": 1}},
        '{\n  "a": [\n    "x",\n    "y"\n  ],\n  "b": {"c": 1}\n}\n',
    ),
}


@pytest.mark.parametrize(("text", "new", "expected"), CASES.values(), ids=CASES)
def test_only_what_differs_is_changed(text, new, expected):
    assert manifest_text.rewrite(text, (), new) == expected


def test_a_value_that_an_anchor_shares_is_not_edited():
    with pytest.raises(ValueError, match="anchor"):
        manifest_text.rewrite("a: &x {v: 1}\nb: *x\n", (), {"a": {"v": 2}, "b": {"v": 1}})


def test_the_parts_of_a_file_join_to_it_again():
    text = "# é head\n---\na: 1\n---\n# nothing\n---\n- b\n...\n"
    parts = manifest_text.split(text)
    assert ("".join(parts), [go_yaml.load(part) for part in parts[1:]]) == (text, [{"a": 1}, None, ["b"]])


def random_value(rng, depth):
    kind = rng.choice(["text", "text", "list", "map"] if depth else ["text"])
    if kind == "text":
        return rng.choice(["x", "--v=2", "--v=3", "a: b", "1", "", "it's", "# no", "é", "- x", "a\nb\n", 7, True])
    values = [random_value(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    return (
        [{"name": rng.choice("abc"), "v": each} for each in values]
        if kind == "list"
        else dict(zip("pqr", values, strict=False))
    )


def mutated(rng, value):
    if rng.random() < 0.15:
        return random_value(rng, 2)
    if isinstance(value, list):
        kept = [each | {"v": mutated(rng, each["v"])} for each in value if rng.random() < 0.8]
        kept.insert(rng.randint(0, len(kept)), {"name": "new", "v": "x"})
        return kept
    if isinstance(value, dict):
        return {key: mutated(rng, each) for key, each in value.items() if rng.random() < 0.8} | {"s": "x"}
    return copy.deepcopy(value)


STYLES = {
    "block": lambda data: yaml.safe_dump(data, allow_unicode=True),
    "Windows": lambda data: yaml.safe_dump(data, indent=4).replace("\n", "\r\n"),
    "flow": lambda data: yaml.safe_dump(data, default_flow_style=True, width=1000),
    "JSON": lambda data: json.dumps(data, indent=2),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("seed", range(40))
def test_any_edit_gives_the_new_data_and_keeps_the_rest(style, seed):
    rng = random.Random(seed)
    old = {"a": "before", "spec": {"k": random_value(rng, 3)}, "z": "after"}
    new = old | {"spec": {"k": mutated(rng, old["spec"]["k"])}}
    text = STYLES[style](old)
    result = manifest_text.rewrite(text, ("spec",), new["spec"])
    assert (json.loads if style == "JSON" else yaml.safe_load)(result) == new
    assert result.startswith(text[: text.index("spec")])
    assert result.endswith(text[text.rindex("z") :])
