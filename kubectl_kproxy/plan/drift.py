"""Everything in which an installation differs from what its installer sets up, whoever changed it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import urlsplit

from kubectl_kproxy.distributions import stock
from kubectl_kproxy.model import Finding, Place, Setting, Settings, dig
from kubectl_kproxy.options import names, table, validation
from kubectl_kproxy.options.configuration import GATES, MODE, Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import comparison, edits, planner, settings, template, wanted
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.mounts import File
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import no_proxy, variables
from kubectl_kproxy.syntax.image import Image

# These say where kube-proxy finds its files and its node, which is the installer's business.
_LAYOUT = ("kubeconfig", "hostname-override")
_OF_ONE_CLUSTER = ("cluster-cidr", "master", "bind-address", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")
# Where the installer's own value is not known, removing these could cost kube-proxy its nodes or its permissions.
_VITAL = ("tolerations", "nodeSelector", "affinity", "hostNetwork", "securityContext", "serviceAccountName",
          "priorityClassName", "imagePullSecrets", "envFrom")  # fmt: skip
# A zero leaves the kernel's value alone, which is all that kube-proxy may do where nodes are containers.
_HANDS_OFF = ("conntrack-max-per-core", "conntrack-tcp-timeout-established", "conntrack-tcp-timeout-close-wait")
_MOST_ROUNDS = 3


@dataclass(frozen=True)
class Drift:
    """Compares the live installation with its installer's defaults."""

    live: Installation
    row: stock.Stock
    # Where the installer pulls the image from, if the cluster says so.
    repository: str = ""

    @cached_property
    def knows_the_pod(self) -> bool:
        """Whether we know the pod template that the installer writes."""
        live = self.live
        is_kubeadms = not live.obstacle and live.config_file == File(stock.NAME, "config.conf")
        return self.row.has_kubeadms_pod and live.name == stock.NAME and is_kubeadms

    @cached_property
    def original(self) -> Installation:
        """The installer's pod, or, if that is not known, the live pod without what others have written."""
        live = self.live
        if self.knows_the_pod:
            pod = stock.kubeadm_template(live.container["image"])
            # Older releases have a toleration of their own before the one that tolerates everything.
            if live.template["spec"].get("tolerations") == (
                older := [*stock.OLDER_TOLERATIONS, *pod["spec"]["tolerations"]]
            ):
                pod["spec"]["tolerations"] = older
            return live.with_template(pod)
        name = live.container["name"]
        for place in [
            *template.parts(live),
            *(Place("env", name, (e["name"],)) for e in live.container.get("env", [])),
        ]:
            if _is_anothers(self.live, place):
                live = edits.write(live, place, None)
        return live

    def settings(self, *, of_this_cluster: bool = False) -> Settings:
        """Return the settings that turn a fresh installation into the live one."""
        found = self._differences(self.live)
        if not of_this_cluster:
            return tuple(setting for setting in found if not self.is_of_this_cluster(setting))
        place, server = self.live.server()
        own = [Setting("server", "", server)] if server and place and place.kind == "field" else []
        if repository := Image.parse(self.live.container["image"]).repository:
            own.append(Setting("repository", "", repository))
        return settings.merged(own, found)

    def is_of_this_cluster(self, setting: Setting) -> bool:
        """Return whether a setting holds an address or a range that is valid only in this cluster."""
        if setting.name in no_proxy.NAMES and setting.value:
            own = str(self.live.best_guess.value(table.BY_FLAG["cluster-cidr"])).split(",")
            with suppress(ValueError):
                own.append(urlsplit(self.live.server()[1]).hostname or "")
            return not set(own).isdisjoint(no_proxy.split(setting.value))
        return setting.kind == "server" or (
            setting.name in _OF_ONE_CLUSTER and not variables.references(setting.value or "")
        )

    def is_from_installer(self, setting: Setting) -> bool:
        """Return whether the installer itself has set a variable, as kubeadm does with its own proxy variables."""
        if setting.kind != "env":
            return False
        writers = _find_writers(self.live, Place("env", self.live.container["name"], (setting.name,)))
        return bool(writers) and writers <= _find_creators(self.live)

    def is_default(self, setting: Setting) -> bool:
        """Return whether a setting has the value that the installer would write anyway."""
        if setting.kind == "repository":
            return setting.value == self.repository
        is_comparable = self.knows_the_pod and setting.kind not in ("image", "server") and setting.value is not None
        return is_comparable and wanted.holds(self.original, setting)

    def surplus(self, asked: Settings, named: Settings = ()) -> dict[Setting, Setting]:
        """Return what would still be set after `asked` and is not in it, each with the setting that resets it.

        `named` are settings that stay although they cannot be planned, such as one whose credential is hidden.
        """
        found: dict[Setting, Setting] = {}
        # Resetting the mode carries tuned periods over to another section, which a further round finds.
        for _ in range(_MOST_ROUNDS):
            resets = [reset for reset in found.values() if (reset.kind, reset.value) != ("env", None)]
            target = planner.plan(self.live, (*asked, *resets)).target
            taken = set(map(settings.subject, (*named, *asked, *found)))
            more = {
                setting: reset
                for setting in (*self._differences(target), *_strays(target))
                if settings.subject(setting) not in taken and not self._is_needed(target, setting)
                if not _undoes(target, reset := self._reset(setting), asked)
            }
            if not more:
                break
            found |= more
        going = {reset.name for reset in found.values() if (reset.kind, reset.value) == ("env", None)}
        in_use = {*(("env", name) for name in _variables_in_use(target, going)), *_mounts_in_use(self.live, target)}
        return {
            s: reset for s, reset in found.items() if reset.value is not None or (reset.kind, reset.name) not in in_use
        }

    def outdated(self, recorded: Settings, asked: Settings, pruned: Installation) -> Settings:
        """Return the recorded settings that pruning has removed. If they stayed, `apply` would restore them."""
        named = set(map(settings.subject, asked))
        return tuple(
            setting
            for setting in recorded
            if settings.subject(setting) not in named and not self.is_of_this_cluster(setting)
            if not wanted.holds(pruned, wanted.revealed(setting, pruned))
        )

    def doubts(self) -> Iterator[Finding]:
        """Yield a note if the installer's defaults are not fully known."""
        if not self.knows_the_pod:
            message = (
                "the installer's defaults are not fully known. "
                "Options are compared with kube-proxy's own defaults, and some changes to the pod "
                "template may not be detected"
            )
            yield Finding("note", message, reason=FindingReason.DEFAULTS_UNKNOWN)

    def _differences(self, installation: Installation) -> Settings:
        repository = Image.parse(installation.container["image"]).repository
        is_moved = self.knows_the_pod and self.repository not in ("", repository) and repository
        return (
            *self._options(installation.configuration),
            *([Setting("repository", "", repository)] if is_moved else []),
            *comparison.compare_templates(self.original, installation),
        )

    def _options(self, config: Configuration) -> Iterator[Setting]:
        flags = {name: [text] for name, text in self.row.args.items()}
        usual = Configuration(config.version, flags)
        in_this_mode = Configuration(config.version, flags | {MODE.name: [config.mode]})
        for option in table.OPTIONS:
            value, source = config.lookup(option)
            is_shared_flag = config.file is None and not option.flag  # nftables mode reads those of iptables
            if option.forbidden or option.name in _LAYOUT or is_shared_flag:
                continue
            if option is GATES and isinstance(value, dict):
                yield from (Setting("arg", table.gate(name).name, str(on).lower()) for name, on in value.items())
            elif source == "default":
                if option.name in flags:
                    yield Setting("arg", option.name, None)
            elif not option.same(value, (usual if option is MODE else in_this_mode).value(option)):
                yield Setting("arg", name_at(config, option, source), option.text(value))

    def _is_needed(self, target: Installation, setting: Setting) -> bool:
        if self.is_of_this_cluster(setting) or setting.name in self.row.decides:
            return setting.kind != "stray"
        if setting.kind in template.KINDS:
            return not self.knows_the_pod and setting.name.partition(".")[0] in _VITAL
        if setting.name == validation.NFTABLES_GATE.name:
            return target.version.minor <= 30 and "nftables" in (target.best_guess.mode, self.live.best_guess.mode)
        return setting.kind == "arg" and setting.name in _HANDS_OFF and setting.value in ("0", "0s")

    def _reset(self, setting: Setting) -> Setting:
        if setting.kind in ("arg", "stray"):
            return replace(setting, value=self.row.args.get(setting.name) if setting.kind == "arg" else None)
        if setting.kind == "repository":
            return replace(setting, value=self.repository)
        if setting.kind in template.KINDS:
            value = edits.read(self.original, template.place_of(setting.kind, setting.name))
            return replace(setting, value=None if value is None else json.dumps(value))
        entry = edits.read(self.original, Place("env", self.original.container["name"], (setting.name,)))
        return comparison.variable(entry) if entry else Setting("env", setting.name, None)


def name_at(config: Configuration, option: Option, source: str) -> str:
    """Return the option's name, or its field's name if the flag's would set another place."""
    is_elsewhere = option.beats_file or config.effective(option) is not option
    return str(option.field) if source == "file" and is_elsewhere else option.name


def _strays(installation: Installation) -> Iterator[Setting]:
    """Yield the manual edits that kube-proxy ignores."""
    config = installation.configuration
    yield from (Setting("stray", str(option.flag), None) for option in validation.dead_flags(config))
    for path, _ in validation.ignored_keys(config.file, config.version):
        if validation.misspelled(path, config.version):
            yield Setting("stray", ".".join(map(str, path)), None)


def _undoes(target: Installation, reset: Setting, asked: Settings) -> bool:
    """Return whether a reset would undo a setting that is asked for under another of the option's names."""
    options = tuple(setting for setting in asked if setting.kind == "arg" and names.resolve(setting.name).role)
    return (
        reset.kind == "arg"
        and reset.name != MODE.name
        and bool(options and wanted.missing(planner.plan(target, (reset,)).target, options))
    )


def _variables_in_use(target: Installation, going: set[str]) -> set[str]:
    """Return the variables that a flag or a remaining variable refers to. Each sees only those before it."""
    used = {name for texts in target.line.values().values() for text in texts for name in variables.references(text)}
    for entry in reversed(target.container.get("env", [])):
        if entry["name"] in used or entry["name"] not in going:
            used |= set(variables.references(entry.get("value", "")))
    return used


def _mounts_in_use(live: Installation, target: Installation) -> Iterator[tuple[str, str]]:
    """Yield the mounts of kube-proxy's own files, and the volumes of all mounts that stay."""
    files = [str(live.best_guess.value(table.BY_FLAG[name])) for name in ("config", "kubeconfig")]
    for mount in live.container.get("volumeMounts", []):
        if any(file.startswith(mount["mountPath"]) for file in files):
            yield from [("container", f"volumeMounts.{mount['mountPath']}"), ("pod", f"volumes.{mount['name']}")]
    spec = target.template["spec"]
    for container in [*spec["containers"], *spec.get("initContainers", [])]:
        yield from (("pod", f"volumes.{mount['name']}") for mount in container.get("volumeMounts", []))


def _is_anothers(live: Installation, place: Place) -> bool:
    """Return whether someone other than the DaemonSet's creator wrote a place."""
    creators = _find_creators(live)
    writers = _find_writers(live, place)
    return bool(creators and writers and writers.isdisjoint(creators))


def _find_creators(live: Installation) -> set[str]:
    """Return the field managers of the selector. It cannot be changed, so they created the DaemonSet."""
    return _find_managers(live, "f:selector")


def _find_writers(live: Installation, place: Place) -> set[str]:
    return _find_managers(live, "f:template", *_field_keys(live, place))


def _find_managers(live: Installation, *keys: str) -> set[str]:
    entries = live.workload["metadata"].get("managedFields", [])
    return {each["manager"] for each in entries if dig(each, "fieldsV1", "f:spec", *keys) is not None}


def _field_keys(live: Installation, place: Place) -> list[str]:
    def entry(key: str, name: object) -> str:
        return f"k:{json.dumps({key: name}, separators=(',', ':'), ensure_ascii=False)}"

    own = ["f:spec", "f:containers", entry("name", live.container["name"])]
    if place.kind == "env":
        return [*own, "f:env", entry("name", place.path[0])]
    start = own if place.kind == "container" else ["f:metadata" if place.path[0] in template.METADATA else "f:spec"]
    key = template.LISTS[place.kind].get(str(place.path[0]))
    return [*start, f"f:{place.path[0]}", *(entry(key, step) if key else f"f:{step}" for step in place.path[1:])]
