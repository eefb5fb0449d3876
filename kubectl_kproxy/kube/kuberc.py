"""Which login plugins the user's kuberc allows. kubectl applies it only to its own commands."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Json, Progress
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import go_yaml

_VERSIONS = ("kubectl.config.k8s.io/v1beta1", "kubectl.config.k8s.io/v1alpha1")
_POLICY = "credentialPluginPolicy"
_LIST = "credentialPluginAllowlist"


@dataclass(frozen=True)
class PluginPolicy:
    """The login plugins that a kuberc file allows."""

    file: str = ""
    # None allows all.
    allowed: tuple[str, ...] | None = None

    def check(self, command: str) -> None:
        """Refuse a login plugin that is not allowed."""
        if self.allowed is None or _located(command) in map(_located, self.allowed):
            return
        hint = f"check {_LIST if self.allowed else _POLICY} in that file, or log in another way"
        raise Refused(f"{self.file} does not allow the login plugin {command}", hint)


def load(flag: str | None, environment: Mapping[str, str], progress: Progress) -> PluginPolicy:
    """Read the policy from the kuberc file that kubectl would use."""
    variable = environment.get("KUBERC")
    if environment.get("KUBECTL_KUBERC", "").lower() == "false":
        return PluginPolicy()
    if variable == "off":
        if flag:
            raise Refused("--kuberc cannot be used with KUBERC=off", "remove one of them")
        return PluginPolicy()
    named = flag or variable
    file = named or os.path.expanduser("~/.kube/kuberc")
    try:
        preference = _preference(Path(file).read_bytes())
    except (OSError, ValueError) as error:
        message = f"cannot read the kuberc {file}: {error.strerror if isinstance(error, OSError) else error}"
        if named:
            raise Refused(message, "check --kuberc and KUBERC") from None
        if not isinstance(error, FileNotFoundError):
            progress.finding(
                Finding("warning", message, "fix the file, or set KUBERC=off", FindingReason.KUBERC_UNREADABLE)
            )
        return PluginPolicy()
    try:
        return PluginPolicy(file, _allowed(preference))
    except ValueError as error:
        raise Refused(f"{file}: {error}", "fix the file, or set KUBERC=off") from None


def _preference(data: bytes) -> Json:
    """Return the first document of a known version, since one file can serve several kubectls."""
    documents = [each for each in map(go_yaml.load, re.split("(?m)^(?=---)", go_yaml.decode(data))) if each is not None]
    for each in documents:
        if isinstance(each, dict) and each.get("kind") == "Preference" and each.get("apiVersion") in _VERSIONS:
            return each if each["apiVersion"] == _VERSIONS[0] else {}
    if documents:
        raise ValueError(f"the file has no Preference of {_VERSIONS[0]}")
    return {}


def _allowed(preference: Json) -> tuple[str, ...] | None:
    policy = preference.get(_POLICY) or "AllowAll"
    entries = preference.get(_LIST)
    if policy not in ("AllowAll", "DenyAll", "Allowlist"):
        raise ValueError(f'{_POLICY} is "{policy}", and not AllowAll, DenyAll or Allowlist')
    if policy != "Allowlist":
        if entries is not None:
            raise ValueError(f"{_LIST} needs `{_POLICY}: Allowlist`")
        return () if policy == "DenyAll" else None
    if not entries or not isinstance(entries, list):
        raise ValueError(f"the policy Allowlist needs a list with entries in {_LIST}")
    return tuple(map(_command, entries))


def _command(entry: Any) -> str:
    """Return the command of an allowlist entry. `name` is the older spelling."""
    given = {str(entry[key]) for key in ("command", "name") if isinstance(entry, dict) and entry.get(key)}
    if len(given) != 1:
        raise ValueError(f"each entry of {_LIST} needs one `command`")
    (command,) = given
    if command != os.path.normpath(command):
        raise ValueError(f"write {command} as {os.path.normpath(command)} in {_LIST}")
    return command


def _located(command: str) -> str:
    return shutil.which(command) or command
