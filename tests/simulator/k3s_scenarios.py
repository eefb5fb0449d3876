"""Seeded scenarios on k3s, in the manner of `scenarios`."""

import random

from tests.simulator import faults as f
from tests.simulator import k3s, proxy
from tests.simulator.invariants import SECRET, UNFINISHED

GOOD = [
    "set-arg profiling",
    "set-arg kube-api-burst={n} metrics-bind-address=0.0.0.0:19249",
    "set-mode nftables",
    "set-env A={n}",
    f"set-env UPSTREAM=http://u:{SECRET}{{n}}@host",
    "apply",
    "restart",
]
BREAKING = (proxy.HANGS, proxy.SYNC_FAILS, proxy.TRAFFIC_DIES, proxy.CRASHES_LATER, proxy.KILLS_NODE)
BAD = ["set-arg feature-gates=Nope=true", *(f"set-env {name}={{n}}" for name in BREAKING)]


def play(seed, largest=200):
    rng = random.Random(seed)
    size = min(largest, rng.choice([1, 2, 3, 3, 4, 5, 8]))
    with k3s.K3s(size, servers=rng.choice([n for n in (1, 1, 2, 3) if n <= size]), seed=seed) as world:
        world.trace(f"seed {seed}: k3s on {size} nodes")
        armed = []
        for _ in range(rng.choice([1, 1, 2, 3])):
            faults = [_fault(rng, world) for _ in range(rng.choice([0, 1, 1, 2]))]
            armed += faults
            world.run(_command(rng, world), *faults, host=rng.choice(["laptop", "jump"]), check=rng.choice([0.1, 150]))
            world.wait(rng.choice([0, 1, 30, 150]))
        _recover(rng, world, armed)
    return world


def _command(rng, world):
    is_open = world.changes and world.changes[-1]["outcome"] in UNFINISHED
    kind = rng.choices(["good", "bad", "undo", "resume"], [5, 4, 3 if world.changes else 0, 6 if is_open else 0])[0]
    line = rng.choice({"good": GOOD, "bad": BAD}.get(kind, [kind])).format(n=rng.choice([2, 3, 8, 40]))
    flags = {
        f"--max-unavailable {rng.choice(['2', '100%'])}": 0.3,
        f"--canary-node {rng.choice(list(world.nodes))}": 0.1,
        "--canary-only": 0.1,
        f"--soak {rng.choice([3, 120])}s": 0.1,
        f"--check {rng.choice(['true', 'true', 'false'])}": 0.1,
        "--node-timeout 10s": 0.5,
        f"--timeout {rng.choice([4, 20])}s": 0.05,
        "--probe-image busybox": 0.4,
        "--dry-run": 0.03,
    }
    return " ".join([line, k3s.VIA, *(flag for flag, chance in flags.items() if rng.random() < chance)])


def _fault(rng, world):
    name = rng.choice([*world.nodes, "latest", "latest"])
    fault = rng.choice([
        f.Kill(), f.Kill(), f.Kill(), f.Signal(), f.Signal(), f.Suspend(rng.choice([5, 15, 120])),
        f.ApiFault("is_away"), f.ApiFault("hangs"), f.ApiFault("watches_fail"), f.ApiFault("error_rate", 0.3),
        f.ApiFault("loss_rate", 0.5), f.Refuse("patch", "configmaps"), f.ExpireWatches(),
        f.Dies(name), f.Crashes(name), f.Slow(name, 4), f.PortTaken(name, 19249), f.DropsTraffic(name), f.Joins(),
        k3s.NoShell(name), k3s.NoShell(name), k3s.Reboots(name), k3s.Refuses(name), k3s.Edits(name),
        f.SecondOperator(f"{rng.choice(['set-env B=1', 'resume', 'undo'])} {k3s.VIA}"),
    ])  # fmt: skip
    moment = rng.random()
    if moment < 0.6:
        fault.when(rng.choice(["before", "after"]), nth=rng.randint(1, 5), delay=rng.choice([0, 0, 0.3, 1, 5]))
    elif moment < 0.85:
        fault.at(rng.uniform(0, rng.choice([2, 10, 60])))
    return fault.lasting(rng.choice([2, 10, 50, 200])) if rng.random() < 0.6 else fault


def _is_sound(node):
    return "Nope" not in node.configured.config and not any(map(node.configured.variable, BREAKING))


def _recover(rng, world, armed):
    require = world.watchdog.require

    def calm():
        for fault in armed:
            fault.heal()
        for run in world.runs:
            world.finish(run)
        for _ in range(2):
            for node in world.nodes.values():
                node.come_back()
            world.wait(110)

    calm()
    require(not any(node.armed for node in world.nodes.values()), 6, "a node has not restored itself")
    # A change that fails only after it has passed every test is kept, and there may be no API left to undo it with.
    if not all(map(_is_sound, world.nodes.values())):
        return
    for line in (rng.choice(["resume", "undo"]), "undo", "undo"):
        if world.changes and (last := world.changes[-1])["outcome"] in UNFINISHED:
            world.run(f"{line} {last['id'] if line == 'undo' else ''} {k3s.VIA}", host="another")
            calm()
    if all(map(_is_sound, world.nodes.values())):
        is_open = world.changes and world.changes[-1]["outcome"] in UNFINISHED
        require(not is_open, 6, "neither resume nor undo finishes the change")
        require(world.serving == set(world.nodes), 6, "a node is left without a working kube-proxy")
