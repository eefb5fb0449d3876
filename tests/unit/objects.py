"""Installations for tests of the pure parts."""

from kubectl_kproxy.checks import plan_review
from kubectl_kproxy.checks.context import Surroundings
from kubectl_kproxy.errors import Refused
from kubectl_kproxy.export import defaults
from kubectl_kproxy.model import Node, Version
from kubectl_kproxy.plan import planner, settings, settings_file
from kubectl_kproxy.plan.installation import Installation

HEAD = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
BODY = """\
clientConnection:
  kubeconfig: /var/lib/kube-proxy/kubeconfig.conf
conntrack:
  maxPerCore: 0
  min: null
iptables:
  masqueradeAll: false
  minSyncPeriod: 0s
  syncPeriod: 0s
metricsBindAddress: ""
"""
NODES = [Node(f"node{n}", addresses=(f"192.0.2.{n}",), kernel="6.1.0", kubelet="v1.34.3") for n in (1, 2, 3)]
POD_IP = {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


def kubeadm(body=BODY, *, more="", flags=(), version="v1.34.3", env=(), **container):
    objects = dict(defaults.objects("https://192.0.2.100:6443", Version.parse(version), "kube-system"))
    objects["ConfigMap"]["data"]["config.conf"] = HEAD + body + more
    own = objects["DaemonSet"]["spec"]["template"]["spec"]["containers"][0]
    own["command"] += flags
    own["env"] += [
        entry if isinstance(entry, dict) else dict(zip(("name", "value"), entry, strict=True)) for entry in env
    ]
    own |= container
    return Installation(objects["DaemonSet"], {"kube-proxy": objects["ConfigMap"]})


def talos(*flags, version="v1.34.3"):
    own = ["--conntrack-max-per-core=0", "--kubeconfig=/var/lib/kube-proxy/kubeconfig.conf", *flags]
    return kubeadm(version=version, env=[POD_IP], command=["/usr/local/bin/kube-proxy", *sorted(own)])


def eks():
    return kubeadm(command=["/bin/sh", "-c", "exec kube-proxy --v=2 --config=/var/lib/kube-proxy/config.conf 2>&1"])


def from_file(text):
    return settings_file.parse(text.encode(), "f")


def asked(line):
    if not isinstance(line, str):
        return line
    verb, *words = line.split()
    if verb == "set-image":
        return settings.from_image(*([None, words[1]] if words[0] == "--repository" else [words[0], None]))
    if verb == "set-server":
        return settings.from_server(words[0])
    return {"set-arg": settings.from_arguments, "set-env": settings.from_variables}[verb](words)


def planned(installation, line):
    return planner.plan(installation, asked(line))


def said(installation, line, **around):
    """Everything that the operator is told, as `level: message hint` lines."""
    try:
        surroundings = Surroundings(**{"nodes": NODES} | around)
        findings = plan_review.review(installation, planned(installation, line), asked(line), surroundings)
    except Refused as error:
        return f"refused: {error.message} {error.hint}"
    return "\n".join(f"{finding.level}: {finding.message} {finding.hint}" for finding in findings)


def changes(installation, line):
    return {str(edit.place): edit.after for edit in planned(installation, line).edits}
