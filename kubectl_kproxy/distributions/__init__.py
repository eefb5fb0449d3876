"""Who manages kube-proxy on each distribution, and how a setting is made permanent there."""
