"""Whether the plugin holds the DaemonSet's update strategy at OnDelete."""

from kubectl_kproxy.model import MANAGER, Finding, dig
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason

# With this strategy the controller replaces nothing, and so leaves the pace to us.
ON_DELETE = "OnDelete"


def is_held(installation: Installation) -> bool:
    """Return whether the strategy is OnDelete because we set it. That shows even when the record is lost."""
    return installation.strategy == ON_DELETE and any(
        entry.get("manager") == MANAGER and "f:type" in dig(entry, "fieldsV1", "f:spec", "f:updateStrategy", default={})
        for entry in installation.workload["metadata"].get("managedFields", [])
    )


def leftover_hold(installation: Installation) -> list[Finding]:
    """Return a problem if the strategy is held. This is for when no change is unfinished."""
    if not is_held(installation):
        return []
    # Restoring the strategy by hand would roll out whatever the template has.
    message = f"an earlier change left the update strategy at {ON_DELETE}, so upgrades do not replace the pods"
    hint = "to verify every node and restore the strategy: kubectl kproxy restart"
    return [Finding("problem", message, hint, FindingReason.STRATEGY_HELD)]
