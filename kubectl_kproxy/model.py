"""The data types that every layer shares. Kubernetes objects that we edit stay plain dicts."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from typing import Any, Literal, Protocol

Json = dict[str, Any]
Path = tuple[str | int, ...]
# The texts of a node's files, by path. None is a file that is not there.
Files = Mapping[str, str | None]

OLDEST_MINOR = 21
NEWEST_MINOR = 34
# What is known of the versions after NEWEST_MINOR was read from their source, and not run.
NEWEST_READ = 37
KUBELET_PORT = 10250
MANAGER = "kubectl-kproxy"
# On the pod template. Its value is unique to a change, so a pod shows which change it was made from.
CHANGE_ANNOTATION = "kubectl-kproxy/change"
# On a pod of our own that runs a change in place of the DaemonSet's. Its value says who is trying what.
TRIAL_ANNOTATION = "kubectl-kproxy/trial"


# On the objects of a probe. Its value is shared by those of one probe of one node.
PROBE_LABEL = "kubectl-kproxy/probe"


class StrategicPatch(Json):
    """A merge patch that merges lists by their keys, as only the API server knows them."""


def dig(value: Any, *path: str | int, default: Any = None) -> Any:
    """Return the value at a path of keys and indexes, or the default where a step is missing or null."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return default
    return default if value is None else value


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 node" or "3 nodes"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5, word: str = "and") -> str:
    """Join names for a sentence. Names beyond `most` are only counted, so that it stays one line."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def family_of(host: str) -> str:
    """Return the IP family of an address or a CIDR."""
    return "IPv6" if ":" in host else "IPv4"


def first_by_family(addresses: Sequence[str]) -> dict[str, str]:
    """Return the first address of each IP family, by family."""
    return {family_of(address): address for address in reversed(addresses)}


def host_and_port(host: str, port: int) -> str:
    """Join an address and a port, with brackets for IPv6."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Version:
    """A Kubernetes version. One that cannot be read behaves as the newest known."""

    text: str
    minor: int = NEWEST_MINOR
    readable: bool = False

    @classmethod
    def parse(cls, text: str) -> "Version":
        """Parse a version such as v1.34.3. Any other text gives a version that is not `readable`."""
        match = re.match(r"v?1\.(\d+)\b", text)
        return cls(text, int(match[1]), readable=True) if match else cls(text or "(unknown version)")

    @property
    def known(self) -> bool:
        """Whether the option table was checked against a real binary of this version."""
        return self.readable and self.minor <= NEWEST_MINOR

    @property
    def is_beyond_table(self) -> bool:
        """Whether the version is newer than any that the option table describes."""
        return self.minor > NEWEST_READ

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Setting:
    """One thing that the operator asks for. A value of None unsets.

    A `stray` is a flag or key that is no option of kube-proxy's, and can be set only beyond the table. The value of an
    `entry`, which is a variable with its `valueFrom`, and of a part of the `container` or the `pod`, is JSON.
    """

    kind: Literal["arg", "stray", "env", "image", "repository", "server", "entry", "container", "pod"]
    name: str
    value: str | None

    def __str__(self) -> str:
        name = self.name or self.kind
        if self.value is None:
            return f"{name}-"
        value = json.loads(self.value) if self.is_json else self.value
        if secret := dig(value, "valueFrom", "secretKeyRef"):
            return f"{name} from the Secret {secret['name']}/{secret['key']}"
        return f"{name}={value if isinstance(value, str) else self.value}"

    @property
    def is_json(self) -> bool:
        """Whether the value is JSON text."""
        return self.kind in ("entry", "container", "pod")


Settings = tuple[Setting, ...]


@dataclass(frozen=True)
class Place:
    """Somewhere that can be edited.

    For a `field`, `owner` is a ConfigMap and `path` is its key followed by the path inside that file.
    A part of kube-proxy's `container` or of the `pod` has no owner, and the path that plan/template.py gives it.
    For the other kinds, `owner` is a container and `path` is the name of the flag or variable.
    """

    kind: Literal["field", "flag", "env", "image", "container", "pod"]
    owner: str
    path: Path = ()

    def __str__(self) -> str:
        if self.kind == "field":
            return ".".join(map(str, self.path[1:]))
        return f"--{self.path[0]}" if self.kind == "flag" else ".".join(map(str, self.path)) or "image"


@dataclass(frozen=True)
class Splice:
    """How to get the exact earlier text back, for as long as the text still has this digest."""

    digest: str
    start: int
    end: int
    earlier: str


@dataclass(frozen=True)
class Edit:
    """A reversible change of one place. None means that the place is empty."""

    place: Place
    before: Any
    after: Any
    splice: Splice | None = field(default=None, compare=False)
    # Where an entry, such as a variable, stood in its list, or is to stand again.
    position: int | None = field(default=None, compare=False)
    # The ControllerRevision that holds `before`, when that has a credential and so cannot be recorded.
    revision: str | None = field(default=None, compare=False)


def edited_configmaps(edits: Sequence[Edit]) -> list[str]:
    """Return the names of the ConfigMaps that these edits change."""
    return sorted({edit.place.owner for edit in edits if edit.place.kind == "field"})


@dataclass(frozen=True)
class Finding:
    """Something to tell the operator. An `objection` stops a change unless it is forced."""

    level: Literal["note", "warning", "objection", "problem"]
    message: str
    hint: str = ""
    # A FindingReason, or the reason of the verdict or the stop that the finding is about.
    reason: StrEnum | None = None


def by_gravity(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings of a command that inspects, with the problems first and the notes last."""
    return sorted(findings, key=lambda finding: ("problem", "warning", "note").index(finding.level))


@dataclass(frozen=True, slots=True)
class Node:
    """The parts of a Node object that the plugin uses."""

    name: str
    ready: bool = True
    addresses: tuple[str, ...] = ()  # internal ones first; the first decides the primary IP family
    kernel: str = ""
    kubelet: str = ""
    os: str = "linux"
    pod_cidrs: tuple[str, ...] = ()
    # What tells distributions apart, as `kind:text`.
    signs: frozenset[str] = frozenset()
    # kube-proxy's flags as k3s or RKE2 declare them.
    declared: tuple[str, ...] | None = None
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    # Key, value and effect.
    taints: tuple[tuple[str, str, str], ...] = ()
    os_image: str = ""
    architecture: str = ""
    created: float = 0
    kubelet_port: int = KUBELET_PORT
    cores: int = 0
    allocatable: Mapping[str, str] = field(default_factory=dict, hash=False)
    runtime: str = ""
    runtime_version: str = ""
    # The addresses that the Node object does not list, such as a VPN's. None if the node was not asked.
    unlisted_addresses: tuple[str, ...] | None = None

    @property
    def all_addresses(self) -> tuple[str, ...]:
        """The listed addresses, and then the others that are known."""
        return (*self.addresses, *(self.unlisted_addresses or ()))

    def with_addresses(self, found: Sequence[str] | None) -> "Node":
        """Return the node with the addresses that were found on it, if it could be asked."""
        if found is None:
            return self
        return replace(self, unlisted_addresses=tuple(each for each in found if each not in self.addresses))

    @property
    def is_virtual(self) -> bool:
        """Whether it is a Fargate or virtual-kubelet node, which has no host that kube-proxy could program."""
        labels = self.labels
        return labels.get("eks.amazonaws.com/compute-type") == "fargate" or labels.get("type") == "virtual-kubelet"

    @property
    def is_control_plane(self) -> bool:
        """Whether the node has a control plane or etcd role."""
        return any(f"node-role.kubernetes.io/{role}" in self.labels for role in ("control-plane", "master", "etcd"))


class PodFault(StrEnum):
    """What a pod's status shows to be wrong. Each value is also the reason of the verdict on such a pod."""

    IMAGE_PULL_FAILS = "ImagePullFails"
    CANNOT_START = "CannotStart"
    CRASHED = "Crashed"
    OOM_KILLED = "OOMKilled"
    TRIAL_EXPIRED = "TrialExpired"


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod, as far as its kube-proxy container goes. Times are in seconds since the epoch."""

    name: str
    namespace: str
    uid: str
    node: str
    token: str | None = None  # its CHANGE_ANNOTATION
    template_generation: int = 0
    container: Json = field(default_factory=dict)  # name, image, command, args, env and the probes that can end it
    # Of the whole pod, by resource.
    requests: Mapping[str, Fraction] = field(default_factory=dict)
    container_id: str = ""
    state: Literal["unseen", "waiting", "running", "terminated"] = "unseen"
    # What its status shows to be wrong, and the kubelet's or the scheduler's words for that.
    fault: PodFault | None = None
    message: str = ""
    restarts: int = 0
    # Why the container before this one ended.
    last_fault: PodFault | None = None
    is_scheduled: bool = True
    # A static pod's mirror can be made anew while its process runs on.
    is_static: bool = False
    trial: str = ""  # its TRIAL_ANNOTATION
    lifetime: float = 0  # activeDeadlineSeconds
    deleting: bool = False
    grace: float = 30
    # By the node's clock.
    accepted: float = 0
    started: float = 0
    # By the API server's clock. The current container started no later than about `touched`.
    created: float = 0
    touched: float = 0

    @property
    def process(self) -> tuple[str, str]:
        """The identity of the kube-proxy process: it changes with each new pod and each restart."""
        return self.uid, self.container_id

    @property
    def broken(self) -> bool:
        """Whether its status alone shows that it does not work."""
        return self.fault is not None


@dataclass(frozen=True, slots=True)
class Reading:
    """What a kube-proxy process says about itself."""

    started: float
    synced: Mapping[str, float]  # by IP family, or under "" where the version does not say
    sync_failures: Mapping[str, float]
    api_errors: float = 0
    api_successes: float = 0
    last_heard: float = 0  # when a change to a Service or its endpoints last arrived
    mode: str = ""
    config: Json | None = None  # without the hostname, so that nodes that agree share one object
    hostname: str = ""
    server: str = ""  # the host and port that it connects to
    version: str = ""
    localhost_nodeport_packets: float = 0
    invalid_packets: float = 0
    memory: float = 0  # resident, in bytes
    cpu_seconds: float = 0
    # How long a sync takes on average, for the slowest kind and IP family.
    sync_seconds: float = 0
    # The same for the two kinds, of the slowest IP family. None where the version does not say, or there was none.
    full_sync_seconds: float | None = None
    partial_sync_seconds: float | None = None
    # When each IP family was last asked to sync.
    queued: Mapping[str, float] = field(default_factory=dict)
    # Every feature gate as it is in force. Empty before 1.26.
    gates: Mapping[str, bool] = field(default_factory=dict)

    @property
    def likeness(self) -> object:
        """A key that is equal for processes that run the same settings."""
        return id(self.config), self.mode, self.server


@dataclass(frozen=True, slots=True)
class NoReading:
    """Why a process could not be read.

    `closed` and `foreign` are facts about the node's port. `unreachable` is about the connection to the node.
    """

    kind: Literal["closed", "foreign", "unreachable"]
    detail: str
    # The port is open, and yet as good as closed: it takes connections, and nothing is said.
    is_mute: bool = False

    @classmethod
    def closed_port(cls, port: int) -> "NoReading":
        """Return the result for a port on which nothing listens."""
        return cls("closed", f"nothing answers on port {port}")

    @classmethod
    def foreign_port(cls, port: int) -> "NoReading":
        """Return the result for a port on which another program answers."""
        return cls("foreign", f"the program on port {port} is not kube-proxy")


@dataclass(frozen=True, slots=True)
class Healthz:
    """What kube-proxy's health port says, by the node's clock."""

    now: float
    # The same as `now` while it calls itself healthy.
    updated: float


@dataclass(frozen=True, slots=True)
class Execution:
    """How a command in a pod has ended. `code` is None if it did not start, or its end was not seen."""

    code: int | None
    output: str
    errors: str
    # Whether it printed more than was allowed.
    is_cut: bool = False


class Progress(Protocol):
    """Where a command reports while it works."""

    def say(self, message: str) -> None:
        """Print a line of progress."""

    def finding(self, finding: Finding) -> None:
        """Print a note or a warning."""

    def diff(self, text: str) -> None:
        """Print the diff of a change."""

    def nodes(self, done: int, total: int) -> None:
        """Show how many nodes are done."""


def shortened(text: str, most: int = 80) -> str:
    """Cut a text to `most` characters, with an ellipsis."""
    return text if len(text) <= most else f"{text[: most - 3]}..."


def in_words(state: str) -> str:
    """Return a node's state or a change's outcome as text says it. JSON keeps the released spelling."""
    words = {"silent": "not responding", "unread": "unknown", "unproven": "not verified", "trial": "temporary"}
    return words.get(state, state)
