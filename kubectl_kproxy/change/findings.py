"""Showing the findings of a changing command, and refusing on an objection."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from kubectl_kproxy.errors import KproxyError, Refused
from kubectl_kproxy.model import Finding, Progress
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.rollout.policy import Policy


@dataclass
class Findings:
    """The findings that one command has shown."""

    progress: Progress
    policy: Policy
    shown: list[Finding] = field(default_factory=list)
    # Rewrites each hint so that it fits the owner of the objects.
    redirect: Callable[[str], str] = lambda hint: hint
    _objections: list[Finding] = field(default_factory=list)

    @property
    def has_objections(self) -> bool:
        """Whether a dry run is going to be refused."""
        return bool(self._objections)

    def tell(self, findings: Iterable[Finding]) -> None:
        """Show the findings. An objection refuses the command at once, or a dry run at the end of `collecting`."""
        found = [replace(each, hint=self.redirect(each.hint)) for each in findings]
        self._objections += [each for each in found if each.level == "objection" and not self._overriding_flag(each)]
        if not self.policy.dry_run:
            self._refuse_if_objected()
        for finding in sorted(found, key=lambda each: each.level == "note"):
            if finding.level != "objection":
                self._show(finding)
            elif flag := self._overriding_flag(finding):
                self._show(replace(finding, level="warning", message=f"{flag} overrides: {finding.message}"))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Let a dry run make all its checks, and then refuse if any has objected."""
        try:
            yield
        except KproxyError:
            for finding in self._objections:
                self._show(finding)
            raise
        self._refuse_if_objected()

    def _overriding_flag(self, objection: Finding) -> str:
        if self.policy.ignore_owner and objection.reason is FindingReason.OVERWRITTEN:
            return "--ignore-owner"
        return "--force" if self.policy.force else ""

    def _refuse_if_objected(self) -> None:
        if not self._objections:
            return
        objections = self._objections
        self._objections = []
        *others, last = objections
        for finding in others:
            self._show(finding)
        is_only_owner = all(each.reason is FindingReason.OVERWRITTEN for each in objections)
        flag = "--ignore-owner" if is_only_owner else "--force"
        hint = "\n".join(filter(None, [last.hint.rstrip(), f"nothing was changed. To continue anyway, add {flag}"]))
        raise Refused(last.message, hint, findings=[*self.shown, last])

    def _show(self, finding: Finding) -> None:
        self.shown.append(finding)
        self.progress.finding(finding)
