"""Running one command and summing up several runs."""

import itertools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.harness import programs
from tests.harness.sandbox import children

COMPARISON = ("Work", "Runs", "Plugin", "Baseline", "Ratio", "Target")


@dataclass
class Run:
    seconds: float
    cpu: float
    megabytes: float
    cluster_cpu: float
    output: str


def run(kproxy, script, exits=0, env=None):
    """CPU time covers every process of the script, and memory is that of the largest."""
    with tempfile.TemporaryFile("w+") as output, tempfile.NamedTemporaryFile("r") as usage:
        # Linux starts a child's peak memory at its parent's, so a parent smaller than this one has to measure it.
        command = programs.tool("time"), "--quiet", "--format=%U %S %M", f"--output={usage.name}", "sh", "-ec", script
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        used = cpu_of(kproxy.cluster)
        began = time.perf_counter()
        code = kproxy.cluster.popen(*command, env=kproxy.environment | (env or {}), **streams).wait()
        seconds = time.perf_counter() - began
        user, system, kilobytes = map(float, usage.read().split())
        output.seek(0)
        text = output.read()
    if code != exits:
        sys.exit(f"{script}\n{text[-3000:]}\nexited with {code}, not {exits}")
    return Run(seconds, user + system, kilobytes / 1024, cpu_of(kproxy.cluster) - used, text)


def cpu_of(cluster):
    """The seconds that the control plane and the stand-in kubelet have used."""
    pids = [pid for daemon in cluster.daemons.values() for pid in children(daemon.pid)]
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def phases(kproxy, words, ends):
    """How long each phase of a run takes. `ends` has, for each, a pattern of the line of --debug that ends it."""
    began = time.perf_counter()
    times = []
    with kproxy.start(f"{words} --debug", stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT) as process:
        for line in process.stdout:
            if len(times) < len(ends) and re.search(ends[len(times)], line):
                times.append(time.perf_counter())
    if len(times) < len(ends):
        sys.exit(f"{words} printed no line like {ends[len(times)]}")
    return [end - start for start, end in itertools.pairwise([began, *times, time.perf_counter()])]


def spread(values, unit):
    digits = 0 if min(values) >= 100 else 1 if min(values) >= 1 and unit != "x" else 2
    low, middle, high = (f"{value:.{digits}f}" for value in (min(values), statistics.median(values), max(values)))
    return f"{middle}{unit}" + (f" ({low} to {high})" if len(values) > 1 else "")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare(work, target, runs, ours, theirs):
    """Each ratio is that of two neighbouring runs, so that a slow spell of the machine hits both sides."""
    pairs = [(theirs().seconds, ours().seconds) for _ in range(runs)]
    baseline, plugin = zip(*pairs, strict=True)
    row(work, runs, spread(plugin, " s"), spread(baseline, " s"), spread([b / a for a, b in pairs], "x"), target)
