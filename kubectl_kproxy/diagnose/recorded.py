"""For `status`: what the record says, such as an unfinished change, or settings that have been lost."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kubectl_kproxy.checks.update_strategy import leftover_hold
from kubectl_kproxy.cluster.discovery import Census
from kubectl_kproxy.diagnose import hand_edits, new_nodes
from kubectl_kproxy.errors import ApiError, Refused
from kubectl_kproxy.model import Finding, Settings, listed
from kubectl_kproxy.observe.inventory import Inventory
from kubectl_kproxy.plan import wanted
from kubectl_kproxy.plan.durability import Ownership
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.store import RecordLocation, Store, describe
from kubectl_kproxy.session import Session


def find_unfinished(session: Session, installation: Installation) -> Iterator[Finding]:
    """Yield a finding on a change that has not ended."""
    with suppress(Refused, ApiError):  # `review` reports that
        yield from describe_unfinished(Store(session.api, RecordLocation.beside(installation.workload)))


def describe_unfinished(store: Store) -> Iterator[Finding]:
    """Say who is running the open change, or how to finish it if nobody is."""
    if not (change := store.record.unfinished):
        return
    if store.is_in_use:
        verb = "rolling back" if change.outcome == "rolling-back" else "rolling out"
        hint = "wait until the change has finished, then run: kubectl kproxy status"
        yield Finding(
            "warning", f"{describe(store.holder)} is {verb} {change.label} right now", hint, FindingReason.LOCK_HELD
        )
    else:
        yield Finding(
            "problem", f"{change.label} is unfinished: {change.outcome}", change.ways_out(), FindingReason.UNFINISHED
        )


def review(session: Session, installation: Installation, inventory: Inventory) -> Iterator[Finding]:
    """Yield findings on the recorded settings, and on edits that the record lacks."""
    try:
        record = Store(session.api, RecordLocation.beside(installation.workload)).record
    except Refused as error:
        yield Finding("problem", error.message, error.hint, FindingReason.RECORD_UNREADABLE)
        return
    except ApiError as error:
        yield Finding("warning", error.message, error.hint, FindingReason.RECORD_UNREADABLE)
        return
    if record.unfinished:
        return
    yield from leftover_hold(installation)
    yield from new_nodes.review_kubeadm_nodes(inventory, record)
    try:
        yield from _review_settings(inventory.census, installation, record.wanted)
    except Refused as error:
        message = f"the recorded settings are not valid for this kube-proxy: {error.message}"
        yield Finding("warning", message, error.hint, FindingReason.DOES_NOT_FIT)


def _review_settings(census: Census, installation: Installation, recorded: Settings) -> Iterator[Finding]:
    owner = census.ownership(installation)
    sorted_out = wanted.sort_out(installation, recorded)
    lost = wanted.missing(installation, sorted_out.usable)
    if owner.forbids_edits:
        yield from _note_replaced(owner, (*lost, *sorted_out.withheld))
        return
    # One that is withheld is lost too, and `apply` cannot bring it back.
    for each in sorted_out.findings:
        yield replace(each, level="problem") if each.reason is FindingReason.CREDENTIAL_NEEDED else each
    if lost:
        message = f"settings made with this plugin were removed or overwritten: {_list_names(lost)}"
        hint = "to see who changed them: kubectl kproxy history\nto restore them: kubectl kproxy apply"
        yield Finding("problem", message, hint, FindingReason.SETTINGS_LOST)
    in_effect = tuple(setting for setting in recorded if setting not in (*lost, *sorted_out.withheld))
    yield from owner.afterwards(installation, in_effect, census.drift(installation))
    yield from hand_edits.hand_edits(census, installation, recorded)


def _note_replaced(owner: Ownership, replaced: Settings) -> Iterator[Finding]:
    """Yield a note on recorded settings that the owner has replaced. The owner wins, so nothing is advised."""
    if replaced:
        message = f"{owner.claim}, and has replaced settings made with this plugin: {_list_names(replaced)}"
        yield Finding("note", message, reason=FindingReason.REPLACED_BY_OWNER)


def _list_names(settings: Settings) -> str:
    return listed([setting.name or setting.kind for setting in settings])
