"""YAML as Kubernetes components read it: version 1.1, the first document, the last of duplicate keys."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
_DEEPEST_OPTION = 4
_DEEPEST = 64
# How many times its own length aliases may add to a text, beyond an allowance that any honest file stays within.
_MOST_GROWTH = 10
_ALLOWANCE = 100_000


class _Loader(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    """A loader with Go's rules for the types of plain scalars."""

    yaml_implicit_resolvers: Any = {}  # noqa: RUF012


# Unlike PyYAML, Go takes y and n for booleans and 1e3 for a number, and leaves dates and 1:30 as text.
for _kind, _pattern in {
    "bool": r"[yYnN]|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "int": r"[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*)",
    "float": r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "null": r"~|null|Null|NULL|",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(_TAG + "bool", lambda _, node: node.value.lower() in ("y", "yes", "true", "on"))


def load(text: str) -> Any:
    """Parse the first document.

    Raise ValueError with a line number and with none of the text, which may hold a credential.
    """
    with _errors():
        check_size(text)
        return next(yaml.load_all(text, _Loader), None)


def nodes(text: str) -> list[yaml.Node]:
    """Return the root node of every document, with marks that are offsets into the text."""
    with _errors():
        # The reader does not count a byte order mark.
        text = text.replace("\ufeff", "\n", 1) if text.startswith("\ufeff") else text
        check_size(text, every_document=True)
        return list(yaml.compose_all(text, _Loader))


def value_of(node: yaml.Node) -> Any:
    """Return the Python value of a node."""
    with _errors():
        return _Loader("").construct_document(node)


def check_size(text: str, *, every_document: bool = False, loader: Any = _Loader) -> None:
    """Raise a YAML error for a text that is nested too deeply, or whose aliases expand too far.

    A few aliases can stand for billions of values, and libyaml's composer has no limit on its recursion.
    """
    size = 0
    most = _MOST_GROWTH * len(text) + _ALLOWANCE
    sizes: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
    for event in yaml.parse(text, loader):
        anchor = getattr(event, "anchor", "")
        if isinstance(event, yaml.AliasEvent):
            size += sizes.get(anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[anchor] = 1 + len(event.value)
            size += sizes[anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            sizes[anchor] = most  # an alias inside its own anchor has no end
            opened.append((anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.DocumentEndEvent) and not every_document:
            return
        if size > most or len(opened) > _DEEPEST:
            problem = "the aliases expand to too many values" if size > most else "the YAML is nested too deeply"
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise ValueError(describe(error)) from None
    except RecursionError:
        raise ValueError("the YAML is nested too deeply") from None
    except (ValueError, LookupError, AttributeError):
        raise ValueError("a value does not match its type") from None


def overridden(text: str) -> Iterator[dict[str, Any]]:
    """Yield a document for each entry that a later duplicate of its key replaces, with only that entry."""

    def walk(node: yaml.Node | None, depth: int) -> Iterator[dict[str, Any]]:
        entries = node.value if isinstance(node, yaml.MappingNode) and depth else []
        last = {str(key.value): key for key, _ in entries}
        for key, value in entries:
            if last[str(key.value)] is key:
                yield from ({str(key.value): inner} for inner in walk(value, depth - 1))
            else:
                yield {str(key.value): value_of(value)}

    load(text)
    return walk(next(yaml.compose_all(text, _Loader), None), _DEEPEST_OPTION)


def decode(data: bytes) -> str:
    """Decode UTF-8, or the UTF-16 that PowerShell's > writes. Go's YAML reader takes both."""
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def describe(error: yaml.YAMLError) -> str:
    """Describe a YAML error without quoting the text."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return "the text contains a control character"


def inline(value: Any, *, as_json: bool = False, in_flow: bool = False) -> str:
    """Format a value on one line, quoted only where a parser could take it for something else."""
    if isinstance(value, list) and not as_json:
        return f"[{', '.join(inline(item, in_flow=True) for item in value)}]"
    if isinstance(value, dict) and not as_json:
        pairs = (f"{inline(key, in_flow=True)}: {inline(item, in_flow=True)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    plain = r"[\w/][\w./-]*" if in_flow else r"[\w/]([\w./:,=@+-]*[\w./])?"
    if isinstance(value, str) and not as_json and re.fullmatch(plain, value, re.ASCII):
        ambiguous = re.fullmatch(r"[\d:.-]+|0[oOxXbB]\w+|[\d_]+", value) and value.count(".") < 3
        if not ambiguous and load(value) == value:
            return value
    # YAML has no surrogate pairs, and reads some characters that JSON leaves bare as line breaks.
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", text)


class _Dumper(yaml.SafeDumper):
    """A dumper that writes no anchors."""

    def ignore_aliases(self, data: Any) -> bool:
        """Write a repeated value in full each time."""
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    is_other_type = bool(re.fullmatch(r"[yYnN]|[-+]?[\d.]+[eE][-+]?\d+|0[oO]?\d+", text))
    quote = '"' if is_other_type else None
    return dumper.represent_scalar(_TAG + "str", text, "|" if "\n" in text else quote)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_multi_representer(str, _represent_text)


def dump(*documents: Any) -> str:
    """Format documents as YAML, with keys in their given order."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
