"""A seed decides everything: the cluster, the commands, their flags and permissions, and the faults.

After the commands, every fault passes. `resume` or `undo` then has to finish the rest, and nothing may be left over.
"""

import random
from pathlib import Path

from tests.simulator import faults as f
from tests.simulator import proxy
from tests.simulator.control_plane import is_proxy
from tests.simulator.invariants import SECRET, UNFINISHED
from tests.simulator.wire import Permissions
from tests.simulator.world import ADMIN, RELEASED, World

_ADD = '[{{{{"op": "add", "path": "/spec/template/spec/containers/0/{field}", "value": {value}}}}}]'
GOOD = [
    "set-arg profiling",
    "set-arg kube-api-burst={n}",
    "set-arg v={n} metrics-bind-address=0.0.0.0:19249",
    "set-arg healthz-bind-address=0.0.0.0:19256",
    "set-mode ipvs",
    "set-mode nftables",
    "set-mode nftables",
    "set-env A={n}",
    f"set-env UPSTREAM=http://u:{SECRET}{{n}}@host",
    "set-image --repository mirror{n}.example",
    "set-arg iptables-min-sync-period=20s",
    "set-arg bind-address-hard-fail",
    "no-proxy add .zone{n}.example",
    "no-proxy remove .zone{n}.example",
    "patch --type json -p '" + _ADD.format(field="resources", value='{{"requests": {{"cpu": "{n}0m"}}}}') + "'",
    "apply",
    f"apply -f {Path(__file__).with_name('settings.yaml')}",
]
FAILING_LIVENESS = '{{"exec": {{"command": ["false"]}}, "initialDelaySeconds": 30}}'
BAD = [
    "set-arg feature-gates=Nope=true",
    "set-server https://192.0.2.100:6444",
    "set-image --repository nowhere.example",
    f"set-env {proxy.HANGS}=1",
    f"set-env {proxy.HANGS}={proxy.LOUDLY}",
    f"set-env {proxy.SYNC_FAILS}=1",
    f"set-env {proxy.TRAFFIC_DIES}=1",
    f"set-env {proxy.CRASHES_LATER}={{n}}",
    f"set-env {proxy.KILLS_NODE}={{n}}",
    "set-arg iptables-min-sync-period=30m iptables-sync-period=1h",
    "patch --type json -p '" + _ADD.format(field="livenessProbe", value=FAILING_LIVENESS) + "'",
    f"set-env {proxy.FORWARDING_DIES}=1",
    f"set-env {proxy.LEAVES_OUT_BACKEND}=1",
]
_BREAKING = (
    proxy.HANGS,
    proxy.SYNC_FAILS,
    proxy.TRAFFIC_DIES,
    proxy.CRASHES_LATER,
    proxy.KILLS_NODE,
    proxy.FORWARDING_DIES,
    proxy.LEAVES_OUT_BACKEND,
)
_NO_PORTS = [("get", "pods/portforward"), ("get", "pods/proxy")]
PERMISSIONS = [
    *[ADMIN] * 5,
    *[RELEASED] * 4,
    Permissions("look", "change", "probe"),
    Permissions("look", "change", "trial"),
    Permissions("look", "change", "probe", "rules"),
    Permissions(without=_NO_PORTS),
    Permissions("look", "change", without=_NO_PORTS),
    Permissions("look", "change", without=[*_NO_PORTS, ("get", "pods/log")]),
]


def size(rng, largest):
    """Most are small, since what goes wrong on many nodes goes wrong on a few."""
    return min(largest, rng.choices([rng.randint(1, 4), rng.randint(5, 12), rng.randint(13, 200)], [88, 11, 1])[0])


def play(seed, largest=200):
    """Raises Violation, with the trace as a note."""
    rng = random.Random(seed)
    strategy = rng.choice([{}, {}, {"rollingUpdate": {"maxUnavailable": rng.choice([2, "30%"])}}, {"type": "OnDelete"}])
    strategy = rng.choice([strategy] * 9 + [{"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}])
    spec = {"updateStrategy": {"type": "RollingUpdate"} | strategy, "minReadySeconds": rng.choice([0, 0, 0, 5])}
    with World(size(rng, largest), seed=seed, kinds=rng.choice([1, 1, 2]), is_in_use=seed % 3 == 0, **spec) as world:
        world.trace(f"seed {seed}: {len(world.nodes)} nodes, {spec}")
        armed = []
        is_owned = seed % 8 == 5
        if is_owned:
            f.Adopted().arm(world, None)
            f.Syncs("enableProfiling: true\n").arm(world, None)
            world.wait(2)
        for _ in range(rng.choice([1, 1, 1, 2, 2, 3])):
            faults = [_fault(rng, world) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))]
            armed += faults
            how = {
                "permissions": rng.choice(PERMISSIONS),
                "host": rng.choice(["laptop", "jump"]),
                "check": rng.choice([0.1, 5]),
            }
            world.run(_command_under_owner(rng, world) if is_owned else _command(rng, world), *faults, **how)
            world.wait(rng.choice([0, 1, 30, 150]))
        recover(rng, world, armed, spec["updateStrategy"]["type"])
    return world


def _command(rng, world):
    name = rng.choice(list(world.nodes))
    is_open = world.changes and world.changes[-1]["outcome"] in UNFINISHED
    kinds = {
        "good": 6,
        "bad": 4,
        "restart": 1,
        "cleanup": 0.4,
        "undo": 3 if world.changes else 0,
        "resume": 6 if is_open else 0,
    }
    kind = rng.choices(list(kinds), list(kinds.values()))[0]
    if kind == "cleanup":
        return rng.choice(["cleanup", "cleanup", f"cleanup --node {name}", "cleanup --dry-run"])
    line = rng.choice({"good": GOOD, "bad": BAD, "restart": ["restart", f"restart --node {name}"]}.get(kind, [kind]))
    line = line.format(n=rng.choice([2, 3, 8, 40]))
    if line.startswith(("set-arg", "set-env", "set-image")) and rng.random() < 0.15:
        where = rng.choice([f"--node {name}", "-l kubernetes.io/os=linux"])
        return f"{line} {where} --for {rng.choice(['5s', '20s', '5m', '30m'])}{rng.choice(['', '', ' --no-rollback'])}"
    if kind == "good" and rng.random() < 0.04:
        return f"{line} --no-wait"
    flags = {
        f"--max-unavailable {rng.choice(['1', '2', '50%', '100%'])}": 0.25 if len(world.nodes) < 13 else 0.9,
        f"--canary-node {name}": 0.1,
        "--canary-only": 0.1,
        f"--soak {rng.choice([3, 20])}s": 0.1,
        f"--check {rng.choice(['true', 'true', 'false'])}": 0.1,
        f"--node-timeout {rng.choice([8, 15])}s": 0.5,
        f"--timeout {rng.choice([1, 4, 20])}s": 0.05,
        f"--probe {rng.choice(['none', 'none', 'all'])}": 0.3,
        "--no-trial": 0.15,
        "--keep-rules": 0.2 if line.startswith("set-mode") else 0,
        "--no-rollback": 0.08,
        "--force": 0.04,
        "--dry-run": 0.02,
    }
    return " ".join([line, *(flag for flag, chance in flags.items() if rng.random() < chance)])


def _command_under_owner(rng, world):
    line = _command(rng, world)
    if line.startswith(("cleanup", "restart", "resume")):
        return line
    return rng.choice([f"{line} --ignore-owner", "restart", "restart --canary-only", "restart --max-unavailable 50%"])


def _fault(rng, world):
    name = rng.choice([*list(world.nodes)[:6], "latest", "latest"])
    verb, resource = rng.choice(
        [("patch", "daemonsets"), ("patch", "configmaps"), ("delete", "pods"), ("create", "pods")]
    )
    fault = rng.choice([
        f.Kill(), f.Kill(), f.Kill(), f.Signal(), f.Signal(), f.Signal("SIGTERM"),
        f.Suspend(rng.choice([5, 15, 60]), rng.random() < 0.5), f.ClockJump(rng.choice([-3600, 3600])),
        f.ApiFault("is_away"), f.ApiFault("hangs"), f.ApiFault("watches_fail"), f.ApiFault("watches_hang"),
        f.ApiFault("error_rate", 0.3), f.ApiFault("loss_rate", 0.5), f.ApiFault("slowness", 100),
        f.ApiFault("distance", 0.6),
        f.Refuse(verb, resource, rng.choice([403, 500])), f.ExpireWatches(),
        f.Pause("scheduler"), f.Pause("scheduler"), f.Pause("controller"), f.Finalizers(),
        f.Admission(rng.choice(["anyone", "operator", "controller"])),
        f.Dies(name), f.Dies(name), f.KubeletStalls(name), f.KubeletStalls(name), f.Crashes(name), f.Slow(name),
        f.Rejects(name, rng.random() < 0.5), f.PortTaken(name, rng.choice([19249, 19256])), f.DropsTraffic(name),
        f.Taint(name), f.Leaves(name), f.Joins(), f.DeletesPod(name), f.DeletesRecord(), f.Lingers(name),
        f.Full(name), f.Full(name), f.Full(name, "cpu"), f.SlowSyncs(name, rng.choice([12, 45, 120])),
        f.SyncsFail(name), f.Mutates(), f.Mutates(), f.WebhookDown(), f.Quota(excess=rng.choice([0, 2])),
        f.Colleague(rng.choice(["comment", "label", "restart", "strategy", "file"])),
        f.SecondOperator(rng.choice(["set-env B=1", "resume", "undo"])), f.ProbesCannotStart(),
        f.LosesRule(name), f.DeniesEgress(),
    ])  # fmt: skip
    moment = rng.random()
    if moment < 0.5:
        fault.when(rng.choice(["before", "after"]), nth=rng.randint(1, 12), delay=rng.choice([0, 0, 0, 0.3, 1, 5]))
    elif moment < 0.8:
        fault.at(rng.uniform(0, rng.choice([0.2, 10, 60])))
    return fault.lasting(rng.choice([2, 10, 50, 200])) if rng.random() < 0.6 else fault


def _is_sound(settings):
    is_broken = "Nope" in settings.config or proxy.SERVER not in settings.kubeconfig or "nowhere" in settings.image
    is_broken = is_broken or settings.breaks_traffic or settings.liveness_fails_after
    return not (is_broken or any(map(settings.variable, _BREAKING)))


def _calm(world, armed):
    """Heal every fault, and let every run end."""
    for fault in armed:
        fault.heal()
    for name in world.server.objects["nodes"]:
        if world.nodes[name].is_quiet:
            world.nodes[name].come_back()
    for run in world.runs:
        world.finish(run)
    world.wait(40)


def recover(rng, world, armed, strategy):
    require = world.watchdog.require

    _calm(world, armed)
    # Where a change that breaks kube-proxy got through for want of a way to tell, there is nothing good to go back to.
    if not _is_sound(world.watchdog.origin) or any(map(_has_broken_for_good, world.changes)):
        return
    for line in (rng.choice(["resume", "undo"]) if _is_sound(world.configured) else "undo", "undo", "undo"):
        if world.changes and (last := world.changes[-1])["outcome"] in UNFINISHED:
            world.run(f"{line} {last['id']}" if line == "undo" else line, host="another")
            _calm(world, armed)
    last = world.changes[-1] if world.changes else {"outcome": ""}
    is_way_back_lost = not _is_sound(world.configured) and any(isinstance(each, f.DeletesRecord) for each in armed)
    require(last["outcome"] not in UNFINISHED or is_way_back_lost, 6, "neither resume nor undo finishes the change")
    if not _is_sound(world.configured):
        return
    if world.strategy != strategy and not any(isinstance(each, f.Colleague) for each in armed):
        require(
            "kubectl kproxy restart" in world.run("resume").text,
            9,
            "the strategy is not restored, and that is not said",
        )
        require(
            world.run("restart").exit == 0 and world.strategy == strategy, 9, "the advice does not restore the strategy"
        )
    world.wait(7200)
    _calm(world, armed)
    # A tainted node's broken pod could not be replaced, and a deleted record has forgotten it. A container that
    # restarted on its own just after a rollback may have loaded the file that its kubelet still had.
    is_forgotten = any(isinstance(each, f.Taint | f.DeletesRecord) for each in armed)
    for name in sorted(set(world.server.objects["nodes"]) - world.serving):
        if is_forgotten or _has_restarted_with_a_stale_file(world, name):
            require("kproxy restart" in world.run("status").text, 9, f"nothing says what would fix {name}")
            world.run(f"restart --node {name}")
    owed = set(world.server.objects["nodes"]) - world.serving
    require(not owed, 6, f"{sorted(owed)} are left without a working kube-proxy")
    pods = [name for name, pod in world.server.objects["pods"].items() if not is_proxy(pod) or "trial" in name]
    others = [name for kind in ("services", "endpointslices", "jobs") for name in world.server.objects[kind]]
    left = sorted({*pods, *others} - {service.name for service in world.services})
    require(not left, 6, f"{left} have outlived their deadline")
    for name in world.server.objects["nodes"]:
        kernel = world.nodes[name].kernel
        require(not kernel.unused_modes & kernel.modes, 6, f"{name} keeps the rules of a switch that never followed")


def _has_restarted_with_a_stale_file(world, name):
    *earlier, last = world.nodes[name].history
    is_restart = any(each.pod["metadata"]["name"] == last.pod["metadata"]["name"] for each in earlier)
    return is_restart and last.settings != world.configured and world.watchdog.was_just_written(last.started)


def _has_broken_for_good(change):
    """Whether a change that breaks kube-proxy has gone through."""
    names = {setting["name"] for setting in change.get("settings", ()) if setting["value"] not in (None, "20s")}
    is_bad = names & {*_BREAKING, "livenessProbe", "iptables-min-sync-period"}
    return change["outcome"] in ("done", "unproven") and bool(is_bad)
