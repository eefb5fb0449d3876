"""Chooses the target of a request. No verb and no step of the lifecycle branches on --via or --edit."""

from kubectl_kproxy.change.requests import Request
from kubectl_kproxy.reports.base import Report
from kubectl_kproxy.rollout.policy import Policy
from kubectl_kproxy.session import Session
from kubectl_kproxy.targets.daemonset.flag_rules import refuse_unfit_flags
from kubectl_kproxy.targets.routes import Route, ToGit


def carry_out(session: Session, policy: Policy, route: Route, request: Request) -> Report:
    """Make the change that a request asks for, where the route leads. Only that target's code is loaded."""
    if route is None:
        return _on_daemonset(session, policy, request)
    if isinstance(route, ToGit):
        from kubectl_kproxy.targets.manifests import editing

        return editing.run(session, policy, route, request)
    from kubectl_kproxy.change import sequence
    from kubectl_kproxy.targets.nodefiles.choice import choose_targets

    return sequence.run(session, policy, choose_targets(session, route, request))


def _on_daemonset(session: Session, policy: Policy, request: Request) -> Report:
    """Change the DaemonSet. The rollout's code is loaded while the login and the first requests are under way."""
    refuse_unfit_flags(request, policy)
    await_census = session.start_census()
    from kubectl_kproxy.change import sequence
    from kubectl_kproxy.targets.daemonset.target import DaemonSetTarget

    await_census()
    return sequence.run(session, policy, [sequence.Part(DaemonSetTarget, request)])
