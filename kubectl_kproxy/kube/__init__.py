"""Talking to Kubernetes: kubeconfig, login, requests, watches and streams."""
