import argparse
import itertools
import json
import re
import shlex
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import freeze
from tests.bench.measure import COMPARISON, Run, compare, heading, phases, row, run, spread
from tests.bench.services import many_services, probe
from tests.harness import cluster as real_nodes
from tests.harness import layouts, programs, simulated
from tests.harness.gateway import Gateway
from tests.harness.plugin import Plugin
from tests.harness.sandbox import wait_for

FAST = ("--kube-api-qps=1000", "--kube-api-burst=1000")
KUBECTL = "kubectl -n kube-system"
# Each phase of a change, and the line that ends it. The last one ends with the process.
PHASES = {
    "Start-up": r"^GET ",
    "Checks, and the lock": r"^POST \S+/jobs",
    "The probe before": r"^DELETE \S+/pods/kube-proxy",
    "The trial's pod, from the deletion to its first sync": r"^POST \S+/endpointslices",
    "The probe after": r"verified \(canary\)",
}
FAILURES = [
    ("a crashing change, start to restored", "1.4x", "set-arg feature-gates=Nope=true"),
    ("the same with `--probe none`", "", "set-arg feature-gates=Nope=true --probe none"),
    ("a failure that only the log shows", "", "set-env HTTPS_PROXY=http://127.0.0.1:9 --force"),
    ("a failure that only the probe shows", "", "set-arg iptables-min-sync-period=30m iptables-sync-period=1h --force"),
]
_values = itertools.count(100)


def change(more=""):
    return f"kubectl kproxy set-arg kube-api-burst={next(_values)} {more}"


def change_without_probe(more=""):
    """A simulated node runs no probe pod. With the probe on, nodes go one at a time until one does."""
    return change(f"--probe none {more}")


def by_hand(kproxy):
    text = kproxy.cluster.configmap()["data"]["config.conf"]
    patch = json.dumps({"data": {"config.conf": re.sub(r"burst: \d+", f"burst: {next(_values)}", text)}})
    script = f"""{KUBECTL} patch configmap kube-proxy --type=merge -p {shlex.quote(patch)}
                 {KUBECTL} rollout restart daemonset kube-proxy; {KUBECTL} rollout status daemonset kube-proxy"""
    return run(kproxy, script)


def start_up(kproxy):
    """The time of a change until its first request has been answered."""
    seconds, _ = phases(kproxy, "set-arg v=2 --dry-run", [PHASES["Start-up"]])
    return Run(seconds, 0, 0, 0, "")


def real(folder, _):
    with real_nodes.running() as cluster:
        kproxy = Plugin(cluster, folder)
        layouts.install(cluster, layouts.kubeadm(cluster))

        def settled(measure):
            # `rollout status` ends before the last kube-proxy has synced, and the next run must not pay for that.
            layouts.settle(cluster)
            return measure()

        heading(*COMPARISON)
        for work, target, flags in [
            ("`set-arg --no-trial --probe none`, 3 real nodes", "1.35x", "--no-trial --probe none"),
            ("`set-arg`, 3 real nodes", "2.2x", ""),
        ]:
            ours = partial(settled, lambda flags=flags: run(kproxy, change(flags)))
            compare(work, target, 10, ours, partial(settled, lambda: by_hand(kproxy)))
        version = partial(run, kproxy, "kubectl version --client")
        compare("start-up, until the first request", "10x", 20, partial(start_up, kproxy), version)
        for work, target, script in [
            ("`--help`", "", "kubectl kproxy --help"),
            ("the same, installed with pip", "", f"PATH={Path(sys.executable).parent}:$PATH kubectl kproxy --help"),
            ("one completion", "", "kubectl-kproxy __complete set-arg metr"),
            ("`set-arg --dry-run`", "", change("--dry-run")),
        ]:
            compare(work, target, 20, partial(run, kproxy, script), version)
        for work, target, words in FAILURES:
            failing = partial(run, kproxy, f"kubectl kproxy {words}", exits=3)
            compare(work, target, 5, partial(settled, failing), partial(settled, lambda: by_hand(kproxy)))
        heading("Phase of `set-arg`, 3 real nodes, 10 runs", "Time")
        ends = list(PHASES.values())
        runs = [settled(lambda: phases(kproxy, f"set-arg kube-api-burst={next(_values)}", ends)) for _ in range(10)]
        for phase, seconds in zip([*PHASES, "Three pods, one after another"], zip(*runs, strict=True), strict=True):
            row(phase, spread(seconds, " s"))


def grow(cluster, count):
    """Set-up runs with a fast controller."""
    have = len(cluster.api("GET", "/api/v1/nodes")["items"])
    simulated.add(cluster, [simulated.node(f"sim{number:04}") for number in range(have, count)])
    wait_for(lambda: cluster.daemonset()["status"].get("numberReady") == count, f"{count} pods", 1800)


def start(cluster, count):
    objects = layouts.kubeadm(cluster)
    objects[0]["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"] = "10%"
    simulated.install(cluster, objects, [simulated.node("sim0000")])
    grow(cluster, count)


def thousand(folder, _):
    with simulated.running(*FAST) as cluster:
        kproxy = Plugin(cluster, folder)
        start(cluster, 1000)
        command = cluster.daemons["controller"].args
        cluster.stop("controller")
        cluster.start("controller", *[w for w in command[command.index("kube-controller-manager") :] if w not in FAST])
        run(kproxy, "kubectl kproxy restart --node sim0000 --probe none")
        heading(*COMPARISON)
        work = "`set-arg --probe none`, 1,000 simulated nodes"
        compare(work, "0.52x", 3, lambda: run(kproxy, change_without_probe()), lambda: by_hand(kproxy))


def churn(folder, _):
    with simulated.running(*FAST) as cluster, closing(Gateway(cluster)) as gateway:
        start(cluster, 1000)
        gateway.before = lambda request: time.sleep(0.1)

        def disturb():
            wait_for(lambda: len(gateway.writes()) > 100, "the rollout to be under way")
            dead = [f"sim{number:04}" for number in range(500, 1000, 50)]
            simulated.tell(cluster, "dead", *dead)
            for number in range(10):
                simulated.add(cluster, [simulated.node(f"late{number}")])
                cluster.api("DELETE", f"/api/v1/nodes/sim{number * 100 + 7:04}")
                time.sleep(1)
            time.sleep(40)  # as long as a real control plane takes to notice
            for name in dead:
                simulated.mark_not_ready(cluster, name)

        thread = threading.Thread(target=disturb)
        thread.start()
        result = run(Plugin(cluster, folder), change_without_probe("-o json 2>/dev/null"), env=gateway.env)
        thread.join()
        states = Counter(node["state"] for node in json.loads(result.output)["nodes"])
        heading("1,000 simulated nodes; 10 join, 10 leave and 10 die; 100 ms added to each request", "Time", "Nodes")
        row("`set-arg`", f"{result.seconds:.0f} s", ", ".join(f"{count} {state}" for state, count in states.items()))


def growth(folder, sizes):
    with simulated.running(*FAST) as cluster:
        kproxy = Plugin(cluster, folder)
        start(cluster, 1)
        heading("Simulated nodes", "Command", "Time", "Its CPU", "The cluster's CPU", "Memory", "Requests")
        times = {}
        for count in sizes:
            grow(cluster, count)
            for name, script in (("`status`", lambda: "kubectl kproxy status"), ("`set-arg`", change_without_probe)):
                runs = []
                for _ in range(3):
                    runs.append(run(kproxy, f"{script()} --debug"))
                    simulated.settle(cluster, 600)
                middle = sorted(runs, key=lambda each: each.seconds)[1]
                times[count] = middle.seconds
                requests = len(re.findall(r"(?m)^[A-Z]+ https://", middle.output))
                used = f"{middle.cpu:.1f} s", f"{middle.cluster_cpu:.1f} s", f"{max(r.megabytes for r in runs):.0f} MB"
                row(f"{count:,}", name, spread([each.seconds for each in runs], " s"), *used, f"{requests:,}")
        heading(*COMPARISON)
        for few, many in itertools.pairwise(sizes):
            cells = (
                f"{times[many]:.1f} s",
                f"{times[few]:.1f} s",
                f"{times[many] / times[few]:.2f}x",
                f"{many / few:g}x",
            )
            row(f"`set-arg`, {many:,} simulated nodes, to {few:,}", 3, *cells)


def status(folder, sizes):
    with simulated.running(*FAST) as cluster:
        kproxy = Plugin(cluster, folder)
        start(cluster, sizes[-1])
        runs = []

        def ours():
            runs.append(run(kproxy, "kubectl kproxy status"))
            return runs[-1]

        theirs = partial(run, kproxy, f"{KUBECTL} get nodes,pods -o json > /dev/null")
        heading(*COMPARISON)
        compare(f"`status`, {sizes[-1]:,} simulated nodes", "2.5x", 3, ours, theirs)
        heading("The same `status`", "Measured")
        row("Memory", spread([each.megabytes for each in runs], " MB"))
        row("Its CPU", spread([each.cpu for each in runs], " s"))
        row("The cluster's CPU", spread([each.cluster_cpu for each in runs], " s"))
        row("Until it prints what the objects show", spread(phases(kproxy, "status", ["reading kube-proxy"])[:1], " s"))


PARTS = {part.__name__: part for part in (real, probe, many_services, thousand, status, churn, growth)}


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=sys.modules[__package__].__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument(
        "--sizes", type=int, nargs="+", default=[1000, 5000], help="for growth; status takes the largest"
    )
    given = parser.parse_args()
    if reason := programs.obstacle():
        sys.exit(f"the benchmark {reason}")
    for name in given.only or PARTS:
        PARTS[name](freeze.build().parent, sorted(given.sizes))


main()
