"""Faults on a real cluster, each for the length of a `with` block."""

import os
import signal
from contextlib import contextmanager

from tests.harness.sandbox import children


@contextmanager
def paused_scheduler(cluster):
    nsenter = cluster.daemons["scheduler"].pid
    (pid,) = children(nsenter)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
        os.kill(nsenter, signal.SIGCONT)  # it stops when its child does


@contextmanager
def meanwhile(node, script, reverse):
    node.sh(script)
    try:
        yield
    finally:
        node.sh(reverse)


def with_rule(node, tool, rule):
    """An iptables rule, at the end of its chain."""
    return meanwhile(node, f"{tool} -A {rule}", f"{tool} -D {rule}")
