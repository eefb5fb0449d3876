# For checking a node's rules, firewall and conntrack table. It can exec, so it
# is root on every node. Put your own groups in `subjects`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kproxy-rules
rules:
# What the rules are compared with.
- {apiGroups: [""], resources: [services], verbs: [get, list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kproxy-rules
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kproxy-rules
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kproxy-rules
  namespace: kube-system
rules:
# A WebSocket request is a GET, so `create` alone is not enough.
- {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kproxy-rules
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kproxy-rules
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
