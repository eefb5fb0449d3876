"""The ways to a root shell on a node."""

import re
import shlex
import threading
from dataclasses import dataclass, field
from typing import Protocol

from kubectl_kproxy.errors import NoShell, Refused
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Node
from kubectl_kproxy.runtime import Runtime
from kubectl_kproxy.targets.nodefiles.pod_shell import PodShell

_SECONDS = 40
_AS_ROOT = shlex.join(["sh", "-c", 'if [ "$(id -u)" = 0 ]; then exec sh; else exec sudo -n sh; fi'])
_SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "--")
# By what ssh and sudo say.
_HINTS = {
    r"[Hh]ost key": "check the host key of {node}, and accept it by logging in once",
    r"sudo": "the user needs sudo without a password, or set `User root` for {node} in your ssh config",
    r"Permission denied \(": "passwords are not supported: load a key into your ssh agent, or name one in ssh_config",
    r"^ssh: ": "check that `ssh {node}` works: a Host entry in your ssh config can name its address, port or jump host",
}


class Shell(Protocol):
    """Runs a script as root on a node."""

    def run(self, node: Node, script: str, stop: threading.Event) -> tuple[str, str]:
        """Return the script's output and errors. Raise KproxyError if the shell could not be started."""

    def close(self) -> None:
        """Remove whatever was made to reach the nodes."""


@dataclass(frozen=True)
class Via:
    """The value of --via, and the image for our pods."""

    text: str
    image: str | None = None

    def __post_init__(self) -> None:
        if self.text == "pod" and not self.image:
            raise Refused("--via pod needs an image with sh and nsenter", "add --probe-image IMAGE, such as busybox")
        if self.text not in ("ssh", "pod") and not any(re.search(r"\{(node|address)\}", w) for w in self._words):
            hint = "write ssh, pod, or a command that gives a root shell, such as 'docker exec -i {node} sh'"
            raise Refused(
                "--via contains neither {node} nor {address}, so it would reach the same machine for every node", hint
            )

    @property
    def flags(self) -> str:
        """The flags for a hint. A command of the operator's may hold a password, so it is not repeated."""
        own = self.text if self.text in ("ssh", "pod") else "COMMAND"
        return f"--via {own}" + (f" --probe-image {shlex.quote(self.image)}" if self.image else "")

    @property
    def _words(self) -> list[str]:
        try:
            return shlex.split(self.text)
        except ValueError as error:
            raise Refused(f"--via cannot be split into words: {str(error).lower()}", "close the quote") from None

    def open(self, api: Api, namespace: str) -> Shell:
        """Return the shell that the value names."""
        if self.text == "pod":
            return PodShell(api, namespace, str(self.image), _SECONDS)
        return _SshShell(api.runtime) if self.text == "ssh" else _CommandShell(api.runtime, self._words)


def hint(node: Node, complaint: str) -> str:
    """Return advice on what ssh or sudo has complained of."""
    found = (text.format(node=node.name) for pattern, text in _HINTS.items() if re.search(pattern, complaint))
    return next(found, "--via must give a root shell that reads stdin")


@dataclass
class _CommandShell:
    """Implements Shell with a command of the operator's."""

    runtime: Runtime
    words: list[str]

    def run(self, node: Node, script: str, stop: threading.Event) -> tuple[str, str]:
        """Run the command with the node's name and address filled in."""
        words = [re.sub(r"\{(node|address)\}", lambda match: _fact(node, match[1]), word) for word in self.words]
        try:
            return self.runtime.feed(words, script, _SECONDS, stop)
        except OSError as error:
            raise NoShell(f"cannot run {words[0]}: {error.strerror}", "check --via") from None

    def close(self) -> None:
        """Do nothing: no process outlives its script."""


@dataclass
class _SshShell:
    """Implements Shell with ssh."""

    runtime: Runtime
    unknown: set[str] = field(default_factory=set)

    def run(self, node: Node, script: str, stop: threading.Event) -> tuple[str, str]:
        """Connect by the node's name, which the operator's config may know, or else by its address."""
        host = "{address}" if node.name in self.unknown else "{node}"
        output, complaint = _CommandShell(self.runtime, [*_SSH, host, _AS_ROOT]).run(node, script, stop)
        if "Could not resolve hostname" in complaint and node.addresses and node.name not in self.unknown:
            self.unknown.add(node.name)
            return self.run(node, script, stop)
        return output, complaint

    def close(self) -> None:
        """Do nothing: no process outlives its script."""


def _fact(node: Node, which: str) -> str:
    """Return a node's name or address, if it is safe to hand to a shell. A node reports its own address."""
    text = node.name if which == "node" else next(iter(node.addresses), "")
    if not re.fullmatch(r"[\w:][\w.:-]*", text, re.ASCII):
        raise NoShell(f"{node.name} has no usable {which}", "see: kubectl get nodes -o wide")
    return text
