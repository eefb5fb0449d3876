"""Two real clusters in one kubeconfig."""

from contextlib import closing, contextmanager

import yaml

from tests.harness import cluster as real_nodes
from tests.harness import layouts
from tests.harness.gateway import Gateway


def kubeconfig(path, **contexts):
    """Write a kubeconfig with a context for each of these kubeconfigs, and return the variable that selects it."""
    merged = {"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []}
    for name, config in contexts.items():
        merged["clusters"].append({"name": name, "cluster": config["clusters"][0]["cluster"]})
        merged["users"].append({"name": name, "user": config["users"][0]["user"]})
        merged["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
    path.write_text(yaml.safe_dump(merged))
    return {"KUBECONFIG": str(path)}


@contextmanager
def two_clusters(first, folder):
    """Start a second cluster, with two nodes. The contexts are prod-a and prod-b."""
    with real_nodes.running(nodes=2) as second, closing(Gateway(second, reached_from=first)) as gateway:
        layouts.install(second, layouts.kubeadm(second))
        configs = {"prod-a": first.kubeconfig, "prod-b": gateway.kubeconfig}
        yield second, kubeconfig(folder / "both", **{k: yaml.safe_load(v.read_text()) for k, v in configs.items()})
