"""Running the frozen binary through real kubectl."""

import json
import re
import shlex
import signal
from dataclasses import dataclass
from pathlib import Path

from tests.harness.cluster import CORE
from tests.harness.sandbox import wait_for

RECORD = "kproxy-record.kube-proxy"
_CHANGES = re.compile(r"set-|patch|apply|restart|undo|resume|no-proxy (add|remove|sync)")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.err + self.out

    @property
    def json(self):
        return json.loads(self.out)

    def states(self, key="nodes"):
        return {node["name"]: node["state"] for node in self.json[key]}


class Plugin:
    def __init__(self, cluster, folder, seconds=300, *, probes=True):
        self.cluster = cluster
        self.seconds = seconds
        self.probes = probes
        self.environment = {"PATH": f"{folder}:{cluster.environment['PATH']}"}

    def start(self, line, *more, env=None, **options):
        words = [*shlex.split(line), *more]
        if not self.probes and _CHANGES.match(line) and "--probe" not in line:
            words.append("--probe=none")
        return self.cluster.popen("kubectl", "kproxy", *words, env=self.environment | (env or {}), **options)

    def __call__(self, line, *more, exits=0, stdin=None, env=None):
        return finish(self.start(line, *more, env=env), exits, stdin, self.seconds)

    def refuses(self, line, *more, env=None):
        """Exit 2, with nothing written."""
        before = written(self.cluster)
        result = self(line, *more, exits=2, env=env)
        assert written(self.cluster) == before
        return result

    def history(self):
        return [(change["command"], change["outcome"]) for change in self("history -o json").json["changes"]]


def finish(process, exits, stdin=None, seconds=300):
    try:
        out, err = process.communicate(stdin, timeout=seconds)
    finally:
        process.kill()
    result = Result(process.returncode, out, err)
    print(f"$ {shlex.join(process.args)}\n{result.text}[exit {result.code}]")
    assert not re.search(r"Traceback|internal error|\x1b|\r", result.text)
    assert result.code in (exits if isinstance(exits, tuple) else (exits,))
    return result


def deliver(process, number):
    """Send a signal, and wait until the binary's launcher has died of it, or has passed it on and sleeps again."""

    def sleeps():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status)[1]) if "State:\tS" in status else 0

    before = wait_for(sleeps, "the launcher")
    process.send_signal(number)
    if number == signal.SIGKILL:
        process.wait()
    else:
        wait_for(lambda: sleeps() > before, "the signal to be passed on")


def written(cluster):
    """Changes with any write that the plugin could make."""
    configmaps = cluster.api("GET", f"{CORE}/configmaps")["items"]
    daemonsets = cluster.api("GET", "/apis/apps/v1/daemonsets")["items"]
    return (
        {item["metadata"]["name"]: item["metadata"]["resourceVersion"] for item in configmaps},
        {item["metadata"]["name"]: item["metadata"]["generation"] for item in daemonsets},
        {pod["metadata"]["uid"] for pod in cluster.pods().values() if "deletionTimestamp" in pod["metadata"]},
    )


def contents(cluster):
    """What a rollback must restore."""
    return cluster.daemonset()["spec"], (cluster.configmap() or {}).get("data")


def pod_ids(cluster):
    return {node: pod["metadata"]["uid"] for node, pod in cluster.pods().items()}


def replaced(cluster, before):
    return {node for node, uid in pod_ids(cluster).items() if before.get(node) != uid}


def edit_config(cluster, old, new, key="config.conf"):
    """As a colleague would by hand."""
    text = cluster.configmap()["data"][key]
    assert old in text
    cluster.api("PATCH", f"{CORE}/configmaps/kube-proxy", {"data": {key: text.replace(old, new, 1)}})


def crash_every_pod(cluster):
    edit_config(cluster, 'metricsBindAddress: ""', "metricsBindAddress: banana")
    cluster.kubectl("delete pods -l k8s-app=kube-proxy")

    def has_crashed(pod):
        return any(
            each["restartCount"] and "running" not in each["state"]
            for each in pod["status"].get("containerStatuses", [])
        )

    wait_for(lambda: sum(map(has_crashed, cluster.pods().values())) == len(cluster.nodes), "every pod to crash")
