"""The help of one command, which leads with examples."""

import inspect
import textwrap

from typer.core import TyperArgument, TyperOption

from kubectl_kproxy.cli.flags import ConnectionFlags
from kubectl_kproxy.cli.index import SUMMARIES, section
from kubectl_kproxy.cli.verb import Verb


def render(verb: Verb) -> str:
    """Return a command's help."""
    _, body = str(inspect.getdoc(verb.function)).split("Examples:\n")
    examples = textwrap.indent(body, "  ")
    arguments = "".join(f" {_argument(verb, argument)}" for argument in verb.arguments)
    sections = [_flags(title, flags) for title, flags in verb.sections.items()]
    usage = f"Usage:\n  kubectl kproxy {verb.name}{arguments} [flags]\n"
    return "\n".join([f"{SUMMARIES[verb.name]}\n\nExamples:\n{examples}\n", usage, *sections])


def _argument(verb: Verb, argument: TyperArgument) -> str:
    text = verb.placeholder(argument) + ("..." if argument.nargs < 0 else "")
    return text if argument.required else f"[{text}]"


def _flags(title: str, flags: list[TyperOption]) -> str:
    if title != ConnectionFlags.__doc__:
        return section(title, list(map(_row, flags)))
    # There are many, and kubectl's users know them.
    names = textwrap.fill(", ".join(flag.opts[-1] for flag in flags), 78, break_on_hyphens=False)
    return f"{title} (see `kubectl options`):\n{textwrap.indent(names, '  ')}\n"


def _row(flag: TyperOption) -> tuple[str, str]:
    return f"{', '.join(flag.opts)} {flag.metavar or ''}", flag.help or ""
