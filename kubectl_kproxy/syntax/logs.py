"""Finds the line that matters in kube-proxy's log. Healthy pods log errors too."""

import json
import re
from collections.abc import Iterable
from datetime import datetime

# Lines that a kube-proxy which stays up writes only when it is not working.
_TROUBLE = re.compile(
    r"proxyconnect|Failed to (watch|list|retrieve node info|execute iptables-restore)|nftables sync failed"
    r"|address already in use|starting (metrics|healthz) server failed|[cC]an't use the IPVS proxier"
    # No metric counts this failure of a sync. ip6tables also fails so on a node that has no use for it.
    r"|Failed to ensure chain(?!.*ip6tables)"
)
_SYNC_FAILED = re.compile("Failed to execute iptables-restore|nftables sync failed")
# Errors that a kube-proxy which works logs too.
_HARMLESS = re.compile(
    "|".join([
        r"may be incomplete or incorrect",
        r"failed to collect nfacct counter",
        # While it removes another mode's rules at its start. Only that code names a table beside a failed restore.
        r"Error cleaning up nftables|[Ee]rror removing (iptables rules|ipset)",
        r'Failed to execute iptables-restore.*(\btable="|"table":")',
        # From 1.35 and 1.37: read from the source, and not run.
        r"The ipvs proxier (is now|has been) deprecated",
        r"No kube-proxy mode specified",
    ])
)  # fmt: skip
# Up to 1.33, and from 1.34, whose message has its arguments mixed up.
_NO_SUCH_NODE = re.compile(r'nodes? \\?"([\w.-]+)\\?" not found|Timed out waiting for node %q to exist" "?([^\s="]+)')
_EXIT = re.compile(
    r'"command failed"|kube-proxy exited|level=fatal|^(F\d{4} |Error: |panic: |unknown flag|containerd: )'
)
_PARTICULARS = re.compile(
    "|".join([
        # Where iptables-restore or nft failed in its input.
        r"\b[Ll]ine:? \d+|(?<=stdin):\d+:[\d-]+",
        # Which of kube-proxy's watches failed last.
        r"\*v1\w*\.\w+|\(get [\w.]+\)",
        # The node's own end of a connection.
        r"\S+:\d+(?=->)",
    ])
)  # fmt: skip
_KLOG = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ \S+\] (.*)")
_LONGEST = 400


def trouble(log: str) -> str:
    """Return the latest error that shows a running kube-proxy not working, or ""."""
    return next((_essence(line) for line in reversed(_entries(log)) if _TROUBLE.search(line)), "")


def first_error(log: str, patterns: Iterable[str]) -> str:
    """Return the first error that has one of these patterns, or "". Later errors often only follow from it."""
    wanted = re.compile("|".join(patterns))
    errors = (line for line in _entries(log) if not line.startswith("I") or "err" in line)
    return next((_essence(line) for line in errors if wanted.search(line)), "")


def failing_family(log: str) -> str:
    """Return "IPv6" if only IPv6 syncs fail. Before 1.33, only the log names the family."""
    families = {
        "IPv6" if re.search(r'ip6tables|ipFamily"?[=:]"IPv6', line) else "other"
        for line in _entries(log)
        if _SYNC_FAILED.search(line)
    }
    return "IPv6" if families == {"IPv6"} else ""


def last_failed_sync(stamped_log: str) -> float:
    """Return when the last sync failed, from the kubelet's timestamp on each line, or 0."""
    stamps = [line.partition(" ")[0] for line in _entries(stamped_log) if _SYNC_FAILED.search(line)]
    try:
        return datetime.fromisoformat(stamps[-1]).timestamp() if stamps else 0
    except ValueError:
        return 0


def unknown_name(log: str) -> str:
    """Return the name under which kube-proxy failed to find its Node, or ""."""
    match = None if re.search("Successfully retrieved (node IP|NodeIPs)", log) else _NO_SUCH_NODE.search(log)
    return (match[1] or match[2]) if match else ""


def awaits_its_node(log: str) -> bool:
    """Return whether kube-proxy is waiting for its Node. From 1.34 it waits 30 s before it logs the name."""
    return re.search(r'"Caches are synced" controller="node informer cache"\s*\Z', log) is not None


def errors(log: str) -> list[str]:
    """Return each distinct error with its latest time, the latest last."""
    found: dict[str, str] = {}
    for line in _entries(log):
        if re.match(r'[EF]\d{4} |\{.*"err":', line):
            found.pop(words := _essence(line), None)
            found[words] = f"{line[6:14]} {match[2][:_LONGEST]}" if (match := _KLOG.match(line)) else words
    return list(found.values())


def last_words(log: str) -> str:
    """Return the line that says why kube-proxy exited."""
    lines = [line for line in _entries(log) if line.strip()]
    fatal = [
        line for line in lines if re.match(r'[EF]\d{4} |Error: |panic: |unknown (shorthand )?flag|\{.*"err":', line)
    ]
    return _essence(fatal[-1]) if fatal else next((_essence(ln) for ln in lines[-1:] if not _KLOG.match(ln)), "")


def last_words_of_service(log: str) -> str:
    """Return the line that says why k3s or RKE2 exited. Their other components log errors until the end."""
    return next((_essence(line) for line in reversed(_entries(log)) if _EXIT.search(line)), "")


def without_urls(error: str) -> str:
    """Remove the request that Go's HTTP client puts before its errors. The cause that follows names the address."""
    return re.sub(r'\b(Get|Head|Post|Put|Patch|Delete) "https?://[^"]*": ', "", error)


def without_particulars(error: str) -> str:
    """Remove what differs from node to node in one and the same failure."""
    return _PARTICULARS.sub("", error)


def _entries(log: str) -> list[str]:
    """Split a log into entries, without the harmless ones. klog spreads `err=<...>` over several lines."""
    lines = re.sub(r"err=<\n((?:\t.*\n)+) >", lambda match: f"err={json.dumps(match[1])}", log).splitlines()
    return [line for line in lines if not _HARMLESS.search(line)]


def _essence(line: str) -> str:
    text = match[2] if (match := _KLOG.match(line)) else line.removeprefix("Error: ")
    if error := re.search(r'(?:\berr=|"err":)("(?:\\.|[^"\\])*")', text):
        try:
            text = json.loads(error[1])
        except ValueError:
            text = error[1].strip('"')
    text = without_urls(" ".join(text.split()))
    # Validation errors quote the whole configuration before they give the reason.
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 :]}"
