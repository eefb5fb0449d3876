"""Files of NAME=value lines, as systemd and a POSIX shell both read them."""

import re
from collections.abc import Callable

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
# A comment comes first, so that a quote in one opens nothing.
_ENTRY = re.compile(
    rf"^[ \t]*[#;].*$|^([ \t]*(?:export[ \t]+)?)([A-Za-z_]\w*)=((?s:{_QUOTED}|\\.)*(?:\\\n|[^\r\n])*)(\r?\n|\Z)",
    re.MULTILINE | re.ASCII,
)


def read(text: str) -> dict[str, str]:
    """Return the variables that the file sets."""
    return {match[2]: _unquoted(match[3].strip()) for match in _ENTRY.finditer(text) if match[2]}


def put(text: str, name: str, value: str | None) -> str:
    """Return the text with the value in the last assignment, or with no assignment if the value is None."""
    found = [match for match in _ENTRY.finditer(text) if match[2] == name]
    if value is None:
        for match in reversed(found):
            text = text[: match.start()] + text[match.end() :]
        return text
    if read(text).get(name) == value:
        return text
    quoted = _quoted(value)
    if found:
        return text[: found[-1].start(3)] + quoted + text[found[-1].end(3) :]
    gap = "\n" if text and not text.endswith("\n") else ""
    return f"{text}{gap}{name}={quoted}\n"


def mapped(text: str, change: Callable[[str, str], str]) -> str:
    """Return the text with each value replaced by `change(name, value)`."""

    def entry(match: re.Match[str]) -> str:
        value = _unquoted((match[3] or "").strip())
        new = change(match[2], value) if match[2] else value
        return match[0] if new == value else f"{match[1]}{match[2]}={_quoted(new)}{match[4]}"

    return _ENTRY.sub(entry, text)


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\`$])', r"\\\1", value) + '"'


def _unquoted(text: str) -> str:
    def piece(match: re.Match[str]) -> str:
        word = match[0]
        if word[0] == '"':
            return re.sub(r'\\(["\\`$])|\\\n', lambda escape: escape[1] or "", word[1:-1])
        return word[1:-1] if word[0] == "'" else word[1:].strip("\n")

    # Inside a bare value, systemd takes a quote for a character like any other.
    return re.sub(rf"{_QUOTED}|\\." if text[:1] in "'\"" else r"\\.", piece, text, flags=re.DOTALL)
