"""A control group for each node, so that its containers' groups are in one subtree that can be removed."""

import os
from contextlib import suppress
from pathlib import Path

from tests.harness.sandbox import wait_for

TOP = Path("/sys/fs/cgroup")


class Cgroups:
    def __init__(self, name):
        self.unified = (TOP / "cgroup.controllers").exists()
        self.groups = [TOP / name] if self.unified else [parent / name for parent in _own_v1_groups()]
        for group in self.groups:
            group.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if not self.unified and (group / setting).exists():
                    (group / setting).write_text((group.parent / setting).read_text())

    def joining(self):
        """A command prefix that joins the groups. Version 2 keeps processes out of inner groups, hence `init`."""
        join = 'if [ -d "$g/init" ]; then g=$g/init; fi; echo $$ > "$g/cgroup.procs"'
        return ("sh", "-ec", f'for g in {" ".join(map(str, self.groups))}; do {join}; done; exec "$@"', "-")

    def mounting(self):
        """A script that shows a node its own groups at the usual place."""
        if self.unified:
            return f"mount -t cgroup2 cgroup2 {TOP}; mkdir {TOP}/init"
        script = [f"mount -t tmpfs tmpfs {TOP}"]
        for _, target, kind, options, *_ in map(str.split, Path("/proc/mounts").read_text().splitlines()):
            if kind == "cgroup":
                options = "none,name=systemd" if "name=systemd" in options else options
                script.append(f"mkdir -p {target}; mount -t cgroup -o {options} cgroup {target}")
        return "\n".join(script)

    def delegate(self):
        """Version 2 only: move the node's first processes into `init`, and hand the controllers down."""
        if self.unified:
            (group,) = self.groups
            for pid in (group / "cgroup.procs").read_text().split():
                (group / "init/cgroup.procs").write_text(pid)
            for controller in (group / "cgroup.controllers").read_text().split():
                (group / "cgroup.subtree_control").write_text(f"+{controller}")

    def remove(self):
        def removed():
            for group in self.groups:
                for folder, _, _ in os.walk(group, topdown=False):
                    with suppress(OSError):
                        os.rmdir(folder)
            return not any(group.exists() for group in self.groups)

        wait_for(removed, "the control groups to empty")


def _own_v1_groups():
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, current = line.split(":", 2)
        if controllers:
            yield TOP / controllers.removeprefix("name=") / current.lstrip("/")
