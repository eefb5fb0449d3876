"""Plays a transcript: commands that become events for the machine, and the text of what it asks for in return.

A transcript is a sequence of blocks: commands, a line of four dashes, and the output. Lines with # are comments.

    start NODE,... [stage=S] [budget=N] [probe=P] [soak=S] [check] [confirm] [prewarm] [only=NODE,...]
          [failing=NODE,...]
                                     Begin a run. Each node has one running instance of the old settings.
    resume [past-canary]             Begin a new run of the unfinished change, with the instances as they are.
    ok                               The pending step has succeeded.
    error REASON                     The pending step has failed.
    answer NODE [REASON] [traffic=REASON]
                                     The latest request about the node has ended, perhaps with a verdict.
    fail NODE REASON                 That request has failed.
    instance NODE ID old|new|trial [waiting|unscheduled|crashed|deleting|restarted]
                                     This is now the node's only instance. By default it is running.
    gone NODE                        The node has no instance.
    ready NODE, not-ready NODE, taint NODE
    check CODE                       --check has exited.
    halt REASON                      A signal, another writer, or the loss of the lock.
    api down|up                      The watches fail, or work again.
    wait SECONDS                     Time passes, and the alarms ring.
"""

import math
import re
from dataclasses import replace

from kubectl_kproxy.model import Node
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdicts import Verdict
from kubectl_kproxy.plan.placement import Placement
from kubectl_kproxy.rollout import actions, events, machine, outcomes, stages
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.rollout.config import RunConfig
from kubectl_kproxy.rollout.instance import Instance
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.rollout.progress import REPLACED, NodeHistory, NodeProgress
from kubectl_kproxy.rollout.schedule import Schedule
from kubectl_kproxy.rollout.state import Rollout

_BLOCK = re.compile(r"(?m)^((?:.+\n)+?)----\n(?:.+\n)*")
_CONDITIONS = {
    "running": {},
    "waiting": {"state": "waiting", "start_id": "", "status": Verdict(NodeReason.NOT_STARTED)},
    "unscheduled": {
        "state": "unseen",
        "start_id": "",
        "is_scheduled": False,
        "status": Verdict(NodeReason.NOT_SCHEDULED),
    },
    "crashed": {"state": "terminated", "fault": "Crashed", "status": Verdict(NodeReason.CRASHED)},
    "restarted": {"start_id": "second", "status": Verdict(NodeReason.RESTARTED)},
    "deleting": {"is_deleting": True},
}


def play(text):
    """Return the transcript with the output that the machine gives today."""
    player = Player()
    return _BLOCK.sub(lambda block: f"{block[1]}----\n{player.run(block[1].splitlines())}", text)


def make_instance(name, kind, condition="running"):
    token = "old" if kind == "old" else "new"
    instance = Instance(id=name, start_id="first", token=token, is_trial=kind == "trial", grace=30)
    return replace(instance, **_CONDITIONS[condition])


class Player:
    """Stands in for the driver. Each public method but `run` is a command."""

    def __init__(self):
        self._state = None
        self._now = 0
        self._confirms = False
        self._prewarms = False
        # From when on an instance that matches the goal may stay.
        self._made_since = math.inf
        self._alarms = []
        self._requests = {}
        self._output = []

    def run(self, lines):
        """Return the actions that these commands lead to, and then where the nodes stand."""
        self._output = []
        for line in lines:
            if not line.startswith("#"):
                command, *words = line.split()
                options = dict(word.split("=") for word in words if "=" in word)
                getattr(self, command.replace("-", "_"))(*(word for word in words if "=" not in word), **options)
        return "".join(f"{line}\n" for line in [*self._output, self._describe_state()])

    def start(self, names, *flags, stage="forward", budget=1, probe="none", soak=0, only="", failing=""):
        def first_progress(name):
            instance = make_instance(f"{name}1", "old")
            before = Verdict(NodeReason.SYNC_FAILS) if name in failing.split(",") else None
            judged = instance.process if before else None
            history = NodeHistory(original=instance.process, before=before, judged=judged, judged_as=before)
            return NodeProgress(Node(name), (instance,), history=history)

        policy = Policy(probe=probe, soak=float(soak), check="true" if "check" in flags else None)
        config = RunConfig(policy=policy, budget=int(budget), only=frozenset(filter(None, only.split(","))))
        schedule = Schedule.from_nodes(map(first_progress, names.split(",")))
        self._confirms = "confirm" in flags
        self._prewarms = "prewarm" in flags
        self._made_since = math.inf
        self._state = Rollout(config, getattr(stages, stage.upper()), schedule)
        self._send(events.Started())

    def resume(self, *flags):
        """Do what a target does: mark the nodes that the earlier run has reached, and keep nothing else of it."""

        def first_progress(node):
            is_reached = not node.instance or node.instance.id != f"{node.name}1"
            history = NodeHistory(original=REPLACED if is_reached else node.process, has_responded=is_reached)
            return NodeProgress(node.node, node.instances, history=history)

        earlier = self._state
        config = replace(earlier.config, was_past_canary="past-canary" in flags)
        schedule = Schedule.from_nodes(map(first_progress, earlier.schedule.nodes.values()))
        stage = stages.ROLLBACK if earlier.stored == "rolling-back" else stages.FORWARD
        self._state = Rollout(config, stage, schedule, is_written=True)
        self._made_since = 0
        self._send(events.Started())

    def ok(self):
        step = self._state.pending
        assert step, "no step is pending"
        goal = None
        if isinstance(step, actions.Prepare | actions.Write | actions.Revert):
            has_change = isinstance(step, actions.Write) or (isinstance(step, actions.Prepare) and step.with_change)
            goal = stages.Goal(
                token="new" if has_change else "old",
                is_trial=has_change and isinstance(step, actions.Prepare),
                coverage=Placement({}),
                made_since=self._made_since,
                needs_confirmation=self._confirms and has_change,
                prewarms=self._prewarms,
            )
        self._send(events.StepEnded(goal))

    def error(self, reason):
        self._send(events.StepEnded(cause=Cause(StopReason(reason))))

    def answer(self, name, reason=None, traffic=None):
        verdict = reason and Verdict(NodeReason(reason), traffic=traffic and NodeReason(traffic))
        request = self._requests.pop(name)
        assert verdict or not isinstance(request, actions.Survey | actions.Verify), f"{request} needs a verdict"
        self._send(events.Answered(request, verdict))

    def fail(self, name, reason):
        self._send(events.Answered(self._requests.pop(name), cause=Cause(StopReason(reason))))

    def instance(self, name, *words):
        self._send(events.InstancesSeen(name, (make_instance(*words),)))

    def gone(self, name):
        self._send(events.InstancesSeen(name, ()))

    def ready(self, name):
        self._send(events.NodeSeen(Node(name), is_reachable=True))

    def not_ready(self, name):
        self._send(events.NodeSeen(Node(name, ready=False), is_reachable=False))

    def taint(self, name):
        self._send(events.NodeSeen(Node(name, taints=(("repair", "", "NoSchedule"),)), is_reachable=True))

    def check(self, code):
        self._send(events.CheckEnded(int(code)))

    def halt(self, reason):
        self._send(events.Halted(Cause(StopReason(reason))))

    def api(self, how):
        self._send(events.ApiSeen("pods", "no answer" if how == "down" else ""))

    def wait(self, seconds):
        end = self._now + float(seconds)
        while due := [alarm for alarm in self._alarms if alarm.at <= end]:
            alarm = min(due, key=lambda each: each.at)
            self._alarms.remove(alarm)
            self._now = max(self._now, alarm.at)
            self._send(events.AlarmRang(alarm.name))
        self._now = end

    def _send(self, event):
        self._state, todo = machine.step(self._state, self._now, event)
        for action in todo:
            if isinstance(action, actions.Alarm):
                self._alarms.append(action)
                continue
            if isinstance(action, actions.NodeAction):
                self._requests[action.node.name] = action
            self._output.append(" ".join([type(action).__name__, *filter(None, _details(action))]))

    def _describe_state(self):
        state = self._state
        if state.is_over:
            return f"=> exit {outcomes.exit_code(state):d}, and the record says {state.stored}"
        if not state.goal:
            return "=> between stages"
        nodes = [state.schedule.nodes[name] for name in sorted(state.schedule.nodes)]
        phases = ", ".join(f"{node.name} {type(node.phase).__name__}{'*' if node.is_out else ''}" for node in nodes)
        return f"=> {state.stage.name}: {phases}"


def _details(action):
    if isinstance(action, actions.InstanceAction):
        probes = isinstance(action, actions.Survey) and action.probes
        is_trial = isinstance(action, actions.Replace) and action.is_trial
        return [action.instance.id, probes and "and its traffic", is_trial and "by a trial pod"]
    match action:
        case actions.AnnounceVerdict():
            roles = [action.is_canary and "(canary)", action.is_excused and "(failed before)"]
            return [action.name, action.verdict.reason, *roles]
        case actions.AnnounceRollback(cause):
            return [cause.reason, *cause.nodes]
        case actions.Prepare():
            return [not action.with_change and "without the change"]
    return [getattr(action, "outcome", ""), getattr(action, "name", ""), *getattr(action, "names", ())]
