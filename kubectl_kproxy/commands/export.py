"""`export`: the settings, or all of kube-proxy, as files."""

import os
import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from kubectl_kproxy.checks import plan_review
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.cluster import discovery, related
from kubectl_kproxy.commands import export_rbac
from kubectl_kproxy.distributions import forms
from kubectl_kproxy.distributions.request import FormRequest
from kubectl_kproxy.distributions.upgrades import PATCHES_SINCE
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.export import defaults, helm, kubeadm_patch, manifests
from kubectl_kproxy.model import Finding, Json, Settings, Version, listed
from kubectl_kproxy.plan import durability, planner, settings, settings_file, wanted
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reasons import FindingReason
from kubectl_kproxy.record.store import RecordLocation, Store
from kubectl_kproxy.reports.base import Document
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import go_yaml
from kubectl_kproxy.syntax.credentials import HIDDEN, is_redacted, redact_manifest
from kubectl_kproxy.targets.manifests.reading import read_settings

_FORMS = {"talos": forms.talos, "kubeadm": forms.kubeadm, "k3s": forms.k3s, "rke2": forms.rke2, "eks": forms.eks}
_WHOLE = ("manifests", "helm")
_PLACEHOLDERS = Finding(
    "warning",
    f"credentials are replaced by {HIDDEN}",
    "fill them in, or pass --show-secrets",
    reason=FindingReason.CREDENTIAL_HIDDEN,
)
_NO_ADD_ON = Finding(
    "note",
    "kube-proxy is self-managed on this cluster, so there is no add-on to update yet",
    "to adopt the managed add-on, give these values to `aws eks create-addon` instead",
    FindingReason.NOT_EXPORTED,
)


@dataclass(frozen=True)
class ExportOptions:
    """The flags of `export` that say what to export."""

    file: str | None = None
    defaults: bool = False
    kubernetes_version: str | None = None
    layout: str | None = None
    show_secrets: bool = False
    live: bool = False
    cluster_specific: bool = False
    kind: str | None = None
    labels: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()


def run(
    session: Session, form: str, source: ExportOptions, folder: str | None, target: helm.ConnectionArguments
) -> Document:
    """Export in this format. `target` holds the connection flags, for the commands that are printed."""
    if form == "rbac":
        if folder or replace(source, roles=(), defaults=False) != ExportOptions():
            raise Refused("`export rbac` takes only --role and --defaults", "remove the other flags")
        return export_rbac.run(session, source.roles, defaults=source.defaults)
    _check_flags(form, source, folder)
    if form == "monitor":
        from kubectl_kproxy.commands import export_monitor

        return export_monitor.run(session, source.kind or "pod", source.labels)
    if form == "eks" and source.file is None and _is_self_managed(session):
        session.progress.finding(_NO_ADD_ON)
    if form not in _WHOLE:
        return _settings(session, form, source, folder)
    objects = _objects(session, source)
    if folder is None:
        return Document(text=go_yaml.dump(*objects), content={"apiVersion": "v1", "kind": "List", "items": objects})
    installation = _installation(objects)
    files = helm.chart(installation, objects)
    _write(folder, files)
    # With --defaults, --server is the address that kube-proxy connects to.
    unrelated = ("namespace", "daemonset", "server" if source.defaults else "")
    target = [(name, value) for name, value in target if name not in unrelated]
    steps = helm.adoption(str(Path(folder).absolute()), installation.namespace, target)
    return Document(text=f"wrote the chart to {folder}\n{steps}", content={"dir": folder, "files": sorted(files)})


def _is_self_managed(session: Session) -> bool:
    if not session.census.proxies:
        return False
    return session.census.ownership(session.installation()).authority.form is forms.self_managed_eks


def _check_flags(form: str, source: ExportOptions, folder: str | None) -> None:
    whole = form in _WHOLE
    if form != "kubeadm" and (form == "helm") != (folder is not None):
        hint = "kubectl kproxy export helm --dir ./kube-proxy"
        raise Refused(
            "`export helm` needs --dir" if form == "helm" else "--dir is used only with helm and kubeadm", hint
        )
    if (source.kind or source.labels) and form != "monitor":
        raise Refused(
            f"{'--kind' if source.kind else '--labels'} is used only with `export monitor`", "remove the flag"
        )
    if source.roles:
        raise Refused("--role is used only with `export rbac`", "remove the flag")
    if form == "monitor" and replace(source, kind=None, labels=()) != ExportOptions():
        raise Refused(
            "`export monitor` reads the cluster, and takes only --kind and --labels",
            "remove the other flags",
        )
    if source.live and (whole or source.file is not None):
        raise Refused(
            f"--live cannot be used with {f'`export {form}`, which always reads the cluster' if whole else '-f'}",
            "remove the flag",
        )
    if source.cluster_specific and not source.live:
        raise Refused("--cluster-specific needs --live", "kubectl kproxy export settings --live --cluster-specific")
    if source.defaults and not whole:
        raise Refused(
            "--defaults is used only with `export manifests`, `helm` and `rbac`", "for the other formats, use -f FILE"
        )
    if whole and source.kubernetes_version and not source.defaults:
        raise Refused(
            f"`export {form}` takes the version from the cluster", "remove --kubernetes-version, or add --defaults"
        )
    if (
        folder is not None
        and os.path.exists(folder)
        and not (Path(folder).is_dir() and not any(Path(folder).iterdir()))
    ):
        raise Refused(f"{folder} exists and is not an empty folder", "choose another --dir")


def _write(folder: str, files: dict[str, str]) -> None:
    try:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(text.encode())
    except OSError as error:
        raise Refused(f"cannot write {error.filename}: {error.strerror}", "choose another --dir") from None


def _recorded(session: Session, live: Installation | None) -> Settings:
    asked = session.record().wanted
    if not asked:
        message = "no settings are recorded: only changes made with this plugin are recorded"
        session.progress.finding(
            Finding("note", message, "to export the other settings too, add --live", FindingReason.NOTHING_RECORDED)
        )
    return tuple(wanted.revealed(setting, live) for setting in asked) if live else asked


def _live(session: Session, live: Installation, *, of_this_cluster: bool) -> Settings:
    stock = session.census.drift(live)
    found = stock.settings(of_this_cluster=of_this_cluster)
    everything = stock.settings(of_this_cluster=True)
    findings = list(stock.doubts())
    if own := [setting.name or f"the {setting.kind}" for setting in everything if setting not in found]:
        message = f"not exported, because they are specific to this cluster: {listed(own, 10)}"
        findings.append(Finding("note", message, "to export them, add --cluster-specific", FindingReason.NOT_EXPORTED))
    # A file with such a value in it could not be read back.
    for setting in [setting for setting in found if setting.kind == "arg"]:
        try:
            settings.argument(setting.name, setting.value)
        except Refused as error:
            findings.append(
                Finding("warning", f"not exported: {error.message}", error.hint, FindingReason.NOT_EXPORTED)
            )
            found = tuple(other for other in found if other != setting)
    for finding in findings:
        session.progress.finding(finding)
    return found


def _choose_settings(session: Session, source: ExportOptions) -> tuple[Settings, Installation | None, Version]:
    """Return the settings to export, the installation that they come from, and the version that they are for."""
    version = _version(source.kubernetes_version) if source.kubernetes_version else Version("")
    if source.file is not None:
        return read_settings(source.file), None, version
    version = version if version.readable else session.census.version
    live = session.installation() if session.census.proxies or source.live else None
    if live and source.live:
        return _live(session, live, of_this_cluster=source.cluster_specific), live, version
    return _recorded(session, live), live, version


def _settings(session: Session, form: str, source: ExportOptions, folder: str | None) -> Document:
    asked, live, version = _choose_settings(session, source)
    asked = asked if source.show_secrets else durability.without_credentials(asked)
    if any(is_redacted(setting.value) for setting in asked):
        session.progress.finding(_PLACEHOLDERS)
    if form == "settings":
        document = settings_file.document(asked)
        return Document(text=go_yaml.dump(document), content=document)
    patch = None
    if form == "kubeadm":
        asked, patch = _with_kubeadms_patch(session, asked, version, folder)
    request = durability.make_form_request(asked, live, version)
    if source.layout:
        request.flags_only = source.layout == "flags"
    if live is None:
        if objections := plan_review.without_a_cluster(asked, version):
            raise Refused(objections[0].message, objections[0].hint)
        if form == "talos":
            _assume_talos_defaults(request, version)
    result = _FORMS[form](request)
    if patch:
        where = f"{folder} has this patch" if folder else f"Save this as PATCHES/{kubeadm_patch.FILE}, or pass --dir"
        step = f"{where}. Give `--patches {folder or 'PATCHES'}` to `kubeadm init` and to every `kubeadm upgrade`:"
        result = replace(result, steps=(*result.steps, step, textwrap.indent(patch, "  ")))
    for reason in result.left_out:
        session.progress.finding(Finding("warning", f"not exported: {reason}", reason=FindingReason.NOT_EXPORTED))
    content = {"document": result.document, "steps": result.steps, "leftOut": result.left_out}
    return Document(text=str(result), content=content | ({"patch": patch} if patch else {}))


def _assume_talos_defaults(request: FormRequest, version: Version) -> None:
    """Give the request the image and the mode that Talos would use, where no cluster shows them."""
    if not request.flags_only or any(setting.kind == "repository" for setting in request.settings):
        if not version.readable:
            raise Refused("this patch has to name kube-proxy's image, and so its version", "add --kubernetes-version")
        request.image = f"{defaults.IMAGE}:{version}"
    if not request.flags_only:
        request.mode = "nftables"  # the default of its KubeProxyConfig


def _with_kubeadms_patch(
    session: Session, asked: Settings, version: Version, folder: str | None
) -> tuple[Settings, str]:
    """Return the settings that are left for kubeadm's configuration, and the patch that holds the others."""
    taken = tuple(setting for setting in asked if kubeadm_patch.expresses(setting, version))
    if not kubeadm_patch.is_taken_by(version):
        message = f"only kubeadm 1.{PATCHES_SINCE} and later can patch the DaemonSet"
        hint = f"if you upgrade to such a version, add --kubernetes-version v1.{PATCHES_SINCE}.0"
        if folder is not None:
            raise Refused(message, hint)
        if taken:
            session.progress.finding(Finding("note", message, hint, FindingReason.NOT_EXPORTED))
        return asked, ""
    document = kubeadm_patch.document(_as_typed(taken), version)
    patch = go_yaml.dump(document) if document else ""
    if folder is not None:
        _write(folder, {kubeadm_patch.FILE: patch or "{}\n"})
    return tuple(setting for setting in asked if setting not in taken), patch


def _as_typed(asked: Settings) -> Settings:
    """Turn hidden credentials into plain placeholders, which a file may hold."""
    return tuple(replace(setting, value=setting.value and str(setting.value)) for setting in asked)


def _objects(session: Session, source: ExportOptions) -> list[Json]:
    extra: Settings = () if source.file is None else read_settings(source.file)
    if source.defaults:
        if not (session.flags.server and source.kubernetes_version):
            raise Refused("--defaults needs --server and --kubernetes-version", "see: kubectl kproxy export --help")
        settings.from_server(session.flags.server)
        namespace = session.scope.namespace or discovery.SYSTEM
        found = defaults.objects(session.flags.server, _version(source.kubernetes_version), namespace)
    else:
        live = session.installation()
        if unfinished := Store(session.api, RecordLocation.beside(live.workload)).record.unfinished:
            raise Refused(
                f"change {unfinished.id} is unfinished, so the export would contain only part of it",
                f"first {unfinished.ways_out()}",
            )
        found, left_out = related.objects(session.api, live)
        if left_out:
            message = f"Secrets, and shared or built-in objects, are not exported: {listed(left_out, 10)}"
            session.progress.finding(
                Finding(
                    "warning",
                    message,
                    "create them in the other cluster if they do not exist",
                    reason=FindingReason.NOT_EXPORTED,
                )
            )
    objects = [manifests.cleaned(kind, item) for kind, item in found]
    if extra:
        objects = _with_settings(objects, extra)
    hidden = objects if source.show_secrets else [redact_manifest(item) for item in objects]
    if hidden != objects:
        session.progress.finding(_PLACEHOLDERS)
    return hidden


def _with_settings(objects: list[Json], extra: Settings) -> list[Json]:
    before = _installation(objects)
    extra = _as_typed(extra)
    plan = planner.plan(before, extra)
    for finding in plan_review.review(before, plan, extra, Surroundings()):
        if finding.level == "objection":
            raise Refused(finding.message, finding.hint)
    changed = {"DaemonSet": {before.name: plan.target.workload}, "ConfigMap": plan.target.configmaps}
    return [changed.get(item["kind"], {}).get(item["metadata"]["name"], item) for item in objects]


def _installation(objects: list[Json]) -> Installation:
    daemonset = next(item for item in objects if item["kind"] == "DaemonSet")
    return Installation(daemonset, {item["metadata"]["name"]: item for item in objects if item["kind"] == "ConfigMap"})


def _version(text: str) -> Version:
    if not re.fullmatch(r"v?1\.\d+\.\d+(-[\w.]+)?(\+[\w.]+)?", text):
        raise Refused(f'"{text}" is not a Kubernetes version', "write it like v1.34.3")
    return Version.parse(f"v{text.removeprefix('v').partition('+')[0]}")
