"""The one table of verdicts: for each reason, how bad it is, how long it is waited out, and what is said."""

from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import LONG_WAIT, SHORT_WAIT, Grade, Trait, VerdictRule

LOGS = "kubectl kproxy logs --node {node}"
_FREE_THE_PORT = "free that port on the node, or choose another"
_MORE_TIME = "if the node is only slow, raise --node-timeout"
_CHECK_NODE = "look at the node: its kubelet, and whether it can reach the API server"
_REWRITE_RULES = "a new pod writes all rules again: kubectl kproxy restart{nodes}"
_NO_CONNECTION = "no connection to {}"

# Errors in the log whose cause is on the node, so that neither a setting nor a restart helps. By pattern.
CAUSES_ON_THE_NODE = {
    r"too many open files|inotify": (
        "the cause is on the node, which probably has no inotify instances left; there, run: "
        "sysctl -w fs.inotify.max_user_instances=8192"
    ),
    r"nft.*(?i:segmentation fault|SIGSEGV)": (
        "the nft in kube-proxy's image probably crashes on sets that the node's own nft, 1.1.3 or later, has made; "
        "use a patch release of kube-proxy from July 2026 or later, or iptables mode"
    ),
    r"is incompatible, use 'nft' tool|Parsing nftables rule failed": (
        "the cause is on the node: another program has written a rule with nft into a table of iptables; "
        "find it there with `nft list ruleset`, and move it to a table of its own"
    ),
}
# kube-proxy's own words, and the values that it runs, tell more than a reason can. By pattern.
HINTS_BY_QUOTE = {
    **CAUSES_ON_THE_NODE,
    r"IPVS|^proxy-mode iptables ipvs": "load the ip_vs kernel modules, or use nftables",
    r"feature gate": "check the gate's name, and that this version still has it",
    r"proxyconnect": "exempt the API server from the proxy: kubectl kproxy no-proxy sync",
    r"address already in use": _FREE_THE_PORT,
}

RULES = {
    # It works, as far as it can be seen.
    NodeReason.VERIFIED: VerdictRule(Grade.PROVEN, "", status="ok"),
    NodeReason.REQUESTS_FAILED_EARLIER: VerdictRule(Grade.PROVEN, "", Trait.IN_DOUBT, status="ok"),
    NodeReason.SYNCS_FAILED_EARLIER: VerdictRule(
        Grade.WORKING,
        "it has counted failed syncs; `kubectl kproxy status` shows whether they go on",
        Trait.IN_DOUBT,
        status="ok",
    ),
    NodeReason.VALUE_NOT_SHOWN: VerdictRule(Grade.WORKING, "it does not show {}"),
    NodeReason.SEEN_IN_LOG: VerdictRule(Grade.WORKING, "it was seen only in its log: {}"),
    NodeReason.CHANGED_BY_ADMISSION: VerdictRule(Grade.WORKING, "admission has replaced the value of {} in its pod"),
    NodeReason.UNREADABLE: VerdictRule(
        Grade.UNSEEN, "{}", hint="docs/rbac.md lists the permissions for reading a node", status="unread"
    ),
    # The node itself.
    NodeReason.NOT_READY: VerdictRule(Grade.SKIPPED, "NotReady", status="NotReady"),
    NodeReason.NOT_WANTED: VerdictRule(Grade.UNDECIDED, "no kube-proxy runs there; -l narrows the nodes"),
    NodeReason.WOULD_NOT_COME_BACK: VerdictRule(
        Grade.SKIPPED,
        "its pod was left alone, since the taint {} would keep a new one away",
        hint="remove the taint or let the DaemonSet tolerate it, then run: kubectl kproxy restart --node {node}",
    ),
    NodeReason.KUBELET_NOT_RESPONDING: VerdictRule(Grade.UNRESPONSIVE, "its kubelet does not act", hint=_CHECK_NODE),
    NodeReason.NODE_LOST: VerdictRule(
        Grade.UNRESPONSIVE, "it went NotReady after its pod was replaced", Trait.DOWN, hint=_CHECK_NODE
    ),
    NodeReason.TWO_PROXIES: VerdictRule(Grade.UNDECIDED, "it runs the kube-proxy of {}, and only one can answer"),
    # Its pod.
    NodeReason.IN_FLIGHT: VerdictRule(
        Grade.UNDECIDED, "it was touched, and has not been seen working since", status="starting"
    ),
    NodeReason.STUCK_TERMINATING: VerdictRule(
        Grade.FAILED,
        "its old pod has stopped, and does not go away",
        Trait.DOWN,
        hint="look at that pod's finalizers and Events",
    ),
    NodeReason.NO_POD: VerdictRule(
        Grade.FAILED,
        "it has no kube-proxy pod",
        Trait.DOWN | Trait.CONTROL_PLANE | Trait.BETWEEN_PODS,
        patience=1,
        hint="the DaemonSet's Events say why: kubectl {describe}",
    ),
    NodeReason.NOT_SCHEDULED: VerdictRule(
        Grade.FAILED,
        "its new pod is not scheduled",
        Trait.DOWN | Trait.CONTROL_PLANE | Trait.BETWEEN_PODS,
        patience=1,
        hint="check that kube-scheduler runs, and that the pod fits",
    ),
    NodeReason.NOT_STARTED: VerdictRule(
        Grade.FAILED,
        "its container has not started",
        Trait.DOWN | Trait.BETWEEN_PODS,
        patience=LONG_WAIT,  # it may be pulling the image
        hint="the pod's Events say why",
    ),
    NodeReason.IMAGE_PULL_FAILS: VerdictRule(
        Grade.FAILED,
        "{}",
        Trait.DOWN | Trait.DISPROVES,
        hint="check the image's name, and that the nodes can pull from that registry",
        status="crashing",
    ),
    NodeReason.CANNOT_START: VerdictRule(Grade.FAILED, "{}", Trait.DOWN | Trait.DISPROVES, status="crashing"),
    NodeReason.CRASHED: VerdictRule(
        Grade.FAILED,
        "{}",
        Trait.DOWN | Trait.DISPROVES | Trait.EXITED | Trait.IN_LOG,
        status="crashing",
        inspect=f"its whole log: {LOGS} --previous",
        fix="mend the setting with `kubectl kproxy set-arg`, or take the last change back: kubectl kproxy undo",
    ),
    NodeReason.OOM_KILLED: VerdictRule(
        Grade.FAILED,
        "it was OOM-killed",
        Trait.DOWN | Trait.DISPROVES,
        hint="it needs a higher memory limit",
        status="crashing",
    ),
    NodeReason.RESTARTED: VerdictRule(Grade.FAILED, "its container restarted", Trait.EXITED | Trait.IN_LOG),
    NodeReason.TRIAL_EXPIRED: VerdictRule(
        Grade.FAILED,
        "its trial ran out of time",
        Trait.DOWN,
        hint="give it a larger --node-timeout or --for, or use --no-trial",
        status="crashing",
    ),
    NodeReason.WRONG_SPEC: VerdictRule(Grade.FAILED, "its pod does not have the wanted {}", Trait.DISPROVES),
    NodeReason.WRONG_TEMPLATE: VerdictRule(
        Grade.FAILED,
        "its pod keeps being replaced by another than ours",
        Trait.DOWN,
        hint="a trial loses to the controller when requests are held up: try a steadier connection, or --no-trial",
    ),
    NodeReason.NOT_LOADED: VerdictRule(Grade.FAILED, "its pod is older than the settings"),
    NodeReason.WATCH_FAILS: VerdictRule(
        Grade.FAILED, "its pod could not be followed: the watch shows nothing", Trait.DOWN
    ),
    # Its process.
    NodeReason.PORT_CLOSED: VerdictRule(
        Grade.FAILED,
        "{}",
        Trait.DOWN | Trait.SLOW_START | Trait.SHORT_IF_QUOTED | Trait.BETWEEN_PODS,
        patience=1,
        hint="kube-proxy opens its ports only once it has reached the API server",
        inspect=f"its log: {LOGS}",
    ),
    NodeReason.FROZEN: VerdictRule(
        Grade.FAILED, "it is frozen, or starved of CPU: {}", Trait.DOWN, fix="kubectl kproxy restart{nodes}"
    ),
    NodeReason.WRONG_HOSTNAME: VerdictRule(
        Grade.FAILED, 'it calls itself {}, and its Node is "{}"', Trait.PER_NODE, status="failing"
    ),
    NodeReason.RULES_LAG: VerdictRule(
        Grade.FAILED,
        "changes are waiting, and it has not synced for {}",
        Trait.PER_NODE,
        status="failing",
        fix=_REWRITE_RULES,
    ),
    NodeReason.PORT_TAKEN: VerdictRule(Grade.FAILED, "{}", patience=0.4, hint=_FREE_THE_PORT),
    NodeReason.NO_LONGER_REACHABLE: VerdictRule(
        Grade.FAILED, "it can no longer be reached: {}", Trait.DOWN, patience=1
    ),
    NodeReason.NO_SIGN_OF_LIFE: VerdictRule(
        Grade.FAILED,
        "its log shows no sign that it has reached the API server",
        Trait.DOWN | Trait.SLOW_START,
        patience=1,
    ),
    NodeReason.TROUBLE_IN_LOG: VerdictRule(Grade.FAILED, "its log shows an error", Trait.DOWN, patience=SHORT_WAIT),
    NodeReason.WRONG_VALUE: VerdictRule(Grade.FAILED, "it runs {}={}, not {}", Trait.DISPROVES | Trait.IN_LOG),
    NodeReason.NO_API_SERVER: VerdictRule(
        Grade.FAILED,
        "it cannot reach the API server",
        Trait.DOWN | Trait.SHORT_IF_QUOTED,
        patience=1,
        status="disconnected",
        fix="if it moved: kubectl kproxy set-server URL\nbehind a proxy: kubectl kproxy no-proxy sync",
    ),
    NodeReason.NEVER_SYNCED: VerdictRule(
        Grade.FAILED,
        "it has not finished a sync",
        Trait.DOWN,
        patience=LONG_WAIT,  # a first sync that shows no error
        status="failing",
        inspect=f"its log: {LOGS}",
    ),
    NodeReason.FIRST_SYNC: VerdictRule(
        Grade.UNDECIDED, "its first sync is under way, and shows no error", status="starting"
    ),
    NodeReason.SYNC_FAILS: VerdictRule(
        Grade.FAILED,
        "it cannot apply its rules{}",
        Trait.DOWN | Trait.IN_LOG,
        status="failing",
        inspect=f"its whole log: {LOGS}",
    ),
    # Its traffic.
    NodeReason.TRAFFIC_DEAD: VerdictRule(Grade.FAILED, "{}", Trait.DOWN),
    NodeReason.TRAFFIC_STILL_FAILS: VerdictRule(
        Grade.WORKING, "traffic to {} failed before this change, and still fails"
    ),
    NodeReason.NOT_PROBED: VerdictRule(Grade.WORKING, "its traffic could not be tested: {}"),
    NodeReason.TRAFFIC_UNTESTED: VerdictRule(
        Grade.FAILED,
        "its traffic could not be tested: {}",
        Trait.DOWN | Trait.BEYOND_KUBE_PROXY,
        hint="try again, or go without that test: add --probe none",
    ),
    NodeReason.RULES_MISSING: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="the node has no working Service rules",
        fix=_REWRITE_RULES,
    ),
    NodeReason.RULES_STALE: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="kube-proxy does not follow the cluster: it is frozen, cut off, or syncs too seldom",
        fix=_REWRITE_RULES,
    ),
    NodeReason.FAMILY_DEAD: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="the rules of one IP family do not work",
        inspect=f"check that family's routes on the node, and the log: {LOGS}",
    ),
    NodeReason.NODE_PORTS_EXCLUDED: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="nodeport-addresses leaves out the node's address",
        fix="add the node's range, or serve all: kubectl kproxy set-arg nodeport-addresses-",
    ),
    NodeReason.NODE_PORTS_DEAD: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="NodePorts are not served on the node's address",
        inspect="check the node's firewall, and: kubectl kproxy get nodeport-addresses --node {node}",
    ),
    NodeReason.FORWARDING_BLOCKED: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="it works from the node, so pods' traffic is not forwarded or not masqueraded",
        inspect="check the node's FORWARD chain, net.ipv4.ip_forward, cluster-cidr and NetworkPolicies",
    ),
    NodeReason.BACKEND_NOT_RESPONDING: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="a new Service works there, so this one's endpoints do not answer from the node",
        inspect="check that Service's endpoints, and the way from the node to them",
    ),
    NodeReason.TRAFFIC_BLOCKED: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="something other than kube-proxy's rules stops the traffic",
        inspect="the rules are right, so check the node's firewall and its routes",
    ),
    NodeReason.RULES_DIFFER: VerdictRule(
        Grade.FAILED,
        "the rules for {} do not match the endpoints",
        status="failing",
        likely_cause="the node's rules do not match the Service's endpoints",
        fix=_REWRITE_RULES,
    ),
    NodeReason.OLD_RULES_MISLEAD: VerdictRule(
        Grade.FAILED,
        "old rules of kube-proxy's take the traffic to {}",
        status="failing",
        likely_cause="old rules of kube-proxy's take the traffic; `kubectl kproxy cleanup` removes them",
    ),
    NodeReason.STALE_UDP_FLOW: VerdictRule(
        Grade.FAILED, "a UDP flow to {} still goes to an endpoint that is gone", status="failing"
    ),
    NodeReason.NEW_MODE_FAILS: VerdictRule(
        Grade.FAILED, "its pod was left alone, since {} mode does not work there: {}", hint=_MORE_TIME
    ),
    # Its own files, and the services that read them.
    NodeReason.SERVICE_STARTING: VerdictRule(
        Grade.FAILED, "its service has not come up", Trait.DOWN, patience=3, hint=_MORE_TIME
    ),
    NodeReason.NO_SHELL: VerdictRule(
        Grade.FAILED, "it cannot be reached: {}", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, patience=3
    ),
    NodeReason.FILES_RESTORED: VerdictRule(
        Grade.FAILED, "it has its earlier files: {}", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, hint=_MORE_TIME
    ),
    NodeReason.WENT_NOT_READY: VerdictRule(
        Grade.FAILED, "it is NotReady", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, patience=1, hint=_CHECK_NODE
    ),
    NodeReason.WRONG_VARIABLE: VerdictRule(Grade.FAILED, "its process does not have the {} that its files give it"),
    NodeReason.COMPONENT_DOWN: VerdictRule(
        Grade.FAILED, "{}: {}", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, patience=4, hint=_MORE_TIME
    ),
    NodeReason.NO_SANDBOX: VerdictRule(
        Grade.FAILED, "no new pod starts there: {}", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, patience=1
    ),
    NodeReason.WRONG_SANDBOX: VerdictRule(Grade.FAILED, "its pause image is {}, not {}", Trait.BEYOND_KUBE_PROXY),
}
