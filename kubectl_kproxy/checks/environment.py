"""Variables that would cut kube-proxy off from the API server, or that nothing would read."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Json, Settings, listed
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import no_proxy, variables


def review(before: Installation, after: Installation, asked: Settings) -> Iterator[Finding]:
    """Yield findings on the variables that a change sets or removes."""
    old = before.environment()
    new = after.environment()
    for setting in (setting for setting in asked if setting.kind in ("env", "entry")):
        name = setting.name
        if _entries(before, name) != _entries(after, name) and _is_used(before, name):
            yield Finding(
                "objection",
                f"kube-proxy's command line depends on {name}",
                "use set-arg for that option",
                reason=FindingReason.VARIABLE_IN_USE,
            )
        if setting.value is None and name in new:
            yield Finding(
                "objection",
                f"{name} comes from envFrom, so set-env cannot unset it",
                f"set {name}= instead",
                reason=FindingReason.VARIABLE_INHERITED,
            )
        if setting.kind == "env" and setting.value is not None:
            yield from _references(before, after, name, setting.value)
        if name.upper() in ("HTTP_PROXY", "ALL_PROXY") and setting.value:
            yield Finding(
                "note",
                f"{name} has no effect: kube-proxy connects only to the API server, over https",
                reason=FindingReason.NO_EFFECT,
            )
        upper = new.get(name.upper())
        lower = new.get(name.lower())
        if name.upper().endswith("_PROXY") and upper != lower and None not in (upper, lower):
            winner = name.upper() if upper else name.lower()
            yield Finding(
                "warning",
                f"{name.upper()} and {name.lower()} now differ. kube-proxy uses {winner}",
                reason=FindingReason.VARIABLES_DIFFER,
            )
        if name in no_proxy.NAMES:
            yield from _dead_entries(old.get(name, ""), new.get(name, ""))
    yield from _proxied(before, after)


def _references(before: Installation, after: Installation, name: str, value: str) -> Iterator[Finding]:
    order = _names(after)
    used = variables.references(value)
    for other in (other for other in used if other in order):
        if order.index(other) < order.index(name):
            yield Finding(
                "note",
                f"the kubelet replaces $({other}) with the value of {other}",
                reason=FindingReason.VARIABLE_REFERENCE,
            )
        else:
            message = f"$({other}) is not expanded: the kubelet expands only variables that are defined before {name}"
            yield Finding(
                "warning",
                message,
                f"unset {name}, and set it again after {other}",
                reason=FindingReason.VARIABLE_REFERENCE,
            )
    for entry in _entries(before, name):
        sources = [f"$({other})" for other in variables.references(entry.get("value", "")) if other in order]
        if cut := [*(f"its {kind}" for kind in entry.get("valueFrom", ())), *(s for s in sources if s not in value)]:
            yield Finding(
                "warning",
                f"{name} will no longer take its value from {listed(cut)}",
                reason=FindingReason.VARIABLE_REFERENCE,
            )


def _names(installation: Installation) -> list[str]:
    return [entry["name"] for entry in installation.container.get("env", [])]


def _entries(installation: Installation, name: str) -> list[Json]:
    return [entry for entry in installation.container.get("env", []) if entry["name"] == name]


def _is_used(installation: Installation, name: str) -> bool:
    words = " ".join([*installation.container.get("command", []), *installation.container.get("args", [])])
    return bool(re.search(rf"\$[({{]?{re.escape(name)}\b", words))


def _dead_entries(old: str, new: str) -> Iterator[Finding]:
    for entry in sorted(set(no_proxy.split(new)) - set(no_proxy.split(old))):
        try:
            no_proxy.check(entry)
        except Refused as error:
            if not variables.references(entry):
                yield Finding("objection", error.message, error.hint, reason=FindingReason.DEAD_ENTRY)


def _proxied(before: Installation, after: Installation) -> Iterator[Finding]:
    def route(installation: Installation) -> tuple[str, str]:
        server = installation.server()[1]
        # A value that cannot be seen, such as a Secret's, may be any proxy, and may exempt anything.
        unseen = {
            name: "*" if name in no_proxy.NAMES else str(_entries(installation, name))
            for name in _names(installation)
            if name.upper() in ("HTTPS_PROXY", "NO_PROXY")
        }
        try:
            return server, no_proxy.proxy_for(server or "https://unknown.invalid", unseen | installation.environment())
        except ValueError:
            return server, ""

    server, proxy = route(after)
    if proxy and proxy != route(before)[1]:
        host = urlsplit(server).hostname or "API_SERVER"
        message = f"kube-proxy would reach the API server{server and f' ({server})'} through the proxy"
        yield Finding(
            "objection",
            message,
            f"add the API server to NO_PROXY first: kubectl kproxy no-proxy add {host}",
            reason=FindingReason.SERVER_PROXIED,
        )
