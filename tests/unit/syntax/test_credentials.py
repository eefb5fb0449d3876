"""No credential is printed or stored, and no value is altered by redaction."""

import json
import random
import shlex

import pytest

from kubectl_kproxy.checks import plan_review
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.cli import console, views
from kubectl_kproxy.distributions import forms
from kubectl_kproxy.export import helm, manifests
from kubectl_kproxy.model import Place, Setting
from kubectl_kproxy.plan import difference, durability, edits, planner, settings_file, wanted
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.record import format as record
from kubectl_kproxy.record.history import Change, Record
from kubectl_kproxy.reports.changes import History, HistoryRow
from kubectl_kproxy.syntax import go_yaml
from kubectl_kproxy.syntax.credentials import (
    Hidden,
    is_redacted,
    redact,
    redact_all,
    redact_file,
    redact_manifest,
    redact_variable,
)
from tests.unit.objects import NODES, kubeadm


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("see http://u:p@ss/w:rd@proxy:3128 now", "see http://u:REDACTED@proxy:3128 now"),
        ("HTTPS_PROXY=u:p@proxy:3128", "HTTPS_PROXY=u:REDACTED@proxy:3128"),
        ('UPSTREAM=http://u:pa"ss@host', "UPSTREAM=http://u:REDACTED@host"),
        ("http://ann@corp:pass@proxy", "http://REDACTED@corp:REDACTED@proxy"),
        ("socks5://token@proxy", "socks5://REDACTED@proxy"),
        ("login --client-secret=abc now", "login --client-secret=REDACTED now"),
        ("example/kube-proxy:v1@sha256:ab", None),
        ("kube-proxy:v1@sha256:ab", None),
        ("admin@kubernetes (https://a:6443)", None),
        ("context oidc:ann@corp.example", None),
        ("system:admin@kubernetes", None),
        ('{"server":"https://a:6443"},"name":"admin@kubernetes"}', None),
        ("--feature-gates=BoundToken=true,A=false", None),
        ("kubectl kproxy set-env API_TOKEN=...", None),
        ("set-env A --from-secret=proxy/url", None),
        ("create secret generic a --from-file=password=FILE", None),
        ('patch volumes.token={"name": "token"}', None),
        ("it says REDACTED", None),
        ("--from-secret needs the name of a Secret", None),
        ("failed to fetch anonymous token: unexpected status: 403 Forbidden", None),
        ("open /run/serviceaccount/token: no such file or directory", None),
        ("verify-image-signature: no matching signatures", None),
        ("kube-proxy failed on compass: it was OOM-killed", None),
        ("sent Authorization: Bearer abc", "sent Authorization: REDACTED"),
        ("with token: abc", "with token: REDACTED"),
    ],
)
def test_redaction(text, hidden):
    assert redact(text) == (hidden or text)
    assert is_redacted(redact(text)) == bool(hidden)


@pytest.mark.parametrize("name", ["HTTPS_PROXY", "UPSTREAM"])
def test_a_password_with_a_space(name):
    assert redact_variable(name, "http://u:two words@proxy") == "REDACTED"
    assert redact_all(["http://u:two words@proxy"]) == ["http://u:REDACTED@proxy"]


CREDENTIALS = [
    ("OTEL_HEADERS", "Authorization=Bearer sesame"),
    ("OTEL_HEADERS", "x-team=a,authorization=Basic%20sesame"),
    ("HEADER", "Authorization: Bearer sesame"),
    ("HEADER", "Authorization:Token sesame"),
    ("HEADER", "Bearer sesame"),
    ("HEADER", "X-Api-Key: sesame"),
    ("HEADER", "X-Api-Key:sesame"),
    *(("OPTIONS", text) for text in ("password:sesame", "password = sesame", "--password -sesame")),
    ("PROXYAUTH", "u:sesame"),
    *(
        (name, "sesame")
        for name in ("PROXY_PASS", "MYSQL_PWD", "GPG_PASSPHRASE", "NEW_RELIC_LICENSE_KEY", "PROXY_AUTH")
    ),
    *((name, "sesame") for name in ("PGPASS", "db_pw", "DD_APP_KEY", "SENTRY_DSN", "AUTH_HEADER", "SESSION_COOKIE")),
    ("BLOB", "https://a.example/b?sv=1&sig=sesame"),
    ("BLOB", "https://a.example/b?sig=sesame"),
    ("BLOB", "https://a.example/b?X-Amz-Signature=sesame"),
    ("OPTIONS", "--user ann --password sesame"),
    ("OPTIONS", "-u ann:sesame https://a.example"),
    ("DATABASE", "ann:sesame@tcp(db:3306)/app"),
    ("DATABASE", "ann:sesame@/app"),
    ("DATABASE", "Server=db;Uid=ann;Pwd=sesame;"),
    ("UPSTREAM", "https://sesame:x-oauth-basic@a.example"),
    ("IDENTITY", "-----BEGIN PRIVATE KEY-----\nsesame\n"),
    ("IDENTITY", "eyJhbGciOiJIUzI1NiJ9.sesame.sesame"),
]


@pytest.mark.parametrize(("name", "value"), CREDENTIALS)
def test_all_of_a_variable_that_looks_like_a_credential_is_hidden_everywhere(world, name, value):
    run = world.run(shlex.join(["set-env", f"{name}={value}", "--probe=none"]))
    assert (run.exit, world.configured.variable(name), redact_variable(name, value)) == (0, value, "REDACTED")
    shown = [run, *map(world.run, ("history", "get-env", "export settings", "status"))]
    stored = [world.server.objects[kind] for kind in ("configmaps", "events")]
    annotations = [event["object"]["metadata"] for _, event in world.server.log["pods"]]
    assert "sesame" not in str([[(each.text, each.json) for each in shown], stored, annotations])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NO_PROXY", "10.0.0.0/8,.svc,auth.example"),
        ("PROXY_BYPASS", "a"),
        ("PASSTHROUGH", "1"),
        ("GODEBUG", "http2client=0,signal=1"),
        ("TOKEN_FILE", "/run/token"),
        ("HTTPS_PROXY", "http://proxy:3128"),
        ("IMAGE", "kube-proxy:v1@sha256:ab"),
    ],
)
def test_an_ordinary_variable_is_shown(name, value):
    assert redact_variable(name, value) == value


@pytest.mark.parametrize(
    "reason",
    [
        "password:sesame",
        "password = [sesame",
        "DB_PW=sesame",
        "password: open sesame",
        "new --password sesame",
        "Authorization: Bearer sesame",
        "ann:sesame@tcp(db)",
    ],
)
def test_a_credential_in_the_reason_is_not_stored(world, reason):
    assert world.run(shlex.join(["restart", "--reason", reason])).exit == 0
    assert "sesame" not in str([world.changes, world.run("history").json, world.server.objects["events"]])


def test_an_exported_placeholder_is_never_applied_as_the_value():
    exported = go_yaml.dump(settings_file.document(durability.without_credentials((Setting("env", "A", "u:p@h:1"),))))
    (setting,) = settings_file.parse(exported.encode(), "the file")
    assert is_redacted(setting.value)


def test_a_value_of_which_an_earlier_release_hid_only_a_part_still_counts_as_in_place():
    live = kubeadm(env=[("HTTPS_PROXY", "http://u:sesame@proxy")])
    stored = Setting("env", "HTTPS_PROXY", Hidden("http://u:REDACTED@proxy"))
    assert wanted.revealed(stored, live).value == "http://u:sesame@proxy"
    place = Place("env", "kube-proxy", ("HTTPS_PROXY",))
    assert edits.holds(live, place, {"name": "HTTPS_PROXY", "value": stored.value})


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("# né 😀\r\ntoken: a\r\ntokenFile: /b\r\n", "# né 😀\r\ntoken: REDACTED\r\ntokenFile: /b\r\n"),
        ("\ufefftoken: a\ntoken: 'b' # password: c\n", "\ufefftoken: REDACTED\ntoken: REDACTED # password: REDACTED\n"),
        ("client-key-data: |\n  a\n  b\nas: c\n", "client-key-data: REDACTED\nas: c\n"),
        ("a: &t b\ntoken: *t\n---\npassword: 1\n", "a: &t REDACTED\ntoken: *t\n---\npassword: REDACTED\n"),
        ('{"args":["--token","a","--v"],"b":"c@d"}', '{"args":["--token","REDACTED","--v"],"b":"c@d"}'),
        ("users: [\n  token: a\n", "users: [\n  token: REDACTED\n"),
        ("#!/bin/sh\nexport TOKEN=a\nrun\n", "#!/bin/sh\nexport TOKEN=REDACTED\nrun\n"),
        ("featureGates:\n  BoundToken: true\n", None),
    ],
)
def test_a_file_keeps_every_other_byte(text, hidden):
    assert redact_file(text) == (hidden or text)


def password(draw):
    """Both ends are marked, so that any part that gets out is seen."""
    return "hunter" + "".join(draw.choices("aZ09\"'@:/\\#?&=%,;{}[]é!*", k=draw.randrange(6))) + "hunter"


def with_kubeconfig(draw, installation):
    user = {
        draw.choice(["token", "password", "client-key-data"]): password(draw),
        "auth-provider": {"name": "oidc", "config": {draw.choice(["access-token", "id-token", "x"]): password(draw)}},
        "exec": {
            "args": draw.choice([["--api-key", password(draw)], [f"--token={password(draw)}"]]),
            "env": [{"name": draw.choice(["AWS_SECRET_ACCESS_KEY", "PIN"]), "value": password(draw)}],
        },
    }
    data = installation.configmaps["kube-proxy"]["data"]
    config = go_yaml.load(data["kubeconfig.conf"]) | {"users": [{"name": "admin@kubernetes", "user": user}]}
    config["clusters"][0]["cluster"]["proxy-url"] = f"http://u:{password(draw)}@proxy:3128"
    spellings = [go_yaml.dump(config), json.dumps(config), json.dumps(config, separators=(",", ":"))]
    data["kubeconfig.conf"] = draw.choice(spellings)
    return installation


def variables(draw):
    shapes = {
        "HTTPS_PROXY": draw.choice(["http://u:{}@proxy:3128", "u:{}@proxy"]),
        "UPSTREAM": draw.choice(["http://u:{}@host", "via socks5://u:{}@host now", "u:{}@host:80"]),
        "API_TOKEN": "{}",
        "OPTIONS": "--password={} --v=2",
    }
    return [(name, shape.format(password(draw))) for name, shape in shapes.items() if draw.random() < 0.7]


def outputs(before, asked, plan):
    """Everything that is made of a change or an installation, other than the objects that are written."""
    safe = durability.without_credentials(asked)
    made = Change(1, " ".join(map(str, safe)), "user", 1.0, "done", edits=tuple(plan.edits), settings=asked)
    stored = record.encode(Record().with_success(made))
    row = HistoryRow(
        1, None, None, "user", made.command, "", "done", "", edits.net(record.decode(stored, "it").changes[0].edits)
    )
    findings = plan_review.review(before, plan, asked, Surroundings(NODES))
    objects = [
        redact_manifest(manifests.cleaned(kind, item))
        for kind, item in (("DaemonSet", plan.target.workload), ("ConfigMap", plan.target.configmaps["kube-proxy"]))
    ]
    exported = Installation(objects[0], {"kube-proxy": objects[1]})
    assert exported.server() == plan.target.server()
    return {
        "record": stored,
        "diff": difference.unified(before, plan.target),
        "history": views.render(History(changes=[row]), "json"),
        "findings": console.safe(" ".join(f"{each.message} {each.hint}" for each in findings)),
        "settings": go_yaml.dump(settings_file.document(safe)),
        "kubeadm": str(forms.kubeadm(durability.make_form_request(safe, before, before.version))),
        "manifests": go_yaml.dump(*objects),
        "chart": str(helm.chart(exported, objects)),
    }


@pytest.mark.parametrize("seed", range(60))
def test_no_output_has_a_credential_and_the_cluster_gets_it_whole(seed):
    draw = random.Random(seed)
    flags = draw.choice([[], [f"--master=https://u:{password(draw)}@a:6443"], [f"--token={password(draw)}"]])
    before = with_kubeconfig(draw, kubeadm(env=variables(draw), flags=flags))
    typed = dict(variables(draw))
    asked = (*(Setting("env", name, value) for name, value in typed.items()), Setting("server", "", "https://b:6443"))
    asked += (Setting("stray", "token", None),) if "--token" in str(flags) else ()
    plan = planner.plan(before, asked)
    lasting = tuple(setting for setting in asked if setting.kind != "stray")
    for name, text in outputs(before, lasting, plan).items():
        assert "hunter" not in text, name
    assert typed.items() <= plan.target.environment().items()
    assert "REDACTED" not in str((plan.target.workload, plan.target.configmaps))
    restored = edits.backward(plan.target, plan.edits)[0]
    assert (restored.container["env"], restored.configmaps) == (before.container["env"], before.configmaps)
    assert restored.line.values() == before.line.values()


def test_hiding_twice_changes_nothing():
    once = redact_all(kubeadm(env=variables(random.Random(1))).workload)
    assert redact_all(once) == once
    assert is_redacted(redact_all(once))
