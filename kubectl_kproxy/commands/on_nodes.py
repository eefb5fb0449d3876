"""The changing commands, with --via. Each gives None where the DaemonSet is the one to change."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from kubectl_kproxy.change.on_nodes import NodeRun
from kubectl_kproxy.commands import apply as daemonset_apply
from kubectl_kproxy.commands import undo as daemonset_undo
from kubectl_kproxy.commands.inputs import read_settings
from kubectl_kproxy.distributions import table
from kubectl_kproxy.distributions.rancher import PRODUCTS
from kubectl_kproxy.errors import Exit, KproxyError, Refused
from kubectl_kproxy.model import Finding, Settings
from kubectl_kproxy.nodes.via import Via
from kubectl_kproxy.plan import durability, no_proxy_list
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.record.history import IN_EFFECT, Change, NodeTask
from kubectl_kproxy.record.store import Store
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import is_redacted

# The DaemonSet's half of a command that also changes the nodes.
First = Callable[[Policy], ChangeReport]


def change(session: Session, policy: Policy, via: Via, command: str, asked: Settings) -> ChangeReport | None:
    if not (kind := _product(session, asked)):
        return _refuse_unused(session)
    with NodeRun(session, policy, via) as run:
        return run.make(command, NodeTask(kind), asked)


def apply(session: Session, policy: Policy, via: Via, path: str | None) -> ChangeReport | None:
    if not (kind := _product(session)):
        return _refuse_unused(session) if path else _apply_beside_daemonset(session, policy, via)
    from_file = None if path is None else read_settings(path)
    _product(session, from_file or ())
    with NodeRun(session, policy, via) as run:
        asked = run.record.wanted if from_file is None else from_file
        withheld = [setting for setting in asked if is_redacted(setting.value)]
        for setting in withheld:
            message, hint = f"{setting.name} has a credential, which is never stored", "give it again, with set-env"
            run.tell([Finding("warning" if path is None else "objection", message, hint, Reason.CREDENTIAL_NEEDED)])
        if usable := tuple(setting for setting in asked if setting not in withheld):
            report = run.make("apply" if path is None else f"apply -f {path}", NodeTask(kind), usable)
        else:
            report = run.unchanged(
                "nothing to apply" if asked or path else "nothing to apply: no settings are recorded"
            )
    if withheld and report.exit_code == Exit.OK:
        again = " ".join(f"{setting.name}=VALUE" for setting in withheld)
        report.exit_code, report.hint = Exit.UNPROVEN, f"for the rest: kubectl kproxy set-env {again} {via.flags}"
    return report


def _apply_beside_daemonset(session: Session, policy: Policy, via: Via) -> ChangeReport:
    record, tasks = session.record(), []
    if moves := record.on_nodes("pause-image"):
        tasks.append(moves[-1].on_nodes)
    add: list[str] = []
    remove: list[str] = []
    for task in filter(None, (each.on_nodes for each in record.on_nodes("static-pods"))):
        add = no_proxy_list.removed(no_proxy_list.added(add, task.add), task.remove)
        remove = no_proxy_list.removed(no_proxy_list.added(remove, task.remove), task.add)
    if add or remove:
        tasks.append(NodeTask("static-pods", tuple(add), tuple(remove)))
    _refuse_unused(session, record.changes)
    so_far: First = partial(daemonset_apply.apply, session, path=None, prune=False)
    for task in filter(None, tasks):
        command, again = f"apply ({task.kind})", replace(task, follows=None)
        so_far = partial(following, session, via=via, command=command, task=again, first=so_far)
    return so_far(policy)


def restart(session: Session, policy: Policy, via: Via, nodes: Sequence[str]) -> ChangeReport | None:
    if not (kind := _product(session)):
        return _refuse_unused(session)
    with NodeRun(session, policy, via) as run:
        command = " ".join(["restart", *(f"--node {name}" for name in nodes)])
        return run.make(command, NodeTask(kind, restarts=True, only=tuple(dict.fromkeys(nodes))))


def resume(session: Session, policy: Policy, via: Via) -> ChangeReport | None:
    record = Store(session.api, session.record_owner).record
    old = record.unfinished
    if not (old and old.on_nodes) and not _product(session):
        return _refuse_unused(session, record.changes)
    with NodeRun(session, policy, via) as run:
        return run.carry_on(old) if (old := run.record.unfinished) else run.unchanged("nothing to resume")


def undo(session: Session, policy: Policy, via: Via, number: int | None) -> ChangeReport | None:
    record = Store(session.api, session.record_owner).record
    latest = record.changes[-1] if record.changes else None
    meant = record.find(number) if number else latest and (record.find(latest.undoes) or latest)
    if not (meant and meant.on_nodes) and not _product(session):
        return _refuse_unused(session, record.changes)
    with NodeRun(session, policy, via) as run:
        old = run.record.unfinished
        if old and old.undoes and number in (None, old.undoes):
            return run.carry_on(old)
        if not (meant and meant.on_nodes):
            if number:
                raise Refused(f"the history has no change {number} on the nodes", "see: kubectl kproxy history")
            return run.unchanged("nothing to undo: no change is recorded")
        if old and number in (None, old.id):
            report = run.take_back(old, "undone")
        elif meant.outcome in IN_EFFECT and not meant.on_nodes.restarts:
            report = run.undo(meant)
        else:
            why = "edited nothing" if meant.on_nodes.restarts else f"is already {meant.outcome.replace('-', ' ')}"
            report = run.unchanged(f"nothing to undo: change {meant.id} ({meant.command}) {why}")
    if (first := meant.on_nodes.follows) is None or number:
        return report
    return _then(
        session, report, f"kubectl kproxy undo {first}", lambda again: daemonset_undo.run(again, policy, first)
    )


def following(session: Session, policy: Policy, via: Via, command: str, task: NodeTask, first: First) -> ChangeReport:
    """The DaemonSet's change, and then its part on the nodes: two entries in the history, and one `undo`."""
    if not session.census.active:
        return first(policy)  # which refuses, with the way that works there
    with NodeRun(session, policy, via) as run:
        if run.continues(task, ()):
            return run.make(command, task)  # its DaemonSet's half came before it
        abandoned = run.rehearse(task)

    def second(again: Session) -> ChangeReport:
        with NodeRun(again, policy, via) as run:
            return run.make(command, replace(task, follows=made.change))

    made = first(replace(policy, abandons=abandoned))
    return _then(session, made, "the same command", second)


def _then(session: Session, first: ChangeReport, again: str, second: Callable[[Session], ChangeReport]) -> ChangeReport:
    """One report of both. Once the first has written, no code may say that nothing was."""
    if first.exit_code is not Exit.OK:
        first.hint = "\n".join(filter(None, [first.hint, f"the rest was not begun; for that, run {again} afterwards"]))
        return first
    session.runtime.on_signals(_interrupt)
    try:
        report = second(session.anew())
    except (KproxyError, KeyboardInterrupt) as error:
        if first.change is None:
            raise
        why = error if isinstance(error, KproxyError) else KproxyError("interrupted")
        own = why.hint.partition("nothing was written")[0].strip()
        hint = f"{own}\nchange {first.change} stands; for the rest, run {again}"
        return replace(first, exit_code=Exit.UNFINISHED, error=why.message, hint=hint.strip())
    if first.change is not None and report.exit_code in (Exit.ROLLED_BACK, Exit.REFUSED):
        hint = f"change {first.change} stands; to take it back: kubectl kproxy undo {first.change}"
        report.exit_code, report.hint = Exit.UNFINISHED, f"{report.hint}\n{hint}".strip()
    rows = {row.name: row for row in (*first.nodes, *report.nodes)}
    return replace(
        first if report.change is None and first.change is not None else report,
        exit_code=report.exit_code,
        settings=first.settings or report.settings,
        summary=f"{first.summary}\n{report.summary}",
        diff=first.diff + report.diff,
        findings=[*first.findings, *report.findings],
        nodes=[rows[name] for name in sorted(rows)],
        template_generation_before=first.template_generation_before or report.template_generation_before,
        template_generation=first.template_generation or report.template_generation,
        seconds=round(first.seconds + report.seconds, 1),
    )


def _refuse_unused(session: Session, history: Sequence[Change] = ()) -> ChangeReport | None:
    """Refuse a --via that nothing would use, since it was probably meant for another cluster.

    A command that works from `history` may have a use for it if a change there was made on the nodes.
    """
    if any(change.on_nodes for change in history):
        return None
    if not session.census.active:
        return None  # the usual refusal then names the way that works there
    name = "{namespace}/{name}".format_map(session.census.active[0]["metadata"])
    message = f"--via has no use here: in the context {session.api.wire.context}, the daemonset {name} runs kube-proxy"
    raise Refused(message, "check --context; if this is the right cluster, drop --via")


def _interrupt(name: str) -> None:
    """Between two rollouts, no driver hears a signal."""
    raise KeyboardInterrupt


def _product(session: Session, asked: Settings = ()) -> str | None:
    """k3s or RKE2, if that is what runs kube-proxy."""
    signs = session.census.signs()
    if session.census.active or table.first(table.REPLACEMENTS, signs):
        return None
    if (name := table.distribution(signs).name) not in PRODUCTS:
        return None
    for setting in (setting for setting in asked if setting.kind not in ("arg", "stray", "env")):
        what = durability.without_credentials((setting,))[0]
        raise Refused(f"{name}'s files have no place for {what}", "only options and plain variables can be set there")
    return name
