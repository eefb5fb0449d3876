"""Reconfigure kube-proxy on a running cluster. The command line is the interface; no Python name is public."""

__version__ = "0.1.0"
