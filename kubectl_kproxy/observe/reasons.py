"""The reasons of a verdict on one node. They are in the JSON, so no value is ever changed."""

from enum import StrEnum


class NodeReason(StrEnum):
    """Why a node is judged as it is. Each member has a row in `verdict_table`."""

    # It works, as far as it can be seen.
    VERIFIED = "Verified"
    VALUE_NOT_SHOWN = "ValueNotShown"
    SEEN_IN_LOG = "SeenInLog"
    SYNCS_FAILED_EARLIER = "SyncsFailedEarlier"
    REQUESTS_FAILED_EARLIER = "RequestsFailedEarlier"
    UNREADABLE = "Unreadable"
    CHANGED_BY_ADMISSION = "ChangedByAdmission"

    # The node itself.
    NOT_READY = "NotReady"
    NOT_WANTED = "NotWanted"
    WOULD_NOT_COME_BACK = "WouldNotComeBack"
    KUBELET_NOT_RESPONDING = "KubeletSilent"
    NODE_LOST = "NodeLost"
    TWO_PROXIES = "TwoProxies"

    # Its pod.
    IN_FLIGHT = "InFlight"
    STUCK_TERMINATING = "StuckTerminating"
    NO_POD = "NoPod"
    NOT_SCHEDULED = "NotScheduled"
    NOT_STARTED = "NotStarted"
    IMAGE_PULL_FAILS = "ImagePullFails"
    CANNOT_START = "CannotStart"
    CRASHED = "Crashed"
    OOM_KILLED = "OOMKilled"
    RESTARTED = "Restarted"
    TRIAL_EXPIRED = "TrialExpired"
    WRONG_SPEC = "WrongSpec"
    WRONG_TEMPLATE = "WrongTemplate"
    NOT_LOADED = "NotLoaded"
    WATCH_FAILS = "WatchFails"

    # Its process.
    PORT_CLOSED = "PortClosed"
    FROZEN = "Frozen"
    WRONG_HOSTNAME = "WrongHostname"
    RULES_LAG = "RulesLag"
    PORT_TAKEN = "PortTaken"
    NO_LONGER_REACHABLE = "WayLost"
    NO_SIGN_OF_LIFE = "NoSignOfLife"
    TROUBLE_IN_LOG = "TroubleInLog"
    WRONG_VALUE = "WrongValue"
    NO_API_SERVER = "NoAPIServer"
    NEVER_SYNCED = "NeverSynced"
    FIRST_SYNC = "FirstSync"
    SYNC_FAILS = "SyncFails"

    # Its traffic.
    TRAFFIC_DEAD = "TrafficDead"
    TRAFFIC_STILL_FAILS = "TrafficStillFails"
    TRAFFIC_UNTESTED = "TrafficUntested"
    NOT_PROBED = "NotProbed"
    RULES_MISSING = "RulesMissing"
    RULES_STALE = "RulesStale"
    FAMILY_DEAD = "FamilyDead"
    NODE_PORTS_EXCLUDED = "NodePortsExcluded"
    NODE_PORTS_DEAD = "NodePortsDead"
    FORWARDING_BLOCKED = "ForwardingBlocked"
    BACKEND_NOT_RESPONDING = "BackendSilent"
    TRAFFIC_BLOCKED = "TrafficBlocked"
    RULES_DIFFER = "RulesDiffer"
    OLD_RULES_MISLEAD = "OldRulesMislead"
    STALE_UDP_FLOW = "StaleUDPFlow"
    NEW_MODE_FAILS = "NewModeFails"

    # Its own files, and the services that read them.
    SERVICE_STARTING = "ServiceStarting"
    NO_SHELL = "NoWayIn"
    FILES_RESTORED = "NotHeld"
    WENT_NOT_READY = "WentNotReady"
    WRONG_VARIABLE = "WrongVariable"
    COMPONENT_DOWN = "ComponentDown"
    NO_SANDBOX = "NoSandbox"
    WRONG_SANDBOX = "WrongSandbox"
