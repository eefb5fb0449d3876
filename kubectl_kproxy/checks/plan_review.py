"""Runs every check on a plan, before anything is written."""

from collections.abc import Iterator, Sequence

from kubectl_kproxy.checks import (
    cluster_cidr,
    configured_values,
    effect,
    environment,
    mode_switch,
    neighbours,
    option_values,
    pod_template,
)
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.model import (
    Edit,
    Finding,
    Json,
    Node,
    Settings,
    Version,
    counted,
    edited_configmaps,
    listed,
)
from kubectl_kproxy.options import names, validation
from kubectl_kproxy.plan import mounts, planner
from kubectl_kproxy.plan.installation import Installation, is_windows, proxy_container
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax import variables
from kubectl_kproxy.syntax.image import Image


def review(before: Installation, plan: Plan, asked: Settings, around: Surroundings) -> list[Finding]:
    """Return the findings of all checks on a plan."""
    after = plan.target
    found = [*plan.findings, *_shared(before, plan.edits, around.other_daemonsets)]
    pod_template.require_consistent(after)
    found += pod_template.review(before, after, around.nodes, around.readings, around.now)
    found += environment.review(before, after, asked)
    if before.container["image"] != after.container["image"]:
        found += _image(before, after, around)
    if not after.obstacle:
        found += [*_rejected(before, after), *(_lost_sources(before, after) if asked else ())]
        touched = planner.options_touched(after, asked, ())
        ranges = around.service_ranges
        found += option_values.review(before, after, touched, around.nodes, ranges, around.load_balancers)
        found += effect.review(before.best_guess, after.configuration, touched, around.nodes)
        found += cluster_cidr.review(before.best_guess, after.configuration, around.nodes, around.local_services)
        own = planner.options_touched(after, asked, plan.edits)
        is_restart = not (plan.edits or asked)
        found += configured_values.about_to_load(
            after, around.nodes, ranges, around.readings.values(), own, is_restart=is_restart
        )
        if before.best_guess.mode != after.configuration.mode:
            found += mode_switch.review(before, after, around)
            found += neighbours.review(before.best_guess.mode, after.configuration, around.neighbours)
    return list(dict.fromkeys(found))


def as_it_stands(installation: Installation) -> list[Finding]:
    """Return the objections to starting any pod from these objects."""
    return [] if installation.obstacle else list(_rejected(installation, installation))


def without_a_cluster(asked: Settings, version: Version, nodes: Sequence[Node] = ()) -> list[Finding]:
    """Return the objections to these options that hold with any installation, on these nodes if given."""
    options = tuple(s for s in asked if s.kind == "arg" and s.value is not None and not variables.references(s.value))
    container = {"name": "kube-proxy", "image": f"kube-proxy:{version}", "command": ["kube-proxy", "--config=/c/file"]}
    spec = {
        "containers": [container | {"volumeMounts": [{"name": "c", "mountPath": "/c"}]}],
        "volumes": [{"name": "c", "configMap": {"name": "c"}}],
    }
    text = f"apiVersion: {validation.API_VERSION}\nkind: {validation.KIND}\n"
    blank = Installation({"spec": {"template": {"spec": spec}}}, {"c": {"data": {"file": text}}})
    found = review(blank, planner.plan(blank, options), options, Surroundings(nodes))
    # Such a setting is each node's own, where there is no DaemonSet to share it.
    return [each for each in found if each.level == "objection" and each.reason != FindingReason.PER_NODE_VALUE]


def _rejected(before: Installation, after: Installation) -> Iterator[Finding]:
    already = validation.faults(before.best_guess)
    for fault in validation.faults(after.configuration):
        if fault in already or (before.version != after.version and len(fault.names) == 1):
            hint = f"fix that setting too: {fault.fix}"
            yield Finding(
                "objection",
                f"kube-proxy would not start with the current configuration: {fault.message}",
                hint,
                reason=FindingReason.WOULD_NOT_START,
            )
        else:
            together = f": set {listed(fault.names)} in one command" if len(fault.names) > 1 else ""
            hint = f"kube-proxy would not start with this change{together}"
            yield Finding("objection", fault.message, hint, reason=FindingReason.WOULD_NOT_START)
    yield from beyond_the_options(after)


def beyond_the_options(installation: Installation) -> Iterator[Finding]:
    """Yield an objection for a stray word on the command line, and for a broken kubeconfig."""
    for word in installation.line.positionals:
        hint = "write a boolean flag as --name=value. Fix the DaemonSet with kubectl edit"
        yield Finding(
            "objection",
            f'kube-proxy would not start, because its flags contain the extra word "{word}"',
            hint,
            reason=FindingReason.WOULD_NOT_START,
        )
    if error := installation.kubeconfig_fault():
        yield Finding(
            "objection",
            f"kube-proxy would not start: {error.message}",
            error.hint,
            reason=FindingReason.WOULD_NOT_START,
        )


def _lost_sources(before: Installation, after: Installation) -> Iterator[Finding]:
    """Object to losing the config file or the API server's address. kube-proxy would start, so no canary tells."""
    if not before.obstacle and before.config_file and not after.config_file:
        message = f"without --config, every setting in {before.config_file} would go back to its default"
        yield Finding("objection", message, "unset single options instead", reason=FindingReason.CONFIG_DROPPED)
    elif after.server() == (None, "") != before.server():
        message = (
            "kube-proxy would connect to the API server through the kubernetes Service, whose rules "
            "kube-proxy itself writes. That fails when a node reboots or joins"
        )
        yield Finding(
            "objection",
            message,
            "to change the address: kubectl kproxy set-server URL",
            reason=FindingReason.SERVER_THROUGH_SERVICE,
        )


def fits_api_server(version: Version, server: Version) -> bool:
    """Return whether Kubernetes supports this kube-proxy with this API server."""
    return server.minor - _allowed_skew(version) <= version.minor <= server.minor


def _allowed_skew(version: Version) -> int:
    return 3 if version.minor >= 25 else 2


def _image(before: Installation, after: Installation, around: Surroundings) -> Iterator[Finding]:
    old = Image.parse(before.container["image"])
    new = Image.parse(after.container["image"])
    if (old.tag, old.digest) == (new.tag, new.digest):
        return
    if not new.version.readable:
        yield Finding(
            "warning",
            f"the tag of {new} is not a version, so only the canary can check the version skew and the settings",
            reason=FindingReason.UNKNOWN_VERSION,
        )
        return
    minor = new.version.minor
    server = around.api_server
    allowed = _allowed_skew(new.version)
    if server and server.readable and not fits_api_server(new.version, server):
        hint = f"kube-proxy may be up to {allowed} minor versions older than the API server, and never newer"
        yield Finding(
            "objection",
            f"kube-proxy {new.tag} is outside the version skew that the API server ({server}) supports",
            hint,
            reason=FindingReason.VERSION_SKEW,
        )
    kubelets = {node.name: Version.parse(node.kubelet) for node in around.nodes}
    if far := [name for name, kubelet in kubelets.items() if kubelet.readable and abs(kubelet.minor - minor) > allowed]:
        yield Finding(
            "objection",
            f"kube-proxy {new.tag} is more than {allowed} minor versions from the kubelet of {listed(far)}",
            reason=FindingReason.VERSION_SKEW,
        )
    for path, value in validation.ignored_keys(after.best_guess.file, after.version):
        option = names.find(".".join(map(str, path)))
        was_read = option and option.has_field(before.version) and before.best_guess.lookup(option)[1] == "file"
        if option and was_read and not option.same(value, option.default):
            hint = f"unset the option first: kubectl kproxy set-arg {option.field}-"
            yield Finding(
                "objection",
                f"kube-proxy {new.tag} would ignore {option.field}={option.text(value)}",
                hint,
                reason=FindingReason.NOT_IN_VERSION,
            )


def _shared(before: Installation, edits: Sequence[Edit], others: Sequence[Json]) -> Iterator[Finding]:
    edited = set(edited_configmaps(edits))
    owed = {}
    for other in others:
        spec = other["spec"]["template"]["spec"]
        name = other["metadata"]["name"]
        shared = sorted(edited & set(mounts.configmap_names(spec, spec["containers"])))
        if shared and other["metadata"]["namespace"] == before.namespace:
            if is_windows(spec):
                yield Finding(
                    "note",
                    f"the Windows daemonset {name} also mounts configmap/{shared[0]}. Its pods are not restarted",
                    reason=FindingReason.SHARED_CONFIGMAP,
                )
            elif proxy_container(spec):
                owed[name] = f"kubectl kproxy restart -n {before.namespace} --daemonset {name}"
            else:
                owed[name] = f"kubectl -n {before.namespace} rollout restart daemonset {name}"
    if owed:
        message = f"the ConfigMap is also loaded by {counted(len(owed), 'other daemonset')}: {listed(list(owed))}"
        yield Finding(
            "objection",
            message,
            "afterwards, restart them: " + "; ".join(owed.values()),
            reason=FindingReason.SHARED_CONFIGMAP,
        )
