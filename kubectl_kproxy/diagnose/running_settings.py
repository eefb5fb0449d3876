"""Settings as what the judge expects of each node: options in its process, and the rest in its pod."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from kubectl_kproxy.checks import admitted
from kubectl_kproxy.cluster import discovery, objects
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Json, Node, Place, Pod, Reading, Setting, Settings
from kubectl_kproxy.observe.expectations import Mismatch
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy
from kubectl_kproxy.options import kernel, names, running, types
from kubectl_kproxy.options.configuration import MODE, Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import planner, wanted
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import variables
from kubectl_kproxy.syntax.credentials import is_redacted

_IN_PROCESS = ("arg", "server")
# The controller and admission add to these in every pod, so only the pod's template shows what was asked for.
_AMENDED = ("tolerations", "affinity", "imagePullSecrets", "containers.", "initContainers.")


@dataclass(frozen=True)
class _InSpec:
    lacks: Settings = ()
    unseen: Settings = ()


@dataclass(frozen=True)
class Asked:
    """An Expectation: these values, whatever is configured."""

    proxy: KubeProxy
    settings: Settings
    spec: _InSpec = field(default_factory=_InSpec)
    # A file may well hold the section of a mode that is not in use.
    skips_other_modes: bool = False

    def in_spec(self, pod: Pod) -> list[Place]:
        """Return the settings that the pod's spec lacks, as places."""
        return [Place("pod", "", (setting.name or setting.kind,)) for setting in self.spec.lacks]

    def overridden(self, pod: Pod) -> list[Place]:
        """Return nothing: a value that admission has replaced does not run, so `in_spec` reports it."""
        return []

    def in_process(self, node: Node, reading: Reading) -> Iterator[Mismatch]:
        """Yield each setting that is not seen running."""
        yield from filter(None, (self._mismatch(s, reading) for s in self.settings if s.kind in _IN_PROCESS))
        yield from (Mismatch(_as_option(setting), setting.value, running.NOT_SHOWN) for setting in self.spec.unseen)

    def lacking(self) -> list[Setting]:
        """Return the settings that the node is seen not to run."""
        reading = self.proxy.reading
        found = list(self.spec.lacks)
        for setting in (s for s in self.settings if s.kind in _IN_PROCESS):
            mismatch = self._mismatch(setting, reading) if isinstance(reading, Reading) else None
            if mismatch and mismatch.seen is not running.NOT_SHOWN:
                found.append(setting)
        return found

    def _mismatch(self, setting: Setting, reading: Reading) -> Mismatch | None:
        proxy = self.proxy
        if setting.kind == "server":
            host = urlsplit(str(setting.value)).netloc
            is_same = reading.server.removesuffix(":443") == host.removesuffix(":443")
            return None if is_same else Mismatch(_as_option(setting), host, reading.server or running.NOT_SHOWN)
        option = names.resolve(setting.name)
        defaults = Configuration(proxy.configuration.version, {MODE.name: [reading.mode]})
        environment = proxy.installation.environment(proxy.node) if proxy.installation else {}
        seen = proxy.running_value(option)
        text = variables.expand(setting.value or "", environment)
        if option.gate and text and seen is None:  # not set, so at its default
            seen = reading.gates.get(option.gate) if reading.gates else running.NOT_SHOWN
        if seen is running.NOT_SHOWN or variables.references(text) or is_redacted(setting.value):
            is_idle = self.skips_other_modes and not defaults.effective(option).is_read_in(reading.mode)
            return None if is_idle else Mismatch(option, text, running.NOT_SHOWN)
        fallback = option.default if option.flag == MODE.flag else defaults.value(replace(option, pinned=False))
        value = option.type.parse(text) if text else fallback
        if not running.matches(option, value, seen):
            return Mismatch(option, value, seen)
        is_capped = kernel.falls_short(option, proxy.configuration, proxy.node)
        return Mismatch(option, value, running.NOT_SHOWN) if is_capped else None


def expectations(session: Session, inventory: Inventory, asked: Settings, *, is_file: bool) -> dict[str, Asked]:
    """Return what each node should run, by node name."""
    of_the_pod = tuple(setting for setting in asked if setting.kind not in _IN_PROCESS)
    by_uid: dict[str, _InSpec] = {}
    for live in inventory.daemonsets if of_the_pod else ():
        by_uid |= _in_pods(session, live, of_the_pod)

    def in_spec(proxy: KubeProxy) -> _InSpec:
        if proxy.installation and proxy.kind == "static pod":
            return _InSpec(_lacking(proxy.installation, of_the_pod))
        return by_uid.get(proxy.own_pod.uid if proxy.own_pod else "") or _InSpec(unseen=of_the_pod)

    return {each.node.name: Asked(each, asked, in_spec(each), skips_other_modes=is_file) for each in inventory.proxies}


def _in_pods(session: Session, live: Installation, asked: Settings) -> dict[str, _InSpec]:
    """Return what each pod's spec lacks, by uid. Pods are compared as they are listed, so that none is kept whole."""
    in_template = _lacking(live, asked)

    def parse(pod: Json) -> _InSpec | None:
        metadata = pod["metadata"]
        if all(owner["uid"] != live.workload["metadata"]["uid"] for owner in metadata.get("ownerReferences", [])):
            return None
        lacks = _lacking(live.with_template({"metadata": metadata, "spec": pod["spec"]}), asked)
        unsure = tuple(filter(_is_amended, lacks))
        own = objects.pod(pod, live.container["name"])
        if live.has_made(own):
            added_to = [setting for setting in lacks if setting in unsure or _is_kept(live, own, setting)]
            return _InSpec(tuple(setting for setting in lacks if setting not in added_to or setting in in_template))
        return _InSpec(tuple(setting for setting in lacks if setting not in unsure), unsure)

    return session.api.listing(paths.build("pods", live.namespace), parse, labelSelector=discovery.selector(live)).items


def _is_kept(live: Installation, pod: Pod, setting: Setting) -> bool:
    """Return whether admission has only added to the setting, or moved the image to a mirror."""
    found = admitted.find_mutations(live, pod.container, planner.places_touched(live, (setting,)))
    return bool(found) and all(each.keeps_value for each in found)


def _is_amended(setting: Setting) -> bool:
    if setting.kind == "container":
        return setting.name.startswith("resources.") and setting.value is None  # a limit brings a request with it
    return setting.kind == "pod" and setting.name.startswith(_AMENDED)


def _lacking(pod: Installation, asked: Settings) -> Settings:
    return tuple(setting for setting in asked if not wanted.holds(pod, wanted.revealed(setting, pod)))


def _as_option(setting: Setting) -> Option:
    """Wrap a setting as an option, so that the judge can name it."""
    return Option(setting.name or setting.kind, None, types.STRING, "", "")
