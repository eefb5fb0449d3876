"""What kube-proxy has written into a node's kernel: reading it, and removing what old modes have left."""
