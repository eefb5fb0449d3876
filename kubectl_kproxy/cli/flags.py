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
    Seconds, Option(metavar="D", parser=positive_duration, help="how long a target may take to answer (10s)")
]
ProbeImage = Annotated[
    Text, Option(metavar="IMAGE", help="use this image, with sh and nc, and also connect from a pod")
]


@dataclass
class RolloutFlags:
    """Rollout"""

    dry_run: Annotated[bool, Option("--dry-run", help="show the diff and run every check; write nothing")] = False
    canary_node: Annotated[Text, Option(metavar="NODE", help="the node that goes first")] = None
    canary_only: Annotated[bool, Option("--canary-only", help="pause after the canary (exit 4)")] = False
    soak: Annotated[
        Seconds, Option(metavar="D", parser=values.duration, help="watch the canary for this long before going on")
    ] = None
    check: Annotated[
        Text, Option(metavar="CMD", help="your own test, run after each wave with its nodes in KPROXY_NODES")
    ] = None
    max_unavailable: Annotated[
        Text,
        Option(
            metavar="N|N%",
            parser=values.budget,
            help="how many nodes may be without kube-proxy at once (the DaemonSet's own)",
        ),
    ] = None
    node_timeout: Annotated[
        Seconds,
        Option(metavar="D", parser=values.positive_duration, help="how long a new kube-proxy may take to answer (30s)"),
    ] = None
    timeout: Annotated[
        Seconds, Option(metavar="D", parser=values.duration, help="stop after this long, as Ctrl-C would")
    ] = None
    no_rollback: Annotated[bool, Option("--no-rollback", help="leave a failed change in place (exit 4)")] = False
    no_trial: Annotated[bool, Option("--no-trial", help="write the shared objects before the canary is proven")] = False
    probe: Annotated[
        Text,
        Option(
            metavar="WHERE",
            help="test traffic on: canary (and each kind of node), all or none",
            **values.one_of("canary", "all", "none"),
        ),
    ] = None
    keep_rules: Annotated[
        bool, Option("--keep-rules", help="after a change of the mode, leave the old one's rules")
    ] = False
    no_wait: Annotated[
        bool, Option("--no-wait", help="write, and leave the rollout to the controller; nothing is verified")
    ] = False
    reason: Annotated[Text, Option(metavar="TEXT", parser=values.note, help="why, for the history")] = None
    ignore_owner: Annotated[
        bool, Option("--ignore-owner", help="write even if Argo CD, Flux or the provider will revert it")
    ] = False
    force: Annotated[bool, Option("--force", help="override the plugin's objections; the canary still decides")] = False


# With --no-wait these would do nothing, so they are refused.
NEED_WAITING = ("canary_node", "canary_only", "soak", "check", "max_unavailable")
# The only rollout flags that mean something when no pod is replaced.
WITHOUT_ROLLOUT = ("dry_run", "force", "ignore_owner")


@dataclass
class TemporaryFlags:
    """For a while"""

    nodes: Annotated[Texts, Option("--node", metavar="NODE", help="try it on this node only; can be repeated")] = None
    selector: Annotated[
        Text, Option("-l", "--selector", metavar="LABELS", help="try it on nodes with these labels")
    ] = None
    seconds: Annotated[
        Seconds,
        Option(
            "--for", metavar="D", parser=values.positive_duration, help="the cluster ends the trial after this long"
        ),
    ] = None


@dataclass
class GitFlags:
    """Through Git"""

    edit: Annotated[
        Texts, Option(metavar="FILE", help="change this manifest in place of the cluster; can be repeated")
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
    """On the nodes themselves"""

    via: Annotated[
        Text,
        Option(metavar="WAY", help="how to get a root shell there: ssh, pod, or a command with {node} or {address}"),
    ] = None
    probe_image: Annotated[
        Text,
        Option(metavar="IMAGE", help="with --via, the image of its pods and of the traffic probe's, such as busybox"),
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
        Text, Option(metavar="IMAGE", help="where no pod reaches kube-proxy, start a short-lived one")
    ] = None


@dataclass
class OutputFlags:
    """Output"""

    output: Annotated[
        Text, Option("-o", "--output", metavar="FORMAT", help="json or yaml", **values.one_of("json", "yaml"))
    ] = None
    debug: Annotated[bool, Option("--debug", help="show each API request")] = False
    verbosity: Annotated[
        int | None, Option("-v", "--v", metavar="N", parser=values.level, help="6 or more is --debug")
    ] = None


@dataclass
class ScopeFlags:
    """Cluster"""

    namespace: Annotated[
        Text, Option("-n", "--namespace", metavar="NAME", help="where kube-proxy is (kube-system, and then anywhere)")
    ] = None
    daemonset: Annotated[Text, Option(metavar="NAME", help="which DaemonSet, where several run kube-proxy")] = None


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
    kuberc: Annotated[Text, Option(metavar="FILE", help="says which login plugins may run")] = None
    cache_dir: Annotated[Text, Option(metavar="DIR", help="has no effect: nothing is cached")] = None
    request_timeout: Annotated[
        Seconds, Option(metavar="D", parser=values.duration_or_seconds, help="the limit for one request (30s)")
    ] = None


# Left out of the commands that hints print.
NEVER_REPEATED = ("token", "password", "insecure", "request_timeout", "disable_compression", "cache_dir")

ONLINE = (OutputFlags, ScopeFlags, ConnectionFlags)
CHANGING = (RolloutFlags, FleetFlags, *ONLINE)
REACHING = (RolloutFlags, ViaFlags, FleetFlags, *ONLINE)
READING = (ReadingFlags, *ONLINE)
