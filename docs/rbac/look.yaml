# For the commands that only read, such as status, get and logs. Every other
# role needs this one. Put your own groups in `subjects`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kproxy-look
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list]}
# Optional: status can tell sooner that a node's failed requests are in the past.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
# Optional: status finds pods outside cluster-cidr.
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
# Optional: status finds that kube-proxy has lost its permissions.
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kproxy-look
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kproxy-look
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-viewers
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kproxy-look
  namespace: kube-system
rules:
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
# Optional: shows why a pod does not start.
- {apiGroups: [""], resources: [events], verbs: [list]}
# A WebSocket request is a GET, so `create` alone is not enough.
- {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
# kube-proxy's own, the plugin's record, and two that identify the distribution.
- {apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy, kproxy-record.kube-proxy, kubeadm-config, cilium-config], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kproxy-look
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kproxy-look
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-viewers
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
