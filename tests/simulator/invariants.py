"""What must always hold, checked against what really happens in the world. The numbers are those of docs/rollout.md.

The plugin cannot act on what it cannot know yet, so a check may have excuses. Each is a fact about the world, never a
sentence of the plugin's, and each use is counted.
"""

import json
import re
from collections import Counter

from tests.simulator import capacity, kernel, proxy, services
from tests.simulator.control_plane import is_deleting, is_proxy, is_tainted, is_trial, is_wanted, node_of
from tests.simulator.outages import MOMENT, NO_FIRST_SYNC, Outages

SECRET = "hunter2"
RECORD = "kproxy-record.kube-proxy"
TRACKING = "argocd.argoproj.io/tracking-id"
UNFINISHED = ("open", "paused", "halted", "rolling-back")
_AFTER_AN_OUTAGE = 32
_OBEYED_IN = 25


class Violation(AssertionError):
    def __init__(self, number, message):
        super().__init__(f"invariant {number}: {message}")
        self.number = number


class Watchdog:
    def __init__(self, world):
        self._world = world
        self._marks = set()
        self.outages = Outages(world, self)
        # How often each (invariant, excuse) kept a check from failing.
        self.excuses = Counter()
        self.is_proven = False
        self._has_trial_worked = False
        self._is_overwritten = False
        self._has_other_writer = False
        self._origin = None
        self._running = None
        self._configured = None
        self.last_deleter = None
        self.temporary_tokens = set()
        self.expects_a_bug = False
        # By run: the admission rules that stood when it began, and when it last wrote what the nodes share.
        self._refusing = {}
        self._last_write = {}
        self._blind_until = -1e9
        self.record_lost = -1e9
        self._other_wrote = -1e9
        # By node: since when the API shows it as it does now.
        self.shown = {}
        self.tainted = {}
        self.tainted_until = {}
        self._ready = {}
        world.server.listeners["nodes"].append(self._on_node)

    def require(self, condition, number, message, excuses=None):
        """Fail unless the condition holds."""
        if not condition:
            self.fail(number, message, excuses)

    def fail(self, number, message, excuses=None):
        """Report that an invariant is violated, unless one of the excuses holds. They are given by their words."""
        if excuse := next((words for words, holds in (excuses or {}).items() if holds), None):
            self.excuses[number, excuse] += 1
            return
        self._world.trace(f"VIOLATED {number}: {message}")
        # Past the plugin's own threads, which would catch it.
        self._world.clock.main.throw(Violation(number, message))

    # What the world tells it.

    def on_start(self, run):
        world = self._world
        self._refusing[run] = self._refuses_anyone
        run.found_unfinished = self._is_unfinished
        run.found_on_delete = (
            bool(world.changes and world.server.objects["daemonsets"]) and world.strategy == "OnDelete"
        )
        run.found_no_pod = not all(map(self._has_started_pod, world.server.objects["nodes"]))
        run.began_alone = not any(other.process.is_alive and other.writes for other in world.runs if other is not run)
        if self._origin is None or (run.began_alone and not self._is_unfinished and world.server.objects["daemonsets"]):
            self.outages.on_new_change()
            self.is_proven = False
            self._has_trial_worked = False
            self._is_overwritten = False
            self._has_other_writer = self._other_wrote == world.clock.now
            self._note_origin()

    def _note_origin(self):
        world = self._world
        self._origin = (world.contents, world.configured)
        self._configured = world.configured
        self._running = {name: node.working and node.working.settings for name, node in world.nodes.items()}

    def on_fault(self, fault):
        world = self._world
        self.blind_until(world.clock.now + _AFTER_AN_OUTAGE if type(fault).__name__ in ("ApiFault", "Refuse") else 0)
        self.outages.on_fault()

    def blind_until(self, moment):
        self._blind_until = max(self._blind_until, moment)

    def on_other_writer(self, edit, mark):
        self._has_other_writer = True
        self._other_wrote = self._world.clock.now
        if edit == "file":
            self._is_overwritten = True
            self._marks = {each for each in self._marks if each in str(self._world.contents)}
        elif edit != "strategy":
            self._marks.add(mark)

    def on_record_lost(self):
        self.record_lost = self._world.clock.now

    def on_working(self, node, process):
        self.is_proven = True
        self._has_trial_worked |= is_trial(process.pod)
        self.outages.on_working(node, process)

    def on_removed(self, node, things):
        mode = node.working and node.working.mode
        self.require(
            all(kernel.THINGS[thing] != mode for thing in things), 10, f"{node.name} runs {mode}, and lost its rules"
        )

    def on_gap(self, node, process):
        """A kube-proxy that starts has removed the node's rules, and there are none of its own mode yet."""
        run = self.last_deleter
        debt = self.outages.debts.get(node.name)
        if debt is None or debt.is_repaid or debt.excuse or node.last_deleted != debt.pod:
            return
        has_mode_changed = (debt.configured.file.get("mode") or "iptables") != process.mode
        excuses = {
            "no permission to create pods": not run.permissions.allow("create", "pods"),
            "a second kube-proxy's first sync cannot be seen": run.reads_no_port or run.is_blind,
            "a second kube-proxy is refused": run.has_refused_writer,
            "a sync takes longer than the run waits for one": node.sync_seconds > 10 * _node_timeout(run),
            "the mode was changed while the node had no pod": has_mode_changed and not is_trial(process.pod),
        }
        self.fail(10, f"{node.name} has no rules until the first sync of {process.mode} mode", excuses)

    def on_eviction(self, name, victim, pod):
        world = self._world
        run = self.last_deleter
        debt = self.outages.debts.get(name)
        is_ours = is_trial(pod) or (debt is not None and world.nodes[name].last_deleted == debt.pod)
        if not (capacity.is_workload(victim) and is_ours):
            return
        has_grown = capacity.millicores(pod) > 0
        excuses = {
            "--force overrides the objection": "--force" in run.words,
            "the node filled up after the check": world.nodes[name].filled >= run.began,
            "other pods may not be listed": has_grown and run.permissions.manifests,
            "a rollback restores larger requests": has_grown and run.has_turned,
            "someone else changed the update strategy": self._has_other_writer and world.surges,
        }
        self.fail(10, f"{victim['metadata']['name']} was evicted from {name}", excuses)

    def on_pod(self, event):
        self._show(node_of(event["object"]))

    def on_rolled(self, pod):
        """The controller's deletions are ours too, when we hand it a pod that it cannot replace."""
        world = self._world
        name = node_of(pod)
        if not (world.runs and name in self.tainted and world.nodes[name].working and world.is_ready(name)):
            return
        excuses = {
            "someone else changed the DaemonSet": self._has_other_writer,
            "--no-wait leaves the rollout to the controller": any("--no-wait" in run.words for run in world.runs),
            "the taint came during the command": self.tainted[name] >= world.runs[-1].began,
        }
        self.fail(2, f"the controller was left to take {name}'s pod for good", excuses)

    def on_signal(self, run):
        def check(count):
            excuses = {
                "the process was suspended": run.process.stopped_until >= run.signals[0],
                "a first signal starts a rollback": run.has_turned and count == 1,
            }
            self.require(not run.process.is_alive, 5, "a signal was not obeyed", excuses)

        self._world.clock.after(_OBEYED_IN, check, len(run.signals))

    def before_write(self, run, method, resource, name, body):
        pod = self._world.server.objects["pods"].get(name) if (method, resource) == ("DELETE", "pods") else None
        is_deletion = pod is not None and is_proxy(pod) and not is_deleting(pod)
        has_held = any(item["metadata"]["name"] == RECORD for _, _, item in run.writes)
        is_stale = name == RECORD and body["metadata"]["resourceVersion"] != self._record_version
        was_overtaken = not run.began_alone or any(
            other is not run and at > run.began for other, at in self._last_write.items()
        )
        if name == RECORD and not (has_held or is_stale):
            run.found_unfinished = self._is_unfinished
            if was_overtaken and not self._is_unfinished:
                self._note_origin()  # another run's change ended between its start and its lock
        if is_deletion or (method == "PATCH" and (name != RECORD or (has_held and not is_stale))):
            self._require_lock(run)
        if is_deletion:
            self._before_deletion(run, pod)

    def after_write(self, run, method, resource, item):
        world = self._world
        if item["metadata"]["name"] == RECORD:
            self.temporary_tokens |= {change["token"] for change in world.changes if "until" in change}
        elif resource in ("daemonsets", "configmaps"):
            self._require_consent(run)
            if world.configured != self._configured:
                self._last_write[run] = world.clock.now
            if world.configured != run.saw_configured:
                self._require_trial(run)
            self._configured = world.configured
        if resource in ("daemonsets", "configmaps"):
            text = str(world.contents)
            self.require(all(mark in text for mark in self._marks), 7, "someone else's edit was lost")
        if resource == "events" or item["metadata"]["name"] == RECORD or (method, resource) == ("POST", "pods"):
            self.require(
                SECRET not in str(item.get("data") or item.get("message") or item["metadata"]),
                8,
                "a credential was stored",
            )

    def on_end(self, run):
        report = run.report
        code = run.exit
        self.require(SECRET not in run.text + json.dumps(run.json), 8, "a credential was printed")
        self.require("internal error" not in run.text or self.expects_a_bug, 5, "it stopped on an error of its own")
        outcome = getattr(report, "outcome", None)
        if code == 2 or outcome == "dry-run":
            left = [w for w in run.writes if w[2]["metadata"]["name"] != RECORD or self.record_lost < run.began]
            self.require(not left, 3, "exit 2, or a dry run, and something was written")
        if code in (4, 5) and outcome:
            self.require("kubectl kproxy" in report.hint + report.summary, 3, "no next command is named")
        is_alone = not any(other.began >= run.began and other.writes for other in self._world.runs if other is not run)
        if is_alone and run.words[0] == "cleanup":
            self._are_clean(run, getattr(report, "nodes", ()))
        if outcome in (None, "unchanged", "dry-run"):
            return
        stored = next((each for each in self._world.changes if each["id"] == report.change), {})
        excuses = {
            "another run wrote meanwhile": not is_alone,
            "the record was deleted": self.record_lost >= run.began,
            "the answer to a write was lost": code == 4 and (run.has_lost_replies or not run.writes),
        }
        message = f"it reports {outcome}, and the record says {stored.get('outcome')}"
        self.require(stored.get("outcome") == outcome, 3, message, excuses)
        if is_alone:
            self._are_clean(run, report.old_rules)
        for line in re.findall(r"Service traffic works (?:again )?on .*", report.summary):
            untested = set(re.findall(r"node\d+", line)) - run.probed_well
            self.require(not untested, 11, f"traffic is said to flow on {untested}, and no probe saw that")
        if code == 3:
            self._rolled_back(run)
        elif code == 0 and "--no-wait" not in run.words and not self._is_overwritten and is_alone and stored:
            self._succeeded(run, stored)

    # The checks.

    def _require_lock(self, run):
        world = self._world
        record = world.server.objects["configmaps"].get(RECORD, {"metadata": {}})
        holder = json.loads(record["metadata"].get("annotations", {}).get("kubectl-kproxy/lock", "{}"))
        excuses = {
            "the process was suspended": world.clock.now < run.process.stopped_until + MOMENT,
            "the record was deleted": world.clock.now < self.record_lost + 15,
        }
        self.require(holder.get("pid") == run.process.pid, 6, "a write without the lock", excuses)

    def _require_consent(self, run):
        """The run has written an object that Argo CD would see as drifted."""
        world = self._world
        is_owned = TRACKING in world.daemonset["metadata"]["annotations"]
        if is_owned and run.words[0] == "restart" and not {"--force", "--ignore-owner"} & set(run.words):
            excuses = {
                "an earlier run has left the strategy at OnDelete": run.found_on_delete,
                "one node of a DaemonSet that surges is restarted": "--node" in run.words,
            }
            self.fail(7, "a restart has written to an object that Argo CD manages", excuses)

    def _require_trial(self, run):
        """The run has changed the settings that all nodes share."""
        if run.words[0] in ("undo", "resume") or {"--no-trial", "--no-wait"} & set(run.words) or run.has_turned:
            return
        excuses = {
            "no permission to create pods": not run.permissions.allow("create", "pods"),
            "pods of our own are refused": run.has_refused_pod,
            "an unfinished change was taken over": run.found_unfinished,
            "a node was waiting for a pod": run.found_no_pod,
            NO_FIRST_SYNC: run.reads_no_port and any(self._world.nodes[each].is_in_first_sync for each in run.touched),
        }
        self.require(self._has_trial_worked, 4, "the change was written before a trial had worked", excuses)

    def _are_clean(self, run, rows):
        for row in rows:
            node = self._world.nodes[row.name]
            if row.state.startswith("clean") and node.working:
                message = f"{row.name} is called clean, and holds {sorted(node.kernel.things)}"
                has_restarted = run.words[0] == "cleanup" and node.working.started > run.began
                excuses = {"kube-proxy restarted after the node was read": has_restarted}
                self.require(node.kernel.modes == {node.working.mode}, 11, message, excuses)

    def _before_deletion(self, run, pod):
        world = self._world
        now = self._world.clock.now
        node = world.nodes[node_of(pod)]
        name = node.name
        working = node.working
        excuse = ""
        if not (working and working.pod["metadata"]["name"] == pod["metadata"]["name"] and working.carries_traffic):
            excuse = "the node carried no traffic"
        elif working.works_since >= now - MOMENT:
            excuse = "the node had only just recovered"
        elif node.is_quiet:
            excuse = "a kubelet acts late on a deletion"
        elif now <= run.process.stopped_until + MOMENT:
            excuse = "the process was suspended"
        self.last_deleter = run
        self.outages.before_deletion(run, pod, is_serving=not excuse)
        if not excuse:
            self.require(not self.is_known(self.tainted.get(name)), 2, f"{name} is tainted, and gets no new pod")
            excuses = {
                "--force overrides the objection": "--force" in run.words,
                "no permission to create pods": not run.permissions.allow("create", "pods"),
                "the dry run failed for another reason": run.has_failed_dry_run,
            }
            self.require(not self._refusing[run] & self._refuses_anyone, 2, "no new pod would be admitted", excuses)
            is_signalled = self.is_known(min(run.signals, default=None))
            self.require(run.has_turned or not is_signalled, 5, "it went on after a signal")
        run.touched[name] = now
        self.outages.after_deletion(run, pod, excuse=excuse)

    def _succeeded(self, run, change):
        world = self._world
        last_step = max(run.touched.values(), default=run.began)
        is_temporary = "until" in change and change["outcome"] == "trial"
        for name, item in world.server.objects["nodes"].items():
            node = world.nodes[name]
            since = self._ready.get(name)
            if since is None or not is_wanted(item) or name not in change.get("nodes", [name]):
                continue
            seen = [each for each in node.history if each.works_since is not None and (each.ended or 1e9) >= run.began]
            if is_temporary:
                is_running = any(is_trial(each.pod) for each in seen)
            elif change["outcome"] == "undone":
                is_running = name not in run.touched or any(each.settings == world.configured for each in seen)
            else:
                is_running = any(each.settings == world.configured for each in seen)
            is_late = since > run.began and max(since, self._blind_until) + MOMENT >= last_step
            excuses = {
                "the node turned Ready after the last step": is_late,
                "a taint keeps the node from getting a pod": is_tainted(item)
                or self.tainted_until.get(name, -1e9) > run.began,
            }
            self.require(is_running, 3, f"exit 0, and {name} was never seen running the change", excuses)
        if change["outcome"] == "undone":
            self._none_runs_the_change(run)
            return
        for name in run.probed - run.probed_well:
            node = world.nodes[name]
            is_dead = node.drops_traffic and node.working and name in run.touched and world.is_ready(name)
            self.require(not is_dead, 3, f"exit 0, and every traffic test failed on {name}")
        if run.touched and "none" not in run.words and not self._origin[1].breaks_traffic:
            excuses = {
                "no permission to probe": not run.permissions.allow("create", "services"),
                "the probe was refused": run.has_refused_probe,
                "an earlier run had tested the canary": run.found_unfinished,
            }
            self.require(not world.configured.breaks_traffic, 3, "exit 0, and traffic that worked is dead", excuses)
            self._require_paths(run, excuses)

    def _require_paths(self, run, excuses):
        """The change has broken nothing that only the rules, a pod or another node can show."""
        world = self._world

        def has_set(variable):
            return world.configured.variable(variable) and not self.origin.variable(variable)

        may_list = run.permissions.allow("list", "endpointslices")
        if has_set(proxy.LEAVES_OUT_BACKEND):
            more = {
                "no permission to read the rules": not (may_list and run.permissions.allow("get", "pods/exec")),
                "the mode cannot be read": run.reads_no_port,
            }
            self.fail(3, "exit 0, and rules that matched do not", excuses | more)
        if has_set(proxy.FORWARDING_DIES) and world.services == services.IN_USE:
            more = {
                "no permission to list the endpoints": not may_list,
                "a NetworkPolicy kept pods from DNS anyway": bool(world.server.objects["networkpolicies"]),
            }
            self.fail(3, "exit 0, and pods cannot reach DNS", excuses | more)

    def _rolled_back(self, run):
        world = self._world
        excuses = {
            "someone else changed the objects": self._has_other_writer,
            "the record was deleted": self.record_lost >= 0,
        }
        self.require(world.contents == self._origin[0], 7, "exit 3, and the objects are not as they were", excuses)
        for name, moment in run.touched.items():
            staying = [pod for pod, item in world.control_plane.pods[name].items() if not is_deleting(item)]
            history = world.nodes[name].history
            new = [each.settings for each in history if each.started > moment and each.works_since is not None]
            kept = [each.settings for each in history if each.works and each.pod["metadata"]["name"] in staying]
            excuses = {
                "the older of two pods kept working": world.configured in kept,
                "someone else replaced the config file": self._is_overwritten and (new or kept),
                "the node has left the cluster": name not in world.server.objects["nodes"],
                NO_FIRST_SYNC: run.reads_no_port and world.nodes[name].is_in_first_sync,
            }
            message = f"exit 3, and {name} was not seen working on the old settings"
            self.require(world.configured in new, 3, message, excuses)
        self._none_runs_the_change(run)

    def _none_runs_the_change(self, run):
        world = self._world
        last_write = self._last_write.get(run)
        for name in world.server.objects["nodes"] if last_write else ():
            node = world.nodes[name]
            if each := node.working:
                excuses = {
                    "a container restarted before its file was back": each.started >= last_write - MOMENT,
                    "the API server was out of reach": self._blind_until >= run.began,
                    "the node does not respond": node.is_quiet,
                    "someone else replaced the config file": self._is_overwritten,
                    "an earlier temporary change runs there": is_trial(each.pod) and each.started < run.began,
                    "the record was deleted": self.record_lost > 0,
                }
                is_old = each.settings in (world.configured, self._running.get(name))
                self.require(is_old, 3, f"it was rolled back, and {name} still runs the change", excuses)

    # What the API shows.

    @property
    def origin(self):
        """The settings from before the latest change."""
        return self._origin[1]

    def was_just_written(self, moment):
        """Whether a run had just made its last change to what the nodes share."""
        return any(-MOMENT < moment - each < 90 for each in self._last_write.values())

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

    def is_known(self, since):
        world = self._world
        is_settled = since is not None and max(since, self._blind_until) + MOMENT < world.clock.now
        return is_settled and world.api_faults.is_clear

    def _has_started_pod(self, name):
        pods = self._world.control_plane.pods[name].values()
        return any("nodeName" in pod["spec"] and not is_deleting(pod) for pod in pods)

    def _on_node(self, event):
        item = event["object"]
        now = self._world.clock.now
        name = item["metadata"]["name"]
        if name in self.tainted:
            self.tainted_until[name] = now
        for times, holds in ((self.tainted, is_tainted(item)), (self._ready, self._world.is_ready(name))):
            times.setdefault(name, now) if holds else times.pop(name, None)
        self._show(name)

    def _show(self, name):
        pods = self._world.control_plane.pods[name].values()
        is_well = self._world.is_ready(name) and any(pod.get("status", {}).get("ready") for pod in pods)
        if self.shown.get(name, (None,))[0] != is_well:
            self.shown[name] = is_well, self._world.clock.now


def _node_timeout(run):
    given = re.search(r"--node-timeout (\d+)s", run.line)
    return int(given[1]) if given else 30
