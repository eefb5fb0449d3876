"""kube-proxy as files that you own."""
