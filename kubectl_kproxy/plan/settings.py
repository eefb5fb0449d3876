"""Parses the words of a command into Settings."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import NEWEST_MINOR, OLDEST_MINOR, Setting, Settings, Version
from kubectl_kproxy.options import names, rules, table, types
from kubectl_kproxy.options.configuration import GATES
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import places, template
from kubectl_kproxy.syntax import credentials, image, no_proxy, variables

# Of all but lists. The longest is a path.
_LONGEST_VALUE = 4096


def from_arguments(words: Sequence[str], newer: Version | None = None) -> Settings:
    """Parse the words of set-arg. With a `newer` version than the table knows, unknown options are allowed."""
    found: list[Setting] = []
    rest = list(words)
    while rest:
        word = rest.pop(0)
        name, equals, value = re.sub(r"^-v(?=\d)", "v=", word).partition("=")
        if not equals and name.endswith("-"):
            name = name[:-1].lstrip("-")
            found += argument(name, None) if names.find(name) or not name else [Setting("stray", name, None)]
        elif equals:
            found += _maybe_unlisted(name, value) if newer else argument(name, value)
        elif names.resolve(name).type is types.BOOLEAN:
            found += argument(name, rest.pop(0) if rest and rest[0].lower() in ("true", "false") else "true")
        elif word.startswith("-") and rest and not rest[0].startswith("--"):
            found += argument(name, rest.pop(0))
        else:
            raise Refused(f"{name} needs a value", f"write {name}=VALUE to set it, or {name}- to unset it")
    return distinct(found)


def argument(name: str, text: str | None) -> list[Setting]:
    """Return the settings for one option, under its canonical name. Refuse a value that no version accepts."""
    found = list(_argument(name, text))
    for setting in found:
        _check_in_any_version(setting)
    return found


def _maybe_unlisted(name: str, text: str) -> list[Setting]:
    try:
        return argument(name, text)
    except names.Unlisted:
        if names.find(name):
            return list(_argument(name, text))
        return [Setting("stray", name.lstrip("-"), _printable(name, text))]


def _argument(name: str, text: str | None) -> Iterator[Setting]:
    """Yield the settings for one option. Each feature gate is a setting of its own."""
    option = names.resolve(name)
    if text is None:
        yield Setting("arg", option.name, None)
    elif option.forbidden:
        raise Refused(f"{option.name} cannot be set: {option.forbidden}")
    elif len(text) > _LONGEST_VALUE and not option.type.repeats:
        raise invalid(option, f"{text[:20]}...", f"the value is longer than {_LONGEST_VALUE} characters")
    elif option is GATES:
        for item in text.split(","):
            match = re.fullmatch(r"\s*([A-Za-z]\w*)\s*(?:=(.*)|-)\s*", item, re.ASCII)
            if not match:
                raise invalid(option, text, "expected Name=true, Name=false or Name-, separated by commas")
            yield from _argument(table.gate(match[1]).name, match[2] and match[2].strip())
    elif variables.references(text):
        yield Setting("arg", option.name, _printable(option.name, text))
    else:
        choice = option.as_choice(text)
        try:
            yield Setting("arg", option.name, option.text(option.type.parse(_printable(option.name, choice))))
        except ValueError as error:
            raise invalid(option, text, str(error)) from None


def check_value(option: Option, text: str, version: Version, *, as_flag: bool = False) -> None:
    """Refuse an option or a value that this version of kube-proxy would reject."""
    if not option.exists_in(version):
        span = option.flag_in if option.flag else option.field_in
        raise Refused(f"kube-proxy {version} has no option {option.name}", f"the option exists in {span}")
    try:
        value = option.type.parse(text)
        if not option.means_default(value) or (as_flag and text):  # only the file turns a zero into the default
            option.require(value, version)
    except ValueError as error:
        refusal = invalid(option, text, str(error))
        raise names.Unlisted(refusal.message, refusal.hint) if isinstance(error, rules.NoChoice) else refusal from None


def _check_in_any_version(setting: Setting) -> None:
    if setting.value is None or variables.references(setting.value):
        return
    option = names.resolve(setting.name)
    errors = []
    for version in [Version(""), *(Version.parse(f"1.{minor}") for minor in range(OLDEST_MINOR, NEWEST_MINOR + 1))]:
        if option.exists_in(version):
            try:
                check_value(option, setting.value, version)
                return
            except Refused as error:
                errors.append(error)
    raise errors[0]


def invalid(option: Option, text: str, reason: str) -> Refused:
    """Return the refusal of an option's value."""
    return Refused(f'invalid value "{text}" for {option.name}: {reason}', f"see: kubectl kproxy explain {option.name}")


def from_variables(words: Sequence[str]) -> Settings:
    """Parse the words of set-env."""
    found = []
    for word in words:
        name, equals, value = word.partition("=")
        if not equals and not name.endswith("-"):
            raise Refused(f"{name} needs a value", f"write {name}=VALUE to set it, or {name}- to unset it")
        found.append(variable(name, value) if equals else variable(name[:-1], None))
    return distinct(found)


def variable(name: str, value: str | None) -> Setting:
    """Return the setting of one variable, or refuse its name or its size."""
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
        raise Refused(f'"{name}" is not a variable name', "use letters, digits and _, and do not begin with a digit")
    if value is not None and len(f"{name}={_printable(name, value)}".encode()) >= no_proxy.LONGEST_VARIABLE:
        hint = "cover the nodes with one CIDR, and sync with --no-nodes" if name in no_proxy.NAMES else ""
        raise Refused(
            f"{name} would be larger than 128 KiB, and Linux cannot start a process with such a variable", hint
        )
    return Setting("env", name, value)


def from_image(reference: str | None, repository: str | None) -> Settings:
    """Parse the arguments of set-image."""
    if reference is None and repository is None:
        raise Refused("set-image needs an image or --repository", "see: kubectl kproxy set-image --help")
    found = []
    if reference is not None:
        image.check_reference(reference)
        found.append(Setting("image", "", reference))
    if repository is not None:
        image.check_repository(repository)
        found.append(Setting("repository", "", repository.rstrip("/")))
    return tuple(found)


def from_server(url: str) -> Settings:
    """Parse the argument of set-server."""
    hint = "write it like https://api.example:6443"
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme == "https" and parts.port != 0 and re.fullmatch(r"[\w.:-]+", parts.hostname or "")
    except ValueError:
        is_valid = False
    if "@" in url:
        raise Refused("the API server's address must not contain a user or a password", hint)
    if not is_valid or re.search(r"[^!-~]|[?#$]", url):
        raise Refused(f'"{url}" is not the https address of an API server', hint)
    return (Setting("server", "", url),)


def hidden(setting: Setting) -> Setting:
    """Return the setting with its credentials hidden. An option's name does not count: a gate may contain Token."""
    if setting.value is None:
        return setting
    if setting.kind == "env":
        return replace(setting, value=credentials.redact_variable(setting.name, setting.value))
    if not setting.is_json:
        return replace(setting, value=credentials.redact_value(setting.value))
    value = json.loads(setting.value)
    if setting.kind == "entry":
        shown = credentials.redact_all({"name": setting.name} | value)
        del shown["name"]
    else:
        shown = places.access_to(template.place_of(setting.kind, setting.name)).hide(value)
    return (
        setting if shown == value else replace(setting, value=credentials.Hidden(json.dumps(shown, ensure_ascii=False)))
    )


def has_placeholder(setting: Setting) -> bool:
    """Return whether a stored value has REDACTED where a credential would be."""
    return credentials.has_placeholder(setting.value, lambda text: hidden(replace(setting, value=text)).value)


def subject(setting: Setting) -> tuple[str, str]:
    """Return what a setting is about, whichever of its names was used."""
    option = names.find(setting.name) if setting.kind == "arg" else None
    kind = "env" if setting.kind == "entry" else setting.kind
    return kind, str(option.field or option.flag) if option else setting.name


def is_master(setting: Setting) -> bool:
    """Return whether the setting gives --master a value."""
    return (setting.kind, setting.name) == ("arg", "master") and bool(setting.value)


def merged(older: Iterable[Setting], newer: Settings) -> Settings:
    """Return the older settings that `newer` does not replace, followed by `newer`."""
    taken = set(map(subject, newer))
    without_gates = Setting("arg", GATES.name, None) in newer
    if any(setting.kind == "server" for setting in newer):
        older = (s for s in older if not is_master(s))  # the new server has been written over it
    kept = (s for s in older if subject(s) not in taken and not (without_gates and s.name.startswith("featureGates.")))
    return (*kept, *newer)


def distinct(settings: Iterable[Setting]) -> Settings:
    """Drop repeated settings, and refuse two values for one subject."""
    seen: dict[tuple[str, str], Setting] = {}
    for setting in settings:
        if seen.setdefault(subject(setting), setting).value != setting.value:
            raise Refused(f"{setting.name} is given twice, with different values", "give it once")
    return tuple(seen.values())


def _printable(name: str, text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise Refused(f"the value of {name} is not UTF-8 text")
    return text
