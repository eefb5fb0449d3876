"""kube-proxy's flags inside a container's `command` and `args`, however they are wrapped."""

import re
import shlex
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from posixpath import basename

from kubectl_kproxy.model import Json
from kubectl_kproxy.syntax import shell, variables
from kubectl_kproxy.syntax.image import Image
from kubectl_kproxy.syntax.shell import Word

_SHELLS = {"sh", "bash", "ash", "dash"}
# What may stand before the program in a shell command that runs it, unlike `echo` or `cp`.
_LEAD_IN = re.compile(r"exec|env|nice|nohup|chrt|tini|dumb-init|go-runner|kube-log-runner|then|else|do|\{|\d+")
_EXITS = {"--cleanup", "--version", "--init-only"}


@dataclass(frozen=True)
class Flag:
    """One flag, with the words that spell it."""

    name: str
    value: str
    words: tuple[Word, ...]


@dataclass(frozen=True)
class CommandLine:
    """kube-proxy's command line.

    Words are spans of `argv`, or, in a shell string, spans of the characters of `argv[script]`.
    """

    argv: tuple[str, ...]
    command_length: int  # how much of argv is `command`; the rest is `args`
    script: int | None
    end_of_program: int
    flags: tuple[Flag, ...]
    positionals: tuple[str, ...]

    @classmethod
    def find(cls, container: Json, booleans: Container[str], *, is_init: bool = False) -> "CommandLine | None":
        """Parse a container's command line. Return None if it runs no kube-proxy.

        Raise ValueError if the flags cannot be determined.
        """
        command = container.get("command") or []
        argv = (*command, *(container.get("args") or []))
        script = _script_index(argv)
        if script is None:
            words = [Word(text, at, at + 1) for at, text in enumerate(argv)]
            start = _after_program(words)
            is_own_image = Image.parse(container.get("image", "")).is_kube_proxy
            if start and not _is_run(argv, start, has_command=bool(command), is_own_image=is_own_image):
                start = None
            if start is None and not command and is_own_image:
                start = 0
        elif "kube-proxy" in argv[script] or "hyperkube" in argv[script]:
            words, start = _invocation(argv[script], _EXITS - {"--init-only"} if is_init else _EXITS)
        else:
            return None
        if start is None:
            return None
        parsed = list(_parse(words[start:], booleans))
        positionals = tuple(item for item in parsed if isinstance(item, str))
        if opaque := [text for text in positionals if text.startswith(("$", "`"))]:
            raise ValueError(f"the flags come from {opaque[0]}, which is known only when the container starts")
        flags = tuple(item for item in parsed if isinstance(item, Flag))
        return cls(argv, len(command), script, words[start - 1].end if start else 0, flags, positionals)

    def values(self) -> dict[str, list[str]]:
        """Return the values of each flag, in order."""
        found: dict[str, list[str]] = {}
        for flag in self.flags:
            found.setdefault(flag.name, []).append(flag.value)
        return found

    def with_flag(self, name: str, values: Sequence[str]) -> Json:
        """Return `command` and `args` with the flag given once for each value, in the place where it stood."""
        fresh = [f"--{name}={variables.escape(value)}" for value in values]
        old = [flag for flag in self.flags if flag.name == name]
        line = self
        for word in reversed([word for flag in old for word in flag.words][1:]):
            line = line._spliced(word.start, word.end, [])
        if old:
            line = line._spliced(old[0].words[0].start, old[0].words[0].end, fresh)
        elif fresh:
            line = line._spliced(self._place_for(name), self._place_for(name), fresh)
        return {"command": list(line.argv[: line.command_length]), "args": list(line.argv[line.command_length :])}

    def _place_for(self, name: str) -> int:
        names = [flag.name for flag in self.flags]
        earlier = [flag for flag in self.flags if flag.name < name] if names == sorted(names) else self.flags
        return earlier[-1].words[-1].end if earlier else self.end_of_program

    def _spliced(self, start: int, end: int, fresh: list[str]) -> "CommandLine":
        argv = list(self.argv)
        if self.script is None:
            argv[start:end] = fresh
            length = self.command_length
            # A new flag between `command` and `args` joins the flags that it stands next to.
            joins_command = start == end == length and (length == len(argv) - len(fresh) or self.end_of_program < start)
            if start < length or (joins_command and length):
                length += len(fresh) - (end - start)
            return replace(self, argv=tuple(argv), command_length=length)
        text = argv[self.script]
        head = text[:start]
        quoted = " ".join(map(shlex.quote, fresh))
        if start == end:
            head += " "
        elif not fresh:
            head = re.sub(r"(?<![ \t])(?<!\\\n)(?:[ \t]|\\\n)+\Z", "", head)
        argv[self.script] = head + quoted + text[end:]
        return replace(self, argv=tuple(argv))


def _script_index(argv: Sequence[str]) -> int | None:
    shell_at = next((at for at, text in enumerate(argv) if basename(text) in _SHELLS), len(argv))
    option_at = next((at for at in range(shell_at + 1, len(argv)) if re.fullmatch(r"-[abd-z]*c[a-z]*", argv[at])), None)
    if option_at is None:
        return None
    return next((at for at in range(option_at + 1, len(argv)) if not argv[at].startswith("-")), None)


def _after_program(words: Sequence[Word]) -> int | None:
    for at, word in enumerate(words):
        if basename(word.text) == "kube-proxy" and "=" not in word.text and not word.text.startswith("-"):
            return at + 1
        if word.text == "proxy" and at and basename(words[at - 1].text) == "hyperkube":
            return at + 1
    return None


def _is_run(argv: Sequence[str], start: int, *, has_command: bool, is_own_image: bool) -> bool:
    """Return whether the word before `start` is the program, and not a folder or a unit named after it."""
    word = argv[start - 1]
    first = basename(argv[0])
    has_flags = start < len(argv) and argv[start].startswith("-")
    if has_flags and ("bin/" in word or (is_own_image and "/" not in word)):
        return True
    if (has_command or is_own_image) and (start == 1 or first == "hyperkube" or _LEAD_IN.fullmatch(first)):
        return True
    is_a_flags_value = start > 1 and re.fullmatch(r"--?\w[\w-]*", argv[start - 2])
    return not is_a_flags_value and has_flags


def _invocation(script: str, exits: set[str]) -> tuple[list[Word], int | None]:
    def leads_in(text: str) -> bool:
        return bool(_LEAD_IN.fullmatch(basename(text)) or re.match(r"-|\w+=|\S*hyperkube$", text))

    runs = [
        (words, start)
        for words in shell.commands(script)
        if (start := _after_program(words))
        and all(leads_in(word.text) for word in words[: start - 1])
        and not exits & {word.text for word in words}
    ]
    if len(runs) > 1:
        raise ValueError("the shell command starts kube-proxy more than once")
    return runs[0] if runs else ([], None)


def _parse(words: Sequence[Word], booleans: Container[str]) -> Iterator[Flag | str]:
    rest = list(words)
    while rest:
        word = rest.pop(0)
        match = re.fullmatch(r"-(v)=?(\d+)|--?([\w-]+)(?:=(.*))?", word.text, re.DOTALL)
        if not match:
            yield word.text
            continue
        name = (match[1] or match[3]).replace("_", "-")
        value = match[2] or match[4]
        if value is not None:
            yield Flag(name, variables.unescape(value), (word,))
        elif name in booleans or not rest or rest[0].text.startswith("--"):
            yield Flag(name, "true", (word,))
        else:
            yield Flag(name, variables.unescape(rest[0].text), (word, rest.pop(0)))
