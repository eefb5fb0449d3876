"""What k3s, RKE2, containerd and the kubelet make of a node's files, and how those are edited."""

import random
import subprocess
import tomllib
from dataclasses import replace

import pytest
import yaml

from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.distributions.rancher import ARGUMENTS, K3S, RKE2, Service, Setup
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Node, Setting
from kubectl_kproxy.syntax import env_file
from kubectl_kproxy.targets.nodefiles import node_files, pause_image, rancher_files, static_pods
from tests.unit.objects import asked

CONFIG = "/etc/rancher/k3s/config.yaml"
VARIABLES = "/etc/k3s.env"
DEFAULTS = "/etc/default/k3s"
OWN = f"{CONFIG}.d/90-kproxy.yaml"
NODE = Node("a", kubelet="v1.34.3+k3s1", kernel="6.1.0", addresses=("10.0.0.1",))


def setup(files, words="", product=K3S):
    files = {name if name.startswith("/") else f"{CONFIG}.d/{name}": text for name, text in files.items()}
    config = "" if "-c" in words else f"--config {CONFIG}"
    unit = (
        f"[Service]\nEnvironment=OWN=1\nExecStart=/old\nExecStart=\nExecStart=/bin/k3s \\\n  agent {config} {words}\n"
    )
    return Setup(product, Service("k3s-agent", unit, (DEFAULTS, VARIABLES)), files)


def planned(found, line):
    return rancher_files.plan(found, NODE, asked(line) if isinstance(line, str) else line, Surroundings())


@pytest.mark.parametrize(
    ("files", "words", "items"),
    [
        ({CONFIG: "kube-proxy-arg: [a]", "1.yaml": "kube-proxy-arg+: b"}, "", "a b"),
        ({CONFIG: "kube-proxy-arg: [a]", "2.yaml": "kube-proxy-arg: [c]", "1.yaml": "kube-proxy-arg+: [b]"}, "", "c"),
        ({"1.YML": "kube-proxy-arg+: [a]", "2.yaml.bak": "kube-proxy-arg: [b]", "3.yaml": ""}, "", "a"),
        ({CONFIG: "\ufeffkube-proxy-arg:\r\n- a\r\n"}, "'--kube-proxy-arg' 'b=1 2' --kube-proxy-arg=c", "a b=1 2 c"),
        (
            {CONFIG: "kube-proxy-arg: [a]", "/x": "kube-proxy-arg: [b]", "/x.d/1.yaml": "kube-proxy-arg+: c"},
            "-c /x",
            "b c",
        ),
        (
            {VARIABLES: "K3S_CONFIG_FILE=/y", "/x": "kube-proxy-arg: [b]", "/y": "kube-proxy-arg: [c]"},
            "--config=/x",
            "c",
        ),
        ({DEFAULTS: "MORE=x", VARIABLES: "MORE='--kube-proxy-arg a'"}, "$MORE --kube-proxy-arg=b${OWN}", "a b1"),
    ],
)
def test_the_items_that_take_effect(files, words, items):
    assert " ".join(setup(files, words).items(ARGUMENTS)) == items


def test_the_arguments_of_an_openrc_script():
    text = "command_args=\"server \\\n\t'--kube-proxy-arg' \\\n\t'v=1' \\\n    >>/var/log/k3s.log 2>&1\"\n"
    found = Setup(K3S, Service("k3s", text, (), is_systemd=False), {})
    assert (found.is_server, found.items(ARGUMENTS), found.config_path) == (True, ["v=1"], CONFIG)


@pytest.mark.parametrize(
    ("files", "line", "written"),
    [
        ({}, "set-arg mode=ipvs", {OWN: "kube-proxy-arg+:\n- proxy-mode=ipvs\n"}),
        ({CONFIG: "kube-proxy-arg: [proxy-mode=ipvs]"}, "set-arg mode=ipvs", {}),
        ({CONFIG: "kube-proxy-arg: [--profiling]"}, "set-arg profiling", {}),
        (
            {CONFIG: "kube-proxy-arg: [kube-api-burst=1]"},
            "set-arg kube-api-burst=2",
            {OWN: "kube-proxy-arg+:\n- kube-api-burst=2\n"},
        ),
        ({OWN: "kube-proxy-arg+:\n- profiling=true\n"}, "set-arg profiling-", {OWN: None}),
        (
            {OWN: "# why\nkube-proxy-arg+: [profiling=true]\nv: 2\n"},
            "set-arg profiling=false",
            {OWN: '# why\nkube-proxy-arg+: ["profiling=false"]\nv: 2\n'},
        ),
        (
            {"zz.yaml": "kube-proxy-arg: [profiling]"},
            "set-arg kube-api-burst=2",
            {f"{CONFIG}.d/zz.yaml.kproxy.yaml": "kube-proxy-arg+:\n- kube-api-burst=2\n"},
        ),
        (
            {"50-rancher.yaml": '{"kube-proxy-arg": ["profiling", "nodeport-addresses=10.0.0.0/8"]}'},
            "set-arg nodeport-addresses=primary",
            {OWN: "kube-proxy-arg:\n- profiling\n- nodeport-addresses=primary\n"},
        ),
        ({CONFIG: "kube-proxy-arg: [profiling]"}, "set-arg profiling-", {OWN: "kube-proxy-arg: []\n"}),
        ({VARIABLES: "T='x'"}, "set-env A=1", {VARIABLES: "T='x'\nA=\"1\"\n"}),
        ({DEFAULTS: "A=0\n", VARIABLES: "T=x\n"}, "set-env A=1", {DEFAULTS: 'A="1"\n'}),
        ({DEFAULTS: "A=0\n", VARIABLES: "A=1\nT=x\n"}, "set-env A-", {DEFAULTS: "", VARIABLES: "T=x\n"}),
    ],
)
def test_where_a_setting_is_written(files, line, written):
    before = setup(files)
    result = planned(before, line)
    assert result.files == written
    is_restated = (written.get(OWN) or "").startswith("kube-proxy-arg:")
    assert any(finding.reason == "ListRestated" for finding in result.findings) == is_restated
    assert planned(replace(before, files={**before.files, **written}), line).files == {}


def test_any_sequence_of_changes_gives_what_was_asked_last():
    rng = random.Random(1)
    values = {"kube-api-burst": ["1", "2"], "nodeport-addresses": ["primary", "10.0.0.0/8"], "profiling": ["true"]}
    for _ in range(40):
        names = rng.sample([CONFIG, "1.yaml", "95.yml"], rng.randint(0, 3))
        items = [f"{name}={rng.choice(values[name])}" for name in rng.sample(list(values), len(names))]
        found = setup({n: f"kube-proxy-arg{rng.choice(['', '+'])}: [{i}]" for n, i in zip(names, items, strict=True)})
        wanted = {name: each[-1] for name, each in rancher_files.configuration(found, NODE).flags.items()}
        for name in rng.choices(list(values), k=4):
            wanted[name] = rng.choice([*values[name], None])
            found = replace(found, files={**found.files, **planned(found, (Setting("arg", name, wanted[name]),)).files})
            flags = rancher_files.configuration(found, NODE).flags
            assert {name: flags.get(name, [None])[-1] for name in wanted} == wanted
            assert len(flags.get("nodeport-addresses", [])) < 2


@pytest.mark.parametrize(("declared", "warns"), [(("profiling=true",), False), ((), True), (None, False)])
def test_an_edit_that_a_restart_would_load_is_named(declared, warns):
    found = setup({CONFIG: "kube-proxy-arg: [profiling]"})
    node = replace(NODE, declared=declared)
    findings = rancher_files.plan(found, node, asked("set-arg kube-api-burst=2"), Surroundings()).findings
    assert any(finding.reason == "OtherEdits" for finding in findings) == warns


def test_rke2_gets_a_variable_for_kube_proxy_alone_and_as_typed():
    before = setup({}, product=RKE2)
    files = planned(before, (Setting("env", "A", "$(B) $$"),)).files
    assert yaml.safe_load(files[OWN]) == {"kube-proxy-extra-env+": ["A=$$(B) $$$$"]}
    assert rancher_files.environment(replace(before, files=files)) == {"A": "$(B) $$"}


@pytest.mark.parametrize(
    ("files", "words", "line", "why"),
    [
        ({}, "--kube-proxy-arg proxy-mode=iptables", "set-arg mode=ipvs", "argument of the unit"),
        ({"1.yaml": "a: ["}, "", "set-arg mode=ipvs", "would stop the service"),
        ({CONFIG: "kube-proxy-arg: [config=/f]"}, "", "set-arg mode=ipvs", "reads /f"),
        ({}, "", "set-arg hostname-override=$(NODE)", "does not expand"),
        ({}, "", "set-env OWN-", "only in the unit"),
        ({}, "", "set-env a.b=1", "cannot have a variable"),
    ],
)
def test_what_cannot_take_effect_is_refused(files, words, line, why):
    with pytest.raises(Refused, match=why):
        planned(setup(files, words), line)


@pytest.mark.parametrize(
    ("product", "line", "objects"),
    [
        (K3S, "set-arg v=4", True),
        (RKE2, "set-arg v=4", False),
        (RKE2, "set-arg healthz-bind-address=0.0.0.0:10257", True),
        (RKE2, "set-arg healthz-bind-address=10.0.0.1", True),
        (RKE2, "set-arg healthz-bind-address=0.0.0.0", False),
        (K3S, "set-arg healthz-bind-address=0.0.0.0:19256", False),
        (K3S, "set-arg metrics-bind-address=0.0.0.0:10250", True),
    ],
)
def test_what_the_service_would_not_survive_is_objected_to(product, line, objects):
    assert any(each.level == "objection" for each in planned(setup({}, product=product), line).findings) == objects


def test_a_shell_reads_a_variable_as_it_was_written():
    rng = random.Random(2)
    values = ["".join(rng.choices("a '\"\\$`(){}#;=\n%", k=rng.randint(0, 12))) for _ in range(200)]
    text = "# it's a comment\nexport KEPT='a b'\n"
    for at, value in enumerate(values):
        text = env_file.put(env_file.put(text, f"V{at}", values[at - 1]), f"V{at}", value)
    printing = "printf '%s\\0' " + " ".join(f'"$V{at}"' for at in range(len(values)))
    shown = subprocess.run(["sh"], input=text + printing, capture_output=True, text=True, check=True).stdout
    assert shown.split("\0")[:-1] == values
    assert list(env_file.read(text).values()) == ["a b", *values]


def test_a_diff_shows_no_credential():
    before = {VARIABLES: "K3S_TOKEN='sesame'", CONFIG: "token: sesame\n"}
    after = {VARIABLES: "K3S_TOKEN='sesame'\nHTTP_PROXY=\"http://u:se same@p:1\"\n", CONFIG: "token: sesame2\n"}
    assert node_files.unified(before, after) == {
        VARIABLES: '+HTTP_PROXY="REDACTED"\n',
        CONFIG: "+(another credential)\n",
    }
    listed = node_files.unified({}, {OWN: "kube-proxy-extra-env+: [A=1, 'TOKEN_2=open sesame']"})
    assert listed == {OWN: "+kube-proxy-extra-env+: [A=1, TOKEN_2=REDACTED]\n"}


@pytest.mark.parametrize(
    ("now", "back"),
    [("a\nb\nNEW\nc\n", "a\nb\nc\n"), ("# top\na\nb\nNEW\nc\nd\n", "# top\na\nb\nc\nd\n"), ("a\nb\nOTHER\nc\n", None)],
)
def test_an_undo_keeps_what_others_have_added_since(now, back):
    arguments = {"f": now}, {"f": "a\nb\nc\n"}, {"f": "a\nb\nNEW\nc\n"}, 1
    if back:
        assert node_files.reversal(*arguments).files == {"f": back}
    else:
        with pytest.raises(Refused, match="edited since"):
            node_files.reversal(*arguments)


MANIFEST = """\
metadata:
  name: kube-apiserver  # ours
spec:
  containers:
  - name: kube-apiserver
    env:
    - name: HTTPS_PROXY
      value: http://proxy:3128
{}    image: a
"""
ENTRY = "    - name: {}\n      value: {}\n"


def test_a_manifest_keeps_its_own_entries_and_every_other_byte():
    def manifest(upper, lower):
        return MANIFEST.format(ENTRY.format("NO_PROXY", upper) + ENTRY.format("no_proxy", lower))

    without = "metadata: {name: etcd}\nspec: {containers: [{name: etcd}]}"
    result = static_pods.plan({"a": manifest("own,gone", "gone,new"), "b": without}, ["new"], ["gone"])
    assert result.files == {"a": manifest("own,new", "new")}


def test_a_manifest_with_a_proxy_and_no_list_gets_one():
    written = static_pods.plan({"a": MANIFEST.format("")}, ["new"], []).files["a"]
    assert static_pods.proxies(yaml.safe_load(written)) == {"HTTPS_PROXY": "http://proxy:3128", "NO_PROXY": "new"}


CRI = '[plugins."io.containerd.grpc.v1.cri"]'
IMAGES = "[plugins.'io.containerd.cri.v1.images'.pinned_images]"
RUNNING = f'version = 2\n{CRI}\nsandbox_image = "old.example/pause:3.9"\n'


def moved(text, flags=None, minor=34, containerd="1.7.0", running=RUNNING):
    node = Node("n", kubelet=f"v1.{minor}.0", runtime_version=containerd)
    files = {"c": text, pause_image.KUBELET_FLAGS: flags}
    return pause_image.plan(files, "c", running, "new.example/k8s", node).files


@pytest.mark.parametrize(
    "text",
    [
        f'version = 2\n# sandbox_image = "old.example/pause:3.9"\n{CRI}\nsandbox_image="old.example/pause:3.9" # x\n',
        f"version = 3\r\n{IMAGES}\r\nsandbox = 'old.example/pause:3.9'\r\n",
        f"version = 2\n[debug]\nlevel = 'info'\n{CRI}\nenable_cdi = true\n",
        f"version = 2\n{CRI[:-1]}.cni]\nbin_dir = '/x'",
        "version = 3\n",
        "[plugins.cri]\n",
        None,
    ],
)
def test_the_pause_image_goes_where_the_version_of_the_file_has_it(text):
    written = moved(text)["c"]
    assert pause_image.image_in(written, "", Node("n")) == "new.example/k8s/pause:3.9"
    assert tomllib.loads(written).get("version") == tomllib.loads(text or "version = 2").get("version")
    lines = (text or "").splitlines()
    assert [line for line in lines if line not in written.splitlines()] == [
        line for line in lines if "old.example" in line and line[0] != "#"
    ]


@pytest.mark.parametrize(("containerd", "table"), [("1.7.27", "cri"), ("2.2.1", "io.containerd.cri.v1.images")])
def test_a_file_with_no_version_is_read_as_that_containerd_reads_it(containerd, table):
    assert list(tomllib.loads(moved("[debug]\n", containerd=containerd)["c"])["plugins"]) == [table]


def test_the_dump_of_an_early_containerd_2_does_not_speak_for_a_version_2_file():
    built_in = f"version = 3\n{IMAGES}\nsandbox = 'registry.k8s.io/pause:3.10'\n"
    assert "new.example/k8s/pause:3.9" in moved(RUNNING, containerd="2.0.5", running=built_in)["c"]
    with pytest.raises(Refused, match="imports"):
        moved(RUNNING, containerd="2.0.6", running=built_in)


def test_the_kubelets_flag_is_changed_where_it_is_and_never_added():
    flags = 'KUBELET_KUBEADM_ARGS="--a=1 --pod-infra-container-image={}"\n'
    assert moved(RUNNING, flags.format("x"))[pause_image.KUBELET_FLAGS] == flags.format("new.example/k8s/pause:3.9")
    assert list(moved(RUNNING, 'KUBELET_KUBEADM_ARGS="--a=1"')) == ["c"]
    with pytest.raises(Refused, match="does not start"):
        moved(RUNNING, flags.format("x"), minor=35)


@pytest.mark.parametrize(
    ("seen", "wrong", "unseen"),
    [
        ({"PATH": "/bin", "A": "1"}, "", ""),
        ({"k3s agent": "", "A": "1"}, "", ""),
        ({"k3s agent": "", "A": "2"}, "A", ""),
        ({"k3s agent": "", "B": "1"}, "", "A"),
        ({"PATH": "/bin"}, "A", ""),
        ({}, "", "A"),
    ],
)
def test_only_the_variable_that_the_process_title_covers_is_unseen(seen, wrong, unseen):
    assert rancher_files.compare_variables(setup({}), setup({VARIABLES: "A=1"}), (), seen) == (wrong, unseen)
