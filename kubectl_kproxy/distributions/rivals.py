"""Other programs that serve Services. Next to kube-proxy, whose rules a packet meets first decides where it goes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubectl_kproxy.model import Json, dig


@dataclass(frozen=True)
class Rival:
    """A program that can serve Services, and how to tell that it does."""

    name: str
    # How its own proxy is turned off.
    switch: str
    # Patterns for a container's image, and for its words and variables, with which it serves Services.
    image: str = "(?!)"
    serving: str = ""
    # Or a sign of the cluster's, as in `table`.
    sign: str = ""


CALICO_BPF = "present:calico-bpf"
RIVALS = (
    Rival("kube-router", "--run-service-proxy=false", r"kube-router", r"\A(?!.*--run-service-proxy=(?i:f|0))"),
    Rival("Cilium", "kubeProxyReplacement: false", sign="present:cilium-kube-proxy-replacement"),
    Rival("Calico", "bpfEnabled: false", r"calico[/-]node", r"FELIX_BPFENABLED=(?i:true)", CALICO_BPF),
)


def running(daemonsets: Sequence[Json], signs: set[str]) -> Iterator[Rival]:
    """Yield the programs that serve Services in this cluster."""
    active = [item for item in daemonsets if dig(item, "status", "desiredNumberScheduled")]
    containers = [each for item in active for each in item["spec"]["template"]["spec"]["containers"]]
    for rival in RIVALS:
        own = (_words(each) for each in containers if re.search(rival.image, each.get("image", "")))
        if rival.sign in signs or any(re.search(rival.serving, words, re.DOTALL) for words in own):
            yield rival


def _words(container: Json) -> str:
    variables = (f"{entry['name']}={entry.get('value', '')}" for entry in container.get("env", []))
    return " ".join([*container.get("command", []), *container.get("args", []), *variables])
