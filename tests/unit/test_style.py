"""The rules of plain statements that ruff has no check for."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def is_boolean(node):
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in ("bool", "any", "all", "isinstance") or is_boolean(node.func)
    name = getattr(node, "id", "") or getattr(node, "attr", "")
    return isinstance(node, ast.Compare) or name.lstrip("_").startswith(("is_", "has_", "startswith", "endswith"))


def uses_boolean_as_number(node):
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "sum":
        return isinstance(node.args[0], ast.GeneratorExp) and is_boolean(node.args[0].elt)
    if not isinstance(getattr(node, "op", None), ast.Mult | ast.Add | ast.Sub):
        return False
    return any(map(is_boolean, [node.value] if isinstance(node, ast.AugAssign) else [node.left, node.right]))


def assigns_several_values(node):
    if not isinstance(node, ast.Assign):
        return False
    is_chained = len(node.targets) > 1 and isinstance(node.value, ast.Constant)
    return is_chained or (isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple))


def find(source):
    """Return the lines that break a rule."""
    nodes = ast.walk(ast.parse(source))
    return sorted({node.lineno for node in nodes if uses_boolean_as_number(node) or assigns_several_values(node)})


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ('text = "s" * (count > 1)', [1]),
        ("todo += [alarm] * node.is_canary", [1]),
        ("depth += isinstance(event, Start)", [1]),
        ("count = sum(node.has_passed for node in nodes)", [1]),
        ("name, port = node.name, 80", [1]),
        ("waves = done = 0", [1]),
        ("host, port = endpoint(text)", []),
        ('line = "-" * width', []),
    ],
)
def test_the_rules_tell_plain_statements_from_others(source, lines):
    assert find(source) == lines


@pytest.mark.parametrize("folder", ["kubectl_kproxy", "build", "tests"])
def test_statements_are_plain(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    assert [f"{path.relative_to(ROOT)}:{line}" for path in paths for line in find(path.read_text())] == []
