"""Settings from the record or a file, which may come from another version and lack their credentials."""

import json
from dataclasses import dataclass, field, replace

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Place, Setting, Settings
from kubectl_kproxy.options import names, table
from kubectl_kproxy.options.configuration import MODE
from kubectl_kproxy.plan import edits, planner, settings, template, template_settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import variables
from kubectl_kproxy.syntax.credentials import as_hidden, is_redacted

_FOLLOW_THE_MODE = {table.for_role(role, "iptables").flag for role in table.ROLES}
_GIVE_AGAIN = {"arg": "kubectl kproxy set-arg {}=...", "env": "kubectl kproxy set-env {}=..."}


@dataclass
class SortedOut:
    """Settings, sorted by whether they can be applied to an installation."""

    usable: Settings = ()
    # Those that are missing, and cannot be put back without their credential.
    withheld: Settings = ()
    # Those that this version does not take.
    dropped: Settings = ()
    findings: list[Finding] = field(default_factory=list)


def sort_out(live: Installation, wanted: Settings) -> SortedOut:
    """Sort settings by whether they can be applied, with a warning for each that cannot."""
    result = SortedOut()
    groundwork = tuple(s for s in _groundwork(wanted) if not (is_redacted(s.value) or is_dropped(s, live)))
    prepared = planner.plan(live, groundwork).target
    has_master = any(map(settings.is_master, wanted))
    for setting in wanted:
        if setting.kind == "server" and has_master:
            continue  # --master beats it
        if is_redacted(setting.value):
            if is_redacted(revealed(setting, live).value):
                message = f"{setting.name} contains a credential, which is never stored, so you must give it again"
                result.findings.append(
                    Finding(
                        "warning",
                        message,
                        _GIVE_AGAIN.get(setting.kind, "add the value to the settings file").format(setting.name),
                        reason=FindingReason.CREDENTIAL_NEEDED,
                    )
                )
                result.withheld += (setting,)
        elif setting.value is not None and is_dropped(setting, live):
            message = f"kube-proxy {live.version} does not support {setting}, so it is skipped"
            result.findings.append(
                Finding(
                    "warning",
                    message,
                    f"see: kubectl kproxy explain {setting.name}",
                    reason=FindingReason.NOT_IN_VERSION,
                )
            )
            result.dropped += (setting,)
        elif setting.kind == "arg" and not live.obstacle and (error := refusal(prepared, setting)):
            result.findings.append(
                Finding(
                    "warning",
                    f"{error.message}, so {setting} is skipped",
                    error.hint,
                    reason=FindingReason.DOES_NOT_FIT,
                )
            )
            result.dropped += (setting,)
        else:
            result.usable += (setting,)
    return result


def refusal(live: Installation, setting: Setting) -> Refused | None:
    """Return why the setting cannot be written, or None if it can."""
    try:
        planner.plan(live, (setting,))
    except Refused as error:
        return error
    return None


def holds(live: Installation, setting: Setting) -> bool:
    """Return whether the installation already has the setting."""
    try:
        return not planner.plan(live, (setting,)).edits
    except Refused:
        return False


def news(live: Installation, asked: Settings, recorded: Settings) -> Settings:
    """Return the settings, already in place, that the record lacks or contradicts.

    An unset option that is absent anyway is not recorded, so that a later value is not removed.
    """
    earlier = {settings.subject(setting): setting for setting in recorded}

    def is_new(setting: Setting) -> bool:
        old = earlier.get(settings.subject(setting))
        return not holds(live, old) if old else setting.value is not None

    return tuple(filter(is_new, asked))


def plan(live: Installation, asked: Settings, recorded: Settings) -> Plan:
    """Plan `asked`. Recorded settings that mean "in the current mode's section" follow a new mode."""
    plain = planner.plan(live, asked)
    if plain.target.best_guess.mode == live.best_guess.mode:
        return plain
    following = [
        setting
        for setting in settings.merged(recorded, asked)[: -len(asked)]
        if (setting.kind == "arg" and setting.name in _FOLLOW_THE_MODE)
        and holds(live, setting)
        and not (holds(plain.target, setting) or refusal(plain.target, setting))
    ]
    result = planner.plan(live, (*asked, *following)) if following else plain
    for setting in following:
        result.note(f"{setting} was set earlier, and is kept", FindingReason.MODE_SWITCH)
    return result


def _groundwork(wanted: Settings) -> Settings:
    """Return the settings that decide where an option goes and what it means."""
    return tuple(setting for setting in wanted if setting.kind != "arg" or setting.name == MODE.name)


def revealed(setting: Setting, live: Installation) -> Setting:
    """Return the setting with its credential, if the live objects still have that. The record never does."""
    if not is_redacted(setting.value):
        return setting
    if setting.kind == "env":
        value = live.environment().get(setting.name, "")
    elif setting.kind == "entry":
        entry = edits.read(live, Place("env", live.container["name"], (setting.name,))) or {}
        value = json.dumps({key: item for key, item in entry.items() if key != "name"}, ensure_ascii=False)
    elif setting.is_json:
        place = template.place_of(setting.kind, setting.name)
        is_there = edits.holds(live, place, as_hidden(json.loads(str(setting.value))))
        return template_settings.from_stored(place, edits.read(live, place)) if is_there else setting
    else:
        option = names.find(setting.name)
        value = option.text(live.best_guess.value(option)) if option else ""
    found = replace(setting, value=value)
    return found if settings.hidden(found) == settings.hidden(setting) else setting


def is_dropped(setting: Setting, live: Installation) -> bool:
    """Return whether this version of kube-proxy rejects the setting."""
    try:
        if setting.kind == "arg":
            option = names.resolve(setting.name)
            text = option.text(option.default) if variables.references(str(setting.value)) else str(setting.value)
            settings.check_value(option, text, live.version)
    except Refused:
        return True
    return False


def missing(live: Installation, usable: Settings) -> Settings:
    """Return the settings that the installation lacks. Options are compared with the wanted mode and variables set."""
    if not planner.plan(live, usable).edits:
        return ()  # a later setting may have overridden an earlier one
    groundwork = _groundwork(usable)
    prepared = planner.plan(live, groundwork).target
    return tuple(s for s in usable if planner.plan(live if s in groundwork else prepared, (s,)).edits)
