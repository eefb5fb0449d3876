"""A kube-proxy process. What it does follows from its settings, which it reads without the plugin's help."""

import json
from dataclasses import dataclass
from functools import lru_cache

import yaml

from tests.simulator.clock import EPOCH

# Variables that break it, each in its own way.
HANGS, SYNC_FAILS, TRAFFIC_DIES, CRASHES_LATER, KILLS_NODE = "HANG", "BREAK", "DEAD", "LATER", "PANIC"
LOUDLY = "loudly"
SERVER = "https://192.0.2.100:6443"
_SIGN = 'I0101 00:00:00.0 1 shared_informer.go:356] "Caches are synced" controller="service config"\n'


@dataclass(frozen=True)
class Settings:
    config: str
    kubeconfig: str
    image: str
    command: tuple
    env: tuple

    @classmethod
    def of(cls, pod_spec, files):
        container = pod_spec["containers"][0]
        env = tuple((entry["name"], entry["value"]) for entry in container.get("env", []) if "value" in entry)
        config = _without_comments(files["config.conf"])
        return cls(config, files["kubeconfig.conf"], container["image"], tuple(container["command"]), env)

    @property
    def file(self):
        return _loaded(self.config)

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
        self.node, self.pod, self.settings = node, pod, settings
        self.started, self.ended = node.clock.now, None
        self.is_up = self.is_reported = self.is_bound = self.was_crowded = False
        self.metrics_port, self.health_port = (
            settings.port("metricsBindAddress", 10249),
            settings.port("healthzBindAddress", 10256),
        )
        self.mode = settings.file.get("mode") or "iptables"
        self.fatal = node.objection(settings)
        if "Nope" in (settings.file.get("featureGates") or {}):
            self.fatal = "unrecognized feature gate: Nope"
        self.hangs = bool(settings.variable(HANGS)) or SERVER not in settings.kubeconfig
        self.fails_syncs = bool(settings.variable(SYNC_FAILS))
        # Since when it has served, if it ever has.
        self.works_since = None

    @property
    def works(self):
        return self.works_since is not None and self.ended is None

    @property
    def carries_traffic(self):
        return self.works and not self.settings.variable(TRAFFIC_DIES) and not self.node.drops_traffic

    def come_up(self):
        self.is_up = not self.hangs
        self._bind()
        if self.is_up and not self.fails_syncs:
            self.works_since = self.node.clock.now
            self.node.kernel.sync(self.mode)

    def _bind(self):
        """While another kube-proxy has its port it works on, and tries again every five seconds."""
        if self.is_up and self.ended is None:
            others = (each for each in self.node.proxies.values() if each.is_bound and each.ended is None)
            self.is_bound = all(each.metrics_port != self.metrics_port for each in others)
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
        ]
        return {
            "/metrics": "\n".join(lines).encode(),
            "/proxyMode": self.mode.encode(),
            "/configz": _configz(self.settings.config, self.settings.command),
        }

    def log(self):
        errors = [self.fatal] * bool(self.fatal) + ["Failed to execute iptables-restore"] * (
            self.is_up and self.fails_syncs
        )
        errors += ["bind: address already in use"] * bool(
            self.was_crowded or (self.is_up and {self.metrics_port, self.health_port} & self.node.taken_ports)
        )
        errors += ["proxyconnect tcp: connection refused"] * (self.settings.variable(HANGS) == LOUDLY)
        start = 'I0101 00:00:00.0 1 server.go:1] "Using iptables proxy"\n' + _SIGN * self.is_up
        return start + "".join(f"E0101 00:00:00.0 1 run.go:1] {error}\n" for error in errors)
