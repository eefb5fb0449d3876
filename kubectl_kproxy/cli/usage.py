"""The help of one command, which leads with examples."""

import inspect
import textwrap

from typer.core import TyperArgument, TyperOption

from kubectl_kproxy.cli.flags import COMMON, ConnectionFlags, RolloutFlags
from kubectl_kproxy.cli.index import SUMMARIES, section
from kubectl_kproxy.cli.verb import Verb, parameters


def render(verb: Verb) -> str:
    """Return a command's help."""
    sections = [_describe_flags(title, flags) for title, flags in _lead_with_common(verb).items() if flags]
    head = f"{SUMMARIES[verb.name]}\n\nExamples:\n{textwrap.indent(examples(verb), '  ')}\n"
    return "\n".join([head, f"Usage:\n  {synopsis(verb)}\n", *sections])


def examples(verb: Verb) -> str:
    """Return the commented examples in a command's docstring."""
    return str(inspect.getdoc(verb.function)).partition("Examples:\n")[2].strip("\n")


def synopsis(verb: Verb) -> str:
    """Return the usage line."""
    arguments = "".join(f" {_argument(verb, argument)}" for argument in verb.arguments)
    return f"kubectl kproxy {verb.name}{arguments} [flags]"


def describe_group(group: type) -> str:
    """Return the help of a group of shared flags."""
    return _describe_flags(str(group.__doc__), [each for each in parameters(group) if isinstance(each, TyperOption)])


def _lead_with_common(verb: Verb) -> dict[str, list[TyperOption]]:
    """Return the flags by title. A changing command has many, so its own and the most used ones come first."""
    if RolloutFlags not in verb.groups:
        return verb.sections
    common = [*verb.sections.get("Flags", []), *(verb.flags[name] for name in COMMON if name in verb.flags)]
    rest = {title: [flag for flag in flags if flag not in common] for title, flags in verb.sections.items()}
    return {"Common flags": list(dict.fromkeys(common))} | rest


def _argument(verb: Verb, argument: TyperArgument) -> str:
    text = verb.placeholder(argument) + ("..." if argument.nargs < 0 else "")
    return text if argument.required else f"[{text}]"


def _describe_flags(title: str, flags: list[TyperOption]) -> str:
    if title != ConnectionFlags.__doc__:
        return section(title, list(map(row, flags)))
    # There are many, and kubectl's users know them.
    names = textwrap.fill(", ".join(flag.opts[-1] for flag in flags), 78, break_on_hyphens=False)
    return f"{title} (see `kubectl options`):\n{textwrap.indent(names, '  ')}\n"


def row(flag: TyperOption) -> tuple[str, str]:
    """Return a flag's spellings and its description."""
    return f"{', '.join(flag.opts)} {flag.metavar or ''}", flag.help or ""
