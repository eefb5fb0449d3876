"""Whether kube-proxy may still read what it needs. A running one keeps its watches for minutes after it may not."""

from contextlib import suppress

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.kube import access
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Finding, listed
from kubectl_kproxy.options.table import BY_FLAG
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason

_RESOURCES = ("services", "endpointslices", "nodes")
_TOKEN = "/secrets/kubernetes.io/serviceaccount/token"


def missing(api: Api, installation: Installation) -> list[Finding]:
    """Return a problem if kube-proxy's service account lacks a permission that it needs."""
    namespace = installation.namespace
    account = installation.template["spec"].get("serviceAccountName", "default")
    # Every pod of the namespace may have the default account, so granting it anything would be bad advice.
    if account == "default" or not _uses_its_account(installation):
        return []
    denied = access.denied_to(
        api, namespace, account, [(verb, each) for each in _RESOURCES for verb in ("list", "watch")]
    )
    if not denied:
        return []
    verbs, resources = (list(dict.fromkeys(part)) for part in zip(*denied, strict=True))
    message = f"kube-proxy's service account {namespace}/{account} may not {' or '.join(verbs)} {listed(resources)}"
    command = f"kubectl create clusterrolebinding {account}-node-proxier --clusterrole=system:node-proxier"
    hint = (
        "do not restart kube-proxy yet: a new pod could not sync. "
        f"First run:\n{command} --serviceaccount={namespace}:{account}"
    )
    return [Finding("problem", message, hint, FindingReason.PERMISSIONS_MISSING)]


def _uses_its_account(installation: Installation) -> bool:
    with suppress(Refused):
        path = installation.configuration.value(BY_FLAG["kubeconfig"])
        return not path or _TOKEN in installation.text(installation.trace(str(path)))
    return False
