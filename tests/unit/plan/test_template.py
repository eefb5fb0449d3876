"""The rest of the pod template: its settings, edits and checks."""

import copy
import json
import random
import re
from dataclasses import replace

import pytest

import toolchain
from kubectl_kproxy.checks import plan_review
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Reading
from kubectl_kproxy.plan import (
    comparison,
    difference,
    durability,
    edits,
    planner,
    reversal,
    settings_file,
    template_settings,
    wanted,
)
from kubectl_kproxy.record import format as record
from kubectl_kproxy.record.history import Change, Record
from kubectl_kproxy.syntax import go_yaml
from tests.unit.objects import NODES, asked, eks, from_file, kubeadm, said, talos

EXAMPLE = re.search(r"(?s)```yaml\n(.*?)```", (toolchain.ROOT / "docs/settings.md").read_text())[1]
EDITS = [
    "container: {resources: {limits: {memory: 256Mi}, requests: {cpu: 0.1}}}",
    "container: {livenessProbe: {httpGet: {path: /livez, port: 10256}}}",
    "container: {securityContext: {capabilities: {add: [NET_ADMIN]}}}",
    "container: {volumeMounts: [{mountPath: /run/xtables.lock, $patch: delete}, {name: a, mountPath: /a.b}]}",
    "pod: {volumes: [{name: xtables-lock, $patch: delete}, {name: a, emptyDir: {}}]}",
    "pod: {annotations: {prometheus.io/port: 10249, empty: ''}, labels: {team: 'no'}}",
    "pod: {nodeSelector: {kubernetes.io/os: null}, priorityClassName: null}",
    "pod: {tolerations: [{key: a, operator: Exists}, {operator: Exists}]}",
    "pod: {initContainers: [{name: modules, image: busybox, command: [modprobe, ip_vs]}]}",
    "env: {A: {valueFrom: {secretKeyRef: {name: proxy, key: url}}}, B: {value: '$$(A)'}}",
]


def stored(made, settings):
    text = record.encode(Record().with_success(Change(1, "apply", "", 1.0, edits=tuple(made), settings=settings)))
    return record.decode(text, "it"), json.loads(text)["format"]


@pytest.mark.parametrize("text", [*EDITS, EXAMPLE])
@pytest.mark.parametrize("layout", [kubeadm, talos])
def test_each_kind_is_written_once_recorded_exported_and_undone_exactly(layout, text):
    before = patched(layout(), resources={})
    settings = from_file(text)
    untouched = copy.deepcopy(before.workload)
    plan = planner.plan(before, settings)
    assert plan.edits
    assert before.workload == untouched
    assert planner.plan(plan.target, settings).edits == []
    opened, number = stored(plan.edits, settings)
    assert (opened.wanted, number) == (settings, 2)
    assert from_file(go_yaml.dump(settings_file.document(opened.wanted))) == settings
    assert edits.forward(before, opened.changes[0].edits)[0].template == plan.target.template
    undo = reversal.plan(plan.target, opened.changes[0].edits, 1)
    assert (undo.target.workload, undo.target.configmaps) == (before.workload, before.configmaps)
    assert edits.forward(plan.target, undo.edits)[0].workload == before.workload


def test_an_undo_keeps_what_others_have_added_beside_it():
    ours = planner.plan(
        kubeadm(), from_file("pod: {annotations: {a: ours}}\ncontainer: {resources: {limits: {cpu: 1}}}")
    )
    theirs = from_file("pod: {annotations: {b: theirs}}\ncontainer: {resources: {limits: {memory: 1Gi}}}")
    restored = reversal.plan(planner.plan(ours.target, theirs).target, ours.edits, 1).target
    assert restored.workload == planner.plan(kubeadm(), theirs).target.workload


def test_what_the_server_fills_in_or_respells_is_no_difference():
    probe = {"httpGet": {"path": "/livez", "port": 10256, "scheme": "HTTP"}, "periodSeconds": 10, "timeoutSeconds": 1}
    live = kubeadm(livenessProbe=probe, resources={"limits": {"memory": "1Gi", "cpu": "500m"}})
    text = "container: {livenessProbe: {httpGet: {path: /livez, port: 10256}%s}, resources: {limits: {%s}}}"
    assert wanted.missing(live, from_file(text % ("", "memory: 1024Mi, cpu: 0.5"))) == ()
    different = wanted.missing(live, from_file(text % (", periodSeconds: 5", "memory: 1G")))
    assert [setting.name for setting in different] == ["livenessProbe", "resources.limits.memory"]


def test_a_credential_in_the_template_is_hidden_and_still_found_in_place():
    settings = from_file(
        "pod: {annotations: {a/api-token: hunter1}, "
        "containers: [{name: s, image: s, env: [{name: TOKEN, value: hunter2}]}]}\n"
        "env: {API_TOKEN: {value: 'hunter3$$(A)'}}"
    )
    plan = planner.plan(kubeadm(), settings)
    opened, _ = stored(plan.edits, settings)
    exported = go_yaml.dump(settings_file.document(durability.without_credentials(settings)))
    assert "hunter" not in f"{opened}{exported}{difference.unified(kubeadm(), plan.target)}"
    for hidden in (opened.wanted, from_file(exported)):
        assert wanted.sort_out(plan.target, hidden).withheld == ()
        assert wanted.sort_out(kubeadm(), hidden).withheld == hidden


@pytest.mark.parametrize(
    ("requests", "limits", "result"),
    [
        (["cpu=100m,memory=64Mi"], ["memory=1e9"], "requests.cpu=100m requests.memory=64Mi limits.memory=1e9"),
        (["cpu=0"], ["memory-", "cpu=2"], "requests.cpu- limits.memory- limits.cpu=2"),
        ([], ["memory=256m"], "did you mean 256Mi"),
        ([], ["memory=256MB"], "expected a quantity"),
        ([], ["memory=-1"], "expected a quantity"),
        ([], ["mem=1Gi"], 'no resource "mem"'),
        (["100m"], [], "has no value"),
        (["cpu=1,cpu=2"], [], "given twice"),
        ([], [], "needs --requests or --limits"),
    ],
)
def test_resources_as_kubectl_spells_them(requests, limits, result):
    try:
        found = " ".join(str(s).removeprefix("resources.") for s in template_settings.from_resources(requests, limits))
    except Refused as error:
        assert result in f"{error.message} {error.hint}"
    else:
        assert found == result


def test_a_password_given_as_the_secret_is_not_repeated():
    with pytest.raises(Refused) as error:
        template_settings.from_secret(["A"], "hunter!")
    assert "hunter" not in error.value.message


def probe(**action):
    return json.dumps({"container": {"livenessProbe": {"httpGet": {"path": "/livez", "port": 10256} | action}}})


POOLS = [
    replace(NODES[0], labels={"kubernetes.io/os": "linux", "pool": "a"}),
    replace(NODES[1], labels={"kubernetes.io/os": "linux"}, taints=(("gpu", "", "NoSchedule"),)),
    replace(NODES[2], labels={"kubernetes.io/os": "linux"}, taints=(("spot", "", "NoExecute"),)),
]
USE = {name: Reading(0, {}, {}, memory=size * 2**20, cpu_seconds=size) for name, size in (("node1", 40), ("node2", 90))}
SECRET = "env: {HTTPS_PROXY: {valueFrom: {secretKeyRef: {name: a, key: b}}}%s}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pod: {nodeSelector: {pool: a}}", "objection: kube-proxy would be removed from 2 nodes: node2 and node3"),
        ("pod: {tolerations: [{key: gpu, operator: Exists}]}", "would be removed from 1 node: node3"),
        ("pod: {tolerations: [{key: spot, operator: Exists}]}", "objection: a new kube-proxy pod would not tolerate"),
        ("pod: {tolerations: [{key: gpu}, {key: spot}]}", "warning: kube-proxy would no longer tolerate every taint"),
        ("pod: {tolerations: [{key: gpu}, {operator: Exists}]}", ""),
        ("pod: {hostNetwork: false}", "objection: without hostNetwork"),
        ("pod: {priorityClassName: low}", "warning: without the priority"),
        ("pod: {volumes: [{name: kube-proxy, configMap: {name: b}}]}", "objection: kube-proxy would read its settings"),
        ("pod: {containers: [{name: kube-proxy, image: a}]}", "refused: kube-proxy is kube-proxy's own container"),
        (
            "container: {resources: {limits: {memory: 64Mi}}}",
            "64Mi, is below what kube-proxy uses on node2: up to 90Mi",
        ),
        ("container: {resources: {limits: {cpu: 50m}}}", "uses on node2: up to 90m on average"),
        ("container: {resources: {limits: {memory: 128Mi, cpu: 100m}}}", ""),
        (
            "container: {resources: {limits: {cpu: 1}, requests: {cpu: 2}}}",
            "refused: the cpu request, 2, would be above",
        ),
        (probe(), ""),
        (probe(port=10249, path="/healthz", host="127.0.0.1"), ""),
        (probe(port=8080), "objection: the livenessProbe would fail on every node: kube-proxy does not listen"),
        (probe(port="health"), "does not listen on port health"),
        (probe(port=10249, path="/healthz"), "listens on port 10249 only at 127.0.0.1"),
        (probe(path="/readyz"), "has no /readyz on port 10256"),
        (probe(scheme="HTTPS"), "serves plain HTTP"),
        (probe(path="/healthz"), "warning: /healthz also fails while a node is being deleted"),
        ("args: {healthz-bind-address: '0.0.0.0:10257'}\n" + go_yaml.dump(json.loads(probe(port=10257))), ""),
        (SECRET % "", "objection: kube-proxy would reach the API server (https://192.0.2.100:6443) through the proxy"),
        (SECRET % ", NO_PROXY: 192.0.2.100", ""),
        ("env: {NODE_NAME: {valueFrom: {fieldRef: {fieldPath: metadata.name}}}}", "command line depends on NODE_NAME"),
    ],
)
def test_checks(text, expected):
    result = said(kubeadm(), from_file(text), nodes=POOLS, readings=USE, now=1000)
    assert expected in result if expected else result == ""


def patched(live, **changes):
    result = copy.deepcopy(live.workload)
    result["spec"]["template"]["spec"]["containers"][0] |= changes
    return replace(live, workload=result)


KUBEADM = kubeadm().container["command"]


@pytest.mark.parametrize(
    ("live", "changes", "expected"),
    [
        (kubeadm(), {"args": ["--v=4"], "image": "a/kube-proxy:v1.34.4"}, ["image=a/kube-proxy:v1.34.4", "v=4"]),
        (kubeadm(env=[("A", "1")]), {"env": [{"name": "B", "value": "$$$$"}]}, ["B=$$", "NODE_NAME-", "A-"]),
        (kubeadm(), {"command": KUBEADM[::2]}, ["config-"]),
        (kubeadm(), {"args": ["--metrics-bind-address=0.0.0.0"]}, "would ignore the flag --metrics-bind-address"),
        (kubeadm(), {"args": ["--v=banana"]}, 'invalid value "banana"'),
        (kubeadm(), {"args": ["--cleanup"]}, "cleanup cannot be set"),
        (kubeadm(), {"args": ["--config=/other"]}, "config cannot be set"),
        (kubeadm(), {"args": ["--nonesuch=1"]}, 'no option "nonesuch"'),
        (kubeadm(), {"command": ["nice", *KUBEADM]}, "changes how kube-proxy is started"),
        (kubeadm(), {"name": "other"}, "removes the container kube-proxy"),
        (
            eks(),
            {"command": [*eks().container["command"][:2], eks().container["command"][2].replace("=2", "=3")]},
            ["v=3"],
        ),
    ],
)
def test_a_patch_becomes_the_settings_of_the_other_commands(live, changes, expected):
    if isinstance(expected, list):
        assert list(map(str, comparison.interpret_patch(live, patched(live, **changes)))) == expected
    else:
        with pytest.raises(Refused, match=expected):
            comparison.interpret_patch(live, patched(live, **changes))


def test_a_patch_of_flags_gives_the_flags_that_it_names():
    live = talos("--feature-gates=A=true,B=true", "--profiling=true")
    target = patched(live, command=talos("--feature-gates=B=true,C=false", "--proxy-mode=ipvs").container["command"])
    assert planner.plan(live, comparison.interpret_patch(live, target)).target.line.values() == target.line.values()


def test_a_flag_that_a_patch_removes_leaves_the_files_value():
    live = kubeadm(more="logging: {verbosity: 2}\n", flags=["--v=4"])
    result = planner.plan(live, comparison.interpret_patch(live, patched(live, command=KUBEADM))).target
    assert (result.container["command"], result.configmaps) == (KUBEADM, live.configmaps)


def test_a_patch_outside_the_template():
    live = kubeadm()
    slower = replace(live, workload=live.workload | {"spec": live.workload["spec"] | {"minReadySeconds": 5}})
    with pytest.raises(Refused, match=r"spec\.minReadySeconds, which is outside"):
        comparison.interpret_patch(live, slower)


def test_a_variable_is_one_subject_whatever_its_source():
    secret = template_settings.from_secret(["A"], "proxy/url")
    assert Record(asked("set-env A=1")).with_success(Change(1, "", "", 1.0, settings=secret)).wanted == secret


def mutated(draw, value):
    """With one value, at any depth, replaced by something of another shape."""
    if not value or not isinstance(value, dict | list) or draw.random() < 0.2:
        return draw.choice([None, 1, 1.5, True, "", "a", [], [1], [None], {}, {"a": 1}, [{}], [[]]])
    key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    result = copy.copy(value)
    result[key] = mutated(draw, value[key])
    return result


def test_a_file_of_any_shape_is_planned_or_refused():
    terms = "{nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Gt, values: ['1']}]}]}"
    more = [
        f"pod: {{affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {terms}}}}}}}",
        "pod: {volumes: [{name: kube-proxy, projected: {sources: [{configMap: "
        "{name: a, items: [{key: a, path: a}]}}]}}]}",
        "container: {ports: [{name: a, containerPort: 1}], envFrom: [{configMapRef: {name: a}}]}",
    ]
    draw = random.Random(0)
    documents = [go_yaml.load(text) for text in (*EDITS, *more)]
    outcomes = set()
    for _ in range(1500):
        try:
            settings = from_file(json.dumps(mutated(draw, draw.choice(documents))))
            plan = planner.plan(kubeadm(), wanted.sort_out(kubeadm(), settings).usable)
            plan_review.review(kubeadm(), plan, settings, Surroundings(POOLS))
            difference.unified(kubeadm(), plan.target)
            outcomes.add("planned")
        except Refused:
            outcomes.add("refused")
    assert outcomes == {"planned", "refused"}
