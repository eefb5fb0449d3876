"""Keeping credentials out of everything that is printed or recorded."""

import re
from typing import Any

HIDDEN = "REDACTED"
# Go takes the last @ as the end of the user info.
_PASSWORD = re.compile(r'(://[^\s:/@"]*:)[^\s"]+@')
# A proxy's address needs no scheme. Its port tells it from a user's name such as oidc:ann@corp.example.
_BARE_PASSWORD = re.compile(r"""((?<![^\s="',])[\w.%~+\\-]+:(?!//))\S+@(?!sha256:)(?=[\w.-]+:\d)""")
_TOKEN_AS_USER = re.compile(r'(://)[^\s:/@"]+@')
_SECRET_NAME = re.compile(r"TOKEN|PASSWORD|PASSWD|SECRET|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY", re.IGNORECASE)


def redact(text: str) -> str:
    if "@" not in text:
        return text
    for pattern in (_PASSWORD, _BARE_PASSWORD, _TOKEN_AS_USER):
        text = pattern.sub(rf"\1{HIDDEN}@", text)
    return text


def redact_variable(name: str, value: str) -> str:
    if value and _SECRET_NAME.search(name) and not name.upper().endswith(("_FILE", "_PATH")):
        return HIDDEN
    if name.lower().endswith("_proxy") and "@" in value:
        # The whole value is one address, so its password may hold spaces too.
        return re.sub(r"^((?:\w+://)?(?:[^:@]*:)?).*@", rf"\1{HIDDEN}@", value, flags=re.DOTALL)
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
