"""Which flags do not go together on a DaemonSet."""

from kubectl_kproxy.change import requests
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.rollout.policy import Policy


def refuse_unfit_flags(request: requests.Request, policy: Policy) -> None:
    """Refuse flags that do not go together on a DaemonSet. This needs no cluster."""
    if isinstance(request, requests.Restart) and request.nodes and policy.no_wait:
        raise Refused(
            "--no-wait cannot be used with --node, because the controller cannot restart single nodes",
            "remove one of them",
        )
    if not isinstance(request, requests.SetValues):
        return
    if request.nodes and request.selector:
        raise Refused("--node and -l cannot be used together", "remove one of them")
    chooses_nodes = request.nodes or request.selector
    if chooses_nodes and not request.seconds:
        message = "--node and -l need --for, for example --for 15m. A change on some nodes is always temporary"
        raise Refused(message, "to change every node permanently, remove --node and -l")
    if request.seconds:
        if not chooses_nodes:
            message = "--for needs --node or -l. A change on every node is always permanent"
            raise Refused(message, "select the nodes, or remove --for and run `kubectl kproxy undo` later")
        refuse_unfit_for_temporary(policy)
        if policy.soak >= request.seconds:
            raise Refused("the temporary change would end before --soak ends", "make --for longer")


def refuse_unfit_for_temporary(policy: Policy) -> None:
    """Refuse the flags that a temporary change cannot obey."""
    flags = {"--no-wait": policy.no_wait, "--no-trial": policy.no_trial, "--canary-only": policy.canary_only}
    for flag, is_given in flags.items():
        if is_given:
            message = f"--for cannot be used with {flag}: a temporary change is always verified, and ends by itself"
            raise Refused(message, f"drop {flag}")
