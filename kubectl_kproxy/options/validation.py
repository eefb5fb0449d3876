"""What kube-proxy would reject or ignore in a whole configuration."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kubectl_kproxy.model import Json, Path, Version, dig
from kubectl_kproxy.options import gates, names, table
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.options.table import BY_FIELD, BY_FLAG
from kubectl_kproxy.options.types import GATES
from kubectl_kproxy.syntax import variables
from kubectl_kproxy.syntax.duration import nanoseconds

API_VERSION = "kubeproxy.config.k8s.io/v1alpha1"
KIND = "KubeProxyConfiguration"
NFTABLES_GATE = gates.NFTABLES.option
SECTIONS = {option.path[:depth] for option in BY_FIELD.values() for depth in range(1, len(option.path))}
_NOT_OURS = ("apiVersion", "kind", "winkernel", "windowsRunAsService")


@dataclass(frozen=True)
class Fault:
    """Something that kube-proxy would exit on. `names` are the options that could fix it."""

    names: tuple[str, ...]
    message: str
    # The NAME=VALUE that was clearly meant, if any. Unsetting the option would lose that value.
    meant: str = ""

    @property
    def fix(self) -> str:
        """What to run to remove the fault."""
        if not self.names:
            return "edit the ConfigMap by hand, then run: kubectl kproxy restart"
        return names.set_arg_command(self.meant or f"{self.names[0]}-")


def faults(config: Configuration) -> list[Fault]:
    """Return everything in the configuration that kube-proxy would exit on."""
    single = [*_in_flags(config), *_in_file(config)]
    single += [fault for fault in _in_values(config) if all(fault.names != other.names for other in single)]
    return single or [*_in_periods(config), *_between_values(config), *_in_gates(config)]


def dead_flags(config: Configuration) -> list[Option]:
    """Return the options whose flags kube-proxy ignores because of --config."""
    return [BY_FLAG[name] for name in config.flags if name in BY_FLAG and not config.counts(BY_FLAG[name])]


def ignored_keys(file: Json | None, version: Version, under: tuple[str, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and value of each key in the file that this version ignores."""
    for key, value in (file or {}).items():
        path = (*under, str(key))
        option = BY_FIELD.get(".".join(path))
        if path[0] in _NOT_OURS or (option and option.path == path and option.has_field(version)):
            continue
        if isinstance(value, dict) and value:
            yield from ignored_keys(value, version, path)
        elif path not in SECTIONS:
            yield path, value


def misspelled(path: Path, version: Version) -> Option | None:
    """Return the option that an ignored key was probably meant to be."""
    option = names.find(".".join(map(str, path)))
    if option and option.has_field(version):
        return option
    # The right name in the wrong section. A section that only one mode reads is the less likely.
    alike = [each for each in BY_FIELD.values() if each.path[-1] == path[-1] and each.has_field(version)]
    general = [each for each in alike if not each.modes]
    return general[0] if len(path) == 1 and len(general) == 1 else None


def _in_flags(config: Configuration) -> Iterator[Fault]:
    for name, texts in config.flags.items():
        option = BY_FLAG.get(name)
        if option is None or not option.has_flag(config.version):
            if option or config.version.known:
                yield Fault((name,), f"kube-proxy {config.version} has no flag --{name}")
            continue
        for text in texts:
            try:
                if not variables.references(text):
                    option.type.parse(text)
            except ValueError as error:
                yield Fault((name,), f'invalid value "{text}" for {name}: {error}')


def _in_file(config: Configuration) -> Iterator[Fault]:
    if config.file is None:
        return
    group = config.file.get("apiVersion")
    if not group or (config.version.known and group != API_VERSION) or config.file.get("kind") != KIND:
        yield Fault((), f"the config file lacks `apiVersion: {API_VERSION}` or `kind: {KIND}`")
    for section in sorted(SECTIONS):
        if not isinstance(dig(config.file, *section, default={}), dict):
            yield Fault((), f"{'.'.join(section)} in the config file is not a mapping")
    for option in BY_FIELD.values():
        parent = dig(config.file, *option.path[:-1])
        if not option.has_field(config.version) or not isinstance(parent, dict) or option.path[-1] not in parent:
            continue
        value = parent[option.path[-1]]
        is_nullable = option.type.name != "duration" or str(option.flag).startswith(("conntrack-tcp", "log-"))
        try:
            if value is not None or not is_nullable:
                option.type.decode(value)
        except ValueError as error:
            message = f'invalid value "{"null" if value is None else value}" for {option.field}: {error}'
            yield Fault((option.name,), message, _meant(option, str(option.field), value, config.version))


def _in_values(config: Configuration) -> Iterator[Fault]:
    for option in table.OPTIONS:
        value, source = config.lookup(option)
        is_per_node = source == "flag" and variables.references(str(value))
        if source == "default" or is_per_node or not option.type.fits(value):
            continue
        try:
            if option.is_read_in(config.mode) or option.flag == "iptables-masquerade-bit":
                option.require(value, config.version)
        except ValueError as error:
            message = f'invalid value "{option.text(value)}" for {option.name}: {error}'
            yield Fault((option.name,), message, _meant(option, option.name, value, config.version))


def _meant(option: Option, name: str, value: Any, version: Version) -> str:
    """Return `name=VALUE` for the valid value that differs from this one only in quotes, case or spaces, or ""."""
    if not isinstance(value, str) or option.type is GATES:  # gates are set one by one, inside a mapping
        return ""
    text = option.as_choice(value.strip())
    try:
        parsed = option.type.parse(text)
        option.check(parsed, version)
        option.caution(parsed, version)
    except ValueError:
        return ""
    return f"{name}={option.text(parsed)}" if text else ""


def _in_periods(config: Configuration) -> Iterator[Fault]:
    # Up to 1.30, the periods of iptables are validated in every mode.
    modes = {config.mode, "iptables"} if config.version.minor <= 30 else {config.mode}
    for mode in sorted(modes):
        longest, shortest = (table.for_role(role, mode) for role in ("syncPeriod", "minSyncPeriod"))
        periods = [str(config.value(longest)), str(config.value(shortest))]
        if not variables.references("".join(periods)) and nanoseconds(periods[0]) < nanoseconds(periods[1]):
            message = f"{longest.name} ({periods[0]}) is below {shortest.name} ({periods[1]})"
            yield Fault((longest.name, shortest.name), message)


def _between_values(config: Configuration) -> Iterator[Fault]:
    def value(flag: str) -> Any:
        return config.value(BY_FLAG[flag])

    needed = {"BridgeInterface": "pod-bridge-interface", "InterfaceNamePrefix": "pod-interface-name-prefix"}
    if (flag := needed.get(value("detect-local-mode"))) and not value(flag):
        yield Fault(("detect-local-mode", flag), f"detect-local-mode={value('detect-local-mode')} needs {flag}")
    if value("vmodule") and value("logging-format") == "json":
        yield Fault(("vmodule", "logging-format"), "vmodule works only with logging-format=text")


def _in_gates(config: Configuration) -> Iterator[Fault]:
    for gate in gates.GATES:
        if config.version.readable and config.version.minor < gate.first and config.value(gate.option) is not None:
            message = (
                f"kube-proxy {config.version} does not have the feature gate {gate.name}, which was added "
                f"in 1.{gate.first}"
            )
            yield Fault((gate.option.name,), message)
        elif config.mode == gate.mode and not gate.is_on(config):
            yield Fault(("proxy-mode", gate.option.name), f"{gate.mode} mode needs the feature gate {gate.name}")
    for option in BY_FLAG.values():
        is_alpha = option.path[:2] == ("logging", "options") and not option.same(config.value(option), option.default)
        if is_alpha and not any(config.value(table.gate(name)) for name in ("LoggingAlphaOptions", "AllAlpha")):
            yield Fault((option.name,), f"{option.name} needs feature-gates=LoggingAlphaOptions=true")
