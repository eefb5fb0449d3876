"""Hides credentials in everything that is printed or recorded. Each function takes time linear in its text."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import yaml

from kubectl_kproxy.syntax import go_yaml

HIDDEN = "REDACTED"

_PASSWORD = (
    r"token|password|passwd|passphrase|pwd|(?<!by)pass|secret|authorization|signature|cookie|key-data"
    r"|(?<![a-z])(?:auth|sig)|(?:api|access|private|secret|licen[cs]e|account|signing|encryption)[-_]?key"
)
_SECRET = rf"{_PASSWORD}|credentials?"
_HEADER = r"password|passwd|passphrase|authorization|cookie|api[-_]?key"
# Anywhere in a variable's name. The short words have to stand alone, or PASSTHROUGH and SIGNAL would count.
_SECRET_VARIABLE = re.compile(
    rf"token|password|passwd|secret|credential|(?:{_SECRET}|auth|(?<![a-z])(?:key|pw|pin|jwt|dsn))(?![a-z])",
    re.IGNORECASE,
)
# Keys and flags are told by their last word: tokenFile and secretName hold none.
_SECRET_KEY = re.compile(rf"(?:{_SECRET})\Z", re.IGNORECASE)
# A boolean, a stand-in of our hints, a reference to a variable, or the JSON of something like a volume.
_NO_VALUE = rf'"?(?-i:FILE|{HIDDEN})\b|(?:true|false)\b|\.\.\.|\$[({{]|\{{"\w+": '
_VALUE = r"""(?:(?:bearer|basic|digest|token) ++)?(?:"[^"\n]*"|'[^'\n]*'|\S+)"""
# In each of these, the first group is what stays.
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"((?<!from-)(?:{_SECRET}|(?-i:_KEY)|[?&]key)=)(?!{_NO_VALUE}){_VALUE}",
        rf"((?<![\w-])--?+(?!from-)[\w-]{{0,40}}(?:{_SECRET}) ++)(?!-|(?:and|or|is)\b|{_NO_VALUE}){_VALUE}",
        rf"""((?<![\w/.])(?:{_HEADER})(?:: |["']: ?|(?<=authorization):) *+)(?!\{{|{_NO_VALUE})\S[^\r\n]*""",
        # Errors have "token:" before their cause, which is more than one word.
        rf"""((?<![\w/.])(?:token|secret)["']?: ++)(?![{{\[]|{_NO_VALUE})\S++(?=\s*$)""",
        rf"(\bbearer ++)(?!token\b|{_NO_VALUE})[\w.~+/=-]{{8,}}",
        r"(?<![\w-])()eyJ[\w-]{8,}+\.[\w.-]++",  # a JSON web token
    )
]
_HINT_OF_ONE = re.compile("token|pass|pwd|secret|auth|sig|cookie|key|credential|bearer|eyJ", re.IGNORECASE)
# These are too loose for a message, which they would cut short, but not for what the operator has typed.
_IN_TYPED_TEXT = re.compile(
    rf"""((?:{_SECRET}|(?<![a-z])(?:key|pw))["']?[ \t]*+[:=][ \t]*+|-(?:{_SECRET}) ++)(?!{_NO_VALUE})\S[^\r\n]*""",
    re.IGNORECASE,
)
_IN_VARIABLE = re.compile(
    r"PRIVATE KEY-----|(?:^|\s)(?:-u|--user|--proxy-user)[ =]\S{1,200}:|\A[\w.%~+-]++:(?!//)[^\s@]++@(?!sha256:)"
    r"|(?i:\b(?:bearer|basic) \S)|\b(?:gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA)\w{8}"
)
# In a kubeconfig, plugins name their own keys, so any value there may be a credential.
_PLUGINS = {("auth-provider", "config"), ("exec", "env")}

# A quote may be part of a user or a password, unless it ends a string of JSON.
_USER = r'(?:(?!"[,:}\]])[^\s:/\[])'
_URL_USER = re.compile(rf'://{_USER}*+:(?!\d++\\?"[}}\]]*+,[{{\[]*+\\?")')
_TOKEN_AS_USER = re.compile(rf"(://)(?:(?!@){_USER})++@")
# A proxy's address needs no scheme. Its port tells it from a user's name such as oidc:ann@corp.example.
_BARE_USER = re.compile(r"""(?<![^="',])[\w.%~+\\-]++:(?!//)""")
_BARE_HOST = re.compile(r"@(?!sha256:)(?:[\w.-]++:\d|(?:tcp|unix)[46]?\()")
_WHOLE_URL = re.compile(r"\w+://[^\s:/\[]*:(?!\d++[/\s,])")


class Hidden(str):
    """Text from which a credential has been taken out. It may be shown and compared, and never written."""

    __slots__ = ()


def is_redacted(value: object) -> bool:
    """Return whether a credential was hidden anywhere in this value."""
    if isinstance(value, dict | list | tuple):
        return any(map(is_redacted, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Hidden)


def redact(text: str) -> str:
    """Hide the credentials in any text, such as a message or a line of a log, and keep the rest."""
    result = re.sub(r"\S+", lambda word: _address(word[0]), text) if "@" in text else text
    if _HINT_OF_ONE.search(text):
        for pattern in _IN_TEXT:
            result = pattern.sub(rf"\1{HIDDEN}", result)
    return _marked(text, result)


def names_a_credential(variable: str) -> bool:
    """Return whether a variable's name alone says that its value is a credential."""
    return bool(_SECRET_VARIABLE.search(variable)) and not variable.upper().endswith(("_FILE", "_PATH"))


def redact_variable(name: str, value: str) -> str:
    """Hide all of a variable whose name or value looks like a credential. One part of it may give away another."""
    is_named = names_a_credential(name)
    is_proxy_login = name.lower().endswith("_proxy") and "@" in value
    if value and (is_named or is_proxy_login or _IN_VARIABLE.search(value) or is_redacted(redact_typed(value))):
        return _marked(value, HIDDEN)
    return value


def redact_typed(text: str) -> str:
    """Hide the rest of each line after a word that may name a credential, in text that the operator has typed."""
    return _marked(text, _by_line(redact_value(text)))


def redact_value(value: str) -> str:
    """Hide the credentials in a string of data, such as a flag, and keep the rest."""
    # Where the whole value is one address, its password may hold spaces too.
    if "@" in value and _WHOLE_URL.match(value):
        user_info, _, host = value.rpartition("@")
        shown = re.match(r"(?:\w+://)?+(?:[^:]*:)?", user_info)
        return _marked(value, redact(f"{shown[0] if shown else ''}{HIDDEN}@{host}"))
    return redact_file(value) if value.startswith("{") else redact(value)


def redact_all(value: Any, under: tuple[str, ...] = ()) -> Any:
    """Hide the credentials in JSON data. `under` holds the keys that lead to it, which may name a credential."""
    if isinstance(value, str):
        return _marked(value, HIDDEN) if value and _is_secret(under) else redact_value(value)
    if isinstance(value, list | tuple):
        pairs = zip(["", *value], value, strict=False)
        return [redact_all(item, (flag,) if _is_bare_flag(flag, item) else under) for flag, item in pairs]
    if not isinstance(value, dict):
        return value
    result = {key: redact_all(item, (*under, str(key))) for key, item in value.items()}
    if isinstance(value.get("name"), str) and isinstance(result.get("value"), str):
        result["value"] = redact_variable(value["name"], value["value"])
    return result


@lru_cache(maxsize=64, typed=True)
def redact_file(text: str) -> str:
    """Hide the credentials in YAML or JSON, and keep every other byte. Other text is taken line by line."""
    try:
        documents = go_yaml.nodes(str(text))
    except ValueError:
        documents = []
    if all(isinstance(root, yaml.ScalarNode) for root in documents):
        return _marked(text, _by_line(text))
    spans = {(node.start_mark.index, node.end_mark.index): new for node, new in _secrets(documents)}
    pieces = []
    at = 0
    for (start, end), new in sorted(spans.items()):
        old = text[start:end]
        anchor = re.match(r"(?:&\S+\s+)?", old)
        fresh = go_yaml.inline(str(new), as_json=old.endswith('"'), in_flow=True)
        pieces += [text[at:start], anchor[0] if anchor else "", fresh, old[len(old.rstrip()) :]]
        at = end
    return _marked(text, re.sub(r"(?<!\S)#.*", lambda comment: _by_line(comment[0]), "".join([*pieces, text[at:]])))


def redact_manifest(item: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest with its credentials hidden."""
    result: dict[str, Any] = redact_all(item)
    if item["kind"] == "ConfigMap" and "data" in item:
        result["data"] = {key: _redact_key(key, text) for key, text in item["data"].items()}
    return result


def _redact_key(key: str, text: str) -> str:
    """Hide the credentials in a ConfigMap's key, which may be a variable or a file."""
    is_file = "\n" in text.strip() or text.startswith("{")
    return redact_file(text) if is_file and not names_a_credential(key) else redact_variable(key, text)


def has_placeholder(value: Any, hide: Callable[[Any], Any]) -> bool:
    """Return whether REDACTED stands where `hide` would have put it, in text that has lost its `Hidden` type."""
    probe = "StandsForSomething"
    filled = _each_text(value, lambda text: text.replace(HIDDEN, probe))
    return filled != value and repr(hide(filled)).count(probe) < repr(filled).count(probe)


def as_hidden(value: Any) -> Any:
    """Mark each string that contains REDACTED as `Hidden`."""
    return _each_text(value, lambda text: Hidden(text) if HIDDEN in text else text)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _marked(text: str, result: str) -> str:
    return text if result == text else Hidden(result)


def _address(word: str) -> str:
    """Hide the password in an address. Go takes the last @ as the end of the user info."""
    if "@" not in word:
        return word
    end = word.rindex("@")
    user = _URL_USER.search(word, 0, end)
    if not user and (hosts := [host.start() for host in _BARE_HOST.finditer(word)]):
        user = _BARE_USER.search(word, 0, hosts[-1])
        end = hosts[-1]
    if not user or user.end() == end:
        return _TOKEN_AS_USER.sub(rf"\1{HIDDEN}@", word)
    return _TOKEN_AS_USER.sub(rf"\1{HIDDEN}@", word[: user.end()]) + HIDDEN + word[end:]


def _is_secret(keys: tuple[str, ...]) -> bool:
    if not keys or "featureGates" in keys:
        return False
    return bool(_SECRET_KEY.search(keys[-1])) or (keys[-3:-1] in _PLUGINS and keys[-1] != "name")


def _is_bare_flag(word: Any, following: Any) -> bool:
    return isinstance(word, str) and word[:2] == "--" and "=" not in word and not str(following).startswith("-")


def _secrets(nodes: list[yaml.Node], under: tuple[str, ...] = (), flag: str = "") -> Iterator[tuple[yaml.Node, str]]:
    """Yield each YAML node that holds a credential, with its redacted text. Duplicate keys are included."""
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            name = next((str(item.value) for key, item in node.value if key.value == "name"), "")
            for key, item in node.value:
                is_variable = key.value == "value" and isinstance(item, yaml.ScalarNode)
                if is_variable and is_redacted(new := redact_variable(name, item.value)):
                    yield item, new
                else:
                    yield from _secrets([item], (*under, str(key.value)))
        elif isinstance(node, yaml.SequenceNode):
            yield from _secrets(node.value, under)
        elif not node.tag.endswith((":null", ":bool")):
            new = redact_all(node.value, (flag,) if _is_bare_flag(flag, node.value) else under)
            new = redact_file(new) if "\n" in new.strip() else new
            if is_redacted(new):
                yield node, new
        flag = node.value


def _by_line(text: str) -> str:
    return _IN_TYPED_TEXT.sub(rf"\1{HIDDEN}", redact(text))
