"""The feature gates that decide what a mode does. kube-proxy takes many more, which are left to the canary."""

from dataclasses import dataclass

from kubectl_kproxy.options import table
from kubectl_kproxy.options.configuration import Configuration
from kubectl_kproxy.options.option import Option


@dataclass(frozen=True)
class Gate:
    """A feature gate, with the versions that know it and that enable it."""

    name: str
    # Before this minor version the name is unknown, which is fatal.
    first: int
    # The minor versions in which it is on unless it is set.
    on_in: range
    # The mode that does not start without it.
    mode: str = ""

    @property
    def option(self) -> Option:
        """The option that sets the gate."""
        return table.gate(self.name)

    def is_on(self, config: Configuration) -> bool:
        """Return whether the gate is on, by its setting or by default."""
        value = config.value(self.option)
        return config.version.minor in self.on_in if value is None else value is True


_EVER = 1000
NFTABLES = Gate("NFTablesProxyMode", 29, range(31, _EVER), "nftables")
# Read from the source of 1.37, and not run. 1.40 is upstream's plan.
IPVS = Gate("KubeProxyIPVS", 37, range(40), "ipvs")
LOCALHOST_NODE_PORTS = Gate("KubeProxyNFTablesLocalhostNodePorts", 37, range(0))
NETLINK = Gate("NFTablesNetlink", 37, range(37, _EVER))
GATES = (NFTABLES, IPVS, LOCALHOST_NODE_PORTS, NETLINK)
