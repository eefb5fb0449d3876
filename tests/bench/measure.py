"""Running one command and summing up several runs."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass
class Run:
    seconds: float
    cpu: float
    megabytes: float
    output: str


def run(kproxy, script, exits=0, env=None):
    """CPU time covers every process of the script, and memory is that of the largest."""
    with tempfile.TemporaryFile("w+") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        began = time.perf_counter()
        process = kproxy.cluster.popen("sh", "-ec", script, env=kproxy.environment | (env or {}), **streams)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode != exits:
        sys.exit(f"{script}\n{text[-3000:]}\nexited with {process.returncode}, not {exits}")
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, text)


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
