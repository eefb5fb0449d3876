"""The target for a kube-proxy that a DaemonSet runs: it plans, checks and applies a change."""
