"""What is said while a rollout runs, and of why it stopped."""

from collections.abc import Sequence

from kubectl_kproxy.model import Progress, counted, in_words, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import Trait
from kubectl_kproxy.rollout import actions, ordering
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.rollout.state import Rollout
from kubectl_kproxy.syntax.duration import roughly

# Up to this many nodes, each gets a line of its own. Beyond it there is one for each twentieth.
_FEW = 20
# This many of the nodes that are tried as the canary get a line of their own.
_FEW_CANDIDATES = 3
_MORE_CANDIDATES = "trying more nodes as the canary"
_ONE_AT_A_TIME = "changing one node at a time, until a node passes the traffic test (--probe none skips the test)"
_SENTENCES = {
    StopReason.CHECK_FAILED: "the --check command exited with code {evidence} after {nodes}",
    StopReason.CHECK_HANGS: "the --check command did not finish within {evidence}",
    StopReason.CONTROLLER_NOT_RESPONDING: "the DaemonSet controller does not respond",
    StopReason.KUBELET_NOT_RESPONDING: "the kubelet of {nodes} does not respond, although the node is Ready",
    StopReason.NO_NODE_READY: "the change could not be applied to any node",
    StopReason.SERVER_DOWN: "no other control-plane node is restarted while {nodes} is NotReady or failing",
    StopReason.SIGNAL: "interrupted by {evidence}",
    StopReason.TIMEOUT: "--timeout of {evidence} reached",
    StopReason.CANARY_ONLY: "",
}
_NO_ANSWER = "the API server does not answer"


def sentence(cause: Cause, subject: str = "kube-proxy") -> str:
    """Describe one cause of a stop. `subject` is what has failed on a node."""
    if not cause.verdict:
        template = _SENTENCES.get(cause.reason, "{evidence}")
        return template.format(evidence=cause.evidence or _NO_ANSWER, nodes=listed(cause.nodes))
    where = f"{cause.nodes[0]} (canary)" if cause.is_canary else cause.nodes[0]
    detail = cause.verdict.detail
    is_lost = cause.reason is StopReason.NODE_LOST
    if cause.is_unchanged and not is_lost:
        return f"kube-proxy still fails on {where}, as it did before this change: {detail}"
    what = "the change" if cause.verdict.has(Trait.BEYOND_KUBE_PROXY) else subject
    return (
        f"no other node is changed while {where} is down: {detail}"
        if is_lost
        else f"{what} failed on {where}: {detail}"
    )


def causes(found: Sequence[Cause], subject: str = "kube-proxy") -> list[str]:
    """Describe each distinct cause, in order."""
    texts = dict.fromkeys(filter(None, (sentence(cause, subject) for cause in found)))
    return [f"then {text}" if at else text for at, text in enumerate(texts)]


class Narrator:
    """Prints the progress of one rollout."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._shown_steps: set[tuple[str, str]] = set()
        self._candidates: set[str] = set()
        self._verified_canaries: set[str] = set()

    def show_step(self, action: actions.NodeAction, state: Rollout) -> None:
        """Say which step the canary is in, or why the other nodes go slowly. A line is said once in each stage."""
        node = state.schedule.nodes.get(action.node.name)
        if node and node.turn.is_canary:
            line = self._describe_canary(action)
        else:
            line = _ONE_AT_A_TIME if _is_slowed_by_traffic(action, state) else ""
        if line and (state.stage.name, line) not in self._shown_steps:
            self._shown_steps.add((state.stage.name, line))
            self._progress.say(line)

    def announce(self, news: actions.Announcement) -> None:
        """Print an announcement of the rollout."""
        say = self._progress.say
        match news:
            case actions.AnnounceVerdict():
                self._announce_verdict(news)
            case actions.AnnounceSoak(name, seconds):
                say(f"{name} (canary): watching for {roughly(seconds)}")
            case actions.AnnounceCheck(names):
                say(f"check passed after {counted(len(names), 'node')}")
            case actions.AnnounceWait(names=names, for_ready=ready):
                say(f"waiting to see whether {listed(names)} becomes {'Ready' if ready else 'NotReady'}")
            case actions.AnnounceWrite():
                say("writing the change, and replacing every pod")
            case actions.AnnounceRollback(cause, passed):
                # The report has the cause, but after many nodes it is long in coming.
                say(f"rolling back: {sentence(cause)}" if passed > 3 else "rolling back")

    def _describe_canary(self, action: actions.NodeAction) -> str:
        if not (step := _describe_step(action)):
            return ""
        self._candidates.add(action.node.name)
        if isinstance(action, actions.Survey) and len(self._candidates) > _FEW_CANDIDATES:
            return _MORE_CANDIDATES
        return f"{action.node.name} (canary): {step}"

    def _announce_verdict(self, news: actions.AnnounceVerdict) -> None:
        verdict = news.verdict
        if verdict.reason in (NodeReason.NOT_READY, NodeReason.WOULD_NOT_COME_BACK):
            return
        if verdict.state == "failed" and not (news.is_excused or news.is_rollback):
            return  # it stops the rollout, and is told as the cause
        is_verified = verdict.state == "verified" and not news.is_rollback
        # The canary has a second turn, in which a pod of the DaemonSet replaces its trial pod.
        is_known = is_verified and news.name in self._verified_canaries
        if is_verified and news.is_canary:
            self._verified_canaries.add(news.name)
        if not is_known and (news.total <= _FEW or news.is_canary or not verdict.passes):
            self._progress.say(_describe_verdict(news))
        elif news.total > _FEW and _FEW * news.done // news.total > _FEW * (news.done - 1) // news.total:
            self._progress.say(f"{news.done} of {news.total} nodes {'restored' if news.is_rollback else 'done'}")
        self._progress.nodes(news.done, news.total)


def _is_slowed_by_traffic(action: actions.NodeAction, state: Rollout) -> bool:
    """Return whether a node is replaced alone only because no node has shown working traffic."""
    has_room_for_more = state.config.budget > 1 and bool(state.schedule.queued)
    return isinstance(action, actions.Replace) and has_room_for_more and ordering.awaits_traffic(state)


def _describe_step(action: actions.NodeAction) -> str:
    match action:
        case actions.Survey(probes=True):
            return "testing Service traffic before the change"
        case actions.Prewarm():
            return "writing the new mode's rules"
        case actions.Replace():
            return "restarting kube-proxy"
        case actions.CleanRules():
            return "removing the old mode's rules"
        case actions.ProbeTraffic():
            return "testing Service traffic"
    return ""


def _describe_verdict(news: actions.AnnounceVerdict) -> str:
    state = news.verdict.state
    words = {"failed": "still fails", "verified": "restored" if news.is_rollback else "verified"}
    line = f"{news.name} {words.get(state, in_words(state))}{' (canary)' if news.is_canary else ''}"
    return ": ".join(filter(None, [line, news.verdict.detail]))
