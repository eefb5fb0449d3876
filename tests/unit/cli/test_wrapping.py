import random

import pytest

from kubectl_kproxy.cli import layout, wrapping

UNDO = "kubectl kproxy --context=production undo 12"


@pytest.mark.parametrize(
    ("line", "lines"),
    [
        ("it fits", ["it fits"]),
        ("these words do not fit on one line", ["these words do not", "  fit on one line"]),
        ("it has failed: the port is taken", ["it has failed:", "  the port is taken"]),
        ("3 of 3 run v=2 (in 3s, once)", ["3 of 3 run v=2", "  (in 3s, once)"]),
        ("ok\tsome because-of-it", ["ok      some", "  because-of-it"]),
        (f"take it back: {UNDO}", ["take it back:", f"  {UNDO}"]),
        (f"run `{UNDO}` now", ["run", f"  `{UNDO}`", "  now"]),
    ],
)
def test_a_sentence_is_folded_and_its_commands_are_not(line, lines):
    assert wrapping.sentence(line, 20).splitlines() == lines


@pytest.mark.parametrize(
    "line",
    [
        UNDO,
        "  - a line of a file, which is indented",
        "az aks update --kube-proxy-config kube-proxy.json",
        "printf %s some words | tee a file",
    ],
)
def test_a_hint_that_is_to_be_copied_stays_one_line(line):
    assert wrapping.advice(line, 20, "  ", "    ") == f"  {line}"


@pytest.mark.parametrize("seed", range(20))
def test_a_table_fits_a_terminal_and_breaks_no_word(seed, monkeypatch):
    rng = random.Random(seed)
    rows = [
        ["name", *(" ".join("x" * rng.randint(1, 40) for _ in range(rng.randint(0, 6))) for _ in "BCDE")]
        for _ in "1234"
    ]
    whole = layout.table("ABCDE", rows)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    folded = layout.table("ABCDE", rows)
    assert (max(map(len, folded.splitlines())) <= 80, sorted(folded.split())) == (True, sorted(whole.split()))
    assert len(whole.splitlines()) == 5


@pytest.mark.parametrize(("columns", "is_shown"), [(80, True), (30, False)])
def test_a_spare_column_goes_only_for_want_of_room_and_that_is_said(monkeypatch, columns, is_shown):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    text = layout.table(("NAME", "FIELD", "TYPE"), [("conntrack-min", "conntrack.min", "number")], spare="FIELD")
    assert ("conntrack.min" in text, "FIELD does not fit" in text) == (is_shown, not is_shown)


def test_a_table_in_a_pipe_keeps_a_values_own_spaces():
    assert layout.table(("NAME", "VALUE"), [("A", "x  y\tz")]) == "NAME  VALUE\nA     x  y\tz"
