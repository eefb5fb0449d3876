"""Which login plugins may run. The server is a closed port on loopback, so a run ends just after the login."""

import socket

import pytest
import yaml

from kubectl_kproxy.cli.main import run

HEAD = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"
DENY = HEAD + "credentialPluginPolicy: DenyAll\n"
LOGIN = """#!/bin/sh
: > "$HOME/ran"
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "t"}}'
"""


def allow(entries):
    return f"{HEAD}credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: {entries}\n"


# ~/.kube/kuberc, the plugin's command, flags, variables, whether it runs, and what is said.
CASES = {
    "no file": (None, "login", "", {}, True, ""),
    "an empty file": ("", "login", "", {}, True, ""),
    "no policy": (HEAD, "login", "", {}, True, ""),
    "AllowAll": (HEAD + "credentialPluginPolicy: AllowAll", "login", "", {}, True, ""),
    "DenyAll": (DENY, "login", "", {}, False, "does not allow the login plugin login"),
    "DenyAll as Windows saves it": ("\ufeff" + DENY.replace("\n", "\r\n"), "login", "", {}, False, "does not allow"),
    "DenyAll beside an unknown key": (DENY + "colour: red", "login", "", {}, False, "does not allow"),
    "DenyAll after a later version": (
        HEAD.replace("v1beta1", "v9") + f"---\n{DENY}",
        "login",
        "",
        {},
        False,
        "not allow",
    ),
    "DenyAll, and a token": (DENY, "login", "--token t", {}, False, "Connection refused"),
    "by name": (allow("[{command: other}, {command: login}]"), "login", "", {}, True, ""),
    "by the older key": (allow("[{name: login}]"), "login", "", {}, True, ""),
    "by both keys": (allow("[{name: login, command: login}]"), "login", "", {}, True, ""),
    "a path allows the name": (allow("[{command: HOME/bin/login}]"), "login", "", {}, True, ""),
    "a name allows the path": (allow("[{command: login}]"), "HOME/bin/login", "", {}, True, ""),
    "a relative path": (allow("[{command: HOME/bin/login}]"), "../bin/login", "", {}, True, ""),
    "a namesake off the PATH": (allow("[{command: login}]"), "HOME/elsewhere/login", "", {}, False, "does not allow"),
    "another": (allow("[{command: other}]"), "login", "", {}, False, "does not allow"),
    "a wildcard": (allow("[{command: 'log*'}]"), "login", "", {}, False, "does not allow"),
    "an unknown policy": (HEAD + "credentialPluginPolicy: denyall", "login", "", {}, False, 'is "denyall"'),
    "a list with no policy": (HEAD + "credentialPluginAllowlist: [{command: login}]", "login", "", {}, False, "needs"),
    "no list": (allow(""), "login", "", {}, False, "needs a list"),
    "an empty list": (allow("[]"), "login", "", {}, False, "needs a list"),
    "an empty entry": (allow("[{command: login}, {}]"), "login", "", {}, False, "needs one `command`"),
    "an unclean path": (allow("[{command: HOME/bin/../bin/login}]"), "login", "", {}, False, "write"),
    "KUBERC=off": (DENY, "login", "", {"KUBERC": "off"}, True, ""),
    "KUBECTL_KUBERC=false": (DENY, "login", "", {"KUBECTL_KUBERC": "false"}, True, ""),
    "KUBERC beats the default": (HEAD, "login", "", {"KUBERC": "deny"}, False, "deny does not allow"),
    "--kuberc beats KUBERC": (DENY, "login", "--kuberc plain", {"KUBERC": "deny"}, True, ""),
    "--kuberc and KUBERC=off": (HEAD, "login", "--kuberc plain", {"KUBERC": "off"}, False, "cannot be used"),
    "a named file is missing": (HEAD, "login", "--kuberc none", {}, False, "error: cannot read the kuberc none"),
    "a named file is broken": ("a: [", "login", "", {"KUBERC": ".kube/kuberc"}, False, "error: cannot read the kuberc"),
    "the default file is broken": ("a: [", "login", "", {}, True, "warning: cannot read the kuberc"),
    "two keys that differ": (allow("[{name: a, command: login}]"), "login", "", {}, False, "needs one `command`"),
}


@pytest.mark.parametrize(("kuberc", "command", "flags", "variables", "runs", "said"), CASES.values(), ids=CASES)
def test_the_policy(tmp_path, monkeypatch, capsys, kuberc, command, flags, variables, runs, said):
    monkeypatch.chdir(tmp_path)
    for name in ("KUBECONFIG", "KUBERC", "KUBECTL_KUBERC"):
        monkeypatch.delenv(name, raising=False)
    for name, value in ({"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin"} | variables).items():
        monkeypatch.setenv(name, value)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": command}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{closed.getsockname()[1]}"}}],
            "users": [{"name": "a", "user": {"exec": plugin}}],
        }
        files = {".kube/config": yaml.safe_dump(config), ".kube/kuberc": kuberc, "deny": DENY, "plain": HEAD}
        for name, text in (files | {"bin/login": LOGIN, "elsewhere/login": LOGIN}).items():
            (path := tmp_path / name).parent.mkdir(exist_ok=True)
            if text is not None:
                path.write_text(text if text is LOGIN else text.replace("HOME", str(tmp_path)), "utf-8")
                path.chmod(0o755)
        assert run(["history", *flags.split()]) == 2
    error = capsys.readouterr().err
    assert (tmp_path / "ran").exists() == runs
    assert said in error
    assert ("Connection refused" in error) == (runs or "--token" in flags)
