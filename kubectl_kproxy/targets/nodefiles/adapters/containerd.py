"""The pause image of a node that runs containerd."""

import threading
from collections.abc import Collection
from itertools import pairwise

from kubectl_kproxy.cluster import discovery, helper_pod
from kubectl_kproxy.errors import KproxyError, NoShell, Refused
from kubectl_kproxy.model import Files
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import VERIFIED, Verdict
from kubectl_kproxy.targets.nodefiles import pause_image
from kubectl_kproxy.targets.nodefiles.adapters.adapter import Assignment, NodeAdapter
from kubectl_kproxy.targets.nodefiles.host import Host
from kubectl_kproxy.targets.nodefiles.node_files import FilePlan
from kubectl_kproxy.targets.nodefiles.pause_image import KUBELET_FLAGS

_CONFIG = "/etc/containerd/config.toml"
_BY_HAND = {
    "cri-o": "set pause_image under [crio.image] in a file in /etc/crio/crio.conf.d, then run: systemctl reload crio",
    "docker": "set --pod-infra-container-image in the unit of cri-dockerd, and restart cri-dockerd",
}


class ContainerdAdapter(NodeAdapter):
    """Moves the pause image in containerd's config and in the kubelet's flags."""

    def __init__(self, assignment: Assignment, host: Host) -> None:
        super().__init__(assignment, host)
        if (runtime := host.node.runtime) != "containerd":
            message = (
                f"the node runs {runtime or 'an unknown runtime'}, and only containerd's pause image can be changed"
            )
            raise Refused(message, _BY_HAND.get(runtime, "change the pause image in that runtime's config"))
        words = [part for word in host.ask(("services", runtime)).service(runtime).words for part in word.split("=", 1)]
        self._path = next((value for flag, value in pairwise(words) if flag in ("--config", "-c")), _CONFIG)
        found = host.ask(("files", self._path, KUBELET_FLAGS), ("containerd_config", self._path))
        self.files = found.files
        self.is_server = host.node.is_control_plane
        self._dump = found.one("config")

    def plan(self) -> FilePlan:
        """Return both files with the image in its new repository."""
        return pause_image.plan(self.files, self._path, self._dump, self.assignment.task.repository, self.node)

    def units(self, changed: Collection[str]) -> list[str]:
        """Return containerd, the kubelet or both."""
        return [unit for path, unit in ((self._path, "containerd"), (KUBELET_FLAGS, "kubelet")) if path in changed]

    def prepare(self, new: Files, stop: threading.Event) -> None:
        """Pull the new image through the kubelet, which uses the node's own mirrors and credentials."""
        if image := self._image(new):
            try:
                with helper_pod.idle_pod(self.assignment.session.api, discovery.SYSTEM, self.node.name, image, stop):
                    pass
            except Refused as error:
                hint = "check that the repository has the image, and that the nodes can pull from it"
                raise Refused(f"{image} was not pulled: {error.message}", hint) from None

    def verify(self, old: Files, new: Files, since: float | None, stop: threading.Event) -> Verdict:
        """Start a pod, and return whether its sandbox has the wanted image."""
        if since is None:
            return VERIFIED
        configured = self.host.ask(("containerd_config", self._path), stop=stop).one("config")
        image = pause_image.image_in_effect(new.get(self._path) or "", self._path, configured, self.node) or ""
        if (wanted := self._image(new)) and wanted != image:
            return Verdict(NodeReason.WRONG_SANDBOX, (image, wanted))
        try:
            with helper_pod.idle_pod(self.assignment.session.api, discovery.SYSTEM, self.node.name, image, stop) as pod:
                rows = self.host.ask(("sandbox_images", pod.uid), stop=stop).one("containers").splitlines()[1:]
        except NoShell:
            raise
        except KproxyError as error:
            return Verdict(NodeReason.NO_SANDBOX, (error.message,))
        # containerd shows an image by the first of its names. Our container is of that image, so both must show alike.
        shown = {row.split()[1] for row in rows}
        if len(shown) > 1:
            return Verdict(NodeReason.WRONG_SANDBOX, (min(shown - {image}), image))
        return VERIFIED if len(rows) > 1 else Verdict(NodeReason.VALUE_NOT_SHOWN, ("the new pod's pause image",))

    def _image(self, files: Files) -> str | None:
        return pause_image.image_in(files.get(self._path) or "", self._path, self.node)
