"""Asks the API server who we are and which permissions we have."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from kubectl_kproxy.errors import ApiError, KproxyError, Refused, grant_hint
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import dig

# A verb, a resource, and perhaps a namespace and a name.
Permission = tuple[str, str, str | None, str | None]


def may(api: Api, verb: str, resource: str, namespace: str | None = None, name: str | None = None) -> bool:
    """Return whether we have a permission."""
    resource, _, subresource = resource.partition("/")
    attributes = {"verb": verb, "group": paths.group(resource), "resource": resource, "subresource": subresource}
    review = {"spec": {"resourceAttributes": attributes | {"namespace": namespace or "", "name": name or ""}}}
    return bool(
        dig(api.write("POST", paths.build("selfsubjectaccessreviews"), review, gated=False), "status", "allowed")
    )


def missing(api: Api, permissions: Sequence[Permission]) -> str:
    """Describe the first of these permissions that we lack, or return ""."""
    return (lacking := _first_lacking(api, permissions)) and f"no permission to {lacking}"


def require(api: Api, permissions: Sequence[Permission], purpose: str, role: str) -> None:
    """Refuse unless we have all of these permissions. `role` is the RBAC role to recommend."""
    if lacking := _first_lacking(api, permissions):
        raise Refused(f"no permission to {lacking}, which {purpose} needs", grant_hint(role))


def _first_lacking(api: Api, permissions: Sequence[Permission]) -> str:
    refused = list(compress(permissions, api.runtime.each(lambda permission: not may(api, *permission), permissions)))
    if not refused:
        return ""
    verb, resource, namespace, name = refused[0]
    return f"{verb} {resource}{f'/{name}' if name else ''}{f' in {namespace}' if namespace else ''}"


def denied_to(api: Api, namespace: str, account: str, permissions: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the (verb, resource) pairs that a service account lacks cluster-wide. Empty if we may not ask."""
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated"]
    who = {"user": f"system:serviceaccount:{namespace}:{account}", "groups": groups}

    def is_denied(permission: tuple[str, str]) -> bool:
        attributes = {"verb": permission[0], "group": paths.group(permission[1]), "resource": permission[1]}
        with suppress(KproxyError):
            review = {"spec": who | {"resourceAttributes": attributes}}
            answer = api.write(
                "POST", paths.build("subjectaccessreviews"), review, dry_run=True, gated=False, once=True
            )
            return dig(answer, "status", "allowed") is False
        return False

    return list(compress(permissions, api.runtime.each(is_denied, permissions)))


def username(api: Api) -> str:
    """Return our name as the API server sees it. Before 1.28, return the kubeconfig's name for the user."""
    with suppress(ApiError):
        return str(
            dig(api.write("POST", paths.build("selfsubjectreviews"), {}, gated=False), "status", "userInfo", "username")
        )
    return api.wire.user
