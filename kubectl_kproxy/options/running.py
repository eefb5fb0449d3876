"""Finds an option's value in what a running kube-proxy reports.

/configz has three shapes: Go's field names up to 1.30, a regrouped internal type in 1.31 to 1.35, and the config
file's own names after that. They differ in letter case and in the paths that `Option.internal` lists.
"""

from enum import Enum
from typing import Any

from kubectl_kproxy.model import Json, Reading
from kubectl_kproxy.options.configuration import MODE
from kubectl_kproxy.options.option import Option


class Unseen(Enum):
    """The type of NOT_SHOWN, which stands for a value that the process does not report."""

    NOT_SHOWN = "not shown"


NOT_SHOWN = Unseen.NOT_SHOWN


def value(option: Option, reading: Reading) -> Any:
    """Return the value that the process runs with, or NOT_SHOWN."""
    if option.flag == MODE.flag and reading.mode:
        return reading.mode  # /configz still says ipvs after a silent fall-back
    if option.flag == "hostname-override" and reading.hostname:
        return reading.hostname
    if reading.config is None or not option.field or (option.role and not option.is_read_in(reading.mode)):
        return NOT_SHOWN
    if option.gate:
        return _gate(option.gate, reading.config)
    return _field(option, option.field, reading.config)


def _gate(name: str, config: Json) -> Any:
    gates = _at(config, "featureGates")
    if gates is NOT_SHOWN:
        return None if _at(config, "mode") is not NOT_SHOWN else NOT_SHOWN
    return gates.get(name) if isinstance(gates, dict) else None


def _field(option: Option, field: str, config: Json) -> Any:
    found = _at(config, field)
    if found is NOT_SHOWN and option.internal:
        found = _at(config, option.internal)
    if found is NOT_SHOWN:
        # These are left out when they are empty.
        neighbour = {"vmodule": "logging", "featureGates": "mode"}.get(option.path[-1], "")
        is_omitted = _at(config, neighbour) is not NOT_SHOWN
        return option.default if is_omitted else NOT_SHOWN
    if option.flag == "cluster-cidr" and isinstance(found, list):
        found = ",".join(found)
    if found in (None, ""):
        return option.default
    return found if option.type.fits(found) else NOT_SHOWN


def matches(option: Option, wanted: Any, running: Any) -> bool:
    """Return whether the running value is what kube-proxy makes of the wanted value."""
    if wanted == ["primary"] and running and all(str(item).endswith(("/32", "/128")) for item in running):
        return True
    # Not in the option's type: someone who asks for rr gets it written down.
    if option.flag == "ipvs-scheduler":
        return bool((wanted or "rr") == (running or "rr"))
    return option.same(wanted, running)


def _at(config: Json, path: str) -> Any:
    found: Any = config
    for step in path.lower().split("."):
        if not isinstance(found, dict):
            return NOT_SHOWN
        found = next((item for key, item in found.items() if key.lower() == step), NOT_SHOWN)
    return found
