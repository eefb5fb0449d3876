"""Installations in which kube-proxy's settings are in more than one place, or out of sight."""

import pytest

from kubectl_kproxy.distributions import upgrades
from kubectl_kproxy.plan import edits
from kubectl_kproxy.syntax.image import Image
from tests.unit.objects import changes, kubeadm, planned, said

FLAGS = ["--conntrack-max-per-core=0", "--init-only", "--proxy-mode=iptables"]


def with_init(*command, version="v1.34.3"):
    installation = kubeadm(version=version)
    init = {"name": "setup", "image": f"other.example/kube-proxy:{version}", "command": list(command)}
    installation.workload["spec"]["template"]["spec"]["initContainers"] = [init]
    return installation


def rendered(*flags):
    installation = kubeadm(flags=flags)
    installation.workload["spec"]["template"]["spec"]["volumes"][0] = {"name": "kube-proxy", "emptyDir": {}}
    return installation


@pytest.mark.parametrize("command", [["kube-proxy", *FLAGS], ["sh", "-c", " ".join(["exec kube-proxy", *FLAGS])]])
@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ("mode=ipvs", {"proxy-mode": ["ipvs"]}),
        (
            "conntrack-max-per-core=65536 conntrack-min=1024",
            {"conntrack-max-per-core": ["65536"], "conntrack-min": ["1024"]},
        ),
        ("conntrack-max-per-core-", {"conntrack-max-per-core": None}),
        ("profiling=true", {}),
    ],
)
def test_an_init_container_that_sets_up_the_kernel_follows(command, words, flags):
    before = with_init(*command)
    plan = planned(before, f"set-arg {words}")
    assert {edit.place.path[0]: edit.after for edit in plan.edits if edit.place.owner == "setup"} == flags
    assert plan.target.container == before.container and plan.target.configmaps != before.configmaps
    assert not planned(plan.target, f"set-arg {words}").edits
    assert edits.backward(plan.target, plan.edits)[0].template == before.template


def test_the_init_container_gets_the_image_and_the_alpha_gate_too():
    image = "registry.example/kube-proxy:v1.34.2"
    spec = planned(with_init("kube-proxy", *FLAGS), f"set-image {image}").target.template["spec"]
    assert [each["image"] for each in (*spec["initContainers"], *spec["containers"])] == [image, image]
    alpha = with_init("kube-proxy", *FLAGS, version="v1.30.3")
    assert changes(alpha, "set-arg mode=nftables")["--feature-gates"] == ["NFTablesProxyMode=true"]


def test_an_init_container_with_a_file():
    same, own = (
        with_init("kube-proxy", "--init-only", f"--config={at}/config.conf") for at in ("/var/lib/kube-proxy", "/own")
    )
    assert changes(same, "set-arg mode=ipvs") == changes(own, "set-arg mode=ipvs") == {"mode": "ipvs"}
    assert "from its own file" in said(own, "set-arg mode=ipvs")
    assert "from its own file" not in said(same, "set-arg mode=ipvs")


def test_beside_a_rendered_file_only_a_flag_that_beats_it_is_set():
    server = "https://api.example:6443"
    assert changes(rendered(), "set-arg v=4") == {"--v": ["4"]}
    assert changes(rendered("--v=4"), "set-arg v-") == {"--v": None}
    assert said(rendered(), "set-arg v=-1").startswith("refused: invalid value")
    assert said(rendered(), "set-arg profiling=true").startswith("refused: cannot find the settings")
    assert said(rendered(), f"set-server {server}").endswith(f"set-arg master={server}")
    assert changes(rendered(), f"set-arg master={server}") == {"--master": [server]}
    assert changes(rendered("--master=https://old.example"), f"set-server {server}") == {"--master": [server]}


@pytest.mark.parametrize(
    ("tag", "minor"),
    [
        ("kube-proxy-v1.22.4", 22),
        ("v1.31.2-eksbuild.1", 31),
        ("fips_1.30.1", 30),
        ("v1.29.4-build-1.2.3", 29),
        ("nightly", None),
    ],
)
def test_the_version_in_a_tag(tag, minor):
    version = Image.parse(f"registry.example/all:{tag}").version
    assert (version.minor if version.readable else None) == minor


@pytest.mark.parametrize(
    ("daemonset", "configmaps", "is_reached"),
    [
        ("kube-system/kube-proxy", {"kube-proxy": {}}, True),
        ("kube-system/proxy", {"kube-proxy": {}}, False),
        ("network/kube-proxy", {"kube-proxy": {}}, False),
        ("kube-system/kube-proxy", {}, False),
        (
            "kube-system/kube-proxy",
            {"kube-proxy": {}, "kubeadm-config": {"data": {"ClusterConfiguration": "proxy: {disabled: true}"}}},
            False,
        ),
    ],
)
def test_which_kube_proxy_a_kubeadm_upgrade_writes(daemonset, configmaps, is_reached):
    assert upgrades.reaches(daemonset, configmaps) is is_reached
