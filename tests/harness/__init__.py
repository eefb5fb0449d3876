"""A real Kubernetes cluster on one machine, with no Docker and no image registry.

etcd, the control plane, and a kubelet with containerd for each node run in namespaces that have no route out.
kubeadm installs kube-proxy, which runs in a real container and programs real rules. There is no CNI, so only
hostNetwork pods start.
"""
