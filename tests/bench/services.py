"""The rows about Services: a probe, checking a node's rules, and connections lost in a switch of the mode."""

import json
import shlex
import statistics
import time
from functools import partial

from tests.bench.measure import COMPARISON, compare, heading, row, run, spread
from tests.harness import cluster as real_nodes
from tests.harness import layouts, releases, services, users, workloads
from tests.harness.plugin import Plugin
from tests.harness.sandbox import wait_for

KUBECTL = "kubectl -n kube-system"
FEW = 200
MANY = 2000
RUNS = 5


def probe(folder, _):
    def on_a_calm_cluster(kproxy):
        time.sleep(4)  # the kubelets are still removing the last probe's containers, on the same cores
        return run(kproxy, "kubectl kproxy probe")

    with real_nodes.running() as cluster:
        layouts.install(cluster, layouts.kubeadm(cluster))
        folders = (folder, releases.frozen(releases.LATEST).parent)
        heading(*COMPARISON)
        probes = (partial(on_a_calm_cluster, Plugin(cluster, each)) for each in folders)
        compare(f"`probe`, 3 real nodes, to that of {releases.LATEST}", "1.5x", 10, *probes)


def many_services(folder, _):
    with real_nodes.running(nodes=1) as cluster:
        kproxy = Plugin(cluster, folder)
        # This user may read the rules, and may not connect.
        check = partial(run, kproxy, "kubectl kproxy probe", exits=5, env=users.from_the_docs(cluster, "rules"))
        _grow(cluster, 0, FEW)
        few = [check().seconds for _ in range(RUNS)]
        _grow(cluster, FEW, MANY)
        heading(*COMPARISON)
        work = f"Checking one node with {MANY:,} Services of 10 endpoints"
        compare(work, "2x", RUNS, check, partial(_read_by_hand, kproxy, "iptables-save"))
        runs = [check() for _ in range(RUNS)]
        many = [each.seconds for each in runs]
        ratio = f"{statistics.median(many) / statistics.median(few):.2f}x"
        row(f"The same, to {FEW} Services", RUNS, spread(many, " s"), spread(few, " s"), ratio, "12x")
        row("Its memory", RUNS, spread([each.megabytes for each in runs], " MB"), "", "", "300 MB")
        losses = {"nftables": [_count_losses(cluster, partial(_switch, kproxy, "nftables"))]}
        compare("The same in nftables mode", "", RUNS, check, partial(_read_by_hand, kproxy, "nft list ruleset"))
        row("Its memory", 1, spread([check().megabytes], " MB"), "", "", "300 MB")
        losses["iptables"] = [_count_losses(cluster, partial(_switch, kproxy, "iptables"))]
        for mode, counts in losses.items():
            counts.append(_count_losses(cluster, partial(_switch_by_hand, kproxy, mode)))
        heading(f"New connections lost at {MANY:,} Services", "Plugin", "By hand", "Target")
        for mode, counts in losses.items():
            row(f"To {mode}", *counts, 0)


def _grow(cluster, have, count):
    """kube-proxy starts afterwards, so that it makes one sync and not hundreds."""
    layouts.remove(cluster)
    services.create(cluster, services.many(count - have, first=have))
    layouts.create(cluster, layouts.kubeadm(cluster))
    wait_for(cluster.nodes["node1"].has_synced, "kube-proxy to sync", 600, pause=1)
    layouts.settle(cluster)


def _read_by_hand(kproxy, listing):
    pod = kproxy.cluster.pods()["node1"]["metadata"]["name"]
    script = (
        f"{KUBECTL} exec {pod} -- {listing} > /dev/null; kubectl get services,endpointslices -A -o json > /dev/null"
    )
    return run(kproxy, script)


def _switch(kproxy, mode):
    run(kproxy, f"kubectl kproxy set-mode {mode}")


def _switch_by_hand(kproxy, mode):
    text = kproxy.cluster.configmap()["data"]["config.conf"]
    lines = [f"mode: {mode}" if line.startswith("mode:") else line for line in text.splitlines()]
    patch = shlex.quote(json.dumps({"data": {"config.conf": "\n".join(lines)}}))
    script = f"""{KUBECTL} patch configmap kube-proxy --type=merge -p {patch}
                 {KUBECTL} rollout restart daemonset kube-proxy; {KUBECTL} rollout status daemonset kube-proxy"""
    run(kproxy, script)
    wait_for(kproxy.cluster.nodes["node1"].has_synced, "kube-proxy to sync", 900, pause=1)


def _count_losses(cluster, switch):
    with workloads.steady_traffic(cluster) as (made, lost):
        began = time.monotonic()
        switch()
        seconds = time.monotonic() - began
    return f"{lost.total():,} of {(made + lost).total():,}, in {seconds:.0f} s"
