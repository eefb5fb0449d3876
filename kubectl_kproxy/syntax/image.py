"""Container image references."""

import re
from dataclasses import dataclass, replace

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Version

_HOST = r"([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(:\d+)?"
_PART = r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(rf"({_HOST}/)?{_PART}(/{_PART})*(:\w[\w.-]{{0,127}})?(@[a-z0-9]+:[0-9a-f]{{32,}})?", re.ASCII)


@dataclass(frozen=True)
class Image:
    """An image reference, in its parts."""

    repository: str  # as kubeadm uses the word: everything before the last slash
    name: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, text: str) -> "Image":
        """Split a reference into its parts, without validating it."""
        text, _, digest = text.partition("@")
        repository, _, last = text.rpartition("/")
        name, _, tag = last.partition(":")
        return cls(repository, name, tag, digest)

    @property
    def version(self) -> Version:
        """The version in the tag, which may have a prefix, as in kube-proxy-v1.22.4."""
        inside = re.search(r"[-_](v?1\.\d+\.\d+.*)", self.tag)
        whole = Version.parse(self.tag)
        return Version.parse(inside[1]) if inside and not whole.readable else whole

    @property
    def is_kube_proxy(self) -> bool:
        """Whether the name or the tag says that this is kube-proxy's image."""
        is_named = re.fullmatch(r"kube-proxy(-(amd64|arm64|arm|ppc64le|s390x))?", self.name)
        return bool(is_named or re.match(r"kube-proxy[-_]v?1\.", self.tag))

    def moved_to(self, repository: str) -> "Image":
        """Return the same image in another repository."""
        return replace(self, repository=repository.rstrip("/").removesuffix(f"/{self.name}"))

    def __str__(self) -> str:
        path = f"{self.repository}/{self.name}" if self.repository else self.name
        return path + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def check_reference(text: str) -> None:
    """Refuse a text that is not an image reference."""
    if Version.parse(text).readable and not re.search("[/:]", text):
        raise Refused(f'"{text}" is a tag, not an image', f"write it like registry.example/k8s/kube-proxy:{text}")
    if not _REFERENCE.fullmatch(text):
        raise Refused(f'"{text}" is not an image', "write it like registry.example/k8s/kube-proxy:v1.34.3")


def check_repository(text: str) -> None:
    """Refuse a text that is not an image repository."""
    if not _REFERENCE.fullmatch(f"{text.rstrip('/')}/kube-proxy"):
        raise Refused(f'"{text}" is not a repository', "write it like registry.example/k8s, with no scheme or tag")
