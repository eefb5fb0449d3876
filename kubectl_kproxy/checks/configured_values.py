"""The checks of `set-arg`, on values that are configured already. Any new pod loads them, whoever put them there."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from kubectl_kproxy.checks import option_values
from kubectl_kproxy.model import Finding, Node, Reading
from kubectl_kproxy.options import running, table
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import variables

# Warnings about harm that is being done, as opposed to a value that does nothing, or will do harm one day.
_HARMFUL = (FindingReason.MISSES_NODES, FindingReason.WRONG_CLUSTER_CIDR, FindingReason.SYNCS_SELDOM)
_NODE_NAME = "{name: %s, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}"


def harms(
    installation: Installation, nodes: Sequence[Node], service_ranges: Sequence[str] = ()
) -> Iterator[tuple[Option, Finding]]:
    """Yield each configured option that does harm, with a finding whose hint fixes it."""
    config = installation.configuration
    for option in table.OPTIONS:
        value, source = config.lookup(option)
        if source == "default" or not option.is_read_in(config.mode) or config.effective(option) is not option:
            continue
        for finding in option_values.review(installation, installation, [option], nodes, service_ranges):
            # A cluster of one node shares nothing.
            is_shared = finding.reason is not FindingReason.PER_NODE_VALUE or len(nodes) > 1
            if finding.reason in _HARMFUL or (finding.level == "objection" and is_shared):
                fix = f"set another value, or go back to the default: kubectl kproxy set-arg {option.name}-"
                yield option, replace(finding, hint=f"{finding.hint}\n{fix}".lstrip())
        if source == "flag":
            yield from ((option, finding) for finding in _undefined(installation, option, str(value)))


def about_to_load(
    installation: Installation,
    nodes: Sequence[Node],
    service_ranges: Sequence[str],
    readings: Collection[Reading],
    asked: Collection[Option],
    *,
    is_restart: bool,
) -> Iterator[Finding]:
    """Yield findings on harmful values that a change would load without asking for them.

    A value that already runs gets no worse by a restart, so that is at most a warning.
    """
    for option, finding in harms(installation, nodes, service_ranges):
        if any(option.name == each.name for each in asked):
            continue
        wanted = installation.configuration.value(option)
        seen = [value for each in readings if (value := running.value(option, each)) is not running.NOT_SHOWN]
        if any(not running.matches(option, wanted, value) for value in seen) or (is_restart and not seen):
            yield replace(finding, message=f"new pods would load the current configuration, and {finding.message}")
        elif is_restart:
            yield replace(finding, level="warning")


def _undefined(installation: Installation, option: Option, text: str) -> Iterator[Finding]:
    container = installation.container
    if any("secretRef" in source for source in container.get("envFrom", [])):
        return  # it may define anything
    defined = {*installation.environment(), *(entry["name"] for entry in container.get("env", []))}
    # In a shell string, $(hostname) runs a command. Those have lower-case names.
    is_command = installation.line.script is not None
    for name in variables.references(text):
        if name not in defined and not name.startswith("KUBERNETES_") and (name.isupper() or not is_command):
            entry = _NODE_NAME % name if option.name == "hostname-override" else name
            yield Finding(
                "objection",
                f"--{option.name}={text} is not expanded, because the container has no variable {name}",
                f"add {entry} to the container's env in the DaemonSet",
                reason=FindingReason.VARIABLE_UNDEFINED,
            )
