"""Chooses the cluster and user as kubectl does. The Python client's loader chooses differently, so it is not used."""

import base64
import binascii
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Json
from kubectl_kproxy.syntax import go_yaml

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Flags:
    """kubectl's connection flags."""

    kubeconfig: str | None = None
    context: str | None = None
    cluster: str | None = None
    user: str | None = None
    server: str | None = None
    token: str | None = field(default=None, repr=False)
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    client_certificate: str | None = None
    client_key: str | None = None
    as_user: str | None = None
    as_uid: str | None = None
    as_groups: list[str] | None = None
    as_user_extra: list[str] | None = None
    certificate_authority: str | None = None
    tls_server_name: str | None = None
    insecure: bool = False
    proxy_url: str | None = field(default=None, repr=False)
    request_timeout: float = 0
    disable_compression: bool = False
    kuberc: str | None = None
    cache_dir: str | None = None  # nothing is cached


@dataclass(frozen=True)
class Connection:
    """The chosen cluster and user entries of the kubeconfig, with the flags applied."""

    context: str
    user_name: str
    cluster: Json = field(repr=False)
    user: Json = field(repr=False)

    @property
    def server(self) -> str:
        """The API server's URL, with its scheme."""
        server = str(self.cluster["server"]).rstrip("/")
        scheme, separator, rest = server.partition("://")
        if separator:
            return f"{scheme.lower()}://{rest}"
        settings = {key for key, value in (self.cluster | self.user).items() if value}
        uses_tls = any(key.startswith(("certificate-authority", "client-certificate", "insecure")) for key in settings)
        return f"{'https' if uses_tls else 'http'}://{server}"


def resolve(flags: Flags, environment: Mapping[str, str]) -> Connection:
    """Choose the cluster and user from the flags, the kubeconfig files or the pod's service account."""
    config = _merged(flags, environment)
    name = flags.context or config["current-context"]
    context = _named(config, "context", name)
    user_name = flags.user or context.get("user", "")
    cluster = _named(config, "cluster", flags.cluster or context.get("cluster"))
    user = _named(config, "user", user_name)
    if not (cluster.get("server") or flags.server):
        name = "in-cluster"
        user_name = "service account"
        cluster, user = _in_cluster(environment)
    if flags.server:
        cluster |= {"server": flags.server, "tls-server-name": None}
    if flags.insecure or flags.certificate_authority:
        cluster |= {
            "insecure-skip-tls-verify": flags.insecure,
            "certificate-authority": flags.certificate_authority,
            "certificate-authority-data": None,
        }
    cluster |= _given({
        "tls-server-name": flags.tls_server_name,
        "proxy-url": flags.proxy_url,
        "disable-compression": flags.disable_compression,
    })  # fmt: skip
    return Connection(name or "(none)", user_name, cluster, _overridden(user, flags))


def context_names(flags: Flags, environment: Mapping[str, str]) -> list[str]:
    """Return the names of the kubeconfig's contexts."""
    return list(_merged(flags, environment)["context"])


def _overridden(user: Json, flags: Flags) -> Json:
    extra: dict[str, list[str]] = {}
    for key, _, value in (pair.partition("=") for pair in flags.as_user_extra or []):
        extra.setdefault(key, []).append(value)
    given = _given({
        "token": flags.token,  # as in kubectl, a tokenFile still beats it
        "username": flags.username,
        "password": flags.password,
        "client-certificate": flags.client_certificate,
        "client-key": flags.client_key,
        "as": flags.as_user,
        "as-uid": flags.as_uid,
        "as-groups": flags.as_groups,
        "as-user-extra": extra,
    })  # fmt: skip
    user = {key: value for key, value in user.items() if key.removesuffix("-data") not in given} | given
    if (flags.username or flags.password) and (user.get("token") or user.get("tokenFile")):
        raise Refused(
            "a token and a password cannot be used together", "remove one of them, or choose a --user that has no token"
        )
    if any(map(user.get, ("as-groups", "as-uid", "as-user-extra"))) and not user.get("as"):
        raise Refused("a group, a UID or an extra can be impersonated only together with a user", "add --as USER")
    return user


def _given(settings: Json) -> Json:
    return {key: value for key, value in settings.items() if value}


def material(entry: Json, key: str) -> bytes | None:
    """Return a certificate or a key, which the entry gives inline or as a path."""
    try:
        if entry.get(f"{key}-data"):
            return base64.b64decode(entry[f"{key}-data"])
        return Path(entry[key]).read_bytes() if entry.get(key) else None
    except (binascii.Error, TypeError):
        raise Refused(f"{key}-data in the kubeconfig is not base64") from None
    except OSError as error:
        raise Refused(
            f"cannot read {key} {entry[key]}: {error.strerror}", f"check --{key} and the kubeconfig"
        ) from None


def _merged(flags: Flags, environment: Mapping[str, str]) -> Json:
    """Merge the kubeconfig files. The first file to name something wins."""
    listed = environment.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    merged: Json = {"current-context": "", "cluster": {}, "user": {}, "context": {}}
    for path in map(Path, [flags.kubeconfig] if flags.kubeconfig else filter(None, listed.split(os.pathsep))):
        try:
            data = go_yaml.load(go_yaml.decode(path.read_bytes())) or {}
            merged["current-context"] = merged["current-context"] or str(data.get("current-context") or "")
            for kind in ("cluster", "user", "context"):
                for item in data.get(f"{kind}s") or []:
                    merged[kind].setdefault(str(item["name"]), _anchored(item.get(kind) or {}, path.absolute().parent))
        except OSError as error:
            if flags.kubeconfig or not isinstance(error, FileNotFoundError):
                hint = "check --kubeconfig and KUBECONFIG"
                raise Refused(f"cannot read the kubeconfig {path}: {error.strerror}", hint) from None
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            where = f": {error}" if type(error) is ValueError else ""
            raise Refused(f"{path} is not a kubeconfig{where}", "check it with: kubectl config view") from None
    return merged


def _anchored(entry: Json, folder: Path) -> Json:
    """Resolve an entry's relative paths against the folder of its file."""
    result = entry | {key: str(folder / entry[key]) for key in _PATHS if entry.get(key)}
    if os.sep in (entry.get("exec") or {}).get("command", ""):
        result["exec"] = entry["exec"] | {"command": os.path.normpath(folder / entry["exec"]["command"])}
    return result


def _named(config: Json, kind: str, name: str | None) -> Json:
    if name and str(name) not in config[kind]:
        raise Refused(f'the kubeconfig has no {kind} "{name}"', f"list them with: kubectl config get-{kind}s")
    return dict(config[kind][str(name)]) if name else {}


def _in_cluster(environment: Mapping[str, str]) -> tuple[Json, Json]:
    host = environment.get("KUBERNETES_SERVICE_HOST")
    port = environment.get("KUBERNETES_SERVICE_PORT")
    if not (host and port and (SERVICE_ACCOUNT / "token").exists()):
        raise Refused("no cluster is configured", "set KUBECONFIG, or pass --kubeconfig or --context")
    server = f"https://{f'[{host}]' if ':' in host else host}:{port}"
    cluster = {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
    return cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")}
