"""Settings in each distribution's own format."""

from dataclasses import replace

import pytest
import yaml

from kubectl_kproxy.checks.no_daemonset import refuse_without_daemonset
from kubectl_kproxy.distributions import forms, table
from kubectl_kproxy.distributions.request import FormRequest
from kubectl_kproxy.model import Setting, Version
from kubectl_kproxy.plan import durability
from kubectl_kproxy.syntax.credentials import redact_manifest
from tests.unit.objects import NODES, asked, from_file, planned, talos

SETTINGS = asked("set-arg mode=nftables masquerade-all feature-gates=A=true profiling-") + asked("set-env X=1")
FLAGS = {"proxy-mode": "nftables", "masquerade-all": "true", "feature-gates": "A=true"}
FIELDS = {"nftables": {"masqueradeAll": True}, "featureGates": {"A": True}}
ARGUMENTS = [f"{name}={value}" for name, value in FLAGS.items()]


def request(settings=SETTINGS, **more):
    return FormRequest(
        settings, Version.parse("v1.34.3"), Version.parse("v1.34.3"), **{"image": "r/kube-proxy:v1.34.3"} | more
    )


@pytest.mark.parametrize(
    ("form", "flags_only", "document", "step"),
    [
        (forms.k3s, True, {"kube-proxy-arg+": ARGUMENTS}, "systemctl restart k3s-agent"),
        (forms.rke2, True, {"kube-proxy-arg+": ARGUMENTS, "kube-proxy-extra-env+": ["X=1"]}, "restart rke2-server"),
        (
            forms.talos,
            True,
            {
                "cluster": {
                    "proxy": {"mode": "nftables", "extraArgs": {"masquerade-all": "true", "feature-gates": "A=true"}}
                }
            },
            "--to 1.34.3",
        ),
        (
            forms.talos,
            False,
            {
                "apiVersion": "v1alpha1",
                "kind": "KubeProxyConfig",
                "image": "r/kube-proxy:v1.34.3",
                "mode": "nftables",
                "config": FIELDS,
            },
            "upgrade-k8s",
        ),
        (
            forms.kubeadm,
            False,
            {
                "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
                "kind": "KubeProxyConfiguration",
                "mode": "nftables",
                **FIELDS,
            },
            "kubeadm init",
        ),
    ],
)
def test_a_form_is_a_valid_file_with_its_commands(form, flags_only, document, step):
    result = form(request(flags_only=flags_only))
    assert yaml.safe_load(str(result)) == document
    assert step in "\n".join(result.steps)
    assert [reason.split()[0] for reason in result.left_out] == (
        ["profiling-"] if form is forms.rke2 else ["profiling-", "X=1"]
    )


@pytest.mark.parametrize("row", [*table.DISTRIBUTIONS, *table.OWNERS], ids=lambda row: row.name)
def test_no_setting_is_dropped_in_silence(row):
    settings = asked("set-arg ipvs-tcp-timeout=917s kube-api-burst=918 nftables.masqueradeBit=19") + asked(
        "set-env A_proxy=920"
    )
    text = str(row.form(request(settings + asked("set-server https://a:921") + asked("set-image --repository r922"))))
    assert [number for number in ("917", "918", "19", "920", "921", "922") if number not in text] == []


def test_the_eks_add_on_takes_resources_and_annotations():
    text = "{container: {resources: {limits: {memory: 1Gi, ephemeral-storage: 1Gi}}}, pod: {annotations: {a.b/c: d}}}"
    form = forms.eks(request(from_file(text)))
    assert yaml.safe_load(str(form)) == {"resources": {"limits": {"memory": "1Gi"}}, "podAnnotations": {"a.b/c": "d"}}
    assert ["ephemeral-storage" in reason for reason in form.left_out] == [True]


def test_text_cannot_break_out_of_a_comment():
    result = forms.k3s(request((Setting("env", "A", "1\nb: 2\u2028c: 3"), *asked("set-arg profiling"))))
    assert yaml.safe_load(str(result)) == {"kube-proxy-arg+": ["profiling=true"]}


def test_a_form_names_the_gates_that_are_set_already():
    line = "set-arg feature-gates=New=true"
    target = planned(talos("--feature-gates=Old=true"), line).target
    assert (
        "feature-gates: Old=true,New=true"
        in forms.talos(durability.make_form_request(asked(line), target, target.version)).document
    )


def refusal(line, kubelet="v1.34.3+k3s1", kernel="6.1.0"):
    nodes = [replace(node, kubelet=kubelet, kernel=kernel) for node in NODES]
    return refuse_without_daemonset({f"kubelet:{kubelet}"}, "it is embedded", asked(line) if line else (), nodes)


def test_what_k3s_cannot_take_gets_no_recipe():
    assert "the kubelet's port" in refusal("set-arg metrics-bind-address=0.0.0.0:10250").message
    assert "needs Linux 5.13" in refusal("set-arg mode=nftables", kernel="5.4.0").message
    for line in ("set-server https://a.example", "set-arg metrics-bind-address=$(POD_IP):10249"):
        assert "Not exported" in refusal(line).hint
        assert "systemctl" not in refusal(line).hint


@pytest.mark.parametrize(
    ("line", "way"),
    [("set-env A=1", "k3s.service.env"), ("set-arg mode-", "remove the setting where"), ("", "kube-proxy-arg")],
)
def test_what_k3s_takes_only_by_hand_comes_with_the_restart(line, way):
    assert way in refusal(line).hint
    assert "systemctl restart k3s" in refusal(line).hint


@pytest.mark.parametrize(("minor", "is_needed"), [(29, True), (30, True), (31, False)])
def test_a_recipe_for_alpha_nftables_has_the_gate(minor, is_needed):
    hint = refusal("set-arg mode=nftables", f"v1.{minor}.5+k3s1").hint
    assert ("- feature-gates=NFTablesProxyMode=true" in hint) == is_needed


def test_talos_keeps_an_older_image_without_downgrading_the_cluster():
    line = "set-image r/kube-proxy:v1.33.5"
    form = forms.talos(
        durability.make_form_request(asked(line), planned(talos(), line).target, Version.parse("v1.34.3"))
    )
    assert yaml.safe_load(form.document) == {"cluster": {"proxy": {"image": "r/kube-proxy:v1.33.5"}}}
    assert "talosctl get manifests" in str(form)
    assert "talosctl upgrade-k8s" not in str(form)


def test_talos_is_told_to_keep_a_moved_repository():
    text = str(forms.talos(request(asked("set-image --repository mirror.example/k8s"))))
    assert "--proxy-image mirror.example/k8s/kube-proxy \\" in text
    assert [
        flag for flag in ("--upgrade-kubelet=false", "--apiserver-image", "--scheduler-image") if flag not in text
    ] == []


@pytest.mark.parametrize(
    ("form", "line", "document", "words"),
    [
        (
            forms.k3s,
            "set-arg v=4 profiling",
            {"kube-proxy-arg+": ["profiling=true"], "v": 4},
            "apply to all its components",
        ),
        (forms.k3s, "set-arg logging-format=json", None, "would stop k3s"),
        (
            forms.k3s,
            "set-arg nodeport-addresses=primary",
            {"kube-proxy-arg+": ["nodeport-addresses=primary"]},
            "add up",
        ),
        (forms.rke2, "set-arg v=4", {"kube-proxy-arg+": ["v=4"]}, "agents first"),
        (forms.rke2, "set-arg healthz-bind-address=0.0.0.0:1", None, "would kill"),
        (forms.rke2, "set-image r/kube-proxy:v1.34.1", {"kube-proxy-image": "r/kube-proxy:v1.34.1"}, "rke2-agent"),
        (forms.microk8s, "set-arg v=4", "--v=4", "every component"),
        (forms.microk8s, "set-arg hostname-override=a$b", None, "does not allow quotes, spaces or $"),
        (
            forms.eks,
            "set-arg mode=ipvs",
            {"mode": "ipvs"},
            "restart\n# Then verify the nodes: kubectl kproxy verify proxy-",
        ),
        (forms.eks, "set-arg profiling", None, "NONE the next update can then fail"),
        (forms.self_managed_eks, "set-arg mode=ipvs", None, "there is no add-on to update"),
        (
            forms.k0s,
            "set-arg metrics-bind-address=::",
            {"spec": {"network": {"kubeProxy": {"metricsBindAddress": "[::]:10249"}}}},
            "kubectl kproxy restart",
        ),
    ],
)
def test_a_form_avoids_what_its_distribution_does_not_survive(form, line, document, words):
    text = str(form(request(asked(line))))
    assert yaml.safe_load(text) == document
    assert words in text


@pytest.mark.parametrize(
    "form", ["talos", "k3s", "rke2", "microk8s", "rke1", "eks", "aks", "k0s", "kops", "gardener", "openshift"]
)
def test_a_form_for_a_running_cluster_has_its_way_back(form):
    assert "To roll back" in str(getattr(forms, form)(request(asked("set-arg mode=ipvs"))))


def test_the_refusal_on_k3s_offers_the_way_to_the_nodes_only_where_that_works():
    assert "--via ssh" in refusal("set-arg mode=ipvs").hint
    assert "--via" not in refusal("set-server https://a.example").hint


@pytest.mark.parametrize(
    ("key", "text", "hidden"),
    [
        ("API_TOKEN", "sesame", "REDACTED"),
        ("HTTPS_PROXY", "u:sesame@proxy", "REDACTED"),
        ("tls.key", "-----BEGIN\nsesame\n-----END\n", "REDACTED"),
        (
            "kubeconfig",
            "users:\n- user:\n    token: >-\n      sesame\n    as: a\n",
            "users:\n- user:\n    token: REDACTED\n    as: a\n",
        ),
        ("kubeconfig", '{"server":"https://a:6443","name":"a@b"}', '{"server":"https://a:6443","name":"a@b"}'),
    ],
)
def test_placeholders_in_exported_configmaps(key, text, hidden):
    assert redact_manifest({"kind": "ConfigMap", "data": {key: text}})["data"] == {key: hidden}
