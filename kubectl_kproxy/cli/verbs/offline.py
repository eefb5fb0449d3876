"""Commands that need no cluster."""

from typing import Annotated

from typer import Argument

from kubectl_kproxy import __version__
from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import OutputFlags
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.reports.base import Document, Report


@verb("explain", OutputFlags, takes_options=True)
def explain(call: Call, name: Annotated[str | None, Argument(metavar="NAME")] = None) -> Report:
    """Describe options.

    Examples:
    # All of them, those with a word in their name, or one in full
    kubectl kproxy explain
    kubectl kproxy explain conntrack
    kubectl kproxy explain metrics-bind-address
    """
    from kubectl_kproxy.commands import explain

    return explain.run(name)


@verb("version", OutputFlags)
def version(call: Call) -> Report:
    """Return the plugin's version.

    Examples:
    kubectl kproxy version
    """
    return Document(text=f"kubectl kproxy v{__version__}\n", content={"version": f"v{__version__}"})


@verb("completion")
def completion(call: Call) -> Report:
    """Return the script that kubectl runs for completions.

    Examples:
    # Any folder on PATH will do; kubectl's own completion must be set up
    kubectl kproxy completion > ~/.krew/bin/kubectl_complete-kproxy
    chmod +x ~/.krew/bin/kubectl_complete-kproxy
    """
    return Document(text='#!/bin/sh\nexec kubectl-kproxy __complete "$@"\n')
