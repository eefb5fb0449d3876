"""Reads manifest files, and writes them back atomically, in the encoding that they had."""

import codecs
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from kubectl_kproxy import inputs
from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.model import listed
from kubectl_kproxy.plan.settings_file import LARGEST
from kubectl_kproxy.syntax import go_yaml

_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class PartlyWritten(KproxyError):
    """Some of the files have their new text, and others do not."""


def read(paths: Sequence[str]) -> dict[str, bytes]:
    """Return the contents of these files by their names. A file that is named twice is read once."""
    distinct = {os.path.realpath(path): path for path in paths}.values()
    return {inputs.name_of(path): inputs.read(path) for path in distinct}


def decode(contents: Mapping[str, bytes]) -> dict[str, str]:
    """Return the text of each file, or refuse one that is too large or is not text."""
    texts = {}
    for name, data in contents.items():
        if len(data) > LARGEST:
            raise Refused(f"{name} is over the limit of 1 MiB", "move kube-proxy's objects into a file of their own")
        try:
            texts[name] = go_yaml.decode(data)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise Refused(f"{name} line {line}: this is not UTF-8", "save the file as UTF-8") from None
    return texts


def write(texts: Mapping[str, str], earlier: Mapping[str, bytes]) -> None:
    """Replace these files, which had the `earlier` contents. Every new file is complete before any is renamed."""
    written: list[str] = []
    name = ""
    try:
        with ExitStack() as stack:
            drafts = {}
            for name, text in texts.items():
                drafts[name] = _draft(stack, Path(name).resolve(), _encode(text, earlier[name]))
            for name in texts:
                if Path(name).read_bytes() != earlier[name]:
                    raise Refused(f"{name} changed while the checks ran", "run the command again")
            for name, draft in drafts.items():
                draft.replace(Path(name).resolve())
                written.append(name)
    except OSError as error:
        message = f"cannot write {name}: {error.strerror}"
        if written:
            raise PartlyWritten(
                message, f"{listed(written)} was already edited. Fix the error, and run the command again"
            ) from None
        raise Refused(message, "check the permissions of the file and its folder") from None


def _encode(text: str, earlier: bytes) -> bytes:
    mark = next((mark for mark in _ENCODINGS if earlier.startswith(mark)), b"")
    return mark + text.encode(_ENCODINGS.get(mark, "utf-8"))


def _draft(stack: ExitStack, path: Path, data: bytes) -> Path:
    """Write the new contents beside a file, with its mode and its owner."""
    path.open("r+b").close()  # a rename would replace a read-only file too
    draft = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".kproxy-", dir=path.parent)), path.name)
    with draft.open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    shutil.copymode(path, draft)
    with suppress(PermissionError):
        os.chown(draft, path.stat().st_uid, path.stat().st_gid)
    return draft
