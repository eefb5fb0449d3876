"""The pause image, in containerd's config and among the kubelet's flags."""

import json
import re
import tomllib
from typing import Any

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Files, Node, Version, dig
from kubectl_kproxy.syntax.image import Image
from kubectl_kproxy.targets.nodefiles import node_files
from kubectl_kproxy.targets.nodefiles.node_files import FilePlan

KUBELET_FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
# By the version of the config file, which need not be the newest that containerd reads.
_KEYS = {
    1: ("plugins", "cri", "sandbox_image"),
    2: ("plugins", "io.containerd.grpc.v1.cri", "sandbox_image"),
    3: ("plugins", "io.containerd.cri.v1.images", "pinned_images", "sandbox"),
}
_FLAG = re.compile(r"""(--pod-infra-container-image[= ])[^\s"']+""")
_FLAG_GOES_IN = 35


def plan(files: Files, config_path: str, running: str, repository: str, node: Node) -> FilePlan:
    """Plan the move of the pause image. `running` is containerd's dump of its config, with imports and defaults."""
    kubelet = Version.parse(node.kubelet)
    text = files.get(config_path) or "version = 2\n"
    now = image_in_effect(text, config_path, running, node)
    if not now:
        raise Refused(
            "containerd has no pause image configured, so the kubelet does not use this containerd",
            "change the pause image by hand",
        )
    if image_in(text, config_path, node) not in (None, now):
        raise Refused(
            f"a file that {config_path} imports sets the pause image to {now}",
            "change the pause image in that file by hand",
        )
    image = str(Image.parse(now).moved_to(repository))
    after = {config_path: _with_image(config_path, text, image, node)} if image != now else {}
    if (flags := files.get(KUBELET_FLAGS)) and _FLAG.search(flags):
        if kubelet.minor >= _FLAG_GOES_IN:
            message = f"{KUBELET_FLAGS} has --pod-infra-container-image, with which a kubelet {kubelet} does not start"
            raise Refused(message, "remove that flag first")
        after[KUBELET_FLAGS] = _FLAG.sub(lambda match: match[1] + image, flags)
    return FilePlan(node_files.changed(files, after))


def image_in_effect(text: str, path: str, dump: str, node: Node) -> str | None:
    """Return the pause image that containerd uses, from its dump of its config unless that is known to be wrong."""
    is_unmigrated = (2, 0, 0) <= _release(node) <= (2, 0, 5) and _parsed(text, path).get("version") in (1, 2)
    own = image_in(text, path, node) if is_unmigrated else None
    return own or image_in(dump, "containerd's config", node)


def image_in(text: str, where: str, node: Node) -> str | None:
    """Return the pause image that a containerd config names, if any."""
    data = _parsed(text, where)
    return dig(data, *_key(data, node))  # type: ignore[no-any-return]


def _with_image(path: str, text: str, image: str, node: Node) -> str:
    """Return the config with the image set, by the first edit that changes that key and no other."""
    data = _parsed(text, path)
    *table, key = _key(data, node)
    line = f"{key} = {json.dumps(image)}"
    newline = "\r\n" if "\r\n" in text else "\n"
    header = ".".join(step if step.isidentifier() else json.dumps(step) for step in table)
    values = re.finditer(rf"""\b{key}["']?[ \t]*=[ \t]*["']([^"'\n]*)["']""", text)
    candidates = [text[: match.start(1)] + image + text[match.end(1) :] for match in values]
    headers = re.finditer(r"^([ \t]*)\[.*\n", text, re.MULTILINE)
    candidates += [f"{text[: match.end()]}{match[1]}  {line}{newline}{text[match.end() :]}" for match in headers]
    candidates.append(f"{text}{newline}[{header}]{newline}  {line}{newline}")
    holder = data
    for step in table:
        holder = holder.setdefault(step, {})
    holder[key] = image
    for candidate in candidates:
        try:
            if tomllib.loads(candidate) == data:
                return candidate
        except tomllib.TOMLDecodeError:
            continue
    raise Refused(f"cannot edit {key} in {path} in place", "change the pause image by hand")


def _key(data: dict[str, Any], node: Node) -> tuple[str, ...]:
    unstated = 3 if (2, 0) <= _release(node)[:2] <= (2, 2) else 1
    return _KEYS[min(data.get("version") or unstated, max(_KEYS))]


def _release(node: Node) -> tuple[int, ...]:
    """Return the numbers of containerd's version."""
    return tuple(map(int, re.findall(r"\d+", node.runtime_version)[:3]))


def _parsed(text: str, where: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"{where} is not valid TOML: {error}", "fix that file first") from None
