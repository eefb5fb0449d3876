"""Chooses contexts of the kubeconfig by names and patterns."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from kubectl_kproxy.errors import Refused


def select(words: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the contexts in the order given, each once. The matches of one pattern are sorted by name."""
    chosen: list[str] = []
    for pattern in (item.strip() for word in words for item in word.split(",")):
        matches = [pattern] if pattern in known else sorted(name for name in known if fnmatchcase(name, pattern))
        if not matches:
            message = f'no context of the kubeconfig matches "{pattern}"'
            raise Refused(message, "list them with: kubectl config get-contexts")
        chosen += matches
    return list(dict.fromkeys(chosen))
