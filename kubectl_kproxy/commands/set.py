"""`set-arg` and its like: permanently on every node, or for a while on some."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from kubectl_kproxy.change.requests import SetValues
from kubectl_kproxy.errors import KproxyError
from kubectl_kproxy.model import Setting, Settings
from kubectl_kproxy.options.names import Unlisted
from kubectl_kproxy.plan import durability
from kubectl_kproxy.plan.settings import from_arguments
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.choice import carry_out
from kubectl_kproxy.targets.routes import Route


@dataclass(frozen=True)
class SetOptions:
    """Where a temporary change runs, and for how long."""

    nodes: Sequence[str] = ()
    selector: str | None = None
    seconds: float = 0


def run(session: Session, policy: Policy, route: Route, verb: str, asked: Settings, options: SetOptions) -> Report:
    """Give kube-proxy the settings."""
    words = [_as_typed(verb, setting) for setting in durability.without_credentials(asked)]
    request = SetValues(
        command=" ".join([verb, *words]),
        settings=asked,
        nodes=tuple(dict.fromkeys(options.nodes)),
        selector=options.selector,
        seconds=options.seconds,
    )
    return carry_out(session, policy, route, request)


def parse_arguments(words: Sequence[str], connect: Callable[[], Session]) -> Settings:
    """Parse the words of set-arg. The cluster's version is read only for a word that the table does not have."""
    try:
        return from_arguments(words)
    except Unlisted:
        version = None
        with suppress(KproxyError):
            version = connect().installation().version
        if version and version.is_beyond_table:
            return from_arguments(words, version)
        raise


def _as_typed(verb: str, setting: Setting) -> str:
    if verb == "set-mode" or setting.kind in ("image", "server"):
        return str(setting.value)
    if setting.kind == "container":
        return "--{}={}".format(*str(setting).split(".", 2)[1:])
    if setting.kind == "repository":
        return f"--repository {setting.value}"
    return str(setting)
