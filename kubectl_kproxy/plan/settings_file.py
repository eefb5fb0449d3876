"""The settings file that `export settings` writes, and `diff -f` and `apply -f` read."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import yaml

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Json, Path, Place, Setting, Settings, dig
from kubectl_kproxy.plan import settings, template, template_settings
from kubectl_kproxy.syntax import go_yaml
from kubectl_kproxy.syntax.credentials import HIDDEN, Hidden

T = TypeVar("T")

FORMAT = 2
LARGEST = 1024 * 1024
_DEEPEST = 16
_MOST_NODES = 20_000
_MOST_ALIASES = 50
_KEYS = ("format", "args", "env", "imageRepository", "server", *template.KINDS)
_SECTIONS = {"arg": "args", "env": "env", "entry": "env"}
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_SHAPE = "for an example of a settings file, run `kubectl kproxy export settings`"
_SLIPS = {
    "^ *+```": "is a Markdown fence: remove it",
    "^ *+\t": "is indented with a tab: use spaces",
    "^ *+\xa0|:\xa0": "has a no-break space, which is common in text copied from a web page: type a normal space",
    "^ *+(//|/\\*)": "is a comment, which JSON does not allow: remove it",
}
_DELETE = {"$patch": "delete"}


def document(wanted: Settings) -> Json:
    """Return the contents of a settings file that holds these settings."""
    result: Json = {"format": FORMAT}
    for setting in wanted:
        value = json.loads(setting.value) if setting.is_json and setting.value else setting.value
        if setting.kind in _SECTIONS:
            result.setdefault(_SECTIONS[setting.kind], {})[setting.name] = value
        elif setting.kind in template.KINDS:
            _plant(result.setdefault(setting.kind, {}), template.place_of(setting.kind, setting.name), value)
        else:
            result["imageRepository" if setting.kind == "repository" else "server"] = value
    return result


def _plant(tree: Json, place: Place, value: Any) -> None:
    *parents, last = map(str, place.path)
    if parents and (key := template.LISTS[place.kind].get(parents[0])):
        tree.setdefault(parents[0], []).append(value or {key: last} | _DELETE)
        return
    for parent in parents:
        tree = tree.setdefault(parent, {})
    tree[last] = value


def parse(data: bytes, name: str) -> Settings:
    """Parse a settings file. Values are taken as the text that was typed, so 010, 1.30 and no stay as they are."""
    return _read(data, name, lambda root: tuple(_settings(root)), _SHAPE)


def parse_patch(data: bytes, name: str) -> Any:
    """Parse a patch in YAML or JSON, in any encoding that a settings file may have."""
    return _read(data, name, partial(_data, keeps_null=True), "see: kubectl kproxy patch --help")


def _read(data: bytes, name: str, convert: Callable[[yaml.Node], T], hint: str) -> T:
    if len(data) > LARGEST:
        raise Refused(f"{name} is larger than 1 MiB, the limit for one Kubernetes object", hint)
    try:
        text = _decode(data)
        if text.lstrip().startswith(("{", "[")):
            text = re.sub(r"(?m)^\t+", " ", text)  # JSON may be indented with tabs, and YAML may not
        _check_size(text)
        roots = [root for root in yaml.compose_all(text, yaml.SafeLoader) if not _is_null(root)]
        if len(roots) != 1:
            raise _at(roots[1], "a second document begins here") if roots else Refused("is empty")
        return convert(roots[0])
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Refused(f"{name} line {line}: a control character", "remove it") from None
    except (OverflowError, ValueError):
        raise Refused(f"{name} has an invalid escape sequence", "quote such text with ' instead") from None
    except yaml.YAMLError as error:
        raise Refused(f"{name} {go_yaml.describe(error)}", advise_on_syntax(text)) from None
    except Refused as error:
        raise Refused(f"{name} {error.message}", error.hint or hint) from None


def advise_on_syntax(text: str) -> str:
    """Return the hint for a syntax error. The parser notices the usual slips late, or in its own terms."""
    for pattern, advice in _SLIPS.items():
        if found := re.search(pattern, text, re.MULTILINE):
            number = text.count("\n", 0, found.start()) + 1
            return f"line {number} {advice}"
    return "check the brackets and the indentation, and quote a value with : or #"


def _decode(data: bytes) -> str:
    try:
        return go_yaml.decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refused(f"line {line}: this is not UTF-8", "save the file as UTF-8") from None


def _check_size(text: str) -> None:
    depth = 0
    aliases = 0
    for count, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.AliasEvent):
            aliases += 1
        if depth > _DEEPEST or aliases > _MOST_ALIASES or count > _MOST_NODES:
            raise _at(event, "the file has too much nesting, or too many aliases or repetitions")
    go_yaml.check_size(text, every_document=True, loader=yaml.SafeLoader)


def _settings(root: yaml.Node) -> Iterator[Setting]:
    entries = dict(_entries(root))
    number = _format(entries["format"]) if "format" in entries else FORMAT
    seen: dict[tuple[str, str], Setting] = {}
    for (key, node), (key_node, _) in zip(entries.items(), root.value, strict=True):
        if key not in _KEYS:
            raise _at(key_node, f'unknown key "{key}"', f"the keys are {', '.join(_KEYS)}; options go under args")
        for value, setting in _section(key, node):
            if seen.setdefault(settings.subject(setting), setting) is not setting:
                raise _at(value, f"{setting.name} is given twice", "give it once")
            if setting.is_json and number == 1:
                raise _at(value, f"format 1 does not support {setting.name}", f"write `format: {FORMAT}`")
            is_hidden = settings.has_placeholder(setting) or (setting.kind, setting.value) == ("env", HIDDEN)
            yield replace(setting, value=Hidden(setting.value)) if is_hidden else setting


def _format(node: yaml.Node) -> int:
    match = re.fullmatch(r"([1-9][0-9]{0,8})(\.0)?", _text(node) or "")
    if not match:
        raise _at(node, f"format must be 1 or {FORMAT}")
    if int(match[1]) > FORMAT:
        raise _at(node, f"this release reads formats 1 and {FORMAT} only", "kubectl krew upgrade kproxy")
    return int(match[1])


def _section(key: str, node: yaml.Node) -> Iterator[tuple[yaml.Node, Setting]]:
    if key in template.KINDS:
        for place, item, value in _parts(key, node, ()):
            with _at_line(item):
                setting = template_settings.part(place, value)
            yield item, setting
        return
    for name, item in _entries(node) if key in ("args", "env") else [(key, node)]:
        yield from ((item, setting) for setting in _entry(key, name, item))


def _parts(kind: Any, tree: yaml.Node, under: Path) -> Iterator[tuple[Place, yaml.Node, Any]]:
    for name, node in _entries(tree):
        path = (*under, name)
        key = None if under else template.LISTS[kind].get(name)
        if (key or path in template.MAPS[kind]) and _is_null(node) and node.value:
            raise _at(node, f"{name} cannot be unset as a whole", "name each entry, or use apply --prune")
        if path in template.MAPS[kind]:
            yield from _parts(kind, node, path)
        elif key:
            for item in _items(node):
                entry = _data(item)
                if not isinstance(dig(entry, key), str):
                    raise _at(item, f"each entry of {name} needs a {key}")
                yield Place(kind, "", (name, entry[key])), item, None if _DELETE.items() <= entry.items() else entry
        else:
            _require_value(name, node)
            # Annotations, labels and quantities are text, whatever they look like.
            is_text = under and under != ("resources",) and not _is_null(node)
            yield Place(kind, "", path), node, _scalar(node) if is_text else _data(node)


def _entry(key: str, name: str, node: yaml.Node) -> list[Setting]:
    if key in ("args", "env"):
        _require_value(name, node)
    if key == "env" and isinstance(node, yaml.MappingNode):
        body = _data(node)
        with _at_line(node):
            return [template_settings.entry(name, body)]
    text = _text(node) if key == "args" else _scalar_or_none(node)
    with _at_line(node):
        if key == "args":
            return settings.argument(name, text)
        if key == "env":
            return [settings.variable(name, text)]
        if key == "format" or text is None:
            return []
        return list(settings.from_server(text) if key == "server" else settings.from_image(None, text))


def _require_value(name: str, node: yaml.Node) -> None:
    if node.value == "" and _is_null(node):
        raise _at(node, f"{name} has no value", 'write null to unset it, or "" for an empty string')


@contextmanager
def _at_line(node: yaml.Node) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise _at(node, error.message, error.hint) from None


def _items(node: yaml.Node) -> list[yaml.Node]:
    if not isinstance(node, yaml.SequenceNode) and not _is_null(node):
        raise _at(node, "expected a list, with a dash before each entry")
    return list(node.value)


def _data(node: yaml.Node, *, keeps_null: bool = False) -> Any:
    """Convert a node as kubectl reads a manifest, except that a number with a point stays text, for quantities."""
    if isinstance(node, yaml.MappingNode):
        return {
            name: _data(item, keeps_null=keeps_null)
            for name, item in _entries(node)
            if keeps_null or not _is_null(item)
        }
    if isinstance(node, yaml.SequenceNode):
        return [_data(item, keeps_null=keeps_null) for item in node.value]
    is_word = isinstance(node, yaml.ScalarNode) and not node.style and re.fullmatch(r"[-+]?\w{1,20}", node.value)
    value = go_yaml.load(node.value) if is_word else node.value
    if _is_null(node):
        return None
    return value if isinstance(value, int) else _scalar(node)


def _entries(node: yaml.Node) -> Iterator[tuple[str, yaml.Node]]:
    if _is_null(node):
        return
    if not isinstance(node, yaml.MappingNode):
        raise _at(node, "expected lines of the form `name: value`")
    seen = set()
    for key, value in node.value:
        name = _scalar(key)
        if name in seen:
            raise _at(key, f"{name} is given twice", "give it once")
        seen.add(name)
        yield name, value


def _text(node: yaml.Node) -> str | None:
    """Return a node as the text of a flag. A list or a mapping becomes its items, joined by commas."""
    if isinstance(node, yaml.SequenceNode):
        return ",".join(map(_scalar, node.value))
    if isinstance(node, yaml.MappingNode):
        return ",".join(f"{name}-" if _is_null(item) else f"{name}={_word(item)}" for name, item in _entries(node))
    return None if _is_null(node) else _word(node)


def _word(node: yaml.Node) -> str:
    text = _scalar(node)
    return _BOOLEANS.get(text.lower(), text) if node.tag.endswith(":bool") else text


def _scalar(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _at(node, "expected a single value")
    if re.search("[\ud800-\udfff]", text := str(node.value)):
        # JSON spells a character beyond 16 bits as two escapes.
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    return text


def _scalar_or_none(node: yaml.Node) -> str | None:
    return None if _is_null(node) else _scalar(node)


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag.endswith(":null"))


def _at(where: Any, message: str, hint: str = "") -> Refused:
    return Refused(f"line {where.start_mark.line + 1}: {message}", hint)
