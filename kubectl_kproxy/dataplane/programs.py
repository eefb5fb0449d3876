"""The programs of kube-proxy's image that are run on a node, and what they print."""

from dataclasses import dataclass

from kubectl_kproxy.model import Json, dig


@dataclass(frozen=True)
class Command:
    """A program of the image to run on a node, with its arguments and its input."""

    name: str
    words: tuple[str, ...]
    input: str = ""
    # Programs of the image that it must not be able to run.
    hidden: tuple[str, ...] = ()


@dataclass(frozen=True)
class Output:
    """A command's exit code and output. `code` is None if it could not be started, as when the image lacks it."""

    code: int | None
    text: str
    errors: str = ""


IPTABLES_PROGRAMS = (
    *(family + verb for family in ("iptables", "ip6tables") for verb in ("", "-save", "-restore")),
    *("xtables-nft-multi", "xtables-legacy-multi"),
)
# Where images keep their programs. A container with hidden ones searches nothing but these.
_TOOL_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
RESTRICTED_PATH = {"name": "PATH", "value": ":".join(_TOOL_FOLDERS)}
NULL_VOLUME = {"name": "kproxy-null", "hostPath": {"path": "/dev/null"}}
KERNEL_MOUNTS: list[Json] = [
    {"name": "lock", "mountPath": "/run/xtables.lock"},
    {"name": "modules", "mountPath": "/lib/modules", "readOnly": True},
]


def mounts_that_hide(programs: tuple[str, ...]) -> list[Json]:
    """Return the mounts of NULL_VOLUME that keep a container from running these programs."""
    return [{"name": "kproxy-null", "mountPath": f"{folder}/{name}"} for name in programs for folder in _TOOL_FOLDERS]


def kernel_volumes(kube_proxy_spec: Json) -> list[Json]:
    """Return the volumes of a pod that changes a node's rules. The modules are where kube-proxy's own pod has them."""
    folders = [dig(volume, "hostPath", "path", default="") for volume in kube_proxy_spec.get("volumes", [])]
    modules = next((each for each in folders if each.rstrip("/").endswith("/modules")), "/lib/modules")
    return [
        {"name": "lock", "hostPath": {"path": "/run/xtables.lock", "type": "FileOrCreate"}},
        {"name": "modules", "hostPath": {"path": modules}},
        NULL_VOLUME,
    ]
