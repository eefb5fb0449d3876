"""A command: a typed function, and the groups of flags that it shares with others."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import typer
from typer.core import TyperArgument, TyperCommand, TyperOption

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.reports.base import Report

Parameter = TyperArgument | TyperOption


class _TyperCommand(TyperCommand):
    context_class = Call


@dataclass(frozen=True)
class Verb:
    """One command of the plugin."""

    name: str
    function: Callable[..., Report]
    groups: tuple[type, ...]
    # Whether its arguments are kube-proxy's options, which may be spelled as flags.
    takes_options: bool

    @cached_property
    def arguments(self) -> list[TyperArgument]:
        """Its positional arguments."""
        return [each for each in parameters(self.function) if isinstance(each, TyperArgument)]

    @cached_property
    def sections(self) -> dict[str, list[TyperOption]]:
        """Its flags by title. One of its own replaces a shared one of the same name."""
        found: dict[str, list[TyperOption]] = {}
        # Among kube-proxy's options, -v is kube-proxy's.
        taken = {"verbosity"} if self.takes_options else set()
        for title, source in [("Flags", self.function), *((str(group.__doc__), group) for group in self.groups)]:
            for each in parameters(source):
                if isinstance(each, TyperOption) and each.name not in taken:
                    found.setdefault("Output" if each.name == "output" else title, []).append(each)
                    taken.add(str(each.name))
        return found

    @cached_property
    def flags(self) -> dict[str, TyperOption]:
        """Its flags, by each of their spellings."""
        return {spelling: flag for section in self.sections.values() for flag in section for spelling in flag.opts}

    @cached_property
    def command(self) -> TyperCommand:
        """The typer command that parses it."""
        return _TyperCommand(
            self.name,
            params=[*self.arguments, *dict.fromkeys(self.flags.values())],
            add_help_option=False,
            context_settings={"ignore_unknown_options": self.takes_options, "allow_extra_args": True},
        )

    def choices(self, parameter: Parameter) -> list[str]:
        """Return the words that a parameter takes, if they are fixed."""
        return [item.value for item in parameter.shell_complete(Call(self.command), "")]

    def placeholder(self, argument: TyperArgument) -> str:
        """Return what the usage line shows for an argument."""
        return "|".join(self.choices(argument)) or str(argument.metavar)

    def run(self, call: Call) -> Report:
        """Call the command's function with its own parameters."""
        return self.function(call, **call.given(*(str(each.name) for each in parameters(self.function))))


def verb(name: str, *groups: type, takes_options: bool = False) -> Callable[[Callable[..., Report]], Verb]:
    """Make a function a command. Its help has the summary from `index`, and its docstring's `Examples:`."""
    return lambda function: Verb(name, function, groups, takes_options=takes_options)


@cache
def parameters(source: Callable[..., object]) -> list[Parameter]:
    """Return the parameters that typer finds in a signature. A command is joined from several, to share flags."""
    app = typer.Typer(add_completion=False)
    app.command()(source)
    return [each for each in typer.main.get_command(app).params if isinstance(each, Parameter)]
