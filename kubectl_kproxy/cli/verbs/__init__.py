"""Every command. Each imports its work when it runs, so that help and completion load none of it."""

from kubectl_kproxy.cli.verb import Verb
from kubectl_kproxy.cli.verbs import cleanup, exporting, inspecting, no_proxy, offline, rollouts, services, settings

_FAMILIES = (settings, rollouts, cleanup, inspecting, services, no_proxy, exporting, offline)
VERBS = {each.name: each for family in _FAMILIES for each in vars(family).values() if isinstance(each, Verb)}
