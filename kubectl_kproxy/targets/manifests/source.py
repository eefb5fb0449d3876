"""Manifest files as an installation, which can be planned on and compared like a live one."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from posixpath import basename

from kubectl_kproxy.distributions import stock
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import NEWEST_MINOR, Json, Settings, Version, dig, listed
from kubectl_kproxy.options import names, validation
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.plan import mounts
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.mounts import File
from kubectl_kproxy.syntax import manifest_text
from kubectl_kproxy.targets.manifests.documents import ConfigText, Documents, Manifest

# Stand-ins for files that neither the manifests nor a cluster show. No edit of them is ever written.
_BLANK_CONFIG = f"apiVersion: {validation.API_VERSION}\nkind: {validation.KIND}\n"
_BLANK_KUBECONFIG = """\
current-context: c
contexts: [{name: c, context: {cluster: c}}]
clusters: [{name: c, cluster: {server: "https://unknown.invalid"}}]
"""
_ADD_FILE = "add another --edit with the file that contains it"


@dataclass(frozen=True)
class Source:
    """The installation that some files describe, completed from the cluster or from kubeadm's defaults."""

    documents: Documents
    installation: Installation
    # Where in the files each key of the installation's ConfigMaps is, if it is in them.
    origins: dict[File, ConfigText]
    is_offline: bool

    @property
    def has_config(self) -> bool:
        """Whether the files hold the config file that kube-proxy loads."""
        return not self.installation.obstacle and self.installation.config_file in self.origins

    def require_objects(self, asked: Settings) -> None:
        """Refuse settings whose object is only a stand-in, since a plan could not tell whether they are set."""
        installation = self.installation
        for setting in asked if self.is_offline and not installation.obstacle else ():
            option = names.find(setting.name) if setting.kind in ("arg", "stray") else None
            is_in_file = installation.config_file and option and (option.pinned or not option.beats_file)
            if is_in_file and not self.has_config:
                raise self._lacks("kube-proxy's config file")
            if not (is_in_file or setting.kind in ("server", "stray") or self.documents.daemonset):
                raise self._lacks("kube-proxy's DaemonSet")

    def rewritten(self, target: Installation) -> dict[str, str]:
        """Return the new text of each file that has to change for this target."""
        before = self.installation
        texts = {
            File(name, key): text
            for name, item in target.configmaps.items()
            for key, text in item.get("data", {}).items()
            if text != before.text(File(name, key))
        }
        if missing := [str(file) for file in texts if file not in self.origins]:
            raise self._lacks(missing[0])
        parts = {name: manifest_text.split(text) for name, text in self.documents.texts.items()}
        for file, text in texts.items():
            origin = self.origins[file]
            if origin.key is None:
                parts[origin.holder.file][origin.holder.part] = text
            else:
                _put(parts, origin.holder, ("data", origin.key), text)
        if target.template != before.template:
            if not self.documents.daemonset:
                raise self._lacks(f"daemonset/{before.name}")
            _put(parts, self.documents.daemonset, ("spec", "template"), target.template)
        joined = {name: "".join(own) for name, own in parts.items()}
        return {name: text for name, text in joined.items() if text != self.documents.texts[name]}

    def locate_patch(self, patch: Json) -> list[Json]:
        """Return a ConfigMap's patch with the names that the files use, which differ if those were only assumed."""
        found: dict[Manifest, Json] = {}
        for key, text in patch["data"].items():
            origin = self.origins[File(patch["metadata"]["name"], key)]
            if origin.key is None:
                raise Refused(
                    f"{origin} is not a Kubernetes object, so it cannot be patched", "drop --dry-run -o patch"
                )
            metadata = patch["metadata"] | {"name": origin.holder.name}
            metadata["namespace"] = dig(origin.holder.data, "metadata", "namespace", default=metadata["namespace"])
            found.setdefault(origin.holder, patch | {"metadata": metadata, "data": {}})["data"][origin.key] = text
        return list(found.values())

    def _lacks(self, what: str) -> Refused:
        return Refused(f"this change edits {what}, which is not in {self.documents.names}", _ADD_FILE)


def assemble(documents: Documents, live: Installation | None) -> Source:
    """Return the installation that the files describe. What they lack is taken from `live`, if there is one."""
    workload = _choose_workload(documents, live)
    installation = Installation(workload, {}, live.versions if live else {})
    mounted = mounts.configmap_names(installation.template["spec"], [installation.container])
    origins: dict[File, ConfigText] = {}
    for name in mounted:
        own = [each for each in documents.configmaps if each.name == name]
        if len(own) > 1:
            where = listed(list(dict.fromkeys(each.file for each in own)))
            raise Refused(
                f"configmap/{name} is given {len(own)} times, in {where}", "give only the one that is deployed"
            )
        if own:
            origins |= {File(name, key): ConfigText(own[0], key) for key in own[0].data["data"]}
        elif live and name in live.configmaps:
            installation = replace(installation, configmaps=installation.configmaps | {name: live.configmaps[name]})
    for file, origin in origins.items():
        installation = _with_file(installation, file, origin.text)
    installation = _complete(installation, documents, origins)
    if not (documents.daemonset or origins):
        message = f"{documents.names} does not contain kube-proxy: daemonset/{installation.name} loads nothing from it"
        raise Refused(message, "give the file with its DaemonSet or its ConfigMap")
    if documents.version and not documents.daemonset:
        installation = replace(installation, versions={installation.container["image"]: documents.version})
    return Source(documents, installation, origins, is_offline=live is None)


def _choose_workload(documents: Documents, live: Installation | None) -> Json:
    if documents.daemonset:
        own = documents.daemonset.data
        usual = {"name": stock.NAME, "namespace": live.namespace if live else "kube-system"}
        return own | {"metadata": usual | dig(own, "metadata", default={})}
    if live:
        return live.workload
    version = documents.version or Version.parse(f"v1.{NEWEST_MINOR}.0")
    template = stock.kubeadm_template(f"kube-proxy:{version}")
    return {"metadata": {"name": stock.NAME, "namespace": "kube-system"}, "spec": {"template": template}}


def _complete(installation: Installation, documents: Documents, origins: dict[File, ConfigText]) -> Installation:
    """Put the config file where kube-proxy loads it from, and stand-ins where a file is missing.

    The config file need not be in a ConfigMap of that name: Kustomize and kubeadm make one from a bare file.
    """
    file = None
    with suppress(Refused):  # the command line cannot be traced, which a plan that needs it reports
        file = _locate(installation, installation.line.values().get("config", [""])[-1])
    if file:
        candidates = [each for each in documents.configs if each.key is None or file not in origins]
        candidates += [origins[file]] if file in origins else []
        if len(candidates) > 1:
            message = f"kube-proxy's config file is in several places: {listed(list(map(str, candidates)))}"
            raise Refused(message, "give one of them at a time")
        if candidates:
            origins[file] = candidates[0]
        text = candidates[0].text if candidates else installation.text(file) or _BLANK_CONFIG
        installation = _with_file(installation, file, text)
    kubeconfig = _locate(installation, str(installation.best_guess.value(BY_FLAG["kubeconfig"])))
    if kubeconfig and not installation.text(kubeconfig):
        return _with_file(installation, kubeconfig, _BLANK_KUBECONFIG)
    return installation


def _locate(installation: Installation, path: str) -> File | None:
    """Return the ConfigMap key that a path in the container would come from, even if that key is not known."""
    if not path:
        return None
    with suppress(Refused):
        return installation.trace(path)
    spec = installation.template["spec"]
    keys = [basename(path), *(each.get("subPath") for each in installation.container.get("volumeMounts", []))]
    keys += [item["key"] for each in spec.get("volumes", []) for item in dig(each, "configMap", "items", default=[])]
    every: dict[str, Json] = defaultdict(dict)
    for name in mounts.configmap_names(spec, [installation.container]):
        every[name] = {"data": dict.fromkeys(filter(None, keys), "")}
    with suppress(Refused):
        return replace(installation, configmaps=every).trace(path)
    return None


def _with_file(installation: Installation, file: File, text: str) -> Installation:
    item = installation.configmaps.get(file.configmap) or {"metadata": {"name": file.configmap}}
    item = item | {"data": item.get("data", {}) | {file.key: text}}
    return replace(installation, configmaps=installation.configmaps | {file.configmap: item})


def _put(parts: dict[str, list[str]], manifest: Manifest, path: tuple[str, ...], value: object) -> None:
    own = parts[manifest.file]
    try:
        own[manifest.part] = manifest_text.rewrite(own[manifest.part], (*manifest.path, *path), value)
    except ValueError as error:
        message = f"cannot edit {manifest.kind.lower()}/{manifest.name} in {manifest.file} in place: {error}"
        raise Refused(message, "edit the file by hand; --dry-run shows the change") from None
