"""Exit codes, and the errors that end a command."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kubectl_kproxy.model import Finding


class Exit(IntEnum):
    """Each code tells a runbook which state the cluster is in."""

    OK = 0
    CHECK_FAILED = 1
    REFUSED = 2
    ROLLED_BACK = 3
    UNFINISHED = 4
    NOT_VERIFIED = 5

    @classmethod
    def for_check(cls, *, has_failed: bool, is_unknown: bool) -> Exit:
        """Return the code of a command that checks something. A failure outranks what could not be seen."""
        if has_failed:
            return cls.CHECK_FAILED
        return cls.NOT_VERIFIED if is_unknown else cls.OK


class KproxyError(Exception):
    """An error that ends a command: the cause in one lower-case line, and a hint on what to do."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class Refused(KproxyError):
    """The input is wrong, or the cluster is not one that the request makes sense on."""

    def __init__(self, message: str, hint: str = "", *, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message, hint)
        self.findings = list(findings)


class Unreachable(KproxyError):
    """The API server gave no answer."""


class ApiError(KproxyError):
    """The API server answered with a failure."""

    def __init__(self, status: int, message: str, hint: str = "", retry_after: float = 0) -> None:
        super().__init__(message, hint)
        self.status = status
        self.retry_after = retry_after


class LockLost(KproxyError):
    """The lock has expired or was taken. Another run may be writing, so this run may not even roll back."""


class Overridden(KproxyError):
    """Someone else changed what we were changing."""


class NoShell(KproxyError):
    """A node's shell could not be reached, or was lost before it had answered."""


def grant_hint(role: str = "") -> str:
    """Return the hint for a missing permission. `role` is the one of `export rbac` that has it, if that is known."""
    return f"to print the RBAC roles that allow this: kubectl kproxy export rbac{role and f' --role {role}'}"
