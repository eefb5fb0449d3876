"""What will revert a change later, and how to make it permanent."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubectl_kproxy.distributions import upgrades
from kubectl_kproxy.distributions.request import Form, FormRequest
from kubectl_kproxy.distributions.table import Distribution
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Edit, Finding, Setting, Settings, Version, edited_configmaps, listed
from kubectl_kproxy.options.configuration import GATES, MODE, Configuration
from kubectl_kproxy.options.table import gate
from kubectl_kproxy.options.validation import NFTABLES_GATE
from kubectl_kproxy.plan.drift import Drift
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.settings import hidden, merged
from kubectl_kproxy.reasons import FindingReason

THEN_RESTART = "commit the change, wait for the sync, then run: kubectl kproxy restart"
_THROUGH_GIT = f"to change your manifests instead, add --edit FILE, or --dry-run -o patch for Kustomize\n{THEN_RESTART}"
_EDITING_COMMAND = re.compile(r"kubectl kproxy (?:--daemonset \S+ )?(?:set-\w+|no-proxy (?:add|remove|sync))[^`;\n]*")


def with_edit_flags(hint: str, paths: Sequence[str]) -> str:
    """Make each command of a hint that would change a setting in the cluster change it in these files instead."""
    flags = "".join(f" --edit {shlex.quote(path)}" for path in paths)
    return hint if "--edit" in hint else _EDITING_COMMAND.sub(lambda match: match[0] + flags, hint)


def without_credentials(settings: Settings) -> Settings:
    """Return the settings with their credentials hidden."""
    return tuple(map(hidden, settings))


def make_form_request(settings: Settings, installation: Installation | None, cluster: Version) -> FormRequest:
    """Collect what is needed to write these settings in a distribution's own configuration."""
    config = installation.best_guess if installation else Configuration(cluster, {})
    if config.version.minor <= 30 and Setting("arg", MODE.name, "nftables") in settings:
        settings = merged([Setting("arg", NFTABLES_GATE.name, "true")], settings)
    gates = config.value(GATES)
    if config.file is None and isinstance(gates, dict) and any(s.name.startswith("featureGates.") for s in settings):
        # One flag holds all gates, so a form that named only the new one would drop the others.
        settings = merged([Setting("arg", gate(name).name, str(on).lower()) for name, on in gates.items()], settings)
    image = installation.container["image"] if installation else ""
    return FormRequest(settings, config.version, cluster, config.mode, flags_only=config.file is None, image=image)


@dataclass(frozen=True)
class Ownership:
    """Who manages this kube-proxy, and so may revert a change."""

    authority: Distribution
    cluster: Version
    # Whether `kubeadm upgrade` would write this DaemonSet.
    is_kubeadms: bool = True
    # The mark by which the owner was recognised.
    evidence: str = ""

    @property
    def forbids_edits(self) -> bool:
        """Whether the owner soon reverts any write to the ConfigMap or the DaemonSet."""
        return self.authority.policy == "refuse" and not self.authority.home

    @property
    def claim(self) -> str:
        """The words that name the owner, and the evidence for that."""
        return f"{self.authority.name} manages this DaemonSet ({self.evidence})"

    def review(self, installation: Installation, asked: Settings) -> Iterator[Finding]:
        """Yield an objection if the owner would revert a change at once."""
        if not self.forbids_edits:
            return
        if self.authority.is_gitops:
            hint = _THROUGH_GIT
        else:
            hint = f"to make the change permanent:\n{self._form(installation, asked)}" if asked else ""
        yield Finding("objection", f"{self.claim} and would revert the change", hint, FindingReason.OVERWRITTEN)

    def redirect(self, hint: str) -> str:
        """Turn the commands of a hint that would edit the cluster into edits of the files in Git, if it has those."""
        redirected = with_edit_flags(hint, ["FILE"]) if self.authority.is_gitops else hint
        return hint if redirected == hint else f"{redirected}\n{THEN_RESTART}"

    def require_mutable(self, installation: Installation, edits: Sequence[Edit], asked: Settings) -> None:
        """Refuse edits to an immutable ConfigMap."""
        for name in edited_configmaps(edits):
            if installation.configmaps[name].get("immutable"):
                hint = f"make the change at its source:\n{self._form(installation, asked)}"
                raise Refused(f"configmap/{name} is immutable", hint)

    def afterwards(self, installation: Installation, asked: Settings, drift: Drift) -> Iterator[Finding]:
        """Yield findings that say what will revert these settings, and how to keep them."""
        row = self.authority
        asked = without_credentials(tuple(s for s in asked if s.kind != "stray"))
        if row.keeps_file and not self.is_kubeadms:
            return
        if row.keeps_file and installation.best_guess.file is not None:
            lost: dict[str, list[str]] = defaultdict(list)
            for setting in (each for each in asked if not drift.is_default(each)):
                if way := upgrades.way_to_keep(setting, installation.version):
                    lost[way].append(setting.name or f"the {setting.kind}")
            for way, what in lost.items():
                message = f"the next `kubeadm upgrade` will revert {listed(what, len(what))}"
                yield Finding("note", message, way, reason=FindingReason.OVERWRITTEN)
        elif row.overwrites and asked:
            hint = f"to make the change permanent:\n{self._form(installation, asked)}"
            if row.is_gitops:
                hint = "to make the change permanent, repeat the command with --edit FILE, and commit that file"
            yield Finding(
                "note" if row.policy == "edit" else "warning", row.overwrites, hint, reason=FindingReason.OVERWRITTEN
            )

    def _form(self, installation: Installation, asked: Settings) -> Form:
        return self.authority.form(make_form_request(without_credentials(asked), installation, self.cluster))
