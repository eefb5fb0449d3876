"""Finds kube-proxy's objects in the texts of manifest files."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Json, Path, Version, dig, listed
from kubectl_kproxy.options.validation import KIND
from kubectl_kproxy.plan import template_settings
from kubectl_kproxy.plan.installation import is_windows, proxy_container
from kubectl_kproxy.plan.settings_file import advise_on_syntax
from kubectl_kproxy.syntax import go_yaml, manifest_text

# Helm and Jinja, and ytt. In a config file, also the variables of Flux and envsubst.
_TEMPLATE = re.compile(r"\{\{.*\}\}|\{%.*%\}|^\s*#@ ?(?:load|if|for|def)\b", re.MULTILINE)
_VARIABLE = re.compile(r"^[^#\n]*(\$\{\w+[^}\n]*\})", re.MULTILINE)
_CONFIG = re.compile(rf"""\bkind["']?\s*:\s*["']?{KIND}\b""")
_RENDER = "change the template's values instead; `--dry-run -o patch` shows what the result has to contain"
_WANTED = "its DaemonSet, its ConfigMap, or a KubeProxyConfiguration"


@dataclass(frozen=True, eq=False)
class Manifest:
    """One object in a file."""

    file: str
    # Which of the parts of `manifest_text.split` holds it, that part's text, and its path there.
    part: int
    text: str
    path: Path
    data: Json

    @property
    def kind(self) -> str:
        """The object's kind."""
        return str(self.data["kind"])

    @property
    def name(self) -> str:
        """The object's name."""
        return str(dig(self.data, "metadata", "name", default=""))

    @property
    def is_kube_proxy(self) -> bool:
        """Whether it is a DaemonSet that runs kube-proxy on Linux."""
        if self.kind != "DaemonSet":
            return False
        spec = dig(self.data, "spec", "template", "spec")
        if "kube-proxy" not in str(spec):
            return False
        try:
            template_settings.check_pod_spec(spec)
            if not dig(self.data, "spec", "selector"):
                raise Refused("there is no spec.selector, so this is probably a patch")
        except Refused as error:
            hint = "give the whole DaemonSet; to get a patch for Kustomize, use --dry-run -o patch"
            raise Refused(f"{self.file}: in daemonset/{self.name}, {error.message}", hint) from None
        return not is_windows(spec) and proxy_container(spec) is not None


@dataclass(frozen=True)
class ConfigText:
    """A file that kube-proxy can load: a key of a ConfigMap, or with no key a whole document."""

    holder: Manifest
    key: str | None = None

    @property
    def text(self) -> str:
        """The file's text."""
        return self.holder.text if self.key is None else str(self.holder.data["data"][self.key])

    def __str__(self) -> str:
        return self.holder.file if self.key is None else f"{self.holder.file} configmap/{self.holder.name} {self.key}"


@dataclass(frozen=True)
class Documents:
    """What some files hold of kube-proxy."""

    texts: Mapping[str, str]
    daemonset: Manifest | None
    configmaps: list[Manifest]
    # Every KubeProxyConfiguration, wherever it is.
    configs: list[ConfigText]
    # Whether one of the files is a kubeadm configuration, and the version that it names.
    is_for_kubeadm: bool
    version: Version | None

    @property
    def names(self) -> str:
        """The files' names, for a sentence."""
        return listed(list(self.texts))


def are_manifests(text: str) -> bool:
    """Return whether a text holds Kubernetes objects, as opposed to a settings file."""
    try:
        return any(dig(go_yaml.value_of(node), "kind") for node in go_yaml.nodes(text))
    except ValueError:
        return bool(re.search(r"""(?m)^\s*["']?kind["']?\s*:""", text))


def find(texts: Mapping[str, str], daemonset: str | None = None) -> Documents:
    """Find kube-proxy's objects in these files. `daemonset` chooses among several by name."""
    found = [each for name, text in texts.items() for each in _parse(name, text)]
    configmaps = [each for each in found if each.kind == "ConfigMap" and isinstance(each.data.get("data"), dict)]
    configs = [ConfigText(each) for each in found if each.kind == KIND and not each.path]
    for each in configmaps:
        configs += [ConfigText(each, key) for key, text in each.data["data"].items() if _CONFIG.search(str(text))]
    daemonsets = [each for each in found if daemonset in (None, each.name) and each.is_kube_proxy]
    if len(daemonsets) > 1:
        names = listed([f"{each.name} in {each.file}" for each in daemonsets])
        raise Refused(f"several DaemonSets run kube-proxy: {names}", "choose one with --daemonset, or give fewer files")
    for config in configs:
        _refuse_template(config.holder.file, config.text, _TEMPLATE, _VARIABLE)
    for each in daemonsets:
        _refuse_template(each.file, go_yaml.dump(each.data["spec"]), _TEMPLATE)
    holders = [*daemonsets, *(each.holder for each in configs), *(c for c in configmaps if "kube-proxy" in c.name)]
    for name in texts:
        if all(each.file != name for each in holders):
            kinds = listed(sorted({each.kind for each in found if each.file == name})) or "no Kubernetes object"
            raise Refused(f"{name} does not contain kube-proxy: it contains {kinds}", f"give the file with {_WANTED}")
    versions = (each.data.get("kubernetesVersion") for each in found if each.kind == "ClusterConfiguration")
    parsed = (Version.parse(re.sub("^(stable|latest)-", "v", str(text))) for text in versions)
    version = next((each for each in parsed if each.readable), None)
    is_for_kubeadm = any(str(each.data.get("apiVersion")).startswith("kubeadm.k8s.io/") for each in found)
    daemonset_manifest = next(iter(daemonsets), None)
    return Documents(texts, daemonset_manifest, configmaps, configs, is_for_kubeadm, version)


def _parse(name: str, text: str) -> Iterator[Manifest]:
    if "\r" in text and "\n" not in text:
        raise Refused(f"{name} ends its lines with a carriage return alone", "save it with LF or CRLF line ends")
    try:
        parts = manifest_text.split(text)
        loaded = [manifest_text.without_blanks(go_yaml.value_of(node)) for node in go_yaml.nodes(text)]
    except ValueError as error:
        _refuse_template(name, text, _TEMPLATE)
        raise Refused(f"{name} is not valid YAML: {error}", advise_on_syntax(text)) from None
    for number, data in enumerate(loaded, start=1):
        items = dig(data, "items") if str(dig(data, "kind")).endswith("List") else None
        paths: list[Path] = [("items", at) for at in range(len(items))] if isinstance(items, list) else [()]
        for path in paths:
            if dig(data, *path, "kind"):
                yield Manifest(name, number, parts[number], path, dig(data, *path))


def _refuse_template(name: str, text: str, *patterns: re.Pattern[str]) -> None:
    for pattern in patterns:
        if match := pattern.search(text):
            example = match[match.lastindex or 0].strip()[:40]
            raise Refused(f"{name} is a template, not a manifest: it contains {example}", _RENDER)
