"""The entry point. What it loads at the top is all that the first page of help costs."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from kubectl_kproxy.cli import frozen, index
from kubectl_kproxy.cli.console import Console, emit
from kubectl_kproxy.errors import Exit

if TYPE_CHECKING:
    from kubectl_kproxy.cli.call import Call
    from kubectl_kproxy.cluster.discovery import Scope
    from kubectl_kproxy.kube.kubeconfig import Flags
    from kubectl_kproxy.reports.base import Report
    from kubectl_kproxy.session import Session


def main() -> NoReturn:
    """Run the command line, and exit with its code."""
    frozen.settle()
    gc.set_threshold(50_000)  # loading modules and listing nodes make many objects, and no cycles to collect
    for name in ("stdout", "stderr"):
        # An export is a UTF-8 file whatever the locale. A stream that was closed before we started is None.
        setattr(sys, name, stream := getattr(sys, name) or open(os.devnull, "w"))  # noqa: SIM115
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        code = run(sys.argv[1:])
    except OSError as error:
        Console().error(f"cannot write the result: {error.strerror}")
        code = Exit.REFUSED
    # All output is flushed. Python's own shutdown is slow, and a signal during it would hide the exit code.
    os._exit(code)


def complete() -> NoReturn:
    """Answer a completion request from kubectl, and exit."""
    sys.exit(run(["__complete", *sys.argv[1:]]))


def run(words: Sequence[str]) -> int:
    """Print help or completions, or run a command. Return the exit code."""
    if words[:1] == ["__complete"]:
        from kubectl_kproxy.cli import completion

        emit(sys.stdout, completion.answer(words[1:]))
        return Exit.OK
    if list(words) == ["--version"]:
        words = ["version"]
    elif words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if list(words) in ([], ["-h"], ["--help"]):
        emit(sys.stdout, index.overview())
        return Exit.OK
    from kubectl_kproxy.cli import parser, usage
    from kubectl_kproxy.cli.verbs import VERBS

    name, rest = parser.split(words)
    wants_help = any(word in ("-h", "--help") for word in rest)
    if not name or (wants_help and any(full == name or full.startswith(f"{name} ") for full in VERBS)):
        emit(sys.stdout, usage.render(VERBS[name]) if name in VERBS else index.overview(name))
        return Exit.OK if wants_help else Exit.REFUSED
    return _execute(words)


def _execute(words: Sequence[str]) -> int:
    import logging

    from kubectl_kproxy.cli import parser
    from kubectl_kproxy.reports.base import Report

    console = Console()
    output = parser.wanted_output(words)
    log = logging.getLogger("kubectl_kproxy")

    def prepare(call: "Call") -> None:
        nonlocal output
        output = call.params["output"] if call.params.get("output") in ("json", "yaml") else None
        console.is_structured = bool(output)
        console.target = [] if call.params.get("contexts") else call.target  # each cluster adds its own
        if call.wants_debug:
            handler = logging.Handler()
            handler.emit = lambda record: console.say(handler.format(record))  # type: ignore[method-assign]
            log.addHandler(handler)
            log.setLevel(logging.DEBUG)

    def connect(flags: "Flags", scope: "Scope") -> "Session":
        from kubectl_kproxy.session import Session

        return Session(flags, scope, console, frozen.die_if_orphaned)

    try:
        report = parser.execute(words, connect, prepare)
    except KeyboardInterrupt:
        report = Report(exit_code=Exit.REFUSED, error="interrupted; nothing was changed")
    except Exception as error:
        # After the first write, `execute` catches these. So nothing was written.
        log.debug("stopped", exc_info=True)
        report = Report(
            exit_code=Exit.REFUSED,
            error=f"internal error: {error!r}",
            hint="run the command again with --debug to see the stack trace",
        )
    return show(report, console, output)


def show(report: "Report", console: Console, output: str | None) -> int:
    """Print a report with its error and its hint. Return the exit code."""
    from dataclasses import replace

    from kubectl_kproxy.cli import views
    from kubectl_kproxy.reports.changes import ChangeReport
    from kubectl_kproxy.reports.cleanup import Cleanup
    from kubectl_kproxy.reports.fleet import Fleet

    console.close()
    report.hint = console.aimed(report.hint)
    report.findings = [replace(finding, hint=console.aimed(finding.hint)) for finding in report.findings]
    if report.error:
        console.error(report.error)
    try:
        emit(sys.stdout, views.render(report, output))
    except Exception as error:
        console.error(f"cannot write the result: {error.strerror if isinstance(error, OSError) else repr(error)}")
        # The code says which state the cluster is in, and a change that was made stays made.
        return (
            report.exit_code if isinstance(report, ChangeReport | Cleanup | Fleet) else report.exit_code or Exit.REFUSED
        )
    console.hint(report.hint)
    return int(report.exit_code)


def _interrupt(*_: object) -> None:
    # The signal's echo must not cut the clean-up short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
