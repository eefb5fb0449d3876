"""What kube-proxy's options are, and what a given command line and config file make of them."""
