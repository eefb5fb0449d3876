"""The kinds of value that flags and arguments take, as parsers for typer."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import typer

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.syntax.duration import seconds

T = TypeVar("T")


def parser(read: Callable[[str], T]) -> Callable[[str | T], T]:
    """Wrap `read` for typer. It raises a ValueError that says what it expected, and typer names the flag."""

    def parse(given: str | T) -> T:
        try:
            return read(given) if isinstance(given, str) else given  # typer passes defaults too
        except ValueError as error:
            raise BadValue(str(given), str(error)) from None

    return parse


class BadValue(typer.BadParameter):
    """A value that a flag does not take."""

    def __init__(self, given: str, expected: str) -> None:
        super().__init__(expected)
        self.given = given


def one_of(*choices: str) -> dict[str, Any]:
    """Return the arguments of an Option or Argument that takes these words, in any letter case."""

    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected {', '.join(choices[:-1])} or {choices[-1]}")
        return text.lower()

    return {"parser": parser(read), "autocompletion": lambda: choices}


def _span(text: str) -> float:
    if (span := seconds(text)) < 0:
        raise ValueError("expected 0s or more")
    return span


duration = parser(_span)


@parser
def positive_duration(text: str) -> float:
    """Parse a duration of more than zero, in seconds."""
    if not (span := _span(text)):
        raise ValueError("expected more than 0s")
    return span


@parser
def duration_or_seconds(text: str) -> float:
    """Parse a duration, or a bare number of seconds."""
    return _span(f"{text}s" if text.isdecimal() else text)


@parser
def change_id(text: str) -> int:
    """Parse the number of a change."""
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError("expected a number from `kubectl kproxy history`")
    return int(text)


@parser
def level(text: str) -> int:
    """Parse a log level."""
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError("expected 0 or more")
    return int(text)


@parser
def pair(text: str) -> str:
    """Validate a KEY=VALUE pair."""
    key, equals, _ = text.partition("=")
    if not (key and equals):
        raise ValueError("expected KEY=VALUE")
    return text


@parser
def count(text: str) -> int:
    """Parse a number, 0 or more."""
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError("expected a number, 0 or more")
    return int(text)


@parser
def budget(text: str) -> str:
    """Validate a number or a percentage of nodes."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}|([1-9][0-9]?|100)%", text):
        raise ValueError("expected 1 or more nodes, or 1% to 100%")
    return text


@parser
def note(text: str) -> str:
    """Validate the length of --reason."""
    if len(text) > 500:
        raise Refused("--reason is longer than 500 characters", "shorten it, or link to the details")
    return text
