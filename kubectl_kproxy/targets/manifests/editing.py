"""`--edit` and `-o patch`: a change that is checked as usual, and then goes to Git in place of the cluster."""

import re
from collections.abc import Iterator
from functools import partial

from kubectl_kproxy.change.findings import Findings
from kubectl_kproxy.change.requests import Request
from kubectl_kproxy.checks import plan_review
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.checks.update_strategy import ON_DELETE
from kubectl_kproxy.dataplane.cleanup import leftovers
from kubectl_kproxy.errors import Exit, KproxyError, Refused
from kubectl_kproxy.model import Finding, Json, Settings, listed
from kubectl_kproxy.plan import difference, durability, planner
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.plan.planner import Plan
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.reports.base import Document, Report
from kubectl_kproxy.reports.changes import FileEdit
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import go_yaml
from kubectl_kproxy.syntax.credentials import is_redacted, redact_manifest
from kubectl_kproxy.targets.daemonset import value_review
from kubectl_kproxy.targets.manifests import documents, files, patches, planning, source
from kubectl_kproxy.targets.routes import ToGit

_SKIPPED = "the nodes' kernels, addresses, firewalls and free resources, other DaemonSets, Services and Secrets"
_NO_CANARY = Finding(
    "warning",
    "this edits the pod template, so after the sync the DaemonSet controller replaces every pod, with no canary",
    f"for a canary, set updateStrategy.type to {ON_DELETE} in the manifest, and load it with `kubectl kproxy restart`",
    FindingReason.NO_TRIAL,
)
_STORES_CREDENTIAL = Finding(
    "objection",
    "this would write a credential into a manifest, as plain text",
    "keep it in a Secret, and use set-env NAME --from-secret SECRET/KEY",
    FindingReason.CREDENTIAL_HIDDEN,
)


def run(session: Session, policy: Policy, route: ToGit, request: Request) -> Report:
    """Plan and check a request, and then edit the files or return the patches. The cluster is only read."""
    contents = files.read(route.paths)
    found = documents.find(files.decode(contents), session.scope.daemonset) if contents else None
    findings = Findings(session.progress, policy, redirect=partial(durability.with_edit_flags, paths=route.paths))
    live = _read_cluster(session, found, findings) if found else session.installation()
    own = source.assemble(found, live) if found else None
    before = own.installation if own else live
    assert before
    with findings.collecting():
        asked = planning.interpret(request, before, session if live else None, findings)
        if own:
            own.require_objects(asked)
        plan = planner.plan(before, asked)
        _refuse_lost_variables(plan)
        diff = difference.unified(
            before, plan.target, {file: str(at) for file, at in own.origins.items()} if own else {}
        )
        if not route.as_patches:
            session.progress.diff(diff)
        texts = own.rewritten(plan.target) if own else {}
        findings.tell(_review(session, live, before, plan, asked) if plan.edits else plan.findings)
    if route.as_patches:
        return _as_patches(session, patches.between(before, plan.target), own)
    settings = [str(each) for each in durability.without_credentials(asked)]
    report = FileEdit(findings=findings.shown, settings=settings, diff=diff, version=str(before.version))
    return _save(report, texts, contents, is_dry=policy.dry_run)


def _read_cluster(session: Session, found: documents.Documents, findings: Findings) -> Installation | None:
    """Return the cluster's kube-proxy. If there is none to compare with, say which checks are skipped."""
    try:
        live = session.installation()
        if found.daemonset and found.daemonset.name != live.name:
            raise Refused(f"the cluster's kube-proxy is daemonset/{live.name}, and not {found.daemonset.name}")
    except KproxyError as error:
        if session.flags.context:
            raise
        assumed = "" if found.daemonset or found.version else "; the newest known version of kube-proxy is assumed"
        message = f"checks that need the cluster were skipped: {_SKIPPED}"
        findings.tell([Finding("warning", message, error.message + assumed, FindingReason.CHECKS_SKIPPED)])
        return None
    wire = session.api.wire
    session.progress.say(f"checking against context {wire.context} ({wire.server}), which is not changed")
    return live


def _refuse_lost_variables(plan: Plan) -> None:
    """Refuse to overwrite a value that Flux or envsubst fills in."""
    for edit in plan.edits:
        for variable in re.findall(r"\$\{\w+[^}]*\}", str(edit.before)):
            if variable not in str(edit.after):
                message = f"{edit.place} comes from the template variable {variable}"
                raise Refused(message, "change that variable where it is defined")


def _review(
    session: Session, live: Installation | None, before: Installation, plan: Plan, asked: Settings
) -> Iterator[Finding]:
    if live:
        yield from value_review.review_unwritten(session, live, before, plan, asked)
    else:
        yield from plan_review.review(before, plan, asked, Surroundings(enters_nodes=True))
        yield from leftovers.sysctls(before.best_guess, plan.target.best_guess, [])
    if any(is_redacted(each.value) for each in durability.without_credentials(asked)):
        yield _STORES_CREDENTIAL
    if plan.target.template != before.template and before.strategy != ON_DELETE:
        yield _NO_CANARY


def _as_patches(session: Session, found: list[Json], own: source.Source | None) -> Document:
    if own:
        found = [p for each in found for p in (own.locate_patch(each) if each["kind"] == "ConfigMap" else [each])]
    for each in found:
        if redact_manifest(each) != each:
            message = f"the patch of {each['kind'].lower()}/{each['metadata']['name']} would print a credential"
            raise Refused(message, "change the manifest itself instead, with --edit FILE")
    if not found:
        session.progress.say("nothing to patch: these settings are already configured")
    return Document(text=go_yaml.dump(*found))


def _save(report: FileEdit, texts: dict[str, str], earlier: dict[str, bytes], *, is_dry: bool) -> FileEdit:
    report.files = list(texts)
    if not texts:
        report.summary = f"nothing to do: these settings are already in {listed(list(earlier))}"
    elif is_dry:
        report.outcome = "dry-run"
        report.summary = f"dry run: the checks pass, and {listed(report.files)} would be edited"
    else:
        report.outcome = "edited"
        report.summary = f"edited {listed(report.files)}; the cluster was not changed"
        report.hint = durability.THEN_RESTART
        try:
            files.write(texts, earlier)
        except files.PartlyWritten as error:
            report.exit_code = Exit.UNFINISHED
            report.summary = ""
            report.error = error.message
            report.hint = error.hint
    return report
