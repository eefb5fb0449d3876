"""Why the API server cannot be reached, in plain words, for a request and for a port-forward."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from kubectl_kproxy.cli.console import Console
from kubectl_kproxy.errors import Unreachable
from kubectl_kproxy.kube.http import Http
from kubectl_kproxy.kube.kubeconfig import Flags


@contextmanager
def port_that(behaviour):
    def answer():
        with suppress(OSError), listener.accept()[0] as client:
            client.recv(65536)
            client.sendall(behaviour)

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if behaviour != "is closed":
            listener.listen()
        if isinstance(behaviour, bytes):
            threading.Thread(target=answer, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(params=["request", "port-forward"])
def failure(request, monkeypatch):
    monkeypatch.setenv("KUBERC", "off")

    def attempt(limit=30, **flags):
        wire = Http(Flags(kubeconfig="/dev/null", **flags), Console())
        with pytest.raises(Unreachable) as caught:
            wire.text("/", {}, limit) if request.param == "request" else wire.forward("/", {1: ["/"]}, limit)
        return caught.value.message.removeprefix(f"cannot reach {wire.server}")

    return attempt


@pytest.mark.parametrize(
    ("scheme", "behaviour", "cause"),
    [
        ("https", "is closed", "Connection refused"),
        ("https", "is silent", "timed out"),
        ("http", "is silent", "timed out"),
        ("http", b"", "the connection was closed"),
        ("https", b"HTTP/1.1 400 Bad Request\r\n\r\n", "TLS failed: "),
    ],
)
def test_the_server(failure, scheme, behaviour, cause):
    with port_that(behaviour) as address:
        message = failure(0.1 if behaviour == "is silent" else 30, server=f"{scheme}://{address}")
    assert message.startswith(f": {cause}")
    assert not set(message) & set("[(<")


@pytest.mark.parametrize(
    ("scheme", "behaviour", "cause"),
    [
        ("http", "is closed", "Connection refused"),
        ("https", "is closed", "Connection refused"),
        ("socks5", "is closed", "Connection refused"),
        ("http", b"HTTP/1.1 407 Who\r\n\r\n", "Tunnel connection failed: 407 Who"),
        ("socks5", b"\5\xff", "All offered SOCKS5 authentication methods were rejected"),
    ],
)
def test_the_proxy(failure, scheme, behaviour, cause):
    with port_that(behaviour) as address, port_that("is silent") as server:
        message = failure(server=f"https://{server}", proxy_url=f"{scheme}://ann:sesame@{address}")
    assert message == f" through the proxy: {cause}"


def test_a_name_that_does_not_resolve(failure, monkeypatch):
    def resolver(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    monkeypatch.setenv("NO_PROXY", "*")
    assert failure(server="https://api.invalid") == ": Name or service not known"


def test_a_write_is_not_sent_when_logging_in_has_used_up_its_time(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERC", "off")
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "t"}})
    login = {"apiVersion": version, "command": "sh", "args": ["-c", 'sleep 1; echo "$0"', answer]}
    with port_that("is closed") as address:
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"https://{address}"}}],
            "users": [{"name": "u", "user": {"exec": login | {"interactiveMode": "Never"}}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        wire = Http(Flags(kubeconfig=str(tmp_path / "config")), Console())
        with pytest.raises(Unreachable, match="was not sent"):
            wire.send("DELETE", "/", {"timeout": "2s"}, {})
        with pytest.raises(Unreachable, match="refused"):
            wire.send("DELETE", "/", {"timeout": "20s"}, {})
