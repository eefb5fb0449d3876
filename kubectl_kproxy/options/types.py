"""Value types. A value is held in the form that it has in the config file."""

import json
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from kubectl_kproxy.options import addresses
from kubectl_kproxy.syntax.duration import nanoseconds


@dataclass(frozen=True)
class Type:
    """How values of one type are parsed, formatted and compared."""

    name: str
    in_file: tuple[type, ...]
    # From the text of a flag. Raises ValueError with what was expected.
    parse: Callable[[str], Any]
    text: Callable[[Any], str] = str
    # Values that mean the same have the same key.
    key: Callable[[Any], Hashable] = lambda value: value
    # Whether a flag that is given twice adds up.
    repeats: bool = False

    def fits(self, value: Any) -> bool:
        """Return whether the value has the right shape, down to a list's items."""
        try:
            return type(value) in self.in_file and self.text(value) is not None
        except (KeyError, TypeError):
            return False

    def decode(self, value: Any) -> Any:
        """Check a value from the config file as kube-proxy's decoder does."""
        if not self.fits(value):
            if self.in_file == (str,):
                raise ValueError(f"expected a {self.name}, so quote it")
            raise ValueError(f"expected a {self.name}" + (", not a string" if isinstance(value, str) else ""))
        self.parse(self.text(value))
        return value


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError("expected true or false")
    return text.lower() in ("true", "t", "1")


def _integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?(0[xX][0-9a-fA-F]+|0[0-7]*|[1-9][0-9]*)", text):
        raise ValueError("expected a whole number")
    number = int(text, 8) if re.fullmatch(r"[-+]?0[0-7]+", text) else int(text, 0)
    if not -(2**31) <= number < 2**31:
        raise ValueError("expected a number that fits in 32 bits")
    return number


def _number(text: str) -> float:
    if not re.fullmatch(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text) or abs(float(text)) > 3.4e38:
        raise ValueError("expected a number")
    return int(float(text)) if float(text).is_integer() else float(text)


def _duration(text: str) -> str:
    nanoseconds(text)
    return "0s" if text == "0" else text


def _quantity(text: str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]*)?)(?:([kMGT])|([KMGT])i)?", text)
    if not match:
        raise ValueError("expected a size, such as 64Ki")
    scale: int = 1000 ** (" kMGT".index(match[2] or " ")) * 1024 ** (" KMGT".index(match[3] or " "))
    return round(float(match[1]) * scale)


def _checked_quantity(text: str) -> str:
    _quantity(text)
    return text


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _gates(text: str) -> dict[str, bool]:
    pairs = [item.partition("=") for item in _items(text)]
    if not all(name and equals for name, equals, _ in pairs):
        raise ValueError("expected Name=true or Name=false, separated by commas")
    return {name.strip(): _boolean(value.strip()) for name, _, value in pairs}


def _vmodule(text: str) -> list[dict[str, Any]]:
    matches = [re.fullmatch(r"([^=]+)=([0-9]{1,9})", item) for item in _items(text)]
    if not all(matches):
        raise ValueError("expected file=level, separated by commas")
    return [{"filePattern": match[1], "verbosity": int(match[2])} for match in matches if match]


def _vmodule_text(value: list[dict[str, Any]]) -> str:
    return ",".join(f"{item['filePattern']}={item['verbosity']}" for item in value)


def _gates_text(value: dict[str, bool]) -> str:
    return ",".join(f"{name}={str(on).lower()}" for name, on in value.items())


def _period_text(value: str | int) -> str:
    return value if isinstance(value, str) else f"{value}ns"


def _comparable(value: Any) -> Hashable:
    """Return a comparison key for a value of unknown type. kube-proxy reports a duration in its own spelling."""
    try:
        return nanoseconds(value)
    except (ValueError, TypeError, AttributeError):
        return json.dumps(value, sort_keys=True)


def endpoint(default_port: int) -> Type:
    """Return the type of an IP address with an optional port."""
    return Type("ip:port", (str,), str, key=lambda value: value and addresses.endpoint(value, default_port))


BOOLEAN = Type("boolean", (bool,), _boolean, lambda value: str(value).lower())
INTEGER = Type("whole number", (int,), _integer)
# kube-proxy holds it in 32 bits.
NUMBER = Type("number", (int, float), _number, key=lambda value: float(f"{value:.6g}"))
STRING = Type("string", (str,), str)
HOSTNAME = Type("string", (str,), str, key=lambda value: value.strip().lower())
DURATION = Type("duration", (str,), _duration, key=nanoseconds)
DURATION_OR_NANOSECONDS = Type("duration", (str, int), _duration, _period_text, lambda v: nanoseconds(_period_text(v)))
QUANTITY = Type("size", (str, int), _checked_quantity, key=lambda value: _quantity(str(value)))
LIST = Type("list", (list,), _items, ",".join, tuple, repeats=True)
GATES = Type("map of booleans", (dict,), _gates, _gates_text, lambda value: frozenset(value.items()), repeats=True)
VMODULE = Type("list of file=level", (list,), _vmodule, _vmodule_text, _vmodule_text, repeats=True)
ANY = Type("value", (bool, int, float, str, list, dict), str, json.dumps, _comparable)
