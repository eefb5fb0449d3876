"""Kubeconfigs for users other than the administrator."""

import itertools

import yaml

import toolchain
from tests.harness.cluster import SERVER
from tests.harness.sandbox import wait_for

_numbers = itertools.count()


def config(cluster, user, server=SERVER, name="test", **cluster_fields):
    entry = {"server": server, "certificate-authority": str(cluster.pki / "ca.crt")} | cluster_fields
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {key: value for key, value in entry.items() if value}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}],
    }


def kubeconfig(cluster, user, server=SERVER):
    path = cluster.home / f"user-{next(_numbers)}"
    path.write_text(yaml.safe_dump(config(cluster, user, server)))
    return {"KUBECONFIG": str(path)}


def from_the_docs(cluster, purpose, without=(), configmap="kube-proxy"):
    name = account(cluster, purpose, without, configmap)
    return kubeconfig(cluster, {"token": cluster.kubectl(f"create token {name}").strip()})


def account(cluster, purpose, without=(), configmap="kube-proxy"):
    """A service account with some roles of docs/rbac/, less some (verb, resource)."""
    name = f"{purpose}-{next(_numbers)}"
    objects = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}]
    for file in dict.fromkeys(["look", *purpose.split("-")]):
        for item in yaml.safe_load_all((toolchain.ROOT / f"docs/rbac/{file}.yaml").read_text()):
            item["metadata"]["name"] += f"-{name}"
            if "rules" in item:
                for rule in item["rules"]:
                    rule["verbs"] = [verb for verb in rule["verbs"] if (verb, *rule["resources"]) not in without]
                    if rule["resources"] == ["configmaps"] and "kube-proxy" in rule.get("resourceNames", []):
                        rule["resourceNames"].append(configmap)
                item["rules"] = [rule for rule in item["rules"] if rule["verbs"]]
            else:
                item["roleRef"]["name"] += f"-{name}"
                item["subjects"] = [{"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}]
            objects.append(item)
    cluster.kubectl("create -f -", stdin=yaml.safe_dump_all(objects))
    # The API server authorizes from a cache of these objects.
    rules = [item["rules"][0] for item in objects if item.get("rules")]
    wait_for(lambda: all(_is_granted(cluster, name, rule) for rule in rules), "the permissions to be in effect")
    return name


def _is_granted(cluster, name, rule):
    action = {
        "namespace": "kube-system",
        "group": rule["apiGroups"][0],
        "resource": rule["resources"][0],
        "name": rule.get("resourceNames", [""])[0],
        "verb": rule["verbs"][0],
    }
    review = {"spec": {"user": f"system:serviceaccount:kube-system:{name}", "resourceAttributes": action}}
    return cluster.api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]


def may(cluster, user, group, verb, resource):
    action = {"namespace": "kube-system", "resource": resource, "verb": verb}
    review = {"spec": {"user": user, "groups": [group], "resourceAttributes": action}}
    return cluster.api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]
