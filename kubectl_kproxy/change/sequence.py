"""A command as a sequence of changes, each on one target. Most commands make only one."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from kubectl_kproxy.change import lifecycle
from kubectl_kproxy.change.requests import Request
from kubectl_kproxy.change.target import Target
from kubectl_kproxy.errors import Exit, KproxyError
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session


@dataclass(frozen=True)
class Outlook:
    """What checking a later part has shown, before any part is written."""

    # Whether this part is the unfinished change, so that the parts before it are done.
    is_under_way: bool = False
    # The number of an unfinished change that --force gives up for it.
    abandons: int | None = None


@dataclass(frozen=True)
class Part:
    """One request, and the target that it is for."""

    open_target: Callable[[Session, Policy, Request], Target]
    request: Request
    # For a later part: refuses now whatever would refuse it then.
    check_ahead: Callable[[Session, Policy], Outlook] = lambda session, policy: Outlook()
    # For a later part: what the operator runs if it was not made.
    retry: str = "the same command"


def run(session: Session, policy: Policy, parts: Sequence[Part]) -> ChangeReport:
    """Make the parts in order, as long as each succeeds, and return one report of them all."""
    abandons = None
    for index in reversed(range(1, len(parts))):
        outlook = parts[index].check_ahead(session, policy)
        if outlook.is_under_way:
            parts = parts[index:]
            break
        abandons = outlook.abandons
    report = _make(session, replace(policy, abandons=abandons), parts[0])
    for part in parts[1:]:
        if report.exit_code is not Exit.OK:
            hint = f"the remaining steps were not started. Afterwards, run {part.retry}"
            report.hint = f"{report.hint}\n{hint}".strip()
            break
        report = _make_next(session, policy, part, report)
    return report


def _make(session: Session, policy: Policy, part: Part) -> ChangeReport:
    with closing(part.open_target(session, policy, part.request)) as target, target.run.findings.collecting():
        return lifecycle.handle(target, part.request)


def _make_next(session: Session, policy: Policy, part: Part, first: ChangeReport) -> ChangeReport:
    """Make a later part. Once an earlier one has written, no exit code may say that nothing was written."""
    session.runtime.raise_on_signals()
    try:
        second = _make(session.anew(), policy, replace(part, request=replace(part.request, follows=first.change)))
    except (KproxyError, KeyboardInterrupt) as error:
        if first.change is None:
            raise
        why = error if isinstance(error, KproxyError) else KproxyError("interrupted")
        own_hint = why.hint.partition("nothing was changed")[0].strip()
        hint = f"{own_hint}\nchange {first.change} stays in effect. For the remaining steps, run {part.retry}"
        return replace(first, exit_code=Exit.UNFINISHED, error=why.message, hint=hint.strip())
    if first.change is not None and second.exit_code in (Exit.ROLLED_BACK, Exit.REFUSED):
        hint = f"change {first.change} stays in effect. To undo it: kubectl kproxy undo {first.change}"
        second.exit_code = Exit.UNFINISHED
        second.hint = f"{second.hint}\n{hint}".strip()
    return _merge(first, second)


def _merge(first: ChangeReport, second: ChangeReport) -> ChangeReport:
    rows = {row.name: row for row in (*first.nodes, *second.nodes)}
    return replace(
        first if second.change is None and first.change is not None else second,
        exit_code=second.exit_code,
        settings=first.settings or second.settings,
        summary=f"{first.summary}\n{second.summary}",
        diff=first.diff + second.diff,
        findings=[*first.findings, *second.findings],
        nodes=[rows[name] for name in sorted(rows)],
        template_generation_before=first.template_generation_before or second.template_generation_before,
        template_generation=first.template_generation or second.template_generation,
        seconds=round(first.seconds + second.seconds, 1),
    )
