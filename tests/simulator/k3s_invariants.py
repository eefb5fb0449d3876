"""What must always hold, where a node's turn is a restart of its service. The numbers are those of docs/rollout.md."""

from tests.simulator.invariants import RECORD, SECRET, Watchdog
from tests.simulator.outages import flag


class NodeWatchdog(Watchdog):
    """The lock, signals, credentials and the record's agreement with the report are checked as for a DaemonSet."""

    def __init__(self, world):
        super().__init__(world)
        # By node: when the plugin took its working kube-proxy away, and the lines that others have added.
        self._taken = {}
        self._lines = {}
        self._token = None
        # Since when a restart has left each of these nodes without kube-proxy, and how many there may be.
        self._down = {}
        self._limit = 1
        self._is_judged = True
        self._had_no_traffic = False
        self._is_own_restore = True

    def on_start(self, run):
        pass

    def on_fault(self, fault):
        self.blind_until(self._world.clock.now + 32 if type(fault).__name__ in ("ApiFault", "Refuse") else 0)

    def on_working(self, node, process):
        self._down.pop(node.name, None)

    def on_restart(self, node):
        """The plugin restarts the node's service, or the node's timer does."""
        if node.working and node.program == "k3s":  # RKE2's kube-proxy lives through it
            self._down[node.name] = self._world.clock.now
            self._is_judged = False

    def tick(self):
        if self._is_judged:
            return
        self._is_judged = True
        runs = self._world.runs
        others = sorted(self._down, key=self._down.get)[:-1]
        excuses = {
            "--force overrides the objection": any("--force" in run.words for run in runs),
            "the process was suspended": any(self._world.clock.now <= run.process.stopped_until + 2 for run in runs),
            "the node carried no traffic": self._had_no_traffic,
            "a node restores itself while another is dead": self._is_own_restore
            and sum(1 for name in others if not self._world.nodes[name].is_dead) < self._limit,
        }
        self.require(len(self._down) <= self._limit, 1, f"{sorted(self._down)} are down at the same time", excuses)
        self._had_no_traffic = False
        self._is_own_restore = True

    def on_edit(self, node, line):
        self._has_other_writer = True
        self._lines.setdefault(node.name, []).append(line)

    def before_keeping(self, run, node):
        self._require_lock(run)
        self.require(node.process.works_since is not None, 4, f"{node.name} keeps files that were never seen working")
        self.is_proven = True

    def before_restart(self, run, node, *, is_back):
        world = self._world
        now = self._world.clock.now
        if not is_back:
            self._require_lock(run)
        limit = max(1, world.budget(flag(run, "--max-unavailable") or "1")) if self.is_proven else 1
        self._limit = max(self._limit, limit)
        self._had_no_traffic = bool(node.working and not node.working.carries_traffic)
        self._is_own_restore = False
        if node.working and node.working.carries_traffic and now > run.process.stopped_until + 2:
            lost = [name for name in self._taken if name != node.name and self._is_still_down(run, name)]
            self.require(len(lost) < limit, 1, f"{node.name} restarts while {lost} are down, and the limit is {limit}")
            servers = [name for name, other in world.nodes.items() if other.is_server and other is not node]
            down = [name for name in servers if name in lost or self.is_known(self._not_ready_since(name))]
            excuses = {"--force overrides the objection": "--force" in run.words}
            self.require(not (node.is_server and down), 1, f"{node.name} restarts while {down} are down", excuses)
            is_signalled = self.is_known(min(run.signals, default=None))
            self.require(run.has_turned or not is_signalled, 5, "it went on after a signal")
            self._taken[node.name] = now
        world.trace(f"  {'restores' if is_back else 'writes'} {node.name}")
        run.touched[node.name] = now
        run.writes.append(("PUT", "files", {"metadata": {"name": node.name}}))

    def after_write(self, run, method, resource, item):
        if item["metadata"]["name"] == RECORD:
            self.require(SECRET not in str(item), 8, "a credential was stored")
            if self._world.changes and (token := self._world.changes[-1]["token"]) != self._token:
                self._token = token
                self._origin = self._world.contents
                self._taken = {}
                self._lines = {}
                self.is_proven = False
                self._down = {}
                self._limit = 1

    def on_end(self, run):
        super().on_end(run)
        for name, lines in self._lines.items():
            text = str(list(self._world.nodes[name].files.values()))
            self.require(all(line.strip() in text for line in lines), 7, f"someone else's edit on {name} was lost")

    def _is_still_down(self, run, name):
        node = self._world.nodes[name]
        is_written_off = "--force" in run.words and self._taken[name] < run.began
        has_worked = any(each.started >= self._taken[name] and each.works_since is not None for each in node.history)
        return not (has_worked or is_written_off)

    def _not_ready_since(self, name):
        return None if self._world.is_ready(name) else self.shown[name][1]

    def _succeeded(self, run, change):
        named = {row["name"] for row in run.json["nodes"] if row["state"] == "verified"}
        for name, node in self._world.nodes.items():
            self.require(not node.armed, 6, f"exit 0, and {name} is about to restore itself")
            is_covered = self._ready.get(name, 1e9) < run.began and name in change["onNodes"].get("only", [name])
            if undone := next((each for each in self._world.changes if each["id"] == change.get("undoes")), None):
                is_covered &= name in named or getattr(node.saved.get(undone["token"]), "outcome", "") == "kept"
            if change["outcome"] == "undone":
                self._is_as_it_was(run, name)
            elif is_covered:
                self.require(name in named, 3, f"exit 0, and {name} is not among the verified")
                seen = [each for each in node.history if each.works_since is not None]
                is_running = self._has_other_writer or any(each.settings == node.configured for each in seen)
                asked = [
                    f"{s['name']}={s['value']}" for s in change.get("settings", ()) if s["kind"] == "arg" and s["value"]
                ]
                has_all = change.get("undoes") or all(word in node.items or "Gates" in word for word in asked)
                self.require(is_running and has_all, 3, f"exit 0, and {name} was never seen running the change")

    def _rolled_back(self, run):
        for name in self._world.nodes:
            self._is_as_it_was(run, name)
        for name in run.touched:
            node = self._world.nodes[name]
            seen = [each for each in node.history if each.started >= run.touched[name] and each.works_since is not None]
            self.require(seen, 3, f"exit 3, and {name} was not seen working on the old settings")

    def _is_as_it_was(self, run, name):
        excuses = {
            "someone else changed the files": self._has_other_writer,
            "the record was deleted": self.record_lost > 0,
            "--force overrides the objection": "--force" in run.words,
        }
        is_same = self._world.nodes[name].files == self._origin.get(name, self._world.nodes[name].files)
        self.require(is_same, 7, f"it was rolled back, and the files of {name} are not as they were", excuses)

    def _show(self, name):
        if self.shown.get(name, (None,))[0] != (is_ready := self._world.is_ready(name)):
            self.shown[name] = is_ready, self._world.clock.now
