"""What each earlier release has really written is opened, finished and undone. The releases come from git's history."""

import json
import shlex
import subprocess
from typing import NamedTuple

import pytest

import toolchain
from tests.harness import releases
from tests.harness.plugin import RECORD, Plugin, contents, finish

pytestmark = pytest.mark.unprobed


class Release(NamedTuple):
    commit: str
    format: int
    # A change that needs this format, and its setting.
    command: str
    setting: str


FIRST = Release("451ce65", 1, "set-env GOGC=50", "GOGC=50")
SECOND = Release("a9e734d", 2, "set-resources --requests=cpu=10m", "resources.requests.cpu=10m")
# The first release has no trial pod, and writes the change before its canary.
STOPS = [(FIRST, "--canary-only"), (SECOND, "--canary-only"), (SECOND, "--canary-only --no-trial"), (FIRST, "killed")]
UNFINISHED = "set-arg metrics-bind-address=0.0.0.0:10249 v=2"


def install(commit, cluster, folder):
    """Return the plugin of this commit, which runs from its source."""
    archive = subprocess.run(["git", "-C", toolchain.ROOT, "archive", commit, "kubectl_kproxy"], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout has no history")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    launcher = folder / "kubectl-kproxy"
    python = shlex.quote(str(releases.python(commit)))
    launcher.write_text(f'#!/bin/sh\ncd {shlex.quote(str(folder))}\nexec {python} -m kubectl_kproxy "$@"\n')
    launcher.chmod(0o755)
    return Plugin(cluster, folder)


@pytest.mark.parametrize("verb", ["resume", "undo"])
@pytest.mark.parametrize(("release", "how"), STOPS, ids=lambda value: getattr(value, "commit", value))
def test_what_an_earlier_release_left_is_finished(cluster, kproxy, gateway, tmp_path, release, how, verb):
    earlier = install(release.commit, cluster, tmp_path)
    earlier(release.command)
    before = contents(cluster)
    if how == "killed":
        gateway.after = lambda request: request.method == "DELETE" and process.kill()
        finish(process := earlier.start(UNFINISHED, env=gateway.env), -9)
    else:
        earlier(f"{UNFINISHED} {how}", exits=4)
    settings = tmp_path / "settings.yaml"
    settings.write_text(earlier("export settings").out)
    assert f"format: {release.format}" in settings.read_text()
    assert json.loads(cluster.configmap(RECORD)["data"]["record.json"])["format"] == release.format
    assert kproxy.history() == [(release.command, "done"), (UNFINISHED, "open" if how == "killed" else "paused")]

    kproxy(verb)

    assert kproxy.history() == [(release.command, "done"), (UNFINISHED, "done" if verb == "resume" else "undone")]
    if verb == "resume":
        kproxy("verify metrics-bind-address=0.0.0.0:10249 v=2")
    else:
        assert contents(cluster) == before
        kproxy("verify metrics-bind-address=127.0.0.1:10249")
    assert cluster.daemonset()["spec"]["updateStrategy"]["type"] == "RollingUpdate"
    assert kproxy(f"verify -f {settings} -o json").json["settings"] == [release.setting]
    kproxy("undo 1")
    assert kproxy(f"diff -f {settings} -o json", exits=1).json["missing"] == [release.setting]
