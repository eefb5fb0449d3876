import json
from pathlib import Path

import pytest

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.plan import settings_file
from kubectl_kproxy.syntax import go_yaml
from tests.unit.objects import asked

TEXT = "format: 1\nargs:\n  profiling: true\n  nodeport-addresses: 10.0.0.0/8,::/0\n  v: null\nenv:\n  A: '010'\n"
SETTINGS = asked("set-arg profiling nodeport-addresses=10.0.0.0/8,::/0 v-") + asked("set-env A=010")


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(go_yaml.load(TEXT), indent="\t").encode(),
        TEXT.replace("10.0.0.0/8,::/0", "!!null [10.0.0.0/8, '::/0']").encode(),
        f"# ours\n---\n{TEXT}\n\n---\n".encode(),
        b'{"args": {"enableProfiling": true, "nodePortAddresses": ["10.0.0.0/8", "::/0"], "v": null},'
        b' "env": {"A": "010"}}',
        b"args:\n    --profiling: yes\n    nodeport_addresses:\n    - 10.0.0.0/8\n    - ::/0\n    v: ~\nenv: {A: 010}",
    ],
)
def test_as_people_save_it(data):
    assert settings_file.parse(data, "f") == SETTINGS


@pytest.mark.parametrize(("number", "setting"), [(1, "GOGC=50"), (2, "resources.requests.cpu=10m")])
def test_what_an_earlier_release_exported_opens(number, setting):
    """Each sample was written by the release that brought its format, and must never be edited."""
    data = Path(__file__).with_name(f"settings-format-{number}.yaml").read_bytes()
    assert list(map(str, settings_file.parse(data, "f"))) == [setting]


def test_a_gate_takes_the_same_booleans_as_an_option():
    assert settings_file.parse(b"args: {feature-gates: {A: yes}}", "f") == asked("set-arg feature-gates=A=true")


def test_what_is_exported_reads_back():
    wanted = (
        *asked("set-arg feature-gates=A=true,B- show-hidden-metrics-for-version=1.30"),
        *asked("set-arg metrics-bind-address= logging.verbosity=2"),
        *asked("set-env A=no B=null C= D- E=a:{{b}}#"),
        *asked("set-image --repository mirror.example/k8s"),
        *asked("set-server https://[2001:db8::1]:6443"),
    )
    assert settings_file.parse(go_yaml.dump(settings_file.document(wanted)).encode(), "f") == wanted


BOMB = "a: &a [x, x]\n" + "".join(f"k{n}: &a{n} [{', '.join(['*a'] * 9)}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("args:\n  v: 1\n  profiling: maybe\n", 'line 3: invalid value "maybe"'),
        ("args:\n  metrics-bind-address: localhost:1\n", 'line 2: invalid value "localhost:1"'),
        ("args:\n\n  porfiling: true\n", 'line 3: kube-proxy has no option "porfiling"'),
        ("args:\n  v: 1\n  v: 2\n", "line 3: v is given twice"),
        ("args:\n  v: 1\n  logging.verbosity: 2\n", "line 3: logging.verbosity is given twice"),
        ("args:\n  v:\n", "line 2: v has no value"),
        ("args:\n\tv: 1\n", "line 2: "),
        ("args:\n- v=1\n", "line 2: expected lines"),
        ("\nmode: ipvs\n", 'line 2: unknown key "mode"'),
        ("format: 3\n", "line 1: this release reads formats 1 and 2 only"),
        ("args: {}\n---\nenv: {}\n", "line 3: a second document"),
        ("env:\n  A: caf\udce9\n", "line 2: this is not UTF-8"),
        ("env:\n  A: {b: c}\n", "line 2: A needs a single value"),
        ("env:\n  A: \a\n", "line 2: a control character"),
        ("format: two\n", "line 1: format must be 1 or 2"),
        ("format: 1\npod: {labels: {a: b}}", "line 2: format 1 does not support labels.a"),
        ("container:\n  livenesProbe: {}", 'line 2: a container has no field "livenesProbe"'),
        ("container:\n  image: a", "line 2: image cannot be set under container"),
        ("container:\n  resources:\n    limits: {memory: 1GB}", 'line 3: invalid value "1GB"'),
        ("container:\n  livenessProbe: {httpGet: {port: '1'}}", "line 2: livenessProbe.httpGet.port is in quotes"),
        ("pod:\n  volumes:\n  - emptyDir: {}", "line 3: each entry of volumes needs a name"),
        ("pod:\n  annotations: null", "line 2: annotations cannot be unset as a whole"),
        ("pod:\n  tolerations:\n", "line 2: tolerations has no value"),
        ("env:\n  A: {valueFrom: {secretKeyRef: {name: a, key: ' b'}}}", "line 2: A refers to an invalid name or key"),
        ("# nothing\n", "is empty"),
        ("[" * 100_000, "too many aliases or repetitions"),
        (BOMB, "too many aliases or repetitions"),
        ("args: &a {v: *a}", "line 1: the aliases expand to too many values"),
        ("#" * (2**20 + 1), "larger than 1 MiB"),
    ],
    ids=lambda value: value[:40],
)
def test_a_wrong_file(text, message):
    with pytest.raises(Refused, match=r"^f ") as error:
        settings_file.parse(text.encode(errors="surrogateescape"), "f")
    assert message in error.value.message


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("```yaml\nargs: {}\n```\n", "line 1 is a Markdown fence"),
        ("args:\n\tv: 1\n", "line 2 is indented with a tab"),
        ("format:\xa01\nargs:\n  v: 1\n", "line 1 has a no-break space"),
        ('{\n  // ours: all\n  "args": {}\n}', "line 2 is a comment"),
    ],
)
def test_a_slip_in_saving_is_named(text, hint):
    with pytest.raises(Refused) as error:
        settings_file.parse(text.encode(), "f")
    assert error.value.hint.startswith(hint)


def test_format_2_is_written_also_where_format_1_would_do():
    assert settings_file.document(SETTINGS)["format"] == 2


def test_a_character_that_json_spells_as_two_escapes():
    assert settings_file.parse(json.dumps({"env": {"A": "😀"}}).encode(), "f") == asked("set-env A=😀")
