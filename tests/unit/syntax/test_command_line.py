"""Finding and editing flags, however they are wrapped."""

import random
import subprocess

import pytest

from kubectl_kproxy.options.table import BOOLEAN_FLAGS
from kubectl_kproxy.plan import mounts
from kubectl_kproxy.plan.installation import proxy_container
from kubectl_kproxy.syntax import variables
from kubectl_kproxy.syntax.command_line import CommandLine


def line(command, args=(), image="example/kube-proxy:v1.34.3"):
    return CommandLine.find({"command": list(command), "args": list(args), "image": image}, BOOLEAN_FLAGS)


@pytest.mark.parametrize(
    ("command", "args"),
    [
        (["kube-proxy", "--config=/c", "--profiling"], []),
        (["/usr/local/bin/kube-proxy"], ["--config", "/c", "--profiling"]),
        ([], ["--profiling", "--config=/c"]),
        (["/hyperkube", "proxy", "--config=/c", "--profiling=true"], []),
        (["/go-runner"], ["--log-file=/var/log/kube-proxy", "/usr/local/bin/kube-proxy", "--profiling", "--config=/c"]),
        (["/entry.sh", "kube-proxy", "-profiling", "--config=/c"], []),
        (["setpriv", "--no-new-privs", "kube-proxy", "--profiling", "--config=/c"], []),
        ([], ["--also-stdout", "/usr/local/bin/kube-proxy", "--profiling", "--config=/c"]),
        (["/bin/sh", "-c", "exec kube-proxy --config=/c --profiling 1>>/var/log/kube-proxy.log 2>&1"], []),
        (
            ["bash", "-ec"],
            [
                "echo kube-proxy --v=9 # kube-proxy\n"
                "A=1 exec /usr/bin/kube-proxy \\\n  '--config' \"/c\" --profiling | tee x"
            ],
        ),
        (
            [
                "sh",
                "-c",
                "kube-proxy --cleanup; cat <<EOF >x\nit's kube-proxy\nEOF\nkube-proxy --config=/c --profiling",
            ],
            [],
        ),
    ],
)
def test_flags_are_found(command, args):
    assert line(command, args).values() == {"config": ["/c"], "profiling": ["true"]}


def test_a_shell_variable_reads_like_the_kubelets():
    found = line(["bash", "-c", """kube-proxy --hostname-override "${NODE}" --master=$API --log-dir='$HOME'"""])
    assert found.values() == {"hostname-override": ["$(NODE)"], "master": ["$(API)"], "log-dir": ["$HOME"]}


@pytest.mark.parametrize("script", ["kube-proxy $FLAGS", "kube-proxy --v='2", "kube-proxy --v=1 || kube-proxy --v=2"])
def test_flags_that_cannot_be_known(script):
    with pytest.raises(ValueError, match=r"known only when|unclosed quote|more than once"):
        line(["sh", "-c", script])


def test_a_sidecar_is_not_kube_proxy():
    assert line(["sh", "-c", "while true; do conntrack -F; done"]) is None
    assert line([], ["--upstream=x"], "example/kube-rbac-proxy:v1") is None


@pytest.mark.parametrize(
    ("image", "command", "args"),
    [
        ("reloader", [], ["--volume-dir", "/var/lib/kube-proxy", "--webhook=x"]),
        ("watcher", [], ["/var/lib/kube-proxy"]),
        ("kube-proxy", ["sh", "/var/lib/kube-proxy/watch.sh", "--dir", "/var/lib/kube-proxy"], []),
        ("shipper", ["journalctl", "-u", "kube-proxy", "--follow"], []),
        ("kube-proxy", ["sleep", "infinity"], []),
    ],
)
def test_a_container_that_only_mentions_kube_proxy_is_passed_over(image, command, args):
    other = {"name": "other", "image": f"example/{image}:v1", "command": command, "args": args}
    own = {"name": "own", "image": "example/renamed:v1", "command": ["/start", "kube-proxy", "--v=2"]}
    assert proxy_container({"containers": [other, own]}) == own
    # Alone, only a script in kube-proxy's image may be what starts it.
    assert proxy_container({"containers": [other]}) == (other if command[:1] == ["sh"] else None)


@pytest.mark.parametrize(
    ("command", "args", "values", "result"),
    [
        (["kube-proxy", "--a=1", "--z=1"], [], ["2"], (["kube-proxy", "--a=1", "--m=2", "--z=1"], [])),
        (["kube-proxy", "--z=1", "--a=1"], [], ["2"], (["kube-proxy", "--z=1", "--a=1", "--m=2"], [])),
        (["kube-proxy"], ["--z=1"], ["2"], (["kube-proxy"], ["--m=2", "--z=1"])),
        (["kube-proxy", "--a=1"], ["--z=1"], ["2"], (["kube-proxy", "--a=1", "--m=2"], ["--z=1"])),
        ([], ["--z=1"], ["2"], ([], ["--m=2", "--z=1"])),
        (["kube-proxy", "--m", "1", "--z=1"], ["--m=3"], ["2"], (["kube-proxy", "--m=2", "--z=1"], [])),
        (["kube-proxy", "--m=1"], ["--z=1"], [], (["kube-proxy"], ["--z=1"])),
        (["sh", "-c", "kube-proxy --a=1 >log"], [], ["2"], (["sh", "-c", "kube-proxy --a=1 --m=2 >log"], [])),
        (["sh", "-c", "kube-proxy \\\n --m 1 \\\n --z=1"], [], [], (["sh", "-c", "kube-proxy \\\n --z=1"], [])),
    ],
)
def test_a_flag_is_edited_in_its_place(command, args, values, result):
    assert tuple(line(command, args).with_flag("m", values).values()) == result


@pytest.mark.parametrize("seed", range(60))
def test_a_value_stays_one_literal_word_for_a_real_shell(seed, tmp_path):
    rng = random.Random(seed)
    pieces = [*" \t\n'\"\\;&|<>#*?~`$(){}!=é", "$$", "$HOME", "$(id)", "`id`", "; touch x"]
    value = "".join(rng.choices(pieces, k=rng.randint(1, 8)))
    program = tmp_path / "kube-proxy"
    program.write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    program.chmod(0o755)
    command = line(["sh", "-c", f"exec {program} --a=1 2>&1"]).with_flag("m", [value])["command"]
    assert line(command).values()["m"] == [value]
    done = subprocess.run([variables.expand(word, {}) for word in command], capture_output=True, cwd=tmp_path)
    assert done.stdout.decode().split("\0") == ["--a=1", f"--m={value}", ""]


CONFIGMAPS = {"one": {"data": {"a": "", "b": ""}}, "two": {"data": {"a": ""}}}
ONE = {"configMap": {"name": "one"}}
TWO = {"configMap": {"name": "two"}}


def traced(path, *mounted):
    volumes = [{"name": str(at)} | volume for at, (_, volume) in enumerate(mounted)]
    container = {"volumeMounts": [{"name": str(at)} | mount for at, (mount, _) in enumerate(mounted)]}
    file = mounts.trace(path, {"volumes": volumes}, container, CONFIGMAPS)
    return file.configmap, file.key


def test_a_path_is_followed_to_its_key():
    assert traced("/p-config/a", ({"mountPath": "/p/"}, ONE), ({"mountPath": "/p-config/"}, TWO)) == ("two", "a")
    assert traced("/p/q/a", ({"mountPath": "/p"}, ONE), ({"mountPath": "/p/q"}, TWO)) == ("two", "a")
    assert traced("/etc/f", ({"mountPath": "/etc/f", "subPath": "b"}, ONE)) == ("one", "b")
    renamed = {"configMap": {"name": "one", "items": [{"key": "b", "path": "d/a"}]}}
    assert traced("/p/d/a", ({"mountPath": "/p"}, renamed)) == ("one", "b")
    assert traced("/p/b", ({"mountPath": "/p"}, {"projected": {"sources": [ONE, {"secret": {}}, TWO]}})) == ("one", "b")


@pytest.mark.parametrize(
    ("path", "volume", "reason"),
    [
        ("/q/a", ONE, "not on a volume"),
        ("/p/c", ONE, "not a key of configmap one"),
        ("/p/a", {"emptyDir": {}}, "emptyDir volume"),
    ],
)
def test_a_path_that_leads_nowhere(path, volume, reason):
    with pytest.raises(LookupError if "not a key" in reason else ValueError, match=reason):
        traced(path, ({"mountPath": "/p"}, volume))
