"""A new change of the DaemonSet, from its plan to its entry in the record."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from kubectl_kproxy.dataplane.cleanup import leftovers
from kubectl_kproxy.errors import Overridden, Refused
from kubectl_kproxy.model import Finding, Setting, Settings
from kubectl_kproxy.plan import durability, edits, settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record import revisions
from kubectl_kproxy.record.history import Change, as_recorded
from kubectl_kproxy.reports.changes import ChangeReport
from kubectl_kproxy.rollout.stages import Stage
from kubectl_kproxy.syntax.image import Image
from kubectl_kproxy.targets.daemonset import forecast, in_place, takeover
from kubectl_kproxy.targets.daemonset.intents import Intent
from kubectl_kproxy.targets.daemonset.job import DaemonSetJob
from kubectl_kproxy.targets.daemonset.preflight import Preflight
from kubectl_kproxy.targets.daemonset.start import StartingPoint
from kubectl_kproxy.targets.daemonset.value_review import ValueReview

# From this version, kube-proxy counts the packets to NodePorts on localhost.
_COUNTS_LOCALHOST_FROM = 31


class DaemonSetDraft:
    """Implements Draft."""

    def __init__(self, start: StartingPoint, intent: Intent) -> None:
        self._start = start
        self._intent = intent

    @property
    def settings(self) -> Settings:
        """The settings that the request asks for."""
        return self._intent.asked

    def repeats(self, unfinished: Change) -> bool:
        """Return whether there is nothing left to edit, because the unfinished change asks for the same."""
        if self._leaves_out_nodes(unfinished) or self._has_work or unfinished.outcome == "rolling-back":
            return False
        if permanent := set(durability.without_credentials(self._permanent)):
            return permanent <= set(durability.without_credentials(unfinished.settings))
        # An image or a stray name is in no setting of the record.
        return as_recorded(self._intent.command) == unfinished.command

    def require_takeover(self, unfinished: Change) -> None:
        """Refuse if this change would not reach all nodes of the unfinished one, or has nothing to edit."""
        if self._leaves_out_nodes(unfinished):
            why = ", and a new pod would load it" if self._start.is_written(unfinished) else ""
            raise Refused(f"{unfinished.label} is unfinished{why}", f"first {unfinished.ways_out()}")
        if not self._has_work:
            raise Refused(f"there is nothing to edit, and {unfinished.label} is unfinished", unfinished.ways_out())

    def verify_in_place(self) -> ChangeReport | None:
        """Return a report if the pods run the settings. If only some trial pods do not, narrow the change to those."""
        intent = self._intent
        if self._has_work:
            return in_place.find_temporary(self._start, self._plan, intent) if intent.seconds else None
        found = in_place.verify(self._start, self._plan, intent, self._permanent)
        if isinstance(found, ChangeReport):
            return found
        self._intent = replace(intent, nodes=found)
        return None

    def open(self, unfinished: Change | None) -> DaemonSetJob:
        """Return the job that writes the plan and replaces the pods."""
        start = self._start
        if not self._intent.seconds:
            start.ownership.require_mutable(start.installation, self._plan.edits, self.settings)
        record = start.record
        change = self._open_change()
        notes: list[Finding] = []
        if unfinished:
            record = record.superseding(unfinished)
            change, notes = takeover.inherit(start, unfinished, change, is_in_trial=self._base is not None)
        return DaemonSetJob(
            start=start,
            record=record,
            change=change,
            after=self._plan.target,
            rewrite=self._rewrite,
            review=self._review,
            notes=notes,
            reads_all_nodes=self._depends_on_every_node(),
        )

    def afterwards(self) -> list[Finding]:
        """Return what will overwrite a permanent change, and how to keep it."""
        if self._intent.seconds or not self._plan.edits:
            return []
        target = self._plan.target
        return list(self._start.ownership.afterwards(target, self.settings, self._start.session.census.drift(target)))

    @cached_property
    def _base(self) -> Plan | None:
        return takeover.paused_in_trial(self._start)

    @cached_property
    def _plan(self) -> Plan:
        return self._intent.plan(self._base.target if self._base else self._start.installation)

    @property
    def _has_work(self) -> bool:
        return bool(self._plan.edits) or self._intent.restarts

    @property
    def _permanent(self) -> Settings:
        """The settings that stay wanted. An image's tag does not, or `apply` would undo the next upgrade."""
        kept = (each for each in self.settings if each not in self._intent.resets)
        return tuple(each for each in kept if each.kind not in ("stray", "image"))

    @property
    def _is_pods_only(self) -> bool:
        """Whether this only loads what the owner has written, and so can leave the DaemonSet as it is."""
        start = self._start
        unfinished = start.record.unfinished
        if self._plan.edits or self._intent.nodes or start.run.policy.no_wait:
            return False
        return start.ownership.forbids_edits and not (unfinished and unfinished.writes_objects)

    def _leaves_out_nodes(self, unfinished: Change) -> bool:
        own = set(self._intent.nodes)
        return bool(own) and not (unfinished.nodes and set(unfinished.nodes) <= own)

    def _depends_on_every_node(self) -> bool:
        """Return whether a check needs to know each node's memory use, or its use of NodePorts on localhost."""
        live = self._start.installation
        sets_limit = any(edit.place.path[:2] == ("resources", "limits") and edit.after for edit in self._plan.edits)
        leaves_iptables = live.best_guess.mode == "iptables" != self._plan.target.best_guess.mode
        return sets_limit or (leaves_iptables and live.version.minor >= _COUNTS_LOCALHOST_FROM)

    def _open_change(self) -> Change:
        intent = self._intent
        live = self._start.installation
        opened = self._start.run.open_change(intent.command)
        keeps_token = self._is_pods_only or (intent.nodes and not intent.seconds)
        change = replace(
            opened,
            edits=revisions.located(self._start.session.api, live, self._plan.edits),
            token=live.token if keeps_token else opened.token,
            previous_token=live.token,
            strategy=live.strategy,
            settings=() if intent.seconds else self._with_repository(self._permanent),
            forgets=intent.forgets,
            synced=intent.synced,
            nodes=intent.nodes,
            is_pods_only=self._is_pods_only,
            until=opened.started + intent.seconds if intent.seconds else None,
        )
        return intent.amend(change)

    def _with_repository(self, permanent: Settings) -> Settings:
        """Add the repository of a new image, which stays wanted although its tag does not."""
        present = Image.parse(self._start.installation.container["image"]).repository
        for setting in self.settings:
            if setting.kind == "image" and (new := Image.parse(str(setting.value)).repository) not in ("", present):
                permanent = settings.merged([Setting("repository", "", new)], permanent)
        return permanent

    def _rewrite(self, now: Installation) -> Installation:
        """Return the objects with the change. After a conflict, they differ from those that were planned on."""
        live = self._start.installation
        if now.template == live.template and now.configmaps == live.configmaps:
            return self._plan.target
        if self._base:
            now, _ = edits.forward(now, self._base.edits)
        again = self._intent.plan(now)
        shown = edits.net(self._plan.edits)
        if any(edit not in shown for edit in edits.net(again.edits)):
            message = "someone else changed kube-proxy while this command ran, so the diff above is out of date"
            raise Overridden(message)
        return again.target

    def _review(self, found: Preflight, stage: Stage) -> Iterator[Finding]:
        """Yield the findings about the new values themselves."""
        start = self._start
        intent = self._intent
        live = start.installation
        target = self._plan.target
        members = [member for member in start.members if not intent.nodes or member.name in intent.nodes]
        review = ValueReview(
            session=start.session,
            live=live,
            plan=self._plan,
            asked=intent.asked,
            members=members,
            readings=found.examiner.readings,
        )
        is_for_one_node = bool(intent.seconds) and len(intent.nodes) == 1
        for finding in review.findings(live, is_temporary=bool(intent.seconds)):
            if not (is_for_one_node and finding.reason is FindingReason.PER_NODE_VALUE):
                yield finding
        before = live.best_guess
        after = target.best_guess
        may_run_out = stage.skips_write and (intent.seconds or start.run.policy.canary_only)
        if may_run_out and (harm := leftovers.rules(after.mode, before)):
            message = f"when the temporary change ends, the {after.mode} rules stay: {harm}"
            yield Finding(
                "warning", message, "remove them afterwards: kubectl kproxy cleanup", FindingReason.STALE_RULES
            )
        if intent.seconds:
            for each in leftovers.sysctls(after, before, review.nodes):
                yield replace(each, message=f"when the temporary change ends, {each.message}")
        elif self._is_pods_only:
            yield from forecast.review_surge(live)
        elif not intent.nodes:
            yield from start.ownership.review(target, intent.asked)
