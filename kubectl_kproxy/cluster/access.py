"""Who we are, and what we may do."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from kubectl_kproxy.cluster import paths
from kubectl_kproxy.cluster.api import Api
from kubectl_kproxy.errors import ApiError, KproxyError, Refused
from kubectl_kproxy.model import dig

# A verb, a resource, and perhaps a namespace and a name.
Right = tuple[str, str, str | None, str | None]


def may(api: Api, verb: str, resource: str, namespace: str | None = None, name: str | None = None) -> bool:
    resource, _, subresource = resource.partition("/")
    attributes = {"verb": verb, "group": paths.group(resource), "resource": resource, "subresource": subresource}
    review = {"spec": {"resourceAttributes": attributes | {"namespace": namespace or "", "name": name or ""}}}
    return bool(dig(api.write("POST", paths.of("selfsubjectaccessreviews"), review, gated=False), "status", "allowed"))


def missing(api: Api, rights: Sequence[Right]) -> str:
    """The first of these that we lack, in words."""
    return (lacking := _first_lacking(api, rights)) and f"no right to {lacking}"


def require(api: Api, rights: Sequence[Right], purpose: str, page: str) -> None:
    if lacking := _first_lacking(api, rights):
        raise Refused(f"you may not {lacking}, which {purpose} needs", f"{page} lists the rights")


def _first_lacking(api: Api, rights: Sequence[Right]) -> str:
    refused = compress(rights, api.runtime.each(lambda right: not may(api, *right), rights))
    for verb, resource, namespace, name in refused:
        return f"{verb} {resource}{f'/{name}' if name else ''}{f' in {namespace}' if namespace else ''}"
    return ""


def denied_to(api: Api, namespace: str, account: str, rights: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Which of these (verb, resource) a service account lacks across the cluster. Empty if we may not ask."""
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated"]
    who = {"user": f"system:serviceaccount:{namespace}:{account}", "groups": groups}

    def is_denied(right: tuple[str, str]) -> bool:
        attributes = {"verb": right[0], "group": paths.group(right[1]), "resource": right[1]}
        with suppress(KproxyError):
            review = {"spec": who | {"resourceAttributes": attributes}}
            answer = api.write("POST", paths.of("subjectaccessreviews"), review, dry_run=True, gated=False, once=True)
            return dig(answer, "status", "allowed") is False
        return False

    return list(compress(rights, api.runtime.each(is_denied, rights)))


def username(api: Api) -> str:
    """As the API server sees it, from 1.28. Before that, the kubeconfig's name for the user."""
    with suppress(ApiError):
        return str(
            dig(api.write("POST", paths.of("selfsubjectreviews"), {}, gated=False), "status", "userInfo", "username")
        )
    return api.wire.user
