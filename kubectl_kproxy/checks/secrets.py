"""Whether the Secrets that new variables refer to can be used."""

import base64
from collections.abc import Iterator, Sequence

from kubectl_kproxy.errors import ApiError
from kubectl_kproxy.kube import paths
from kubectl_kproxy.kube.api import Api
from kubectl_kproxy.model import Edit, Finding, dig, listed
from kubectl_kproxy.reasons import FindingReason


def review_secrets(api: Api, namespace: str, made: Sequence[Edit]) -> Iterator[Finding]:
    """Yield findings on missing Secrets and keys. Without permission to read them, they are left to the canary."""
    for source in filter(None, (dig(edit.after, "valueFrom", "secretKeyRef") for edit in made)):
        name = source["name"]
        key = source["key"]
        try:
            secret = api.find(paths.build("secrets", namespace, name))
        except ApiError as error:
            if error.status != 403:
                raise
            message = (
                f"no permission to get the Secret {name}, so only the canary can show whether it has the key {key}"
            )
            yield Finding("note", message, reason=FindingReason.SECRET_UNUSABLE)
            continue
        data = dig(secret, "data", default={})
        if key in data and base64.b64decode(data[key]).endswith((b"\n", b"\r")):
            message = f"{key} in the Secret {name} ends with a line break, which becomes part of the variable"
            yield Finding(
                "warning", message, "create the Secret with printf, not echo", reason=FindingReason.SECRET_UNUSABLE
            )
        elif key not in data and not source.get("optional"):
            create = f"create the Secret: kubectl -n {namespace} create secret generic {name} --from-file={key}=FILE"
            message = f"the Secret {name} has no key {key}" if secret else f"there is no Secret {name} in {namespace}"
            hint = f"its keys: {listed(sorted(data)) or 'none'}" if secret else create
            yield Finding("objection", message, hint, reason=FindingReason.SECRET_UNUSABLE)
