"""Commands that change one kind of setting."""

from typing import Annotated

from typer import Argument, Option

from kubectl_kproxy.cli.call import Call
from kubectl_kproxy.cli.flags import CHANGING, REACHING, GitFlags, TemporaryFlags
from kubectl_kproxy.cli.values import one_of
from kubectl_kproxy.cli.verb import verb
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.reports.base import Report


@verb("set-arg", TemporaryFlags, GitFlags, *REACHING, takes_options=True)
def set_arg(call: Call, words: Annotated[list[str], Argument(metavar="NAME=VALUE|NAME-")]) -> Report:
    """Parse options, and set or unset them.

    Examples:
    # Let Prometheus scrape every node
    kubectl kproxy set-arg metrics-bind-address=0.0.0.0:10249

    # Find an option's name and its values
    kubectl kproxy explain conntrack

    # Check several options, and change nothing; field names work too
    kubectl kproxy set-arg ipvs.strictARP=true v=2 --dry-run

    # Verbose logs on one node, for 15 minutes
    kubectl kproxy set-arg v=5 --node node2 --for 15m

    # Under Argo CD or Flux: change the manifest in Git
    kubectl kproxy set-arg metrics-bind-address=0.0.0.0:10249 --edit kube-proxy.yaml

    # Reset an option to its default
    kubectl kproxy set-arg metrics-bind-address-
    """
    from kubectl_kproxy.commands.set import parse_arguments

    return call.change(parse_arguments(words, lambda: call.session))


@verb("set-env", TemporaryFlags, GitFlags, *REACHING)
def set_env(
    call: Call,
    words: Annotated[list[str], Argument(metavar="NAME=VALUE|NAME-")],
    from_secret: Annotated[
        str | None, Option(metavar="SECRET/KEY", help="take the value from a Secret in kube-proxy's namespace")
    ] = None,
) -> Report:
    """Parse variables or a Secret's key, and set or unset them.

    Examples:
    # Set one and remove another
    kubectl kproxy set-env GOMAXPROCS=2 HTTP_PROXY-

    # Keep a proxy's password out of the DaemonSet and the shell's history
    kubectl kproxy set-env HTTPS_PROXY --from-secret proxy/url
    """
    from kubectl_kproxy.plan import settings, template_settings

    if from_secret is not None:
        return call.change(template_settings.from_secret(words, from_secret))
    return call.change(settings.from_variables(words))


@verb("set-resources", TemporaryFlags, GitFlags, *CHANGING)
def set_resources(
    call: Call,
    requests: Annotated[
        list[str] | None, Option(metavar="NAME=QUANTITY,...", help="the requests to set; 0 removes one")
    ] = None,
    limits: Annotated[
        list[str] | None, Option(metavar="NAME=QUANTITY,...", help="the limits to set; 0 removes one")
    ] = None,
) -> Report:
    """Parse requests and limits, and set them.

    Examples:
    # If the canary is OOM-killed, the change is rolled back
    kubectl kproxy set-resources --requests=cpu=100m --limits=memory=256Mi

    # Remove the limit
    kubectl kproxy set-resources --limits=memory=0
    """
    from kubectl_kproxy.plan.template_settings import from_resources

    return call.change(from_resources(requests or [], limits or []))


@verb("set-mode", TemporaryFlags, GitFlags, *REACHING)
def set_mode(
    call: Call, mode: Annotated[str, Argument(metavar="MODE", **one_of("iptables", "ipvs", "nftables"))]
) -> Report:
    """Set the option proxy-mode.

    Examples:
    # Check whether the cluster is ready for the switch
    kubectl kproxy set-mode nftables --dry-run

    # Watch one node for a minute before changing the others
    kubectl kproxy set-mode nftables --canary-node node1 --soak 1m

    # On k3s or RKE2, where each node has its own settings
    kubectl kproxy set-mode ipvs --via ssh
    """
    from kubectl_kproxy.plan.settings import from_arguments

    return call.change(from_arguments([f"proxy-mode={mode}"]))


@verb("set-image", TemporaryFlags, GitFlags, *REACHING)
def set_image(
    call: Call,
    *,
    image: Annotated[str | None, Argument(metavar="IMAGE")] = None,
    repository: Annotated[
        str | None, Option(metavar="R", help="change only the repository, and keep the name and tag")
    ] = None,
    pause_image: Annotated[
        bool, Option("--pause-image", help="also change the repository of each node's pause image; needs --via")
    ] = False,
) -> Report:
    """Set the image or its repository, and with --pause-image move that too.

    Examples:
    # Move to a mirror and keep the version
    kubectl kproxy set-image --repository mirror.example/k8s

    # Also change the pause image, which is set in each node's files
    kubectl kproxy set-image --repository mirror.example/k8s --pause-image --via ssh

    # Another version, checked against the skew policy and the current settings
    kubectl kproxy set-image mirror.example/k8s/kube-proxy:v1.34.3
    """
    from kubectl_kproxy.plan.settings import from_image

    if pause_image and repository is None:
        raise Refused(
            "--pause-image needs --repository, because it keeps the image's name and tag", "add --repository R"
        )
    call.route_for("--pause-image", is_given=pause_image)
    return call.change(from_image(image, repository))


@verb("set-server", GitFlags, *CHANGING)
def set_server(call: Call, url: Annotated[str, Argument(metavar="URL")]) -> Report:
    """Set the API server's address.

    Examples:
    # After the control plane moved behind a load balancer
    kubectl kproxy set-server https://api.example:6443
    """
    from kubectl_kproxy.plan.settings import from_server

    return call.change(from_server(url))


@verb("patch", GitFlags, *CHANGING)
def patch(
    call: Call,
    text: Annotated[str | None, Option("-p", "--patch", metavar="PATCH", help="as JSON or YAML")] = None,
    path: Annotated[
        str | None, Option("--patch-file", metavar="FILE", help="a file with the patch, or - for stdin")
    ] = None,
    kind: Annotated[
        str,
        Option(
            "--type",
            metavar="TYPE",
            help="strategic (the default), merge or json",
            **one_of("strategic", "merge", "json"),
        ),
    ] = "strategic",
) -> Report:
    """Patch the pod template.

    Examples:
    # Annotate the pods
    kubectl kproxy patch -p '{spec: {template: {metadata: {annotations: {team: network}}}}}'

    # Check a patch from a file, and change nothing
    kubectl kproxy patch --patch-file probe.yaml --dry-run
    """
    from kubectl_kproxy.commands import patch

    return patch.run(call.session, call.policy, call.route, text, path, kind)
