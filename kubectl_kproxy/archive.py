"""Writing a new .tar.gz file, whole or not at all."""

import io
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kubectl_kproxy.errors import Refused


class Archive:
    """An archive that several threads may add to. Its files are in one folder."""

    def __init__(self, tar: tarfile.TarFile, folder: str, moment: float) -> None:
        self._tar = tar
        self._folder = folder
        self._moment = moment
        self._lock = threading.Lock()
        self.names: list[str] = []

    def add(self, name: str, text: str) -> None:
        """Add a text file."""
        data = text.encode()
        member = tarfile.TarInfo(f"{self._folder}/{name}")
        member.size = len(data)
        member.mtime = int(self._moment)
        with self._lock:
            self._tar.addfile(member, io.BytesIO(data))
            self.names.append(name)


def require_new(path: Path) -> None:
    """Refuse a path that is taken, or whose folder does not exist."""
    if path.exists() or path.is_symlink():
        raise Refused(f"{path} already exists", "choose another name with --file, or remove that file")
    if not path.parent.is_dir():
        raise Refused(f"the folder {path.parent} does not exist", "choose another place for --file")


@contextmanager
def writing(path: Path, moment: float) -> Iterator[Archive]:
    """Yield an archive, which gets its name only when it is complete. Only its owner may read it."""
    try:
        with tempfile.TemporaryDirectory(prefix=".kproxy-", dir=path.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            with tarfile.open(draft, "w:gz", compresslevel=6) as tar:
                yield Archive(tar, path.name.partition(".")[0] or "kproxy", moment)
            require_new(path)
            draft.rename(path)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}", "choose another place for --file") from None
