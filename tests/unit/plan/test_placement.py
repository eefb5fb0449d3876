import pytest

from kubectl_kproxy.model import Node
from kubectl_kproxy.plan.placement import Fit, Placement


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}
    return {"affinity": {"nodeAffinity": required}}


def rule(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def tolerating(**toleration):
    return {"tolerations": [toleration]}


GPU = ("gpu", "yes", "NoSchedule")
NO_NETWORK = ("node.kubernetes.io/network-unavailable", "", "NoSchedule")
CASES = {
    "no rule": ({}, [], Fit.RUNS),
    "a selector that matches": ({"nodeSelector": {"pool": "a"}}, [], Fit.RUNS),
    "one that does not": ({"nodeSelector": {"pool": "b"}}, [], Fit.NONE),
    "a taint": ({}, [GPU], Fit.KEEPS),
    "a taint that evicts": ({}, [("gpu", "", "NoExecute")], Fit.NONE),
    "a mere preference": ({}, [("gpu", "", "PreferNoSchedule")], Fit.RUNS),
    "everything is tolerated": (tolerating(operator="Exists"), [GPU], Fit.RUNS),
    "that value is tolerated": (tolerating(key="gpu", value="yes"), [GPU], Fit.RUNS),
    "another value": (tolerating(key="gpu", value="no"), [GPU], Fit.KEEPS),
    "another effect": (tolerating(operator="Exists", effect="NoExecute"), [GPU], Fit.KEEPS),
    "a cordon": ({}, [("node.kubernetes.io/unschedulable", "", "NoSchedule")], Fit.RUNS),
    "no network, which the host's does not need": ({"hostNetwork": True}, [NO_NETWORK], Fit.RUNS),
    "no network": ({}, [NO_NETWORK], Fit.KEEPS),
    "one term of two": (requiring(rule("pool", "In", "b"), rule("cores", "Gt", "4")), [], Fit.RUNS),
    "a label that is absent is not in": (requiring(rule("type", "NotIn", "fargate")), [], Fit.RUNS),
    "a label that must be absent": (requiring(rule("pool", "DoesNotExist")), [], Fit.NONE),
    "a word is no number": (requiring(rule("pool", "Lt", "4")), [], Fit.NONE),
    "an empty term": (requiring({}), [], Fit.NONE),
    "by name": (
        requiring({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}),
        [],
        Fit.RUNS,
    ),
}


@pytest.mark.parametrize(("spec", "taints", "fit"), CASES.values(), ids=CASES)
def test_where_a_pod_goes(spec, taints, fit):
    assert Placement(spec).fit(Node("n", labels={"pool": "a", "cores": "8"}, taints=tuple(taints))) is fit
