"""`make demo`: the main job on a throwaway three-node cluster."""

import sys

import freeze
from tests.harness import cluster as real_nodes
from tests.harness import layouts, programs, traffic
from tests.harness.plugin import Plugin


def main():
    if reason := programs.obstacle():
        sys.exit(f"the demo {reason}")
    sys.stdout.reconfigure(line_buffering=True)
    print("starting a three-node cluster in namespaces of its own")
    with real_nodes.running() as cluster, traffic.prometheus(cluster) as up:
        layouts.install(cluster, layouts.kubeadm(cluster))
        print(f"\nPrometheus sees: {up()}")
        line = "set-arg metrics-bind-address=0.0.0.0:10249"
        print(f"\n$ kubectl kproxy {line}")
        code = Plugin(cluster, freeze.build().parent).start(line, stdin=None, stdout=None, stderr=None).wait()
        health = up()
        print(f"\nPrometheus sees: {health}")
        for node in cluster.nodes.values():
            lines = (cluster.fetch(node.address, 10249, "/metrics") or "").splitlines()
            print(f"http://{node.address}:10249/metrics answers with {len(lines)} lines")
    print("\nthe cluster is gone")
    sys.exit(code or set(health.values()) != {"up"})


if __name__ == "__main__":
    main()
