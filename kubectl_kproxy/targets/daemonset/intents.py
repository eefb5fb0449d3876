"""What each request means for the DaemonSet as it stands."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from kubectl_kproxy.change import requests
from kubectl_kproxy.cluster import patching, trials
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Finding, Settings
from kubectl_kproxy.plan import comparison, durability, planner, reversal, wanted
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import IN_EFFECT, Change, Record
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.daemonset import no_proxy
from kubectl_kproxy.targets.daemonset.start import StartingPoint

_INIT_CONTAINER_ORDER = Finding(
    "warning",
    "existing init containers keep their order, and a new one is added last, whatever the patch says",
    reason=FindingReason.NO_EFFECT,
)


@dataclass(frozen=True)
class Intent:
    """A request in the DaemonSet's terms: how to plan it, and what the record is to say of it."""

    command: str
    plan: Callable[[Installation], Plan]
    asked: Settings = ()
    # Roll the pods even if there is nothing to edit.
    restarts: bool = False
    # Only these nodes: restarted, or with `seconds` running the change for that long.
    nodes: tuple[str, ...] = ()
    seconds: float = 0
    # The NO_PROXY entries that a sync may remove afterwards, if that changes.
    synced: tuple[str, ...] | None = None
    # Those of `asked` that only undo something, and so do not stay wanted; and what the record is to forget.
    resets: Settings = ()
    forgets: Settings = ()
    # What else the record should say, such as the change that this one undoes.
    amend: Callable[[Change], Change] = lambda change: change


def interpret(start: StartingPoint, request: requests.Request) -> Intent | ChangeReport:
    """Return the intent of a request, or a report if it asks for nothing."""
    match request:
        case requests.SetValues():
            return _set_values(start, request)
        case requests.Apply():
            return _apply(start, request)
        case requests.Patch():
            return _patch(start, request)
        case requests.Restart():
            start.require_ready(request.nodes)
            return Intent(request.command, Plan, restarts=True, nodes=request.nodes)
        case requests.AddNoProxy() | requests.RemoveNoProxy() | requests.SyncNoProxy():
            edited = no_proxy.edit(start, request)
            return Intent(request.command, edited.plan, edited.settings, synced=tuple(edited.synced))
    raise NotImplementedError(request)


def reverse(start: StartingPoint, change: Change) -> Intent:
    """Return the intent to reverse a closed change's edits, and nobody else's."""

    def amend(opened: Change) -> Change:
        # With nothing in between, the template becomes exactly what it was.
        token = change.previous_token if start.installation.token == change.token else opened.token
        wanted_again, forgotten = start.record.reversal(change)
        return replace(opened, undoes=change.id, token=token, settings=wanted_again, forgets=forgotten)

    plan = partial(reversal.plan, recorded=start.revealed(change).edits, number=change.id)
    return Intent(f"undo {change.id}", plan, restarts=True, synced=change.synced_before, amend=amend)


def end_temporary(start: StartingPoint, change: Change) -> Intent | None:
    """Return the intent to give the nodes that still run a change's trial pods the DaemonSet's pod again."""
    pods = trials.find_pods(start.pods.items.values(), change.token)
    nodes = tuple(pod.node for pod in pods if pod.node in start.nodes)  # a pod outlasts its Node for a while
    if not nodes:
        return None
    if start.run.policy.no_wait:
        raise Refused(
            "--no-wait cannot be used now, because the controller cannot end a temporary change", "remove the flag"
        )
    return Intent(f"undo {change.id}", Plan, restarts=True, nodes=nodes, amend=partial(replace, undoes=change.id))


def _want(command: str, asked: Settings, record: Record) -> Intent:
    # A name that is neither an option nor in the objects is a typo, unless an earlier run has removed it.
    removed = {word for change in record.changes if change.outcome in IN_EFFECT for word in change.command.split()}

    def plan(live: Installation) -> Plan:
        left = tuple(s for s in asked if not (s.kind == "stray" and str(s) in removed and wanted.refusal(live, s)))
        return wanted.plan(live, left, record.wanted)

    return Intent(command, plan, asked)


def _set_values(start: StartingPoint, request: requests.SetValues) -> Intent:
    intent = _want(request.command, request.settings, start.record)
    if not request.seconds:
        return intent
    nodes = tuple(start.matching(request.selector)) if request.selector else request.nodes
    start.require_ready(nodes)
    canary = start.run.policy.canary_node
    if canary and canary not in nodes:
        raise Refused(f"{canary} is not one of the nodes of this temporary change", "drop --canary-node")
    command = f"{request.command} --for {roughly(request.seconds)}"
    return replace(intent, command=command, nodes=nodes, seconds=request.seconds)


def _apply(start: StartingPoint, request: requests.Apply) -> Intent | ChangeReport:
    run = start.run
    live = start.installation
    asked = start.record.wanted if request.path is None else request.settings
    sorted_out = wanted.sort_out(live, asked)
    # A file is a request to be met in full. The record is the past, of which as much as can be is put back.
    run.tell(each if request.path is None else replace(each, level="objection") for each in sorted_out.findings)
    if sorted_out.withheld:
        run.hint_for_withheld = ""  # each one's finding has said it
    usable = sorted_out.usable
    resets: Settings = ()
    forgets: Settings = ()
    if request.prune:
        drift = run.session.census.drift(live)
        run.tell(drift.doubts())
        resets = tuple(drift.surplus(usable, asked).values())
        forgets = drift.outdated(start.record.wanted, asked, planner.plan(live, (*usable, *resets)).target)
    if not (usable or resets or forgets):
        return run.nothing_to_apply(request)
    stored = patching.as_stored(run.session.api, live, (*usable, *resets))
    return replace(_want(request.command, stored, start.record), resets=stored[len(usable) :], forgets=forgets)


def _patch(start: StartingPoint, request: requests.Patch) -> Intent:
    """Let the API server work out the result, which then goes the way of any other settings."""
    api = start.session.api
    live = start.installation
    patched = patching.preview(api, live, request.patch)
    now = api.get(paths.build("daemonsets", live.namespace, live.name))
    if now["metadata"]["generation"] != live.workload["metadata"]["generation"]:
        raise Refused("someone else changed the DaemonSet while this command ran", "run the command again")
    asked = comparison.interpret_patch(live, patched)
    if _list_init_containers(planner.plan(live, asked).target) != _list_init_containers(patched):
        start.run.tell([_INIT_CONTAINER_ORDER])
    # Not the patch's own text, in which a credential may stand far from the name that shows it to be one.
    command = " ".join(["patch", *map(str, durability.without_credentials(asked))])
    unfinished = start.record.unfinished
    if not asked and unfinished and unfinished.command.startswith("patch "):
        command = unfinished.command  # it is written already, so this repeats it
    return _want(command, asked, start.record)


def _list_init_containers(installation: Installation) -> list[str]:
    return [container["name"] for container in installation.template["spec"].get("initContainers", [])]
