"""The command line's flags and arguments, as data. Help, completion and the parser are all made from these rows."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kubectl_kproxy.errors import Refused


@dataclass(frozen=True)
class Flag:
    """With no spellings it is a positional argument, and with no metavar a boolean."""

    dest: str
    spellings: str
    metavar: str
    help: str = ""
    many: bool = False
    required: bool = False
    choices: tuple[str, ...] = ()
    convert: Callable[[str], Any] = str
    default: Any = None

    @property
    def names(self) -> list[str]:
        return self.spellings.split()

    def value(self, given: Any) -> Any:
        if not self.metavar:
            return bool(given)
        if self.many:
            return list(given or [])
        if given is None:
            return self.default
        try:
            if self.choices and given.lower() not in self.choices:
                raise ValueError(f"expected {', '.join(self.choices[:-1])} or {self.choices[-1]}")
            return self.convert(given.lower() if self.choices else given)
        except ValueError as error:
            raise Refused(f'invalid value "{given}" for {(self.names or [self.metavar])[-1]}: {error}') from None


def duration(text: str) -> float:
    from kubectl_kproxy.syntax.duration import seconds

    if (span := seconds(text)) < 0:
        raise ValueError("expected 0s or more")
    return span


def number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError("expected a number from `kubectl kproxy history`")
    return int(text)


def _positive_duration(text: str) -> float:
    if not (span := duration(text)):
        raise ValueError("expected more than 0s")
    return span


def _request_timeout(text: str) -> float:
    return duration(f"{text}s" if text.isdecimal() else text)


def _budget(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,8}|([1-9][0-9]?|100)%", text):
        raise ValueError("expected 1 or more nodes, or 1% to 100%")
    return text


def _reason(text: str) -> str:
    if len(text) > 500:
        raise Refused("--reason is over 500 characters", "shorten it, or link to the details")
    return text


# fmt: off
CONNECTION = (
    Flag("kubeconfig", "--kubeconfig", "FILE", "the kubeconfig to use"),
    Flag("context", "--context", "NAME", "the kubeconfig's context"),
    Flag("cluster", "--cluster", "NAME", "the kubeconfig's cluster"),
    Flag("user", "--user", "NAME", "the kubeconfig's user"),
    Flag("server", "-s --server", "URL", "the API server"),
    Flag("token", "--token", "TOKEN", "a bearer token"),
    Flag("as_user", "--as", "USER", "the user to impersonate"),
    Flag("as_groups", "--as-group", "GROUP", "a group to impersonate; can be repeated", many=True),
    Flag("certificate_authority", "--certificate-authority", "FILE", "the API server's CA"),
    Flag("tls_server_name", "--tls-server-name", "NAME", "the name to expect in the server's certificate"),
    Flag("insecure", "--insecure-skip-tls-verify", "", "do not check the server's certificate"),
    Flag("request_timeout", "--request-timeout", "D", "the limit for one request (30s)",
         convert=_request_timeout, default=0),
)
SCOPE = (
    Flag("namespace", "-n --namespace", "NAME", "where kube-proxy is (kube-system, and then anywhere)"),
    Flag("daemonset", "--daemonset", "NAME", "which DaemonSet, where several run kube-proxy"),
)
OUTPUT = (
    Flag("output", "-o --output", "FORMAT", "json or yaml", choices=("json", "yaml")),
    Flag("debug", "--debug", "", "show each API request"),
)
ROLLOUT = (
    Flag("dry_run", "--dry-run", "", "show the diff and run every check; write nothing"),
    Flag("canary_node", "--canary-node", "NODE", "the node that goes first"),
    Flag("canary_only", "--canary-only", "", "pause after the canary (exit 4)"),
    Flag("soak", "--soak", "D", "watch the canary for this long before going on", convert=duration, default=0),
    Flag("check", "--check", "CMD", "your own test, run after each wave with its nodes in KPROXY_NODES"),
    Flag("max_unavailable", "--max-unavailable", "N|N%", "the largest wave (the DaemonSet's own)", convert=_budget),
    Flag("node_timeout", "--node-timeout", "D", "how long a new kube-proxy may take to answer (30s)",
         convert=_positive_duration, default=30),
    Flag("timeout", "--timeout", "D", "stop after this long, as Ctrl-C would", convert=duration, default=0),
    Flag("no_rollback", "--no-rollback", "", "leave a failed change in place (exit 4)"),
    Flag("no_wait", "--no-wait", "", "write, and leave the rollout to the controller; nothing is verified"),
    Flag("reason", "--reason", "TEXT", "why, for the history", convert=_reason, default=""),
    Flag("force", "--force", "", "override the plugin's objections; the canary still decides"),
)
SELECTION = (
    Flag("nodes", "--node", "NODE", "only this node; can be repeated", many=True),
    Flag("selector", "-l --selector", "LABELS", "only nodes with these labels"),
    Flag("probe_image", "--probe-image", "IMAGE", "where no pod reaches kube-proxy, start a short-lived one"),
)
# fmt: on
FILE = Flag("file", "-f --filename", "FILE", "a settings file, or - for stdin")
_NEVER_REPEATED = ("token", "insecure", "request_timeout")


def repeated(values: dict[str, Any]) -> list[tuple[str, str]]:
    """The given flags that a command which we print needs, to reach the same kube-proxy as the same user."""
    given = [flag for flag in (*CONNECTION, *SCOPE) if values.get(flag.dest) and flag.dest not in _NEVER_REPEATED]
    return [
        (flag.names[-1].removeprefix("--"), value)
        for flag in given
        for value in (values[flag.dest] if flag.many else [values[flag.dest]])
    ]
