"""Where a change goes, if not to the DaemonSet: to the nodes' own files, or to Git."""

from dataclasses import dataclass

from kubectl_kproxy.targets.nodefiles.via import Via


@dataclass(frozen=True)
class ToGit:
    """How a change goes to Git: as an edit of these files, or as patches on stdout."""

    paths: tuple[str, ...] = ()
    as_patches: bool = False


Route = Via | ToGit | None
