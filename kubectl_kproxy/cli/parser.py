"""From the words of the command line to a verb and its values."""

import inspect
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated, Any

from kubectl_kproxy.cli.flags import Flag
from kubectl_kproxy.cli.verbs import VERBS, Verb
from kubectl_kproxy.errors import Refused

TAKE_VALUES = {name for verb in VERBS.values() for flag in verb.flags if flag.metavar for name in flag.names}
_DRY_RUN = {"client": "true", "server": "true", "none": "false"}
_SHORT = {"1": "true", "t": "true", "0": "false", "f": "false"}


def split(words: Sequence[str]) -> tuple[str, list[str]]:
    """The verb's name, which flags may stand before, and the other words."""
    name, rest = "", list[str]()
    for at, word in enumerate(words):
        is_value = at and words[at - 1] in TAKE_VALUES
        is_incomplete = not name or any(full.startswith(f"{name} ") for full in VERBS)
        if is_incomplete and not is_value and not word.startswith("-"):
            name = f"{name} {word}".strip()
        else:
            rest.append(word)
    return name, rest


def wanted_output(words: Sequence[str]) -> str | None:
    """So that even a mistake in the other flags is reported in the format that a script expects."""
    match = re.search(r"(?:^|\0)(?:-o|--output)[=\0]?(json|yaml)(?:\0|$)", "\0".join(words))
    return match[1] if match else None


def find(name: str) -> Verb:
    if name not in VERBS:
        near = [full for full in VERBS if full.startswith(f"{name} ")] or get_close_matches(name, VERBS, n=1)
        hint = f"did you mean {' or '.join(near)}?" if near else "see: kubectl kproxy --help"
        raise Refused(f'unknown command "{name}"', hint)
    return VERBS[name]


def parse(verb: Verb, words: Sequence[str]) -> dict[str, Any]:
    import typer

    def parameter(flag: Flag) -> inspect.Parameter:
        info = typer.Option(*flag.names) if flag.names else typer.Argument()
        kind: Any = bool if not flag.metavar else list[str] | None if flag.many else str | None
        signature.__annotations__[flag.dest] = annotation = Annotated[kind, info]
        return inspect.Parameter(flag.dest, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def signature() -> None:
        """typer reads a command's flags from a function."""

    signature.__signature__ = inspect.Signature([*map(parameter, verb.flags)])  # type: ignore[attr-defined]
    app, see_help = typer.Typer(add_completion=False), f"see: kubectl kproxy {verb.name} --help"
    app.command(add_help_option=False)(signature)
    command = typer.main.get_command(app)
    try:
        # Only its parser: typer's conversion of values loads pydantic, which would double the start-up time.
        context = typer.Context(command, ignore_unknown_options=verb.takes_options)
        given, extra, _ = command.make_parser(context).parse_args(_as_kubectl_reads(verb, words))
    except typer.TyperException as error:
        message = error.format_message().rstrip(".")
        raise Refused(message[0].lower() + message[1:], see_help) from None
    if extra:
        raise Refused(f"{verb.name} got too many arguments", see_help)
    for flag in verb.flags:
        if flag.required and not given.get(flag.dest):
            raise Refused(f"{verb.name} needs {'|'.join(flag.choices) or flag.metavar}", see_help)
    values = {flag.dest: flag.value(given.get(flag.dest)) for flag in verb.flags}
    if verb.takes_options:
        _refuse_mistyped_flags(verb, values.get("words", []))
    return values


def _as_kubectl_reads(verb: Verb, words: Sequence[str]) -> list[str]:
    """kubectl's flag library also takes --boolean=true and -o=json."""
    booleans = {name for flag in verb.flags if not flag.metavar for name in flag.names}
    result: list[str] = []
    for at, word in enumerate(words):
        name, equals, value = word.partition("=")
        if not equals or (at and words[at - 1] in TAKE_VALUES):
            result.append(word)
        elif name in booleans:
            value = (_DRY_RUN if name == "--dry-run" else _SHORT).get(value.lower(), value.lower())
            if value not in ("true", "false"):
                choices = "client, server or none" if name == "--dry-run" else "true or false"
                raise Refused(f'invalid value "{value}" for {name}: expected {choices}')
            result = [*result, name] if value == "true" else [earlier for earlier in result if earlier != name]
        else:
            result += [name, value] if re.fullmatch(r"-\w", name) and name in TAKE_VALUES else [word]
    return result


def _refuse_mistyped_flags(verb: Verb, words: list[str]) -> None:
    from kubectl_kproxy.options import names

    for name in (word.partition("=")[0] for word in words if word.startswith("--")):
        near = get_close_matches(name, [own for flag in verb.flags for own in flag.names], n=1, cutoff=0.8)
        if near and not names.find(name):
            raise Refused(f"no such flag: {name}", f"did you mean {near[0]}?")
