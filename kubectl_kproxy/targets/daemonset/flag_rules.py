"""Which flags do not go together on a DaemonSet."""

from kubectl_kproxy.change import requests
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.rollout.policy import Policy


def refuse_unfit_flags(request: requests.Request, policy: Policy) -> None:
    """Refuse flags that do not go together on a DaemonSet. This needs no cluster."""
    if isinstance(request, requests.Restart) and request.nodes and policy.no_wait:
        raise Refused("--no-wait leaves the work to the controller, which cannot restart single nodes", "drop one flag")
    if not isinstance(request, requests.SetValues):
        return
    if request.nodes and request.selector:
        raise Refused("--node and -l both choose the nodes", "drop one")
    chooses_nodes = request.nodes or request.selector
    if chooses_nodes and not request.seconds:
        message = "all nodes share one DaemonSet, so a change on some of them cannot last, and needs an end"
        raise Refused(message, "add --for 15m, or drop --node and -l to change every node")
    if request.seconds:
        if not chooses_nodes:
            message = "--for needs --node or -l: nothing in the cluster could take a shared change back on time"
            raise Refused(message, "name the nodes, or drop --for and run `kubectl kproxy undo` later")
        refuse_unfit_for_temporary(policy)
        if policy.soak >= request.seconds:
            raise Refused("the trial would end before its --soak does", "make --for longer")


def refuse_unfit_for_temporary(policy: Policy) -> None:
    """Refuse the flags that a temporary change cannot obey."""
    flags = {"--no-wait": policy.no_wait, "--no-trial": policy.no_trial, "--canary-only": policy.canary_only}
    for flag, is_given in flags.items():
        if is_given:
            message = f"--for makes a trial that is verified and ends by itself, so it takes no {flag}"
            raise Refused(message, f"drop {flag}")
