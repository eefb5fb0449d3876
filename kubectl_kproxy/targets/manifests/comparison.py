"""The settings that manifests stand for, to compare with a cluster's objects or with its running processes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kubectl_kproxy.model import Reading, Setting, Settings
from kubectl_kproxy.options import running, table
from kubectl_kproxy.options.configuration import GATES, Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import comparison, drift
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.targets.manifests.source import Source

# What kubeadm adds to the KubeProxyConfiguration of its own configuration.
_FILLED_BY_KUBEADM = ("kubeconfig", "cluster-cidr", "bind-address")


@dataclass(frozen=True)
class Comparison:
    """How a cluster's objects differ from manifests."""

    # What the manifests set, and which settings would make the cluster agree with them.
    stated: Settings
    missing: Settings
    # What only the cluster's pod template has, each with the setting that removes it. A sync leaves those alone.
    surplus: dict[Setting, Setting]


def compare(source: Source, live: Installation) -> Comparison:
    """Compare the objects that the manifests hold with the live ones, by meaning."""
    own = source.installation
    config = own.configuration
    # A ConfigMap's file is replaced as a whole, so an option that it lacks has to be at its default.
    options = [each for option in _options(source) for each in _differences(option, config, live.configuration)]
    in_template = comparison.compare_templates(live, own)
    missing = [*options, *(each for each in in_template if each.value is not None)]
    if own.container["image"] != live.container["image"]:
        missing.append(Setting("image", "", own.container["image"]))
    if own.server()[1] not in ("", live.server()[1]) and _states_server(source):
        missing.append(Setting("server", "", own.server()[1]))
    removals = {each.name: each for each in in_template if each.value is None}
    surplus = {each: removals[each.name] for each in comparison.compare_templates(own, live) if each.name in removals}
    return Comparison(stated(source), tuple(missing), surplus)


def stated(source: Source) -> Settings:
    """Return what the manifests set: the options that are not at their defaults, and all of the pod template."""
    own = source.installation
    config = own.configuration
    blank = Configuration(config.version, {})
    found = [
        setting
        for option in _options(source)
        if _is_in_manifests(source, option) and config.lookup(option)[1] != "default"
        for setting in _differences(option, config, blank)
    ]
    if _states_server(source):
        found.append(Setting("server", "", own.server()[1]))
    if source.documents.daemonset:
        bare = Installation.from_container(
            {key: own.container[key] for key in ("name", "image", "command", "args") if key in own.container}
        )
        found += [Setting("image", "", own.container["image"]), *comparison.compare_templates(bare, own)]
    return tuple(found)


def defaults_not_running(source: Source, readings: Iterable[Reading]) -> Settings:
    """Return the options that the manifests leave at their defaults, and that some process runs with another value."""
    config = source.installation.configuration
    distinct = {each.likeness: each for each in readings}.values()
    found = []
    for option in (each for each in _options(source) if _is_in_manifests(source, each)):
        wanted, origin = config.lookup(option)
        for seen in (running.value(option, each) for each in distinct):
            if seen is running.NOT_SHOWN or running.matches(option, wanted, seen):
                continue
            if option is GATES and isinstance(seen, dict):
                found += [Setting("arg", table.gate(name).name, None) for name in seen if name not in (wanted or {})]
            else:
                found.append(Setting("arg", option.name, None if origin == "default" else option.text(wanted)))
    return tuple(dict.fromkeys(found))


def _options(source: Source) -> list[Option]:
    """Return each option once. Without a config file, nftables mode shares the flags of iptables mode."""
    config = source.installation.configuration
    options = [each for each in table.OPTIONS if not each.forbidden and (each.flag or config.file is not None)]
    if not source.documents.is_for_kubeadm:
        return options
    return [each for each in options if each.flag not in _FILLED_BY_KUBEADM or config.lookup(each)[1] != "default"]


def _differences(option: Option, wanted: Configuration, actual: Configuration) -> Iterator[Setting]:
    value, origin = wanted.lookup(option)
    if option is GATES:
        gates = (each.value(GATES) for each in (wanted, actual))
        for name in {name: None for each in gates if isinstance(each, dict) for name in each}:
            yield from _differences(table.gate(name), wanted, actual)
    elif not option.same(value, actual.value(option)):
        yield Setting("arg", drift.name_at(wanted, option, origin), None if origin == "default" else option.text(value))


def _is_in_manifests(source: Source, option: Option) -> bool:
    """Return whether the object that decides an option's value is one of the manifests."""
    config = source.installation.configuration
    is_flag = config.file is None or not option.field or config.lookup(option)[1] == "flag"
    return bool(source.documents.daemonset) if is_flag else source.has_config


def _states_server(source: Source) -> bool:
    place, address = source.installation.server()
    return bool(address and place and any(file.place(place.path[1:]) == place for file in source.origins))
