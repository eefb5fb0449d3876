"""Texts that would take hours if the work grew faster than their length. No time is measured: they must only end."""

from contextlib import suppress

import pytest

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.plan import settings, settings_file
from kubectl_kproxy.plan.installation import proxy_container
from kubectl_kproxy.syntax import config_text, credentials, duration, go_yaml, image, no_proxy, shell, variables
from tests.unit.objects import kubeadm, said

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ALIASES + "nodePortAddresses: *a11\n", "the aliases expand to too many values"),
        (MERGES, "the aliases expand to too many values"),
        ("nodePortAddresses: &a [*a]\n", "the aliases expand to too many values"),
        ("nodePortAddresses: " + "[" * 200_000, "nest"),
        ("nodePortAddresses:\n" + "- " * 200_000, "nest"),
        ("mode: !!timestamp sesame\n", "a value does not match its type"),
    ],
    ids=["aliases", "merges", "itself", "brackets", "dashes", "tag"],
)
def test_yaml_without_an_end_is_refused(text, cause):
    assert cause in said(kubeadm(more=text), "set-arg profiling")
    with pytest.raises(ValueError, match=cause):
        list(go_yaml.overridden(text))
    with pytest.raises(Refused, match=cause):
        config_text.put(text, ("mode",), "ipvs")
    with pytest.raises(Refused, match="line"):
        settings_file.parse(text.encode(), "it")
    assert credentials.redact_file(text) == text


def test_honest_aliases_are_read():
    assert go_yaml.load("a: &a {x: 1}\nb: {<<: *a}\nc: *a\n") == {key: {"x": 1} for key in "abc"}


def test_a_key_that_is_repeated_without_end():
    with pytest.raises(Refused, match="more than 10 times"):
        config_text.put("kind: a\n" + "mode: a\n" * 200, ("mode",), None)


def test_variables_that_double_each_other():
    doubling = [("V0", "x"), *((f"V{n}", f"$(V{n - 1})$(V{n - 1})") for n in range(1, 60))]
    assert kubeadm(env=doubling).environment()["V3"] == "x" * 8


READERS = [
    credentials.redact,
    credentials.redact_file,
    lambda text: credentials.redact_variable("A_PROXY", text),
    variables.references,
    lambda text: variables.expand(text, {}),
    duration.nanoseconds,
    image.check_reference,
    no_proxy.check,
    lambda text: no_proxy.Matcher([text]).covers(text),
    shell.commands,
    go_yaml.inline,
    lambda text: settings.from_arguments([f"kube-api-qps={text}"]),
    lambda text: proxy_container({"containers": [{"image": "kube-proxy", "command": ["sh", f"-{text}", text]}]}),
]


@pytest.mark.parametrize(
    "piece",
    ["a:,", "://a", "://a:", "@a", "token=", "token: ", "$(", "${", "<<a\n", "11s", "1", "a.", "c", " ", "/true"],
)
def test_long_repetitions(piece):
    text = piece * (120_000 // len(piece))
    for reader in READERS:
        for whole in (f"{text}!;", f"@ {text}"):
            with suppress(ValueError, Refused):
                reader(whole)
    assert credentials.redact(f"{text}\nhttp://u:p@a").endswith("\nhttp://u:REDACTED@a")
