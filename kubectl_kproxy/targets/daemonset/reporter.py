"""What the summary of a change says about the DaemonSet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubectl_kproxy.change import narration
from kubectl_kproxy.change.run import Run
from kubectl_kproxy.change.summary import WENT_FORWARD
from kubectl_kproxy.change.target import Remarks
from kubectl_kproxy.checks.option_values import without_node_ports
from kubectl_kproxy.cluster import discovery, trials
from kubectl_kproxy.dataplane import node_addresses
from kubectl_kproxy.dataplane.cleanup import node_cleanup
from kubectl_kproxy.model import Finding, Pod, listed
from kubectl_kproxy.observe.pending import UnloadedEdit
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.history import UNFINISHED, Change
from kubectl_kproxy.reports.base import moment
from kubectl_kproxy.rollout import outcomes
from kubectl_kproxy.rollout.causes import Cause
from kubectl_kproxy.rollout.outcomes import Severity
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.targets.daemonset import forecast
from kubectl_kproxy.targets.daemonset.executor import DaemonSetExecutor
from kubectl_kproxy.targets.daemonset.instances import list_pods


@dataclass(frozen=True)
class DaemonSetReporter:
    """Implements Reporter."""

    run: Run
    executor: DaemonSetExecutor
    after: Installation
    # Whether an owner such as Argo CD writes the settings.
    is_owned: bool

    def explain(self, causes: Sequence[Cause]) -> str:
        """Return the causes, the edits that could not be reverted, and those of others that a rollback has loaded."""
        lines = narration.causes(causes)
        if conflicts := self.executor.conflicts:
            lines.append(f"{listed(list(map(str, conflicts)))} could not be restored, and keeps its current value")
        if texts := list(dict.fromkeys(each.text for each in self._loaded_edits)):
            nodes = listed(sorted(self.executor.loaded))
            lines.append(f"edits from before this change are now in effect on {nodes}: {listed(texts, 10)}")
        return "\n".join(lines)

    def conclude(self, state: Rollout, change: Change) -> Remarks:
        """Fill in the template generation, the end of a temporary change and the old rules."""
        report = self.run.report
        live = self.executor.writer.live
        cleaner = self.executor.cleaner
        pods = list_pods(state.schedule.nodes.values())
        report.until = moment(change.until) if state.stored == "trial" else None
        report.template_generation = live.template_generation
        cleaner.forget_ended_trials(pods)
        report.old_rules = node_cleanup.rows(cleaner.results)
        self.run.tell(node_cleanup.warnings(cleaner.results))
        is_spreading = state.is_written and change.files and not (state.stage.is_rollback or change.nodes)
        if state.stored in UNFINISHED and is_spreading:
            self.run.tell([forecast.SHARED_FILE])
        ways_back = "; ".join(dict.fromkeys(each.way_back for each in self._loaded_edits if each.way_back))
        hint = f"to revert them: {ways_back}" if ways_back else ""
        return Remarks(
            meanwhile=self._describe_meanwhile(state, change, pods),
            last_lines=list(self._describe_nodes(state, change)),
            hint=self.run.findings.redirect(hint) or self._advise_on_revert(state, change),
            namespace=live.namespace,
            daemonset=live.name,
        )

    def _advise_on_revert(self, state: Rollout, change: Change) -> str:
        """If a restart has failed on what the owner has written, warn of that, and return what to revert."""
        has_failed = any(outcomes.severity(each) is Severity.FAILURE and each.nodes for each in state.causes)
        texts = [each.text for each in self.executor.examiner.baseline.unloaded_edits()]
        is_restart = change.is_pods_only or (self.is_owned and texts and state.stored == "failed")
        if not (is_restart and has_failed):
            return ""
        message = "the cluster still has these settings, and any kube-proxy pod that restarts loads them"
        self.run.tell([Finding("warning", message, reason=FindingReason.SHARED_FILE)])
        restore = f"undo {change.id}" if change.is_pods_only else f"restart --node {state.causes[0].nodes[0]}"
        return (
            f"revert in Git, or wherever the manifests are kept: {listed(texts, 10) or 'the latest change'}\n"
            f"wait for the sync, then restore the failed node: kubectl kproxy {restore}"
        )

    @property
    def _loaded_edits(self) -> list[UnloadedEdit]:
        return [edit for found in self.executor.loaded.values() for edit in found]

    def _describe_meanwhile(self, state: Rollout, change: Change, pods: Sequence[Pod]) -> str:
        if state.stored == "trial":
            own = [pod for pod in list_pods(state.covered) if pod.trial]
            return f"until {trials.ends(own)}, when the temporary change ends"
        strategy = self.executor.writer.live.strategy
        if (state.is_written and change.writes_objects) or strategy != change.strategy:
            text = f"the update strategy stays {strategy}"
        else:
            text = "the ConfigMap and DaemonSet were not changed"
        if own := trials.find_pods(pods, change.token):
            text += f"; the trial pod on {listed([pod.node for pod in own])} ends at {trials.ends(own)}"
        return text

    def _describe_nodes(self, state: Rollout, change: Change) -> Iterator[str]:
        """Yield the lines about traffic, old rules and NodePorts."""
        if state.stored in WENT_FORWARD:
            yield from self.executor.traffic.summary()
        results = sorted(self.executor.cleaner.results.items())
        if clean := [name for name, result in results if result.is_clean]:
            yield f"no rules of another mode remain on {listed(clean)}"
        if unclean := [name for name, result in results if not result.is_clean]:
            yield f"rules of another mode may remain on {listed(unclean)}"
        # A verified node can have lost its NodePorts as asked. That is the last thing said.
        is_asked = any(setting.name == "nodeport-addresses" for setting in change.settings)
        if is_asked and state.stored in ("done", "unproven", "trial"):
            pods = discovery.by_node(list_pods(state.covered))
            nodes = [member.node for member in state.covered]
            nodes = node_addresses.complete(self.executor.api, self.after.best_guess, nodes, pods)
            if missed := sorted(node.name for node in without_node_ports(self.after.best_guess, nodes)):
                yield f"NodePorts are no longer served on {listed(missed)}, because of nodeport-addresses"
