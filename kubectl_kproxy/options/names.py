"""Option names as people type them."""

import re
import shlex
from dataclasses import replace
from difflib import get_close_matches

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import listed
from kubectl_kproxy.options import table
from kubectl_kproxy.options.option import Option


class Unlisted(Refused):
    """The table has no such option or value, which only a version beyond the table can have."""


def squashed(name: str) -> str:
    """Return a name in lower case and without separators."""
    return re.sub(r"[-_.]", "", name).lower()


def set_arg_command(word: str) -> str:
    """Return the command that sets one NAME=VALUE or unsets one NAME-, quoted for a shell."""
    return f"kubectl kproxy set-arg {shlex.quote(word)}"


def _as_field(option: Option) -> Option:
    """Pin an option to its field, if its flag means something else: an override, or the current mode's section."""
    return replace(option, pinned=True) if option.flag and (option.beats_file or option.role) else option


_LEAVES = [option.path[-1] for option in table.BY_FIELD.values()]
_SPELLINGS = (
    {o.path[-1]: o for o in table.BY_FIELD.values() if _LEAVES.count(o.path[-1]) == 1 and len(o.path[-1]) > 6}
    | {field: _as_field(option) for field, option in table.BY_FIELD.items()}
    | table.BY_FLAG
)
_SQUASHED = {squashed(name): option for name, option in _SPELLINGS.items()}


def find(name: str) -> Option | None:
    """Return the option with this flag or field name in any usual spelling, or None."""
    name = name.lstrip("-")
    if match := re.fullmatch(r"feature[-_]?gates\.([A-Za-z]\w*)", name, re.IGNORECASE | re.ASCII):
        return table.gate(match[1])
    return _SPELLINGS.get(name) or _SQUASHED.get(squashed(name))


def resolve(name: str) -> Option:
    """Return the option with this name, or refuse with the closest names."""
    if option := find(name):
        return option
    bare = squashed(name)
    if bare.startswith("winkernel"):
        raise Refused(f'"{name}" is for Windows nodes, which this plugin does not change')
    near = [squashed(field) for field, option in table.BY_FIELD.items() if squashed(option.path[-1]) == bare]
    near = near or [key for key in _SQUASHED if len(bare) > 3 and key.endswith(bare)][:3]
    starting = [key for key, option in _SQUASHED.items() if len(bare) > 3 and key.startswith(bare) and option.flag]
    near = near or starting[:3] or get_close_matches(bare, _SQUASHED, n=1)
    guesses = listed(list(dict.fromkeys(_SQUASHED[key].name for key in near)), word="or")
    hint = f"did you mean {guesses}? " if guesses else ""
    is_typo = bool(get_close_matches(bare, _SQUASHED, n=1, cutoff=0.9)) or not re.fullmatch(r"-*[A-Za-z][\w.-]*", name)
    raise (Refused if is_typo else Unlisted)(
        f'kube-proxy has no option "{name}"', f"{hint}`kubectl kproxy explain` lists them all"
    )
