"""Commands whose result is a file."""

from typing import Annotated

from typer import Argument, Option

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import ONLINE, SettingsFile
from kubectl_kproxy.cli.values import one_of
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.reports.base import Report

_FORMATS = ("settings", "manifests", "helm", "talos", "kubeadm", "k3s", "rke2", "eks", "monitor", "rbac")
_ROLES = ("look", "change", "trial", "probe", "rules")
_KINDS = ("pod", "service", "scrape", "alerts", "prometheusrule")


@verb("export", *ONLINE)
def export(
    call: Call,
    *,
    form: Annotated[str, Argument(metavar="FORMAT", **one_of(*_FORMATS))],
    folder: Annotated[
        str | None, Option("--dir", metavar="DIR", help="for helm and kubeadm: a new or empty folder to write to")
    ] = None,
    file: SettingsFile = None,
    live: Annotated[
        bool, Option("--live", help="export everything that differs from the installer's defaults, whoever set it")
    ] = False,
    cluster_specific: Annotated[
        bool, Option("--cluster-specific", help="with --live: also the server, the pod CIDR and the registry")
    ] = False,
    kind: Annotated[
        str | None,
        Option("--kind", metavar="KIND", help=f"for monitor: {', '.join(_KINDS)}", **one_of(*_KINDS)),
    ] = None,
    labels: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE,...", help="for monitor: labels, such as release=prometheus")
    ] = None,
    roles: Annotated[
        list[str] | None,
        Option(
            "--role",
            metavar="ROLE",
            help=f"for rbac: print only this role ({', '.join(_ROLES[1:])}) and the read-only role `look`",
            **one_of(*_ROLES),
        ),
    ] = None,
    defaults: Annotated[
        bool,
        Option(
            "--defaults",
            help="use kubeadm's defaults, with no cluster; may need --server and --kubernetes-version",
        ),
    ] = False,
    kubernetes_version: Annotated[
        str | None, Option(metavar="V", help="the Kubernetes version, when exporting without a cluster")
    ] = None,
    layout: Annotated[
        str | None,
        Option(
            "--layout",
            metavar="LAYOUT",
            help="for talos: flags, or config from Talos 1.14",
            **one_of("flags", "config"),
        ),
    ] = None,
    show_secrets: Annotated[bool, Option("--show-secrets", help="print credentials instead of placeholders")] = False,
) -> Report:
    """Write the settings, or all of kube-proxy, in a format.

    Examples:
    # The settings made with this plugin, for Git
    kubectl kproxy export settings > kube-proxy.yaml

    # Adopt a cluster that has been edited by hand
    kubectl kproxy export settings --live > kube-proxy.yaml

    # A PodMonitor for the Prometheus operator
    kubectl kproxy export monitor | kubectl apply -f -

    # Alerts, as a rule file for Prometheus
    kubectl kproxy export monitor --kind alerts > kube-proxy.rules.yaml

    # The RBAC roles for this plugin's users
    kubectl kproxy export rbac > kproxy-rbac.yaml

    # All of kube-proxy as a chart
    kubectl kproxy export helm --dir ./kube-proxy

    # For a cluster that has no kube-proxy yet
    kubectl kproxy export manifests --defaults --server https://api.example:6443 --kubernetes-version v1.34.3

    # A Talos machine config patch, with no cluster
    kubectl kproxy export talos -f kube-proxy.yaml
    """
    from kubectl_kproxy.commands import export

    source = export.ExportOptions(
        file=file,
        defaults=defaults,
        kubernetes_version=kubernetes_version,
        layout=layout,
        show_secrets=show_secrets,
        live=live,
        cluster_specific=cluster_specific,
        kind=kind,
        labels=tuple(labels or ()),
        roles=tuple(roles or ()),
    )
    return export.run(call.session, form, source, folder, call.target)
