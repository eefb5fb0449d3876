"""`make demo`: two changes and a rollback, on a throwaway cluster whose nodes are full and carry traffic."""

import sys

import freeze
from tests.harness import cluster as real_nodes
from tests.harness import layouts, programs, traffic, workloads
from tests.harness.plugin import Plugin

# Each command, with the exit code that it should have.
STEPS = {
    "set-arg metrics-bind-address=0.0.0.0:10249": 0,
    "set-env GOMAXPROCS=2": 0,
    "set-arg feature-gates=Nope=true": 3,
}


def main():
    if reason := programs.obstacle():
        sys.exit(f"the demo {reason}")
    sys.stdout.reconfigure(line_buffering=True)
    print("starting a three-node cluster with DNS and Services, in namespaces of its own")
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
