"""`verify`: whether every Ready node is seen running these values."""

from dataclasses import replace

from kubectl_kproxy.change import summary
from kubectl_kproxy.commands import running_settings
from kubectl_kproxy.commands.observation import Selection, observe
from kubectl_kproxy.errors import ApiError, Exit, Unreachable
from kubectl_kproxy.model import Settings, counted, listed
from kubectl_kproxy.nodes import sentences, trials
from kubectl_kproxy.nodes.judge import PROVEN, Verdict, judge
from kubectl_kproxy.options import names
from kubectl_kproxy.options.configuration import HEALTHZ, METRICS
from kubectl_kproxy.plan import durability
from kubectl_kproxy.reasons import Reason
from kubectl_kproxy.reports.options import Verification
from kubectl_kproxy.session import Session

# Any other trouble only keeps the values from being seen.
_DISPROOF = (
    Reason.WRONG_VALUE, Reason.WRONG_SPEC, Reason.CRASHED, Reason.OOM_KILLED, Reason.IMAGE_PULL_FAILS,
    Reason.CANNOT_START,
)  # fmt: skip


def run(
    session: Session, selection: Selection, asked: Settings, timeout: float, *, is_file: bool = False
) -> Verification:
    for setting in (setting for setting in asked if setting.kind == "stray"):
        names.resolve(setting.name)  # a stray name can be unset, but has no value to look for
    deadline, said = session.runtime.now() + timeout, ""
    while True:
        began = session.runtime.now()
        try:
            report = _once(session, selection, asked, is_file)
            if report.exit_code == Exit.OK or began >= deadline:
                for finding in report.findings:
                    session.progress.finding(finding)
                return report
            waiting = report.summary.partition("\n")[0]
        except (ApiError, Unreachable) as error:
            # On k3s, the restart that is being waited for is the API server's too.
            if began >= deadline or (isinstance(error, ApiError) and error.status < 429):
                raise
            waiting = error.message
        if waiting != said:
            session.progress.say(f"waiting: {(said := waiting)}")
        now = session.runtime.now()
        session.runtime.sleep(min(max(1, now - began), deadline - now))


def _once(session: Session, selection: Selection, asked: Settings, is_file: bool) -> Verification:
    address = next((setting.value for setting in asked if setting.name == METRICS.name), None)
    # kube-proxy runs on, and reports the address, when it cannot bind its health port.
    wants_pulse = any(setting.name == HEALTHZ.name for setting in asked)
    observation = observe(session, selection, address, wants_pulse=wants_pulse)
    if not observation.instances:
        raise session.runs_otherwise(())
    expected = running_settings.expectations(session, observation, asked, is_file=is_file)
    evidence = session.runtime.each(session.reader.dated, [each.instance.evidence for each in expected.values()])
    verdicts = {each.node.name: judge(each, expected[each.node.name], is_fresh=False) for each in evidence}
    for name in observation.uncovered:
        if name in (selection.nodes or ()) or not session.scope.daemonset:
            verdicts[name] = Verdict(Reason.NOT_WANTED)
    for name, owners in observation.doubled.items():
        if verdicts[name].reason in PROVEN:
            verdicts[name] = Verdict(Reason.TWO_PROXIES, (listed(owners),))
    rows = [
        row if row.state != "failed" or row.reason in _DISPROOF else replace(row, state="unproven")
        for row in sentences.rows(verdicts)
    ]
    states = [row.state for row in rows]
    is_unproven = "unproven" in states or "verified" not in states
    words = [str(setting) for setting in durability.without_credentials(asked)]
    ready = len(states) - states.count("skipped")
    head = f"{states.count('verified')} of {counted(ready, 'Ready node')} {summary.run(ready)} {summary.what(words)}"
    return Verification(
        exit_code=Exit.CHECK_FAILED if "failed" in states else Exit.UNPROVEN if is_unproven else Exit.OK,
        findings=trials.notes(observation.pods),
        settings=words,
        summary="\n".join([head, *sentences.exceptions(rows)]),
        nodes=rows,
    )
