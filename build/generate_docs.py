"""`make docs`: the command reference, from the help, and the RBAC manifests, from `export rbac`."""

from collections.abc import Iterator
from pathlib import Path

from kubectl_kproxy.cli import flags, index, usage
from kubectl_kproxy.cli.verb import Verb
from kubectl_kproxy.cli.verbs import VERBS
from kubectl_kproxy.export import rbac

DOCS = Path(__file__).parents[1] / "docs"
_SHARED = (
    flags.RolloutFlags,
    flags.TemporaryFlags,
    flags.GitFlags,
    flags.FleetFlags,
    flags.ViaFlags,
    flags.ReadingFlags,
    flags.OutputFlags,
    flags.ScopeFlags,
    flags.ConnectionFlags,
)
_HEAD = """\
<!-- Generated from the help by `make docs`. -->
# Commands

This page is `kubectl kproxy COMMAND --help` for every command. [Shared flags](#shared-flags) are listed once, at the
end. For exit codes and JSON, see [Scripting](scripting.md).
"""


def files() -> dict[Path, str]:
    """Return the text of each generated file."""
    names = rbac.Names()
    roles = {DOCS / f"rbac/{name}.yaml": rbac.text(name, names) for name in rbac.roles(names)}
    return {DOCS / "reference/commands.md": "\n".join(_reference()), **roles}


def _reference() -> Iterator[str]:
    yield _HEAD
    for name, summary in index.SUMMARIES.items():
        yield f"## {name}\n\n{summary}\n\n```\n{_describe(VERBS[name])}```\n"
    sections = "\n".join(usage.describe_group(group) for group in _SHARED)
    yield f"## Shared flags\n\n```\n{sections}```\n"


def _describe(verb: Verb) -> str:
    own = [index.section("Flags", list(map(usage.row, verb.sections["Flags"])))] if "Flags" in verb.sections else []
    return "\n".join([usage.synopsis(verb) + "\n", usage.examples(verb) + "\n", *own])


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
