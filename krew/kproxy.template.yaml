# `make release` adds the version and the platforms, with their true checksums, and writes kproxy.yaml next to this.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: kproxy
spec:
  shortDescription: Reconfigure kube-proxy, verified on every node
  description: |
    Changes kube-proxy's options, environment, mode, image or API server on a
    running cluster. It writes each setting where it takes effect, replaces the
    pods canary first, checks that every node really runs the new value, and
    rolls back when one does not. It also shows what is running on
    distributions that have no kube-proxy DaemonSet, such as k3s.
  caveats: |
    For tab completion, see: kubectl kproxy completion --help
    The binary unpacks itself at each start. If /tmp is mounted noexec, set TMPDIR.
