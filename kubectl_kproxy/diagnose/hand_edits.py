"""For `status`: edits by hand that the installer will wipe."""

from collections.abc import Iterator

from kubectl_kproxy.cluster.discovery import Census
from kubectl_kproxy.distributions import upgrades
from kubectl_kproxy.model import Finding, Setting, Settings, listed
from kubectl_kproxy.plan import settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason


def hand_edits(census: Census, live: Installation, recorded: Settings) -> Iterator[Finding]:
    """Yield a warning for edits that the installer will wipe, and that `apply` cannot restore from the record."""
    owner = census.ownership(live).authority
    known = set(map(settings.subject, recorded))
    if live.obstacle or not owner.overwrites:
        return

    def is_wiped(setting: Setting) -> bool:
        if setting.kind != "arg":
            return True
        # Another installer may well have been told to set an option, and nothing in the cluster says so.
        return owner.keeps_file and upgrades.way_to_keep(setting, live.version) is not None

    found = [s for s in census.drift(live).settings() if settings.subject(s) not in known and is_wiped(s)]
    if found:
        what = listed([setting.name or f"the {setting.kind}" for setting in found], 10)
        who = "the next `kubeadm upgrade` will wipe" if owner.keeps_file else f"{owner.name} may wipe"
        hint = "record them for `apply`: kubectl kproxy export settings --live | kubectl kproxy apply -f -"
        yield Finding(
            "warning", f"{who} edits that were not made with this plugin: {what}", hint, FindingReason.HAND_EDIT
        )
