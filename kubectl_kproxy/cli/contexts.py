"""`--contexts`: the operator's command line, run once for each context."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kubectl_kproxy.cli import flags
from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.console import add_flags
from kubectl_kproxy.cluster.discovery import Scope
from kubectl_kproxy.errors import Exit, Refused
from kubectl_kproxy.fleet import changing, contexts, inspecting
from kubectl_kproxy.kube import kubeconfig
from kubectl_kproxy.model import Finding, Progress
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax.credentials import redact_typed

# Each of these is about one cluster, or about none.
_CONFLICTING = ("context", "cluster", "server", "token", "password", "edit", "change")
# For a cluster's first answer, unless --request-timeout is given.
_SECONDS_TO_ANSWER = 10


class _Silence:
    """Implements Progress, and prints nothing. The report has the findings."""

    def say(self, message: str) -> None:
        """Print nothing."""

    def finding(self, finding: Finding) -> None:
        """Print nothing."""

    def diff(self, text: str) -> None:
        """Print nothing."""

    def nodes(self, done: int, total: int) -> None:
        """Print nothing."""


@dataclass
class _Cluster:
    """Implements Cluster."""

    context: str
    # The command as it was given, with --contexts.
    original: Call
    execute: Callable[[Call], Report]
    _session: Session | None = None
    _is_interrupted: bool = False

    @property
    def has_connected(self) -> bool:
        return self._session is not None and self._session.has_tried_to_connect

    @property
    def has_written(self) -> bool:
        return self._session is not None and self._session.has_written

    @property
    def was_interrupted(self) -> bool:
        return self._is_interrupted or (self._session is not None and self._session.runtime.has_had_signal)

    def run(self, *, is_quiet: bool = False, is_dry: bool = False) -> Report:
        def connect(chosen: kubeconfig.Flags, scope: Scope) -> Session:
            session = self.original.obj(chosen, scope)
            session.progress = _Silence() if is_quiet else _Aimed(session.progress, self._target)
            session.seconds_to_answer = chosen.request_timeout or _SECONDS_TO_ANSWER
            self._session = session
            return session

        call = Call(self.original.command, obj=connect)
        call.params = self.original.params | {"contexts": None, "context": self.context}
        if is_dry:
            call.params["dry_run"] = True
        self._session = None
        try:
            if "dry_run" in call.params:  # the cluster before this one has left the signals to its own rollout
                call.session.runtime.raise_on_signals()
            report = self.execute(call)
        except KeyboardInterrupt:
            self._is_interrupted = True
            report = Report(exit_code=Exit.REFUSED, error="interrupted; nothing was changed on this cluster")
        except Exception as error:  # the other clusters have to be reported all the same
            report = Report(
                exit_code=Exit.REFUSED,
                error=f"internal error: {error!r}",
                hint="run the command again with --debug to see the stack trace",
            )
        report.hint = add_flags(report.hint, self._target)
        report.findings = [replace(each, hint=add_flags(each.hint, self._target)) for each in report.findings]
        return report

    def command(self, words: str) -> str:
        via = self.original.params.get("via")
        return add_flags(f"kubectl kproxy {words}{f' --via {shlex.quote(via)}' if via else ''}", self._target)

    @property
    def _target(self) -> list[tuple[str, str]]:
        return [("context", self.context), *self.original.target]


@dataclass(frozen=True)
class _Aimed:
    """Implements Progress, with hints that reach one cluster."""

    progress: Progress
    target: list[tuple[str, str]]

    def say(self, message: str) -> None:
        self.progress.say(message)

    def finding(self, finding: Finding) -> None:
        self.progress.finding(replace(finding, hint=add_flags(finding.hint, self.target)))

    def diff(self, text: str) -> None:
        self.progress.diff(text)

    def nodes(self, done: int, total: int) -> None:
        self.progress.nodes(done, total)


def run(call: Call, words: Sequence[str], execute: Callable[[Call], Report]) -> Report:
    """Execute the command on each context that --contexts chooses."""
    for name in (name for name in _CONFLICTING if call.params.get(name)):
        what = "a change's number" if name == "change" else call.spelling(name)
        raise Refused(f"--contexts cannot be used with {what}, which is for one cluster", "remove one of them")
    if call.params.get("output") == "patch":
        raise Refused("--contexts cannot be used with -o patch, which is for one cluster", "use --context")
    known = kubeconfig.context_names(kubeconfig.Flags(**call.values_of(flags.ConnectionFlags)), os.environ)
    clusters = [_Cluster(name, call, execute) for name in contexts.select(call.params["contexts"], known)]
    session = call.session  # it never connects
    if "dry_run" not in call.params:
        return inspecting.run(clusters, session.runtime, session.progress)
    return changing.run(clusters, session.progress, lambda names: _repeat(words, names), is_dry=call.params["dry_run"])


def _repeat(words: Sequence[str], names: Sequence[str]) -> str:
    """Return the command line that goes on with these contexts, with its credentials hidden."""
    kept = [
        redact_typed(word)
        for before, word in zip(["", *words], words, strict=False)
        if "--contexts" not in (before, word.partition("=")[0]) and not word.startswith("--canary-only")
    ]
    return shlex.join(["kubectl", "kproxy", *kept, "--contexts", ",".join(names)])
