"""A kube-proxy process. What it does follows from its settings, which it reads without the plugin's help."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache

import yaml

from tests.simulator.clock import EPOCH
from tests.simulator.server import stamp

# Variables that break it, each in its own way.
HANGS = "HANG"
SYNC_FAILS = "BREAK"
TRAFFIC_DIES = "DEAD"
CRASHES_LATER = "LATER"
KILLS_NODE = "PANIC"
FORWARDING_DIES = "NOFORWARD"
LEAVES_OUT_BACKEND = "WRONG"
LOUDLY = "loudly"
# What the mutating webhook puts before images, and at the end of NO_PROXY.
MIRROR = "cache.internal/"
INJECTED = ".injected.internal"
SERVER = "https://192.0.2.100:6443"
_SIGN = 'I0101 00:00:00.0 1 shared_informer.go:356] "Caches are synced" controller="service config"\n'


@dataclass(frozen=True)
class Settings:
    config: str
    kubeconfig: str
    image: str
    command: tuple
    env: tuple
    cpu: str = ""
    # The seconds after which a liveness probe that never succeeds ends it.
    liveness_fails_after: int = 0

    @classmethod
    def from_pod(cls, pod_spec, files):
        container = pod_spec["containers"][0]
        env = tuple((entry["name"], entry["value"]) for entry in container.get("env", []) if "value" in entry)
        # What a webhook has added is no setting.
        env = tuple((name, value.removesuffix(INJECTED).rstrip(",")) for name, value in env if value != INJECTED)
        image = container["image"].removeprefix(MIRROR)
        cpu = container.get("resources", {}).get("requests", {}).get("cpu", "")
        liveness = container.get("livenessProbe", {})
        fails_after = 0
        if liveness.get("exec") == {"command": ["false"]}:
            fails_after = liveness.get("initialDelaySeconds", 0) + 3 * liveness.get("periodSeconds", 10)
        config = _without_comments(files["config.conf"])
        return cls(config, files["kubeconfig.conf"], image, tuple(container["command"]), env, cpu, fails_after)

    @property
    def file(self):
        return _loaded(self.config)

    @property
    def min_sync_period(self):
        """In seconds. The scenarios set only that of iptables, in seconds or minutes."""
        text = (self.file.get("iptables") or {}).get("minSyncPeriod") or "0s"
        is_read = self.file.get("mode") in (None, "", "iptables")
        return int(re.match(r"\d+", text)[0]) * (60 if "m" in text else 1) if is_read else 0

    @property
    def breaks_traffic(self):
        return bool(self.variable(TRAFFIC_DIES)) or self.min_sync_period >= 1800

    def variable(self, name):
        return dict(self.env).get(name)

    def port(self, key, default):
        return int((self.file.get(key) or f":{default}").rpartition(":")[2])


@lru_cache(maxsize=256)
def _loaded(text):
    return yaml.load(text, yaml.CSafeLoader)


@lru_cache(maxsize=256)
def _without_comments(text):
    return yaml.dump(_loaded(text), Dumper=yaml.CSafeDumper)


@lru_cache(maxsize=256)
def _configz(text, command):
    defaults = {"mode": "iptables", "enableProfiling": False, "featureGates": {}}
    defaults |= {"metricsBindAddress": "127.0.0.1:10249", "healthzBindAddress": "0.0.0.0:10256"}
    given = {key: value for key, value in _loaded(text).items() if value not in ("", None)}
    given["clientConnection"] = {"burst": 10} | given["clientConnection"]
    given["logging"] = {"verbosity": next((int(word[4:]) for word in command if word.startswith("--v=")), 0)}
    return json.dumps({"kubeproxy.config.k8s.io": defaults | given}).encode()


class Proxy:
    def __init__(self, node, pod, settings):
        self.node = node
        self.pod = pod
        self.settings = settings
        self.started = node.clock.now
        self.ended = None
        self.is_up = False
        self.is_reported = False
        self.is_bound = False
        self.was_crowded = False
        self.metrics_port = settings.port("metricsBindAddress", 10249)
        self.health_port = settings.port("healthzBindAddress", 10256)
        self.mode = settings.file.get("mode") or "iptables"
        self.fatal = node.objection(settings)
        if "Nope" in (settings.file.get("featureGates") or {}):
            self.fatal = "unrecognized feature gate: Nope"
        self.hangs = bool(settings.variable(HANGS)) or SERVER not in settings.kubeconfig
        # Since when it has served, if it ever has.
        self.works_since = None
        self.has_failed_a_sync = False

    @property
    def works(self):
        return self.works_since is not None and self.ended is None

    @property
    def carries_traffic(self):
        is_dead = self.settings.variable(TRAFFIC_DIES) or self.node.drops_traffic or self.fails_syncs
        return self.works and not is_dead

    def come_up(self):
        self.is_up = not self.hangs
        self._bind()
        if self.is_up and self.node.sync_seconds:
            self.node.clock.after(self.node.sync_seconds, self._first_sync)
        elif self.is_up:
            self._first_sync()

    @property
    def delay(self):
        """How long new endpoints take to get their rules."""
        return self.settings.min_sync_period + self.node.sync_seconds

    @property
    def fails_syncs(self):
        return bool(self.settings.variable(SYNC_FAILS)) or self.node.fails_syncs_since is not None

    @property
    def can_bind(self):
        others = (each for each in self.node.processes if each.is_bound)
        return all(each.metrics_port != self.metrics_port for each in others)

    def _first_sync(self):
        if self.ended is not None:
            return
        if self.fails_syncs:
            self.has_failed_a_sync = True
            if self.node.fails_syncs_since is not None:
                self.node.clock.after(30, self._first_sync)
            return
        self.works_since = self.node.clock.now
        self.node.kernel.sync(self.mode)
        self.on_synced()

    def on_synced(self):
        self.node.kernel.lacks_backend = bool(self.settings.variable(LEAVES_OUT_BACKEND))
        self.node.kernel.unused_modes.discard(self.mode)
        self.node.world.watchdog.on_working(self.node, self)
        self.node.connect_again()

    def _bind(self):
        """While another kube-proxy has its port it works on, and tries again every five seconds."""
        if self.is_up and self.ended is None:
            self.is_bound = self.can_bind
            if not self.is_bound:
                self.was_crowded = True
                self.node.clock.after(5, self._bind)

    def pages(self, port):
        """None if it does not listen there."""
        if not self.is_bound or port not in (self.metrics_port, self.health_port):
            return None
        if port == self.health_port:
            return {"/healthz": b'{"lastUpdated": "now"}', "/livez": b'{"lastUpdated": "now"}'}
        started = EPOCH + self.started + self.node.skew
        lines = [
            f"process_start_time_seconds {started}",
            f'kubeproxy_sync_proxy_rules_last_timestamp_seconds{{ip_family="IPv4"}} {started * self.works}',
            f'kubeproxy_sync_proxy_rules_iptables_restore_failures_total{{ip_family="IPv4"}} {int(self.fails_syncs)}',
            f"kubeproxy_sync_proxy_rules_duration_seconds_sum {self.node.sync_seconds if self.works else 0}",
            f"kubeproxy_sync_proxy_rules_duration_seconds_count {int(self.works)}",
        ]
        return {
            "/metrics": "\n".join(lines).encode(),
            "/proxyMode": self.mode.encode(),
            "/configz": _configz(self.settings.config, self.settings.command),
        }

    def log(self, *, is_stamped=False):
        errors = [self.fatal] if self.fatal else []
        if self.is_up and (self.fails_syncs or (self.has_failed_a_sync and not self.works)):
            errors.append("Failed to execute iptables-restore")
        if self.was_crowded or (self.is_up and {self.metrics_port, self.health_port} & self.node.taken_ports):
            errors.append("bind: address already in use")
        if self.settings.variable(HANGS) == LOUDLY:
            errors.append("proxyconnect tcp: connection refused")
        start = 'I0101 00:00:00.0 1 server.go:1] "Using iptables proxy"\n' + (_SIGN if self.is_up else "")
        when = f"{stamp(self.node.clock.now + self.node.skew + 1)} " if is_stamped else ""
        text = start + "".join(f"E0101 00:00:00.0 1 run.go:1] {error}\n" for error in errors)
        return "".join(when + line for line in text.splitlines(keepends=True))
