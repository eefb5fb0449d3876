"""Turns settings into edits, at the places where they take effect."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import NEWEST_READ, Edit, Finding, Node, Path, Place, Setting, Settings, dig
from kubectl_kproxy.options import kernel, names, table, validation
from kubectl_kproxy.options.configuration import GATES, MODE, Configuration
from kubectl_kproxy.options.gates import NFTABLES
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import edits, places, settings, template
from kubectl_kproxy.plan.installation import Broken, Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import go_yaml, variables
from kubectl_kproxy.syntax.credentials import is_redacted
from kubectl_kproxy.syntax.image import Image
from kubectl_kproxy.syntax.no_proxy import as_address

# Values with $(NAME) are checked as they would be on such a node.
ANY_NODE = Node("node", addresses=("192.0.2.1",))


@dataclass
class Plan:
    """Edits, and the installation that they lead to."""

    target: Installation
    edits: list[Edit] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def put(self, place: Place, value: Any) -> None:
        """Write a value at a place, unless it is already there."""
        if not places.access_to(place).same(edits.read(self.target, place), value):
            self.target, edit = edits.make(self.target, place, value)
            self.edits.append(edit)

    def put_in_container(self, kind: Any, name: str, value: Any) -> None:
        """Write a flag or a variable of kube-proxy's container."""
        self.put(Place(kind, self.target.container["name"], (name,)), value)

    def note(self, message: str, reason: FindingReason) -> None:
        """Add a note for the operator."""
        self.findings.append(Finding("note", message, reason=reason))


def plan(installation: Installation, asked: Settings) -> Plan:
    """Return the edits that give the installation these settings."""

    def order(setting: Setting) -> tuple[int, bool]:
        """Sort by dependency: the image decides the version, variables decide $(NAME), the mode decides the section."""
        return list(_STEPS).index(settings.subject(setting)[0]), setting.name != MODE.name

    draft = Plan(installation)
    for setting in sorted(asked, key=order):
        if is_redacted(setting.value):
            raise Refused(f"{setting.name} contains a credential, which is never stored", "give the value again")
        _STEPS[setting.kind](draft, setting, asked)
    _follow_in_init_containers(draft, asked)
    if (draft.target.workload, draft.target.configmaps) == (installation.workload, installation.configmaps):
        return Plan(installation, [], draft.findings)
    return draft


def options_touched(target: Installation, asked: Settings, made: Sequence[Edit]) -> list[Option]:
    """Return the options whose running values show that a change took effect."""
    if target.obstacle:
        return []
    found = [target.configuration.effective(names.resolve(s.name)) for s in asked if s.kind == "arg"]
    for edit in made:
        option = names.find(str(edit.place)) if edit.place.kind in ("field", "flag") else None
        if not option and edit.place.kind == "field" and edit.after is not None and target.version.is_beyond_table:
            # kube-proxy ignores a key that it does not know, so only its own report shows that it took one.
            option = table.unlisted(str(edit.place)) if edit.place.path[1] != "clusters" else None
        if option:
            found.append(target.configuration.effective(option))
    return list({option.field or option.flag: replace(option, pinned=False) for option in found}.values())


def places_touched(target: Installation, asked: Settings) -> list[Place]:
    """Return the parts of a pod's spec that show whether it has these settings."""
    name = target.container["name"]
    found = [Place("env", name, (setting.name,)) for setting in asked if setting.kind in ("env", "entry")]
    found += [Place("flag", name, (option.flag,)) for option in options_touched(target, asked, ()) if option.flag]
    found += [Place("image", name) for setting in asked if setting.kind in ("image", "repository")]
    if any(setting.kind == "server" for setting in asked):
        found += filter(None, [target.server()[0]])
    return found


def _image(draft: Plan, setting: Setting, _: Settings) -> None:
    old = draft.target.container["image"]
    new = setting.value if setting.kind == "image" else str(Image.parse(old).moved_to(str(setting.value)))
    spec = draft.target.template["spec"]
    for container in [*spec["containers"], *spec.get("initContainers", [])]:
        if container["image"] == old or container["name"] in draft.target.init_lines:
            draft.put(Place("image", container["name"]), new)


def _variable(draft: Plan, setting: Setting, _: Settings = ()) -> None:
    # The API server drops an empty value.
    value = {"value": variables.escape(setting.value)} if setting.value else {}
    draft.put_in_container("env", setting.name, None if setting.value is None else {"name": setting.name} | value)


def _entry(draft: Plan, setting: Setting, _: Settings) -> None:
    draft.put_in_container("env", setting.name, {"name": setting.name} | json.loads(str(setting.value)))


def _part(draft: Plan, setting: Setting, _: Settings) -> None:
    place = template.place_of(setting.kind, setting.name)
    if place.path == ("containers", draft.target.container["name"]):
        raise Refused(f"{place.path[1]} is kube-proxy's own container", "put its fields under `container`, not `pod`")
    draft.put(place, setting.value and json.loads(setting.value))


def _server(draft: Plan, setting: Setting, _: Settings) -> None:
    place, address = draft.target.server()
    if error := draft.target.obstacle:
        # The hidden settings may name a kubeconfig, beside which the variables do nothing.
        if "master" not in draft.target.line.values():
            raise Refused(
                error.message, f"this flag overrides any kubeconfig: kubectl kproxy set-arg master={setting.value}"
            )
        place = Place("flag", draft.target.container["name"], ("master",))
        address = ""
    if address == setting.value:
        return
    if place:
        draft.put(place, [setting.value] if place.kind == "flag" else setting.value)
    else:
        url = urlsplit(str(setting.value))
        _variable(draft, Setting("env", "KUBERNETES_SERVICE_HOST", url.hostname))
        _variable(draft, Setting("env", "KUBERNETES_SERVICE_PORT", str(url.port or 443)))


def _unlisted(draft: Plan, name: str, text: str) -> None:
    config = draft.target.configuration
    if not config.version.is_beyond_table:
        names.resolve(name)
    if config.file is None:
        draft.put_in_container("flag", name, [text])
    elif "-" in name:
        raise Refused(
            f"kube-proxy ignores most flags when --config is set, and may ignore --{name}",
            "use the option's field name from the config file",
        )
    else:
        option = table.unlisted(name)
        try:
            value = go_yaml.load(text)
        except ValueError as error:
            raise Refused(f'invalid value "{text}" for {name}: {error}', "the value is read as YAML") from None
        draft.put(_field(draft, option.path), value)
    message = (
        f"{name} is not an option in Kubernetes up to 1.{NEWEST_READ}, so only the canary can check it, "
        "and `apply` will not restore it"
    )
    draft.findings.append(Finding("note", message, reason=FindingReason.UNKNOWN_VERSION))


def _stray(draft: Plan, setting: Setting, _: Settings) -> None:
    if setting.value is not None:
        _unlisted(draft, setting.name, setting.value)
        return
    config = draft.target.configuration
    count = len(draft.edits)
    draft.put_in_container("flag", setting.name.replace("_", "-"), None)
    for path, _value in validation.ignored_keys(config.file, config.version):
        if ".".join(map(str, path)) == setting.name:
            _remove_ignored(draft, path)
    if len(draft.edits) == count:
        names.resolve(setting.name)


def _argument(draft: Plan, setting: Setting, asked: Settings) -> None:
    named = names.resolve(setting.name)
    if (
        named.beats_file
        and not named.pinned
        and draft.target.obstacle
        and not isinstance(draft.target.obstacle, Broken)
    ):
        _beside_unseen_file(draft, named, setting.value)
        return
    before = draft.target.configuration
    option = before.effective(names.resolve(setting.name))
    gates = before.value(GATES)
    if setting.value is None and option is GATES and isinstance(gates, dict) and gates:
        # One by one, so that no edit covers the place of another.
        for gate in map(table.gate, gates):
            if all(other.name != gate.name for other in asked):
                _unset(draft, gate)
    elif setting.value is None:
        _unset(draft, option)
    else:
        _set(draft, option, setting.value)
    if before.mode != draft.target.configuration.mode:
        _follow_mode(draft, before.mode, asked)


def _beside_unseen_file(draft: Plan, option: Option, text: str | None) -> None:
    """Set a flag that beats the config file, when that file cannot be read."""
    if text is not None:
        expanded = variables.expand(text, draft.target.environment(ANY_NODE))
        settings.check_value(option, expanded, draft.target.version, as_flag=True)
    draft.put_in_container("flag", option.name, None if text is None else [text])


def _follow_in_init_containers(draft: Plan, asked: Settings) -> None:
    """Copy changed kernel options to init containers, which set up the kernel from their own flags."""
    named = {names.resolve(setting.name).flag for setting in asked if setting.kind == "arg"}
    options = [option for option in kernel.OPTIONS if option.flag in named]
    if not options or draft.target.obstacle:
        return
    for container, line in draft.target.init_lines.items():
        main = draft.target.configuration
        own = Configuration(draft.target.version, line.values())
        if "config" in own.flags:
            if own.flags["config"] != main.flags.get("config"):
                message = (
                    f"the init container {container} configures the kernel from its own file, which is not changed"
                )
                draft.findings.append(
                    Finding("warning", message, "make the same change in that file", FindingReason.NO_EFFECT)
                )
            continue
        for option in options:
            value, source = main.lookup(option)
            if not option.same(value, own.value(option)):
                draft.put(
                    Place("flag", container, (option.name,)), None if source == "default" else [option.text(value)]
                )
        if main.mode == "nftables" and not NFTABLES.is_on(own):
            gates = [*own.flags.get(GATES.name, []), f"{NFTABLES.name}=true"]
            draft.put(Place("flag", container, (GATES.name,)), [",".join(gates)])


def _set(draft: Plan, option: Option, text: str) -> None:
    config = draft.target.configuration
    as_flag = config.file is None or (option.beats_file and not (option.pinned and option.has_field(config.version)))
    if references := variables.references(text):
        if not as_flag:
            hint = "use an address that is valid on every node, such as 0.0.0.0" if "address" in option.name else ""
            raise Refused(f"{option.name} goes into the config file, where $({references[0]}) is not expanded", hint)
        if unknown := [name for name in references if name not in draft.target.environment(ANY_NODE)]:
            raise Refused(f"the container has no variable {unknown[0]} whose value can be known")
    settings.check_value(
        option, variables.expand(text, draft.target.environment(ANY_NODE)), config.version, as_flag=as_flag
    )
    if text == "" and option.default:
        draft.note(
            f"an empty {option.name} means the default, {option.text(option.default)}. It does not disable the option",
            FindingReason.MEANS_DEFAULT,
        )
    if as_flag:
        if option.type.name == "ip:port" and (bare := as_address(text)):
            # The file adds the default port itself, where a flag would take it from --metrics-port.
            text = f"{f'[{bare}]' if bare.version == 6 else bare}:{option.default.rpartition(':')[2]}"
        _set_flag(draft, option, text)
        return
    value = option.type.parse(text)
    if option.zero_is_default and option.means_default(value) and not option.same(value, option.default):
        draft.note(f"the config file turns {option.name}={text} into {option.default}", FindingReason.MEANS_DEFAULT)
    if not option.same(edits.read(draft.target, _field(draft, option.path)), value):
        _put_field(draft, option.path, value)
    _remove_rivals(draft, option)


def _set_flag(draft: Plan, option: Option, text: str | None) -> None:
    config = draft.target.configuration
    if option.gate:
        gates = config.value(GATES)
        gates = (gates if isinstance(gates, dict) else {}) | {option.gate: text and text == "true"}
        if gates[option.gate] is not config.value(option):
            _set_flag(draft, GATES, GATES.text({name: on for name, on in gates.items() if on is not None}) or None)
    elif flag := config.flag_for(option):
        value, source = config.lookup(option)
        is_literal = text is not None and not variables.references(text)
        if not (is_literal and source == "flag" and option.same(value, option.type.parse(str(text)))):
            draft.put_in_container("flag", flag, None if text is None else [text])
    elif text is not None:
        raise Refused(
            f"{option.name} has no flag in kube-proxy {config.version}, and this kube-proxy runs without --config"
        )


def _unset(draft: Plan, option: Option) -> None:
    config = draft.target.configuration
    if config.file is None:
        _set_flag(draft, option, None)
    elif option.field:
        value = edits.read(draft.target, _field(draft, option.path))
        # kubeadm writes every key, and would bring back one that only says what the default is.
        is_filler = option.means_default(value) or option.same(value, option.default)
        rejected = any(option.name in fault.names for fault in validation.faults(config))
        if rejected or not is_filler:
            _put_field(draft, option.path, None)
    _remove_rivals(draft, option)


def _remove_rivals(draft: Plan, option: Option) -> None:
    """Remove what would beat the file's value, or only look as if it did."""
    config = draft.target.configuration
    flag = option.flag or config.flag_for(option)
    if flag and (config.file is not None or not option.has_flag(config.version)):
        draft.put_in_container("flag", flag, None)
    if option.gate and config.file is not None and GATES.name in config.flags:
        kept = [item for text in config.flags[GATES.name] for item in text.split(",")]
        rest = [item for item in kept if item.partition("=")[0].strip() != option.gate]
        if rest != kept:
            draft.put_in_container("flag", GATES.name, [",".join(rest)] if rest else None)
    for path, _ in validation.ignored_keys(config.file, config.version):
        meant = validation.misspelled(path, config.version)
        if meant and meant.field == option.field:
            _remove_ignored(draft, path)


def _remove_ignored(draft: Plan, path: Path) -> None:
    """Remove an ignored key, and the misspelled section around it if that holds nothing else."""
    while len(path) > 1 and path[:-1] not in validation.SECTIONS:
        if len(dig(draft.target.configuration.file, *path[:-1])) > 1:
            break
        path = path[:-1]
    _put_field(draft, path, None)


def _follow_mode(draft: Plan, old_mode: str, asked: Settings) -> None:
    """Carry tuned values over to the new mode's section of the file, which kube-proxy does not do."""
    config = draft.target.configuration
    if config.mode == "nftables" and config.version.minor <= 30:
        _set(draft, validation.NFTABLES_GATE, "true")
    before = replace(config, flags={**config.flags, MODE.name: [old_mode]})
    explicit = {config.effective(names.resolve(s.name)).field for s in asked if s.kind == "arg"}
    for role in table.ROLES:
        old = table.for_role(role, old_mode)
        new = table.for_role(role, config.mode)
        tuned = before.value(old)
        there = config.value(new)
        if new.field in explicit or new.same(tuned, there):
            continue
        is_tuned = before.lookup(old)[1] != "default" and not old.same(tuned, old.default)
        is_free = config.lookup(new)[1] == "default" or new.same(there, new.default)
        if is_tuned and is_free and (config.file is not None or config.flag_for(new)):
            _set(draft, new, old.text(tuned))
            draft.note(f"{old.field}={old.text(tuned)} is copied to {new.field}", FindingReason.MODE_SWITCH)
        else:
            draft.note(
                f"{role} will be {new.text(there)}, not {old.text(tuned)}: {config.mode} reads {new.field}",
                FindingReason.MODE_SWITCH,
            )


def _field(draft: Plan, path: Path) -> Place:
    file = draft.target.config_file
    assert file
    return file.place(path)


def _put_field(draft: Plan, path: Path, value: Any) -> None:
    place = _field(draft, path)
    # Not through `put`: a null reads as absent, yet is fatal for a duration.
    target, edit = edits.make(draft.target, place, value)
    if target.configmaps != draft.target.configmaps:
        draft.target = target
        draft.edits.append(edit)


_STEPS = {
    "pod": _part,
    "container": _part,
    "image": _image,
    "repository": _image,
    "env": _variable,
    "entry": _entry,
    "stray": _stray,
    "arg": _argument,
    "server": _server,
}
