"""Settings from the record or a file, which may come from another version and lack their credentials."""

from dataclasses import dataclass, field, replace

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Setting, Settings
from kubectl_kproxy.options import names
from kubectl_kproxy.options.configuration import MODE
from kubectl_kproxy.plan import planner, settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax import variables
from kubectl_kproxy.syntax.credentials import is_redacted, redact_variable


@dataclass
class SortedOut:
    usable: Settings = ()
    # Those that are missing, and cannot be put back without their credential.
    withheld: Settings = ()
    # Those that this version does not take.
    dropped: Settings = ()
    findings: list[Finding] = field(default_factory=list)


def sort_out(live: Installation, wanted: Settings) -> SortedOut:
    result = SortedOut()
    for setting in wanted:
        if is_redacted(setting.value):
            if revealed(setting, live) == setting:
                message = f"{setting.name} has a credential, which is never stored, so it must be given again"
                result.findings.append(
                    Finding("warning", message, f"kubectl kproxy set-{setting.kind} {setting.name}=...")
                )
                result.withheld += (setting,)
        elif setting.value is not None and is_dropped(setting, live):
            message = f"kube-proxy {live.version} does not take {setting}, so it is left out"
            result.findings.append(Finding("warning", message, f"see: kubectl kproxy explain {setting.name}"))
            result.dropped += (setting,)
        else:
            result.usable += (setting,)
    return result


def revealed(setting: Setting, live: Installation) -> Setting:
    """The record has no credentials, but the DaemonSet may still have this one."""
    value = live.environment().get(setting.name, "")
    is_same = setting.kind == "env" and redact_variable(setting.name, value) == setting.value
    return replace(setting, value=value) if is_same else setting


def is_dropped(setting: Setting, live: Installation) -> bool:
    try:
        if setting.kind == "arg":
            option = names.resolve(setting.name)
            text = option.text(option.default) if variables.references(str(setting.value)) else str(setting.value)
            settings.check_value(option, text, live.version)
    except Refused:
        return True
    return False


def missing(live: Installation, usable: Settings) -> Settings:
    """Those that the installation lacks. An option is judged with the wanted mode and variables in place."""
    if not planner.plan(live, usable).edits:
        return ()  # a later setting may have overridden an earlier one
    groundwork = tuple(setting for setting in usable if setting.kind != "arg" or setting.name == MODE.name)
    prepared = planner.plan(live, groundwork).target
    return tuple(s for s in usable if planner.plan(live if s in groundwork else prepared, (s,)).edits)
