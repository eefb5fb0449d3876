"""Credentials for a request. They stay in memory, and no message holds one."""

import base64
import json
import math
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.kube.kubeconfig import Connection, material
from kubectl_kproxy.kube.kuberc import PluginPolicy
from kubectl_kproxy.model import Json, dig

_TOKEN_FILE_LIFE = 60
_FAILURE_LIFE = 2
# Long enough to log in through a browser.
_PLUGIN_SECONDS = 300
# Any login plugin may prompt, so only one runs at a time, for however many clusters.
_ONE_PROMPT = threading.Lock()


@dataclass(frozen=True)
class Credentials:
    """An Authorization header, a client certificate with its key, or both."""

    authorization: str = field(default="", repr=False)
    certificate: tuple[bytes, bytes] | None = field(default=None, repr=False)
    expires: float = math.inf


class Login:
    """Gets the credentials of a kubeconfig's user, and keeps them until they expire."""

    def __init__(self, connection: Connection, policy: PluginPolicy) -> None:
        self._connection = connection
        self._policy = policy
        self._lock = threading.Lock()
        self._failure: tuple[float, Refused] | None = None
        self._cached: Credentials | None = None

    def credentials(self) -> Credentials:
        """Return valid credentials, running the login plugin if that is needed."""
        with self._lock:
            if self._failure and time.monotonic() < self._failure[0]:
                raise self._failure[1]
            if self._cached is None or time.time() >= self._cached.expires:
                try:
                    self._cached = self._fetch()
                except Refused as error:
                    # Requests that were waiting must not each start the same failing login.
                    self._failure = time.monotonic() + _FAILURE_LIFE, error
                    raise
            return self._cached

    def forget(self, rejected: Credentials) -> None:
        """Drop credentials that the server has rejected."""
        with self._lock:
            if self._cached is rejected:
                self._cached = None

    def impersonation(self) -> list[tuple[str, str]]:
        """Return the headers for --as and its related flags."""
        user = self._connection.user
        headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
        headers += [("Impersonate-Group", group) for group in user.get("as-groups") or []]
        for key, values in (user.get("as-user-extra") or {}).items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        # Go sends UTF-8, where http.client would encode as Latin-1.
        return [(name, str(value).encode().decode("latin-1")) for name, value in headers if value]

    def _fetch(self) -> Credentials:
        user = self._connection.user
        if not self._connection.server.startswith("https://"):
            return Credentials()  # like kubectl, send no secret in the clear
        pair = material(user, "client-certificate"), material(user, "client-key")
        if bool(pair[0]) != bool(pair[1]):
            raise Refused("a client certificate needs its key", "give both client-certificate and client-key")
        certificate = (pair[0], pair[1]) if pair[0] and pair[1] else None
        if user.get("tokenFile"):
            try:
                token = Path(user["tokenFile"]).read_text("latin-1")
                return Credentials(_bearer(token), certificate, time.time() + _TOKEN_FILE_LIFE)
            except OSError as error:
                if not user.get("token"):
                    raise Refused(f"cannot read tokenFile {user['tokenFile']}: {error.strerror}") from None
        if user.get("token"):
            return Credentials(_bearer(str(user["token"])), certificate)
        if user.get("username"):
            secret = base64.b64encode(f"{user['username']}:{user.get('password', '')}".encode()).decode()
            return Credentials(f"Basic {secret}", certificate)
        if provider := user.get("auth-provider"):
            if provider.get("name") != "oidc" or not dig(provider, "config", "id-token"):
                hint = "run any kubectl command to log in, or move to the provider's exec plugin"
                raise Refused(
                    f"the kubeconfig's {provider.get('name')} auth-provider has no token that can be used", hint
                )
            # Refreshing would use up the refresh token, and the new one could only be kept by rewriting the file.
            return Credentials(_bearer(provider["config"]["id-token"]), certificate)
        return self._run_plugin(user["exec"]) if user.get("exec") and not certificate else Credentials("", certificate)

    def _run_plugin(self, plugin: Json) -> Credentials:
        name = plugin.get("command", "")
        self._policy.check(name)
        interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
        spec: Json = {"interactive": interactive}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = self._cluster_info()
        request = {"kind": "ExecCredential", "apiVersion": plugin.get("apiVersion"), "spec": spec}
        variables = {entry["name"]: str(entry["value"]) for entry in plugin.get("env") or []}
        try:
            with _ONE_PROMPT:
                done = subprocess.run(
                    [shutil.which(name) or name, *map(str, plugin.get("args") or [])],
                    # The program was found on our PATH, as the policy found it, and not on one that `env` sets.
                    env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
                    stdin=None if interactive else subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    timeout=_PLUGIN_SECONDS,
                )
        except subprocess.TimeoutExpired:
            raise Refused(f"the login plugin {name} did not finish within {_PLUGIN_SECONDS}s", "log in first") from None
        except OSError as error:
            hint = plugin.get("installHint", "install the plugin, or fix `exec` in the kubeconfig")
            raise Refused(f"cannot run the login plugin {name}: {error.strerror}", hint) from None
        if done.returncode:
            raise Refused(f"the login plugin {name} failed with exit code {done.returncode}", "log in again")
        try:
            status = json.loads(done.stdout)["status"]
            expiry = status.get("expirationTimestamp")
            token = status.get("token")
            pair = None
            if status.get("clientKeyData") or not token:
                pair = status["clientCertificateData"].encode(), status["clientKeyData"].encode()
            expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Refused(f"the login plugin {name} printed no ExecCredential", "log in again") from None
        return Credentials(_bearer(token) if token else "", pair, expires)

    def _cluster_info(self) -> Json:
        cluster = self._connection.cluster
        info = {
            key: cluster.get(key)
            for key in ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
        }
        info["certificate-authority-data"] = base64.b64encode(
            material(cluster, "certificate-authority") or b""
        ).decode()
        for extension in cluster.get("extensions") or []:
            if extension.get("name") == "client.authentication.k8s.io/exec":
                info["config"] = extension.get("extension")
        return {key: value for key, value in info.items() if value}


def _bearer(token: str) -> str:
    if not re.fullmatch(r"[ -~]+", token.strip()):
        raise Refused("the token is empty, or contains invalid characters", "check the source of the token")
    return f"Bearer {token.strip()}"
