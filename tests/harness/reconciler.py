"""A stand-in for Argo CD, which cannot run here. It applies a Git branch with real kubectl, in a loop."""

import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.harness import layouts

MANAGER = "argocd-controller"
_APPLY = f"--server-side --force-conflicts --field-manager={MANAGER} -f -"
FILE = "kube-proxy.yaml"
_APPLYING = threading.Lock()


@dataclass
class Repository:
    """A working copy in `folder`, whose pushes reach the cluster."""

    cluster: object
    folder: Path

    def git(self, *words):
        return subprocess.run(["git", "-C", self.folder, *words], capture_output=True, text=True, check=True).stdout

    def push(self):
        """Commit and push, and return when the cluster has that."""
        self.git("commit", "-am", "change")
        self.git("push")
        self.sync()

    def sync(self):
        with _APPLYING:
            self.cluster.kubectl(f"apply {_APPLY}", stdin=self._pushed())

    def drift(self):
        """What a sync would change."""
        process = self.cluster.popen("kubectl", "diff", *_APPLY.split())
        return "".join(process.communicate(self._pushed()))

    def _pushed(self):
        objects = list(yaml.safe_load_all(self.git("show", f"origin/main:{FILE}")))
        for item in objects:
            marks = item["metadata"].setdefault("annotations", {})
            marks["argocd.argoproj.io/tracking-id"] = f"kube-proxy:{item['kind']}"
        return yaml.safe_dump_all(objects)


@contextmanager
def running(cluster, kproxy, folder):
    """Put kube-proxy's ConfigMap and DaemonSet under Git."""
    text = kproxy("export manifests").out
    parts = [part for part in text.split("---\n") if yaml.safe_load(part)["kind"] in ("ConfigMap", "DaemonSet")]
    (folder / FILE).write_text("# kube-proxy, as it is deployed\n" + "---\n".join(parts))
    repository = Repository(cluster, folder)
    repository.git("init", "--bare", "--initial-branch=main", "origin.git")
    repository.git("init", "--initial-branch=main")
    repository.git("config", "user.name", "test")
    repository.git("config", "user.email", "test@example.invalid")
    repository.git("remote", "add", "origin", "origin.git")
    repository.git("add", FILE)
    repository.git("commit", "-m", "adopt")
    repository.git("push", "--set-upstream", "origin", "main")
    repository.sync()
    layouts.settle(cluster)
    stop = threading.Event()

    def loop():
        while not stop.wait(1):
            repository.sync()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield repository
    finally:
        stop.set()
        thread.join()
