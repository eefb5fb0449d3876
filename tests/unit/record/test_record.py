import json
from dataclasses import replace
from pathlib import Path

import pytest

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.plan import edits, planner, reversal, wanted
from kubectl_kproxy.record import format as record
from kubectl_kproxy.record.history import Change, Record
from tests.unit.objects import asked, kubeadm, planned, talos


def change(number, line, installation=None):
    made = tuple(planned(installation or kubeadm(), line).edits)
    return Change(number, line[:300], "user", 1.0, "done", edits=made, token="t", settings=asked(line))


def test_format_1_opens_whole():
    """The sample was written by the first release. It must never be edited: a new format gets a new sample."""
    text = Path(__file__).with_name("record-format-1.json").read_text()
    opened = record.decode(text, "it")
    assert json.loads(record.encode(opened)) == json.loads(text) | {"format": 2}
    assert list(map(str, opened.wanted)) == ["profiling=true", "v=2", "A=1"]
    assert opened.unfinished.id == 3
    after = planned(kubeadm(), "set-arg profiling v=2").target
    assert edits.backward(after, opened.changes[0].edits)[0].configmaps == kubeadm().configmaps


def test_format_2_opens_whole():
    """The sample was written by the second release, and must never be edited."""
    text = Path(__file__).with_name("record-format-2.json").read_text()
    opened = record.decode(text, "it")
    assert json.loads(record.encode(opened)) == json.loads(text)
    assert list(map(str, opened.wanted)) == ["resources.requests.cpu=10m"]
    assert (opened.unfinished.id, opened.unfinished.outcome) == (2, "paused")


@pytest.mark.parametrize("size", [10, 20_000])
def test_it_stays_far_below_the_limit_of_a_configmap(size):
    kept = Record()
    for number in range(1, 120):
        kept = kept.with_success(change(number, f"set-env A={number:0{size}}"))
        text = record.encode(kept)
        kept = record.decode(text, "it")
        assert len(text) < 160 * 1024
    assert kept.next_id == 120
    assert kept.wanted == asked(f"set-env A={119:0{size}}")


def after(*lines):
    kept = Record()
    for number, line in enumerate(lines, 1):
        if line.startswith("undo"):
            again, forgotten = kept.reversal(target := kept.find(int(line.split()[1])))
            made = Change(number, line, "user", 1.0, "done", settings=again, forgets=forgotten, undoes=target.id)
        else:
            made = change(number, line)
        kept = kept.with_success(made)
    return kept


@pytest.mark.parametrize(
    ("lines", "left"),
    [
        (["set-arg v=1", "set-arg logging.verbosity=2 profiling", "undo 2"], ["v=1"]),
        (["set-env A=1", "set-env A=1 B=1", "undo 2"], ["A=1"]),
        (["set-env A=1", "set-env A=1 B=1", "set-env A=2", "undo 2"], ["A=2"]),
        (["set-env A=1", "set-env A=1 B=1", "undo 1", "undo 2"], []),
        (["set-env A=1", "set-env A=2", "undo 2", "undo 3"], ["A=2"]),
        (["set-env A=1", "undo 1", "undo 2"], ["A=1"]),
        (["set-arg master=https://b", "set-server https://a"], ["server=https://a"]),
    ],
)
def test_what_stays_wanted(lines, left):
    assert list(map(str, after(*lines).wanted)) == left


def test_undoing_an_undo_is_a_redo_at_any_depth():
    outcomes = [each.outcome for each in after("set-env A=1", "undo 1", "undo 2", "undo 3").changes]
    assert outcomes == ["undone", "done", "undone", "done"]


def test_no_credential_is_recorded():
    before = kubeadm(
        env=[("https_proxy", "old:hunter1@proxy:1"), ("API_TOKEN", "hunter2")], flags=["--master=https://u:hunter3@a"]
    )
    first = replace(
        change(1, "set-env https_proxy=http://u:hunter4@proxy API_TOKEN=hunter5", before), command="set-env"
    )
    text = record.encode(Record().with_success(first).with_success(change(2, "set-server https://b", before)))
    assert "hunter" not in text
    assert '"name":"https_proxy","value":"REDACTED"' in text


def stored(installation, line):
    """The change as a later run reads it, and the installation that it led to."""
    text = record.encode(Record().with_success(change(1, line, installation)))
    return record.decode(text, "it"), planned(installation, line).target


@pytest.mark.parametrize(
    ("installation", "line"),
    [
        (kubeadm(), "set-arg feature-gates=BoundTokenVolume=true"),
        (talos("--feature-gates=SecretToken=true"), "set-arg feature-gates=OtherToken=false"),
        (kubeadm(env=[("NOTE", "was REDACTED")]), "set-env NOTE=REDACTED"),
        (kubeadm(env=[("API_TOKEN", "REDACTED")]), "set-env API_TOKEN- URL=http://u:REDACTED@proxy"),
    ],
)
def test_what_holds_no_credential_is_recorded_and_undone_as_typed(installation, line):
    opened, target = stored(installation, line)
    assert opened.wanted == asked(line)
    assert wanted.sort_out(installation, opened.wanted).usable == asked(line)
    assert edits.forward(installation, opened.changes[0].edits)[0].template == target.template
    restored = reversal.plan(target, opened.changes[0].edits, 1).target
    assert (restored.workload, restored.configmaps) == (installation.workload, installation.configmaps)


def test_a_typed_placeholder_does_not_stand_for_another_password():
    opened, _ = stored(kubeadm(), "set-env URL=http://u:REDACTED@proxy")
    (edit,) = opened.changes[0].edits
    assert not edits.holds(kubeadm(env=[("URL", "http://u:other@proxy")]), edit.place, edit.after)


def test_a_hidden_value_is_never_written():
    before = kubeadm(env=[("API_TOKEN", "old")])
    opened, target = stored(before, "set-env API_TOKEN=new")
    (edit,) = opened.changes[0].edits
    assert edits.holds(target, edit.place, edit.after)
    assert wanted.sort_out(kubeadm(), opened.wanted).withheld == opened.wanted
    for attempt in (
        lambda: planner.plan(kubeadm(), opened.wanted),
        lambda: edits.forward(before, [edit]),
        lambda: edits.write(before, edit.place, edit.after),
        lambda: reversal.plan(target, [edit], 1),
    ):
        with pytest.raises(Refused, match="credential"):
            attempt()


def test_a_gate_that_the_first_release_hid_is_still_hidden():
    gate = {"kind": "arg", "name": "featureGates.BoundToken", "value": "REDACTED"}
    opened = record.decode(json.dumps({"format": 1, "wanted": [gate], "synced": [], "changes": []}), "it")
    assert wanted.sort_out(kubeadm(), opened.wanted).withheld == opened.wanted


@pytest.mark.parametrize(("number", "error", "is_undoing"), [(1, "", True), (1, "it crashed", False), (2, "", False)])
def test_format_1_shows_an_unfinished_undo_by_its_having_no_error(number, error, is_undoing):
    entry = {"id": 1, "command": "restart", "user": "u", "started": 1, "outcome": "rolling-back", "error": error}
    opened = record.decode(json.dumps({"format": number, "wanted": [], "synced": [], "changes": [entry]}), "it")
    assert opened.unfinished.is_undoing == is_undoing


GOOD = json.loads(record.encode(Record().with_success(change(1, "set-arg v=1"))))


@pytest.mark.parametrize(
    "text",
    [None, "", "{", "[]", '{"format": "1"}', '{"format": 1}', json.dumps(GOOD | {"wanted": [{"kind": "x"}]})]
    + [
        json.dumps(GOOD | {"changes": [GOOD["changes"][0] | wrong]})
        for wrong in ({"id": "1"}, {"outcome": "x"}, {"edits": [{}]})
    ],
)
def test_a_damaged_record(text):
    with pytest.raises(Refused, match="the record is damaged"):
        record.decode(text, "it")


def test_a_newer_record():
    with pytest.raises(Refused, match="has format 3"):
        record.decode('{"format": 3}', "it")
