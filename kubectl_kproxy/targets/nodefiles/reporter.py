"""What the summary of a change says about the nodes' files."""

from collections.abc import Sequence
from dataclasses import dataclass

from kubectl_kproxy.change import narration
from kubectl_kproxy.change.target import Remarks
from kubectl_kproxy.model import listed
from kubectl_kproxy.record.history import Change, NodeTask
from kubectl_kproxy.rollout.causes import Cause
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly
from kubectl_kproxy.targets.nodefiles.executor import NodeFilesExecutor
from kubectl_kproxy.targets.nodefiles.survey import SurveyResult
from kubectl_kproxy.targets.nodefiles.via import Via

_RESULTS = {
    "static-pods": "verified with the static pods' new NO_PROXY",
    "pause-image": "verified with the new pause image",
}


@dataclass(frozen=True)
class NodeFilesReporter:
    """Implements Reporter."""

    executor: NodeFilesExecutor
    task: NodeTask
    found: SurveyResult
    via: Via

    def explain(self, causes: Sequence[Cause]) -> str:
        """Return the causes, and the files that could not be restored."""
        lines = narration.causes(causes, "the change")  # what exits there is k3s, the kubelet or containerd
        if self.executor.conflicts:
            lines.append(
                f"someone else has edited {listed(self.executor.conflicts)} since, so those lines were not restored"
            )
        return "\n".join(lines)

    def conclude(self, state: Rollout, change: Change) -> Remarks:
        """Return the nodes that needed no change, the traffic, and the nodes that will restore themselves."""
        is_rollback = state.stage.is_rollback
        unchanged = {name: verdict for name, verdict in self.found.verdicts.items() if name not in self.found.works}
        meanwhile = ""
        if armed := [name for name, work in self.found.works.items() if work.outcome == "armed"]:
            timer = roughly(self.executor.seconds)
            meanwhile = f"within {timer}, {listed(armed)} will restore the earlier files automatically"
        return Remarks(
            result=_RESULTS.get(self.task.kind, ""),
            unchanged={} if is_rollback else unchanged,
            meanwhile=meanwhile,
            nothing_restored=f"no node has change {change.id}",
            last_lines=[] if is_rollback else self.executor.traffic.summary(),
            flags=self.via.flags,
        )
