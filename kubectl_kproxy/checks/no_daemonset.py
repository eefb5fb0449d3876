"""Why no DaemonSet can be changed, and what to do instead."""

from collections.abc import Collection, Sequence

from kubectl_kproxy.checks import plan_review
from kubectl_kproxy.distributions import table
from kubectl_kproxy.distributions.rancher import PRODUCTS
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Node, Settings, Version
from kubectl_kproxy.plan.durability import make_form_request, without_credentials
from kubectl_kproxy.plan.installation import Installation


def refuse_without_daemonset(
    signs: Collection[str], runs: str, asked: Settings, nodes: Sequence[Node], *, static: Installation | None = None
) -> Refused:
    """Return a refusal that says why nothing can be written, and what to do instead. `static` is a static pod."""
    row = table.distribution(signs)
    version = Version.parse(nodes[0].kubelet if nodes else "")
    if replacement := table.first(table.REPLACEMENTS, signs):
        return Refused(f"{runs}: {replacement.name} serves the Services of this cluster", f"change {replacement.home}")
    if row is table.UNKNOWN or row.policy != "refuse":
        hint = "edit the manifest on each node, usually in /etc/kubernetes/manifests, then run: kubectl kproxy verify"
        if static and (file := static.config_on_node):
            hint = f"edit {file} on each node, restart the kube-proxy container, then run: kubectl kproxy verify"
        other = (
            "check --namespace and the node selector. To create kube-proxy: kubectl kproxy export manifests --defaults"
        )
        return Refused(runs, hint if static else other)
    restart = row.restart and f"to restart kube-proxy, run on one node at a time: {row.restart}"
    via = ""
    if row.name in PRODUCTS and all(setting.kind in ("arg", "stray", "env") for setting in asked):
        via = "add --via ssh to make the change on each node, with a canary and a rollback\n"
    if not asked:
        home = f"kube-proxy's settings are in {row.home}" if row.home else f"{row.name} controls kube-proxy's settings"
        return Refused(runs, f"{via}{home}\n{restart}".rstrip())
    # No canary will catch a mistake there, so it is not worth a recipe.
    if objections := plan_review.without_a_cluster(asked, version, nodes):
        return Refused(f"{runs}; and {objections[0].message}", objections[0].hint)
    form = row.form(make_form_request(without_credentials(asked), None, version))
    is_by_hand = not form.steps and any(setting.kind == "env" or setting.value is None for setting in asked)
    return Refused(
        f"{runs}, so it cannot be changed through the Kubernetes API",
        f"{via}on {row.name}:\n{form}{restart if is_by_hand else ''}",
    )
