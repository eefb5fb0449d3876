"""The flags that several commands share, in groups. A group's docstring is its title in the help.

A flag that is not given keeps the default of the class that the group fills, such as `Policy`.
"""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from kubectl_kproxy.cli import values
from kubectl_kproxy.cli.values import positive_duration

Text = str | None
Texts = list[str] | None
Seconds = float | None
SettingsFile = Annotated[Text, Option("-f", "--filename", metavar="FILE", help="a settings file, or - for stdin")]
Files = Annotated[
    Texts,
    Option("-f", "--filename", metavar="FILE", help="a settings file, or manifests (can be repeated); - for stdin"),
]
ProbeTimeout = Annotated[
    Seconds,
    Option(metavar="DURATION", parser=positive_duration, help="how long to wait for each connection (default 10s)"),
]
ProbeImage = Annotated[
    Text, Option(metavar="IMAGE", help="also connect from a pod, using this image; it needs sh and nc")
]


@dataclass
class RolloutFlags:
    """Rollout"""

    dry_run: Annotated[bool, Option("--dry-run", help="show the diff and run every check, but change nothing")] = False
    canary_node: Annotated[Text, Option(metavar="NODE", help="the node to change first")] = None
    canary_only: Annotated[bool, Option("--canary-only", help="pause after the canary (exit 4)")] = False
    soak: Annotated[
        Seconds,
        Option(metavar="DURATION", parser=values.duration, help="watch the canary for this long before continuing"),
    ] = None
    check: Annotated[
        Text, Option(metavar="CMD", help="your own test, run after each batch of nodes; KPROXY_NODES has their names")
    ] = None
    max_unavailable: Annotated[
        Text,
        Option(
            metavar="N|N%",
            parser=values.budget,
            help="how many nodes may be without kube-proxy at once (default: the DaemonSet's maxUnavailable)",
        ),
    ] = None
    node_timeout: Annotated[
        Seconds,
        Option(
            metavar="DURATION",
            parser=values.positive_duration,
            help="how long a new kube-proxy may take to respond (default 30s)",
        ),
    ] = None
    timeout: Annotated[
        Seconds, Option(metavar="DURATION", parser=values.duration, help="stop after this long, as Ctrl-C would")
    ] = None
    no_rollback: Annotated[bool, Option("--no-rollback", help="leave a failed change in place (exit 4)")] = False
    no_trial: Annotated[
        bool, Option("--no-trial", help="write the ConfigMap and DaemonSet before the canary is verified")
    ] = False
    probe: Annotated[
        Text,
        Option(
            metavar="WHERE",
            help="where to test traffic: canary (the default, with one node of each kind), all or none",
            **values.one_of("canary", "all", "none"),
        ),
    ] = None
    keep_rules: Annotated[bool, Option("--keep-rules", help="after a mode switch, keep the old mode's rules")] = False
    no_wait: Annotated[
        bool, Option("--no-wait", help="write the change and exit; nothing is verified or rolled back")
    ] = False
    reason: Annotated[
        Text, Option(metavar="TEXT", parser=values.note, help="why you make the change; shown by `history`")
    ] = None
    ignore_owner: Annotated[
        bool, Option("--ignore-owner", help="write even if Argo CD, Flux or the provider will revert it")
    ] = False
    force: Annotated[
        bool, Option("--force", help="continue although a check objects; a failed canary is still rolled back")
    ] = False


# Help shows these first.
COMMON = ("--dry-run", "--node", "--for", "--max-unavailable", "--edit")
# With --no-wait these would do nothing, so they are refused.
NEED_WAITING = ("canary_node", "canary_only", "soak", "check", "max_unavailable")
# The only rollout flags that mean something when no pod is replaced.
WITHOUT_ROLLOUT = ("dry_run", "force", "ignore_owner")


@dataclass
class TemporaryFlags:
    """Temporary change"""

    nodes: Annotated[
        Texts, Option("--node", metavar="NODE", help="change only this node; needs --for, and can be repeated")
    ] = None
    selector: Annotated[
        Text, Option("-l", "--selector", metavar="LABELS", help="change only the nodes with these labels; needs --for")
    ] = None
    seconds: Annotated[
        Seconds,
        Option(
            "--for",
            metavar="DURATION",
            parser=values.positive_duration,
            help="end the temporary change after this long, such as 15m",
        ),
    ] = None


@dataclass
class GitFlags:
    """GitOps"""

    edit: Annotated[
        Texts, Option(metavar="FILE", help="edit this manifest instead of the cluster; can be repeated")
    ] = None
    output: Annotated[
        Text,
        Option(
            "-o",
            "--output",
            metavar="FORMAT",
            help="json or yaml; with --dry-run also patch, for Kustomize",
            **values.one_of("json", "yaml", "patch"),
        ),
    ] = None


@dataclass
class FleetFlags:
    """Several clusters"""

    contexts: Annotated[
        Texts, Option(metavar="A,B,GLOB", help="run on these contexts of the kubeconfig, such as 'prod-*'")
    ] = None


@dataclass
class ViaFlags:
    """Changing files on the nodes (k3s, RKE2)"""

    via: Annotated[
        Text,
        Option(
            metavar="WAY", help="how to get a root shell on a node: ssh, pod, or a command with {node} or {address}"
        ),
    ] = None
    probe_image: Annotated[
        Text,
        Option(metavar="IMAGE", help="with --via: the image for helper pods, such as busybox"),
    ] = None


@dataclass
class NodeFlags:
    """Nodes"""

    nodes: Annotated[Texts, Option("--node", metavar="NODE", help="only this node; can be repeated")] = None
    selector: Annotated[Text, Option("-l", "--selector", metavar="LABELS", help="only nodes with these labels")] = None


@dataclass
class ReadingFlags(NodeFlags):
    """Nodes"""

    probe_image: Annotated[
        Text, Option(metavar="IMAGE", help="the image for a helper pod, on nodes where no pod can reach kube-proxy")
    ] = None


@dataclass
class OutputFlags:
    """Output"""

    output: Annotated[
        Text, Option("-o", "--output", metavar="FORMAT", help="json or yaml", **values.one_of("json", "yaml"))
    ] = None
    debug: Annotated[bool, Option("--debug", help="show each API request")] = False
    verbosity: Annotated[
        int | None,
        Option("-v", "--v", metavar="N", parser=values.level, help="log level; 6 or more is the same as --debug"),
    ] = None


@dataclass
class ScopeFlags:
    """Cluster"""

    namespace: Annotated[
        Text,
        Option("-n", "--namespace", metavar="NAME", help="kube-proxy's namespace (default: kube-system, then any)"),
    ] = None
    daemonset: Annotated[Text, Option(metavar="NAME", help="the DaemonSet to use, if several run kube-proxy")] = None


@dataclass
class ConnectionFlags:
    """As in kubectl"""

    kubeconfig: Annotated[Text, Option(metavar="FILE", help="the kubeconfig to use")] = None
    context: Annotated[Text, Option(metavar="NAME", help="the kubeconfig's context")] = None
    cluster: Annotated[Text, Option(metavar="NAME", help="the kubeconfig's cluster")] = None
    user: Annotated[Text, Option(metavar="NAME", help="the kubeconfig's user")] = None
    server: Annotated[Text, Option("-s", "--server", metavar="URL", help="the API server")] = None
    token: Annotated[Text, Option("--token", metavar="TOKEN", help="a bearer token")] = None
    username: Annotated[Text, Option(metavar="NAME", help="for basic authentication")] = None
    password: Annotated[Text, Option(metavar="TEXT", help="for basic authentication")] = None
    client_certificate: Annotated[Text, Option(metavar="FILE", help="a client certificate")] = None
    client_key: Annotated[Text, Option(metavar="FILE", help="the client certificate's key")] = None
    as_user: Annotated[Text, Option("--as", metavar="USER", help="the user to impersonate")] = None
    as_uid: Annotated[Text, Option(metavar="UID", help="the UID to impersonate")] = None
    as_user_extra: Annotated[
        Texts, Option(metavar="KEY=VALUE", parser=values.pair, help="an extra to impersonate; can be repeated")
    ] = None
    as_groups: Annotated[
        Texts, Option("--as-group", metavar="GROUP", help="a group to impersonate; can be repeated")
    ] = None
    certificate_authority: Annotated[Text, Option(metavar="FILE", help="the API server's CA")] = None
    tls_server_name: Annotated[Text, Option(metavar="NAME", help="the name to expect in the server's certificate")] = (
        None
    )
    insecure: Annotated[bool, Option("--insecure-skip-tls-verify", help="do not check the server's certificate")] = (
        False
    )
    proxy_url: Annotated[Text, Option(metavar="URL", help="the proxy to the API server")] = None
    disable_compression: Annotated[bool, Option("--disable-compression", help="ask for uncompressed answers")] = False
    kuberc: Annotated[Text, Option(metavar="FILE", help="the kuberc file, which says which login plugins may run")] = (
        None
    )
    cache_dir: Annotated[Text, Option(metavar="DIR", help="has no effect: nothing is cached")] = None
    request_timeout: Annotated[
        Seconds,
        Option(
            metavar="DURATION", parser=values.duration_or_seconds, help="the time limit for one request (default 30s)"
        ),
    ] = None


# Left out of the commands that hints print.
NEVER_REPEATED = ("token", "password", "insecure", "request_timeout", "disable_compression", "cache_dir")

ONLINE = (OutputFlags, ScopeFlags, ConnectionFlags)
CHANGING = (RolloutFlags, FleetFlags, *ONLINE)
REACHING = (RolloutFlags, ViaFlags, FleetFlags, *ONLINE)
READING = (ReadingFlags, *ONLINE)
