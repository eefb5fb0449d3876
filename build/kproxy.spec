# PyInstaller's recipe for the single binary. build/freeze.py runs it.
import sys
from pathlib import Path

root = Path(SPECPATH).parent

# What neither the plugin nor its libraries import as they run. The binary unpacks every library that it holds at
# each start. tests/e2e/test_packaging.py holds this list to that.
UNUSED = """
    rich pygments markdown_it setuptools pkg_resources tkinter unittest doctest pdb sqlite3 xml xmlrpc curses readline
    tzdata pyexpat asyncio multiprocessing ctypes _ctypes _multibytecodec
    _codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw
""".split()

analysis = Analysis(
    [str(root / "kubectl_kproxy/__main__.py")],
    pathex=[str(root)],
    excludes=UNUSED,
    optimize=0,  # help is made of docstrings
)
# PyInstaller compresses by kind. Only Python's own library keeps the kind that is not compressed.
binaries = [
    (name, path, "EXTENSION" if kind == "BINARY" and "libpython" not in name else kind)
    for name, path, kind in analysis.binaries
]
EXE(
    PYZ(analysis.pure),
    analysis.scripts,
    binaries,
    analysis.datas,
    name="kubectl-kproxy",
    strip=sys.platform == "linux",
    upx=False,
    # Inflating Python's library would slow each start. With more left uncompressed, the binary passes 20 MB.
    cdict={"EXTENSION": True, "DATA": True, "BINARY": False, "PYSOURCE": True, "PYMODULE": True},
)
