"""What each command prints on a terminal of 80 columns, in a good and a bad case.

The cluster is the simulator, a stand-in. `pytest tests/unit/cli --rewrite` updates the files, for review in a diff.
"""

import io
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from kubectl_kproxy.cli import index, main, parser
from kubectl_kproxy.cli.console import Console
from tests.simulator import faults
from tests.simulator.wire import Permissions
from tests.simulator.world import ADMIN, World

GOLDEN = Path(__file__).with_name("golden")
METRICS = "set-arg metrics-bind-address=0.0.0.0:10249"
CRASH = "set-arg feature-gates=Nope=true"
PROXY = "no-proxy add 10.0.0.0/8 .corp.example"


class Case(NamedTuple):
    line: str
    exit: int
    # Commands and faults that come first, and are not shown.
    after: tuple = ()
    permissions: Permissions = ADMIN
    nodes: int = 3


def cases():
    """Return the cases anew, because a fault strikes only once."""
    sync_fails = (faults.SyncsFail("node2"), faults.SyncsFail("node3"))
    return [
        Case(METRICS, 0),
        Case("set-arg v=5 --node node2 --for 15m", 0),
        Case("set-arg v=2 metrics-bind-address-", 0, after=(METRICS, "set-arg v=5 --node node2 --for 15m")),
        Case(CRASH, 3),
        Case("set-arg v=2", 5, after=(faults.Taint("node3"),)),
        Case("set-arg v=2", 2, after=(faults.Adopted(),)),
        Case("set-arg v=2", 2, permissions=Permissions("look", "change", without=[("delete", "pods")])),
        Case("set-arg v=5 --node node2", 2),
        Case("set-arg metrics-bind-adress=0.0.0.0:10249", 2),
        Case("set-arg iptables-sync-period=500ms", 2),
        Case("set-env GOMAXPROCS=2", 0),
        Case("set-env 2FAST=1", 2),
        Case("set-resources --requests=cpu=100m", 0),
        Case("set-resources --limits=memory=256m", 2),
        Case("set-mode nftables --dry-run", 0),
        Case("set-mode nftables", 0),
        Case("set-mode ebpf", 2),
        Case("set mode nftables", 2),
        Case("set-image --repository mirror.example/k8s", 0),
        Case("set-image v1.34.2", 2),
        Case("set-server https://api.example:6443 --dry-run", 0),
        Case("set-server api.example", 2),
        Case("patch -p '{spec: {template: {metadata: {annotations: {team: network}}}}}' --dry-run", 0),
        Case("patch -p '{spec: {minReadySeconds: 5}}'", 2),
        Case("apply", 0, after=(METRICS, faults.Colleague("file"))),
        Case("apply -f missing.yaml", 2),
        Case("restart --node node2", 0),
        Case("restart --node node9", 2),
        Case("undo", 0, after=(METRICS,)),
        Case("undo 7", 2),
        Case("undo 1", 2, after=("set-env GOGC=50", "set-env GOGC=80")),
        Case("rollback", 2),
        Case("resume", 0, after=(f"{METRICS} --canary-only",)),
        Case("resume --no-wait", 2, after=(f"{METRICS} --canary-only",)),
        Case("cleanup", 0, after=("set-mode ipvs --keep-rules",)),
        Case("cleanup", 2, permissions=Permissions("look")),
        Case(PROXY, 0),
        Case("no-proxy add http://corp.example", 2),
        Case("no-proxy remove .corp.example", 0, after=(PROXY,)),
        Case("no-proxy remove ,", 2),
        Case("no-proxy sync --dry-run", 0),
        Case("no-proxy sync --static-pods", 2),
        Case("no-proxy list", 0, after=(PROXY,)),
        Case("no-proxy list --daemonset other", 2),
        Case("status", 0, after=("set-env GOMAXPROCS=2",)),
        Case("status -o wide", 0),
        Case("status --node node2", 0),
        Case("status", 1, after=sync_fails),
        Case("status", 1, after=(f"{METRICS} --canary-only",)),
        Case("status", 0, after=(faults.Dies("node7"),), nodes=200),
        Case("status", 1, after=(METRICS, faults.Colleague("file"))),
        Case("status node2", 2),
        Case("describe node node2", 2),
        Case("probe --service shop/web", 0),
        Case("probe", 1, after=(faults.DropsTraffic("node2"),)),
        Case("probe shop/web", 2),
        Case("describe svc shop/web", 0),
        Case("describe service default/kubernetes", 1, after=(faults.LosesRule("node2"),)),
        Case("top", 0),
        Case("top --node node9", 2),
        Case("dump", 0),
        Case("dump --file missing/case.tar.gz", 2),
        Case("logs --node node2", 0),
        Case("logs --grep error", 2),
        Case("get metrics-bind-address proxy-mode", 0, after=(METRICS,)),
        Case("get proxy-mod", 2),
        Case("verify proxy-mode=iptables", 0),
        Case("verify proxy-mode=nftables", 1),
        Case("diff", 0, after=(METRICS,)),
        Case("diff", 1, after=(METRICS, faults.Colleague("file"))),
        Case("history", 0, after=(f"{METRICS} --reason 'for Prometheus'", CRASH, "set-arg v=5 --node node2 --for 15m")),
        Case("history 1", 0, after=(CRASH,)),
        Case("history 1", 0, after=("set-env GOGC=50",)),
        Case("history 7", 2),
        Case("export settings", 0, after=(METRICS,)),
        Case("export rbac --role rules", 0),
        Case("export helm", 2),
        Case("explain metrics-bind-address", 0),
        Case("explain conntrack", 0),
        Case("explain turbo", 2),
        Case("version", 0),
        Case("version --short", 2),
        Case("completion", 0),
        Case("completion zsh", 2),
    ]


def command_of(case):
    name, _ = parser.split(shlex.split(case.line))
    return {"rollback": "undo", "set": "set-mode", "describe node": "status"}.get(name, name)


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """Return what stays visible. The progress bar is overwritten after a carriage return."""
        return "".join(f"{line.rpartition(chr(13))[2]}\n" for line in self.getvalue().split("\n")[:-1])


def play(case, monkeypatch):
    with World(case.nodes, is_in_use=True) as world:
        for step in case.after:
            if isinstance(step, str):
                world.run(step)
            else:
                step.arm(world, None)
            world.wait(60)
        terminal = Terminal(newline="\n")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", terminal)
            patch.setattr(sys, "stderr", terminal)
            console = Console()
            run = world.run(case.line, permissions=case.permissions, progress=console)
            code = main.show(run.report, console, None)
    return code, terminal.screen()


@pytest.mark.parametrize("name", index.SUMMARIES)
def test_a_command_prints_what_its_golden_file_has(name, request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for variable, value in {"COLUMNS": "80", "TERM": "xterm", "NO_COLOR": "1"}.items():
        monkeypatch.setenv(variable, value)
    own = [case for case in cases() if command_of(case) == name]
    results = [play(case, monkeypatch) for case in own]
    actual = "\n".join(
        f"$ kubectl kproxy {case.line}\n{text}[exit {code}]\n" for case, (code, text) in zip(own, results, strict=True)
    )
    path = GOLDEN / f"{name.replace(' ', '-')}.txt"
    if request.config.getoption("--rewrite"):
        path.write_text(actual)
    assert actual == path.read_text()
    assert [code for code, _ in results] == [case.exit for case in own]
    assert {case.exit == 0 for case in own} == {True, False}
    # A command, a line of a diff or of a log is never folded, so that it can be copied.
    too_long = [line for line in actual.splitlines() if len(line) > 80]
    assert [line for line in too_long if not re.search(r"kubectl |^[-+#]|^[IWE]\d{4} ", line)] == []


def test_a_diff_does_not_share_a_line_with_an_earlier_progress_bar(monkeypatch):
    terminal = Terminal(newline="\n")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    console = Console()
    console.nodes(3, 3)
    console.diff("a line\n")
    assert terminal.screen() == "a line\n"
