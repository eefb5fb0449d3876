"""What kube-proxy makes of a command line and a config file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from kubectl_kproxy.model import Json, Version, dig
from kubectl_kproxy.options import addresses, table
from kubectl_kproxy.options.option import Option
from kubectl_kproxy.options.table import BY_FIELD, BY_FLAG
from kubectl_kproxy.syntax import duration, variables
from kubectl_kproxy.syntax.no_proxy import Address

Source = Literal["flag", "file", "default"]
METRICS = BY_FLAG["metrics-bind-address"]
HEALTHZ = BY_FLAG["healthz-bind-address"]
MODE = BY_FLAG["proxy-mode"]
GATES = BY_FLAG["feature-gates"]


@dataclass(frozen=True)
class Configuration:
    """The flags and the config file of one version of kube-proxy."""

    version: Version
    flags: Mapping[str, Sequence[str]]
    file: Json | None = None  # None without --config

    @cached_property
    def mode(self) -> str:
        """The proxy mode."""
        return str(self.value(MODE))

    @property
    def min_sync_period(self) -> float:
        """The shortest time between syncs in seconds, or 0 if it cannot be parsed."""
        try:
            return max(0, duration.seconds(str(self.value(table.for_role("minSyncPeriod", self.mode)))))
        except ValueError:
            return 0

    def expanded(self, values: Mapping[str, str]) -> "Configuration":
        """Return the configuration with each $(NAME) in the flags filled in, as on one node."""
        flags = {name: [variables.expand(variables.escape(t), values) for t in ts] for name, ts in self.flags.items()}
        return self if flags == self.flags else replace(self, flags=flags)

    def effective(self, option: Option) -> Option:
        """Return the option that a flag sets in this mode. nftables has no flags, and shares those of iptables."""
        if option.role and not option.pinned and "iptables" in option.modes and self.mode == "nftables":
            return table.for_role(option.role, "nftables")
        return option

    def flag_for(self, option: Option) -> str | None:
        """Return the flag that sets an option in this version and mode, if there is one."""
        if option.has_flag(self.version):
            return option.flag
        if option.role not in ("", "masqueradeBit") and self.version.minor >= 31 and self.mode == "nftables":
            return table.for_role(option.role, "iptables").flag
        return None

    def counts(self, option: Option) -> bool:
        """Return whether kube-proxy obeys the option's flag. Next to --config, it ignores most flags."""
        return self.file is None or option.beats_file

    def value(self, option: Option) -> Any:
        """Return the value that kube-proxy would run with."""
        return self.lookup(option)[0]

    def lookup(self, option: Option) -> tuple[Any, Source]:
        """Return the value that kube-proxy would run with, and its source. An invalid value is returned as it is."""
        if option.gate:
            gates, source = self.lookup(GATES)
            return (gates[option.gate], source) if dig(gates, option.gate) is not None else (None, "default")
        in_file = dig(self.file, *option.path) if option.has_field(self.version) else None
        texts = self.flags.get(self.flag_for(option) or "")
        if texts and self.counts(option) and texts[-1] != "":
            text = ",".join(texts) if option.type.repeats else texts[-1]
            try:
                value = option.type.parse(text)
            except ValueError:
                return text, "flag"
            return value + in_file if option.flag == "vmodule" and isinstance(in_file, list) else value, "flag"
        return (self._default(option), "default") if option.means_default(in_file) else (in_file, "file")

    def metrics_endpoint(self) -> tuple[Address, int]:
        """Return the address and port on which metrics are served."""
        try:
            return addresses.endpoint(str(self.value(METRICS)), table.METRICS_PORT)
        except ValueError:
            # A process that runs has some other address, and the default is the best guess.
            return addresses.endpoint(METRICS.default, table.METRICS_PORT)

    def serves_node_ports(self, host: str) -> bool:
        """Return whether NodePorts are configured on this address of a node. `primary` is taken to include it."""
        items = self.value(BY_FLAG["nodeport-addresses"])
        try:
            return "primary" in items or any(addresses.address(host) in c for c in addresses.node_port_ranges(items))
        except (ValueError, TypeError, AttributeError):
            return True

    def _default(self, option: Option) -> Any:
        if option.type.name == "ip:port" and ":" in str(dig(self.file, "bindAddress", default="")):
            return option.default.replace("127.0.0.1", "[::1]").replace("0.0.0.0", "[::]")
        if option.flag == "nodeport-addresses" and self.version.minor >= 31 and self.mode == "nftables":
            return ["primary"]
        if option is BY_FIELD["ipvs.minSyncPeriod"] and self.file is None and self.version.minor >= 31:
            return "1s"
        return option.default
