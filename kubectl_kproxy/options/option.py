"""One option of kube-proxy's."""

from dataclasses import dataclass
from typing import Any

from kubectl_kproxy.model import OLDEST_MINOR, Version
from kubectl_kproxy.options import rules
from kubectl_kproxy.options.types import Type


@dataclass(frozen=True)
class Span:
    """A range of minor versions. Without `last`, it includes every newer version."""

    first: int = OLDEST_MINOR
    last: int | None = None

    def __contains__(self, version: Version) -> bool:
        minor = max(version.minor, OLDEST_MINOR)
        return self.first <= minor and (self.last is None or minor <= self.last)

    def __str__(self) -> str:
        return f"1.{self.first}-1.{self.last}" if self.last else f"1.{self.first}+"


@dataclass(frozen=True)
class Option:
    """A setting of kube-proxy: its flag, its field in the config file, its type and its versions."""

    flag: str | None
    field: str | None
    type: Type
    default: Any
    summary: str
    # What kube-proxy would reject.
    check: rules.Rule = rules.anything
    # What kube-proxy would accept although it is most likely a mistake. --force overrides this.
    caution: rules.Rule = rules.anything
    choices: tuple[str, ...] = ()
    flag_in: Span = Span()
    field_in: Span = Span()
    # Whether the flag still counts next to --config.
    beats_file: bool = False
    # Whether kube-proxy decodes the field and then overwrites it, so that only the flag works.
    field_is_dropped: bool = False
    # Whether the file takes a zero for the default.
    zero_is_default: bool = False
    # The modes that read it; empty for all.
    modes: tuple[str, ...] = ()
    # What it is called in every mode, if each mode has one of its own.
    role: str = ""
    # Where /configz shows it in 1.31 to 1.35, if that is not at the field's path.
    internal: str = ""
    # Why it may not be set.
    forbidden: str = ""
    # Whether it was asked for by its field name, where that means something else than the flag.
    pinned: bool = False

    @property
    def name(self) -> str:
        """The name in messages and in the record."""
        return str(self.field if self.pinned or not self.flag else self.flag)

    @property
    def path(self) -> tuple[str, ...]:
        """The keys that lead to the field."""
        return tuple(self.field.split(".")) if self.field else ()

    @property
    def gate(self) -> str | None:
        """The name of the feature gate, if the option is one."""
        return self.path[1] if self.path[:1] == ("featureGates",) and len(self.path) == 2 else None

    def has_flag(self, version: Version) -> bool:
        """Return whether this version has the flag."""
        return self.flag is not None and version in self.flag_in

    def has_field(self, version: Version) -> bool:
        """Return whether this version obeys the field."""
        return self.field is not None and version in self.field_in and not self.field_is_dropped

    def exists_in(self, version: Version) -> bool:
        """Return whether this version has the flag or the field."""
        return self.has_flag(version) or self.has_field(version)

    def is_read_in(self, mode: str) -> bool:
        """Return whether the option has an effect in this mode."""
        return not self.modes or mode in self.modes

    def require(self, value: Any, version: Version) -> None:
        """Raise ValueError for a value that kube-proxy would reject. Beyond the table, unknown keywords pass."""
        if not self.is_unlisted(value, version):
            self.check(value, version)

    def is_unlisted(self, value: Any, version: Version) -> bool:
        """Return whether the value is an unknown keyword, and the version is too new for us to rule it out."""
        try:
            self.check(value, version)
            self.caution(value, version)
        except ValueError as error:
            return isinstance(error, rules.NoChoice) and version.is_beyond_table
        return False

    def as_choice(self, text: str) -> str:
        """Return the choice that differs from the text only in case, or else the text."""
        return next((choice for choice in self.choices if choice.lower() == text.lower()), text)

    def text(self, value: Any) -> str:
        """Format a value as it is written in a flag."""
        if value is None:
            return ""
        return self.type.text(value) if self.type.fits(value) else str(value)

    def same(self, one: Any, other: Any) -> bool:
        """Return whether two values mean the same, such as 60s and 1m."""
        if not (self.type.fits(one) and self.type.fits(other)):
            return one is None and other is None
        try:
            return self.type.key(one) == self.type.key(other)
        except (ValueError, KeyError, TypeError):
            return bool(one == other)

    def means_default(self, value: Any) -> bool:
        """Return whether kube-proxy replaces this value with the default when it loads the file."""
        if value in (None, [], {}) or (value == "" and self.type.name != "duration" and str in self.type.in_file):
            return True
        return self.zero_is_default and (self.same(value, 0) or self.same(value, "0s"))
