"""The help of one command, which leads with examples."""

import textwrap

from typer.core import TyperArgument, TyperOption

from kubectl_kproxy.cli.flags import Connection
from kubectl_kproxy.cli.index import SUMMARIES, section
from kubectl_kproxy.cli.verb import Verb


def of(verb: Verb) -> str:
    examples = textwrap.indent(textwrap.dedent(str(verb.function.__doc__)).strip(), "  ")
    arguments = "".join(f" {_argument(verb, argument)}" for argument in verb.arguments)
    sections = [_flags(title, flags) for title, flags in verb.sections.items()]
    usage = f"Usage:\n  kubectl kproxy {verb.name}{arguments} [flags]\n"
    return "\n".join([f"{SUMMARIES[verb.name]}\n\nExamples:\n{examples}\n", usage, *sections])


def _argument(verb: Verb, argument: TyperArgument) -> str:
    text = verb.placeholder(argument) + ("..." if argument.nargs < 0 else "")
    return text if argument.required else f"[{text}]"


def _flags(title: str, flags: list[TyperOption]) -> str:
    if title != Connection.__doc__:
        return section(title, list(map(_row, flags)))
    # There are many, and kubectl's users know them.
    names = textwrap.fill(", ".join(flag.opts[-1] for flag in flags), 78, break_on_hyphens=False)
    return f"{title} (see `kubectl options`):\n{textwrap.indent(names, '  ')}\n"


def _row(flag: TyperOption) -> tuple[str, str]:
    return f"{', '.join(flag.opts)} {flag.metavar or ''}", flag.help or ""
