"""Settings from the record or a file, which may come from another version and lack their credentials."""

from dataclasses import dataclass, field

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import NEWEST_MINOR, OLDEST_MINOR, Finding, Setting, Settings, Version
from kubectl_kproxy.options import names
from kubectl_kproxy.options.configuration import MODE
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import planner, settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax.credentials import is_redacted, redact_variable


@dataclass
class SortedOut:
    usable: Settings = ()
    # Those that are missing, and cannot be put back without their credential.
    withheld: Settings = ()
    findings: list[Finding] = field(default_factory=list)


def sort_out(live: Installation, wanted: Settings) -> SortedOut:
    result = SortedOut()
    for setting in wanted:
        if is_redacted(setting.value):
            if redact_variable(setting.name, live.environment().get(setting.name, "")) != setting.value:
                message = f"{setting.name} has a credential, which is never stored, so it must be given again"
                result.findings.append(
                    Finding("warning", message, f"kubectl kproxy set-{setting.kind} {setting.name}=...")
                )
                result.withheld += (setting,)
        elif setting.value is not None and is_dropped(setting, live):
            message = f"kube-proxy {live.version} does not take {setting}, so it is left out"
            result.findings.append(Finding("warning", message, f"see: kubectl kproxy explain {setting.name}"))
        else:
            result.usable += (setting,)
    return result


def is_dropped(setting: Setting, live: Installation) -> bool:
    if setting.kind != "arg":
        return False
    option = names.find(setting.name)
    if option is None or not option.exists_in(live.version):
        return True
    try:
        if "$(" not in str(setting.value):
            settings.check_value(option, str(setting.value), live.version)
    except Refused:
        # Only a value that some version takes was dropped; any other is a mistake, and is refused as one.
        return any(_is_valid(option, str(setting.value), minor) for minor in range(OLDEST_MINOR, NEWEST_MINOR + 1))
    return False


def missing(live: Installation, usable: Settings) -> Settings:
    """Those that the installation lacks. Each is judged in the mode that is wanted, which decides where it goes."""
    mode = tuple(setting for setting in usable if (setting.kind, setting.name) == ("arg", MODE.name))
    in_mode = planner.plan(live, mode).target
    return tuple(
        s for s in usable if planner.plan(live if s in mode or s.kind != "arg" else _ready(in_mode, usable), (s,)).edits
    )


def _ready(live: Installation, usable: Settings) -> Installation:
    """With the variables that a value may refer to."""
    return planner.plan(live, tuple(setting for setting in usable if setting.kind == "env")).target


def _is_valid(option: Option, text: str, minor: int) -> bool:
    try:
        settings.check_value(option, text, Version.parse(f"1.{minor}"))
    except Refused:
        return False
    return True
