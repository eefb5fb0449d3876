"""The two pods that come before a mode switch. What they do follows from their specs, as it would on a node."""

from tests.simulator.proxy import Proxy, Settings

_RETRY_SECONDS = 5


def is_guard(pod):
    return bool(pod["spec"].get("initContainers"))


def hidden_tools(container):
    return {mount["mountPath"].rpartition("/")[2] for mount in container.get("volumeMounts", [])}


class Writer(Proxy):
    """A second kube-proxy. It writes rules, and is not the node's."""

    def __init__(self, node, pod, files):
        super().__init__(node, pod, Settings.from_pod(pod["spec"], files))
        node.remove_rules(lambda: node.kernel.start(self.mode, hidden_tools(pod["spec"]["containers"][0])))

    def on_synced(self):
        self.node.kernel.unused_modes |= {self.mode} - {each.mode for each in self.node.history[-1:]}


def run_guard(node, name, pod):
    """Once the sidecar's startup probe passes, the container removes a mode's rules."""
    probe = pod["spec"]["initContainers"][0]["startupProbe"]
    needed = {"table"} if probe["exec"]["command"][0] == "nft" else {"KUBE-NODEPORTS", "KUBE-NODE-PORT"}
    container = pod["spec"]["containers"][0]

    def attempt():
        if not node.is_wanted(name):
            return
        if not needed & node.kernel.things:
            node.act(_RETRY_SECONDS, attempt)
            return
        if container["command"][0] == "nft":
            node.remove_rules(lambda: node.kernel.things.discard("table"))
        else:
            node.remove_rules(lambda: node.kernel.clean_up(hidden_tools(container)))
        node.report(name, {"terminated": {"exitCode": 0}}, phase="Succeeded")

    node.clock.after(probe["initialDelaySeconds"], node.act, 1, attempt)
