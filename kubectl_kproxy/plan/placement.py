"""Which nodes a DaemonSet puts its pod on, as the controller works that out."""

from dataclasses import dataclass
from enum import Enum

from kubectl_kproxy.model import Json, Node, dig

# The controller adds these to every pod of a DaemonSet.
_ALWAYS = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


class Fit(Enum):
    """What the DaemonSet controller does on a node."""

    RUNS = "the node gets a pod"
    KEEPS = "the node keeps its pod, but would not get a new pod"
    NONE = "the node's pod is removed"


@dataclass(frozen=True, eq=False)
class Placement:
    """The scheduling rules of a pod."""

    pod_spec: Json
    # For a trial pod: the placement of the DaemonSet as it stands, whose controller would remove the pod elsewhere.
    within: "Placement | None" = None

    def fit(self, node: Node) -> Fit:
        """Return whether the node gets a pod, only keeps the one that it has, or loses it."""
        if not self.selects(node) or (self.within and self.within.fit(node) is Fit.NONE):
            return Fit.NONE
        effects = {effect for _, _, effect in self.untolerated(node)}
        if "NoExecute" in effects:
            return Fit.NONE
        return Fit.KEEPS if "NoSchedule" in effects else Fit.RUNS

    def obstacle(self, node: Node) -> str:
        """Return the first of the node's taints that the pod does not tolerate, as kubectl writes it."""
        key, value, effect = self.untolerated(node)[0]
        return f"{key}={value}:{effect}" if value else f"{key}:{effect}"

    def untolerated(self, node: Node) -> list[tuple[str, str, str]]:
        """Return the node's taints that the pod does not tolerate."""
        own = [taint for taint in node.taints if not any(_tolerates(each, *taint) for each in self.tolerations)]
        return own + (self.within.untolerated(node) if self.within else [])

    @property
    def tolerations(self) -> list[Json]:
        """The pod's tolerations, with those that the controller adds."""
        added = _ALWAYS | ({"network-unavailable": "NoSchedule"} if self.pod_spec.get("hostNetwork") else {})
        more = [{"key": f"node.kubernetes.io/{k}", "operator": "Exists", "effect": v} for k, v in added.items()]
        return [*self.pod_spec.get("tolerations", []), *more]

    def selects(self, node: Node) -> bool:
        """Return whether the pod's node selector and affinity include the node."""
        spec = self.pod_spec
        if spec.get("nodeName", node.name) != node.name:
            return False
        if any(node.labels.get(key) != value for key, value in spec.get("nodeSelector", {}).items()):
            return False
        required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        return required is None or any(_term_holds(term, node) for term in required.get("nodeSelectorTerms", []))


def _tolerates(toleration: Json, key: str, value: str, effect: str) -> bool:
    is_about_it = toleration.get("effect") in (None, "", effect) and toleration.get("key") in (None, "", key)
    return is_about_it and (toleration.get("operator") == "Exists" or toleration.get("value", "") == value)


def _term_holds(term: Json, node: Node) -> bool:
    results = [_holds(rule, node.labels.get(rule["key"])) for rule in term.get("matchExpressions", [])]
    results += [_holds(rule, node.name) for rule in term.get("matchFields", [])]
    return bool(results) and all(results)


def _holds(rule: Json, value: str | None) -> bool:
    operator = rule["operator"]
    values = rule.get("values", [])
    if operator in ("Gt", "Lt"):
        try:
            return int(value or "") > int(values[0]) if operator == "Gt" else int(value or "") < int(values[0])
        except ValueError:
            return False
    is_met = value in values if operator in ("In", "NotIn") else value is not None
    return is_met == (operator in ("In", "Exists"))
