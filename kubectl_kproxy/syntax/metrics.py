"""Parses kube-proxy's /metrics, /proxyMode, /configz and /healthz pages."""

import json
import re
import sys
from collections import defaultdict
from datetime import datetime
from functools import lru_cache

from kubectl_kproxy.model import Healthz, Json, Reading

_SAMPLE = re.compile(
    rb"\n(process_(?:start_time_seconds|resident_memory_bytes|cpu_seconds_total)"
    rb"|rest_client_requests_total|kubernetes_build_info|kubeproxy_(?:"
    rb"sync_proxy_rules_(?:last_(?:queued_)?timestamp_seconds|iptables_restore_failures_total|nftables_sync_failures_total)"
    rb"|sync_(?:full_|partial_)?proxy_rules_duration_seconds_(?:sum|count)"
    rb"|iptables_(?:localhost_nodeports_accepted|ct_state_invalid_dropped)_packets_total))(\{.*\})? ([0-9.e+-]+)"
)
_GATE = b'kubernetes_feature_enabled{name="'
# RFC 3339 or Go's own format, by version. Containers keep their time in UTC.
_TIME = r'"{}": ?"(\d{{4}}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)'
_HOSTNAME = re.compile(rb'"[hH]ostnameOverride": ?"([^"]*)"')
_LOOPBACK = re.compile(r"(127\.[\d.]+|\[::1\]|localhost)(:|$)")
CONFIG_KEY = b"kubeproxy.config.k8s.io"


def parse(metrics: bytes | None, mode: bytes | None, configz: bytes | None) -> Reading | None:
    """Return the Reading in these pages, or None if they are not kube-proxy's."""
    if not metrics or b"kubeproxy_" not in metrics:
        return None
    totals: dict[str, float] = defaultdict(float)
    synced: dict[str, float] = {}
    failures: dict[str, float] = defaultdict(float)
    queued: dict[str, float] = {}
    durations: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    version = ""
    requests: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for raw_name, raw_labels, number in _SAMPLE.findall(b"\n" + metrics):
        name = raw_name.decode()
        value = float(number)
        labels = dict(re.findall(r'(\w+)="([^"]*)"', raw_labels.decode(errors="replace")))
        if name.endswith("last_timestamp_seconds"):
            synced[labels.get("ip_family", "")] = value
        elif name.endswith("last_queued_timestamp_seconds"):
            queued[labels.get("ip_family", "")] = value
        elif "_duration_seconds_" in name:
            histogram, _, part = name.rpartition("_")
            durations[histogram, labels.get("ip_family", "")][part] = value
        elif name.endswith("failures_total"):
            failures[labels.get("ip_family", "")] += value
        elif name == "rest_client_requests_total":
            requests[labels.get("host", "")][labels.get("code", "")] += value
        else:
            totals[name] += value
            version = labels.get("git_version", version)
    server, successes, errors = _count_requests(requests)
    hostname = _HOSTNAME.search(configz or b"")
    config = _config(_HOSTNAME.sub(b'"hostnameOverride":""', configz or b""))
    configured_mode = "" if config is None else config.get("Mode") or config.get("mode") or "iptables"
    return Reading(
        started=totals["process_start_time_seconds"],
        synced=synced,
        sync_failures=dict(failures),
        api_errors=errors,
        api_successes=successes,
        last_heard=max(queued.values(), default=0),
        mode=mode.decode(errors="replace").strip() if mode else configured_mode,
        config=config,
        hostname=hostname[1].decode(errors="replace") if hostname else "",
        server=sys.intern(server),
        version=version,
        localhost_nodeport_packets=totals["kubeproxy_iptables_localhost_nodeports_accepted_packets_total"],
        invalid_packets=totals["kubeproxy_iptables_ct_state_invalid_dropped_packets_total"],
        memory=totals["process_resident_memory_bytes"],
        cpu_seconds=totals["process_cpu_seconds_total"],
        sync_seconds=_slowest_mean(durations, "") or 0,
        full_sync_seconds=_slowest_mean(durations, "_full_"),
        partial_sync_seconds=_slowest_mean(durations, "_partial_"),
        queued=queued,
        gates=_gates(
            metrics[metrics.find(_GATE) : metrics.find(b"\n", metrics.rfind(_GATE))] if _GATE in metrics else b""
        ),
    )


def _count_requests(by_host: dict[str, dict[str, float]]) -> tuple[str, float, float]:
    """Return the API server's host, and how many requests to it have succeeded and failed.

    In k3s, other components count their calls here too, such as to a dead webhook. kube-proxy's go to loopback.
    """
    hosts = [host for host in by_host if _LOOPBACK.match(host)] or list(by_host)
    counts = [item for host in hosts for item in by_host[host].items()]
    successes = sum(count for code, count in counts if code.startswith("2"))
    errors = sum(count for code, count in counts if code in ("<error>", "401", "403"))
    return hosts[-1] if hosts else "", successes, errors


def _slowest_mean(histograms: dict[tuple[str, str], dict[str, float]], kind: str) -> float | None:
    """Return the largest mean of the histograms whose name has this in it, or None if none has a sample."""
    own = (each for (name, _), each in histograms.items() if kind in name and each.get("count"))
    return max((each.get("sum", 0) / each["count"] for each in own), default=None)


def healthz(page: bytes | None) -> Healthz | None:
    """Parse the health page, or return None if it is not kube-proxy's. Unreadable times show no lag."""
    text = (page or b"").decode(errors="replace")
    found = (re.search(_TIME.format(name), text) for name in ("currentTime", "lastUpdated"))
    try:
        now, updated = (datetime.fromisoformat(f"{each[1]}T{each[2]}Z").timestamp() for each in found if each)
    except ValueError:
        now = 0
        updated = 0
    return Healthz(now, updated) if "lastUpdated" in text else None


@lru_cache(maxsize=64)
def _gates(lines: bytes) -> dict[str, bool]:
    return {name.decode(): on == b"1" for name, on in re.findall(re.escape(_GATE) + rb'(\w+)".*\} ([01])', lines)}


@lru_cache(maxsize=64)
def _config(text: bytes) -> Json | None:
    try:
        return dict(json.loads(text)[CONFIG_KEY.decode()])
    except (ValueError, KeyError, TypeError):
        return None
