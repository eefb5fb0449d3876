"""Every option of kube-proxy 1.21 to 1.37.

tests/e2e/test_option_table.py holds it to the real binaries up to 1.34. The later ones were read, and not run: they
add no option, only keywords (rules.py), gates (gates.py) and a cap (kernel.py).
"""

from typing import Any

from kubectl_kproxy.options import rules
from kubectl_kproxy.options import types as t
from kubectl_kproxy.options.option import Option, Span

MODES = ("iptables", "ipvs", "nftables")
METRICS_PORT = 10249
HEALTHZ_PORT = 10256
_CONTENT_TYPES = ("application/vnd.kubernetes.protobuf", "application/json", "application/yaml", "application/cbor")
_SCHEDULERS = rules.SCHEDULERS + rules.NEWER_SCHEDULERS
_EXITS = "kube-proxy would exit instead of serving"


def _since(minor: int) -> dict[str, Any]:
    return {"flag_in": Span(minor), "field_in": Span(minor)}


def _conntrack(flag: str, field: str, kind: t.Type, default: Any, summary: str, since: int = 21) -> Option:
    check = {t.INTEGER: rules.between(0), t.DURATION: rules.not_negative}.get(kind, rules.anything)
    path = f"conntrack.{field}"
    return Option(f"conntrack-{flag}", path, kind, default, summary, check, internal=f"Linux.{path}", **_since(since))


def _ipvs(flag: str, field: str, kind: t.Type, default: Any, summary: str, **more: Any) -> Option:
    return Option(f"ipvs-{flag}", f"ipvs.{field}", kind, default, summary, modes=("ipvs",), **more)


def _periods(mode: str, shortest: str, **more: Any) -> tuple[Option, Option]:
    def period(flag: str, role: str, default: str, summary: str, check: rules.Rule) -> Option:
        return Option(
            None if mode == "nftables" else f"{mode}-{flag}", f"{mode}.{role}", t.DURATION, default, summary, check,
            zero_is_default=True, modes=(mode,), role=role, internal=role, **more,
        )  # fmt: skip

    return (
        period("sync-period", "syncPeriod", "30s", "time between periodic resyncs", rules.positive),
        period("min-sync-period", "minSyncPeriod", shortest, "shortest time between syncs", rules.not_negative),
    )


def _masquerading(section: str, flags: tuple[str | None, str | None], **more: Any) -> tuple[Option, Option]:
    return (
        Option(flags[0], f"{section}.masqueradeAll", t.BOOLEAN, default=False,
               summary="SNAT all traffic to cluster IPs",
               role="masqueradeAll", internal="Linux.MasqueradeAll", **more),
        Option(flags[1], f"{section}.masqueradeBit", t.INTEGER, 14, "fwmark bit for packets that need SNAT",
               rules.between(0, 31), role="masqueradeBit", **more),
    )  # fmt: skip


def _logging(flag: str, field: str, kind: t.Type, default: Any, summary: str, first: int, **more: Any) -> Option:
    spans: dict[str, Any] = {"flag_in": Span(first), "field_in": Span(max(first, 28))}
    return Option(flag, f"logging.{field}", kind, default, summary, beats_file=True, **(spans | more))


def _log_streams(form: str, first: int) -> tuple[Option, Option]:
    return (
        _logging(f"log-{form}-split-stream", f"options.{form}.splitStream", t.BOOLEAN, default=False,
                 summary="errors to stderr, the rest to stdout (gate LoggingAlphaOptions)", first=first,
                 field_is_dropped=True),
        _logging(f"log-{form}-info-buffer-size", f"options.{form}.infoBufferSize", t.QUANTITY, "0",
                 "buffer for stdout with split streams (gate LoggingAlphaOptions)", first),
    )  # fmt: skip


def _flag_only(flag: str, kind: t.Type, default: Any, summary: str, *, beats_file: bool = True, **more: Any) -> Option:
    return Option(flag, None, kind, default, summary, beats_file=beats_file, **more)


def _klog(flag: str, kind: t.Type, default: Any, summary: str, **more: Any) -> Option:
    return _flag_only(flag, kind, default, summary, flag_in=Span(last=25), **more)


# fmt: off
OPTIONS: tuple[Option, ...] = (
    Option("proxy-mode", "mode", t.STRING, "iptables", "how Services are programmed", rules.mode, choices=MODES),
    Option("metrics-bind-address", "metricsBindAddress", t.endpoint(METRICS_PORT), f"127.0.0.1:{METRICS_PORT}",
           "where /metrics is served, with no authentication", rules.endpoint(METRICS_PORT), rules.bracketed),
    Option("healthz-bind-address", "healthzBindAddress", t.endpoint(HEALTHZ_PORT), f"0.0.0.0:{HEALTHZ_PORT}",
           "where /healthz is served, for load balancers", rules.endpoint(HEALTHZ_PORT), rules.bracketed),
    Option("bind-address", "bindAddress", t.STRING, "0.0.0.0", "overrides the node's IP; binds nothing", rules.address),
    Option("bind-address-hard-fail", "bindAddressHardFail", t.BOOLEAN, default=False,
           summary="exit when a port cannot be bound"),
    Option("hostname-override", "hostnameOverride", t.HOSTNAME, "", "the name of the Node", beats_file=True),
    Option("cluster-cidr", "clusterCIDR", t.STRING, "", "the pods' CIDR, or one for each IP family",
           rules.cluster_cidr, internal="DetectLocal.ClusterCIDRs"),
    Option("nodeport-addresses", "nodePortAddresses", t.LIST, [], "the addresses that NodePorts answer on",
           rules.nodeport_addresses, choices=rules.NODE_PORT_KEYWORDS),
    Option("detect-local-mode", "detectLocalMode", t.STRING, "ClusterCIDR", "how traffic from pods is recognised",
           rules.detect_local_mode, choices=("ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix")),
    Option("pod-bridge-interface", "detectLocal.bridgeInterface", t.STRING, "", "the pods' bridge", **_since(24)),
    Option("pod-interface-name-prefix", "detectLocal.interfaceNamePrefix", t.STRING, "",
           "the name prefix of the pods' interfaces", **_since(24)),
    Option("feature-gates", "featureGates", t.GATES, {},
           "feature gates, as Name=true or Name=false; they are merged with the current gates, and Name- removes one"),
    Option("profiling", "enableProfiling", t.BOOLEAN, default=False, summary="serve /debug/pprof on the metrics port"),
    Option("oom-score-adj", "oomScoreAdj", t.INTEGER, -999, "the process's OOM score adjustment",
           rules.between(-1000, 1000), internal="Linux.OOMScoreAdj"),
    Option("config-sync-period", "configSyncPeriod", t.DURATION, "15m0s", "how often informers resync",
           rules.positive, zero_is_default=True),
    Option("show-hidden-metrics-for-version", "showHiddenMetricsForVersion", t.STRING, "",
           "show the metrics hidden since the previous minor version", rules.previous_minor),

    *_periods("iptables", "1s"),
    *_masquerading("iptables", ("masquerade-all", "iptables-masquerade-bit"), modes=("iptables", "ipvs")),
    Option("iptables-localhost-nodeports", "iptables.localhostNodePorts", t.BOOLEAN, default=True,
           summary="let NodePorts answer on 127.0.0.1", modes=("iptables",), **_since(26)),

    *_periods("ipvs", "0s"),
    _ipvs("strict-arp", "strictARP", t.BOOLEAN, default=False,
          summary="answer ARP only for an interface's own addresses"),
    _ipvs("scheduler", "scheduler", t.STRING, "", "the balancing algorithm; empty is rr",
          check=rules.scheduler, caution=rules.one_of(*_SCHEDULERS), choices=_SCHEDULERS),
    _ipvs("exclude-cidrs", "excludeCIDRs", t.LIST, [], "CIDRs whose IPVS rules are left alone", check=rules.cidrs),
    _ipvs("tcp-timeout", "tcpTimeout", t.DURATION, "0s", "timeout for idle TCP sessions; 0s keeps the kernel's value",
          check=rules.not_negative),
    _ipvs("tcpfin-timeout", "tcpFinTimeout", t.DURATION, "0s", "timeout after FIN; 0s keeps the kernel's value",
          check=rules.not_negative),
    _ipvs("udp-timeout", "udpTimeout", t.DURATION, "0s", "timeout for UDP flows; 0s keeps the kernel's value",
          check=rules.not_negative),

    *_periods("nftables", "1s", field_in=Span(29)),
    *_masquerading("nftables", (None, None), modes=("nftables",), field_in=Span(29)),

    _conntrack("max-per-core", "maxPerCore", t.INTEGER, 32768, "table size for each core; 0 keeps the kernel's size"),
    _conntrack("min", "min", t.INTEGER, 131072, "smallest table size, unless max-per-core is 0"),
    _conntrack("tcp-timeout-established", "tcpEstablishedTimeout", t.DURATION, "24h0m0s",
               "timeout for idle TCP connections; 0s keeps the kernel's value"),
    _conntrack("tcp-timeout-close-wait", "tcpCloseWaitTimeout", t.DURATION, "1h0m0s",
               "timeout in CLOSE_WAIT; 0s keeps the kernel's value"),
    _conntrack("tcp-be-liberal", "tcpBeLiberal", t.BOOLEAN, default=False,
               summary="accept TCP packets outside the window", since=29),
    _conntrack("udp-timeout", "udpTimeout", t.DURATION, "0s",
               "timeout for unanswered UDP flows; 0s keeps the kernel's value", 29),
    _conntrack("udp-timeout-stream", "udpStreamTimeout", t.DURATION, "0s",
               "timeout for answered UDP flows; 0s keeps the kernel's value", 29),

    Option("kubeconfig", "clientConnection.kubeconfig", t.STRING, "", "kube-proxy's kubeconfig, in the container"),
    _flag_only("master", t.STRING, "", "the API server address, which overrides the kubeconfig; see set-server"),
    Option("kube-api-qps", "clientConnection.qps", t.NUMBER, 5, "requests a second to the API server",
           caution=rules.between(0), zero_is_default=True),
    Option("kube-api-burst", "clientConnection.burst", t.INTEGER, 10, "burst of requests to the API server",
           rules.between(0), zero_is_default=True),
    Option("kube-api-content-type", "clientConnection.contentType", t.STRING, _CONTENT_TYPES[0],
           "the encoding of requests", caution=rules.one_of(*_CONTENT_TYPES), choices=_CONTENT_TYPES[:2]),
    Option(None, "clientConnection.acceptContentTypes", t.STRING, "", "the Accept header of requests"),

    _logging("v", "verbosity", t.INTEGER, 0, "log verbosity", 21, check=rules.between(0)),
    _logging("vmodule", "vmodule", t.VMODULE, [], "log verbosity by source file", 21),
    _logging("log-flush-frequency", "flushFrequency", t.DURATION_OR_NANOSECONDS, "5s", "time between log flushes", 21,
             check=rules.positive, zero_is_default=True),
    _logging("logging-format", "format", t.STRING, "text", "the log format", 28,
             check=rules.one_of("text", "json"), choices=("text", "json")),
    *_log_streams("json", 28),
    *_log_streams("text", 30),
    _klog("add-dir-header", t.BOOLEAN, default=False, summary="add the source folder to log lines"),
    _klog("alsologtostderr", t.BOOLEAN, default=False, summary="log to stderr as well as to files"),
    _klog("logtostderr", t.BOOLEAN, default=True, summary="log to stderr instead of files"),
    _klog("one-output", t.BOOLEAN, default=False, summary="write each line at its own severity only"),
    _klog("skip-headers", t.BOOLEAN, default=False, summary="no prefixes on log lines"),
    _klog("skip-log-headers", t.BOOLEAN, default=False, summary="no headers in log files"),
    _klog("log-backtrace-at", t.STRING, "", "print a stack trace at file:line", check=rules.source_line),
    _klog("log-dir", t.STRING, "", "the folder for log files"),
    _klog("log-file", t.STRING, "", "the log file"),
    _klog("log-file-max-size", t.INTEGER, 1800, "the log file's limit, in MB", check=rules.between(0)),
    _klog("stderrthreshold", t.STRING, "2", "the severity from which lines also go to stderr", check=rules.severity),

    Option("proxy-port-range", "portRange", t.STRING, "", "ports for userspace mode", rules.port_range,
           flag_in=Span(last=30), modes=("userspace",)),
    Option("udp-timeout", "udpIdleTimeout", t.DURATION, "250ms", "idle UDP in userspace mode", rules.positive,
           flag_in=Span(last=25), field_in=Span(last=25), zero_is_default=True, modes=("userspace",)),
    _flag_only("boot-id-file", t.STRING, "", "files to read the boot ID from; unused"),
    _flag_only("machine-id-file", t.STRING, "", "files to read the machine ID from; unused"),
    _flag_only("metrics-port", t.INTEGER, METRICS_PORT, "deprecated", beats_file=False,
               forbidden="the option is deprecated: put the port in metrics-bind-address"),
    _flag_only("healthz-port", t.INTEGER, HEALTHZ_PORT, "deprecated", beats_file=False,
               forbidden="the option is deprecated: put the port in healthz-bind-address"),
    _flag_only("config", t.STRING, "", "the config file",
               forbidden="this flag decides where every other option is read from"),
    _flag_only("cleanup", t.BOOLEAN, default=False, summary="remove the rules and exit", forbidden=_EXITS),
    _flag_only("init-only", t.BOOLEAN, default=False,
               summary="set sysctls and exit", forbidden=_EXITS, flag_in=Span(29)),
    _flag_only("write-config-to", t.STRING, "", "write the configuration and exit", forbidden=_EXITS),
    _flag_only("version", t.BOOLEAN, default=False, summary="print the version and exit", forbidden=_EXITS),
    _flag_only("help", t.BOOLEAN, default=False, summary="print the usage and exit", forbidden=_EXITS),
)
# fmt: on

BY_FLAG = {option.flag: option for option in OPTIONS if option.flag}
BY_FIELD = {option.field: option for option in OPTIONS if option.field}
BOOLEAN_FLAGS = frozenset(flag for flag, option in BY_FLAG.items() if option.type is t.BOOLEAN)
ROLES = ("syncPeriod", "minSyncPeriod", "masqueradeAll", "masqueradeBit")


def for_role(role: str, mode: str) -> Option:
    """Return the option that a mode reads for a role."""
    holders = [option for option in OPTIONS if option.role == role]
    return next((option for option in holders if mode in option.modes), holders[0])


def unlisted(field: str) -> Option:
    """Return an option for a field that a version beyond the table may have."""
    return Option(None, field, t.ANY, None, "not known to this plugin")


def gate(name: str) -> Option:
    """Return the option that sets one feature gate."""
    return Option(None, f"featureGates.{name}", t.BOOLEAN, None, "a feature gate")
