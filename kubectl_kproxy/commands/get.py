"""`get`: configured and running values. Nodes that agree share a row."""

from collections import defaultdict
from typing import Any

from kubectl_kproxy.cluster import trials
from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding, Reading
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy, Selection, group_alike
from kubectl_kproxy.options import names, running, table, validation
from kubectl_kproxy.options.configuration import METRICS, MODE
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.options import ValueRow, Values
from kubectl_kproxy.session import Session


def run(session: Session, selection: Selection, asked: list[str], *, everything: bool) -> Values:
    """Show these options. With none named, show those off their defaults, or `everything`."""
    options = [names.resolve(name) for name in asked]
    inventory = session.inspector.inspect(selection)
    if not inventory.proxies:
        raise session.runs_otherwise(())
    rows: dict[tuple[str, str | None, str | None, str | None], list[str]] = defaultdict(list)
    groups = group_alike(inventory.ready)
    for option in options or [option for option in table.OPTIONS if everything or _is_of_interest(option, groups)]:
        for group in groups:
            if options or option.exists_in(group[0].configuration.version):
                # Two groups are alike apart from the name of each node.
                for members in [[one] for one in group] if option.flag == "hostname-override" else [group]:
                    rows[(option.name, *_cells(option, members[0]))] += [proxy.node.name for proxy in members]
    findings = [*_dead_flags(inventory, options), *inventory.warn_of_unreadable(), *trials.notes(inventory.pods)]
    for finding in findings:
        session.progress.finding(finding)
    is_complete = inventory.ready and all(isinstance(each.reading, Reading) for each in inventory.ready)
    values = [ValueRow(*cells, sorted(nodes)) for cells, nodes in rows.items()]
    return Values(values=values, findings=findings, exit_code=Exit.OK if is_complete else Exit.NOT_VERIFIED)


def _cells(option: Option, proxy: KubeProxy) -> tuple[str | None, str | None, str | None]:
    def general(value: Any) -> str:
        """Format a value without the node's own name or address, so that nodes can share the row."""
        text = option.text(value)
        if text == proxy.node.name:
            return "(node name)"
        if text in proxy.node.addresses:
            return "(node address)"
        host, colon, port = text.rpartition(":")
        return f"(node address):{port}" if colon and host.strip("[]") in proxy.node.addresses else text

    config = proxy.configuration
    seen = proxy.running_value(option)
    wanted, source = config.lookup(config.effective(option))
    # Of a plain process only what the node declares is known, and not the distribution's own defaults.
    is_known = proxy.is_configuration_known and (proxy.installation or source != "default")
    if seen is not running.NOT_SHOWN and is_known and running.matches(option, wanted, seen):
        seen = wanted
    shown = None if seen is running.NOT_SHOWN else general(seen)
    return (general(wanted), source if proxy.installation else "node-args", shown) if is_known else (None, None, shown)


def _is_of_interest(option: Option, groups: list[list[KubeProxy]]) -> bool:
    if option in (MODE, METRICS):
        return True
    for proxy in (group[0] for group in groups):
        config = proxy.configuration
        if option.forbidden or config.effective(option) is not option:
            continue
        wanted, source = config.lookup(option)
        seen = proxy.running_value(option)
        if source != "default" and not option.same(wanted, option.default):
            return True
        if seen is not running.NOT_SHOWN and not running.matches(option, wanted, seen):
            return True
    return False


def _dead_flags(inventory: Inventory, options: list[Option]) -> list[Finding]:
    installations = {id(each.installation): each.installation for each in inventory.proxies}.values()
    return [
        Finding(
            "warning",
            f"the flag --{option.flag}={config.flags[option.name][-1]} is ignored, because --config is set",
            reason=FindingReason.IGNORED_FLAG,
        )
        for config in (installation.best_guess for installation in installations if installation)
        for option in validation.dead_flags(config)
        if not options or any(option.flag == each.flag for each in options)
    ]
