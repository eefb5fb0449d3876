"""Finding kube-proxy's objects in a cluster, and the plugin's own helper pod."""
