"""`make demo`: two changes and a rollback, on a throwaway cluster whose nodes are full and carry traffic.

With --shell, it opens a shell on such a cluster instead, for docs/tutorial.md.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

import freeze
from tests.harness import cluster as real_nodes
from tests.harness import layouts, programs, traffic, workloads
from tests.harness.plugin import Plugin

BASHRC = Path(__file__).with_name("demo.bashrc")
# Each command, with the exit code that it should have.
STEPS = {
    "set-arg metrics-bind-address=0.0.0.0:10249": 0,
    "set-env GOMAXPROCS=2": 0,
    "set-arg feature-gates=Nope=true": 3,
}


def main():
    parser = argparse.ArgumentParser(prog="make demo ARGS=")
    parser.add_argument("--shell", action="store_true", help="open a shell on the cluster")
    wants_shell = parser.parse_args().shell
    if reason := programs.obstacle():
        sys.exit(f"the demo {reason}")
    sys.stdout.reconfigure(line_buffering=True)
    print("starting a three-node cluster with DNS and Services, in namespaces of its own")
    if wants_shell:
        open_shell()
    else:
        show_changes()


def open_shell():
    with real_nodes.running() as cluster, tempfile.TemporaryDirectory() as folder:
        layouts.install(cluster, layouts.kubeadm(cluster))
        cluster.workloads = set()  # the user may delete them
        environment = Plugin(cluster, freeze.build().parent).environment
        environment |= {name: os.environ[name] for name in ("TERM", "NO_COLOR") if name in os.environ}
        print("kubectl now points at the demo cluster. Type exit to remove the cluster.")
        terminal = {"stdin": None, "stdout": None, "stderr": None}
        shell = cluster.popen("bash", "--rcfile", BASHRC, "-i", env=environment, cwd=folder, **terminal)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the shell's commands
        shell.wait()
    print("the cluster is gone")


def show_changes():
    with real_nodes.running() as cluster, traffic.prometheus(cluster) as up:
        objects = layouts.kubeadm(cluster)
        layouts.container(objects[0])["resources"] = {"requests": {"cpu": "100m"}}
        layouts.install(cluster, objects)
        kproxy = Plugin(cluster, freeze.build().parent)
        codes = {}
        with (
            workloads.without_free_cpu(cluster, *cluster.nodes),
            workloads.at_max_pods(cluster, "node1", "node2"),
            workloads.steady_traffic(cluster) as (made, lost),
        ):
            print("no node has CPU left, and node1 and node2 are at maxPods")
            print(f"Prometheus sees: {up()}")
            for line in STEPS:
                print(f"\n$ kubectl kproxy {line}")
                codes[line] = kproxy.start(line, stdin=None, stdout=None, stderr=None).wait()
            kept = cluster.workloads & workloads.present(cluster)
            print(f"\n{len(kept)} of {len(cluster.workloads)} workload pods are still there")
        health = up()
        print(f"{made.total()} new connections were made from pods and from outside, and {lost.total()} were lost")
        print(f"Prometheus sees: {health}")
    print("\nthe cluster is gone")
    sys.exit(codes != STEPS or bool(lost) or set(health.values()) != {"up"})


if __name__ == "__main__":
    main()
