"""The option table against real kube-proxy binaries, which only print their help or write their configuration."""

import random
import re
import subprocess
from contextlib import suppress

import pytest

from kubectl_kproxy.errors import Refused
from kubectl_kproxy.model import Version, dig
from kubectl_kproxy.options import gates, rules, table, types, validation
from kubectl_kproxy.plan import planner, settings
from kubectl_kproxy.syntax import go_yaml
from tests.harness import programs
from tests.unit.objects import HEAD, kubeadm

SAMPLES = 2  # for each option, layout and version
HIDDEN = {"metrics-port", "healthz-port", "proxy-port-range"}
ADDRESSES = [
    "0.0.0.0",
    "::",
    "[::]",
    "127.0.0.1:1",
    "[::1]:65535",
    "0.0.0.0:65536",
    "0.0.0.0:0",
    ":10249",
    "localhost:1",
    "1.2.3",
]
CIDRS = [
    "10.0.0.0/8",
    "10.1.2.3/8",
    "10.0.0.0/8,fd00::/64",
    "10.0.0.0/8,11.0.0.0/8",
    "10.0.0.0/33",
    "10.0.0.1",
    "primary",
    "primary,::/0",
]
BY_TYPE = {
    "boolean": ["true", "false", "1", "F", "yes", "maybe"],
    "whole number": ["0", "7", "31", "32", "-1", "-1001", "010", "0x10", "1.5", "2147483648", "many"],
    "number": ["0.5", "20", "1e2", "-1", "fast"],
    "duration": ["0", "0s", "500ms", "1.5m", "2h45m", "-1s", "30", "1d", "1 s"],
    "size": ["0", "64Ki", "1M", "lots"],
    "ip:port": ADDRESSES,
    "list": CIDRS,
    "list of file=level": ["proxier=4", "a*=1,b=2", "proxier", "a=b"],
    "map of booleans": ["AllBeta=true", "AllAlpha=false,AllBeta=true", "AllBeta=maybe", "AllBeta"],
    "string": ["eth0", "10", "a: b"],
}
BY_NAME = {
    "proxy-mode": ["iptables", "ipvs", "nftables", "userspace", "kernelspace", "ebpf"],
    "bind-address": ADDRESSES,
    "cluster-cidr": CIDRS,
    "detect-local-mode": ["ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix", "Guess"],
    "show-hidden-metrics-for-version": [f"1.{minor - 1}" for minor in programs.RELEASES],
    "ipvs-scheduler": ["rr", "wlc", "mh", "fastest"],
    "logging-format": ["text", "json", "xml"],
    "proxy-port-range": ["40000-50000", "50000-40000", "80+10", "ports"],
    "log-backtrace-at": ["proxier.go:10", "proxier"],
    "stderrthreshold": ["ERROR", "1", "loud"],
    "log-dir": ["."],
    "log-file": ["log"],
}
# Where we refuse values that the binary takes: the option, and the versions.
STRICTER = {
    "detect-local-mode": range(21, 26),  # a misspelling is taken for no detection at all
    "log-flush-frequency": range(21, 26),  # zero or less
    "v": range(21, 26),  # below zero
    "log-file-max-size": range(21, 26),  # over 32 bits
    "cluster-cidr": range(31, 35),  # unchecked until detect-local-mode names it
    "proxy-port-range": range(31, 35),  # decoded, and then dropped
}


class Binary:
    def __init__(self, minor, folder):
        self.minor = minor
        self.folder = folder
        self.version = Version.parse(f"v{programs.RELEASES[minor]}")

    def run(self, *flags):
        command = ["unshare", "-n", programs.kubernetes(self.minor) / "kube-proxy", *flags]
        return subprocess.run(command, capture_output=True, errors="replace", cwd=self.folder)

    def written(self, flags=(), file=None):
        """The configuration that it would run with, or None if it rejects its input."""
        (self.folder / "in").write_text(file or "")
        done = self.run(*flags, *(["--config=in"] if file else []), "--write-config-to=out")
        return None if done.returncode else go_yaml.load((self.folder / "out").read_text())

    def installation(self, mode, has_file):
        alpha = mode == "nftables" and self.minor <= 30
        if has_file:
            return kubeadm(
                f"mode: {mode}\n" + "featureGates: {NFTablesProxyMode: true}\n" * alpha, version=self.version.text
            )
        flags = [f"--proxy-mode={mode}", *["--feature-gates=NFTablesProxyMode=true"] * alpha]
        return kubeadm(version=self.version.text, command=["kube-proxy", *flags])

    def given(self, installation, *more):
        flags = [
            w for w in installation.container["command"][1:] if not w.startswith(("--config=", "--hostname-override=$"))
        ]
        return self.written([*flags, *more], installation.config_file and installation.text(installation.config_file))


def versions(*minors):
    return [minor if minor == programs.LATEST else pytest.param(minor, marks=pytest.mark.more) for minor in minors]


@pytest.fixture(params=versions(*programs.RELEASES))
def binary(request, capable, tmp_path):
    return Binary(request.param, tmp_path)


def fields(data, under=()):
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from fields(value, (*under, key))
        elif (*under, key)[0] not in ("apiVersion", "kind", "winkernel"):
            yield ".".join((*under, key)), value


def test_every_flag_and_field_is_known_with_its_versions_and_default(binary):
    shown = {name.replace("_", "-") for name in re.findall(r"(?m)^ +(?:-\w, )?--([\w-]+)", binary.run("--help").stdout)}
    assert shown - HIDDEN == {option.flag for option in table.OPTIONS if option.has_flag(binary.version)} - HIDDEN
    for flag in HIDDEN:
        assert (binary.written([f"--{flag}=1"]) is not None) == table.BY_FLAG[flag].has_flag(binary.version), flag
    defaults = dict(fields(binary.written(file=HEAD)))
    known = {option.field for option in table.OPTIONS if option.has_field(binary.version)}
    assert defaults.keys() <= known
    assert {field.rpartition(".")[2] for field in known - defaults.keys()} <= {"featureGates", "vmodule"}
    for field, value in defaults.items():
        option = table.BY_FIELD[field]
        assert value in (None, "") or not option.is_read_in("iptables") or option.same(value, option.default), field


@pytest.mark.parametrize("binary", versions(21, 25, 29, 31, 34), indirect=True)
@pytest.mark.parametrize("has_file", [True, False], ids=["file", "flags"])
def test_values_are_accepted_and_land_as_in_the_binary(binary, has_file):
    rng = random.Random(f"{binary.minor} {has_file}")
    disagreements = []
    for option in table.OPTIONS:
        mode = option.modes[0] if option.modes and option.modes[0] != "userspace" else "iptables"
        before = binary.installation(mode, has_file) if option.exists_in(binary.version) else None
        fits = before and (option.has_field(binary.version) if has_file else before.configuration.flag_for(option))
        if option.forbidden or not fits:
            continue
        pool = BY_NAME.get(option.name) or BY_TYPE[option.type.name]
        for text in rng.sample(pool, min(SAMPLES, len(pool))):
            if problem := disagreement(binary, before, option, text):
                disagreements.append(f"{option.name}={text}: {problem}")
    assert disagreements == []


def disagreement(binary, before, option, text):
    name = option.field if before.config_file else option.name
    try:
        after = planner.plan(before, tuple(settings.argument(name, text))).target
        if validation.faults(after.configuration):
            return (
                "only we reject it"
                if binary.given(after) and binary.minor not in STRICTER.get(option.name, ())
                else None
            )
    except Refused:
        is_taken = unchecked(binary, before, option, text) is not None
        return "only we refuse it" if is_taken and binary.minor not in STRICTER.get(option.name, ()) else None
    written = binary.given(after)
    if written is None:
        return "only the binary rejects it"
    ours = after.configuration.value(option)
    theirs = dig(written, *option.path)
    is_kept = option.has_field(binary.version) and not (option.field == "portRange" and binary.minor >= 31)
    if is_kept and not option.same(ours, option.default if theirs is None else theirs):
        return f"we expect {ours}, and the binary has {theirs}"
    return None


def unchecked(binary, before, option, text):
    """What the binary makes of the value as someone would write it by hand."""
    if not before.config_file:
        return binary.given(before, f"--{before.configuration.flag_for(option)}={text}")
    value = text
    with suppress(ValueError):
        value = option.type.parse(text)
    for step in reversed(option.path):
        value = {step: value}
    return binary.written(file=go_yaml.dump(before.configuration.file | value))


def test_only_the_flags_that_the_table_names_beat_the_file(binary):
    samples = {types.BOOLEAN: "true", types.INTEGER: "3", types.DURATION: "45s", types.HOSTNAME: "name"}
    options = [
        o for o in table.OPTIONS if o.type in samples and o.has_flag(binary.version) and o.has_field(binary.version)
    ]
    options = [option for option in options if option.default is not True]
    written = binary.written([f"--{option.flag}={samples[option.type]}" for option in options], HEAD)
    heeded = {o.flag for o in options if o.same(dig(written, *o.path), o.type.parse(samples[o.type]))}
    assert heeded == {option.flag for option in options if option.beats_file}


def test_the_gates_and_keywords_of_later_versions_are_fatal_before_them(binary):
    texts = [f"featureGates: {{{gate.name}: true}}\n" for gate in gates.GATES]
    texts += [f"nodePortAddresses: [{word}]\n" for word in rules.NODE_PORT_KEYWORDS]
    texts += ["mode: nftables\n"]
    for text in texts:
        faults = validation.faults(kubeadm(text, version=binary.version.text).configuration)
        assert bool(faults) == (binary.written(file=HEAD + text) is None), text
