"""For `status`: edits by hand that the installer will revert."""

from collections.abc import Iterator

from kubectl_kproxy.cluster.discovery import Census
from kubectl_kproxy.distributions import upgrades
from kubectl_kproxy.model import Finding, Setting, Settings, listed
from kubectl_kproxy.plan import settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason


def hand_edits(census: Census, live: Installation, recorded: Settings) -> Iterator[Finding]:
    """Yield a warning for edits that the installer will revert, and that `apply` cannot restore from the record."""
    owner = census.ownership(live).authority
    known = set(map(settings.subject, recorded))
    if live.obstacle or not owner.overwrites:
        return

    def is_reverted(setting: Setting) -> bool:
        if setting.kind != "arg":
            return True
        # Another installer may well have been told to set an option, and nothing in the cluster says so.
        return owner.keeps_file and upgrades.way_to_keep(setting, live.version) is not None

    drift = census.drift(live)
    unrecorded = (each for each in drift.settings() if settings.subject(each) not in known)
    found = [each for each in unrecorded if is_reverted(each) and not drift.is_from_installer(each)]
    if found:
        what = listed([setting.name or f"the {setting.kind}" for setting in found], 10)
        who = "the next `kubeadm upgrade` will revert" if owner.keeps_file else f"{owner.name} may revert"
        hint = (
            "to record them, so that `apply` can restore them: kubectl kproxy export settings --live | "
            "kubectl kproxy apply -f -"
        )
        yield Finding(
            "warning", f"{who} edits that were not made with this plugin: {what}", hint, FindingReason.HAND_EDIT
        )
