# For testing traffic, in probe and in every change. It can create pods, so it
# is root on every node. Put your own groups in `subjects`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kproxy-probe
rules:
# For the `kubernetes` Service, and those that --service names.
- {apiGroups: [""], resources: [services], verbs: [get]}
# Optional: finds a NodePort and health check ports to test from another node.
- {apiGroups: [""], resources: [services], verbs: [list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kproxy-probe
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kproxy-probe
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kproxy-probe
  namespace: kube-system
rules:
- {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
- {apiGroups: [""], resources: [services], verbs: [create, list, delete]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, get, list, delete]}
# A Job owns the probe's objects, and removes them after a kill.
- {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
# For the cause of a failed connection.
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
# `deletecollection` is optional: it removes the probe's Events.
- {apiGroups: [""], resources: [events], verbs: [list, deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kproxy-probe
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kproxy-probe
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: kproxy-operators
