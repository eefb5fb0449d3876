"""What k3s and RKE2 make of a node's unit and files. Read from their source: neither was run."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Files, Json, Version
from kubectl_kproxy.options import addresses
from kubectl_kproxy.options.table import HEALTHZ_PORT
from kubectl_kproxy.syntax import env_file, go_yaml

ARGUMENTS = "kube-proxy-arg"
VARIABLES = "kube-proxy-extra-env"
OWN_FILE = "90-kproxy.yaml"
LOGS_ALIKE_FROM = 28
_LOGGING = ("v", "vmodule", "logging-format", "log-flush-frequency")


@dataclass(frozen=True)
class Product:
    """What differs between k3s and RKE2."""

    name: str
    program: str
    server_unit: str
    # Whether kube-proxy is part of its process, and not a static pod.
    embeds: bool


K3S = Product("k3s", "k3s", "k3s", embeds=True)
RKE2 = Product("RKE2", "rke2", "rke2-server", embeds=False)
PRODUCTS = {product.name: product for product in (K3S, RKE2)}
# What both give kube-proxy unless an item names the flag. None depends on the cluster.
BUILT_IN: dict[str, str | None] = {
    "proxy-mode": "iptables",
    "healthz-bind-address": "127.0.0.1:10256",
    "conntrack-max-per-core": "0",
    "conntrack-tcp-timeout-established": "0s",
    "conntrack-tcp-timeout-close-wait": "0s",
    "cluster-cidr": None,
    "hostname-override": None,
    "kubeconfig": None,
}


@dataclass(frozen=True)
class Service:
    """A unit of systemd's or a script of OpenRC's."""

    name: str
    text: str
    # In the order in which they are read.
    env_files: tuple[str, ...]
    is_systemd: bool = True

    @cached_property
    def words(self) -> list[str]:
        """The arguments of its program."""
        pattern = r"^[ \t]*ExecStart[ \t]*=(.*)" if self.is_systemd else r'(?s)^command_args="((?:\\.|[^"\\])*)"'
        found = re.findall(pattern, self.text.replace("\\\n", " "), re.MULTILINE)
        try:
            words = shlex.split(found[-1])
        except (IndexError, ValueError):
            raise Refused(f"the command line of {self.name} cannot be read") from None
        # ExecStart begins with the program itself.
        return words[1:] if self.is_systemd else words

    @cached_property
    def own_variables(self) -> dict[str, str]:
        """The variables that the unit sets with Environment=."""
        lines = re.findall(r"^[ \t]*Environment[ \t]*=(.*)", self.text, re.MULTILINE) if self.is_systemd else []
        pairs = (word.partition("=") for line in lines for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", line))
        return {name.strip("\"'"): value.strip("\"'") for name, _, value in pairs}


@dataclass(frozen=True)
class Setup:
    """One node's k3s or RKE2."""

    product: Product
    service: Service
    files: Files

    @cached_property
    def environment(self) -> dict[str, str]:
        """The variables of the unit and of its environment files."""
        found = dict(self.service.own_variables)
        for path in self.service.env_files:
            found |= env_file.read(self.files.get(path) or "")
        return found

    @cached_property
    def words(self) -> list[str]:
        """The program's arguments, with $NAME and ${NAME} filled in."""
        found: list[str] = []
        for word in self.service.words:
            if re.fullmatch(r"\$\w+", word):
                found += [each.strip("\"'") for each in self.environment.get(word[1:], "").split()]
            else:
                found.append(re.sub(r"\$\{(\w+)\}", lambda match: self.environment.get(match[1], ""), word))
        return found

    @property
    def is_server(self) -> bool:
        """Whether the node runs a server, and not an agent."""
        return "server" in self.words[:2]

    @cached_property
    def config_path(self) -> str:
        """The path of the config file."""
        program = self.product.program
        given = self.in_unit("config") + self.in_unit("c")
        named = self.environment.get(f"{program.upper()}_CONFIG_FILE") or next(iter(given), "")
        return posixpath.join("/", named or f"etc/rancher/{program}/config.yaml")

    @property
    def folder(self) -> str:
        """The folder of the config file's drop-ins."""
        return f"{self.config_path}.d"

    @cached_property
    def documents(self) -> dict[str, Json]:
        """The config file and its drop-ins, in the order in which they are read."""
        drop_ins = [path for path in self.files if posixpath.dirname(path) == self.folder]
        paths = [self.config_path, *sorted(path for path in drop_ins if path.lower().endswith((".yaml", ".yml")))]
        return {path: _document(path, text) for path in paths if (text := self.files.get(path)) is not None}

    def in_unit(self, key: str) -> list[str]:
        """Return the values of a flag on the unit's command line."""
        found = []
        for word, following in pairwise([*self.words, ""]):
            name, equals, value = word.partition("=")
            if name in (f"--{key}", f"-{key}"):
                found.append(value if equals else following)
        return found

    def in_files(self, key: str, *, before: str | None = None) -> list[str]:
        """Return a key's items in the config files.

        A key with + adds to the list so far, and one without replaces it.
        """
        items: list[str] = []
        for path, document in self.documents.items():
            if before and path != self.config_path and path >= before:
                break
            for name, value in document.items():
                if name in (key, f"{key}+"):
                    items = [*(items if name != key else []), *_items(value)]
        return items

    def switches(self, key: str) -> bool:
        """Return whether a boolean is on."""
        words = [word.partition("=") for word in self.words]
        given = [*self.in_files(key), *(value or "true" for name, _, value in words if name == f"--{key}")]
        return bool(given) and given[-1].lower() == "true"

    def items(self, key: str) -> list[str]:
        """Return a key's items from the files and the unit, in the order in which they apply."""
        return [*self.in_files(key), *self.in_unit(key)]

    def own_path(self) -> str:
        """Return the path of our drop-in, which must be read after any other that configures kube-proxy."""
        keys = {ARGUMENTS, VARIABLES}
        having = [p for p, document in self.documents.items() if keys & {str(key).rstrip("+") for key in document}]
        last = having[-1] if having else ""
        usual = f"{self.folder}/{OWN_FILE}"
        if last == self.config_path or last <= usual:
            return usual
        return last if last.endswith(".kproxy.yaml") else f"{last}.kproxy.yaml"


def name_of(item: str) -> str:
    """Return the flag that an item of kube-proxy-arg sets."""
    return item.lstrip("-").partition("=")[0].rstrip("+-")


def flags(items: Iterable[str]) -> dict[str, list[str]]:
    """Return the values of each flag. Every occurrence reaches kube-proxy, in order."""
    found: dict[str, list[str]] = {}
    for item in items:
        found.setdefault(name_of(item), []).append(item.partition("=")[2] if "=" in item else "true")
    return found


def fatal(product: Product, version: Version, given: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str, str]]:
    """Yield each flag that kube-proxy accepts and this product does not survive, with the reason and a hint."""
    for name in (name for name in _LOGGING if name in given and product.embeds and version.minor >= LOGS_ALIKE_FROM):
        why = f"all components of k3s must have the same logging options, so {name} for kube-proxy alone would stop k3s"
        yield name, why, "use k3s's own keys v and vmodule, which apply to all components"
    address = given.get("healthz-bind-address", [""])[-1]
    if address and not product.embeds and not _is_probed(address):
        why = f"RKE2 probes localhost:{HEALTHZ_PORT}, and would kill a kube-proxy on {address} after about 90s"
        yield "healthz-bind-address", why, f"use 0.0.0.0:{HEALTHZ_PORT} or 127.0.0.1:{HEALTHZ_PORT}"


def _is_probed(address: str) -> bool:
    try:
        host, port = addresses.endpoint(address, HEALTHZ_PORT)
    except ValueError:
        return False
    return port == HEALTHZ_PORT and (host.is_unspecified or str(host) in ("127.0.0.1", "::1"))


def _document(path: str, text: str) -> Json:
    try:
        data = go_yaml.load(text)
        if not isinstance(data, dict | None):
            raise ValueError("the file is not a mapping")
    except ValueError as error:
        raise Refused(f"{path} would stop the service at its next start: {error}", "fix that file first") from None
    return data or {}


def _items(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item is not None]
