"""NO_PROXY and no_proxy, edited as one list."""

from collections.abc import Sequence

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Node, Settings, dig
from kubectl_kproxy.plan import settings
from kubectl_kproxy.plan.installation import Installation
from kubectl_kproxy.syntax import no_proxy


def current(installation: Installation) -> list[str]:
    """Return the list that kube-proxy uses."""
    environment = installation.environment()
    entries = {entry["name"]: entry for entry in installation.container.get("env", [])}
    from_secret = any(dig(source, "secretRef") for source in installation.container.get("envFrom", []))
    is_unseen = any(name in entries and name not in environment for name in no_proxy.NAMES)
    if is_unseen or (from_secret and not environment.get("NO_PROXY")):
        hint = "edit the Secret and run `kubectl kproxy restart`, or give the whole list with set-env"
        raise Refused("NO_PROXY may come from a Secret, which this plugin does not read", hint)
    return no_proxy.split(no_proxy.lookup(environment, "NO_PROXY"))


def both(installation: Installation) -> list[str]:
    """Return that list, followed by the entries that only `no_proxy` has, so that making both equal loses none."""
    return added(current(installation), no_proxy.split(installation.environment().get("no_proxy", "")))


def as_settings(entries: Sequence[str]) -> Settings:
    """Return the settings that give both variables this list."""
    return tuple(settings.variable(name, ",".join(entries) or None) for name in no_proxy.NAMES)


def added(entries: Sequence[str], more: Sequence[str]) -> list[str]:
    """Return the list with the entries that it lacks at its end."""
    have = set(map(no_proxy.same, entries))
    return [*entries, *{key: entry for entry in more if (key := no_proxy.same(entry)) not in have}.values()]


def removed(entries: Sequence[str], unwanted: Sequence[str]) -> list[str]:
    """Return the list without these entries, in any spelling."""
    keys = set(map(no_proxy.same, unwanted))
    return [entry for entry in entries if no_proxy.same(entry) not in keys]


def synced(
    entries: Sequence[str], needed: Sequence[str], nodes: Sequence[Node], ours: Sequence[str], *, add_nodes: bool
) -> tuple[list[str], list[str]]:
    """Return the list that covers `needed` and the nodes, and those of its entries that were added for nodes.

    `ours` are the entries that an earlier sync added for nodes. They are dropped when their node is gone.
    """
    addresses = [address for node in sorted(nodes, key=lambda node: node.name) for address in node.addresses]
    result = removed(entries, list(set(ours) - set(addresses) - set(needed)))
    matcher = no_proxy.Matcher(result)
    for_nodes = set(ours)
    for entry in [*needed, *(addresses if add_nodes else [])]:
        if not matcher.covers(entry):
            matcher.add(entry)
            result.append(entry)
            if entry not in needed:
                for_nodes.add(entry)
    return result, [entry for entry in result if entry in for_nodes]
