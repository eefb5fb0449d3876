"""For `status`: what is wrong with the settings, each with the command that fixes it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kubectl_kproxy.checks import cluster_cidr, configured_values, mode_switch, plan_review, proxy_permissions
from kubectl_kproxy.cluster import discovery, networks, service_listing
from kubectl_kproxy.dataplane import node_addresses
from kubectl_kproxy.diagnose import new_nodes, recorded
from kubectl_kproxy.diagnose.advice import Advisor
from kubectl_kproxy.distributions import rivals
from kubectl_kproxy.distributions import table as distributions
from kubectl_kproxy.kube import paths
from kubectl_kproxy.model import Finding, Reading, Version, dig, listed
from kubectl_kproxy.observe import pending
from kubectl_kproxy.observe.expectations import find_mismatches
from kubectl_kproxy.observe.inventory import Inventory, KubeProxy, group_alike
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.options import running, table, validation
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.names import set_arg_command
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan.installation import Broken, Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import go_yaml, variables
from kubectl_kproxy.syntax.image import Image

# Keys of old versions that stock config files still carry.
_RETIRED = ("conntrack.max", "resourceContainer")
# These are meant to differ from node to node.
_PER_NODE = ("hostname-override", "bind-address")
_RESTORE_FIRST = "do not restart kube-proxy yet. First restore the settings that were removed or overwritten"
_FIXED_BY_A_ROLLOUT = (
    FindingReason.NOT_LOADED,
    FindingReason.IGNORED_FLAG,
    FindingReason.IGNORED_KEY,
    FindingReason.DUPLICATE_KEY,
    FindingReason.SETTINGS_LOST,
    FindingReason.STRATEGY_HELD,
)


def find_blockers(session: Session, inventory: Inventory) -> tuple[list[Finding], Advisor]:
    """Return what a new pod would suffer from or should wait for, and an advisor that knows of it."""
    advisor = Advisor(inventory.census.active)
    findings = []
    for installation in (each for each in inventory.daemonsets if each.desired):
        missing_permissions = session.runtime.start(partial(proxy_permissions.missing, session.api, installation))
        open_change = list(recorded.find_unfinished(session, installation))
        found = [*_fatal(installation), *_harmful(session, installation, inventory)]
        if open_change:  # the value may be that change's own
            found = [replace(each, hint=open_change[0].hint) for each in found]
        found = [*open_change, *missing_permissions(), *found, *_skew(installation, inventory.census.version)]
        advisor.weigh(installation, found)
        advisor.owners[installation] = inventory.census.ownership(installation)
        findings += _labelled(found, installation, advisor)
    return findings, advisor


def review_settings(session: Session, inventory: Inventory, advisor: Advisor) -> list[Finding]:
    """Return findings on settings that are ignored, not loaded, lost, or different between nodes."""
    findings: list[Finding] = []
    for installation in inventory.daemonsets:
        if not installation.desired:
            message = f"daemonset {installation.name} is scheduled on no node, so changing it has no effect"
            findings.append(Finding("note", message, reason=FindingReason.NO_EFFECT))
            continue
        # A trial differs on purpose, and has a note of its own.
        members = [e for e in inventory.ready if e.installation is installation and not (e.pod and e.pod.trial)]
        found = list(_ignored(installation))
        on_record = list(recorded.review(session, installation, inventory))
        if installation not in advisor.changing:  # in a rollout, nodes differ until it ends
            has_lost = any(each.reason is FindingReason.SETTINGS_LOST and each.level == "problem" for each in on_record)
            found += _not_loaded(members, _RESTORE_FIRST if has_lost else "kubectl kproxy restart")
        found += on_record
        found += _pods_outside_cidr(session, installation, inventory)
        found += () if installation.obstacle else mode_switch.outlook(installation.configuration)
        if first := advisor.first[installation]:
            found = [replace(each, hint=first) if each.reason in _FIXED_BY_A_ROLLOUT else each for each in found]
        findings += _labelled(found, installation, advisor)
    others = [each for each in inventory.ready if each.kind != "daemonset"]
    findings += _not_loaded(others, "restart kube-proxy on those nodes")
    if known := next((each for each in others if each.is_configuration_known), None):
        # The hint's commands need a DaemonSet.
        findings += [replace(note, hint="") for note in mode_switch.outlook(known.configuration)]
    findings += [*_doubled(inventory), *_rivals(session, inventory)]
    findings += new_nodes.review_rancher_nodes(session, inventory)
    return [*findings, *_differing(others, distributions.distribution(inventory.signs).home)]


def _labelled(found: list[Finding], installation: Installation, advisor: Advisor) -> list[Finding]:
    label = f"{installation.name}: " if len(advisor.active) > 1 else ""
    return [replace(each, message=label + each.message, hint=advisor.aimed(installation, each.hint)) for each in found]


def _harmful(session: Session, installation: Installation, inventory: Inventory) -> Iterator[Finding]:
    if installation.obstacle:
        return
    # Also those that were not asked about: a value is judged by all the nodes that share it.
    elsewhere = {each.node.name for each in inventory.proxies if each.installation is not installation}
    elsewhere.update(inventory.left_out)
    nodes = [n for n in inventory.census.nodes.items.values() if n.os == "linux" and n.name not in elsewhere]
    pods = {pod.node: pod for pod in inventory.pods}
    nodes = node_addresses.complete(session.api, installation.configuration, nodes, pods)
    has_range = installation.configuration.value(table.BY_FLAG["cluster-cidr"])
    ranges = networks.service_ranges(session.api, inventory.census) if has_range else []
    for _, finding in configured_values.harms(installation, nodes, ranges):
        is_grave = finding.level == "objection" or finding.reason is FindingReason.WRONG_CLUSTER_CIDR
        yield replace(finding, level="problem" if is_grave else "warning")


def _skew(installation: Installation, server: Version) -> Iterator[Finding]:
    version = installation.version
    if version.readable and server.readable and not plan_review.fits_api_server(version, server):
        image = Image.parse(installation.container["image"])
        tag = re.match(r"v?[\d.]*\d", server.text)
        message = f"kube-proxy {version} is outside the version skew that the API server ({server}) supports"
        hint = f"kubectl kproxy set-image {replace(image, tag=tag[0] if tag else server.text, digest='')}"
        yield Finding("warning", message, hint, FindingReason.VERSION_SKEW)


def _pods_outside_cidr(session: Session, installation: Installation, inventory: Inventory) -> Iterator[Finding]:
    if cluster_cidr.pod_ranges(installation.best_guess):
        endpoints = (endpoint for each in service_listing.sample_slices(session.api) for endpoint in each.endpoints)
        own = {each.node.name: each.node for each in inventory.proxies if each.installation is installation}
        yield from cluster_cidr.review_endpoints(installation.best_guess, endpoints, own)


def _rivals(session: Session, inventory: Inventory) -> Iterator[Finding]:
    if not any(each.own_pod or isinstance(each.reading, Reading) for each in inventory.proxies):
        return
    signs = set(inventory.signs)
    if any(sign.startswith("node:projectcalico.org/") for sign in signs):
        felix = discovery.if_allowed(partial(session.api.get, paths.build("felixconfigurations", None, "default")))
        signs |= {rivals.CALICO_BPF} if dig(felix, "spec", "bpfEnabled") else set()
    for rival in rivals.running(inventory.census.daemonsets, signs):
        message = f"two proxies run: {rival.name} serves Services too, so kube-proxy's settings may have no effect"
        hint = f"keep one proxy: remove kube-proxy, or give {rival.name} {rival.switch}"
        yield Finding("warning", message, hint, NodeReason.TWO_PROXIES)


def _fatal(installation: Installation) -> Iterator[Finding]:
    if error := installation.obstacle:
        if isinstance(error, Broken):
            yield Finding("problem", error.message, error.hint, reason=FindingReason.WOULD_NOT_START)
        else:
            yield Finding("warning", error.message, error.hint, reason=FindingReason.UNTRACED)
        return
    for fault in validation.faults(installation.configuration):
        yield Finding(
            "problem",
            f"the configuration is invalid, so a new pod would crash: {fault.message}",
            fault.fix,
            reason=FindingReason.WOULD_NOT_START,
        )
    yield from (replace(each, level="problem") for each in plan_review.beyond_the_options(installation))


def _dead_flag(config: Configuration, option: Option) -> Finding:
    """Return the finding on a flag that --config overrules. Its hint moves the value into the file if it can."""
    texts = config.flags[option.name]
    value, source = config.lookup(option)
    text = ",".join(texts) if option.type.repeats else texts[-1]
    message = f"the flag --{option.name}={text} is ignored, because --config is set"
    is_harmless = option.same(Configuration(config.version, config.flags).value(option), value)
    if source == "file" and not option.same(value, option.default):
        message = f"{message} and has the value {option.text(value)}"
        word = f"{option.name}={option.text(value)}"
    else:
        word = f"{option.name}-" if option.forbidden or variables.references(text) else f"{option.name}={text}"
    return Finding(
        "warning" if is_harmless else "problem", message, set_arg_command(word), reason=FindingReason.IGNORED_FLAG
    )


def _duplicates(config: Configuration, text: str) -> Iterator[Finding]:
    """Yield findings on duplicate keys. The usual mistake is a line added above kubeadm's own, which wins."""
    for entry in go_yaml.overridden(text):
        earlier = Configuration(config.version, {}, entry)
        rejected = {name for fault in validation.faults(earlier) for name in fault.names}
        for option in (option for option in table.BY_FIELD.values() if earlier.lookup(option)[1] == "file"):
            value = earlier.value(option)
            now = config.value(option)
            message = f"the config file has {option.field} twice, and kube-proxy ignores the first"
            if option.name not in rejected and option.same(now, option.default) and not option.same(value, now):
                yield Finding(
                    "problem",
                    message,
                    set_arg_command(f"{option.field}={option.text(value)}"),
                    reason=FindingReason.DUPLICATE_KEY,
                )
            else:
                yield Finding(
                    "note", message, "delete the first line from the ConfigMap", reason=FindingReason.DUPLICATE_KEY
                )


def _ignored(installation: Installation) -> Iterator[Finding]:
    if installation.obstacle or not installation.config_file:
        return
    config = installation.configuration
    yield from (_dead_flag(config, option) for option in validation.dead_flags(config))
    yield from _duplicates(config, installation.text(installation.config_file))
    for path, value in validation.ignored_keys(config.file, config.version):
        key = ".".join(map(str, path))
        meant_option = validation.misspelled(path, config.version)
        if meant_option and value not in (None, {}):
            message = f"kube-proxy ignores the key {key}: the correct spelling is {meant_option.field}"
            yield Finding(
                "problem",
                message,
                set_arg_command(f"{meant_option.field}={meant_option.text(value)}"),
                reason=FindingReason.IGNORED_KEY,
            )
        else:
            is_retired = key in _RETIRED or key in table.BY_FIELD
            yield Finding(
                "note" if is_retired else "problem",
                f"kube-proxy ignores the key {key}",
                set_arg_command(f"{key}-"),
                reason=FindingReason.IGNORED_KEY,
            )


def _not_loaded(members: list[KubeProxy], fix: str) -> Iterator[Finding]:
    behind: dict[str, list[str]] = defaultdict(list)
    for group in group_alike(members):
        proxy = group[0]
        config = group[0].configuration
        if not isinstance(proxy.reading, Reading) or not proxy.is_configuration_known:
            continue
        # Of a plain process, and of a static pod that a wrapper starts, only the flags that we see are known.
        options = [o for o in table.OPTIONS if proxy.kind == "daemonset" or config.lookup(o)[1] == "flag"]
        for option, value, seen in find_mismatches(proxy.reading, config, options):
            # A number or a boolean in quotes reads the same as the running one. `_fatal` reports it.
            if seen is not running.NOT_SHOWN and option.text(value) != option.text(seen):
                configured, runs = (option.text(each) or "empty" for each in (value, seen))
                message = f"{option.name} is configured as {configured}, but runs as {runs}"
                behind[message] += [each.node.name for each in group]
        if proxy.kind == "daemonset" and proxy.installation and proxy.pod:
            if pending.other_server(proxy.installation, proxy.reading):
                message = f"the server is configured as {proxy.installation.server()[1]}, but runs as "
                behind[message + proxy.reading.server] += [each.node.name for each in group]
            for place in pending.in_template(proxy.installation, proxy.pod):
                behind[f"the pod and the template differ in {place}"] += [each.node.name for each in group]
    for message, names in list(behind.items())[:20]:
        yield Finding("problem", f"{message} on {listed(sorted(names))}", fix, reason=FindingReason.NOT_LOADED)


def _doubled(inventory: Inventory) -> Iterator[Finding]:
    if doubled := inventory.doubled:
        owners = listed(sorted({name for names in doubled.values() for name in names}))
        message = f"more than one kube-proxy runs on {listed(sorted(doubled))}, from the daemonsets {owners}"
        yield Finding(
            "problem",
            message,
            "they conflict over rules and ports. Give each daemonset its own nodes",
            reason=NodeReason.TWO_PROXIES,
        )


def _differing(members: list[KubeProxy], home: str) -> Iterator[Finding]:
    """Yield a problem for each option in which nodes with settings of their own differ."""
    groups = group_alike(members)
    for option in (option for option in table.OPTIONS if option.name not in _PER_NODE):
        values: dict[str, list[str]] = defaultdict(list)
        for group in groups:
            reading = group[0].reading
            node = group[0].node
            seen = running.value(option, reading) if isinstance(reading, Reading) else running.NOT_SHOWN
            if seen is not running.NOT_SHOWN and not any(address in option.text(seen) for address in node.addresses):
                values[option.text(seen) or "empty"] += [each.node.name for each in group]
        if len(values) > 1:
            spread = "; ".join(f"{value} on {listed(sorted(names))}" for value, names in list(values.items())[:4])
            yield Finding(
                "problem",
                f"nodes differ in {option.name}: {spread}",
                f"set the same value in {home or 'the settings of each node'}",
                reason=FindingReason.NODES_DIFFER,
            )
