"""Who owns kube-proxy on each distribution, and how a setting is made to last there."""
