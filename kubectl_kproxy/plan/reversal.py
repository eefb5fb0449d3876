"""The plan that undoes a finished change, and keeps everyone else's edits."""

from collections.abc import Sequence

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Edit, Finding, Setting
from kubectl_kproxy.options.validation import NFTABLES_GATE
from kubectl_kproxy.plan import edits, planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.syntax.credentials import is_redacted

_GATE_STAYS = Finding(
    "note",
    f"the feature gate {NFTABLES_GATE.gate} stays enabled, because kube-proxy needs it to remove the nftables rules",
    reason=FindingReason.MODE_SWITCH,
)


def plan(live: Installation, recorded: Sequence[Edit], number: int) -> Plan:
    """Return the plan that reverses change `number`. `recorded` are its edits, with the credentials that were found."""
    restored, made, conflicts = edits.backward(live, recorded)
    if edit := next((edit for edit in recorded if edit.place in conflicts), None):
        if is_redacted(edit.before):
            message = (
                f"the earlier value of {edit.place} contained a credential, and no ControllerRevision has "
                "that value now"
            )
            raise Refused(message, "set the earlier value again")
        hint = "set the value that you want instead. To see who changed it: kubectl kproxy history"
        raise Refused(f"{edit.place} has changed since change {number}", hint)
    if not _needs_gate(live, restored):
        return Plan(restored, made)
    # One flag holds every gate, so all are reversed and this one is set again.
    again = planner.plan(restored, (Setting("arg", NFTABLES_GATE.name, "true"),))
    return Plan(again.target, [*made, *again.edits], [_GATE_STAYS])


def _needs_gate(live: Installation, restored: Installation) -> bool:
    earlier = restored.best_guess
    leaves_nftables = live.best_guess.mode == "nftables" != earlier.mode
    return leaves_nftables and 29 <= restored.version.minor <= 30 and not earlier.value(NFTABLES_GATE)
