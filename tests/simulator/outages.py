"""Invariant 1 for a DaemonSet: the nodes that have no kube-proxy because of the plugin are counted at every tick.

That goes on after the plugin has exited. A second check, before each deletion, catches a step that only luck made safe.
"""

from dataclasses import dataclass

from tests.simulator.control_plane import is_deleting, is_trial, node_of

MOMENT = 2
NO_FIRST_SYNC = "only the log can be read, which does not show the end of a first sync"


@dataclass
class Debt:
    """A node whose working kube-proxy the plugin took away."""

    pod: str
    taken: float
    # The settings that a new pod would have got then.
    configured: object
    is_repaid: bool = False
    # Its kubelet was quiet before the old pod was gone, so to the plugin it had never acted.
    was_unheard: bool = False
    # Why the plugin could take its kube-proxy for one that did not serve, if it could.
    excuse: str = ""


@dataclass
class Outage:
    """A node whose kube-proxy has stopped because of the plugin, and has not worked since."""

    since: float
    # Why no plugin could have prevented it, if that is so.
    excuse: str = ""


def flag(run, name):
    return run.words[run.words.index(name) + 1] if name in run.words else None


class Outages:
    def __init__(self, world, watchdog):
        self._world = world
        self._watchdog = watchdog
        self.debts = {}
        self._down = {}
        self._limit = 1
        # The outages that were last judged.
        self._judged = set()

    def on_new_change(self):
        """Each try must not cost another node, so a pod that never came back is still owed."""
        self.debts = {name: debt for name, debt in self.debts.items() if not (debt.is_repaid or self._has_pod(name))}

    def on_fault(self):
        world = self._world
        for name, debt in self.debts.items():
            debt.was_unheard |= world.nodes[name].is_quiet and debt.pod in world.server.objects["pods"]

    def on_working(self, node, process):
        self._down.pop(node.name, None)
        if (debt := self.debts.get(node.name)) and process.pod["metadata"]["name"] != debt.pod:
            debt.is_repaid = True

    def on_stopped(self, node, process, why):
        """A working kube-proxy has ended: its pod was "deleted" or has "expired", or its "settings" ended it."""
        debt = self.debts.get(node.name)
        pod = process.pod
        is_ours = debt is not None and debt.pod == pod["metadata"]["name"]
        if why == "deleted" and not is_ours:
            return
        excuse = debt.excuse if why == "deleted" else ""
        if why == "settings":
            excuse = "a change fails only after it was seen working"
        elif why == "deleted" and (debt.was_unheard or node.slowness > 1):
            excuse = "a kubelet acts late on a deletion"
        elif why == "expired" and self._is_temporary(pod):
            excuse = "a temporary change ends when the operator said"
        self._down[node.name] = Outage(self._world.clock.now, excuse)

    def tick(self):
        if len(self._down) <= 1:
            return
        down = {(name, outage.since) for name, outage in self._down.items()}
        if down <= self._judged:
            return
        self._judged = down
        excuses = {name: outage.excuse or self._excuse(name) for name, outage in self._down.items()}
        self._require_within(self._limit, excuses, "{} have no kube-proxy at the same time")

    def before_deletion(self, run, pod, *, is_serving):
        world = self._world
        name = node_of(pod)
        given = flag(run, "--max-unavailable")
        budget = world.budget(given) if given else world.own_budget(world.daemonset["spec"]["updateStrategy"])
        is_past_canary = self._watchdog.is_proven or run.is_blind
        if not is_past_canary and run.reads_no_port and any(world.nodes[each].is_in_first_sync for each in run.touched):
            self._watchdog.excuses[1, NO_FIRST_SYNC] += 1
            is_past_canary = True
        limit = max(1, budget) if is_past_canary else 1
        is_calm = not self._down and not any(debt.pod in world.server.objects["pods"] for debt in self.debts.values())
        self._limit = limit if is_calm else max(self._limit, limit)
        if is_serving:
            lost = {other: self._excuse(other, run) for other in self.debts if other != name and self._is_lost(other)}
            self._require_within(limit - 1, lost, f"{name} loses its pod while {{}} have no working kube-proxy")

    def after_deletion(self, run, pod, *, excuse):
        node = self._world.nodes[node_of(pod)]
        name = pod["metadata"]["name"]
        working = node.working
        is_its_own = working and working.pod["metadata"]["name"] == name and not working.fails_syncs
        states = [each["state"] for each in pod.get("status", {}).get("containerStatuses", [])]
        is_shown_crashed = any("terminated" in each or "CrashLoopBackOff" in str(each) for each in states)
        has_just_recovered = is_its_own and is_shown_crashed and working.works_since > self._world.clock.now - MOMENT
        if (is_its_own and not has_just_recovered) or (node.name in self.debts and "nodeName" in pod["spec"]):
            world = self._world
            self.debts[node.name] = Debt(
                name, world.clock.now, world.configured, was_unheard=node.is_quiet, excuse=excuse
            )

    def _require_within(self, limit, excuses, message):
        if len(excuses) > limit:
            counted = sorted(name for name, excuse in excuses.items() if not excuse)
            self._watchdog.require(len(counted) <= limit, 1, message.format(counted))
            self._watchdog.excuses.update((1, excuse) for excuse in excuses.values() if excuse)

    def _is_lost(self, name):
        world = self._world
        debt = self.debts[name]
        node = self._world.nodes[name]
        if name not in world.server.objects["nodes"]:
            return False
        if not node.working:
            return True
        old = world.server.objects["pods"].get(debt.pod)
        return old is not None and is_deleting(old) and not debt.is_repaid

    def _excuse(self, name, run=None):
        """Why a node that is down does not count: at a tick, or before this run deletes a pod."""
        debt = self.debts.get(name)
        latest = run or self._watchdog.last_deleter
        if excuse := self._excuse_by_history(name, debt, latest):
            return excuse
        if debt is None:
            return "a closed change left the node failing"
        return self._excuse_by_evidence(name, debt, latest, run)

    def _excuse_by_history(self, name, debt, latest):
        """Excuse a node for what the operator or the cluster has done to it."""
        world = self._world
        watchdog = self._watchdog
        is_earlier = latest is not None and (debt is None or debt.taken < latest.began)
        if name not in world.server.objects["nodes"]:
            return "the node has left the cluster"
        if latest and "--force" in latest.words and not world.is_ready(name):
            return "--force writes off a NotReady node"
        if is_earlier and not latest.found_unfinished and {"--force", "--canary-node"} & set(latest.words):
            return "the operator chose another node after a closed change"
        if is_earlier and (name in watchdog.tainted or watchdog.tainted_until.get(name, -1e9) >= latest.began):
            return "a taint keeps the node from getting a pod"
        first_deletion = min(latest.touched.values(), default=world.clock.now) if latest else 0
        if name in self._down and self._down[name].since <= watchdog.record_lost < first_deletion:
            return "the record of an earlier change was deleted"
        return ""

    def _excuse_by_evidence(self, name, debt, latest, run):
        """Excuse a node whose failure the plugin could not have seen."""
        world = self._world
        watchdog = self._watchdog
        node = world.nodes[name]
        if latest.reads_no_port and node.is_in_first_sync:
            return NO_FIRST_SYNC
        if debt.was_unheard and debt.pod in world.server.objects["pods"]:
            return "a kubelet stalls before it reports the end of a pod"
        if run is None:
            return "the nodes cannot be read" if latest.is_blind and self._has_pod(name) else ""
        if node.working and (debt.was_unheard or node.slowness > 1):
            return "a kubelet acts late on a deletion"
        if not node.working and (debt.is_repaid or debt.was_unheard or run.is_blind):
            is_shown_well, since = watchdog.shown[name]
            has_died_unseen = node.is_dead and debt.is_repaid and world.is_ready(name)
            if is_shown_well or has_died_unseen or not watchdog.is_known(since):
                return "the API does not show the failure yet"
        return ""

    def _is_temporary(self, pod):
        token = pod["metadata"]["annotations"].get("kubectl-kproxy/change")
        return is_trial(pod) and token in self._watchdog.temporary_tokens

    def _has_pod(self, name):
        return any("nodeName" in pod["spec"] for pod in self._world.control_plane.pods[name].values())
