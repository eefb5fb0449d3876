"""One invocation's parsed values, as what the commands take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import typer

from kubectl_kproxy.cli import flags
from kubectl_kproxy.errors import Refused

if TYPE_CHECKING:
    from kubectl_kproxy.cluster.discovery import Scope
    from kubectl_kproxy.kube.kubeconfig import Flags
    from kubectl_kproxy.model import Settings
    from kubectl_kproxy.observe.inventory import Selection
    from kubectl_kproxy.reports.base import Report
    from kubectl_kproxy.rollout.policy import Policy
    from kubectl_kproxy.session import Session
    from kubectl_kproxy.targets.routes import Route

Connect = Callable[["Flags", "Scope"], "Session"]


class Call(typer.Context):
    """The parsed command line of one command."""

    obj: Connect

    @property
    def verb(self) -> str:
        """The command's name."""
        return str(self.command.name)

    def given(self, *names: str) -> dict[str, Any]:
        """Return the values of these parameters, without those that are not given, so that defaults apply."""
        values = {name: value for name in names if (value := self.params.get(name)) not in (None, ())}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    def values_of(self, group: Any) -> dict[str, Any]:
        """Return the given values of a group of flags."""
        return self.given(*(field.name for field in fields(group)))

    def spelling(self, name: str) -> str:
        """Return a parameter's long flag."""
        return next(each.opts[-1] for each in self.command.params if each.name == name)

    @property
    def wants_debug(self) -> bool:
        """Whether requests are logged. kubectl logs them from -v=6 on."""
        return bool(self.params.get("debug")) or (self.params.get("verbosity") or 0) >= 6

    @property
    def target(self) -> list[tuple[str, str]]:
        """The given flags that a command which we print needs, to reach the same kube-proxy as the same user."""
        return [
            (self.spelling(name).removeprefix("--"), each)
            for name, value in (self.values_of(flags.ConnectionFlags) | self.values_of(flags.ScopeFlags)).items()
            if value and name not in flags.NEVER_REPEATED
            for each in (value if isinstance(value, list) else [value])
        ]

    @cached_property
    def session(self) -> Session:
        """The session with the cluster that the flags choose."""
        from kubectl_kproxy.cluster.discovery import Scope
        from kubectl_kproxy.kube.kubeconfig import Flags

        return self.obj(Flags(**self.values_of(flags.ConnectionFlags)), Scope(**self.values_of(flags.ScopeFlags)))

    @property
    def policy(self) -> Policy:
        """The rollout flags. Flags that contradict --no-wait are refused."""
        from kubectl_kproxy.rollout.policy import Policy

        for name in flags.NEED_WAITING:
            if self.params["no_wait"] and self.params.get(name):
                message = (
                    f"--no-wait cannot be used with {self.spelling(name)}, because the DaemonSet "
                    "controller does the rollout"
                )
                raise Refused(message, "remove one of them")
        return Policy(**self.values_of(flags.RolloutFlags))

    @property
    def route(self) -> Route:
        """Where the change goes, if --via, --edit or -o patch is given."""
        from kubectl_kproxy.targets.nodefiles.via import Via

        if self.params.get("edit") or self.params.get("output") == "patch":
            return self._route_to_git()
        text = self.params.get("via")
        image = self.params.get("probe_image")
        if text is None and image:
            raise Refused("--probe-image is used only with --via", "add --via, or remove --probe-image")
        return None if text is None else Via(text, image)

    def route_for(self, flag: str, *, is_given: bool) -> Route:
        """Return the route of a command that changes nodes only with this flag. Refuse it without --via, and back."""
        route = self.route
        has_via = self.params.get("via") is not None
        if is_given and not has_via:
            raise Refused(f"{flag} edits files on the nodes, so it needs --via", "add --via ssh, or see --help")
        if has_via and not is_given:
            raise Refused(f"without {flag}, {self.verb} changes nothing on the nodes", f"add {flag}, or remove --via")
        return route

    def _route_to_git(self) -> Route:
        from kubectl_kproxy.targets.routes import ToGit

        paths = tuple(self.params.get("edit") or ())
        as_patches = self.params.get("output") == "patch"
        if as_patches and not self.params["dry_run"]:
            raise Refused("-o patch only prints the change, so it needs --dry-run", "add --dry-run")
        if "-" in paths:
            raise Refused("--edit writes the file back, so it cannot read stdin", "give the file's path")
        for group in (flags.TemporaryFlags, flags.ViaFlags, flags.RolloutFlags):
            for name in (name for name, value in self.values_of(group).items() if value):
                if name not in flags.WITHOUT_ROLLOUT:
                    own = "--edit" if paths else "-o patch"
                    message = f"{own} does not change the cluster, so it cannot be used with {self.spelling(name)}"
                    raise Refused(message, f"drop {self.spelling(name)}")
        return ToGit(paths, as_patches)

    @property
    def selection(self) -> Selection:
        """The nodes that --node and --selector choose."""
        from kubectl_kproxy.observe.inventory import Selection

        return Selection(**self.values_of(flags.ReadingFlags))

    def change(self, asked: Settings) -> Report:
        """Run a `set-*` command with these settings."""
        from kubectl_kproxy.commands import set as command

        options = command.SetOptions(**self.values_of(flags.TemporaryFlags))
        return command.run(self.session, self.policy, self.route, self.verb, asked, options)
