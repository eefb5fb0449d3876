"""What must always hold, checked against what really happens in the world. The numbers are those of docs/rollout.md.

The plugin cannot act on what it cannot know yet. So trouble that begins after a node was seen working counts once the
API has shown it for a moment, with the way there clear. A node that never came back counts at once.
"""

import json
from dataclasses import dataclass

from tests.simulator import kernel, proxy
from tests.simulator.control_plane import is_deleting, is_proxy, is_tainted, is_wanted, node_of

SECRET = "hunter2"
RECORD = "kproxy-record.kube-proxy"
UNFINISHED = ("open", "paused", "halted", "rolling-back")
_MOMENT, _AFTER_AN_OUTAGE, _OBEYED_IN = 2, 32, 25


class Violation(AssertionError):
    def __init__(self, number, message):
        super().__init__(f"invariant {number}: {message}")
        self.number = number


@dataclass
class Debt:
    """A node whose working kube-proxy the plugin took away."""

    pod: str
    taken: float
    is_repaid: bool = False
    # Its kubelet was quiet before the old pod was gone, so to the plugin it had never acted.
    was_unheard: bool = False


class Watchdog:
    def __init__(self, world):
        self._world, self._debts, self._marks = world, {}, set()
        self._is_proven = self._has_trial_worked = self._is_overwritten = self._has_other_writer = False
        self._origin = self._running = self._configured = None
        # By run: the admission rules that stood when it began, and when it last wrote what the nodes share.
        self._refusing, self._last_write = {}, {}
        self._blind_until = self._record_lost = self._other_wrote = -1e9
        # By node: since when the API shows it as it does now.
        self._shown, self._tainted, self._tainted_until, self._ready = {}, {}, {}, {}
        world.server.listeners["nodes"].append(self._on_node)

    def require(self, condition, number, message):
        if not condition:
            self._world.trace(f"VIOLATED {number}: {message}")
            # Past the plugin's own threads, which would catch it.
            self._world.clock.main.throw(Violation(number, message))

    # What the world tells it.

    def on_start(self, run):
        world = self._world
        self._refusing[run] = self._refuses_anyone
        is_alone = not any(other.process.is_alive and other.writes for other in world.runs if other is not run)
        if self._origin is None or (is_alone and not self._is_unfinished and world.server.objects["daemonsets"]):
            # Each try must not cost another node, so a pod that never came back is still owed.
            self._debts = {
                name: debt for name, debt in self._debts.items() if not (debt.is_repaid or self._has_pod(name))
            }
            self._is_proven = self._has_trial_worked = self._is_overwritten = False
            self._has_other_writer = self._other_wrote == world.clock.now
            self._note_origin()

    def _note_origin(self):
        world = self._world
        self._origin = world.contents, world.configured
        self._running = {name: node.working and node.working.settings for name, node in world.nodes.items()}

    def on_fault(self, fault):
        world = self._world
        self.blind_until(world.clock.now + _AFTER_AN_OUTAGE if type(fault).__name__ in ("Weather", "Refuse") else 0)
        for name, debt in self._debts.items():
            debt.was_unheard |= world.nodes[name].is_quiet and debt.pod in world.server.objects["pods"]

    def blind_until(self, moment):
        self._blind_until = max(self._blind_until, moment)

    def on_other_writer(self, edit, mark):
        self._has_other_writer, self._other_wrote = True, self._world.clock.now
        if edit == "file":
            self._is_overwritten, self._marks = (
                True,
                {each for each in self._marks if each in str(self._world.contents)},
            )
        elif edit != "strategy":
            self._marks.add(mark)

    def on_record_lost(self):
        self._record_lost = self._world.clock.now

    def on_started(self, node, process):
        if process.works:
            self._is_proven = True
            self._has_trial_worked |= "activeDeadlineSeconds" in process.pod["spec"]
            if (debt := self._debts.get(node.name)) and process.pod["metadata"]["name"] != debt.pod:
                debt.is_repaid = True

    def on_removed(self, node, things):
        mode = node.working and node.working.mode
        self.require(
            all(kernel.THINGS[thing] != mode for thing in things), 3, f"{node.name} runs {mode}, and lost its rules"
        )

    def on_pod(self, event):
        self._show(node_of(event["object"]))

    def on_rolled(self, pod):
        """The controller's deletions are ours too, when we hand it a pod that it cannot replace."""
        world, name = self._world, node_of(pod)
        is_ours = not self._has_other_writer and not any("--no-wait" in run.words for run in world.runs)
        last = world.runs[-1] if world.runs else None
        is_known = last and self._tainted.get(name, 1e9) < last.began
        self.require(
            not (is_ours and is_known and world.nodes[name].working and world.is_ready(name)),
            2,
            f"the controller was left to take {name}'s pod for good",
        )

    def on_signal(self, run):
        def check(count):
            has_turned = any(line.startswith(("rolling back", "taking back")) for line in run.said)
            if run.process.stopped_until < run.signals[0]:
                self.require(not run.process.is_alive or (has_turned and count == 1), 5, "a signal was not obeyed")

        self._world.clock.after(_OBEYED_IN, check, len(run.signals))

    def before_write(self, run, method, resource, name, body):
        pod = self._world.server.objects["pods"].get(name) if (method, resource) == ("DELETE", "pods") else None
        is_deletion = pod is not None and is_proxy(pod) and not is_deleting(pod)
        has_held = any(item["metadata"]["name"] == RECORD for _, _, item in run.writes)
        is_stale = name == RECORD and body["metadata"]["resourceVersion"] != self._record_version
        was_overtaken = any(other is not run and at > run.began for other, at in self._last_write.items())
        if name == RECORD and was_overtaken and not (has_held or is_stale or self._is_unfinished):
            self._note_origin()  # a whole change of another run came between its start and its lock
        if is_deletion or (method == "PATCH" and (name != RECORD or (has_held and not is_stale))):
            self._require_lock(run)
        if is_deletion:
            self._before_deletion(run, pod)
        elif method == "PATCH" and resource in ("daemonsets", "configmaps") and name != RECORD:
            is_trial = run.words[0].startswith("set-") and not any(
                "no trial" in line or "takes over" in line or "resuming" in line or "configured already" in line
                for line in run.said
            )
            self.require(
                not is_trial or "--no-wait" in run.words or self._has_trial_worked,
                4,
                "something shared was written before a trial had worked",
            )

    def after_write(self, run, method, resource, item):
        world = self._world
        if resource in ("daemonsets", "configmaps"):
            text = str(world.contents)
            if item["metadata"]["name"] != RECORD and world.configured != self._configured:
                self._last_write[run] = world.clock.now
            self._configured = world.configured
            self.require(all(mark in text for mark in self._marks), 7, "someone else's edit was lost")
        if resource == "events" or item["metadata"]["name"] == RECORD or (method, resource) == ("POST", "pods"):
            self.require(
                SECRET not in str(item.get("data") or item.get("message") or item["metadata"]),
                8,
                "a credential was stored",
            )

    def on_end(self, run):
        report, code = run.report, run.exit
        self.require(SECRET not in run.text + json.dumps(run.json), 8, "a credential was printed")
        self.require("internal error" not in run.text, 5, "it stopped on an error of its own")
        outcome = getattr(report, "outcome", None)
        if code == 2 or outcome == "dry-run":
            left = [w for w in run.writes if w[2]["metadata"]["name"] != RECORD or self._record_lost < run.began]
            self.require(not left, 3, "exit 2, or a dry run, and something was written")
        if code in (4, 5) and outcome:
            self.require("kubectl kproxy" in report.hint + report.summary, 3, "no next command is named")
        if outcome in (None, "unchanged", "dry-run"):
            return
        stored = next((each for each in self._world.changes if each["id"] == report.change), {})
        is_alone = not any(other.began >= run.began and other.writes for other in self._world.runs if other is not run)
        if is_alone and self._record_lost < run.began and (code != 4 or (run.writes and not run.has_lost_replies)):
            self.require(
                stored.get("outcome") == outcome,
                3,
                f"it reports {outcome}, and the record says {stored.get('outcome')}",
            )
        for row in report.old_rules if is_alone else ():
            node = self._world.nodes[row.name]
            is_true = not row.state.startswith("clean") or not node.working or node.kernel.modes == {node.working.mode}
            self.require(is_true, 3, f"{row.name} is called clean, and holds {sorted(node.kernel.things)}")
        if code == 3:
            self._rolled_back(run)
        elif code == 0 and "--no-wait" not in run.words and not self._is_overwritten and is_alone and stored:
            self._succeeded(run, stored)

    # The checks.

    def _require_lock(self, run):
        world = self._world
        record = world.server.objects["configmaps"].get(RECORD, {"metadata": {}})
        holder = json.loads(record["metadata"].get("annotations", {}).get("kubectl-kproxy/lock", "{}"))
        # A request that was on its way, and a record that was taken from under it, are beyond any lock.
        is_excused = world.clock.now < max(run.process.stopped_until + _MOMENT, self._record_lost + 15)
        self.require(is_excused or holder.get("pid") == run.process.pid, 6, "a write without the lock")

    def _before_deletion(self, run, pod):
        world, now = self._world, self._world.clock.now
        node = world.nodes[node_of(pod)]
        name, working = node.name, node.working
        is_its_own = working and working.pod["metadata"]["name"] == pod["metadata"]["name"]
        is_serving = (
            is_its_own and working.carries_traffic and working.works_since < now - _MOMENT and not node.is_quiet
        )
        if is_serving and now > run.process.stopped_until + _MOMENT:
            lost = [other for other in self._debts if other != name and self._is_lost(run, other)]
            flag = run.words[run.words.index("--max-unavailable") + 1] if "--max-unavailable" in run.words else None
            budget = world.budget(flag) if flag else world.own_budget(world.daemonset["spec"]["updateStrategy"])
            limit = max(1, budget) if self._is_proven or self._is_unreadable else 1
            self.require(
                len(lost) < limit,
                1,
                f"{name} loses its pod while {lost} have no working kube-proxy, and the limit is {limit}",
            )
            self.require(not self._is_known(self._tainted.get(name)), 2, f"{name} is tainted, and gets no new pod")
            could_know = self._refusing[run] & self._refuses_anyone and run.rights.allow("create", "pods")
            self.require(not could_know or "--force" in run.words, 2, "no new pod would be admitted")
            has_turned = any(line.startswith(("rolling back", "taking back")) for line in run.said)
            self.require(
                has_turned or not self._is_known(min(run.signals, default=None)), 5, "it went on after a signal"
            )
        run.touched[name] = now
        states = [each["state"] for each in pod.get("status", {}).get("containerStatuses", [])]
        is_shown_crashed = any("terminated" in each or "CrashLoopBackOff" in str(each) for each in states)
        has_just_recovered = is_its_own and is_shown_crashed and working.works_since > now - _MOMENT
        if (is_its_own and not has_just_recovered) or name in self._debts:
            self._debts[name] = Debt(pod["metadata"]["name"], now, was_unheard=node.is_quiet)

    def _is_lost(self, run, name):
        world, debt, node = self._world, self._debts[name], self._world.nodes[name]
        is_written_off = "--force" in run.words and not world.is_ready(name)
        is_chosen_anyway = (
            debt.taken < run.began and not self._was_unfinished(run) and {"--force", "--canary-node"} & set(run.words)
        )
        is_unwanted = debt.taken < run.began and name in self._tainted
        if name not in world.server.objects["nodes"] or is_unwanted or is_written_off or is_chosen_anyway:
            return False
        is_old_pod_there = debt.pod in world.server.objects["pods"]
        if node.working:
            is_going = is_old_pod_there and is_deleting(world.server.objects["pods"][debt.pod])
            return is_going and not (debt.is_repaid or debt.was_unheard) and node.slowness == 1
        if debt.was_unheard and is_old_pod_there:
            return False
        is_shown_well, since = self._shown[name]
        if debt.is_repaid or debt.was_unheard or self._is_unreadable:
            return not is_shown_well and self._is_known(since)
        return True

    def _succeeded(self, run, change):
        world, last_step = self._world, max(run.touched.values(), default=run.began)
        is_temporary = "until" in change and change["outcome"] == "trial"
        for name, item in world.server.objects["nodes"].items():
            node, since = world.nodes[name], self._ready.get(name)
            is_covered = since is not None and (
                since <= run.began or max(since, self._blind_until) + _MOMENT < last_step
            )
            if not (is_covered and is_wanted(item) and not is_tainted(item) and name in change.get("nodes", [name])):
                continue
            if self._tainted_until.get(name, -1e9) > run.began:
                continue
            seen = [each for each in node.history if each.works_since is not None and (each.ended or 1e9) >= run.began]
            if is_temporary:
                is_running = any("activeDeadlineSeconds" in each.pod["spec"] for each in seen)
            elif change["outcome"] == "undone":
                is_running = name not in run.touched or any(each.settings == world.configured for each in seen)
            else:
                is_running = any(each.settings == world.configured for each in seen)
            self.require(is_running, 3, f"exit 0, and {name} was never seen running the change")
        if change["outcome"] == "undone":
            self._none_runs_the_change(run)
        elif run.touched and run.rights.allow("create", "services") and "none" not in run.words:
            was_dead = bool(self._origin[1].variable(proxy.TRAFFIC_DIES))
            is_said = (
                "traffic was not tested" in run.text
                or "traffic is not tested" in run.text
                or "broken before" in run.text
            )
            is_dead = (
                world.configured.variable(proxy.TRAFFIC_DIES)
                and run.words[0] == "set-env"
                and "resuming" not in run.text
            )
            self.require(was_dead or is_said or not is_dead, 3, "exit 0, and traffic that worked is dead")

    def _rolled_back(self, run):
        world = self._world
        if not self._has_other_writer and self._record_lost < 0:
            self.require(world.contents == self._origin[0], 7, "exit 3, and the objects are not as they were")
        for name, moment in run.touched.items():
            staying = [pod for pod, item in world.control_plane.pods[name].items() if not is_deleting(item)]
            after = [
                each
                for each in world.nodes[name].history
                if (each.started > moment and each.works_since is not None)
                or (each.works and each.pod["metadata"]["name"] in staying)  # the older of two pods
            ]
            is_restored = any(self._is_overwritten or each.settings == world.configured for each in after)
            is_owed = name in world.server.objects["nodes"]
            self.require(is_restored or not is_owed, 3, f"exit 3, and {name} was not seen working on the old settings")
        self._none_runs_the_change(run)

    def _none_runs_the_change(self, run):
        """Except for a container that restarts after the file is back, and before its node has heard of that."""
        world = self._world
        last_write = self._last_write.get(run)
        for name, node in world.nodes.items():
            each = node.working
            if (
                each
                and last_write
                and each.started < last_write - _MOMENT
                and self._blind_until < run.began
                and not node.is_quiet
                and not self._is_overwritten
            ):
                is_trial = "activeDeadlineSeconds" in each.pod["spec"] and each.started < run.began
                is_old = (
                    each.settings in (world.configured, self._running.get(name)) or is_trial or self._record_lost > 0
                )
                self.require(
                    is_old or name not in world.server.objects["nodes"],
                    3,
                    f"it was taken back, and {name} still runs the change",
                )

    # What the API shows.

    @property
    def origin(self):
        """The settings from before the latest change."""
        return self._origin[1]

    def was_just_written(self, moment):
        """Whether a run had just made its last change to what the nodes share."""
        return any(-_MOMENT < moment - each < 90 for each in self._last_write.values())

    @property
    def _is_unreadable(self):
        """Then the plugin has said so, and can go only by what pods show."""
        return any(line.startswith("warning: nodes cannot be read") for run in self._world.runs for line in run.said)

    @property
    def _record_version(self):
        return self._world.server.objects["configmaps"].get(RECORD, {"metadata": {}})["metadata"].get("resourceVersion")

    @property
    def _refuses_anyone(self):
        return {each for each in self._world.server.admission if getattr(each.__self__, "of", "") == "anyone"}

    @property
    def _is_unfinished(self):
        changes = self._world.changes
        return bool(changes) and changes[-1]["outcome"] in UNFINISHED

    def _was_unfinished(self, run):
        return any(line.startswith(("resuming", "taking back", "note: this takes over")) for line in run.said)

    def _is_known(self, since):
        world = self._world
        is_settled = since is not None and max(since, self._blind_until) + _MOMENT < world.clock.now
        return is_settled and world.weather.is_clear

    def _has_pod(self, name):
        return any("nodeName" in pod["spec"] for pod in self._world.control_plane.pods[name].values())

    def _on_node(self, event):
        item, now = event["object"], self._world.clock.now
        name = item["metadata"]["name"]
        if name in self._tainted:
            self._tainted_until[name] = now
        for times, holds in ((self._tainted, is_tainted(item)), (self._ready, self._world.is_ready(name))):
            times.setdefault(name, now) if holds else times.pop(name, None)
        self._show(name)

    def _show(self, name):
        pods = self._world.control_plane.pods[name].values()
        is_well = self._world.is_ready(name) and any(pod.get("status", {}).get("ready") for pod in pods)
        if self._shown.get(name, (None,))[0] != is_well:
            self._shown[name] = is_well, self._world.clock.now
