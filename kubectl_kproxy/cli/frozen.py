"""Undoes the side effects of PyInstaller's launcher, which runs us as its child."""

import os
import shutil
import sys
import threading
import time
from contextlib import suppress

_LAUNCHER = os.getppid()


def settle() -> None:
    """Restore the user's environment, and start watching the launcher."""
    if not getattr(sys, "frozen", False):
        return
    # Login plugins and --check commands get the environment that the user had.
    for name in [name for name in os.environ if name.startswith("_PYI_")]:
        del os.environ[name]
    if sys.platform == "linux":
        os.environ.pop("LD_LIBRARY_PATH", None)
        if (original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None)) is not None:
            os.environ["LD_LIBRARY_PATH"] = original
        with suppress(OSError):
            if os.readlink(f"/proc/{_LAUNCHER}/exe") != os.readlink("/proc/self/exe"):
                _die()  # the launcher was killed before we got this far
    threading.Thread(target=_keep_watch, daemon=True).start()


def die_if_orphaned() -> None:
    """Exit at once if the launcher was killed. SIGKILL reaches only it, and must stop all writes."""
    if getattr(sys, "frozen", False) and os.getppid() != _LAUNCHER:
        _die()


def _keep_watch() -> None:
    while True:
        time.sleep(0.1)
        die_if_orphaned()


def _die() -> None:
    shutil.rmtree(getattr(sys, "_MEIPASS", ""), ignore_errors=True)
    os._exit(137)
