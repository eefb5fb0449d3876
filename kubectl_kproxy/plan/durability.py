"""What will undo a change later, and how to make it last."""

from collections.abc import Collection, Iterator, Sequence

from kubectl_kproxy.distributions import table, upgrades
from kubectl_kproxy.distributions.request import Request
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Edit, Finding, Setting, Settings, Version
from kubectl_kproxy.options.configuration import GATES
from kubectl_kproxy.options.table import gate
from kubectl_kproxy.plan import checks
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.settings import merged
from kubectl_kproxy.syntax.credentials import redact_variable


def without_credentials(settings: Settings) -> Settings:
    return tuple(Setting(s.kind, s.name, s.value and redact_variable(s.name, s.value)) for s in settings)


def request(settings: Settings, installation: Installation | None, version: Version) -> Request:
    if installation is None:
        return Request(settings, version)
    config = installation.best_guess
    gates = config.value(GATES)
    if config.file is None and isinstance(gates, dict) and any(s.name.startswith("featureGates.") for s in settings):
        # One flag holds all gates, so a form that named only the new one would drop the others.
        settings = merged([Setting("arg", gate(name).name, str(on).lower()) for name, on in gates.items()], settings)
    return Request(settings, config.version, config.mode, config.file is None, installation.container["image"])


def review(signs: Collection[str], installation: Installation, asked: Settings) -> Iterator[Finding]:
    """Before a change: an objection where it would be undone at once."""
    row = table.authority(signs)
    if row.policy == "refuse" and not row.home:
        form = row.form(request(without_credentials(asked), installation, installation.version))
        yield Finding("objection", row.overwrites, f"the lasting way:\n{form}" if asked else "")


def require_mutable(signs: Collection[str], installation: Installation, edits: Sequence[Edit], asked: Settings) -> None:
    for name in sorted({edit.place.owner for edit in edits if edit.place.kind == "field"}):
        if installation.configmaps[name].get("immutable"):
            form = table.authority(signs).form(request(without_credentials(asked), installation, installation.version))
            raise Refused(f"configmap/{name} is immutable", f"change it where it comes from:\n{form}")


def afterwards(signs: Collection[str], installation: Installation, asked: Settings) -> Iterator[Finding]:
    row, asked = table.authority(signs), without_credentials(tuple(s for s in asked if s.kind != "stray"))
    if row.keeps_file and installation.best_guess.file is not None:
        for setting in asked:
            if way := upgrades.way_to_keep(setting, installation.version):
                yield Finding(
                    "note", f"the next `kubeadm upgrade` will lose {setting.name or f'the {setting.kind}'}", way
                )
    elif row.overwrites and asked:
        form = row.form(request(asked, installation, installation.version))
        yield Finding("note" if row.policy == "edit" else "warning", row.overwrites, f"to make this last:\n{form}")


def no_daemonset(signs: Collection[str], runs: str, asked: Settings, version: Version) -> Refused:
    """Why nothing can be written, and what to do instead."""
    row = table.distribution(signs)
    if replacement := table.first(table.REPLACEMENTS, signs):
        return Refused(f"{runs}: {replacement.name} serves Services here", f"change {replacement.home}")
    if row is table.UNKNOWN or row.policy != "refuse":
        hint = "edit the manifest on each node, usually in /etc/kubernetes/manifests, then run: kubectl kproxy verify"
        other = "check --namespace and the node selector; `kubectl kproxy export manifests --defaults` makes a new one"
        return Refused(runs, hint if "static" in runs else other)
    if not asked:
        return Refused(runs, f"its settings are in {row.home}" if row.home else f"{row.name} decides its settings")
    # No canary will catch a mistake there, so it is not worth a recipe.
    for objection in checks.without_a_cluster(asked, version)[:1]:
        return Refused(f"{runs}; and {objection.message}", objection.hint)
    form = row.form(request(without_credentials(asked), None, version))
    return Refused(f"{runs}, so nothing in the cluster can change it", f"on {row.name}:\n{form}")
