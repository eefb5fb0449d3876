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
    from kubectl_kproxy.targets.nodefiles.via import Via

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
        return {name: value for name in names if (value := self.params.get(name)) not in (None, ())}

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
                message = f"--no-wait leaves the rollout to the controller, which knows no {self.spelling(name)}"
                raise Refused(message, "drop one")
        return Policy(**self.values_of(flags.RolloutFlags))

    @property
    def via(self) -> Via | None:
        """How to reach the nodes, if --via is given."""
        from kubectl_kproxy.targets.nodefiles.via import Via

        text = self.params.get("via")
        image = self.params.get("probe_image")
        if text is None and image:
            raise Refused("--probe-image is for the pods of a change on the nodes", "add --via, or drop it")
        return None if text is None else Via(text, image)

    def via_for(self, flag: str, *, is_given: bool) -> Via | None:
        """Return --via for a command that changes nodes only with this flag. Refuse one without the other."""
        if is_given and not self.via:
            raise Refused(f"{flag} edits files on the nodes, and needs a way there", "add --via ssh, or see --help")
        if self.via and not is_given:
            raise Refused(f"without {flag}, {self.verb} changes nothing on the nodes", f"add {flag}, or drop --via")
        return self.via

    @property
    def selection(self) -> Selection:
        """The nodes that --node and --selector choose."""
        from kubectl_kproxy.observe.inventory import Selection

        return Selection(**self.values_of(flags.ReadingFlags))

    def change(self, asked: Settings) -> Report:
        """Run a `set-*` command with these settings."""
        from kubectl_kproxy.commands import set as command

        options = command.SetOptions(**self.values_of(flags.TemporaryFlags))
        return command.run(self.session, self.policy, self.via, self.verb, asked, options)
