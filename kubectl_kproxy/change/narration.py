"""What is said while a rollout runs, and of why it stopped."""

from collections.abc import Sequence

from kubectl_kproxy.model import Progress, counted, listed
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import Trait
from kubectl_kproxy.rollout import actions
from kubectl_kproxy.rollout.causes import Cause, StopReason
from kubectl_kproxy.syntax.duration import roughly

# Up to this many nodes, each gets a line of its own. Beyond it there is one for each twentieth.
_FEW = 20
_SENTENCES = {
    StopReason.CHECK_FAILED: "--check exited with code {evidence} after {nodes}",
    StopReason.CHECK_HANGS: "--check has not ended after {evidence}",
    StopReason.CONTROLLER_NOT_RESPONDING: "the DaemonSet controller does not react",
    StopReason.KUBELET_NOT_RESPONDING: "the kubelet of {nodes} does not act, yet it is Ready",
    StopReason.NO_NODE_READY: "no node could be given the change",
    StopReason.SERVER_DOWN: "no other server is restarted while {nodes} is NotReady or failing",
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
        f"no other node is touched while {where} is down: {detail}"
        if is_lost
        else f"{what} failed on {where}: {detail}"
    )


def causes(found: Sequence[Cause], subject: str = "kube-proxy") -> list[str]:
    """Describe each distinct cause, in order."""
    texts = dict.fromkeys(filter(None, (sentence(cause, subject) for cause in found)))
    return [f"then {text}" if at else text for at, text in enumerate(texts)]


def narrate(news: actions.Announcement, progress: Progress) -> None:
    """Print an announcement of the rollout."""
    match news:
        case actions.AnnounceVerdict():
            _judged(news, progress)
        case actions.AnnounceSoak(name, seconds):
            progress.say(f"watching {name} for {roughly(seconds)}")
        case actions.AnnounceCheck(names):
            progress.say(f"check passed after {counted(len(names), 'node')}")
        case actions.AnnounceWait(names=names, for_ready=ready):
            progress.say(f"waiting to see whether {listed(names)} turns {'Ready' if ready else 'NotReady'}")
        case actions.AnnounceWrite():
            progress.say("the trial has passed: writing the change, and replacing every pod")
        case actions.AnnounceRollback(cause, passed):
            # The report has the cause, but after many nodes it is long in coming.
            progress.say(f"rolling back: {sentence(cause)}" if passed > 3 else "rolling back")


def _judged(news: actions.AnnounceVerdict, progress: Progress) -> None:
    verdict = news.verdict
    done = news.done
    total = news.total
    if verdict.reason in (NodeReason.NOT_READY, NodeReason.WOULD_NOT_COME_BACK):
        return
    state = verdict.state
    detail = verdict.detail
    if state == "failed" and not (news.is_excused or news.is_rollback):
        return  # it stops the rollout, and is told as the cause
    if total <= _FEW or news.is_canary or not verdict.passes:
        word = {"failed": "still fails", "verified": "restored" if news.is_rollback else "verified"}.get(state, state)
        line = f"{news.name} {word} (canary)" if news.is_canary else f"{news.name} {word}"
        progress.say(f"{line}: {detail}" if detail else line)
    elif _FEW * done // total > _FEW * (done - 1) // total:
        progress.say(f"{done} of {total} nodes {'restored' if news.is_rollback else 'done'}")
    progress.nodes(done, total)
