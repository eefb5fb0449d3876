"""`--contexts`, with real clusters."""

import json
import signal
import socket
from contextlib import closing

import pytest
import yaml

from tests.harness import several, traffic, users
from tests.harness.node import API_ADDRESS
from tests.harness.plugin import contents, deliver, finish, written
from tests.harness.sandbox import wait_for

CHANGE = "set-arg healthz-bind-address=0.0.0.0:19256"


def states(result):
    return [(each["context"], each["state"], each["exitCode"]) for each in result.json["clusters"]]


@pytest.mark.unprobed
def test_a_change_that_fails_on_the_second_cluster_reports_both_truthfully(cluster, kproxy, tmp_path):
    with several.two_clusters(cluster, tmp_path) as (other, env):
        original = contents(other)
        other.kubectl("label daemonset kube-proxy kustomize.toolkit.fluxcd.io/name=infra")
        result = kproxy.refuses(f"{CHANGE} --contexts prod-a,prod-b -o json", env=env)
        assert states(result) == [("prod-a", "checked", 0), ("prod-b", "refused", 2)]
        other.kubectl("label daemonset kube-proxy kustomize.toolkit.fluxcd.io/name-")

        with traffic.listening(other.nodes["node1"], ("0.0.0.0", 19256)):
            before = written(cluster)
            result = kproxy(f"{CHANGE} --contexts prod-b,prod-a -o json", exits=3, env=env)
            assert states(result) == [("prod-b", "failed", 3), ("prod-a", "untouched", None)]
            assert written(cluster) == before
            result = kproxy(f"{CHANGE} --contexts 'prod-*' -o json", exits=4, env=env)
        assert states(result) == [("prod-a", "done", 0), ("prod-b", "failed", 3)]
        assert contents(other) == original
        assert all(cluster.fetch(node.address, 19256, "/healthz") for node in cluster.nodes.values())
        checked = kproxy("verify healthz-bind-address=0.0.0.0:19256 --contexts 'prod-*' -o json", exits=1, env=env)
        assert states(checked) == [("prod-a", "ok", 0), ("prod-b", "failed", 1)]

        onwards, back = (line.partition("kubectl kproxy ")[2] for line in result.json["hint"].splitlines())
        assert states(kproxy(onwards, env=env)) == [("prod-b", "done", 0)]
        kproxy(back, env=env)
        assert all(cluster.fetch(node.address, 10256, "/healthz") for node in cluster.nodes.values())

        before = written(other)
        process = kproxy.start("set-arg v=2 --soak 1m --contexts prod-a,prod-b -o json", env=env)
        wait_for(lambda: "node1 (canary): watching" in process.stderr.readline(), "the soak")
        deliver(process, signal.SIGINT)
        assert states(finish(process, 3)) == [("prod-a", "failed", 3), ("prod-b", "untouched", None)]
        assert written(other) == before


def test_a_cluster_that_hangs_holds_up_no_other_and_logins_take_turns(sim, sim_kproxy, tmp_path):
    account = users.account(sim, "look")
    answer = {"status": {"token": sim.kubectl(f"create token {account}").strip()}}
    script = f"echo begin >> {tmp_path}/logins; sleep 0.3; echo end >> {tmp_path}/logins; echo '{json.dumps(answer)}'"
    login = users.config(sim, {"exec": {"command": "sh", "args": ["-c", script]}})
    with sim.network():
        mute = socket.create_server((API_ADDRESS, 0))
    with closing(mute):
        hanging = users.config(sim, {"token": "t"}, f"https://{API_ADDRESS}:{mute.getsockname()[1]}")
        env = several.kubeconfig(tmp_path / "config", hangs=hanging, a1=login, a2=login, a3=login)
        settings = yaml.safe_dump({"args": {"profiling": "false"}})
        result = sim_kproxy("diff -f - --contexts 'hangs,a*' -o json", exits=5, stdin=settings, env=env)
        assert states(result) == [("hangs", "unknown", 2), *((name, "ok", 0) for name in ("a1", "a2", "a3"))]
        assert result.err.splitlines()[-1] == "hangs: unknown"
        assert all(each["server"].startswith("https://") for each in result.json["clusters"])
        assert (tmp_path / "logins").read_text().split() == ["begin", "end"] * 3
        settings = yaml.safe_dump({"args": {"profiling": "true"}})
        result = sim_kproxy("diff -f - --contexts hangs,a1 --request-timeout 2s", exits=1, stdin=settings, env=env)
        assert "differs in profiling=true" in result.out
    assert 'matches "b*"' in sim_kproxy("status --contexts 'a1,b*'", exits=2, env=env).err
    assert "banana" in sim_kproxy("verify v=banana --contexts 'a*'", exits=2, env=env).err
