"""What `fleet` needs of each cluster."""

from typing import Protocol

from kubectl_kproxy.reports.base import Report


class Cluster(Protocol):
    """The operator's command, for one context."""

    @property
    def context(self) -> str:
        """The context's name."""

    @property
    def has_connected(self) -> bool:
        """Whether the latest run got as far as needing the cluster. If it did not, it has refused the input."""

    @property
    def has_written(self) -> bool:
        """Whether the latest run has written anything."""

    @property
    def was_interrupted(self) -> bool:
        """Whether a signal came during the latest run, even too late to stop it."""

    def run(self, *, is_quiet: bool = False, is_dry: bool = False) -> Report:
        """Run the command, and return its report. Whatever goes wrong is in that report."""

    def command(self, words: str) -> str:
        """Return another command of the plugin, with the flags that reach this cluster."""
