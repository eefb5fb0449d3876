"""What `kubeadm upgrade` loses, and the way to keep each."""

from collections.abc import Mapping
from contextlib import suppress

from kubectl_kproxy.model import Json, Setting, Version, dig
from kubectl_kproxy.options import names
from kubectl_kproxy.syntax import go_yaml

_APPLY = "run `kubectl kproxy apply` after each upgrade"
PATCHES_SINCE = 37
_PAUSE = "an upgrade does not change the pause image in each node's runtime config: use --pause-image with --via"


def reaches(daemonset: str, configmaps: Mapping[str, Json]) -> bool:
    """Return whether `kubeadm upgrade` writes this DaemonSet. It skips kube-proxy if disabled, or with no ConfigMap."""
    settings = dig(configmaps, "kubeadm-config", "data", "ClusterConfiguration", default="")
    with suppress(ValueError):
        if dig(go_yaml.load(settings), "proxy", "disabled"):
            return False
    return daemonset == "kube-system/kube-proxy" and "kube-proxy" in configmaps


def way_to_keep(setting: Setting, version: Version) -> str | None:
    """Return how to keep a setting through an upgrade, or None if it survives as it is."""
    if setting.kind in ("image", "repository"):
        return f"set imageRepository in the kubeadm-config ConfigMap, which moves the control plane too; {_PAUSE}"
    if setting.kind == "server":
        return f"set controlPlaneEndpoint in the kubeadm-config ConfigMap, or {_APPLY}"
    if setting.kind == "env" and setting.name.lower().endswith("_proxy"):
        return (
            f"{'unset' if setting.value is None else 'export'} the variable in the shell that runs kubeadm, or {_APPLY}"
        )
    if setting.value is None:
        return None
    return _way_to_keep_option(setting, version) if setting.kind == "arg" else _way_to_restore(version)


def _way_to_keep_option(setting: Setting, version: Version) -> str | None:
    option = names.resolve(setting.name)
    if not option.beats_file or option.pinned:
        return None
    if option.path[:1] == ("logging",) and option.has_field(version):
        command = names.set_arg_command(f"{option.field}={setting.value}")
        return f"put the value in the config file: {command}"
    return _way_to_restore(version)


def _way_to_restore(version: Version) -> str:
    # The upgrade that counts is the one to the next version.
    if version.readable and version.minor + 1 >= PATCHES_SINCE:
        return f"{_APPLY}, or give kubeadm 1.{PATCHES_SINCE} or later the patch of `kubectl kproxy export kubeadm`"
    return _APPLY
