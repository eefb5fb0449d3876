"""What the driver needs of the thing that is being changed."""

import threading
from collections.abc import Callable
from typing import Protocol

from kubectl_kproxy.nodes.judge import Verdict
from kubectl_kproxy.rollout.actions import Request, Step
from kubectl_kproxy.rollout.events import Event, Finished


class Target(Protocol):
    """A target decides nothing. Its methods block, are called from several threads, and raise KproxyError."""

    def follow(self, post: Callable[[Event], None], stop: threading.Event) -> None:
        """Tell of nodes, pods and other writers, in the background, until `stop` is set."""

    def take(self, step: Step) -> Finished: ...

    def answer(self, request: Request, stop: threading.Event) -> Verdict | None:
        """`stop` is set when the answer no longer matters."""

    def close(self) -> None:
        """End the watches that `stop` does not."""
