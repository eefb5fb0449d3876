"""Given the same kubeconfigs and flags, real kubectl and the binary reach the same server as the same user."""

import base64
import json
import re
import shlex
import shutil
import subprocess
import time
from contextlib import closing

import pytest
import yaml

from kubectl_kproxy.cli.verbs import VERBS
from tests.harness import layouts, programs, proxy, simulated, users
from tests.harness.gateway import Gateway
from tests.harness.plugin import finish

TOKEN = {"token": "sesame-a"}
MASTERS = ["system:masters", "größe"]
FOREVER = base64.urlsafe_b64encode(b'{"exp": 9999999999}').decode().rstrip("=")
OIDC = {"client-id": "c", "idp-issuer-url": "https://127.0.0.1:9", "id-token": f"sesame.{FOREVER}.x"}
CERTIFICATE = {"client-certificate": "admin.crt", "client-key": "admin.key"}
# These tune kubectl's own process.
ABOUT_KUBECTL = (
    "--log-flush-frequency",
    "--match-server-version",
    "--profile",
    "--profile-output",
    "--vmodule",
    "--warnings-as-errors",
)


def login(*args):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "provideClusterInfo": True}
    return {"exec": plugin | {"command": "./login", "args": list(args), "env": [{"name": "WHO", "value": "ann"}]}}


LOGIN = """#!/bin/sh
printf '%s\\n' "$KUBERNETES_EXEC_INFO" >> "$(dirname "$0")/runs"
echo "hello $WHO" >&2
[ -n "$1" ] && cat "$(dirname "$0")/$1"
"""

# The user and the cluster's fields in file a, the flags, the environment, and the server that must be reached.
CASES = {
    "the first file wins": (TOKEN, {}, "", {}, "a"),
    "in the other order": (TOKEN, {}, "", {"KUBECONFIG": "{dir}/b:{dir}/a"}, "b"),
    "empty, missing and undecided files": (
        TOKEN,
        {},
        "",
        {"KUBECONFIG": "{dir}/empty:{dir}/no::{dir}/undecided:{dir}/b"},
        "b",
    ),
    "the home folder's": (TOKEN, {}, "", {"KUBECONFIG": "", "HOME": "{dir}"}, "b"),
    "--kubeconfig": (TOKEN, {}, "--kubeconfig {dir}/b", {}, "b"),
    "a file in UTF-16": (TOKEN, {}, "--kubeconfig {dir}/wide", {}, "b"),
    "a scheme in capitals": (TOKEN, {}, "-s {capitals}", {}, "b"),
    "--context": (TOKEN, {}, "--context b", {}, "b"),
    "--cluster": (TOKEN, {}, "--cluster b", {}, "b"),
    "--user": (TOKEN, {}, "--user b", {}, "a"),
    "--server and --token": (TOKEN, {}, "-s {b} --token sesame-flag", {}, "b"),
    "--token beside a token file": ({"tokenFile": "token"}, {}, "--token sesame-flag", {}, "a"),
    "--token beside a login plugin": (login(), {}, "--token sesame-flag", {}, "a"),
    "--as": (TOKEN, {}, "--as ann --as-group system:masters --as-group dev", {}, "a"),
    "--as-uid": (TOKEN, {}, "--as ann --as-uid 7 --as-group system:masters", {}, "a"),
    "--as-uid alone": (TOKEN, {}, "--as-uid 7", {}, None),
    "--username and --password": ({}, {}, "--username ann --password sesame", {}, "a"),
    "--password beside a file's": ({"username": "ann", "password": "old"}, {}, "--password sesame", {}, "a"),
    "--username beside a token": (TOKEN, {}, "--username ann --password sesame", {}, None),
    "--username beside a login plugin": (login(), {}, "--username ann --password sesame", {}, "a"),
    "--client-certificate and --client-key": (
        login(),
        {},
        "--client-certificate {dir}/admin.crt --client-key {dir}/admin.key",
        {},
        "a",
    ),
    "--client-certificate alone": (TOKEN, {}, "--client-certificate {dir}/admin.crt", {}, None),
    "flags that leave the user alone": (TOKEN, {}, "--cache-dir {dir}/cache --disable-compression", {}, "a"),
    "impersonation in the file": (
        TOKEN | {"as": "zoë", "as-groups": MASTERS, "as-user-extra": {"a/b": ["c"]}},
        {},
        "",
        {},
        "a",
    ),
    "a token file with a newline": ({"tokenFile": "token"}, {}, "", {}, "a"),
    "a relative certificate": (CERTIFICATE, {}, "", {}, "a"),
    "a password": ({"username": "ann", "password": "sesame"}, {}, "", {}, "a"),
    "a legacy OIDC token": ({"auth-provider": {"name": "oidc", "config": OIDC}}, {}, "", {}, "a"),
    "a login plugin's token": (login("token.json"), {}, "", {}, "a"),
    "a login plugin's certificate": (login("certificate.json"), {}, "", {}, "a"),
    "a login plugin that fails": (login(), {}, "", {}, None),
    "a context that does not exist": (TOKEN, {}, "--context c", {}, None),
    "another CA": (TOKEN, {"certificate-authority": "front-proxy-ca.crt"}, "", {}, None),
    "no CA": (TOKEN, {"certificate-authority": None}, "", {}, None),
    "--certificate-authority": (
        TOKEN,
        {"certificate-authority": None},
        "--certificate-authority {dir}/ca.crt",
        {},
        "a",
    ),
    "--insecure-skip-tls-verify": (
        TOKEN,
        {"certificate-authority": "front-proxy-ca.crt"},
        "--insecure-skip-tls-verify=1",
        {},
        "a",
    ),
    "a wrong --tls-server-name": (TOKEN, {}, "--tls-server-name other", {}, None),
    "proxy-url beats NO_PROXY": (TOKEN, {"proxy-url": "http://ann:sesame%40@{proxy}"}, "", {"NO_PROXY": "*"}, "a"),
    "a proxy with TLS": (TOKEN, {"proxy-url": "https://ann:sesame@{proxy}"}, "", {}, "a"),
    "SOCKS": (TOKEN, {"proxy-url": "socks5://ann:sesame@{proxy}"}, "", {}, "a"),
    "HTTPS_PROXY": (TOKEN, {}, "", {"https_proxy": "ann:sesame@{proxy}"}, "a"),
    "HTTPS_PROXY and NO_PROXY": (TOKEN, {}, "", {"HTTPS_PROXY": "{proxy}", "no_proxy": "10.231.0.0/24"}, "a"),
    "HTTPS_PROXY and loopback": (
        TOKEN,
        {},
        "-s {loopback} --tls-server-name kubernetes",
        {"HTTPS_PROXY": "{proxy}"},
        "a",
    ),
}


@pytest.fixture
def cluster(_simulated):
    """These tests only read, so one that follows another finds what it needs."""
    if _simulated.ready_nodes() != {"parity"}:
        simulated.install(_simulated, layouts.kubeadm(_simulated), [simulated.node("parity")])
    return _simulated


@pytest.fixture
def folder(cluster, tmp_path):
    for name in ("admin.crt", "admin.key", "ca.crt", "front-proxy-ca.crt"):
        shutil.copy(cluster.pki / name, tmp_path)
    pair = {
        "clientCertificateData": (tmp_path / "admin.crt").read_text(),
        "clientKeyData": (tmp_path / "admin.key").read_text(),
    }
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    files = {
        "empty": "",
        "undecided": 'current-context: ""\n',
        "token": "sesame-file\n",
        "login": LOGIN,
        "token.json": json.dumps(answer | {"status": {"token": "sesame-login"}}),
        "certificate.json": json.dumps(answer | {"status": pair}),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "login").chmod(0o755)
    return tmp_path


def identities(gateways, uses):
    def identity(name, request):
        headers = [
            (k.lower(), v) for k, v in request.headers.items() if k.lower().startswith(("authorization", "impersonate"))
        ]
        return name, request.certificate, tuple(sorted(headers))

    seen = {identity(name, request) for name, gateway in gateways.items() for request in gateway.requests}, set(uses)
    for each in (uses, *(gateway.requests for gateway in gateways.values())):
        each.clear()
    return seen


@pytest.mark.parametrize(("user", "fields", "flags", "env", "reached"), CASES.values(), ids=CASES)
def test_same_server_and_same_user(cluster, sim_kproxy, folder, user, fields, flags, env, reached):
    with closing(Gateway(cluster)) as a, closing(Gateway(cluster)) as b, proxy.running(cluster) as (address, uses):
        names = {"dir": folder, "b": b.url, "proxy": address, "loopback": a.url.replace("10.231.0.1", "127.0.0.1")}
        names["capitals"] = b.url.upper()
        fields = {key: value and value.format(**names) for key, value in fields.items()}
        (folder / ".kube").mkdir()
        second = yaml.safe_dump(users.config(cluster, {"token": "sesame-b"}, b.url, "b"))
        files = {
            "a": yaml.safe_dump(users.config(cluster, user, a.url, "a", **fields)),
            "b": second,
            ".kube/config": second,
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        (folder / "wide").write_text(second, "utf-16")
        env = {key: value.format(**names) for key, value in ({"KUBECONFIG": "{dir}/a:{dir}/b"} | env).items()}
        flags = shlex.split(flags.format(**names))

        theirs = cluster.popen("kubectl", "get", "--raw", "/api/v1/nodes", *flags, env=env)
        finish(theirs, 0 if reached else 1)
        expected = identities({"a": a, "b": b}, uses)
        assert {name for name, *_ in expected[0]} == ({reached} if reached else set())

        result = sim_kproxy(
            "--debug", *flags, "verify", "proxy-mode=iptables", "-o", "yaml", env=env, exits=0 if reached else 2
        )
        assert any("portforward" in request.path for request in [*a.requests, *b.requests]) == bool(reached)
        assert identities({"a": a, "b": b}, uses) == expected
    assert "sesame" not in result.text
    assert {name: (folder / name).read_text() for name in files} == files
    if "exec" in user and not flags:
        assert result.err.count("hello ann") == 1
        runs = [json.loads(line)["spec"] for line in (folder / "runs").read_text().splitlines() if line]
        assert runs[-1]["cluster"].items() <= runs[0]["cluster"].items()


def test_every_flag_of_kubectls_own_list_is_taken(capable):
    listing = subprocess.check_output([programs.tool("kubectl"), "options"], text=True)
    theirs = {
        spelling: default == "false"
        for spellings, default in re.findall(r"(?m)^ +((?:-\w, )?--[\w-]+)=(.*):$", listing)
        for spelling in spellings.split(", ")
    }
    assert theirs.keys() > {*ABOUT_KUBECTL, "-s"}
    for verb in (verb for verb in VERBS.values() if "--kubeconfig" in verb.flags):
        left_out = {*ABOUT_KUBECTL, *(("-v", "--v") if verb.takes_options else ())}
        ours = {spelling: flag.is_flag for spelling, flag in verb.flags.items() if spelling in theirs}
        assert ours == {spelling: is_flag for spelling, is_flag in theirs.items() if spelling not in left_out}


def test_extras_compression_and_verbosity(cluster, sim_kproxy, sim_gateway):
    """The tests' kubectl has no --as-user-extra, which came with 1.35."""
    quiet = sim_kproxy("history -v=5", env=sim_gateway.env)
    assert {request.headers["Accept-Encoding"] for request in sim_gateway.requests} == {"gzip"}
    sim_gateway.requests.clear()
    extras = "--as ann --as-group system:masters --as-user-extra a/b=c=d --as-user-extra a/b=e"
    loud = sim_kproxy(f"history -v=6 --disable-compression {extras}", env=sim_gateway.env)
    assert {
        (request.headers["Accept-Encoding"], *request.headers.get_all("Impersonate-Extra-a%2Fb"))
        for request in sim_gateway.requests
    } == {("identity", "c=d", "e")}
    assert ("GET https://" in quiet.err, "GET https://" in loud.err) == (False, True)


def test_an_inline_key_never_reaches_the_disk(cluster, sim_kproxy, sim_gateway, tmp_path):
    key = (cluster.pki / "admin.key").read_bytes()
    found = []
    sim_gateway.before = lambda _: found.append(
        [p for p in tmp_path.rglob("*") if p.is_file() and key in p.read_bytes()]
    )
    sim_kproxy("history", env=sim_gateway.env | {"TMPDIR": str(tmp_path)})
    assert found
    assert not any(found)
    assert list(tmp_path.iterdir()) == []


def test_a_broken_kubeconfig_is_named_without_its_text(cluster, sim_kproxy, tmp_path):
    (tmp_path / "config").write_text("users:\n- name: a\n  user: {token: sesame\n")
    error = sim_kproxy(f"status --kubeconfig {tmp_path}/config", exits=2).err
    assert "is not a kubeconfig: line 4" in error
    assert "sesame" not in error


def test_request_timeout_and_warnings(cluster, sim_kproxy, sim_gateway):
    sim_gateway.before = lambda request: time.sleep(3)
    assert "timed out" in sim_kproxy("history --request-timeout 1", exits=2, env=sim_gateway.env).err
    warning = b'HTTP/1.1 404 Not Found\r\nWarning: 299 - "mind the gap"\r\nContent-Length: 0\r\n\r\n'
    sim_gateway.before = lambda request: "-config" in request.path and warning
    assert sim_kproxy("history", env=sim_gateway.env).err == "warning: mind the gap\n"
