"""The one table of verdicts: for each reason, how bad it is, how long it is waited out, and what is said."""

from kubectl_kproxy.errors import grant_hint
from kubectl_kproxy.observe.reasons import NodeReason
from kubectl_kproxy.observe.verdict_rule import LONG_WAIT, SHORT_WAIT, Grade, Trait, VerdictRule

LOGS = "kubectl kproxy logs --node {node}"
_FREE_THE_PORT = "free that port on the node, or choose another port"
_MORE_TIME = "if the node is only slow, raise --node-timeout"
_CHECK_NODE = "check the node's kubelet, and whether the kubelet can reach the API server"
_REWRITE_RULES = "a new pod writes all rules again: kubectl kproxy restart{nodes}"
_NO_CONNECTION = "no connection to {}"

# Errors in the log whose cause is on the node, so that neither a setting nor a restart helps. By pattern.
CAUSES_ON_THE_NODE = {
    r"too many open files|inotify": (
        "the node probably has no inotify instances left. Run on the node: sysctl -w fs.inotify.max_user_instances=8192"
    ),
    r"nft.*(?i:segmentation fault|SIGSEGV)": (
        "nft in kube-proxy's image probably crashes on sets that the node's nft (1.1.3 or later) has "
        "created. Use a kube-proxy patch release from July 2026 or later, or iptables mode"
    ),
    r"is incompatible, use 'nft' tool|Parsing nftables rule failed": (
        "another program has written an nft rule into an iptables table. "
        "On the node, find the rule with `nft list ruleset`, and move it to its own table"
    ),
}
# kube-proxy's own words, and the values that it runs, tell more than a reason can. By pattern.
HINTS_BY_QUOTE = {
    **CAUSES_ON_THE_NODE,
    r"IPVS|^proxy-mode iptables ipvs": "load the ip_vs kernel modules, or use nftables",
    r"feature gate": "check the gate's name, and that this version still has it",
    r"proxyconnect": "add the API server to NO_PROXY: kubectl kproxy no-proxy sync",
    r"address already in use": _FREE_THE_PORT,
}

RULES = {
    # It works, as far as it can be seen.
    NodeReason.VERIFIED: VerdictRule(Grade.PROVEN, "", status="ok"),
    NodeReason.REQUESTS_FAILED_EARLIER: VerdictRule(Grade.PROVEN, "", Trait.IN_DOUBT, status="ok"),
    NodeReason.SYNCS_FAILED_EARLIER: VerdictRule(
        Grade.WORKING,
        "some syncs have failed; `kubectl kproxy status` shows whether they still fail",
        Trait.IN_DOUBT,
        status="ok",
    ),
    NodeReason.VALUE_NOT_SHOWN: VerdictRule(Grade.WORKING, "the node does not report {}"),
    NodeReason.SEEN_IN_LOG: VerdictRule(Grade.WORKING, "only the log could be checked: {}"),
    NodeReason.CHANGED_BY_ADMISSION: VerdictRule(
        Grade.WORKING, "an admission webhook or policy replaced the value of {} in the pod"
    ),
    NodeReason.UNREADABLE: VerdictRule(Grade.UNSEEN, "{}", hint=grant_hint("look"), status="unread"),
    # The node itself.
    NodeReason.NOT_READY: VerdictRule(Grade.SKIPPED, "NotReady", status="NotReady"),
    NodeReason.NOT_WANTED: VerdictRule(Grade.UNDECIDED, "no kube-proxy runs on the node; select nodes with -l"),
    NodeReason.WOULD_NOT_COME_BACK: VerdictRule(
        Grade.SKIPPED,
        "the pod was not replaced, because the taint {} would prevent a new pod",
        hint="remove the taint or add a toleration to the DaemonSet, then run: kubectl kproxy restart --node {node}",
    ),
    NodeReason.KUBELET_NOT_RESPONDING: VerdictRule(
        Grade.UNRESPONSIVE, "the kubelet does not respond", hint=_CHECK_NODE
    ),
    NodeReason.NODE_LOST: VerdictRule(
        Grade.UNRESPONSIVE, "the node became NotReady after the pod was replaced", Trait.DOWN, hint=_CHECK_NODE
    ),
    NodeReason.TWO_PROXIES: VerdictRule(
        Grade.UNDECIDED, "the node also runs kube-proxy from {}, and only one process can answer"
    ),
    # Its pod.
    NodeReason.IN_FLIGHT: VerdictRule(
        Grade.UNDECIDED, "the pod was replaced, but is not verified yet", status="starting"
    ),
    NodeReason.STUCK_TERMINATING: VerdictRule(
        Grade.FAILED,
        "the old pod has stopped, but is not deleted",
        Trait.DOWN,
        hint="check that pod's finalizers and Events",
    ),
    NodeReason.NO_POD: VerdictRule(
        Grade.FAILED,
        "the node has no kube-proxy pod",
        Trait.DOWN | Trait.CONTROL_PLANE | Trait.BETWEEN_PODS,
        patience=1,
        hint="check the DaemonSet's Events: kubectl {describe}",
    ),
    NodeReason.NOT_SCHEDULED: VerdictRule(
        Grade.FAILED,
        "the new pod is not scheduled",
        Trait.DOWN | Trait.CONTROL_PLANE | Trait.BETWEEN_PODS,
        patience=1,
        hint="check that kube-scheduler runs, and that the pod fits",
    ),
    NodeReason.NOT_STARTED: VerdictRule(
        Grade.FAILED,
        "the container has not started",
        Trait.DOWN | Trait.BETWEEN_PODS,
        patience=LONG_WAIT,  # it may be pulling the image
        hint="check the pod's Events",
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
        inspect=f"to see the whole log: {LOGS} --previous",
        fix="fix the setting with `kubectl kproxy set-arg`, or undo the last change: kubectl kproxy undo",
    ),
    NodeReason.OOM_KILLED: VerdictRule(
        Grade.FAILED,
        "the container was OOM-killed",
        Trait.DOWN | Trait.DISPROVES,
        hint="raise the memory limit",
        status="crashing",
    ),
    NodeReason.RESTARTED: VerdictRule(Grade.FAILED, "the container restarted", Trait.EXITED | Trait.IN_LOG),
    NodeReason.TRIAL_EXPIRED: VerdictRule(
        Grade.FAILED,
        "the trial pod reached its deadline",
        Trait.DOWN,
        hint="raise --node-timeout or --for, or add --no-trial",
        status="crashing",
    ),
    NodeReason.WRONG_SPEC: VerdictRule(Grade.FAILED, "the pod does not have the expected {}", Trait.DISPROVES),
    NodeReason.WRONG_TEMPLATE: VerdictRule(
        Grade.FAILED,
        "the controller keeps replacing the trial pod",
        Trait.DOWN,
        hint="this happens when API requests are delayed. Use a more stable connection, or add --no-trial",
    ),
    NodeReason.NOT_LOADED: VerdictRule(Grade.FAILED, "the pod is older than the settings"),
    NodeReason.WATCH_FAILS: VerdictRule(Grade.FAILED, "the API server sends no updates about the pod", Trait.DOWN),
    # Its process.
    NodeReason.PORT_CLOSED: VerdictRule(
        Grade.FAILED,
        "{}",
        Trait.DOWN | Trait.SLOW_START | Trait.SHORT_IF_QUOTED | Trait.BETWEEN_PODS,
        patience=1,
        hint="kube-proxy opens its ports only after it has reached the API server",
        inspect=f"to see the log: {LOGS}",
    ),
    NodeReason.FROZEN: VerdictRule(
        Grade.FAILED, "the process is frozen, or gets no CPU: {}", Trait.DOWN, fix="kubectl kproxy restart{nodes}"
    ),
    NodeReason.WRONG_HOSTNAME: VerdictRule(
        Grade.FAILED, 'kube-proxy identifies its node as {}, but the Node is "{}"', Trait.PER_NODE, status="failing"
    ),
    NodeReason.RULES_LAG: VerdictRule(
        Grade.FAILED,
        "changes are waiting, and the rules were not synced for {}",
        Trait.PER_NODE,
        status="failing",
        fix=_REWRITE_RULES,
    ),
    NodeReason.PORT_TAKEN: VerdictRule(Grade.FAILED, "{}", patience=0.4, hint=_FREE_THE_PORT),
    NodeReason.NO_LONGER_REACHABLE: VerdictRule(
        Grade.FAILED, "the pod can no longer be reached: {}", Trait.DOWN, patience=1
    ),
    NodeReason.NO_SIGN_OF_LIFE: VerdictRule(
        Grade.FAILED,
        "the log shows no connection to the API server",
        Trait.DOWN | Trait.SLOW_START,
        patience=1,
    ),
    NodeReason.TROUBLE_IN_LOG: VerdictRule(Grade.FAILED, "the log shows an error", Trait.DOWN, patience=SHORT_WAIT),
    NodeReason.WRONG_VALUE: VerdictRule(
        Grade.FAILED, "the process runs with {}={}, not {}", Trait.DISPROVES | Trait.IN_LOG
    ),
    NodeReason.NO_API_SERVER: VerdictRule(
        Grade.FAILED,
        "no connection to the API server",
        Trait.DOWN | Trait.SHORT_IF_QUOTED,
        patience=1,
        status="disconnected",
        fix="if the API server has a new address: kubectl kproxy set-server URL\nif the nodes use an "
        "HTTP proxy: kubectl kproxy no-proxy sync",
    ),
    NodeReason.NEVER_SYNCED: VerdictRule(
        Grade.FAILED,
        "the first sync has not finished",
        Trait.DOWN,
        patience=LONG_WAIT,  # a first sync that shows no error
        status="failing",
        inspect=f"to see the log: {LOGS}",
    ),
    NodeReason.FIRST_SYNC: VerdictRule(
        Grade.UNDECIDED, "the first sync is in progress, with no error so far", status="starting"
    ),
    NodeReason.SYNC_FAILS: VerdictRule(
        Grade.FAILED,
        "the rules cannot be applied{}",
        Trait.DOWN | Trait.IN_LOG,
        status="failing",
        inspect=f"to see the whole log: {LOGS}",
    ),
    # Its traffic.
    NodeReason.TRAFFIC_DEAD: VerdictRule(Grade.FAILED, "{}", Trait.DOWN),
    NodeReason.TRAFFIC_STILL_FAILS: VerdictRule(
        Grade.WORKING, "traffic to {} failed before this change, and still fails"
    ),
    NodeReason.NOT_PROBED: VerdictRule(Grade.WORKING, "traffic could not be tested: {}"),
    NodeReason.TRAFFIC_UNTESTED: VerdictRule(
        Grade.FAILED,
        "traffic could not be tested: {}",
        Trait.DOWN | Trait.BEYOND_KUBE_PROXY,
        hint="try again, or add --probe none to skip the traffic test",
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
        likely_cause="kube-proxy did not program a new Service in time: it is frozen, disconnected or syncs rarely",
        fix=_REWRITE_RULES,
    ),
    NodeReason.FAMILY_DEAD: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="the rules of one IP family do not work",
        inspect=f"check the node's routes for that IP family, and the log: {LOGS}",
    ),
    NodeReason.NODE_PORTS_EXCLUDED: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="nodeport-addresses does not include the node's address",
        fix="add the node's CIDR, or use all addresses: kubectl kproxy set-arg nodeport-addresses-",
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
        likely_cause="connections from the node work, so traffic from pods is not forwarded or not masqueraded",
        inspect="check the node's FORWARD chain, net.ipv4.ip_forward, cluster-cidr and NetworkPolicies",
    ),
    NodeReason.BACKEND_NOT_RESPONDING: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="a new Service works on the node, so this Service's endpoints do not answer",
        inspect="check that Service's endpoints, and the route from the node to them",
    ),
    NodeReason.TRAFFIC_BLOCKED: VerdictRule(
        Grade.FAILED,
        _NO_CONNECTION,
        status="failing",
        likely_cause="something other than kube-proxy's rules blocks the traffic",
        inspect="the rules are correct, so check the node's firewall and routes",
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
        "old kube-proxy rules capture the traffic to {}",
        status="failing",
        likely_cause="old kube-proxy rules capture the traffic; `kubectl kproxy cleanup` removes them",
    ),
    NodeReason.STALE_UDP_FLOW: VerdictRule(
        Grade.FAILED, "a UDP flow to {} still goes to a removed endpoint", status="failing"
    ),
    NodeReason.NEW_MODE_FAILS: VerdictRule(
        Grade.FAILED, "the pod was not replaced, because {} mode does not work on the node: {}", hint=_MORE_TIME
    ),
    # Its own files, and the services that read them.
    NodeReason.SERVICE_STARTING: VerdictRule(
        Grade.FAILED, "the service has not started", Trait.DOWN, patience=3, hint=_MORE_TIME
    ),
    NodeReason.NO_SHELL: VerdictRule(
        Grade.FAILED, "the node cannot be reached: {}", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, patience=3
    ),
    NodeReason.FILES_RESTORED: VerdictRule(
        Grade.FAILED, "the node has its earlier files: {}", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, hint=_MORE_TIME
    ),
    NodeReason.WENT_NOT_READY: VerdictRule(
        Grade.FAILED, "the node is NotReady", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, patience=1, hint=_CHECK_NODE
    ),
    NodeReason.WRONG_VARIABLE: VerdictRule(Grade.FAILED, "the process does not have the {} that is set in its files"),
    NodeReason.COMPONENT_DOWN: VerdictRule(
        Grade.FAILED, "{}: {}", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, patience=4, hint=_MORE_TIME
    ),
    NodeReason.NO_SANDBOX: VerdictRule(
        Grade.FAILED, "no new pod starts on the node: {}", Trait.DOWN | Trait.BEYOND_KUBE_PROXY, patience=1
    ),
    NodeReason.WRONG_SANDBOX: VerdictRule(Grade.FAILED, "the pause image is {}, not {}", Trait.BEYOND_KUBE_PROXY),
}
