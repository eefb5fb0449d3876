"""Manifests as a Helm chart.

The cluster's text never becomes template code: the ConfigMap's keys are plain files, values reach the output
through toJson, and a {{ in what is left is escaped.
"""

import copy
import json
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence

from kubectl_kproxy.model import Json
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax import go_yaml
from kubectl_kproxy.syntax.credentials import redact
from kubectl_kproxy.syntax.image import Image

# The kubectl flags that chose the cluster and the user, each with its value.
ConnectionArguments = Sequence[tuple[str, str]]

_ADOPTION = """\
Helm 3.17 or later takes the live objects over with the command below. Helm 4 may need --force-conflicts as well.
  helm install kube-proxy {folder} --namespace {namespace} --take-ownership{helm}
This restarts the pods without checking them; `kubectl kproxy status{kubectl}` does that afterwards.
To keep kubeadm (1.31 or later) from taking them back, set `proxy: {{disabled: true}}` in the ClusterConfiguration:
  kubectl -n kube-system edit configmap kubeadm-config{kubectl}
`helm uninstall` deletes kube-proxy, with every object of the chart.
"""
_HELM_FLAGS = {
    "kubeconfig": "kubeconfig",
    "context": "kube-context",
    "server": "kube-apiserver",
    "as": "kube-as-user",
    "as-group": "kube-as-group",
    "certificate-authority": "kube-ca-file",
    "tls-server-name": "kube-tls-server-name",
}
_HELPERS = """\
{{/* The exported config file, byte for byte, unless `config` or `mode` change it. */}}
{{- define "kube-proxy.config" -}}
{{- $origin := .Files.Get "files/origin.json" | fromJson -}}
{{- $text := .Files.Get $origin.configFile -}}
{{- $changes := deepCopy (.Values.config | default dict) -}}
{{- if ne .Values.mode $origin.mode }}{{ $_ := set $changes "mode" .Values.mode }}{{ end -}}
{{- if $changes }}{{ mergeOverwrite (fromYaml $text) $changes | toYaml }}{{ else }}{{ $text }}{{ end -}}
{{- end -}}

{{/* As text, which `--set` does not make of a number. The checksum replaces the pods when a ConfigMap changes. */}}
{{- define "kube-proxy.podAnnotations" -}}
{{- $all := dict -}}
{{- range $key, $value := .Values.podAnnotations }}{{ $_ := set $all $key (toString $value) }}{{ end -}}
{{- if (.Files.Get "files/origin.json" | fromJson).hasConfigMap -}}
{{-   $_ := set $all "checksum/config" (include (print .Template.BasePath "/configmap.yaml") . | sha256sum) -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}

{{/* The container's command and args. A flag that is given twice has its last value. */}}
{{- define "kube-proxy.commandLine" -}}
{{- $origin := .Files.Get "files/origin.json" | fromJson -}}
{{- $flags := .Values.extraArgs | default list -}}
{{- if not $origin.configFile -}}
{{-   if .Values.config }}{{ fail "this kube-proxy has no config file: use extraArgs" }}{{ end -}}
{{-   if ne .Values.mode $origin.mode }}{{ $flags = append $flags (print "--proxy-mode=" .Values.mode) }}{{ end -}}
{{- end -}}
{{- if and (not $origin.kubeconfigFile) (ne .Values.apiServer $origin.apiServer) -}}
{{-   $flags = append $flags (print "--master=" .Values.apiServer) -}}
{{- end -}}
{{- $line := dict "command" $origin.command "args" $origin.args -}}
{{- with $origin.shell -}}
{{-   $script := .head -}}
{{-   range $flags }}{{ $script = print $script " '" (toString . | replace "'" "'\\\\''") "'" }}{{ end -}}
{{-   $_ := set $line .list (concat .before (list (print $script .tail)) .after) -}}
{{- else -}}
{{-   $_ := set $line "args" (concat $origin.args $flags) -}}
{{- end -}}
{{- toJson $line -}}
{{- end -}}
"""
_COMMENTS = {
    "livenessProbe": "From 1.28, /livez on port 10256. /healthz also fails while a node is being deleted.",
    "priorityClassName": "Below system-node-critical, a node under resource pressure may evict kube-proxy.",
    "image": "With a digest, the tag is only a label.",
    "apiServer": "The API server address that kube-proxy connects to.",
    "mode": "iptables, ipvs or nftables. Each reads its own section of the config file.",
    "config": "Merged over the config file in files/.",
    "extraArgs": "More flags. With a config file, kube-proxy ignores all flags except those for logging.",
    "env": "The container's whole environment. The command line may refer to it.",
}
_OF_THE_POD: Json = {"priorityClassName": "", "nodeSelector": {}, "tolerations": [], "affinity": {}}
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")


class _Template:
    """YAML in which some values are template expressions."""

    def __init__(self) -> None:
        self._expressions: list[str] = []

    def slot(self, expression: str) -> str:
        """Return a placeholder that `render` replaces with this expression."""
        self._expressions.append(expression)
        return f"SLOT.{id(self)}.{len(self._expressions) - 1}"

    def render(self, items: list[Json]) -> str:
        """Return the objects as a template, with the placeholders filled in and all other text escaped."""

        def fill(match: re.Match[str]) -> str:
            indent = match[1]
            key = match[2]
            expression = self._expressions[int(match[3])]
            if expression.startswith("with "):
                return f"{indent}{{{{- {expression} }}}}\n{indent}{key}: {{{{ toJson . }}}}\n{indent}{{{{- end }}}}"
            return f"{indent}{key}: {{{{ {expression} | toJson }}}}"

        text = re.sub(r"\{\{+", lambda match: f'{{{{ "{match[0]}" }}}}', go_yaml.dump(*items))
        return re.sub(rf"(?m)^( *+)(.+): SLOT\.{id(self)}\.(\d+)$", fill, text)


def chart(installation: Installation, objects: list[Json]) -> dict[str, str]:
    """Return the chart's files by path. `installation` is made of the same objects."""
    origin = _origin(installation)
    template = _Template()
    files = {"files/origin.json": json.dumps(origin, indent=2) + "\n", "templates/_helpers.tpl": _HELPERS}
    by_kind: dict[str, list[Json]] = defaultdict(list)
    for item in copy.deepcopy(objects):
        by_kind[item["kind"]].append(item)
    for configmap in by_kind.get("ConfigMap", []):
        for key, text in configmap.get("data", {}).items():
            path = f"files/{configmap['metadata']['name']}/{key}"
            files[path] = text
            expression = f'.Files.Get "{path}"'
            if path == origin["configFile"]:
                expression = 'include "kube-proxy.config" .'
            elif path == origin["kubeconfigFile"]:
                expression += ' | replace (.Files.Get "files/origin.json" | fromJson).apiServer .Values.apiServer'
            configmap["data"][key] = template.slot(expression)
    values = _parameterise(by_kind["DaemonSet"][0], installation, template)
    values = {"image": values.pop("image"), "apiServer": origin["apiServer"], "mode": origin["mode"], **values}
    files |= {f"templates/{kind.lower()}.yaml": template.render(items) for kind, items in by_kind.items()}
    comments = {key: f"# {text}\n" for key, text in _COMMENTS.items()}
    files["values.yaml"] = "\n".join(
        comments.get(key, "") + go_yaml.dump({key: value}) for key, value in values.items()
    )
    about = {
        "apiVersion": "v2",
        "name": "kube-proxy",
        "description": "The Kubernetes network proxy",
        "version": "0.1.0",
    }
    files["Chart.yaml"] = go_yaml.dump(about | {"appVersion": str(installation.version)})
    files["README.md"] = f"# kube-proxy\n\n```\n{adoption('.', installation.namespace, [])}```\n"
    return files


def adoption(folder: str, namespace: str, target: ConnectionArguments) -> str:
    """Return the instructions for handing the live objects over to Helm."""
    given = [(name, shlex.quote(redact(value))) for name, value in target]
    for_kubectl = "".join(f" --{name}={value}" for name, value in given)
    steps = ""
    if lacking := [f"--{name}={value}" for name, value in given if name not in _HELM_FLAGS]:
        steps = f"Helm has no flag {' or '.join(lacking)}, so replace CONTEXT with a context that has those values.\n"
        given = [*(each for each in given if each[0] != "context"), ("context", "CONTEXT")]
    for_helm = "".join(f" --{_HELM_FLAGS[name]}={value}" for name, value in given if name in _HELM_FLAGS)
    return steps + _ADOPTION.format(folder=shlex.quote(folder), namespace=namespace, helm=for_helm, kubectl=for_kubectl)


def _origin(installation: Installation) -> Json:
    line = installation.line
    container = installation.container
    file = installation.config_file
    place, server = installation.server()
    origin = {
        "mode": installation.configuration.mode,
        "apiServer": server,
        "configFile": f"files/{file.configmap}/{file.key}" if file else "",
        "kubeconfigFile": f"files/{place.owner}/{place.path[0]}" if place and place.kind == "field" else "",
        "command": container.get("command", []),
        "args": container.get("args", []),
        "hasConfigMap": bool(installation.configmaps),
    }
    if line.script is not None:
        key, at = (
            ("command", line.script)
            if line.script < line.command_length
            else ("args", line.script - line.command_length)
        )
        end = line.flags[-1].words[-1].end if line.flags else line.end_of_program
        words = container[key]
        script = line.argv[line.script]
        origin["shell"] = {
            "list": key,
            "before": words[:at],
            "head": script[:end],
            "tail": script[end:],
            "after": words[at + 1 :],
        }
    return origin


def _parameterise(daemonset: Json, installation: Installation, template: _Template) -> Json:
    """Put slots into the DaemonSet, and return the values that fill them as it was."""
    pod = daemonset["spec"]["template"]
    own = installation.container
    image = Image.parse(own["image"])
    name = str(Image(image.repository, image.name, "", ""))
    values: Json = {
        "image": {"repository": name, "tag": image.tag, "digest": image.digest},
        "config": {},
        "extraArgs": [],
    }
    values |= {"env": own.get("env", []), "resources": own.get("resources", {})}
    values |= {key: own.get(key, {}) for key in _PROBES}
    annotations = pod["metadata"].get("annotations", {})
    values["podAnnotations"] = {key: text for key, text in annotations.items() if key != "checksum/config"}
    values |= {key: pod["spec"].get(key, empty) for key, empty in _OF_THE_POD.items()}
    reference = 'printf "%s:%s@%s" .Values.image.repository (toString .Values.image.tag) .Values.image.digest'
    slots = {
        key: template.slot(f'with (include "kube-proxy.commandLine" . | fromJson).{key}') for key in ("command", "args")
    }
    slots |= {key: template.slot(f"with .Values.{key}") for key in ("env", *_PROBES)}
    slots |= (
        {"resources": template.slot(".Values.resources")}
        if "resources" in own
        else {"resources": template.slot("with .Values.resources")}
    )
    for key in ("containers", "initContainers"):
        for at, container in enumerate(pod["spec"].get(key, [])):
            # The name goes first, so that no slot stands on the line of the list's dash.
            container = pod["spec"][key][at] = {"name": container["name"]} | container
            if container["image"] == own["image"]:
                container["image"] = template.slot(f'{reference} | replace ":@" "@" | trimSuffix "@"')
            if container["name"] == own["name"]:
                container |= slots
    pod["spec"] |= {key: template.slot(f"with .Values.{key}") for key in _OF_THE_POD}
    pod["metadata"]["annotations"] = template.slot('with include "kube-proxy.podAnnotations" . | fromJson')
    return values
