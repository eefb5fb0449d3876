"""The list of commands, and the first page of help. It loads none of them, nor typer."""

import textwrap

# In the order of the help.
CHANGING = {
    "set-arg": "Set or unset kube-proxy options. `explain` lists them.",
    "set-env": "Set or unset kube-proxy's environment variables.",
    "set-resources": "Set the container's resource requests and limits.",
    "set-mode": "Switch the proxy mode, and remove the old mode's rules.",
    "set-image": "Change the image, or only its repository.",
    "set-server": "Change the API server address that kube-proxy uses.",
    "patch": "Patch the pod template: probes, tolerations, volumes.",
    "apply": "Apply the recorded settings, or a file, in one rollout.",
    "restart": "Restart kube-proxy, verifying each node.",
    "undo": "Undo a change.",
    "resume": "Finish a change that was paused or interrupted.",
    "cleanup": "Remove the rules of proxy modes that no longer run on a node.",
    "no-proxy add": "Add entries to NO_PROXY and no_proxy.",
    "no-proxy remove": "Remove entries from NO_PROXY and no_proxy.",
    "no-proxy sync": "Add the cluster's own names and addresses to NO_PROXY.",
}
INSPECTING = {
    "status": "Show what is wrong on which node, and how to fix it.",
    "probe": "Check each node's rules, and test Services with connections.",
    "describe service": "Compare one Service's endpoints with each node's rules.",
    "top": "Show each node's sync times, conntrack use and memory.",
    "dump": "Write status, logs and rules into an archive to share.",
    "logs": "Print kube-proxy's log, by node.",
    "get": "Show configured and running values.",
    "verify": "Check that every Ready node runs the given values.",
    "diff": "Show what `apply` would change.",
    "history": "List who changed kube-proxy, when, and with which tool.",
    "no-proxy list": "List the entries of NO_PROXY.",
    "export": "Print settings, manifests, monitors or RBAC roles.",
    "explain": "Describe kube-proxy's options. Needs no cluster.",
    "version": "Print the plugin's version.",
    "completion": "Print the script for shell completion.",
}
SUMMARIES = CHANGING | INSPECTING

# For each command of two words: what its first word does, and how an example goes on.
FAMILIES = {
    "no-proxy": "Edit NO_PROXY as a list.",
    "describe": "Compare one Service's endpoints with each node's rules.",
}
_EXAMPLES = {"no-proxy": "sync", "describe": "service shop/web"}
_WIDTH = 80
_OVERVIEW = """\
Reconfigure kube-proxy on a running cluster. Each node is verified, and a change
that fails is rolled back.

Examples:
  # Let Prometheus scrape every node
  kubectl kproxy set-arg metrics-bind-address=0.0.0.0:10249

  # See what runs, and what is wrong
  kubectl kproxy status

  # Undo the latest change
  kubectl kproxy undo

{commands}
Exit codes:
  0  done and verified, or no problem found
  1  a problem or a difference was found
  2  refused; nothing was changed
  3  the change failed and was rolled back
  4  the change is unfinished: run resume or undo
  5  done, but not verified on every Ready node

Usage:
  kubectl kproxy COMMAND [flags]
  kubectl kproxy COMMAND --help
"""


def overview(prefix: str = "") -> str:
    """Return the first page of help, or that of the commands with this prefix."""
    sections = [
        section(title, [row for row in rows.items() if row[0].startswith(prefix)])
        for title, rows in (("Change", CHANGING), ("Inspect", INSPECTING))
        if any(name.startswith(prefix) for name in rows)
    ]
    if prefix:
        return "\n".join([f"Examples:\n  kubectl kproxy {prefix} {_EXAMPLES[prefix]}\n", *sections])
    return _OVERVIEW.format(commands="\n".join(sections))


def section(title: str, rows: list[tuple[str, str]]) -> str:
    """Format a titled list of names with their descriptions."""
    width = max(len(left) for left, _ in rows) + 4

    def row(left: str, right: str) -> str:
        first = f"  {left}".ljust(width)
        rest = " " * width
        return textwrap.fill(right, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)

    return f"{title}:\n" + "".join(f"{row(*each)}\n" for each in rows)
