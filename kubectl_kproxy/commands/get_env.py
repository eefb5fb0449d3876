"""`get --env`: each variable in the template and in the pods. No Secret is read."""

from collections import defaultdict

from kubectl_kproxy.errors import Exit
from kubectl_kproxy.model import Finding, Json, dig, listed
from kubectl_kproxy.observe.inventory import Selection
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.reports.options import ValueRow, Values
from kubectl_kproxy.session import Session
from kubectl_kproxy.syntax import variables
from kubectl_kproxy.syntax.credentials import redact_variable

_UNSET = "(unset)"


def run(session: Session, selection: Selection, asked: list[str]) -> Values:
    """Show these variables, or all of them."""
    inventory = session.inspector.inspect(selection)
    if not inventory.proxies:
        raise session.runs_otherwise(())
    rows: dict[tuple[str, str | None, str | None, str | None], list[str]] = defaultdict(list)
    unseen = [each.node.name for each in inventory.ready if not (each.installation and each.own_pod)]
    for proxy in inventory.ready:
        if not (proxy.installation and proxy.own_pod):
            continue
        written = _entries(proxy.installation.container)
        in_pod = _entries(proxy.own_pod.container)
        inherited = _inherited(proxy.installation)
        for name in asked or inherited | written | in_pod:
            if name in inherited and name not in written | in_pod:
                # A pod's spec does not show what it took from there when it started.
                rows[(name, *inherited[name], None)].append(proxy.node.name)
                continue
            value, source = _shown(written.get(name))
            runs, _ = _shown(in_pod.get(name))
            if runs == value and written.get(name) != in_pod.get(name):
                runs += " (another credential)"
            rows[name, value, source, runs].append(proxy.node.name)
    findings = []
    if unseen:
        message = f"the variables cannot be read on {listed(unseen)}: no kube-proxy pod was found"
        findings.append(Finding("warning", message, reason=NodeReason.UNREADABLE))
        session.progress.finding(findings[0])
    values = [ValueRow(*cells, sorted(nodes)) for cells, nodes in rows.items()]
    return Values(
        values=values, findings=findings, exit_code=Exit.NOT_VERIFIED if unseen or not inventory.ready else Exit.OK
    )


def _entries(container: Json) -> dict[str, Json]:
    return {entry["name"]: entry for entry in container.get("env", [])}


def _shown(entry: Json | None) -> tuple[str, str]:
    """Return a variable's value, or in brackets where it comes from, and the kind of its source."""
    if entry is None:
        return _UNSET, "default"
    for kind, source in entry.get("valueFrom", {}).items():
        where = source.get("fieldPath") or source.get("resource") or f"{source.get('name')}/{source.get('key')}"
        return f"({where})", kind
    return redact_variable(entry["name"], variables.unescape(entry.get("value", ""))), "value"


def _inherited(live: Installation) -> dict[str, tuple[str, str]]:
    found = {}
    for source in live.container.get("envFrom", []):
        prefix = source.get("prefix", "")
        if secret := dig(source, "secretRef", "name"):
            found[f"{prefix}*"] = f"({secret})", "secretRef"
        data = dig(live.configmaps, dig(source, "configMapRef", "name", default=""), "data", default={})
        found |= {prefix + name: (redact_variable(prefix + name, text), "configMapRef") for name, text in data.items()}
    return found
