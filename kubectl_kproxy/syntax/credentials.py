"""Keeping credentials out of everything that is printed or recorded."""

import re
from typing import Any

HIDDEN = "REDACTED"
# Go takes the last @ as the end of the user info, and a proxy address needs no scheme.
_PASSWORD = re.compile(r"(://[^\s:/@]*:|(?<![^\s=\"',])[\w.%~+\\-]+:(?!//))\S+@(?!sha256:)")
_TOKEN_AS_USER = re.compile(r"(://)[^\s:/@]+@")
_SECRET_NAME = re.compile(r"TOKEN|PASSWORD|PASSWD|SECRET|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY", re.IGNORECASE)


def redact(text: str) -> str:
    if "@" not in text:
        return text
    return _TOKEN_AS_USER.sub(rf"\1{HIDDEN}@", _PASSWORD.sub(rf"\1{HIDDEN}@", text))


def redact_variable(name: str, value: str) -> str:
    if value and _SECRET_NAME.search(name) and not name.upper().endswith(("_FILE", "_PATH")):
        return HIDDEN
    if name.lower().endswith("_proxy") and "@" in value:
        # The whole value is one address, so its password may hold spaces too.
        return redact(re.sub(r"\s", "_", value))
    return redact(value)


def redact_all(value: Any) -> Any:
    """Redact every string in JSON data, and the values of environment entries by their names."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list | tuple):
        return [redact_all(item) for item in value]
    if not isinstance(value, dict):
        return value
    result = {key: redact_all(item) for key, item in value.items()}
    if isinstance(value.get("name"), str) and isinstance(value.get("value"), str):
        result["value"] = redact_variable(value["name"], value["value"])
    return result


def is_redacted(value: object) -> bool:
    return HIDDEN in str(value)
