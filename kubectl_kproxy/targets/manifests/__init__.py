"""kube-proxy's manifests, as Git holds them: reading them, editing them in place, and patches for Kustomize."""
