"""The command line, as far as it needs no cluster."""

import json
import re
import shlex
import subprocess
import sys

import pytest

import generate_docs
import toolchain
from kubectl_kproxy.cli import completion, flags, index, parser
from kubectl_kproxy.cli.console import Console
from kubectl_kproxy.cli.main import run
from kubectl_kproxy.cli.verbs import VERBS
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.plan.settings import from_arguments
from kubectl_kproxy.rollout.policy import Policy


@pytest.fixture
def kproxy(capsys, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return lambda line: (run(shlex.split(line)), *capsys.readouterr())


@pytest.mark.parametrize("name", VERBS)
def test_help_leads_with_examples_that_parse(kproxy, name):
    code, out, _ = kproxy(f"{name} -h")
    assert (code, out.splitlines()[2]) == (0, "Examples:")
    examples = re.findall(rf"kubectl kproxy ({name}\b[^|>)\n]*)", out.partition("Usage:")[0])
    assert examples
    for example in examples:
        assert parser.parse(shlex.split(example)).verb == name


def test_the_index_lists_every_command_and_help_fits_80_columns(kproxy):
    assert index.SUMMARIES.keys() == VERBS.keys()
    assert {name for name, verb in VERBS.items() if flags.RolloutFlags in verb.groups} <= index.CHANGING.keys()
    lines = [line for name in ("", *VERBS) for line in kproxy(f"{name} --help")[1].splitlines()]
    assert [line for line in lines if len(line) > 80 and "kubectl kproxy " not in line] == []


@pytest.mark.parametrize("path", generate_docs.files(), ids=lambda path: path.name)
def test_make_docs_has_been_run(path):
    assert path.read_text() == generate_docs.files()[path]


def test_the_help_of_a_changing_command_leads_with_five_flags(kproxy):
    out = kproxy("set-arg --help")[1]
    first = out.partition("[flags]\n\n")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^  (--[\w-]+)", first) == list(flags.COMMON)
    assert "kubectl kproxy explain" in out


def test_flags_stand_before_or_after_the_command_and_ours_win():
    call = parser.parse(
        shlex.split("--context status -n=a set-arg --v=2 --kubeconfig ours kubeconfig=theirs --force=true")
    )
    name = call.verb
    values = call.params
    assert (name, values["words"]) == ("set-arg", ("--v=2", "kubeconfig=theirs"))
    assert [values[key] for key in ("context", "namespace", "kubeconfig", "force")] == ["status", "a", "ours", True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("set-args a=1", "did you mean set-arg?"),
        ("no-proxy", "no-proxy add, no-proxy remove"),
        ("describe node", "did you mean status?"),
        ("-n kube-system describe node a b", "did you mean: kubectl kproxy status --node a --node b"),
        ("set-arg", "set-arg needs NAME=VALUE"),
        ("set-arg v=1 --dryrun", "did you mean --dry-run?"),
        ("set-arg v=1 --dry-run=maybe", "client, server or none"),
        ("set-arg v=1 --soak 10", "with a unit"),
        ("set-arg v=1 --max-unavailable 0", "1 or more"),
        ("set-arg v=1 --no-wait --check true", "cannot be used with --check"),
        ("set-mode ebpf", "iptables, ipvs or nftables"),
        ("set-mode ipvs nftables", 'unexpected argument "nftables"'),
        ("status --bogus", "status has no flag --bogus"),
        ("status --node", "requires an argument"),
        ("get -o wide", "json or yaml"),
        ("undo last", "expected a number"),
        ("explain modes", "did you mean proxy-mode?"),
        ("apply -f /nonexistent", "cannot read /nonexistent"),
        ("export helm", "--dir"),
        ("export manifests --defaults", "needs --server"),
        ("status -v many", "expected 0 or more"),
        ("-v 6 set-arg profiling", "-v is kube-proxy's option"),
        ("status --as ann --as-user-extra scope", "expected KEY=VALUE"),
        ("status -s https://127.0.0.1:9 --as-uid 1", "add --as USER"),
        ("status -s https://127.0.0.1:9 --token a --username b", "cannot be used"),
        ("explain ipvs-strct-arp", "did you mean ipvs-strict-arp?"),
        ("status", "no cluster is configured"),
    ],
)
def test_bad_input(kproxy, line, message):
    code, out, err = kproxy(line)
    assert (code, out, err.count("error: ")) == (2, "", 1)
    assert message in err


def test_a_command_in_a_hint_reaches_the_same_cluster_as_the_same_user_and_shows_no_token():
    who = "--as ann --as-group one --as-group two --as-user-extra a=b --token sesame --password sesame"
    words = shlex.split(f"--context 'a b' -n net {who}")
    console = Console()
    call = parser.parse(["status", *words])
    console.target = call.target
    again = parser.parse(shlex.split(console.aimed("kubectl kproxy status"))[2:])
    assert again.params == call.params | {"token": None, "password": None}


@pytest.mark.parametrize(
    ("given", "for_helm"),
    [
        ("--context a --as ann --as-group ops", "--kube-context=a --kube-as-user=ann --kube-as-group=ops"),
        ("--context a --cluster other", "--kube-context=CONTEXT"),
    ],
)
def test_the_helm_command_never_goes_to_another_cluster(kproxy, tmp_path, given, for_helm):
    defaults = "--defaults --server https://api.example --kubernetes-version 1.34.3"
    _, out, _ = kproxy(f"export helm --dir {tmp_path} {defaults} {given}")
    assert f"--take-ownership {for_helm}\n" in out
    assert ("Helm has no flag --cluster=other" in out) == ("--cluster" in given)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("stauts", "status"),
        ("Status", "status"),
        ("udno", "undo"),
        ("setarg", "set-arg"),
        ("no-proxy remvoe", "no-proxy remove"),
        ("no-proxy show", "no-proxy add, no-proxy remove, no-proxy sync or no-proxy list"),
        *((far, None) for far in ("bungle", "fund", "reset", "redo", "reply", "get-arg", "get-mode", "set-foo")),
    ],
)
def test_only_a_close_command_is_suggested(kproxy, typed, meant):
    hint = f"did you mean {meant}?" if meant else "see: kubectl kproxy --help"
    assert kproxy(typed) == (2, "", f'error: unknown command "{typed}"\nhint: {hint}\n')


def test_one_call_leaves_nothing_to_the_next():
    first = parser.parse(shlex.split("restart --node a --soak 1m --force --as-group g"))
    assert (first.policy, first.params["nodes"]) == (Policy(soak=60, force=True), ("a",))
    second = parser.parse(["restart"])
    assert (second.policy, second.given("nodes"), second.target) == (Policy(), {}, [])


def test_a_command_runs_in_the_session_that_its_caller_makes():
    def connect(flags, scope):
        raise Refused(f"{flags.context} {scope.namespace}")

    report = parser.execute(shlex.split("history --context prod -n net"), connect)
    assert (report.exit_code, report.error) == (2, "prod net")


@pytest.mark.parametrize(
    ("words", "loaded"),
    [(["--help"], set()), (["set-arg", "--help"], {"typer"}), (["__complete", "-n", "a", "set-arg", "ip"], {"typer"})],
)
def test_help_and_completion_load_no_large_library(words, loaded):
    command = [sys.executable, "-X", "importtime", "-m", "kubectl_kproxy", *words]
    log = subprocess.run(command, cwd=toolchain.ROOT, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(?m) (typer|pydantic|kubernetes|urllib3|rich|yaml)$", log)) == loaded


@pytest.mark.parametrize("spelling", ["-v2", "-v=2", "-v 2", "--v=2", "--v 2"])
def test_v_is_kube_proxys_among_its_options_and_kubectls_elsewhere(spelling):
    for name in ("set-arg", "verify"):
        call = parser.parse([name, *spelling.split()])
        assert from_arguments(call.params["words"]) == from_arguments(["v=2"])
    assert not parser.parse(["set-arg", *spelling.replace("2", "6").split()]).wants_debug
    assert not parser.parse(["status", *spelling.split()]).wants_debug
    assert parser.parse([*spelling.replace("2", "6").split(), "status"]).wants_debug


def test_explain_lists_the_options_that_match(kproxy):
    def names(word):
        return [row["name"] for row in json.loads(kproxy(f"explain {word} -o json")[1])["options"]]

    assert names("conntrack") == names("ConnTrack") == [name for name in names("") if "conntrack" in name]
    assert len(names("conntrack")) > 4
    assert "kube-api-qps" in names("clientConnection")
    assert names("v") == ["v"]


def test_explain(kproxy):
    (row,) = json.loads(kproxy("explain --ipvs-strict-arp -o json")[1])["options"]
    assert (row["field"], row["type"], row["modes"]) == ("ipvs.strictARP", "boolean", ["ipvs"])
    assert re.search(
        r"(?m)^conntrack-tcp-be-liberal +conntrack.tcpBeLiberal +boolean +false +1.29\+$", kproxy("explain")[1]
    )


@pytest.mark.parametrize(
    ("typed", "values", "directive"),
    [
        ("set-m", ["set-mode"], 4),
        ("no-proxy ", ["add", "remove", "sync", "list"], 4),
        ("--context a set-mode ip", ["iptables", "ipvs"], 4),
        ("set-mode ipvs ", [], 4),
        ("restart --canary", ["--canary-node", "--canary-only"], 4),
        ("status -o ", ["wide", "json", "yaml"], 4),
        ("status --output=j", ["json"], 4),
        ("apply -f ", [], 0),
        ("set-arg ipvs-str", ["ipvs-strict-arp="], 6),
        ("set-arg metricsB", ["metricsBindAddress="], 6),
        ("set-arg clean", [], 4),
        ("set-arg profiling=", ["profiling=true", "profiling=false"], 4),
        ("verify proxy-mode=n", ["proxy-mode=nftables"], 4),
        ("get prox", ["proxy-mode", "proxy-port-range"], 4),
        ("export k", ["kubeadm", "k3s"], 4),
    ],
)
def test_completion(typed, values, directive):
    *lines, last = completion.answer(typed.split(" ")).splitlines()
    assert ([line.split("\t")[0] for line in lines], last) == (values, f":{directive}")


def test_a_mistake_in_a_flag_is_reported_as_json_too(kproxy):
    assert json.loads(kproxy("restart --timeout=x -ojson")[1])["exitCode"] == 2
