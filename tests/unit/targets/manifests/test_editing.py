"""`--edit`, with no cluster."""

import json
import os
import re

import pytest
import yaml

from kubectl_kproxy.cli import parser, views
from kubectl_kproxy.session import Session

CONFIG = """\
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# tuned
metricsBindAddress: ""  # loopback
"""
CONFIGMAP = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: proxy-config}
data:
  config: |
""" + "".join(f"    {line}\n" for line in CONFIG.splitlines())
DAEMONSET = """\
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy
spec:
  selector: {matchLabels: {app: proxy}}
  template:
    metadata:
      creationTimestamp: null
    spec:
      containers:
        - name: kube-proxy
          image: "registry.k8s.io/kube-proxy:v1.34.3"  # pinned
          command: [kube-proxy, --config=/etc/proxy/config]
          volumeMounts:
            - {name: config, mountPath: /etc/proxy}
      volumes:
        - name: config
          configMap: {name: proxy-config}
"""
CLUSTER = "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\nkubernetesVersion: v1.25.3\n"
KUBEADM = f"{CLUSTER}---\n{CONFIG}---\n# end\n"
BOTH = f"# head\n---\n{CONFIGMAP}---\n{DAEMONSET}"
OBJECTS = list(yaml.safe_load_all(BOTH))
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
METRICS = "set-arg metrics-bind-address=0.0.0.0:10249"


class Said:
    def __init__(self):
        self.lines = []

    def say(self, message):
        self.lines.append(message)

    def finding(self, finding):
        self.lines.append(f"{finding.level}: {finding.message}")

    diff = say


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def run(line, *contents):
        """Return the exit code, all that was printed, and the files as they are afterwards."""
        paths = [tmp_path / f"{number}.yaml" for number in range(len(contents))]
        for path, each in zip(paths, contents, strict=True):
            path.write_bytes(each if isinstance(each, bytes) else each.encode())
        said = Said()
        words = [*line.split(), *(f"--edit={path.name}" for path in paths)]
        report = parser.execute(words, lambda flags, scope: Session(flags, scope, said))
        text = "\n".join([*said.lines, views.render(report, None), report.error, report.hint])
        return report.exit_code, text, [path.read_bytes() for path in paths]

    return run


@pytest.mark.parametrize("text", [CONFIG, CONFIGMAP, KUBEADM, BOTH, BOTH.replace("\n", "\r\n"), BOTH.rstrip()])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_value_changes_and_every_other_byte_stays(edit, text, encoding):
    code, said, (after,) = edit(METRICS, text.encode(encoding))
    assert (code, after) == (0, text.replace('""', "0.0.0.0:10249").encode(encoding))
    assert "checks that need the cluster were skipped" in said
    assert "nothing to do" in edit(METRICS, after)[1]


@pytest.mark.parametrize("text", [json.dumps(LIST, indent=4), yaml.safe_dump(LIST), json.dumps(LIST, indent="\t")])
def test_a_list_is_edited(edit, text):
    code, _, (after,) = edit(f"{METRICS} v=2", text)
    configmap, daemonset = yaml.safe_load(after.replace(b"\t", b" "))["items"]
    assert (code, configmap["data"]["config"]) == (0, CONFIG.replace('""', "0.0.0.0:10249"))
    assert daemonset["spec"]["template"]["spec"]["containers"][0]["command"][-1] == "--v=2"


@pytest.mark.parametrize("config", [CONFIG, CONFIGMAP])
def test_the_objects_may_be_in_several_files(edit, config):
    code, said, after = edit(f"{METRICS} v=2", DAEMONSET, config)
    flagged = DAEMONSET.replace("/config]", '/config, "--v=2"]')
    assert (code, after) == (0, [flagged.encode(), config.replace('""', "0.0.0.0:10249").encode()])
    assert "with no canary" in said


@pytest.mark.parametrize(
    ("line", "old", "new"),
    [
        ("set-image --repository m.example", "registry.k8s.io", "m.example"),
        (
            "set-env A=1",
            "      volumes:",
            "          env:\n          - name: A\n            value: '1'\n      volumes:",
        ),
        (
            "set-resources --limits=memory=1Gi",
            "      volumes:",
            "          resources:\n            limits:\n              memory: 1Gi\n      volumes:",
        ),
    ],
)
def test_the_daemonset_alone_is_enough_for_its_own_fields(edit, line, old, new):
    assert edit(line, DAEMONSET)[::2] == (0, [DAEMONSET.replace(old, new).encode()])


def test_no_proxy_and_apply_start_from_what_the_file_has(edit, tmp_path):
    after = edit("no-proxy remove .a", edit("no-proxy add .a .b", BOTH)[2][0])[2][0]
    assert after.count(b"value: .b\n") == 2
    (tmp_path / "settings.yaml").write_text("args: {profiling: true}")
    assert b"    enableProfiling: true\n" in edit("apply -f settings.yaml", after)[2][0]


REFUSED = {
    "a Helm template": (METRICS, "{{- if .Values.on }}\n" + BOTH + "{{- end }}\n", "is a template"),
    "a template in a string": ("set-env A=1", BOTH.replace("v1.34.3", "{{ .tag }}"), "is a template"),
    "a variable of Flux": (METRICS, CONFIG + "clusterCIDR: ${POD_CIDR}\n", "it contains ${POD_CIDR}"),
    "other objects": (METRICS, "apiVersion: v1\nkind: Service\n", "does not contain kube-proxy: it contains Service"),
    "an empty file": (METRICS, "", "does not contain kube-proxy"),
    "broken YAML": (METRICS, BOTH + "\tx: 1\n", "is not valid YAML: line 32"),
    "a patch for Kustomize": ("set-env A=1", DAEMONSET.replace("image:", "workingDir:"), "lacks image"),
    "a patch with an image": ("set-arg v=1", DAEMONSET.replace("selector", "x"), "probably a patch"),
    "a ConfigMap that nothing loads": (
        METRICS,
        "kind: ConfigMap\nmetadata: {name: kube-proxy-old}\ndata: {x: z}",
        "loads nothing",
    ),
    "a version by its channel": ("set-mode nftables", KUBEADM.replace("v1.25.3", "stable-1.28"), "nftables"),
    "a variable in the image": ("set-image r/kube-proxy:v1.34.1", BOTH.replace("v1.34.3", "${V}"), "variable ${V}"),
    "a fault that the file has": ("set-arg profiling", CONFIG.replace('""', "banana"), "address- --edit 0.yaml"),
    "no config file": ("set-arg profiling-", DAEMONSET, "config file, which is not in 0.yaml"),
    "no DaemonSet": ("set-env A-", CONFIG, "DaemonSet, which is not in 0.yaml"),
    "no kubeconfig": (
        "set-server https://a:1",
        CONFIG + "clientConnection: {kubeconfig: /var/lib/kube-proxy/k}\n",
        "not in 0.yaml",
    ),
    "two config files": (METRICS, f"{BOTH}---\n{CONFIG}", "is in several places"),
    "two DaemonSets": (METRICS, f"{BOTH}---\n{DAEMONSET}", "several DaemonSets"),
    "an option that the version lacks": ("set-mode nftables", KUBEADM, "nftables"),
    "a value that kube-proxy rejects": ("set-arg iptables-min-sync-period=2h", BOTH, "add --force"),
    "a credential": ("set-env HTTPS_PROXY=http://u:hunter2@proxy", BOTH, "would write a credential"),
    "a rollout flag": (f"{METRICS} --soak 1m", BOTH, "cannot be used with --soak"),
    "a file over the limit": (METRICS, BOTH + "#" * 2**20, "over the limit"),
    "Latin-1": (METRICS, b"# \xe9\n" + BOTH.encode(), "line 1: this is not UTF-8"),
}


@pytest.mark.parametrize(("line", "text", "why"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_cause_and_writes_nothing(edit, line, text, why):
    code, said, (after,) = edit(line, text)
    assert (code, after) == (2, text if isinstance(text, bytes) else text.encode())
    assert why in said
    assert "hunter2" not in said


def test_a_patch_names_the_configmap_that_the_file_has(edit):
    said = edit(f"{METRICS} --dry-run -o patch", CONFIGMAP)[1]
    assert "  name: proxy-config\n  namespace: kube-system\ndata:\n  config: |\n" in said


def test_a_dry_run_shows_the_diff_and_writes_nothing(edit):
    code, said, after = edit(f"{METRICS} --dry-run", BOTH)
    assert (code, after) == (0, [BOTH.encode()])
    assert "+metricsBindAddress: 0.0.0.0:10249" in said


def test_the_file_is_replaced_whole_through_a_link_and_keeps_its_mode(edit, tmp_path):
    real = tmp_path / "real"
    real.write_text(CONFIG)
    real.chmod(0o640)
    (tmp_path / "0.yaml").symlink_to(real)
    with real.open() as reader:
        assert edit(METRICS, CONFIG)[0] == 0
        assert reader.read() == CONFIG
    assert ("0.0.0.0" in real.read_text(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.yaml", "real"]


MISTYPED = [
    ('conntrack: {maxPerCore: "0"}', {"conntrack": {"maxPerCore": 0}}),
    ('iptables: {masqueradeAll: "true"}', {"iptables": {"masqueradeAll": True}}),
    ('clientConnection: {qps: "7.5"}', {"clientConnection": {"qps": 7.5}}),
    ('oomScoreAdj: "-998"', {"oomScoreAdj": -998}),
    ("nodePortAddresses: 10.0.0.0/8", {"nodePortAddresses": ["10.0.0.0/8"]}),
    ("mode: IPVS", {"mode": "ipvs"}),
    ('mode: "nftables "', {"mode": "nftables"}),
    ("detectLocalMode: nodecidr", {"detectLocalMode": "NodeCIDR"}),
    ("mode: ebpf", {}),
    ("oomScoreAdj: low", {}),
]


@pytest.mark.parametrize(("line", "meant"), MISTYPED)
def test_the_advice_on_a_mistyped_value_keeps_what_was_meant(edit, line, meant):
    text = f"{CONFIG}{line}\n"
    code, said, _ = edit(METRICS, text)
    assert code == 2
    advice = re.search(r"kubectl kproxy (set-arg \S+) --edit", said)[1]
    code, said, (after,) = edit(advice, text)
    assert (code, yaml.safe_load(after)) == (0, yaml.safe_load(CONFIG) | meant), said
