"""Enough of the shell's grammar to find the words of each simple command, and where they stand."""

import re
from dataclasses import dataclass

_EXPANSION = r"\$\((?:[^()]|\([^()]*\))*\)|\$\{(?:[^{}]|\{[^{}]*\})*\}|`[^`]*`"
_PIECE = rf"""'[^']*'|"(?:\\.|{_EXPANSION}|(?!{_EXPANSION})[^"\\])*"|\\.|{_EXPANSION}|[^\s'"\\;&|<>()]"""
_TOKEN = re.compile(
    rf"""(?P<blank>[ \t\r]+|\\\n|\#[^\n]*)
       | (?P<document><<-?[ \t]*['"]?(?P<end>\w++)[^\n]*+.*?(?:^\t*+(?P=end)$|\Z))
       | (?P<redirect>(?:\d*[<>]&|&>>?|\d*(?:>>|>\||<<<|[<>])))
       | (?P<separator>[;&|()\n])
       | (?P<word>(?:{_PIECE})+)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_VARIABLE = re.compile(r"\$\$|\$\{(\w+)\}|\$([A-Za-z_]\w*)")


@dataclass(frozen=True)
class Word:
    """A word of a shell command, and where it stands in the script."""

    text: str  # without its quoting, and with $NAME spelled $(NAME) as the kubelet would
    start: int
    end: int


def commands(script: str) -> list[list[Word]]:
    """Return the words of each simple command, without comments and redirections."""
    found: list[list[Word]] = [[]]
    at = 0
    is_target = False
    while at < len(script):
        token = _TOKEN.match(script, at)
        if not token:
            raise ValueError("the shell command has an unclosed quote")
        at = token.end()
        if token["separator"]:
            found.append([])
        elif token["redirect"]:
            is_target = True
        elif token["word"]:
            if not is_target:
                found[-1].append(Word(_unquote(token[0]), token.start(), at))
            is_target = False
    return [words for words in found if words]


def _unquote(word: str) -> str:
    text = ""
    for piece in re.findall(rf"\$\$|\$\w+|{_PIECE}", word, re.DOTALL):
        if piece[0] == "'":
            text += piece[1:-1]
        elif piece[0] == "\\":
            text += piece[1:].strip("\n")
        elif piece[0] == '"':
            for at, part in enumerate(re.split(r'\\([$`"\\\n])', piece[1:-1])):
                text += part.strip("\n") if at % 2 else _respell(part)
        else:
            text += _respell(piece)
    return text


def _respell(text: str) -> str:
    return _VARIABLE.sub(lambda match: match[0] if match[0] == "$$" else f"$({match[1] or match[2]})", text)
