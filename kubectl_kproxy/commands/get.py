"""`get`: configured and running values. Nodes that agree share a row."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from kubectl_kproxy.commands.observation import Instance, Observation, Selection, observe
from kubectl_kproxy.errors import Exit, Refused
from kubectl_kproxy.model import Finding, NoReading, Reading, listed
from kubectl_kproxy.nodes import trials
from kubectl_kproxy.options import names, running, table, validation
from kubectl_kproxy.options.configuration import METRICS, MODE, Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.reports.options import ValueRow, Values
from kubectl_kproxy.session import Session


def run(session: Session, selection: Selection, asked: list[str], *, everything: bool) -> Values:
    options = [names.resolve(name) for name in asked]
    observation = observe(session, selection)
    if not observation.instances:
        raise session.runs_otherwise(())
    rows: dict[tuple[str, str | None, str | None, str | None], list[str]] = defaultdict(list)
    groups = alike(observation.ready)
    for option in options or [option for option in table.OPTIONS if everything or _is_of_interest(option, groups)]:
        for group in groups:
            if options or option.exists_in(group[0].configuration.version):
                # Two groups are alike apart from the name of each node.
                for members in [[one] for one in group] if option.flag == "hostname-override" else [group]:
                    rows[(option.name, *_cells(option, members[0]))] += [instance.node.name for instance in members]
    findings = [*_dead_flags(observation, options), *unread(observation), *trials.notes(observation.pods)]
    for finding in findings:
        session.progress.finding(finding)
    is_complete = observation.ready and all(isinstance(each.reading, Reading) for each in observation.ready)
    values = [ValueRow(*cells, sorted(nodes)) for cells, nodes in rows.items()]
    return Values(values=values, findings=findings, exit_code=Exit.OK if is_complete else Exit.UNPROVEN)


def alike(instances: list[Instance]) -> list[list[Instance]]:
    groups: dict[object, list[Instance]] = defaultdict(list)
    for instance in instances:
        groups[instance.likeness].append(instance)
    return list(groups.values())


def running_value(option: Option, instance: Instance) -> Any:
    """The value in force. A flag that /configz does not show is taken from the running pod's spec."""
    reading, pod = instance.reading, instance.own_pod
    if not isinstance(reading, Reading):
        return running.NOT_SHOWN
    version = instance.configuration.version
    option = Configuration(version, {MODE.name: [reading.mode]}).effective(option)
    if pod and option.has_flag(version) and not option.has_field(version):
        own = Installation.of_container(pod.container)
        with suppress(Refused):
            return Configuration(version, own.line.values()).expanded(own.environment(instance.node)).value(option)
    return running.value(option, reading)


def unread(observation: Observation) -> list[Finding]:
    reasons: dict[str, list[str]] = defaultdict(list)
    for instance in observation.instances:
        if isinstance(instance.reading, NoReading):
            reasons[instance.reading.detail].append(instance.node.name)
    return [
        Finding("warning", f"cannot read {listed(nodes)}: {why}", reason=Reason.UNREADABLE)
        for why, nodes in list(reasons.items())[:10]
    ]


def _cells(option: Option, instance: Instance) -> tuple[str | None, str | None, str | None]:
    def general(value: Any) -> str:
        """Without what is the node's own, so that nodes can share the row."""
        text = option.text(value)
        if text == instance.node.name:
            return "(node name)"
        host, colon, port = text.rpartition(":")
        is_own_address = host.strip("[]") in instance.node.addresses
        return (
            "(node address)"
            if text in instance.node.addresses
            else f"(node address):{port}"
            if colon and is_own_address
            else text
        )

    config, seen = instance.configuration, running_value(option, instance)
    wanted, source = config.lookup(config.effective(option))
    # Of a plain process only what the node declares is known, and not the distribution's own defaults.
    is_known = instance.is_configuration_known and (instance.installation or source != "default")
    if seen is not running.NOT_SHOWN and is_known and running.matches(option, wanted, seen):
        seen = wanted
    shown = None if seen is running.NOT_SHOWN else general(seen)
    return (
        (general(wanted), source if instance.installation else "node-args", shown) if is_known else (None, None, shown)
    )


def _is_of_interest(option: Option, groups: list[list[Instance]]) -> bool:
    if option in (MODE, METRICS):
        return True
    for instance in (group[0] for group in groups):
        config = instance.configuration
        if option.forbidden or config.effective(option) is not option:
            continue
        (wanted, source), seen = config.lookup(option), running_value(option, instance)
        if source != "default" and not option.same(wanted, option.default):
            return True
        if seen is not running.NOT_SHOWN and not running.matches(option, wanted, seen):
            return True
    return False


def _dead_flags(observation: Observation, options: list[Option]) -> list[Finding]:
    installations = {id(each.installation): each.installation for each in observation.instances}.values()
    return [
        Finding(
            "warning",
            f"the flag --{option.flag}={config.flags[option.name][-1]} is ignored, because --config is set",
            reason=Reason.IGNORED_FLAG,
        )
        for config in (installation.best_guess for installation in installations if installation)
        for option in validation.dead_flags(config)
        if not options or any(option.flag == each.flag for each in options)
    ]
