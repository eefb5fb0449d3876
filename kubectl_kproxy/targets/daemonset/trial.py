"""The trial of one change: whether it can have a pod of its own, and how long that pod may live."""

import math
from dataclasses import dataclass

from kubectl_kproxy.cluster.trials import Trial
from kubectl_kproxy.model import Json
from kubectl_kproxy.options.configuration import METRICS
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.probe.patience import traffic_seconds
from kubectl_kproxy.record.history import Change
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.syntax.credentials import redact
from kubectl_kproxy.targets.daemonset import trial_pod
from kubectl_kproxy.targets.daemonset.start import StartingPoint


@dataclass(frozen=True)
class TrialSetup:
    """Makes the trial pods of one change."""

    start: StartingPoint
    policy: Policy
    change: Change
    after: Installation
    is_resumed: bool
    user: str = ""
    # The longest that a sync takes on the nodes that were read.
    sync_seconds: float = 0

    def pod(self, node: str) -> Json:
        """Return the manifest of a new trial pod for this node."""
        change = self.change
        member = self.start.nodes.get(node)
        address = str(self.after.on(member.node).value(METRICS)) if member else ""
        about = Trial(change.id, change.user or self.user, redact(change.command), address)
        name = self.start.session.runtime.unique()
        marks = (change.token, about.annotation())
        return trial_pod.pod(self.start.installation, self.after, node, name, marks, self.seconds())

    def seconds(self) -> int:
        """Return after how long the kubelet ends a trial pod that starts now."""
        change = self.change
        live = self.start.installation
        if change.until:
            began = self.start.session.api.server_time if self.is_resumed else change.started
            return max(1, math.ceil(change.until - began))
        return self.policy.trial_seconds(
            live.min_ready_seconds,
            traffic_seconds(self.policy.node_timeout, live.best_guess.min_sync_period, self.sync_seconds),
            pulls_image=live.container["image"] != self.after.container["image"],
            is_switch=live.best_guess.mode != self.after.best_guess.mode,
        )
