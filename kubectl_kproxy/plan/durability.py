"""What will undo a change later, and how to make it last."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from kubectl_kproxy.distributions import table, upgrades
from kubectl_kproxy.distributions.rancher import PRODUCTS
from kubectl_kproxy.distributions.request import Form, Request
from kubectl_kproxy.distributions.table import Distribution
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Edit, Finding, Node, Setting, Settings, Version, edited_configmaps, listed
from kubectl_kproxy.options.configuration import GATES, MODE, Configuration
from kubectl_kproxy.options.table import gate
from kubectl_kproxy.options.validation import NFTABLES_GATE
from kubectl_kproxy.plan import checks
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.settings import hidden, merged
from kubectl_kproxy.reasons import Reason


def without_credentials(settings: Settings) -> Settings:
    return tuple(map(hidden, settings))


def request(settings: Settings, installation: Installation | None, cluster: Version) -> Request:
    config = installation.best_guess if installation else Configuration(cluster, {})
    if config.version.minor <= 30 and Setting("arg", MODE.name, "nftables") in settings:
        settings = merged([Setting("arg", NFTABLES_GATE.name, "true")], settings)
    gates = config.value(GATES)
    if config.file is None and isinstance(gates, dict) and any(s.name.startswith("featureGates.") for s in settings):
        # One flag holds all gates, so a form that named only the new one would drop the others.
        settings = merged([Setting("arg", gate(name).name, str(on).lower()) for name, on in gates.items()], settings)
    image = installation.container["image"] if installation else ""
    return Request(settings, config.version, cluster, config.mode, config.file is None, image)


@dataclass(frozen=True)
class Ownership:
    """Who has the last word on this kube-proxy."""

    authority: Distribution
    cluster: Version
    # Whether `kubeadm upgrade` would write this DaemonSet.
    is_kubeadms: bool = True

    def review(self, installation: Installation, asked: Settings) -> Iterator[Finding]:
        """Before a change: an objection where it would be undone at once."""
        if self.authority.policy == "refuse" and not self.authority.home:
            hint = f"the lasting way:\n{self._form(installation, asked)}" if asked else ""
            yield Finding("objection", self.authority.overwrites, hint, reason=Reason.OVERWRITTEN)

    def require_mutable(self, installation: Installation, edits: Sequence[Edit], asked: Settings) -> None:
        for name in edited_configmaps(edits):
            if installation.configmaps[name].get("immutable"):
                hint = f"change it where it comes from:\n{self._form(installation, asked)}"
                raise Refused(f"configmap/{name} is immutable", hint)

    def afterwards(self, installation: Installation, asked: Settings) -> Iterator[Finding]:
        row, asked = self.authority, without_credentials(tuple(s for s in asked if s.kind != "stray"))
        if row.keeps_file and not self.is_kubeadms:
            return
        if row.keeps_file and installation.best_guess.file is not None:
            lost: dict[str, list[str]] = defaultdict(list)
            for setting in asked:
                if way := upgrades.way_to_keep(setting, installation.version):
                    lost[way].append(setting.name or f"the {setting.kind}")
            for way, what in lost.items():
                message = f"the next `kubeadm upgrade` will lose {listed(what, len(what))}"
                yield Finding("note", message, way, reason=Reason.OVERWRITTEN)
        elif row.overwrites and asked:
            hint = f"to make this last:\n{self._form(installation, asked)}"
            yield Finding(
                "note" if row.policy == "edit" else "warning", row.overwrites, hint, reason=Reason.OVERWRITTEN
            )

    def _form(self, installation: Installation, asked: Settings) -> Form:
        return self.authority.form(request(without_credentials(asked), installation, self.cluster))


def no_daemonset(
    signs: Collection[str], runs: str, asked: Settings, nodes: Sequence[Node], *, is_static: bool = False
) -> Refused:
    """Why nothing can be written, and what to do instead."""
    row, version = table.distribution(signs), Version.parse(nodes[0].kubelet if nodes else "")
    if replacement := table.first(table.REPLACEMENTS, signs):
        return Refused(f"{runs}: {replacement.name} serves Services here", f"change {replacement.home}")
    if row is table.UNKNOWN or row.policy != "refuse":
        hint = "edit the manifest on each node, usually in /etc/kubernetes/manifests, then run: kubectl kproxy verify"
        other = "check --namespace and the node selector; `kubectl kproxy export manifests --defaults` makes a new one"
        return Refused(runs, hint if is_static else other)
    restart = row.restart and f"to restart it, one node at a time: {row.restart}"
    via = "with --via ssh, a change is made on each node, with a canary and a way back\n" * (row.name in PRODUCTS)
    if not asked:
        home = f"its settings are in {row.home}" if row.home else f"{row.name} decides its settings"
        return Refused(runs, f"{via}{home}\n{restart}".rstrip())
    # No canary will catch a mistake there, so it is not worth a recipe.
    for objection in checks.without_a_cluster(asked, version, nodes)[:1]:
        return Refused(f"{runs}; and {objection.message}", objection.hint)
    form = row.form(request(without_credentials(asked), None, version))
    is_by_hand = not form.steps and any(setting.kind == "env" or setting.value is None for setting in asked)
    via *= all(setting.kind in ("arg", "stray", "env") for setting in asked)
    return Refused(
        f"{runs}, so nothing in the cluster can change it", f"{via}on {row.name}:\n{form}{restart * is_by_hand}"
    )
