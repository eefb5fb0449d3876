"""Reads what `diff -f` and `verify -f` are given: one settings file, or manifests."""

from collections.abc import Sequence

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Settings
from kubectl_kproxy.plan import settings_file
from kubectl_kproxy.targets.manifests import documents, files
from kubectl_kproxy.targets.manifests.documents import Documents


def read(paths: Sequence[str], daemonset: str | None) -> Settings | Documents:
    """Return the settings of a settings file, or kube-proxy's objects in manifests."""
    contents = files.read(paths)
    texts = files.decode(contents)
    if any(map(documents.are_manifests, texts.values())):
        return documents.find(texts, daemonset)
    if len(contents) > 1:
        raise Refused("-f can be repeated only for manifests", "give one settings file")
    ((name, data),) = contents.items()
    return settings_file.parse(data, name)


def read_settings(path: str) -> Settings:
    """Return the settings of a settings file, and refuse manifests."""
    found = read([path], None)
    if isinstance(found, Documents):
        hint = "apply manifests with kubectl or your GitOps tool, then run: kubectl kproxy restart"
        raise Refused(f"{found.names} contains manifests, but this command takes a settings file", hint)
    return found
