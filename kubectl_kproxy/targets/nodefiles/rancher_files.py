"""Settings as edits of one k3s or RKE2 node's files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kubectl_kproxy.checks import plan_review
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.distributions import rancher
from kubectl_kproxy.distributions.rancher import ARGUMENTS, BUILT_IN, VARIABLES, Setup
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Finding, Json, Node, Settings, Version
from kubectl_kproxy.options import names
from kubectl_kproxy.options.configuration import GATES, Configuration
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.plan import planner, settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import config_text, env_file, go_yaml, variables
from kubectl_kproxy.syntax.credentials import is_redacted
from kubectl_kproxy.targets.nodefiles import node_files
from kubectl_kproxy.targets.nodefiles.node_files import FilePlan

FlagValues = Mapping[str, Sequence[str]]
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


def plan(setup: Setup, node: Node, asked: Settings, around: Surroundings) -> FilePlan:
    """Plan the edits that give this node's kube-proxy the settings, and check them."""
    options = tuple(s for s in asked if s.kind != "env")
    wanted = {s.name: s.value for s in asked if s.kind == "env"}
    for setting in options:
        if variables.references(setting.value or ""):
            raise Refused(f"{setup.product.name} does not expand $(NAME) in {setting.name}", "give the value itself")
    _refuse_published_credentials(setup, asked)
    had = rancher.flags(setup.items(ARGUMENTS))
    if options and "config" in had:
        raise Refused(f"kube-proxy reads {had['config'][-1]}, and so ignores most flags", "edit that file")
    before = installation(setup, node)
    made = planner.plan(before, options)
    has = made.target.line.values()
    new = {name: has.get(name, []) for name in had | has if has.get(name) != before.line.values().get(name)}
    found = [
        *plan_review.review(before, made, options, replace(around, nodes=[node])),
        *_review(setup, before, new, wanted),
    ]
    result = FilePlan(findings=[each for each in found if each.reason is not FindingReason.PER_NODE_VALUE])
    if node.declared is not None and rancher.flags(node.declared) != had:
        message = (
            f"{ARGUMENTS} was edited after the service started. Any restart loads that edit, also during a rollback"
        )
        result.findings.append(Finding("warning", message, reason=FindingReason.OTHER_EDITS))
    setup = _with_items(setup, ARGUMENTS, {name: [f"{name}={v}" for v in new[name]] for name in new}, result)
    if setup.product.embeds:
        result.files |= _with_variables(setup, wanted)
    else:
        # They go into a pod's spec, where the kubelet would expand them.
        items = {name: [] if v is None else [f"{name}={v.replace('$', '$$')}"] for name, v in wanted.items()}
        _with_items(setup, VARIABLES, items, result)
    return result


def _refuse_published_credentials(setup: Setup, asked: Settings) -> None:
    """Refuse a credential that k3s or RKE2 would copy into an annotation of the Node."""
    product = setup.product
    for setting in asked:
        is_own_variable = setting.name.upper().startswith(f"{product.program.upper()}_")
        is_private = setting.kind == "env" and product.embeds and not is_own_variable
        if is_redacted(settings.hidden(setting).value) and not is_private:
            message = (
                f"{setting.name} looks like a credential, and {product.name} would publish it in an annotation "
                "of the Node, for everyone who may list nodes"
            )
            hint = "put the value into a file on the node, and set only that file's path"
            if setting.name.lower() in _PROXIES:
                hint = f"set the variable in /etc/default/{setup.service.name} on the node. kube-proxy inherits it"
            raise Refused(message, hint)


def installation(setup: Setup, node: Node) -> Installation:
    """Return an installation with this node's flags, so that the same planner and checks apply."""
    given = {"kubeconfig": ["/kubeconfig"]} | rancher.flags(setup.items(ARGUMENTS))
    command = ["kube-proxy", *(variables.escape(f"--{name}={value}") for name in given for value in given[name])]
    container = {"name": "kube-proxy", "image": f"kube-proxy:{node.kubelet.partition('+')[0]}", "command": command}
    spec = {"containers": [container | {"securityContext": {"privileged": True}}], "hostNetwork": True}
    metadata = {"name": "kube-proxy", "namespace": "kube-system"}
    return Installation({"metadata": metadata, "spec": {"template": {"spec": spec}}}, {})


def configuration(setup: Setup, node: Node) -> Configuration:
    """Return kube-proxy's configuration: the built-in flags, and those of the files."""
    built_in = {name: [value] for name, value in BUILT_IN.items() if value}
    return Configuration(Version.parse(node.kubelet), built_in | rancher.flags(setup.items(ARGUMENTS)))


def options_touched(before: Setup, after: Setup, node: Node, asked: Settings) -> list[Option]:
    """Return the options that have to be seen running, except those that fall back to an unknown value."""
    old = configuration(before, node)
    new = configuration(after, node)
    named = [name for name in {*old.flags, *new.flags} if old.flags.get(name) != new.flags.get(name)]
    options = filter(None, map(names.find, [*sorted(named), *(s.name for s in asked if s.kind == "arg")]))
    return [new.effective(each) for each in options if each.flag in new.flags or each.flag not in BUILT_IN]


def environment(setup: Setup) -> dict[str, str]:
    """Return the variables that the files give kube-proxy."""
    if setup.product.embeds:
        return setup.environment
    inherited = {name: value for name, value in setup.environment.items() if name.lower() in _PROXIES}
    pairs = (item.partition("=") for item in setup.items(VARIABLES))
    return inherited | {name: variables.unescape(value) for name, _, value in pairs}


def compare_variables(before: Setup, after: Setup, asked: Settings, seen: Mapping[str, str]) -> tuple[str, str]:
    """Return the first changed variable that the process has wrong, and the first that cannot be seen, or "".

    k3s writes its process title over the first variable. That is usually PATH, and otherwise it could be any.
    """
    old = environment(before)
    new = environment(after)
    named = {setting.name for setting in asked if setting.kind == "env"}
    is_readable = any(seen.values())
    unseen = []
    for name in sorted(name for name in {*old, *new} if old.get(name) != new.get(name) or name in named):
        # RKE2 adds the cluster's ranges to the NO_PROXY that its pods inherit.
        may_be_longer = not after.product.embeds and name.upper() == "NO_PROXY"
        is_right = seen.get(name) == new.get(name) or (may_be_longer and new.get(name, "") in seen.get(name, ""))
        if not is_right and (name in seen or "PATH" in seen):
            return name, ""
        if not (is_right and is_readable):
            unseen.append(name)
    return "", next(iter(unseen), "")


def _review(setup: Setup, before: Installation, new: FlagValues, wanted: Mapping[str, str | None]) -> Iterator[Finding]:
    product = setup.product
    given = {name: values for name, values in new.items() if values}
    for _, why, instead in rancher.fatal(product, before.version, given):
        yield Finding("objection", why, instead, FindingReason.WOULD_NOT_START)
    if product.embeds and GATES.name in given:
        message = "k3s has one set of feature gates, so the kubelet and the API server get these too"
        yield Finding("warning", message, reason=FindingReason.SHARED_PROCESS)
    if product.embeds and wanted:
        message = "kube-proxy is part of k3s, so the kubelet and containerd get these variables too"
        hint = "k3s's installer rewrites that file; afterwards, run `kubectl kproxy apply` with --via"
        yield Finding("note", message, hint, FindingReason.SHARED_PROCESS)
    if not product.embeds and given.get("proxy-mode") == ["nftables"]:
        message = "RKE2 calls nftables mode experimental, and Canal, Calico and Flannel each need a setting for it"
        yield Finding("warning", message, "add that setting to their HelmChartConfig", FindingReason.NEIGHBOUR_NEEDS)


def _with_items(setup: Setup, key: str, new: FlagValues, result: FilePlan) -> Setup:
    """Make our drop-in give each name exactly these items. Nobody else's file is edited."""
    new = {name: items for name, items in new.items() if [*items] != _named(setup.items(key), name)}
    if in_unit := [name for name in new if _named(setup.in_unit(key), name)]:
        message = f"{in_unit[0]} is an argument of the unit {setup.service.name}, which overrides every file"
        raise Refused(message, f"remove the argument from the unit, or move it to {setup.config_path}")
    if not new:
        return setup
    path = setup.own_path()
    earlier = setup.in_files(key, before=path)
    now = setup.in_files(key)
    wanted = [item for item in now if rancher.name_of(item) not in new] + [i for items in new.values() for i in items]
    own = _added(earlier, now, wanted, new, key)
    if own is None:
        message = f"+ cannot remove an item, so {path} repeats all of {key}, and overrides that key in earlier files"
        result.findings.append(
            Finding("warning", message, "from now on, change that key in this file", FindingReason.LIST_RESTATED)
        )
    entries = {key: wanted, f"{key}+": None} if own is None else {key: None, f"{key}+": own or None}
    after = replace(setup, files={**setup.files, path: _written(setup.files.get(path), entries)})
    result.files |= node_files.changed(setup.files, after.files)
    return after


def _added(earlier: list[str], now: list[str], wanted: list[str], new: FlagValues, key: str) -> list[str] | None:
    """Return what to add to the earlier files' list, or None if adding cannot give the wanted result."""
    if now[: len(earlier)] != earlier:
        return None
    own = [item for item in now[len(earlier) :] if rancher.name_of(item) not in new]
    for name, items in new.items():
        theirs = _named(earlier, name)
        option = names.find(name) if key == ARGUMENTS else None
        if theirs and theirs != items and (not items or (option and option.type.repeats)):
            return None
        if theirs != items:
            own += items
    return own


def _named(items: Sequence[str], name: str) -> list[str]:
    return [item for item in items if rancher.name_of(item) == name]


def _written(text: str | None, entries: Json) -> str | None:
    """Return our drop-in with these entries. If someone has edited it, its other bytes stay."""
    had = go_yaml.load(text or "") or {}
    if text and had and text != go_yaml.dump(had):
        for key, value in sorted(entries.items(), key=lambda entry: entry[1] is None):
            text = config_text.put(text, (key,), value)
        return text
    document = {key: value for key, value in (had | entries).items() if value is not None}
    comments = text if text and not had else ""
    if not document:
        return comments or None
    if comments and not comments.endswith("\n"):
        comments += "\n"
    return comments + go_yaml.dump(document)


def _with_variables(setup: Setup, wanted: Mapping[str, str | None]) -> dict[str, str | None]:
    service = setup.service
    files = dict(setup.files)
    for name, value in wanted.items():
        if not re.fullmatch(r"\w+", name):
            raise Refused(f"a service cannot have a variable named {name}", "use letters, digits and _")
        if setup.environment.get(name) == value:
            continue
        if not service.env_files or (value is None and name in service.own_variables):
            raise Refused(f"{name} can be changed only in the unit {service.name} itself", "edit the unit")
        having = [path for path in service.env_files if name in env_file.read(files.get(path) or "")]
        for path in having if value is None else (having or service.env_files)[-1:]:
            files[path] = env_file.put(files.get(path) or "", name, value)
    return node_files.changed(setup.files, files)
