"""What is said while a rollout runs, and of why it stopped."""

from collections.abc import Sequence

from kubectl_kproxy.model import Progress, counted, listed
from kubectl_kproxy.nodes import sentences
from kubectl_kproxy.nodes.judge import PASSING
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.rollout import actions
from kubectl_kproxy.rollout.course import Cause
from kubectl_kproxy.syntax.duration import roughly

# Up to this many nodes, each gets a line of its own. Beyond it there is one for each twentieth.
_FEW = 20
_SENTENCES = {
    Reason.CHECK_FAILED: "--check exited with code {evidence} after {nodes}",
    Reason.CHECK_HANGS: "--check has not ended after {evidence}",
    Reason.CONTROLLER_SILENT: "the DaemonSet controller does not react",
    Reason.KUBELET_SILENT: "the kubelet of {nodes} does not act, yet it is Ready",
    Reason.NO_NODE_READY: "no node could be given the change",
    Reason.SERVER_DOWN: "no other server is restarted while {nodes} is NotReady or failing",
    Reason.SIGNAL: "interrupted by {evidence}",
    Reason.TIMEOUT: "--timeout of {evidence} reached",
    Reason.CANARY_ONLY: "",
}
_BEYOND_KUBE_PROXY = (
    Reason.NO_WAY_IN,
    Reason.NOT_HELD,
    Reason.WENT_NOT_READY,
    Reason.COMPONENT_DOWN,
    Reason.NO_SANDBOX,
    Reason.WRONG_SANDBOX,
    Reason.TRAFFIC_UNTESTED,
)
_NO_ANSWER = "the API server does not answer"


def sentence(cause: Cause, subject: str = "kube-proxy") -> str:
    if not cause.verdict:
        template = _SENTENCES.get(cause.reason, "{evidence}")
        return template.format(evidence=cause.evidence or _NO_ANSWER, nodes=listed(cause.nodes))
    where, detail = cause.nodes[0] + " (canary)" * cause.is_canary, sentences.detail(cause.verdict)
    is_lost = cause.reason is Reason.NODE_LOST
    if cause.is_unchanged and not is_lost:
        return f"kube-proxy still fails on {where}, as it did before this change: {detail}"
    what = "the change" if cause.reason in _BEYOND_KUBE_PROXY else subject
    return (
        f"no other node is touched while {where} is down: {detail}"
        if is_lost
        else f"{what} failed on {where}: {detail}"
    )


def causes(found: Sequence[Cause], subject: str = "kube-proxy") -> list[str]:
    texts = dict.fromkeys(filter(None, (sentence(cause, subject) for cause in found)))
    return [f"{'then ' * bool(at)}{text}" for at, text in enumerate(texts)]


def narrate(news: actions.News, progress: Progress) -> None:
    match news:
        case actions.Judged():
            _judged(news, progress)
        case actions.Soaking(name, seconds):
            progress.say(f"watching {name} for {roughly(seconds)}")
        case actions.CheckPassed(names):
            progress.say(f"check passed after {counted(len(names), 'node')}")
        case actions.Awaiting(names, ready):
            progress.say(f"waiting to see whether {listed(names)} turns {'Ready' if ready else 'NotReady'}")
        case actions.Sharing():
            progress.say("the trial has passed: writing the change, and replacing every pod")
        case actions.Turning(cause, passed):
            # The report has the cause, but after many nodes it is long in coming.
            progress.say(f"rolling back: {sentence(cause)}" if passed > 3 else "rolling back")


def _judged(news: actions.Judged, progress: Progress) -> None:
    verdict, done, total = news.verdict, news.done, news.total
    if verdict.reason in (Reason.NOT_READY, Reason.WOULD_NOT_COME_BACK):
        return
    state, detail = sentences.state(verdict), sentences.detail(verdict)
    if state == "failed" and not (news.is_excused or news.is_back):
        return  # it stops the rollout, and is told as the cause
    if total <= _FEW or news.is_canary or verdict.reason not in PASSING:
        word = {"failed": "still fails", "verified": "restored" if news.is_back else "verified"}.get(state, state)
        progress.say(f"{news.name} {word}{' (canary)' * news.is_canary}{detail and f': {detail}'}")
    elif _FEW * done // total > _FEW * (done - 1) // total:
        progress.say(f"{done} of {total} nodes {'restored' if news.is_back else 'done'}")
    progress.nodes(done, total)
