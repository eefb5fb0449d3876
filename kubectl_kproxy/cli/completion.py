"""Answers to `kubectl __complete kproxy ...`: lines of value<TAB>description, and then a directive."""

from collections.abc import Sequence

from kubectl_kproxy.cli import parser
from kubectl_kproxy.cli.index import FAMILIES, SUMMARIES
from kubectl_kproxy.cli.verb import Verb
from kubectl_kproxy.cli.verbs import VERBS

_FILES = 0
_NO_FILES = 4
_NO_FILES_NO_SPACE = 6
Candidates = dict[str, str]


def answer(words: Sequence[str]) -> str:
    """Return the completions of the last word."""
    *done, partial = words or [""]
    candidates, directive = _candidates(done, partial)
    matches = {value: text for value, text in candidates.items() if value.startswith(partial)}
    # After "--output=", the shell expects the value alone.
    cut = partial.index("=") + 1 if partial.startswith("-") and "=" in partial else 0
    if any(value.endswith("=") for value in matches):
        directive = _NO_FILES_NO_SPACE
    return "".join(f"{value[cut:]}\t{text}".rstrip() + "\n" for value, text in matches.items()) + f":{directive}\n"


def _candidates(done: list[str], partial: str) -> tuple[Candidates, int]:
    name, rest = parser.split(done)
    verb = VERBS.get(name)
    like = verb or VERBS["history"]  # which has only the flags of every command
    flags = like.flags
    if done and parser.takes_value(verb, done[-1]):
        return _values(like, done[-1], "")
    before, equals, _ = partial.partition("=")
    if before in flags and equals:
        return _values(like, before, f"{before}=")
    if partial.startswith("-"):
        return {spelling: flag.help or "" for spelling, flag in flags.items()}, _NO_FILES
    if verb is None:
        prefix = f"{name} " if name else ""
        own = {full.removeprefix(prefix): text for full, text in SUMMARIES.items() if full.startswith(prefix)}
        found = {words.split()[0]: text for words, text in own.items()}
        return found | ({} if name else FAMILIES), _NO_FILES
    if verb.takes_options:
        return _options(verb, partial), _NO_FILES
    choices = [choice for argument in verb.arguments for choice in verb.choices(argument)]
    return {} if set(choices) & set(rest) else dict.fromkeys(choices, ""), _NO_FILES


def _values(verb: Verb, spelling: str, prefix: str) -> tuple[Candidates, int]:
    if prefix == "--dry-run=":
        return {prefix + choice: "" for choice in ("client", "server")}, _NO_FILES
    flag = verb.flags.get(spelling)
    if flag and flag.metavar in ("FILE", "DIR"):
        return {}, _FILES
    return {prefix + choice: "" for choice in (verb.choices(flag) if flag else ())}, _NO_FILES


def _options(verb: Verb, partial: str) -> Candidates:
    from kubectl_kproxy.options import names, table, types

    name, equals, _ = partial.partition("=")
    if equals:
        option = names.find(name)
        if option is None:
            return {}
        choices = ("true", "false") if option.type is types.BOOLEAN else option.choices
        return {f"{name}={choice}": "" for choice in choices}
    suffix = "=" if verb.name in ("set-arg", "verify") else ""
    usable = [option for option in table.OPTIONS if not (option.forbidden and suffix)]
    found = {option.name + suffix: option.summary for option in usable}
    if any(value.startswith(partial) for value in found):
        return found
    return {option.field + suffix: option.summary for option in usable if option.field}
